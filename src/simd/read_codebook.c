/* The same for the types whose codes come from a grid; formats/unpack_codebook.c describes them. The header holds the
 * grids packed, and a product starts by expanding its grid to bytes. */

/* Four points of eight 2-bit coordinates. A byte's coordinate is masked where it lies in its nibble, so the table has
 * each level at its index and at four times that. */
INFER__V8 infer__bytes infer__two_bit_points(const uint16_t *points, const int8_t *levels) {
    const uint64_t first = (uint8_t)levels[0], second = (uint8_t)levels[1], third = (uint8_t)levels[2];
    const uint64_t table = first | second << 8 | third << 16 | second << 32, order = 0x0909010108080000,
                   next = 0x0202020202020202;
    const uint64_t bytes = infer__load_u64(points);
    const infer__bytes nibbles = infer__v8_shift_each(infer__v8_from_quarters(bytes, bytes, bytes, bytes),
                                                      infer__v8_from_quarters(0, 0x400000004, 0, 0x400000004));
    const infer__bytes spread =
        infer__v8_look_up(nibbles, infer__v8_from_quarters(order, order + next, order + 2 * next, order + 3 * next));
    return infer__v8_look_up(infer__v8_from_quarters(table, third, table, third),
                             infer__v8_and(spread, infer__v8_splat_int(0x0c030c03)));
}

/* Gives each of a word's four fields of `bits` bits a byte. */
INFER__V8 infer__bytes infer__fields_to_bytes(infer__bytes words, int bits) {
    const uint32_t two = (1u << 2 * bits) - 1, one = ((1u << bits) - 1) * 0x10001;
    words = infer__v8_or(infer__v8_and(words, infer__v8_splat_int(two)),
                         infer__v8_and(infer__v8_shift(words, 2 * bits - 16), infer__v8_splat_int(two << 16)));
    return infer__v8_or(infer__v8_and(words, infer__v8_splat_int(one)),
                        infer__v8_and(infer__v8_shift(words, bits - 8), infer__v8_splat_int(one << 8)));
}

/* Eight points of four 3-bit coordinates. */
INFER__V8 infer__bytes infer__three_bit_points(const uint16_t *points, const int8_t *levels) {
    const uint64_t table = infer__load_u64(levels);
    return infer__v8_look_up(infer__v8_from_quarters(table, 0, table, 0),
                             infer__fields_to_bytes(infer__v8_load_u16((const uint8_t *)points), 3));
}

/* Which of a span's points of `size` bytes is point k of vector i. */
INFER__V8 size_t infer__point_number(size_t size, size_t groups, size_t i, size_t k) {
    const size_t half = 16 / size;
    return groups == 16 ? 2 * half * i + k : (i / 2 + k / half * 4) * 2 * half + i % 2 * half + k % half;
}

/* Fills the codes with points of `size` bytes, whose indices are an expression in their numbers. */
#define INFER__GATHER_POINTS(size, groups, number, index) \
    INFER__EACH (vector, 8) { \
        size_t indices[8]; \
        INFER__EACH (k, 32 / (size)) { \
            const size_t number = infer__point_number(size, groups, vector, k); \
            indices[k] = (index); \
        } \
        codes[vector] = \
            (size) == 4 ? infer__v8_gather_words(grid, indices) : infer__v8_gather_quarters(grid, indices); \
    }

/* Index n of some that have a byte in `low`, and `bits` more bits above it. Each four have theirs in `high`, `apart`
 * bits from one to the next. Eight indices are made together, the even ones in one word and the odd ones in another. */
INFER__V8 size_t infer__wide_index(const uint8_t *low, const uint8_t *high, size_t bits, size_t apart, size_t n) {
    const uint64_t each = 0x0001000100010001;
    const size_t odd = n % 2, four_bits = apart == 3 ? 16 : 4 * apart; /* 12 are padded */
    const uint64_t bytes = infer__load_u64(low + n / 8 * 8);
    const uint32_t eight = infer__load_u32(high + n / 8 * four_bits / 4), half = (1u << four_bits) - 1;
    const uint64_t halves = (eight & half) | (uint64_t)(eight >> four_bits & half) << 32;
    const uint64_t spread = (halves | halves << (16 - 2 * apart)) << (8 - odd * apart);
    uint64_t four = (bytes >> 8 * odd & 255 * each) | (spread & (((uint64_t)256 << bits) - 256) * each);
#if defined(__clang__) && defined(INFER__X86)
    __asm__("" : "+r"(four)); /* or it undoes the packing */
#endif
    return (uint16_t)((uint32_t)(four >> n % 8 / 4 * 32) >> n % 4 / 2 * 16);
}

