#version 460
// Finds one row's top_k logits, and a few more, so that the host reads some hundred bytes and not the vocabulary. The
// product left the maximum of each strip of 16. Each invocation takes the largest of its share of those; the top_k-th
// largest of these is a threshold that at least top_k logits reach, and only strips that reach it are read.
#define ARGUMENTS select_arguments
#include "lib/common.glsl"

const float LOWEST = -3.4e38;
const uint RUN = 10; // loads in flight

shared vec4 shares[THREADS / 4];
shared int threshold_order;
shared uint strips[CANDIDATE_ROOM];
shared uint strip_count, found;

// Maps a float's bits to an integer of the same order, and back.
int flip_negatives(int bits) {
    return bits ^ (bits >> 31 & 0x7fffffff);
}

vec4 load_maxima(uint quad) {
    const uint quads = args.stride / 64;
    const vec4 maxima = ConstFloats4(args.maxima).at[workgroup_index() * quads + min(quad, quads - 1)];
    return mix(vec4(LOWEST), maxima, lessThan(quad * 64 + uvec4(0, 16, 32, 48), uvec4(args.vocabulary)));
}

// The last strip's padding may pass for a logit of 0, so the threshold is one place lower than top_k.
float find_threshold(float own) {
    const uint thread = gl_LocalInvocationIndex;
    shares[thread / 4][thread % 4] = own;
    barrier();
    vec4 above = vec4(0);
    for (uint i = 0; i < THREADS / 4; i++) above += vec4(greaterThan(shares[i], vec4(own)));
    if (sum_of(above) <= args.top_k) atomicMin(threshold_order, flip_negatives(floatBitsToInt(own)));
    barrier();
    return max(intBitsToFloat(flip_negatives(threshold_order)), LOWEST / 2);
}

// A bit for each of the invocation's maxima in a run that reaches the threshold.
uvec2 reaching(uint first_quad, float threshold) {
    uvec2 bits = uvec2(0);
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        const uvec4 reaches = uvec4(greaterThanEqual(load_maxima(first_quad + i * THREADS), vec4(threshold)));
        bits[i / 8] |= (reaches.x | reaches.y << 1 | reaches.z << 2 | reaches.w << 3) << i % 8 * 4;
    }
    return bits;
}

void list_strips(uint first_quad, in uint bits) {
    for (; bits != 0; bits &= bits - 1) {
        const uint slot = atomicAdd(strip_count, 1), bit = findLSB(bits);
        if (slot < CANDIDATE_ROOM) strips[slot] = (first_quad + bit / 4 * THREADS) * 4 + bit % 4;
    }
}

void main() {
    const uint thread = gl_LocalInvocationIndex, quads = args.stride / 64;
    if (thread == 0) {
        strip_count = found = 0;
        threshold_order = 0x7f800000;
    }
    float own = LOWEST;
    for (uint quad = thread; quad < quads; quad += RUN * THREADS) {
        [[unroll]] for (uint i = 0; i < RUN; i++) own = max(own, largest_of(load_maxima(quad + i * THREADS)));
    }
    const float threshold = find_threshold(own);
    for (uint quad = thread; quad < quads && own >= threshold; quad += RUN * THREADS) {
        const uvec2 bits = reaching(quad, threshold);
        list_strips(quad, bits.x);
        list_strips(quad + 8 * THREADS, bits.y);
    }
    barrier();

    // The count comes first. The host reads all the logits if it is too small, or more than there is room for.
    const uint count_at = workgroup_index() * (CANDIDATE_ROOM + 1);
    for (uint item = thread; item < min(strip_count, CANDIDATE_ROOM) * 4; item += THREADS) {
        const uint first = strips[item / 4] * 16 + item % 4 * 4;
        const vec4 logits = ConstFloats4(args.logits).at[(workgroup_index() * args.stride + first) / 4];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (!(logits[i] >= threshold) || first + i >= args.vocabulary) continue;
            const uint slot = atomicAdd(found, 1);
            if (slot < CANDIDATE_ROOM) {
                Words2(args.candidates).at[count_at + 1 + slot] = uvec2(floatBitsToUint(logits[i]), first + i);
            }
        }
    }
    barrier();
    if (thread == 0) {
        Words2(args.candidates).at[count_at] = uvec2(strip_count > CANDIDATE_ROOM ? strip_count : found, 0);
    }
}
