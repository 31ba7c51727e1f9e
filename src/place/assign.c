/* A placement, and the site that it gives each step. The layers and then the head are the plan's stages. */

typedef struct infer__placement {
    infer__site sites[INFER_MAX_DEVICES + 1]; /* the listed devices, then the host */
    uint32_t host;                            /* its index, which is also the count of the others */
    infer__slot_set inputs, outputs;          /* of a plan that is a range of layers */
    uint32_t gpu_layers, cpu_expert_layers;
    uint32_t stream_rows; /* or 0 */
    int embeds_on_host, cache_follows_layers;
    uint8_t stage_sites[INFER__MAX_LAYERS + 1];
} infer__placement;

static uint32_t infer__stage_of(const infer__plan *plan, const infer__step *step) {
    return step->output == INFER__SLOT_RESULT ? plan->layer_count : step->layer;
}

static uint32_t infer__first_stage(const infer__plan *plan) {
    return infer__stage_of(plan, plan->steps);
}

static uint32_t infer__end_stage(const infer__plan *plan) {
    return infer__stage_of(plan, &plan->steps[plan->step_count - 1]) + 1;
}

static int infer__is_left_to_host(const infer__placement *placement, const infer__step *step) {
    return step->kind == INFER__STEP_EMBED
               ? placement->embeds_on_host
               : step->kind == INFER__STEP_EXPERTS && step->layer < placement->cpu_expert_layers;
}

/* Deals the last `gpu_layers` stages out to the devices, in order, so that each has about its share of their bytes. */
static void infer__deal_stages(infer__placement *placement, const infer__plan *plan, const float *given_shares) {
    const uint32_t end = infer__end_stage(plan), first = end - placement->gpu_layers;
    double bytes[INFER__MAX_LAYERS + 1] = {0}, shares[INFER_MAX_DEVICES] = {0}, all_bytes = 0, all_shares = 0;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (infer__stage_of(plan, step) < first || infer__is_left_to_host(placement, step)) continue;
        bytes[infer__stage_of(plan, step)] += (double)infer__step_weight_bytes(step);
        all_bytes += (double)infer__step_weight_bytes(step);
    }
    for (uint32_t i = 0; i < placement->host; i++) all_shares += shares[i] = given_shares[i];
    const int has_shares = all_shares > 0;
    for (uint32_t i = 0; !has_shares && i < placement->host; i++)
        all_shares += shares[i] = (double)placement->sites[i].room + 1;

    memset(placement->stage_sites, (int)placement->host, sizeof placement->stage_sites);
    double dealt = 0, due = shares[0];
    for (uint32_t stage = first, site = 0; stage < end; dealt += bytes[stage++]) {
        while (site + 1 < placement->host && (dealt + bytes[stage] / 2) * all_shares > due * all_bytes)
            due += shares[++site];
        placement->stage_sites[stage] = (uint8_t)site;
    }
}

/* Where a step runs: [0] as a rule, and [1] in a batch that streams weights. */
typedef struct infer__step_sites {
    uint8_t in[2];
    uint32_t index_in_part[2];
} infer__step_sites;

static void infer__assign_steps(const infer__placement *placement, const infer__plan *plan, infer__step_sites *sites) {
    const uint8_t host = (uint8_t)placement->host;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const uint8_t home = placement->stage_sites[infer__stage_of(plan, step)], device = home == host ? 0 : home;
        const int can_run = !placement->sites[device].is_gpu || !infer__gpu_obstacle(plan, step);
        uint8_t site = infer__uses_pages(step) && !placement->cache_follows_layers ? device : home;
        if (!can_run || infer__is_left_to_host(placement, step)) site = host;
        if (step->kind == INFER__STEP_ATTENTION && step->attention.only_reads_cache) {
            uint32_t writer = 0;
            while (&plan->steps[writer].attention != plan->cache_layers[step->attention.cache_layer]) writer++;
            site = sites[writer].in[0];
        }
        /* Unless the first device is a GPU, the host may be the reference, whose cells are of another type. */
        const int can_visit = step->kind == INFER__STEP_ATTENTION && site == host && placement->sites->is_gpu &&
                              placement->sites[device].is_gpu;
        const int streams = placement->stream_rows && can_run && !step->outputs_only &&
                            (can_visit || !infer__uses_pages(step)) && step->kind != INFER__STEP_EMBED;
        sites[i].in[0] = site;
        sites[i].in[1] = streams ? device : site;
    }
}
