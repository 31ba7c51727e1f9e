#!/bin/sh
# examples/mpi.c over several ranks on this machine, on stories260K from INFER_TEST_DATA.
# shellcheck disable=SC2317 # `check` calls the functions
# shellcheck source=tests/check.sh
. "$(dirname "$0")/check.sh"

if [ -z "${INFER_TEST_DATA:-}" ] || ! command -v mpicc >/dev/null; then
    echo "skip mpi: it needs Open MPI and INFER_TEST_DATA"
    exit 0
fi
model=$INFER_TEST_DATA/models/stories260K.gguf
root=$(dirname "$0")/..
mpi=$scratch/mpi
prompt='Once upon a time'
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

ranks() {
    timeout 60 mpirun --oversubscribe --mca pml ob1 --mca btl self,vader "$@" </dev/null
}

# gives_one_process_text RANKS PROMPT
gives_one_process_text() {
    text=$("$infer" run -m "$model" --device cpu -p "$2" -n 40 --temp 0) &&
        same "${text#"$2"}" "$(ranks -n "$1" "$mpi" "$model" "$2" 40)"
}

# ends_the_job PATTERN ARGUMENT...: with an error, and not by running out of time.
ends_the_job() {
    pattern=$1
    shift
    ranks "$@" >"$scratch/out" 2>&1
    status=$?
    cat "$scratch/out"
    [ "$status" != 0 ] && [ "$status" != 124 ] && grep -q -e "$pattern" "$scratch/out"
}

check mpi_builds mpicc -std=c99 -Wall -Wextra -Werror -DINFER_STATIC -DINFER_NO_VULKAN -DPIECE_TOKENS=3 -I"$root" \
    "$root/examples/mpi.c" -o "$mpi" -lm
check three_ranks_give_one_process_text gives_one_process_text 3 "$prompt"
check a_rank_without_its_file_ends_the_job ends_the_job '^mpi: .*none' \
    -n 2 "$mpi" "$model" "$prompt" : -n 1 "$mpi" none "$prompt"
# The first rank dies of a closed pipe once it has written some text.
check a_rank_that_dies_ends_the_job ends_the_job 'rank 0 ' \
    -n 1 sh -c '"$@" | head -c 1' sh "$mpi" "$model" "$prompt" : -n 2 "$mpi" "$model" "$prompt"
exit $failed
