/* A runner under a memory limit. While its cache is idle, another thread may destroy it, with its slabs, workspace and
 * outputs. The lease stands in for it, and makes another when one is needed. The cache learns of its loss when it is
 * next held, and its sequences then have no pages. */

typedef struct infer__runner_recipe {
    infer__backend *backend;
    const infer__plan *plan;
    infer__runner_options limits;
    uint32_t threads;
} infer__runner_recipe;

static infer__runner *infer__make_runner(const infer__runner_recipe *recipe, infer__heap *heap, infer_error *err);

struct infer__lease {
    infer__runner base;
    infer__tenant tenant;
    infer__limit *limit;
    infer__heap *owner_heap, heap; /* the lease's, and the runner's */
    infer__runner_recipe recipe;
    infer__runner *runner; /* or NULL */
    uint32_t holds;
};

static void infer__evict_lease(infer__tenant *tenant) {
    infer__lease *lease = (infer__lease *)(void *)((char *)tenant - offsetof(infer__lease, tenant));
    if (lease->runner) lease->runner->destroy(lease->runner);
    lease->runner = NULL;
}

/* ---- The stand-in. Only two calls can come first after an eviction: the others need pages or results. ---- */

static infer__runner *infer__leased(infer__runner *base) {
    return ((infer__lease *)base)->runner;
}

static infer__runner *infer__lease_renew(infer__runner *base, infer_error *err) {
    infer__lease *lease = (infer__lease *)base;
    if (!lease->runner) lease->runner = infer__make_runner(&lease->recipe, &lease->heap, err);
    return lease->runner;
}

static int infer__lease_add_slab(infer__runner *base, infer__page_kind kind, uint64_t bytes, infer__page *first_page,
                                 infer_error *err) {
    infer__runner *runner = infer__lease_renew(base, err);
    return runner && runner->add_slab(runner, kind, bytes, first_page, err);
}

static int infer__lease_run(infer__runner *base, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    infer__runner *runner = infer__lease_renew(base, err);
    return runner && runner->run(runner, batch, outputs, err);
}

static void infer__lease_free_slab(infer__runner *base, infer__page first_page) {
    infer__leased(base)->free_slab(infer__leased(base), first_page);
}

static int infer__lease_copy_page(infer__runner *base, infer__page_kind kind, infer__page to, infer__page from,
                                  infer_error *err) {
    return infer__leased(base)->copy_page(infer__leased(base), kind, to, from, err);
}

static int infer__lease_read_page(infer__runner *base, infer__page_kind kind, infer__page page, void *portable,
                                  infer_error *err) {
    return infer__leased(base)->read_page(infer__leased(base), kind, page, portable, err);
}

static int infer__lease_write_page(infer__runner *base, infer__page_kind kind, infer__page page, const void *portable,
                                   infer_error *err) {
    return infer__leased(base)->write_page(infer__leased(base), kind, page, portable, err);
}

static const float *infer__lease_read_logits(infer__runner *base, uint32_t output, infer_error *err) {
    return infer__leased(base)->read_logits(infer__leased(base), output, err);
}

static int infer__lease_read_slot(infer__runner *base, infer__slot slot, uint32_t row_count, float *values,
                                  infer_error *err) {
    return infer__leased(base)->read_slot(infer__leased(base), slot, row_count, values, err);
}

static int infer__lease_write_slot(infer__runner *base, infer__slot slot, uint32_t row_count, const float *values,
                                   infer_error *err) {
    return infer__leased(base)->write_slot(infer__leased(base), slot, row_count, values, err);
}

static void infer__lease_abandon(infer__runner *base) {
    infer__leased(base)->abandon(infer__leased(base));
}

