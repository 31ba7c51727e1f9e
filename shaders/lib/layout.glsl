// Where repacked weights lie. repack.comp writes this layout and weights.glsl reads it.
//
// A cell is 16 rows by 128 columns, dealt to 32 lanes. Lane 4g + t owns block t (32 weights) of rows g and g + 8, its
// "sides", which is what a matrix fragment asks of a lane if the columns are taken in the order 8 from each block. A
// word holds even weights in its low half and odd ones in its high half, so one mask yields a pair of neighbours.
//
// A matrix is up to five planes, each ordered by strip, cell and lane:
//   low     the low bits of each weight; or a byte for each point of a grid, or for each five trits
//   high    further bits of each weight, or signs
//   scales  for each block: two f16, one, or a byte for each of its halves
//   bytes   for each block, a nibble for each of its halves, or one byte
//   supers  f16 units for each row of two cells (of one, in Q1_0)

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12,
           Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21,
           IQ2_S = 22, IQ4_XS = 23, IQ1_M = 29, BF16 = 30, TQ1_0 = 34, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40, Q1_0 = 41;

#define WITH_MINIMUM(type) ((type) == Q4_1 || (type) == Q5_1 || (type) == Q2_K || (type) == Q4_K || (type) == Q5_K)
#define WITH_HALF_SCALE(type) ((type) == Q4_0 || (type) == Q5_0 || (type) == Q8_0 || (type) == IQ4_NL)
#define IS_IQ1(type) ((type) == IQ1_S || (type) == IQ1_M)
#define IS_IQ2(type) ((type) == IQ2_XXS || (type) == IQ2_XS || (type) == IQ2_S)
#define IS_IQ3(type) ((type) == IQ3_XXS || (type) == IQ3_S)
#define WITH_SIGNS(type) (IS_IQ2(type) || IS_IQ3(type) || (type) == Q1_0)

struct Planes {
    uvec2 low, high, scales, bytes, supers;
};

// The sizes are bits: for each weight, each weight, and each block in the scales and bytes planes together.
Planes find_planes(uvec2 weights, uint cell_count, uint low_bits, uint high_bits, uint scale_bits) {
    Planes planes;
    planes.low = weights;
    planes.high = advance(planes.low, cell_count * 256 * low_bits);
    planes.scales = advance(planes.high, cell_count * 256 * high_bits);
    planes.bytes = advance(planes.scales, cell_count * 128 * (scale_bits / 16));
    planes.supers = advance(planes.bytes, cell_count * 8 * (scale_bits % 16));
    return planes;
}

// A lane's words of the low or high plane are loaded in runs of four, or half at a time if it has fewer than eight.
uint plane_index(uint cell, uint lane, uint word, uint bits) {
    const uint run = min(bits, 4);
    return ((cell * (2 * bits / run) + word / run) * 32 + lane) * run + word % run;
}

// These give the word, among a lane's words of the plane, and the bit where pair 0 to 15 of a block starts. Both sides
// share a byte, so that a side's pairs have few places in theirs, for each of which its scale must be lowered.
uvec2 place_of_low_bits(uint side, uint pair, uint low_bits) {
    const uint in_bytes = (pair / 2 * 2 + side) * low_bits;
    if (low_bits <= 8) return uvec2(in_bytes / 8, in_bytes % 8 + pair % 2 * 8);
    return uvec2(((pair / 4 * 2 + side) * 4 + pair % 4) * low_bits / 16, 0);
}

// The pairs of one byte are as far apart as their low bits, so one shift brings them all into place.
uvec2 place_of_high_bits(uint side, uint pair, uint low_bits, uint high_bits) {
    if (low_bits == 2) return uvec2(pair / 8, pair / 2 % 2 * 4 + side * 2 + pair % 2 + pair / 4 % 2 * 8);
    const uint field = pair * high_bits, bit = field / 4 * 8 + field % 4 + side * 4;
    return uvec2(bit / 16, bit % 16);
}

// The last of each eight signs lands in the word's top nibble. Types that derive that sign keep other bits there.
uvec2 place_of_signs(uint side, uint pair) {
    return uvec2(pair / 8, pair % 4 * 4 + side * 2 + pair / 4 % 2);
}

// Of a block's byte in the low plane.
uvec2 place_of_low_byte(uint side, uint byte) {
    return uvec2(byte / 2, side * 8 + byte % 2 * 16);
}
