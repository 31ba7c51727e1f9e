/* Unpacks 256 weights with vectors, and multiplies rows by one input as they are unpacked. formats/unpack.c describes
 * the layouts. Memory is what limits this work, so every level of a processor's family shares the one copy. */

typedef infer__v8_ints infer__bytes;

#define INFER__SPAN_READER(name)                                                                                       \
    INFER__V8 void infer__read_##name(const uint8_t *blocks, infer__bytes codes[8], infer__v8_floats factors[4])

INFER__V8 infer__bytes infer__splat_byte(int value) {
    return infer__v8_splat_int((uint32_t)(value & 255) * 0x01010101u);
}

/* Takes `bits` bits from bit `from` of each byte, and puts them at bit `to`. */
INFER__V8 infer__bytes infer__take_bits(infer__bytes bytes, size_t from, int bits, int to) {
    return infer__v8_and(infer__v8_shift(bytes, (int)from - to), infer__splat_byte(((1 << bits) - 1) << to));
}

INFER__V8 infer__bytes infer__run_of_bits(const uint8_t *bytes, size_t run, int bits, int to) {
    return infer__take_bits(infer__v8_load_ints(bytes + run * bits / 8 * 32), run * bits % 8, bits, to);
}

/* The low halves of 16 bytes, then their high halves. */
INFER__V8 infer__bytes infer__nibbles(const uint8_t *bytes) {
    const infer__bytes shifts = infer__v8_from_quarters(0, 0, 0x400000004, 0x400000004);
    return infer__take_bits(infer__v8_shift_each(infer__v8_load_twice(bytes), shifts), 0, 4, 0);
}

/* Byte i is -1 where bit i of the four bytes that `which` names is set, and otherwise 0. */
INFER__V8 infer__bytes infer__bits_to_masks(infer__bytes bytes, uint64_t which) {
    const uint64_t ones = 0x0101010101010101, bits = 0x8040201008040201;
    const infer__bytes indices = infer__v8_from_quarters(ones * (which & 255), ones * (which >> 8 & 255),
                                                         ones * (which >> 16 & 255), ones * (which >> 24));
    const infer__bytes each_bit = infer__v8_from_quarters(bits, bits, bits, bits);
    return infer__v8_equal_bytes(infer__v8_and(infer__v8_look_up(bytes, indices), each_bit), each_bit);
}

INFER__V8 infer__bytes infer__word_to_masks(const uint8_t *word) {
    return infer__bits_to_masks(infer__v8_splat_int(infer__load_u32(word)), 0x03020100);
}

/* Lane i is `bits` bits of a word, from bit i * bits. */
INFER__V8 infer__bytes infer__fields(uint32_t word, uint64_t bits) {
    const uint64_t first = bits << 32, next = 2 * bits * 0x100000001;
    const infer__bytes shifts = infer__v8_from_quarters(first, first + next, first + 2 * next, first + 3 * next);
    return infer__v8_and(infer__v8_shift_each(infer__v8_splat_int(word), shifts),
                         infer__v8_splat_int((1u << bits) - 1));
}

INFER__V8 infer__v8_floats infer__v8_times(infer__v8_floats a, float factor) {
    return infer__v8_mul(a, infer__v8_splat(factor));
}

/* ---- Blocks of 32 ---- */

INFER__V8 void infer__read_nibble_blocks(const uint8_t *blocks, infer__bytes *codes, infer__v8_floats *factors,
                                         int bits, int has_offset) {
    const size_t head = has_offset ? 4 : 2, size = head + 4 * (size_t)bits;
    factors[0] = infer__v8_gather_f16(blocks, size);
    factors[1] =
        has_offset ? infer__v8_gather_f16(blocks + 2, size) : infer__v8_times(factors[0], bits == 4 ? -8 : -16);
    INFER__EACH(i, 8) {
        const uint8_t *block = blocks + i * size;
        codes[i] = infer__nibbles(block + size - 16);
        if (bits == 5) codes[i] = infer__v8_or(codes[i], infer__take_bits(infer__word_to_masks(block + head), 4, 1, 4));
    }
}

