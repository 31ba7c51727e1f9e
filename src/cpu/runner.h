/* A runner on the CPU. The reference and the fast back end share its slots, cache and walk through the plan, and differ
 * in their kernels. */

enum {
    INFER__CPU_QUERIES = 64, /* that attend together, so that each page is unpacked once for them all */
    INFER__CPU_PARTS = 16    /* that the keys of a batch's rows are cut into at most, all rows together */
};

typedef struct infer__cpu_runner infer__cpu_runner;

/* Unless said otherwise, rows of one sequence at adjacent positions: a range of the batch's `order`. */
typedef struct infer__cpu_span {
    uint32_t first, count;
} infer__cpu_span;

/* One row's use of one expert. */
typedef struct infer__cpu_choice {
    uint32_t expert, row;
    float weight;
} infer__cpu_choice;

/* A step is a few phases, each of tasks that may run side by side. */
typedef struct infer__cpu_place {
    uint32_t step, phase, task;
} infer__cpu_place;

struct infer__cpu_runner {
    infer__runner base;
    infer__heap *heap;
    const infer__plan *plan;
    const infer__simd *simd; /* NULL for the reference */
    const infer__arithmetic *math;
    infer__pool *pool;
    float *slots[INFER__MAX_SLOTS];
    float *prepared;            /* a product's input after its norm, or queries after their rotation */
    float *hidden;              /* between an expert's matrices, for each of `by_expert` */
    float *parts;               /* of attention, before they are merged */
    infer__input_span *rounded; /* a product's inputs, if a matrix takes them so */
    infer__candidate *candidates;
    float *scratch; /* `scratch_floats` for each thread */
    size_t scratch_floats;
    size_t *layer_offsets; /* where each cache layer starts in a page of its kind */
    void *slabs;           /* each starts with a pointer to the one before */
    /* The work in hand. */
    const infer__batch *batch;
    const infer__step *step;
    infer__cpu_place next; /* the first task that has not run */
    uint32_t phase;        /* that the step's code has reached */
    uint32_t row_count;
    infer__cpu_span *sequences, *spans; /* all the rows of each sequence, by its index; and those cut short */
    size_t sequence_capacity;
    uint32_t span_count, part_count;
    uint32_t tile_rows; /* of weights, in one task */
    size_t cell_bytes[2];
    infer__cpu_choice *by_row, *by_expert;
    uint32_t *expert_rows;    /* the row of each of `by_expert` */
    infer__cpu_span *experts; /* for each expert in use, a range of `by_expert` */
    uint32_t expert_count;
};

static float *infer__cpu_row(const infer__cpu_runner *cpu, infer__slot slot, uint32_t row) {
    return cpu->slots[slot] + (size_t)row * cpu->plan->widths[slot];
}

static float *infer__cpu_thread_memory(const infer__cpu_runner *cpu, uint32_t thread) {
    return cpu->scratch + thread * cpu->scratch_floats;
}

/* A thread's memory starts with its grid, which lasts. */
enum { INFER__GRID_FLOATS = sizeof(infer__grid) / sizeof(float) };

static float *infer__cpu_scratch(const infer__cpu_runner *cpu, uint32_t thread) {
    return infer__cpu_thread_memory(cpu, thread) + INFER__GRID_FLOATS;
}

static void *infer__cpu_page(infer__page page) {
    return (void *)(uintptr_t)page; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- What the attention kernels share ---- */

/* One head's key or value at one position. Pages are kept in their portable form. */
static void *infer__cpu_cell(const infer__cpu_runner *cpu, uint32_t sequence, uint32_t position, infer__cache_side side,
                             uint32_t kv_head) {
    const infer__attention *attention = &cpu->step->attention;
    const infer__page *pages = cpu->batch->sequences[sequence].pages[infer__attention_page_kind(attention)];
    char *page = (char *)infer__cpu_page(pages[position / INFER__PAGE_TOKENS]);
    const size_t all_keys = (size_t)attention->kv_heads * INFER__PAGE_TOKENS * cpu->cell_bytes[INFER__KEYS];
    const size_t cell = (size_t)kv_head * INFER__PAGE_TOKENS + position % INFER__PAGE_TOKENS;
    return page + cpu->layer_offsets[attention->cache_layer] + (side == INFER__VALUES ? all_keys : 0) +
           cell * cpu->cell_bytes[side];
}

/* Normed, rotated and scaled. */
static float *infer__cpu_query(const infer__cpu_runner *cpu, uint32_t row, size_t head) {
    const infer__attention *attention = &cpu->step->attention;
    return cpu->prepared + ((size_t)row * attention->heads + head) * attention->head_size;
}

static float *infer__cpu_attended(const infer__cpu_runner *cpu, uint32_t row, size_t head) {
    return infer__cpu_row(cpu, cpu->step->output, row) + head * infer__attended_size(&cpu->step->attention);
}

/* The positions that a row attends to. */
static infer__cpu_span infer__cpu_visible(const infer__cpu_runner *cpu, infer__row row) {
    const uint32_t window = cpu->step->attention.window;
    infer__cpu_span visible = {0, row.position + 1};
    if (cpu->plan->is_bidirectional) {
        visible.count = cpu->sequences[row.sequence].count;
    } else if (window && visible.count > window) {
        visible.first = visible.count - window;
        visible.count = window;
    }
    return visible;
}
