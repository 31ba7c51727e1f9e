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

/* Eight points of four 3-bit coordinates. */
INFER__V8 infer__bytes infer__three_bit_points(const uint16_t *points, const int8_t *levels) {
    uint64_t table;
    memcpy(&table, levels, sizeof table);
    return infer__v8_look_up(infer__v8_from_quarters(table, 0, table, 0),
                             infer__fields_to_bytes(infer__v8_load_u16((const uint8_t *)points), 3));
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
    uint8_t bits[32];
    infer__v8_store_ints(bits, infer__add_parity(infer__fields_to_bytes(words, 7)));
    INFER__FORGET_MEMORY();
    INFER__EACH (i, 8) signs[i] = infer__word_to_masks(bits + 4 * i);
    return infer__odd_scales(infer__v8_shift(words, 28), block, factor);
}

/* Eight indices whose low bytes are at `low`, and whose high parts are `bits`-bit fields of a word. */
INFER__V8 void infer__join_indices(uint32_t *indices, const uint8_t *low, uint32_t high, uint64_t bits) {
    infer__v8_store_ints(indices, infer__v8_or(infer__v8_load_u8(low), infer__v8_shift(infer__fields(high, bits), -8)));
}

/* One by one: a compiler that gathers them into a vector is slower. */
#define INFER__FIND_POINTS(count, point) \
    INFER__FORGET_MEMORY(); \
    for (size_t first = 0; first < (count); first += 16) { \
        INFER__EACH (k, 16) { \
            const size_t i = first + k; \
            ((volatile uint16_t *)points)[i] = (point); \
        } \
    }

/* The words of signs follow the points. */
INFER__POINT_FINDER(iq2_xxs) {
    INFER__FIND_POINTS(32, infer__iq2_xxs_grid[blocks[2 + 2 * first + k / 4 * 8 + k % 4]])
    INFER__EACH (run, 8) memcpy(points + 32 + 2 * run, blocks + 6 + 8 * run, 4);
}

INFER__SPAN_READER(iq2_xxs) {
    factors[0] = infer__read_signs(blocks, infer__v8_load_ints(points + 32), 0.125f, signs);
    INFER__EACH (i, 8) codes[i] = infer__two_bit_points(points + 4 * i, infer__iq2_xxs_levels, 0);
}

INFER__POINT_FINDER(iq2_xs) {
    INFER__FIND_POINTS(32, infer__iq2_xs_grid[infer__load_u16(blocks + 2 + 2 * i) & 511])
    INFER__EACH (i, 2) {
        const infer__bytes signs = infer__take_bits(infer__v8_load_ints(blocks + 2 + 32 * i), 1, 7, 0);
        infer__v8_store_ints(points + 32 + 16 * i, infer__add_parity(signs));
    }
}

INFER__SPAN_READER(iq2_xs) {
    INFER__EACH (i, 2)
        factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 66 + 4 * i), 4), blocks, 0.125f);
    INFER__EACH (i, 8) {
        signs[i] = infer__bits_to_masks(infer__v8_load_twice(points + 32 + i / 2 * 8), i % 2 ? 0x0f0d0b09 : 0x07050301);
        codes[i] = infer__two_bit_points(points + 4 * i, infer__iq2_xs_levels, 0);
    }
}

INFER__POINT_FINDER(iq2_s) {
    uint32_t indices[32];
    INFER__EACH (i, 4)
        infer__join_indices(indices + 8 * i, blocks + 2 + 8 * i, infer__load_u16(blocks + 66 + 2 * i), 2);
    INFER__FIND_POINTS(32, infer__iq2_s_grid[indices[i]])
}

INFER__SPAN_READER(iq2_s) {
    INFER__EACH (i, 2)
        factors[i] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 74 + 4 * i), 4), blocks, 0.125f);
    INFER__EACH (i, 8) {
        signs[i] = infer__word_to_masks(blocks + 34 + 4 * i);
        codes[i] = infer__two_bit_points(points + 4 * i, infer__iq2_s_levels, 0);
    }
}

INFER__POINT_FINDER(iq3_xxs){INFER__FIND_POINTS(64, infer__iq3_xxs_grid[blocks[2 + i]])}

