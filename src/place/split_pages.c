/* The runner of a split plan, and its pages. Each of those stands for one page in each part that has its kind. */

typedef struct infer__split_slab {
    infer__page firsts[INFER_MAX_DEVICES + 1]; /* 0 where a part has none, and all 0 once it is freed */
    int is_used;
} infer__split_slab;

typedef struct infer__part_runner {
    infer__runner *runner;
    infer__tables own, visit; /* with the part's pages, and with those that visit.c lends */
    infer__page *visit_slabs; /* 0 until one is needed */
    size_t visit_slab_capacity;
    double *step_seconds;
} infer__part_runner;

typedef struct infer__split_runner {
    infer__runner base;
    const infer__split_plan *split;
    infer__heap *heap;
    infer__part_runner parts[INFER_MAX_DEVICES + 1];
    const infer__leg *leg;            /* of the route, while a batch is under way */
    int leg_is_paused;                /* and has begun */
    infer__runner *last;              /* that ran a step */
    int has_finished;                 /* that step was the plan's last */
    float *carried[INFER__MAX_SLOTS]; /* dense rows on their way between sites */
    infer__split_slab *slabs;
    char *portable; /* a part's page */
    size_t slab_capacity, portable_capacity;
} infer__split_runner;

/* A page is its slab's index above these bits, and its offset in them. */
enum { INFER__SLAB_BITS = 40 };

/* NULL unless the part has pages of the kind. */
static infer__runner *infer__page_holder(const infer__split_runner *runner, uint32_t site, int kind) {
    infer__runner *part = runner->parts[site].runner;
    return part && part->page_bytes[kind] ? part : NULL;
}

static infer__page infer__part_page(const infer__split_runner *runner, uint32_t site, int kind, infer__page page) {
    const uint64_t index = page % ((uint64_t)1 << INFER__SLAB_BITS) / runner->base.page_bytes[kind];
    return runner->slabs[page >> INFER__SLAB_BITS].firsts[site] + index * runner->parts[site].runner->page_bytes[kind];
}

static void infer__split_free_slab(infer__runner *base, infer__page first_page) {
    const infer__split_runner *runner = (const infer__split_runner *)base;
    infer__split_slab *slab = &runner->slabs[first_page >> INFER__SLAB_BITS];
    for (uint32_t site = 0; site < runner->split->part_count; site++) {
        infer__runner *part = runner->parts[site].runner;
        if (slab->firsts[site]) part->free_slab(part, slab->firsts[site]);
    }
    INFER__ZERO(*slab);
}

static int infer__split_add_slab(infer__runner *base, infer__page_kind kind, uint64_t bytes, infer__page *first_page,
                                 infer_error *err) {
    infer__split_runner *runner = (infer__split_runner *)base;
    size_t index = 0;
    while (index < runner->slab_capacity && runner->slabs[index].is_used) index++;
    if (!INFER__RESERVE(runner->heap, runner->slabs, runner->slab_capacity, INFER__MAX(index + 1, 16u), "cache slabs",
                        err))
        return 0;
    infer__split_slab *slab = &runner->slabs[index];
    slab->is_used = 1;
    *first_page = (infer__page)index << INFER__SLAB_BITS;
    for (uint32_t site = 0; site < runner->split->part_count; site++) {
        infer__runner *part = infer__page_holder(runner, site, kind);
        const uint64_t count = bytes / base->page_bytes[kind];
        if (!part || part->add_slab(part, kind, count * part->page_bytes[kind], &slab->firsts[site], err)) continue;
        infer__split_free_slab(base, *first_page);
        return 0;
    }
    return 1;
}

static int infer__split_copy_page(infer__runner *base, infer__page_kind kind, infer__page to, infer__page from,
                                  infer_error *err) {
    const infer__split_runner *runner = (const infer__split_runner *)base;
    for (uint32_t site = 0; site < runner->split->part_count; site++) {
        infer__runner *part = infer__page_holder(runner, site, kind);
        if (part && !part->copy_page(part, kind, infer__part_page(runner, site, kind, to),
                                     infer__part_page(runner, site, kind, from), err))
            return 0;
    }
    return 1;
}

