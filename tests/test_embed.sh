#!/bin/sh
# `infer embed`, on the tiny random models.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
fixtures=$(dirname "$0")/fixtures

# embed MODEL ARGUMENT...
embed() {
    model=$1
    shift
    "$infer" embed --device cpu -m "$fixtures/$model.gguf" "$@"
}

# refuses PATTERN MODEL ARGUMENT...: and prints no result.
refuses() {
    pattern=$1
    shift
    ! embed "$@" >"$scratch/out" 2>"$scratch/error" && [ ! -s "$scratch/out" ] && grep -e "$pattern" "$scratch/error"
}

files_give_a_line_for_each_line() {
    printf '\357\273\277one\r\n\r\ntwo\r\n \r\n\r\n' >"$scratch/texts"
    same "$(embed bert-mean -p one -p '' -p two)" "$(embed bert-mean -f "$scratch/texts")" &&
        same '3 32' "$(embed bert-mean -f "$scratch/texts" | awk -F, 'END { print NR, NF }')"
}

a_text_is_most_like_itself() {
    same "$(printf '1.000000\ttwo')" "$(embed qwen3-last -q two -p one -p two -p three | sort -rn | head -n 1)"
}

prefixes_join_their_texts() {
    same "$(embed bert-mean -p 'a b')" "$(embed bert-mean --prefix 'a ' -p b)" &&
        embed bert-mean --query-prefix 'a ' -q b -p 'a b' | grep '^1.000000'
}

cutting_keeps_the_start() {
    same "$(embed bert-mean -p 'a b')" "$(embed bert-mean -c 4 --cut -p 'a b c d')"
}

rerankers_print_a_score_and_a_line() {
    embed bert-rank -q a -p "$(printf 'b\nc')" | grep "^-\{0,1\}[0-9]*\.[0-9]*$(printf '\t')b c$"
}

dimensions_shorten_each_line() {
    same 8 "$(embed nomic-bert --dimensions 8 -p a | awk -F, '{ print NF }')"
}

check files_give_a_line_for_each_line
check a_text_is_most_like_itself
check prefixes_join_their_texts
check cutting_keeps_the_start
check rerankers_print_a_score_and_a_line
check dimensions_shorten_each_line
check a_long_text_is_refused refuses 'text 1 makes 6 tokens.*--cut' bert-mean -c 4 -p a -p 'a b c d'
check a_reranker_needs_a_query refuses 'ranks texts' bert-rank -p a
check a_generating_model_is_refused refuses 'generates text' phi3 -p a
check texts_are_needed refuses '-p or -f' bert-mean
exit $failed
