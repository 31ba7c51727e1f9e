/* A cache under a memory limit. While it is idle, another thread may free its slabs. That thread touches only the
 * runner and the runner's heap; the cache learns of its loss when it is next held, and its sequences then have no
 * pages. */

struct infer__lease {
    infer__tenant tenant;
    infer__limit *limit;
    infer__heap heap; /* the runner's */
    infer__runner *runner;
    const infer__slab *slabs; /* the cache's, as it left them */
    size_t slab_count;
    uint32_t holds;
};

static void infer__evict_slabs(infer__tenant *tenant) {
    const infer__lease *lease = (const infer__lease *)tenant;
    for (size_t i = 0; i < lease->slab_count; i++) {
        if (lease->slabs[i].page_count) lease->runner->free_slab(lease->runner, lease->slabs[i].address);
    }
}

static infer__lease *infer__lease_new(infer__limit *limit, infer__heap *heap, infer_error *err) {
    infer__lease *lease = INFER__NEW(heap, infer__lease, 1, "runner", err);
    if (!lease) return NULL;
    lease->limit = limit;
    infer__heap_init(&lease->heap, &heap->host, heap->owner);
    lease->tenant.evict = infer__evict_slabs;
    infer__mutex_lock(&limit->tenant_mutex);
    lease->tenant.next = limit->tenants;
    limit->tenants = &lease->tenant;
    infer__mutex_unlock(&limit->tenant_mutex);
    return lease;
}

/* No other thread touches the runner after this. Accepts NULL. */
static void infer__lease_end(infer__lease *lease) {
    if (!lease) return;
    infer__mutex_lock(&lease->limit->tenant_mutex);
    infer__tenant **link = &lease->limit->tenants;
    while (*link != &lease->tenant) link = &(*link)->next;
    *link = lease->tenant.next;
    infer__mutex_unlock(&lease->limit->tenant_mutex);
}

static void infer__cache_forget_slabs(infer__cache *cache) {
    for (size_t id = 0; id < cache->sequence_capacity; id++) {
        if (cache->sequences[id].is_open) infer__sequence_rewind(cache, &cache->sequences[id], 0);
    }
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++) cache->pools[kind].count = cache->pools[kind].free_count = 0;
    for (size_t i = 0; i < cache->slab_capacity; i++) INFER__ZERO(cache->slabs[i]);
    cache->retired.free_count = cache->page_count = 0;
}

/* Whatever takes pages, or reads or writes what is in them, does so between these two. They nest. */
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
    lease->runner = cache->runner;
    lease->slabs = cache->slabs;
    lease->slab_count = cache->slab_capacity;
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
