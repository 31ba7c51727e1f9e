/* The library as a guest in a program: its allocations, callbacks and threads, on every device. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "tiny_model.h"

typedef struct host_state {
    counted_host counts;
    int fails_for_good;
    int progress_calls, cancel_at;
    float fraction;
    pthread_t thread;
} host_state;

static host_state *enter(void *user) {
    host_state *state = user;
    CHECK(pthread_equal(state->thread, pthread_self()));
    return state;
}

static void *watched_allocate(void *user, size_t size) {
    host_state *state = enter(user);
    void *memory = counted_allocate(&state->counts, size);
    if (!memory && state->fails_for_good) state->counts.fail_at++;
    return memory;
}

static void watched_release(void *user, void *memory, size_t size) {
    counted_release(&enter(user)->counts, memory, size);
}

static int watched_progress(void *user, float fraction) {
    host_state *state = enter(user);
    CHECK(fraction >= state->fraction && fraction <= 1);
    state->fraction = fraction;
    return ++state->progress_calls != state->cancel_at;
}

static tiny_file small_file(void) {
    tiny_spec spec = tiny_default("qwen3");
    spec.layers = 1;
    spec.width = spec.ffn = spec.head_size = 32;
    return tiny_build(&spec);
}

static infer_model *load(const tiny_file *file, const char *device, host_state *state, infer_error *err) {
    state->thread = pthread_self();
    const infer_options options = {.device = device,
                                   .threads = 2,
                                   .host = {.user = state, .allocate = watched_allocate, .release = watched_release},
                                   .progress = watched_progress,
                                   .user = state};
    return infer_load_memory(file->data, file->size, &options, err);
}

/* Reaches every place where a context allocates. */
static int use_model(const infer_model *model, infer_error *err) {
    const infer_context_options options = {.batch_rows = 2, .profile = 1, .sampling = {.seed = 1}};
    infer_row rows[6];
    for (uint32_t i = 0; i < 6; i++) rows[i] = (infer_row){i, 5, INFER_WANT_LOGITS};
    infer_context *context = infer_context_new(model, &options, err);
    int ok = context && infer_prompt(context, "ab", err) && infer_sequence_copy(context, 1, 0, err);
    if (ok && !infer_eval(context, rows, 6, err)) {
        ok = 0;
        CHECK(infer_sequence_length(context, 1) == 4 && infer_sequence_length(context, 2) == 0);
    }
    infer_context_free(context);
    return ok;
}

static void failing_loads_on(const char *device) {
    tiny_file file = small_file();
    for (int for_good = 0; for_good < 2; for_good++) {
        for (size_t fail_at = 1, allocations = 1; allocations >= fail_at; fail_at++) {
            host_state state = {.counts.fail_at = fail_at, .fails_for_good = for_good};
            infer_error err;
            infer_model *model = load(&file, device, &state, &err);
            CHECK(model ? !err.code : err.code == INFER_ERROR_OUT_OF_MEMORY);
            infer_model_free(model);
            CHECK(state.counts.live_bytes == 0);
            allocations = model ? state.counts.calls : fail_at + 1;
        }
    }
    tiny_free(&file);
}

static void each_allocation_may_fail_while_loading(void) {
    tiny_on_each_device(failing_loads_on);
}

static void failing_contexts_on(const char *device) {
    tiny_file file = small_file();
    host_state state = {0};
    infer_error err;
    infer_model *model = load(&file, device, &state, &err);
    REQUIRE(model && use_model(model, &err)); /* lets the model make what it keeps for all contexts */
    const size_t model_bytes = state.counts.live_bytes, before = state.counts.calls;
    REQUIRE(use_model(model, &err));
    const size_t allocations = state.counts.calls - before;
    for (size_t i = 0; i < 2 * allocations; i++) {
        state.fails_for_good = (int)(i % 2);
        state.counts.fail_at = state.counts.calls + 1 + i / 2;
        /* One failure is survived if a smaller slab will do. */
        CHECK(use_model(model, &err) ? !state.fails_for_good && !err.code : err.code == INFER_ERROR_OUT_OF_MEMORY);
        CHECK(state.counts.live_bytes == model_bytes);
    }
    infer_model_free(model);
    CHECK(state.counts.live_bytes == 0);
    tiny_free(&file);
}

