#!/bin/sh
# Joins src/ and spv/ into one header on standard output. Needs sh and xxd.
#
#     ./amalgamate.sh > infer.h
#     ./amalgamate.sh --is-current    succeeds if infer.h was made from these sources; needs no xxd
set -eu
cd "$(dirname "$0")"
export LC_ALL=C

# Copies a source file, with each `#include "name"` replaced by that file and the SPIR-V marker by the modules.
expand() {
    while IFS= read -r line; do
        case $line in
        '#include "'*)
            name=${line#*\"}
            name=${name%%\"*}
            case $name in
            public/manual.h | */files.h) ;;
            *) printf '\n/* >>>> src/%s */\n' "$name" ;;
            esac
            (expand "src/$name")
            ;;
        '/* amalgamate.sh puts spv/ here */') embed_modules ;;
        *) printf '%s\n' "$line" ;;
        esac
    done <"$1"
}

embed_modules() {
    for module in spv/*.spv; do
        name=${module#spv/}
        printf 'static const uint32_t infer__spirv_%s[] = {\n' "${name%.spv}"
        # Most SPIR-V words are small, so they are shortest in decimal.
        xxd -e -c 128 "$module" | sed -e 's/^[0-9a-f]*://' -e 's/  .*//' -e 's/ / 0x/g' | while read -r words; do
            # shellcheck disable=SC2086 # one argument a word
            printf '%u,' $words
            echo
        done
        printf '};\n'
    done
}

last_line() {
    checksum=$(cat amalgamate.sh LICENSE src/*.h src/*/*.[ch] src/*/*/*.[ch] spv/*.spv 2>/dev/null | cksum)
    echo "/* Made by amalgamate.sh from sources with the checksum ${checksum%% *}. Edit those, not this file. */"
}

if [ "${1:-}" = --is-current ]; then
    [ -f infer.h ] && [ "$(tail -n 1 infer.h)" = "$(last_line)" ]
    exit
fi

xxd -v 2>/dev/null || { echo 'amalgamate.sh needs xxd' >&2 && exit 1; }
# Taken first, so that a source saved meanwhile leaves the header out of date.
stamp=$(last_line)
# Tabs for indentation save a tenth of the header.
tab=$(printf '\t')
expand src/root.h | sed -e :more -e "s/^\($tab*\)    /\1$tab/" -e tmore
printf '\n/*\n%s\n*/\n\n%s\n' "$(cat LICENSE)" "$stamp"
