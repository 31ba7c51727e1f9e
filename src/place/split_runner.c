/* Takes a batch along a split plan's route. */

#ifdef INFER__VULKAN
/* The most that a GPU takes or leaves at once. */
static uint64_t infer__cut_bytes(const infer__split_plan *split, uint32_t site, uint32_t rows) {
    uint64_t most = 0;
    for (const infer__route *route = split->routes; route < split->routes + 2; route++) {
        for (const infer__leg *leg = route->legs; leg < route->legs + route->leg_count; leg++) {
            if (leg->site != site) continue;
            most = INFER__MAX(most, infer__vk_slots_bytes(split->plan, leg->imports, rows));
            most = INFER__MAX(most, infer__vk_slots_bytes(split->plan, leg->exports, rows));
        }
    }
    return most;
}
#endif

/* The rows that the steps from `first` on read. */
static uint32_t infer__rows_from(const infer__plan *plan, const infer__batch *batch, uint32_t first) {
    const infer__step *step = plan->steps + first;
    const int reads_outputs = first < plan->step_count && step->outputs_only && step->kind != INFER__STEP_MEAN;
    return reads_outputs ? batch->output_count : batch->row_count;
}

/* Runs those of the leg's steps that the batch asks for. */
static int infer__run_leg(infer__split_runner *runner, const infer__leg *leg, int way, const infer__batch *batch,
                          infer__output *outputs, infer_error *err) {
    const infer__split_plan *split = runner->split;
    const infer__part_runner *part = &runner->parts[leg->site];
    const uint32_t first = INFER__MAX(leg->first_step, batch->first_step);
    const uint32_t end = INFER__MIN(leg->end_step, batch->end_step);
    const uint32_t rows_in = infer__rows_from(split->plan, batch, first);
    const uint32_t rows_out = infer__rows_from(split->plan, batch, end);
    if (first >= end || !rows_in) return 1;
    const infer__slot_set imports = first == leg->first_step ? leg->imports : 0;
    const infer__slot_set exports = end == leg->end_step && rows_out ? leg->exports : 0;
    infer__batch own = *batch;
    own.sequences = part->own.tables;
    own.first_step = split->sites[first].index_in_part[way];
    own.end_step = own.first_step + end - first;
    if (end < split->plan->step_count) own.top_k = 0;
    if (leg->streams) own.pace = NULL; /* other contexts wait for the window */
    if (batch->step_seconds) {
        own.step_seconds = part->step_seconds;
        memcpy(own.step_seconds + own.first_step, batch->step_seconds + first, (end - first) * sizeof(double));
    }
    runner->last = part->runner;
    const infer__crossing crossing = {
        imports, exports, rows_in, rows_out, runner->carried, leg->streams, leg->streamed_layer};
    const infer__site *site = &split->placement->sites[leg->site];
    const int ok = leg->is_visit && first < leg->attention_end && leg->attention_end <= end
                       ? infer__run_visit(runner, leg->attention_end - 1, own, &crossing, outputs, err)
                       : infer__run_on_site(site, part->runner, &own, &crossing, outputs, err);
    if (!ok) return 0;
    if (batch->step_seconds)
        memcpy(batch->step_seconds + first, own.step_seconds + own.first_step, (end - first) * sizeof(double));
    return 1;
}

static int infer__split_run(infer__runner *base, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    infer__split_runner *runner = (infer__split_runner *)base;
    const infer__split_plan *split = runner->split;
    infer__pace *pace = batch->pace;
    const uint32_t stream_rows = pace && pace->never_waits ? 0 : split->placement->stream_rows;
    const int way = stream_rows && batch->row_count >= stream_rows;
    const infer__route *route = &split->routes[way];
    if (!infer__is_paused(batch)) {
        for (uint32_t site = 0; site < split->part_count; site++) {
            if (runner->parts[site].runner && !infer__make_part_tables(runner, site, batch, err)) return 0;
        }
        runner->has_finished = batch->end_step == split->plan->step_count;
        runner->leg = route->legs;
        runner->leg_is_paused = 0;
    }
    if (pace) pace->is_paused = runner->leg_is_paused;
    while (runner->leg < route->legs + route->leg_count) {
        if (!infer__run_leg(runner, runner->leg, way, batch, outputs, err)) return 0;
        runner->leg_is_paused = infer__is_paused(batch);
        if (runner->leg_is_paused) break;
        runner->leg++;
        if (pace && (pace->is_paused = infer__seconds() > pace->deadline) != 0) break;
    }
    return 1;
}

static void infer__split_abandon(infer__runner *base) {
    infer__runner *last = ((infer__split_runner *)base)->last;
    if (last->abandon) last->abandon(last);
}

static const float *infer__split_read_logits(infer__runner *base, uint32_t output, infer_error *err) {
    infer__runner *last = ((infer__split_runner *)base)->last;
    return last->read_logits(last, output, err);
}

