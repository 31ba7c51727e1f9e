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
shared vec2 cell_scales[TILE_STRIPS * 64], later_scales[TYPE == Q2_K ? TILE_STRIPS * 64 : 1];

// Four weights as signed bytes, in the order 0, 2, 1, 3.
int signed_bytes(uint side, uint quad, in Block block) {
    if (HAS_PLAIN_CODES) {
        const uint stored = stored_pair(0, side, 2 * quad, 0) | stored_pair(0, side, 2 * quad + 1, 0) << 8;
        return int(ZERO == 0 ? stored : stored + (128 - ZERO) * 0x01010101u ^ 0x80808080u);
    }
    block.scales = vec2[](vec2(1, 0), vec2(1, 0));
    const ivec4 bytes = ivec4(weight_quad(0, side, quad, block)) & 0xff;
    return bytes.x | bytes.z << 8 | bytes.y << 16 | bytes.w << 24;
}

int add_byte_products(ivec4 a, ivec4 b, in int sum) {
    [[unroll]] for (uint i = 0; i < 4; i++) sum += dotPacked4x8EXT(a[i], b[i]);
    return sum;
}

// `input_scales` is the block's scale and its sum.
float add_block(uint index, ivec4 inputs[2], vec2 input_scales, in float sum) {
    const vec2 scales = cell_scales[index];
    const int first = add_byte_products(cell_bytes[index][0], inputs[0], 0);
    const int rest = add_byte_products(cell_bytes[index][1], inputs[1], SCALES_HALF_BLOCKS ? 0 : first);
    if (!SCALES_HALF_BLOCKS) {
        return fma(float(rest), scales.x * input_scales.x, HAS_MINIMUM ? fma(scales.y, input_scales.y, sum) : sum);
    }
    if (TYPE != Q2_K) return fma(dot(vec2(first, rest), scales), input_scales.x, sum);
    const vec2 later = later_scales[index];
    const float first_sum = float(add_byte_products(ivec4(0x01010101), inputs[0], 0)) * input_scales.x;
    sum += dot(vec2(first_sum, input_scales.y - first_sum), vec2(scales.y, later.y));
    return fma(dot(vec2(first, rest), vec2(scales.x, later.x)), input_scales.x, sum);
}

void publish_block(uint side, uint index) {
    const Block block = unpack_block(0, side);
    cell_scales[index] = vec2(block.scales[0].x, HAS_MINIMUM ? block.scales[0].y : block.scales[1].x);
    if (TYPE == Q2_K) later_scales[index] = block.scales[1];
    [[unroll]] for (uint i = 0; i < 2; i++) {
        ivec4 words;
        [[unroll]] for (uint quad = 0; quad < 4; quad++) words[quad] = signed_bytes(side, 4 * i + quad, block);
        cell_bytes[index][i] = words;
    }
}

void main() {
    if (!find_tile()) return;
    const uint lane = gl_LocalInvocationIndex % 32, team = gl_LocalInvocationIndex / 32;
    const uint first_cell = first_cell_of(tile.first_strip + team);

    float sums[OWN_TOKENS][16];
    [[unroll]] for (uint i = 0; i < OWN_TOKENS * 16; i++) sums[i / 16][i % 16] = 0;

    load_cell(0, uvec2(first_cell, 0), lane);
    [[dont_unroll]] for (uint cell = 0; cell < CELLS; cell++) {
        [[unroll]] for (uint side = 0; side < 2; side++) publish_block(side, team * 64 + side * 32 + lane);
        barrier();
        load_cell(0, uvec2(first_cell + min(cell + 1, CELLS - 1), 0), lane);

        [[dont_unroll]] for (uint block = 0; block < 4; block++) {
            ivec4 inputs[OWN_TOKENS][2];
            vec2 input_scales[OWN_TOKENS];
            [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
                const uint index =
                    byte_block_index(tile.first_token + t * 32, (tile.operand_cell + cell) * 4 + block, OPERAND_COLUMNS);
                inputs[t][0] = ivec4(LOAD(ConstWords4, 16, args.operand, index + lane, 0));
                inputs[t][1] = ivec4(LOAD(ConstWords4, 16, args.operand, index + lane, 32));
                input_scales[t] = ConstFloats2(args.operand).at[(index + 64) * 2 + lane];
            }
            [[unroll]] for (uint row = 0; row < 16; row++) {
                [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
                    sums[t][row] = add_block((team * 16 + row) * 4 + block, inputs[t], input_scales[t], sums[t][row]);
                }
            }
        }
        barrier();
    }
    [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
        finish_strip(tile.first_token + t * 32 + lane, tile.first_strip + team, sums[t]);
    }
}
