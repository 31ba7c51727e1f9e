/* Each level of the CPU's kernels against the scalar reference, and the threads that run them. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

#define EACH_LEVEL(simd)                                                                                               \
    const infer__simd *simd;                                                                                           \
    for (uint32_t level = 0; ((simd) = infer__simd_level(level)) != NULL; level++)

enum { WIDEST = 17 * INFER__SPAN };

static void fill(float *values, size_t count, float size, uint64_t *random) {
    for (size_t i = 0; i < count; i++) values[i] = size * tiny_uniform(random);
}

/* Any bits whose weights are of a moderate size. */
static void fill_blocks(const infer__type *type, uint8_t *blocks, size_t bytes, uint64_t *random) {
    float weights[INFER__SPAN];
    for (size_t at = 0; at < bytes;) {
        float size = 0;
        for (size_t i = 0; i < type->block_bytes; i++) blocks[at + i] = (uint8_t)check_random(random);
        type->dequantize(blocks + at, weights, type->block_weights);
        for (size_t i = 0; i < type->block_weights; i++) size += fabsf(weights[i]) / (float)type->block_weights;
        if (size > 0.01f && size < 100) at += type->block_bytes;
    }
}

/* Each 32 are whole multiples of a 127th of their greatest, so that rounding them loses nothing. */
static void fill_exact_inputs(float *values, size_t count, size_t width, uint64_t *random) {
    float unit = 1;
    for (size_t i = 0; i < count * width; i++) {
        if (i % width % 32 == 0) unit = 0.01f * tiny_uniform(random);
        values[i] = unit * (i % width % 32 ? (float)((int)(check_random(random) % 255) - 127) : 127);
    }
}

static int product_is_right(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs) {
    static infer__product_room room;
    float found[12 * INFER__TILE_ROWS], weights[WIDEST];
    int is_right = 1;
    for (size_t j = 0; infer__takes_spans(simd, rows.type) && j < inputs->count; j++) {
        infer__round_input(inputs, infer__input_index(inputs, j), rows.width);
    }
    infer__multiply(simd, &rows, 1, inputs, found, &room);
    for (size_t i = 0; i < rows.count; i++) {
        infer__type_info(rows.type)->dequantize(rows.data + i * rows.stride, weights, rows.width);
        for (size_t j = 0; j < inputs->count; j++) {
            const float *input = inputs->values + infer__input_index(inputs, j) * inputs->stride;
            const double size = sqrt(infer__reference_dot(weights, weights, rows.width) *
                                     infer__reference_dot(input, input, rows.width));
            is_right &=
                fabs(found[j * INFER__TILE_ROWS + i] - infer__reference_dot(weights, input, rows.width)) <= 2e-6 * size;
        }
    }
    return is_right;
}

/* The weights start at an odd address and end with their allocation. */
static void check_products(infer_type type, uint32_t width, uint32_t row_count, uint64_t *random) {
    static const uint32_t chosen[] = {8, 3, 5, 0, 1, 7, 2, 4, 6}, counts[] = {1, 2, 3, 5, 9};
    static float values[9 * WIDEST];
    static infer__input_span spans[9 * WIDEST / INFER__SPAN];
    const size_t stride = (size_t)infer_row_size(type, width);
    uint8_t *data = (uint8_t *)malloc(1 + row_count * stride);
    const infer__rows rows = {type, data + 1, stride, row_count, width, 0};
    REQUIRE(data);
    fill_blocks(infer__type_info(type), data + 1, row_count * stride, random);
    fill_exact_inputs(values, 9, width, random);
    EACH_LEVEL(simd) {
        for (size_t i = 0; i < INFER__COUNT(counts); i++) {
            const infer__inputs inputs = {values, width, spans, 9, row_count % 2 ? chosen : NULL, counts[i], 0};
            if (CHECK(product_is_right(simd, rows, &inputs))) continue;
            printf("    %s, %s, %u by %u, %u inputs\n", simd->id, infer_type_name(type), width, row_count, counts[i]);
        }
    }
    free(data);
}

