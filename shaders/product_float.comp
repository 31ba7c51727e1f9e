#version 460
// The product for many tokens in plain arithmetic, a slab (8 columns of each block of a cell) at a time. Each team of
// 32 invocations unpacks one strip, and each invocation sums that strip for every 32nd token.
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/finish.glsl"
#define HELD 1
#include "lib/weights.glsl"

const uint OWN_TOKENS = TILE_TOKENS / 32;
const uint INPUT_LOADS = DIVIDE_UP(TILE_TOKENS * 8, THREADS);

shared vec4 slab_weights[TILE_STRIPS * 16 * 8];
shared vec4 slab_inputs[TILE_TOKENS * 8];

vec4 fetched[INPUT_LOADS];
float sums[OWN_TOKENS][16];

// Rotating a token's quads by its index spreads both the writes and the reads over the banks.
uint input_index(uint token, uint quad) {
    return token * 8 + (quad ^ token % 8);
}

void fetch_inputs(uint slab) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        const uint item = min(i * THREADS + gl_LocalInvocationIndex, TILE_TOKENS * 8 - 1);
        const uint quad = (tile.operand_cell + min(slab / 4, CELLS - 1)) * 32 + item % 8 / 2 * 8 + slab % 4 * 2 + item % 2;
        fetched[i] = ConstFloats4(args.operand).at[(tile.first_token + item / 8) * (OPERAND_COLUMNS / 4) + quad];
    }
}

void publish_weights(uint slab, Block blocks[2]) {
    const uint lane = gl_LocalInvocationIndex % 32, team = gl_LocalInvocationIndex / 32;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        slab_weights[team * 128 + i / 2 * 64 + lane * 2 + i % 2] =
            weight_quad(0, i / 2, slab * 2 + i % 2, blocks[i / 2]);
    }
}

void multiply_quad(uint quad) {
    const uint lane = gl_LocalInvocationIndex % 32, team = gl_LocalInvocationIndex / 32;
    vec4 inputs[OWN_TOKENS];
    [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) inputs[t] = slab_inputs[input_index(t * 32 + lane, quad)];
    [[unroll]] for (uint row = 0; row < 16; row++) {
        const vec4 weights = slab_weights[(team * 16 + row) * 8 + quad];
        [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
            sums[t][row] = add_products(weights, inputs[t], sums[t][row]);
        }
    }
}

void main() {
    if (!find_tile()) return;
    const uint lane = gl_LocalInvocationIndex % 32, team = gl_LocalInvocationIndex / 32;
    const uint first_cell = first_cell_of(tile.first_strip + team);

    [[unroll]] for (uint i = 0; i < OWN_TOKENS * 16; i++) sums[i / 16][i % 16] = 0;

    load_cell(0, uvec2(first_cell, 0), lane);
    fetch_inputs(0);
    [[dont_unroll]] for (uint cell = 0; cell < CELLS; cell++) {
        const Block blocks[2] = Block[](unpack_block(0, 0), unpack_block(0, 1));
        [[dont_unroll]] for (uint slab = 0; slab < 4; slab++) {
            // Constant indices keep the cell in registers.
            [[unroll]] for (uint i = 0; i < 4; i++) {
                if (i == slab) publish_weights(i, blocks);
            }
            [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
                const uint item = i * THREADS + gl_LocalInvocationIndex;
                if (item < TILE_TOKENS * 8) slab_inputs[input_index(item / 8, item % 8)] = fetched[i];
            }
            barrier();
            fetch_inputs(cell * 4 + slab + 1);
            if (slab == 3) load_cell(0, uvec2(first_cell + min(cell + 1, CELLS - 1), 0), lane);

            [[dont_unroll]] for (uint first = 0; first < 8; first += 4) {
                [[unroll]] for (uint quad = 0; quad < 4; quad++) multiply_quad(first + quad);
            }
            barrier();
        }
    }
    [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
        finish_strip(tile.first_token + t * 32 + lane, tile.first_strip + team, sums[t]);
    }
}