INFER__SPAN_READER(q4_0) {
    infer__read_nibble_blocks(blocks, codes, factors, 4, 0);
}

INFER__SPAN_READER(q4_1) {
    infer__read_nibble_blocks(blocks, codes, factors, 4, 1);
}

INFER__SPAN_READER(q5_0) {
    infer__read_nibble_blocks(blocks, codes, factors, 5, 0);
}

INFER__SPAN_READER(q5_1) {
    infer__read_nibble_blocks(blocks, codes, factors, 5, 1);
}

INFER__SPAN_READER(q8_0) {
    factors[0] = infer__v8_gather_f16(blocks, 34);
    INFER__EACH(i, 8) codes[i] = infer__v8_load_ints(blocks + 34 * i + 2);
}

INFER__SPAN_READER(iq4_nl) {
    factors[0] = infer__v8_gather_f16(blocks, 18);
    INFER__EACH(i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__nibbles(blocks + 18 * i + 2));
    }
}

INFER__SPAN_READER(mxfp4) {
    const infer__bytes levels = infer__v8_add_bytes(infer__v8_load_twice(infer__fp4_levels), infer__splat_byte(12));
    uint64_t pairs[4];
    INFER__EACH(i, 4) pairs[i] = blocks[34 * i] | (uint64_t)blocks[34 * i + 17] << 32;
    const infer__bytes exponents = infer__v8_from_quarters(pairs[0], pairs[1], pairs[2], pairs[3]);
    factors[0] = infer__v8_times(infer__v8_to_exponent(infer__v8_from_bits(exponents)), 0.5f); /* 2^-128 becomes 0 */
    factors[1] = infer__v8_times(factors[0], -12);
    INFER__EACH(i, 8) codes[i] = infer__v8_look_up(levels, infer__nibbles(blocks + 17 * i + 1));
}

/* ---- Blocks of 256 ---- */

INFER__SPAN_READER(q2_k) {
    const infer__v8_floats offset_unit = infer__v8_times(infer__v8_splat_f16(blocks + 82), -1);
    INFER__EACH(i, 2) {
        factors[i] = infer__v8_mul(infer__v8_load_u4(blocks + 8 * i, 0), infer__v8_splat_f16(blocks + 80));
        factors[2 + i] = infer__v8_mul(infer__v8_load_u4(blocks + 8 * i, 4), offset_unit);
    }
    INFER__EACH(i, 8) codes[i] = infer__run_of_bits(blocks + 16, i, 2, 0);
}

/* Lane i is byte `first[i]` of a table of 16, shifted right. */
INFER__V8 infer__bytes infer__bytes_to_lanes(const uint8_t *table, uint32_t low, uint32_t high) {
    const uint64_t blank = 0xffffff00ffffff00, next = 0x200000002;
    const uint64_t first = blank | low | (uint64_t)(low + 1) << 32, third = blank | high | (uint64_t)(high + 1) << 32;
    return infer__v8_look_up(infer__v8_load_twice(table),
                             infer__v8_from_quarters(first, first + next, third, third + next));
}

/* Shifts the first four lanes right by one count and the rest by another, and masks them. */
INFER__V8 infer__bytes infer__shift_halves(infer__bytes a, uint64_t low, uint64_t high, uint32_t mask) {
    const uint64_t both = 0x100000001;
    const infer__bytes shifts = infer__v8_from_quarters(low * both, low * both, high * both, high * both);
    return infer__v8_and(infer__v8_shift_each(a, shifts), infer__v8_splat_int(mask));
}

