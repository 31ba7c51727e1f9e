/* A sequence's cache in saved state: its full pages, and the checkpoints from which it goes on and from which its next
 * turn will. Cells past the end are left out. */

enum { INFER__SAVED_CHECKPOINTS = 2 };

/* Fixed-size fields with no padding. */
typedef struct infer__saved_layout {
    uint32_t cell_types[2];
    uint32_t computed, is_long, checkpoint_count;
    struct {
        uint32_t position, first_window_page, reasons;
    } checkpoints[INFER__SAVED_CHECKPOINTS]; /* the last is at `computed` */
} infer__saved_layout;

/* The pages of one kind that come next in the file: those from `first` on that hold positions before `end`. */
typedef struct infer__saved_run {
    infer__page_kind kind;
    uint32_t first, end;
} infer__saved_run;

/* Fills in the full pages, and then each checkpoint's window pages and state. Returns how many runs that is. */
static uint32_t infer__list_saved_runs(const infer__cache *cache, const infer__saved_layout *layout,
                                       infer__saved_run runs[1 + 2 * INFER__SAVED_CHECKPOINTS]) {
    const infer__saved_run full = {INFER__PAGE_FULL, 0, layout->computed};
    uint32_t count = 0, next_page = 0;
    if (infer__cache_has(cache, INFER__PAGE_FULL)) runs[count++] = full;
    for (uint32_t i = 0; i < layout->checkpoint_count; i++) {
        const uint32_t position = layout->checkpoints[i].position, end_page = infer__pages_for(position);
        const infer__saved_run window = {INFER__PAGE_WINDOW,
                                         INFER__MAX(layout->checkpoints[i].first_window_page, next_page),
                                         INFER__MIN(end_page * INFER__PAGE_TOKENS, layout->computed)};
        const infer__saved_run state = {INFER__PAGE_STATE, i, position};
        if (infer__cache_has(cache, INFER__PAGE_WINDOW) && window.first < end_page) runs[count++] = window;
        if (infer__cache_has(cache, INFER__PAGE_STATE)) runs[count++] = state;
        next_page = end_page;
    }
    return count;
}

static uint64_t infer__saved_page_bytes(const infer__cache *cache, const infer__saved_layout *layout) {
    const infer_type types[2] = {(infer_type)layout->cell_types[0], (infer_type)layout->cell_types[1]};
    infer__saved_run runs[1 + 2 * INFER__SAVED_CHECKPOINTS];
    uint64_t bytes = 0;
    for (uint32_t i = infer__list_saved_runs(cache, layout, runs); i-- > 0;) {
        const uint64_t page = infer__portable_page_bytes(cache->plan, runs[i].kind, types);
        bytes += runs[i].kind == INFER__PAGE_STATE
                     ? page
                     : page / INFER__PAGE_TOKENS * (runs[i].end - runs[i].first * INFER__PAGE_TOKENS);
    }
    return bytes;
}

/* Room for a page of any kind. */
static char *infer__new_portable_page(const infer__cache *cache, infer_error *err) {
    size_t bytes = 0;
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) {
        const size_t size = infer__portable_page_bytes(cache->plan, (infer__page_kind)kind, cache->runner->cell_types);
        bytes = INFER__MAX(bytes, size);
    }
    return INFER__NEW(cache->heap, char, bytes, "a page's copy", err);
}

/* ---- Saving ---- */

static void infer__add_saved_checkpoint(const infer__cache *cache, const infer__sequence *sequence, uint32_t position,
                                        unsigned reasons, infer__saved_layout *layout) {
    uint32_t first = infer__cache_has(cache, INFER__PAGE_WINDOW) ? infer__first_seen_page(cache, position) : 0;
    while (first > infer__first_kept_page(cache, position) &&
           sequence->lists[INFER__PAGE_WINDOW].pages[first - 1] != INFER__NO_PAGE)
        first--;
    layout->checkpoints[layout->checkpoint_count].position = position;
    layout->checkpoints[layout->checkpoint_count].first_window_page = first;
    layout->checkpoints[layout->checkpoint_count++].reasons = reasons & INFER__KEPT_PROMPT;
}

