#!/bin/bash
# Fuzzes each target in turn, from the repository's root. `make fuzz` builds the program and calls this.
#
#     tests/fuzz/run.sh PROGRAM SECONDS TARGET...
#
# Corpora, logs and findings go beside the program. Copy a finding to tests/fuzz/findings/ for `make test` to replay.
set -u
program=$1 seconds=$2 folder=$(dirname "$1") failed=0
shift 2
for target; do
    mkdir -p "$folder/$target"
    # The words that the sources compare their input with.
    case $target in
    template) sources='src/text/template' ;;
    schema | grammar) sources='src/text/grammar' ;;
    model | adapter) sources='src/model' ;;
    convert) sources='examples/cli/convert*.c examples/cli/safetensors.c' ;;
    *) sources='src/text/*.c src/api/conversation_json.c' ;;
    esac
    # shellcheck disable=SC2086 # a list of patterns
    grep -rhoE '"[]A-Za-z0-9_.$<>|/=[-]{2,40}"' $sources | sort -u >"$folder/$target.words"
    # The seconds are the processor's, so a busy machine does no less work: the system ends the run with SIGXCPU.
    (
        ulimit -c 0 && ulimit -S -t "$seconds"
        FUZZ_TARGET=$target FUZZ_CORPUS=$folder/$target "$program" -timeout=120 -dict="$folder/$target.words" \
            -artifact_prefix="$folder/$target-" "$folder/$target"
        exit
    ) >"$folder/$target.log" 2>&1
    if [ "$(kill -l $? 2>&1)" = XCPU ]; then
        echo "ok   fuzz_$target: $seconds s, $(grep -E '^#[0-9]' "$folder/$target.log" | tail -n 1 | cut -f 1) inputs"
    else
        grep -vE '^#[0-9]' "$folder/$target.log" | grep -E -m 1 -A 12 'ERROR|runtime error|^    tests/' | sed 's/^/    /'
        echo "FAIL fuzz_$target"
        failed=1
    fi
done
exit "$failed"
