/* From a plan and the caller's options to a back end. */

static void infer__leave_sites(infer__placement *placement, infer__heap *heap) {
    for (size_t i = 0; i < INFER__COUNT(placement->sites); i++) infer__leave_site(&placement->sites[i], heap);
}

/* A GPU that is listed twice shares its room out. */
static void infer__share_room(infer__placement *placement) {
    for (infer__site *site = placement->sites; site < placement->sites + placement->host; site++) {
        uint32_t twins = 0;
        for (uint32_t i = 0; i < placement->host; i++) twins += !strcmp(placement->sites[i].id, site->id);
        site->room /= INFER__MAX(twins, 1u);
    }
}

static int infer__find_sites(infer__placement *placement, infer__heap *heap, const infer__plan *plan,
                             const infer_options *options, infer_error *err) {
    INFER__ZERO(placement->sites);
    placement->host = 0;
    for (const char *id = options->device, *end = NULL; !end || *end; id = end + 1) {
        end = id + strcspn(id, ",");
        if (placement->host == INFER_MAX_DEVICES)
            return infer__fail(err, INFER_ERROR_ARGUMENT, "a model takes at most %d devices", INFER_MAX_DEVICES);
        if (!infer__find_site(&placement->sites[placement->host++], id, (size_t)(end - id), heap, plan, options, err))
            return 0;
    }
    for (uint32_t i = 0; i < INFER_MAX_DEVICES; i++) {
        const float share = options->placement.shares[i];
        if (share >= 0 && share <= (i < placement->host ? FLT_MAX : 0)) continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, "share %u is %s", i + 1,
                           i < placement->host ? "negative or not a number" : "for a device that is not listed");
    }
    infer__share_room(placement);
    const char *host = placement->sites[0].is_gpu ? "cpu" : placement->sites[0].id;
    return infer__find_site(&placement->sites[placement->host], host, strlen(host), heap, plan, options, err);
}

/* The placement's inputs and outputs are set. It needs infer__leave_sites whatever happens. */
static infer__split_plan *infer__choose_split(infer__placement *placement, infer__heap *heap, const infer__plan *plan,
                                              const infer_options *options, infer_error *err) {
    const int ok =
        infer__find_sites(placement, heap, plan, options, err) && infer__fit(placement, heap, plan, options, err);
    return ok ? infer__split_new(heap, plan, placement, err) : NULL;
}

static void infer__describe_split(const infer__split_plan *split, const infer_options *options, infer_layout *layout) {
    const infer__placement *placement = split->placement;
    const infer__plan *plan = split->plan;
    const int is_host_alone = placement->host == 1 && !placement->sites[0].is_gpu;
    INFER__ZERO(*layout);
    layout->gpu_layers = is_host_alone ? 0 : placement->gpu_layers;
    layout->cpu_expert_layers = placement->cpu_expert_layers;
    layout->context_length = infer__planned_context(split, options).max_length;
    layout->stream_rows = placement->stream_rows;
    layout->cache_follows_layers = placement->cache_follows_layers;
    layout->share_count = is_host_alone ? 1 : split->part_count;
    for (uint32_t site = 0; site < layout->share_count; site++)
        memcpy(layout->shares[site].id, placement->sites[site].id, sizeof layout->shares[site].id);
    for (uint32_t stage = infer__first_stage(plan); stage < infer__end_stage(plan); stage++)
        layout->shares[placement->stage_sites[stage]].layers++;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const int is_tied = i && step->segments->weights == plan->steps->segments->weights &&
                            split->sites[i].in[0] == split->sites->in[0];
        if (!is_tied) layout->shares[split->sites[i].in[0]].weight_bytes += infer__step_weight_bytes(step);
    }
}

static void infer__log_split(const infer__split_plan *split, const infer_layout *layout) {
    const infer_host *host = &split->heap->host;
    if (infer__is_whole(split)) return;
    for (const infer_share *share = layout->shares; share < layout->shares + layout->share_count; share++) {
        infer__log(host, INFER_LOG_INFO, "%s has %u of the layers and %.1f MiB of weights", share->id, share->layers,
                   (double)share->weight_bytes / (1 << 20));
    }
    if (layout->cpu_expert_layers)
        infer__log(host, INFER_LOG_INFO, "the CPU has the experts of %u layers", layout->cpu_expert_layers);
    if (layout->cache_follows_layers) infer__log(host, INFER_LOG_INFO, "the CPU has the cache of its layers");
    if (layout->stream_rows)
        infer__log(host, INFER_LOG_INFO, "batches of %u rows or more stream the CPU's weights", layout->stream_rows);
    for (uint32_t i = 0; split->placement->sites[0].is_gpu && i < split->plan->step_count; i++) {
        const infer__step *step = &split->plan->steps[i];
        const char *obstacle = infer__gpu_obstacle(split->plan, step);
        if (!obstacle) continue;
        infer__log(host, INFER_LOG_WARNING, "steps such as '%s' of layer %u run on the CPU: the GPU needs %s",
                   step->name, step->layer, obstacle);
        break;
    }
}