static void products_match_the_scalar_decoders(void) {
    static const uint32_t widths[] = {1, 32, 37, 128, 256, 320, WIDEST};
    uint64_t random = 1;
    for (uint32_t id = 0; id < 64; id++) {
        const infer__type *type = infer__type_info(id);
        for (size_t i = 0; type && type->dequantize && i < INFER__COUNT(widths); i++) {
            if (widths[i] % type->block_weights) continue;
            check_products((infer_type)id, widths[i], INFER__TILE_ROWS, &random);
            check_products((infer_type)id, widths[i], 5, &random);
        }
    }
}

/* The greatest codes times the greatest inputs, which would overflow 16 bits if too many were added there. */
static void products_of_extremes_are_exact(void) {
    static const infer_type types[] = {INFER_TYPE_Q4_0, INFER_TYPE_Q5_0, INFER_TYPE_Q8_0, INFER_TYPE_Q6_K,
                                       INFER_TYPE_Q6_K};
    float values[INFER__SPAN];
    infer__input_span span;
    uint8_t row[272];
    for (size_t i = 0; i < INFER__SPAN; i++) values[i] = -65536;
    for (size_t t = 0; t < INFER__COUNT(types); t++) {
        const infer__type *type = infer__type_info(types[t]);
        const infer__rows rows = {types[t], row, 0, 1, INFER__SPAN, 0};
        memset(row, types[t] == INFER_TYPE_Q8_0 ? 0x80 : 0xff, sizeof row);
        if (t == 4) memset(row, 0, 192); /* its least codes are further from its centre */
        for (size_t at = types[t] == INFER_TYPE_Q6_K ? 208 : 0; at + 2 <= sizeof row; at += type->block_bytes)
            tiny_store_half(row + at, 1);
        EACH_LEVEL(simd) {
            for (uint32_t count = 1; count < 9; count += 7) {
                const uint32_t same[8] = {0};
                const infer__inputs inputs = {values, 0, &span, 1, same, count, 0};
                CHECK(product_is_right(simd, rows, &inputs));
            }
        }
    }
}

static int is_near(float found, float expected, float size) {
    return fabsf(found - expected) <= 2e-6f * fmaxf(fabsf(expected), size);
}

static void activations_match_the_reference(void) {
    enum { COUNT = 1003 };
    float x[COUNT] = {0, 20.625f, -20.625f, 100, -100, 1e12f, -1e12f, 1e-20f}, y[COUNT], found[COUNT];
    uint64_t random = 2;
    fill(x + 8, COUNT - 8, 8, &random);
    fill(y, COUNT, 8, &random);
    EACH_LEVEL(simd) {
        for (int i = INFER__ACTIVATION_NONE; i <= INFER__ACTIVATION_CLAMPED_SILU; i++) {
            const infer__activation kind = (infer__activation)i;
            int wrong = 0;
            memcpy(found, x, sizeof x);
            simd->arithmetic->activate(kind, 7, found, y, COUNT);
            for (size_t k = 0; k < COUNT; k++) wrong += !is_near(found[k], infer__activate(kind, 7, x[k], y[k]), 8);
            found[0] = NAN;
            simd->arithmetic->activate(kind, 7, found, NULL, 1);
            if (!CHECK(!wrong && isnan(found[0]))) printf("    %s, activation %d\n", simd->id, i);
        }
    }
}

static void exponentials_are_near_and_reach_zero(void) {
    enum { COUNT = 871 };
    float values[COUNT];
    EACH_LEVEL(simd) {
        double total = 0;
        int wrong = 0;
        for (size_t i = 0; i < COUNT; i++) values[i] = i ? 3 - 0.1f * (float)i : -INFINITY;
        CHECK(simd->arithmetic->greatest(values, COUNT) == values[1]);
        const float sum = simd->arithmetic->exponentiate(values, COUNT, 3);
        for (size_t i = 1; i < COUNT; i++) {
            wrong += !is_near(values[i], expf(3 - 0.1f * (float)i - 3), 0);
            total += values[i];
        }
        CHECK(!wrong && values[0] == 0 && is_near(sum, (float)total, 0));
    }
}

/* ---- Whole models ---- */

