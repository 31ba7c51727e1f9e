#!/bin/sh
# `infer grammar`.
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
printf '\357\273\277{\r\n  "items": {"type": "integer"}\r\n}' >"$scratch/schema"
printf '\357\273\277root ::= "[" digit "]"\r\ndigit ::= [0-9]' >"$scratch/grammar"

# expect NAME STATUS OUTPUT TEXT ARGUMENT...
expect() {
    name=$1 expected="$2 $3" text=$4
    shift 4
    output=$(printf '%b' "$text" | "$infer" grammar --check - "$@" 2>&1)
    check "$name" same "$expected" "$? $output"
}

expect a_valid_file_as_saved 0 '' '\0357\0273\0277[\r\n  1\r\n]\r\n' --json-schema-file "$scratch/schema"
expect an_invalid_text 1 'infer: -: the text breaks the constraint at line 2, column 2' '[\n1.5]' -jf "$scratch/schema"
expect a_grammar_file 0 '' '[7]' --grammar-file "$scratch/grammar"
expect an_unfinished_text 1 'infer: -: the text ends too soon at line 1, column 3' '[7' --grammar-file "$scratch/grammar"
expect a_refused_schema 2 "infer: the command line: schema at line 1, column 2: cannot enforce 'contains'" '[]' \
    -j '{"contains": {}}'
exit $failed
