#version 460
// Flash attention in plain arithmetic, for 128 invocations and 128 keys at a time. An invocation scores one key for
// every line, turns a share of one line's scores into weights, and sums one value octet of each slice.
#define ARGUMENTS attention_arguments
#include "lib/common.glsl"
#define SHOW_CACHE_TO_WORKGROUP() memoryBarrierBuffer(), barrier()
#include "lib/attention.glsl"

const uint LINE_SHARES = 128 / TILE_LINES; // TILE_LINES is 4, 8, 16 or 32
const uint SHARE_QUADS = TILE_LINES / 4;
const uint SCORE_STRIDE = 33;

shared vec4 queries[LIVE_LINES * SLICES * 8];
shared vec4 scores[TILE_LINES * SCORE_STRIDE]; // in value order
shared float shares[128];
shared float line_factors[TILE_LINES];

float sums[LIVE_LINES * SLICES];
float maximum = NO_SCORE, total = 0; // of the invocation's line, and of its share of that line

mat2x4 unpack_octet(uint side, uvec4 octet, uvec4 scales, uint run) {
    return mat2x4(octet_pair(side, octet, scales, run, 0), octet_pair(side, octet, scales, run, 1),
                  octet_pair(side, octet, scales, run, 2), octet_pair(side, octet, scales, run, 3));
}

void score_keys(uint first_chunk) {
    const uint key = gl_LocalInvocationIndex % 32, part = gl_LocalInvocationIndex / 32, chunk = first_chunk + part;
    const uvec2 address = find_side(page_of(chunk), work.kv_head, KEYS);
    float products[LIVE_LINES];
    [[unroll]] for (uint line = 0; line < LIVE_LINES; line++) products[line] = 0;

    const uint slices = chunk * 32 + key <= work.last_position ? SLICES : 0;
    for (uint slice = 0; slice < slices; slice++) {
        const uvec4 scales = load_octet_scales(address, KEYS, chunk, slice, key % 8 * 4);
        uvec4 octets[4];
        [[unroll]] for (uint t = 0; t < 4; t++) {
            octets[t] = load_octet(address, KEYS, chunk, 0, slice * 128 + key * 4 + t);
        }
        [[unroll]] for (uint t = 0; t < 4; t++) {
            const mat2x4 values = unpack_octet(KEYS, octets[t], scales, key / 8);
            [[unroll]] for (uint i = 0; i < 2 * LIVE_LINES; i++) {
                const vec4 query = queries[(i / 2 * SLICES + slice) * 8 + t * 2 + i % 2];
                products[i / 2] = add_products(query, values[i % 2], products[i / 2]);
            }
        }
    }
    const uint place = part * 32 + value_order(key);
    [[unroll]] for (uint line = 0; line < TILE_LINES; line++) {
        const bool seen = line < LIVE_LINES && chunk * 32 + key <= position_of(line);
        scores[line * SCORE_STRIDE + place / 4][place % 4] = seen ? products[min(line, LIVE_LINES - 1)] : MASKED;
    }
    barrier();
}

void weigh_scores() {
    const uint thread = gl_LocalInvocationIndex, line = thread / LINE_SHARES;
    const uint first = line * SCORE_STRIDE + thread % LINE_SHARES;
    float largest = maximum;
    [[unroll]] for (uint i = 0; i < SHARE_QUADS; i++) {
        largest = max(largest, largest_of(scores[first + i * LINE_SHARES]));
    }
    shares[thread] = largest;
    barrier();
    [[unroll]] for (uint i = 0; i < LINE_SHARES; i++) largest = max(largest, shares[line * LINE_SHARES + i]);

    const float factor = exp2(maximum - largest);
    maximum = largest;
    total *= factor;
    [[unroll]] for (uint i = 0; i < SHARE_QUADS; i++) {
        const vec4 weights = exp2(scores[first + i * LINE_SHARES] - maximum);
        scores[first + i * LINE_SHARES] = weights;
        total += sum_of(weights);
    }
    if (thread % LINE_SHARES == 0) line_factors[line] = factor;
    barrier();
}

void add_values(uint first_chunk) {
    const uint lane = gl_LocalInvocationIndex % 32, run = gl_LocalInvocationIndex / 32;
    [[unroll]] for (uint i = 0; i < LIVE_LINES * SLICES; i++) sums[i] *= line_factors[i / SLICES];
    for (uint part = 0; part < 4 && (first_chunk + part) * 32 <= work.last_position; part++) {
        const uint chunk = first_chunk + part;
        const uvec2 address = find_side(page_of(chunk), work.kv_head, VALUES);
        mat2x4 values[SLICES];
        [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
            uvec4 octet = load_octet(address, VALUES, chunk, slice * 4, run * 32 + lane);
            if (VALUE_BITS == 16) octet = without_absent(octet, chunk, lane, work.last_position);
            const uvec4 scales = load_octet_scales(address, VALUES, chunk, slice, lane);
            values[slice] = unpack_octet(VALUES, octet, without_absent(scales, chunk, lane, work.last_position), run);
        }
        [[unroll]] for (uint i = 0; i < 2 * LIVE_LINES; i++) {
            const vec4 weights = scores[i / 2 * SCORE_STRIDE + part * 8 + lane % 4 * 2 + i % 2];
            [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
                sums[i / 2 * SLICES + slice] =
                    add_products(weights, values[slice][i % 2], sums[i / 2 * SLICES + slice]);
            }
        }
    }
    barrier();
}

// Four neighbours hold one dimension's sums over different keys.
void store_slice(uint slice) {
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint line = 0; line < LIVE_LINES; line++) {
        scores[line * SCORE_STRIDE + thread / 4][thread % 4] = sums[line * SLICES + slice];
    }
    barrier();
    for (uint item = thread; item < LIVE_LINES * 8; item += 128) {
        const uint line = item / 8, quad = item % 8;
        Partial partial = Partial(vec4(0), line_factors[line], 0);
        [[unroll]] for (uint i = 0; i < LINE_SHARES; i++) partial.total += shares[line * LINE_SHARES + i];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            partial.sums[i] = sum_of(scores[line * SCORE_STRIDE + (quad % 2 * 2 + i / 2) * 8 + quad / 2 * 2 + i % 2]);
        }
        store_result(destination_of(line), slice * 8 + quad, partial);
    }
    barrier();
}

void main() {
    const uint thread = gl_LocalInvocationIndex;
    find_work();
    if (DECODING) admit_new_row();
    for (uint item = thread; item < LIVE_LINES * HEAD_OCTETS; item += 128) {
        const uvec4 halves = load_query(item / HEAD_OCTETS, item % HEAD_OCTETS);
        queries[2 * item] = unpack_halves(halves.xy);
        queries[2 * item + 1] = unpack_halves(halves.zw);
    }
    barrier();
    [[unroll]] for (uint i = 0; i < LIVE_LINES * SLICES; i++) sums[i] = 0;

    for (uint chunk = work.split * PARTS; chunk * 32 <= work.last_position; chunk += chunk_stride()) {
        score_keys(chunk);
        weigh_scores();
        add_values(chunk);
    }

    shares[thread] = total;
    if (thread % LINE_SHARES == 0) line_factors[thread / LINE_SHARES] = maximum;
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) store_slice(slice);
}