INFER__SPAN_READER(q3_k) {
    const infer__bytes low = infer__bytes_to_lanes(blocks + 94, 2, 6);
    const infer__bytes high = infer__v8_shift(infer__bytes_to_lanes(blocks + 94, 10, 10), -4);
    INFER__EACH(i, 2) {
        const infer__bytes scales =
            infer__v8_or(infer__take_bits(low, 4 * i, 4, 0), infer__shift_halves(high, 4 * i, 4 * i + 2, 48));
        factors[i] = infer__v8_mul(infer__v8_sub(infer__v8_to_floats(scales), infer__v8_splat(32)),
                                   infer__v8_splat_f16(blocks + 108));
        factors[2 + i] = infer__v8_times(factors[i], -4);
    }
    INFER__EACH(i, 8)
    codes[i] = infer__v8_or(infer__run_of_bits(blocks + 32, i, 2, 0), infer__run_of_bits(blocks, i, 1, 2));
}

/* The 6-bit scales and minimums of Q4_K and Q5_K, four at a time in the processor's plain registers. */
INFER__V8 void infer__read_run_factors(const uint8_t *block, infer__v8_floats *factors) {
    const uint32_t last = infer__load_u32(block + 12);
    INFER__EACH(i, 2) {
        const uint32_t first = infer__load_u32(block + 4 + 4 * i);
        const uint64_t bytes =
            (first & 0x3f3f3f3f) | (uint64_t)((last >> 4 * i & 0x0f0f0f0f) | (first >> 2 & 0x30303030)) << 32;
        factors[i] = infer__v8_mul(infer__v8_load_i8(&bytes), infer__v8_splat_f16(block + 2 * i));
    }
    factors[1] = infer__v8_times(factors[1], -1);
}

INFER__SPAN_READER(q4_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH(i, 8) codes[i] = infer__run_of_bits(blocks + 16, i, 4, 0);
}

INFER__SPAN_READER(q5_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH(i, 8)
    codes[i] = infer__v8_or(infer__run_of_bits(blocks + 48, i, 4, 0), infer__run_of_bits(blocks + 16, i, 1, 4));
}

INFER__SPAN_READER(q6_k) {
    INFER__EACH(i, 2) {
        factors[i] = infer__v8_mul(infer__v8_load_i8(blocks + 192 + 8 * i), infer__v8_splat_f16(blocks + 208));
        factors[2 + i] = infer__v8_times(factors[i], -32);
    }
    INFER__EACH(i, 8) {
        const infer__bytes low =
            infer__take_bits(infer__v8_load_ints(blocks + i / 4 * 64 + i % 2 * 32), i / 2 % 2 * 4, 4, 0);
        codes[i] = infer__v8_or(low, infer__run_of_bits(blocks + 128, i, 2, 4));
    }
}

INFER__SPAN_READER(iq4_xs) {
    const infer__bytes high = infer__v8_shift(infer__fields(infer__load_u16(blocks + 2), 2), -4);
    const infer__v8_floats scales =
        infer__v8_to_floats(infer__v8_or(infer__fields(infer__load_u32(blocks + 4), 4), high));
    factors[0] = infer__v8_mul(infer__v8_sub(scales, infer__v8_splat(32)), infer__v8_splat_f16(blocks));
    INFER__EACH(i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__nibbles(blocks + 8 + 16 * i));
    }
}

INFER__SPAN_READER(tq2_0) {
    factors[0] = infer__v8_splat_f16(blocks + 64);
    factors[1] = infer__v8_times(factors[0], -1);
    INFER__EACH(i, 8) codes[i] = infer__run_of_bits(blocks, i, 2, 0);
}

/* ---- What is done with a span ---- */

INFER__V8 void infer__store_span(infer__span_form form, const infer__bytes *codes, const infer__v8_floats *factors,
                                 infer__span *span) {
    INFER__EACH(i, 8) infer__v8_store_ints(span->codes + 32 * i, codes[i]);
    INFER__EACH(i, 4) {
        if (i < form.groups / (form.range == INFER__CODES_SIGNED ? 8 : 4))
            infer__v8_store(span->factors + 8 * i, factors[i]);
    }
}

