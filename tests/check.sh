# shellcheck shell=sh disable=SC2034 # the scripts that read this one use its variables
# What the tests of the command line share: the program, a scratch folder, and their lines. They end with `exit $failed`.
set -u
infer=$(realpath "${INFER:-$(dirname "$0")/../build/infer}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=0

# check NAME [COMMAND...]: without a command, NAME is a function.
check() {
    check_name=$1
    [ $# = 1 ] || shift
    if "$@" >"$scratch/log" 2>&1; then
        echo "ok   $check_name"
    else
        sed 's/^/    /' "$scratch/log"
        echo "FAIL $check_name"
        failed=1
    fi
}

# same EXPECTED ACTUAL
same() {
    printf 'got %s\n' "$2"
    [ "$1" = "$2" ]
}
