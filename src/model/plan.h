/* A model as the back ends see it: a flat list of fused steps that read and write slots. A slot holds one vector for
 * each row of the batch. Loading has checked every shape in here, so kernels check none. */

/* The planner makes the others: one for each purpose and width. A field named `_at` is a column of a slot. */
typedef uint32_t infer__slot;
enum {
    INFER__SLOT_RESIDUAL,
    INFER__SLOT_RESULT, /* of the last step alone: logits, an embedding or scores. It has only the output rows */
    INFER__MAX_SLOTS = 40
};

typedef enum infer__step_kind {
    INFER__STEP_EMBED,     /* a row of segments[0], plus its bias */
    INFER__STEP_PRODUCT,   /* the segments times norm(input) */
    INFER__STEP_NORM,      /* norm(input); without a norm, the input plus the norm's bias */
    INFER__STEP_ATTENTION, /* norm and rotate queries and keys, cache keys and values, then attend */
    INFER__STEP_EXPERTS,   /* choose experts by the scores in `second`, and mix what they make of norm(input) */
    INFER__STEP_CONVOLVE,  /* each channel over its last few positions */
    INFER__STEP_SCAN,      /* a recurrence on a matrix for each head */
    INFER__STEP_MEAN       /* for each output row, the mean of `input` over its sequence's rows in the batch */
} infer__step_kind;

/* Layer norm takes away the mean first. */
typedef enum infer__norm_kind { INFER__NORM_NONE, INFER__NORM_RMS, INFER__NORM_LAYER } infer__norm_kind;

typedef struct infer__norm {
    infer__norm_kind kind;
    const float *weights; /* one for each column; never NULL unless there is no norm */
    const float *bias;    /* the same, or NULL */
    uint32_t size;        /* of the runs of columns that are normed apart. A product's norm has one run */
} infer__norm;

/* Of x and, where there is a gate, the value y that it gates; otherwise y is 1. */
typedef enum infer__activation {
    INFER__ACTIVATION_NONE,
    INFER__ACTIVATION_SILU,         /* x sigmoid(x) y */
    INFER__ACTIVATION_GELU_TANH,    /* GELU's approximation by tanh, times y */
    INFER__ACTIVATION_GELU,         /* by erf */
    INFER__ACTIVATION_RELU_SQUARED, /* max(x, 0)^2 y */
    INFER__ACTIVATION_TANH,         /* limit tanh(x / limit) y */
    INFER__ACTIVATION_CLAMPED_SILU  /* with x at most `limit` and y within it: x sigmoid(1.702 x) (y + 1) */
} infer__activation;

/* What else a product's results are multiplied by. */
typedef enum infer__times {
    INFER__TIMES_NOTHING,
    INFER__TIMES_EACH,   /* result i by second[times_at + i] */
    INFER__TIMES_SIGMOID /* all by sigmoid(second[times_at]) */
} infer__times;

enum {
    INFER__MAX_SEGMENTS = 4,
    INFER__SEGMENT_ALIGNMENT = 16,
    INFER__MAX_USED_EXPERTS = 32,
    INFER__MAX_EXPERTS = 1024
};

/* One matrix of a product, or a stack of them. Each has its own type. */
typedef struct infer__segment {
    /* dimensions[0] inputs by dimensions[1] outputs, dimensions[2] times. It may be some rows of a file's tensor. */
    const infer_tensor *weights;
    size_t stack_stride; /* bytes from one matrix of the stack to the next */
    const float *bias;   /* one for each output of each matrix, or NULL */
    uint32_t output_at;  /* a multiple of INFER__SEGMENT_ALIGNMENT; 0 in a gate, an expert or an embedding */
    float factor;        /* of all the weights, or 0 for none. An expert or an embedding has none */
} infer__segment;

/* Pair i of a head turns by position * frequencies[i] radians and is multiplied by `magnitude`. Every kind of scaling
 * is already in those two. Dimensions after the pairs are left alone. */
