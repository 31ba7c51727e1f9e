/* Reads 256 weights into vectors, for the types whose codes are stored one by one. formats/unpack.c describes the
 * layouts. */

typedef infer__v8_ints infer__bytes;

/* Some types need their `grid` of points as bytes. Some give magnitudes as their codes, and their `signs`. A run is 32
 * weights. Codes and factors go where infer__code_place and infer__factor_place say. */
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

/* Shifts the first four lanes right by one count and the rest by another, and masks them. */
INFER__V8 infer__bytes infer__shift_halves(infer__bytes a, uint64_t low, uint64_t high, uint32_t mask) {
    const uint64_t both = 0x100000001;
    const infer__bytes shifts = infer__v8_from_quarters(low * both, low * both, high * both, high * both);
    return infer__v8_and(infer__v8_shift_each(a, shifts), infer__v8_splat_int(mask));
}

/* Vector i of paired groups, from eight runs. */
INFER__V8 infer__bytes infer__paired_run(const infer__bytes *runs, size_t i) {
    return infer__v8_same_halves(runs[i / 2], runs[i / 2 + 4], i % 2);
}

/* The same from runs `stride` bytes apart, each of which is the low halves of 16 bytes and then their high halves. */
INFER__V8 infer__bytes infer__paired_nibbles(const uint8_t *first, size_t stride, size_t i) {
    first += i / 2 * stride;
    return infer__take_bits(infer__v8_load_halves(first, first + 4 * stride), i % 2 * 4, 4, 0);
}

/* The same from 32 bytes that hold a field for each of several runs, and then 32 more. */
INFER__V8 infer__bytes infer__paired_fields(const uint8_t *bytes, size_t i, int bits) {
    bytes += i / 2 * bits / 8 * 32 + i % 2 * 16;
    return infer__take_bits(infer__v8_load_halves(bytes, bytes + 16 * (size_t)bits), i / 2 * bits % 8, bits, 0);
}

#define INFER__EACH_BIT 0x8040201008040201

/* Byte i keeps bit i, where it lies, of the four bytes that `which` names. The last two are of the high half. */
INFER__V8 infer__bytes infer__spread_bits(infer__bytes bytes, uint64_t which) {
    const uint64_t ones = 0x0101010101010101, bits = INFER__EACH_BIT;
    const infer__bytes indices = infer__v8_from_quarters(ones * (which & 255), ones * (which >> 8 & 255),
                                                         ones * (which >> 16 & 255), ones * (which >> 24));
    return infer__v8_and(infer__v8_look_up(bytes, indices), infer__v8_from_quarters(bits, bits, bits, bits));
}

/* Vector i of paired groups, from a word of bits for each run. Those of runs four apart are `apart` bytes apart. */
INFER__V8 infer__bytes infer__paired_bits(const uint8_t *word, size_t apart, size_t i) {
    return infer__spread_bits(infer__v8_load_halves(word, word + apart), i % 2 ? 0x03020302 : 0x01000100);
}

/* Those bits as 0 or `value`. */
INFER__V8 infer__bytes infer__where_set(infer__bytes spread, int value) {
    const uint64_t bits = INFER__EACH_BIT;
    if (value == 1) return infer__v8_lesser_bytes(spread, infer__splat_byte(1));
    return infer__v8_and(infer__v8_equal_bytes(spread, infer__v8_from_quarters(bits, bits, bits, bits)),
                         infer__splat_byte(value));
}

/* Eight of a span's factors, from fields of `bits` bits in a word. */
INFER__V8 infer__bytes infer__fields(uint32_t word, uint64_t bits, size_t groups) {
    const uint64_t step = groups / 8 * bits, first = step << 32, both = 0x100000001;
    const uint64_t third = first + (groups == 8 ? 4 : 1) * bits * both;
    const infer__bytes shifts = infer__v8_from_quarters(first, first + 2 * step * both, third, third + 2 * step * both);
    return infer__v8_and(infer__v8_shift_each(infer__v8_splat_int(word), shifts),
                         infer__v8_splat_int((1u << bits) - 1));
}

/* Eight of 16 groups' factors, from a table of 16 bytes. Bytes 0 to 7 of `which` name each one's, which goes to byte
 * `to` of its lane. */
INFER__V8 infer__bytes infer__bytes_to_lanes(const uint8_t *table, uint64_t which, size_t to) {
    const uint64_t blank = ~((uint64_t)0xff000000ff << 8 * to);
    uint64_t quarters[4];
    INFER__EACH (i, 4)
        quarters[i] = blank | (which >> (i % 2 * 32 + i / 2 * 8) & 0xff) << 8 * to |
                      (which >> (i % 2 * 32 + i / 2 * 8 + 16) & 0xff) << (32 + 8 * to);
    return infer__v8_look_up(infer__v8_load_twice(table),
                             infer__v8_from_quarters(quarters[0], quarters[1], quarters[2], quarters[3]));
}

