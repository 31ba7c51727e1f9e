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
    "$@" $strict -std=c99 -DINFER_STATIC tests/platforms/probe.c -o "$folder/probe.exe" -lm -pthread &&
        ${emulator:-} "$folder/probe.exe" "$folder" && [ -f "$folder/模型 é.gguf" ]
}

thread_sanitizer() {
    probe clang -O1 -gline-tables-only -fsanitize=thread -DINFER_NO_VULKAN
}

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
    probe $mingw-gcc -O1 -Wno-maybe-uninitialized -static $vulkan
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
        printf '#define __INTRIN_H\n#undef __GNUC__\n#undef __clang__\n#undef __MINGW32__\n#define _MSC_VER 1930\n#define _M_X64 100\n#include "infer.h"\n'
    } | clang --target=$mingw -xc -std=c99 -fms-extensions -Wpedantic -Wgnu -Wvla $strict -Wno-unused-parameter -Wno-unused-function $vulkan -fsyntax-only -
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
        target="clang --target=$processor-linux-gnu -xc -std=gnu99 $vulkan"
        parses stddef.h $target -U__linux__ -D__APPLE__ -isystem "$scratch/apple" &&
            parses stddef.h $target -D__ANDROID__ || return
    done
}

parses_beside_others() {
    parses vulkan/vulkan.h gcc -xc -std=c99 && parses volk.h gcc -xc -std=c99 -DVOLK_IMPLEMENTATION &&
        parses vulkan/vulkan.h g++ -xc++ -std=c++20 -DVK_NO_PROTOTYPES &&
        parses vulkan/vulkan.h clang++ -xc++ -std=c++20
}

[ $# != 0 ] || set -- thread_sanitizer fast_math_gcc fast_math_clang musl wine_with_mingw windows_parses msvc_mode_parses \
    macos_and_android_branches_parse parses_beside_others
for name; do check "$name"; done
exit "$failed"
