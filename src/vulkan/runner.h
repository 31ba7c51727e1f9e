/* The Vulkan back end, and one context's state on it. */

enum { INFER__VK_ATTENTION_SHAPES = 4 };

typedef struct infer__vk_backend {
    infer__backend base;
    struct infer__vk_backend *parent; /* that it was derived from, or NULL */
    infer__vk_device device;          /* left closed if the parent's serves */
    const infer__plan *plan;
    const infer__attention *attentions[INFER__VK_ATTENTION_SHAPES]; /* one of each shape */
    uint32_t attention_count;
    int convolves;
    uint8_t slot_forms[INFER__MAX_SLOTS]; /* INFER__OPERAND_* */
    infer__vk_weights weights;
} infer__vk_backend;

static infer__vk_device *infer__vk_device_of(infer__vk_backend *backend) {
    return backend->parent ? &backend->parent->device : &backend->device;
}

/* What a dispatch can read or write. The plan's slots come first, under their own numbers. */
typedef enum infer__vk_resource {
    INFER__VK_NORMED = INFER__MAX_SLOTS, /* the residual of a few rows, weighed for the next product */
    INFER__VK_SQUARES,                   /* and its sums of squares */
    INFER__VK_PREPARED,                  /* from rows.comp */
    INFER__VK_FACTORS,                   /* and its factors */
    INFER__VK_GATE_SUMS,                 /* for a gate whose two matrices differ in type */
    INFER__VK_MAXIMA,                    /* of the logits' strips */
    INFER__VK_QUERIES,
    INFER__VK_PARTIALS,
    INFER__VK_CHOICES,       /* a route for each row and used expert */
    INFER__VK_TILE_ROUTES,   /* and for each tile of sorted choices */
    INFER__VK_EXPERT_HIDDEN, /* of each choice */
    INFER__VK_EXPERT_RESULTS,
    INFER__VK_SCANNED, /* before the norm */
    INFER__VK_BATCH,
    INFER__VK_HOST_LOGITS,
    INFER__VK_HOST_CANDIDATES,
    INFER__VK_HOST_COPY, /* of a page, a slot, or a cut's slots one after another */
    INFER__VK_CACHE,     /* pages of every kind: it has no buffer of its own */
    INFER__VK_RESOURCE_COUNT
} infer__vk_resource;

/* How one shape of attention, or the convolutions, divide a batch. */
typedef struct infer__vk_division {
    infer__vk_attention_tiling tiling;
    uint32_t group; /* lines in a row */
    uint32_t tiles, splits;
} infer__vk_division;

enum { INFER__VK_CONVOLUTIONS = INFER__VK_ATTENTION_SHAPES, INFER__VK_DIVISIONS };

/* Sets of slots that a run copies from the host before its steps, and to the host after them. They hold floats. */
typedef struct infer__vk_cut {
    uint64_t imports, exports;
    uint32_t rows_in, rows_out;
} infer__vk_cut;

/* All that recorded commands depend on. Tokens, positions and pages are in the batch table. Shapes are compared as
 * bytes, so they have no padding. */
typedef struct infer__vk_shape {
    infer__vk_cut cut;
    uint32_t rows, outputs, runs, top_k;
    uint32_t first_step, end_step, is_timed;
    infer__vk_division divisions[INFER__VK_DIVISIONS];
    uint32_t page_strides[2]; /* entries in each run's tables of full and window pages: powers of two, or 0 */
} infer__vk_shape;

/* The least that is submitted at once. */
typedef struct infer__vk_segment {
    VkCommandBuffer commands;
    double operations;
} infer__vk_segment;

typedef struct infer__vk_recording {
    infer__vk_shape shape; /* no rows: unused */
    infer__vk_segment *segments;
    size_t segment_count, made_count, capacity;
    double operations, room; /* in all, and that a segment was allowed */
    uint64_t last_use;
} infer__vk_recording;

/* A server meets a shape for each count of its clients. */
enum { INFER__VK_RECORDINGS = 256 };

/* A recording on its way through the device. */
typedef struct infer__vk_playback {
    const infer__vk_recording *recording; /* NULL between runs, and while kernels compile */
    size_t next_segment;
    int is_bracketed;
    double queued_operations[2]; /* of the submissions on the device, by their fences */
    double operations, seconds;  /* of those that have finished */
    double start;
} infer__vk_playback;

/* The commands around a submission, which time it and mark its end. */
typedef struct infer__vk_bracket {
    VkCommandBuffer opening, closing;
    int is_recorded;
} infer__vk_bracket;

