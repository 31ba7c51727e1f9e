// Loads a lane's share of a cell into registers, and unpacks it. The includer defines HELD, the number of cells held at
// once. After specialisation and unrolling every index here is a constant.
//
// With HALF_MATH, integers are used as they lie, as denormals: themselves times 2^-24, which is TINY. The host's boosts
// raise the scales by as much of that as f16 allows and shrink the minimums by the rest, for which its gain makes up.
#extension GL_EXT_shader_16bit_storage : require
#include "layout.glsl"
#include "pairs.glsl"

layout(constant_id = K_TYPE) const uint TYPE = Q4_0;
layout(constant_id = K_LOW_BITS) const uint LOW_BITS = 4;
layout(constant_id = K_HIGH_BITS) const uint HIGH_BITS = 0;
layout(constant_id = K_SCALE_BITS) const uint SCALE_BITS = 16;
layout(constant_id = K_SUPER_BITS) const uint SUPER_BITS = 0; // for each row of a cell
layout(constant_id = K_ZERO) const uint ZERO = 0;             // the stored integer that means 0
layout(constant_id = K_UNIT) const float UNIT = 1;            // of the scales: a power of two
layout(constant_id = K_GRID_SIZE) const uint GRID_SIZE = 0;

const bool QUANTISED = LOW_BITS <= 8;
const bool HAS_MINIMUM = WITH_MINIMUM(TYPE);
const bool HAS_FLOAT_CODES = TYPE == MXFP4 || TYPE == NVFP4;
const bool HAS_LEVELS = TYPE == IQ4_NL || TYPE == IQ4_XS;
const bool HAS_PLAIN_CODES = !HAS_FLOAT_CODES && !HAS_LEVELS && GRID_SIZE == 0 && TYPE != TQ1_0 && TYPE != Q1_0;
const bool DERIVES_SIGNS = TYPE == IQ2_XXS || TYPE == IQ2_XS || TYPE == IQ3_XXS;
const bool SCALES_HALF_BLOCKS =
    TYPE == Q2_K || TYPE == Q3_K || TYPE == Q6_K || TYPE == NVFP4 || TYPE == IQ2_XS || TYPE == IQ2_S || TYPE == IQ1_M;
const uint LOW_WORDS = LARGER(2 * LOW_BITS, 1);

VIEW(Shorts, uint16_t, 2);

uint held_low[HELD * LOW_WORDS];
uvec4 held_high[HELD];
uvec2 held_scales[HELD]; // the second is the bytes plane's, if the type has that
uvec2 held_supers[HELD];

// ---- Loading. `cell` counts from the start of the tile's matrix, as a varying part and a fixed one: see LOAD. ----

Planes weight_planes() {
    return find_planes(tile.weights, args.strip_count * CELLS, LOW_BITS, HIGH_BITS, SCALE_BITS);
}

void load_scales(uint held, uvec2 cell, uint lane) {
    const Planes planes = weight_planes();
    const uint index = cell.x * 32 + lane, further = cell.y * 32;
    if (SCALE_BITS / 16 == 1) held_scales[held].x = LOAD(ConstWords, 4, planes.scales, index, further);
    if (SCALE_BITS / 16 == 2) held_scales[held] = LOAD(ConstWords2, 8, planes.scales, index, further);
    if (SCALE_BITS % 16 != 0) held_scales[held].y = uint(LOAD(ConstShorts, 2, planes.bytes, index, further));
    if (SUPER_BITS == 0) return;
    const uint SHARING = TYPE == Q1_0 ? 1 : 2; // cells
    const uint row = (cell.x + cell.y % SHARING) / SHARING * 8 + lane / 4, further_rows = cell.y / SHARING * 8;
    if (HAS_MINIMUM) held_supers[held] = LOAD(ConstWords2, 8, planes.supers, row, further_rows);
    if (!HAS_MINIMUM) held_supers[held].x = LOAD(ConstWords, 4, planes.supers, row, further_rows);
}

// See plane_index.
uvec4 load_run(uvec2 plane, uvec2 cell, uint lane, uint run, uint bits) {
    const uvec2 index = cell * 32 * LARGER(bits / 2, 2) + uvec2(lane, run * 32);
    if (bits == 1) return uvec4(LOAD(ConstWords, 4, plane, index.x, index.y), 0, 0, 0);
    if (bits == 2) return uvec4(LOAD(ConstWords2, 8, plane, index.x, index.y), 0, 0);
    return LOAD(ConstWords4, 16, plane, index.x, index.y);
}

// The first or the last 16 weights of the lane's two blocks: one half can be replaced while the other is in use.
void load_half(uint held, uvec2 cell, uint lane, uint which) {
    const Planes planes = weight_planes();
    const uint RUNS = DIVIDE_UP(LOW_BITS, 4), RUN_WORDS = SMALLER(LOW_BITS, 4);
    [[unroll]] for (uint run = which * RUNS; run < (which + 1) * RUNS; run++) {
        const uvec4 words = load_run(planes.low, cell, lane, run, LOW_BITS);
        [[unroll]] for (uint i = 0; i < RUN_WORDS; i++) held_low[held * LOW_WORDS + run * RUN_WORDS + i] = words[i];
    }
    if (HIGH_BITS == 0) return;
    const uvec4 words = load_run(planes.high, cell, lane, which, HIGH_BITS);
    [[unroll]] for (uint i = 0; i < HIGH_BITS; i++) held_high[held][which * HIGH_BITS + i] = words[i];
}

