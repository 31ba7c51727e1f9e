#!/bin/sh
# `infer tokenize`, on a vocabulary from INFER_TEST_DATA.
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
if [ -z "${INFER_TEST_DATA:-}" ]; then
    echo "skip tokenize_command: INFER_TEST_DATA is not set"
    exit 0
fi
xz -dc "$INFER_TEST_DATA/vocab/llama-spm.gguf.xz" >"$scratch/model.gguf"
printf 'Hello\\n\000\r\n' >"$scratch/text"

# expect NAME STATUS OUTPUT ARGUMENT...
expect() {
    name=$1 expected="$2 $3"
    shift 3
    output=$("$infer" tokenize -m "$scratch/model.gguf" "$@" 2>&1 <"$scratch/text")
    check "$name" same "$expected" "$? $output"
}

expect adds_bos_and_reads_control_tokens 0 '[1, 15043, 2]' -p 'Hello</s>' --ids
expect flags_turn_both_off 0 '[15043, 829, 29879, 29958]' -p 'Hello</s>' --no-bos --no-parse-special
expect a_file_is_its_exact_bytes 0 '[15043, 29905, 29876, 3, 30004, 13]' -f "$scratch/text" --no-bos
expect standard_input_is_its_exact_bytes 0 '[15043, 29905, 29876, 3, 30004, 13]' --stdin --no-bos
expect empty_text_is_an_empty_array 0 '[]' -p '' --no-bos
expect two_texts_are_refused 1 'infer: give the text with one of -p, -f and --stdin' -p a --stdin
exit $failed