/* A prompt, and then tokens one at a time. Returns the logits of all. */
static float *read_and_decode(const tiny_file *file, const infer_options *options, infer_cache_type cache,
                              size_t count) {
    enum { DECODED = 3 };
    infer_context_options context_options;
    int32_t tokens[1024];
    INFER__ZERO(context_options);
    context_options.key_type = context_options.value_type = cache;
    context_options.batch_outputs = (uint32_t)count;
    infer_model *model = infer_load_memory(file->data, file->size, options, NULL);
    infer_context *context = model ? infer_context_new(model, &context_options, NULL) : NULL;
    const size_t vocabulary = model ? infer_model_describe(model)->vocabulary_size : 1;
    tiny_tokens(tokens, count, (uint32_t)vocabulary, 3);
    float *all = (float *)calloc(count * vocabulary, sizeof *all);
    for (size_t at = 0, step; context && all && at < count; at += step) {
        step = at + DECODED < count ? INFER__MIN(count - DECODED - at, 99) : 1;
        float *logits = tiny_eval(context, 0, tokens + at, step);
        if (CHECK(logits)) memcpy(all + at * vocabulary, logits, step * vocabulary * sizeof *all);
        free(logits);
    }
    CHECK(context);
    infer_context_free(context);
    infer_model_free(model);
    return all;
}

static void check_levels(const tiny_spec *spec, infer_cache_type cache, size_t count, double limit) {
    infer_options options = {.device = "reference", .threads = 1};
    tiny_file file = tiny_build(spec);
    float *expected = read_and_decode(&file, &options, cache, count);
    const size_t last = (count - 3) * spec->vocabulary;
    EACH_LEVEL(simd) {
        options.device = simd->id;
        float *found = read_and_decode(&file, &options, cache, count);
        const double prompt = tiny_divergence(expected, found, count - 3, spec->vocabulary);
        const double decoded = tiny_divergence(expected + last, found + last, 3, spec->vocabulary);
        if (!CHECK(prompt < limit && decoded < limit)) printf("    %s: %.1e and %.1e\n", simd->id, prompt, decoded);
        free(found);
    }
    free(expected);
    tiny_free(&file);
}

static tiny_spec narrow_spec(uint32_t heads, uint32_t kv_heads, uint32_t head_size) {
    tiny_spec spec = tiny_default("llama");
    spec.layers = 1;
    spec.width = spec.ffn = 32;
    spec.heads = heads;
    spec.kv_heads = kv_heads;
    spec.head_size = head_size;
    spec.context_length = 1024;
    return spec;
}

/* 530 positions are cut into parts. */
static void attention_matches_the_reference(void) {
    static const uint32_t shapes[][4] = {{3, 1, 32, 530}, {2, 2, 80, 70}, {12, 1, 64, 70}, {2, 1, 10, 70}};
    for (size_t i = 0; i < INFER__COUNT(shapes); i++) {
        const tiny_spec spec = narrow_spec(shapes[i][0], shapes[i][1], shapes[i][2]);
        check_levels(&spec, INFER_CACHE_F16, shapes[i][3], 1e-5);
        check_levels(&spec, INFER_CACHE_Q8_0, 70, 1e-5);
        check_levels(&spec, INFER_CACHE_Q4_0, 70, 1e-5);
    }
}

/* Rounding the inputs to 8 bits is all that differs. */
static void quantised_models_are_near_the_reference(void) {
    tiny_spec spec = tiny_default("qwen3");
    spec.layers = 1;
    for (int part = 0; part < TINY_PARTS; part++) spec.types[part] = tiny_types[1 + part];
    check_levels(&spec, INFER_CACHE_F16, 12, 1e-3);
}

static void candidates_hold_the_likeliest_tokens(void) {
    enum { SIZE = 20011 };
    static float logits[SIZE], scratch[SIZE];
    static infer__candidate candidates[INFER__CPU_CANDIDATES];
    infer__plan plan = {.widths = {0, SIZE}};
    infer__batch batch = {.output_count = 1};
    infer__cpu_runner cpu = {.plan = &plan, .batch = &batch, .scratch = scratch, .candidates = candidates};
    infer__output output;
    infer__cpu_selection selection = {&cpu, &output};
    uint64_t random = 4;
    cpu.math = infer__simd_named("cpu")->arithmetic;
    for (batch.top_k = 1; batch.top_k <= 64; batch.top_k *= 4) {
        float least = INFINITY;
        uint32_t as_likely = 0;
        fill(logits, SIZE, 10, &random);
        logits[SIZE - 1] = 50;
        logits[SIZE - 2] = NAN;
        output.logits = logits;
        infer__cpu_select_task(&selection, 0, 0);
        REQUIRE(!output.logits && output.candidate_count >= batch.top_k);
        for (uint32_t i = 0; i < output.candidate_count; i++) {
            CHECK(logits[candidates[i].token] == candidates[i].logit);
            least = fminf(least, candidates[i].logit);
        }
        for (size_t i = 0; i < SIZE; i++) as_likely += logits[i] >= least;
        CHECK(as_likely == output.candidate_count);
    }
    memset(logits, 0, sizeof logits);
    output.logits = logits;
    batch.top_k = 1;
    infer__cpu_select_task(&selection, 0, 0);
    CHECK(output.logits == logits);
}