/* Makes one part's progress that of the whole. */
typedef struct infer__part_progress {
    const infer_options *options;
    double done, share;
} infer__part_progress;

static int infer__report_part_progress(void *user, float fraction) {
    const infer__part_progress *progress = (const infer__part_progress *)user;
    return infer__report_progress(progress->options, (float)(progress->done + fraction * progress->share), NULL);
}

static int infer__load_parts(infer__split_plan *split, infer__placement *placement, const infer_options *options,
                             infer_error *err) {
    infer__part_progress progress = {options, 0, 0};
    infer_options own = *options;
    own.progress = infer__report_part_progress;
    own.user = &progress;
    for (uint32_t site = 0; site < split->part_count; site++) {
        progress.done = (double)INFER__MIN(site, placement->host) / placement->host;
        progress.share = site < placement->host ? 1.0 / placement->host : 0;
        if (!split->parts[site].plan.step_count) continue;
        split->backends[site] = infer__site_backend(&placement->sites[site], split->heap, &split->parts[site].plan,
                                                    split->is_streamed[site], own, err);
        if (!split->backends[site]) return 0;
        if (!split->base.device.id[0]) split->base.device = split->backends[site]->device;
    }
    split->base.best_rows = infer__split_best_rows(split);
    split->base.new_runner = infer__split_runner_new;
    split->base.derive = infer__split_derive;
    split->base.destroy = infer__split_free;
    return infer__report_progress(options, 1, err);
}

static infer__backend *infer__place_as_asked(infer__placement *placement, infer__heap *heap, const infer__plan *plan,
                                             const infer_options *options, infer_layout *layout, infer_error *err) {
    infer__split_plan *split = infer__choose_split(placement, heap, plan, options, err);
    infer__backend *backend = NULL;
    if (split) {
        infer__describe_split(split, options, layout);
        infer__log_split(split, layout);
        if (infer__is_whole(split)) {
            backend = infer__site_backend(&placement->sites[split->sites->in[0]], heap, plan, NULL, *options, err);
        } else if (infer__load_parts(split, placement, options, err)) {
            backend = &split->base;
        }
        if (backend != &split->base) infer__split_free(&split->base);
    }
    infer__leave_sites(placement, heap);
    return backend;
}

/* Only "auto" falls back to the CPU. Returns whether it does, and changes the options if so. */
static int infer__fall_back(infer_options *options, const infer_error *failure, infer_error *err) {
    const infer_status code = failure->code;
    if (strcmp(options->device, "auto") != 0 ||
        (code != INFER_ERROR_DEVICE && code != INFER_ERROR_UNSUPPORTED && code != INFER_ERROR_OUT_OF_MEMORY)) {
        if (err) *err = *failure;
        return 0;
    }
    infer__log(&options->host, INFER_LOG_WARNING, "running on the CPU: %s", failure->message);
    options->device = "cpu";
    return 1;
}

/* `options` has its device and threads filled in. The placement must outlive the back end. */
static infer__backend *infer__place(infer__placement *placement, infer__heap *heap, const infer__plan *plan,
                                    infer_options options, infer_layout *layout, infer_error *err) {
    infer_error failure;
    infer__backend *backend;
    infer__clear_error(&failure);
    do {
        backend = infer__place_as_asked(placement, heap, plan, &options, layout, &failure);
    } while (!backend && infer__fall_back(&options, &failure, err));
    return backend;
}

/* The same on one device, whatever room it has. */
static infer__backend *infer__place_whole(infer__heap *heap, const infer__plan *plan, infer_options options,
                                          infer_error *err) {
    infer_error failure;
    infer__backend *backend;
    infer__clear_error(&failure);
    do {
        infer__site site;
        INFER__ZERO(site);
        const int ok = infer__find_site(&site, options.device, strlen(options.device), heap, plan, &options, &failure);
        backend = ok ? infer__site_backend(&site, heap, plan, NULL, options, &failure) : NULL;
        infer__leave_site(&site, heap);
    } while (!backend && infer__fall_back(&options, &failure, err));
    return backend;
}
