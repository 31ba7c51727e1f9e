/* infer.h: run GGUF language models on any Vulkan GPU, or on the CPU. */

#ifndef INFER_H
#define INFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif


/* >>>> src/public/base.h */
/* ======== Errors and the host program ======== */

#ifndef INFER_API
#if defined(INFER_STATIC) && defined(__GNUC__)
#define INFER_API static __attribute__((unused))
#elif defined(INFER_STATIC)
#define INFER_API static
#else
#define INFER_API extern
#endif
#endif

typedef enum infer_status {
    INFER_OK = 0,
    INFER_ERROR_ARGUMENT,      /* the caller passed something that the function cannot take */
    INFER_ERROR_IO,            /* a file could not be opened, read or written */
    INFER_ERROR_CORRUPT,       /* the data is damaged, cut off or not of this format */
    INFER_ERROR_UNSUPPORTED,   /* the data is valid, and needs something that this version lacks */
    INFER_ERROR_OUT_OF_MEMORY, /* on the host or on the device */
    INFER_ERROR_DEVICE,        /* the GPU is missing, unfit or lost */
    INFER_ERROR_CONTEXT_FULL,  /* a sequence would pass its greatest length */
    INFER_ERROR_CANCELLED,     /* a callback asked to stop */
    INFER_ERROR_NUMERIC        /* the model computed no usable numbers */
} infer_status;

/* Every function that can fail takes one of these last, and accepts NULL. It sets `code` to INFER_OK on entry, so the
 * struct needs no initialising. Such a function returns NULL or 0 on failure, unless it says otherwise. */
typedef struct infer_error {
    infer_status code;
    char message[256]; /* one line of UTF-8 that names the cause */
} infer_error;

typedef enum infer_log_level { INFER_LOG_DEBUG, INFER_LOG_INFO, INFER_LOG_WARNING } infer_log_level;

/* What the library borrows from the program. A zeroed struct, or NULL, means malloc, free and silence. Handles keep a
 * copy. The callbacks are called only on threads that call into the library. */
typedef struct infer_host {
    void *user;
    void *(*allocate)(void *user, size_t size); /* aligned as malloc's; NULL when there is no room */
    void (*release)(void *user, void *memory, size_t size);
    void (*log)(void *user, infer_log_level level, const char *line);
} infer_host;


/* >>>> src/public/device.h */
/* ======== Devices ======== */

/* The kinds of product kernel on a GPU, slowest first. The best that the device offers is used. */
typedef enum infer_tier {
    INFER_TIER_BEST = 0,
    INFER_TIER_FLOAT,       /* plain arithmetic: every device */
    INFER_TIER_INTEGER_DOT, /* 8-bit dot products */
    INFER_TIER_MATRIX,      /* cooperative matrices of any shape, filled through shared memory */
    INFER_TIER_FRAGMENT     /* cooperative matrices filled in registers, where their layout is a known one */
} infer_tier;

typedef enum infer_device_kind {
    INFER_DEVICE_CPU = 0,
    INFER_DEVICE_DISCRETE_GPU,
    INFER_DEVICE_INTEGRATED_GPU,
    INFER_DEVICE_SOFTWARE /* a Vulkan driver that runs on the CPU: used only when asked for by id */
} infer_device_kind;

typedef struct infer_device_info {
    char id[16]; /* "cpu", "vulkan0", "vulkan1" ...: the value for infer_options.device */
    char name[128];
    char driver[128];
    char problem[160]; /* why the device cannot be used; empty if it can */
    infer_device_kind kind;
    infer_tier tier;        /* the best that it advertises; INFER_TIER_BEST for the CPU */
    uint32_t subgroup_size; /* 0 for the CPU */
    uint64_t memory_bytes;  /* 0 if unknown */
    int is_default;         /* "auto" picks this one */
} infer_device_info;

/* Fills up to `capacity` entries and returns how many there are: each GPU once, best first, then the CPU. Where Vulkan
 * itself is missing, one entry with the id "vulkan" says why in `problem`. */
