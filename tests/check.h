/* The test harness. Each test file is one program: it includes the shipped header, so it may call private functions,
 * lists its tests with RUN in main, and returns check_summary(). tests/run.sh adds up the lines printed here. */
#ifndef CHECK_H
#define CHECK_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    int failed_checks, failed_tests;
    const char *skip_reason;
} check_state;

static inline int check_that(int holds, const char *text, const char *file, int line) {
    if (holds) return 1;
    printf("    %s:%d: %s\n", file, line, text);
    check_state.failed_checks++;
    return 0;
}

/* Goes on after a failure, and yields whether the condition held. */
#define CHECK(condition) check_that((condition) != 0, #condition, __FILE__, __LINE__)

/* Leaves the test after a failure. */
#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            check_that(0, #condition, __FILE__, __LINE__);                                                             \
            return;                                                                                                    \
        }                                                                                                              \
    } while (0)

#define SKIP(reason)                                                                                                   \
    do {                                                                                                               \
        check_state.skip_reason = reason;                                                                              \
        return;                                                                                                        \
    } while (0)

/* TEST_FILTER, if set, keeps the tests whose names contain it. */
static inline void check_run(void (*test)(void), const char *name) {
    const char *filter = getenv("TEST_FILTER");
    if (filter && !strstr(name, filter)) return;
    check_state.failed_checks = 0;
    check_state.skip_reason = NULL;
    test();
    if (check_state.failed_checks) {
        printf("FAIL %s\n", name);
        check_state.failed_tests++;
    } else if (check_state.skip_reason) {
        printf("skip %s: %s\n", name, check_state.skip_reason);
    } else {
        printf("ok   %s\n", name);
    }
    fflush(stdout);
}

#define RUN(test) check_run(test, #test)

static inline int check_summary(void) {
    return check_state.failed_tests != 0;
}

/* SplitMix64: seeded, so a failure repeats. */
static inline uint64_t check_random(uint64_t *state) {
    uint64_t z = (*state += 0x9e3779b97f4a7c15u);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

#endif
