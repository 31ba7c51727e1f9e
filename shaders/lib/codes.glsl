// From a held block's bits to pairs of codes, for each way that the types store them. A part of weights.glsl.

// The bit of their bytes at which a pair's integers start. Leaving them there saves most shifts.
uint resting_place(uint side, uint pair) {
    return place_of_low_bits(side, pair, LOW_BITS).y % 8;
}

// A pair's stored integers, at bit `to` of each half of the result.
uint stored_pair(uint held, uint side, uint pair, uint to) {
    const uvec2 low = place_of_low_bits(side, pair, LOW_BITS);
    uint fields = move_bits(low_word(held, low.x), low.y, to) & ((1u << LOW_BITS) - 1) * 0x10001u << to;
    if (HIGH_BITS != 0) {
        const uvec2 high = place_of_high_bits(side, pair, LOW_BITS, HIGH_BITS);
        const uint above = to + LOW_BITS;
        fields |= move_bits(held_high[held][high.x], high.y, above) & ((1u << HIGH_BITS) - 1) * 0x10001u << above;
    }
    return fields;
}

// At bit 8. Three pairs of bytes each hold five pairs, as digits of fractions in base 3; the nibbles hold the last.
uint trit_pair(uint held, uint side, uint pair, Block block) {
    if (pair == 15) return block.nibbles << 8;
    const uint bytes = pair < 10 ? low_word(held, pair / 5) >> 8 * side & 0x00ff00ffu : block.bytes;
    const uint power = 0x1b090301u >> pair % 5 % 4 * 8 & 0xffu;
    return (bytes * (pair % 5 == 4 ? 81 : power) & 0x00ff00ffu) * 3 & 0x03000300u;
}

// IQ4's 16 levels are what a quartic rounds to, which is quicker than a table in shared memory or in other lanes.
real2 level_pair(uint held, uint side, uint pair) {
#ifdef HALF_MATH
    // With x = 64 c - 977, which one logic operation makes: ((x / 346 + 4.637)^2 - 32.44)^2 + x, scaled to end as a
    // denormal. It relies on each step's one rounding.
    const real2 x = tiny_integers(stored_pair(held, side, pair, 6) ^ 0x83d183d1u + UNSEEN_ZERO);
    const real2 inner = fused(x, real2(757.5), real2(4.63671875 / 64));
    const real2 outer = fused(inner, inner, real2(-32.4375 / 4096));
    return fused(outer, outer, x);
#else
    const uint to = resting_place(side, pair);
    const vec2 x = tiny_integers(stored_pair(held, side, pair, to)) * (1.0 / float(1u << to)) - 6;
    return round((((0.0013895 * x + 0.071472) * x - 0.46777) * x + 12.359) * x - 22);
#endif
}

// Twice the 4-bit floats, times the scale.
real2 float_code_pair(uint held, uint side, uint pair, real2 scale) {
    const uvec2 place = place_of_low_bits(side, pair, 4);
    const uint word = low_word(held, place.x);
#ifdef HALF_MATH
    // Their bits, moved to an f16's, are the codes times 2^-15.
    const uint halves = move_bits(word, place.y, 9) & 0x0e000e00u | move_bits(word, place.y, 12) & 0x80008000u;
    return from_halves(halves) * (scale * real2(1.0 / 512));
#else
    const uvec2 codes = uvec2(word) >> uvec2(place.y, place.y + 16);
    const vec2 sizes = vec2(uvec2(0xc8643210u) >> codes % 8 * 4 & 15u);
    return uintBitsToFloat(floatBitsToUint(sizes) | codes << 28 & 0x80000000u) * scale;
#endif
}

// ---- Grids. A point's word has its even coordinates in the low half and its odd ones in the high half. ----

#ifdef HALF_MATH
shared uint grid[LARGER(GRID_SIZE, 1)];

