/* Makes and frees a runner: a context's slots, scratch buffers and cache slabs. */

static int infer__vk_add_slab(infer__runner *base, infer__page_kind kind, uint64_t bytes, infer__page *first_page,
                              infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    (void)kind;
    if (!INFER__RESERVE(runner->heap, runner->slabs, runner->slab_capacity, runner->slab_count + 1, "cache slabs", err))
        return 0;
    infer__vk_buffer *slab = &runner->slabs[runner->slab_count];
    if (!infer__vk_new_buffer(runner->device, runner->heap, slab, bytes, INFER__VK_ON_DEVICE, "the key-value cache",
                              err))
        return 0;
    runner->slab_count++;
    *first_page = slab->address;
    return 1;
}

static int infer__vk_copy_page(infer__runner *base, infer__page_kind kind, infer__page to, infer__page from,
                               infer_error *err) {
    return infer__vk_copy_now(&((infer__vk_runner *)base)->channel, to, from, base->page_bytes[kind], err);
}

static void infer__vk_free_runner(infer__runner *base) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const infer__vk_device *device = runner->device;
    infer__vk_close_channel(&runner->channel);
    device->vk.DestroyQueryPool(device->handle, runner->timestamps, NULL);
    for (int i = 0; i < INFER__VK_RESOURCE_COUNT; i++) infer__vk_free_buffer(device, runner->heap, &runner->buffers[i]);
    for (size_t i = 0; i < runner->slab_count; i++) infer__vk_free_buffer(device, runner->heap, &runner->slabs[i]);
    for (int i = 0; i < INFER__VK_RECORDINGS; i++) infer__release(runner->heap, runner->recordings[i].segments);
    infer__release(runner->heap, runner->slabs);
    infer__release(runner->heap, runner->dispatches);
    infer__release(runner->heap, runner);
}

static int infer__vk_has_unpaired_gate(const infer__plan *plan) {
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->is_gated && step->segments[0].weights->type != step->segments[1].weights->type) return 1;
    }
    return 0;
}

/* 0 if the runner can do without it, or makes it later. */
static uint64_t infer__vk_resource_bytes(const infer__vk_runner *runner, uint32_t resource) {
    const infer__vk_device *device = runner->device;
    const infer__attention *attention = runner->backend->attention;
    const uint64_t rows = INFER__ROUND_UP((uint64_t)runner->options.max_rows, 32) + INFER__VK_MAX_TILE_TOKENS;
    const uint64_t residual = infer__vk_slot_stride(runner, INFER__SLOT_RESIDUAL);
    const uint64_t attended = infer__vk_slot_stride(runner, INFER__SLOT_ATTENDED);
    const uint64_t hidden = infer__vk_slot_stride(runner, INFER__SLOT_HIDDEN);
    const uint64_t direct_size = infer__vk_direct_form(device) == INFER__OPERAND_HALF ? 2 : 4;
    switch (resource) {
    case INFER__SLOT_RESIDUAL:
    case INFER__SLOT_QKV:
        return (uint64_t)runner->options.max_rows * infer__vk_slot_stride(runner, (infer__slot)resource) * 4;
    case INFER__SLOT_ATTENDED:
        return rows * attended * direct_size;
    case INFER__SLOT_HIDDEN:
        return rows * hidden * direct_size;
    case INFER__SLOT_RESULT:
    case INFER__VK_HOST_LOGITS:
        return infer__vk_logits_bytes(runner, runner->options.max_outputs);
    case INFER__VK_MAXIMA:
        return infer__vk_logits_bytes(runner, runner->options.max_outputs) / INFER__STRIP_ROWS;
    case INFER__VK_NORMED:
        return INFER__FEW_ROWS * residual * direct_size;
    case INFER__VK_SQUARES:
        return INFER__FEW_ROWS * residual / 16 * 4;
    case INFER__VK_PREPARED: /* a norm's input in any form; for the matrix and integer kernels, the other inputs too */
        return rows * (direct_size == 2 ? residual * 2 : INFER__MAX(residual * 4, INFER__MAX(attended, hidden) * 2));
    case INFER__VK_FACTORS:
        return rows * 4;
    case INFER__VK_GATE_SUMS:
        return infer__vk_has_unpaired_gate(runner->backend->plan) ? runner->options.max_rows * hidden * 4 : 0;
    case INFER__VK_QUERIES:
        return (uint64_t)runner->options.max_rows * attention->heads * infer__vk_padded_head(attention) * 2;
    case INFER__VK_PARTIALS:
        return INFER__MIN((uint64_t)INFER__VK_PARTIALS_BYTES, device->adapter.limits.allocation_bytes);
    case INFER__VK_HOST_CANDIDATES:
        return (uint64_t)runner->options.max_outputs * (INFER__CANDIDATE_ROOM + 1) * sizeof(infer__candidate);
    default:
        return 0;
    }
}

