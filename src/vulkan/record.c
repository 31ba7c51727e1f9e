/* Records a shape's dispatches once, with the barriers that they need, and keeps the recordings used last. */

/* What has been read and written since the last barrier. */
typedef struct infer__vk_hazards {
    uint64_t reads, writes;
} infer__vk_hazards;

/* Returns whether a barrier must come before the dispatch, and adds it to the hazards. */
static int infer__vk_needs_barrier(infer__vk_hazards *hazards, const infer__vk_dispatch *dispatch) {
    const int conflicts = !dispatch->beside_previous &&
                          (dispatch->reads & hazards->writes || dispatch->writes & (hazards->reads | hazards->writes));
    if (conflicts) INFER__ZERO(*hazards);
    hazards->reads |= dispatch->reads;
    hazards->writes |= dispatch->writes;
    return conflicts;
}

typedef struct infer__vk_recorder {
    infer__vk_runner *runner;
    infer__vk_recording *recording;
    const infer__vk_shape *shape;
    VkCommandBuffer commands; /* the open segment */
} infer__vk_recorder;

/* Ends the open segment, if there is one, and begins another. Barriers reach across them. */
static int infer__vk_next_segment(infer__vk_recorder *recorder, infer_error *err) {
    const infer__vk_runner *runner = recorder->runner;
    infer__vk_recording *recording = recorder->recording;
    if (recorder->commands && !infer__vk_end(runner->device, recorder->commands, err)) return 0;
    if (recording->segment_count == recording->made_count) {
        if (!INFER__RESERVE(runner->heap, recording->segments, recording->capacity, recording->made_count + 1,
                            "commands", err) ||
            !infer__vk_new_commands(&runner->channel, &recording->segments[recording->made_count].commands, err)) {
            return 0;
        }
        recording->made_count++;
    }
    infer__vk_segment *segment = &recording->segments[recording->segment_count++];
    segment->operations = 0;
    recorder->commands = segment->commands;
    return infer__vk_begin(runner->device, segment->commands, err);
}

static void infer__vk_mark_time(const infer__vk_runner *runner, VkCommandBuffer commands, uint32_t query) {
    runner->device->vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, runner->timestamps, query);
}

/* A dispatch too long for one submission is cut between its workgroups. */
static int infer__vk_record_dispatch(infer__vk_recorder *recorder, infer__vk_dispatch *dispatch, infer_error *err) {
    const infer__vk_device *device = recorder->runner->device;
    infer__vk_recording *recording = recorder->recording;
    const double room = recording->room, per_group = dispatch->operations / dispatch->groups;
    const double least = 4.0 * device->adapter.processors; /* fewer would take as long */
    const double most = per_group > 0 ? fmax(room / per_group, least) : dispatch->groups;
    for (uint32_t first = 0, count = 0; first < dispatch->groups; first += count) {
        count = (uint32_t)fmin(dispatch->groups - first, most);
        const double used = recording->segments[recording->segment_count - 1].operations;
        if (used > 0 && used + count * per_group > room && !infer__vk_next_segment(recorder, err)) return 0;
        infer__vk_record_groups(device, recorder->commands, dispatch, first, count);
        recording->segments[recording->segment_count - 1].operations += count * per_group;
    }
    recording->operations += dispatch->operations;
    return 1;
}

static int infer__vk_record_steps(infer__vk_recorder *recorder, infer_error *err) {
    const infer__vk_shape *shape = recorder->shape;
    const infer__vk_runner *runner = recorder->runner;
    const infer__vk_device *device = runner->device;
    infer__vk_barrier(device, recorder->commands, INFER__VK_KERNEL, INFER__VK_KERNEL); /* after earlier batches */
    if (shape->is_timed) {
        device->vk.CmdResetQueryPool(recorder->commands, runner->timestamps, 0, runner->backend->plan->step_count + 1);
        infer__vk_mark_time(runner, recorder->commands, shape->first_step);
    }
    infer__vk_hazards hazards = {0, 0};
    infer__vk_dispatch *dispatch = runner->dispatches;
    for (uint32_t step = shape->first_step; step < shape->end_step; step++) {
        for (; dispatch < runner->dispatches + runner->dispatch_count && dispatch->step == step; dispatch++) {
            if (infer__vk_needs_barrier(&hazards, dispatch)) {
                infer__vk_barrier(device, recorder->commands, INFER__VK_KERNEL, INFER__VK_KERNEL);
            }
            if (!infer__vk_record_dispatch(recorder, dispatch, err)) return 0;
        }
        if (shape->is_timed) infer__vk_mark_time(runner, recorder->commands, step + 1);
    }
    infer__vk_barrier(device, recorder->commands, INFER__VK_KERNEL, INFER__VK_HOST);
    return 1;
}

/* Records the runner's dispatches, with `room` operations in a segment, in place of the recording used longest ago. */
static infer__vk_recording *infer__vk_record(infer__vk_runner *runner, const infer__vk_shape *shape, double room,
                                             infer_error *err) {
    infer__vk_recording *recording = runner->recordings;
    for (infer__vk_recording *other = recording; other < runner->recordings + INFER__VK_RECORDINGS; other++) {
        if (other->last_use < recording->last_use) recording = other;
    }
    recording->shape.rows = 0;
    recording->segment_count = 0;
    recording->operations = 0;
    recording->room = room;
    infer__vk_recorder recorder = {runner, recording, shape, VK_NULL_HANDLE};
    if (!infer__vk_next_segment(&recorder, err) || !infer__vk_record_steps(&recorder, err) ||
        !infer__vk_end(runner->device, recorder.commands, err)) {
        return NULL;
    }
    recording->shape = *shape;
    return recording;
}

/* A recording of the shape whose segments are neither much longer than `room` allows, nor needlessly short; or NULL. */
static infer__vk_recording *infer__vk_find_recording(infer__vk_runner *runner, const infer__vk_shape *shape,
                                                     double room) {
    for (infer__vk_recording *found = runner->recordings; found < runner->recordings + INFER__VK_RECORDINGS; found++) {
        if (memcmp(&found->shape, shape, sizeof *shape) != 0) continue;
        if (fmin(found->operations, found->room) > 1.15 * room) continue;
        if (found->segment_count == 1 || found->room > room / 2) return found;
    }
    return NULL;
}

/* For when something that they depend on has changed. */
static void infer__vk_forget_recordings(infer__vk_runner *runner) {
    for (int i = 0; i < INFER__VK_RECORDINGS; i++) runner->recordings[i].shape.rows = 0;
}
