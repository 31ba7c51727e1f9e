/* Models split over several devices. Most cases split over several of the reference, where results must be exact. */
#include "gpu.h"

#include "counted_host.h"
#include "fixtures.h"
#include "tiny_adapter.h"

static infer_options split_options(const char *device, uint32_t gpu_layers, uint32_t cpu_expert_layers) {
    infer_options options = gpu_options(gpu_tier(INFER_TIER_BEST));
    options.device = device;
    options.threads = 1;
    options.placement.gpu_layers = gpu_layers;
    options.placement.cpu_expert_layers = cpu_expert_layers;
    return options;
}

/* From Transformers, with two sequences in batches of up to 20 rows each, or four texts in one. */
static double fixture_distance(const char *name, const infer_options *options) {
    fixture loaded;
    if (!fixture_load(&loaded, name, options)) return INFINITY;
    const double error =
        loaded.model->plan.pooling ? fixture_pooled_error(&loaded, 0, 4) : fixture_logits_error(&loaded, 2, 20);
    infer_model_free(loaded.model);
    return error;
}

static void every_split_gives_the_unsplit_results(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        infer_options ways[] = {
            split_options("reference", 0, 0),           split_options("reference,reference,reference", 0, 0),
            split_options("reference,reference", 1, 0), split_options("reference,reference", 2, 9),
            split_options("reference,reference", 0, 9), split_options("reference,reference", 2, 0)};
        ways[3].placement.stream_rows = ways[5].placement.stream_rows = 21;
        ways[2].placement.cache_follows_layers = ways[5].placement.cache_follows_layers = 1;
        const double whole = fixture_distance(fixture_names[i], &ways[0]);
        CHECK(whole < 1e-3);
        for (size_t way = 1; way < INFER__COUNT(ways); way++) {
            if (!CHECK(fixture_distance(fixture_names[i], &ways[way]) == whole))
                printf("    %s, way %zu\n", fixture_names[i], way);
        }
    }
}

/* Takes two sequences' rows through the layers in `count` ranges, in batches of 7. Returns the worst error. */
static double pipeline_distance(const char *name, const char *device, const uint32_t *starts, size_t count) {
    enum { ROWS = 40, MOST_WIDTH = 1024 };
    static float hidden[2][ROWS * MOST_WIDTH];
    infer_row rows[ROWS];
    double total = 0;
    for (size_t range = 0; range < count; range++) {
        infer_options options = split_options(device, 0, 0);
        options.first_layer = starts[range];
        options.end_layer = range + 1 < count ? starts[range + 1] : 0;
        fixture loaded;
        if (!fixture_load(&loaded, name, &options) || loaded.model->info.hidden_out > MOST_WIDTH) return INFINITY;
        const uint32_t length =
            loaded.model->plan.short_length ? INFER__MIN(loaded.model->plan.short_length, ROWS / 2u) : ROWS / 2u;
        for (uint32_t i = 0; i < 2 * length; i++) {
            const infer_row row = {i % 2, loaded.tokens[i / 2],
                                   !options.end_layer && i % 3 == 0 ? INFER_WANT_LOGITS : INFER_WANT_NOTHING};
            rows[i] = row;
        }
        const infer_context_options small = {.batch_rows = 7};
        infer_context *context = infer_context_new(loaded.model, &small, NULL);
        CHECK(infer_eval(context, rows, 1, NULL) == (range == 0));
        infer_sequence_truncate(context, 0, 0);
        CHECK(infer_eval_hidden(context, rows, (size_t)2 * length, hidden[range % 2], hidden[!(range % 2)], NULL));
        for (uint32_t i = 0; !options.end_layer && i < 2 * length; i += 3)
            total = fmax(total, fixture_error(&loaded, i / 2, infer_logits(context, i / 3, NULL)));
        infer_context_free(context);
        infer_model_free(loaded.model);
    }
    return total;
}

