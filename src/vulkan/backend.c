/* Puts a plan on a GPU. */

/* The back end can then take the same plan again. */
static void infer__vk_drop_weights(infer__vk_backend *backend) {
    infer__heap *heap = backend->weights.heap;
    infer__vk_free_uploader(backend->weights.streamer);
    infer__vk_free_weights(infer__vk_device_of(backend), &backend->weights);
    INFER__ZERO(backend->weights);
    backend->weights.heap = heap;
}

static void infer__vk_free_backend(infer__backend *base) {
    infer__vk_backend *backend = (infer__vk_backend *)base;
    infer__vk_drop_weights(backend);
    if (!backend->parent) {
        infer__vk_free_pipelines(&backend->device);
        infer__vk_close_device(&backend->device);
    }
    infer__release(backend->weights.heap, backend);
}

/* All of loading that takes nothing from the device. `is_streamed` is NULL, or has an entry for each step. */
static int infer__vk_prepare(infer__vk_backend *backend, const uint8_t *is_streamed, infer_error *err) {
    const infer__vk_device *device = infer__vk_device_of(backend);
    infer__vk_weights *weights = &backend->weights;
    weights->steps = INFER__NEW(weights->heap, infer__vk_step, backend->plan->step_count, "the steps", err);
    if (!weights->steps || !infer__vk_list_matrices(device, weights, backend->plan, err)) return 0;
    if (backend->parent) infer__vk_borrow_matrices(weights, &backend->parent->weights);
    infer__vk_mark_streamed(weights, backend->plan, is_streamed);
    return infer__vk_survey_plan(backend, err);
}

static int infer__vk_load(infer__vk_backend *backend, const infer_options *options, infer_error *err) {
    infer__vk_device *device = infer__vk_device_of(backend);
    infer__vk_weights *weights = &backend->weights;
    if (!infer__vk_place_matrices(device, weights, err) || !infer__vk_make_window(device, weights, err)) return 0;

    infer__vk_channel channel;
    INFER__ZERO(channel);
    const int ok = infer__vk_open_channel(&channel, device, err) &&
                   infer__vk_upload_constants(&channel, weights, backend->plan, err);
    infer__vk_close_channel(&channel);
    return ok && infer__vk_upload_matrices(device, weights, options, err);
}

static infer__backend *infer__vk_derive(infer__backend *parent, infer__heap *heap, const infer__plan *plan,
                                        infer_error *err) {
    infer__vk_backend *backend = INFER__NEW(heap, infer__vk_backend, 1, "the back end", err);
    if (!backend) return NULL;
    infer_options options;
    INFER__ZERO(options);
    backend->base = *parent;
    backend->parent = (infer__vk_backend *)parent;
    backend->plan = plan;
    backend->weights.heap = heap;
    if (infer__vk_prepare(backend, NULL, err) && infer__vk_load(backend, &options, err)) return &backend->base;
    infer__vk_free_backend(&backend->base);
    return NULL;
}

static int infer__vk_probe_fragments(infer__vk_device *device, int is_demanded, infer_error *err) {
    infer__vk_channel channel;
    INFER__ZERO(channel);
    const int ok =
        infer__vk_open_channel(&channel, device, err) && infer__vk_confirm_fragments(&channel, is_demanded, err);
    infer__vk_close_channel(&channel);
    return ok;
}

/* A back end with no plan, from which others can be derived. Takes over the instance of `found`, which
 * infer__vk_find_device filled in. */
static infer__vk_backend *infer__vk_open_backend(infer__heap *heap, infer__vk_device *found,
                                                 const infer_options *options, infer_error *err) {
    infer__vk_backend *backend = INFER__NEW(heap, infer__vk_backend, 1, "the back end", err);
    if (!backend) return NULL;
    infer__vk_device *device = &backend->device;
    backend->weights.heap = heap;
    backend->base.new_runner = infer__vk_new_runner;
    backend->base.derive = infer__vk_derive;
    backend->base.destroy = infer__vk_free_backend;
    if (infer__vk_open_device(device, found, err) && infer__vk_open_kernel_cache(device, options, err) &&
        infer__report_progress(options, 0, err) &&
        (device->tier != INFER_TIER_FRAGMENT || infer__vk_probe_fragments(device, options->gpu_limits.tier != 0, err)))
        return backend;
    infer__vk_free_backend(&backend->base);
    return NULL;
}

static int infer__vk_take_plan(infer__vk_backend *backend, const infer__plan *plan, const uint8_t *is_streamed,
                               const infer_options *options, infer_error *err) {
    backend->plan = plan;
    backend->base.device = backend->device.adapter.info;
    backend->base.device.tier = backend->device.tier;
    backend->base.best_rows = infer__vk_best_rows(&backend->device, plan);
    return infer__vk_prepare(backend, is_streamed, err) && infer__vk_load(backend, options, err);
}
