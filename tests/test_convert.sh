#!/bin/sh
# `infer convert` and `infer info`, on a tiny folder written here. tests/peer/conversion.py checks the models' logits.
# shellcheck disable=SC2317,SC2329 # the tests are called through `run`
set -u
export LC_ALL=C
infer=${INFER:-$PWD/build/infer}
case $infer in /*) ;; *) infer=$PWD/$infer ;; esac
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
status=0

# tensor NAME ROWS [COLUMNS]: adds an F32 tensor. Every byte of its first row is 'A', of its second 'B', and so on.
tensor() {
    size=$(($2 * ${3:-1} * 4))
    printf ',"%s.weight":{"dtype":"F32","shape":[%s],"data_offsets":[%d,%d]}' \
        "$1" "$2${3:+,$3}" "$offset" $((offset + size)) >>header
    awk -v rows="$2" -v bytes=$((${3:-1} * 4)) \
        'BEGIN { for (i = 0; i < rows * bytes; i++) printf "%c", 65 + int(i / bytes) % 5 }' >>data
    offset=$((offset + size))
}

begin_file() {
    offset=0
    printf '{"__metadata__":{"format":"pt"}' >header
    : >data
}

end_file() {
    printf '}' >>header
    size=$(wc -c <header)
    printf '%b' "\\0$(printf %o $((size % 256)))\\0$(printf %o $((size / 256)))\\0\\0\\0\\0\\0\\0" | cat - header data >"$1"
}

outer_tensors() {
    tensor model.embed_tokens 6 32
    tensor model.norm 32
}

layer_tensors() {
    tensor model.layers.0.input_layernorm 32
    tensor model.layers.0.post_attention_layernorm 32
    tensor model.layers.0.self_attn.q_proj 8 32
    tensor model.layers.0.self_attn.k_proj 4 32
    tensor model.layers.0.self_attn.v_proj 4 32
    tensor model.layers.0.self_attn.o_proj 32 8
    tensor model.layers.0.mlp.gate_proj 32 32
    tensor model.layers.0.mlp.up_proj 32 32
    tensor model.layers.0.mlp.down_proj 32 32
}

mkdir clean
begin_file && outer_tensors && layer_tensors && end_file clean/model.safetensors
cat >clean/config.json <<'END'
{"architectures": ["LlamaForCausalLM"], "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
 "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4, "vocab_size": 6, "tie_word_embeddings": true,
 "max_position_embeddings": 64, "rope_scaling": null, "eos_token_id": [3, 2]}
END
cat >clean/tokenizer.json <<'END'
{"added_tokens": [{"id": 3, "content": "<end>", "special": true}, {"id": 4, "content": "<\u001b>", "special": false}],
 "normalizer": null, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
 "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}}
END
printf '%s' '{"eos_token": {"content": "<end>"}, "chat_template": "x\ny"}' >clean/tokenizer_config.json

# Each test starts in a fresh copy of the folder.
run() {
    name=$1
    shift
    rm -rf model out.gguf* && cp -R clean model
    if "$@" >log 2>&1; then
        echo "ok   $name"
    else
        sed 's/^/    /' log
        echo "FAIL $name"
        status=1
    fi
}

edit() {
    sed "$2" "model/$1" >edited && mv edited "model/$1"
}

# Converts the folder, and finds each argument in what `info` says of the result.
shows() {
    "$infer" convert model out.gguf --outtype "${outtype:-f32}" && "$infer" info -m out.gguf -o json >shown || return 1
    for text; do
        grep -F -- "$text" shown || { echo "missing: $text" && return 1; }
    done
}

# Fails with one line that holds $1, and leaves the old output alone.
refuses() {
    printf 'GGUF old' >out.gguf
    "$infer" convert model out.gguf 2>message
    code=$?
    cat message
    [ "$code" = 1 ] && [ "$(wc -l <message)" -eq 1 ] && grep -F -- "$1" message &&
        [ "$(cat out.gguf*)" = 'GGUF old' ] && [ "$(echo out.gguf*)" = out.gguf ]
}

edit_shows() {
    edit "$1" "$2" && shift 2 && shows "$@"
}

edit_refuses() {
    edit "$1" "$2" && refuses "$3"
}

same_as_clean() {
    mkdir -p reference && cp -R clean reference/model && "$infer" convert reference/model reference.gguf &&
        rm -r reference && "$infer" convert model out.gguf && cmp reference.gguf out.gguf
}

interleaves_queries_and_keys() {
    shows && tr -s A-E <out.gguf | grep -a 'ACBDEBACACBDABCD'
}

q8_0_falls_back_on_short_rows() (
    outtype=q8_0 # the last letter's floats are about 3,000, which both types hold
    shows '"blk.0.attn_q.weight", "type": "Q8_0"' '"blk.0.attn_output.weight", "type": "F16"' \
        '"output_norm.weight", "type": "F32"' '"general.file_type": 7'
)

reads_shards() {
    rm model/model.safetensors
    begin_file && layer_tensors && end_file model/1.safetensors
    begin_file && outer_tensors && end_file model/2.safetensors
    echo '{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}' \
        >model/model.safetensors.index.json
    same_as_clean && rm model/2.safetensors && refuses 2.safetensors &&
        edit_refuses model.safetensors.index.json 's|2.safe|../2.safe|' 'same folder'
}

stores_tied_embeddings_once() {
    begin_file && tensor lm_head 6 32 && outer_tensors && layer_tensors && end_file model/model.safetensors
    same_as_clean && edit_shows model.safetensors s/AAAA/BBBB/ '"output.weight"'
}

refuses_an_unknown_tensor() {
    begin_file && tensor model.extra 1 && outer_tensors && layer_tensors && end_file model/model.safetensors
    refuses model.extra.weight
}

reads_files_saved_on_windows() {
    awk 'NR == 1 { printf "\357\273\277" } { printf "%s\r\n", $0 }' clean/config.json >model/config.json
    echo '{"eos_token": "<end>"}' >model/tokenizer_config.json
    printf '\357\273\277x\r\ny' >model/chat_template.jinja
    same_as_clean
}

refuses_cut_weights() {
    size=$(wc -c <clean/model.safetensors)
    for length in 0 7 8 100 2000 $((size - 1)); do
        dd if=clean/model.safetensors of=model/model.safetensors bs=1 count="$length" 2>/dev/null
        refuses 'cut off' || return 1
    done
}

refuses_lfs_pointer() {
    echo 'version https://git-lfs.github.com/spec/v1' >"model/$1" && refuses 'Git LFS'
}

refuses_missing() {
    rm "model/$1" && refuses "$1"
}

keeps_other_files() {
    ! "$infer" convert model model/model.safetensors && cmp clean/model.safetensors model/model.safetensors
}

cleans_up_when_the_disk_is_full() (
    trap '' XFSZ
    ulimit -f 4
    refuses "cannot write 'out.gguf'"
)

info_shortens_and_escapes() {
    shows && "$infer" info -m out.gguf | grep -F '["a", "b", "ab", "<end>", "<\u001b>", ... (6 in all)]'
}

run writes_metadata shows '"general.architecture": "llama"' '"llama.attention.key_length": 4' \
    '"tokenizer.ggml.pre": "gpt-2"' '["a b"]' '"[PAD5]"]' '[1, 1, 1, 3, 4, 5]' 'eos_token_id": 3' 'eot_token_id": 2' \
    '"tokenizer.chat_template": "x\ny"' '"token_embd.weight", "type": "F32", "dimensions": [32, 6]'
run writes_yarn edit_shows config.json 's/null/{"type": "yarn", "factor": 4}/' '"yarn"' '"llama.context_length": 256'
run reads_rope_parameters edit_shows config.json \
    's/"rope_scaling": null/"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500}/' \
    '"linear"' 'scaling.factor": 2' 'freq_base": 500'
run reads_ids_written_with_a_point edit_shows config.json 's/3, 2/3.0, 2.0/' 'eot_token_id": 2'
run keeps_within_a_sliding_window edit_shows config.json 's/Llama/Mistral/; s/null/null, "sliding_window": 16/' \
    '"llama.context_length": 16'
for test in interleaves_queries_and_keys q8_0_falls_back_on_short_rows reads_shards reads_files_saved_on_windows \
    stores_tied_embeddings_once refuses_an_unknown_tensor refuses_cut_weights \
    keeps_other_files cleans_up_when_the_disk_is_full info_shortens_and_escapes; do
    run $test $test
done
for file in config.json tokenizer.json model.safetensors; do
    run "refuses_missing_$file" refuses_missing $file
    run "refuses_lfs_pointer_as_$file" refuses_lfs_pointer $file
done
while IFS='|' read -r name file change cause; do
    run "refuses_$name" edit_refuses "$file" "$change" "$cause"
done <<'END'
bad_json|config.json|s/null,/null,,/|config.json: invalid JSON at line 3
architecture|config.json|s/Llama/Mamba/|MambaForCausalLM
missing_setting|config.json|s/"hidden_size"/"width"/|lacks 'hidden_size'
setting_of_wrong_type|config.json|s/: 32/: "32"/|'hidden_size' must be a number
stop_token_as_text|config.json|s/3, 2/3, "2"/|whole number
zero_heads|config.json|s/heads": 2/heads": 0/|num_attention_heads
activation|config.json|s/null/null, "hidden_act": "gelu"/|gelu
quantised_model|config.json|s/null/null, "quantization_config": {}/|quantization_config
rope_type|config.json|s/null/{"rope_type": "longrope"}/|longrope
wrong_shape|config.json|s/"head_dim": 4/"head_dim": 8/|q_proj.weight' is 8 x 32, and config.json makes it 16 x 32
missing_layer|config.json|s/layers": 1/layers": 2/|model.layers.1.
missing_output|config.json|s/true/false/|lm_head.weight
token_past_vocabulary|tokenizer.json|s/"id": 4/"id": 6/|vocab_size
token_with_two_ids|tokenizer.json|s/<end>/ab/|two ids
pre_tokenizer|tokenizer.json|s/ByteLevel/Whitespace/|Whitespace
normalizer|tokenizer.json|s/null/{"type": "Lowercase"}/|Lowercase
tokenizer_model|tokenizer.json|s/BPE/Unigram/|Unigram
bad_merge|tokenizer.json|s/"a", "b"/"a"/|merge 0
integer_weights|model.safetensors|s/F32/I32/|I32
offsets|model.safetensors|s/0,768/0,764/|offsets
weight_past_f16|model.safetensors|s/EEEE/zzzz/|too large for F16
END
exit $status
