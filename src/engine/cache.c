/* The paged key-value cache and its sequences. Pages come from slabs that the runner provides as the cache fills.
 * Sequences share pages, and one that is to write into a shared page copies it first. */

typedef struct infer__cache_page {
    infer__page address;
    uint32_t references;
    uint32_t next_free;
} infer__cache_page;

typedef struct infer__sequence {
    infer__page *addresses; /* as the runner wants them. Sized for the greatest length, so growing allocates nothing */
    uint32_t *pages;        /* the same pages, as indices into the cache's */
    uint32_t page_count, length;
    int32_t *tokens; /* with room for one past the last page, and grown with the pages */
    size_t token_capacity;
    float mirostat_drift; /* how far Mirostat's limit has moved from its start */
    /* Zero outside a call to infer_eval. */
    uint32_t rows_asked, rows_placed;
    uint32_t batch_number; /* one more than its index in the batch being built */
} infer__sequence;

typedef struct infer__cache {
    infer__heap *heap;
    infer__runner *runner;
    uint32_t max_length;
    infer__cache_page *pages;
    infer__sequence *sequences;
    size_t page_capacity, sequence_capacity;
    uint32_t page_count, free_count, first_free;
} infer__cache;

enum {
    INFER__FIRST_SLAB_PAGES = 4,
    INFER__FIRST_TOKENS = 1024,
    INFER__MAX_SPARE_BYTES = 256 << 20 /* the cache doubles until a step would take more than this */
};

static uint32_t infer__pages_for(uint32_t length) {
    return INFER__DIVIDE_UP(length, INFER__PAGE_TOKENS);
}

static void infer__cache_drop_page(infer__cache *cache, uint32_t index) {
    if (--cache->pages[index].references) return;
    cache->pages[index].next_free = cache->first_free;
    cache->first_free = index;
    cache->free_count++;
}

/* Adds a slab. It holds the `wanted` pages and some to spare, or as many as there is room for. */
static int infer__cache_grow(infer__cache *cache, uint32_t wanted, infer_error *err) {
    infer__runner *runner = cache->runner;
    uint64_t count = INFER__MAX(cache->page_count, (uint32_t)INFER__FIRST_SLAB_PAGES);
    count = INFER__MIN(count, INFER__MAX_SPARE_BYTES / runner->page_bytes[INFER__PAGE_FULL]);
    count = INFER__MAX(count, wanted);
    count = INFER__MIN(count, runner->max_slab_bytes / runner->page_bytes[INFER__PAGE_FULL]);
    const size_t total = (size_t)(cache->page_count + count);
    if (!INFER__RESERVE(cache->heap, cache->pages, cache->page_capacity, total, "cache pages", err)) return 0;

    infer__page first;
    infer_error failure;
    for (; !runner->add_slab(runner, INFER__PAGE_FULL, count * runner->page_bytes[INFER__PAGE_FULL], &first, &failure);
         count /= 2) {
        if (failure.code != INFER_ERROR_OUT_OF_MEMORY || count == 1) {
            return infer__fail(err, failure.code, "%s", failure.message);
        }
    }
    for (uint32_t i = (uint32_t)count; i-- > 0;) { /* backwards, so that pages are taken in order */
        cache->pages[cache->page_count + i].address = first + i * runner->page_bytes[INFER__PAGE_FULL];
        cache->pages[cache->page_count + i].references = 1;
        infer__cache_drop_page(cache, cache->page_count + i);
    }
    cache->page_count += (uint32_t)count;
    return 1;
}

/* `wanted` counts this page and those that the caller will ask for next. */
static int infer__cache_take_page(infer__cache *cache, uint32_t wanted, uint32_t *index, infer_error *err) {
    if (!cache->free_count && !infer__cache_grow(cache, wanted, err)) return 0;
    *index = cache->first_free;
    cache->first_free = cache->pages[*index].next_free;
    cache->free_count--;
    cache->pages[*index].references = 1;
    return 1;
}

/* Returns NULL for a sequence that was never used. */
static infer__sequence *infer__cache_find(const infer__cache *cache, uint32_t id) {
    return id < cache->sequence_capacity && cache->sequences[id].addresses ? &cache->sequences[id] : NULL;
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
    const uint32_t pages = infer__pages_for(cache->max_length);
    sequence = &cache->sequences[id];
    sequence->addresses = (infer__page *)infer__allocate_raw(cache->heap, pages, sizeof(infer__page) + sizeof(uint32_t),
                                                             "page table", err);
    if (!sequence->addresses) return NULL;
    sequence->pages = (uint32_t *)(sequence->addresses + pages);
    return sequence;
}

