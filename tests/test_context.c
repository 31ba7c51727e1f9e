/* Sequences, batches and the paged cache, on every device. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

enum { VOCABULARY = 300, LONGEST = 200 };

/* Other batch sizes take other kernels, which may round activations to 8 bits. A wrong page or position gives over
 * 0.01. */
static const double same_logits = 1e-4;

typedef struct fixture {
    tiny_file file;
    infer_model *model;
    infer_context *context;
    int32_t tokens[LONGEST];
} fixture;

static fixture fixture_new(const char *device, uint32_t batch_rows, uint32_t max_length) {
    tiny_spec spec = tiny_default("llama");
    spec.width = spec.ffn = 64;
    spec.head_size = 32;
    fixture made = {.file = tiny_build(&spec)};
    const infer_context_options options = {
        .batch_rows = batch_rows, .max_length = max_length, .sampling = {.temperature = INFER_OFF}};
    infer_error err;
    made.model = tiny_load(&made.file, device, &err);
    if (made.model) made.context = infer_context_new(made.model, &options, &err);
    if (!CHECK(made.context)) {
        printf("    %s: %s\n", device, err.message);
        exit(1);
    }
    tiny_tokens(made.tokens, LONGEST, VOCABULARY, 1);
    return made;
}

static void fixture_free(fixture *made) {
    infer_context_free(made->context);
    infer_model_free(made->model);
    tiny_free(&made->file);
}

static int feed(infer_context *context, uint32_t sequence, const int32_t *tokens, size_t count, infer_error *err) {
    infer_row rows[LONGEST];
    for (size_t i = 0; i < count; i++) rows[i] = (infer_row){sequence, tokens[i], INFER_WANT_NOTHING};
    return infer_eval(context, rows, count, err);
}

/* Whether the sequence, continued to `length` tokens, gives the logits of a fresh context. */
static int goes_on_as_fresh(const fixture *made, uint32_t sequence, const int32_t *tokens, size_t length) {
    const size_t start = infer_sequence_length(made->context, sequence);
    float *expected = tiny_logits(made->model, tokens, length, 64);
    float *found = tiny_eval(made->context, sequence, tokens + start, length - start);
    const int same =
        expected && tiny_divergence(expected + start * VOCABULARY, found, length - start, VOCABULARY) < same_logits;
    free(expected);
    free(found);
    return same;
}

static uint64_t pages_used(const infer_context *context) {
    return infer_context_stats(context).cache_bytes_used / context->engine.runner->page_bytes[INFER__PAGE_FULL];
}

static void batched_sequences_on(const char *device) {
    enum { PREFIX = 70, SEQUENCES = 4 };
    static const uint32_t lengths[SEQUENCES] = {71, 128, 135, 200}, ids[SEQUENCES] = {3, 0, 900, 5};
    static infer_row rows[SEQUENCES * LONGEST];
    static const float *expected[SEQUENCES * LONGEST];
    fixture made = fixture_new(device, 48, 0);
    int32_t tokens[SEQUENCES][LONGEST];
    float *alone[SEQUENCES];
    CHECK(feed(made.context, ids[0], made.tokens, PREFIX, NULL));
    for (int s = 0; s < SEQUENCES; s++) {
        tiny_tokens(tokens[s], LONGEST, VOCABULARY, 10 + (uint64_t)s);
        memcpy(tokens[s], made.tokens, PREFIX * sizeof(int32_t));
        alone[s] = tiny_logits(made.model, tokens[s], lengths[s], 64);
        REQUIRE(alone[s] && infer_sequence_copy(made.context, ids[s], ids[0], NULL));
    }
    CHECK(pages_used(made.context) == 2);

    size_t count = 0, outputs = 0;
    for (size_t position = PREFIX; position < LONGEST; position++) {
        for (int s = 0; s < SEQUENCES; s++) {
            if (position >= lengths[s]) continue;
            const int wanted = count % 3 != 1;
            rows[count++] = (infer_row){ids[s], tokens[s][position], wanted ? INFER_WANT_LOGITS : INFER_WANT_NOTHING};
            if (wanted) expected[outputs++] = alone[s] + position * VOCABULARY;
        }
    }
    CHECK(infer_eval(made.context, rows, count, NULL));
    double total = 0, worst = 0;
    for (size_t i = 0; i < outputs; i++) {
        const double divergence = tiny_divergence(expected[i], infer_logits(made.context, i, NULL), 1, VOCABULARY);
        total += divergence;
        worst = fmax(worst, divergence);
    }
    CHECK(total / (double)outputs < same_logits && worst < 10 * same_logits);
    CHECK(pages_used(made.context) == 1 + 1 + 1 + 2 + 3); /* the first page is still shared */
    for (int s = 0; s < SEQUENCES; s++) {
        CHECK(infer_sequence_length(made.context, ids[s]) == lengths[s]);
        infer_sequence_truncate(made.context, ids[s], 0);
        free(alone[s]);
    }
    CHECK(pages_used(made.context) == 0);
    fixture_free(&made);
}