// Call this once the first weights are on their way.
void load_grid() {
    if (GRID_SIZE == 0) return;
    [[unroll]] for (uint first = 0; first < GRID_SIZE / 4; first += THREADS) {
        const uint vector = first + gl_LocalInvocationIndex;
        const uvec4 words = ConstWords4(args.grid).at[min(vector, GRID_SIZE / 4 - 1)];
        [[unroll]] for (uint i = 0; i < 4 && vector < GRID_SIZE / 4; i++) grid[vector * 4 + i] = words[i];
    }
    barrier();
}
#define GRID grid
#else
#define GRID ConstWords(args.grid).at
#endif

const uint POINT_PAIRS = IS_IQ3(TYPE) ? 2 : 4, COORDINATE_BITS = IS_IQ3(TYPE) ? 3 : 2;

// The pair's two coordinates, left at their place in the point.
real2 coordinate_pair(uint held, uint side, uint pair, Block block) {
    const uint point = pair / POINT_PAIRS, in_byte = pair / 8 * 16;
    const uvec2 place = place_of_low_byte(side, point);
    // In bytes, which spares the load a shift.
    uint offset = move_bits(low_word(held, place.x), place.y, 2) & 0x3fcu;
    if (TYPE == IQ2_XS) offset |= move_bits(held_high[held][point / 2], 28 + side * 2 + point % 2, 10) & 0x400u;
    if (TYPE == IQ2_S) offset |= move_bits(block.bytes, in_byte + 4 + point % 2 * 2, 10) & 0xc00u;
    if (TYPE == IQ3_S) offset |= move_bits(block.bytes, in_byte + 4 + point % 4, 10) & 0x400u;
    if (IS_IQ1(TYPE)) offset |= move_bits(block.bytes, in_byte + point % 2 * 4, 10) & 0x1c00u;
    const uint mask = ((1u << COORDINATE_BITS) - 1) * 0x10001u << pair % POINT_PAIRS * COORDINATE_BITS;
    return tiny_integers(GRID[offset / 4] & mask);
}

float coordinate_unit(uint pair) {
    return 1.0 / float(1u << pair % POINT_PAIRS * COORDINATE_BITS);
}

// The levels of IQ2 and IQ3 are what a line rounds to. Those of IQ3_XXS are halved.
real2 grid_pair(uint held, uint side, uint pair, Block block) {
    float slope = IS_IQ2(TYPE) ? 17.40625 : TYPE == IQ3_S ? 2 : 4.07421875;
    float first = IS_IQ2(TYPE) ? 8 : TYPE == IQ3_S ? 1 : 2;
    const real2 coordinates = coordinate_pair(held, side, pair, block);
    return whole(fma(coordinates, real2(slope * coordinate_unit(pair)), real2(first * TINY)));
}

// An IQ1 code is -8, 0 or 8, moved up or down by 1.
real2 eighths_pair(uint held, uint side, uint pair, Block block) {
    const uint moves_down = block.bytes >> (TYPE == IQ1_S ? 23 : pair / 8 * 16 + pair / 4 % 2 * 4 + 3) & 1u;
    const real2 scale = block.scales[pair / 8].xx;
    const real2 offset = scale * (moves_down != 0 ? real2(-9 * TINY) : real2(-7 * TINY));
    return fma(coordinate_pair(held, side, pair, block), scale * real2(8 * coordinate_unit(pair)), offset);
}

real2 with_signs(uint held, uint side, uint pair, real2 values) {
    const uvec2 place = place_of_signs(side, pair);
    uint signs = held_high[held][place.x];
    if (DERIVES_SIGNS && pair % 4 == 3) {
        // The eighth sign makes the count of negative weights even.
        const uint seven = signs & 0x0fffffffu;
        uint parity = seven ^ seven << 16;
        parity ^= parity << 8;
        signs = seven | (parity ^ parity << 4) & 0xf0000000u;
    }
    return negated_where(values, signs << 15 - place.y & 0x80008000u);
}
