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

static void infer__vk_free_slab(infer__runner *base, infer__page first_page) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    infer__vk_buffer *slab = runner->slabs;
    while (slab->address != first_page) slab++;
    infer__vk_free_buffer(runner->device, runner->heap, slab);
    *slab = runner->slabs[--runner->slab_count];
}

static void infer__vk_free_runner(infer__runner *base) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const infer__vk_device *device = runner->device;
    infer__vk_drop_compiler(&runner->compiler);
    infer__vk_close_channel(&runner->channel);
    infer__vk_free_buffer(device, runner->heap, &runner->marks);
    device->vk.DestroyQueryPool(device->handle, runner->timestamps, NULL);
    for (int i = 0; i < INFER__VK_RESOURCE_COUNT; i++) infer__vk_free_buffer(device, runner->heap, &runner->buffers[i]);
    for (size_t i = 0; i < runner->slab_count; i++) infer__vk_free_buffer(device, runner->heap, &runner->slabs[i]);
    for (int i = 0; i < INFER__VK_RECORDINGS; i++) infer__release(runner->heap, runner->recordings[i].segments);
    infer__release(runner->heap, runner->slabs);
    infer__release(runner->heap, runner->layer_offsets);
    infer__release(runner->heap, runner->dispatches);
    infer__release(runner->heap, runner);
}

/* The buffers start as zeros, and the padding of their rows stays so. */
static int infer__vk_make_buffers(infer__vk_runner *runner, infer_error *err) {
    const infer__vk_device *device = runner->device;
    uint64_t sizes[INFER__VK_RESOURCE_COUNT];
    infer__vk_size_buffers(runner, sizes);
    for (uint32_t i = 0; i < INFER__VK_RESOURCE_COUNT; i++) {
        const uint64_t bytes = sizes[i];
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
    return infer__vk_run_scratch(&runner->channel, err) &&
           infer__vk_new_buffer(device, runner->heap, &runner->marks, 2 * sizeof(uint32_t), INFER__VK_FOR_READBACK,
                                "a batch's results", err) &&
           infer__vk_reserve_table(runner, INFER__VK_FIRST_TABLE_BYTES / 2, err);
}

/* The first recordings get their lists of segments now, so that producing a token allocates nothing. */
static int infer__vk_make_lists(infer__vk_runner *runner, infer_error *err) {
    for (infer__vk_recording *recording = runner->recordings; recording < runner->recordings + 16; recording++) {
        if (!infer__reserve(runner->heap, &recording->segments, &recording->capacity, 16, sizeof(infer__vk_segment),
                            "commands", err))
            return 0;
    }
    runner->dispatches =
        INFER__NEW(runner->heap, infer__vk_dispatch, infer__vk_most_dispatches(runner->backend), "dispatches", err);
    return runner->dispatches != NULL;
}

static infer__runner *infer__vk_new_runner(infer__backend *base, infer__heap *heap,
                                           const infer__runner_options *options, infer_error *err) {
    infer__vk_backend *backend = (infer__vk_backend *)base;
    infer__vk_runner *runner = INFER__NEW(heap, infer__vk_runner, 1, "the runner", err);
    if (!runner) return NULL;
    runner->backend = backend;
    runner->device = infer__vk_device_of(backend);
    runner->heap = heap;
    runner->options = *options;
    runner->compiler.device = runner->device;
    runner->compiler.heap = heap;
    runner->base.add_slab = infer__vk_add_slab;
    runner->base.free_slab = infer__vk_free_slab;
    runner->base.run = infer__vk_run;
    runner->base.abandon = infer__vk_abandon;
    runner->base.read_logits = infer__vk_read_logits;
    runner->base.read_slot = infer__vk_read_slot;
    runner->base.write_slot = infer__vk_write_slot;
    runner->base.destroy = infer__vk_free_runner;
    if (infer__vk_offer_pages(runner, err) && infer__vk_make_lists(runner, err) &&
        infer__vk_open_channel(&runner->channel, runner->device, err) && infer__vk_make_buffers(runner, err)) {
        return &runner->base;
    }
    infer__vk_free_runner(&runner->base);
    return NULL;
}
