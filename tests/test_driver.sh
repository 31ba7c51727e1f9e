#!/bin/sh
# Without a usable Vulkan device, a run in which the GPU's tests all skip would pass.
devices=$("${INFER:-build/infer}" devices 2>&1)
if echo "$devices" | grep -q ' tier, subgroups of '; then
    echo "ok   a_vulkan_device_is_usable"
else
    echo "$devices" | sed 's/^/    /'
    echo "FAIL a_vulkan_device_is_usable: the tests need Vulkan's headers, its loader and a driver such as lavapipe"
    exit 1
fi