#define INFER__BYTES_FROM(first) (0x0706050403020100 + (uint64_t)0x0101010101010101 * (first))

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
        codes[i] = infer__paired_nibbles(blocks + size - 16, size, i);
        if (bits == 5)
            codes[i] = infer__v8_or(
                codes[i], infer__where_set(infer__paired_bits(blocks + i / 2 * size + head, 4 * size, i), 16));
    }
}

INFER__SPAN_READER(q4_0) { infer__read_nibble_blocks(blocks, codes, factors, 4, 0); }

INFER__SPAN_READER(q4_1) { infer__read_nibble_blocks(blocks, codes, factors, 4, 1); }

INFER__SPAN_READER(q5_0) { infer__read_nibble_blocks(blocks, codes, factors, 5, 0); }

INFER__SPAN_READER(q5_1) { infer__read_nibble_blocks(blocks, codes, factors, 5, 1); }

INFER__SPAN_READER(q8_0) {
    factors[0] = infer__v8_gather_f16(blocks, 34);
    INFER__EACH (i, 8) {
        const uint8_t *first = blocks + 2 + i / 2 * 34 + i % 2 * 16;
        codes[i] = infer__v8_load_halves(first, first + (size_t)4 * 34);
    }
}

INFER__SPAN_READER(iq4_nl) {
    factors[0] = infer__v8_gather_f16(blocks, 18);
    INFER__EACH (i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__paired_nibbles(blocks + 2, 18, i));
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
    INFER__EACH (i, 8)
        codes[i] = infer__v8_look_up(infer__raised_fp4_levels(), infer__paired_nibbles(blocks + 1, 17, i));
}

/* ---- Blocks of 256 ---- */

INFER__SPAN_READER(q2_k) {
    const infer__v8_floats offset_unit = infer__v8_times(infer__v8_splat_f16(blocks + 82), -1);
    INFER__EACH (i, 2) {
        const infer__bytes both = infer__bytes_to_lanes(blocks, INFER__BYTES_FROM(8 * i), 0);
        factors[i] =
            infer__v8_mul(infer__v8_to_floats(infer__take_bits(both, 0, 4, 0)), infer__v8_splat_f16(blocks + 80));
        factors[2 + i] = infer__v8_mul(infer__v8_to_floats(infer__v8_shift(both, 4)), offset_unit);
    }
    INFER__EACH (i, 8) codes[i] = infer__run_of_bits(blocks + 16, i, 2, 0);
}

INFER__SPAN_READER(q3_k) {
    const infer__bytes low = infer__bytes_to_lanes(blocks + 94, INFER__BYTES_FROM(2), 0);
    const infer__bytes high =
        infer__v8_shift_each(infer__v8_shift(infer__bytes_to_lanes(blocks + 94, 0x0d0c0b0a0d0c0b0a, 0), -4),
                             infer__v8_from_quarters(0, 0x200000002, 0, 0x200000002));
    INFER__EACH (i, 2) {
        const infer__bytes scales =
            infer__v8_or(infer__take_bits(low, 4 * i, 4, 0),
                         infer__v8_and(infer__v8_shift(high, 4 * (int)i), infer__v8_splat_int(48)));
        factors[i] = infer__v8_mul(infer__v8_sub(infer__v8_to_floats(scales), infer__v8_splat(32)),
                                   infer__v8_splat_f16(blocks + 108));
        factors[2 + i] = infer__v8_times(factors[i], -4);
    }
    INFER__EACH (i, 8)
        codes[i] = infer__v8_or(infer__run_of_bits(blocks + 32, i, 2, 0), infer__run_of_bits(blocks, i, 1, 2));
}

/* The 6-bit scales and minimums of Q4_K and Q5_K, in the processor's plain registers. */
INFER__V8 void infer__read_run_factors(const uint8_t *block, infer__v8_floats *factors) {
    const uint64_t both = 0x100000001, last = infer__load_u32(block + 12);
    const uint64_t first = infer__load_u64(block + 4);
    const uint64_t low = first & 0x3f3f3f3f * both;
    const uint64_t high = ((last | last << 28) & 0x0f0f0f0f * both) | (first >> 2 & 0x30303030 * both);
    const uint64_t bytes[2] = {(uint32_t)low | high << 32, low >> 32 | high >> 32 << 32};
    INFER__EACH (i, 2) factors[i] = infer__v8_mul(infer__v8_load_i8(&bytes[i]), infer__v8_splat_f16(block + 2 * i));
    factors[1] = infer__v8_times(factors[1], -1);
}

INFER__SPAN_READER(q4_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH (i, 8) codes[i] = infer__paired_fields(blocks + 16, i, 4);
}

INFER__SPAN_READER(q5_k) {
    infer__read_run_factors(blocks, factors);
    INFER__EACH (i, 8) {
        /* Bit i of a byte is run i's. */
        const infer__bytes high = infer__shift_halves(infer__v8_load_twice(blocks + 16 + i % 2 * 16), 0, 4, 0x0f0f0f0f);
        codes[i] = infer__v8_or(infer__paired_fields(blocks + 48, i, 4), infer__take_bits(high, i / 2, 1, 4));
    }
}