static void batched_sequences_give_what_each_gives_alone(void) {
    tiny_on_each_device(batched_sequences_on);
    batched_sequences_on("reference");
}

static void rewinding_on(const char *device) {
    fixture made = fixture_new(device, 0, 0);
    int32_t other[LONGEST];
    tiny_tokens(other, LONGEST, VOCABULARY, 2);
    memcpy(other, made.tokens, 30 * sizeof *other);
    CHECK(feed(made.context, 0, made.tokens, 140, NULL) && infer_sequence_copy(made.context, 1, 0, NULL));
    infer_sequence_truncate(made.context, 0, 30);
    CHECK(goes_on_as_fresh(&made, 0, other, 80));
    CHECK(goes_on_as_fresh(&made, 1, made.tokens, 150)); /* its first page was shared, and must be untouched */
    infer_sequence_truncate(made.context, 1, 64);
    infer_sequence_truncate(made.context, 1, 1000);
    CHECK(infer_sequence_length(made.context, 1) == 64 && goes_on_as_fresh(&made, 1, made.tokens, 70));
    fixture_free(&made);
}

static void a_rewound_sequence_is_as_good_as_fresh(void) {
    tiny_on_each_device(rewinding_on);
}

/* A token whose embedding is infinite fills its cells, and all after them, with NaN. */
static void poisoned_cells_on(const char *device) {
    tiny_spec spec = tiny_default("llama");
    spec.width = spec.ffn = 64;
    fixture made = {.file = tiny_build(&spec)};
    const float infinity = INFINITY;
    memcpy(tiny_tensor(&made.file, "token_embd.weight", NULL), &infinity, sizeof infinity);
    made.model = tiny_load(&made.file, device, NULL);
    made.context = infer_context_new(made.model, NULL, NULL);
    REQUIRE(made.context);
    const int32_t poison[100] = {0};
    for (int i = 0; i < LONGEST; i++) made.tokens[i] = 1 + i;
    CHECK(feed(made.context, 0, made.tokens, 10, NULL) && feed(made.context, 0, poison, 100, NULL));
    infer_sequence_truncate(made.context, 0, 10);
    CHECK(goes_on_as_fresh(&made, 0, made.tokens, 11));
    CHECK(goes_on_as_fresh(&made, 0, made.tokens, 70));
    fixture_free(&made);
}

static void forgotten_cells_may_hold_anything(void) {
    tiny_on_each_device(poisoned_cells_on);
}