/* Negative where a bit that infer__spread_bits gave is set, and never 0. */
INFER__V8 infer__bytes infer__to_signs(infer__bytes spread) {
    const uint64_t short_of_sign = 0x01406070787c7e7f;
    return infer__v8_add_bytes(spread,
                               infer__v8_from_quarters(short_of_sign, short_of_sign, short_of_sign, short_of_sign));
}

/* Does nothing for a type that has no grid, or whose grid is there. */
INFER__V8_TARGET static void infer__expand_grid(infer_type type, infer__grid *expanded) {
    static const int8_t iq1_s_levels[3] = {0, 1, 2}, iq1_m_levels[3] = {1, 5, 9};
    static const struct {
        infer_type type;
        const uint16_t *points;
        const int8_t *levels;
        size_t count, size;
    } grids[] = {{INFER_TYPE_IQ1_S, infer__iq1_s_grid, iq1_s_levels, 2048, 8},
                 {INFER_TYPE_IQ1_M, infer__iq1_s_grid, iq1_m_levels, 2048, 8},
                 {INFER_TYPE_IQ2_XXS, infer__iq2_xxs_grid, infer__iq2_xxs_levels, 256, 8},
                 {INFER_TYPE_IQ2_XS, infer__iq2_xs_grid, infer__iq2_xs_levels, 512, 8},
                 {INFER_TYPE_IQ2_S, infer__iq2_s_grid, infer__iq2_s_levels, 1024, 8},
                 {INFER_TYPE_IQ3_XXS, infer__iq3_xxs_grid, infer__iq3_xxs_levels, 256, 4},
                 {INFER_TYPE_IQ3_S, infer__iq3_s_grid, infer__iq3_s_levels, 512, 4}};
    size_t i = 0;
    while (i < INFER__COUNT(grids) && grids[i].type != type) i++;
    if (i == INFER__COUNT(grids) || expanded->type == type) return;
    uint8_t *grid = expanded->points;
    expanded->type = type;
    const uint16_t *points = grids[i].points, *end = points + grids[i].count;
    int8_t levels[8] = {0};
    memcpy(levels, grids[i].levels, grids[i].size == 8 ? 3 : 8);
    for (; grids[i].size == 8 && points < end; points += 4, grid += 32)
        infer__v8_store_ints(grid, infer__two_bit_points(points, levels));
    for (; points < end; points += 8, grid += 32) infer__v8_store_ints(grid, infer__three_bit_points(points, levels));
}

/* Gives each byte of seven signs its eighth. */
INFER__V8 infer__bytes infer__add_parity(infer__bytes signs) {
    const uint64_t low = 0x8000008000808000, high = 0x0080800080000080;
    const infer__bytes folded = infer__take_bits(infer__v8_xor(signs, infer__v8_shift(signs, 4)), 0, 4, 0);
    return infer__v8_or(signs, infer__v8_look_up(infer__v8_from_quarters(low, high, low, high), folded));
}

INFER__V8 infer__v8_floats infer__odd_scales(infer__bytes codes, const uint8_t *unit, float factor) {
    const infer__v8_floats odd =
        infer__v8_fma(infer__v8_to_floats(codes), infer__v8_splat(2 * factor), infer__v8_splat(factor));
    return infer__v8_mul(odd, infer__v8_splat_f16(unit));
}

/* Eight words of four times seven signs below a scale. */
INFER__V8 infer__v8_floats infer__read_signs(const uint8_t *block, infer__bytes words, float factor,
                                             infer__bytes *signs) {
    const infer__bytes bits = infer__add_parity(infer__fields_to_bytes(words, 7));
    INFER__EACH (i, 8) signs[i] = infer__to_signs(infer__spread_bits(bits, 0x01000100 + 0x02020202 * i));
    return infer__odd_scales(infer__v8_shift(words, 28), block, factor);
}

INFER__SPAN_READER(iq2_xxs) {
    uint64_t words[4];
    INFER__EACH (i, 4)
        words[i] = infer__load_u32(blocks + 6 + 16 * i) | (uint64_t)infer__load_u32(blocks + 14 + 16 * i) << 32;
    factors[0] =
        infer__read_signs(blocks, infer__v8_from_quarters(words[0], words[1], words[2], words[3]), 0.125f, signs);
    INFER__GATHER_POINTS(8, 8, n, blocks[2 + n / 4 * 8 + n % 4])
}

