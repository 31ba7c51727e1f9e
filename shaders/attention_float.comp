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
const uint VALUE_SLICES = DIVIDE_UP(VALUE_SIZE, 32), HELD_SLICES = SMALLER(VALUE_SLICES, 8);

shared vec4 queries[LIVE_LINES * SLICES * 8];
shared vec4 scores[TILE_LINES * SCORE_STRIDE]; // in value order
shared float shares[128];
shared float line_factors[TILE_LINES];

float sums[LIVE_LINES * VALUE_SLICES];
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
        const bool seen = line < LIVE_LINES && !are_unseen(ivec4(position_of(line) - chunk * 32 - key)).x;
        const float score = limit_scores(vec4(products[min(line, LIVE_LINES - 1)])).x;
        scores[line * SCORE_STRIDE + place / 4][place % 4] = seen ? score : MASKED;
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

// A latent head's value octet, picked out of eight keys.
mat2x4 load_latent_values(uvec2 address, uint chunk, uint slice, uint run, uint lane) {
    mat2x4 values;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        const uint key = i / 2 * 8 + lane % 4 * 2 + i % 2, key_lane = key % 8 * 4 + lane / 8;
        const uvec4 octet = load_octet(address, KEYS, chunk, i / 2, slice * 128 + key_lane);
        const vec2 pair = octet_pair(KEYS, octet, load_octet_scales(address, KEYS, chunk, slice, key_lane), i / 2, run);
        values[i / 4][i % 4] = chunk * 32 + key <= work.last_position ? pair[lane / 4 % 2] : 0;
    }
    return values;
}

mat2x4 load_values(uvec2 address, uint chunk, uint slice, uint run, uint lane) {
    if (IS_LATENT) return load_latent_values(address, chunk, slice, run, lane);
    uvec4 octet = load_octet(address, VALUES, chunk, slice * 4, run * 32 + lane);
    if (VALUE_BITS == 16) octet = without_absent(octet, chunk, lane, work.last_position);
    const uvec4 scales = load_octet_scales(address, VALUES, chunk, slice, lane);
    return unpack_octet(VALUES, octet, without_absent(scales, chunk, lane, work.last_position), run);
}

void add_slices(uvec2 address, uint chunk, uint part, uint first_slice) {
    const uint lane = gl_LocalInvocationIndex % 32, run = gl_LocalInvocationIndex / 32;
    const uint count = min(HELD_SLICES, VALUE_SLICES - first_slice);
    mat2x4 values[HELD_SLICES];
    [[unroll]] for (uint i = 0; i < count; i++) values[i] = load_values(address, chunk, first_slice + i, run, lane);
    [[unroll]] for (uint i = 0; i < 2 * LIVE_LINES; i++) {
        const vec4 weights = scores[i / 2 * SCORE_STRIDE + part * 8 + lane % 4 * 2 + i % 2];
        [[unroll]] for (uint slice = 0; slice < count; slice++) {
            const uint index = i / 2 * VALUE_SLICES + first_slice + slice;
            sums[index] = add_products(weights, values[slice][i % 2], sums[index]);
        }
    }
}

void add_values(uint first_chunk) {
    [[unroll]] for (uint i = 0; i < LIVE_LINES * VALUE_SLICES; i++) sums[i] *= line_factors[i / VALUE_SLICES];
    for (uint part = 0; part < 4 && (first_chunk + part) * 32 <= work.last_position; part++) {
        const uvec2 address = find_side(page_of(first_chunk + part), work.kv_head, IS_LATENT ? KEYS : VALUES);
        [[unroll]] for (uint slice = 0; slice < VALUE_SLICES; slice += HELD_SLICES) {
            add_slices(address, first_chunk + part, part, slice);
        }
    }
    barrier();
}

// Four neighbours hold one dimension's sums over different keys.
void store_slice(uint slice) {
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint line = 0; line < LIVE_LINES; line++) {
        scores[line * SCORE_STRIDE + thread / 4][thread % 4] = sums[line * VALUE_SLICES + slice];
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
    [[unroll]] for (uint i = 0; i < LIVE_LINES * VALUE_SLICES; i++) sums[i] = 0;

    const uint first_chunk = work.first_chunk + work.split * PARTS;
    for (uint chunk = first_chunk; chunk * 32 <= work.last_position; chunk += chunk_stride()) {
        score_keys(chunk);
        weigh_scores();
        add_values(chunk);
    }

    shares[thread] = total;
    if (thread % LINE_SHARES == 0) line_factors[thread / LINE_SHARES] = maximum;
    [[unroll]] for (uint slice = 0; slice < VALUE_SLICES; slice++) store_slice(slice);
}