static void infer__describe_layout(const infer__cache *cache, const infer__sequence *sequence,
                                   infer__saved_layout *layout) {
    INFER__ZERO(*layout);
    layout->cell_types[INFER__KEYS] = cache->runner->cell_types[INFER__KEYS];
    layout->cell_types[INFER__VALUES] = cache->runner->cell_types[INFER__VALUES];
    layout->computed = infer__sequence_resume_point(cache, sequence, sequence->length);
    layout->is_long = (uint32_t)sequence->is_long;
    if (!layout->computed || !infer__cache_needs_checkpoints(cache)) return;
    unsigned reasons = 0;
    for (uint32_t i = 0; i < infer__checkpoints_within(sequence, layout->computed); i++) {
        const infer__checkpoint *checkpoint = &sequence->checkpoints[i];
        if (checkpoint->position == layout->computed) {
            reasons = checkpoint->reasons;
        } else if (checkpoint->reasons & INFER__KEPT_PROMPT &&
                   infer__sequence_resume_point(cache, sequence, checkpoint->position) == checkpoint->position) {
            infer__add_saved_checkpoint(cache, sequence, checkpoint->position, checkpoint->reasons, layout);
        }
    }
    infer__add_saved_checkpoint(cache, sequence, layout->computed, reasons, layout);
}

static int infer__write_run(const infer__cache *cache, const infer__sequence *sequence, infer__saved_run run,
                            char *page, infer__state_output *output, infer_error *err) {
    infer__runner *runner = cache->runner;
    if (run.kind == INFER__PAGE_STATE) {
        const uint32_t state = sequence->checkpoints[infer__checkpoints_within(sequence, run.end) - 1].state;
        return runner->read_page(runner, run.kind, cache->pages[state].address, page, err) &&
               infer__state_write(output, page, cache->plan->state_floats * sizeof(float), err);
    }
    int ok = 1;
    for (uint32_t at = run.first; ok && at < infer__pages_for(run.end); at++) {
        const uint32_t count = INFER__MIN(run.end - at * INFER__PAGE_TOKENS, (uint32_t)INFER__PAGE_TOKENS);
        ok = runner->read_page(runner, run.kind, sequence->lists[run.kind].addresses[at], page, err);
        for (infer__strip strip = infer__strips(cache->plan, run.kind, runner->cell_types);
             ok && infer__next_strip(&strip);) {
            ok = infer__state_write(output, page + strip.offset, count * strip.cell_bytes, err);
        }
    }
    return ok;
}

static int infer__write_pages(const infer__cache *cache, const infer__sequence *sequence,
                              const infer__saved_layout *layout, infer__state_output *output, infer_error *err) {
    infer__saved_run runs[1 + 2 * INFER__SAVED_CHECKPOINTS];
    const uint32_t count = infer__list_saved_runs(cache, layout, runs);
    char *page = infer__new_portable_page(cache, err);
    int ok = page != NULL;
    for (uint32_t i = 0; ok && i < count; i++) ok = infer__write_run(cache, sequence, runs[i], page, output, err);
    infer__release(cache->heap, page);
    return ok;
}

/* ---- Loading ---- */