enum { INFER__VK_BATCH_SIZES = 17 }; /* by the power of two of their rows */

typedef struct infer__vk_runner {
    infer__runner base;
    infer__vk_backend *backend;
    infer__vk_device *device;
    infer__heap *heap;
    infer__runner_options options;
    infer__vk_channel channel;
    infer__vk_buffer buffers[INFER__VK_RESOURCE_COUNT];
    uint32_t *layer_offsets;   /* where each cache layer starts in its pages */
    uint64_t visit_page_bytes; /* enough for any one layer that visits, or 0 */
    infer__vk_buffer *slabs;
    size_t slab_count, slab_capacity;

    infer__vk_dispatch *dispatches; /* of the recording being made; there is room for any */
    size_t dispatch_count;
    infer__vk_recording recordings[INFER__VK_RECORDINGS];
    uint64_t run_count;
    infer__vk_compiler compiler;
    infer__vk_playback playback;
    infer__vk_bracket brackets[2];        /* by fence */
    infer__vk_buffer marks;               /* a word for each */
    double speeds[INFER__VK_BATCH_SIZES]; /* operations a second, or 0 until one is timed */
    double last_seconds;
    VkQueryPool timestamps; /* one before the first step, one after each, and two for each bracket */

    /* Tests and tuning set these to reach shapes that would not be chosen. Zero threads: not set. */
    infer__vk_tiling forced_tiling;
    infer__vk_attention_tiling forced_attention;
    uint32_t forced_splits;
} infer__vk_runner;

static uint32_t infer__vk_cache_bits(const infer__vk_runner *runner, infer__cache_side side) {
    const infer_cache_type type = side == INFER__KEYS ? runner->options.key_type : runner->options.value_type;
    return type == INFER_CACHE_Q4_0 ? 4 : type == INFER_CACHE_Q8_0 ? 8 : 16;
}

/* One head's keys, or its values, in a page, as shaders/lib/cache.glsl lays them out. */
static uint32_t infer__vk_side_bytes(const infer__vk_runner *runner, const infer__attention *attention,
                                     infer__cache_side side) {
    const uint32_t bits = infer__vk_cache_bits(runner, side), slices = infer__vk_padded_head(attention) / 32;
    return side == INFER__VALUES && attention->latent_size ? 0 : slices * (256 * bits + (bits < 16 ? 128 : 0));
}

static uint32_t infer__vk_head_bytes(const infer__vk_runner *runner, const infer__attention *attention) {
    return infer__vk_side_bytes(runner, attention, INFER__KEYS) +
           infer__vk_side_bytes(runner, attention, INFER__VALUES);
}

static uint64_t infer__vk_layer_bytes(const infer__vk_runner *runner, const infer__attention *attention) {
    return (uint64_t)attention->kv_heads * infer__vk_head_bytes(runner, attention);
}

/* The form in which steps write what only a product will read. */
static uint32_t infer__vk_direct_form(const infer__vk_device *device) {
    return device->tier == INFER_TIER_FRAGMENT ? INFER__OPERAND_HALF : INFER__OPERAND_FLOAT;
}

/* Each expert's sorted choices start at a multiple of this: the tokens that an operand keeps together. */
static uint32_t infer__vk_place_alignment(const infer__vk_device *device) {
    return device->tier == INFER_TIER_INTEGER_DOT ? 32 : 8;
}

/* The most places that sorting this many rows' choices can take. */
static uint32_t infer__vk_place_count(const infer__vk_device *device, const infer__experts *experts, uint32_t rows) {
    const uint32_t choices = rows * experts->used;
    return choices + INFER__MIN(choices, experts->count) * (infer__vk_place_alignment(device) - 1);
}

static uint64_t infer__vk_result_bytes(const infer__vk_runner *runner, uint32_t rows) {
    return (uint64_t)rows * infer__vk_stride(runner->backend->plan->widths[INFER__SLOT_RESULT]) * sizeof(float);
}

static uint32_t infer__vk_slot_stride(const infer__vk_runner *runner, infer__slot slot) {
    return infer__vk_stride(runner->backend->plan->widths[slot]);
}

static uint64_t infer__vk_slots_bytes(const infer__plan *plan, uint64_t slots, uint32_t rows) {
    uint64_t floats = 0;
    for (infer__slot slot = 0; slots >> slot; slot++)
        floats += slots >> slot & 1 ? infer__vk_stride(plan->widths[slot]) : 0;
    return floats * rows * sizeof(float);
}
