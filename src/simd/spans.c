/* Spans of weights and of inputs: unpacking rows, multiplying them by a few inputs as they are read, and rounding
 * inputs. Memory is most often what limits this work, so all levels of a processor's family share the one copy. */

/* Where a type's codes come from: fields of the block, or points of a grid, which may have signs of their own. */
typedef enum infer__code_source { INFER__FROM_FIELDS, INFER__FROM_GRID, INFER__FROM_GRID_AND_SIGNS } infer__code_source;

/* How a type's reader gives a span. */
typedef struct infer__span_reading {
    infer__code_range range;
    size_t groups;
    int has_signs;
} infer__span_reading;

INFER__V8 int infer__has_offsets(infer__span_reading reading) {
    return reading.range != INFER__CODES_SIGNED && !reading.has_signs;
}

INFER__V8 void infer__store_span(infer__span_reading reading, const infer__bytes *codes, const infer__bytes *signs,
                                 const infer__v8_floats *factors, infer__span *span) {
    INFER__EACH (i, 8)
        infer__v8_store_ints(span->codes + 32 * i,
                             reading.has_signs ? infer__v8_apply_signs(codes[i], signs[i]) : codes[i]);
    INFER__EACH (i, 4) {
        if (i < reading.groups / (infer__has_offsets(reading) ? 4 : 8))
            infer__v8_store(span->factors + 8 * i, factors[i]);
    }
}

/* How often sums of two products can be doubled in 16 bits. Codes about 32 wrap around until they are centred. */
INFER__V8 size_t infer__narrow_doublings(infer__code_range range) {
    return range == INFER__CODES_TO_15 ? 3 : range == INFER__CODES_TO_63 ? 1 : range == INFER__CODES_SIGNED ? 0 : 2;
}

/* Sums the products in each half of four vectors, or of four pairs: the low halves' come first. `codes` and `inputs`
 * start at the first of them. The sums stay narrow for as long as they fit. */
INFER__V8 infer__v8_ints infer__sum_products(infer__code_range range, size_t together, const infer__bytes *codes,
                                             const infer__bytes *inputs) {
    const size_t room = infer__narrow_doublings(range), joins = together - 1;
    infer__v8_ints twos[2];
    INFER__EACH (i, 2) {
        infer__v8_ints ones[2];
        INFER__EACH (k, 2) {
            INFER__EACH (part, 2) {
                const size_t at = (2 * i + k) * together + part;
                if (part >= together) continue;
                infer__v8_ints sums = infer__v8_multiply_bytes(range == INFER__CODES_SIGNED, codes[at], inputs[at]);
                if (joins && !room) sums = infer__v8_widen_sums(sums);
                ones[k] = part ? infer__v8_add_sums(!room, ones[k], sums) : sums;
            }
            if (room == joins) ones[k] = infer__v8_widen_sums(ones[k]);
        }
        twos[i] = infer__v8_fold_sums(room <= joins, 0, ones[0], ones[1]);
        if (room == joins + 1) twos[i] = infer__v8_widen_sums(twos[i]);
    }
    return infer__v8_fold_sums(room <= joins + 1, 1, twos[0], twos[1]);
}

/* A row's product with an input. A span's integer sums wait until the next has been begun, so that the processor has no
 * long chain of instructions to hold. */
typedef struct infer__running_dot {
    infer__v8_floats sum, scales[2];
    infer__v8_ints dots[2];
} infer__running_dot;

INFER__V8 infer__running_dot infer__start_dot(void) {
    const infer__v8_floats zero = infer__v8_splat(0);
    const infer__running_dot dot = {zero, {zero, zero}, {infer__v8_splat_int(0), infer__v8_splat_int(0)}};
    return dot;
}

INFER__V8 void infer__settle_dot(infer__span_reading reading, infer__running_dot *dot) {
    const size_t doublings = reading.groups == 8 ? 3 : 2;
    INFER__EACH (i, 2) {
        if (i >= reading.groups / 8) continue;
        const infer__v8_ints wide =
            infer__narrow_doublings(reading.range) < doublings ? dot->dots[i] : infer__v8_widen_sums(dot->dots[i]);
        dot->sum = infer__v8_fma(infer__v8_to_floats(wide), dot->scales[i], dot->sum);
    }
}