INFER__SPAN_READER(iq2_xs) {
    infer__bytes bits[2];
    INFER__EACH (i, 2) {
        factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 66 + 4 * i), 4, 16), blocks, 0.125f);
        bits[i] = infer__add_parity(infer__take_bits(infer__v8_load_ints(blocks + 2 + 32 * i), 1, 7, 0));
    }
    INFER__EACH (i, 8) {
        const infer__bytes two_runs = infer__v8_same_halves(bits[i / 4], bits[i / 4], i / 2 % 2);
        signs[i] = infer__to_signs(infer__spread_bits(two_runs, i % 2 ? 0x0f0d0b09 : 0x07050301));
    }
    uint64_t fours[8];
    INFER__EACH (i, 8) fours[i] = infer__load_u64(blocks + 2 + 8 * i);
    INFER__GATHER_POINTS(8, 16, n, fours[n / 4] >> n % 4 * 16 & 511)
}

INFER__SPAN_READER(iq2_s) {
    INFER__EACH (i, 2)
        factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 74 + 4 * i), 4, 16), blocks, 0.125f);
    INFER__GATHER_POINTS(8, 16, n, infer__wide_index(blocks + 2, blocks + 66, 2, 2, n))
    INFER__EACH (i, 8) {
        signs[i] =
            infer__to_signs(infer__spread_bits(infer__v8_splat_int(infer__load_u32(blocks + 34 + 4 * i)), 0x03020100));
    }
}

INFER__SPAN_READER(iq3_xxs) {
    factors[0] = infer__read_signs(blocks, infer__v8_load_ints(blocks + 66), 0.25f, signs);
    INFER__GATHER_POINTS(4, 8, n, blocks[2 + n])
}

INFER__SPAN_READER(iq3_s) {
    factors[0] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 106), 4, 8), blocks, 1);
    factors[1] = infer__v8_times(factors[0], -15);
    INFER__GATHER_POINTS(4, 8, n, infer__wide_index(blocks + 2, blocks + 66, 1, 1, n))
    INFER__EACH (i, 8) {
        const infer__bytes bits = infer__spread_bits(infer__v8_load_ints(blocks + 74), 0x01000100 + 0x02020202 * i);
        codes[i] = infer__v8_add_bytes(infer__v8_apply_signs(codes[i], infer__to_signs(bits)), infer__splat_byte(15));
    }
}

/* The move up or down by an eighth goes into the offsets. */
INFER__SPAN_READER(iq1_s) {
    const infer__bytes words = infer__v8_shift(infer__v8_load_u16(blocks + 34), 12);
    const infer__v8_floats downs = infer__v8_to_floats(infer__v8_shift(words, 3));
    factors[0] = infer__odd_scales(infer__take_bits(words, 0, 3, 0), blocks, 1);
    factors[1] = infer__v8_mul(factors[0], infer__v8_fma(downs, infer__v8_splat(-0.25f), infer__v8_splat(-0.875f)));
    INFER__GATHER_POINTS(8, 8, n, infer__wide_index(blocks + 2, blocks + 34, 3, 3, n))
}

/* The codes count quarters from nine eighths below zero. */
INFER__SPAN_READER(iq1_m) {
    const uint64_t ones = 0x0101010101010101;
    const infer__bytes nibbles = infer__fields_to_bytes(infer__v8_load_u16(blocks + 32), 4);
    const infer__bytes downs = infer__v8_greater_bytes(nibbles, infer__splat_byte(7));
    const uint64_t to_top_word = 0x0001001001001000; /* a product with this lines up a nibble from each word */
    const uint16_t unit = (uint16_t)((infer__load_u64(blocks + 48) >> 12 & 0x000f000f000f000f) * to_top_word >> 48);
    const infer__bytes shifts = infer__v8_from_quarters(0x600000000, 0x1600000010, 0x900000003, 0x1900000013);
    INFER__EACH (i, 2) {
        const infer__bytes eight = infer__v8_splat_int(infer__load_u32(blocks + 48 + 4 * i));
        const infer__bytes scales = infer__v8_and(infer__v8_shift_each(eight, shifts), infer__v8_splat_int(7));
        factors[i] = infer__odd_scales(scales, (const uint8_t *)&unit, 0.25f);
        factors[2 + i] = infer__v8_times(factors[i], -4.5f);
    }
    INFER__GATHER_POINTS(8, 16, n, infer__wide_index(blocks, blocks + 32, 3, 4, n))
    INFER__EACH (i, 8) {
        const uint64_t first = i % 4 * 4 * ones;
        const infer__bytes points = infer__v8_from_quarters(first, first + ones, first + 2 * ones, first + 3 * ones);
        codes[i] = infer__v8_add_bytes(codes[i], infer__v8_look_up(infer__v8_same_halves(downs, downs, i / 4), points));
    }
}
