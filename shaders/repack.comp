#version 460
// Moves the bits of a file's rows into lib/layout.glsl's planes, one lane of one cell an invocation. Rows and columns
// past the matrix's own become zeros. The type is an argument, so that one pipeline serves a whole load.
#extension GL_EXT_shader_16bit_storage : require
#define ARGUMENTS repack_arguments
#include "lib/common.glsl"
#include "lib/layout.glsl"
#include "lib/file_blocks.glsl"
#include "lib/pairs.glsl"

VIEW(Shorts, uint16_t, 2);

uint low[64], high[4];

void put_weight(uint side, uint i, uvec2 bits) {
    uvec2 place = place_of_low_bits(side, i / 2, args.low_bits);
    if (args.low_bits == 32) {
        low[place.x + i % 2] = bits.x;
        return;
    }
    low[place.x] |= bits.x << place.y + i % 2 * 16;
    place = WITH_SIGNS(args.type) ? place_of_signs(side, i / 2)
                                  : place_of_high_bits(side, i / 2, args.low_bits, args.high_bits);
    high[place.x] |= bits.y << place.y + i % 2 * 16;
}

// Returns the block's parts of the scales, bytes and supers planes.
uvec3 read_block(uint strip, uint side, uint row_of_side, uint block) {
    const uint row = args.paired != 0 ? strip * 8 + row_of_side : strip * 16 + side * 8 + row_of_side;
    if (row >= args.row_count || block * 32 >= args.columns) return uvec3(0);
    file_rows = args.paired != 0 && side == 1 ? args.gated_rows : args.file_rows;
    start = row * args.row_bytes + block * 32 / args.block_weights * args.block_bytes;
    sub = block * 32 % args.block_weights / 32;
    const uint count = min(32, args.columns - block * 32);
    [[dont_unroll]] for (uint i = 0; i < count; i++) put_weight(side, i, file_weight(i));

    const bool has_bytes = IS_IQ1(args.type) || IS_IQ2(args.type) || IS_IQ3(args.type) || args.type == TQ1_0;
    [[dont_unroll]] for (uint byte = 0; has_bytes && byte < 4 * args.low_bits; byte++) {
        const uvec2 place = place_of_low_byte(side, byte);
        low[place.x] |= file_low_byte(byte) << place.y;
    }
    return uvec3(file_scales(), file_extra_byte(), file_supers());
}

// The largest of the floats among a block's scales. Minimums are boosted 2^24 times less, so they count for that much
// less.
float scale_size(uvec3 parts) {
    if (args.type == MXFP4) return uintBitsToFloat(parts.y << 23);
    const uint halves = args.super_bits != 0 ? parts.z : args.type == NVFP4 ? parts.x << 7 : parts.x;
    const vec2 sizes = abs(from_scale_halves(halves));
    return max(sizes.x, WITH_MINIMUM(args.type) ? sizes.y / 16777216 : sizes.y);
}

void store_scales(Planes planes, uint cell, uint lane, uvec3 first, uvec3 second) {
    const uint index = cell * 32 + lane, row = (args.type == Q1_0 ? cell : cell / 2) * 8 + lane / 4;
    if (args.scale_bits / 16 == 1) {
        Words(planes.scales).at[index] = first.x | second.x << (WITH_HALF_SCALE(args.type) ? 16 : 8);
    }
    if (args.scale_bits / 16 == 2) Words2(planes.scales).at[index] = uvec2(first.x, second.x);
    if (args.scale_bits % 16 != 0) Shorts(planes.bytes).at[index] = uint16_t(first.y | second.y << 8);
    if (args.super_bits == 0 || lane % 4 != 0 || (args.type != Q1_0 && cell % 2 != 0)) return;
    if (WITH_MINIMUM(args.type)) {
        Words2(planes.supers).at[row] = uvec2(first.z, second.z);
    } else {
        Words(planes.supers).at[row] = first.z | second.z << 16;
    }
}

void main() {
    const uint cells = DIVIDE_UP(args.columns, CELL_COLUMNS);
    const uint item = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    const uint lane = item % 32, strip = item / 32 / cells;
    if (strip >= args.strip_count) return;

    for (uint i = 0; i < 2 * args.low_bits; i++) low[i] = 0;
    high = uint[](0, 0, 0, 0);
    uvec3 scales[2];
    [[dont_unroll]] for (uint side = 0; side < 2; side++) {
        scales[side] = read_block(strip, side, lane / 4, item / 32 % cells * 4 + lane % 4);
    }

    // Positive floats order as their bits do. Looking first spares nearly all of the atomics.
    const uint size = floatBitsToUint(max(scale_size(scales[0]), scale_size(scales[1])));
    if (size > Words(args.largest_scale).at[0]) atomicMax(Words(args.largest_scale).at[0], size);

    const Planes planes =
        find_planes(args.weights, args.total_strips * cells, args.low_bits, args.high_bits, args.scale_bits);
    const uint cell = args.first_strip * cells + item / 32;
    for (uint i = 0; i < 2 * args.low_bits; i++) Words(planes.low).at[plane_index(cell, lane, i, args.low_bits)] = low[i];
    for (uint i = 0; i < 2 * args.high_bits; i++) {
        Words(planes.high).at[plane_index(cell, lane, i, args.high_bits)] = high[i];
    }
    store_scales(planes, cell, lane, scales[0], scales[1]);
}