INFER__V8 float infer__finish_dot(infer__span_reading reading, infer__running_dot *dot) {
    infer__settle_dot(reading, dot);
    return infer__v8_sum(dot->sum);
}

/* Bits, for eight groups each. */
enum { INFER__LOW_HALF = 1, INFER__HIGH_HALF, INFER__WHOLE };

INFER__V8 void infer__dot_span(infer__span_reading reading, int halves, const infer__bytes *codes,
                               const infer__bytes *signs, const infer__v8_floats *factors, const void *rounded,
                               infer__running_dot *dot) {
    const infer__rounded *input = (const infer__rounded *)rounded;
    const size_t vectors = reading.groups / 8;
    infer__bytes inputs[8];
    if (halves & INFER__LOW_HALF) infer__settle_dot(reading, dot);
    INFER__EACH (i, 8) {
        inputs[i] = infer__v8_load_ints(input->codes + 32 * i);
        if (reading.has_signs) inputs[i] = infer__v8_apply_signs(inputs[i], signs[i]);
    }
    INFER__EACH (i, 2) {
        if (i >= vectors || !(halves >> i & 1)) continue;
        const float *scales = input->scales + 4 * i;
        dot->dots[i] = infer__sum_products(reading.range, 2 / vectors, codes + 4 * i, inputs + 4 * i);
        dot->scales[i] = infer__v8_mul(
            factors[i], infer__v8_from_bits(vectors == 1 ? infer__v8_load_ints(scales) : infer__v8_load_twice(scales)));
        if (reading.range == INFER__CODES_ABOUT_32) {
            dot->dots[i] = infer__v8_add_sums(0, dot->dots[i], infer__v8_load_ints(input->starts + 8 * i));
        } else if (infer__has_offsets(reading)) {
            dot->sum = infer__v8_fma(factors[vectors + i], infer__v8_load(input->sums + 8 * i), dot->sum);
        }
    }
}

/* A type's kernel reads `spans` of each of some rows. It adds their products with an input to the sums, or without one
 * it unpacks them. It takes whole spans, so past a row's end it reads the next row, which meets inputs of zero. */
typedef struct infer__walk {
    const uint8_t *data[2];
    size_t lots; /* Two take turns, since a core fetches a fifth faster from two places than from one. */
    size_t stride, count, spans;
    const uint8_t *grid;
    const uint8_t *inputs[2]; /* each an infer__rounded; the second's sums are INFER__TILE_ROWS on */
    size_t input_stride;      /* bytes from one span to the next */
    float *sums[2];
    infer__span *unpacked;
} infer__walk;

typedef void infer__walker(const infer__walk *walk);

typedef struct infer__span_kernel {
    infer_type type;
    uint32_t span_bytes;
    infer__span_form form;
    infer__walker *walk, *walk_pair; /* the second takes two inputs at once, or is NULL */
} infer__span_kernel;

/* Each type, its reader, the bytes of a span, its range, groups and source, and the most inputs that a kernel of its
 * takes at once. */
/* clang-format off */
#define INFER__SPAN_TYPES(X) \
    X(Q4_0, q4_0, 144, TO_15, 8, FIELDS, 2) \
    X(Q4_1, q4_1, 160, TO_15, 8, FIELDS, 1) \
    X(Q5_0, q5_0, 176, TO_31, 8, FIELDS, 1) \
    X(Q5_1, q5_1, 192, TO_31, 8, FIELDS, 1) \
    X(Q8_0, q8_0, 272, SIGNED, 8, FIELDS, 1) \
    X(IQ4_NL, iq4_nl, 144, SIGNED, 8, FIELDS, 2) \
    X(MXFP4, mxfp4, 136, TO_31, 8, FIELDS, 1) \
    X(Q1_0, q1_0, 36, TO_15, 8, FIELDS, 1) \
    X(Q2_K, q2_k, 84, TO_15, 16, FIELDS, 1) \
    X(Q3_K, q3_k, 110, TO_15, 16, FIELDS, 1) \
    X(Q4_K, q4_k, 144, TO_15, 8, FIELDS, 2) \
    X(Q5_K, q5_k, 176, TO_31, 8, FIELDS, 1) \
    X(Q6_K, q6_k, 210, ABOUT_32, 16, FIELDS, 2) \
    X(IQ4_XS, iq4_xs, 136, SIGNED, 8, FIELDS, 1) \
    X(TQ1_0, tq1_0, 54, TO_15, 8, FIELDS, 1) \
    X(TQ2_0, tq2_0, 66, TO_15, 8, FIELDS, 2) \
    X(NVFP4, nvfp4, 144, TO_31, 16, FIELDS, 1) \
    X(IQ1_S, iq1_s, 50, TO_15, 8, GRID, 1) \
    X(IQ1_M, iq1_m, 56, TO_15, 16, GRID, 1) \
    X(IQ2_XXS, iq2_xxs, 66, TO_63, 8, GRID_AND_SIGNS, 1) \
    X(IQ2_XS, iq2_xs, 74, TO_63, 16, GRID_AND_SIGNS, 1) \
    X(IQ2_S, iq2_s, 82, TO_63, 16, GRID_AND_SIGNS, 1) \
    X(IQ3_XXS, iq3_xxs, 98, TO_63, 8, GRID_AND_SIGNS, 1) \
    X(IQ3_S, iq3_s, 110, TO_31, 8, GRID, 1)
