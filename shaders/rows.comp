#version 460
// All that is done to whole rows, in two stages that share their registers. A workgroup takes one run of a row's
// columns. The first stage makes a step's result: a norm, a mean, or the mix of the experts' results. The second makes a
// product's operand: it weighs the row by that product's norm, scales it to the form's range, and leaves the factor that
// the product applies to its sums.
#define ARGUMENTS rows_arguments
#include "lib/common.glsl"
#include "lib/activation.glsl"
#include "lib/batch.glsl"
#include "lib/operand.glsl"

layout(constant_id = K_WIDTH) const uint WIDTH = 128;
layout(constant_id = K_STACK) const uint RUNS = 1;
layout(constant_id = K_USED) const uint USED = 1;
layout(constant_id = K_RESULT_FORM) const uint RESULT_FORM = OPERAND_NONE;
layout(constant_id = K_MIXED_FORM) const uint MIXED_FORM = OPERAND_FLOAT;

const uint COLUMNS = DIVIDE_UP(WIDTH, CELL_COLUMNS) * CELL_COLUMNS;
const uint NORM_QUADS = DIVIDE_UP(WIDTH * RUNS, CELL_COLUMNS) * CELL_COLUMNS / 4;
const uint OWN_QUADS = 2 * DIVIDE_UP(COLUMNS / 8, THREADS);
const float HALF_TARGET = 1024; // for a row's largest value

shared vec2 totals[THREADS + 16];

uint row, run;
vec4 own[OWN_QUADS]; // in octets, and 0 past the width

uint quad_of(uint i) {
    return (i / 2 * THREADS + gl_LocalInvocationIndex) * 2 + i % 2;
}

// Loads past the width repeat the last quad, so that none is conditional.
uint present_quad(uint i) {
    return min(quad_of(i), (WIDTH - 1) / 4);
}

vec4 within_width(uint i, vec4 values) {
    if (WIDTH == OWN_QUADS * 4 * THREADS) return values;
    return mix(vec4(0), values, lessThan(quad_of(i) * 4 + uvec4(0, 1, 2, 3), uvec4(WIDTH)));
}

vec2 combine(uint first, uint count, uint stride) {
    vec2 total = vec2(0);
    [[unroll]] for (uint i = 0; i < count; i++) {
        const vec2 part = totals[first + i * stride];
        total = vec2(total.x + part.x, max(total.y, part.y));
    }
    return total;
}

// The sum of every invocation's x, and the largest y.
vec2 reduce(vec2 share) {
    const uint thread = gl_LocalInvocationIndex;
    totals[thread] = share;
    barrier();
    if (thread < 16) totals[THREADS + thread] = combine(thread, THREADS / 16, 16);
    barrier();
    return combine(THREADS, 16, 1);
}

// ---- Loading ----

// After sorting, a choice's route starts with its place.
uint place_of_choice(uint choice) {
    return ConstWords(args.routes).at[choice * (ROUTE_BYTES / 4)];
}

void add_row(uint form, uint source, float weight) {
    const uint first = (args.values_at + run * args.run_stride) / 4;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] += weight * within_width(i, load_quad(form, args.values, source, first + present_quad(i), args.values_stride));
    }
}

void load_values() {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = vec4(0);
    if (HAS(ROW_MIX)) {
        [[unroll]] for (uint i = 0; i < USED; i++) {
            const uint choice = row * USED + i;
            add_row(MIXED_FORM, place_of_choice(choice),
                    args.scale * ConstFloats(args.routes).at[(choice + 1) * (ROUTE_BYTES / 4) - 1]);
        }
    } else if (HAS(ROW_MEAN)) {
        const Run rows = load_run_record(args.batch, args.runs_at, load_row(args.batch, row).run);
        for (uint i = 0; i < rows.row_count; i++) {
            add_row(OPERAND_FLOAT, row_of_run(args.batch, args.order_at, rows, i), 1 / float(rows.row_count));
        }
    } else {
        add_row(OPERAND_FLOAT, row, 1);
    }
}

// ---- Norms ----

float largest_own() {
    float largest = 1e-30;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) largest = max(largest, largest_of(abs(own[i])));
    return largest;
}

// Multiplies by the weights. Returns the factor that completes the norm, and the largest value.
vec2 weigh(uvec2 norm, bool centres) {
    float sum = 0, squares = 0;
    if (centres) {
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sum += sum_of(own[i]);
        sum = reduce(vec2(sum, 0)).x;
    }
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        if (centres) own[i] = within_width(i, own[i] - sum * (1 / float(WIDTH)));
        squares += dot(own[i], own[i]);
        own[i] *= ConstFloats4(norm).at[run * (WIDTH / 4) + present_quad(i)];
    }
    const vec2 total = reduce(vec2(squares, largest_own()));
    return vec2(inversesqrt(total.x * (1 / float(WIDTH)) + EPSILON), total.y);
}