static void ranges_of_layers_make_up_the_model(void) {
    for (size_t i = 0; strncmp(fixture_names[i], "bert", 4) != 0; i++) {
        fixture loaded;
        const infer_options options = split_options("reference", 0, 0);
        REQUIRE(fixture_load(&loaded, fixture_names[i], &options));
        const uint32_t layers = loaded.model->info.layers, each[] = {0, 1, 2, 3, 4, 5, 6, 7, 8}, ends[] = {0, layers};
        const int shares_cache = !strcmp(fixture_names[i], "gemma4-shared");
        infer_model_free(loaded.model);
        const double whole = pipeline_distance(fixture_names[i], "reference", each, 1);
        CHECK(whole < 1e-3 && layers < INFER__COUNT(each));
        if (!CHECK(pipeline_distance(fixture_names[i], "reference", shares_cache ? ends : each,
                                     shares_cache ? 2 : layers + 1) == whole))
            printf("    %s\n", fixture_names[i]);
    }
}

static void check_on_gpu(const char *name, infer_options options, infer_tier tier) {
    options.gpu_limits.tier = tier;
    const double error = fixture_distance(name, &options);
    if (!CHECK(error < 6e-3)) printf("    %s is off by %.2g\n", name, error);
}

static void gpus_and_the_cpu_share_a_model(void) {
    infer_options experts = split_options("vulkan0", 0, 9), layers = split_options("vulkan0,vulkan0", 3, 0);
    experts.placement.stream_rows = layers.placement.stream_rows = 21; /* some of the batches */
    layers.placement.cache_follows_layers = 1;
    check_on_gpu("qwen35moe", experts, INFER_TIER_FRAGMENT);
    check_on_gpu("gemma4-shared", layers, INFER_TIER_FLOAT);
}

static infer_options visiting_options(uint32_t stream_rows) {
    infer_options options = split_options("vulkan0", 2, 0);
    options.gpu_limits.tier = INFER_TIER_FLOAT;
    options.placement.cache_follows_layers = 1;
    options.placement.stream_rows = stream_rows;
    return options;
}

/* The CPU attends in the shorter batches, so each side reads what the other wrote. */
static void a_cache_on_the_host_visits_the_gpu(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        const char *name = fixture_names[i];
        if (!strcmp(name, "gemma3") || !strcmp(name, "deepseek2") || getenv("INFER_TEST_THOROUGH"))
            check_on_gpu(name, visiting_options(21), INFER_TIER_FLOAT);
    }
    infer_options beside_reference = visiting_options(21);
    beside_reference.device = "reference,vulkan0";
    beside_reference.placement.shares[1] = 1;
    check_on_gpu("gemma4-shared", beside_reference, INFER_TIER_FLOAT);
}

static void count_upload(void *user, infer_log_level level, const char *line) {
    const char *const start = "vulkan: uploading ";
    gpu_log(NULL, level, line);
    if (!strncmp(line, start, strlen(start))) *(uint64_t *)user += strtoull(line + strlen(start), NULL, 10);
}

/* One token uses few experts, and a long prompt all. */
static void only_the_experts_in_use_are_streamed(void) {
    static const char *const names[] = {"qwen3moe", "lfm2moe"};
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        uint64_t uploaded = 0, bytes[2];
        infer_options options = split_options("vulkan0", 0, 9);
        options.placement.stream_rows = 1;
        options.gpu_limits.tier = INFER_TIER_FLOAT;
        options.host = (infer_host){.user = &uploaded, .log = count_upload};
        fixture loaded;
        REQUIRE(fixture_load(&loaded, names[i], &options));
        infer_context *context = infer_context_new(loaded.model, NULL, NULL);
        for (int is_long = 0; is_long < 2; is_long++) {
            uploaded = 0;
            float *logits = tiny_eval(context, 0, loaded.tokens + is_long, is_long ? 20 : 1);
            for (size_t row = 0; logits && row < (is_long ? 20u : 1); row++)
                CHECK(fixture_error(&loaded, row + (size_t)is_long, logits + row * loaded.model->info.vocabulary_size) <
                      5e-3);
            bytes[is_long] = uploaded;
            free(logits);
        }
        CHECK(bytes[0] > 0 && bytes[0] < bytes[1]);
        infer_context_free(context);
        infer_model_free(loaded.model);
    }
}