static void each_allocation_may_fail_in_a_context(void) {
    tiny_on_each_device(failing_contexts_on);
}

static void token_allocations_on(const char *device) {
    tiny_file file = small_file();
    host_state state = {0};
    const infer_context_options options = {.sampling = {.seed = 1}, .draft_from_context = 1};
    infer_model *model = load(&file, device, &state, NULL);
    infer_context *context = infer_context_new(model, &options, NULL);
    REQUIRE(context && infer_prompt(context, "ab", NULL) && infer_next(context, NULL) && infer_next(context, NULL));
    int growths = 0;
    while (infer_sequence_length(context, 0) < 300) {
        const size_t allocations = state.counts.calls;
        const uint64_t cache_bytes = infer_context_stats(context).cache_bytes;
        const infer_row row = {0, TINY_BOS, INFER_WANT_TOKEN};
        infer_error err;
        REQUIRE(infer_next(context, &err) || (!err.code && infer_eval(context, &row, 1, NULL)));
        const int grew = infer_context_stats(context).cache_bytes > cache_bytes;
        CHECK(grew || state.counts.calls == allocations);
        growths += grew;
    }
    CHECK(growths == 1);
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_token_allocates_nothing_but_cache(void) {
    tiny_on_each_device(token_allocations_on);
}

static void cancelling_on(const char *device) {
    tiny_file file = small_file();
    infer_model *model = NULL;
    for (int cancel_at = 1; !model; cancel_at++) {
        host_state state = {.cancel_at = cancel_at};
        infer_error err;
        model = load(&file, device, &state, &err);
        if (model) CHECK(cancel_at > 2 && state.progress_calls < cancel_at && state.fraction == 1);
        infer_model_free(model);
        REQUIRE(state.counts.live_bytes == 0 && (model || err.code == INFER_ERROR_CANCELLED));
    }
    tiny_free(&file);
}

static void loading_may_be_cancelled_at_any_report(void) {
    tiny_on_each_device(cancelling_on);
}

enum { THREAD_TOKENS = 80 };

typedef struct reader {
    const infer_model *model;
    int32_t tokens[THREAD_TOKENS];
    uint32_t batch_rows;
    float *logits;
} reader;

static void *read_tokens(void *user) {
    reader *job = user;
    job->logits = tiny_logits(job->model, job->tokens, THREAD_TOKENS, job->batch_rows);
    return NULL;
}

static void two_threads_on(const char *device) {
    tiny_file file = small_file();
    infer_model *model = tiny_load(&file, device, NULL);
    reader readers[2] = {{.model = model, .batch_rows = 1}, {.model = model, .batch_rows = 9}};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        tiny_tokens(readers[i].tokens, THREAD_TOKENS, 300, (uint64_t)i);
        REQUIRE(!pthread_create(&threads[i], NULL, read_tokens, &readers[i]));
    }
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        float *together = readers[i].logits;
        read_tokens(&readers[i]);
        CHECK(together && readers[i].logits &&
              !memcmp((void *)together, (void *)readers[i].logits, sizeof(float) * THREAD_TOKENS * 300));
        free(together);
        free(readers[i].logits);
    }
    infer_model_free(model);
    tiny_free(&file);
}

static void two_contexts_on_two_threads_give_what_each_gives_alone(void) {
    tiny_on_each_device(two_threads_on);
}

/* One file of an archive, which gives a few bytes at a time and may fail. */
typedef struct archive {
    counted_host counts;
    tiny_file file;
    size_t at, fails_at;
    int open_files;
} archive;

static void *archive_open(void *user, const char *path, uint64_t *size) {
    archive *source = user;
    if (strcmp(path, "packed.gguf") != 0) return NULL;
    source->at = 0;
    source->open_files++;
    *size = source->file.size;
    return source;
}

