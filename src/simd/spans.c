/* Spans of weights and of inputs: unpacking rows, multiplying them by one input as they are read, and rounding inputs.
 * Memory is what limits this work, so both levels of a processor's family share the one copy. */

/* How a type's reader gives a span. */
typedef struct infer__span_reading {
    infer__code_range range;
    size_t groups;
    int has_signs;
} infer__span_reading;

INFER__V8 int infer__has_offsets(infer__span_reading reading) {
    return reading.range != INFER__CODES_SIGNED && !reading.has_signs;
}

INFER__V8 infer__bytes infer__negate_where(infer__bytes bytes, infer__bytes masks) {
    return infer__v8_sub_bytes(infer__v8_xor(bytes, masks), masks);
}

INFER__V8 void infer__store_span(infer__span_reading reading, const infer__bytes *codes, const infer__bytes *signs,
                                 const infer__v8_floats *factors, infer__span *span) {
    INFER__EACH (i, 8)
        infer__v8_store_ints(span->codes + 32 * i,
                             reading.has_signs ? infer__negate_where(codes[i], signs[i]) : codes[i]);
    INFER__EACH (i, 4) {
        if (i < reading.groups / (infer__has_offsets(reading) ? 4 : 8))
            infer__v8_store(span->factors + 8 * i, factors[i]);
    }
}

/* `sum` plus the span's products with an input. */
INFER__V8 infer__v8_floats infer__dot_span(infer__span_reading reading, const infer__bytes *codes,
                                           const infer__bytes *signs, const infer__v8_floats *factors,
                                           const infer__input_span *input, infer__v8_floats sum) {
    const size_t vectors = reading.groups / 8;
    const float *scales = input->scales + reading.groups - 8, *sums = input->sums + reading.groups - 8;
    infer__v8_ints inputs[8], dots[2];
    INFER__EACH (i, 8) {
        inputs[i] = infer__v8_load_ints(input->codes + 32 * i);
        if (reading.has_signs) inputs[i] = infer__negate_where(inputs[i], signs[i]);
    }
    INFER__EACH (i, 2) dots[i] = infer__v8_dot_runs(reading.range, codes + 4 * i, inputs + 4 * i);
    INFER__EACH (i, 2) {
        if (i == vectors) break;
        const infer__v8_ints groups =
            vectors == 1 ? infer__v8_whole_runs(dots[0], dots[1]) : infer__v8_half_runs(dots[i]);
        if (infer__has_offsets(reading)) sum = infer__v8_fma(factors[vectors + i], infer__v8_load(sums + 8 * i), sum);
        sum =
            infer__v8_fma(infer__v8_to_floats(groups), infer__v8_mul(factors[i], infer__v8_load(scales + 8 * i)), sum);
    }
    return sum;
}

/* One lot of rows, or two of one shape that take turns: a core fetches a fifth faster from two places than from one. */
typedef struct infer__walk {
    infer__rows rows;
    size_t lots;
    const uint8_t *data[2];
    float *sums[2];                     /* of each lot; the second input's are INFER__TILE_ROWS on */
    const infer__input_span *inputs[2]; /* the second may be NULL */
    size_t input_stride;                /* from one span to the next */
} infer__walk;

enum { INFER__TURN_SPANS = 8 };

/* Both kernels take whole spans: past a row's end they read the next row, which meets inputs of zero. */
typedef struct infer__span_kernels {
    infer_type type;
    infer__span_form form;
    /* One span of each row, from `rows.data` on. */
    void (*unpack)(infer__rows rows, infer__span *spans);
    /* A sum for each row and input of the walk. */
    void (*dot)(infer__walk walk);
} infer__span_kernels;

/* Each type, its reader, the bytes of a span, the fields of infer__span_reading, and the bytes of its grid. */
/* clang-format off */
#define INFER__SPAN_TYPES(X) \
    X(Q4_0, q4_0, 144, TO_15, 8, 0, 0) \
    X(Q4_1, q4_1, 160, TO_15, 8, 0, 0) \
    X(Q5_0, q5_0, 176, TO_63, 8, 0, 0) \
    X(Q5_1, q5_1, 192, TO_63, 8, 0, 0) \
    X(Q8_0, q8_0, 272, SIGNED, 8, 0, 0) \
    X(IQ4_NL, iq4_nl, 144, SIGNED, 8, 0, 0) \
    X(MXFP4, mxfp4, 136, TO_63, 8, 0, 0) \
    X(Q1_0, q1_0, 36, TO_15, 8, 0, 0) \
    X(Q2_K, q2_k, 84, TO_15, 16, 0, 0) \
    X(Q3_K, q3_k, 110, TO_15, 16, 0, 0) \
    X(Q4_K, q4_k, 144, TO_15, 8, 0, 0) \
    X(Q5_K, q5_k, 176, TO_63, 8, 0, 0) \
    X(Q6_K, q6_k, 210, TO_63, 16, 0, 0) \
    X(IQ4_XS, iq4_xs, 136, SIGNED, 8, 0, 0) \
    X(TQ1_0, tq1_0, 54, TO_15, 8, 0, 0) \
    X(TQ2_0, tq2_0, 66, TO_15, 8, 0, 0) \
    X(NVFP4, nvfp4, 144, TO_63, 16, 0, 0) \
    X(IQ1_S, iq1_s, 50, TO_15, 8, 0, 16384) \
    X(IQ1_M, iq1_m, 56, TO_15, 16, 0, 16384) \
    X(IQ2_XXS, iq2_xxs, 66, TO_63, 8, 1, 2048) \
    X(IQ2_XS, iq2_xs, 74, TO_63, 16, 1, 4096) \
    X(IQ2_S, iq2_s, 82, TO_63, 16, 1, 8192) \
    X(IQ3_XXS, iq3_xxs, 98, TO_63, 8, 1, 1024) \
    X(IQ3_S, iq3_s, 110, TO_15, 8, 1, 2048)
