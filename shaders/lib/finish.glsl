// What follows a product's sums, for every product kernel: the norm's factor, bias, activation, residual, and the
// next product's operand. The unit is a quad: four adjacent results of one token.

#include "activation.glsl"
#include "operand.glsl"
#include "tile.glsl"

layout(constant_id = K_FACTOR) const uint FACTOR = FACTOR_FIXED;
layout(constant_id = K_SCALE) const float SCALE = 1;
layout(constant_id = K_SECOND_STRIDE) const uint SECOND_STRIDE = 0;
layout(constant_id = K_BIAS_STRIDE) const uint BIAS_STRIDE = 0;

const bool PAIRED = HAS(DO_GATE_PAIRED);
const uint STRIP_QUADS = PAIRED ? 2 : 4; // of results

// `quad` counts from the start of this matrix.
bool is_result(uint token, uint quad) {
    return token < tile.end_token && quad * 4 < args.row_count;
}

uint result_index(uint token, uint quad) {
    return (token * args.result_stride + tile.result_column) / 4 + quad;
}

// Everything that finishing a quad reads from memory, apart so that a kernel can ask for it early.
struct Extras {
    vec4 bias, second, old, next_norm; // in a paired gate, `second` is the bias of what it gates
    float factor;
};

vec4 load_bias(uint token, uint quad, bool is_gated) {
    if (STACKING == STACK_NONE) {
        const uint first = token * BIAS_STRIDE + args.first_row + (is_gated ? args.result_stride : 0);
        return ConstFloats4(args.bias).at[first / 4 + quad];
    }
    const uint quads = padded_rows() / 4;
    if (STACKING != STACK_JOINED) return ConstFloats4(args.bias).at[(2 * tile.matrix + uint(is_gated)) * quads + quad];
    vec4 sum = vec4(0);
    [[unroll]] for (uint choice = 0; choice < STACK; choice++) {
        const uvec2 end = route_end(tile.first_token * STACK + choice);
        sum += uintBitsToFloat(end.y) * ConstFloats4(args.bias).at[2 * end.x * quads + quad];
    }
    return sum;
}

Extras load_extras(uint token, uint quad) {
    Extras extras = Extras(vec4(0), vec4(0), vec4(0), vec4(1), args.gain);
    const uint column = tile.result_column / 4 + quad, second = token * SECOND_STRIDE;
    if (HAS(DO_BIAS)) extras.bias = load_bias(token, quad, HAS(DO_GATE_STORED));
    if (HAS(DO_BIAS) && PAIRED) extras.second = load_bias(token, quad, true);
    if (HAS(DO_GATE_STORED | DO_TIMES_EACH)) extras.second = ConstFloats4(args.second).at[second / 4 + column];
    if (HAS(DO_TIMES_SIGMOID)) extras.second = vec4(ConstFloats(args.second).at[second]);
    if (HAS(DO_ADD)) extras.old = Floats4(args.result).at[result_index(token, quad)];
    if (HAS(DO_NEXT_NORM)) extras.next_norm = ConstFloats4(args.next_norm).at[column];
    if (FACTOR == FACTOR_PER_ROW) extras.factor *= ConstFloats(args.factors).at[token];
    return extras;
}

// Returns the results.
vec4 finish_quad(uint token, uint quad, vec4 sums, vec4 gated_sums, Extras extras) {
    vec4 values = sums * extras.factor + extras.bias;
    const vec4 gated = PAIRED ? gated_sums * extras.factor + extras.second : HAS(DO_GATE_STORED) ? values : vec4(1);
    values = activate(HAS(DO_GATE_STORED) ? extras.second : values, gated) * SCALE;
    if (HAS(DO_TIMES_EACH)) values *= extras.second;
    if (HAS(DO_TIMES_SIGMOID)) values *= sigmoid(extras.second);
    if (HAS(DO_WEIGH_CHOICE)) values *= tile.choice_weight;
    if (HAS(DO_ADD)) values += extras.old;
    if (HAS(DO_STORE)) Floats4(args.result).at[result_index(token, quad)] = values;
    store_quad(OUTPUT_FORM, args.next_operand, token, tile.result_column / 4 + quad, args.result_stride,
               values * extras.next_norm);
    return values;
}

const bool LEAVES_TOTALS = HAS(DO_NEXT_NORM | DO_MAXIMA);

// What a quad adds to its strip's total: squares for the next norm, or the maximum for select.comp.
float quad_total(vec4 values) {
    return HAS(DO_MAXIMA) ? largest_of(values) : dot(values, values);
}

void store_strip_total(uint token, uint quad, vec4 totals) {
    Floats(args.totals).at[result_index(token, quad) / 4] = HAS(DO_MAXIMA) ? largest_of(totals) : sum_of(totals);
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
