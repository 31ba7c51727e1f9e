#!/bin/sh
# Compiles shaders/*.comp into spv/. Needs glslc from shaderc 2026.3 (or set GLSLC).
#
# The driver optimises after specialisation, so glslc's optimiser, which inlines everything and is known to break
# cooperative matrices, is left off. spirv-opt, from beside glslc, only drops names and renumbers. The modules in
# spv/emulated/ are for the tests and stay out of the header.
set -eu
cd "$(dirname "$0")"
out=${1:-../spv}
mkdir -p "$out/emulated"
interface=$(mktemp -d)
trap 'rm -rf "$interface"' EXIT
sed 's/INFER__//g; s/infer__//g' ../src/vulkan/shader_interface.h >"$interface/shader_interface.h"

glslc=$(command -v "${GLSLC:-glslc}")

compile() {
    module=$1
    shift
    "$glslc" --target-env=vulkan1.2 -Werror -O0 -I "$interface" "$@" -o "$interface/whole.spv"
    "${glslc%/*}/spirv-opt" --target-env=vulkan1.2 --strip-debug --compact-ids \
        "$interface/whole.spv" -o "$out/$module.spv"
}

for source in *.comp; do
    compile "${source%.comp}" "$source"
done
for name in probe product_fragment attention_fragment; do
    compile "emulated/$name" -DEMULATED "$name.comp"
done
