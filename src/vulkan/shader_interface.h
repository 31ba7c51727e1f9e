/* What the host and the shaders agree on. This file is both C and, once shaders/compile.sh has cut the prefixes that
 * GLSL reserves, GLSL. */

/* Weights lie in cells of 16 rows by 128 columns; a strip is the cells of 16 whole rows. See shaders/lib/weights.glsl.
 */
#define INFER__STRIP_ROWS 16
#define INFER__CELL_COLUMNS 128

/* How the 32 weights of a block are scaled. */
#define INFER__SCALING_NONE 0      /* IEEE floats */
#define INFER__SCALING_BRAIN 1     /* bfloat16 */
#define INFER__SCALING_HALF 2      /* an f16 scale */
#define INFER__SCALING_HALF_MIN 3  /* an f16 scale and an f16 offset */
#define INFER__SCALING_SUPER_MIN 4 /* a scale and a minimum in bytes, times two f16 that 8 blocks share */
#define INFER__SCALING_SUPER_TWO 5 /* a signed byte for each 16 weights, times an f16 that 8 blocks share */

/* The forms in which a product reads its input. See shaders/lib/operand.glsl. */
#define INFER__OPERAND_NONE 0
#define INFER__OPERAND_FLOAT 1
#define INFER__OPERAND_HALF 2
#define INFER__OPERAND_BYTES 3
/* Halves written without knowing their row's largest value are divided by this, which gives them a range of 1e6. */
#define INFER__HALF_HEADROOM 16

/* Where a product finds the factor that completes its input's norm. */
#define INFER__FACTOR_FIXED 0   /* there is none */
#define INFER__FACTOR_PER_ROW 1 /* from prepare.comp */
#define INFER__FACTOR_SQUARES 2 /* from sums of squares that the input's producer left, one for each 16 values */

/* What happens to a product's sums, as bits. See shaders/lib/finish.glsl. */
#define INFER__DO_BIAS 1
#define INFER__DO_GATE_PAIRED 2 /* a strip holds 8 rows of the gate, then the 8 rows that they gate */
#define INFER__DO_GATE_STORED 4 /* the output already holds the gate's sums */
#define INFER__DO_ADD 8
#define INFER__DO_STORE 16
#define INFER__DO_NEXT_NORM 32 /* weigh the operand by the next step's norm, and leave each strip's sum of squares */
#define INFER__DO_MAXIMA 64    /* leave each strip's maximum */

#define INFER__FEW_ROWS 8         /* up to here a batch is bound by reading weights, and every dispatch counts */
#define INFER__CANDIDATE_ROOM 511 /* of one row; with the count they fill 4 KiB */

/* Specialisation constants: for every kernel, */
#define INFER__K_THREADS 0
#define INFER__K_OUTPUT_FORM 1 /* INFER__OPERAND_*: what is written for the next product */
/* for products, */
#define INFER__K_LOW_BITS 2
#define INFER__K_HIGH_BITS 3
#define INFER__K_SCALING 4
#define INFER__K_ZERO 5
#define INFER__K_CELLS 6 /* in a strip */
#define INFER__K_FINISH 7
#define INFER__K_FACTOR 8
#define INFER__K_TILE_TOKENS 9  /* of a workgroup */
#define INFER__K_TILE_STRIPS 10 /* of a workgroup */
#define INFER__K_TEAM_STRIPS 11 /* of a team: 32 invocations, or a subgroup in product_matrix.comp */
#define INFER__K_TEAM_TOKENS 12 /* of a team */
#define INFER__K_PARTS 13       /* teams that divide one sum between them */
#define INFER__K_PASS_TOKENS 16 /* of each team, finished at a time */
#define INFER__K_MATRIX_M 17
#define INFER__K_MATRIX_N 18
#define INFER__K_MATRIX_K 19
/* and for attention. */
#define INFER__K_HEAD_SIZE 2
#define INFER__K_GROUP 3 /* query heads for each key head */
#define INFER__K_ROPE_PAIRS 4
#define INFER__K_ROPE_SPLIT 5
#define INFER__K_QUERY_NORM 6
#define INFER__K_KEY_NORM 7
#define INFER__K_DECODING 8   /* one row a sequence: the kernel rotates and caches it itself */
#define INFER__K_TILE_LINES 9 /* a line is one query head of one row */
#define INFER__K_STAGED 11    /* chunks of keys that teams share at a time; 0 if each reads its own */
#define INFER__K_SPLIT 12     /* workgroups divide the keys, and attention_merge.comp follows */
#define INFER__K_KV_HEADS 16
#define INFER__K_KEY_BITS 14
#define INFER__K_VALUE_BITS 15
#define INFER__K_LEFT_BY_ROWS 20 /* for the fragment kernels: what probe.c found */
#define INFER__K_COUNT 21

/* Push constants. Each starts with the index of the dispatch's first workgroup, so that any grid can be cut to the
 * device's limit. Strides count floats. */

struct infer__copy_arguments {
    uint32_t first_group, vector_count;
    infer__device_address from, to;
};

struct infer__repack_arguments {
    uint32_t first_group, type;
    infer__device_address file_rows, gated_rows; /* the second is used if `paired` */
    infer__device_address weights, largest_scale;
    uint32_t low_bits, high_bits, scaling, paired;
    uint32_t columns, row_bytes, row_count;
    uint32_t first_strip, strip_count, total_strips;
};

/* For embedding too, where `operand` is the batch's rows. */
struct infer__product_arguments {
    uint32_t first_group, token_count;
    infer__device_address weights, operand, factors, bias;
    infer__device_address result, next_operand, next_norm, totals;
    uint32_t strip_count;
    uint32_t first_strip; /* that this dispatch multiplies */
    uint32_t first_row;   /* of the whole product, where this matrix is a part of it */
    uint32_t row_count;   /* that reach the result */
    uint32_t result_stride;
    uint32_t first_token_id; /* of an embedding matrix's part */
    uint32_t unseen_zero;    /* see shaders/lib/pairs.glsl */
    uint32_t boosts[2];      /* see shaders/lib/weights.glsl */
    float gain, epsilon, inverse_width;
};

struct infer__prepare_arguments {
    uint32_t first_group, has_norm;
    infer__device_address values, norm, operand, factors;
    float epsilon, inverse_width;
};

struct infer__attention_arguments {
    uint32_t first_group, row_count;
    infer__device_address batch; /* see batch_table.c */
    infer__device_address qkv, queries;
    infer__device_address tables; /* the rope's frequencies, the query norm, the key norm */
    infer__device_address result; /* in INFER__K_OUTPUT_FORM */
    infer__device_address partials;
    uint32_t layer_offset, qkv_stride, result_stride;
    uint32_t runs_at, order_at, tiles_at, pages_at, page_stride;
    uint32_t splits, unseen_zero;
    float scale, magnitude, epsilon;
};

struct infer__select_arguments {
    uint32_t first_group, top_k;
    infer__device_address logits, maxima, candidates;
    uint32_t vocabulary, stride;
};
