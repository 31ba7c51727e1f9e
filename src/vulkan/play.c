/* Feeds a recording to the device, in submissions that fit the time budget at the speed measured last. */

enum { INFER__VK_MOST_SEGMENTS = 126 }; /* in a submission */

static double *infer__vk_speed(infer__vk_runner *runner, uint32_t rows) {
    return &runner->speeds[ilogb(rows)];
}

/* In operations a second. Until a size of batch is timed, it is taken to be no more efficient than a smaller one and no
 * quicker than a larger; with neither, to run on the slowest hardware that offers the tier. */
static double infer__vk_expected_speed(infer__vk_runner *runner, uint32_t rows) {
    static const double first_speeds[] = {0, 1e11, 2e11, 1e12, 5e12};
    const double *own = infer__vk_speed(runner, rows);
    double speed = 0;
    for (const double *other = runner->speeds; *own == 0 && other < runner->speeds + INFER__VK_BATCH_SIZES; other++)
        speed = fmax(speed, ldexp(*other, (int)INFER__MIN(own - other, 0)));
    return *own > 0 ? *own : speed > 0 ? speed : first_speeds[runner->device->tier];
}

static double infer__vk_budget(const infer__batch *batch) {
    return batch->pace ? batch->pace->budget : INFER__DEFAULT_BUDGET;
}

/* The operations that a submission may hold. The margin covers what infer__vk_find_recording lets pass. */
static double infer__vk_submission_room(infer__vk_runner *runner, const infer__batch *batch) {
    return 0.85 * infer__vk_budget(batch) * infer__vk_expected_speed(runner, batch->row_count);
}

static int infer__vk_never_waits(const infer__batch *batch) {
    return batch->pace && batch->pace->never_waits;
}

/* ---- Timers and marks ---- */

static uint32_t infer__vk_bracket_query(const infer__vk_runner *runner, uint32_t turn) {
    return runner->backend->plan->step_count + 1 + 2 * turn;
}

static int infer__vk_reserve_timestamps(infer__vk_runner *runner, infer_error *err) {
    const infer__vk_device *device = runner->device;
    if (runner->timestamps || !device->adapter.timestamp_bits) return 1;
    VkQueryPoolCreateInfo info;
    INFER__VK_INIT(info, QUERY_POOL_CREATE_INFO);
    info.queryType = VK_QUERY_TYPE_TIMESTAMP;
    info.queryCount = infer__vk_bracket_query(runner, 2);
    VkQueryPool pool = VK_NULL_HANDLE;
    if (!infer__vk_check(device->vk.CreateQueryPool(device->handle, &info, NULL, &pool), "make timers", err)) return 0;
    runner->timestamps = pool;
    return 1;
}

/* Adds the time from one timestamp to the next. */
static int infer__vk_add_time(const infer__vk_runner *runner, uint32_t query, double *seconds, infer_error *err) {
    const infer__vk_device *device = runner->device;
    const uint64_t mask = UINT64_MAX >> (64 - device->adapter.timestamp_bits);
    uint64_t ticks[2];
    const VkResult result = device->vk.GetQueryPoolResults(device->handle, runner->timestamps, query, 2, sizeof ticks,
                                                           ticks, sizeof *ticks, VK_QUERY_RESULT_64_BIT);
    if (result == VK_SUCCESS) *seconds += (double)((ticks[1] - ticks[0]) & mask) * device->adapter.timestamp_seconds;
    return result == VK_NOT_READY || infer__vk_check(result, "read its timers", err);
}

/* The wait for a submission that a watchdog has killed may report success, so one that could be long leaves a mark. */
static int infer__vk_record_bracket(infer__vk_runner *runner, uint32_t turn, infer_error *err) {
    const infer__vk_device *device = runner->device;
    infer__vk_bracket *bracket = &runner->brackets[turn];
    const uint32_t query = infer__vk_bracket_query(runner, turn);
    if (!infer__vk_reserve_timestamps(runner, err) ||
        !infer__vk_new_commands(&runner->channel, &bracket->opening, err) ||
        !infer__vk_new_commands(&runner->channel, &bracket->closing, err) ||
        !infer__vk_begin(device, bracket->opening, err) || !infer__vk_begin(device, bracket->closing, err))
        return 0;
    if (runner->timestamps) {
        device->vk.CmdResetQueryPool(bracket->opening, runner->timestamps, query, 2);
        infer__vk_mark_time(runner, bracket->opening, query);
        infer__vk_mark_time(runner, bracket->closing, query + 1);
    }
    infer__vk_barrier(device, bracket->closing, INFER__VK_KERNEL, INFER__VK_TRANSFER);
    infer__vk_barrier(device, bracket->closing, INFER__VK_TRANSFER, INFER__VK_TRANSFER);
    device->vk.CmdFillBuffer(bracket->closing, runner->marks.handle, turn * sizeof(uint32_t), sizeof(uint32_t), 1);
    infer__vk_barrier(device, bracket->closing, INFER__VK_TRANSFER, INFER__VK_HOST);
    bracket->is_recorded = infer__vk_end(device, bracket->opening, err) && infer__vk_end(device, bracket->closing, err);
    return bracket->is_recorded;
}

