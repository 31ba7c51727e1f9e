/* What the host and the shaders agree on. This file is both C and, once shaders/compile.sh has cut the prefixes that
 * GLSL reserves, GLSL. */

/* Weights lie in cells of 16 rows by 128 columns; a strip is the cells of 16 whole rows. See shaders/lib/layout.glsl.
 */
#define INFER__STRIP_ROWS 16
#define INFER__CELL_COLUMNS 128

/* The forms in which a product reads its input. See shaders/lib/operand.glsl. */
#define INFER__OPERAND_NONE 0
#define INFER__OPERAND_FLOAT 1
#define INFER__OPERAND_HALF 2
#define INFER__OPERAND_BYTES 3
/* Halves written without knowing their row's largest value are divided by this, which gives them a range of 1e6. */
#define INFER__HALF_HEADROOM 16

/* Where a product finds the factor that completes its input's norm. */
#define INFER__FACTOR_FIXED 0   /* there is none */
#define INFER__FACTOR_PER_ROW 1 /* from rows.comp */
#define INFER__FACTOR_SQUARES 2 /* from sums of squares that the input's producer left, one for each 16 values */

/* What happens to a product's sums, as bits. See shaders/lib/finish.glsl. */
#define INFER__DO_BIAS 1
#define INFER__DO_GATE_PAIRED 2 /* a strip holds 8 rows of the gate, then the 8 rows that they gate */
#define INFER__DO_GATE_STORED 4 /* `second` holds the gate's sums */
#define INFER__DO_ADD 8
#define INFER__DO_STORE 16
#define INFER__DO_NEXT_NORM 32 /* weigh the operand by the next step's norm, and leave each strip's sum of squares */
#define INFER__DO_MAXIMA 64    /* leave each strip's maximum */
#define INFER__DO_TIMES_EACH 128
#define INFER__DO_TIMES_SIGMOID 256
#define INFER__DO_WEIGH_CHOICE 512 /* multiply by the chosen expert's weight */
#define INFER__DO_BY_POSITION 1024 /* embed the position */
#define INFER__DO_BY_TEXT 2048     /* embed which text of a pair the row is in */

/* How a product uses a stack of matrices. Each way has its own list of routes. See shaders/lib/tile.glsl. */
#define INFER__STACK_NONE 0
#define INFER__STACK_GROUPS 1 /* a route for each matrix, which has its own columns of the input and of the result */
#define INFER__STACK_SORTED 2 /* a route for each tile of tokens, which are sorted by expert */
#define INFER__STACK_APART 3  /* a route for each token and choice, whose results lie side by side */
#define INFER__STACK_JOINED 4 /* the same routes, whose inputs lie side by side and whose results are summed */
/* A route is the addresses of up to three matrices, the expert's index, and a word that depends on the list. */
#define INFER__ROUTE_BYTES 32
#define INFER__ROUTE_MATRICES 3

/* What rows.comp does, as bits: to make a step's result, */
#define INFER__ROW_NORM 1
#define INFER__ROW_CENTRE 2
#define INFER__ROW_BIAS 4
#define INFER__ROW_ADD 8
#define INFER__ROW_GATE_BEFORE 16
#define INFER__ROW_GATE_AFTER 32
#define INFER__ROW_MIX 64 /* start from the experts' results */
#define INFER__ROW_MEAN 128
/* and to make a product's operand. */
#define INFER__ROW_NEXT_SHIFT 8 /* of the first three bits */
#define INFER__ROW_SCATTER 2048 /* a workgroup for each choice of each row, which goes to its sorted place */

/* What attention has and does, as bits. */
#define INFER__ATTENTION_DECODING 1 /* one row a sequence: the kernel rotates and caches it itself */
#define INFER__ATTENTION_SPLIT 2    /* workgroups divide the keys, and attention_merge.comp follows */
#define INFER__ATTENTION_SPLIT_HALVES 4
#define INFER__ATTENTION_LONG_ROPE 8
#define INFER__ATTENTION_QUERY_NORM 16
#define INFER__ATTENTION_KEY_NORM 32
#define INFER__ATTENTION_VALUE_NORM 64
#define INFER__ATTENTION_GATE 128
#define INFER__ATTENTION_SINKS 256
#define INFER__ATTENTION_ONLY_READS 512
#define INFER__ATTENTION_BIDIRECTIONAL 1024
#define INFER__ATTENTION_LIMIT 2048

