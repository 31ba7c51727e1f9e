#!/bin/sh
# The CPU's kernels for 64-bit ARM, under qemu-user.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
root=$(dirname "$0")/..

if ! command -v aarch64-linux-gnu-gcc >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    echo "skip arm: needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user"
    exit 0
fi

arm_compiles() {
    aarch64-linux-gnu-gcc -std=c99 -O1 -Wall -Wextra -Wpedantic -Werror -static -DINFER_STATIC -DINFER_NO_VULKAN \
        -I"$root" "$root/tests/test_simd.c" -o "$scratch/test_simd" -lm
}

# passes PROCESSOR LEVELS FILTER
passes() {
    TEST_FILTER=$3 qemu-aarch64 -cpu "$1" "$scratch/test_simd" >"$scratch/out"
    status=$?
    cat "$scratch/out"
    [ "$status" = 0 ] && grep -qx "    levels: $2" "$scratch/out" && grep -q '^ok' "$scratch/out"
}

check arm_compiles
check arm_passes_at_every_level passes max 'cpu-portable cpu-dotprod cpu-i8mm' ''
check arm_runs_without_i8mm passes neoverse-n1 'cpu-portable cpu-dotprod' quantised_models
check arm_runs_without_dot_products passes cortex-a72 cpu-portable quantised_models
exit "$failed"
