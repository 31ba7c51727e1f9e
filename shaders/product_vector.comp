#version 460
// The product for up to 8 tokens in plain arithmetic. Each team of 32 invocations takes every PARTS-th cell of the
// tile's strips; its invocations need not share a subgroup.
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/finish.glsl"

const uint PARTS = THREADS / 32;
const uint TEAM_TOKENS = TILE_TOKENS, PASS_TOKENS = TILE_TOKENS;

#define HELD TILE_STRIPS
#include "lib/weights.glsl"
#define SUM_PARTS (PARTS * 4)
#define STAGING 0
#include "lib/reduce.glsl"

const uint SIDES = TILE_STRIPS * 2;

float sums[SIDES * TILE_TOKENS];

void multiply_cell(uint cell, uint lane) {
    [[unroll]] for (uint s = 0; s < TILE_STRIPS; s++) load_cell(s, uvec2(first_cell_of(tile.first_strip + s) + cell, 0), lane);
    Block blocks[SIDES];
    [[unroll]] for (uint i = 0; i < SIDES; i++) blocks[i] = unpack_block(i / 2, i % 2);

    const uint ROW_QUADS = OPERAND_COLUMNS / 4;
    const uint first_quad = tile.first_token * ROW_QUADS + (tile.operand_cell + cell) * 32 + lane % 4 * 8;
    [[unroll]] for (uint quad = 0; quad < 8; quad++) {
        vec4 weights[SIDES];
        [[unroll]] for (uint i = 0; i < SIDES; i++) weights[i] = weight_quad(i / 2, i % 2, quad, blocks[i]);
        [[unroll]] for (uint token = 0; token < TILE_TOKENS; token++) {
            const vec4 inputs = LOAD(ConstFloats4, 16, args.operand, first_quad, token * ROW_QUADS + quad);
            [[unroll]] for (uint i = 0; i < SIDES; i++) {
                sums[token * SIDES + i] = add_products(weights[i], inputs, sums[token * SIDES + i]);
            }
        }
    }
}

void main() {
    if (!find_tile()) return;
    const uint lane = gl_LocalInvocationIndex % 32, part = gl_LocalInvocationIndex / 32;
    begin_finishing();
    [[unroll]] for (uint i = 0; i < SIDES * TILE_TOKENS; i++) sums[i] = 0;

    [[dont_unroll]] for (uint round = 0; round < CHOICE_ROUNDS; round++) {
        choose_matrix(round, part);
        [[dont_unroll]] for (uint cell = part / CHOICE_PARTS; cell < CELLS; cell += PARTS / CHOICE_PARTS) {
            multiply_cell(cell, lane);
        }
    }

    [[unroll]] for (uint i = 0; i < SIDES * TILE_TOKENS; i++) {
        put_sum(sums_index(part * 4 + lane % 4, i / SIDES) + i % SIDES * 2, lane, sums[i]);
    }
    finish_pass(0);
}