#define INFER__FEW_ROWS 8         /* up to here a batch is bound by reading weights, and every dispatch counts */
#define INFER__CANDIDATE_ROOM 511 /* of one row; with the count they fill 4 KiB */
#define INFER__CONVOLVED_ROWS 8   /* by one invocation: no fewer than a convolution has taps */
#define INFER__PREFETCH_LINES 4   /* for each invocation */
#define INFER__PREFETCH_LINE_BYTES 64
#define INFER__PREFETCH_PAGES 1 /* a flag: `from` is a table of pages, each with its own workgroups */

/* Specialisation constants. Those marked f hold a float's bits. For every kernel, */
#define INFER__K_THREADS 0
#define INFER__K_OUTPUT_FORM 1  /* INFER__OPERAND_*: what is written for the next product */
#define INFER__K_LEFT_BY_ROWS 2 /* for the fragment kernels: what probe.c found */
#define INFER__K_EPSILON 3      /* f */
#define INFER__K_LIMIT 4        /* f: of the activation, or of attention's scores */
#define INFER__K_ACTIVATION 5
#define INFER__K_FLAGS 6  /* INFER__DO_*, INFER__ROW_* or INFER__ATTENTION_* */
#define INFER__K_PARTS 7  /* teams that divide one sum between them */
#define INFER__K_WIDTH 8  /* of the input, or of each of its runs */
#define INFER__K_STACK 9  /* matrices that each token meets, or runs in a row */
#define INFER__K_SCALE 10 /* f */
/* for products, */
#define INFER__K_TYPE 11
#define INFER__K_LOW_BITS 12
#define INFER__K_HIGH_BITS 13
#define INFER__K_SCALE_BITS 14
#define INFER__K_SUPER_BITS 15
#define INFER__K_ZERO 16
#define INFER__K_UNIT 17 /* f */
#define INFER__K_GRID_SIZE 18
#define INFER__K_FACTOR 19
#define INFER__K_TILE_TOKENS 20  /* of a workgroup */
#define INFER__K_TILE_STRIPS 21  /* of a workgroup */
#define INFER__K_TEAM_STRIPS 22  /* of a team: 32 invocations, or a subgroup in product_matrix.comp */
#define INFER__K_TEAM_TOKENS 23  /* of a team */
#define INFER__K_PASS_TOKENS 24  /* of each team, finished at a time */
#define INFER__K_CHOICE_PARTS 25 /* of the parts, how many take different experts */
#define INFER__K_STACKING 26
#define INFER__K_SECOND_STRIDE 27
#define INFER__K_MATRIX_M 28
#define INFER__K_MATRIX_N 29
#define INFER__K_MATRIX_K 30
#define INFER__K_BIAS_STRIDE 31      /* 0 unless each token has its own */
#define INFER__K_PREFETCHED_LINES 32 /* of the next product, at `routes` */
/* for rows.comp, */
#define INFER__K_RESULT_FORM 11
#define INFER__K_MIXED_FORM 12
#define INFER__K_USED 13
/* for routing, which takes INFER__K_USED too, */
#define INFER__K_EXPERTS 14
#define INFER__K_GROUPS 15
#define INFER__K_USED_GROUPS 16
#define INFER__K_GROUP_RANKS 17
/* for attention, */
#define INFER__K_HEAD_SIZE 11
#define INFER__K_GROUP 12 /* query heads for each key head */
#define INFER__K_KV_HEADS 13
#define INFER__K_ROPE_PAIRS 14
#define INFER__K_KEY_BITS 15
#define INFER__K_VALUE_BITS 16
#define INFER__K_TILE_LINES 17 /* a line is one query head of one row */
#define INFER__K_STAGED 18     /* chunks of keys that teams share at a time; 0 if each reads its own */
#define INFER__K_HEAD_PARTS 19 /* teams that divide a head's dimensions */
#define INFER__K_LATENT_SIZE 20
#define INFER__K_WINDOW 21
#define INFER__K_HEAT 22 /* f */
#define INFER__K_HEAT_PERIOD 23
#define INFER__K_QUERY_AT 24
#define INFER__K_QUERY_STRIDE 25
#define INFER__K_KEY_AT 26
#define INFER__K_VALUE_AT 27
#define INFER__K_ROTATED_AT 28
#define INFER__K_ROTATED_STRIDE 29
/* and for recurrences. */
#define INFER__K_TAPS 11
#define INFER__K_KEY_SIZE 12
#define INFER__K_VALUE_SIZE 13
#define INFER__K_CHUNK 14 /* rows scanned at a time */
#define INFER__K_COUNT 33