/* The adapters' own matrices stay on the GPU, beside the model's that are streamed. */
static void adapters_work_on_streamed_weights(void) {
    tiny_file file = fixture_read("smollm3");
    tiny_adapters adapters = tiny_adapters_for(&file, NULL);
    infer_options options = split_options("vulkan0", 2, 0);
    options.placement.stream_rows = 9;
    options.gpu_limits.tier = INFER_TIER_FLOAT;
    infer_model *whole = tiny_load(&file, "reference", NULL),
                *split = infer_load_memory(file.data, file.size, &options, NULL);
    CHECK(split && tiny_results_error(tiny_results(whole, &adapters, TINY_ADAPTERS),
                                      tiny_results(split, &adapters, TINY_ADAPTERS)) < 5e-3);
    infer_model_free(split);
    infer_model_free(whole);
    tiny_adapters_free(&adapters);
    tiny_free(&file);
}

static size_t saved_state(const char *name, const infer_options *options, char *state, size_t size) {
    fixture loaded;
    if (!fixture_load(&loaded, name, options)) return 0;
    infer_context *context = infer_context_new(loaded.model, NULL, NULL);
    infer_set_sampling(context, &(infer_sampling){.seed = 1}, NULL);
    if (size) CHECK(infer_state_load(context, state, size, NULL));
    if (!size) free(tiny_eval(context, 0, loaded.tokens, 70));
    size = infer_state_save(context, state, 1 << 20, NULL);
    /* The copy shares a page that is partly full, and must go on from the same state. */
    CHECK(infer_sequence_copy(context, 1, 0, NULL));
    float *logits = tiny_eval(context, 1, loaded.tokens + 70, 1);
    CHECK(fixture_error(&loaded, 70, logits) < 1e-3);
    free(logits);
    infer_context_free(context);
    infer_model_free(loaded.model);
    return size;
}

static void states_pass_between_placements(void) {
    static char whole[1 << 20], split[1 << 20];
    const char *const names[] = {"qwen35", "gemma3", "nemotron_h", "deepseek2"};
    infer_options one = split_options("reference", 0, 0), several = split_options("reference,reference", 3, 0);
    several.placement.cache_follows_layers = 1;
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        const size_t size = saved_state(names[i], &one, whole, 0);
        REQUIRE(size && size <= sizeof whole && saved_state(names[i], &several, split, 0) == size);
        CHECK(!memcmp(whole, split, size));
        CHECK(saved_state(names[i], &several, split, size) == size && !memcmp(whole, split, size));
    }
}

static int estimate(const tiny_file *file, const infer_options *options, infer_layout *layout) {
    infer_gguf *gguf = infer_gguf_open_memory(file->data, file->size, NULL, NULL);
    const int ok = infer_estimate(gguf, options, layout, NULL);
    infer_gguf_free(gguf);
    return ok;
}

static int skip_batch(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    (void)runner, (void)batch, (void)outputs, (void)err;
    return 1;
}

/* Takes a sequence to its greatest length, in turns whose first three quarters are a prompt. */
static void fill_context(infer_context *context, uint32_t turn_length) {
    static const int32_t tokens[1 << 13];
    infer__engine *engine = &context->engine;
    infer__cache *cache = &engine->cache;
    if (engine->plan->pooling) {
        CHECK(infer__sequence_make_room(cache, infer__cache_open(cache, 0, NULL), cache->max_length, NULL));
        return;
    }
    for (uint32_t at = 0, count; at < cache->max_length; at += count) {
        count = at % turn_length ? 1 : INFER__MIN(turn_length * 3 / 4, cache->max_length - at);
        CHECK(infer__engine_read(engine, 0, tokens, count, 1, 0, NULL));
    }
}

static int is_near(const char *what, uint64_t estimated, uint64_t found) {
    if (fabs((double)estimated - (double)found) <= 0.05 * (double)found) return 1;
    printf("    %s: %llu for %llu\n", what, (unsigned long long)estimated, (unsigned long long)found);
    return 0;
}

