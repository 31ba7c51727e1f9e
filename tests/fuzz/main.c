/* libFuzzer's entry points. FUZZ_TARGET names the target, and its seeds are written to the folder FUZZ_CORPUS. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: for the targets */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "targets.h"

static const fuzz_target *target;

static void write_seed(const char *data, size_t size) {
    static int count;
    char path[1024];
    snprintf(path, sizeof path, "%s/seed-%d", getenv("FUZZ_CORPUS"), count++);
    FILE *file = fopen(path, "wb");
    FUZZ_EXPECT(file && fwrite(data, 1, size, file) == size && !fclose(file));
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    const char *name = getenv("FUZZ_TARGET");
    (void)argc, (void)argv;
    for (size_t i = 0; name && i < INFER__COUNT(fuzz_targets); i++) {
        if (!strcmp(name, fuzz_targets[i].name)) target = &fuzz_targets[i];
    }
    FUZZ_EXPECT(target);
    fuzz_start();
    if (getenv("FUZZ_CORPUS")) target->seeds(write_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run(target, (const char *)data, size);
    return 0;
}