void complete_norm(uvec2 norm, float factor, bool has_bias) {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] *= factor;
        if (!has_bias) continue;
        own[i] += within_width(i, ConstFloats4(norm).at[NORM_QUADS + run * (WIDTH / 4) + present_quad(i)]);
    }
}

// ---- The result ----

void apply_gates() {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        own[i] *= silu(ConstFloats4(args.gates).at[(row * args.gates_stride + run * WIDTH) / 4 + present_quad(i)]);
    }
}

void make_result() {
    const uint first = run * (WIDTH / 4);
    vec4 old[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS && HAS(ROW_ADD); i++) {
        old[i] = Floats4(args.result).at[row * args.result_stride / 4 + first + present_quad(i)];
    }
    if (HAS(ROW_GATE_BEFORE)) apply_gates();
    complete_norm(args.norm, HAS(ROW_NORM) ? weigh(args.norm, HAS(ROW_CENTRE)).x : 1, HAS(ROW_BIAS));
    if (HAS(ROW_GATE_AFTER)) apply_gates();
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        if (HAS(ROW_ADD)) own[i] += within_width(i, old[i]);
        if (!HAS(ROW_MIX)) own[i] *= args.scale;
        if (quad_of(i) * 4 < WIDTH) store_quad(RESULT_FORM, args.result, row, first + quad_of(i), args.result_stride, own[i]);
    }
}

// ---- The operand ----

// Four neighbours hold a block.
void store_bytes(uint token, uint octet, vec4 first, vec4 second) {
    const uint thread = gl_LocalInvocationIndex;
    barrier();
    totals[thread].y = max(largest_of(max(abs(first), abs(second))), 1e-30);
    barrier();
    float largest = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) largest = max(largest, totals[thread / 4 * 4 + i].y);
    const mat2x4 integers = mat2x4(round(first * (127 / largest)), round(second * (127 / largest)));
    totals[thread].x = sum_of(integers[0] + integers[1]);
    barrier();
    if (octet >= COLUMNS / 8) return;

    uvec2 words;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        const uvec4 bytes = uvec4(ivec4(integers[i])) & 0xffu;
        words[i] = bytes.x | bytes.z << 8 | bytes.y << 16 | bytes.w << 24; // the weights' order
    }
    const uint index = byte_block_index(token, run * (COLUMNS / 32) + octet / 4, RUNS * COLUMNS);
    Words2(args.operand).at[(index + octet / 2 % 2 * 32 + token % 32) * 2 + octet % 2] = words;
    if (octet % 4 != 0) return;
    Floats2(args.operand).at[(index + 64) * 2 + token % 32] = vec2(1, combine(thread, 4, 1).x) * (largest / 127);
}

// Several runs share one factor, so their halves take the fixed headroom.
void make_operand(uint token) {
    const bool has_bias = HAS(ROW_BIAS << ROW_NEXT_SHIFT);
    const bool fits_row = OUTPUT_FORM == OPERAND_HALF && RUNS == 1;
    vec2 found = vec2(1, 0); // as `weigh` returns
    if (HAS(ROW_NORM << ROW_NEXT_SHIFT)) found = weigh(args.next_norm, HAS(ROW_CENTRE << ROW_NEXT_SHIFT));
    if (has_bias) complete_norm(args.next_norm, found.x, true);
    if (has_bias || !HAS(ROW_NORM << ROW_NEXT_SHIFT)) found = vec2(1, fits_row ? reduce(vec2(0, largest_own())).y : 0);
    const float scale = fits_row ? HALF_TARGET / found.y : OUTPUT_FORM == OPERAND_HALF ? 1.0 / HALF_HEADROOM : 1;
    if (gl_LocalInvocationIndex == 0 && run == 0) Floats(args.factors).at[token] = found.x / scale;

    [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2) {
        const uint octet = quad_of(i) / 2, in_row = run * (COLUMNS / 8) + octet;
        if (OUTPUT_FORM == OPERAND_BYTES) store_bytes(token, octet, own[i], own[i + 1]);
        if (octet >= COLUMNS / 8) continue;
        if (OUTPUT_FORM == OPERAND_HALF) {
            Words4(args.operand).at[half_octet_index(token, in_row, RUNS * COLUMNS)] =
                uvec4(pack_halves(own[i] * scale), pack_halves(own[i + 1] * scale));
        } else {
            store_quad(OUTPUT_FORM, args.operand, token, 2 * in_row, RUNS * COLUMNS, own[i]);
            store_quad(OUTPUT_FORM, args.operand, token, 2 * in_row + 1, RUNS * COLUMNS, own[i + 1]);
        }
    }
}

void main() {
    row = workgroup_index() / (HAS(ROW_SCATTER) ? USED : RUNS);
    run = workgroup_index() % RUNS;
    const uint token = HAS(ROW_SCATTER) ? place_of_choice(workgroup_index()) : row;
    load_values();
    if (RESULT_FORM != OPERAND_NONE) make_result();
    if (OUTPUT_FORM != OPERAND_NONE) make_operand(token);
}