static int estimate_holds(infer_model *model, infer_options options, uint32_t length, uint32_t turn_length) {
    const infer_context_options planned = {.max_length = length};
    infer_layout layout;
    infer_share sums[2]; /* the host and the GPUs */
    INFER__ZERO(sums);
    options.placement.context = &planned;
    infer_context *context = infer_context_new(model, &planned, NULL);
    if (!context || !infer_estimate(model->gguf, &options, &layout, NULL)) return 0;
    for (uint32_t i = 0; i < layout.share_count; i++) {
        infer_share *sum = &sums[i + 1 < layout.share_count];
        sum->model_bytes += layout.shares[i].model_bytes;
        sum->context_bytes += layout.shares[i].context_bytes + layout.shares[i].cache_bytes;
        sum->cache_bytes += layout.shares[i].cache_bytes;
    }
    context->engine.runner->run = skip_batch;
    fill_context(context, turn_length);
    const infer_stats stats = infer_context_stats(context);
    infer_context_free(context);
    return is_near("the model on the host", sums[0].model_bytes, model->info.host_bytes) &&
           is_near("the model on GPUs", sums[1].model_bytes, model->info.device_bytes) &&
           is_near("the context on the host", sums[0].context_bytes, stats.host_bytes) &&
           is_near("the context on GPUs", sums[1].context_bytes, stats.device_bytes) &&
           is_near("the cache", sums[0].cache_bytes + sums[1].cache_bytes, stats.cache_bytes);
}

static void check_estimates(const char *name, infer_options options) {
    const uint32_t lengths[] = {100, 600, 2000, 4096, 8192};
    char path[64];
    snprintf(path, sizeof path, "tests/fixtures/%s.gguf", name);
    infer_model *model = infer_load(path, &options, NULL);
    REQUIRE(model);
    for (size_t i = 0; i < INFER__COUNT(lengths); i++) {
        uint32_t length = lengths[i];
        if (!infer__check_max_length(&model->plan, length, NULL)) length = model->plan.context_length;
        if (!CHECK(estimate_holds(model, options, length, length) &&
                   estimate_holds(model, options, length, length / 3)))
            printf("    %s on %s at %u tokens\n", name, options.device, length);
    }
    infer_model_free(model);
}

/* Loading on a software GPU is slow, so each fixture is tried there only if INFER_TEST_THOROUGH is set. */
static void estimates_are_within_five_percent(void) {
    infer_options ways[] = {split_options("cpu", 0, 0), split_options("vulkan0", 0, 0), split_options("vulkan0", 3, 0),
                            split_options("vulkan0,vulkan0", 3, 0)};
    ways[2].placement.cache_follows_layers = 1;
    ways[3].placement.stream_rows = 8;
    for (size_t way = 0; way < INFER__COUNT(ways); way++) {
        for (size_t i = 0; i < FIXTURE_COUNT; i++) {
            if (!way || i == 3 * (way - 1) || getenv("INFER_TEST_THOROUGH"))
                check_estimates(fixture_names[i], ways[way]);
        }
    }
}

/* Over more pages than one slab lends. The estimate counts those slabs. */
static void a_long_quantised_cache_visits_the_gpu(void) {
    enum { LENGTH = 1100 };
    static int32_t tokens[LENGTH];
    tiny_spec spec = tiny_default("llama");
    spec.layers = 3;
    spec.width = spec.ffn = spec.head_size = 32;
    tiny_file file = tiny_build(&spec);
    const infer_context_options planned = {
        .max_length = LENGTH, .batch_rows = 128, .key_type = INFER_CACHE_Q8_0, .value_type = INFER_CACHE_Q8_0};
    float *logits[2];
    uint64_t estimated = 0, found[2];
    for (size_t i = 0; i < LENGTH; i++) tokens[i] = (int32_t)(i * i % 251);
    for (int visits = 0; visits < 2; visits++) {
        infer_options options = visiting_options(visits ? 20 : 129);
        infer_layout layout;
        options.placement.context = &planned;
        infer_model *model = infer_load_memory(file.data, file.size, &options, NULL);
        infer_context *context = infer_context_new(model, &planned, NULL);
        REQUIRE(context && estimate(&file, &options, &layout));
        CHECK(infer__engine_read(&context->engine, 0, tokens, LENGTH - 30, 1, 0, NULL));
        logits[visits] = tiny_eval(context, 0, tokens + LENGTH - 30, 30);
        estimated = layout.shares->context_bytes + layout.shares->cache_bytes;
        found[visits] = infer_context_stats(context).device_bytes;
        infer_context_free(context);
        infer_model_free(model);
    }
    CHECK(tiny_divergence(logits[0], logits[1], 30, spec.vocabulary) < 1e-3);
    CHECK(found[1] > found[0] && is_near("the context on the GPU", estimated, found[1]));
    free(logits[0]);
    free(logits[1]);
    tiny_free(&file);
}

