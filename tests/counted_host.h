/* An infer_host that counts its bytes, and can refuse one allocation. */
#ifndef COUNTED_HOST_H
#define COUNTED_HOST_H

typedef struct counted_host {
    size_t calls, fail_at, live_bytes; /* calls count from 1 */
} counted_host;

static inline void *counted_allocate(void *user, size_t size) {
    counted_host *counts = (counted_host *)user;
    if (++counts->calls == counts->fail_at) return NULL;
    counts->live_bytes += size;
    return malloc(size);
}

static inline void counted_release(void *user, void *memory, size_t size) {
    ((counted_host *)user)->live_bytes -= size;
    free(memory);
}

static inline infer_host counted_host_failing_at(counted_host *counts, size_t fail_at) {
    const infer_host host = {.user = counts, .allocate = counted_allocate, .release = counted_release};
    counts->calls = counts->live_bytes = 0;
    counts->fail_at = fail_at;
    return host;
}

#endif
