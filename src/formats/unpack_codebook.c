/* Unpacks one block, as unpack.c does, of the types whose codes come from a table in codebooks.h. */

/* `width` bytes whose low halves choose the first `width` codes. */
static void infer__unpack_levels(const uint8_t *__restrict bytes, size_t width, const int8_t *levels,
                                 int8_t *__restrict codes) {
    for (size_t i = 0; i < width; i++) {
        codes[i] = levels[bytes[i] & 15];
        codes[i + width] = levels[bytes[i] >> 4];
    }
}

/* An f16 scale and 32 nibbles. */
INFER__UNPACKER(iq4_nl) {
    infer__fill_groups(scales, 2, infer__load_half(block));
    infer__unpack_levels(block + 2, 16, infer__iq4_levels, codes);
}

/* An f16 unit; a 6-bit scale for each 32 weights, as 2 bytes of high pairs and 4 of low nibbles; the nibbles. */
INFER__UNPACKER(iq4_xs) {
    const float unit = infer__load_half(block);
    for (size_t run = 0; run < 8; run++) {
        const int scale = infer__bit_field(block + 4, run, 4) | infer__bit_field(block + 2, run, 2) << 4;
        infer__fill_groups(scales + 2 * run, 2, unit * (float)(scale - 32));
        infer__unpack_levels(block + 8 + 16 * run, 16, infer__iq4_levels, codes + 32 * run);
    }
}

/* A power of two, and 32 nibbles. The levels are twice the 4-bit floats' values, so the scale is halved. */
INFER__UNPACKER(mxfp4) {
    const uint32_t exponent = block[0];
    infer__fill_groups(scales, 2, infer__float_from_bits(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23));
    infer__unpack_levels(block + 1, 16, infer__fp4_levels, codes);
}

/* Four unsigned 8-bit floats (E4M3, whose NaN counts as 0), then 16 nibbles for each. */
INFER__UNPACKER(nvfp4) {
    for (size_t group = 0; group < 4; group++) {
        const int bits = block[group] == 0x7f ? 0 : block[group] & 0x7f;
        scales[group] = infer__half_to_float((uint16_t)(bits << 7)) * 128; /* an f16's bias is 8 more */
        infer__unpack_levels(block + 4 + 8 * group, 8, infer__fp4_levels, codes + 16 * group);
    }
}

/* Eight coordinates of `bits` bits, each negated if its bit of `signs` is set. */
static void infer__unpack_point(uint32_t point, int bits, const int8_t *levels, uint32_t signs, int8_t *codes) {
    for (int i = 0; i < 8; i++) {
        const int negate = -(int)(signs >> i & 1);
        codes[i] = (int8_t)((levels[point >> (bits * i) & ((1u << bits) - 1)] ^ negate) - negate);
    }
}

/* Seven signs are stored, and the eighth makes the count of negative weights even. */
static inline uint32_t infer__complete_signs(uint32_t stored) {
    const uint32_t signs = stored & 127, parity = 0x6996u >> ((signs ^ signs >> 4) & 15) & 1;
    return signs | parity << 7;
}

/* The scales of the IQ1 to IQ3 types are odd multiples of a unit. */
static inline float infer__odd_scale(float unit, uint32_t code) {
    return unit * (float)(2 * code + 1);
}

/* An f16; for each 32 weights, four indices and a word of four times 7 signs below a 4-bit scale. */
INFER__UNPACKER(iq2_xxs) {
    const float unit = infer__load_half(block) / 8;
    for (size_t point = 0; point < 32; point++) {
        const uint8_t *run = block + 2 + point / 4 * 8;
        const uint32_t word = infer__load_u32(run + 4);
        scales[point / 2] = infer__odd_scale(unit, word >> 28);
        infer__unpack_point(infer__iq2_xxs_grid[run[point % 4]], 2, infer__iq2_xxs_levels,
                            infer__complete_signs(word >> (point % 4 * 7)), codes + 8 * point);
    }
}

/* An f16; 32 times a 9-bit index below 7 signs; 16 scales of 4 bits. */
INFER__UNPACKER(iq2_xs) {
    const float unit = infer__load_half(block) / 8;
    for (size_t point = 0; point < 32; point++) {
        const uint32_t word = infer__load_u16(block + 2 + 2 * point);
        scales[point / 2] = infer__odd_scale(unit, (uint32_t)infer__bit_field(block + 66, point / 2, 4));
        infer__unpack_point(infer__iq2_xs_grid[word & 511], 2, infer__iq2_xs_levels, infer__complete_signs(word >> 9),
                            codes + 8 * point);
    }
}

