/* What the engine asks of a back end. A back end holds a model's weights and never changes once made; a runner holds
 * one context's slots and cache memory, and is used by one thread at a time. */

enum {
    INFER__PAGE_TOKENS = 64,    /* a page holds its layers' keys and values for this many positions */
    INFER__MAX_CANDIDATES = 128 /* the largest `top_k` that a batch may ask for */
};

/* Where a page lies: a host pointer or a device address. What is inside is the runner's business. */
typedef uint64_t infer__page;

/* Layers with a window have pages of their own, which can go once the window has passed. A sequence's recurrent state,
 * of all steps, is one page of floats that is the same on every device. */
typedef enum infer__page_kind {
    INFER__PAGE_FULL,
    INFER__PAGE_WINDOW,
    INFER__PAGE_STATE,
    INFER__PAGE_KINDS
} infer__page_kind;

static infer__page_kind infer__attention_page_kind(const infer__attention *attention) {
    return attention->window ? INFER__PAGE_WINDOW : INFER__PAGE_FULL;
}

INFER__MAYBE_UNUSED static int infer__is_visiting(const infer__step *step) {
    return step->kind == INFER__STEP_ATTENTION && step->attention.cache_layer == INFER__VISITING;
}

typedef struct infer__row {
    uint32_t token, position;
    uint32_t sequence; /* an index into the batch's `sequences` */
} infer__row;

/* A kind of page that the plan has no use for is left unset. */
typedef struct infer__page_table {
    const infer__page *pages[2]; /* full and window; each covers every position up to the sequence's last row */
    uint32_t page_count;
    uint32_t first_window_page; /* no row of the batch sees those before it, whose entries may be anything */
    /* Before and after the sequence's rows; they may be one page. At position 0 the old is not read, and counts as 0.
     */
    infer__page old_state, new_state;
    int is_long;             /* see `short_length` in the plan */
    uint32_t second_text_at; /* the position where the second text of a pair starts, or 0 */
} infer__page_table;

#define INFER__DEFAULT_BUDGET 0.016 /* seconds */

/* Lets a run return before its end, so that its caller can stop it or get on with other work. */
typedef struct infer__pace {
    double budget;   /* the seconds that one submission to a GPU may take */
    double deadline; /* by infer__seconds: the host's own work pauses after it */
    int never_waits; /* for a device, or for the end of a step */
    int is_paused;   /* the run has not ended. Running the same batch again goes on with it */
} infer__pace;

/* The output rows come first, so the steps that only they need run on a prefix and nothing is gathered. A row attends
 * to every position of its sequence up to its own, those of this batch too. Cells past that may hold anything. */
typedef struct infer__batch {
    const infer__row *rows;
    const uint32_t
        *order; /* the rows' indices sorted by sequence, then position; positions in a sequence are adjacent */
    const infer__page_table *sequences;
    uint32_t row_count, output_count, sequence_count;
    uint32_t top_k;                /* 0: return the logits. Otherwise a runner may return candidates instead */
    uint32_t first_step, end_step; /* the part of the plan to run */
    double *step_seconds;          /* NULL, or one total for each step of the plan to add its time to */
    infer__pace *pace;             /* NULL: the run does not pause */
} infer__batch;

typedef struct infer__candidate {
    float logit;
    int32_t token;
} infer__candidate;

/* One output row's result, valid until the runner's next call. */
typedef struct infer__output {
    const float *logits;                /* the whole row of the result slot, or NULL */
    const infer__candidate *candidates; /* if not: the largest, at least `top_k` of them, in no order */
    uint32_t candidate_count;
} infer__output;

typedef struct infer__runner_options {
    uint32_t max_rows;    /* in a batch */
    uint32_t max_outputs; /* in a batch */
    infer_cache_type key_type, value_type;
    int is_brief; /* its contexts are too short for attention to be worth dividing */
} infer__runner_options;

