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
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sed 's/INFER__//g; s/infer__//g' ../src/vulkan/shader_interface.h >"$work/shader_interface.h"

# Parameters are constants unless marked `in`. glslc copies any other through a variable, which takes a sixth of a module.
mkdir "$work/lib"
for source in *.comp lib/*.glsl; do
    sed -E -e :more -e '/^[a-zA-Z0-9]+ [a-z_0-9]+\(.+\) \{$/s/(\(|, )([a-zA-Z0-9]+ [a-z_]+[,)])/\1const \2/' -e tmore \
        "$source" >"$work/$source"
done

glslc=$(command -v "${GLSLC:-glslc}")

compile() {
    module=$1
    shift
    "$glslc" --target-env=vulkan1.2 -Werror -O0 -I "$work" "$@" -o "$work/whole.spv"
    "${glslc%/*}/spirv-opt" --target-env=vulkan1.2 --strip-debug --compact-ids \
        "$work/whole.spv" -o "$out/$module.spv"
}

for source in *.comp; do
    compile "${source%.comp}" "$work/$source"
done
for name in probe product_fragment attention_fragment; do
    compile "emulated/$name" -DEMULATED "$work/$name.comp"
done