static size_t archive_read(void *user, void *file, void *data, size_t size) {
    archive *source = file;
    CHECK(user == file);
    size = INFER__MIN(size, INFER__MIN(1000, source->fails_at - source->at));
    memcpy(data, source->file.data + source->at, size);
    source->at += size;
    return size;
}

static void archive_close(void *user, void *file) {
    CHECK(user == file);
    ((archive *)file)->open_files--;
}

static void a_model_loads_through_callbacks(void) {
    archive source = {.file = small_file(), .fails_at = 5000};
    infer_options options = {.device = "cpu", .host = counted_host_failing_at(&source.counts, 1)};
    options.host.files =
        (infer_files){.user = &source, .open = archive_open, .read = archive_read, .close = archive_close};
    infer_error err;
    CHECK(!infer_load("packed.gguf", &options, &err) && err.code == INFER_ERROR_OUT_OF_MEMORY);
    CHECK(!infer_load("packed.gguf", &options, &err) && err.code == INFER_ERROR_IO);
    CHECK(!infer_load("tests/fixtures/gpt2.gguf", &options, &err) && err.code == INFER_ERROR_IO);
    source.fails_at = SIZE_MAX;
    infer_model *model = infer_load("packed.gguf", &options, &err);
    CHECK(model && !memcmp(model->gguf->mapping.data, source.file.data, source.file.size));
    CHECK(model && infer_model_describe(model)->host_bytes > source.file.size);
    tiny_free(&source.file);
    CHECK(use_model(model, &err));
    infer_model_free(model);
    CHECK(!source.open_files && !source.counts.live_bytes);
    options.host.files.close = NULL;
    CHECK(!infer_load("packed.gguf", &options, &err) && err.code == INFER_ERROR_ARGUMENT);
}

static void an_unmapped_model_outlasts_its_file(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/infer-unmapped-%d.gguf", (int)getpid());
    tiny_file file = small_file();
    FILE *stream = fopen(path, "wbx");
    CHECK(stream && fwrite(file.data, file.size, 1, stream) && !fclose(stream));
    const infer_options options = {.device = "cpu", .host.files.unmapped = 1};
    infer_error err;
    infer_model *model = infer_load(path, &options, &err);
    stream = fopen(path, "wb");
    CHECK(stream && !fclose(stream) && !remove(path));
    CHECK(use_model(model, &err));
    infer_model_free(model);
    tiny_free(&file);
}

static void count_visit(void *user, uint32_t index, uint32_t thread) {
    ((uint32_t *)user)[index] += thread < 5;
}

static void the_pool_runs_each_index_once(void) {
    enum { JOBS = 500 };
    uint32_t visits[JOBS] = {0};
    infer__heap heap;
    infer__heap_init(&heap, NULL, "test");
    infer__pool *pool = infer__pool_new(&heap, 5, NULL);
    REQUIRE(pool);
    for (uint32_t count = 0; count <= JOBS; count++) {
        const double pause_end = infer__seconds() + (count % 100 ? 0 : 0.01); /* lets the workers fall asleep */
        while (infer__seconds() < pause_end) continue;
        infer__pool_run(pool, count_visit, visits, count);
    }
    for (uint32_t i = 0; i < JOBS; i++) CHECK(visits[i] == JOBS - i);
    infer__pool_free(pool);
    CHECK(heap.host_bytes == 0 && infer__core_count() >= 1);
}

int main(void) {
    RUN(each_allocation_may_fail_while_loading);
    RUN(each_allocation_may_fail_in_a_context);
    RUN(a_token_allocates_nothing_but_cache);
    RUN(loading_may_be_cancelled_at_any_report);
    RUN(two_contexts_on_two_threads_give_what_each_gives_alone);
    RUN(a_model_loads_through_callbacks);
    RUN(an_unmapped_model_outlasts_its_file);
    RUN(the_pool_runs_each_index_once);
    return check_summary();
}
