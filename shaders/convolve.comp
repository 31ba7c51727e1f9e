#version 460
// A causal convolution of each channel. An invocation takes four channels of CHUNK rows of a run. Only the one with the
// run's first rows touches the state, so that can be changed in place.
#define ARGUMENTS recurrence_arguments
#include "lib/common.glsl"
#include "lib/activation.glsl"
#include "lib/operand.glsl"
#include "lib/recurrence.glsl"

layout(constant_id = K_WIDTH) const uint CHANNELS = 4;
layout(constant_id = K_TAPS) const uint TAPS = 4;
layout(constant_id = K_CHUNK) const uint CHUNK = CONVOLVED_ROWS; // 1 when decoding

const bool GATED = FLAGS != 0;
const uint QUADS = CHANNELS / 4, PAST = TAPS - 1;
const uint X = 0, BEFORE = 1, AFTER = 2;

uint quad;

vec4 load_input(uint index) {
    const uint row = row_at(index);
    return GATED ? load_values(row, X, quad) * load_values(row, BEFORE, quad) : load_values(row, X, quad);
}

void main() {
    const uint ROW_GROUPS = DIVIDE_UP(QUADS, THREADS), tile = workgroup_index() / ROW_GROUPS;
    quad = workgroup_index() % ROW_GROUPS * THREADS + gl_LocalInvocationIndex;
    if (quad >= QUADS) return;
    const uvec2 record = CHUNK == 1 ? uvec2(tile, 0) : load_tile_record(args.batch, args.tiles_at, tile);
    const uint first = record.y;
    open_run(record.x);

    vec4 weights[TAPS + 1], inputs[PAST + CHUNK]; // the last weight is the bias
    [[unroll]] for (uint tap = 0; tap <= TAPS; tap++) weights[tap] = ConstFloats4(args.tables).at[tap * QUADS + quad];
    [[unroll]] for (uint i = 0; i < CHUNK; i++) inputs[PAST + i] = load_input(first + i);
    [[unroll]] for (uint i = 0; i < PAST; i++) {
        inputs[i] = first == 0 ? load_state(i * QUADS + quad) : load_input(first - PAST + i);
    }
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        vec4 sum = weights[TAPS];
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) sum = fma(weights[tap], inputs[i + tap], sum);
        const uint row = row_at(first + i);
        sum = activate(sum, vec4(1)) * (GATED ? load_values(row, AFTER, quad) : vec4(1));
        if (first + i < run.row_count) store_quad(OUTPUT_FORM, args.result, row, quad, args.result_stride, sum);
    }
    if (first != 0) return;
    [[unroll]] for (uint i = 0; i < PAST; i++) {
        vec4 kept = CHUNK == 1 ? inputs[i + 1] : load_input(run.row_count + i - PAST);
        [[unroll]] for (uint old = i + 1; old < PAST && CHUNK > 1; old++) {
            if (old == run.row_count + i) kept = inputs[old];
        }
        store_state(i * QUADS + quad, kept);
    }
}
