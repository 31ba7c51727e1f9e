/* Tiny random models of each architecture, with what Transformers makes of them. tools/fixtures.py made the files.
 * Tests run in the repository's root. */
#ifndef FIXTURES_H
#define FIXTURES_H

#include "tiny_model.h"

static const char *const fixture_names[] = {
    "qwen35",     "qwen35moe",     "qwen3moe",       "llama-experts", "gemma2",         "gemma3",
    "gemma4",     "gemma4-shared", "gemma4-experts", "gpt-oss",       "phi3",           "phi3-long",
    "mistral3",   "granite",       "smollm3",        "gpt2",          "lfm2",           "lfm2moe",
    "deepseek2",  "deepseek2-v3",  "deepseek2-old",  "nemotron_h",    "nemotron_h_moe", "bert-mean",
    "bert-first", "bert-rank",     "nomic-bert",     "qwen3-last",    "qwen3-rank"};

enum {
    FIXTURE_COUNT = sizeof fixture_names / sizeof fixture_names[0],
    FIXTURE_TOKENS = 80,
    FIXTURE_TEXTS = 4,         /* results of a model that pools; the others have one for each length */
    FIXTURE_SECOND_TEXT_AT = 3 /* in a reranker's tokens */
};

typedef struct fixture {
    infer_model *model;
    int32_t tokens[FIXTURE_TOKENS];
    /* Result i is for the first lengths[i] tokens. It has the first `columns` logits, or the whole of an embedding,
     * which is not normalised. */
    uint32_t lengths[FIXTURE_TOKENS], count, columns;
    const infer_value *results;
} fixture;

static inline tiny_file fixture_read(const char *name) {
    char path[64], piece[4096];
    tiny_file file;
    memset(&file, 0, sizeof file);
    snprintf(path, sizeof path, "tests/fixtures/%s.gguf", name);
    FILE *stream = fopen(path, "rb");
    if (!stream) abort();
    for (size_t size = sizeof piece; size == sizeof piece;) {
        size = fread(piece, 1, sizeof piece, stream);
        tiny_append(&file, piece, size);
    }
    fclose(stream);
    return file;
}

/* Prints the error on failure. Free the model when done. */
static inline int fixture_load(fixture *loaded, const char *name, const infer_options *options) {
    char path[64];
    infer_error err;
    snprintf(path, sizeof path, "tests/fixtures/%s.gguf", name);
    memset(loaded, 0, sizeof *loaded);
    loaded->model = infer_load(path, options, &err);
    if (!loaded->model) {
        printf("    %s: %s\n", name, err.message);
        return 0;
    }
    const infer_gguf *gguf = loaded->model->gguf;
    const infer_value *tokens = infer_gguf_value(gguf, "test.tokens"),
                      *lengths = infer_gguf_value(gguf, "test.lengths");
    for (size_t i = 0; i < FIXTURE_TOKENS; i++) {
        loaded->tokens[i] = (int32_t)infer_value_element(tokens, i).integer;
        loaded->lengths[i] = (uint32_t)infer_value_element(lengths, i).integer;
    }
    loaded->results = infer_gguf_value(gguf, "test.results");
    loaded->count = (uint32_t)lengths->count;
    loaded->columns = (uint32_t)(loaded->results->count / lengths->count);
    return 1;
}

static inline double fixture_expected(const fixture *loaded, size_t result, size_t column) {
    return infer_value_element(loaded->results, result * loaded->columns + column).number;
}

/* The root mean square of the differences from one result, whose values are about 1. Infinite for NULL or NaN. */
static inline double fixture_error(const fixture *loaded, size_t result, const float *found) {
    double squares = 0;
    if (!found) return INFINITY;
    for (size_t i = 0; i < loaded->columns; i++) squares += pow(found[i] - fixture_expected(loaded, result, i), 2);
    return isfinite(squares) ? sqrt(squares / loaded->columns) : INFINITY;
}

/* The mean error of logits when `sequences` sequences read the tokens together, up to `stride` tokens a call. Each
 * starts a call after the one before. No call crosses the length at which a model's rope changes. */
