#version 460
// The product for many tokens on cooperative matrices of any shape and layout. Both operands pass through shared
// memory, a slab (8 columns of each block of a cell) at a time. Each 32 invocations unpack one strip; each subgroup
// sums TEAM_STRIPS by TEAM_TOKENS results.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/finish.glsl"

layout(constant_id = K_TEAM_STRIPS) const uint TEAM_STRIPS = 1;
layout(constant_id = K_TEAM_TOKENS) const uint TEAM_TOKENS = 16;
layout(constant_id = K_MATRIX_M) const uint M = 16;
layout(constant_id = K_MATRIX_N) const uint N = 16;
layout(constant_id = K_MATRIX_K) const uint K = 16;

const uint PASS_TOKENS = N;
const uint STRIP_TEAMS = TILE_STRIPS / TEAM_STRIPS;
const uint ROW_MATRICES = TEAM_STRIPS * 16 / M, TOKEN_MATRICES = TEAM_TOKENS / N;
const uint SLAB_STRIDE = 5; // vectors: four and one that keeps rows out of each other's banks
const uint INPUTS_AT = TILE_STRIPS * 16 * SLAB_STRIDE;
const uint INPUT_LOADS = DIVIDE_UP(TILE_TOKENS * 4, THREADS);

#define HELD 1
#include "lib/weights.glsl"
#define SUM_PARTS 1
#define STAGING (INPUTS_AT + TILE_TOKENS * SLAB_STRIDE)
#include "lib/reduce.glsl"

#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

Sums sums[ROW_MATRICES * TOKEN_MATRICES];
uvec4 fetched[INPUT_LOADS];

void fetch_inputs(uint slab) {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        const uint item = min(i * THREADS + gl_LocalInvocationIndex, TILE_TOKENS * 4 - 1);
        const uint present = tile.operand_cell * 4 + min(slab, CELLS * 4 - 1);
        const uint index = half_slab_index(tile.first_token / 8 + item / 32, present, OPERAND_COLUMNS);
        fetched[i] = ConstWords4(args.operand).at[index + item % 32];
    }
}

void publish_weights(uint slab, Block blocks[2]) {
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint side = 0; side < 2; side++) {
        uvec4 words;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            words[i] = packHalf2x16(weight_pair(0, side, slab * 4 + i, blocks[side]));
        }
        scratch[(thread / 32 * 16 + side * 8 + thread % 32 / 4) * SLAB_STRIDE + thread % 4] = words;
    }
}

void publish_inputs() {
    [[unroll]] for (uint i = 0; i < INPUT_LOADS; i++) {
        const uint item = i * THREADS + gl_LocalInvocationIndex;
        if (item < TILE_TOKENS * 4) scratch[INPUTS_AT + item / 4 * SLAB_STRIDE + item % 4] = fetched[i];
    }
}

void multiply_slab(uint first_row, uint first_token) {
    for (uint vector = 0; vector < 4; vector += K / 8) {
        coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left[ROW_MATRICES];
        [[unroll]] for (uint m = 0; m < ROW_MATRICES; m++) {
            coopMatLoad(left[m], scratch, (first_row + m * M) * SLAB_STRIDE + vector, SLAB_STRIDE,
                        gl_CooperativeMatrixLayoutRowMajor);
        }
        [[unroll]] for (uint n = 0; n < TOKEN_MATRICES; n++) {
            coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;
            coopMatLoad(right, scratch, INPUTS_AT + (first_token + n * N) * SLAB_STRIDE + vector, SLAB_STRIDE,
                        gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint m = 0; m < ROW_MATRICES; m++) {
                sums[n * ROW_MATRICES + m] = coopMatMulAdd(left[m], right, sums[n * ROW_MATRICES + m]);
            }
        }
    }
    barrier();
}

void main() {
    if (!find_tile()) return;
    const uint lane = gl_LocalInvocationIndex % 32;
    const uint first_cell = first_cell_of(tile.first_strip + gl_LocalInvocationIndex / 32);
    const uint first_row = gl_SubgroupID % STRIP_TEAMS * TEAM_STRIPS * 16, token_team = gl_SubgroupID / STRIP_TEAMS;

    load_cell(0, uvec2(first_cell, 0), lane);
    fetch_inputs(0);
    begin_finishing();
    [[unroll]] for (uint i = 0; i < ROW_MATRICES * TOKEN_MATRICES; i++) sums[i] = Sums(0);

    [[dont_unroll]] for (uint cell = 0; cell < CELLS; cell++) {
        const uint next_cell = first_cell + min(cell + 1, CELLS - 1);
        const Block blocks[2] = Block[](unpack_block(0, 0), unpack_block(0, 1));
        load_scales(0, uvec2(next_cell, 0), lane);
        [[dont_unroll]] for (uint slab = 0; slab < 4; slab++) {
            publish_inputs();
            fetch_inputs(cell * 4 + slab + 1);
            // Constant indices keep the cell in registers.
            [[unroll]] for (uint i = 0; i < 4; i++) {
                if (i != slab) continue;
                publish_weights(i, blocks);
                if (i % 2 == 1) load_half(0, uvec2(next_cell, 0), lane, i / 2);
            }
            barrier();
            multiply_slab(first_row, token_team * TEAM_TOKENS);
        }
    }

    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        [[unroll]] for (uint i = 0; i < ROW_MATRICES * TOKEN_MATRICES; i++) {
            if (i / ROW_MATRICES != pass) continue;
            coopMatStore(sums[i], scratch, sums_index(0, token_team * N) + (first_row + i % ROW_MATRICES * M) / 4,
                         SUM_STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
        }
        finish_pass(pass);
    }
}
