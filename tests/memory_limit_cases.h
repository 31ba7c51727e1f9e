/* A limit on all that a model and its contexts allocate. Part of test_placement.c, after fit_cases.h. */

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

/* Another thread may trim between the call that asks for the size and the call that saves. */
static void state_that_shrank_loads_from_its_whole_buffer(void) {
    infer_options options = split_options("reference", 0, 0);
    options.memory_limit = UINT64_MAX;
    fixture loaded;
    REQUIRE(fixture_load(&loaded, "qwen35", &options));
    infer_context *saved = infer_context_new(loaded.model, NULL, NULL);
    infer_context *resumed = infer_context_new(loaded.model, NULL, NULL);
    free(tiny_eval(saved, 0, loaded.tokens, 70));
    const size_t capacity = infer_state_save(saved, NULL, 0, NULL);
    char *state = memset(malloc(capacity + 1), 0xff, capacity);
    infer_model_trim(loaded.model, 0);
    const size_t size = infer_state_save(saved, state, capacity, NULL);
    CHECK(size && size < capacity && infer_state_load(resumed, state, capacity, NULL));
    float *logits = tiny_eval(resumed, 0, loaded.tokens + 70, 1);
    CHECK(fixture_error(&loaded, 70, logits) < 1e-3);
    free(logits);
    free(state);
    infer_context_free(resumed);
    infer_context_free(saved);
    infer_model_free(loaded.model);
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
static uint64_t least_limit_for(const tiny_file *file, infer_options options, uint32_t gpu_layers) {
    uint64_t low = 1, high = 1 << 28;
    while (low + 4096 < high) {
        infer_layout layout;
        options.memory_limit = (low + high) / 2;
        const int is_enough = estimate(file, &options, &layout) && layout.gpu_layers >= gpu_layers;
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
        const infer_context_options small = {.max_length = 32, .batch_rows = 4};
        infer_options options = split_options("vulkan0", 0, 0);
        options.placement.context = &small;
        for (uint32_t layers = spec.layers; layers <= spec.layers + 1; layers++) {
            infer_error err;
            options.memory_limit = least_limit_for(&file, options, layers);
            infer_model *model = infer_load_memory(file.data, file.size, &options, &err);
            infer_context *context = model ? infer_context_new(model, &small, &err) : NULL;
            check_that(context && infer_prompt(context, "abc", &err), err.message, __FILE__, __LINE__);
            infer_context_free(context);
            infer_model_free(model);
        }
        tiny_free(&file);
    }
}
