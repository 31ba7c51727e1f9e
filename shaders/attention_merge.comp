#version 460
// Joins the partial results that several workgroups left for one head of one row.
#define ARGUMENTS attention_arguments
#include "lib/common.glsl"
#include "lib/heads.glsl"
#include "lib/partial.glsl"

const uint QUADS = VALUE_SIZE / 4, AT_ONCE = SMALLER(QUADS, THREADS);
const uint SHARES = SMALLER(THREADS / AT_ONCE, 8); // invocations for each quad
const uint RUN = 4;                              // loads in flight

shared Partial shares[SHARES * AT_ONCE];

Partial load_partial(uint row, uint head, uint quad, uint split) {
    if (split >= args.splits) return EMPTY;
    const uint index = partials_index(row, head, split);
    const vec4 weights = ConstFloats4(args.partials).at[index + QUADS];
    return Partial(ConstFloats4(args.partials).at[index + quad], weights.x, weights.y);
}

void merge_quads(uint first) {
    const uint thread = gl_LocalInvocationIndex, quad = min(first + thread % AT_ONCE, QUADS - 1), heads = KV_HEADS * GROUP;
    const uint row = workgroup_index() / heads, head = workgroup_index() % heads;
    Partial whole = EMPTY;
    if (thread < SHARES * AT_ONCE) {
        for (uint split = thread / AT_ONCE; split < args.splits; split += RUN * SHARES) {
            Partial loaded[RUN];
            [[unroll]] for (uint i = 0; i < RUN; i++) loaded[i] = load_partial(row, head, quad, split + i * SHARES);
            [[unroll]] for (uint i = 0; i < RUN; i++) whole = merge(whole, loaded[i]);
        }
        if (SHARES > 1) shares[thread] = whole;
    }
    barrier();
    if (thread >= AT_ONCE) return;
    [[unroll]] for (uint share = 1; share < SHARES; share++) whole = merge(whole, shares[share * AT_ONCE + thread]);
    store_attended(row, head, quad, whole);
}

void main() {
    [[unroll]] for (uint first = 0; first < QUADS; first += AT_ONCE) merge_quads(first);
}