/* ---- Submitting ---- */

static int infer__vk_submit_segments(infer__vk_runner *runner, const infer__batch *batch, infer_error *err) {
    infer__vk_playback *playback = &runner->playback;
    const infer__vk_recording *recording = playback->recording;
    const uint32_t turn = runner->channel.submitted % 2;
    const infer__vk_bracket *bracket = &runner->brackets[turn];
    if (playback->is_bracketed && !bracket->is_recorded && !infer__vk_record_bracket(runner, turn, err)) return 0;
    const double room = infer__vk_submission_room(runner, batch);
    VkCommandBuffer commands[INFER__VK_MOST_SEGMENTS + 2];
    uint32_t count = 0;
    double operations = 0;
    if (playback->is_bracketed) commands[count++] = bracket->opening;
    do {
        const infer__vk_segment *segment = &recording->segments[playback->next_segment++];
        commands[count++] = segment->commands;
        operations += segment->operations;
    } while (count <= INFER__VK_MOST_SEGMENTS && playback->next_segment < recording->segment_count &&
             operations + recording->segments[playback->next_segment].operations <= room);
    if (playback->is_bracketed) commands[count++] = bracket->closing;
    playback->queued_operations[turn] = operations;
    ((uint32_t *)runner->marks.mapped)[turn] = !playback->is_bracketed;
    return infer__vk_submit(&runner->channel, commands, count, err);
}

/* A short submission may be bound by latency, and the host's clock counts the caller's pauses if it never waits. Either
 * proves only that the device is at least this fast. */
static int infer__vk_learn_speed(infer__vk_runner *runner, const infer__batch *batch, uint32_t turn, infer_error *err) {
    infer__vk_playback *playback = &runner->playback;
    const int has_timers = playback->is_bracketed && runner->timestamps;
    double seconds = has_timers ? 0 : infer__seconds() - playback->start - playback->seconds;
    if (has_timers && !infer__vk_add_time(runner, infer__vk_bracket_query(runner, turn), &seconds, err)) return 0;
    playback->operations += playback->queued_operations[turn];
    playback->seconds += runner->last_seconds = seconds;
    const int is_exact = (has_timers || !infer__vk_never_waits(batch)) && seconds > infer__vk_budget(batch) / 2;
    const double speed = fmax(playback->operations / fmax(playback->seconds, 1e-5), 1e9);
    const double expected = infer__vk_expected_speed(runner, batch->row_count);
    *infer__vk_speed(runner, batch->row_count) = is_exact ? speed : fmax(speed, expected);
    return 1;
}

/* Counts the oldest submission as finished if it is. Waking from a sleep costs a twentieth of a fast token, so this
 * polls for work that it expects to be short. */
static int infer__vk_await_segments(infer__vk_runner *runner, const infer__batch *batch, infer_error *err) {
    const double polling_seconds = 0.008;
    const int waits = !infer__vk_never_waits(batch), polls = waits && runner->last_seconds < polling_seconds;
    const uint32_t finished = runner->channel.finished;
    if (!infer__vk_await_oldest(&runner->channel, polls ? polling_seconds : 0, waits, err)) return 0;
    if (runner->channel.finished == finished) return 1;
    if (!((const uint32_t *)runner->marks.mapped)[finished % 2])
        return infer__vk_check(VK_ERROR_DEVICE_LOST, "finish its work", err);
    return infer__vk_learn_speed(runner, batch, finished % 2, err);
}

/* A caller that waits keeps a second submission queued, so that the device never idles, and pauses as each one ends.
 * One that does not has a single submission there, and adds at most one a call. */
static int infer__vk_play(infer__vk_runner *runner, const infer__batch *batch, infer_error *err) {
    const infer__vk_playback *playback = &runner->playback;
    const infer__vk_channel *channel = &runner->channel;
    const size_t count = playback->recording->segment_count;
    const int waits = !infer__vk_never_waits(batch);
    int goes_on;
    do {
        if (!waits && channel->finished != channel->submitted && !infer__vk_await_segments(runner, batch, err))
            return 0;
        while (playback->next_segment < count && channel->submitted - channel->finished < (waits ? 2u : 1u)) {
            if (!infer__vk_submit_segments(runner, batch, err)) return 0;
        }
        if (waits && !infer__vk_await_segments(runner, batch, err)) return 0;
        goes_on = playback->next_segment < count || channel->finished != channel->submitted;
    } while (goes_on && !batch->pace);
    if (batch->pace) batch->pace->is_paused = goes_on;
    return 1;
}

static void infer__vk_start_playback(infer__vk_runner *runner, const infer__vk_recording *recording,
                                     const infer__batch *batch) {
    INFER__ZERO(runner->playback);
    runner->playback.recording = recording;
    runner->playback.is_bracketed = recording->segment_count > 1 || infer__vk_never_waits(batch);
    runner->playback.start = infer__seconds();
}

static void infer__vk_abandon(infer__runner *base) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    infer__vk_wait(&runner->channel, 0, NULL);
    runner->playback.recording = NULL;
}
