/* Loading on a thread of its own. A driver takes long to open and to free, so a cancelled wait does not wait for it. */
#ifndef INFER_NO_STDIO

typedef struct infer__load_state {
    float fraction;
    int is_cancelled;
} infer__load_state;

struct infer_loader {
    infer__heap heap;
    char *path;
    infer_options options;
    infer__pool *pool;
    infer__mutex mutex; /* for the state */
    infer__load_state state;
    /* The thread's, until the load has ended. */
    infer_model *model;
    infer_error failure;
};

static infer__load_state infer__loader_state(infer_loader *loader) {
    infer__mutex_lock(&loader->mutex);
    const infer__load_state state = loader->state;
    infer__mutex_unlock(&loader->mutex);
    return state;
}

static int infer__loader_progress(void *user, float fraction) {
    infer_loader *loader = (infer_loader *)user;
    infer__mutex_lock(&loader->mutex);
    loader->state.fraction = fraction;
    const int is_cancelled = loader->state.is_cancelled;
    infer__mutex_unlock(&loader->mutex);
    return !is_cancelled && infer__report_progress(&loader->options, fraction, NULL);
}

static void infer__loader_task(void *user, uint32_t index, uint32_t thread) {
    infer_loader *loader = (infer_loader *)user;
    infer_options options = loader->options;
    (void)index;
    (void)thread;
    options.progress = infer__loader_progress;
    options.user = loader;
    loader->model = infer_load(loader->path, &options, &loader->failure);
}

INFER_API infer_loader *infer_loader_new(const char *path, const infer_options *given, infer_error *err) {
    if (!infer__is_given(path, "path", err)) return NULL;
    infer_options options = infer__complete_options(given);
    infer_loader *loader = (infer_loader *)infer__handle_new(&options.host, sizeof(infer_loader), "loader", err);
    if (!loader) return NULL;
    infer__mutex_init(&loader->mutex);
    loader->options = options;
    loader->path = INFER__NEW(&loader->heap, char, strlen(path) + 1, "path", err);
    options.workers.run = NULL; /* a job system would hold the caller until the end */
    if (loader->path) loader->pool = infer__pool_new_for(&loader->heap, 2, &options.workers, err);
    if (!loader->pool) {
        infer_loader_free(loader);
        return NULL;
    }
    memcpy(loader->path, path, strlen(path) + 1);
    infer__pool_start(loader->pool, infer__loader_task, loader, 1);
    return loader;
}

INFER_API infer_model *infer_loader_wait(infer_loader *loader, double seconds, float *fraction, infer_error *err) {
    if (!infer__is_given(loader, "loader", err)) return NULL;
    const double deadline = infer__seconds() + seconds;
    infer__load_state state;
    int has_ended;
    do { /* a millisecond at a time, so as to notice a cancel */
        has_ended = infer__pool_finish_by(loader->pool, fmin(deadline, infer__seconds() + 1e-3));
        state = infer__loader_state(loader);
    } while (!has_ended && !state.is_cancelled && infer__seconds() < deadline);
    if (fraction) *fraction = state.fraction;
    if (state.is_cancelled) infer__fail(err, INFER_ERROR_CANCELLED, "loading was cancelled");
    if (state.is_cancelled || !has_ended) return NULL;

    infer_model *model = loader->model;
    loader->model = NULL;
    if (err) *err = loader->failure;
    if (model) infer__fail(&loader->failure, INFER_ERROR_ARGUMENT, "the loader has given its model already");
    return model;
}

INFER_API void infer_loader_cancel(infer_loader *loader) {
    if (!loader) return;
    infer__mutex_lock(&loader->mutex);
    loader->state.is_cancelled = 1;
    infer__mutex_unlock(&loader->mutex);
}

INFER_API void infer_loader_free(infer_loader *loader) {
    if (!loader) return;
    infer_loader_cancel(loader);
    infer__pool_free(loader->pool);
    infer_model_free(loader->model);
    infer__mutex_destroy(&loader->mutex);
    infer__release(&loader->heap, loader->path);
    infer__handle_free(loader);
}

#endif
