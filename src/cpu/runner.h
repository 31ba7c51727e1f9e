/* A runner on the CPU. The reference and the fast back end share its slots, cache and walk through the plan, and differ
 * in their kernels. */

enum {
    INFER__CPU_TILE = 16, /* weight rows that one task unpacks and multiplies */
    INFER__CPU_SPAN = 8   /* rows that attend together, so that each page is unpacked once for them all */
};

typedef struct infer__cpu_runner infer__cpu_runner;

/* Rows of one sequence at adjacent positions: a range of the batch's `order`. */
typedef struct infer__cpu_span {
    uint32_t first, count;
} infer__cpu_span;

typedef struct infer__cpu_kernels {
    const char *id, *name;
    uint32_t cache_item_bytes;
    void (*store)(void *cell, const float *values, uint32_t count);
    /* sums[i] = weights[i] . input, for `count` rows of `width` weights */
    void (*multiply)(const float *weights, uint32_t count, const float *input, uint32_t width, float *sums);
    /* Fills the span's results for the query heads that share one key head. */
    void (*attend)(const infer__cpu_runner *cpu, infer__cpu_span span, uint32_t kv_head, float *scratch);
} infer__cpu_kernels;

struct infer__cpu_runner {
    infer__runner base;
    infer__heap *heap;
    const infer__plan *plan;
    const infer__cpu_kernels *kernels;
    infer__pool *pool;
    float *slots[INFER__SLOT_COUNT];
    float *normed;  /* a product's input after its norm */
    float *scratch; /* `scratch_floats` for each thread */
    size_t scratch_floats;
    size_t *layer_offsets; /* where each cache layer starts in a page, in items */
    void *slabs;           /* each starts with a pointer to the one before */
    infer__cpu_span *spans;
    /* The work in hand. */
    const infer__batch *batch;
    const infer__step *step;
    uint32_t row_count, span_count;
};

static float *infer__cpu_row(const infer__cpu_runner *cpu, infer__slot slot, uint32_t row) {
    return cpu->slots[slot] + (size_t)row * cpu->plan->widths[slot];
}

typedef enum infer__cache_side { INFER__KEYS, INFER__VALUES } infer__cache_side;

/* One head's key or value at one position. A page is [layer][keys, values][head][position][head_size]. */
static void *infer__cpu_cell(const infer__cpu_runner *cpu, uint32_t sequence, uint32_t position, infer__cache_side side,
                             uint32_t kv_head) {
    const infer__attention *attention = &cpu->step->attention;
    char *page = (char *)(uintptr_t)cpu->batch->sequences[sequence].pages[position / INFER__PAGE_TOKENS]; /* NOLINT */
    const size_t head = (size_t)side * attention->kv_heads + kv_head;
    const size_t cell = head * INFER__PAGE_TOKENS + position % INFER__PAGE_TOKENS;
    return page +
           (cpu->layer_offsets[attention->cache_layer] + cell * attention->head_size) * cpu->kernels->cache_item_bytes;
}