INFER_API size_t infer_devices(infer_device_info *devices, size_t capacity, const infer_host *host);

/* Makes a GPU act as a lesser one, to test a program or to step around a driver's fault. Zero keeps the device's own
 * value, and no value raises it. */
typedef struct infer_gpu_limits {
    uint32_t shared_memory_bytes; /* 16,384 at least */
    uint32_t invocations;         /* in a workgroup; 128 at least */
    uint32_t workgroups;          /* along one axis */
    infer_tier tier;              /* exactly this tier: loading fails if the device lacks it */
    uint64_t allocation_bytes;    /* in one buffer */
} infer_gpu_limits;


/* >>>> src/public/model.h */
/* ======== Models ======== */

/* A model's weights on a device. It never changes once loaded, so contexts on any threads may share it. */
typedef struct infer_model infer_model;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_options {
    const char *device; /* "auto" (the default), "cpu", "reference" (scalar C, for checking) or an id such as "vulkan0" */
    uint32_t threads;   /* for the CPU and for loading; the default is one a physical core */
    infer_host host;
    /* Called with host.user as loading goes from 0 to 1. Returning 0 stops it with INFER_ERROR_CANCELLED. */
    int (*progress)(void *user, float fraction);
    infer_gpu_limits gpu_limits;
} infer_options;


/* >>>> src/public/context.h */
/* ======== Contexts ======== */

/* How keys and values are kept. The 8-bit and 4-bit forms take 53% and 28% of the room, and change results a little. */
typedef enum infer_cache_type { INFER_CACHE_F16 = 0, INFER_CACHE_Q8_0, INFER_CACHE_Q4_0 } infer_cache_type;

#ifdef __cplusplus
}
#endif

#endif /* INFER_H */

#if defined(INFER_IMPLEMENTATION) && !defined(INFER__IMPLEMENTED)
#define INFER__IMPLEMENTED

/* ---- base ---- */

/* >>>> src/base/prelude.h */
/* The C library's headers, and the small helpers that every layer uses. */

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h> /* snprintf alone under INFER_NO_STDIO */
#include <stdlib.h>
#include <string.h>

#ifdef __GNUC__
#define INFER__PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define INFER__MAYBE_UNUSED __attribute__((unused)) /* for what only some feature macros call */
#else
#define INFER__PRINTF(format_at, first_at)
#define INFER__MAYBE_UNUSED
#endif

#define INFER__COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define INFER__MIN(a, b) ((a) < (b) ? (a) : (b))
#define INFER__MAX(a, b) ((a) > (b) ? (a) : (b))
#define INFER__DIVIDE_UP(value, divisor) (((value) + (divisor)-1) / (divisor))
#define INFER__ROUND_UP(value, multiple) (INFER__DIVIDE_UP(value, multiple) * (multiple))
#define INFER__ZERO(object) memset(&(object), 0, sizeof(object))

/* >>>> src/base/error.c */
/* Errors as values, and the log. */

/* Public functions call this first. */
static void infer__clear_error(infer_error *err) {
    if (!err) return;
    err->code = INFER_OK;
    err->message[0] = '\0';
}

/* Always returns 0, so that `return infer__fail(...)` reports and leaves. Messages quote names from files, so control
 * characters are replaced: a message stays one line and cannot drive a terminal. */
INFER__PRINTF(3, 4) static int infer__fail(infer_error *err, infer_status code, const char *format, ...) {
    if (!err) return 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    for (char *c = err->message; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
    }
    err->code = code;
    return 0;
}

INFER__PRINTF(3, 4) static void infer__log(const infer_host *host, infer_log_level level, const char *format, ...) {
    if (!host->log) return;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    host->log(host->user, level, line);
}

#ifdef INFER_DEBUG
#define INFER__TRACE(host, ...) infer__log(host, INFER_LOG_DEBUG, __VA_ARGS__)
#else
#define INFER__TRACE(host, ...) ((void)0)
#endif