static void estimates_hold_for_long_windows(void) {
    infer_value window = {.key = "gemma3.attention.sliding_window", .type = INFER_VALUE_U32};
    infer_options options = split_options("cpu", 0, 0);
    options.overrides = &window;
    options.override_count = 1;
    for (window.integer = 128; window.integer <= 4096; window.integer *= 2) check_estimates("gemma3", options);
}

static uint64_t share_bytes(const infer_share *share) {
    return share->model_bytes + share->context_bytes + share->cache_bytes;
}

/* Each time, the GPU has a byte less than the placement before took. */
static void less_memory_moves_experts_and_then_layers(void) {
    infer_gguf *gguf = infer_gguf_open("tests/fixtures/qwen3moe.gguf", NULL, NULL);
    infer_options options = split_options("vulkan0", 0, 0);
    infer_layout layout, whole;
    infer_error err;
    options.placement.headroom_bytes = 1000;
    REQUIRE(infer_estimate(gguf, &options, &whole, &err));
    CHECK(whole.cpu_expert_layers == 0 && whole.shares[1].weight_bytes == 0);
    int has_moved_only_experts = 0;
    for (layout = whole;;) {
        const infer_layout before = layout;
        options.gpu_limits.memory_bytes = share_bytes(before.shares) + 1000 - 1;
        if (!infer_estimate(gguf, &options, &layout, &err)) {
            CHECK(before.gpu_layers == 1 && err.code == INFER_ERROR_OUT_OF_MEMORY);
            break;
        }
        REQUIRE(share_bytes(layout.shares) < share_bytes(before.shares));
        CHECK(layout.gpu_layers == whole.gpu_layers || layout.cpu_expert_layers == whole.gpu_layers - 1);
        has_moved_only_experts |= layout.cpu_expert_layers && layout.gpu_layers == whole.gpu_layers;
    }
    CHECK(has_moved_only_experts);
    infer_gguf_free(gguf);
}

/* The cache would take most of the GPU, which stands in for one that is worth streaming to. */
static void a_crowded_gpu_gives_up_the_cache_before_the_streams(void) {
    static infer__placement placement;
    const infer_context_options planned = {.max_length = 1 << 19, .batch_rows = 32};
    tiny_spec spec = tiny_default("llama");
    spec.layers = 8;
    tiny_file file = tiny_build(&spec);
    infer_options options = split_options("vulkan0", 0, 0);
    infer_model *model = tiny_load(&file, "cpu", NULL);
    infer_layout whole;
    options.placement.context = &planned;
    REQUIRE(model && estimate(&file, &options, &whole));
    REQUIRE(infer__find_sites(&placement, &model->heap, &model->plan, &options, NULL));
    placement.sites->streams_well = 1;
    placement.sites->room = share_bytes(whole.shares) / 2;
    CHECK(infer__fit(&placement, &model->heap, &model->plan, &options, NULL));
    CHECK(placement.cache_follows_layers && placement.stream_rows && placement.gpu_layers > 1);
    infer__leave_sites(&placement, &model->heap);
    infer_model_free(model);
    tiny_free(&file);
}

