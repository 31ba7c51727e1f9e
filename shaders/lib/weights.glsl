// Loads a lane's share of a cell into registers, and unpacks it. The includer defines HELD, the number of cells held at
// once. After specialisation and unrolling every index here is a constant.

#include "layout.glsl"
#include "pairs.glsl"

layout(constant_id = K_LOW_BITS) const uint LOW_BITS = 4;
layout(constant_id = K_HIGH_BITS) const uint HIGH_BITS = 0;
layout(constant_id = K_SCALING) const uint SCALING = SCALING_HALF;
layout(constant_id = K_ZERO) const uint ZERO = 0; // the stored integer that means 0

const bool QUANTISED = SCALING >= SCALING_HALF;
const bool HAS_OFFSET = SCALING == SCALING_HALF_MIN || SCALING == SCALING_SUPER_MIN;
const uint VECTORS = LOW_VECTORS(LOW_BITS);

uvec4 held_low[HELD * VECTORS];
uvec4 held_high[HELD];
uvec2 held_scales[HELD];
uvec2 held_supers[HELD];

Planes weight_planes() {
    return find_planes(args.weights, args.strip_count * CELLS, LOW_BITS, HIGH_BITS, SCALING);
}

// `cell` counts from the start of the matrix.
void load_scales(uint held, uint cell, uint lane) {
    const Planes planes = weight_planes();
    const uint index = cell * 32 + lane;
    if (SCALE_WORDS(SCALING) == 1) held_scales[held].x = LOAD(ConstWords, 4, planes.scales, index, 0);
    if (SCALE_WORDS(SCALING) == 2) held_scales[held] = LOAD(ConstWords2, 8, planes.scales, index, 0);
    if (SCALING >= SCALING_SUPER_MIN) {
        held_supers[held] = LOAD(ConstWords2, 8, planes.supers, cell / 2 * 8 + lane / 4, 0);
    }
}

// The first or the last 16 weights of the lane's two blocks: one half can be replaced while the other is in use.
void load_half(uint held, uint cell, uint lane, uint which) {
    const Planes planes = weight_planes();
    [[unroll]] for (uint i = 0; i < VECTORS / 2; i++) {
        const uint vector = which * VECTORS / 2 + i;
        held_low[held * VECTORS + vector] =
            LOAD(ConstWords4, 16, planes.low, cell * VECTORS * 32 + lane, vector * 32);
    }
    const uint index = cell * 64 + lane;
    if (HIGH_BITS == 1) held_high[held][which] = LOAD(ConstWords, 4, planes.high, index, which * 32);
    if (HIGH_BITS == 2) {
        const uvec2 words = LOAD(ConstWords2, 8, planes.high, index, which * 32);
        held_high[held][which * 2] = words.x;
        held_high[held][which * 2 + 1] = words.y;
    }
}

void load_cell(uint held, uint cell, uint lane) {
    load_scales(held, cell, lane);
    load_half(held, cell, lane, 0);
    load_half(held, cell, lane, 1);
}

uint low_word(uint held, uint word) {
    return held_low[held * VECTORS + word / 4][word % 4];
}

// A pair's stored integers, at bit `to` of each half of the result, which also has the bits of `base`.
uint stored_pair(uint held, uint side, uint pair, uint to, uint base) {
    const uvec2 low = place_of_low_bits(side, pair, LOW_BITS);
    uint fields = move_bits(low_word(held, low.x), low.y, to) & (((1u << LOW_BITS) - 1) * 0x10001u << to) | base;
    if (HIGH_BITS != 0) {
        const uvec2 high = place_of_high_bits(side, pair, HIGH_BITS);
        fields |= move_bits(held_high[held][high.x], high.y, to + 4) & (((1u << HIGH_BITS) - 1) * 0x100010u << to);
    }
    return fields;
}

// What block_scale_of turns into the scale and offset of each half of a block.
real2 block_scales(uint held, uint side) {
    if (SCALING == SCALING_HALF_MIN) return from_scale_halves(held_scales[held][side]);
    if (SCALING == SCALING_HALF) return from_scale_halves(held_scales[held].x >> 16 * side);
    const uint bytes = held_scales[held].x >> 8 * side & 0x00ff00ffu;
    const real2 integers = from_halves(bytes | HALVES_OF_1024) - real2(SCALING == SCALING_SUPER_TWO ? 1152 : 1024);
    return integers * from_scale_halves(held_supers[held][side]);
}

// For a pair of a block: its scale in x, and in y its offset if HAS_OFFSET.
real2 block_scale_of(real2 scales, uint pair) {
    return SCALING == SCALING_SUPER_TWO && pair >= 8 ? scales.yy : scales;
}

// Weights 2 * pair and 2 * pair + 1 of a block. `scales` is from block_scales.
real2 weight_pair(uint held, uint side, uint pair, real2 scales) {
    if (!QUANTISED) {
        const uint word = place_of_low_bits(side, pair, LOW_BITS).x;
        const uint bits = low_word(held, word);
        if (LOW_BITS == 32) return real2(uintBitsToFloat(uvec2(bits, low_word(held, word | 1))));
        if (SCALING == SCALING_BRAIN) return real2(uintBitsToFloat(uvec2(bits << 16, bits & 0xffff0000u)));
        return from_halves(bits);
    }
    // Odd nibbles stay where they are, which saves most shifts.
    const bool raised = LOW_BITS == 4 && pair % 2 == 1;
#ifdef HALF_MATH
    // As they lie, the integers are denormals: themselves times 2^-24. The host's boosts raise the scales by as much of
    // that as f16 allows and shrink the offsets by the rest, for which its gain makes up.
    const real2 scale = block_scale_of(scales * from_halves(args.boosts[0]) * from_halves(args.boosts[1]), pair);
    const real2 offset = HAS_OFFSET ? scale.yy : scale.xx * from_halves((0x8000u | ZERO) * 0x10001u);
    return fma(from_halves(stored_pair(held, side, pair, raised ? 4 : 0, 0)),
               raised ? scale.xx * real2(0.0625) : scale.xx, offset);
#else
    const uint fields = raised ? stored_pair(held, side, pair, 4, HALVES_OF_64)
                               : stored_pair(held, side, pair, 0, HALVES_OF_1024);
    const real2 integers = from_halves(fields) - real2(float((raised ? 64 : 1024) + ZERO));
    const real2 scale = block_scale_of(scales, pair);
    return HAS_OFFSET ? fma(integers, scale.xx, scale.yy) : integers * scale.xx;
#endif
}

// Weights 4 * quad to 4 * quad + 3 of a block.
vec4 weight_quad(uint held, uint side, uint quad, real2 scales) {
    return vec4(weight_pair(held, side, 2 * quad, scales), weight_pair(held, side, 2 * quad + 1, scales));
}
