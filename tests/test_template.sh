#!/bin/sh
# `infer template`, on files as people save them.
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
printf '\357\273\277{%% if a %%}\r\n{{ a }} {{ strftime_now("%%F") }}\r\n{%% endif %%}\r\n.\r\n' >"$scratch/saved"
printf '\357\273\277{"a": "b"}\r\n' >"$scratch/context"
printf 'a\n{{ b' >"$scratch/broken"
printf '{{ "ab" * 1000000 }}' >"$scratch/long"

render() {
    "$infer" template --template-file "$scratch/$1" --context "$scratch/context" --now 86400 2>&1
    echo " $?"
}

check a_saved_template_gives_its_exact_text same "$(printf 'b 1970-01-02\n. 0')" "$(render saved)"
check an_error_gives_its_place same "$(printf "infer: template line 2, column 5: expected '}}'\n 1")" "$(render broken)"
check a_long_text_is_whole same 2000003 $(($(render long | wc -c)))
exit $failed