static void shares_divide_the_layers(void) {
    tiny_spec spec = tiny_default("llama");
    spec.layers = 8;
    tiny_file file = tiny_build(&spec);
    infer_options options = split_options("vulkan0,vulkan0", 0, 0);
    infer_layout layout;
    options.placement.shares[0] = 3;
    options.placement.shares[1] = 1;
    CHECK(estimate(&file, &options, &layout) && layout.shares[0].layers == 6 && layout.shares[1].layers == 3);
    options.placement.shares[1] = -1;
    CHECK(!estimate(&file, &options, &layout));
    options = split_options("cpu,", 0, 0);
    CHECK(!estimate(&file, &options, &layout));
    tiny_free(&file);
}

static void steps_that_a_gpu_cannot_run_go_to_the_cpu(void) {
    tiny_spec spec = tiny_default("llama");
    spec.rope_dimensions = 20;
    gpu_case test = gpu_case_new(&spec, 2);
    infer_options options = split_options("vulkan0", 0, 0);
    options.gpu_limits.tier = INFER_TIER_FLOAT;
    options.host.log = NULL; /* it warns */
    infer_model *model = infer_load_memory(test.file.data, test.file.size, &options, NULL);
    infer_context *context = model ? gpu_context(model, 8, INFER_CACHE_F16) : NULL;
    REQUIRE(context && model->info.device_bytes > test.file.size / 2);
    gpu_expect(&test, context, 2, 0.005);
    infer_context_free(context);
    infer_model_free(model);
    gpu_case_free(&test);
}

/* ---- A memory limit ---- */

enum { CONVERSATIONS = 50, TURNS = 4, TURN_TOKENS = 20, TALKERS = 3, REPLY_TOKENS = 12 };

static struct {
    infer__mutex mutex;
    size_t live_bytes, peak_bytes;
    fixture loaded;
    infer_context *contexts[CONVERSATIONS];
    double errors[CONVERSATIONS];
} talk;

static void *watched_allocate(void *user, size_t size) {
    (void)user;
    infer__mutex_lock(&talk.mutex);
    talk.live_bytes += size;
    talk.peak_bytes = INFER__MAX(talk.peak_bytes, talk.live_bytes);
    infer__mutex_unlock(&talk.mutex);
    return malloc(size);
}

static void watched_release(void *user, void *memory, size_t size) {
    (void)user;
    infer__mutex_lock(&talk.mutex);
    talk.live_bytes -= size;
    infer__mutex_unlock(&talk.mutex);
    free(memory);
}

static void take_turn(void *user, uint32_t index, uint32_t thread) {
    (void)user, (void)thread;
    infer_context *context = talk.contexts[index];
    const uint32_t first = infer_sequence_length(context, 0);
    infer_row rows[TURN_TOKENS];
    for (uint32_t i = 0; i < TURN_TOKENS; i++)
        rows[i] =
            (infer_row){0, talk.loaded.tokens[first + i], i + 1 < TURN_TOKENS ? INFER_WANT_NOTHING : INFER_WANT_LOGITS};
    infer_eval(context, rows, TURN_TOKENS, NULL);
    if (index % 7 == 0) infer_model_trim(talk.loaded.model, 0);
    const double error = fixture_error(&talk.loaded, first + TURN_TOKENS - 1, infer_logits(context, 0, NULL));
    talk.errors[index] = fmax(talk.errors[index], error);
}

/* Leaves the most that was ever allocated in `talk`, and returns what is with every cache and workspace gone. */
static uint64_t hold_conversations(const char *name, const char *device, uint64_t limit) {
    const infer_context_options small = {.batch_rows = 16};
    infer_options options = split_options(device, 0, 0);
    infer__heap heap;
    options.host = (infer_host){.allocate = watched_allocate, .release = watched_release};
    options.memory_limit = limit;
    talk.peak_bytes = 0;
    if (!CHECK(fixture_load(&talk.loaded, name, &options))) return 0;
    for (size_t i = 0; i < CONVERSATIONS; i++)
        CHECK(talk.contexts[i] = infer_context_new(talk.loaded.model, &small, NULL));
    infer__heap_init(&heap, NULL, "test");
    infer__pool *pool = infer__pool_new(&heap, TALKERS, NULL);
    for (int turn = 0; turn < TURNS; turn++) infer__pool_run(pool, take_turn, NULL, CONVERSATIONS);
    infer__pool_free(pool);
    const uint64_t least = infer_model_trim(talk.loaded.model, 0);
    for (size_t i = 0; i < CONVERSATIONS; i++) {
        CHECK(talk.errors[i] < 6e-3 && infer_sequence_length(talk.contexts[i], 0) == TURNS * TURN_TOKENS);
        infer_context_free(talk.contexts[i]);
    }
    infer_model_free(talk.loaded.model);
    CHECK(talk.live_bytes == 0);
    return least;
}

