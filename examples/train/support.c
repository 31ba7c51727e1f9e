/* Failure, memory, hashes and random numbers. */
#include "train.h"

#include <stdarg.h>

enum { CACHE_LINE = 64 }; /* vectors that straddle two are slower */

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("infer-train: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _Exit(1);
}

void require_ok(const infer_error *err) {
    if (err->code) fail("%s", err->message);
}

void *allocate(size_t count, size_t size) {
    void *memory = NULL;
    if (posix_memalign(&memory, CACHE_LINE, count * size + 1))
        fail("there is no room for %.0f MB more", (double)count * (double)size / 1e6);
    memset(memory, 0, count * size);
    return memory;
}

char *joined(const char *first, const char *second) {
    const size_t size = strlen(first) + strlen(second) + 1;
    char *both = allocate(size, 1);
    snprintf(both, size, "%s%s", first, second);
    return both;
}

/* FNV-1a. */
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3u;
    return hash;
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}
