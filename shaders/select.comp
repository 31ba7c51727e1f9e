#version 460
// Finds one row's top_k logits, and a few more, so that the host reads some hundred bytes and not the vocabulary. The
// top_k-th largest of the groups' maxima is a threshold that at least top_k logits reach.
#define ARGUMENTS select_arguments
#include "lib/common.glsl"

const uint GROUPS = SMALLER(THREADS, 256);
const float LOWEST = -3.4e38;

shared float maxima[THREADS];
shared float threshold;
shared uint found;

vec4 load_logits(uint quad) {
    const vec4 logits = ConstFloats4(args.logits).at[workgroup_index() * (args.stride / 4) + min(quad, args.stride / 4 - 1)];
    return mix(vec4(LOWEST), logits, lessThan(quad * 4 + uvec4(0, 1, 2, 3), uvec4(args.vocabulary)));
}

// An invocation's logits come in runs of this many loads, all in flight together.
const uint RUN = 8;

void report_logits(uint first_quad, uint first_candidate) {
    vec4 logits[RUN];
    [[unroll]] for (uint i = 0; i < RUN; i++) logits[i] = load_logits(first_quad + i * THREADS);
    [[unroll]] for (uint i = 0; i < RUN * 4; i++) {
        const float logit = logits[i / 4][i % 4];
        if (!(logit >= threshold && logit > LOWEST)) continue;
        const uint slot = atomicAdd(found, 1);
        const uint token = (first_quad + i / 4 * THREADS) * 4 + i % 4;
        if (slot < CANDIDATE_ROOM) {
            Words2(args.candidates).at[first_candidate + slot] = uvec2(floatBitsToUint(logit), token);
        }
    }
}

void main() {
    const uint thread = gl_LocalInvocationIndex, quads = DIVIDE_UP(args.vocabulary, 4);
    float own = LOWEST;
    for (uint quad = thread; quad < quads; quad += RUN * THREADS) {
        [[unroll]] for (uint i = 0; i < RUN; i++) own = max(own, largest_of(load_logits(quad + i * THREADS)));
    }
    maxima[thread] = own;
    if (thread == 0) {
        found = 0;
        threshold = LOWEST;
    }
    barrier();
    float group_largest = own;
    if (thread < GROUPS) {
        [[unroll]] for (uint i = 1; i < THREADS / GROUPS; i++) group_largest = max(group_largest, maxima[i * GROUPS + thread]);
        maxima[thread] = group_largest;
    }
    barrier();
    if (thread < GROUPS) {
        uint rank = 0;
        [[unroll]] for (uint i = 0; i < GROUPS; i++) {
            rank += uint(maxima[i] > group_largest || (maxima[i] == group_largest && i < thread));
        }
        if (rank == args.top_k - 1) threshold = group_largest;
    }
    barrier();

    // The count comes first. The host reads all the logits if it is 0 or more than there is room for.
    const uint count_at = workgroup_index() * (CANDIDATE_ROOM + 1);
    if (own >= threshold) {
        for (uint quad = thread; quad < quads; quad += RUN * THREADS) report_logits(quad, count_at + 1);
    }
    barrier();
    if (thread == 0) Words2(args.candidates).at[count_at] = uvec2(found, 0);
}
