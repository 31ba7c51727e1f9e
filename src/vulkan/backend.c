/* Puts a plan on a GPU. */

/* Returns the plan's first attention, if the kernels can run all of them. */
static const infer__attention *infer__vk_check_plan(const infer__plan *plan, infer_error *err) {
    const infer__attention *first = NULL;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind != INFER__STEP_ATTENTION) continue;
        const infer__attention *attention = &step->attention;
        if (!first) first = attention;
        if (attention->head_size % 8 || attention->head_size > 256 || attention->rope.pair_count % 4) {
            infer__fail(err, INFER_ERROR_UNSUPPORTED,
                        "the GPU needs heads of at most 256 dimensions, in eights; these have %u, of which %u rotate",
                        attention->head_size, 2 * attention->rope.pair_count);
            return NULL;
        }
    }
    if (!first) infer__fail(err, INFER_ERROR_UNSUPPORTED, "the GPU needs a model with attention");
    return first;
}

static void infer__vk_free_backend(infer__backend *base) {
    infer__vk_backend *backend = (infer__vk_backend *)base;
    infer__heap *heap = backend->device.heap;
    infer__vk_free_weights(&backend->device, &backend->weights);
    infer__vk_free_pipelines(&backend->device);
    infer__vk_close_device(&backend->device);
    infer__release(heap, backend);
}

static int infer__vk_load(infer__vk_backend *backend, const infer_options *options, infer_error *err) {
    infer__vk_device *device = &backend->device;
    infer__vk_weights *weights = &backend->weights;
    backend->attention = infer__vk_check_plan(backend->plan, err);
    if (!backend->attention) return 0;
    weights->steps = INFER__NEW(device->heap, infer__vk_step, backend->plan->step_count, "the steps", err);
    if (!weights->steps || !infer__vk_list_matrices(device, weights, backend->plan, err)) return 0;
    if (!infer__vk_place_matrices(device, weights, err)) return 0;

    infer__vk_channel channel;
    INFER__ZERO(channel);
    int ok = infer__vk_open_channel(&channel, device, err);
    if (ok && device->tier == INFER_TIER_FRAGMENT) {
        ok = infer__vk_confirm_fragments(&channel, options->gpu_limits.tier == INFER_TIER_FRAGMENT, err);
    }
    ok = ok && infer__vk_upload_constants(&channel, weights, backend->plan, err);
    infer__vk_close_channel(&channel);
    return ok && infer__vk_upload_matrices(device, weights, options, err);
}

static infer__backend *infer__vulkan_backend_new(infer__heap *heap, const infer__plan *plan,
                                                 const infer_options *options, infer_error *err) {
    infer__vk_backend *backend = INFER__NEW(heap, infer__vk_backend, 1, "the back end", err);
    if (!backend) return NULL;
    backend->plan = plan;
    if (!infer__vk_open_device(&backend->device, heap, options, err) || !infer__vk_load(backend, options, err)) {
        infer__vk_free_backend(&backend->base);
        return NULL;
    }
    backend->base.device = backend->device.adapter.info;
    backend->base.device.tier = backend->device.tier;
    /* A large GPU needs this many rows to give each processor several tiles. */
    backend->base.best_rows =
        backend->device.adapter.processors >= 64 && backend->device.tier == INFER_TIER_FRAGMENT ? 2048 : 512;
    backend->base.new_runner = infer__vk_new_runner;
    backend->base.destroy = infer__vk_free_backend;
    return &backend->base;
}
