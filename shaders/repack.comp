#version 460
// Moves the bits of a file's rows into lib/layout.glsl's planes, one lane of one cell an invocation. Rows and columns
// past the matrix's own become zeros. The type is an argument, so that one pipeline serves a whole load.
#define ARGUMENTS repack_arguments
#include "lib/common.glsl"
#include "lib/file_blocks.glsl"
#include "lib/layout.glsl"
#include "lib/pairs.glsl"

uint low[64], high[4];

void put_weight(uint side, uint i, uint bits) {
    const uvec2 place = place_of_low_bits(side, i / 2, args.low_bits);
    if (args.low_bits == 32) {
        low[place.x + i % 2] = bits;
        return;
    }
    low[place.x] |= (bits & (1u << args.low_bits) - 1) << place.y + i % 2 * 16;
    const uvec2 high_place = place_of_high_bits(side, i / 2, args.high_bits);
    high[high_place.x] |= bits >> args.low_bits << high_place.y + i % 2 * 16;
}

// Returns the block's scales and supers.
uvec2 read_block(uint strip, uint side, uint row_of_side, uint block) {
    const uint row = args.paired != 0 ? strip * 8 + row_of_side : strip * 16 + side * 8 + row_of_side;
    if (row >= args.row_count || block * 32 >= args.columns) return uvec2(0);
    file_rows = args.paired != 0 && side == 1 ? args.gated_rows : args.file_rows;
    const uint start = row * args.row_bytes + block_start(block);
    const uint count = min(32, args.columns - block * 32);
    [[dont_unroll]] for (uint i = 0; i < count; i++) put_weight(side, i, file_weight(start, block % 8, i));
    return file_scales(start, block % 8);
}

// Offsets are boosted 2^24 times less than scales, so they count for that much less.
float scale_size(uvec2 scales) {
    const vec2 weight = vec2(1, args.scaling == SCALING_SUPER_TWO ? 1 : 1.0 / 16777216);
    const uint bits = args.scaling >= SCALING_SUPER_MIN ? scales.y : scales.x;
    vec2 sizes = abs(from_scale_halves(bits)) * weight;
    if (args.scaling >= SCALING_SUPER_MIN) {
        sizes *= abs(vec2(scales.x & 0xffu, scales.x >> 16) - (args.scaling == SCALING_SUPER_TWO ? 128 : 0));
    }
    return max(sizes.x, sizes.y);
}

void main() {
    const uint cells = DIVIDE_UP(args.columns, CELL_COLUMNS), vectors = LOW_VECTORS(args.low_bits);
    const uint item = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    const uint lane = item % 32, strip = item / 32 / cells;
    if (strip >= args.strip_count) return;

    for (uint i = 0; i < vectors * 4; i++) low[i] = 0;
    high = uint[](0, 0, 0, 0);
    uvec2 scales[2];
    [[dont_unroll]] for (uint side = 0; side < 2; side++) {
        scales[side] = read_block(strip, side, lane / 4, item / 32 % cells * 4 + lane % 4);
    }

    // Positive floats order as their bits do. Looking first spares nearly all of the atomics.
    const uint size = floatBitsToUint(max(scale_size(scales[0]), scale_size(scales[1])));
    if (size > Words(args.largest_scale).at[0]) atomicMax(Words(args.largest_scale).at[0], size);

    const Planes planes =
        find_planes(args.weights, args.total_strips * cells, args.low_bits, args.high_bits, args.scaling);
    const uint cell = args.first_strip * cells + item / 32;
    for (uint i = 0; i < vectors; i++) {
        Words4(planes.low).at[(cell * vectors + i) * 32 + lane] =
            uvec4(low[4 * i], low[4 * i + 1], low[4 * i + 2], low[4 * i + 3]);
    }
    for (uint i = 0; i < 2 * args.high_bits; i++) {
        Words(planes.high).at[((cell * 2 + i / args.high_bits) * 32 + lane) * args.high_bits + i % args.high_bits] =
            high[i];
    }
    if (SCALE_WORDS(args.scaling) == 1) {
        Words(planes.scales).at[cell * 32 + lane] =
            scales[0].x | scales[1].x << (args.scaling == SCALING_HALF ? 16 : 8);
    }
    if (SCALE_WORDS(args.scaling) == 2) Words2(planes.scales).at[cell * 32 + lane] = uvec2(scales[0].x, scales[1].x);
    if (args.scaling >= SCALING_SUPER_MIN && cell % 2 == 0 && lane % 4 == 0) {
        Words2(planes.supers).at[cell / 2 * 8 + lane / 4] = uvec2(scales[0].y, scales[1].y);
    }
}
