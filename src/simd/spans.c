/* Spans of weights and of inputs: unpacking rows, multiplying them by one input as they are read, and rounding inputs.
 * Memory is what limits this work, so both levels of a processor's family share the one copy. */

INFER__V8 void infer__store_span(infer__span_form form, const infer__bytes *codes, const infer__v8_floats *factors,
                                 infer__span *span) {
    INFER__EACH(i, 8) infer__v8_store_ints(span->codes + 32 * i, codes[i]);
    INFER__EACH(i, 4) {
        if (i < form.groups / (form.range == INFER__CODES_SIGNED ? 8 : 4))
            infer__v8_store(span->factors + 8 * i, factors[i]);
    }
}

/* `sum` plus the span's products with an input. */
INFER__V8 infer__v8_floats infer__dot_span(infer__span_form form, const infer__bytes *codes,
                                           const infer__v8_floats *factors, const infer__input_span *input,
                                           infer__v8_floats sum) {
    const size_t vectors = form.groups / 8, first = form.groups - 8;
    infer__v8_ints dots[2];
    INFER__EACH(i, 2) dots[i] = infer__v8_dot_runs(form.range, codes + 4 * i, input->codes + 128 * i);
    INFER__EACH(i, 2) {
        if (i == vectors) break;
        const infer__v8_floats groups =
            infer__v8_to_floats(vectors == 1 ? infer__v8_whole_runs(dots[0], dots[1]) : infer__v8_half_runs(dots[i]));
        if (form.range != INFER__CODES_SIGNED)
            sum = infer__v8_fma(factors[vectors + i], infer__v8_load(input->sums + first + 8 * i), sum);
        sum = infer__v8_fma(groups, infer__v8_mul(factors[i], infer__v8_load(input->scales + first + 8 * i)), sum);
    }
    return sum;
}

/* Rows of one matrix, or of two in turn: a core fetches a fifth faster from two places than from one. */
typedef struct infer__walk {
    infer__rows rows;
    float *sums;
    const uint8_t *other_data; /* or NULL */
    float *other_sums;
} infer__walk;

/* Moves on to the next row. `rows.count` counts those of both matrices. */
INFER__INLINE void infer__walk_on(infer__walk *walk) {
    const uint8_t *next = walk->rows.data + walk->rows.stride;
    float *next_sum = walk->sums + 1;
    walk->rows.count--;
    walk->rows.data = walk->other_data ? walk->other_data : next;
    walk->sums = walk->other_data ? walk->other_sums : next_sum;
    walk->other_data = walk->other_data ? next : NULL;
    walk->other_sums = next_sum;
}

/* Both kernels take whole spans: past a row's end they read the next row, which meets inputs of zero. */
typedef struct infer__span_kernels infer__span_kernels;
struct infer__span_kernels {
    infer_type type;
    infer__span_form form;
    /* One span of each row, from `rows.data` on. */
    void (*unpack)(infer__rows rows, infer__span *spans);
    /* sums[i] = rows[i] . input, for the rows that `walk` goes through. The input's spans are `input_stride` apart. */
    void (*dot)(const infer__span_kernels *kernels, infer__walk walk, const infer__input_span *input,
                size_t input_stride);
};

INFER__V8 float infer__dot_stored_spans(infer__code_range range, uint32_t groups, const infer__span *spans,
                                        size_t count, const infer__input_span *input, size_t input_stride) {
    const infer__span_form form = {range, groups};
    infer__v8_floats sum = infer__v8_splat(0), factors[4];
    infer__bytes codes[8];
    for (size_t span = 0; span < count; span++) {
        INFER__EACH(i, 8) codes[i] = infer__v8_load_ints(spans[span].codes + 32 * i);
        INFER__EACH(i, 4) factors[i] = infer__v8_load(spans[span].factors + 8 * i);
        sum = infer__dot_span(form, codes, factors, input + span * input_stride, sum);
    }
    return infer__v8_sum(sum);
}

