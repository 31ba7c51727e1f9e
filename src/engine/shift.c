/* Moving cached tokens to earlier positions. A key depends on its position only through its rotation, so it is turned
 * back by the distance moved. The work is done on the host, on pages in their portable form. What cannot be moved, such
 * as a recurrent state or a learned position, is computed again. */

typedef struct infer__shifter {
    infer__engine *engine;
    infer__sequence *sequence;
    infer__page_kind kind;
    char *target, *source; /* a page each */
    uint32_t source_page;
    float *key, *turns; /* one head; and a cosine and a sine for each pair */
} infer__shifter;

/* Moves `count` positions that lie in one page to positions that lie in one page. */
static void infer__shift_cells(const infer__shifter *shifter, uint32_t to, uint32_t from, uint32_t count) {
    const infer__engine *engine = shifter->engine;
    for (infer__strip strip = infer__strips(engine->plan, shifter->kind, engine->runner->cell_types);
         infer__next_strip(&strip);) {
        char *target = shifter->target + strip.offset + to % INFER__PAGE_TOKENS * strip.cell_bytes;
        const char *source = shifter->source + strip.offset + from % INFER__PAGE_TOKENS * strip.cell_bytes;
        const infer__rope *rope = &strip.attention->rope;
        if (strip.side == INFER__VALUES || !rope->pair_count) {
            memcpy(target, source, count * strip.cell_bytes);
            continue;
        }
        const double *frequencies =
            shifter->sequence->is_long && rope->long_frequencies ? rope->long_frequencies : rope->frequencies;
        float *key = shifter->key, *pairs = key + strip.attention->latent_size, *turns = shifter->turns;
        for (size_t pair = 0; strip.head == 0 && pair < rope->pair_count; pair++) {
            const double angle = -(double)(from - to) * frequencies[pair];
            turns[2 * pair] = (float)cos(angle);
            turns[2 * pair + 1] = (float)sin(angle);
        }
        for (size_t i = 0; i < count; i++) {
            infer__load_cells(strip.type, source + i * strip.cell_bytes, 1, strip.attention->head_size, key);
            for (size_t k = 0; k < (size_t)2 * rope->pair_count; k += 2) {
                const float x = pairs[k], y = pairs[k + 1];
                pairs[k] = x * turns[k] - y * turns[k + 1];
                pairs[k + 1] = x * turns[k + 1] + y * turns[k];
            }
            infer__store_cell(strip.type, target + i * strip.cell_bytes, key, strip.attention->head_size);
        }
    }
}

/* Fills the positions from `to` to `end` with those `distance` further on. */
static int infer__shift_pages(infer__shifter *shifter, infer__page_kind kind, uint32_t to, uint32_t end,
                              uint32_t distance, infer_error *err) {
    infer__runner *runner = shifter->engine->runner;
    const infer__page *pages = shifter->sequence->lists[kind].addresses;
    shifter->kind = kind;
    shifter->source_page = INFER__NO_PAGE;
    while (runner->page_bytes[kind] && to < end) {
        const uint32_t page = to / INFER__PAGE_TOKENS, page_end = INFER__MIN(end, (page + 1) * INFER__PAGE_TOKENS);
        if (page_end - to < INFER__PAGE_TOKENS && !runner->read_page(runner, kind, pages[page], shifter->target, err))
            return 0;
        while (to < page_end) {
            const uint32_t from = to + distance;
            const uint32_t piece = INFER__MIN(page_end - to, INFER__PAGE_TOKENS - from % INFER__PAGE_TOKENS);
            if (shifter->source_page != from / INFER__PAGE_TOKENS) {
                shifter->source_page = from / INFER__PAGE_TOKENS;
                if (!runner->read_page(runner, kind, pages[shifter->source_page], shifter->source, err)) return 0;
            }
            infer__shift_cells(shifter, to, from, piece);
            to += piece;
        }
        if (!runner->write_page(runner, kind, pages[page], shifter->target, err)) return 0;
    }
    return 1;
}

static int infer__holds_window(const infer__sequence *sequence, uint32_t first, uint32_t end) {
    for (uint32_t page = first / INFER__PAGE_TOKENS; first < end && page < infer__pages_for(end); page++) {
        if (sequence->lists[INFER__PAGE_WINDOW].pages[page] == INFER__NO_PAGE) return 0;
    }
    return 1;
}

/* The start of the first window page that is seen from `end`. */
static uint32_t infer__window_start(const infer__cache *cache, uint32_t end) {
    return infer__first_seen_page(cache, end) * INFER__PAGE_TOKENS;
}

static int infer__can_shift(const infer__cache *cache, const infer__sequence *sequence, uint32_t to, uint32_t from,
                            uint32_t count) {
    if (infer__cache_has(cache, INFER__PAGE_STATE) || from + count > sequence->computed) return 0;
    for (uint32_t i = 0; i < cache->plan->step_count; i++) {
        if (cache->plan->steps[i].embeds_position) return 0;
    }
    if (!infer__cache_has(cache, INFER__PAGE_WINDOW)) return 1;
    const uint32_t first = infer__window_start(cache, to + count);
    return infer__holds_window(sequence, first, to) &&
           infer__holds_window(sequence, INFER__MAX(first, to) + (from - to), from + count);
}

