/* Sequences: making, copying and truncating them, and finding them pages. */

enum { INFER__FIRST_TOKENS = 1024 };

static void infer__cache_init(infer__cache *cache, infer__heap *heap, const infer__plan *plan, infer__runner *runner,
                              uint32_t max_length, uint32_t batch_rows) {
    cache->heap = heap;
    cache->plan = plan;
    cache->runner = runner;
    cache->max_length = max_length;
    cache->batch_rows = batch_rows;
    cache->ample_bytes = (uint64_t)1 << 30;
    cache->checkpoint_spacing = INFER__MAX(512, 4 * INFER__MIN(plan->window, (uint32_t)INFER_MAX_LENGTH));
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) cache->pools[kind].page_bytes = runner->page_bytes[kind];
}

/* About what one sequence needs to grow to `length`, with a checkpoint at its prompt. */
static uint64_t infer__cache_bytes_for(const infer__cache *cache, uint32_t length) {
    const uint64_t windows = 2 * ((uint64_t)cache->plan->window + INFER__WINDOW_SLACK) + cache->batch_rows;
    return infer__pages_for(length) * cache->pools[INFER__PAGE_FULL].page_bytes +
           infer__pages_for((uint32_t)INFER__MIN(windows, length)) * cache->pools[INFER__PAGE_WINDOW].page_bytes +
           2 * cache->pools[INFER__PAGE_STATE].page_bytes;
}

/* Finds a free page when the pool could not grow: from other pools' idle slabs, or from checkpoints. */
static int infer__cache_reclaim(infer__cache *cache, const infer__sequence *sequence, infer__page_kind kind,
                                uint32_t wanted, infer_error *failure) {
    const unsigned most = infer__expendable_worth(cache, sequence);
    for (unsigned worth = 0; worth <= most && failure->code == INFER_ERROR_OUT_OF_MEMORY; worth = 2 * worth + 1) {
        infer__evict_checkpoints(cache, &cache->pools[kind], worth);
        if (cache->pools[kind].free_count) return 1;
        const uint64_t held = infer__cache_bytes(cache, 0);
        for (int other = 0; other < INFER__PAGE_KINDS; other++) infer__free_idle_slabs(cache, (infer__page_kind)other);
        if (infer__cache_bytes(cache, 0) < held && infer__cache_grow(cache, kind, wanted, failure)) return 1;
    }
    return 0;
}

/* `wanted` counts this page and those that the caller will ask for next. */
static int infer__cache_take_page(infer__cache *cache, infer__sequence *sequence, infer__page_kind kind,
                                  uint32_t wanted, uint32_t *index, infer_error *err) {
    const infer__page_pool *pool = &cache->pools[kind];
    infer_error failure;
    infer__avoid_growth(cache, sequence, kind);
    if (!pool->free_count && !infer__cache_grow(cache, kind, wanted, &failure) &&
        !infer__cache_reclaim(cache, sequence, kind, wanted, &failure)) {
        infer__name_limit(cache->heap, &failure);
        return infer__fail(err, failure.code, "%s", failure.message);
    }
    *index = infer__cache_use_page(cache, kind);
    return 1;
}

/* Returns NULL for a sequence that was never used. */
static infer__sequence *infer__cache_find(const infer__cache *cache, uint32_t id) {
    return id < cache->sequence_capacity && cache->sequences[id].is_open ? &cache->sequences[id] : NULL;
}

/* Makes the sequence if it is new, which may move the others. */
static infer__sequence *infer__cache_open(infer__cache *cache, uint32_t id, infer_error *err) {
    infer__sequence *sequence = infer__cache_find(cache, id);
    if (sequence) return sequence;
    if (id >= INFER_MAX_SEQUENCES) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "sequence %u is past the last, %d", id, INFER_MAX_SEQUENCES - 1);
        return NULL;
    }
    if (!INFER__RESERVE(cache->heap, cache->sequences, cache->sequence_capacity, id + 1, "sequences", err)) return NULL;
    sequence = &cache->sequences[id];
    sequence->is_open = 1;
    sequence->next_state = INFER__NO_PAGE;
    return sequence;
}

/* Also gives back any pages past the sequence's end. */
static void infer__sequence_truncate(infer__cache *cache, infer__sequence *sequence, uint32_t length) {
    if (length < sequence->length || !length) sequence->fork_at = 0;
    sequence->length = INFER__MIN(sequence->length, length);
    if (!sequence->length) sequence->mirostat_drift = 0;
    infer__sequence_rewind(cache, sequence, sequence->length);
}