static void fifty_conversations_keep_to_one_limit(void) {
    const char *const cases[][2] = {{"qwen35", "cpu"}, {"gemma3", "cpu,cpu"}};
    infer__mutex_init(&talk.mutex);
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        const uint64_t least = hold_conversations(cases[i][0], cases[i][1], UINT64_MAX);
        const uint64_t limit = least + (talk.peak_bytes - least) / 4;
        hold_conversations(cases[i][0], cases[i][1], limit);
        CHECK(talk.peak_bytes <= limit);
    }
}

/* Trims after the prompt and after each token, while outputs wait to be chosen from. */
static void write_reply(const infer_model *model, infer_context_options options, int trims, int32_t *tokens) {
    options.sampling = (infer_sampling){.seed = 1, .max_tokens = REPLY_TOKENS, .ignore_end = 1};
    infer_context *context = infer_context_new(model, &options, NULL);
    REQUIRE(infer_set_prompt(context, "abc abc abc abc", NULL));
    const infer_reply *reply = infer_context_reply(context);
    do {
        if (reply->tokens) tokens[reply->tokens - 1] = reply->last.token;
        if (trims) infer_model_trim(model, 0);
    } while (infer_next(context, NULL));
    CHECK(reply->tokens == REPLY_TOKENS);
    infer_context_free(context);
}

static void a_reply_outlasts_its_workspace(void) {
    infer_options options = split_options("reference", 0, 0);
    options.memory_limit = UINT64_MAX;
    infer_model *model = infer_load("tests/fixtures/qwen35.gguf", &options, NULL);
    const infer_context_options ways[] = {{0}, {.draft_from_context = 1}, {.draft_model = model}, {.nonblocking = 1}};
    int32_t expected[REPLY_TOKENS] = {0};
    write_reply(model, ways[0], 0, expected);
    for (size_t i = 0; i < INFER__COUNT(ways); i++) {
        int32_t found[REPLY_TOKENS] = {0};
        write_reply(model, ways[i], 1, found);
        CHECK(!memcmp(expected, found, sizeof found));
    }
    infer_model_free(model);
}

static void trimming_frees_all_that_a_context_has_on_a_gpu(void) {
    tiny_spec spec = tiny_default("llama");
    gpu_case test = gpu_case_new(&spec, 2);
    infer_options options = split_options("vulkan0", 0, 0);
    options.gpu_limits.tier = INFER_TIER_FLOAT;
    options.memory_limit = 100 << 20;
    infer_model *model = infer_load_memory(test.file.data, test.file.size, &options, NULL);
    infer_context *context = model ? gpu_context(model, 8, INFER_CACHE_F16) : NULL;
    REQUIRE(context);
    gpu_expect(&test, context, 1, 0.005);
    const uint64_t used = infer_model_trim(model, UINT64_MAX), on_gpu = infer_context_stats(context).device_bytes;
    CHECK(on_gpu && infer_model_trim(model, 0) < used - on_gpu && infer_context_stats(context).device_bytes == 0);
    gpu_expect(&test, context, 1, 0.005);
    infer_sequence_truncate(context, 0, 0);
    infer_context_trim(context);
    CHECK(infer_context_stats(context).cache_bytes == 0);
    infer_context_free(context);
    infer_model_free(model);
    infer_error err;
    options.memory_limit = 1 << 20;
    CHECK(!infer_load_memory(test.file.data, test.file.size, &options, &err) && strstr(err.message, "memory limit"));
    gpu_case_free(&test);
}

