#!/bin/sh
# The header on other platforms and under other flags: tests/platforms/run.sh [CHECK...]. `make test-platforms` installs
# what it needs. docs/platforms.md lists the checks.
# shellcheck disable=SC2317,SC2086 # `check` calls the functions; flags are lists of words
export INFER=. # the program is not needed
# shellcheck source=tests/check.sh
. "$(dirname "$0")/../check.sh"
cd "$(dirname "$0")/../.." || exit 1
strict='-Wall -Wextra -Werror -I. -DINFER_IMPLEMENTATION='
mingw=x86_64-w64-mingw32

# Vulkan's headers without the rest of this system's, for compilers that have their own C library.
vulkan="-isystem $scratch/include"
mkdir "$scratch/include" && ln -s /usr/include/vulkan /usr/include/vk_video "$scratch/include"

# A sparse GGUF file, with one tensor of 5 GiB whose last byte is z.
export PROBE_LARGE_FILE="$scratch/large.gguf"
printf 'GGUF\3\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0t\1\0\0\0\0\0\0\120' >"$PROBE_LARGE_FILE"
truncate -s $((64 + (5 << 30) - 1)) "$PROBE_LARGE_FILE" && printf z >>"$PROBE_LARGE_FILE"

export LOCPATH="$scratch"
localedef -i de_DE -f UTF-8 "$scratch/de_DE.UTF-8"

# probe COMPILER...: builds probe.c and runs it, through $emulator if that is set.
probe() {
    folder=$(mktemp -d "$scratch/probe.XXXXXX")
    "$@" $strict -std=c99 ${linkage--DINFER_STATIC} tests/platforms/probe.c -o "$folder/probe.exe" -lm -pthread &&
        ${emulator:-} "$folder/probe.exe" "$folder" && [ -f "$folder/模型 é.gguf" ]
}

# The probe and the tests of cancelling share one copy of the library.
thread_sanitizer() (
    build=$scratch/threads flags='-O1 -gline-tables-only -fsanitize=thread'
    linkage="-iquote $build/tests $build/tests/library.o"
    MAKEFLAGS='' make BUILD="$build" CC=clang CPPFLAGS=-DINFER_NO_VULKAN TEST_CFLAGS="$flags" \
        "$build/test_stepping" "$build/test_loader" &&
        "$build/test_stepping" && "$build/test_loader" && probe clang $flags -DINFER_NO_VULKAN
)

fast_math_gcc() {
    probe gcc -O2 -ffast-math -DINFER_NO_VULKAN
}

fast_math_clang() {
    probe clang -O2 -ffast-math -DINFER_NO_VULKAN
}

# Its threads have 128 KiB of stack.
musl() {
    probe musl-gcc -O1 -Wno-maybe-uninitialized $vulkan
}

wine_with_mingw() (
    export WINEPREFIX="$scratch/wine" WINEDEBUG=-all LC_ALL=C.UTF-8
    unset LOCPATH
    emulator=wine
    probe $mingw-gcc -O0 -static $vulkan
    status=$?
    wineserver --wait
    exit "$status"
)

# parses HEADER COMPILER...: the implementation, after another header.
parses() {
    first=$1
    shift
    printf '#include <%s>\n#include "infer.h"\n' "$first" | "$@" $strict -fsyntax-only -
}

windows_parses() {
    parses stddef.h $mingw-gcc -xc -std=c99 $vulkan &&
        parses windows.h $mingw-g++ -xc++ -std=c++11 -DUNICODE $vulkan &&
        parses windows.h i686-w64-mingw32-gcc -xc -DWIN32_LEAN_AND_MEAN $vulkan
}

# With MinGW's headers in place of Microsoft's, which need __GNUC__. So only the library's own text goes without it.
msvc_mode_parses() {
    {
        printf '#include <%s>\n' windows.h intrin.h errno.h float.h math.h stdarg.h stdint.h stdio.h stdlib.h string.h time.h
        echo 'LONG64 ReadAcquire64(const volatile LONG64 *); void WriteRelease64(volatile LONG64 *, LONG64);'
        printf '#define __INTRIN_H\n#undef __forceinline\n#undef __GNUC__\n#undef __clang__\n#undef __MINGW32__\n#define _MSC_VER 1930\n#define _M_X64 100\n#include "infer.h"\n'
    } | clang --target=$mingw -xc -std=c99 -fms-extensions -Wpedantic -Wno-language-extension-token -Wgnu -Wvla $strict -Wno-unused-parameter -Wno-unused-function $vulkan -fsyntax-only -
}

