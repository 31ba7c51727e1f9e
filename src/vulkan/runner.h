/* The Vulkan back end, and one context's state on it. */

typedef struct infer__vk_backend {
    infer__backend base;
    infer__vk_device device;
    const infer__plan *plan;
    const infer__attention *attention; /* the shape that every layer has */
    infer__vk_weights weights;
} infer__vk_backend;

/* What a dispatch can read or write. The plan's slots come first, under their own numbers. */
typedef enum infer__vk_resource {
    INFER__VK_NORMED = 5, /* the residual of a few rows, weighed for the next product */
    INFER__VK_SQUARES,    /* and its sums of squares */
    INFER__VK_PREPARED,   /* from prepare.comp */
    INFER__VK_FACTORS,    /* and its factors */
    INFER__VK_GATE_SUMS,  /* for a gate whose two matrices differ in type */
    INFER__VK_MAXIMA,     /* of the logits' strips */
    INFER__VK_QUERIES,
    INFER__VK_PARTIALS,
    INFER__VK_BATCH,
    INFER__VK_HOST_LOGITS,
    INFER__VK_HOST_CANDIDATES,
    INFER__VK_HOST_PAGE,
    INFER__VK_CACHE, /* has no buffer of its own */
    INFER__VK_RESOURCE_COUNT
} infer__vk_resource;

/* All that recorded commands depend on. Tokens, positions and pages are in the batch table. */
typedef struct infer__vk_shape {
    uint32_t rows, outputs, runs, top_k;
    uint32_t first_step, end_step, is_timed;
    infer__vk_attention_tiling attention;
    uint32_t tiles, splits;
    uint32_t page_stride; /* entries in each run's table: a power of two */
    int pace;             /* a submission holds 2^pace operations at most */
} infer__vk_shape;

typedef struct infer__vk_recording {
    infer__vk_shape shape;     /* no rows: unused */
    VkCommandBuffer *segments; /* submitted apart */
    size_t segment_count, made_count, capacity;
    double operations;
    uint64_t last_use;
} infer__vk_recording;

enum { INFER__VK_RECORDINGS = 16 };

typedef struct infer__vk_runner {
    infer__runner base;
    infer__vk_backend *backend;
    infer__vk_device *device;
    infer__heap *heap;
    infer__runner_options options;
    infer__vk_channel channel;
    infer__vk_buffer buffers[INFER__VK_RESOURCE_COUNT];
    infer__vk_buffer *slabs;
    size_t slab_count, slab_capacity;

    infer__vk_dispatch *dispatches; /* of the recording being made; there is room for any */
    size_t dispatch_count;
    infer__vk_recording recordings[INFER__VK_RECORDINGS];
    uint64_t run_count;
    double operations_per_second, last_seconds;
    VkQueryPool timestamps; /* one before the first step, and one after each */

    /* Tests and tuning set these to reach shapes that would not be chosen. Zero threads: not set. */
    infer__vk_tiling forced_tiling;
    infer__vk_attention_tiling forced_attention;
    uint32_t forced_splits;
} infer__vk_runner;

static uint32_t infer__vk_cache_bits(infer_cache_type type) {
    return type == INFER_CACHE_Q4_0 ? 4 : type == INFER_CACHE_Q8_0 ? 8 : 16;
}

/* One head's keys, or its values, in a page, as shaders/lib/cache.glsl lays them out. */
static uint32_t infer__vk_side_bytes(const infer__vk_runner *runner, infer_cache_type type) {
    const uint32_t bits = infer__vk_cache_bits(type), slices = infer__vk_padded_head(runner->backend->attention) / 32;
    return slices * (256 * bits + (bits < 16 ? 128 : 0));
}

static uint32_t infer__vk_layer_bytes(const infer__vk_runner *runner) {
    return runner->backend->attention->kv_heads * (infer__vk_side_bytes(runner, runner->options.key_type) +
                                                   infer__vk_side_bytes(runner, runner->options.value_type));
}

/* The form in which steps write what only a product will read. */
static uint32_t infer__vk_direct_form(const infer__vk_device *device) {
    return device->tier == INFER_TIER_FRAGMENT ? INFER__OPERAND_HALF : INFER__OPERAND_FLOAT;
}

static uint32_t infer__vk_slot_form(const infer__vk_device *device, infer__slot slot) {
    return slot == INFER__SLOT_ATTENDED || slot == INFER__SLOT_HIDDEN ? infer__vk_direct_form(device)
                                                                      : INFER__OPERAND_FLOAT;
}

static uint32_t infer__vk_slot_stride(const infer__vk_runner *runner, infer__slot slot) {
    return infer__vk_stride(runner->backend->plan->widths[slot]);
}
