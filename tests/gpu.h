/* Includes the header for the GPU tests: with the validation layer on, and with the fragment kernels emulated on
 * devices that lack them. With INFER_TEST_EVERYTHING set, a missing layer or tier is a failure and not a skip.
 * INFER_TEST_NO_FRAGMENTS leaves the fragment tier out. */
#ifndef GPU_H
#define GPU_H

#include <stddef.h>
#include <stdint.h>

static const uint32_t *gpu_emulated_module(const char *name, size_t *size);

#define INFER__EMULATED_MODULE gpu_emulated_module
#ifndef INFER_DEBUG
#define INFER_DEBUG
#endif
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

static struct {
    infer__mutex mutex;
    int has_layer;
} gpu_state;

/* Pipelines compile on several threads. */
static const uint32_t *gpu_emulated_module(const char *name, size_t *size) {
    static struct {
        char name[32];
        uint32_t words[1 << 16];
        size_t size;
    } modules[3];
    size_t i = 0;
    infer__mutex_lock(&gpu_state.mutex);
    while (modules[i].size && strcmp(modules[i].name, name) != 0) i++;
    if (!modules[i].size) {
        char path[64];
        snprintf(path, sizeof path, "spv/emulated/%s.spv", name);
        snprintf(modules[i].name, sizeof modules[i].name, "%s", name);
        FILE *file = fopen(path, "rb");
        if (!file) abort(); /* tests run in the repository's root */
        modules[i].size = fread(modules[i].words, 1, sizeof modules[i].words, file);
        fclose(file);
    }
    infer__mutex_unlock(&gpu_state.mutex);
    *size = modules[i].size;
    return modules[i].words;
}

static inline void gpu_log(void *user, infer_log_level level, const char *line) {
    (void)user;
    gpu_state.has_layer |= strstr(line, "validation layer is on") != NULL;
    if (level == INFER_LOG_WARNING) check_that(0, line, __FILE__, __LINE__);
}

static inline infer_gpu_limits gpu_tier(infer_tier tier) {
    infer_gpu_limits limits;
    memset(&limits, 0, sizeof limits);
    limits.tier = tier;
    return limits;
}

static inline infer_options gpu_options(infer_gpu_limits limits) {
    infer_options options;
    memset(&options, 0, sizeof options);
    options.device = "vulkan0";
    options.host.log = gpu_log;
    options.gpu_limits = limits;
    return options;
}

/* Fails the test, or marks it skipped if the device lacks the tier. */
static inline void gpu_report(const infer_error *err) {
    if (strstr(err->message, "lacks the tier") && !getenv("INFER_TEST_EVERYTHING")) {
        check_state.skip_reason = "the device lacks a tier; the others passed";
    } else {
        check_that(0, err->message, __FILE__, __LINE__);
    }
}

static inline int gpu_leaves_out(infer_tier tier) {
    if (tier != INFER_TIER_FRAGMENT || !getenv("INFER_TEST_NO_FRAGMENTS")) return 0;
    check_state.skip_reason = "the fragment tier was left out; any others passed";
    return 1;
}

/* Returns NULL after gpu_report, or if the tier is left out. */
static inline infer_model *gpu_load(const tiny_file *file, infer_gpu_limits limits) {
    if (gpu_leaves_out(limits.tier)) return NULL;
    const infer_options options = gpu_options(limits);
    infer_error err;
    infer_model *model = infer_load_memory(file->data, file->size, &options, &err);
    if (!model) gpu_report(&err);
    return model;
}

static inline infer__vk_runner *gpu_runner(const infer_context *context) {
    return (infer__vk_runner *)context->engine.runner;
}

static inline infer_context *gpu_context(const infer_model *model, uint32_t batch_rows, infer_cache_type cache) {
    infer_context_options options;
    infer_error err;
    memset(&options, 0, sizeof options);
    options.batch_rows = options.batch_outputs = batch_rows;
    options.max_length = 1 << 20;
    options.key_type = options.value_type = cache;
    infer_context *context = infer_context_new(model, &options, &err);
    if (!context) check_that(0, err.message, __FILE__, __LINE__);
    return context;
}