/* Adds the span's products with an input to two sums, so that no addition waits for the one before. */
INFER__V8 void infer__dot_span(infer__span_form form, const infer__bytes *codes, const infer__v8_floats *factors,
                               const infer__input_span *input, infer__v8_floats *sums) {
    const size_t vectors = form.groups / 8, first = form.groups - 8;
    infer__v8_floats scales[2], parts[2];
    INFER__EACH(i, 2)
    scales[i] = infer__v8_mul(factors[i % vectors], infer__v8_load(input->scales + first + 8 * (i % vectors)));
    float each[8];
    infer__v8_store(each, scales[0]);
    if (vectors == 1) INFER__SPILL(each);
    INFER__EACH(i, 8) {
        const infer__bytes products = infer__v8_dot(form.range, codes[i], infer__v8_load_ints(input->codes + 32 * i));
        const infer__v8_floats scale =
            vectors == 1 ? infer__v8_splat(each[i]) : infer__v8_spread(scales[i / 4], (int)(2 * i % 8));
        parts[i % 2] = i < 2 ? infer__v8_mul(infer__v8_to_floats(products), scale)
                             : infer__v8_fma(infer__v8_to_floats(products), scale, parts[i % 2]);
    }
    INFER__EACH(i, 2) {
        if (form.range != INFER__CODES_SIGNED && i < vectors) {
            parts[i] = infer__v8_fma(factors[vectors + i], infer__v8_load(input->sums + first + 8 * i), parts[i]);
        }
        sums[i] = infer__v8_add(sums[i], parts[i]);
    }
}

/* Both kernels take whole spans: past a row's end they read the next row, which meets inputs of zero. */
typedef struct infer__span_kernels {
    infer__span_form form;
    /* One span of each row, from `rows.data` on. */
    void (*unpack)(infer__rows rows, infer__span *spans);
    /* sums[i] = rows[i] . input, whose spans are `input_stride` apart. */
    void (*dot)(infer__rows rows, const infer__input_span *input, size_t input_stride, float *sums);
} infer__span_kernels;

#define INFER__SPAN_KERNELS(name, span_bytes, range, groups)                                                           \
    INFER__V8_TARGET static void infer__unpack_spans_##name(infer__rows rows, infer__span *spans) {                    \
        const infer__span_form form = {range, groups};                                                                 \
        for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride) {                                      \
            infer__bytes codes[8];                                                                                     \
            infer__v8_floats factors[4];                                                                               \
            infer__read_##name(rows.data, codes, factors);                                                             \
            infer__store_span(form, codes, factors, &spans[row]);                                                      \
        }                                                                                                              \
    }                                                                                                                  \
    INFER__V8_TARGET static void infer__dot_spans_##name(infer__rows rows, const infer__input_span *input,             \
                                                         size_t input_stride, float *sums) {                           \
        const infer__span_form form = {range, groups};                                                                 \
        for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride) {                                      \
            infer__v8_floats parts[2] = {infer__v8_splat(0), infer__v8_splat(0)}, factors[4];                          \
            infer__bytes codes[8];                                                                                     \
            for (size_t i = 0; i * INFER__SPAN < rows.width; i++) {                                                    \
                infer__prefetch(rows.data + i * (span_bytes), rows.ahead, span_bytes);                                 \
                infer__read_##name(rows.data + i * (span_bytes), codes, factors);                                      \
                infer__dot_span(form, codes, factors, input + i * input_stride, parts);                                \
            }                                                                                                          \
            sums[row] = infer__v8_sum(infer__v8_add(parts[0], parts[1]));                                              \
        }                                                                                                              \
    }                                                                                                                  \
    static const infer__span_kernels infer__spans_##name = {                                                           \
        {range, groups}, infer__unpack_spans_##name, infer__dot_spans_##name};