/* The buffers start as zeros, and the padding of their rows stays so. */
static int infer__vk_make_buffers(infer__vk_runner *runner, infer_error *err) {
    const infer__vk_device *device = runner->device;
    for (uint32_t i = 0; i < INFER__VK_RESOURCE_COUNT; i++) {
        const uint64_t bytes = infer__vk_resource_bytes(runner, i);
        const int is_result = i == INFER__VK_HOST_LOGITS || i == INFER__VK_HOST_CANDIDATES;
        if (bytes && !infer__vk_new_buffer(device, runner->heap, &runner->buffers[i], bytes,
                                           is_result ? INFER__VK_FOR_READBACK : INFER__VK_ON_DEVICE,
                                           is_result ? "a batch's results" : "a batch's activations", err)) {
            return 0;
        }
    }
    const VkCommandBuffer commands = runner->channel.scratch;
    if (!infer__vk_begin(device, commands, err)) return 0;
    for (const infer__vk_buffer *buffer = runner->buffers; buffer < runner->buffers + INFER__VK_RESOURCE_COUNT;
         buffer++) {
        if (buffer->handle && !buffer->mapped) device->vk.CmdFillBuffer(commands, buffer->handle, 0, VK_WHOLE_SIZE, 0);
    }
    infer__vk_barrier(device, commands, INFER__VK_TRANSFER, INFER__VK_KERNEL);
    return infer__vk_run_scratch(&runner->channel, err) && infer__vk_reserve_table(runner, 32 << 10, err);
}

/* Each recording gets its list of segments now, so that producing a token allocates nothing. */
static int infer__vk_make_lists(infer__vk_runner *runner, infer_error *err) {
    for (infer__vk_recording *recording = runner->recordings; recording < runner->recordings + INFER__VK_RECORDINGS;
         recording++) {
        if (!infer__reserve(runner->heap, &recording->segments, &recording->capacity, 16, sizeof(VkCommandBuffer),
                            "commands", err))
            return 0;
    }
    runner->dispatches =
        INFER__NEW(runner->heap, infer__vk_dispatch, infer__vk_most_dispatches(runner->backend), "dispatches", err);
    return runner->dispatches != NULL;
}

static infer__runner *infer__vk_new_runner(infer__backend *base, infer__heap *heap,
                                           const infer__runner_options *options, infer_error *err) {
    /* The slowest hardware that offers each tier, until the device has been timed. */
    static const double first_speeds[] = {0, 1e11, 2e11, 1e12, 5e12};
    infer__vk_backend *backend = (infer__vk_backend *)base;
    infer__vk_runner *runner = INFER__NEW(heap, infer__vk_runner, 1, "the runner", err);
    if (!runner) return NULL;
    runner->backend = backend;
    runner->device = &backend->device;
    runner->heap = heap;
    runner->options = *options;
    runner->operations_per_second = first_speeds[backend->device.tier];
    runner->base.page_bytes[INFER__PAGE_FULL] = (uint64_t)backend->plan->layer_count * infer__vk_layer_bytes(runner);
    const uint64_t slab_bytes = INFER__MIN(backend->device.adapter.limits.allocation_bytes, (uint64_t)128 << 20);
    runner->base.max_slab_bytes = INFER__MAX(slab_bytes, runner->base.page_bytes[INFER__PAGE_FULL]);
    runner->base.add_slab = infer__vk_add_slab;
    runner->base.copy_page = infer__vk_copy_page;
    runner->base.run = infer__vk_run;
    runner->base.read_logits = infer__vk_read_logits;
    runner->base.read_slot = infer__vk_read_slot;
    runner->base.destroy = infer__vk_free_runner;
    infer__vk_offer_pages(runner);
    if (infer__vk_make_lists(runner, err) && infer__vk_open_channel(&runner->channel, runner->device, err) &&
        infer__vk_make_buffers(runner, err)) {
        return &runner->base;
    }
    infer__vk_free_runner(&runner->base);
    return NULL;
}
