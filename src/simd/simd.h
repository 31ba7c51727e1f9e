/* What the CPU's kernels work on, and the table that each level of instructions fills. docs/cpu.md has the method.
 *
 * A layer is a vector type and its operations: v4 for any processor, v8 for AVX2 and NEON, v16 for AVX-512. The kernels
 * are written once and compiled for each level: INFER__V(add) is an operation of the level's layer, and INFER__K(exp)
 * is the level's own copy of a function. */

#if defined(__MINGW32__) && !defined(__clang__) && !defined(__OPTIMIZE__)
/* Unoptimised, this compiler keeps wide vectors on a stack that it has not aligned. */
#elif (defined(__x86_64__) && (__GNUC__ >= 8 || __clang_major__ >= 8)) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define INFER__X86
#define INFER__CODE_KERNELS
#elif defined(__AARCH64EL__) || defined(_M_ARM64)
#define INFER__ARM
#define INFER__CODE_KERNELS
#endif

#if defined(__GNUC__) || defined(__clang__)
#define INFER__INLINE static inline __attribute__((always_inline, unused))
#define INFER__PREFETCH(address) __builtin_prefetch((const void *)(address)) /* NOLINT */
#elif defined(_MSC_VER)
#include <intrin.h>
#define INFER__INLINE static __forceinline
#ifdef INFER__X86
#define INFER__PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#endif
#else
#define INFER__INLINE static inline
#endif
#ifndef INFER__PREFETCH
#define INFER__PREFETCH(address) ((void)(address))
#endif

/* Keeps the compiler from holding more in registers than there is room for. */
#ifdef __GNUC__
#define INFER__FORGET_MEMORY() __asm__("" ::: "memory")
#define INFER__RARELY(condition) __builtin_expect(condition, 0)
#else
#define INFER__RARELY(condition) (condition)
#define INFER__FORGET_MEMORY() ((void)0)
#endif

/* A loop of a few rounds over vectors that must stay in registers. */
#if defined(__clang__) && defined(__OPTIMIZE__)
#define INFER__EACH(i, count) _Pragma("unroll") for (size_t i = 0; i < (count); i++) /* NOLINT */
#elif __GNUC__ >= 8
#define INFER__EACH(i, count) _Pragma("GCC unroll 32") for (size_t i = 0; i < (count); i++)
#else
#define INFER__EACH(i, count) for (size_t i = 0; i < (count); i++) /* NOLINT */
#endif

enum {
    INFER__SPAN = 256,       /* weights of a row that are unpacked at once */
    INFER__TILE_ROWS = 32,   /* rows of weights that lie side by side in a tile */
    INFER__TILE_INPUTS = 4,  /* inputs that meet a tile at once */
    INFER__FEW_INPUTS = 6,   /* that meet each row as it is read, with no tile */
    INFER__READ_AHEAD = 4096 /* bytes; a processor's own prefetcher stops at the end of each page */
};

/* 256 weights: each is its group's scale times its code, plus the group's offset. */
typedef struct infer__span {
    int8_t codes[INFER__SPAN];
    float factors[32]; /* a scale for each group of 16 or 32, then an offset for each */
} infer__span;

/* Where a span keeps code `at` of a group. Groups of 16 are in order. Those of 32 are paired, i with i + 4: 32 bytes
 * hold the first halves of both and the next 32 the rest, so that one addition joins the halves' products. */
INFER__INLINE size_t infer__code_place(size_t groups, size_t group, size_t at) {
    return groups == 16 ? 16 * group + at : group % 4 * 64 + group / 4 * 16 + at / 16 * 32 + at % 16;
}

/* Where it keeps a group's scale and offset. Of each eight groups of 16, the even ones come first. */
INFER__INLINE size_t infer__factor_place(size_t groups, size_t group) {
    return groups == 16 ? group / 8 * 8 + group % 2 * 4 + group % 8 / 2 : group;
}

/* The points of a type's codebook, as bytes. Each thread keeps the last that it used. */
typedef struct infer__grid {
    uint8_t points[2048 * 8];
    infer_type type;
    char to_next_line[64 - sizeof(infer_type)];
} infer__grid;

/* The smaller the codes, the more of their products AVX2 can add up in 16 bits. */
typedef enum infer__code_range {
    INFER__CODES_TO_15,
    INFER__CODES_TO_31,
    INFER__CODES_TO_63,
    INFER__CODES_ABOUT_32, /* to 63, in groups of 16 whose offsets are -32 times their scales */
    INFER__CODES_SIGNED    /* with no offsets */
} infer__code_range;

typedef struct infer__span_form {
    infer__code_range range;
    uint32_t groups; /* 8 or 16 */
} infer__span_form;

