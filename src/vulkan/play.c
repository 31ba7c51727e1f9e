/* Feeds a recording to the device a segment at a time, and learns how much work fits in the time budget. */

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

static double infer__vk_budget(const infer__pace *pace) {
    return pace ? pace->budget : INFER__DEFAULT_BUDGET;
}

/* The operations that a segment may hold. The margin covers what infer__vk_find_recording lets pass. */
static double infer__vk_segment_room(infer__vk_runner *runner, const infer__batch *batch) {
    return 0.85 * infer__vk_budget(batch->pace) * infer__vk_expected_speed(runner, batch->row_count);
}

/* A short segment may be bound by latency, and the host's clock counts the caller's pauses if it never waits. Either
 * proves only that the device is at least this fast. */
static void infer__vk_learn_speed(infer__vk_runner *runner, const infer__pace *pace) {
    const infer__vk_playback *playback = &runner->playback;
    const infer__vk_recording *recording = playback->recording;
    runner->last_seconds = playback->device_seconds > 0 ? playback->device_seconds : infer__seconds() - playback->start;
    const int is_exact = (playback->device_seconds > 0 || !recording->shape.never_waits) &&
                         runner->last_seconds > (double)recording->segment_count * infer__vk_budget(pace) / 2;
    const double speed = fmax(recording->operations / fmax(runner->last_seconds, 1e-5), 1e9);
    const uint32_t rows = recording->shape.rows;
    *infer__vk_speed(runner, rows) = is_exact ? speed : fmax(speed, infer__vk_expected_speed(runner, rows));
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

static int infer__vk_submit_segment(infer__vk_runner *runner, infer_error *err) {
    infer__vk_playback *playback = &runner->playback;
    ((uint32_t *)runner->marks.mapped)[playback->submitted % 2] = 0;
    return infer__vk_submit(&runner->channel, playback->recording->segments[playback->submitted++], err);
}

/* Counts the oldest segment as finished if it is. Waking from a sleep costs a twentieth of a fast token, so this polls
 * for work that it expects to be short. */
static int infer__vk_await_segment(infer__vk_runner *runner, infer_error *err) {
    const double polling_seconds = 0.008;
    infer__vk_playback *playback = &runner->playback;
    const infer__vk_recording *recording = playback->recording;
    const int waits = !recording->shape.never_waits, polls = waits && runner->last_seconds < polling_seconds;
    const uint32_t finished = runner->channel.finished;
    if (!infer__vk_await_oldest(&runner->channel, polls ? polling_seconds : 0, waits, err)) return 0;
    if (runner->channel.finished == finished) return 1;
    if (recording->is_watched && !((const uint32_t *)runner->marks.mapped)[playback->finished % 2])
        return infer__vk_check(VK_ERROR_DEVICE_LOST, "finish its work", err);
    playback->finished++;
    return !infer__vk_times_segments(runner, &recording->shape) ||
           infer__vk_add_time(runner, infer__vk_segment_query(runner), &playback->device_seconds, err);
}

/* A caller that waits keeps a second segment queued, so that the device never idles, and pauses as each one ends. One
 * that does not has a single segment there, and adds at most one a call. */
static int infer__vk_play(infer__vk_runner *runner, infer__pace *pace, infer_error *err) {
    infer__vk_playback *playback = &runner->playback;
    const size_t count = playback->recording->segment_count, most = playback->recording->shape.never_waits ? 1 : 2;
    do {
        if (most == 1 && playback->finished < playback->submitted && !infer__vk_await_segment(runner, err)) return 0;
        while (playback->submitted < INFER__MIN(count, playback->finished + most)) {
            if (!infer__vk_submit_segment(runner, err)) return 0;
        }
        if (most == 2 && !infer__vk_await_segment(runner, err)) return 0;
    } while (!pace && playback->finished < count);
    if (pace) pace->is_paused = playback->finished < count;
    if (playback->finished == count) infer__vk_learn_speed(runner, pace);
    return 1;
}

static void infer__vk_abandon(infer__runner *base) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    infer__vk_wait(&runner->channel, 0, NULL);
    runner->playback.recording = NULL;
}