/* How often the latest recording runs a kernel. */
static inline size_t gpu_dispatches(const infer_context *context, infer__vk_kernel kernel) {
    const infer__vk_runner *runner = gpu_runner(context);
    size_t count = 0;
    for (size_t i = 0; i < runner->dispatch_count; i++) count += runner->dispatches[i].variant.kernel == kernel;
    return count;
}

/* A model, some tokens, and the reference's logits for them. */
typedef struct gpu_case {
    tiny_file file;
    int32_t tokens[1200];
    size_t count, vocabulary;
    float *expected;
} gpu_case;

/* Takes over `file`. */
static inline gpu_case gpu_case_of(tiny_file file, uint32_t vocabulary, size_t count) {
    gpu_case test;
    test.file = file;
    test.count = count;
    test.vocabulary = vocabulary;
    tiny_tokens(test.tokens, count, vocabulary, 7);
    infer_model *reference = tiny_load(&test.file, "reference", NULL);
    test.expected = reference ? tiny_logits(reference, test.tokens, count, 64) : NULL;
    infer_model_free(reference);
    if (!test.expected) abort();
    return test;
}

static inline gpu_case gpu_case_new(const tiny_spec *spec, size_t count) {
    return gpu_case_of(tiny_build(spec), spec->vocabulary, count);
}

static inline void gpu_case_free(gpu_case *test) {
    tiny_free(&test->file);
    free(test->expected);
}

/* The worst row's distance from the reference, relative to that row's length. Infinite if anything is not finite. */
static inline double gpu_error(const gpu_case *test, const float *found, size_t first_row, size_t rows) {
    double worst = found ? 0 : INFINITY;
    for (size_t row = 0; found && row < rows; row++) {
        const float *expected = test->expected + (first_row + row) * test->vocabulary;
        double distance = 0, length = 0;
        for (size_t i = 0; i < test->vocabulary; i++) {
            distance += pow((double)found[row * test->vocabulary + i] - expected[i], 2);
            length += pow(expected[i], 2);
        }
        worst = isfinite(distance) ? fmax(worst, sqrt(distance / length)) : INFINITY;
    }
    return worst;
}

/* Rounding to f16 costs 0.03% a step, and to 8 bits 0.5%; sharp attention multiplies either by a few. */
static inline double gpu_tolerance(const infer_model *model) {
    return infer_model_describe(model)->device.tier == INFER_TIER_INTEGER_DOT ? 0.05 : 0.005;
}

/* Reads the case's next `count` tokens in one call and compares their logits. */
static inline void gpu_expect(const gpu_case *test, infer_context *context, size_t count, double tolerance) {
    const size_t first = infer_sequence_length(context, 0);
    float *found = tiny_eval(context, 0, test->tokens + first, count);
    const double error = gpu_error(test, found, first, count);
    if (!CHECK(error <= tolerance)) {
        printf("    tier %d, %zu rows after %zu: off by %.3g\n", (int)infer_model_describe(context->model)->device.tier,
               count, first, error);
    }
    free(found);
}

/* Reads the case in batches of the given sizes, which end with 0. */
static inline void gpu_expect_batches(const gpu_case *test, infer_gpu_limits limits, const uint32_t *sizes) {
    infer_model *model = gpu_load(&test->file, limits);
    infer_context *context = model ? gpu_context(model, 160, INFER_CACHE_F16) : NULL;
    for (; context && *sizes; sizes++) gpu_expect(test, context, *sizes, gpu_tolerance(model));
    infer_context_free(context);
    infer_model_free(model);
}

static inline void gpu_was_validated(void) {
    if (!gpu_state.has_layer && !getenv("INFER_TEST_EVERYTHING")) SKIP("the validation layer is not installed");
    CHECK(gpu_state.has_layer);
}

#endif
