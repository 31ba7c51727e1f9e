#!/bin/sh
# The shipped header as a guest in other people's builds: its warnings, names, size and examples.
# shellcheck disable=SC2317,SC2086 # `check` calls the functions; compilers and flags are lists of words
set -u
export LC_ALL=C
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
cp "$root/infer.h" .
cc="${CC:-cc} ${CPPFLAGS:-}"
strict='-Wall -Wextra -Wpedantic -Werror'
debugging='-DINFER_DEBUG -DINFER_MEMORY_DEBUG -DINFER_CHECK_RESULTS'
trimming='-DINFER_STATIC -DINFER_NO_VULKAN -DINFER_NO_THREADS -DINFER_NO_STDIO -DINFER_NO_CHAT'
failed=0

# check NAME COMMAND...
check() {
    name=$1
    shift
    case $name in *"${TEST_FILTER:-}"*) ;; *) return ;; esac
    if "$@" >log 2>&1; then
        echo "ok   $name"
    else
        head -n 30 log | sed 's/^/    /'
        echo "FAIL $name"
        failed=1
    fi
}

# Included before the implementation is asked for, and twice after.
cat >library.c <<'END'
#include "infer.h"
#define INFER_IMPLEMENTATION
#include "infer.h"
#include "infer.h"
END

# ---- Warnings. $compile is a compiler with its language. ----

compiles() {
    $compile $strict ${CPPFLAGS:-} "$@" library.c
}

# Searches the compiler's usual folders, with copies in place of those that hold vulkan/.
compiles_without_vulkan_headers() {
    search=-nostdinc
    for folder in $($compile -E -v /dev/null 2>&1 | sed -n '/^#include </,/^End/s/^ //p'); do
        if [ -d "$folder/vulkan" ]; then
            copy=$(mktemp -d "$scratch/include.XXXXXX")
            ln -s "$folder"/* "$copy" && rm "$copy/vulkan"
            folder=$copy
        fi
        search="$search -isystem $folder"
    done
    $compile $strict $search library.c 2>notice
    status=$?
    cat notice
    [ "$status" = 0 ] && grep -q 'infer.h: no Vulkan' notice
}

for compiler in gcc g++ clang clang++; do
    if ! command -v $compiler >/dev/null; then
        echo "skip header_$compiler: $compiler is not installed"
        continue
    fi
    case $compiler in *++) language='-xc++ -std=c++11' ;; *) language='-xc -std=c99' ;; esac
    # gcc finds unused functions only when it generates code, which is slow, so that is left to clang where there is one.
    if command -v clang >/dev/null; then output=-fsyntax-only; else output='-S -o /dev/null'; fi
    compile="$compiler $language $output"
    check "header_$compiler" compiles
    for macro in $debugging $trimming; do
        check "header_${compiler}_${macro#-D}" compiles "$macro"
    done
    check "header_${compiler}_all_debugging_macros" compiles $debugging
    check "header_${compiler}_all_macros" compiles $debugging $trimming
    check "header_${compiler}_without_vulkan_headers" compiles_without_vulkan_headers
done

# ---- Names ----

# Prints what it is given, and succeeds if that is nothing.
is_empty() {
    ! grep .
}

# Without position-independent code, tables of pointers are read-only data too.
list_symbols() {
    $cc -std=c99 -fno-pic -fno-common "$@" -c library.c && nm --defined-only library.o >symbols
}

names_are_prefixed() {
    grep -q ' T infer_load$' symbols || return
    # Of the local names, those with a dot belong to a function, and those with __ or VK_ to the system's headers.
    awk '$2 ~ /[A-Z]/ ? $3 !~ /^infer_[a-z]/ : $3 !~ /^infer_|\.|^__|^VK_/' symbols | is_empty
}

has_no_writable_globals() {
    [ -s symbols ] && awk '$2 !~ /^[TtRr]$/' symbols | is_empty
}

static_exports_nothing() {
    list_symbols -DINFER_STATIC $debugging && awk '$2 ~ /[A-Z]/' symbols | is_empty
}

# Reads the text, so as to cover every platform's branch. A macro that is undefined again does not count.
macros_are_prefixed() {
    awk '/^\/\*$/ { prose = 1 } /^\*\/$/ { prose = 0 } prose { next }
         sub(/^ *# *define +/, "") { sub(/[ (].*/, ""); defined[$0] = 1; next }
         sub(/^ *# *undef +/, "") { delete defined[$1] }
         END { for (name in defined) if (name !~ /^INFER_|^infer__/) print name }' infer.h | is_empty
}

declarations_need_two_headers() {
    sed -n '/^#ifndef INFER_H$/,/^#endif \/\* INFER_H/s/^ *# *include *//p' infer.h >included
    printf '<stddef.h>\n<stdint.h>\n' | diff - included
}

links_from_cpp() {
    printf '#include "infer.h"\nint main() { infer_model_free(nullptr); }\n' >user.cpp
    $cc -c library.c && c++ $strict user.cpp library.o -lm -o user && ./user
}

check header_symbols_can_be_listed list_symbols $debugging
check header_names_are_prefixed names_are_prefixed
check header_has_no_writable_globals has_no_writable_globals
public_functions=$(grep -c ' T ' symbols 2>/dev/null)
check header_static_exports_nothing static_exports_nothing
check header_macros_are_prefixed macros_are_prefixed
check header_declarations_need_two_headers declarations_need_two_headers
if command -v c++ >/dev/null; then
    check header_links_from_cpp links_from_cpp
else
    echo "skip header_links_from_cpp: c++ is not installed"
fi

# ---- Examples ----

# Builds app.c as a user would, and runs it with no model and with one that has no chat template. test_examples.c
# runs the same program to its end.
example_works() {
    rm -f model.gguf
    $cc $strict app.c -lm || return
    ./a.out 2>error
    [ $? = 1 ] && grep model.gguf error || return
    [ -n "${INFER_TEST_DATA:-}" ] || return 0
    (cd "$root" && cp "$INFER_TEST_DATA/models/stories260K.gguf" "$scratch/model.gguf") &&
        ! ./a.out 2>error && grep 'chat template' error
}

sed -n '/^    #define INFER_IMPLEMENTATION$/,/^    }$/{s/^    //p;/^}$/q;}' infer.h >app.c
check header_manual_example example_works
# shellcheck disable=SC2016 # the backticks are Markdown's
sed -n '/^```c$/,/^```$/{/^```$/q;/^```/!p;}' "$root/README.md" >app.c
check header_readme_example example_works

# ---- Budgets ----

at_most() {
    echo "$1 is over $2"
    [ "$1" -le "$2" ]
}

# The optimiser has warnings of its own.
code_fits() {
    $cc -std=c99 $strict -O2 -c library.c && at_most "$(size library.o | awk 'NR == 2 { print $4 }')" 1500000
}

check header_is_at_most_2500_kB at_most "$(wc -c <infer.h)" 2500000
check header_adds_at_most_1500_kB code_fits
check header_has_at_most_100_functions at_most "$public_functions" 100
exit "$failed"
