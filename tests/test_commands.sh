#!/bin/sh
# The option parser, and `infer run`, `logits`, `bench` and `devices` on stories260K from INFER_TEST_DATA.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"

# prints PATTERN ARGUMENT...
prints() {
    pattern=$1
    shift
    "$infer" "$@" >"$scratch/out" && grep -e "$pattern" "$scratch/out"
}

# fails_with PATTERN ARGUMENT...: with one line on standard error, and nothing on standard output.
fails_with() {
    pattern=$1
    shift
    "$infer" "$@" >"$scratch/out" 2>"$scratch/error"
    status=$?
    cat "$scratch/error"
    [ "$status" = 1 ] && [ ! -s "$scratch/out" ] && [ "$(wc -l <"$scratch/error")" -eq 1 ] &&
        grep -e "$pattern" "$scratch/error"
}

check help_lists_commands prints '^  bench ' --help
check help_lists_options prints '--top-k N' run --help
check devices_lists_the_cpu prints '^cpu ' devices
check an_unknown_command_is_named fails_with "'walk'" walk
check an_unknown_option_is_named fails_with "'--tmp'" run --tmp 0
check a_missing_value_is_named fails_with '-m needs a value' run -m
check a_bad_number_is_named fails_with "-n takes a whole number, not '3x'" run -n 3x
check a_bad_list_item_is_named fails_with "-p takes a whole number, not 'x'" bench -m none -p 1,x
check a_bad_tier_is_named fails_with "--tier takes one of" run -m none --tier fast
check a_bad_cache_type_is_named_before_loading fails_with "-ctv takes one of" bench -m none -ctv f16,q3
printf '{"a": 1}' >"$scratch/none.json"
check a_wrong_file_is_named fails_with "none.json: not a GGUF file" run -m "$scratch/none.json"
check a_failure_has_no_control_characters fails_with "'a?\[2J?b?é?'" run "$(printf 'a\033[2J\nb\302\233é\233')"
check a_missing_file_is_named fails_with "$scratch/none.gguf" run -m "$scratch/none.gguf"

if [ -z "${INFER_TEST_DATA:-}" ]; then
    echo "skip commands_on_a_model: INFER_TEST_DATA is not set"
    exit $failed
fi
model=$INFER_TEST_DATA/models/stories260K.gguf

run() {
    "$infer" run -m "$model" --device cpu "$@"
}

published_text() {
    run -n 200 --temp 0 -c 512 | cmp - "$INFER_TEST_DATA/models/stories260K.greedy.txt"
}

seeds() {
    [ "$(run -n 50 -s 0)" = "$(run -n 50 -s 0)" ] && [ "$(run -n 50 -s 0)" != "$(run -n 50 -s 1)" ]
}

saved_prompt() {
    printf '\357\273\277Once upon\r\n' >"$scratch/prompt"
    [ "$(run -f "$scratch/prompt" -n 3 --temp 0)" = ' a time,' ]
}

logits() {
    echo '[1, 403, 407]' >"$scratch/ids"
    "$infer" logits -m "$model" --device cpu --ids 1,403,407 -b 2 -o "$scratch/a" &&
        "$infer" logits -m "$model" --device cpu --ids-file "$scratch/ids" -b 2 -o "$scratch/b" &&
        fails_with 'token 512' logits -m "$model" --device cpu --ids 1,512 -o "$scratch/b" &&
        [ "$(wc -c <"$scratch/a")" -eq $((3 * 512 * 4)) ] && cmp "$scratch/a" "$scratch/b"
}

bench() {
    "$infer" bench -m "$model" --device cpu -p 8 -n 4 -d 130 -np 1,2 -r 2 -o csv >"$scratch/out" &&
        [ "$(cut -d, -f16-19 "$scratch/out" | head -n 1)" = n_prompt,n_gen,n_depth,n_parallel ] &&
        [ "$(grep -c -e ',8,0,130,1,' -e ',0,4,130,[12],' "$scratch/out")" = 3 ]
}

gpu_layers() {
    "$infer" bench -m "$model" --device cpu -ngl 0,5,-1 -p 0 -n 1 -r 1 -o jsonl >"$scratch/out" &&
        [ "$(sed 's/.*"n_gpu_layers": \([^,]*\),.*/\1/' "$scratch/out" | xargs)" = '0 5 -1' ] &&
        "$infer" run -m "$model" --device vulkan0 -ngl 0 -n 1 2>&1 | grep '^cpu ' &&
        "$infer" run -m "$model" --device cpu,cpu -ngl 4 -ts 1,1 -n 1 -v 2>&1 | grep 'cpu has 2 of the layers' &&
        fails_with 'not listed' run -m "$model" --device cpu -ts 1,1
}

check gpu_layers_and_shares_place_the_model gpu_layers
check run_gives_the_published_text published_text
check run_follows_its_seed seeds
check run_reads_a_prompt_as_editors_save_it saved_prompt
check run_stops_when_the_context_is_full prints '^Once upon a$' run -m "$model" --device cpu --temp 0 -c 3
check run_refuses_a_long_prompt fails_with 'greatest length is 2' run -m "$model" --device cpu -c 2 -p 'a b c d'
check logits_writes_a_row_for_each_id logits
check bench_sweeps_its_lists bench
check bench_profiles_steps prints '"step": "attention"' bench -m "$model" --device cpu -p 0 -n 2 -r 1 -o json --profile
exit $failed
