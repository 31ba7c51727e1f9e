#!/bin/sh
# Installs the pinned tools that CI adds to `make test` into FOLDER, unless they are there. Needs micromamba.
#
#     .ci/install.sh FOLDER
set -eu
tools=$1
cd "$(dirname "$0")/.."

# Debian 12 has one version of each. The layout of the code depends on clang-format's.
tools/setup.sh compiler vulkan curl xxd driver server g++ clang clang-format-14 clang-tidy-14 shellcheck xz-utils \
    locales libedit2 chromium fonts-dejavu-core libopenmpi-dev openmpi-bin gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
    qemu-user libclang-rt-dev g++-mingw-w64 wine wine64 cmake pkg-config git python3

pins=$(cat .ci/install.sh .ci/requirements.txt | cksum)
[ "$(cat "$tools/pins" 2>/dev/null)" != "$pins" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "CI's tools come from conda-forge: install micromamba first" >&2
    exit 1
fi

# create NAME PACKAGE...
create() {
    prefix=$tools/$1
    shift
    echo "Installing $* from conda-forge into $prefix"
    rm -rf "$prefix"
    mkdir -p "$tools"
    micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >"$prefix.log" 2>&1 && return
    tail -n 30 "$prefix.log" >&2
    return 1
}

# Apart, since llama.cpp needs another shaderc. PyPI's torch would bring 5 GB of CUDA.
create vulkan shaderc=2026.3 mesa-lavapipe=26.2.3 vulkan-validation-layers=1.4.341.0
create peers python=3.13 pip numpy=2.4.6 pytorch-cpu=2.14.1 'llama.cpp=9222=cpu_mkl*'
"$tools/peers/bin/python" -m pip install --quiet --root-user-action ignore --requirement .ci/requirements.txt

# With its library's whole path, the layer needs no LD_LIBRARY_PATH.
sed -i "s|\"libVkLayer|\"$tools/vulkan/lib/libVkLayer|" "$tools"/vulkan/share/vulkan/explicit_layer.d/*.json
echo "$pins" >"$tools/pins"