static int infer__split_read_slot(infer__runner *base, infer__slot slot, uint32_t row_count, float *values,
                                  infer_error *err) {
    const infer__split_runner *runner = (const infer__split_runner *)base;
    if (!runner->has_finished || !(runner->split->placement->outputs >> slot & 1))
        return runner->last->read_slot(runner->last, slot, row_count, values, err);
    memcpy(values, runner->carried[slot], (size_t)row_count * runner->split->plan->widths[slot] * sizeof *values);
    return 1;
}

/* The slot is one of the placement's inputs. */
static int infer__split_write_slot(infer__runner *base, infer__slot slot, uint32_t row_count, const float *values,
                                   infer_error *err) {
    const infer__split_runner *runner = (const infer__split_runner *)base;
    (void)err;
    memcpy(runner->carried[slot], values, (size_t)row_count * runner->split->plan->widths[slot] * sizeof *values);
    return 1;
}

static void infer__split_runner_free(infer__runner *base) {
    infer__split_runner *runner = (infer__split_runner *)base;
    for (infer__part_runner *part = runner->parts; part < runner->parts + INFER__COUNT(runner->parts); part++) {
        if (part->runner) part->runner->destroy(part->runner);
        infer__release_tables(&part->own, runner->heap);
        infer__release_tables(&part->visit, runner->heap);
        infer__release(runner->heap, part->visit_slabs);
        infer__release(runner->heap, part->step_seconds);
    }
    for (int slot = 0; slot < INFER__MAX_SLOTS; slot++) infer__release(runner->heap, runner->carried[slot]);
    infer__release(runner->heap, runner->slabs);
    infer__release(runner->heap, runner->portable);
    infer__release(runner->heap, runner);
}

static int infer__split_runner_init(infer__split_runner *runner, const infer__runner_options *options,
                                    infer_error *err) {
    const infer__split_plan *split = runner->split;
    for (uint32_t site = 0; site < split->part_count; site++) {
        infer__backend *backend = split->backends[site];
        infer__part_runner *part = &runner->parts[site];
        if (!backend) continue;
        part->step_seconds = INFER__NEW(runner->heap, double, split->parts[site].plan.step_count, "profile", err);
        if (part->step_seconds) part->runner = backend->new_runner(backend, runner->heap, options, err);
        if (!part->runner) return 0;
#ifdef INFER__VULKAN
        if (split->placement->sites[site].is_gpu &&
            !infer__vk_host_copy((infer__vk_runner *)part->runner, infer__cut_bytes(split, site, options->max_rows),
                                 err))
            return 0;
#endif
        if (!runner->last) runner->last = part->runner;
    }
    for (infer__slot slot = 0; split->carried >> slot; slot++) {
        if (!(split->carried >> slot & 1)) continue;
        runner->carried[slot] = infer__allocate_rows(runner->heap, options->max_rows, split->plan->widths[slot], err);
        if (!runner->carried[slot]) return 0;
    }
    infer__split_offer_pages(runner);
    return 1;
}

static infer__runner *infer__split_runner_new(infer__backend *backend, infer__heap *heap,
                                              const infer__runner_options *options, infer_error *err) {
    infer__split_runner *runner = INFER__NEW(heap, infer__split_runner, 1, "runner", err);
    if (!runner) return NULL;
    runner->split = (const infer__split_plan *)backend;
    runner->heap = heap;
    runner->base.run = infer__split_run;
    runner->base.abandon = infer__split_abandon;
    runner->base.read_logits = infer__split_read_logits;
    runner->base.read_slot = infer__split_read_slot;
    runner->base.write_slot = infer__split_write_slot;
    runner->base.destroy = infer__split_runner_free;
    if (infer__split_runner_init(runner, options, err)) return &runner->base;
    infer__split_runner_free(&runner->base);
    return NULL;
}

/* The same placement for a plan with more steps. */
static infer__backend *infer__split_derive(infer__backend *base, infer__heap *heap, const infer__plan *plan,
                                           infer_error *err) {
    const infer__split_plan *parent = (const infer__split_plan *)base;
    infer__split_plan *split = infer__split_new(heap, plan, parent->placement, err);
    if (!split) return NULL;
    split->base = parent->base;
    for (uint32_t site = 0; site < split->part_count; site++) {
        infer__backend *old = parent->backends[site];
        const infer__plan *part = &split->parts[site].plan;
        if (!part->step_count) continue;
        if (!old) infer__fail(err, INFER_ERROR_UNSUPPORTED, "an adapter needs a device that the model does not use");
        split->backends[site] = old ? old->derive(old, heap, part, err) : NULL;
        if (split->backends[site]) continue;
        infer__split_free(&split->base);
        return NULL;
    }
    return &split->base;
}
