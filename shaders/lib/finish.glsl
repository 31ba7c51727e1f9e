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
    const uint token_tiles = TILE_TOKENS <= FEW_ROWS ? 1 : DIVIDE_UP(args.token_count, TILE_TOKENS);
    return Tile(workgroup_index() % token_tiles * TILE_TOKENS,
                args.first_strip + workgroup_index() / token_tiles * TILE_STRIPS);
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

const bool LEAVES_TOTALS = DOES(DO_NEXT_NORM | DO_MAXIMA);

// What a quad adds to its strip's total: squares for the next norm, or the maximum for select.comp.
float quad_total(vec4 values) {
    return DOES(DO_MAXIMA) ? largest_of(values) : dot(values, values);
}

void store_strip_total(uint token, uint quad, vec4 totals) {
    Floats(args.totals).at[result_index(token, quad) / 4] = DOES(DO_MAXIMA) ? largest_of(totals) : sum_of(totals);
}

// For a kernel whose invocation holds a whole strip's sums for a token.
void finish_strip(uint token, uint strip, float rows[16]) {
    vec4 sums[4];
    [[unroll]] for (uint i = 0; i < 16; i++) sums[i / 4][i % 4] = rows[i];
    const uint first = strip * STRIP_QUADS;
    Extras extras[STRIP_QUADS];
    [[unroll]] for (uint i = 0; i < STRIP_QUADS; i++) {
        if (is_result(token, first + i)) extras[i] = load_extras(token, first + i);
    }
    vec4 totals = vec4(0);
    [[unroll]] for (uint i = 0; i < STRIP_QUADS; i++) {
        if (is_result(token, first + i)) {
            totals[i] = quad_total(finish_quad(token, first + i, sums[i], sums[i | 2], extras[i]));
        }
    }
    if (LEAVES_TOTALS && is_result(token, first)) store_strip_total(token, first, totals);
}

shared vec4 quad_totals[LEAVES_TOTALS ? THREADS / 4 : 1];

// Every invocation calls this, four neighbours with the four quads of one strip.
void leave_totals(uint token, uint quad, vec4 values) {
    if (!LEAVES_TOTALS) return;
    const uint thread = gl_LocalInvocationIndex;
    quad_totals[thread / 4][thread % 4] = quad_total(values);
    barrier();
    if (thread % 4 == 0 && is_result(token, quad)) store_strip_total(token, quad, quad_totals[thread / 4]);
}