static void long_input_on(const char *device) {
    fixture made = fixture_new(device, 7, 100);
    infer_error err;
    CHECK(!feed(made.context, 0, made.tokens, 101, &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    CHECK(strstr(err.message, "100") && pages_used(made.context) == 0);
    CHECK(feed(made.context, 0, made.tokens, 50, NULL) && goes_on_as_fresh(&made, 0, made.tokens, 100));
    CHECK(!feed(made.context, 0, made.tokens, 1, &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    CHECK(feed(made.context, 1, made.tokens, 1, NULL)); /* the limit is each sequence's own */
    fixture_free(&made);
}

static void input_is_read_in_pieces_up_to_the_greatest_length(void) {
    tiny_on_each_device(long_input_on);
}

static void many_outputs_on(const char *device) {
    enum { SEQUENCES = 70 }; /* more than a batch's outputs */
    fixture made = fixture_new(device, 128, 0);
    infer_row rows[SEQUENCES];
    int32_t chosen[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) rows[i] = (infer_row){i, made.tokens[i], INFER_WANT_TOKEN};
    CHECK(infer_eval(made.context, rows, SEQUENCES, NULL));
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        chosen[i] = infer_sample(made.context, i, NULL);
        infer_sequence_truncate(made.context, i, 0);
        rows[i].want = i % 2 ? INFER_WANT_LOGITS : INFER_WANT_TOKEN;
    }
    CHECK(infer_eval(made.context, rows, SEQUENCES, NULL));
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        const float *logits = infer_logits(made.context, i, NULL);
        REQUIRE(chosen[i] >= 0 && infer_sample(made.context, i, NULL) == chosen[i] && !logits == !(i % 2));
        for (int token = 0; logits && token < VOCABULARY; token++) CHECK(logits[token] <= logits[chosen[i]]);
    }
    fixture_free(&made);
}

static void tokens_and_logits_agree(void) {
    tiny_on_each_device(many_outputs_on);
}

static void bad_arguments_change_nothing(void) {
    static const infer_row bad_rows[] = {{0, -1, INFER_WANT_NOTHING},
                                         {0, VOCABULARY, INFER_WANT_TOKEN},
                                         {INFER_MAX_SEQUENCES, 0, INFER_WANT_NOTHING},
                                         {UINT32_MAX, 0, INFER_WANT_NOTHING},
                                         {0, 0, (infer_want)3}};
    fixture made = fixture_new("cpu", 0, 0);
    infer_error err;
    CHECK(feed(made.context, 0, made.tokens, 5, NULL));
    for (size_t i = 0; i < INFER__COUNT(bad_rows); i++) {
        const infer_row rows[] = {{0, 1, INFER_WANT_LOGITS}, {1, 1, INFER_WANT_NOTHING}, bad_rows[i]};
        CHECK(!infer_eval(made.context, rows, 3, &err) && err.code == INFER_ERROR_ARGUMENT);
        CHECK(infer_sequence_length(made.context, 0) == 5 && infer_sequence_length(made.context, 1) == 0);
        CHECK(!infer_logits(made.context, 0, &err) && err.code == INFER_ERROR_ARGUMENT);
        CHECK(infer_sample(made.context, 0, &err) == -1 && err.code == INFER_ERROR_ARGUMENT);
    }
    CHECK(!infer_sequence_copy(made.context, 0, UINT32_MAX, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(!infer_eval(made.context, NULL, 1, &err) && !infer_eval(NULL, bad_rows, 1, &err));
    CHECK(infer_eval(made.context, NULL, 0, &err) && !err.code);
    CHECK(goes_on_as_fresh(&made, 0, made.tokens, 10));

    const infer_context_options bad_options[] = {{.max_length = UINT32_MAX},
                                                 {.batch_rows = UINT32_MAX},
                                                 {.key_type = (infer_cache_type)3},
                                                 {.sampling = {.temperature = NAN}},
                                                 {.sampling = {.min_p = 2}}};
    for (size_t i = 0; i < INFER__COUNT(bad_options); i++) {
        CHECK(!infer_context_new(made.model, &bad_options[i], &err) && err.code == INFER_ERROR_ARGUMENT);
    }
    fixture_free(&made);
}

/* Loses the device in any batch that reaches position 100. */
static int run_until_lost(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    if (batch->rows[batch->order[batch->row_count - 1]].position < 100)
        return infer__cpu_run(runner, batch, outputs, err);
    return infer__fail(err, INFER_ERROR_DEVICE, "lost");
}

static void a_failure_in_a_later_batch_undoes_the_call(void) {
    fixture made = fixture_new("cpu", 16, 0);
    infer_error err;
    int32_t other[LONGEST];
    tiny_tokens(other, LONGEST, VOCABULARY, 2);
    made.context->engine.runner->run = run_until_lost;
    CHECK(feed(made.context, 0, made.tokens, 20, NULL));
    CHECK(!feed(made.context, 0, other, 150, &err) && err.code == INFER_ERROR_DEVICE);
    CHECK(infer_sequence_length(made.context, 0) == 20 && pages_used(made.context) == 1);
    CHECK(goes_on_as_fresh(&made, 0, made.tokens, 90));
    fixture_free(&made);
}

static void the_cache_spans_small_slabs(void) {
    fixture made = fixture_new("cpu", 0, 0);
    made.context->engine.runner->max_slab_bytes = made.context->engine.runner->page_bytes[INFER__PAGE_FULL];
    CHECK(goes_on_as_fresh(&made, 0, made.tokens, 130));
    CHECK(infer_context_stats(made.context).cache_bytes ==
          3 * made.context->engine.runner->page_bytes[INFER__PAGE_FULL]);
    fixture_free(&made);
}

static void profile_on(const char *device) {
    fixture made = fixture_new(device, 0, 0);
    const infer_context_options options = {.profile = 1};
    infer_context *context = infer_context_new(made.model, &options, NULL);
    infer_profile_entry entries[16];
    REQUIRE(context);
    free(tiny_eval(context, 0, made.tokens, 10));
    REQUIRE(infer_profile(context, entries, 16) == 7);
    const infer_profile_entry *attention = &entries[2], *down = &entries[5];
    CHECK(!strcmp(down->name, "down") && down->calls == 2 && down->seconds > 0);
    CHECK(down->bytes == 2 * 64 * 64 * 4 && down->operations == 2 * 10 * 64 * 64 * 2);
    CHECK(!strcmp(attention->name, "attention") && attention->operations == 2 * 55 * 128 * 4);
    CHECK(infer_profile(context, entries, 16) == 7 && down->calls == 0 && down->seconds == 0);
    CHECK(infer_context_stats(context).prompt_tokens == 10 && infer_profile(made.context, entries, 16) == 0);
    infer_context_free(context);
    fixture_free(&made);
}

static void the_profile_counts_each_step(void) {
    tiny_on_each_device(profile_on);
}

int main(void) {
    RUN(batched_sequences_give_what_each_gives_alone);
    RUN(a_rewound_sequence_is_as_good_as_fresh);
    RUN(forgotten_cells_may_hold_anything);
    RUN(input_is_read_in_pieces_up_to_the_greatest_length);
    RUN(tokens_and_logits_agree);
    RUN(bad_arguments_change_nothing);
    RUN(a_failure_in_a_later_batch_undoes_the_call);
    RUN(the_cache_spans_small_slabs);
    RUN(the_profile_counts_each_step);
    return check_summary();
}
