#!/bin/sh
# With a Vulkan driver and without one.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"

# Otherwise a run in which the GPU's tests all skip would pass.
a_vulkan_device_is_usable() {
    echo "The tests need Vulkan's headers, its loader and a driver such as lavapipe."
    "$infer" devices | tee "$scratch/devices" && grep -q ' tier, subgroups of ' "$scratch/devices"
}

without_a_driver_the_cpu_is_the_default_and_the_reason_is_given() {
    VK_DRIVER_FILES=$scratch/none.json VK_ICD_FILENAMES=$scratch/none.json "$infer" devices | tee "$scratch/devices"
    grep -q '^cpu .*(default)' "$scratch/devices" && grep -q 'no Vulkan driver' "$scratch/devices"
}

check a_vulkan_device_is_usable
check without_a_driver_the_cpu_is_the_default_and_the_reason_is_given
exit $failed
