/* No file makes a shader read or write outside its buffers. INFER_TEST_THOROUGH makes the sweeps whole, where they
 * otherwise take a seeded sample. An argument names one fixture. With either, each file is named before it runs. */
#define _DEFAULT_SOURCE             /* NOLINT: for mmap's flags and sigaction */
#define INFER__VK_MAX_BLOCK_BYTES 1 /* any matrix may be the last of a block, so each gets its own */
#include "guarded_driver.h"

#include "fixtures.h"
#include "tour.h"

static uint64_t seed = 1;
static int is_thorough;
static const char *only_fixture;
static infer_device_info lavapipe;

/* The limit shrinks the one buffer whose size is not the model's. */
static infer_model *load(const tiny_file *file, infer_tier tier, infer_error *err) {
    const infer_options options = {
        .device = "vulkan0", .threads = 1, .gpu_limits = {.tier = tier, .allocation_bytes = 2 << 20}};
    return infer_load_memory(file->data, file->size, &options, err);
}

/* The tier to use in a turn. Older drivers lack matrices. */
static infer_tier tier_in_turn(size_t turn) {
    const infer_tier tier = (infer_tier)(INFER_TIER_FLOAT + turn % 4);
    return tier == INFER_TIER_MATRIX && lavapipe.tier < tier ? INFER_TIER_FLOAT : tier;
}

enum { BATCH = 40, OUTPUTS = 3 };

/* Full batches that cross a page, a few sequences together, and one row. Each goes on whatever the last one gave. */
static void read_and_sample(infer_context *context) {
    const uint32_t last_token = context->model->info.vocabulary_size - 1;
    static const uint32_t counts[] = {BATCH, BATCH, OUTPUTS, 1};
    for (size_t k = 0; k < INFER__COUNT(counts); k++) {
        infer_row rows[BATCH];
        for (uint32_t i = 0; i < counts[k]; i++) {
            rows[i] = (infer_row){counts[k] == OUTPUTS ? i : 0, (int32_t)(last_token - i * 7 % (last_token + 1)),
                                  i < OUTPUTS ? INFER_WANT_TOKEN : INFER_WANT_NOTHING};
        }
        if (infer_eval(context, rows, counts[k], NULL)) infer_sample(context, 0, NULL);
    }
}

static struct { size_t tried, ran; } files;

/* A decoder that ranks puts its texts in a long template. */
static uint32_t greatest_length(const infer_model *model) {
    return model->plan.pooling == INFER__POOLING_LAST ? 512 : INFER__MIN(model->info.context_length, 128);
}

/* Returns whether a kernel ran. The file may be refused, and its results may be errors. */
static int run_guarded(const tiny_file *file, infer_tier tier, infer_cache_type cache, const char *name,
                       const char *damage, size_t number) {
    infer_error err;
    guarded.faults = 0;
    guarded.guards_start = files.tried++ % 3 == 2;
    if (only_fixture || is_thorough) fprintf(stderr, "    %s, tier %d, %s %zu\n", name, (int)tier, damage, number);
    infer_model *model = load(file, tier, &err);
    if (model && tier == INFER_TIER_FRAGMENT) /* so that it prefetches */
        ((infer__vk_backend *)model->backend)->device.adapter.processors = 64;
    const infer_context_options options = {.max_length = model ? greatest_length(model) : 0,
                                           .batch_rows = BATCH,
                                           .batch_outputs = OUTPUTS,
                                           .key_type = cache,
                                           .value_type = cache,
                                           .sampling = {.seed = 1, .top_k = 8}};
    infer_context *context = model ? infer_context_new(model, &options, &err) : NULL;
    const size_t dispatches = guarded.dispatches;
    if (context) {
        infer__runner *runner = context->engine.runner; /* a slab for each page, as far as their sizes allow */
        runner->max_slab_bytes =
            INFER__MAX(runner->page_bytes[0], INFER__MAX(runner->page_bytes[1], runner->page_bytes[2]));
        if (model->plan.pooling) {
            tour_pool(context, &err);
        } else {
            read_and_sample(context);
        }
    }
    infer_context_free(context);
    infer_model_free(model);
    if (!CHECK(!guarded.faults)) {
        printf("    %s, tier %d, %s %zu: byte %lld of a buffer of %lld\n", name, (int)tier, damage, number,
               guarded.fault_offset, guarded.fault_buffer_size);
    }
    files.ran += guarded.dispatches > dispatches;
    return guarded.dispatches > dispatches;
}

