#!/bin/sh
# Joins src/ and spv/ into one header on standard output. Needs xxd and a POSIX shell's tools.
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

# One word a line, in decimal: most are small, so that is their shortest form.
words_of() {
    cat "$@" | xxd -e -c 4 | cut -c 11-18 | sed 's/^/0x/' | xargs printf '%u\n'
}

# A quarter of all words begin instructions and take six digits, so the commonest get the names a to z.
embed_modules() {
    common=$(words_of spv/*.spv | grep '.....' | sort | uniq -c | sort -k 1,1nr -k 2,2n | awk 'NR <= 26 { printf "%s ", $2 }')
    echo "$common" | awk '{ printf "enum {"; for (i = 1; i <= NF; i++) printf "%s%c = %s", (i > 1 ? ", " : ""), 96 + i, $i; print "};" }'
    for module in spv/*.spv; do
        name=${module#spv/}
        printf 'static const uint32_t infer__spirv_%s[] = {\n' "${name%.spv}"
        words_of "$module" | awk -v common="$common" '
            BEGIN { for (i = split(common, words); i > 0; i--) names[words[i]] = sprintf("%c", 96 + i) }
            { printf "%s,%s", ($1 in names ? names[$1] : $1), (NR % 64 ? "" : "\n") }
            END { print "};" }'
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
# Indenting the implementation with tabs saves a tenth of the header.
tab=$(printf '\t')
expand src/root.h | sed -e :more -e "/^#define INFER__IMPLEMENTED/,\$s/^\($tab*\)    /\1$tab/" -e tmore
printf '\n/*\n%s\n*/\n\n%s\n' "$(cat LICENSE)" "$stamp"