/* An f16; the low bytes of 32 indices; 256 signs; the indices' two high bits; 16 scales of 4 bits. */
INFER__UNPACKER(iq2_s) {
    const float unit = infer__load_half(block) / 8;
    for (size_t point = 0; point < 32; point++) {
        const int index = block[2 + point] | infer__bit_field(block + 66, point, 2) << 8;
        scales[point / 2] = infer__odd_scale(unit, (uint32_t)infer__bit_field(block + 74, point / 2, 4));
        infer__unpack_point(infer__iq2_s_grid[index], 2, infer__iq2_s_levels, block[34 + point], codes + 8 * point);
    }
}

/* An f16; 64 indices; for each 32 weights, a word as in IQ2_XXS. */
INFER__UNPACKER(iq3_xxs) {
    const float unit = infer__load_half(block) / 4;
    for (size_t pair = 0; pair < 32; pair++) {
        const uint8_t *indices = block + 2 + 2 * pair;
        const uint32_t word = infer__load_u32(block + 66 + pair / 4 * 4);
        scales[pair / 2] = infer__odd_scale(unit, word >> 28);
        infer__unpack_point(infer__iq3_xxs_grid[indices[0]] | (uint32_t)infer__iq3_xxs_grid[indices[1]] << 12, 3,
                            infer__iq3_xxs_levels, infer__complete_signs(word >> (pair % 4 * 7)), codes + 8 * pair);
    }
}

/* An f16; the low bytes of 64 indices; their ninth bits; 256 signs; 8 scales of 4 bits. */
INFER__UNPACKER(iq3_s) {
    const float unit = infer__load_half(block);
    for (size_t pair = 0; pair < 32; pair++) {
        const int high = infer__bit_field(block + 66, pair, 2);
        const int first = block[2 + 2 * pair] | (high & 1) << 8, second = block[3 + 2 * pair] | (high & 2) << 7;
        scales[pair / 2] = infer__odd_scale(unit, (uint32_t)infer__bit_field(block + 106, pair / 4, 4));
        infer__unpack_point(infer__iq3_s_grid[first] | (uint32_t)infer__iq3_s_grid[second] << 12, 3,
                            infer__iq3_s_levels, block[74 + pair], codes + 8 * pair);
    }
}

/* An IQ1 weight is -1, 0 or 1, moved up or down by an eighth. The codes count eighths. */
static void infer__unpack_iq1_point(uint32_t index, uint32_t moves_down, int8_t *codes) {
    const int point = infer__iq1_s_grid[index], eighth = moves_down ? -1 : 1;
    for (int i = 0; i < 8; i++) codes[i] = (int8_t)(8 * infer__iq1_s_levels[point >> (2 * i) & 3] + eighth);
}

/* An f16; the low bytes of 32 indices; for each 32 weights, four times 3 high bits, a 3-bit scale and the direction. */
INFER__UNPACKER(iq1_s) {
    const float unit = infer__load_half(block) / 8;
    for (size_t point = 0; point < 32; point++) {
        const uint32_t word = infer__load_u16(block + 34 + point / 4 * 2);
        scales[point / 2] = infer__odd_scale(unit, word >> 12 & 7);
        infer__unpack_iq1_point(block[2 + point] | (word >> (point % 4 * 3) & 7) << 8, word >> 15, codes + 8 * point);
    }
}

/* The low bytes of 32 indices; for each, 3 high bits and the direction; four 16-bit words, each of four 3-bit scales
 * below a quarter of the f16. */
INFER__UNPACKER(iq1_m) {
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++) half |= (uint32_t)(block[49 + 2 * i] >> 4) << (4 * i);
    const float unit = infer__half_to_float((uint16_t)half) / 8;
    for (size_t point = 0; point < 32; point++) {
        const uint32_t word = infer__load_u16(block + 48 + point / 8 * 2);
        const uint32_t high = (uint32_t)infer__bit_field(block + 32, point, 4);
        scales[point / 2] = infer__odd_scale(unit, word >> (point / 2 % 4 * 3) & 7);
        infer__unpack_iq1_point(block[point] | (high & 7) << 8, high >> 3, codes + 8 * point);
    }
}
