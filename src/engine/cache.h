/* The paged cache and its sequences. A sequence is its tokens; its pages only save computing them again. So any page
 * may be given up, and the next evaluation fills the gap. Sequences share pages, and copy one before writing into it.
 */

#define INFER__NO_PAGE UINT32_MAX

typedef struct infer__cache_page {
    infer__page address;
    uint32_t references;
    uint32_t next_free, slab;
} infer__cache_page;

typedef struct infer__slab {
    infer__page address;
    uint32_t page_count; /* 0 once it has been given back */
    uint32_t free_count;
} infer__slab;

typedef struct infer__page_pool {
    uint64_t page_bytes; /* 0 if the plan has no use for the kind */
    uint32_t count, free_count, first_free;
} infer__page_pool;

/* A sequence's full or window pages, by position. */
typedef struct infer__page_list {
    infer__page *addresses; /* as the runner wants them */
    uint32_t *pages;        /* as indices into the cache's; INFER__NO_PAGE where the window has passed */
    uint32_t count;
    size_t address_capacity, page_capacity;
} infer__page_list;

/* Why a checkpoint is kept, as bits in order of worth. One without any lasts until the call after next. */
enum {
    INFER__KEPT_SPARE = 1, /* one of a few, spread over the sequence */
    INFER__KEPT_FORK = 2,  /* the caller last came back to here */
    INFER__KEPT_PROMPT = 4 /* at or just before the end of the latest prompt */
};

enum {
    INFER__WINDOW_SLACK =
        96, /* positions kept before a window: enough to drop a draft, or to shift by part of a page */
    INFER__SPARE_CHECKPOINTS = 2,
    INFER__MAX_CHECKPOINTS =
        INFER__SPARE_CHECKPOINTS + 6 /* a fork, a prompt, a call's ends, and two on their way out */
};

/* A position that a recurrent or windowed model can go on from. The sequence holds the window pages before it. */
typedef struct infer__checkpoint {
    uint32_t position;
    uint32_t state; /* a page, or INFER__NO_PAGE if the model has no state */
    unsigned reasons;
} infer__checkpoint;

typedef struct infer__sequence {
    int is_open;
    int32_t *tokens; /* with room for one past the last page, and grown with the pages */
    size_t token_capacity;
    /* Callers may lower `length`, and raise it again as far as the last call took it. */
    uint32_t length;
    uint32_t computed;       /* where the cache stands, which may be before or after `length` */
    int is_long;             /* of what was computed */
    uint32_t second_text_at; /* of a pair that is being ranked */
    infer__page_list lists[2];
    infer__checkpoint checkpoints[INFER__MAX_CHECKPOINTS]; /* by position; the last is at `computed` */
    uint32_t checkpoint_count;
    uint32_t next_state;  /* the page for the next batch to write; without one, it overwrites the last checkpoint's */
    uint32_t fork_at;     /* if not 0, a position ahead that is to have a checkpoint */
    float mirostat_drift; /* how far Mirostat's limit has moved from its start */
    /* Zero outside an evaluation. */
    uint32_t rows_asked, outputs_asked, rows_placed;
    uint32_t batch_number; /* one more than its index in the batch being built */
} infer__sequence;

typedef struct infer__lease infer__lease;

typedef struct infer__cache {
    infer__heap *heap;
    const infer__plan *plan;
    infer__runner *runner;
    infer__lease *lease; /* the same under a memory limit, or NULL */
    int lost_outputs;    /* to that limit, since the last batch */
    uint32_t max_length, batch_rows;
    uint64_t max_bytes;          /* of all slabs; 0 for no limit. Whoever sets it makes room by emptying sequences */
    uint64_t ample_bytes;        /* a pool this large gives up spare checkpoints sooner than grow */
    uint32_t checkpoint_spacing; /* of those left along a long prompt or reply */
    infer__page_pool pools[INFER__PAGE_KINDS];
    infer__cache_page *pages; /* of all kinds */
    infer__page_pool retired; /* the entries of pages whose slabs were given back */
    infer__slab *slabs;
    infer__sequence *sequences;
    size_t page_capacity, slab_capacity, sequence_capacity;
    uint32_t page_count;
} infer__cache;
