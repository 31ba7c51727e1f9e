/* The devices that a model may use, before anything is put on them. */

typedef struct infer__site {
    char id[16];
    int is_gpu, streams_well;
    uint64_t room; /* free memory, less the headroom */
    uint32_t best_rows;
#ifdef INFER__VULKAN
    infer__vk_device *survey; /* found, but not opened. NULL once the model is placed */
#endif
} infer__site;

/* What a part of a model allocates. Index 0 is on the host, and 1 on a GPU. */
typedef struct infer__footprint {
    uint64_t model_bytes[2], context_bytes[2], cache_bytes[2];
    uint64_t visit_page_bytes;
    uint64_t staging_bytes; /* only while it loads */
} infer__footprint;

#ifdef INFER__VULKAN

static int infer__find_gpu(infer__site *site, infer__heap *heap, const infer__plan *plan, infer_options options,
                           infer_error *err) {
    options.device = site->id;
    site->survey = INFER__NEW(heap, infer__vk_device, 1, "the device", err);
    if (!site->survey || !infer__vk_find_device(site->survey, heap, &options, err)) return 0;
    const infer__vk_adapter *adapter = &site->survey->adapter;
    const uint64_t given = options.placement.headroom_bytes, free_bytes = infer__vk_free_memory(site->survey);
    const uint64_t headroom = given ? given : INFER__MIN(adapter->limits.memory_bytes / 8, (uint64_t)1 << 30);
    memcpy(site->id, adapter->info.id, sizeof site->id);
    site->room = free_bytes - INFER__MIN(free_bytes, headroom);
    site->streams_well = adapter->info.kind != INFER_DEVICE_SOFTWARE;
    site->best_rows = infer__vk_best_rows(site->survey, plan);
    return 1;
}

static void infer__leave_site(infer__site *site, infer__heap *heap) {
    if (site->survey) infer__vk_close_device(site->survey);
    infer__release(heap, site->survey);
    site->survey = NULL;
}

/* Returns what a GPU lacks for the step, or NULL. */
static const char *infer__gpu_obstacle(const infer__plan *plan, const infer__step *step) {
    int has_kernels = step->kind != INFER__STEP_EXPERTS || infer__vk_find_layout(step->experts.down.weights->type);
    for (uint32_t i = 0; i < step->segment_count; i++)
        has_kernels &= infer__vk_find_layout(step->segments[i].weights->type) != NULL;
    return has_kernels ? infer__vk_find_obstacle(plan, step) : "weights of a type that it has a kernel for";
}

static void infer__measure_uploads(const infer__vk_device *device, infer__vk_weights *weights,
                                   infer__footprint *footprint) {
    uint32_t block = 0;
    for (uint64_t bytes; (bytes = infer__vk_fill_window(device, weights, block, 0)) != 0; block++)
        footprint->model_bytes[1] += bytes;
    const uint64_t side_bytes = 2 * infer__vk_load_bytes(device, weights); /* on the host, and again on the GPU */
    if (!block) { /* nothing is streamed, so the uploader ends with the load */
        footprint->staging_bytes = 2 * side_bytes;
        return;
    }
    footprint->model_bytes[0] += side_bytes + sizeof(infer__vk_uploader);
    footprint->model_bytes[1] += side_bytes;
}

/* Lays the weights and a runner's buffers out as loading will, and allocates none of them. */
static int infer__measure_on_gpu(const infer__site *site, const infer__plan *plan, const uint8_t *is_streamed,
                                 const infer__runner_options *limits, infer__footprint *footprint, infer__runner *pages,
                                 infer_error *err) {
    infer__heap *heap = site->survey->heap;
    const uint64_t start = heap->host_bytes;
    infer__vk_backend *backend = INFER__NEW(heap, infer__vk_backend, 1, "the back end", err);
    if (!backend) return 0;
    infer__vk_weights *weights = &backend->weights;
    backend->plan = plan;
    weights->heap = heap;
    backend->device = *site->survey;
    int ok = infer__vk_prepare(backend, is_streamed, err);
    const uint64_t loaded = heap->host_bytes;
    infer__vk_runner *runner = ok ? INFER__NEW(heap, infer__vk_runner, 1, "the runner", err) : NULL;
    if (runner) {
        runner->backend = backend;
        runner->device = &backend->device;
        runner->heap = heap;
        runner->options = *limits;
    }
    ok = runner && infer__vk_offer_pages(runner, err);
    if (ok) {
        infer__vk_constant_writer constants = {NULL, 0, 0};
        uint64_t sizes[INFER__VK_RESOURCE_COUNT];
        infer__vk_write_constants(&constants, plan, weights);
        infer__vk_size_buffers(runner, sizes);
        footprint->model_bytes[0] += loaded - start + 128 * sizeof(infer__vk_pipeline); /* their first list */
        footprint->model_bytes[1] += constants.count * sizeof(float);
        for (size_t i = 0; i < weights->matrix_count; i++)
            footprint->model_bytes[1] += infer__vk_matrix_bytes(&weights->matrices[i]);
        infer__measure_uploads(&backend->device, weights, footprint);
        footprint->context_bytes[0] += heap->host_bytes - loaded + INFER__VK_FIRST_TABLE_BYTES +
                                       infer__vk_most_dispatches(backend) * sizeof(infer__vk_dispatch);
        for (uint32_t i = 0; i < INFER__VK_RESOURCE_COUNT; i++)
            footprint->context_bytes[i < INFER__VK_BATCH] += sizes[i];
        footprint->visit_page_bytes = runner->visit_page_bytes;
        *pages = runner->base;
    }
    if (runner) infer__release(heap, runner->layer_offsets);
    infer__release(heap, runner);
    infer__vk_free_weights(&backend->device, weights);
    infer__release(heap, backend);
    return ok;
}

#else

#define infer__find_gpu(site, heap, plan, options, err) infer__fail(err, INFER_ERROR_DEVICE, INFER__NO_VULKAN_REASON)
#define infer__leave_site(site, heap) ((void)(heap))
#define infer__gpu_obstacle(plan, step) ((void)(plan), (void)(step), (const char *)NULL)

#endif

/* `id` need not end with a zero. */
static int infer__find_site(infer__site *site, const char *id, size_t length, infer__heap *heap,
                            const infer__plan *plan, const infer_options *options, infer_error *err) {
    (void)heap;
    (void)options;
    snprintf(site->id, sizeof site->id, "%.*s", (int)INFER__MIN(length, sizeof site->id - 1), id);
    site->is_gpu = !strcmp(site->id, "auto") || !strncmp(site->id, "vulkan", strlen("vulkan"));
    if (site->is_gpu) return infer__find_gpu(site, heap, plan, *options, err);
    site->room = (uint64_t)1 << 60;
    site->best_rows = infer__cpu_best_rows(plan);
    return infer__is_cpu_device(site->id) ||
           infer__fail(err, INFER_ERROR_ARGUMENT, "there is no device '%.*s'; use auto, cpu, reference or vulkanN",
                       (int)INFER__MIN(length, 32u), id);
}

static infer__backend *infer__site_backend(infer__site *site, infer__heap *heap, const infer__plan *plan,
                                           const uint8_t *is_streamed, infer_options options, infer_error *err) {
#ifdef INFER__VULKAN
    if (site->is_gpu) return infer__gpu_backend(heap, plan, site->survey, is_streamed, &options, err);
#endif
    (void)is_streamed;
    if (!infer__report_progress(&options, 1, err)) return NULL;
    return infer__cpu_backend_for(heap, plan, site->id, options.threads, &options.workers, err);
}
