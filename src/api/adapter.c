/* Loading adapters, and giving them to a context. */

/* Takes over `gguf`, which is NULL if it failed to open. */
static infer_adapter *infer__adapter_new(const infer_model *model, infer_gguf *gguf, infer_error *err) {
    if (!gguf) return NULL;
    infer_adapter *adapter =
        (infer_adapter *)infer__handle_new(&model->heap.host, sizeof(infer_adapter), "adapter", err);
    if (!adapter) {
        infer_gguf_free(gguf);
        return NULL;
    }
    adapter->gguf = gguf;
    adapter->base = model->gguf;
    if (infer__read_adapter(adapter, &model->plan, err)) return adapter;
    infer_adapter_free(adapter);
    return NULL;
}

#ifndef INFER_NO_STDIO
INFER_API infer_adapter *infer_adapter_load(const infer_model *model, const char *path, infer_error *err) {
    if (!infer__is_given(model, "model", err)) return NULL;
    return infer__adapter_new(model, infer_gguf_open(path, &model->heap.host, err), err);
}
#endif

INFER_API infer_adapter *infer_adapter_load_memory(const infer_model *model, const void *data, size_t size,
                                                   infer_error *err) {
    if (!infer__is_given(model, "model", err)) return NULL;
    return infer__adapter_new(model, infer_gguf_open_memory(data, size, &model->heap.host, err), err);
}

INFER_API void infer_adapter_free(infer_adapter *adapter) {
    if (!adapter) return;
    infer_gguf_free(adapter->gguf);
    infer__release(&adapter->heap, adapter->loras);
    infer__release(&adapter->heap, (void *)adapter->directions);
    infer__handle_free(adapter);
}

static int infer__check_adapter_use(const infer_model *model, const infer_adapter_use *use, infer_error *err) {
    if (!infer__is_given(use->adapter, "adapter", err)) return 0;
    if (use->adapter->base != model->gguf) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the adapter was loaded for another model");
    }
    if (!(fabsf(use->scale) <= 1e6f)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "an adapter's scale is within a million of 0, not %g",
                           use->scale);
    }
    if (use->first_layer >= model->plan.layer_count || (use->last_layer && use->last_layer < use->first_layer)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the range from %u to %u has none of the model's %u layers",
                           use->first_layer, use->last_layer, model->plan.layer_count);
    }
    return 1;
}

/* The new engine takes over the old one's sequences, without their pages, and its place. Streams see from the call
 * number that their outputs are gone. */
static void infer__replace_engine(infer__engine *engine, infer__engine *fresh) {
    infer__cache *cache = &engine->cache;
    infer__engine_settle(engine);
    for (uint32_t id = 0; id < cache->sequence_capacity; id++) {
        if (infer__cache_find(cache, id)) infer__sequence_rewind(cache, &cache->sequences[id], 0);
    }
    fresh->call_number = engine->call_number + 1;
    fresh->cache.max_bytes = cache->max_bytes;
    fresh->cache.sequences = cache->sequences;
    fresh->cache.sequence_capacity = cache->sequence_capacity;
    cache->sequences = NULL;
    cache->sequence_capacity = 0;
    infer__engine_release(engine);
    *engine = *fresh;
}

/* Takes over `adapted` if it succeeds. NULL is the plain model. */
static int infer__context_adapt(infer_context *context, infer__adapted *adapted, infer_error *err) {
    const infer_model *model = context->model;
    infer__engine fresh;
    INFER__ZERO(fresh);
    if (!infer__engine_init(&fresh, &context->heap, adapted ? &adapted->plan : &model->plan,
                            adapted ? adapted->backend : model->backend, &context->options, model->info.threads, err)) {
        infer__engine_release(&fresh);
        return 0;
    }
    infer__replace_engine(&context->engine, &fresh);
    infer__adapted_free(context->adapted, &context->heap);
    context->adapted = adapted;
    return 1;
}

INFER_API int infer_set_adapters(infer_context *context, const infer_adapter_use *uses, size_t count,
                                 infer_error *err) {
    if (!infer__is_given(context, "context", err) || (count && !infer__is_given(uses, "list of adapters", err)))
        return 0;
    const infer_model *model = context->model;
    int has_effect = 0;
    for (size_t i = 0; i < count; i++) {
        if (!infer__check_adapter_use(model, &uses[i], err)) return 0;
        has_effect |= uses[i].scale != 0;
    }
    if (!has_effect) return infer__context_adapt(context, NULL, err);
    infer__adapted *adapted = INFER__NEW(&context->heap, infer__adapted, 1, "adapters", err);
    if (adapted && infer__adapt_plan(adapted, &context->heap, &model->plan, uses, count, err)) {
        adapted->backend = model->backend->derive(model->backend, &context->heap, &adapted->plan, err);
        if (adapted->backend && infer__context_adapt(context, adapted, err)) return 1;
    }
    infer__adapted_free(adapted, &context->heap);
    return 0;
}