static void infer__lease_end(infer__runner *base) {
    infer__lease *lease = (infer__lease *)base;
    infer__mutex_lock(&lease->limit->tenant_mutex);
    infer__tenant **link = &lease->limit->tenants;
    while (*link != &lease->tenant) link = &(*link)->next;
    *link = lease->tenant.next;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
    if (lease->runner) lease->runner->destroy(lease->runner);
    infer__release(lease->owner_heap, lease);
}

/* `heap` is under a limit. Nothing is evicted until the cache has been held and let go. */
static infer__runner *infer__lease_new(const infer__runner_recipe *recipe, infer__heap *heap, infer_error *err) {
    infer__lease *lease = INFER__NEW(heap, infer__lease, 1, "runner", err);
    if (!lease) return NULL;
    infer__runner *base = &lease->base;
    lease->limit = infer__limit_of(heap);
    lease->owner_heap = heap;
    lease->recipe = *recipe;
    infer__heap_init(&lease->heap, &heap->host, heap->owner);
    if (!infer__lease_renew(base, err)) {
        infer__release(heap, lease);
        return NULL;
    }
    *base = *lease->runner;
    base->add_slab = infer__lease_add_slab;
    base->free_slab = infer__lease_free_slab;
    base->copy_page = infer__lease_copy_page;
    base->read_page = infer__lease_read_page;
    base->write_page = infer__lease_write_page;
    base->read_logits = infer__lease_read_logits;
    base->run = infer__lease_run;
    if (base->abandon) base->abandon = infer__lease_abandon;
    base->read_slot = infer__lease_read_slot;
    base->write_slot = infer__lease_write_slot;
    base->destroy = infer__lease_end;
    lease->tenant.evict = infer__evict_lease;
    infer__mutex_lock(&lease->limit->tenant_mutex);
    lease->tenant.next = lease->limit->tenants;
    lease->limit->tenants = &lease->tenant;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
    return base;
}

/* ---- Holding the cache ---- */

static void infer__cache_forget_slabs(infer__cache *cache) {
    for (size_t id = 0; id < cache->sequence_capacity; id++) {
        if (cache->sequences[id].is_open) infer__sequence_rewind(cache, &cache->sequences[id], 0);
    }
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) cache->pools[kind].count = cache->pools[kind].free_count = 0;
    for (size_t i = 0; i < cache->slab_capacity; i++) INFER__ZERO(cache->slabs[i]);
    cache->retired.free_count = cache->page_count = 0;
    cache->lost_outputs = 1;
}

/* Whatever takes pages, or uses what is in them or the runner's outputs, does so between these two. They nest. */
static void infer__cache_hold(infer__cache *cache) {
    infer__lease *lease = cache->lease;
    if (!lease || lease->holds++) return;
    infer__mutex_lock(&lease->limit->tenant_mutex);
    const int was_evicted = lease->tenant.was_evicted;
    lease->tenant.is_idle = lease->tenant.was_evicted = 0;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
    if (was_evicted) infer__cache_forget_slabs(cache);
}

/* Layers that take hidden states could not recompute their pages, so they keep them. */
static void infer__cache_let_go(infer__cache *cache) {
    infer__lease *lease = cache->lease;
    if (!lease || --lease->holds) return;
    infer__mutex_lock(&lease->limit->tenant_mutex);
    lease->tenant.is_idle = !infer__takes_hidden(cache->plan);
    lease->tenant.last_use = ++lease->limit->clock;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
}

/* Adds the cache's bytes, and any that are not on its owner's heap. */
static void infer__cache_count(const infer__cache *cache, infer_stats *stats) {
    const infer__lease *lease = cache->lease;
    if (lease) infer__mutex_lock(&lease->limit->tenant_mutex);
    if (!lease || !lease->tenant.was_evicted) {
        stats->cache_bytes += infer__cache_bytes(cache, 0);
        stats->cache_bytes_used += infer__cache_bytes(cache, 1);
    }
    if (!lease) return;
    stats->host_bytes += lease->heap.host_bytes;
    stats->device_bytes += lease->heap.device_bytes;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
}