static void infer__sequence_set_page(const infer__cache *cache, infer__sequence *sequence, uint32_t at, uint32_t page) {
    sequence->pages[at] = page;
    sequence->addresses[at] = cache->pages[page].address;
}

/* Also gives back any pages past the sequence's end. */
static void infer__sequence_truncate(infer__cache *cache, infer__sequence *sequence, uint32_t length) {
    sequence->length = INFER__MIN(sequence->length, length);
    if (!sequence->length) sequence->mirostat_drift = 0;
    while (sequence->page_count > infer__pages_for(sequence->length)) {
        infer__cache_drop_page(cache, sequence->pages[--sequence->page_count]);
    }
}

static int infer__sequence_reserve_tokens(infer__cache *cache, infer__sequence *sequence, uint32_t length,
                                          infer_error *err) {
    const size_t needed = INFER__MAX(infer__pages_for(length) * INFER__PAGE_TOKENS, (uint32_t)INFER__FIRST_TOKENS) + 1;
    return INFER__RESERVE(cache->heap, sequence->tokens, sequence->token_capacity, needed, "tokens", err);
}

/* A failure changes nothing. */
static int infer__sequence_copy(infer__cache *cache, infer__sequence *to, const infer__sequence *from,
                                infer_error *err) {
    if (to == from) return 1;
    if (!infer__sequence_reserve_tokens(cache, to, from->length, err)) return 0;
    infer__sequence_truncate(cache, to, 0);
    for (; to->page_count < infer__pages_for(from->length); to->page_count++) {
        cache->pages[from->pages[to->page_count]].references++;
        infer__sequence_set_page(cache, to, to->page_count, from->pages[to->page_count]);
    }
    if (from->length) memcpy(to->tokens, from->tokens, from->length * sizeof *to->tokens);
    to->length = from->length;
    to->mirostat_drift = from->mirostat_drift;
    return 1;
}

/* Swaps a shared page for a copy that the sequence may write into. `wanted` is infer__cache_take_page's. */
static int infer__sequence_own_page(infer__cache *cache, infer__sequence *sequence, uint32_t at, uint32_t wanted,
                                    infer_error *err) {
    uint32_t page;
    if (cache->pages[sequence->pages[at]].references == 1) return 1;
    if (!infer__cache_take_page(cache, wanted, &page, err)) return 0;
    if (!cache->runner->copy_page(cache->runner, INFER__PAGE_FULL, cache->pages[page].address, sequence->addresses[at],
                                  err)) {
        infer__cache_drop_page(cache, page);
        return 0;
    }
    infer__cache_drop_page(cache, sequence->pages[at]);
    infer__sequence_set_page(cache, sequence, at, page);
    return 1;
}

/* Gives the sequence pages of its own for `count` more positions. What it holds stays the same, even on failure. */
static int infer__sequence_make_room(infer__cache *cache, infer__sequence *sequence, uint32_t count, infer_error *err) {
    const uint32_t open = sequence->length / INFER__PAGE_TOKENS, needed = infer__pages_for(sequence->length + count);
    uint32_t page;
    if (!infer__sequence_reserve_tokens(cache, sequence, sequence->length + count, err)) return 0;
    if (open < sequence->page_count && !infer__sequence_own_page(cache, sequence, open, needed - open, err)) return 0;
    while (sequence->page_count < needed) {
        if (!infer__cache_take_page(cache, needed - sequence->page_count, &page, err)) return 0;
        infer__sequence_set_page(cache, sequence, sequence->page_count++, page);
    }
    return 1;
}

static size_t infer__shared_start(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count) {
    size_t shared = 0;
    while (shared < a_count && shared < b_count && a[shared] == b[shared]) shared++;
    return shared;
}

/* The slabs go with the runner. */
static void infer__cache_release(infer__cache *cache) {
    for (size_t i = 0; i < cache->sequence_capacity; i++) {
        infer__release(cache->heap, cache->sequences[i].addresses);
        infer__release(cache->heap, cache->sequences[i].tokens);
    }
    infer__release(cache->heap, cache->sequences);
    infer__release(cache->heap, cache->pages);
}
