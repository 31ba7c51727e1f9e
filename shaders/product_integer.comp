#version 460
// The product of quantised weights and many tokens with 8-bit dot products, a cell at a time. Each team of 32
// invocations unpacks one strip, and each invocation sums that strip for every 32nd token.
#extension GL_EXT_integer_dot_product : require
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/finish.glsl"
#define HELD 1
#include "lib/weights.glsl"

const uint OWN_TOKENS = TILE_TOKENS / 32;

// By strip, row and block.
shared ivec4 cell_bytes[TILE_STRIPS * 64][2];
shared vec2 cell_scales[TILE_STRIPS * 64];

// Four weights as signed bytes, in the order 0, 2, 1, 3.
int signed_bytes(uint side, uint quad) {
    const uint stored = stored_pair(0, side, 2 * quad, 0, 0) | stored_pair(0, side, 2 * quad + 1, 0, 0) << 8;
    return int(ZERO == 0 ? stored : stored + (128 - ZERO) * 0x01010101u ^ 0x80808080u);
}

int add_byte_products(ivec4 a, ivec4 b, int sum) {
    [[unroll]] for (uint i = 0; i < 4; i++) sum += dotPacked4x8EXT(a[i], b[i]);
    return sum;
}

float add_block(ivec4 weights[2], vec2 weight_scales, ivec4 inputs[2], vec2 input_scales, float sum) {
    const int first = add_byte_products(weights[0], inputs[0], 0);
    if (SCALING == SCALING_SUPER_TWO) {
        const int second = add_byte_products(weights[1], inputs[1], 0);
        return fma(dot(vec2(first, second), weight_scales), input_scales.x, sum);
    }
    if (HAS_OFFSET) sum = fma(weight_scales.y, input_scales.y, sum);
    return fma(float(add_byte_products(weights[1], inputs[1], first)), weight_scales.x * input_scales.x, sum);
}

void main() {
    const Tile tile = find_tile();
    const uint lane = gl_LocalInvocationIndex % 32, team = gl_LocalInvocationIndex / 32;
    const uint first_cell = first_cell_of(tile.first_strip + team);

    float sums[OWN_TOKENS][16];
    [[unroll]] for (uint i = 0; i < OWN_TOKENS * 16; i++) sums[i / 16][i % 16] = 0;

    load_cell(0, first_cell, lane);
    [[dont_unroll]] for (uint cell = 0; cell < CELLS; cell++) {
        [[unroll]] for (uint side = 0; side < 2; side++) {
            const uint block = team * 64 + side * 32 + lane;
            cell_scales[block] = block_scales(0, side);
            [[unroll]] for (uint i = 0; i < 2; i++) {
                cell_bytes[block][i] = ivec4(signed_bytes(side, 4 * i), signed_bytes(side, 4 * i + 1),
                                             signed_bytes(side, 4 * i + 2), signed_bytes(side, 4 * i + 3));
            }
        }
        barrier();
        load_cell(0, first_cell + min(cell + 1, CELLS - 1), lane);

        [[dont_unroll]] for (uint block = 0; block < 4; block++) {
            ivec4 inputs[OWN_TOKENS][2];
            vec2 input_scales[OWN_TOKENS];
            [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
                const uint index = byte_block_index(tile.first_token + t * 32, cell * 4 + block, COLUMNS);
                inputs[t][0] = ivec4(LOAD(ConstWords4, 16, args.operand, index + lane, 0));
                inputs[t][1] = ivec4(LOAD(ConstWords4, 16, args.operand, index + lane, 32));
                input_scales[t] = ConstFloats2(args.operand).at[(index + 64) * 2 + lane];
            }
            [[unroll]] for (uint row = 0; row < 16; row++) {
                const uint index = (team * 16 + row) * 4 + block;
                const ivec4 weights[2] = cell_bytes[index];
                const vec2 weight_scales = cell_scales[index];
                [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
                    sums[t][row] =
                        add_block(weights, weight_scales, inputs[t], input_scales[t], sums[t][row]);
                }
            }
        }
        barrier();
    }
    [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
        finish_strip(tile.first_token + t * 32 + lane, tile.first_strip + team, sums[t]);
    }
}
