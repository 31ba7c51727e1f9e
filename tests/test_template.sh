#!/bin/sh
# `infer template`, on files as people save them.
set -u
infer=${INFER:-$(dirname "$0")/../build/infer}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
printf '\357\273\277{%% if a %%}\r\n{{ a }} {{ strftime_now("%%F") }}\r\n{%% endif %%}\r\n.\r\n' >"$scratch/saved"
printf '\357\273\277{"a": "b"}\r\n' >"$scratch/context"
printf 'a\n{{ b' >"$scratch/broken"
printf '{{ "ab" * 1000000 }}' >"$scratch/long"
failed=0

# expect NAME EXPECTED ACTUAL
expect() {
    if [ "$2" = "$3" ]; then
        echo "ok   $1"
    else
        printf '    got %s\nFAIL %s\n' "$3" "$1"
        failed=1
    fi
}

render() {
    "$infer" template --template-file "$scratch/$1" --context "$scratch/context" --now 86400 2>&1
    echo " $?"
}

expect a_saved_template_gives_its_exact_text "$(printf 'b 1970-01-02\n. 0')" "$(render saved)"
expect an_error_gives_its_place "$(printf "infer: template line 2, column 5: expected '}}'\n 1")" "$(render broken)"
expect a_long_text_is_whole 2000003 $(($(render long | wc -c)))
exit $failed
