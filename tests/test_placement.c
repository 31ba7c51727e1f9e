/* Models split over several devices. Most cases split over several of the reference, where results must be exact. */
#include "gpu.h"

#include "fixtures.h"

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
    check_on_gpu("qwen35moe", split_options("vulkan0", 0, 9), INFER_TIER_FRAGMENT);
    check_on_gpu("gemma4-shared", split_options("vulkan0,vulkan0", 4, 0), INFER_TIER_FLOAT);
}

int main(void) {
    infer__mutex_init(&gpu_state.mutex);
    RUN(every_split_gives_the_unsplit_results);
    RUN(ranges_of_layers_make_up_the_model);
    RUN(gpus_and_the_cpu_share_a_model);
    return check_summary();
}
