/* Chooses a placement: the caller's, or the fastest that the GPUs have room for. */

typedef struct infer__fitter {
    infer__placement *placement;
    const infer__plan *plan;
    const infer_options *options;
    infer__heap *heap;
    uint32_t stages, expert_layers; /* the second counts up to the last layer that has experts */
    uint64_t cache_bytes;           /* on the first device, in the placement last tried */
} infer__fitter;

/* Sending a layer's weights takes the same time for any batch, and computing it on the CPU a time for each row. The
 * speeds are those of a middling bus and core, and not measured, so that a prompt's results do not depend on timing. */
static uint32_t infer__rows_worth_streaming(const infer__fitter *fitter) {
    const double bytes_per_second = 16e9, operations_per_second = 60e9 * fitter->options->threads;
    const infer__placement *placement = fitter->placement;
    const infer__plan *plan = fitter->plan;
    double bytes = 0, operations = 0;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const int is_on_host = placement->stage_sites[infer__stage_of(plan, step)] == placement->host ||
                               infer__is_left_to_host(placement, step);
        if (!is_on_host || step->kind == INFER__STEP_EMBED || !step->segment_count) continue;
        const infer_tensor *tensor = step->segments->weights;
        const double size = (double)infer__step_weight_bytes(step);
        const double used = step->kind == INFER__STEP_EXPERTS ? (double)step->experts.used / step->experts.count : 1;
        bytes += size;
        operations += 2 * used * size * (double)tensor->dimensions[0] /
                      (double)infer_row_size(tensor->type, tensor->dimensions[0]);
    }
    if (operations <= 0) return 0;
    const uint32_t given = fitter->options->placement.stream_rows;
    if (given) return given == UINT32_MAX ? 0 : given;
    const double rows = bytes / bytes_per_second * operations_per_second / operations;
    return placement->sites[0].streams_well ? (uint32_t)INFER__MIN(INFER__MAX(rows, 32), 2048) : 0;
}

/* What the GPU gives up of the things that only speed up the host's layers: holding their cache, and then room to
 * stream them too. */
enum { INFER__SPARING_NOTHING, INFER__SPARING_CACHE, INFER__SPARING_STREAMS };

static void infer__set_counts(const infer__fitter *fitter, uint32_t gpu_layers, uint32_t cpu_expert_layers,
                              int embeds_on_host, int sparing) {
    const infer_placement *asked = &fitter->options->placement;
    infer__placement *placement = fitter->placement;
    placement->gpu_layers = INFER__MIN(gpu_layers, fitter->stages);
    placement->cpu_expert_layers = INFER__MIN(cpu_expert_layers, fitter->expert_layers);
    placement->embeds_on_host = embeds_on_host || placement->cpu_expert_layers || gpu_layers < fitter->stages;
    placement->cache_follows_layers =
        gpu_layers < fitter->stages && (sparing >= INFER__SPARING_CACHE || asked->cache_follows_layers);
    infer__deal_stages(placement, fitter->plan, asked->shares);
    placement->stream_rows =
        sparing == INFER__SPARING_STREAMS && !asked->stream_rows ? 0 : infer__rows_worth_streaming(fitter);
}

/* For what a footprint leaves out: a GPU's trial as it loads, and then a context's lists. */
enum { INFER__LIMIT_MARGIN = 3 << 20 };

/* Returns 1 if each GPU has room for its part and all keep to the memory limit, 0 if not, and -1 on failure. */
static int infer__has_room(infer__fitter *fitter, infer_error *err) {
    const infer__placement *placement = fitter->placement;
    const uint64_t limit = infer__room_under_limit(fitter->heap);
    infer__split_plan *split = infer__split_new(fitter->heap, fitter->plan, placement, err);
    uint64_t model_bytes = 0, context_bytes = 0, cache_bytes = 0, staging_bytes = 0;
    int verdict = split ? 1 : -1;
    for (uint32_t site = 0; verdict > 0 && site < split->part_count; site++) {
        infer__footprint needs;
        if (!placement->sites[site].is_gpu && limit == UINT64_MAX) continue;
        verdict = infer__measure_part(split, site, fitter->options, &needs, err) ? 1 : -1;
        const uint64_t on_gpu = needs.model_bytes[1] + needs.context_bytes[1];
        if (verdict > 0) verdict = on_gpu + needs.cache_bytes[1] <= placement->sites[site].room;
        if (!site) fitter->cache_bytes = needs.cache_bytes[1];
        model_bytes += needs.model_bytes[0] + needs.model_bytes[1];
        context_bytes += needs.context_bytes[0] + needs.context_bytes[1];
        staging_bytes = INFER__MAX(staging_bytes, needs.staging_bytes);
        cache_bytes += needs.cache_bytes[0] + needs.cache_bytes[1];
    }
    infer__split_free((infer__backend *)split);
    if (verdict <= 0) return verdict;
    /* The cache counts against the limit wherever it lies, so no move would make room for a larger one. */
    context_bytes += INFER__MIN(cache_bytes, limit / 2);
    return model_bytes + INFER__MAX(context_bytes, staging_bytes) + INFER__LIMIT_MARGIN <= limit;
}

