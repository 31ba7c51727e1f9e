/* Runs one batch, and brings its results back. */

enum { INFER__VK_FIRST_TABLE_BYTES = 64 << 10 };

static int infer__vk_reserve_table(infer__vk_runner *runner, uint64_t bytes, infer_error *err) {
    infer__vk_buffer *table = &runner->buffers[INFER__VK_BATCH];
    if (bytes <= table->size) return 1;
    infer__vk_forget_recordings(runner);
    infer__vk_free_buffer(runner->device, runner->heap, table);
    return infer__vk_new_buffer(runner->device, runner->heap, table, 2 * bytes, INFER__VK_FOR_TABLES, "the batch", err);
}

static int infer__vk_reserve_timestamps(infer__vk_runner *runner, infer_error *err) {
    if (runner->timestamps) return 1;
    VkQueryPoolCreateInfo info;
    INFER__VK_INIT(info, QUERY_POOL_CREATE_INFO);
    info.queryType = VK_QUERY_TYPE_TIMESTAMP;
    info.queryCount = runner->backend->plan->step_count + 1;
    const infer__vk_device *device = runner->device;
    return infer__vk_check(device->vk.CreateQueryPool(device->handle, &info, NULL, &runner->timestamps), "make timers",
                           err);
}

static int infer__vk_add_step_times(const infer__vk_runner *runner, const infer__batch *batch, infer_error *err) {
    const infer__vk_device *device = runner->device;
    const uint64_t mask = UINT64_MAX >> (64 - device->adapter.timestamp_bits);
    for (uint32_t step = batch->first_step; step < batch->end_step; step++) {
        uint64_t ticks[2];
        const VkResult result =
            device->vk.GetQueryPoolResults(device->handle, runner->timestamps, step, 2, sizeof ticks, ticks,
                                           sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
        if (!infer__vk_check(result, "read its timers", err)) return 0;
        batch->step_seconds[step] += (double)((ticks[1] - ticks[0]) & mask) * device->adapter.timestamp_seconds;
    }
    return 1;
}

static const float *infer__vk_host_logits(const infer__vk_runner *runner, size_t output) {
    const float *first = (const float *)runner->buffers[INFER__VK_HOST_LOGITS].mapped;
    return first + output * infer__vk_slot_stride(runner, INFER__SLOT_RESULT);
}

/* For a batch that brought back only its candidates. */
static int infer__vk_fetch_logits(infer__vk_runner *runner, uint32_t first, uint32_t count, infer_error *err) {
    const uint64_t start = infer__vk_result_bytes(runner, first);
    return infer__vk_copy_now(&runner->channel, runner->buffers[INFER__VK_HOST_LOGITS].address + start,
                              runner->buffers[INFER__SLOT_RESULT].address + start,
                              infer__vk_result_bytes(runner, count), err);
}

static const float *infer__vk_read_logits(infer__runner *base, uint32_t output, infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    return infer__vk_fetch_logits(runner, output, 1, err) ? infer__vk_host_logits(runner, output) : NULL;
}

static int infer__vk_collect_outputs(infer__vk_runner *runner, const infer__batch *batch, infer__output *outputs,
                                     infer_error *err) {
    int wants_logits = !batch->top_k;
    for (size_t i = 0; i < batch->output_count && !wants_logits; i++) {
        const infer__candidate *record = (const infer__candidate *)runner->buffers[INFER__VK_HOST_CANDIDATES].mapped +
                                         i * (INFER__CANDIDATE_ROOM + 1);
        outputs[i].logits = NULL;
        outputs[i].candidates = record + 1;
        memcpy(&outputs[i].candidate_count, record, sizeof(uint32_t));
        /* Masses of equal logits overflow the list, and those that are not numbers leave it short. */
        wants_logits = outputs[i].candidate_count < batch->top_k || outputs[i].candidate_count > INFER__CANDIDATE_ROOM;
    }
    if (!wants_logits) return 1;
    if (batch->top_k && !infer__vk_fetch_logits(runner, 0, batch->output_count, err)) return 0;
    for (size_t i = 0; i < batch->output_count; i++) {
        INFER__ZERO(outputs[i]);
        outputs[i].logits = infer__vk_host_logits(runner, i);
    }
    return 1;
}

/* Polls while the work is expected to be short, and learns the device's speed. */
static int infer__vk_play(infer__vk_runner *runner, const infer__vk_recording *recording, infer_error *err) {
    const double polling_seconds = 0.008, long_seconds = 0.05;
    const double start = infer__seconds();
    if (!infer__vk_submit(&runner->channel, recording->segments, recording->segment_count, err) ||
        !infer__vk_wait(&runner->channel, runner->last_seconds < polling_seconds ? polling_seconds : 0, err)) {
        return 0;
    }
    runner->last_seconds = infer__seconds() - start;
    /* A short run may be bound by memory or latency, so it proves only that the device is at least this fast. */
    const double speed = fmax(recording->operations / fmax(runner->last_seconds, 1e-5), 1e9);
    if (runner->last_seconds > long_seconds || speed > runner->operations_per_second)
        runner->operations_per_second = speed;
    return 1;
}

static int infer__vk_run_with(infer__vk_runner *runner, const infer__batch *batch, infer__vk_cut cut,
                              infer__output *outputs, infer_error *err) {
    infer__vk_shape shape = infer__vk_measure_batch(runner, batch);
    shape.cut = cut;
    if (!infer__vk_reserve_table(runner, (uint64_t)infer__vk_lay_out_table(&shape).size * 4, err)) return 0;
    if (shape.is_timed && !infer__vk_reserve_timestamps(runner, err)) return 0;
    const infer__vk_recording *recording = infer__vk_find_recording(runner, &shape, err);
    if (!recording) return 0;
    infer__vk_write_table((uint32_t *)runner->buffers[INFER__VK_BATCH].mapped, batch, &shape);
    if (!infer__vk_play(runner, recording, err)) return 0;
    if (shape.is_timed && !infer__vk_add_step_times(runner, batch, err)) return 0;
    return batch->end_step < runner->backend->plan->step_count ||
           infer__vk_collect_outputs(runner, batch, outputs, err);
}

static int infer__vk_run(infer__runner *base, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    const infer__vk_cut none = {0, 0, 0, 0};
    return infer__vk_run_with((infer__vk_runner *)base, batch, none, outputs, err);
}
