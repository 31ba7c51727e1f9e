/* One run on one site, with what must reach the site before it and leave after it. */

/* The slots that a run takes from the host, and those that it leaves there. */
typedef struct infer__crossing {
    infer__slot_set imports, exports;
    uint32_t rows_in, rows_out;
    float *const *values; /* dense rows, for each slot */
    int streams;
    uint32_t streamed_layer;
} infer__crossing;

#ifdef INFER__VULKAN
/* Marks the experts that a row may choose. The GPU rounds in its own way, so near ties count. All do if a number is not
 * finite, or if the scores may underflow into ties. */
static void infer__want_experts(const infer__experts *experts, const float *logits, uint8_t *is_wanted) {
    float scores[INFER__MAX_EXPERTS], best[INFER__MAX_USED_EXPERTS + 1] = {0}, total = 0;
    const int needs_scores = experts->uses_sigmoid || experts->choice_bias; /* a softmax keeps the logits' order */
    const float *merits = needs_scores ? scores : logits;
    if (needs_scores) infer__score_experts(experts, logits, scores);
    for (uint32_t i = 0; i < experts->count; i++) {
        if (experts->choice_bias) scores[i] += experts->choice_bias[i];
        total += merits[i] + logits[i];
        uint32_t place = INFER__MIN(i, experts->used);
        for (; place && merits[i] > best[place - 1]; place--) best[place] = best[place - 1];
        best[place] = merits[i];
    }
    const float last = best[experts->used - 1];
    const float least = best[0] - last > 60 ? -INFINITY : last - 1e-4f * (1 + fabsf(last));
    const int is_finite = infer__is_finite(total);
    for (uint32_t i = 0; i < experts->count; i++) is_wanted[i] |= merits[i] >= least || !is_finite;
}

enum { INFER__ROUTING_TASKS = 16 };

/* The bus is idle until the wanted experts are known, so threads share the rows. */
typedef struct infer__routing {
    const infer__experts *experts;
    const float *logits;
    size_t row_count, stride;
    uint8_t is_wanted[INFER__ROUTING_TASKS][INFER__MAX_EXPERTS];
} infer__routing;

static void infer__routing_task(void *user, uint32_t index, uint32_t thread) {
    infer__routing *routing = (infer__routing *)user;
    uint8_t *is_wanted = routing->is_wanted[index];
    (void)thread;
    memset(is_wanted, 0, routing->experts->count);
    for (size_t row = index; row < routing->row_count; row += INFER__ROUTING_TASKS)
        infer__want_experts(routing->experts, routing->logits + row * routing->stride, is_wanted);
}

/* If the run starts with experts, the last one left their router's logits on the GPU. */
static int infer__find_wanted_experts(infer__vk_runner *runner, const infer__batch *batch, infer__slot_set imports,
                                      infer__pool *pool, infer__vk_wanted_experts *wanted, infer_error *err) {
    const infer__step *step = &runner->backend->plan->steps[batch->first_step];
    INFER__ZERO(*wanted);
    if (step->kind != INFER__STEP_EXPERTS || step->experts.groups > 1 || imports >> step->second & 1) return 1;
    infer__routing routing;
    routing.experts = &step->experts;
    routing.row_count = batch->row_count;
    routing.stride = infer__vk_slot_stride(runner, step->second);
    routing.logits = (const float *)infer__vk_fetch_slot(runner, step->second, batch->row_count, err);
    if (!routing.logits) return 0;
    infer__pool_run(pool, infer__routing_task, &routing, INFER__ROUTING_TASKS);
    for (int task = 0; task < INFER__ROUTING_TASKS; task++) {
        for (uint32_t i = 0; i < step->experts.count; i++) wanted->is_wanted[i] |= routing.is_wanted[task][i];
    }
    wanted->step = step;
    return 1;
}

/* Contexts take turns in the window. */
static int infer__run_on_gpu(infer__vk_runner *runner, const infer__batch *batch, const infer__crossing *crossing,
                             infer__output *outputs, infer_error *err) {
    const infer__vk_cut cut = {crossing->imports, crossing->exports, crossing->rows_in, crossing->rows_out};
    const infer__vk_backend *owner = runner->backend->parent ? runner->backend->parent : runner->backend;
    infer__vk_uploader *streamer = crossing->streams ? owner->weights.streamer : NULL;
    if (!streamer) return infer__vk_run_between(runner, batch, cut, crossing->values, outputs, err);
    infer__vk_wanted_experts wanted;
    infer__mutex_lock(&streamer->mutex);
    const int ok = infer__find_wanted_experts(runner, batch, crossing->imports, streamer->pool, &wanted, err) &&
                   infer__vk_stream_layer(streamer, crossing->streamed_layer, &wanted, err) &&
                   infer__vk_run_between(runner, batch, cut, crossing->values, outputs, err);
    infer__mutex_unlock(&streamer->mutex);
    return ok;
}
#endif

static int infer__run_on_site(const infer__site *site, infer__runner *runner, const infer__batch *batch,
                              const infer__crossing *crossing, infer__output *outputs, infer_error *err) {
    const infer__slot_set imports = crossing->imports, exports = crossing->exports;
#ifdef INFER__VULKAN
    if (site->is_gpu) return infer__run_on_gpu((infer__vk_runner *)runner, batch, crossing, outputs, err);
#endif
    (void)site;
    int ok = 1;
    for (infer__slot slot = 0; ok && !infer__is_paused(batch) && imports >> slot; slot++)
        ok = !(imports >> slot & 1) || runner->write_slot(runner, slot, crossing->rows_in, crossing->values[slot], err);
    ok = ok && runner->run(runner, batch, outputs, err);
    for (infer__slot slot = 0; ok && !infer__is_paused(batch) && exports >> slot; slot++)
        ok = !(exports >> slot & 1) || runner->read_slot(runner, slot, crossing->rows_out, crossing->values[slot], err);
    return ok;
}