/* >>>> src/base/memory.c */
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

/* ---- formats ---- */

/* >>>> src/formats/tensor.h */
/* A tensor as the layers above the file format see it. */

/* The numbers are GGUF's. */
typedef enum infer_type {
    INFER_TYPE_F32 = 0,
    INFER_TYPE_F16 = 1,
    INFER_TYPE_Q4_0 = 2,
    INFER_TYPE_Q4_1 = 3,
    INFER_TYPE_Q5_0 = 6,
    INFER_TYPE_Q5_1 = 7,
    INFER_TYPE_Q8_0 = 8,
    INFER_TYPE_Q4_K = 12,
    INFER_TYPE_Q5_K = 13,
    INFER_TYPE_Q6_K = 14,
    INFER_TYPE_BF16 = 30
} infer_type;

typedef struct infer_tensor {
    const char *name;
    infer_type type;
    uint32_t dimension_count;
    uint64_t dimensions[4]; /* the length of a row first; unused ones are 1 */
    const void *data;       /* in the file's own blocks */
    uint64_t size;          /* in bytes */
} infer_tensor;

/* ---- text ---- */

/* ---- model ---- */

/* >>>> src/model/plan.h */
/* A model as the back ends see it: a flat list of fused steps that read and write slots. A slot holds one vector for
 * each row of the batch. Loading has checked every shape in here, so kernels check none. */

typedef enum infer__slot {
    INFER__SLOT_RESIDUAL,
    INFER__SLOT_QKV, /* the query heads, then the key heads, then the value heads */
    INFER__SLOT_ATTENDED,
    INFER__SLOT_HIDDEN,
    INFER__SLOT_LOGITS,
    INFER__SLOT_COUNT
} infer__slot;

typedef enum infer__step_kind {
    INFER__STEP_EMBED,    /* output = segments[0].weights[token] */
    INFER__STEP_PRODUCT,  /* output = finish(weights * norm(input) + bias) */
    INFER__STEP_ATTENTION /* norm and rotate queries and keys, cache keys and values, then attend causally */
} infer__step_kind;

typedef enum infer__finish {
    INFER__FINISH_STORE,    /* the segments' results, side by side */
    INFER__FINISH_ADD,      /* the same, added to what the output holds */
    INFER__FINISH_GATE_SILU /* silu(first segment) * second segment */
} infer__finish;

/* One matrix of a product. Each has its own type. */
typedef struct infer__segment {
    const infer_tensor *weights; /* dimensions[0] inputs by dimensions[1] outputs */
    const float *bias;           /* one for each output, or NULL */
} infer__segment;

enum { INFER__MAX_SEGMENTS = 3 };

/* Pair i of a head turns by position * frequencies[i] radians and is multiplied by `magnitude`. Every kind of scaling
 * is already in those two. Dimensions from 2 * pair_count on are left alone. */
typedef struct infer__rope {
    const double *frequencies;
    uint32_t pair_count;
    int split_halves; /* pair i is (i, i + pair_count), not (2i, 2i + 1) */
    float magnitude;
} infer__rope;

typedef struct infer__attention {
    uint32_t heads, kv_heads, head_size;
    uint32_t cache_layer;               /* its index among the plan's attention steps */
    float scale;                        /* of the scores */
    const float *query_norm, *key_norm; /* RMS norm weights for one head, or NULL */
    infer__rope rope;
} infer__attention;

typedef struct infer__step {
    infer__step_kind kind;
    const char *name; /* "qkv", "attention" ...: the same in every layer */
    uint32_t layer;
    infer__slot input, output;
    int outputs_only;  /* runs on the batch's output rows alone, as everything after the last attention does */
    const float *norm; /* RMS norm weights for a product's input, or NULL */
    float epsilon;     /* of every norm in the step */
    infer__segment segments[INFER__MAX_SEGMENTS];
    uint32_t segment_count;
    infer__finish finish;
    infer__attention attention;
} infer__step;

