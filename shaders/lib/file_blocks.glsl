// Reads the blocks of a GGUF file's weight types, which src/formats/unpack.c describes. A block here is always 32
// weights: number `sub` of the file's own, which begins at byte `start`.

uvec2 file_rows;
uint start, sub;

uint file_byte(uint offset) {
    const uint at = start + offset;
    return ConstWords(file_rows).at[at / 4] >> at % 4 * 8 & 0xffu;
}

uint file_half(uint offset) {
    return file_byte(offset) | file_byte(offset + 1) << 8;
}

// Where some bits of a block are: the bit, counted from the block's start, and how many.
#define NO_FIELD uvec2(0)

uvec2 field_at(uint offset, uint index, uint bits) {
    return uvec2(offset * 8 + index * bits, bits);
}

// Weight `i` of this block's run, in a K type's 256 fields.
uvec2 field_in_runs(uint offset, uint i, uint bits) {
    return field_at(offset + sub * bits / 8 * 32 + i, sub % (8 / bits), bits);
}

uvec2 nibble_of_block(uint offset, uint i) {
    return field_at(offset + i % 16, i / 16, 4);
}

// Of up to 8 bits.
uint file_field(uvec2 field) {
    if (field.y == 0) return 0;
    const uint shift = field.x % 8;
    const uint bits = file_byte(field.x / 8) | (shift + field.y > 8 ? file_byte(field.x / 8 + 1) << 8 : 0);
    return bits >> shift & (1u << field.y) - 1;
}

uvec2 low_field(uint i) {
    switch (args.type) {
    case Q4_0:
    case IQ4_NL: return nibble_of_block(2, i);
    case Q4_1: return nibble_of_block(4, i);
    case Q5_0: return nibble_of_block(6, i);
    case Q5_1: return nibble_of_block(8, i);
    case MXFP4: return nibble_of_block(1, i);
    case IQ4_XS: return nibble_of_block(8 + 16 * sub, i);
    case NVFP4: return field_at(4 + 16 * sub + i / 16 * 8 + i % 8, i / 8 % 2, 4);
    case Q8_0: return field_at(2, i, 8);
    case Q2_K: return field_in_runs(16, i, 2);
    case Q3_K: return field_in_runs(32, i, 2);
    case Q4_K: return field_in_runs(16, i, 4);
    case Q5_K: return field_in_runs(48, i, 4);
    case Q6_K: return field_at(sub / 4 * 64 + sub % 2 * 32 + i, sub / 2 % 2, 4);
    case TQ2_0: return field_in_runs(0, i, 2);
    default: return NO_FIELD;
    }
}

// Where seven signs are stored, the eighth's place takes a bit of the scale, or the ninth of the point's index.
uvec2 high_field(uint i) {
    const uint point = i / 8, in_word = i % 8 == 7 ? 28 + point : point * 7 + i % 8;
    switch (args.type) {
    case Q5_0: return field_at(2, i, 1);
    case Q5_1: return field_at(4, i, 1);
    case Q3_K: return field_in_runs(0, i, 1);
    case Q5_K: return field_in_runs(16, i, 1);
    case Q6_K: return field_in_runs(128, i, 2);
    case Q1_0: return field_at(2, sub * 32 + i, 1);
    case IQ2_XXS: return field_at(6 + 8 * sub, in_word, 1);
    case IQ3_XXS: return field_at(66 + 4 * sub, in_word, 1);
    case IQ2_XS: return field_at(3 + 8 * sub + 2 * point, (i + 1) % 8, 1);
    case IQ2_S: return field_at(34, sub * 32 + i, 1);
    case IQ3_S: return field_at(74, sub * 32 + i, 1);
    default: return NO_FIELD;
    }
}

// The low and high bits of weight `i` of the block.
uvec2 file_weight(uint i) {
    if (args.low_bits == 32) return uvec2(file_half(4 * i) | file_half(4 * i + 2) << 16, 0);
    if (args.low_bits == 16) return uvec2(file_half(2 * i), 0);
    // We store Q8_0's codes unsigned, and set a sign where the weight is negative.
    return uvec2(file_field(low_field(i)) ^ (args.type == Q8_0 ? 0x80u : 0u),
                 file_field(high_field(i)) ^ (args.type == Q1_0 ? 1u : 0u));
}

