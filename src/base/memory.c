/* The one allocator. Each handle owns a heap, which only the thread using that handle touches. */

typedef struct infer__heap {
    infer_host host;
    const char *owner; /* "model", "context" ...: names the heap in INFER_MEMORY_DEBUG's log */
    uint64_t host_bytes, device_bytes;
} infer__heap;

enum { INFER__ALIGNMENT = 64 }; /* a cache line, and the widest vector */

/* Lies just before each block. */
typedef struct infer__block_header {
    void *start;
    size_t size;
    const char *purpose;
} infer__block_header;

enum { INFER__BLOCK_OVERHEAD = sizeof(infer__block_header) + INFER__ALIGNMENT - 1 };

static void infer__heap_init(infer__heap *heap, const infer_host *host, const char *owner) {
    INFER__ZERO(*heap);
    if (host) heap->host = *host;
    heap->owner = owner;
}

/* Records that `bytes` were taken, or given back if negative. */
static void infer__heap_count(infer__heap *heap, int on_device, int64_t bytes, const char *purpose) {
    *(on_device ? &heap->device_bytes : &heap->host_bytes) += (uint64_t)bytes;
#ifdef INFER_MEMORY_DEBUG
    infer__log(&heap->host, INFER_LOG_DEBUG, "%s: %+lld %s bytes for %s; now %llu on the host, %llu on the device",
               heap->owner, (long long)bytes, on_device ? "device" : "host", purpose,
               (unsigned long long)heap->host_bytes, (unsigned long long)heap->device_bytes);
#else
    (void)purpose;
#endif
}

/* Called when the owner has released everything. */
static void infer__heap_report_leaks(const infer__heap *heap) {
#ifdef INFER_MEMORY_DEBUG
    if (!heap->host_bytes && !heap->device_bytes) return;
    infer__log(&heap->host, INFER_LOG_WARNING, "%s: leaked %llu host bytes and %llu device bytes", heap->owner,
               (unsigned long long)heap->host_bytes, (unsigned long long)heap->device_bytes);
#else
    (void)heap;
#endif
}

/* Returns `count * size` aligned bytes that hold anything, or NULL with `err` set. `purpose` is a string literal. */
static void *infer__allocate_raw(infer__heap *heap, size_t count, size_t size, const char *purpose, infer_error *err) {
    const infer_host *host = &heap->host;
    infer__block_header header = {NULL, count * size, purpose};
    if (!size || count <= (SIZE_MAX / 2) / size) {
        const size_t padded = header.size + INFER__BLOCK_OVERHEAD;
        header.start = host->allocate ? host->allocate(host->user, padded) : malloc(padded);
    }
    if (!header.start) {
        infer__fail(err, INFER_ERROR_OUT_OF_MEMORY, "out of memory: %.0f bytes for %s", (double)count * (double)size,
                    purpose);
        return NULL;
    }
    char *block = (char *)header.start + sizeof header;
    block += (INFER__ALIGNMENT - (uintptr_t)block % INFER__ALIGNMENT) % INFER__ALIGNMENT;
    memcpy(block - sizeof header, &header, sizeof header);
    infer__heap_count(heap, 0, (int64_t)header.size, purpose);
    return block;
}

/* The same, zeroed. */
static void *infer__allocate(infer__heap *heap, size_t count, size_t size, const char *purpose, infer_error *err) {
    void *block = infer__allocate_raw(heap, count, size, purpose, err);
    if (block) memset(block, 0, count * size);
    return block;
}

#define INFER__NEW(heap, type, count, purpose, err) ((type *)infer__allocate(heap, count, sizeof(type), purpose, err))

/* Accepts NULL. */
static void infer__release(infer__heap *heap, void *block) {
    if (!block) return;
    infer__block_header header;
    memcpy(&header, (char *)block - sizeof header, sizeof header);
    infer__heap_count(heap, 0, -(int64_t)header.size, header.purpose);
    if (!heap->host.allocate) {
        free(header.start);
    } else if (heap->host.release) {
        heap->host.release(heap->host.user, header.start, header.size + INFER__BLOCK_OVERHEAD);
    }
}

/* Allocates a zeroed handle whose first member is its own heap. */
static void *infer__handle_new(const infer_host *host, size_t size, const char *owner, infer_error *err) {
    infer__heap heap;
    infer__heap_init(&heap, host, owner);
    void *handle = infer__allocate(&heap, 1, size, owner, err);
    if (handle) memcpy(handle, &heap, sizeof heap);
    return handle;
}

static void infer__handle_free(void *handle) {
    infer__heap heap;
    memcpy(&heap, handle, sizeof heap);
    infer__release(&heap, handle);
    infer__heap_report_leaks(&heap);
}

/* Grows the array that `pointer_to_array` points at until it holds `needed` items; new items are zero. On failure the
 * array is as it was. */
static int infer__reserve(infer__heap *heap, void *pointer_to_array, size_t *capacity, size_t needed, size_t item_size,
                          const char *purpose, infer_error *err) {
    if (needed <= *capacity) return 1;
    const size_t grown_capacity = INFER__MAX(needed, *capacity * 2);
    void *grown = infer__allocate(heap, grown_capacity, item_size, purpose, err);
    if (!grown) return 0;
    void *old;
    memcpy(&old, pointer_to_array, sizeof old);
    if (old) memcpy(grown, old, *capacity * item_size);
    infer__release(heap, old);
    memcpy(pointer_to_array, &grown, sizeof grown);
    *capacity = grown_capacity;
    return 1;
}

#define INFER__RESERVE(heap, array, capacity, needed, purpose, err)                                                    \
    infer__reserve(heap, &(array), &(capacity), needed, sizeof *(array), purpose, err)