typedef struct infer__runner infer__runner;
struct infer__runner {
    uint64_t page_bytes[INFER__PAGE_KINDS]; /* 0 for a kind that the plan has no use for */
    uint64_t max_slab_bytes;                /* never less than one page */
    /* Gives `bytes` of adjacent room for pages. */
    int (*add_slab)(infer__runner *runner, infer__page_kind kind, uint64_t bytes, infer__page *first_page,
                    infer_error *err);
    /* Takes back a slab that no batch will use again. The others last as long as the runner. */
    void (*free_slab)(infer__runner *runner, infer__page first_page);
    int (*copy_page)(infer__runner *runner, infer__page_kind kind, infer__page to, infer__page from, infer_error *err);
    /* A whole page in the portable form of cells.c, with these types for keys and values. Neither disturbs outputs. */
    infer_type cell_types[2];
    int (*read_page)(infer__runner *runner, infer__page_kind kind, infer__page page, void *portable, infer_error *err);
    int (*write_page)(infer__runner *runner, infer__page_kind kind, infer__page page, const void *portable,
                      infer_error *err);
    /* All the logits of an output that came as candidates, which stay valid. NULL on failure. */
    const float *(*read_logits)(infer__runner *runner, uint32_t output, infer_error *err);
    /* Returns when the work is done or paused. At the end it fills `output_count` outputs, if the plan's last step was
     * among those run. */
    int (*run)(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err);
    /* Gives up a paused run, which no other call but `run` may follow. NULL if there is nothing to do. */
    void (*abandon)(infer__runner *runner);
    /* Copies the first `row_count` rows that the step last run wrote, as dense floats. */
    int (*read_slot)(infer__runner *runner, infer__slot slot, uint32_t row_count, float *values, infer_error *err);
    /* The reverse, for a slot that the next run reads before any of its steps writes it. */
    int (*write_slot)(infer__runner *runner, infer__slot slot, uint32_t row_count, const float *values,
                      infer_error *err);
    void (*destroy)(infer__runner *runner);
};

static int infer__is_paused(const infer__batch *batch) {
    return batch->pace && batch->pace->is_paused;
}

typedef struct infer__backend infer__backend;
struct infer__backend {
    infer_device_info device; /* `tier` is the one in use */
    uint32_t best_rows;       /* the batch size that reads prompts fastest: the default for `max_rows` */
    /* The runner allocates from `heap`, which is its context's. Several threads may call this at once. */
    infer__runner *(*new_runner)(infer__backend *backend, infer__heap *heap, const infer__runner_options *options,
                                 infer_error *err);
    /* A back end for `plan`, which is this one's with more steps and slots: the old steps keep their order and their
     * tensors, whose copies on the device are shared. The result allocates from `heap`, is never derived from, and goes
     * before this one and the plan do. Several threads may call this at once. */
    infer__backend *(*derive)(infer__backend *backend, infer__heap *heap, const infer__plan *plan, infer_error *err);
    void (*destroy)(infer__backend *backend);
};

static int infer__report_progress(const infer_options *options, float fraction, infer_error *err) {
    if (!options->progress || options->progress(options->user, fraction)) return 1;
    return infer__fail(err, INFER_ERROR_CANCELLED, "loading was cancelled");
}

static void infer__describe_missing_vulkan(infer_device_info *device, const char *reason) {
    INFER__ZERO(*device);
    snprintf(device->id, sizeof device->id, "vulkan");
    snprintf(device->problem, sizeof device->problem, "%.159s", reason);
}

/* A model with one context's adapters. */
typedef struct infer__adapted {
    infer__arena arena; /* what the plan has beyond the model's */
    infer__plan plan;
    infer__backend *backend;
    uint64_t digest; /* of the adapters and their settings */
} infer__adapted;

/* Accepts NULL. */
INFER__MAYBE_UNUSED static void infer__adapted_free(infer__adapted *adapted, infer__heap *heap) {
    if (!adapted) return;
    if (adapted->backend) adapted->backend->destroy(adapted->backend);
    infer__arena_free(&adapted->arena, heap);
    infer__release(heap, adapted);
}
