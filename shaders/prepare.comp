#version 460
// Turns one row of floats into a product's operand: weighs it by the norm, scales it to the form's range, and leaves
// the factor that the product applies to its sums.
#define ARGUMENTS prepare_arguments
#include "lib/common.glsl"
#include "lib/operand.glsl"

layout(constant_id = K_CELLS) const uint CELLS = 1;

const uint COLUMNS = CELLS * CELL_COLUMNS;
const uint OWN_OCTETS = DIVIDE_UP(COLUMNS / 8, THREADS);
const float HALF_TARGET = 1024; // for a row's largest value

shared vec2 totals[THREADS + 16];

vec4 load_quad(uint token, uint quad) {
    return ConstFloats4(args.values).at[token * (COLUMNS / 4) + quad];
}

vec4 weigh(vec4 values, uint quad) {
    return args.has_norm != 0 ? values * ConstFloats4(args.norm).at[quad] : values;
}

// The sum of x and the largest y of `count` totals.
vec2 combine(uint first, uint count, uint stride) {
    vec2 total = vec2(0);
    [[unroll]] for (uint i = 0; i < count; i++) {
        const vec2 part = totals[first + i * stride];
        total = vec2(total.x + part.x, max(total.y, part.y));
    }
    return total;
}

void store_byte_block(uint token, uint block) {
    vec4 values[8];
    float largest = 1e-30;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        values[i] = weigh(load_quad(token, block * 8 + i), block * 8 + i);
        largest = max(largest, largest_of(abs(values[i])));
    }
    uvec4 words[2];
    float sum = 0;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        const vec4 integers = round(values[i] * (127 / largest));
        const uvec4 bytes = uvec4(ivec4(integers)) & 0xffu;
        words[i / 4][i % 4] = bytes.x | bytes.z << 8 | bytes.y << 16 | bytes.w << 24; // the weights' order
        sum += sum_of(integers);
    }
    const uint index = byte_block_index(token, block, COLUMNS);
    Words4(args.operand).at[index + token % 32] = words[0];
    Words4(args.operand).at[index + 32 + token % 32] = words[1];
    Floats2(args.operand).at[(index + 64) * 2 + token % 32] = vec2(1, sum) * (largest / 127);
}

void main() {
    const uint token = workgroup_index(), thread = gl_LocalInvocationIndex;

    vec4 own[OWN_OCTETS * 2];
    vec2 total = vec2(0, 1e-30); // of squares, and the largest weighed value
    [[unroll]] for (uint i = 0; i < OWN_OCTETS * 2; i++) {
        const uint quad = (i / 2 * THREADS + thread) * 2 + i % 2;
        if (quad >= COLUMNS / 4) continue;
        const vec4 values = load_quad(token, quad);
        own[i] = weigh(values, quad);
        total = vec2(total.x + dot(values, values), max(total.y, largest_of(abs(own[i]))));
    }
    totals[thread] = total;
    barrier();
    if (thread < 16) totals[THREADS + thread] = combine(thread, THREADS / 16, 16);
    barrier();
    total = combine(THREADS, 16, 1);

    const float scale = OUTPUT_FORM == OPERAND_HALF ? HALF_TARGET / total.y : 1;
    if (thread == 0) {
        const float inverse_rms = args.has_norm != 0 ? inversesqrt(total.x * args.inverse_width + args.epsilon) : 1;
        Floats(args.factors).at[token] = inverse_rms / scale;
    }
    if (OUTPUT_FORM == OPERAND_BYTES) {
        for (uint block = thread; block < COLUMNS / 32; block += THREADS) store_byte_block(token, block);
        return;
    }
    [[unroll]] for (uint i = 0; i < OWN_OCTETS; i++) {
        const uint octet = i * THREADS + thread;
        if (octet >= COLUMNS / 8) continue;
        if (OUTPUT_FORM == OPERAND_HALF) {
            Words4(args.operand).at[half_octet_index(token, octet, COLUMNS)] =
                uvec4(pack_halves(own[2 * i] * scale), pack_halves(own[2 * i + 1] * scale));
        } else {
            store_operand(args.operand, token, 2 * octet, COLUMNS, own[2 * i]);
            store_operand(args.operand, token, 2 * octet + 1, COLUMNS, own[2 * i + 1]);
        }
    }
}
