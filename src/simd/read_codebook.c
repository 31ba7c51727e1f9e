/* The same for the types whose codes come from a grid; formats/unpack_codebook.c describes them. Points are looked up
 * one by one, and turned into codes a vector at a time. */

/* Four points of eight 2-bit coordinates. A byte's coordinate is masked where it lies in its nibble, so the table has
 * each level at its index and at four times that. */
INFER__V8 infer__bytes infer__two_bit_points(const uint16_t *points, const int8_t *levels, int offset) {
    const uint64_t first = (uint8_t)(levels[0] + offset), second = (uint8_t)(levels[1] + offset),
                   third = (uint8_t)(levels[2] + offset);
    const uint64_t table = first | second << 8 | third << 16 | second << 32, order = 0x0909010108080000,
                   next = 0x0202020202020202;
    uint64_t bytes;
    memcpy(&bytes, points, sizeof bytes);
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

/* Eight points of four 3-bit coordinates, a word each. */
INFER__V8 infer__bytes infer__three_bit_points(const uint32_t *points, const int8_t *levels) {
    uint64_t table;
    memcpy(&table, levels, sizeof table);
    return infer__v8_look_up(infer__v8_from_quarters(table, 0, table, 0),
                             infer__fields_to_bytes(infer__v8_load_ints(points), 3));
}

/* Gives each byte of seven signs its eighth. */
INFER__V8 infer__bytes infer__add_parity(infer__bytes signs) {
    const uint64_t low = 0x8000008000808000, high = 0x0080800080000080;
    const infer__bytes folded = infer__take_bits(infer__v8_xor(signs, infer__v8_shift(signs, 4)), 0, 4, 0);
    return infer__v8_or(signs, infer__v8_look_up(infer__v8_from_quarters(low, high, low, high), folded));
}

INFER__V8 infer__bytes infer__negate_where(infer__bytes codes, infer__bytes masks) {
    return infer__v8_sub_bytes(infer__v8_xor(codes, masks), masks);
}

INFER__V8 infer__v8_floats infer__odd_scales(infer__bytes codes, const uint8_t *unit, float factor) {
    const infer__v8_floats odd =
        infer__v8_fma(infer__v8_to_floats(codes), infer__v8_splat(2 * factor), infer__v8_splat(factor));
    return infer__v8_mul(odd, infer__v8_splat_f16(unit));
}

/* Eight words of four times seven signs below a scale. */
INFER__V8 infer__v8_floats infer__read_signs(const uint8_t *block, infer__bytes words, float factor, uint8_t *signs) {
    infer__v8_store_ints(signs, infer__add_parity(infer__fields_to_bytes(words, 7)));
    return infer__odd_scales(infer__v8_shift(words, 28), block, factor);
}

INFER__SPAN_READER(iq2_xxs) {
    uint16_t points[32];
    uint32_t words[8];
    uint8_t signs[32];
    INFER__EACH(run, 8) {
        INFER__EACH(i, 4) points[4 * run + i] = infer__iq2_xxs_grid[blocks[2 + 8 * run + i]];
        words[run] = infer__load_u32(blocks + 6 + 8 * run);
    }
    INFER__FORGET_MEMORY();
    factors[0] = infer__read_signs(blocks, infer__v8_load_ints(words), 0.125f, signs);
    INFER__EACH(i, 8)
    codes[i] = infer__negate_where(infer__two_bit_points(points + 4 * i, infer__iq2_xxs_levels, 0),
                                   infer__word_to_masks(signs + 4 * i));
}

INFER__SPAN_READER(iq2_xs) {
    uint16_t points[32];
    uint8_t signs[64];
    INFER__EACH(i, 32) points[i] = infer__iq2_xs_grid[infer__load_u16(blocks + 2 + 2 * i) & 511];
    INFER__EACH(i, 2) {
        factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 66 + 4 * i), 4), blocks, 0.125f);
        infer__v8_store_ints(signs + 32 * i,
                             infer__add_parity(infer__take_bits(infer__v8_load_ints(blocks + 2 + 32 * i), 1, 7, 0)));
    }
    INFER__EACH(i, 8) {
        const infer__bytes masks =
            infer__bits_to_masks(infer__v8_load_twice(signs + i / 2 * 16), i % 2 ? 0x0f0d0b09 : 0x07050301);
        codes[i] = infer__negate_where(infer__two_bit_points(points + 4 * i, infer__iq2_xs_levels, 0), masks);
    }
}

/* Indices whose low bytes are at `low`, and whose high parts are `bits`-bit fields of a word. */
INFER__V8 void infer__join_indices(uint32_t *indices, const uint8_t *low, uint32_t high, uint64_t bits) {
    infer__v8_store_ints(indices, infer__v8_or(infer__v8_load_u8(low), infer__v8_shift(infer__fields(high, bits), -8)));
    INFER__FORGET_MEMORY();
}

