// The forms in which a product reads its input. Rows are padded with zeros to whole cells; `stride` is that length.
//
//   FLOAT  plain rows.
//   HALF   f16 in the order that matrix fragments take them. A slab is 8 columns from each of a cell's four blocks; for
//          8 tokens it is 32 vectors, one a lane.
//   BYTES  int8 with a scale for each block. For each 32 tokens and block: 32 vectors with the first 16 values, 32 with
//          the rest, and 32 pairs of the scale and the block's sum.

layout(constant_id = K_OUTPUT_FORM) const uint OUTPUT_FORM = OPERAND_NONE;

// In vectors. Slabs count along the row, four to a cell.
uint half_slab_index(uint token_octet, uint slab, uint stride) {
    return (token_octet * (stride / 32) + slab) * 32;
}

uint half_octet_index(uint token, uint octet, uint stride) {
    return half_slab_index(token / 8, octet / 16 * 4 + octet % 4, stride) + token % 8 * 4 + octet / 4 % 4;
}

const uint BYTE_BLOCK_VECTORS = 80;

// In vectors, for the token's group of 32.
uint byte_block_index(uint token, uint block, uint stride) {
    return (token / 32 * (stride / 32) + block) * BYTE_BLOCK_VECTORS;
}

// These move columns 4 * quad to 4 * quad + 3, as FLOAT or HALF.
void store_quad(uint form, uvec2 operand, uint token, uint quad, uint stride, vec4 values) {
    if (form == OPERAND_FLOAT) Floats4(operand).at[token * (stride / 4) + quad] = values;
    if (form == OPERAND_HALF) {
        const uint index = half_octet_index(token, quad / 2, stride) * 2 + quad % 2;
        Words2(operand).at[index] = pack_halves(values * (1.0 / HALF_HEADROOM));
    }
}

vec4 load_quad(uint form, uvec2 operand, uint token, uint quad, uint stride) {
    if (form == OPERAND_FLOAT) return ConstFloats4(operand).at[token * (stride / 4) + quad];
    const uint index = half_octet_index(token, quad / 2, stride) * 2 + quad % 2;
    return unpack_halves(ConstWords2(operand).at[index]) * HALF_HEADROOM;
}
