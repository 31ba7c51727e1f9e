#version 460
// Copies each token's row of the embedding matrix into the residual, a quad an invocation. A matrix in several parts
// takes one dispatch for each, which skips the tokens of the others.
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/finish.glsl"
#define HELD 1
#include "lib/weights.glsl"

void main() {
    const uint ROW_GROUPS = DIVIDE_UP(COLUMNS / 4, THREADS);
    const uint token = workgroup_index() / ROW_GROUPS;
    const uint quad = workgroup_index() % ROW_GROUPS * THREADS + gl_LocalInvocationIndex;
    const uint row = ConstWords4(args.operand).at[token].x - args.first_token_id;
    if (row >= args.strip_count * 16) return;

    vec4 values = vec4(0);
    if (is_result(token, quad)) {
        const Extras extras = load_extras(token, quad);
        load_cell(0, row / 16 * CELLS + quad / 32, row % 8 * 4 + quad / 8 % 4);
        // Constant indices keep the cell in registers.
        [[unroll]] for (uint i = 0; i < 16; i++) {
            if (i == row % 16 / 8 * 8 + quad % 8) values = weight_quad(0, i / 8, i % 8, block_scales(0, i / 8));
        }
        values = finish_quad(token, quad, values, vec4(0), extras);
    }
    leave_totals(token, quad, values);
}