/* The rare types share a kernel, which unpacks part of a row before it multiplies. */
INFER__V8_TARGET static void infer__dot_spans_rare(const infer__span_kernels *kernels, infer__walk walk,
                                                   const infer__input_span *input, size_t input_stride) {
    enum { MOST = 16 };
    const infer__type *type = infer__type_info(walk.rows.type);
    const uint32_t count = INFER__DIVIDE_UP(walk.rows.width, INFER__SPAN);
    float room[(MOST + 1) * sizeof(infer__span) / sizeof(float)];
    infer__span *spans = (infer__span *)(void *)(room + (0 - (uintptr_t)room) % INFER__ALIGNMENT / sizeof(float));
    infer__rows part = walk.rows;
    part.stride = (size_t)INFER__SPAN / type->block_weights * type->block_bytes;
    for (; walk.rows.count; infer__walk_on(&walk)) {
        *walk.sums = 0;
        for (uint32_t first = 0; first < count; first += MOST) {
            const infer__input_span *inputs = input + first * input_stride;
            part.data = walk.rows.data + first * part.stride;
            part.count = INFER__MIN(count - first, (uint32_t)MOST);
            for (size_t at = 0; at < part.count * part.stride; at += 64)
                infer__prefetch(part.data + at, INFER__READ_AHEAD, 1);
            kernels->unpack(part, spans);
            if (kernels->form.groups == 16) {
                *walk.sums += infer__dot_stored_spans(INFER__CODES_SIGNED, 16, spans, part.count, inputs, input_stride);
            } else if (kernels->form.range == INFER__CODES_SIGNED) {
                *walk.sums += infer__dot_stored_spans(INFER__CODES_SIGNED, 8, spans, part.count, inputs, input_stride);
            } else {
                *walk.sums += infer__dot_stored_spans(INFER__CODES_TO_63, 8, spans, part.count, inputs, input_stride);
            }
        }
    }
}

/* Each type, its reader, and the range and groups of its spans; for a common type, a span's bytes too. A rare type with
 * 16 groups has signed codes. */
/* clang-format off */
#define INFER__SPAN_TYPES(common, rare) \
    common(Q4_0, q4_0, TO_15, 8, 144) \
    common(Q5_0, q5_0, TO_63, 8, 176) \
    common(Q8_0, q8_0, SIGNED, 8, 272) \
    common(IQ4_NL, iq4_nl, SIGNED, 8, 144) \
    common(MXFP4, mxfp4, TO_63, 8, 136) \
    common(Q2_K, q2_k, TO_15, 16, 84) \
    common(Q3_K, q3_k, TO_15, 16, 110) \
    common(Q4_K, q4_k, TO_15, 8, 144) \
    common(Q5_K, q5_k, TO_63, 8, 176) \
    common(Q6_K, q6_k, TO_63, 16, 210) \
    common(IQ4_XS, iq4_xs, SIGNED, 8, 136) \
    rare(Q4_1, q4_1, TO_15, 8) \
    rare(Q5_1, q5_1, TO_63, 8) \
    rare(NVFP4, nvfp4, SIGNED, 16) \
    rare(Q1_0, q1_0, TO_15, 8) \
    rare(TQ1_0, tq1_0, TO_15, 8) \
    rare(TQ2_0, tq2_0, TO_15, 8) \
    rare(IQ1_S, iq1_s, TO_15, 8) \
    rare(IQ1_M, iq1_m, SIGNED, 16) \
    rare(IQ2_XXS, iq2_xxs, SIGNED, 8) \
    rare(IQ2_XS, iq2_xs, SIGNED, 16) \
    rare(IQ2_S, iq2_s, SIGNED, 16) \
    rare(IQ3_XXS, iq3_xxs, SIGNED, 8) \
    rare(IQ3_S, iq3_s, SIGNED, 8)
/* clang-format on */

#define INFER__DEFINE_UNPACK(type, name, range, groups)                                                                \
    INFER__V8_TARGET static void infer__unpack_spans_##name(infer__rows rows, infer__span *spans) {                    \
        const infer__span_form form = {INFER__CODES_##range, groups};                                                  \
        for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride) {                                      \
            infer__bytes codes[8];                                                                                     \
            infer__v8_floats factors[4];                                                                               \
            infer__read_##name(rows.data, codes, factors);                                                             \
            infer__store_span(form, codes, factors, &spans[row]);                                                      \
        }                                                                                                              \
    }