static int infer__is_long(const infer__cache *cache, size_t length) {
    return cache->plan->short_length && length > cache->plan->short_length;
}

/* How many of the sequence's first `shared` tokens need not be computed for a text of `total` that starts with them. */
static uint32_t infer__sequence_reusable(const infer__cache *cache, const infer__sequence *sequence, uint32_t shared,
                                         size_t total) {
    return sequence->is_long == infer__is_long(cache, total) ? infer__sequence_resume_point(cache, sequence, shared)
                                                             : 0;
}

/* Makes room on the host for `length` tokens and their lists of pages. */
static int infer__sequence_reserve(infer__cache *cache, infer__sequence *sequence, uint32_t length, infer_error *err) {
    const size_t pages =
        infer__pages_for(INFER__MAX(length, cache->plan->pooling ? 1u : (uint32_t)INFER__FIRST_TOKENS));
    for (int kind = INFER__PAGE_FULL; kind <= INFER__PAGE_WINDOW; kind++) {
        infer__page_list *list = &sequence->lists[kind];
        if (!infer__cache_has(cache, (infer__page_kind)kind)) continue;
        if (!INFER__RESERVE(cache->heap, list->addresses, list->address_capacity, pages, "page table", err) ||
            !INFER__RESERVE(cache->heap, list->pages, list->page_capacity, pages, "page table", err))
            return 0;
    }
    return INFER__RESERVE(cache->heap, sequence->tokens, sequence->token_capacity, pages * INFER__PAGE_TOKENS + 1,
                          "tokens", err);
}

/* A failure changes nothing. */
static int infer__sequence_copy(infer__cache *cache, infer__sequence *to, const infer__sequence *from,
                                infer_error *err) {
    if (to == from) return 1;
    if (!infer__sequence_reserve(cache, to, from->length, err)) return 0;
    infer__sequence_truncate(cache, to, 0);
    to->length = from->length;
    to->computed = infer__sequence_resume_point(cache, from, from->length);
    to->is_long = from->is_long;
    to->mirostat_drift = from->mirostat_drift;
    if (from->length) memcpy(to->tokens, from->tokens, from->length * sizeof *to->tokens);
    for (int kind = INFER__PAGE_FULL; kind <= INFER__PAGE_WINDOW; kind++) {
        infer__page_list *list = &to->lists[kind];
        list->count = INFER__MIN(from->lists[kind].count, infer__pages_for(to->computed));
        for (uint32_t i = 0; i < list->count; i++) {
            list->pages[i] = from->lists[kind].pages[i];
            list->addresses[i] = from->lists[kind].addresses[i];
            infer__cache_share_page(cache, list->pages[i]);
        }
    }
    to->checkpoint_count = infer__checkpoints_within(from, to->computed);
    memcpy(to->checkpoints, from->checkpoints, sizeof to->checkpoints);
    for (uint32_t i = 0; i < to->checkpoint_count; i++) infer__cache_share_page(cache, to->checkpoints[i].state);
    infer__sequence_rewind(cache, to, to->length);
    return 1;
}

/* Makes entry `at` a page that the sequence may write into: a new one, or a copy of one that it shares. `wanted` is
 * infer__cache_take_page's. */
static int infer__sequence_own_page(infer__cache *cache, infer__sequence *sequence, infer__page_kind kind, uint32_t at,
                                    uint32_t wanted, infer_error *err) {
    infer__page_list *list = &sequence->lists[kind];
    uint32_t page;
    while (list->count <= at) list->pages[list->count++] = INFER__NO_PAGE;
    if (list->pages[at] != INFER__NO_PAGE && cache->pages[list->pages[at]].references == 1) return 1;
    if (!infer__cache_take_page(cache, sequence, kind, wanted, &page, err)) return 0;
    const infer__page address = cache->pages[page].address;
    if (list->pages[at] != INFER__NO_PAGE &&
        !cache->runner->copy_page(cache->runner, kind, address, list->addresses[at], err)) {
        infer__cache_drop_page(cache, kind, &page);
        return 0;
    }
    infer__cache_drop_page(cache, kind, &list->pages[at]);
    list->pages[at] = page;
    list->addresses[at] = address;
    return 1;
}

/* The same for the positions from `first` to `end`. */
static int infer__sequence_own_pages(infer__cache *cache, infer__sequence *sequence, infer__page_kind kind,
                                     uint32_t first, uint32_t end, infer_error *err) {
    const uint32_t end_page = first < end && infer__cache_has(cache, kind) ? infer__pages_for(end) : 0;
    for (uint32_t at = first / INFER__PAGE_TOKENS; at < end_page; at++) {
        if (!infer__sequence_own_page(cache, sequence, kind, at, end_page - at, err)) return 0;
    }
    return 1;
}

