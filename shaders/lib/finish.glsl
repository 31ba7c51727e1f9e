// What follows a product's sums, for every product kernel: the norm's factor, bias, gate, residual, and the next
// product's operand. The unit is a quad: four adjacent results of one token.

#include "operand.glsl"

layout(constant_id = K_CELLS) const uint CELLS = 1;
layout(constant_id = K_FINISH) const uint FINISH = DO_STORE;
layout(constant_id = K_FACTOR) const uint FACTOR = FACTOR_FIXED;
layout(constant_id = K_TILE_TOKENS) const uint TILE_TOKENS = 8;
layout(constant_id = K_TILE_STRIPS) const uint TILE_STRIPS = 1;

const uint COLUMNS = CELLS * CELL_COLUMNS;
const bool PAIRED = (FINISH & DO_GATE_PAIRED) != 0;
const uint STRIP_QUADS = PAIRED ? 2 : 4; // of results

#define DOES(what) ((FINISH & (what)) != 0)

struct Tile {
    uint first_token, first_strip;
};

// Tiles that share weights are neighbours, so they run together and meet in the cache.
Tile find_tile() {
    const uint token_tiles = DIVIDE_UP(args.token_count, TILE_TOKENS);
    return Tile(workgroup_index() % token_tiles * TILE_TOKENS, workgroup_index() / token_tiles * TILE_STRIPS);
}

// The first cell of a strip. Strips past the end repeat the last one, and their results are dropped.
uint first_cell_of(uint strip) {
    return min(strip, args.strip_count - 1) * CELLS;
}

// `quad` counts from the start of this matrix.
bool is_result(uint token, uint quad) {
    return token < args.token_count && quad * 4 < args.row_count;
}

uint result_index(uint token, uint quad) {
    return (token * args.result_stride + args.first_row) / 4 + quad;
}

// Everything that finishing a quad reads from memory, apart so that a kernel can ask for it early.
struct Extras {
    vec4 bias, gated_bias, old, next_norm;
    float factor;
};

Extras load_extras(uint token, uint quad) {
    Extras extras = Extras(vec4(0), vec4(0), vec4(0), vec4(1), args.gain);
    const uint column = args.first_row / 4 + quad;
    if (DOES(DO_BIAS)) extras.bias = ConstFloats4(args.bias).at[column];
    if (DOES(DO_BIAS) && PAIRED) extras.gated_bias = ConstFloats4(args.bias).at[args.result_stride / 4 + column];
    if (DOES(DO_ADD | DO_GATE_STORED)) extras.old = Floats4(args.result).at[result_index(token, quad)];
    if (DOES(DO_NEXT_NORM)) extras.next_norm = ConstFloats4(args.next_norm).at[column];
    if (FACTOR == FACTOR_PER_ROW) extras.factor *= ConstFloats(args.factors).at[token];
    return extras;
}

// The exponent is bounded because some drivers turn an overflow into NaN.
vec4 silu(vec4 x) {
    return x / (1.0 + exp(min(-x, 80.0)));
}

// Returns the results.
vec4 finish_quad(uint token, uint quad, vec4 sums, vec4 gated_sums, Extras extras) {
    vec4 values = sums * extras.factor + extras.bias;
    if (PAIRED) values = silu(values) * (gated_sums * extras.factor + extras.gated_bias);
    if (DOES(DO_GATE_STORED)) values *= silu(extras.old);
    if (DOES(DO_ADD)) values += extras.old;
    if (DOES(DO_STORE)) Floats4(args.result).at[result_index(token, quad)] = values;
    store_operand(args.next_operand, token, args.first_row / 4 + quad, args.result_stride, values * extras.next_norm);
    return values;
}

// For a kernel whose invocation holds a whole strip's sums for a token.
void finish_strip(uint token, uint strip, vec4 sums[4]) {
    [[unroll]] for (uint i = 0; i < STRIP_QUADS; i++) {
        const uint quad = strip * STRIP_QUADS + i;
        if (is_result(token, quad)) finish_quad(token, quad, sums[i], sums[i | 2], load_extras(token, quad));
    }
}

shared float quad_squares[DOES(DO_NEXT_NORM) ? THREADS : 1];

// Every invocation calls this, four neighbours with the four quads of one strip.
void leave_squares(uint token, uint quad, vec4 values) {
    if (!DOES(DO_NEXT_NORM)) return;
    const uint thread = gl_LocalInvocationIndex;
    quad_squares[thread] = dot(values, values);
    barrier();
    if (thread % 4 == 0 && is_result(token, quad)) {
        const float sum = quad_squares[thread] + quad_squares[thread + 1] + quad_squares[thread + 2] +
                          quad_squares[thread + 3];
        Floats(args.next_squares).at[result_index(token, quad) / 4] = sum;
    }
}