/* clang-format on */

/* A grid's points do not all fit in registers. So its reader is inlined apart for unpacking, and for each half of 16
 * groups, where the compiler drops the other half. The other types are slower that way. */
#define INFER__DEFINE_WALKER(function, input_count, name, span_bytes, range, groups, source) \
    INFER__V8_TARGET static void function(const infer__walk *given) { \
        const infer__span_reading reading = {INFER__CODES_##range, groups, (source) == INFER__FROM_GRID_AND_SIGNS}; \
        const infer__walk walk = *given; \
        const int unpacks = (input_count) == 1 && !walk.inputs[0]; \
        const int has_grid = (source) != INFER__FROM_FIELDS, is_halved = has_grid && (groups) == 16; \
        infer__span *unpacked = walk.unpacked; \
        for (size_t turn = 0; turn < 2 * walk.count; turn += 3 - walk.lots) { \
            const size_t row = turn / 2, lot = turn % 2; \
            const uint8_t *blocks = given->data[lot] + row * walk.stride, *end = blocks + walk.spans * (span_bytes); \
            infer__running_dot dots[2] = {infer__start_dot(), infer__start_dot()}; \
            size_t at = 0; \
            do { \
                infer__v8_floats factors[4]; \
                infer__bytes codes[8], signs[8]; \
                if (has_grid && INFER__RARELY(unpacks)) { \
                    infer__read_##name(blocks, walk.grid, codes, signs, factors); \
                    infer__store_span(reading, codes, signs, factors, unpacked++); \
                    continue; \
                } \
                if (!unpacks) infer__prefetch(blocks, INFER__READ_AHEAD, span_bytes); \
                infer__read_##name(blocks, walk.grid, codes, signs, factors); \
                if (INFER__RARELY(unpacks)) { \
                    infer__store_span(reading, codes, signs, factors, unpacked++); \
                } else { \
                    infer__dot_span(reading, is_halved ? INFER__LOW_HALF : INFER__WHOLE, codes, signs, factors, \
                                    walk.inputs[0] + at, &dots[0]); \
                    if ((input_count) == 2) \
                        infer__dot_span(reading, INFER__WHOLE, codes, signs, factors, walk.inputs[1] + at, &dots[1]); \
                } \
                if (is_halved) { \
                    INFER__FORGET_MEMORY(); \
                    infer__read_##name(blocks, walk.grid, codes, signs, factors); \
                    infer__dot_span(reading, INFER__HIGH_HALF, codes, signs, factors, walk.inputs[0] + at, &dots[0]); \
                } \
                at += walk.input_stride; \
            } while ((blocks += (span_bytes)) < end); \
            if (!unpacks) given->sums[lot][row] += infer__finish_dot(reading, &dots[0]); \
            if ((input_count) == 2) given->sums[lot][INFER__TILE_ROWS + row] += infer__finish_dot(reading, &dots[1]); \
        } \
    }

#define INFER__DEFINE_PAIR_1(name, span_bytes, range, groups, source)
#define INFER__DEFINE_PAIR_2(name, span_bytes, range, groups, source) \
    INFER__DEFINE_WALKER(infer__walk_pair_##name, 2, name, span_bytes, range, groups, source)
#define INFER__PAIR_1(name) NULL
#define INFER__PAIR_2(name) infer__walk_pair_##name

#define INFER__DEFINE_TYPE(type, name, span_bytes, range, groups, source, inputs) \
    INFER__DEFINE_WALKER(infer__walk_##name, 1, name, span_bytes, range, groups, INFER__FROM_##source) \
    INFER__DEFINE_PAIR_##inputs(name, span_bytes, range, groups, INFER__FROM_##source)
INFER__SPAN_TYPES(INFER__DEFINE_TYPE)

/* Signs go into a tile with the codes. */
#define INFER__TILE_RANGE(range, source) \
    ((infer__code_range)INFER__MAX((int)(range), ((source) == INFER__FROM_GRID_AND_SIGNS) * INFER__CODES_SIGNED))
#define INFER__SPAN_ENTRY(type, name, span_bytes, range, groups, source, inputs) \
    {INFER_TYPE_##type, \
     span_bytes, \
     {INFER__TILE_RANGE(INFER__CODES_##range, INFER__FROM_##source), groups}, \
     infer__walk_##name, \
     INFER__PAIR_##inputs(name)},

/* NULL for a type that is multiplied as floats. */
static const infer__span_kernel *infer__span_kernel_for(infer_type type) {
    static const infer__span_kernel all[] = {INFER__SPAN_TYPES(INFER__SPAN_ENTRY)};
    for (size_t i = 0; i < INFER__COUNT(all); i++) {
        if (all[i].type == type) return &all[i];
    }
    return NULL;
}

/* ---- Inputs ---- */

INFER__V8_TARGET static void infer__round_span(const float *values, infer__rounded *by_8, infer__rounded *by_16) {
    float square[64], turned[64], inverses[8];
    infer__bytes codes[8];
    INFER__EACH (group, 8) {
        infer__v8_floats widest = infer__v8_splat(0);
        INFER__EACH (i, 4) widest = infer__v8_wider(widest, infer__v8_load(values + 32 * group + 8 * i));
        infer__v8_store(square + 8 * group, widest);
    }
    infer__v8_transpose(square, 8, turned, 8);
    infer__v8_floats widest = infer__v8_splat(1e-30f); /* so that its inverse is finite */
    INFER__EACH (i, 8) widest = infer__v8_wider(widest, infer__v8_load(turned + 8 * i));
    const infer__v8_floats scales = infer__v8_times(widest, 1.0f / 127);
    infer__v8_store(inverses, infer__v8_div(infer__v8_splat(127), widest));

    for (size_t group = 0; group < 8; group++) {
        infer__v8_floats scaled[4];
        INFER__EACH (i, 4) scaled[i] = infer__v8_times(infer__v8_load(values + 32 * group + 8 * i), inverses[group]);
        codes[group] = infer__v8_to_bytes(scaled);
        infer__v8_store_ints(by_16->codes + 32 * group, codes[group]);
    }

    INFER__EACH (i, 8) infer__v8_store_ints(by_8->codes + 32 * i, infer__paired_run(codes, i));

    const infer__bytes one = infer__splat_byte(1), ones[4] = {one, one, one, one};
    const infer__bytes centre = infer__splat_byte(32), centres[4] = {centre, centre, centre, centre};
    infer__v8_ints halves[2];
    infer__v8_store(by_8->scales, scales);
    infer__v8_store(by_16->scales, scales);
    INFER__EACH (i, 2) {
        const infer__v8_ints centred = infer__sum_products(INFER__CODES_ABOUT_32, 1, centres, codes + 4 * i);
        const infer__v8_floats half_scales = infer__v8_from_bits(infer__v8_load_twice(by_16->scales + 4 * i));
        halves[i] = infer__v8_widen_sums(infer__sum_products(INFER__CODES_TO_15, 1, ones, codes + 4 * i));
        infer__v8_store_ints(by_16->starts + 8 * i, infer__v8_negate_sums(centred));
        infer__v8_store(by_16->sums + 8 * i, infer__v8_mul(infer__v8_to_floats(halves[i]), half_scales));
    }
    const infer__v8_ints wholes = infer__v8_add_sums(1, infer__v8_same_halves(halves[0], halves[1], 0),
                                                     infer__v8_same_halves(halves[0], halves[1], 1));
    infer__v8_store(by_8->sums, infer__v8_mul(infer__v8_to_floats(wholes), scales));
}