typedef struct infer__plan {
    infer__step *steps;
    uint32_t step_count;
    uint32_t layer_count;
    uint32_t widths[INFER__SLOT_COUNT]; /* of each slot; that of the logits is the vocabulary's size */
    uint32_t context_length;            /* that the model was trained for */
} infer__plan;

/* >>>> src/model/backend.h */
/* What the engine asks of a back end. A back end holds a model's weights and never changes once made; a runner holds
 * one context's slots and cache memory, and is used by one thread at a time. */

enum {
    INFER__PAGE_TOKENS = 64,    /* a page holds every layer's keys and values for this many positions */
    INFER__MAX_CANDIDATES = 128 /* the largest `top_k` that a batch may ask for */
};

/* Where a page lies: a host pointer or a device address. What is inside is the runner's business. */
typedef uint64_t infer__page;

typedef struct infer__row {
    uint32_t token, position;
    uint32_t sequence; /* an index into the batch's `sequences` */
} infer__row;

typedef struct infer__page_table {
    const infer__page *pages; /* covers every position up to the sequence's last row */
    uint32_t page_count;
} infer__page_table;

/* The output rows come first, so the steps that only they need run on a prefix and nothing is gathered. A row attends
 * to every position of its sequence up to its own, those of this batch too. Cells past that may hold anything. */
typedef struct infer__batch {
    const infer__row *rows;
    const uint32_t *order; /* the rows' indices sorted by sequence, then position; positions in a sequence are adjacent */
    const infer__page_table *sequences;
    uint32_t row_count, output_count, sequence_count;
    uint32_t top_k;                /* 0: return the logits. Otherwise a runner may return candidates instead */
    uint32_t first_step, end_step; /* the part of the plan to run */
    double *step_seconds;          /* NULL, or one total for each step of the plan to add its time to */
} infer__batch;

typedef struct infer__candidate {
    float logit;
    int32_t token;
} infer__candidate;

/* One output row's result, valid until the runner's next call. */
typedef struct infer__output {
    const float *logits;                /* all of them, or NULL */
    const infer__candidate *candidates; /* if not: the `top_k` largest and maybe more, in no order */
    uint32_t candidate_count;
} infer__output;

typedef struct infer__runner_options {
    uint32_t max_rows;    /* in a batch */
    uint32_t max_outputs; /* in a batch */
    infer_cache_type key_type, value_type;
} infer__runner_options;

typedef struct infer__runner infer__runner;
struct infer__runner {
    uint64_t page_bytes;
    uint64_t max_slab_bytes; /* never less than one page */
    /* Gives `bytes` of adjacent room for pages, which lasts as long as the runner. */
    int (*add_slab)(infer__runner *runner, uint64_t bytes, infer__page *first_page, infer_error *err);
    int (*copy_page)(infer__runner *runner, infer__page to, infer__page from, infer_error *err);
    /* Returns when the work is done. Fills `output_count` outputs if the plan's last step was among those run. */
    int (*run)(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err);
    /* Copies the first `row_count` rows that the step last run wrote, as dense floats. */
    int (*read_slot)(infer__runner *runner, infer__slot slot, uint32_t row_count, float *values, infer_error *err);
    void (*destroy)(infer__runner *runner);
};

typedef struct infer__backend infer__backend;
struct infer__backend {
    infer_device_info device; /* `tier` is the one in use */
    uint32_t best_rows;       /* the batch size that reads prompts fastest: the default for `max_rows` */
    /* The runner allocates from `heap`, which is its context's. Several threads may call this at once. */
    infer__runner *(*new_runner)(infer__backend *backend, infer__heap *heap, const infer__runner_options *options,
                                 infer_error *err);
    void (*destroy)(infer__backend *backend);
};

/* ---- cpu ---- */

/* ---- vulkan ---- */

/* ---- engine ---- */

/* ---- api ---- */

/* ---- data ---- */

#endif /* INFER_IMPLEMENTATION */
