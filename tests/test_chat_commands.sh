#!/bin/sh
# `infer chat`, and the options for generating that it shares with `infer run`, on stories260K from INFER_TEST_DATA.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
if [ -z "${INFER_TEST_DATA:-}" ]; then
    echo "skip chat_commands: INFER_TEST_DATA is not set"
    exit 0
fi
model=$(realpath "$INFER_TEST_DATA/models/stories260K.gguf")
cd "$scratch" || exit 1

run() {
    "$infer" run -m "$model" --device cpu -t 1 -c 512 "$@"
}

echo '{% for m in messages %}{{ m.content }}{% endfor %}' >story.jinja
chat() {
    "$infer" chat -m "$model" --device cpu -t 1 --temp 0 --chat-template-file story.jinja "$@"
}

run_stops_before_a_stop_string() {
    [ "$(run -p 'Once upon' --temp 0 -r girl -r 'e wa')" = ' a time, ther' ]
}

run_takes_samplers_and_biases() {
    [ "$(run -p Once -n 9 -s 1 --samplers top_k --top-k 1)" = "$(run -p Once -n 9 --temp 0)" ] &&
        [ "$(run -p Once -n 2 -l 407+99)" = ' upon upon' ] && ! run -l 407 && ! run --samplers top_z
}

run_prints_log_probabilities() {
    run -p Once -n 3 --temp 0 --n-probs 2 >lines && [ "$(wc -l <lines)" = 3 ] && grep '^{"id": 407, "logprob": -0' lines
}

run_reports_an_incomplete_constraint() {
    [ "$(run -p Once --grammar 'root ::= " more, with feeling"')" = ' more, with feeling' ] &&
        ! run -p Once -n 2 -j '{"const": "a long string"}' 2>error && grep incomplete error
}

run_goes_on_from_saved_state() {
    run -p Once -s 3 -n 30 >whole && run -p Once -s 3 -n 12 --save-state state >parts &&
        run --load-state state -n 18 >>parts && cmp whole parts &&
        ! run --prompt-cache whole 2>error && grep 'not saved state' error && cmp whole parts
}

run_keeps_a_prompt_cache() {
    run -p 'Once upon a time' -n 1 --prompt-cache cache && run -p 'Once upon a day' -s 1 -n 20 --prompt-cache cache >warm 2>error &&
        grep 'after 4 cached' error && run -p 'Once upon a day' -s 1 -n 20 | cmp - warm
}

run_drafts_and_shifts() {
    run -s 1 -n 200 >plain && run -s 1 -n 200 --draft-ngram 2>error | cmp - plain && grep guesses error &&
        run -s 1 -n 200 -md "$model" | cmp - plain && ! run -n 100 -c 64 --ignore-eos && run -n 100 -c 64 --ignore-eos --context-shift
}

chat_needs_a_template() {
    ! "$infer" chat -m "$model" --device cpu -p hi 2>error && grep template error
}

chat_keeps_its_history() {
    printf '\357\273\277One\r\ntwo\\\r\nlines\r\nthree\r\n/undo\r\n/retry' | chat -n 3 -sys Story --history talk.json &&
        [ "$(grep -c role talk.json)" = 5 ] && grep '"content": "One"' talk.json && grep 'two\\nlines' talk.json &&
        chat -n 3 -sys Tale --history talk.json -p four && [ "$(grep -c role talk.json)" = 7 ] && ! grep Story talk.json &&
        echo '[{' >talk.json && ! chat --history talk.json -p five && [ "$(cat talk.json)" = '[{' ]
}

chat_starts_from_an_empty_history() {
    : >empty.json && chat -n 1 --history empty.json -p one && grep '"one"' empty.json
}

chat_loses_nothing_by_saving() {
    echo '{"model": "m", "messages": []}' >request.json && echo '[{"role": "user", "time": 5}]' >timed.json &&
        ! chat -n 1 -p one --history request.json && ! chat -n 1 -p one --history timed.json &&
        ! echo '/save timed.json' | chat && grep model request.json && grep time timed.json &&
        printf '/save copy\none\n/save copy\n/save copy\n' | chat -n 1 && grep '"one"' copy && ! echo /save | chat
}

files_to_save_are_checked_first() {
    echo notes >notes.txt
    ! chat -n 1 -p one --save-state notes.txt >out && [ ! -s out ] && [ "$(cat notes.txt)" = notes ] &&
        ! chat -n 1 -p one --save-state none/state >out && [ ! -s out ] &&
        ! chat -n 1 -p one --history none/talk.json >out && [ ! -s out ] &&
        chat -n 1 -p one --save-state twice && chat -n 1 -p two --load-state twice --save-state twice
}

chat_drops_turns_only_on_request() {
    yes 'Once upon a time' | head -n 12 >turns
    ! chat -n 8 -c 64 <turns && chat -n 8 -c 64 --drop-turns <turns 2>error && grep 'out of view' error
}

check run_stops_before_a_stop_string
check run_takes_samplers_and_biases
check run_prints_log_probabilities
check run_reports_an_incomplete_constraint
check run_goes_on_from_saved_state
check run_keeps_a_prompt_cache
check run_drafts_and_shifts
check chat_needs_a_template
check chat_keeps_its_history
check chat_starts_from_an_empty_history
check chat_loses_nothing_by_saving
check files_to_save_are_checked_first
check chat_drops_turns_only_on_request
exit $failed