/* Of the window pages, only those that the end of the run sees are moved, and the cache then stops there. */
static int infer__shift(infer__engine *engine, infer__sequence *sequence, uint32_t to, uint32_t from, uint32_t count,
                        infer_error *err) {
    infer__cache *cache = &engine->cache;
    const infer__plan *plan = engine->plan;
    const int has_window = infer__cache_has(cache, INFER__PAGE_WINDOW);
    const uint32_t end = to + count, window_to = has_window ? INFER__MAX(infer__window_start(cache, end), to) : end;
    const infer_type *types = engine->runner->cell_types;
    const size_t page_bytes = INFER__MAX(infer__portable_page_bytes(plan, INFER__PAGE_FULL, types),
                                         infer__portable_page_bytes(plan, INFER__PAGE_WINDOW, types));
    size_t width = 0;
    for (uint32_t i = 0; i < plan->cache_layer_count; i++) width = INFER__MAX(width, plan->cache_layers[i]->head_size);
    infer__shifter shifter = {engine, sequence, INFER__PAGE_FULL, NULL, NULL, 0, NULL, NULL};
    shifter.key = (float *)infer__allocate_raw(engine->heap, 2, width * sizeof(float) + page_bytes, "shifting", err);
    if (!shifter.key) return 0;
    shifter.turns = shifter.key + width;
    shifter.target = (char *)(shifter.turns + width);
    shifter.source = shifter.target + page_bytes;

    /* No later checkpoint will hold, and evicting one now could take pages that are still to be moved. */
    const uint32_t earlier = infer__checkpoints_within(sequence, to);
    sequence->checkpoint_count = 0;
    const int ok = infer__sequence_own_pages(cache, sequence, INFER__PAGE_FULL, to, end, err) &&
                   infer__sequence_own_pages(cache, sequence, INFER__PAGE_WINDOW, window_to, end, err) &&
                   infer__shift_pages(&shifter, INFER__PAGE_FULL, to, end, from - to, err) &&
                   infer__shift_pages(&shifter, INFER__PAGE_WINDOW, window_to, end, from - to, err);
    sequence->checkpoint_count = earlier;
    infer__release(engine->heap, shifter.key);
    if (!has_window) return ok;
    for (uint32_t page = to / INFER__PAGE_TOKENS; page < window_to / INFER__PAGE_TOKENS; page++)
        infer__cache_drop_page(cache, INFER__PAGE_WINDOW, &sequence->lists[INFER__PAGE_WINDOW].pages[page]);
    infer__sequence_rewind(cache, sequence, ok ? end : to);
    return ok;
}

/* Copies `count` tokens from position `from` down to `to`, and leaves all others. A want of memory changes no token; if
 * the device fails, the sequence may be cut at `to`. */
static int infer__sequence_move(infer__engine *engine, infer__sequence *sequence, uint32_t to, uint32_t from,
                                uint32_t count, infer_error *err) {
    infer__cache *cache = &engine->cache;
    infer_error failure;
    if (to == from || !count) return 1;
    infer__cache_hold(cache);
    const int can_shift = infer__can_shift(cache, sequence, to, from, count);
    const int has_failed = can_shift && !infer__shift(engine, sequence, to, from, count, &failure);
    infer__cache_let_go(cache);
    if (!can_shift) infer__sequence_rewind(cache, sequence, to);
    if (has_failed) {
        if (failure.code != INFER_ERROR_OUT_OF_MEMORY) infer__sequence_truncate(cache, sequence, to);
        return infer__fail(err, failure.code, "%s", failure.message);
    }
    memmove(sequence->tokens + to, sequence->tokens + from, count * sizeof *sequence->tokens);
    return 1;
}

/* Leaves the sequence holding as long a start of `tokens` as it can without computing: of the one that they share, and
 * then, if `least_run` is not 0, of each later run of at least that many of its tokens that comes next. One more token
 * is to follow the `count`. */
static int infer__sequence_reuse(infer__engine *engine, infer__sequence *sequence, const int32_t *tokens, size_t count,
                                 uint32_t least_run, infer_error *err) {
    infer__cache *cache = &engine->cache;
    uint32_t kept = (uint32_t)infer__shared_start(sequence->tokens, sequence->length, tokens, count);
    int ok = 1;
    for (uint32_t from = kept; ok && least_run && from < sequence->length && count - kept >= least_run;) {
        const uint32_t run = (uint32_t)infer__shared_start(sequence->tokens + from, sequence->length - from,
                                                           tokens + kept, count - kept);
        if (run < least_run) {
            from++;
            continue;
        }
        if (!infer__can_shift(cache, sequence, kept, from, run)) break;
        ok = infer__sequence_move(engine, sequence, kept, from, run, err);
        if (ok) kept += run;
        from += run;
    }
    infer__sequence_truncate(cache, sequence, infer__sequence_reusable(cache, sequence, kept, count + 1));
    if (infer__cache_needs_checkpoints(cache) && kept - sequence->length >= INFER__LONG_GAP) sequence->fork_at = kept;
    return ok;
}
