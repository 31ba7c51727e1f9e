/* Runs a step's phases on the pool. After a pause the step's code runs again from its start, and the tasks that are
 * done are skipped. So what that code does between phases must bear repeating. */

typedef struct infer__cpu_slice {
    infer__cpu_runner *cpu;
    infer__task task;
} infer__cpu_slice;

static void infer__cpu_slice_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_slice *slice = (const infer__cpu_slice *)user;
    slice->task(slice->cpu, slice->cpu->next.task + index, thread);
}

/* Times one task for each thread, and then runs as many as seem to fit before the deadline. */
static void infer__cpu_run_slices(infer__cpu_runner *cpu, infer__task task, uint32_t count, infer__pace *pace) {
    infer__cpu_slice slice = {cpu, task};
    const double start = infer__seconds();
    double rounds = 1, rounds_done = 0;
    while (cpu->next.task < count && !pace->is_paused) {
        const uint32_t size = (uint32_t)fmin(count - cpu->next.task, rounds * cpu->pool->thread_count);
        infer__pool_run(cpu->pool, infer__cpu_slice_task, &slice, size);
        cpu->next.task += size;
        rounds_done += rounds;
        const double now = infer__seconds(), fitting = (pace->deadline - now) * rounds_done / fmax(now - start, 1e-7);
        rounds = fmin(ceil(fitting / 2), 8 * rounds_done); /* the first tasks may be the quickest */
        pace->is_paused = fitting < 1;
    }
}

/* Returns 0 if the run has paused. */
static int infer__cpu_phase(infer__cpu_runner *cpu, infer__task task, uint32_t count) {
    infer__pace *pace = cpu->batch->pace;
    if (!pace || !pace->never_waits) {
        infer__pool_run(cpu->pool, task, cpu, count);
    } else if (cpu->phase++ == cpu->next.phase) {
        infer__cpu_run_slices(cpu, task, count, pace);
        if (cpu->next.task < count) return 0;
        cpu->next.phase++;
        cpu->next.task = 0;
    }
    return !infer__is_paused(cpu->batch);
}