void load_cell(uint held, uvec2 cell, uint lane) {
    load_scales(held, cell, lane);
    load_half(held, cell, lane, 0);
    load_half(held, cell, lane, 1);
}

uint low_word(uint held, uint word) {
    return held_low[held * LOW_WORDS + word];
}

// ---- Scales ----

// What a block's weights need of the smaller planes, so that those can be replaced.
struct Block {
    real2 scales[2]; // for each half: the scale, and the minimum if there is one
    uint bytes, nibbles; // one of each in each half of the word
};

// Of the IQ1 to IQ3 types, for each half of the block.
uint odd_multiples(uint held, uint side, Block block) {
    uint codes = (TYPE == IQ2_S || TYPE == IQ3_S ? block.bytes : block.nibbles) & 0x000f000fu;
    if (TYPE == IQ2_XXS || TYPE == IQ3_XXS) {
        codes = held_high[held].x >> 28 + 2 * side & 3u | held_high[held].y >> 26 + 2 * side & 12u;
    }
    if (TYPE == IQ1_S) codes = block.bytes >> 3 & 1u | block.bytes >> 6 & 2u | block.bytes >> 17 & 4u;
    return 2 * codes + 0x00010001u;
}

real2 small_integers(uint fields, uint zero) {
    return from_halves(fields | HALVES_OF_1024) - real2(float(1024 + zero));
}

// The scale and the minimum; in a type without one, the scales of both halves of the block.
real2 scales_of_half(uint held, uint side, Block block, uint which) {
    if (SCALE_BITS == 32) return from_scale_halves(held_scales[held][side]);
    if (WITH_HALF_SCALE(TYPE)) return from_scale_halves(held_scales[held].x >> 16 * side);
    if (TYPE == NVFP4) return from_scale_halves(block.bytes << 7);
    if (HAS_MINIMUM) {
        const uint byte = block.bytes >> 16 * which;
        const uint fields = TYPE == Q2_K ? byte & 15u | byte << 12 & 0x000f0000u : block.bytes;
        return small_integers(fields, 0) * from_scale_halves(held_supers[held][side]);
    }
    const real2 unit = real2(from_scale_halves(held_supers[held].x)[side]);
    if (GRID_SIZE != 0) return small_integers(odd_multiples(held, side, block), 0) * unit;
    if (TYPE == IQ4_XS) return small_integers(held_scales[held].y >> 8 * side & 0xffu, 128) * unit;
    return TYPE == Q3_K || TYPE == Q6_K ? small_integers(block.bytes, 128) * unit : unit;
}

Block unpack_block(uint held, uint side) {
    Block block;
    const uint byte = held_scales[held].y >> 8 * side & 0xffu;
    block.bytes = held_scales[held].x >> 8 * side & 0x00ff00ffu;
    block.nibbles = (byte | byte << 12) & 0x000f000fu;
    [[unroll]] for (uint which = 0; which < 2 && QUANTISED; which++) {
        real2 scales = boosted(scales_of_half(held, side, block, which), UNIT);
        if (TYPE == MXFP4) scales = boosted_float(uintBitsToFloat(byte << 23), UNIT);
        block.scales[which] = SCALES_HALF_BLOCKS && !HAS_MINIMUM && which == 1 ? scales.yy : scales;
    }
    return block;
}

#include "codes.glsl"

// ---- Weights ----

real2 float_pair(uint held, uint side, uint pair) {
    const uint word = place_of_low_bits(side, pair, LOW_BITS).x;
    const uint bits = low_word(held, word);
    if (TYPE == F32) return real2(uintBitsToFloat(uvec2(bits, low_word(held, word | 1))));
    if (TYPE == BF16) return real2(uintBitsToFloat(uvec2(bits << 16, bits & 0xffff0000u)));
    return from_halves(bits);
}

// Weights 2 * pair and 2 * pair + 1 of a block.
real2 weight_pair(uint held, uint side, uint pair, Block block) {
    if (!QUANTISED) return float_pair(held, side, pair);
    const real2 scale = block.scales[pair / 8].xx;
    if (HAS_FLOAT_CODES) return float_code_pair(held, side, pair, scale);
    if (HAS_LEVELS) return level_pair(held, side, pair) * scale;
    if (TYPE == Q1_0) return with_signs(held, side, pair, scale * real2(TINY));
    if (IS_IQ1(TYPE)) return eighths_pair(held, side, pair, block);
    if (GRID_SIZE != 0) return grid_pair(held, side, pair, block) * with_signs(held, side, pair, scale);

    const uint to = TYPE == TQ1_0 ? 8 : resting_place(side, pair);
    const uint fields = TYPE == TQ1_0 ? trit_pair(held, side, pair, block) : stored_pair(held, side, pair, to);
    const real2 lowering = real2(1.0 / float(1u << to));
    if (HAS_MINIMUM) return fma(tiny_integers(fields), scale * lowering, block.scales[pair / 8].yy);
    // Unless told not to, the compiler takes the scale out, at one more operation a pair. Q6_K is faster that way.
    if (TYPE == Q6_K) return fma(tiny_integers(fields), scale * lowering, scale * tiny_negative(ZERO));
    precise real2 lowered = scale * lowering;
    return fma(tiny_integers(fields), lowered, scale * tiny_negative(ZERO));
}

// Weights 4 * quad to 4 * quad + 3 of a block.
vec4 weight_quad(uint held, uint side, uint quad, Block block) {
    return vec4(weight_pair(held, side, 2 * quad, block), weight_pair(held, side, 2 * quad + 1, block));
}
