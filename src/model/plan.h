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
