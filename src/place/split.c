/* A plan split over several sites. Each has a part with an ordinary back end, and a batch takes a route through them.
 */

/* Adjacent steps on one site. Slots pass between sites through the host. */
typedef struct infer__leg {
    uint32_t site;
    uint32_t first_step, end_step;
    infer__slot_set imports, exports;
    int streams; /* some of its weights are the host's */
    uint32_t streamed_layer;
    uint32_t attention_end; /* the step after its last attention, or 0 */
    int is_visit;           /* that is its only one, and the host has its cache */
} infer__leg;

typedef struct infer__route {
    infer__leg *legs;
    uint32_t leg_count;
} infer__route;

typedef struct infer__split_plan {
    infer__backend base;
    infer__heap *heap;
    infer__arena arena;
    uint64_t host_bytes; /* of this and its arena */
    const infer__plan *plan;
    const infer__placement *placement;
    infer__step_sites *sites;
    infer__route routes[2];                                 /* as infer__step_sites */
    infer__slot_set carried, opened[INFER_MAX_DEVICES + 1]; /* to or from any site, and each */
    uint32_t part_count;
    infer__part parts[INFER_MAX_DEVICES + 1];    /* some may have no steps, and then no back end */
    uint8_t *is_streamed[INFER_MAX_DEVICES + 1]; /* for each step of each part */
    infer__backend *backends[INFER_MAX_DEVICES + 1];
} infer__split_plan;

static int infer__runs_on(infer__step_sites sites, uint32_t site) {
    return sites.in[0] == site || sites.in[1] == site;
}

/* A leg streams the weights of one layer at most. If those are experts alone, it starts with them, so that their router
 * has run. */
static void infer__lay_legs(infer__split_plan *split, int way) {
    const infer__plan *plan = split->plan;
    infer__route *route = &split->routes[way];
    infer__leg *leg = NULL;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const uint32_t site = split->sites[i].in[way], layer = plan->steps[i].layer;
        const int streams = site != split->sites[i].in[0];
        const int is_experts = plan->steps[i].kind == INFER__STEP_EXPERTS;
        const int attends = plan->steps[i].kind == INFER__STEP_ATTENTION;
        if (!leg || leg->site != site || (streams && (leg->streams ? layer != leg->streamed_layer : is_experts)) ||
            (attends && leg->attention_end && (streams || leg->is_visit))) {
            leg = &route->legs[route->leg_count++];
            INFER__ZERO(*leg);
            leg->site = site;
            leg->first_step = i;
        }
        leg->end_step = i + 1;
        leg->streams |= streams;
        leg->is_visit |= streams && attends;
        if (streams) leg->streamed_layer = layer;
        if (attends) leg->attention_end = i + 1;
    }
}

/* A value goes to the host from the leg that wrote it, and to each other site once. */
static void infer__find_crossings(infer__split_plan *split, const infer__route *route) {
    infer__leg *writers[INFER__MAX_SLOTS] = {NULL};
    infer__slot_set held[INFER_MAX_DEVICES + 1] = {0}, unread = 0;
    for (infer__leg *leg = route->legs; leg < route->legs + route->leg_count; leg++) {
        for (uint32_t i = leg->first_step; i < leg->end_step; i++) {
            const infer__step *step = &split->plan->steps[i];
            const infer__slot_set output = infer__slot_bit(step->output);
            /* Steps that write a slot in turn each fill some of its columns. */
            const infer__slot_set reads = infer__step_reads(step) | (output & unread),
                                  lacked = reads & ~held[leg->site];
            for (infer__slot slot = 0; lacked >> slot; slot++) {
                if (writers[slot]) writers[slot]->exports |= lacked & infer__slot_bit(slot);
            }
            leg->imports |= lacked;
            for (uint32_t site = 0; site < split->part_count; site++) held[site] &= ~output;
            held[leg->site] |= reads | output;
            unread = (unread & ~reads) | output;
            writers[step->output] = leg;
        }
    }
    for (infer__slot slot = 0; slot < split->plan->slot_count; slot++) {
        if (writers[slot]) writers[slot]->exports |= split->placement->outputs & infer__slot_bit(slot);
    }
    for (const infer__leg *leg = route->legs; leg < route->legs + route->leg_count; leg++) {
        split->opened[leg->site] |= leg->imports | leg->exports;
        split->carried |= leg->imports | leg->exports;
    }
}