static void report_files(void) {
    printf("    %zu files ran and %zu were refused; %zu kernels so far\n", files.ran, files.tried - files.ran,
           guarded.compiled);
    CHECK(files.ran);
    files.tried = files.ran = 0;
}

/* The sample is the model with the most intricate router. */
static int is_chosen(const char *name) {
    if (only_fixture) return !strcmp(name, only_fixture);
    return is_thorough || !strcmp(name, "deepseek2-v3");
}

/* ---- The detector ---- */

static void an_overrun_is_caught(void) {
    const tiny_spec spec = puppet_spec("llama", 1);
    tiny_file file = tiny_build(&spec);
    for (int kind = 0; kind < 4; kind++) {
        guarded.guards_start = kind == 3;
        infer_model *model = load(&file, INFER_TIER_FLOAT, NULL);
        infer_context *context = model ? gpu_context(model, 1, INFER_CACHE_F16) : NULL;
        REQUIRE(context);
        infer__runner *runner = context->engine.runner;
        const uint64_t bytes = runner->page_bytes[INFER__PAGE_FULL];
        infer__page to, from;
        REQUIRE(runner->add_slab(runner, INFER__PAGE_FULL, bytes, &to, NULL) &&
                runner->add_slab(runner, INFER__PAGE_FULL, bytes, &from, NULL));
        guarded.faults = 0;
        /* A shader copies the page: rightly, to 16 bytes further on, from there, and from 16 bytes before. */
        runner->copy_page(runner, INFER__PAGE_FULL, to + (kind == 1 ? 16 : 0),
                          from + (kind == 2 ? 16 : 0) - (kind == 3 ? 16 : 0), NULL);
        CHECK(guarded.faults == (kind > 0));
        CHECK(!kind || (kind == 3 ? guarded.fault_offset < 0 : guarded.fault_offset >= (long long)bytes));
        infer_context_free(context);
        infer_model_free(model);
    }
    tiny_free(&file);
}

/* ---- Weights ---- */

/* NaN in every format; then infinities in F32, F16 and BF16, and the largest F32. Zero stands for random bytes. */
static const uint32_t poisons[] = {0xffffffff, 0x7f800000, 0xfc007c00, 0x7f80ff80, 0x7f7fffff, 0};

/* Changes each word with a chance of 1 in `one_in`. */
static void poison(const infer_tensor *tensor, uint32_t word, uint64_t one_in) {
    for (size_t at = 0; at + sizeof word <= tensor->size; at += sizeof word) {
        const uint64_t random = check_random(&seed);
        if ((random >> 32) % one_in == 0)
            memcpy((char *)tensor->data + at, word ? (const void *)&word : &random, sizeof word);
    }
}

/* Every tensor at once, wholly and sparsely, with each poison; and with `singly`, each tensor alone, with one. */
static void run_poisoned(const tiny_file *clean, infer_tier tier, infer_cache_type cache, const char *name,
                         int singly) {
    enum { POISONS = sizeof poisons / sizeof poisons[0], TOGETHER = 2 * POISONS };
    tiny_file file = {NULL, 0};
    tiny_append(&file, clean->data, clean->size);
    size_t count;
    infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
    const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
    check_that(run_guarded(&file, tier, cache, name, "clean", 0), name, __FILE__, __LINE__);
    for (size_t turn = 0; turn < TOGETHER + (singly ? count : 0); turn++) {
        for (size_t i = 0; i < count; i++) {
            if (turn < TOGETHER || i == turn - TOGETHER)
                poison(&tensors[i], poisons[turn % POISONS], turn / POISONS % 2 ? 50 : 1);
        }
        run_guarded(&file, tier, cache, name, turn < TOGETHER ? "poison" : tensors[turn - TOGETHER].name, turn);
        memcpy(file.data, clean->data, file.size);
    }
    infer_gguf_free(gguf);
    tiny_free(&file);
}

