/* Moving cached tokens to earlier positions. A key depends on its position only through its rotation, so it is turned
 * back by the distance moved. The work is done on the host, on pages in their portable form. */

typedef struct infer__shifter {
    infer__engine *engine;
    infer__sequence *sequence;
    char *target, *source; /* a page each */
    uint32_t source_page;
    float *key, *turns; /* one head; and a cosine and a sine for each pair */
} infer__shifter;

/* Moves `count` positions that lie in one page to positions that lie in one page. */
static void infer__shift_cells(const infer__shifter *shifter, uint32_t to, uint32_t from, uint32_t count) {
    const infer__engine *engine = shifter->engine;
    for (infer__strip strip = infer__strips(engine->plan, INFER__PAGE_FULL, engine->runner->cell_types);
         infer__next_strip(&strip);) {
        char *target = shifter->target + strip.offset + to % INFER__PAGE_TOKENS * strip.cell_bytes;
        const char *source = shifter->source + strip.offset + from % INFER__PAGE_TOKENS * strip.cell_bytes;
        if (strip.side == INFER__VALUES) {
            memcpy(target, source, count * strip.cell_bytes);
            continue;
        }
        const infer__rope *rope = &strip.attention->rope;
        float *key = shifter->key, *turns = shifter->turns;
        for (size_t pair = 0; strip.head == 0 && pair < rope->pair_count; pair++) {
            const double angle = -(double)(from - to) * rope->frequencies[pair];
            turns[2 * pair] = (float)cos(angle);
            turns[2 * pair + 1] = (float)sin(angle);
        }
        for (size_t i = 0; i < count; i++) {
            infer__load_cells(strip.type, source + i * strip.cell_bytes, 1, strip.attention->head_size, key);
            for (size_t k = 0; k < (size_t)2 * rope->pair_count; k += 2) {
                const float x = key[k], y = key[k + 1];
                key[k] = x * turns[k] - y * turns[k + 1];
                key[k + 1] = x * turns[k + 1] + y * turns[k];
            }
            infer__store_cell(strip.type, target + i * strip.cell_bytes, key, strip.attention->head_size);
        }
    }
}

static int infer__shift_pages(infer__shifter *shifter, uint32_t to, uint32_t from, uint32_t count, infer_error *err) {
    infer__runner *runner = shifter->engine->runner;
    const infer__page *pages = shifter->sequence->addresses;
    for (const uint32_t end = to + count; to < end;) {
        const uint32_t page = to / INFER__PAGE_TOKENS, page_end = INFER__MIN(end, (page + 1) * INFER__PAGE_TOKENS);
        if (page_end - to < INFER__PAGE_TOKENS &&
            !runner->read_page(runner, INFER__PAGE_FULL, pages[page], shifter->target, err))
            return 0;
        while (to < page_end) {
            const uint32_t piece = INFER__MIN(page_end - to, INFER__PAGE_TOKENS - from % INFER__PAGE_TOKENS);
            if (shifter->source_page != from / INFER__PAGE_TOKENS) {
                shifter->source_page = from / INFER__PAGE_TOKENS;
                if (!runner->read_page(runner, INFER__PAGE_FULL, pages[shifter->source_page], shifter->source, err))
                    return 0;
            }
            infer__shift_cells(shifter, to, from, piece);
            to += piece;
            from += piece;
        }
        if (!runner->write_page(runner, INFER__PAGE_FULL, pages[page], shifter->target, err)) return 0;
    }
    return 1;
}

/* Copies `count` tokens from position `from` down to `to`, and leaves all others. A want of memory changes nothing; if
 * the device fails, the sequence may be cut at `to`. */
static int infer__sequence_move(infer__engine *engine, infer__sequence *sequence, uint32_t to, uint32_t from,
                                uint32_t count, infer_error *err) {
    if (to == from || !count) return 1;
    for (uint32_t page = to / INFER__PAGE_TOKENS, end = infer__pages_for(to + count); page < end; page++) {
        if (!infer__sequence_own_page(&engine->cache, sequence, page, 1, err)) return 0;
    }
    const size_t page_bytes = infer__portable_page_bytes(engine->plan, INFER__PAGE_FULL, engine->runner->cell_types);
    const size_t width = INFER__MAX_HEAD_SIZE;
    infer__shifter shifter = {engine, sequence, NULL, NULL, UINT32_MAX, NULL, NULL};
    shifter.key = (float *)infer__allocate_raw(engine->heap, 2, width * sizeof(float) + page_bytes, "shifting", err);
    if (!shifter.key) return 0;
    shifter.turns = shifter.key + width;
    shifter.target = (char *)(shifter.turns + width);
    shifter.source = shifter.target + page_bytes;
    infer_error failure;
    const int ok = infer__shift_pages(&shifter, to, from, count, &failure);
    infer__release(engine->heap, shifter.key);
    if (ok) memmove(sequence->tokens + to, sequence->tokens + from, count * sizeof *sequence->tokens);
    if (!ok && failure.code != INFER_ERROR_OUT_OF_MEMORY) infer__sequence_truncate(&engine->cache, sequence, to);
    if (!ok && err) *err = failure;
    return ok;
}

/* Leaves the sequence holding as long a start of `tokens` as it can: the one that they share, and then, if `least_run`
 * is not 0, each later run of at least that many of its tokens that comes next. */
static int infer__sequence_reuse(infer__engine *engine, infer__sequence *sequence, const int32_t *tokens, size_t count,
                                 uint32_t least_run, infer_error *err) {
    uint32_t kept = (uint32_t)infer__shared_start(sequence->tokens, sequence->length, tokens, count);
    int ok = 1;
    for (uint32_t from = kept; ok && least_run && from < sequence->length && count - kept >= least_run;) {
        const uint32_t run = (uint32_t)infer__shared_start(sequence->tokens + from, sequence->length - from,
                                                           tokens + kept, count - kept);
        if (run < least_run) {
            from++;
            continue;
        }
        ok = infer__sequence_move(engine, sequence, kept, from, run, err);
        if (ok) kept += run;
        from += run;
    }
    infer__sequence_truncate(&engine->cache, sequence, kept);
    return ok;
}
