// Reads the blocks of a GGUF file's weight types. A block here is always 32 weights, an eighth of a K type's own.

const uint F32 =
    0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30;

uvec2 file_rows;

uint file_byte(uint at) {
    return ConstWords(file_rows).at[at / 4] >> at % 4 * 8 & 0xffu;
}

// `at` is even.
uint file_half(uint at) {
    return ConstWords(file_rows).at[at / 4] >> at % 4 * 8 & 0xffffu;
}

uint file_word(uint at) {
    return file_half(at) | file_half(at + 2) << 16;
}

// Where the file's own block starts, from the start of its row.
uint block_start(uint block) {
    switch (args.type) {
    case F32: return block * 128;
    case Q4_0: return block * 18;
    case Q4_1: return block * 20;
    case Q5_0: return block * 22;
    case Q5_1: return block * 24;
    case Q8_0: return block * 34;
    case Q4_K: return block / 8 * 144;
    case Q5_K: return block / 8 * 176;
    case Q6_K: return block / 8 * 210;
    default: return block * 64;
    }
}

uint file_nibble(uint at, uint which) {
    return file_byte(at) >> 4 * which & 15u;
}

uint file_bit(uint at, uint bit) {
    return file_byte(at + bit / 8) >> bit % 8 & 1u;
}

// Weight `i` of a block as an unsigned integer, or a float's bits. `sub` is the block's place among a K type's eight.
uint file_weight(uint start, uint sub, uint i) {
    switch (args.type) {
    case F32: return file_word(start + 4 * i);
    case Q4_0: return file_nibble(start + 2 + i % 16, i / 16);
    case Q4_1: return file_nibble(start + 4 + i % 16, i / 16);
    case Q5_0: return file_nibble(start + 6 + i % 16, i / 16) | file_bit(start + 2, i) << 4;
    case Q5_1: return file_nibble(start + 8 + i % 16, i / 16) | file_bit(start + 4, i) << 4;
    case Q8_0: return file_byte(start + 2 + i) ^ 0x80u;
    case Q4_K: return file_nibble(start + 16 + sub / 2 * 32 + i, sub % 2);
    case Q5_K: return file_nibble(start + 48 + sub / 2 * 32 + i, sub % 2) | file_bit(start + 16 + i, sub) << 4;
    case Q6_K:
        return file_nibble(start + sub / 4 * 64 + sub % 2 * 32 + i, sub / 2 % 2) |
               (file_byte(start + 128 + sub / 4 * 32 + i) >> sub % 4 * 2 & 3u) << 4;
    default: return file_half(start + 2 * i);
    }
}

// The 6-bit scale and minimum of Q4_K and Q5_K, one in each half of the word.
uint six_bit_pair(uint at, uint sub) {
    const uvec2 first = uvec2(file_byte(at + sub % 4), file_byte(at + 4 + sub % 4));
    const uvec2 pair =
        sub < 4 ? first & 63u : uvec2(file_nibble(at + 4 + sub, 0), file_nibble(at + 4 + sub, 1)) | first >> 6 << 4;
    return pair.x | pair.y << 16;
}

// The block's bits of the scales plane, and of the supers plane.
uvec2 file_scales(uint start, uint sub) {
    switch (args.scaling) {
    case SCALING_HALF: return uvec2(file_half(start), 0);
    case SCALING_HALF_MIN: return uvec2(file_word(start), 0);
    // The file's minimums are subtracted; ours are added.
    case SCALING_SUPER_MIN: return uvec2(six_bit_pair(start + 4, sub), file_word(start) ^ 0x80000000u);
    case SCALING_SUPER_TWO:
        return uvec2((file_byte(start + 192 + 2 * sub) | file_byte(start + 193 + 2 * sub) << 16) ^ 0x800080u,
                     file_half(start + 208) * 0x10001u);
    default: return uvec2(0);
    }
}
