/* Runs one batch, and brings its results back. */

enum { INFER__VK_FIRST_TABLE_BYTES = 64 << 10 };

static int infer__vk_reserve_table(infer__vk_runner *runner, uint64_t bytes, infer_error *err) {
    infer__vk_buffer *table = &runner->buffers[INFER__VK_BATCH];
    if (bytes <= table->size) return 1;
    infer__vk_forget_recordings(runner);
    infer__vk_free_buffer(runner->device, runner->heap, table);
    return infer__vk_new_buffer(runner->device, runner->heap, table, 2 * bytes, INFER__VK_FOR_TABLES, "the batch", err);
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

/* Its first entry holds the count of those that follow. */
static infer__candidate *infer__vk_candidate_list(const infer__vk_runner *runner, size_t output) {
    return (infer__candidate *)runner->buffers[INFER__VK_HOST_CANDIDATES].mapped + output * (INFER__CANDIDATE_ROOM + 1);
}

static int infer__vk_collect_outputs(infer__vk_runner *runner, const infer__batch *batch, infer__output *outputs,
                                     infer_error *err) {
    int wants_logits = !batch->top_k;
    for (size_t i = 0; i < batch->output_count && !wants_logits; i++) {
        const infer__candidate *record = infer__vk_candidate_list(runner, i);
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

/* Starts compiling the kernels of several batches, side by side. The runner's compiler must be idle. */
static int infer__vk_compile_ahead(infer__vk_runner *runner, const infer__batch *batches, size_t count,
                                   infer_error *err) {
    const size_t room = count * infer__vk_most_dispatches(runner->backend);
    infer__vk_dispatch *all = INFER__NEW(runner->heap, infer__vk_dispatch, room, "dispatches", err);
    if (!all) return 0;
    size_t total = 0;
    for (const infer__batch *batch = batches; batch < batches + count; batch++) {
        const infer__vk_shape shape = infer__vk_measure_batch(runner, batch);
        infer__vk_lower(runner, &shape);
        memcpy(all + total, runner->dispatches, runner->dispatch_count * sizeof *all);
        total += runner->dispatch_count;
    }
    const int ok = infer__vk_start_compiling(&runner->compiler, all, total, err);
    infer__release(runner->heap, all);
    return ok;
}

/* Readies the batch's playback, unless its kernels are still compiling when the run must pause. */
static int infer__vk_begin_run(infer__vk_runner *runner, const infer__batch *batch, infer__vk_cut cut,
                               infer_error *err) {
    infer__pace *pace = batch->pace;
    infer__vk_shape shape = infer__vk_measure_batch(runner, batch);
    shape.cut = cut;
    if (!infer__vk_reserve_table(runner, (uint64_t)infer__vk_lay_out_table(&shape).size * 4, err)) return 0;
    if (shape.is_timed && !infer__vk_reserve_timestamps(runner, err)) return 0;
    const double room = infer__vk_submission_room(runner, batch);
    infer__vk_recording *recording = infer__vk_find_recording(runner, &shape, room);
    if (!recording) {
        const double deadline = !pace ? DBL_MAX : pace->never_waits ? 0 : pace->deadline;
        if (!infer__is_paused(batch)) infer__vk_lower(runner, &shape);
        if (!infer__vk_compile_by(&runner->compiler, runner->dispatches, runner->dispatch_count, deadline, err))
            return 0;
        if (pace && (pace->is_paused = runner->compiler.pool != NULL) != 0) return 1;
        recording = infer__vk_record(runner, &shape, room, err);
        if (!recording) return 0;
    }
    recording->last_use = ++runner->run_count;
    infer__vk_write_table((uint32_t *)runner->buffers[INFER__VK_BATCH].mapped, batch, &shape);
    /* If the work is lost, the last batch's candidates must not pass for this one's. */
    if (batch->top_k && batch->output_count) INFER__ZERO(*infer__vk_candidate_list(runner, batch->output_count - 1));
    infer__vk_start_playback(runner, recording, batch);
    return 1;
}

static int infer__vk_run_with(infer__vk_runner *runner, const infer__batch *batch, infer__vk_cut cut,
                              infer__output *outputs, infer_error *err) {
    if (!runner->playback.recording && !infer__vk_begin_run(runner, batch, cut, err)) return 0;
    const infer__vk_recording *recording = runner->playback.recording;
    if (!recording) return 1;
    int ok = infer__vk_play(runner, batch, err);
    if (ok && infer__is_paused(batch)) return 1;
    infer__vk_abandon(&runner->base);
    for (uint32_t step = batch->first_step; ok && recording->shape.is_timed && step < batch->end_step; step++)
        ok = infer__vk_add_time(runner, step, &batch->step_seconds[step], err);
    return ok && (batch->end_step < runner->backend->plan->step_count ||
                  infer__vk_collect_outputs(runner, batch, outputs, err));
}

static int infer__vk_run(infer__runner *base, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    const infer__vk_cut none = {0, 0, 0, 0};
    return infer__vk_run_with((infer__vk_runner *)base, batch, none, outputs, err);
}