INFER__SPAN_KERNELS(q4_0, 144, INFER__CODES_TO_15, 8)
INFER__SPAN_KERNELS(q4_1, 160, INFER__CODES_TO_15, 8)
INFER__SPAN_KERNELS(q5_0, 176, INFER__CODES_TO_63, 8)
INFER__SPAN_KERNELS(q5_1, 192, INFER__CODES_TO_63, 8)
INFER__SPAN_KERNELS(q8_0, 272, INFER__CODES_SIGNED, 8)
INFER__SPAN_KERNELS(iq4_nl, 144, INFER__CODES_SIGNED, 8)
INFER__SPAN_KERNELS(mxfp4, 136, INFER__CODES_TO_63, 8)
INFER__SPAN_KERNELS(q2_k, 84, INFER__CODES_TO_15, 16)
INFER__SPAN_KERNELS(q3_k, 110, INFER__CODES_TO_15, 16)
INFER__SPAN_KERNELS(q4_k, 144, INFER__CODES_TO_15, 8)
INFER__SPAN_KERNELS(q5_k, 176, INFER__CODES_TO_63, 8)
INFER__SPAN_KERNELS(q6_k, 210, INFER__CODES_TO_63, 16)
INFER__SPAN_KERNELS(iq4_xs, 136, INFER__CODES_SIGNED, 8)
INFER__SPAN_KERNELS(tq2_0, 66, INFER__CODES_TO_15, 8)

static void infer__unpack_spans_other(infer__rows rows, infer__span *spans) {
    for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride) {
        float *factors = spans[row].factors;
        infer__unpack(infer__type_info(rows.type), rows.data, INFER__SPAN, spans[row].codes, factors, factors + 16);
    }
}

static const infer__span_kernels infer__spans_other = {{INFER__CODES_SIGNED, 16}, infer__unpack_spans_other, NULL};

static const infer__span_kernels *infer__span_kernels_for(infer_type type) {
    switch (type) { /* clang-format off */
    case INFER_TYPE_Q4_0: return &infer__spans_q4_0;
    case INFER_TYPE_Q4_1: return &infer__spans_q4_1;
    case INFER_TYPE_Q5_0: return &infer__spans_q5_0;
    case INFER_TYPE_Q5_1: return &infer__spans_q5_1;
    case INFER_TYPE_Q8_0: return &infer__spans_q8_0;
    case INFER_TYPE_IQ4_NL: return &infer__spans_iq4_nl;
    case INFER_TYPE_MXFP4: return &infer__spans_mxfp4;
    case INFER_TYPE_Q2_K: return &infer__spans_q2_k;
    case INFER_TYPE_Q3_K: return &infer__spans_q3_k;
    case INFER_TYPE_Q4_K: return &infer__spans_q4_k;
    case INFER_TYPE_Q5_K: return &infer__spans_q5_k;
    case INFER_TYPE_Q6_K: return &infer__spans_q6_k;
    case INFER_TYPE_IQ4_XS: return &infer__spans_iq4_xs;
    case INFER_TYPE_TQ2_0: return &infer__spans_tq2_0;
    default: return &infer__spans_other;
    } /* clang-format on */
}

/* ---- Inputs ---- */

INFER__V8_TARGET static void infer__round_span(const float *values, infer__input_span *span) {
    float square[64], turned[64], inverses[8], halves[2][8];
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
        const infer__bytes codes = infer__v8_to_bytes(scaled);
        infer__v8_store_ints(span->codes + 32 * group, codes);
        infer__v8_store(square + 8 * group,
                        infer__v8_to_floats(infer__v8_dot(INFER__CODES_TO_15, infer__splat_byte(1), codes)));
    }
    infer__v8_transpose(square, 8, turned, 8);
    INFER__EACH(half, 2) {
        infer__v8_floats sums = infer__v8_splat(0);
        INFER__EACH(i, 4) sums = infer__v8_add(sums, infer__v8_load(turned + 32 * half + 8 * i));
        infer__v8_store(halves[half], infer__v8_mul(sums, scales));
    }
    infer__v8_store(span->scales, scales);
    infer__v8_store(span->sums, infer__v8_add(infer__v8_load(halves[0]), infer__v8_load(halves[1])));
    for (size_t i = 0; i < 16; i++) {
        span->scales[8 + i] = span->scales[i / 2];
        span->sums[8 + i] = halves[i % 2][i / 2];
    }
}
