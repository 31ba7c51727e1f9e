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

#include "fit_cases.h"
#include "memory_limit_cases.h"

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
    RUN(state_that_shrank_loads_from_its_whole_buffer);
    RUN(trimming_frees_all_that_a_context_has_on_a_gpu);
    RUN(any_allocation_may_fail);
    return check_summary();
}
