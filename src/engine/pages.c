/* The pools of pages, one for each kind. They are cut from slabs that the runner provides as the cache fills. */

enum {
    INFER__FIRST_SLAB_PAGES = 3,
    INFER__MAX_SPARE_BYTES = 256 << 20 /* a pool doubles until a step would take more than this */
};

static uint32_t infer__pages_for(uint32_t length) {
    return INFER__DIVIDE_UP(length, INFER__PAGE_TOKENS);
}

static int infer__cache_has(const infer__cache *cache, infer__page_kind kind) {
    return cache->pools[kind].page_bytes != 0;
}

static uint64_t infer__cache_bytes(const infer__cache *cache, int only_used) {
    uint64_t bytes = 0;
    for (const infer__page_pool *pool = cache->pools; pool < cache->pools + INFER__PAGE_KINDS; pool++)
        bytes += (pool->count - (only_used ? pool->free_count : 0)) * pool->page_bytes;
    return bytes;
}

static void infer__cache_share_page(infer__cache *cache, uint32_t index) {
    if (index != INFER__NO_PAGE) cache->pages[index].references++;
}

static void infer__pool_push(infer__cache *cache, infer__page_pool *pool, uint32_t index) {
    cache->pages[index].next_free = pool->first_free;
    pool->first_free = index;
    pool->free_count++;
}

/* The pool must have a free page. */
static uint32_t infer__pool_pop(infer__cache *cache, infer__page_pool *pool) {
    const uint32_t index = pool->first_free;
    pool->first_free = cache->pages[index].next_free;
    pool->free_count--;
    return index;
}

static uint32_t infer__cache_use_page(infer__cache *cache, infer__page_kind kind) {
    const uint32_t index = infer__pool_pop(cache, &cache->pools[kind]);
    cache->pages[index].references = 1;
    cache->slabs[cache->pages[index].slab].free_count--;
    return index;
}

/* Leaves INFER__NO_PAGE in `*index`, and accepts that too. */
static void infer__cache_drop_page(infer__cache *cache, infer__page_kind kind, uint32_t *index) {
    if (*index != INFER__NO_PAGE && !--cache->pages[*index].references) {
        infer__pool_push(cache, &cache->pools[kind], *index);
        cache->slabs[cache->pages[*index].slab].free_count++;
    }
    *index = INFER__NO_PAGE;
}

/* The most that one sequence takes on its way to the greatest length: its end, its prompt, a batch, and those spare
 * checkpoints that it has room for. It is the same however the layers are placed. */
static uint32_t infer__planned_pages(const infer__cache *cache, infer__page_kind kind) {
    const uint32_t all = infer__pages_for(cache->max_length);
    if (kind == INFER__PAGE_FULL) return all;
    const int is_state = kind == INFER__PAGE_STATE;
    const uint32_t window = INFER__MIN(cache->plan->window, cache->max_length);
    const uint32_t checkpoint = is_state ? 1 : infer__pages_for(window + INFER__WINDOW_SLACK);
    const uint32_t needed = 2 * checkpoint + (is_state ? 1 : infer__pages_for(cache->batch_rows));
    const uint32_t spares =
        INFER__MIN((cache->max_length - 1) / cache->checkpoint_spacing, (uint32_t)INFER__SPARE_CHECKPOINTS);
    const infer_type halves[2] = {INFER_TYPE_F16, INFER_TYPE_F16};
    const uint64_t page_bytes = infer__portable_page_bytes(cache->plan, kind, halves);
    const uint64_t ample = INFER__MAX(cache->ample_bytes / INFER__MAX(page_bytes, 1u), needed);
    const uint32_t pages = (uint32_t)INFER__MIN(needed + spares * checkpoint, ample);
    return is_state ? pages : INFER__MIN(pages, all);
}

/* A pool doubles so as to arrive at what was planned. From there on, what it has beyond that doubles. */
static uint32_t infer__growth_step(const infer__cache *cache, const infer__page_pool *pool, uint32_t wanted) {
    const infer__page_kind kind = (infer__page_kind)(pool - cache->pools);
    uint32_t goal = infer__planned_pages(cache, kind);
    if (pool->count >= goal) return pool->count - goal;
    const uint32_t least =
        INFER__MAX(pool->count + (kind == INFER__PAGE_WINDOW ? wanted : 1), (uint32_t)INFER__FIRST_SLAB_PAGES);
    while (INFER__DIVIDE_UP(goal, 2) >= least) goal = INFER__DIVIDE_UP(goal, 2);
    return goal - pool->count;
}

