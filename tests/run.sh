#!/bin/sh
# Runs test commands, JOBS at a time, and adds up their "ok", "FAIL" and "skip" lines. A command that crashes, hangs or
# reports no test counts as one failure.
#
#     tests/run.sh build/test_json 'TEST_FILTER=greedy build/test_generate'
set -u
limit_seconds=${TEST_SECONDS:-900}
# On lavapipe the tests spend their time compiling kernels, not running them.
export GALLIVM_PERF=nopt

if [ "${1:-}" = --one ]; then
    logs=$2 command=$3 start=$(date +%s)
    log=$(mktemp "$logs/XXXXXX")
    # --foreground keeps the test within reach of Ctrl-C.
    timeout --foreground "$limit_seconds" sh -c "exec env $command" >"$log" 2>&1 </dev/null
    status=$?
    if [ "$status" = 124 ]; then
        printf '\nFAIL %s: still running after %s s\n' "$command" "$limit_seconds" >>"$log"
    elif [ "$status" -gt 1 ] || { [ "$status" = 1 ] && ! grep -aq '^FAIL ' "$log"; }; then
        printf '\nFAIL %s: exit status %s\n' "$command" "$status" >>"$log"
    elif [ -z "${TEST_FILTER:-}" ] && ! grep -aEq '^(ok  |FAIL|skip) ' "$log"; then
        printf '\nFAIL %s: ran no test\n' "$command" >>"$log"
    fi
    printf '== %s (%s s)\n%s\n' "$command" $(($(date +%s) - start)) "$(cat "$log")"
    exit 0
fi

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
trap 'exit 130' INT TERM
printf '%s\0' "$@" | xargs -0 -n 1 -P "${JOBS:-1}" "$0" --one "$logs" || echo "FAIL $0: interrupted" >"$logs/runner"

lines() {
    grep -ah "^$1 " "$logs"/*
}
passed=$(lines 'ok  ' | wc -l) failed=$(lines FAIL | wc -l) skipped=$(lines skip | wc -l)
echo
lines FAIL | sed 's/^FAIL/failed:/'
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ] && [ $((passed + skipped)) -gt 0 ]