static void weights_of_each_architecture_may_hold_anything(void) {
    for (size_t turn = 0; turn < (is_thorough ? 4 : 1); turn++) {
        for (size_t i = 0; i < FIXTURE_COUNT; i++) {
            if (!is_chosen(fixture_names[i])) continue;
            tiny_file file = fixture_read(fixture_names[i]);
            run_poisoned(&file, tier_in_turn(turn), INFER_CACHE_F16, fixture_names[i], turn == 0);
            tiny_free(&file);
        }
    }
    report_files();
}

static void poison_each_type(infer_tier tier) {
    static const infer_cache_type caches[] = {INFER_CACHE_F16, INFER_CACHE_Q8_0, INFER_CACHE_Q4_0};
    for (uint32_t type = 0; type <= INFER_TYPE_Q1_0; type++) {
        const infer__type *info = infer__type_info(type);
        if (!info || !info->dequantize || (!is_thorough && type != INFER_TYPE_IQ2_S)) continue;
        tiny_spec spec = tiny_default("llama");
        spec.layers = 1;

        tiny_set_types(&spec, (infer_type)type);
        tiny_file file = tiny_build(&spec);
        run_poisoned(&file, tier, caches[type % 3], info->name, 0);
        tiny_free(&file);
    }
}

static void weights_of_each_type_may_hold_anything(void) {
    for (size_t turn = 0; turn < (is_thorough ? 4 : 1); turn++) poison_each_type(tier_in_turn(turn));
    report_files();
}

/* ---- Headers ---- */

static uint64_t mix(uint64_t hash, const void *bytes, size_t size) {
    return hash * 31 + infer__hash_bytes(bytes, size);
}

/* Leaves what may decide an address: of a pointer or a float, only whether it is set. */
static uint64_t mix_step(uint64_t hash, infer__step step) {
    infer__attention *attention = &step.attention;
    infer__segment *const segments[] = {step.segments, step.segments + 1, step.segments + 2, step.segments + 3,
                                        &step.experts.down};
    const float **const arrays[] = {&step.norm.weights,        &step.norm.bias,        &attention->query_norm,
                                    &attention->key_norm,      &attention->value_norm, &attention->sinks,
                                    &step.experts.choice_bias, &step.experts.factors,  &step.convolution.weights,
                                    &step.convolution.bias,    &step.scan.time_bias,   &step.scan.decay,
                                    &step.scan.skip,           &segments[0]->bias,     &segments[1]->bias,
                                    &segments[2]->bias,        &segments[3]->bias,     &segments[4]->bias};
    float *const numbers[] = {&step.scale,
                              &step.epsilon,
                              &step.limit,
                              &attention->scale,
                              &attention->score_limit,
                              &attention->heat,
                              &attention->rope.magnitude};
    static const float some_array[1];
    for (size_t i = 0; i < INFER__COUNT(arrays); i++) *arrays[i] = *arrays[i] ? some_array : NULL;
    for (size_t i = 0; i < INFER__COUNT(numbers); i++) *numbers[i] = *numbers[i] != 0;
    for (size_t i = 0; i < INFER__COUNT(segments); i++) {
        const infer_tensor *weights = segments[i]->weights;
        if (weights) hash = mix(hash + weights->type, weights->dimensions, sizeof weights->dimensions);
        segments[i]->weights = NULL;
    }
    hash += attention->rope.long_frequencies != NULL;
    attention->rope.frequencies = attention->rope.long_frequencies = NULL;
    return mix(hash, &step, sizeof step);
}

/* 0 if the file is refused. */
static uint64_t plan_signature(const tiny_file *file) {
    infer__heap heap = {0};
    infer__arena arena = {0};
    infer__plan plan = {0};
    infer_error err = {INFER_OK, ""};
    uint64_t hash = 0;
    infer_gguf *gguf = infer_gguf_open_memory(file->data, file->size, NULL, NULL);
    if (gguf && infer__plan_build(&plan, gguf, &heap, &arena, &err)) {
        const uint32_t sizes[] = {INFER__MIN(plan.context_length, 128), plan.pooling, plan.short_length,
                                  (uint32_t)plan.is_bidirectional};
        hash = mix(mix(1, sizes, sizeof sizes), plan.widths, sizeof plan.widths);
        for (uint32_t i = 0; i < plan.step_count; i++) hash = mix_step(hash, plan.steps[i]);
    }
    infer__arena_free(&arena, &heap);
    infer_gguf_free(gguf);
    return hash;
}

