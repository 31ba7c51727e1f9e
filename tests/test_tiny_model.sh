#!/bin/sh
# The committed model says what it was trained to say, on the CPU and on Vulkan, and the examples run on it.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"
root=$(realpath "$(dirname "$0")/..")
ln -s "$root/models" "$scratch/models"
cd "$scratch" || exit 1
built=$(dirname "$infer")
model=models/tiny.gguf
echo '[{"type": "function", "function": {"name": "count_gold"}}]' >tools.json

# answers DEVICE
answers() {
    printf 'What is the capital of Japan?\nWhy does bread rise?\n' >questions
    same 'The capital of Japan is Tokyo.
Bread rises because yeast makes little bubbles of gas in the dough.' \
        "$("$infer" chat -m "$model" --device "$1" --temp 0 <questions | grep .)"
}

# remembers_a_name DEVICE: only attention can carry the name to the next sentence.
remembers_a_name() {
    for name in Nora Otto; do
        "$infer" run -m "$model" --device "$1" --temp 0 -n 12 \
            -p "Once upon a time, there was a shy bear named $name, who lived in an old boot." | tee story
        grep -qw "$name" story || return
    done
}

calls_a_tool() {
    printf 'How rich am I?\n73\n' | "$infer" chat -m "$model" --device cpu --temp 0 --tools tools.json | tee talk
    grep -q count_gold talk && grep -q 'You have 73 gold coins.' talk
}

# example_prints NAME PATTERN: with no arguments. Each run has a new seed, so the patterns are loose.
example_prints() {
    echo 'Any rooms?' | "$built/$1" >output && cat output && grep -q -e "$2" output
}

example_save_state_repeats_itself() {
    "$built/save_state" | awk '/^--$/ { part++; next } { text[part] = text[part] $0 }
        END { print text[1]; print text[2]; exit text[1] == "" || text[1] != text[2] }'
}

# curl refuses a hub of this kind without trying it. MAKE=true keeps the programs as they were built.
make_run_falls_back_and_says_why() {
    MAKEFLAGS='' HF_ENDPOINT=file:///none INFER_CACHE=$scratch/cache \
        make -s -C "$root" run SETUP=true MAKE=true BUILD="$built" >story 2>notes
    status=$?
    cat notes story
    [ "$status" = 0 ] && grep -q '[a-z] [a-z]' story && grep -q "^Using $model, since" notes && grep -q '^infer: ' notes
}

check tiny_model_is_under_1_MB [ "$(wc -c <$model)" -lt 1000000 ]
gpu=$("$infer" devices | awk '/^vulkan/ { id = $1 } / tier, subgroups of / { print id; exit }')
[ -n "$gpu" ] || echo 'skip tiny_model_on_vulkan: there is no Vulkan device'
for device in cpu $gpu; do
    check "tiny_model_answers_on_$device" answers "$device"
    check "tiny_model_remembers_a_name_on_$device" remembers_a_name "$device"
done
check tiny_model_calls_a_tool calls_a_tool
check tiny_example_hello example_prints hello '[a-z] [a-z]'
check tiny_example_chat example_prints chat '[a-z] [a-z]'
check tiny_example_json example_prints json ', level [1-9]'
check tiny_example_tools example_prints tools 'gold'
check tiny_example_batch example_prints batch '^4: .*[a-z] [a-z]'
check tiny_example_save_state example_save_state_repeats_itself
check make_run_falls_back_and_says_why
exit $failed