static inline double fixture_logits_error(const fixture *loaded, uint32_t sequences, uint32_t stride) {
    enum { MOST_SEQUENCES = 4 };
    const uint32_t short_length = loaded->model->plan.short_length;
    infer_context *context = infer_context_new(loaded->model, NULL, NULL);
    infer_row rows[MOST_SEQUENCES * FIXTURE_TOKENS];
    uint32_t positions[MOST_SEQUENCES * FIXTURE_TOKENS], done[MOST_SEQUENCES] = {0};
    double total = 0;
    for (uint32_t call = 0; done[sequences - 1] < FIXTURE_TOKENS; call++) {
        size_t count = 0;
        for (uint32_t sequence = 0; sequence < sequences && sequence <= call; sequence++) {
            const uint32_t end = done[sequence] < short_length ? short_length : (uint32_t)FIXTURE_TOKENS;
            for (uint32_t i = 0; i < stride && done[sequence] < end; i++, count++) {
                const infer_row row = {sequence, loaded->tokens[done[sequence]], INFER_WANT_LOGITS};
                rows[count] = row;
                positions[count] = done[sequence]++;
            }
        }
        infer_error err;
        if (!infer_eval(context, rows, count, &err)) printf("    %s\n", err.message);
        for (size_t i = 0; i < count; i++) total += fixture_error(loaded, positions[i], infer_logits(context, i, NULL));
    }
    infer_context_free(context);
    return total / (sequences * FIXTURE_TOKENS);
}

/* The mean error of a model that pools, when a runner takes `count` of its texts, from `first` on, in one batch. */
static inline double fixture_pooled_error(const fixture *loaded, uint32_t first, uint32_t count) {
    enum { ROWS = FIXTURE_TEXTS * FIXTURE_TOKENS, TEXT_PAGES = 2 };
    const infer__runner_options options = {ROWS, FIXTURE_TEXTS, INFER_CACHE_F16, INFER_CACHE_F16, 0};
    const infer__plan *plan = &loaded->model->plan;
    infer__row rows[ROWS];
    uint32_t order[ROWS], ordered = 0;
    infer__page pages[FIXTURE_TEXTS][TEXT_PAGES];
    infer__page_table tables[FIXTURE_TEXTS];
    infer__output outputs[FIXTURE_TEXTS];
    infer__batch batch = {rows, order, tables, count, count, count, 0, 0, plan->step_count, NULL, NULL};
    infer__heap heap;
    infer_error err;
    infer__heap_init(&heap, NULL, "test");
    infer__runner *runner = loaded->model->backend->new_runner(loaded->model->backend, &heap, &options, &err);
    int ok = runner != NULL;
    memset(tables, 0, sizeof tables);
    for (uint32_t text = 0; ok && text < count; text++) {
        const uint32_t length = loaded->lengths[first + text];
        const uint32_t output = plan->pooling == INFER__POOLING_FIRST ? 0 : length - 1;
        for (uint32_t position = 0; position < length; position++) {
            const infer__row row = {(uint32_t)loaded->tokens[position], position, text};
            order[ordered] = position == output ? text : batch.row_count++;
            rows[order[ordered++]] = row;
        }
        for (int i = 0; ok && i < TEXT_PAGES; i++) {
            ok =
                runner->add_slab(runner, INFER__PAGE_FULL, runner->page_bytes[INFER__PAGE_FULL], &pages[text][i], &err);
        }
        tables[text].pages[INFER__PAGE_FULL] = pages[text];
        tables[text].page_count = TEXT_PAGES;
        tables[text].second_text_at = FIXTURE_SECOND_TEXT_AT;
    }
    ok = ok && runner->run(runner, &batch, outputs, &err);
    double total = 0;
    for (uint32_t i = 0; i < count; i++) total += fixture_error(loaded, first + i, ok ? outputs[i].logits : NULL);
    if (!ok) printf("    %s\n", err.message);
    if (runner) runner->destroy(runner);
    return total / count;
}

#endif
