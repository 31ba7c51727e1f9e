/* Running one function on several threads. */
#include "cli.h"

#include <pthread.h>
#include <unistd.h>

enum { MOST_THREADS = 256 };

typedef struct task {
    void (*work)(void *argument, size_t thread);
    void *argument;
    size_t index;
    pthread_t thread;
    int has_started;
} task;

static void *run_task(void *started) {
    const task *given = started;
    given->work(given->argument, given->index);
    return NULL;
}

uint32_t cli_thread_count(uint32_t asked) {
    const int64_t count = asked ? (int64_t)asked : sysconf(_SC_NPROCESSORS_ONLN);
    if (count < 1) return 1;
    return count < MOST_THREADS ? (uint32_t)count : MOST_THREADS;
}

void cli_in_parallel(uint32_t threads, void (*work)(void *argument, size_t thread), void *argument) {
    task tasks[MOST_THREADS];
    for (size_t i = 0; i < threads; i++) {
        tasks[i] = (task){.work = work, .argument = argument, .index = i};
        tasks[i].has_started = i && !pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]);
    }
    for (size_t i = 0; i < threads; i++) {
        if (tasks[i].has_started) {
            pthread_join(tasks[i].thread, NULL);
        } else {
            run_task(&tasks[i]);
        }
    }
}