#define INFER__DEFINE_BOTH(type, name, range, groups, span_bytes)                                                      \
    INFER__DEFINE_UNPACK(type, name, range, groups)                                                                    \
    INFER__V8_TARGET static void infer__dot_spans_##name(const infer__span_kernels *kernels, infer__walk walk,         \
                                                         const infer__input_span *input, size_t input_stride) {        \
        const infer__span_form form = {INFER__CODES_##range, groups};                                                  \
        const size_t row_bytes = INFER__DIVIDE_UP((size_t)walk.rows.width, INFER__SPAN) * (span_bytes);                \
        (void)kernels;                                                                                                 \
        for (; walk.rows.count; infer__walk_on(&walk)) {                                                               \
            infer__v8_floats sum = infer__v8_splat(0), factors[4];                                                     \
            infer__bytes codes[8];                                                                                     \
            for (size_t at = 0, i = 0; at < row_bytes; at += (span_bytes), i += input_stride) {                        \
                infer__prefetch(walk.rows.data + at, INFER__READ_AHEAD, span_bytes);                                   \
                infer__read_##name(walk.rows.data + at, codes, factors);                                               \
                sum = infer__dot_span(form, codes, factors, input + i, sum);                                           \
            }                                                                                                          \
            *walk.sums = infer__v8_sum(sum);                                                                           \
        }                                                                                                              \
    }

INFER__SPAN_TYPES(INFER__DEFINE_BOTH, INFER__DEFINE_UNPACK)

#define INFER__COMMON_ENTRY(type, name, range, groups, span_bytes)                                                     \
    {INFER_TYPE_##type, {INFER__CODES_##range, groups}, infer__unpack_spans_##name, infer__dot_spans_##name},
#define INFER__RARE_ENTRY(type, name, range, groups)                                                                   \
    {INFER_TYPE_##type, {INFER__CODES_##range, groups}, infer__unpack_spans_##name, infer__dot_spans_rare},

/* NULL for a type that is multiplied as floats. */
static const infer__span_kernels *infer__span_kernels_for(infer_type type) {
    static const infer__span_kernels all[] = {INFER__SPAN_TYPES(INFER__COMMON_ENTRY, INFER__RARE_ENTRY)};
    for (size_t i = 0; i < INFER__COUNT(all); i++) {
        if (all[i].type == type) return &all[i];
    }
    return NULL;
}

/* ---- Inputs ---- */

INFER__V8_TARGET static void infer__round_span(const float *values, infer__input_span *span) {
    float square[64], turned[64], inverses[8];
    INFER__EACH(group, 8) {
        infer__v8_floats widest = infer__v8_splat(0);
        INFER__EACH(i, 4) widest = infer__v8_wider(widest, infer__v8_load(values + 32 * group + 8 * i));
        infer__v8_store(square + 8 * group, widest);
    }
    infer__v8_transpose(square, 8, turned, 8);
    infer__v8_floats widest = infer__v8_splat(1e-30f); /* so that its inverse is finite */
    INFER__EACH(i, 8) widest = infer__v8_wider(widest, infer__v8_load(turned + 8 * i));
    const infer__v8_floats scales = infer__v8_times(widest, 1.0f / 127);
    infer__v8_store(inverses, infer__v8_div(infer__v8_splat(127), widest));

    for (size_t group = 0; group < 8; group++) {
        infer__v8_floats scaled[4];
        INFER__EACH(i, 4) scaled[i] = infer__v8_times(infer__v8_load(values + 32 * group + 8 * i), inverses[group]);
        infer__v8_store_ints(span->codes + 32 * group, infer__v8_to_bytes(scaled));
    }

    const infer__bytes one = infer__splat_byte(1), ones[4] = {one, one, one, one};
    infer__v8_ints sums[2];
    INFER__EACH(i, 2) sums[i] = infer__v8_dot_runs(INFER__CODES_TO_15, ones, span->codes + 128 * i);
    infer__v8_store(span->scales, scales);
    infer__v8_store(span->sums, infer__v8_mul(infer__v8_to_floats(infer__v8_whole_runs(sums[0], sums[1])), scales));
    INFER__EACH(i, 16) span->scales[8 + i] = span->scales[i / 2];
    INFER__EACH(i, 2) {
        const infer__v8_floats halves = infer__v8_to_floats(infer__v8_half_runs(sums[i]));
        infer__v8_store(span->sums + 8 + 8 * i, infer__v8_mul(halves, infer__v8_load(span->scales + 8 + 8 * i)));
    }
}