/* Finds a page for the state that `count` more rows leave. Short of memory, they may overwrite the last one. */
static int infer__sequence_find_state(infer__cache *cache, infer__sequence *sequence, uint32_t count,
                                      infer_error *err) {
    if (!infer__cache_has(cache, INFER__PAGE_STATE) || sequence->next_state != INFER__NO_PAGE) return 1;
    const infer__checkpoint *last = sequence->computed ? &sequence->checkpoints[sequence->checkpoint_count - 1] : NULL;
    const int is_own = last && cache->pages[last->state].references == 1;
    const unsigned reasons = last ? last->reasons : 0;
    if (is_own && count == 1 && reasons <= INFER__KEPT_SPARE && infer__pool_is_tight(cache, INFER__PAGE_STATE))
        return 1;
    infer_error failure;
    if (infer__cache_take_page(cache, sequence, INFER__PAGE_STATE, 1, &sequence->next_state, &failure)) return 1;
    const int overwrites =
        is_own && failure.code == INFER_ERROR_OUT_OF_MEMORY && reasons <= infer__expendable_worth(cache, sequence);
    return overwrites || infer__fail(err, failure.code, "%s", failure.message);
}

/* Finds the window pages and the state for a batch that computes `count` more positions. */
static int infer__sequence_make_batch_room(infer__cache *cache, infer__sequence *sequence, uint32_t count,
                                           infer_error *err) {
    return infer__sequence_own_pages(cache, sequence, INFER__PAGE_WINDOW, sequence->computed,
                                     sequence->computed + count, err) &&
           infer__sequence_find_state(cache, sequence, count, err);
}

/* Readies the sequence for `count` more tokens: all their full pages, and the rest for their first batch. Its tokens
 * stay the same, even on failure. */
static int infer__sequence_make_room(infer__cache *cache, infer__sequence *sequence, uint32_t count, infer_error *err) {
    const uint32_t end = sequence->length + count;
    if (!infer__sequence_reserve(cache, sequence, end, err)) return 0;
    infer__cache_hold(cache);
    const uint32_t usable = infer__sequence_reusable(cache, sequence, sequence->length, end);
    if (usable != sequence->computed) infer__sequence_rewind(cache, sequence, usable);
    sequence->is_long = infer__is_long(cache, end);
    infer__thin_checkpoints(cache, sequence);
    const int ok = infer__sequence_own_pages(cache, sequence, INFER__PAGE_FULL, usable, end, err) &&
                   infer__sequence_make_batch_room(cache, sequence, INFER__MIN(end - usable, cache->batch_rows), err);
    infer__cache_let_go(cache);
    return ok;
}

/* As infer_sequence_pages. A stretch is described by its full page, or in a model without those by its window page. */
static size_t infer__sequence_describe(const infer__cache *cache, const infer__sequence *sequence,
                                       infer_page_info *pages, size_t capacity) {
    const infer__page_list *list = &sequence->lists[!infer__cache_has(cache, INFER__PAGE_FULL)];
    const uint32_t count = infer__pages_for(sequence->length);
    for (uint32_t i = 0; pages && i < count && i < capacity; i++) {
        const uint32_t first = i * INFER__PAGE_TOKENS;
        pages[i].id = i < list->count ? list->pages[i] : INFER__NO_PAGE;
        pages[i].sharers = pages[i].id == INFER__NO_PAGE ? 0 : cache->pages[pages[i].id].references;
        pages[i].token_count = INFER__MIN(sequence->length - first, (uint32_t)INFER__PAGE_TOKENS);
        pages[i].tokens = sequence->tokens + first;
    }
    return count;
}

static size_t infer__shared_start(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count) {
    size_t shared = 0;
    while (shared < a_count && shared < b_count && a[shared] == b[shared]) shared++;
    return shared;
}

/* The slabs go with the runner. */
static void infer__cache_release(infer__cache *cache) {
    for (size_t id = 0; id < cache->sequence_capacity; id++) {
        infer__sequence *sequence = &cache->sequences[id];
        for (int kind = INFER__PAGE_FULL; kind <= INFER__PAGE_WINDOW; kind++) {
            infer__release(cache->heap, sequence->lists[kind].addresses);
            infer__release(cache->heap, sequence->lists[kind].pages);
        }
        infer__release(cache->heap, sequence->tokens);
    }
    infer__release(cache->heap, cache->sequences);
    infer__release(cache->heap, cache->slabs);
    infer__release(cache->heap, cache->pages);
}