/* Push constants. Each starts with the index of the dispatch's first workgroup, so that any grid can be cut to the
 * device's limit. Strides count floats. batch_table.c describes `batch` and what is `_at` in it. */

struct infer__copy_arguments {
    uint32_t first_group, vector_count;
    infer__device_address from, to;
    uint32_t stride; /* in vectors: the invocations of the whole dispatch */
};

struct infer__prefetch_arguments {
    uint32_t first_group, line_count; /* of all, or of each page */
    infer__device_address from;
    uint32_t page_groups, page_offset, zero;
};

struct infer__repack_arguments {
    uint32_t first_group, type;
    infer__device_address file_rows, gated_rows; /* the second is used if `paired` */
    infer__device_address weights, largest_scale;
    uint32_t low_bits, high_bits, scale_bits, super_bits, paired;
    uint32_t block_weights, block_bytes; /* in the file */
    uint32_t columns, row_bytes, row_count;
    uint32_t first_strip, strip_count, total_strips;
};

/* For embedding too, where `operand` is the batch. */
struct infer__product_arguments {
    uint32_t first_group, token_count;
    infer__device_address weights; /* of a stack: where the first route holds this matrix's address */
    infer__device_address routes, grid, operand, factors, bias, second;
    infer__device_address result, next_operand, next_norm, totals;
    uint32_t strip_count;
    uint32_t first_strip; /* that this dispatch multiplies; of an embedding's part, its place in the whole */
    uint32_t first_row;   /* of the whole product, where this matrix is a part of it */
    uint32_t row_count;   /* that reach the result */
    uint32_t result_stride;
    uint32_t boosts[2]; /* see shaders/lib/weights.glsl */
    float gain;
};

struct infer__rows_arguments {
    uint32_t first_group, values_stride;
    infer__device_address values, norm, gates, result; /* a norm's bias follows its weights */
    infer__device_address next_norm, operand, factors;
    infer__device_address batch, routes;
    uint32_t values_at, run_stride, gates_stride, result_stride;
    uint32_t runs_at, order_at;
    float scale;
};

struct infer__route_arguments {
    uint32_t first_group, logits_stride;
    infer__device_address logits, experts, choice_bias; /* an expert's route ends with its factor */
    infer__device_address choices;                      /* routes that end with the weight */
    infer__device_address tiles;                        /* routes that end with the first token */
    uint32_t uses_sigmoid, normalises;
    uint32_t choice_count, tile_count, tile_tokens, alignment;
};

struct infer__attention_arguments {
    uint32_t first_group, row_count;
    infer__device_address batch, qkv, queries;
    infer__device_address tables; /* the rope's two sets of frequencies, the three norms, the sinks */
    infer__device_address result; /* in INFER__K_OUTPUT_FORM */
    infer__device_address partials;
    uint32_t layer_offset, qkv_stride, result_stride;
    uint32_t runs_at, order_at, tiles_at, pages_at, page_stride;
    uint32_t splits;
    float scale, magnitude;
};

/* A convolution's x and gates, or a scan's query, key and value, are `_at` in `values`. */
struct infer__recurrence_arguments {
    uint32_t first_group, state_at;
    infer__device_address batch, values, second, tables, result;
    uint32_t runs_at, order_at, tiles_at;
    uint32_t values_stride, second_stride, result_stride;
    uint32_t values_at[3], a_at, b_at;
    uint32_t heads, key_heads, key_head_run;
    uint32_t is_decoding;
};

struct infer__select_arguments {
    uint32_t first_group, top_k;
    infer__device_address logits, maxima, candidates;
    uint32_t vocabulary, stride;
};
