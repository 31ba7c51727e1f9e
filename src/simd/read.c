/* Reads 256 weights into vectors, for the types whose codes are stored one by one. formats/unpack.c describes the
 * layouts. */

typedef infer__v8_ints infer__bytes;

/* Some types need their `grid` of points as bytes. Some give magnitudes as their codes, and masks for their `signs`. */
#define INFER__SPAN_READER(name) \
    INFER__V8 void infer__read_##name(const uint8_t *blocks, INFER__MAYBE_UNUSED const uint8_t *grid, \
                                      infer__bytes codes[8], INFER__MAYBE_UNUSED infer__bytes signs[8], \
                                      infer__v8_floats factors[4])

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
    INFER__EACH (i, 8) {
        const uint8_t *block = blocks + i * size;
        codes[i] = infer__nibbles(block + size - 16);
        if (bits == 5) codes[i] = infer__v8_or(codes[i], infer__take_bits(infer__word_to_masks(block + head), 4, 1, 4));
    }
}

INFER__SPAN_READER(q4_0) { infer__read_nibble_blocks(blocks, codes, factors, 4, 0); }

INFER__SPAN_READER(q4_1) { infer__read_nibble_blocks(blocks, codes, factors, 4, 1); }

INFER__SPAN_READER(q5_0) { infer__read_nibble_blocks(blocks, codes, factors, 5, 0); }

INFER__SPAN_READER(q5_1) { infer__read_nibble_blocks(blocks, codes, factors, 5, 1); }

INFER__SPAN_READER(q8_0) {
    factors[0] = infer__v8_gather_f16(blocks, 34);
    INFER__EACH (i, 8) codes[i] = infer__v8_load_ints(blocks + 34 * i + 2);
}

INFER__SPAN_READER(iq4_nl) {
    factors[0] = infer__v8_gather_f16(blocks, 18);
    INFER__EACH (i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__nibbles(blocks + 18 * i + 2));
    }
}

INFER__V8 infer__bytes infer__raised_fp4_levels(void) {
    return infer__v8_add_bytes(infer__v8_load_twice(infer__fp4_levels), infer__splat_byte(12));
}

INFER__SPAN_READER(mxfp4) {
    uint64_t pairs[4];
    INFER__EACH (i, 4) pairs[i] = blocks[34 * i] | (uint64_t)blocks[34 * i + 17] << 32;
    const infer__bytes exponents = infer__v8_from_quarters(pairs[0], pairs[1], pairs[2], pairs[3]);
    factors[0] = infer__v8_times(infer__v8_to_exponent(infer__v8_from_bits(exponents)), 0.5f); /* 2^-128 becomes 0 */
    factors[1] = infer__v8_times(factors[0], -12);
    INFER__EACH (i, 8) codes[i] = infer__v8_look_up(infer__raised_fp4_levels(), infer__nibbles(blocks + 17 * i + 1));
}

/* ---- Blocks of 256 ---- */

INFER__SPAN_READER(q2_k) {
    const infer__v8_floats offset_unit = infer__v8_times(infer__v8_splat_f16(blocks + 82), -1);
    INFER__EACH (i, 2) {
        factors[i] = infer__v8_mul(infer__v8_load_u4(blocks + 8 * i, 0), infer__v8_splat_f16(blocks + 80));
        factors[2 + i] = infer__v8_mul(infer__v8_load_u4(blocks + 8 * i, 4), offset_unit);
    }
    INFER__EACH (i, 8) codes[i] = infer__run_of_bits(blocks + 16, i, 2, 0);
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
    INFER__EACH (i, 2) {
        const infer__bytes scales =
            infer__v8_or(infer__take_bits(low, 4 * i, 4, 0), infer__shift_halves(high, 4 * i, 4 * i + 2, 48));
        factors[i] = infer__v8_mul(infer__v8_sub(infer__v8_to_floats(scales), infer__v8_splat(32)),
                                   infer__v8_splat_f16(blocks + 108));
        factors[2 + i] = infer__v8_times(factors[i], -4);
    }
    INFER__EACH (i, 8)
        codes[i] = infer__v8_or(infer__run_of_bits(blocks + 32, i, 2, 0), infer__run_of_bits(blocks, i, 1, 2));
}

/* The 6-bit scales and minimums of Q4_K and Q5_K, four at a time in the processor's plain registers. */
INFER__V8 void infer__read_run_factors(const uint8_t *block, infer__v8_floats *factors) {
    const uint32_t last = infer__load_u32(block + 12);
    INFER__EACH (i, 2) {
        const uint32_t first = infer__load_u32(block + 4 + 4 * i);
        const uint64_t bytes =
            (first & 0x3f3f3f3f) | (uint64_t)((last >> 4 * i & 0x0f0f0f0f) | (first >> 2 & 0x30303030)) << 32;
        factors[i] = infer__v8_mul(infer__v8_load_i8(&bytes), infer__v8_splat_f16(block + 2 * i));
    }
    factors[1] = infer__v8_times(factors[1], -1);
}

INFER__SPAN_READER(q4_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH (i, 8) codes[i] = infer__run_of_bits(blocks + 16, i, 4, 0);
}