INFER__SPAN_READER(iq2_s) {
    uint32_t indices[32];
    uint16_t points[32];
    INFER__EACH(i, 4) infer__join_indices(indices + 8 * i, blocks + 2 + 8 * i, infer__load_u16(blocks + 66 + 2 * i), 2);
    INFER__EACH(i, 32) points[i] = infer__iq2_s_grid[indices[i]];
    INFER__EACH(i, 2)
    factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 74 + 4 * i), 4), blocks, 0.125f);
    INFER__EACH(i, 8)
    codes[i] = infer__negate_where(infer__two_bit_points(points + 4 * i, infer__iq2_s_levels, 0),
                                   infer__word_to_masks(blocks + 34 + 4 * i));
}

INFER__SPAN_READER(iq3_xxs) {
    uint32_t points[64];
    uint8_t signs[32];
    for (size_t run = 0; run < 64; run += 16)
        INFER__EACH(i, 16) points[run + i] = infer__iq3_xxs_grid[blocks[2 + run + i]];
    factors[0] = infer__read_signs(blocks, infer__v8_load_ints(blocks + 66), 0.25f, signs);
    INFER__EACH(i, 8)
    codes[i] = infer__negate_where(infer__three_bit_points(points + 8 * i, infer__iq3_xxs_levels),
                                   infer__word_to_masks(signs + 4 * i));
}

INFER__SPAN_READER(iq3_s) {
    uint32_t points[64];
    INFER__EACH(i, 8) infer__join_indices(points + 8 * i, blocks + 2 + 8 * i, blocks[66 + i], 1);
    for (size_t run = 0; run < 64; run += 16) INFER__EACH(i, 16) points[run + i] = infer__iq3_s_grid[points[run + i]];
    factors[0] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 106), 4), blocks, 1);
    INFER__EACH(i, 8)
    codes[i] = infer__negate_where(infer__three_bit_points(points + 8 * i, infer__iq3_s_levels),
                                   infer__word_to_masks(blocks + 74 + 4 * i));
}

/* The move up or down by an eighth goes into the offsets. */
INFER__SPAN_READER(iq1_s) {
    uint32_t indices[32];
    uint16_t points[32];
    INFER__EACH(i, 4) {
        const uint32_t words = infer__load_u32(blocks + 34 + 4 * i);
        infer__join_indices(indices + 8 * i, blocks + 2 + 8 * i, (words & 0xfff) | words >> 16 << 12, 3);
    }
    INFER__EACH(i, 32) points[i] = infer__iq1_s_grid[indices[i]];
    const infer__bytes words = infer__v8_shift(infer__v8_load_u16(blocks + 34), 12);
    factors[0] = infer__odd_scales(infer__take_bits(words, 0, 3, 0), blocks, 1);
    const infer__v8_floats moves = infer__v8_fma(infer__v8_to_floats(infer__v8_shift(words, 3)),
                                                 infer__v8_splat(-0.25f), infer__v8_splat(-0.875f));
    factors[1] = infer__v8_mul(factors[0], moves);
    INFER__EACH(i, 8) codes[i] = infer__two_bit_points(points + 4 * i, infer__iq1_s_levels, 1);
}

INFER__SPAN_READER(iq1_m) {
    static const int8_t eighths[3] = {-8, 0, 8};
    const uint64_t ones = 0x0101010101010101;
    const infer__bytes down_bits = infer__v8_from_quarters(8 * ones, 128 * ones, 8 * ones, 128 * ones);
    uint32_t indices[32], half = 0;
    uint16_t points[32];
    INFER__EACH(i, 4) {
        infer__join_indices(indices + 8 * i, blocks + 8 * i, infer__load_u32(blocks + 32 + 4 * i) & 0x77777777, 4);
        half |= (uint32_t)(blocks[49 + 2 * i] >> 4) << (4 * i);
    }
    INFER__EACH(i, 32) points[i] = infer__iq1_s_grid[indices[i]];
    INFER__EACH(i, 2) {
        const uint32_t words = infer__load_u32(blocks + 48 + 4 * i);
        factors[i] =
            infer__odd_scales(infer__fields((words & 0xfff) | words >> 16 << 12, 3), (const uint8_t *)&half, 0.125f);
    }
    INFER__EACH(i, 8) {
        const infer__bytes which =
            infer__v8_from_quarters(2 * i * ones, 2 * i * ones, (2 * i + 1) * ones, (2 * i + 1) * ones);
        const infer__bytes flags =
            infer__v8_and(infer__v8_look_up(infer__v8_load_twice(blocks + 32), which), down_bits);
        const infer__bytes moves = infer__v8_or(infer__v8_equal_bytes(flags, down_bits), infer__splat_byte(1));
        codes[i] = infer__v8_add_bytes(infer__two_bit_points(points + 4 * i, eighths, 0), moves);
    }
}
