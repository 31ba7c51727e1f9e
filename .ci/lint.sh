#!/bin/sh
# One check of the sources, reported as a test. The tools are those of .ci/install.sh, and must be on the PATH.
#
#     .ci/lint.sh clang_format | clang_tidy FILE | ruff | mypy | shellcheck | header | spirv | unicode_data | codebooks
# shellcheck disable=SC2317 # the functions are called by name
set -u
cd "$(dirname "$0")/.." || exit 1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

lint_clang_format() {
    make --no-print-directory check-format
}

lint_clang_tidy() {
    if [ "$1" = infer.h ]; then
        flags='-DINFER_IMPLEMENTATION -DINFER_DEBUG -DINFER_MEMORY_DEBUG -DINFER_CHECK_RESULTS'
    else # which need not go through the library's functions again
        awk -f tests/split_header.awk infer.h >"$scratch/infer.h"
        flags="-iquote $scratch"
    fi
    [ "$1" != examples/mpi.c ] || flags="$flags $(mpicc --showme:incdirs | sed 's/[^ ]*/-isystem &/g')"
    # With its default budget for each function, the analyser takes four minutes over the header.
    flags="$flags -Xclang -analyzer-config -Xclang max-nodes=75000"
    # shellcheck disable=SC2086 # a list of words
    clang-tidy-14 --quiet "$1" -- -xc -std=c99 -I. $flags
}

lint_ruff() {
    ruff check && ruff format --check
}

lint_mypy() {
    mypy
}

lint_shellcheck() {
    git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
}

# Against the commit, since make brings the working copy up to date.
lint_header() {
    ./amalgamate.sh >"$scratch/infer.h" && git show HEAD:infer.h | cmp - "$scratch/infer.h" && return
    echo "Run make, and commit infer.h."
    return 1
}

lint_spirv() {
    shaders/compile.sh "$scratch" && diff -r "$scratch" spv && return
    echo "Run make shaders with shaderc 2026.3, and commit spv/."
    return 1
}

lint_unicode_data() {
    python3 tools/unicode_data.py | cmp - src/text/unicode_data.h
}

lint_codebooks() {
    python3 tools/codebooks.py | cmp - src/formats/codebooks.h
}

name="lint_$*" check=lint_$1
shift
if output=$("$check" "$@" 2>&1); then
    echo "ok   $name"
else
    echo "$output" | sed 's/^/    /'
    echo "FAIL $name"
    exit 1
fi
