/* Estimates, trimming, and running a range of layers. */

INFER_API int infer_eval_hidden(infer_context *context, const infer_row *rows, size_t count, const float *in,
                                float *out, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return 0;
    infer__engine *engine = &context->engine;
    infer__hidden *hidden = &engine->hidden;
    if (!INFER__RESERVE(engine->heap, hidden->places, hidden->place_capacity, engine->limits.max_rows, "batch", err))
        return 0;
    hidden->inputs = context->model->placement.inputs;
    hidden->outputs = context->model->placement.outputs;
    hidden->in = hidden->inputs ? in : NULL;
    hidden->out = hidden->outputs ? out : NULL;
    const int ok = infer_eval(context, rows, count, err);
    hidden->in = hidden->out = NULL;
    return ok;
}

INFER_API void infer_context_trim(infer_context *context) {
    if (!context) return;
    infer__engine_settle(&context->engine);
    infer__cache *const caches[] = {&context->engine.cache, &context->draft_engine.cache};
    for (size_t i = 0; i < INFER__COUNT(caches) && caches[i]->runner; i++) {
        infer__cache_hold(caches[i]);
        for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) infer__free_idle_slabs(caches[i], (infer__page_kind)kind);
        infer__cache_let_go(caches[i]);
    }
}

INFER_API uint64_t infer_model_trim(const infer_model *model, uint64_t bytes) {
    infer__limit *limit = model ? infer__limit_of(&model->heap) : NULL;
    if (!limit) return 0;
    infer__limit_charge(limit, 0, bytes);
    return infer__limit_refund(limit, 0);
}

/* Stands in for a back end, so that an engine can be made and measured. */
static void infer__keep_runner(infer__runner *runner) {
    (void)runner;
}

typedef struct infer__idle_backend {
    infer__backend base;
    infer__runner runner;
} infer__idle_backend;

static infer__runner *infer__idle_runner(infer__backend *backend, infer__heap *heap,
                                         const infer__runner_options *options, infer_error *err) {
    (void)heap, (void)options, (void)err;
    return &((infer__idle_backend *)backend)->runner;
}

/* What a context takes on the host beside its parts' runners. */
static int infer__measure_context(const infer__split_plan *split, const infer_options *options, uint64_t *bytes,
                                  infer_error *err) {
    const infer_context_options context = infer__planned_context(split, options);
    infer__idle_backend idle;
    infer__engine engine;
    infer__heap heap;
    INFER__ZERO(idle);
    INFER__ZERO(engine);
    idle.base.new_runner = infer__idle_runner;
    idle.runner.destroy = infer__keep_runner;
    infer__heap_init(&heap, &options->host, "estimate");
    const int ok = infer__engine_init(&engine, &heap, split->plan, &idle.base, &context, options->threads, err);
    const uint64_t row_floats = infer__slots_width(split->plan, split->carried);
    *bytes += sizeof(infer_context) + heap.host_bytes + row_floats * engine.limits.max_rows * sizeof(float);
    *bytes += ((uint64_t)context.max_length + INFER__FIRST_TOKENS) * 7; /* its tokens and pages, in lists that double */
    infer__engine_release(&engine);
    return ok;
}

static void infer__add_footprint(infer_share *share, const infer__footprint *footprint, int on_gpu) {
    share->model_bytes += footprint->model_bytes[on_gpu];
    share->context_bytes += footprint->context_bytes[on_gpu];
    share->cache_bytes += footprint->cache_bytes[on_gpu];
}

static int infer__estimate_model(infer_model *model, const infer_options *options, infer_layout *layout,
                                 infer_error *err) {
    const uint64_t planned = infer__model_host_bytes(model);
    infer__split_plan *split = infer__choose_split(&model->placement, &model->heap, &model->plan, options, err);
    infer_share *host = NULL;
    int ok = split != NULL;
    if (ok) {
        infer__describe_split(split, options, layout);
        host = &layout->shares[layout->share_count - 1];
        host->model_bytes = planned + (infer__is_whole(split) ? 0 : split->host_bytes);
        ok = infer__measure_context(split, options, &host->context_bytes, err);
    }
    for (uint32_t site = 0; ok && site < split->part_count; site++) {
        infer__footprint footprint;
        ok = infer__measure_part(split, site, options, &footprint, err);
        infer__add_footprint(host, &footprint, 0);
        infer__add_footprint(&layout->shares[site], &footprint, 1);
    }
    infer__split_free((infer__backend *)split);
    infer__leave_sites(&model->placement, &model->heap);
    return ok;
}

INFER_API int infer_estimate(infer_gguf *gguf, const infer_options *given, infer_layout *layout, infer_error *err) {
    if (!infer__is_given(gguf, "file", err) || !infer__is_given(layout, "layout", err)) return 0;
    infer_options options = infer__complete_options(given);
    infer_model *model = infer__empty_model(gguf, &options, err);
    if (!model) return 0;
    infer_error failure;
    int ok = infer__plan_loaded(model, &options, err);
    while (ok && !infer__estimate_model(model, &options, layout, &failure))
        ok = infer__fall_back(&options, &failure, err);
    model->gguf = NULL;
    infer_model_free(model);
    return ok;
}
