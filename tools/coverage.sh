#!/bin/sh
# Runs `make test` under gcov, and prints the share of the lines of each folder of src/ that ran. The lines that did not
# go to build/coverage/missed. With INFER_TEST_DATA, and a driver that has matrices, no test is skipped.
#
#     tools/coverage.sh [MAKE_ARGUMENT...]
set -eu
cd "$(dirname "$0")/.."
build=build/coverage flags='-O0 --coverage'
rm -f $build/*.gcda $build/*/*.gcda
status=0
make test BUILD=$build CFLAGS="$flags" TEST_CFLAGS="$flags" LIBRARY=$build/tests/library.o \
    EXCLUDE="tests/test_header.sh tests/test_arm.sh $build/test_train" "$@" || status=$?

# Every copy of the header keeps its line numbers, and a line counts as run if any copy ran it.
gcov --stdout $build/*.gcda $build/tests/library.gcda 2>/dev/null | awk -F : -v missed=$build/missed '
    NR == FNR {
        if (split($0, words, " ") == 4 && words[2] == ">>>>") file = words[3]
        files[FNR] = file
        texts[FNR] = $0
        lines = FNR
        next
    }
    $3 == "Source" && $2 == 0 { in_header = $4 ~ /(^|\/)(infer\.h|library\.c)$/ }
    in_header && $1 ~ /[0-9#]\**$/ { ran[$2 + 0] += $1 !~ /#/ }
    END {
        for (line = 1; line <= lines; line++) {
            if (!(line in ran)) continue
            split(files[line], parts, "/")
            total["src/" parts[2]]++
            total["src"]++
            if (!ran[line]) print files[line] ": infer.h:" line ":" texts[line] >missed
            covered["src/" parts[2]] += ran[line] > 0
            covered["src"] += ran[line] > 0
        }
        for (name in total) printf "%-12s %5.1f%% of %d lines\n", name, 100 * covered[name] / total[name], total[name]
    }' infer.h - | sort
exit $status
