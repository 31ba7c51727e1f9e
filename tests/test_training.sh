#!/bin/sh
# infer-train as its users meet it: what it learns, resuming, and bad input.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
cd "$scratch" || exit 1

line='The quick brown fox jumps over the lazy dog, and then it naps at the café.'
yes "$line" | head -n 60 >text
small='--vocabulary 288 --context 32 --layers 1 --width 32 --hidden 32 --batch 2 --steps 500 --rate 0.01'

train() {
    # shellcheck disable=SC2086 # a list of words
    "$infer-train" $small "$@"
}

# refuses PATTERN ARGUMENT...: and changes no file.
refuses() {
    pattern=$1
    shift
    before=$(cksum ./*.gguf*)
    message=$(train "$@" 2>&1)
    same 1 $? && echo "$message" | tee /dev/stderr | grep -q -e "$pattern" && same "$before" "$(cksum ./*.gguf*)"
}

training_learns_its_text() {
    train text whole.gguf || return
    same " jumps over the lazy dog, and then it naps at the café." \
        "$("$infer" run -m whole.gguf --device cpu -c 64 -p 'The quick brown fox' --temp 0 --stop '
')"
}

# resumes_exactly SIGNAL: wherever that finds it, which is often in the middle of saving.
resumes_exactly() {
    # shellcheck disable=SC2086 # a list of words
    "$infer-train" $small text "$1.gguf" --report 1 &
    while [ ! -e "$1.gguf.checkpoint" ] && kill -0 $!; do sleep 0.01; done
    kill -s "$1" $!
    wait $!
    train text "$1.gguf" 2>resumed && cat resumed && ! grep -q 'from step 0' resumed &&
        cmp whole.gguf "$1.gguf" && cmp whole.gguf.checkpoint "$1.gguf.checkpoint"
}

a_bom_and_crlf_change_nothing() {
    { printf '\357\273\277' && awk '{ printf "%s\r\n", $0 }' text; } >windows
    train windows windows.gguf && cmp whole.gguf windows.gguf
}

# patched_checkpoint_is_refused PATTERN OFFSET
patched_checkpoint_is_refused() {
    cp whole.gguf.checkpoint bad.gguf.checkpoint
    printf '\7\7\7\7' | dd of=bad.gguf.checkpoint bs=1 seek="$2" conv=notrunc && refuses "$1" text bad.gguf
}

# A key is followed by four bytes of type, and then its value.
offset_of_value() {
    echo $(($(grep -aob "$1" whole.gguf.checkpoint | cut -d: -f1) + ${#1} + 4))
}

check training_learns_its_text
check training_resumes_exactly_after_a_request_to_stop resumes_exactly TERM
check training_resumes_exactly_after_a_crash resumes_exactly KILL
check a_bom_and_crlf_change_nothing

size=$(wc -c <whole.gguf.checkpoint)
check damaged_weights_are_refused patched_checkpoint_is_refused 'is damaged' $((size - 200))
check damaged_moments_are_refused patched_checkpoint_is_refused 'is damaged' $((size / 2))
check a_damaged_step_is_refused patched_checkpoint_is_refused 'is damaged' "$(offset_of_value train.step)"
check another_format_version_is_refused patched_checkpoint_is_refused 'format version' "$(offset_of_value train.version)"
head -c $((size - 1000)) whole.gguf.checkpoint >cut.gguf.checkpoint
check a_cut_off_checkpoint_is_refused refuses 'cannot resume' text cut.gguf
cp whole.gguf foreign.gguf.checkpoint
check a_foreign_checkpoint_is_refused refuses 'not a checkpoint' text foreign.gguf
sed 's/lazy/idle/' text >other
check a_checkpoint_of_another_text_is_refused refuses 'another text' other whole.gguf
check a_checkpoint_of_another_shape_is_refused refuses 'block_count 1, and the options give 2' text whole.gguf --layers 2
cp whole.gguf precious.gguf
check a_model_without_a_checkpoint_is_not_replaced refuses exists text precious.gguf

: >empty
echo 'Too few words.' >tiny
printf 'caf\351 au lait' >latin1
printf 'T\0e\0x\0t\0' >utf16
check missing_text_is_refused refuses 'No such file' none new.gguf
check a_folder_is_refused refuses 'not a regular file' . new.gguf
check empty_text_is_refused refuses 'is empty' empty new.gguf
check tiny_text_is_refused refuses 'too short' tiny new.gguf
check latin1_text_is_refused refuses 'not UTF-8 text: see byte 4' latin1 new.gguf
check utf16_text_is_refused refuses 'not UTF-8' utf16 new.gguf
check an_unwritable_model_is_refused_at_once refuses 'cannot write' text none/new.gguf
check a_bad_size_is_refused refuses 'multiple of 32' text new.gguf --width 100
yes "$line" | head -n 400 >long
check a_model_beyond_memory_is_refused refuses 'need about' long new.gguf --layers 32 --width 1024 --context 2048 --batch 64
exit $failed
