#!/bin/sh
# Compiles shaders/*.comp into spv/. Needs glslc from shaderc 2026.3 (or set GLSLC).
#
# The driver optimises after specialisation, so glslc's optimiser, which is known to break cooperative matrices, is left
# off. The modules in spv/emulated/ are for the tests and stay out of the header.
set -eu
cd "$(dirname "$0")"
out=${1:-../spv}
mkdir -p "$out/emulated"
interface=$(mktemp -d)
trap 'rm -rf "$interface"' EXIT
sed 's/INFER__//g; s/infer__//g' ../src/vulkan/shader_interface.h >"$interface/shader_interface.h"

compile() {
    "${GLSLC:-glslc}" --target-env=vulkan1.2 -Werror -O0 -I "$interface" "$@"
}

for source in *.comp; do
    compile "$source" -o "$out/${source%.comp}.spv"
done
for name in probe product_fragment attention_fragment; do
    compile -DEMULATED "$name.comp" -o "$out/emulated/$name.spv"
done