/* The `wanted` pages and some to spare, or as many as the limits allow. */
static uint64_t infer__slab_pages(const infer__cache *cache, const infer__page_pool *pool, uint32_t wanted) {
    const uint64_t held = infer__cache_bytes(cache, 0);
    const uint64_t left = !cache->max_bytes ? UINT64_MAX : cache->max_bytes - INFER__MIN(held, cache->max_bytes);
    /* One page in use pins its slab, so near the limit slabs are small. */
    const uint64_t room = INFER__MIN(left, infer__room_under_limit(cache->heap));
    const uint64_t spare = INFER__MIN((uint64_t)INFER__MAX_SPARE_BYTES, room / 8) / pool->page_bytes;
    const uint64_t step = infer__growth_step(cache, pool, wanted), count = INFER__MAX(INFER__MIN(step, spare), wanted);
    return INFER__MIN(count, INFER__MIN(left, cache->runner->max_slab_bytes) / pool->page_bytes);
}

static int infer__cache_grow(infer__cache *cache, infer__page_kind kind, uint32_t wanted, infer_error *err) {
    infer__runner *runner = cache->runner;
    infer__page_pool *pool = &cache->pools[kind];
    uint64_t count = infer__slab_pages(cache, pool, wanted);
    if (!count) {
        return infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "the cache has reached its limit of %llu bytes",
                           (unsigned long long)cache->max_bytes);
    }
    const size_t total = (size_t)(cache->page_count + count);
    size_t slab = 0;
    while (slab < cache->slab_capacity && cache->slabs[slab].page_count) slab++;
    if (!INFER__RESERVE(cache->heap, cache->pages, cache->page_capacity, total, "cache pages", err) ||
        !INFER__RESERVE(cache->heap, cache->slabs, cache->slab_capacity, INFER__MAX(slab + 1, 16u), "cache pages", err))
        return 0;

    infer__page first;
    infer_error failure;
    for (; !runner->add_slab(runner, kind, count * pool->page_bytes, &first, &failure); count /= 2) {
        if (failure.code != INFER_ERROR_OUT_OF_MEMORY || count == 1) {
            return infer__fail(err, failure.code, "%s", failure.message);
        }
    }
    cache->slabs[slab].address = first;
    cache->slabs[slab].page_count = (uint32_t)count;
    cache->slabs[slab].free_count = 0;
    pool->count += (uint32_t)count;
    while (count--) { /* backwards, so that pages are taken in the order of their addresses */
        uint32_t index = cache->retired.free_count ? infer__pool_pop(cache, &cache->retired) : cache->page_count++;
        cache->pages[index].address = first + count * pool->page_bytes;
        cache->pages[index].references = 1;
        cache->pages[index].slab = (uint32_t)slab;
        infer__cache_drop_page(cache, kind, &index);
    }
    return 1;
}

/* Gives back the slabs of a kind that have no page in use, so that another kind can have their room. */
static void infer__free_idle_slabs(infer__cache *cache, infer__page_kind kind) {
    infer__page_pool *pool = &cache->pools[kind], listed = *pool;
    pool->free_count = 0;
    while (listed.free_count) {
        const uint32_t index = infer__pool_pop(cache, &listed);
        infer__slab *slab = &cache->slabs[cache->pages[index].slab];
        if (slab->free_count < slab->page_count) {
            infer__pool_push(cache, pool, index);
            continue;
        }
        infer__pool_push(cache, &cache->retired, index);
        pool->count--;
        slab->free_count = --slab->page_count;
        if (!slab->page_count) cache->runner->free_slab(cache->runner, slab->address);
    }
}

/* Whether the pool could give another page only by growing, and is too large to do that for a mere convenience. */
static int infer__pool_is_tight(const infer__cache *cache, infer__page_kind kind) {
    const infer__page_pool *pool = &cache->pools[kind];
    const uint64_t ample = cache->max_bytes ? INFER__MIN(cache->ample_bytes, cache->max_bytes / 4) : cache->ample_bytes;
    return !pool->free_count && pool->count * pool->page_bytes >= ample;
}