INFER__SPAN_READER(iq3_xxs) {
    factors[0] = infer__read_signs(blocks, infer__v8_load_ints(blocks + 66), 0.25f, signs);
    INFER__EACH (i, 8) codes[i] = infer__three_bit_points(points + 8 * i, infer__iq3_xxs_levels);
}

INFER__POINT_FINDER(iq3_s) {
    uint32_t indices[64];
    INFER__EACH (i, 8) infer__join_indices(indices + 8 * i, blocks + 2 + 8 * i, blocks[66 + i], 1);
    INFER__FIND_POINTS(64, infer__iq3_s_grid[indices[i]])
}

INFER__SPAN_READER(iq3_s) {
    factors[0] = infer__odd_scales(infer__fields(infer__load_u32(blocks + 106), 4), blocks, 1);
    INFER__EACH (i, 8) {
        signs[i] = infer__word_to_masks(blocks + 74 + 4 * i);
        codes[i] = infer__three_bit_points(points + 8 * i, infer__iq3_s_levels);
    }
}

/* The low 12 bits of two 16-bit words, side by side. */
INFER__V8 uint32_t infer__load_twelves(const uint8_t *words) {
    return (infer__load_u16(words) & 0xfffu) | (uint32_t)infer__load_u16(words + 2) << 12;
}

INFER__POINT_FINDER(iq1_s) {
    uint32_t indices[32];
    INFER__EACH (i, 4)
        infer__join_indices(indices + 8 * i, blocks + 2 + 8 * i, infer__load_twelves(blocks + 34 + 4 * i), 3);
    INFER__FIND_POINTS(32, infer__iq1_s_grid[indices[i]])
}

/* The move up or down by an eighth goes into the offsets. */
INFER__SPAN_READER(iq1_s) {
    const infer__bytes words = infer__v8_shift(infer__v8_load_u16(blocks + 34), 12);
    const infer__v8_floats downs = infer__v8_to_floats(infer__v8_shift(words, 3));
    factors[0] = infer__odd_scales(infer__take_bits(words, 0, 3, 0), blocks, 1);
    factors[1] = infer__v8_mul(factors[0], infer__v8_fma(downs, infer__v8_splat(-0.25f), infer__v8_splat(-0.875f)));
    INFER__EACH (i, 8) codes[i] = infer__two_bit_points(points + 4 * i, infer__iq1_s_levels, 1);
}

/* The unit follows the points. */
INFER__POINT_FINDER(iq1_m) {
    uint32_t indices[32], unit = 0;
    INFER__EACH (i, 4) {
        infer__join_indices(indices + 8 * i, blocks + 8 * i, infer__load_u32(blocks + 32 + 4 * i) & 0x77777777, 4);
        unit |= (uint32_t)(blocks[49 + 2 * i] >> 4) << (4 * i);
    }
    INFER__FIND_POINTS(32, infer__iq1_s_grid[indices[i]])
    points[32] = (uint16_t)unit;
}

/* The codes count quarters from nine eighths below zero. */
INFER__SPAN_READER(iq1_m) {
    static const int8_t moved_up[3] = {1, 5, 9};
    const uint64_t ones = 0x0101010101010101;
    const infer__bytes down_bits = infer__v8_from_quarters(8 * ones, 128 * ones, 8 * ones, 128 * ones);
    INFER__EACH (i, 2) {
        factors[i] = infer__odd_scales(infer__fields(infer__load_twelves(blocks + 48 + 4 * i), 3),
                                       (const uint8_t *)(points + 32), 0.25f);
        factors[2 + i] = infer__v8_times(factors[i], -4.5f);
    }
    INFER__EACH (i, 8) {
        const uint64_t first = 2 * i * ones;
        const infer__bytes flags = infer__v8_look_up(infer__v8_load_twice(blocks + 32),
                                                     infer__v8_from_quarters(first, first, first + ones, first + ones));
        const infer__bytes downs = infer__v8_equal_bytes(infer__v8_and(flags, down_bits), down_bits);
        codes[i] = infer__v8_add_bytes(infer__two_bit_points(points + 4 * i, moved_up, 0), downs);
    }
}
