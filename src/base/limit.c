/* A limit on all that a model and its contexts allocate. It stands between their heaps and the program's allocator, and
 * makes room by taking the caches and workspaces of idle contexts. */

/* Memory that its owner can do without while idle. Any thread may then call `evict`, which allocates nothing. */
typedef struct infer__tenant {
    struct infer__tenant *next;
    void (*evict)(struct infer__tenant *tenant);
    int is_idle, was_evicted;
    uint64_t last_use;
} infer__tenant;

typedef struct infer__limit {
    infer__heap heap; /* with the program's own host */
    uint64_t most_bytes, bytes;
    infer__mutex count_mutex;
    infer__mutex tenant_mutex; /* of the list and all that is in it. It is taken first */
    infer__tenant *tenants;
    uint64_t clock;
} infer__limit;

/* Counts `bytes` if they leave the total at most `most`. */
static int infer__limit_admits(infer__limit *limit, uint64_t bytes, uint64_t most) {
    infer__mutex_lock(&limit->count_mutex);
    const int fits = limit->bytes <= most && bytes <= most - limit->bytes;
    if (fits) limit->bytes += bytes;
    infer__mutex_unlock(&limit->count_mutex);
    return fits;
}

/* Returns what is still counted. */
static uint64_t infer__limit_refund(infer__limit *limit, uint64_t bytes) {
    infer__mutex_lock(&limit->count_mutex);
    const uint64_t left = limit->bytes -= bytes;
    infer__mutex_unlock(&limit->count_mutex);
    return left;
}

/* The same as infer__limit_admits, after evicting as many as that takes of those who have been idle longest. */
static int infer__limit_charge(infer__limit *limit, uint64_t bytes, uint64_t most) {
    if (infer__limit_admits(limit, bytes, most)) return 1;
    if (bytes > most) return 0;
    infer__mutex_lock(&limit->tenant_mutex);
    int fits;
    while (!(fits = infer__limit_admits(limit, bytes, most))) {
        infer__tenant *oldest = NULL;
        for (infer__tenant *tenant = limit->tenants; tenant; tenant = tenant->next) {
            if (tenant->is_idle && !tenant->was_evicted && (!oldest || tenant->last_use < oldest->last_use))
                oldest = tenant;
        }
        if (!oldest) break;
        oldest->evict(oldest);
        oldest->was_evicted = 1;
    }
    infer__mutex_unlock(&limit->tenant_mutex);
    return fits;
}

static void *infer__limited_allocate(void *user, size_t size) {
    infer__limit *limit = (infer__limit *)user;
    const infer_host *host = &limit->heap.host;
    if (!infer__limit_charge(limit, size, limit->most_bytes)) return NULL;
    void *memory = host->allocate ? host->allocate(host->user, size) : malloc(size);
    if (!memory) infer__limit_refund(limit, size);
    return memory;
}

static void infer__limited_release(void *user, void *memory, size_t size) {
    infer__limit *limit = (infer__limit *)user;
    const infer_host *host = &limit->heap.host;
    if (!host->allocate) free(memory);
    if (host->allocate && host->release) host->release(host->user, memory, size);
    infer__limit_refund(limit, size);
}

static void infer__limited_log(void *user, infer_log_level level, const char *line) {
    const infer_host *host = &((const infer__limit *)user)->heap.host;
    host->log(host->user, level, line);
}

/* NULL if the heap is under none. */
static infer__limit *infer__limit_of(const infer__heap *heap) {
    return heap->host.allocate == infer__limited_allocate ? (infer__limit *)heap->host.user : NULL;
}

static uint64_t infer__room_under_limit(const infer__heap *heap) {
    infer__limit *limit = infer__limit_of(heap);
    return limit ? limit->most_bytes - INFER__MIN(infer__limit_refund(limit, 0), limit->most_bytes) : UINT64_MAX;
}

/* Adds the limit, if there is one, to a message about memory. Returns 0. */
static int infer__name_limit(const infer__heap *heap, infer_error *err) {
    const infer__limit *limit = infer__limit_of(heap);
    if (!limit || !err || err->code != INFER_ERROR_OUT_OF_MEMORY) return 0;
    const infer_error cause = *err;
    return infer__fail(err, cause.code, "%.200s, under a memory limit of %llu bytes", cause.message,
                       (unsigned long long)limit->most_bytes);
}

/* Changes `host` to one that is under the limit, which must outlast all that uses it. */
static infer__limit *infer__limit_new(infer_host *host, uint64_t most_bytes, infer_error *err) {
    infer__limit *limit = (infer__limit *)infer__handle_new(host, sizeof(infer__limit), "limit", err);
    if (!limit) return NULL;
    limit->most_bytes = most_bytes;
    limit->bytes = sizeof *limit + INFER__BLOCK_OVERHEAD;
    infer__mutex_init(&limit->count_mutex);
    infer__mutex_init(&limit->tenant_mutex);
    host->user = limit;
    host->allocate = infer__limited_allocate;
    host->release = infer__limited_release;
    if (host->log) host->log = infer__limited_log;
    return limit;
}

/* Accepts NULL. */
static void infer__limit_free(infer__limit *limit) {
    if (!limit) return;
    infer__mutex_destroy(&limit->count_mutex);
    infer__mutex_destroy(&limit->tenant_mutex);
    infer__handle_free(limit);
}