/* Between a part's portable page, which is the runner's, and its place in the whole plan's. */
static void infer__move_part_page(const infer__split_runner *runner, uint32_t site, infer__page_kind kind, char *whole,
                                  int to_part) {
    const infer__split_plan *split = runner->split;
    const infer__part *part = &split->parts[site];
    for (uint32_t i = 0; kind == INFER__PAGE_STATE && i < split->plan->step_count; i++) {
        const infer__step *step = &split->plan->steps[i];
        if (!infer__keeps_state(step) || split->sites[i].in[0] != site) continue;
        char *in_part = runner->portable + part->plan.steps[split->sites[i].index_in_part[0]].state_at * sizeof(float);
        char *in_whole = whole + step->state_at * sizeof(float);
        memcpy(to_part ? in_part : in_whole, to_part ? in_whole : in_part,
               infer__state_floats(split->plan, step) * sizeof(float));
    }
    infer__strip all = infer__strips(split->plan, kind, runner->base.cell_types);
    for (infer__strip own = infer__strips(&part->plan, kind, runner->parts[site].runner->cell_types);
         infer__next_strip(&own);) {
        while (infer__next_strip(&all) && all.layer != part->layer_origins[own.layer]) continue;
        char *in_part = runner->portable + own.offset, *in_whole = whole + all.offset;
        const uint32_t size = own.attention->head_size;
        if (to_part) infer__convert_cells(own.type, in_part, all.type, in_whole, INFER__PAGE_TOKENS, size);
        if (!to_part) infer__convert_cells(all.type, in_whole, own.type, in_part, INFER__PAGE_TOKENS, size);
    }
}

static int infer__split_move_page(infer__split_runner *runner, infer__page_kind kind, infer__page page, char *whole,
                                  int to_parts, infer_error *err) {
    for (uint32_t site = 0; site < runner->split->part_count; site++) {
        infer__runner *part = infer__page_holder(runner, site, kind);
        if (!part) continue;
        const infer__page own = infer__part_page(runner, site, kind, page);
        const size_t bytes = infer__portable_page_bytes(&runner->split->parts[site].plan, kind, part->cell_types);
        if (!INFER__RESERVE(runner->heap, runner->portable, runner->portable_capacity, bytes, "a page", err)) return 0;
        if (!to_parts && !part->read_page(part, kind, own, runner->portable, err)) return 0;
        infer__move_part_page(runner, site, kind, whole, to_parts);
        if (to_parts && !part->write_page(part, kind, own, runner->portable, err)) return 0;
    }
    return 1;
}

static int infer__split_read_page(infer__runner *base, infer__page_kind kind, infer__page page, void *portable,
                                  infer_error *err) {
    return infer__split_move_page((infer__split_runner *)base, kind, page, (char *)portable, 0, err);
}

static int infer__split_write_page(infer__runner *base, infer__page_kind kind, infer__page page, const void *portable,
                                   infer_error *err) {
    return infer__split_move_page((infer__split_runner *)base, kind, page, (char *)portable, 1, err);
}

typedef struct infer__part_of {
    const infer__split_runner *runner;
    uint32_t site;
} infer__part_of;

static infer__page infer__to_part_page(const void *user, int kind, infer__page page) {
    const infer__part_of *part = (const infer__part_of *)user;
    return infer__part_page(part->runner, part->site, kind, page);
}

/* Gives a part the batch's tables with its own pages. */
static int infer__make_part_tables(infer__split_runner *runner, uint32_t site, const infer__batch *batch,
                                   infer_error *err) {
    infer__part_runner *part = &runner->parts[site];
    const infer__part_of which = {runner, site};
    return infer__translate_tables(&part->own, runner->heap, batch, part->runner, infer__to_part_page, &which, err);
}

/* The parts' runners are there. */
static void infer__split_offer_pages(infer__split_runner *runner) {
    infer__runner *base = &runner->base;
    base->max_slab_bytes = (uint64_t)1 << (INFER__SLAB_BITS - 1);
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) {
        uint64_t most_pages = UINT32_MAX;
        for (uint32_t site = 0; site < runner->split->part_count; site++) {
            const infer__runner *part = infer__page_holder(runner, site, kind);
            if (!part) continue;
            base->page_bytes[kind] += part->page_bytes[kind];
            most_pages = INFER__MIN(most_pages, part->max_slab_bytes / part->page_bytes[kind]);
        }
        if (base->page_bytes[kind])
            base->max_slab_bytes = INFER__MIN(base->max_slab_bytes, most_pages * base->page_bytes[kind]);
    }
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++)
        base->max_slab_bytes = INFER__MAX(base->max_slab_bytes, base->page_bytes[kind]);
    /* The reference's floats hold the others' halves without loss. */
    for (uint32_t site = 0; site < runner->split->part_count; site++) {
        const infer__runner *part = runner->parts[site].runner;
        for (int side = 0; part && side < 2; side++) {
            const int is_first = part == runner->last;
            if (is_first || part->cell_types[side] == INFER_TYPE_F32) base->cell_types[side] = part->cell_types[side];
        }
    }
    base->add_slab = infer__split_add_slab;
    base->free_slab = infer__split_free_slab;
    base->copy_page = infer__split_copy_page;
    base->read_page = infer__split_read_page;
    base->write_page = infer__split_write_page;
}
