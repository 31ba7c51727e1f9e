#version 460
// Copies each token's row of an embedding matrix, a quad an invocation. A matrix in several parts
// takes one dispatch for each, which skips the tokens of the others.
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/batch.glsl"
#include "lib/finish.glsl"
#define HELD 1
#include "lib/weights.glsl"

void main() {
    const uint ROW_GROUPS = DIVIDE_UP(COLUMNS / 4, THREADS);
    const uint token = workgroup_index() / ROW_GROUPS;
    const uint quad = workgroup_index() % ROW_GROUPS * THREADS + gl_LocalInvocationIndex;
    const Row record = load_row(args.operand, token);
    const uint wanted = HAS(DO_BY_POSITION) ? record.position : HAS(DO_BY_TEXT) ? uint(record.is_second_text) : record.token;
    const uint row = wanted - args.first_strip * 16;
    if (row >= args.strip_count * 16) return;
    tile = Tile(0, args.token_count, 0, args.weights, 0, 0, 0, 1);

    vec4 values = vec4(0);
    if (is_result(token, quad)) {
        const Extras extras = load_extras(token, quad);
        load_cell(0, uvec2(row / 16 * CELLS + quad / 32, 0), row % 8 * 4 + quad / 8 % 4);
        // Constant indices keep the cell in registers.
        [[unroll]] for (uint i = 0; i < 16; i++) {
            if (i == row % 16 / 8 * 8 + quad % 8) values = weight_quad(0, i / 8, i % 8, unpack_block(0, i / 8));
        }
        values = finish_quad(token, quad, values, vec4(0), extras);
    }
    leave_totals(token, quad, values);
}