/* A back end makes outputs after its plan's last step, so only the part with the head ends with one that runs. */
static int infer__make_part(infer__split_plan *split, uint32_t site, infer_error *err) {
    const infer__plan *plan = split->plan;
    const uint32_t last = plan->step_count - 1;
    const int has_head = plan->steps[last].output == INFER__SLOT_RESULT && split->sites[last].in[0] == site;
    infer__part *part = &split->parts[site];
    uint32_t count = 0;
    for (uint32_t i = 0; i < plan->step_count; i++) count += (uint32_t)infer__runs_on(split->sites[i], site);
    if (!count) return 1;
    if (!infer__part_init(part, plan, count, &split->arena, split->heap, err)) return 0;
    uint8_t *is_streamed = INFER__TAKE(&split->arena, split->heap, uint8_t, count + plan->slot_count, err);
    if (!is_streamed) return 0;
    split->is_streamed[site] = (uint8_t *)memset(is_streamed, 0, count + plan->slot_count);
    if (has_head) infer__part_open_slots(part, split->opened[site]);
    for (uint32_t i = 0; i < plan->step_count; i++) {
        for (int way = 0; way < 2; way++) {
            if (split->sites[i].in[way] == site) split->sites[i].index_in_part[way] = part->plan.step_count;
        }
        if (!infer__runs_on(split->sites[i], site)) continue;
        is_streamed[part->plan.step_count] = split->sites[i].in[0] != site;
        infer__part_add(part, i, is_streamed[part->plan.step_count]);
    }
    if (!has_head) infer__part_open_slots(part, split->opened[site] | infer__slot_bit(INFER__SLOT_RESIDUAL));
    return 1;
}

static void infer__split_free(infer__backend *base) {
    infer__split_plan *split = (infer__split_plan *)base;
    if (!split) return;
    for (uint32_t site = 0; site < split->part_count; site++) {
        if (split->backends[site]) split->backends[site]->destroy(split->backends[site]);
    }
    infer__arena_free(&split->arena, split->heap);
    infer__release(split->heap, split);
}

static int infer__split_init(infer__split_plan *split, infer_error *err) {
    const infer__placement *placement = split->placement;
    const uint32_t step_count = split->plan->step_count;
    split->part_count = placement->host + 1;
    split->carried = placement->inputs | placement->outputs;
    split->sites = INFER__TAKE(&split->arena, split->heap, infer__step_sites, step_count, err);
    if (!split->sites) return 0;
    infer__assign_steps(placement, split->plan, split->sites);
    for (int way = 0; way < 2; way++) {
        split->routes[way].legs = INFER__TAKE(&split->arena, split->heap, infer__leg, step_count, err);
        if (!split->routes[way].legs) return 0;
        infer__lay_legs(split, way);
        infer__find_crossings(split, &split->routes[way]);
    }
    for (uint32_t site = 0; site < split->part_count; site++) {
        if (!infer__make_part(split, site, err)) return 0;
    }
    return 1;
}

/* The parts and routes, without back ends. Both `plan` and `placement` must outlive it. */
static infer__split_plan *infer__split_new(infer__heap *heap, const infer__plan *plan,
                                           const infer__placement *placement, infer_error *err) {
    const uint64_t start = heap->host_bytes;
    infer__split_plan *split = INFER__NEW(heap, infer__split_plan, 1, "placement", err);
    if (!split) return NULL;
    split->heap = heap;
    split->plan = plan;
    split->placement = placement;
    const int ok = infer__split_init(split, err);
    split->host_bytes = heap->host_bytes - start;
    if (ok) return split;
    infer__split_free(&split->base);
    return NULL;
}

/* Such a plan needs only that site's own back end. */
static int infer__is_whole(const infer__split_plan *split) {
    return split->routes[0].leg_count == 1 && split->routes[1].leg_count == 1 && !split->routes[1].legs->streams &&
           !split->carried;
}

/* The batch size that reads prompts fastest. Each batch that streams sends all the host's weights, so those are long.
 */
static uint32_t infer__split_best_rows(const infer__split_plan *split) {
    const infer__placement *placement = split->placement;
    uint32_t rows = placement->sites[split->sites[split->plan->step_count - 1].in[0]].best_rows;
    for (uint32_t i = 0; i < split->plan->step_count; i++) {
        if (split->sites[i].in[0] != split->sites[i].in[1]) return 2048;
        if (split->plan->steps[i].kind != INFER__STEP_EMBED)
            rows = INFER__MIN(rows, placement->sites[split->sites[i].in[0]].best_rows);
    }
    return rows;
}