/* 256 of an input's values, rounded to 8 bits with a scale for each 32, and laid out for 8 groups or for 16. The first
 * layout ends after eight sums. */
typedef struct infer__rounded {
    int8_t codes[INFER__SPAN];
    float scales[8];
    float sums[16];      /* of each group's rounded values */
    uint32_t starts[16]; /* each group's partial sums with codes of -32 */
} infer__rounded;

INFER__INLINE size_t infer__rounded_bytes(size_t groups) {
    return groups == 8 ? INFER__SPAN + 16 * sizeof(float) : sizeof(infer__rounded);
}

/* Room for both. All of a product's spans in one layout lie together, so that more of them stay in the first cache. */
typedef struct infer__input_span {
    float room[(INFER__SPAN + 16 * sizeof(float) + sizeof(infer__rounded)) / sizeof(float)];
} infer__input_span;

/* Rows of one type at any address: part of a matrix, or cells of the cache. */
typedef struct infer__rows {
    infer_type type;
    const uint8_t *data;
    size_t stride; /* in bytes */
    uint32_t count, width;
    uintptr_t ahead; /* added to each address that is read, modulo the range, it gives one to prefetch */
} infer__rows;

/* Cache lines for a kernel to prefetch a few at a time, as a burst would make it wait. */
typedef struct infer__fetch {
    uintptr_t at;
    size_t lines;
} infer__fetch;

typedef struct infer__arithmetic {
    float (*dot)(const float *a, const float *b, size_t count);
    /* to = from * factor * times + plus. The last two may be NULL, and any may be `to`. */
    void (*combine)(float *to, const float *from, float factor, const float *times, const float *plus, size_t count);
    /* At least -FLT_MAX. Passes over NaN. */
    float (*greatest)(const float *values, size_t count);
    /* values = exp(values - greatest). Returns their sum. */
    float (*exponentiate)(float *values, size_t count, float greatest);
    /* `gated` may be NULL. */
    void (*activate)(infer__activation kind, float limit, float *values, const float *gated, size_t count);
    void (*to_halves)(void *to, const float *from, size_t count); /* saturates */
    /* matrix = matrix * decay + column * row' */
    void (*add_outer)(float *matrix, float decay, const float *column, size_t height, const float *row, size_t width);
    /* Writes whole blocks. */
    void (*widen)(infer__rows rows, float *to, size_t to_stride);
    /* Makes a tile of `words` words from each of 32 rows, reading and writing up to the next multiple of 8. */
    void (*interleave)(const float *rows, size_t stride, size_t words, float *tile);
    /* sums[j * sum_stride + 4 * r + i] = row r from starts[i] . inputs[j], for rows of floats that are a multiple of 8
     * wide. `shape` says all but where they start. */
    void (*dot_rows)(infer__rows shape, const uint8_t *const *starts, const float *const *inputs, size_t input_count,
                     float *sums, size_t sum_stride);
    /* sums[i * sum_stride + r] = row r from starts[i] . input, for two starts and a multiple of 16. */
    void (*dot_two_rows)(infer__rows shape, const uint8_t *const *starts, const float *input, float *sums,
                         size_t sum_stride);
    int reads_halves; /* if not, kernels are given F32 alone */
} infer__arithmetic;

/* A tile is 32 rows turned on their side: word i of row r is at [i * INFER__TILE_ROWS + r]. Sums have that form too. */
typedef struct infer__simd {
    const char *id, *name;
    const infer__arithmetic *arithmetic;
    /* sums[j * sum_stride + i] += the sum over k of inputs[j][k] * tile[k][i], for four inputs; F32 or F16. */
    void (*multiply_floats)(infer__rows tile, const float *const *inputs, float *sums, size_t sum_stride,
                            infer__fetch fetch);
    /* The same for a tile of spans, which `arrange_codes` has seen. NULL if the level multiplies only floats. */
    void (*multiply_codes)(infer__span_form form, const float *tile, uint32_t width,
                           const infer__rounded *const *inputs, float *sums, infer__fetch fetch);
    void (*arrange_codes)(infer__span_form form, float *tile);
} infer__simd;

static const float *infer__pad(float *to, size_t size, const float *from, size_t count, float rest) {
    for (size_t i = 0; i < size; i++) to[i] = i < count ? from[i] : rest;
    return to;
}

INFER__INLINE void infer__prefetch(const void *start, uintptr_t ahead, size_t bytes) {
    INFER__EACH (line, INFER__DIVIDE_UP(bytes, 64)) INFER__PREFETCH((uintptr_t)start + ahead + 64 * line);
}