INFER__SPAN_READER(q5_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH (i, 8)
        codes[i] = infer__v8_or(infer__run_of_bits(blocks + 48, i, 4, 0), infer__run_of_bits(blocks + 16, i, 1, 4));
}

INFER__SPAN_READER(q6_k) {
    INFER__EACH (i, 2) {
        factors[i] = infer__v8_mul(infer__v8_load_i8(blocks + 192 + 8 * i), infer__v8_splat_f16(blocks + 208));
        factors[2 + i] = infer__v8_times(factors[i], -32);
    }
    INFER__EACH (i, 8) {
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
    INFER__EACH (i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__nibbles(blocks + 8 + 16 * i));
    }
}

INFER__SPAN_READER(tq2_0) {
    factors[0] = infer__v8_splat_f16(blocks + 64);
    factors[1] = infer__v8_times(factors[0], -1);
    INFER__EACH (i, 8) codes[i] = infer__run_of_bits(blocks, i, 2, 0);
}

INFER__V8 infer__bytes infer__triple_where(infer__bytes bytes, infer__bytes mask) {
    return infer__v8_add_bytes(bytes, infer__v8_and(infer__v8_add_bytes(bytes, bytes), mask));
}

/* Tripling a fraction brings its next digit to the front. The last 20 bytes fill three runs between them. */
INFER__SPAN_READER(tq1_0) {
    const uint64_t ones = ~(uint64_t)0, tail = infer__load_u32(blocks + 48) * (uint64_t)0x100000001;
    const infer__bytes all = infer__splat_byte(-1), high = infer__v8_from_quarters(0, 0, ones, ones);
    codes[0] = infer__v8_load_ints(blocks);
    INFER__EACH (i, 4) codes[i + 1] = infer__triple_where(codes[i], all);
    codes[5] = infer__triple_where(infer__v8_load_twice(blocks + 32), high);
    INFER__EACH (i, 2) codes[6 + i] = infer__triple_where(infer__triple_where(codes[5 + i], all), all);
    infer__bytes last = infer__triple_where(infer__v8_from_quarters(0, 0, tail, tail),
                                            infer__v8_from_quarters(0, 0, ones << 32, ones << 32));
    INFER__EACH (i, 2) last = infer__triple_where(last, infer__v8_from_quarters(0, 0, 0, ones));
    codes[7] = infer__v8_or(infer__v8_and(codes[7], infer__v8_xor(high, all)), last);
    INFER__EACH (i, 8) {
        const infer__bytes centred = infer__v8_xor(codes[i], infer__splat_byte(0x80));
        const infer__bytes is_one = infer__v8_greater_bytes(centred, infer__splat_byte(85 - 128));
        const infer__bytes is_two = infer__v8_greater_bytes(centred, infer__splat_byte(170 - 128));
        codes[i] = infer__v8_sub_bytes(infer__v8_and(is_one, infer__splat_byte(1)), is_two);
    }
    factors[0] = infer__v8_splat_f16(blocks + 52);
    factors[1] = infer__v8_times(factors[0], -1);
}

INFER__SPAN_READER(q1_0) {
    const uint64_t first = infer__load_u16(blocks) * (uint64_t)0x1000100010001,
                   second = infer__load_u16(blocks + 18) * (uint64_t)0x1000100010001;
    const uint64_t halves[2] = {first, second};
    factors[1] = infer__v8_times(infer__v8_load_f16((const uint8_t *)halves), -1);
    factors[0] = infer__v8_times(factors[1], -2);
    INFER__EACH (i, 8) codes[i] = infer__take_bits(infer__word_to_masks(blocks + i / 4 * 18 + 2 + i % 4 * 4), 0, 1, 0);
}

INFER__SPAN_READER(nvfp4) {
    const uint64_t low = 0x0706050403020100, high = 0x0f0e0d0c0b0a0908;
    INFER__EACH (i, 8) {
        const infer__bytes twice = infer__v8_look_up(infer__v8_load_twice(blocks + i / 2 * 36 + 4 + i % 2 * 16),
                                                     infer__v8_from_quarters(low, low, high, high));
        const infer__bytes shifted =
            infer__v8_shift_each(twice, infer__v8_from_quarters(0, 0x400000004, 0, 0x400000004));
        codes[i] = infer__v8_look_up(infer__raised_fp4_levels(), infer__take_bits(shifted, 0, 4, 0));
    }
    INFER__EACH (i, 2) {
        const uint64_t bytes = infer__load_u32(blocks + 72 * i) | (uint64_t)infer__load_u32(blocks + 72 * i + 36) << 32;
        const infer__bytes stored = infer__v8_load_u8((const uint8_t *)&bytes);
        const infer__bytes bits =
            infer__take_bits(infer__v8_xor(stored, infer__v8_equal_bytes(stored, infer__splat_byte(0x7f))), 0, 7, 0);
        /* As a normal number it is 256 times too great. A denormal is twice that, less the leading one. */
        const infer__v8_floats normal =
            infer__v8_from_bits(infer__v8_or(infer__v8_shift(bits, -20), infer__v8_splat_int(1u << 30)));
        factors[i] = infer__v8_times(
            infer__v8_lesser(normal, infer__v8_fma(normal, infer__v8_splat(2), infer__v8_splat(-4))), 1.0f / 512);
        factors[2 + i] = infer__v8_times(factors[i], -12);
    }
}