# Neither SDK is at hand, so this system's C library stands in, with the declarations that it lacks.
macos_and_android_branches_parse() {
    mkdir -p "$scratch/apple/sys"
    cat >"$scratch/apple/sys/sysctl.h" <<'END'
#pragma once
int sysctlbyname(const char *, void *, unsigned long *, void *, unsigned long);
enum { QOS_CLASS_UTILITY, QOS_CLASS_USER_INTERACTIVE };
int pthread_set_qos_class_self_np(unsigned, int);
END
    for processor in x86_64 aarch64; do
        target="clang --target=$processor-linux-gnu -xc -std=gnu99 -idirafter /usr/$processor-linux-gnu/include $vulkan"
        parses stddef.h $target -U__linux__ -D__APPLE__ -isystem "$scratch/apple" &&
            parses stddef.h $target -D__ANDROID__ || return
    done
}

parses_beside_others() {
    parses vulkan/vulkan.h gcc -xc -std=c99 && parses volk.h gcc -xc -std=c99 -DVOLK_IMPLEMENTATION &&
        parses vulkan/vulkan.h g++ -xc++ -std=c++20 -DVK_NO_PROTOTYPES &&
        parses vulkan/vulkan.h clang++ -xc++ -std=c++20
}

links_beside_ggml() {
    gcc -I. tests/platforms/user/user.c -o "$scratch/beside" -lm -Wl,--no-as-needed "$INFER_TEST_GGML"/libggml-base.so \
        "$INFER_TEST_GGML"/libggml-cpu.so -Wl,-rpath,"$INFER_TEST_GGML" && generates "$scratch/beside"
}

# ---- Packages ----

model=$PWD/tests/fixtures/gemma3.gguf
version=$(sed -n 's/^#define INFER_VERSION_[A-Z]* //p' infer.h | paste -sd .)

generates() {
    "$1" "$model" >"$scratch/text" && grep -a "^$version ." "$scratch/text"
}

# with_cmake NAME OPTION
with_cmake() {
    cmake -S "$user" -B "$scratch/$1" -DVERSION="$version" "$2" && cmake --build "$scratch/$1" && generates "$scratch/$1/user"
}

# Releases a copy of the working tree, and uses it in each way.
packages() (
    set -x
    user=$PWD/tests/platforms/user copy=$scratch/copy prefix=$scratch/stage/opt/infer
    unset MAKEFLAGS
    export CFLAGS=-O0 GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.com
    export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.com
    mkdir "$copy" && git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$copy" &&
        cd "$copy" && git init -q && ! make release &&
        sed -i "0,/^## .*/s//## $version (2000-01-01)/" CHANGELOG.md && git add . && git commit -qm Release &&
        make release DRY_RUN=1 && [ -z "$(git tag)" ] && make release && ! make release &&
        with_cmake fetched -DREPOSITORY="file://$copy" &&
        tar -xzf "build/infer-$version.tar.gz" -C "$scratch" && cd "$scratch/infer-$version" &&
        make shared && make install DESTDIR="$scratch/stage" PREFIX=/opt/infer && "$prefix/bin/infer" devices &&
        python3 examples/binding.py "$prefix/lib/libinfer.so" "$model" a &&
        python3 examples/binding.py "$prefix/lib/libinfer.so" missing.gguf a 2>&1 | grep 'cannot open' &&
        with_cmake found -DCMAKE_PREFIX_PATH="$prefix" &&
        flags=$(PKG_CONFIG_PATH=$prefix/share/pkgconfig pkg-config --cflags --libs "infer = $version") &&
        cc "$user/user.c" $flags -o "$scratch/user" && generates "$scratch/user"
)

[ $# != 0 ] || set -- thread_sanitizer fast_math_gcc fast_math_clang musl wine_with_mingw windows_parses msvc_mode_parses \
    macos_and_android_branches_parse parses_beside_others links_beside_ggml packages
for name; do
    if [ "$name" = links_beside_ggml ] && [ -z "${INFER_TEST_GGML:-}" ]; then
        echo "skip $name: set INFER_TEST_GGML to the folder of ggml's libraries"
    else
        check "$name"
        sed -n "s/^skip /skip ${name}_/p; /^    vulkan/p" "$scratch/log"
    fi
done
exit "$failed"