/* ---- Threads ---- */

static void run_backwards(void *user, void (*work)(void *job, uint32_t i), void *job, uint32_t count) {
    ++*(int *)user;
    while (count--) work(job, count);
}

static void results_do_not_depend_on_the_threads(void) {
    enum { COUNT = 530 };
    tiny_spec spec = narrow_spec(2, 1, 32);
    tiny_set_types(&spec, INFER_TYPE_Q4_0);
    tiny_file file = tiny_build(&spec);
    infer_options options = {.device = "cpu", .threads = 1};
    int jobs = 0;
    float *alone = read_and_decode(&file, &options, INFER_CACHE_F16, COUNT);
    for (int i = 0; i < 2; i++) {
        options.threads = 16;
        options.workers.run = i ? run_backwards : NULL;
        options.workers.user = &jobs;
        float *shared = read_and_decode(&file, &options, INFER_CACHE_F16, COUNT);
        CHECK(alone && shared && !memcmp((void *)alone, (void *)shared, sizeof(float) * COUNT * spec.vocabulary));
        CHECK((jobs > 0) == i);
        free(shared);
    }
    free(alone);
    tiny_free(&file);
}

#ifdef __linux__
typedef struct worker_report {
    infer__atomic arrived;
    unsigned long allowed[INFER__MASK_WORDS];
    int niceness;
} worker_report;

/* Neither task ends before the other has begun, so the worker takes one. */
static void report_worker(void *user, uint32_t index, uint32_t thread) {
    worker_report *report = (worker_report *)user;
    (void)index;
    if (thread) infer__allowed_processors(NULL, report->allowed);
    if (thread) report->niceness = getpriority(PRIO_PROCESS, 0);
    for (INFER__ADD(&report->arrived, 1); INFER__LOAD(&report->arrived) < 2;) sched_yield();
}
#endif

static void workers_take_their_mask_and_priority(void) {
#ifdef __linux__
    unsigned long before[INFER__MASK_WORDS] = {0}, after[INFER__MASK_WORDS] = {0};
    const int niceness = getpriority(PRIO_PROCESS, 0);
    infer_workers workers = {.priority = -1};
    worker_report report = {0};
    infer__heap heap;
    infer__heap_init(&heap, NULL, "test");
    REQUIRE(infer__allowed_processors(NULL, before));
    if (!before[0]) SKIP("the first processors are not this process's");
    workers.cpu_mask[0] = before[0] & ~(before[0] - 1);
    infer__pool *pool = infer__pool_new_for(&heap, 2, &workers, NULL);
    REQUIRE(pool && pool->thread_count == 2);
    infer__pool_run(pool, report_worker, &report, 2);
    infer__pool_free(pool);
    CHECK(report.allowed[0] == workers.cpu_mask[0] && report.niceness == INFER__MIN(niceness + 10, 19));
    CHECK(infer__allowed_processors(NULL, after) && !memcmp(before, after, sizeof before));
    CHECK(getpriority(PRIO_PROCESS, 0) == niceness && infer__cores_for(&workers) == 1);
#else
    SKIP("only Linux reports a thread's mask");
#endif
}

int main(void) {
    printf("    levels:");
    EACH_LEVEL(simd) printf(" %s", simd->id);
    printf("\n");
    RUN(products_match_the_scalar_decoders);
    RUN(products_of_extremes_are_exact);
    RUN(activations_match_the_reference);
    RUN(exponentials_are_near_and_reach_zero);
    RUN(attention_matches_the_reference);
    RUN(quantised_models_are_near_the_reference);
    RUN(candidates_hold_the_likeliest_tokens);
    RUN(results_do_not_depend_on_the_threads);
    RUN(workers_take_their_mask_and_priority);
    return check_summary();
}