/* Each rung moves more to the host: nothing, the embedding, a layer's experts at a time, and a layer at a time. */
static int infer__try_rung(infer__fitter *fitter, uint32_t rung, int sparing, infer_error *err) {
    const uint32_t moved = rung ? rung - 1 : 0, experts = INFER__MIN(moved, fitter->expert_layers);
    infer__set_counts(fitter, fitter->stages - (moved - experts), experts, rung != 0, sparing);
    return infer__has_room(fitter, err);
}

/* Sets the first rung from 2 on that has room, and returns as infer__has_room. */
static int infer__search_rungs(infer__fitter *fitter, int sparing, infer_error *err) {
    uint32_t low = 2, high = fitter->expert_layers + fitter->stages;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        const int verdict = infer__try_rung(fitter, middle, sparing, err);
        if (verdict < 0) return -1;
        if (verdict) high = middle;
        if (!verdict) low = middle + 1;
    }
    return infer__try_rung(fitter, high, sparing, err);
}

static int infer__fit_to_room(infer__fitter *fitter, infer_error *err) {
    infer__placement *placement = fitter->placement;
    int verdict = infer__try_rung(fitter, 0, INFER__SPARING_NOTHING, err);
    if (!verdict) verdict = infer__try_rung(fitter, 1, INFER__SPARING_NOTHING, err);
    if (!verdict) verdict = infer__search_rungs(fitter, INFER__SPARING_NOTHING, err);
    /* A cache this large would push out more weights than holding it is worth. */
    const int is_crowded = placement->gpu_layers < fitter->stages && fitter->cache_bytes > placement->sites[0].room / 2;
    if (!verdict || (verdict > 0 && is_crowded)) verdict = infer__search_rungs(fitter, INFER__SPARING_CACHE, err);
    if (!verdict) verdict = infer__search_rungs(fitter, INFER__SPARING_STREAMS, err);
    if (verdict) return verdict > 0;
    return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "%s has %.0f MiB to spare, which is too little for any layer",
                       placement->sites[0].id,
                       (double)INFER__MIN(placement->sites[0].room, infer__room_under_limit(fitter->heap)) / (1 << 20));
}

static int infer__fit(infer__placement *placement, infer__heap *heap, const infer__plan *plan,
                      const infer_options *options, infer_error *err) {
    const infer_placement *asked = &options->placement;
    infer__fitter fitter = {placement, plan, options, heap, infer__end_stage(plan) - infer__first_stage(plan), 0, 0};
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == INFER__STEP_EXPERTS) fitter.expert_layers = step->layer + 1;
    }
    if (placement->host == 1 && !placement->sites[0].is_gpu) {
        infer__set_counts(&fitter, fitter.stages, 0, 0, INFER__SPARING_NOTHING);
        return 1;
    }
    if (!asked->gpu_layers && !asked->cpu_expert_layers) return infer__fit_to_room(&fitter, err);
    const uint32_t gpu_layers = asked->gpu_layers ? asked->gpu_layers : fitter.stages;
    int verdict = 0;
    for (int sparing = INFER__SPARING_NOTHING; !verdict && sparing <= INFER__SPARING_STREAMS; sparing++) {
        infer__set_counts(&fitter, gpu_layers, asked->cpu_expert_layers, 0, sparing);
        verdict = infer__has_room(&fitter, err);
    }
    return verdict >= 0;
}