/* clang-format on */

#define INFER__DEFINE_SPAN_KERNELS(type, name, span_bytes, range, groups, has_signs, grid_bytes) \
    INFER__V8_TARGET static void infer__unpack_spans_##name(infer__rows rows, infer__span *spans) { \
        const infer__span_reading reading = {INFER__CODES_##range, groups, has_signs}; \
        uint64_t grid[(grid_bytes) / 8 + 1]; \
        if (grid_bytes) infer__expand_grid(INFER_TYPE_##type, (uint8_t *)grid); \
        for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride) { \
            infer__bytes codes[8], signs[8]; \
            infer__v8_floats factors[4]; \
            infer__read_##name(rows.data, (const uint8_t *)grid, codes, signs, factors); \
            infer__store_span(reading, codes, signs, factors, &spans[row]); \
        } \
    } \
    INFER__V8_TARGET static void infer__dot_spans_##name(infer__walk walk) { \
        const infer__span_reading reading = {INFER__CODES_##range, groups, has_signs}; \
        const size_t count = INFER__DIVIDE_UP(walk.rows.width, INFER__SPAN); \
        uint64_t grid[(grid_bytes) / 8 + 1]; \
        if (grid_bytes) infer__expand_grid(INFER_TYPE_##type, (uint8_t *)grid); \
        for (size_t pass = 0; pass < (size_t)walk.rows.count << (walk.inputs[1] != NULL); pass++) { \
            const size_t row = walk.inputs[1] ? pass / 2 : pass, which = walk.inputs[1] ? pass % 2 : 0; \
            const infer__input_span *input = walk.inputs[which]; \
            infer__v8_floats sums[2] = {infer__v8_splat(0), infer__v8_splat(0)}, factors[4]; \
            infer__bytes codes[8], signs[8]; \
            for (size_t first = 0; first < count; first += INFER__TURN_SPANS) { \
                for (size_t lot = 0; lot < walk.lots; lot++) { \
                    const uint8_t *blocks = walk.data[lot] + row * walk.rows.stride + first * (span_bytes); \
                    infer__v8_floats sum = sums[lot]; \
                    for (size_t i = first; i < INFER__MIN(first + INFER__TURN_SPANS, count); \
                         i++, blocks += (span_bytes)) { \
                        infer__prefetch(blocks, INFER__READ_AHEAD, span_bytes); \
                        infer__read_##name(blocks, (const uint8_t *)grid, codes, signs, factors); \
                        sum = infer__dot_span(reading, codes, signs, factors, input + i * walk.input_stride, sum); \
                    } \
                    sums[lot] = sum; \
                } \
            } \
            for (size_t lot = 0; lot < walk.lots; lot++) \
                walk.sums[lot][which * INFER__TILE_ROWS + row] = infer__v8_sum(sums[lot]); \
        } \
    }

INFER__SPAN_TYPES(INFER__DEFINE_SPAN_KERNELS)

/* Signs go into a tile with the codes. */
#define INFER__TILE_RANGE(range, has_signs) \
    ((infer__code_range)INFER__MAX((int)(range), (has_signs)*INFER__CODES_SIGNED))
#define INFER__SPAN_ENTRY(type, name, span_bytes, range, groups, has_signs, grid_bytes) \
    {INFER_TYPE_##type, \
     {INFER__TILE_RANGE(INFER__CODES_##range, has_signs), groups}, \
     infer__unpack_spans_##name, \
     infer__dot_spans_##name},

/* NULL for a type that is multiplied as floats. */
static const infer__span_kernels *infer__span_kernels_for(infer_type type) {
    static const infer__span_kernels all[] = {INFER__SPAN_TYPES(INFER__SPAN_ENTRY)};
    for (size_t i = 0; i < INFER__COUNT(all); i++) {
        if (all[i].type == type) return &all[i];
    }
    return NULL;
}

/* ---- Inputs ---- */

INFER__V8_TARGET static void infer__round_span(const float *values, infer__input_span *span) {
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
        infer__v8_store_ints(span->codes + 32 * group, codes[group]);
    }

    const infer__bytes one = infer__splat_byte(1), ones[4] = {one, one, one, one};
    infer__v8_ints sums[2];
    INFER__EACH (i, 2) sums[i] = infer__v8_dot_runs(INFER__CODES_TO_15, ones, codes + 4 * i);
    infer__v8_store(span->scales, scales);
    infer__v8_store(span->sums, infer__v8_mul(infer__v8_to_floats(infer__v8_whole_runs(sums[0], sums[1])), scales));
    INFER__EACH (i, 16) span->scales[8 + i] = span->scales[i / 2];
    INFER__EACH (i, 2) {
        const infer__v8_floats halves = infer__v8_to_floats(infer__v8_half_runs(sums[i]));
        infer__v8_store(span->sums + 8 + 8 * i, infer__v8_mul(halves, infer__v8_load(span->scales + 8 + 8 * i)));
    }
}