typedef struct header_sweep {
    tiny_file file;
    const char *name;
    infer_tier tier;
    uint64_t seen[4096];
    size_t seen_count;
} header_sweep;

/* Runs the file with these bytes in it, if it then has a plan that has not been run. */
static void try_bytes(header_sweep *sweep, size_t at, const void *bytes, size_t size) {
    char kept[4];
    memcpy(kept, sweep->file.data + at, size);
    memcpy(sweep->file.data + at, bytes, size);
    const uint64_t signature = plan_signature(&sweep->file);
    size_t known = 0;
    while (known < sweep->seen_count && sweep->seen[known] != signature) known++;
    if (signature && known == sweep->seen_count && CHECK(known < INFER__COUNT(sweep->seen))) {
        sweep->seen[sweep->seen_count++] = signature;
        if (is_thorough || check_random(&seed) % 3 == 0)
            run_guarded(&sweep->file, sweep->tier, INFER_CACHE_F16, sweep->name, size == 1 ? "byte" : "setting at", at);
    }
    memcpy(sweep->file.data + at, kept, size);
}

static void sweep_header(header_sweep *sweep) {
    static const uint32_t extremes[] = {0,     1,        2,          3,          8,        33,        1024,
                                        65537, 1u << 24, 0x7f7fffff, 0x7fc00000, 1u << 31, UINT32_MAX};
    size_t count;
    const unsigned char *data = sweep->file.data;
    infer_gguf *gguf = infer_gguf_open_memory(data, sweep->file.size, NULL, NULL);
    const size_t header_size = (size_t)((const unsigned char *)infer_gguf_tensors(gguf, &count)->data - data);
    for (const infer_value *value = gguf->values; value < gguf->values + gguf->value_count; value++) {
        const size_t length = strlen(value->key);
        size_t at = 0;
        if (value->type < INFER_VALUE_U32 || value->type > INFER_VALUE_F32) continue;
        while (memcmp(data + at, value->key, length) != 0 || data[at + length] != value->type) at++;
        for (size_t k = 0; k < INFER__COUNT(extremes); k++)
            try_bytes(sweep, at + length + sizeof(uint32_t), &extremes[k], sizeof *extremes);
    }
    infer_gguf_free(gguf);
    for (size_t at = 0; at < header_size; at++) {
        const unsigned char changed[] = {0,
                                         0xff,
                                         (unsigned char)(data[at] + 1),
                                         (unsigned char)(data[at] - 1),
                                         (unsigned char)(data[at] * 2),
                                         data[at] ^ 0x40};
        for (size_t k = 0; k < sizeof changed; k++) {
            if (changed[k] != data[at] && (is_thorough || check_random(&seed) % 16 == 0))
                try_bytes(sweep, at, &changed[k], 1);
        }
    }
}

/* The fixtures share out the tiers. */
static void a_header_may_give_any_plan(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        static header_sweep sweep;
        if (!is_chosen(fixture_names[i])) continue;
        sweep =
            (header_sweep){fixture_read(fixture_names[i]), fixture_names[i], tier_in_turn(is_thorough ? i : 0), {0}, 0};
        sweep_header(&sweep);
        tiny_free(&sweep.file);
    }
    report_files();
}

#include "gpu_fault_cases.h"

static void bounds_are_checked(void) {
    SKIP("the first Vulkan device is not lavapipe");
}

int main(int argc, char **argv) {
    only_fixture = argc > 1 ? argv[1] : NULL;
    is_thorough = getenv("INFER_TEST_THOROUGH") != NULL;
    if (!guarded_start()) {
        RUN(bounds_are_checked);
        return 0;
    }
    infer_devices(&lavapipe, 1, NULL);
    RUN(an_overrun_is_caught);
    RUN(weights_of_each_architecture_may_hold_anything);
    RUN(weights_of_each_type_may_hold_anything);
    RUN(a_header_may_give_any_plan);
    run_gpu_fault_tests();
    return check_summary();
}