/* Whether the layout is one that this model could have saved for `length` tokens. */
static int infer__layout_is_sound(const infer__cache *cache, const infer__saved_layout *layout, uint32_t length) {
    for (int side = 0; side < 2; side++) {
        const uint32_t type = layout->cell_types[side];
        if (type != INFER_TYPE_F32 && type != INFER_TYPE_F16 && type != INFER_TYPE_Q8_0 && type != INFER_TYPE_Q4_0)
            return 0;
    }
    const uint32_t count = layout->checkpoint_count;
    if (layout->computed > length || layout->is_long > 1 || count > INFER__SAVED_CHECKPOINTS) return 0;
    if (!layout->computed || !infer__cache_needs_checkpoints(cache)) return !count;
    uint32_t position = 0;
    for (uint32_t i = 0; i < count; position = layout->checkpoints[i++].position) {
        const uint32_t reasons = layout->checkpoints[i].reasons;
        if (layout->checkpoints[i].position <= position || (reasons && reasons != INFER__KEPT_PROMPT) ||
            layout->checkpoints[i].first_window_page > infer__first_seen_page(cache, layout->checkpoints[i].position) ||
            (i && reasons && layout->checkpoints[i - 1].reasons))
            return 0;
    }
    return position == layout->computed;
}

/* Takes the run's bytes from `*data`. */
static int infer__read_run(infer__cache *cache, infer__sequence *sequence, const infer__saved_layout *layout,
                           infer__saved_run run, char *page, const char **data, infer_error *err) {
    infer__runner *runner = cache->runner;
    if (run.kind == INFER__PAGE_STATE) {
        uint32_t *state = &sequence->checkpoints[run.first].state;
        const char *floats = *data;
        *data += cache->plan->state_floats * sizeof(float);
        return infer__cache_take_page(cache, sequence, run.kind, 1, state, err) &&
               runner->write_page(runner, run.kind, cache->pages[*state].address, floats, err);
    }
    int ok = infer__sequence_own_pages(cache, sequence, run.kind, run.first * INFER__PAGE_TOKENS, run.end, err);
    for (uint32_t at = run.first; ok && at < infer__pages_for(run.end); at++) {
        const uint32_t count = INFER__MIN(run.end - at * INFER__PAGE_TOKENS, (uint32_t)INFER__PAGE_TOKENS);
        for (infer__strip strip = infer__strips(cache->plan, run.kind, runner->cell_types);
             infer__next_strip(&strip);) {
            const infer_type type = (infer_type)layout->cell_types[strip.side];
            infer__convert_cells(strip.type, page + strip.offset, type, *data, count, strip.attention->head_size);
            *data += count * infer__cell_bytes(type, strip.attention->head_size);
        }
        ok = runner->write_page(runner, run.kind, sequence->lists[run.kind].addresses[at], page, err);
    }
    return ok;
}

/* Gives an empty sequence its cache and room for `length` tokens, or leaves it empty. */
static int infer__read_pages(infer__cache *cache, infer__sequence *sequence, const infer__saved_layout *layout,
                             uint32_t length, const char *data, infer_error *err) {
    infer__saved_run runs[1 + 2 * INFER__SAVED_CHECKPOINTS];
    const uint32_t count = infer__list_saved_runs(cache, layout, runs);
    for (uint32_t i = 0; i < layout->checkpoint_count; i++) {
        const infer__checkpoint checkpoint = {layout->checkpoints[i].position, INFER__NO_PAGE,
                                              layout->checkpoints[i].reasons};
        sequence->checkpoints[i] = checkpoint;
    }
    char *page = infer__new_portable_page(cache, err);
    int ok = page && infer__sequence_reserve(cache, sequence, length, err);
    for (uint32_t i = 0; ok && i < count; i++) ok = infer__read_run(cache, sequence, layout, runs[i], page, &data, err);
    infer__release(cache->heap, page);
    infer__page_list *window = &sequence->lists[INFER__PAGE_WINDOW];
    while (ok && infer__cache_has(cache, INFER__PAGE_WINDOW) && window->count < infer__pages_for(layout->computed))
        window->pages[window->count++] = INFER__NO_PAGE;
    sequence->checkpoint_count = layout->checkpoint_count; /* only now, so that none is evicted half loaded */
    sequence->computed = ok ? layout->computed : 0;
    sequence->is_long = (int)layout->is_long;
    sequence->length = ok ? length : 0;
    if (!ok) infer__sequence_truncate(cache, sequence, 0);
    return ok;
}