typedef struct infer__rope {
    const double *frequencies;
    const double *long_frequencies; /* in their place for a long sequence, or NULL */
    uint32_t pair_count;            /* may be 0 */
    int split_halves;               /* pair i is (i, i + pair_count), not (2i, 2i + 1) */
    float magnitude;
} infer__rope;

/* In place of a cache layer: the cells live elsewhere. A batch that runs the step has no other attention, and its pages
 * hold this layer alone. */
#define INFER__VISITING UINT32_MAX

/* The output is each head's value, side by side. */
typedef struct infer__attention {
    uint32_t heads, kv_heads, head_size;
    /* Where the first heads are. Keys and values follow without gaps, and the two may be the same columns. */
    uint32_t query_at, query_stride, key_at, value_at;
    /* If not 0, a key's first `latent_size` dimensions are its value too, and are cached once. The key's norm covers
     * just those, and the pairs come after them. That part of each query lies apart, from `rotated_at` on. */
    uint32_t latent_size, rotated_at, rotated_stride;
    int has_gate;         /* a head's result is multiplied by the sigmoids of the `head_size` columns after its query */
    uint32_t cache_layer; /* an index into the plan's, or INFER__VISITING */
    int only_reads_cache; /* an earlier step has cached these keys and values, and the input has only queries */
    uint32_t window;      /* a row sees this many positions, its own too; 0 for all */
    float scale;          /* of the scores */
    float score_limit;    /* if not 0, a scaled score s becomes limit tanh(s / limit) */
    /* If not 0, queries are multiplied by 1 + heat ln(1 + floor(position / heat_period)). */
    float heat;
    uint32_t heat_period;
    const float *query_norm, *key_norm, *value_norm; /* RMS norm weights for one head, or NULL */
    const float *sinks;                              /* for each head, a score that has no value; or NULL */
    infer__rope rope;
} infer__attention;

/* `second` starts with a logit for each expert, and its score is their softmax or its sigmoid. The `used` experts whose
 * scores plus `choice_bias` are highest are chosen, the lower index first among equals, and weighed by their scores.
 * An expert is `down` times the step's product. */
typedef struct infer__experts {
    uint32_t count, used;
    int uses_sigmoid;
    const float *choice_bias; /* or NULL */
    /* With more than one group, only the `used_groups` best are chosen from. A group's rank is the sum of its best
     * `group_ranks` (1 or 2) biased scores. */
    uint32_t groups, used_groups, group_ranks;
    int normalises;       /* the chosen weights are divided by their sum */
    const float *factors; /* of each expert's weight, after that */
    infer__segment down;
} infer__experts;

/* With x the `channels` columns from `input_at`: activation(bias + the sum of weights[tap] x[position - (taps - 1) +
 * tap]). The state is the last taps - 1 of x, oldest first. */
typedef struct infer__convolution {
    uint32_t channels, taps, input_at;
    int is_gated; /* x is first multiplied by the columns from `before_at`, and the result by those from `after_at` */
    uint32_t before_at, after_at;
    const float *weights; /* [tap][channel] */
    const float *bias;    /* or NULL */
} infer__convolution;

/* Each head has a state S of `value_size` rows by `key_size`. The input has its query q, key k and value v; `second`
 * has its gate z and numbers a and b. With t = softplus(a + time_bias), S is first multiplied by exp(t decay). Then the
 * delta rule:  k and q are x / sqrt(x . x + epsilon);  S += sigmoid(b) (v - S k) k'; output = norm(S q /
 * sqrt(key_size)) silu(z) Mamba-2:         S += t v k';  output = norm((S q + skip v) silu(z)) where norm is the
 * step's, over the output's columns. */
typedef struct infer__scan {
    int is_delta_rule;
    uint32_t heads, key_heads, key_size, value_size;
    uint32_t key_head_run; /* head h takes the query and key h / key_head_run % key_heads */
    uint32_t query_at, key_at, value_at;
    uint32_t gate_at, a_at, b_at;
    const float *time_bias, *decay, *skip; /* for each head */
} infer__scan;

