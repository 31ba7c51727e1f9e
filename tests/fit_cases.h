/* Estimates, and the placements that are fitted by them. Part of test_placement.c. */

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