uint file_trit(uint i) {
    const uint weight = sub * 32 + i;
    const uvec3 part = weight < 160 ? uvec3(0, 0, 32) : weight < 240 ? uvec3(160, 32, 16) : uvec3(240, 48, 4);
    uint fraction = file_byte(part.y + (weight - part.x) % part.z);
    for (uint digit = 0; digit < (weight - part.x) / part.z; digit++) fraction *= 3;
    return fraction % 256 * 3 / 256;
}

// See trit_pair.
uint five_trits(uint byte) {
    uint value = 0;
    [[dont_unroll]] for (uint digit = 0; digit < 5; digit++) {
        value = value * 3 + file_trit((byte / 2 * 5 + digit) * 2 + byte % 2);
    }
    return DIVIDE_UP(value * 256, 243);
}

// For the types whose low plane is bytes.
uint file_low_byte(uint byte) {
    switch (args.type) {
    case TQ1_0: return five_trits(byte);
    case IQ2_XXS:
    case IQ3_XXS:
    case IQ3_S: return file_byte(2 + 8 * sub + byte);
    case IQ2_XS: return file_byte(2 + 8 * sub + 2 * byte);
    case IQ1_M: return file_byte(4 * sub + byte);
    default: return file_byte(2 + 4 * sub + byte);
    }
}

// Byte `which` of the block's two in the scales plane, for the types that have bytes there. Signed scales get 128 added.
uint file_scale_byte(uint which) {
    const uint group = 2 * sub + which;
    switch (args.type) {
    case Q2_K: return file_byte(group);
    case Q3_K:
        return 96 + (file_field(field_at(96 + group % 8, group / 8, 4)) |
                     file_field(field_at(104 + group % 4, group / 4, 2)) << 4);
    case Q4_K:
    case Q5_K: {
        const uint first = file_byte(4 + 4 * which + sub % 4); // the scale, then the minimum
        return sub < 4 ? first & 63u : file_field(field_at(8 + sub, which, 4)) | first >> 6 << 4;
    }
    case Q6_K: return file_byte(192 + group) ^ 0x80u;
    case NVFP4: return file_byte(group) == 0x7fu ? 0 : file_byte(group) & 0x7fu;
    case IQ2_S: return file_field(field_at(74, group, 4)) | file_field(field_at(66, group, 4)) << 4;
    case IQ3_S: return file_field(field_at(106, sub, 4)) | file_field(field_at(66, group, 4)) << 4;
    case IQ1_M: return file_byte(32 + group);
    case IQ1_S: {
        // As in IQ1_M, but the fourth bits of the four nibbles are the scale and the direction.
        const uint word = file_half(34 + 2 * sub), high = word >> 6 * which, spare = word >> 12 + 2 * which;
        return high & 7u | (spare & 1u) << 3 | (high & 0x38u) << 1 | (spare & 2u) << 6;
    }
    default: return five_trits(4 + which);
    }
}

// The block's part of the scales plane.
uint file_scales() {
    if (args.scale_bits == 32) return file_half(0) | file_half(2) << 16;
    if (WITH_HALF_SCALE(args.type)) return file_half(0);
    uint bytes = 0;
    [[dont_unroll]] for (uint which = 0; which < 2 && args.scale_bits >= 16; which++) {
        bytes |= file_scale_byte(which) << 16 * which;
    }
    return bytes;
}

// Its part of the bytes plane.
uint file_extra_byte() {
    switch (args.type) {
    case MXFP4: return file_byte(0);
    case IQ4_XS: return 96 + (file_field(field_at(4, sub, 4)) | file_field(field_at(2, sub, 2)) << 4);
    case IQ2_XS: return file_byte(66 + sub);
    case IQ1_M: {
        const uint scales = file_half(48 + sub / 2 * 2) >> sub % 2 * 6;
        return scales & 7u | (scales & 0x38u) << 1;
    }
    case TQ1_0: return file_trit(30) | file_trit(31) << 4;
    default: return 0;
    }
}

// Its row's part of the supers plane. The file's minimums are subtracted; ours are added.
uint file_supers() {
    if (args.super_bits == 0) return 0;
    if (args.type == IQ1_M) {
        uint unit = 0;
        [[dont_unroll]] for (uint i = 0; i < 4; i++) unit |= file_byte(49 + 2 * i) >> 4 << 4 * i;
        return unit;
    }
    const bool is_last = args.type == Q3_K || args.type == Q6_K || args.type == TQ1_0 || args.type == TQ2_0;
    const uint at = args.type == Q2_K ? 80 : is_last ? args.block_bytes - 2 : 0;
    return file_half(at) | (WITH_MINIMUM(args.type) ? (file_half(at + 2) ^ 0x8000u) << 16 : 0);
}