INFER__SPAN_READER(q6_k) {
    INFER__EACH (i, 2) {
        const infer__bytes scales =
            infer__bytes_to_lanes(blocks + 192, INFER__BYTES_FROM(8 * i), 3); /* for their signs */
        factors[i] = infer__v8_mul(infer__v8_to_floats(scales),
                                   infer__v8_times(infer__v8_splat_f16(blocks + 208), 1.0f / (1 << 24)));
        factors[2 + i] = infer__v8_times(factors[i], -32);
    }
    INFER__EACH (i, 8) {
        const infer__bytes low =
            infer__take_bits(infer__v8_load_ints(blocks + i / 4 * 64 + i % 2 * 32), i / 2 % 2 * 4, 4, 0);
        codes[i] = infer__v8_or(low, infer__run_of_bits(blocks + 128, i, 2, 4));
    }
}

INFER__SPAN_READER(iq4_xs) {
    const infer__bytes high = infer__v8_shift(infer__fields(infer__load_u16(blocks + 2), 2, 8), -4);
    const infer__v8_floats scales =
        infer__v8_to_floats(infer__v8_or(infer__fields(infer__load_u32(blocks + 4), 4, 8), high));
    factors[0] = infer__v8_mul(infer__v8_sub(scales, infer__v8_splat(32)), infer__v8_splat_f16(blocks));
    INFER__EACH (i, 8) {
        codes[i] = infer__v8_look_up(infer__v8_load_twice(infer__iq4_levels), infer__paired_nibbles(blocks + 8, 16, i));
    }
}

INFER__SPAN_READER(tq2_0) {
    factors[0] = infer__v8_splat_f16(blocks + 64);
    factors[1] = infer__v8_times(factors[0], -1);
    INFER__EACH (i, 8) codes[i] = infer__paired_fields(blocks, i, 2);
}

INFER__V8 infer__bytes infer__triple_where(infer__bytes bytes, infer__bytes mask) {
    return infer__v8_add_bytes(bytes, infer__v8_and(infer__v8_add_bytes(bytes, bytes), mask));
}

/* Tripling a fraction brings its next digit to the front. The last 20 bytes fill three runs between them. */
INFER__SPAN_READER(tq1_0) {
    const uint64_t ones = ~(uint64_t)0, tail = infer__load_u32(blocks + 48) * (uint64_t)0x100000001;
    const infer__bytes all = infer__splat_byte(-1), high = infer__v8_from_quarters(0, 0, ones, ones);
    const infer__bytes centre = infer__splat_byte(0x80); /* which tripling keeps */
    infer__bytes runs[8];
    runs[0] = infer__v8_xor(infer__v8_load_ints(blocks), centre);
    INFER__EACH (i, 4) runs[i + 1] = infer__triple_where(runs[i], all);
    runs[5] = infer__triple_where(infer__v8_xor(infer__v8_load_twice(blocks + 32), centre), high);
    INFER__EACH (i, 2) runs[6 + i] = infer__triple_where(infer__triple_where(runs[5 + i], all), all);
    infer__bytes last = infer__triple_where(infer__v8_xor(infer__v8_from_quarters(tail, tail, tail, tail), centre),
                                            infer__v8_from_quarters(0, 0, ones << 32, ones << 32));
    INFER__EACH (i, 2) last = infer__triple_where(last, infer__v8_from_quarters(0, 0, 0, ones));
    INFER__EACH (i, 8) {
        const infer__bytes fractions = i == 7 ? infer__v8_same_halves(runs[3], last, 1) : infer__paired_run(runs, i);
        const infer__bytes below_one = infer__v8_greater_bytes(infer__splat_byte(86 - 128), fractions);
        const infer__bytes below_two = infer__v8_greater_bytes(infer__splat_byte(171 - 128), fractions);
        codes[i] = infer__v8_add_bytes(infer__v8_add_bytes(below_one, below_two), infer__splat_byte(2));
    }
    factors[0] = infer__v8_splat_f16(blocks + 52);
    factors[1] = infer__v8_times(factors[0], -1);
}

INFER__SPAN_READER(q1_0) {
    factors[1] = infer__v8_times(infer__v8_join(infer__v8_splat_f16(blocks), infer__v8_splat_f16(blocks + 18)), -1);
    factors[0] = infer__v8_times(factors[1], -2);
    INFER__EACH (i, 8)
        codes[i] = infer__where_set(
            infer__spread_bits(infer__v8_load_halves(blocks + 2, blocks + 20), 0x01000100 + 0x02020202 * i), 1);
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
        const infer__bytes first = infer__bytes_to_lanes(blocks + 72 * i, 0xffffffff03020100, 0);
        const infer__bytes stored =
            infer__v8_or(first, infer__bytes_to_lanes(blocks + 72 * i + 36, 0x03020100ffffffff, 0));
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
