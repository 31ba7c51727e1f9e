/* A fixture's model and context, with a runner that counts its work and can be made to fail. */
#ifndef CACHE_RIG_H
#define CACHE_RIG_H

#include "counted_host.h"
#include "fixtures.h"

enum { RIG_VOCABULARY = 272 };

typedef struct rig_kind {
    const char *name;
    uint32_t window; /* if not 0, in the file's place */
} rig_kind;

typedef struct rig {
    infer_model *model;
    infer_context *context;
    counted_host *counts;
} rig;

static struct {
    uint64_t rows, batches, copies;
    uint32_t fail_in; /* if not 0, that batch from now fails, after it has written all its pages */
    struct {
        const infer__runner *runner;
        infer__runner plain;
    } watched[2];
} rig_counts;

static inline const infer__runner *rig_plain(const infer__runner *runner) {
    return &rig_counts.watched[rig_counts.watched[0].runner != runner].plain;
}

static inline int rig_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    if (!rig_plain(runner)->run(runner, batch, outputs, err)) return 0;
    if (infer__is_paused(batch)) return 1;
    rig_counts.rows += batch->row_count;
    rig_counts.batches++;
    return !rig_counts.fail_in || --rig_counts.fail_in || infer__fail(err, INFER_ERROR_DEVICE, "lost");
}

static inline int rig_copy_page(infer__runner *runner, infer__page_kind kind, infer__page to, infer__page from,
                                infer_error *err) {
    rig_counts.copies++;
    return rig_plain(runner)->copy_page(runner, kind, to, from, err);
}

/* Replaces the context. The latest two are watched. */
static inline void rig_renew(rig *made, infer_context_options options) {
    infer_error err;
    infer_context_free(made->context);
    made->context = infer_context_new(made->model, &options, &err);
    if (!made->context) {
        printf("    %s\n", err.message);
        exit(1);
    }
    infer__runner *runner = made->context->engine.runner;
    rig_counts.watched[1] = rig_counts.watched[0];
    rig_counts.watched[0].runner = runner;
    rig_counts.watched[0].plain = *runner;
    rig_counts.rows = rig_counts.batches = rig_counts.copies = rig_counts.fail_in = 0;
    runner->run = rig_run;
    runner->copy_page = rig_copy_page;
}

static inline rig rig_new(const rig_kind *kind, const char *device, infer_context_options context_options) {
    char key[64];
    snprintf(key, sizeof key, "%s.attention.sliding_window", kind->name);
    const infer_value window = {.key = key, .type = INFER_VALUE_U32, .integer = kind->window, .number = kind->window};
    rig made = {.counts = malloc(sizeof(counted_host))};
    fixture loaded;
    if (!made.counts) abort();
    const infer_options options = {.device = device,
                                   .threads = 1,
                                   .host = counted_host_failing_at(made.counts, 0),
                                   .gpu_limits = {.tier = INFER_TIER_FLOAT},
                                   .overrides = &window,
                                   .override_count = kind->window != 0};
    if (!fixture_load(&loaded, kind->name, &options)) exit(1);
    made.model = loaded.model;
    CHECK(!kind->window || made.model->plan.window == kind->window);
    rig_renew(&made, context_options);
    return made;
}

static inline void rig_free(rig *made) {
    infer_context_free(made->context);
    infer_model_free(made->model);
    CHECK(made->counts->live_bytes == 0);
    free(made->counts);
}

/* A state and full pages; full and window pages; those with a window over several pages; window pages alone; a state
 * and window pages; and full pages that change with the length. */
static inline void rig_on_each_kind(void (*test)(const rig_kind *kind)) {
    static const rig_kind kinds[] = {{"qwen35", 0}, {"gemma4-shared", 0}, {"gpt-oss", 100},
                                     {"phi3", 0},   {"lfm2", 70},         {"phi3-long", 0}};
    for (size_t i = 0; i < INFER__COUNT(kinds) && !check_state.failed_checks; i++) {
        test(&kinds[i]);
        if (check_state.failed_checks) printf("    with %s\n", kinds[i].name);
    }
}

/* For the reference device, whose batches differ only in the order of a few sums. */
static inline int rig_same_logits(const float *expected, const float *found) {
    int same = expected && found;
    for (size_t i = 0; same && i < RIG_VOCABULARY; i++) same = fabsf(expected[i] - found[i]) < 1e-4f;
    return same;
}

/* After one more token in sequence 0, which is then forgotten. For the caller to free. */
static inline float *rig_next_logits(const rig *made) {
    const int32_t token = 7;
    float *logits = tiny_eval(made->context, 0, &token, 1);
    if (logits) infer_sequence_truncate(made->context, 0, infer_sequence_length(made->context, 0) - 1);
    return logits;
}

/* Whether sequence 0 goes on as a fresh context with its tokens would. */
static inline int rig_is_as_cold(const rig *made) {
    float *found = rig_next_logits(made);
    const infer__sequence *sequence = &made->context->engine.cache.sequences[0];
    float *cold = tiny_logits(made->model, sequence->tokens, sequence->length + 1, 512);
    const int same = cold && rig_same_logits(cold + (size_t)sequence->length * RIG_VOCABULARY, found);
    free(found);
    free(cold);
    return same;
}

static inline int rig_move_state(infer_context *to, infer_context *from) {
    const size_t size = infer_state_save(from, NULL, 0, NULL);
    char *state = malloc(size + 1);
    const int ok = infer_state_save(from, state, size, NULL) == size && infer_state_load(to, state, size, NULL);
    free(state);
    return ok;
}

static inline int rig_reload(const rig *made) {
    return rig_move_state(made->context, made->context);
}

/* Fills them with NaN, so that reading a page that was given back cannot go unseen. */
static inline void rig_poison_free_pages(const rig *made) {
    const infer__cache *cache = &made->context->engine.cache;
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) {
        const infer__page_pool *pool = &cache->pools[kind];
        char *poison = malloc(pool->page_bytes + 1);
        memset(poison, 0xff, pool->page_bytes);
        for (uint32_t i = 0, page = pool->first_free; i < pool->free_count; i++, page = cache->pages[page].next_free)
            cache->runner->write_page(cache->runner, (infer__page_kind)kind, cache->pages[page].address, poison, NULL);
        free(poison);
    }
}

#endif
