#!/bin/sh
# `infer quantize`, `perplexity` and `--override-kv` on stories260K from INFER_TEST_DATA, and `bench --kernels`.
# tests/peer/quantizing.py compares the results with llama.cpp's.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"

# refuses PATTERN ARGUMENT...: and leaves no output, whole or partial.
refuses() {
    pattern=$1
    shift
    "$infer" "$@" 2>"$scratch/error"
    status=$?
    cat "$scratch/error"
    [ "$status" = 1 ] && tail -n 1 "$scratch/error" | grep -e "$pattern" && ! ls "$scratch"/new* && ! ls "$scratch"/*.part
}

kernels() {
    "$infer" bench --kernels --device cpu --types q4_0,IQ1_M -b 3 --rows 16 --columns 256 --rotate 0 -r 1 -o csv >"$scratch/out" &&
        same 'type,m,k,n Q4_0,16,256,3 IQ1_M,16,256,3' "$(sed 's/"[^"]*","[^"]*",//; s/devices,device_name,//' "$scratch/out" | cut -d, -f1-4 | xargs)"
}

check bench_times_kernels kernels
check bench_names_an_unknown_type refuses "'q4' is no weight type" bench --kernels --device cpu --types q4
check an_unknown_mix_is_named refuses "'IQ1_S'; the types are" quantize none "$scratch/new" IQ1_S

if [ -z "${INFER_TEST_DATA:-}" ]; then
    echo "skip quantize_a_model: INFER_TEST_DATA is not set"
    exit $failed
fi
model=$scratch/model.gguf small=$scratch/small.gguf text=$scratch/text
cp "$INFER_TEST_DATA/models/stories260K.gguf" "$model"
cp "$INFER_TEST_DATA/models/stories260K.greedy.txt" "$text"
chmod u+w "$model"

threads() {
    "$infer" quantize "$model" "$small" iq4_nl 1 && "$infer" quantize -t 5 "$model" "$scratch/five.gguf" 25 &&
        cmp "$small" "$scratch/five.gguf"
}

chosen_types() {
    "$infer" quantize --stats --tensor-type 'blk\.[01]\.attn_q=q5_1' --tensor-type attn=f16 --leave-output-tensor \
        "$model" "$scratch/chosen.gguf" Q4_0 | tee "$scratch/out" &&
        grep '^blk.1.attn_q.weight  *F32  *Q5_1 .* 0\.0[345]' "$scratch/out" &&
        grep '^blk.2.attn_q.weight  *F32  *F16 ' "$scratch/out" && grep '^output.weight  *F32  *F32 ' "$scratch/out"
}

inputs_are_kept() {
    ln "$model" "$scratch/link.gguf" && cp "$small" "$scratch/a-00002-of-00002.gguf" &&
        refuses 'is an input' quantize "$model" "$scratch/link.gguf" Q4_0 &&
        refuses 'is an input' quantize "$scratch/a-00001-of-00002.gguf" "$scratch/a-00002-of-00002.gguf" Q4_0 &&
        refuses 'is not a GGUF file' quantize "$model" "$text" Q4_0
}

a_bad_weight() {
    cp "$model" "$scratch/bad.gguf" &&
        printf '\377\377\377\377' | dd of="$scratch/bad.gguf" bs=4 seek=250000 conv=notrunc &&
        refuses "tensor 'blk.*not finite" quantize "$scratch/bad.gguf" "$scratch/new" Q4_0
}

a_full_disk() (
    ulimit -f 64
    refuses 'cannot write' quantize "$model" "$scratch/new" Q8_0
)

perplexity() {
    "$infer" perplexity --device cpu -c 32 -f "$text" "$@"
}

divergence() {
    perplexity -m "$model" --kl-base "$model" | grep '^Mean KLD = 0 ' &&
        perplexity -m "$small" --kl-base "$model" | grep '^Mean KLD = 0\.[0-9]*[1-9]'
}

saved_text() {
    { printf '\357\273\277'; awk '{ printf "%s\r\n", $0 }' "$text"; } >"$scratch/saved" &&
        same "$(perplexity -m "$model")" "$(perplexity -m "$model" -f "$scratch/saved")"
}

overrides() {
    set -- --override-kv 'general.name=str:a, b,llama.rope.freq_base=float:50'
    "$infer" quantize "$@" "$model" "$scratch/changed.gguf" F32 &&
        "$infer" info -m "$scratch/changed.gguf" | grep 'general.name  *"a, b"' &&
        same "$(perplexity -m "$scratch/changed.gguf")" "$(perplexity -m "$model" "$@")" &&
        ! same "$(perplexity -m "$model")" "$(perplexity -m "$model" "$@")"
}

check threads_change_nothing threads
check types_can_be_chosen chosen_types
check quantize_keeps_its_inputs inputs_are_kept
check a_bad_weight_leaves_no_file a_bad_weight
check a_full_disk_leaves_no_file a_full_disk
check quantising_twice_is_refused refuses allow-requantize quantize "$small" "$scratch/new" Q4_0
check a_text_is_no_importance refuses 'not an importance matrix' quantize --imatrix "$text" "$model" "$scratch/new" Q4_0
check a_model_is_no_importance refuses 'not an importance matrix' quantize --imatrix "$small" "$model" "$scratch/new" Q4_0
check divergence_is_zero_only_from_itself divergence
check perplexity_reads_text_as_editors_save_it saved_text
check a_short_text_is_refused refuses 'a chunk needs 512' perplexity -m "$model" --device cpu -f "$text"
check overrides_act_as_the_file_would overrides
check a_bad_override_is_named refuses 'KEY=TYPE:VALUE' run -m "$model" --override-kv general.name=x
exit $failed