/* The least limit under which the fit puts this many layers on the GPU. */
static uint64_t least_limit_for(infer_gguf *gguf, infer_options options, uint32_t gpu_layers) {
    uint64_t low = 1, high = 1 << 28;
    while (low + 4096 < high) {
        infer_layout layout;
        options.memory_limit = (low + high) / 2;
        const int is_enough = infer_estimate(gguf, &options, &layout, NULL) && layout.gpu_layers >= gpu_layers;
        *(is_enough ? &high : &low) = options.memory_limit;
    }
    return high;
}

/* The larger model needs more for its staging than for a context. */
static void a_limit_that_only_just_fits_is_enough(void) {
    static const uint32_t widths[] = {64, 4096};
    for (size_t i = 0; i < INFER__COUNT(widths); i++) {
        tiny_spec spec = tiny_default("llama");
        spec.ffn = widths[i];
        tiny_file file = tiny_build(&spec);
        infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
        const infer_context_options small = {.max_length = 32, .batch_rows = 4};
        infer_options options = split_options("vulkan0", 0, 0);
        options.placement.context = &small;
        for (uint32_t layers = spec.layers; layers <= spec.layers + 1; layers++) {
            infer_error err;
            options.memory_limit = least_limit_for(gguf, options, layers);
            infer_model *model = infer_load_memory(file.data, file.size, &options, &err);
            infer_context *context = model ? infer_context_new(model, &small, &err) : NULL;
            check_that(context && infer_prompt(context, "abc", &err), err.message, __FILE__, __LINE__);
            infer_context_free(context);
            infer_model_free(model);
        }
        infer_gguf_free(gguf);
        tiny_free(&file);
    }
}

static void any_allocation_may_fail(void) {
    infer_options options = split_options("cpu,cpu", 3, 1);
    options.memory_limit = UINT64_MAX;
    const infer_context_options small = {.batch_rows = 4};
    const infer_row row = {0, 1, INFER_WANT_LOGITS};
    counted_host counts;
    infer_error err = {INFER_ERROR_OUT_OF_MEMORY, ""};
    for (size_t fail_at = 1; err.code; fail_at++) {
        REQUIRE(err.code == INFER_ERROR_OUT_OF_MEMORY);
        options.host = counted_host_failing_at(&counts, fail_at);
        infer_model *model = infer_load("tests/fixtures/qwen35moe.gguf", &options, &err);
        infer_context *context = model ? infer_context_new(model, &small, &err) : NULL;
        if (context) infer_eval(context, &row, 1, &err);
        infer_context_free(context);
        infer_model_free(model);
        REQUIRE(counts.live_bytes == 0);
        if (!err.code && counts.calls >= fail_at) err.code = INFER_ERROR_OUT_OF_MEMORY; /* it did without */
    }
}

int main(void) {
    infer__mutex_init(&gpu_state.mutex);
    RUN(every_split_gives_the_unsplit_results);
    RUN(ranges_of_layers_make_up_the_model);
    RUN(gpus_and_the_cpu_share_a_model);
    RUN(a_cache_on_the_host_visits_the_gpu);
    RUN(a_long_quantised_cache_visits_the_gpu);
    RUN(only_the_experts_in_use_are_streamed);
    RUN(adapters_work_on_streamed_weights);
    RUN(states_pass_between_placements);
    RUN(estimates_are_within_five_percent);
    RUN(estimates_hold_for_long_windows);
    RUN(less_memory_moves_experts_and_then_layers);
    RUN(a_crowded_gpu_gives_up_the_cache_before_the_streams);
    RUN(shares_divide_the_layers);
    RUN(steps_that_a_gpu_cannot_run_go_to_the_cpu);
    RUN(fifty_conversations_keep_to_one_limit);
    RUN(a_limit_that_only_just_fits_is_enough);
    RUN(a_reply_outlasts_its_workspace);
    RUN(trimming_frees_all_that_a_context_has_on_a_gpu);
    RUN(any_allocation_may_fail);
    return check_summary();
}