/* An embedding, a product or experts leave `scale` times their result in the output, or add it to what is there. A norm
 * adds first and then scales. Other steps store their result. */
typedef struct infer__step {
    infer__step_kind kind;
    const char *name; /* "qkv", "attention" ...: the same in every layer */
    uint32_t layer;
    int ends_layer; /* the steps after it are the next layer's, or the head's */
    infer__slot input, second, output;
    int outputs_only; /* runs on the batch's output rows alone, as all does after the last step that mixes rows */
    int adds;
    float scale;
    infer__norm norm;
    float epsilon; /* of every norm in the step */

    /* A product's result is activation(weights * input + bias) for each segment, each in its own columns. */
    infer__segment segments[INFER__MAX_SEGMENTS];
    uint32_t segment_count;
    int is_gated; /* there are two segments, x and y of the activation */
    infer__activation activation;
    float limit;
    /* If not 0, a slot that is added to the sums in place of any bias. Its columns are the output's; those for a gate's
     * y start at infer__gated_addend_at. It may be wider than the output, or be the output. */
    infer__slot addend;
    infer__times times;
    uint32_t times_at;
    /* If not 0, the product has no norm and one segment, a stack. Matrix i takes the columns from input_at + i *
     * input_stride, and their results lie side by side. */
    uint32_t input_stride, input_at;
    int embeds_position; /* not the token */
    int embeds_text;     /* not the token, but row 1 in the second text of a pair and row 0 elsewhere */

    uint32_t state_at; /* where its recurrent state starts, in floats: a multiple of 4 */
    infer__attention attention;
    infer__experts experts;
    infer__convolution convolution;
    infer__scan scan;
} infer__step;

/* What the result's rows are. With any pooling, one row of each text is an output: the first for FIRST, else the last.
 */
typedef enum infer__pooling {
    INFER__POOLING_NONE, /* logits */
    INFER__POOLING_MEAN,
    INFER__POOLING_FIRST,
    INFER__POOLING_LAST
} infer__pooling;

typedef struct infer__plan {
    infer__step *steps;
    uint32_t step_count;
    uint32_t layer_count;
    uint32_t widths[INFER__MAX_SLOTS];
    uint32_t slot_count;
    uint32_t vocabulary_size;
    uint32_t context_length; /* that the model was trained for */
    infer__pooling pooling;
    int ranks; /* the result is a classifier's logits, not an embedding */
    /* Every row sees its whole sequence, which must be in one batch. Nothing is cached for later, so the layers may
     * share one cache layer. */
    int is_bidirectional;

    const infer__attention **cache_layers; /* the first attention to write each */
    uint32_t cache_layer_count;
    uint32_t window;       /* the widest of any layer that has one */
    uint32_t state_floats; /* of all the steps together */
    uint32_t short_length; /* if not 0, a longer sequence is long, from its first position on */
} infer__plan;

static inline uint32_t infer__segment_inputs(const infer__segment *segment) {
    return (uint32_t)segment->weights->dimensions[0];
}

/* Of one matrix. */
static inline uint32_t infer__segment_outputs(const infer__segment *segment) {
    return (uint32_t)segment->weights->dimensions[1];
}

static inline float infer__segment_factor(const infer__segment *segment) {
    return segment->factor != 0 ? segment->factor : 1;
}

/* Whether one kernel can take the two as one matrix. */
INFER__MAYBE_UNUSED static int infer__segments_are_alike(const infer__segment *a, const infer__segment *b) {
    return a->weights->type == b->weights->type && a->factor == b->factor;
}

static inline uint32_t infer__gated_addend_at(const infer__step *step) {
    return INFER__ROUND_UP(infer__segment_outputs(step->segments), 128u);
}

static inline uint32_t infer__attended_size(const infer__attention *attention) {
    return attention->latent_size ? attention->latent_size : attention->head_size;
}
