#version 460
// Joins the partial results that several workgroups left for one head of one row.
#define ARGUMENTS attention_arguments
#include "lib/common.glsl"

layout(constant_id = K_HEAD_SIZE) const uint HEAD_SIZE = 32;
layout(constant_id = K_GROUP) const uint GROUP = 1;
layout(constant_id = K_KV_HEADS) const uint KV_HEADS = 1;
#include "lib/partial.glsl"

const uint QUADS = HEAD_SIZE / 4;
const uint SHARES = SMALLER(THREADS / QUADS, 8); // invocations for each quad
const uint RUN = 4;                              // loads in flight

shared Partial shares[SHARES * QUADS];

Partial load_partial(uint row, uint head, uint quad, uint split) {
    if (split >= args.splits) return EMPTY;
    const uint index = partials_index(row, head, split);
    const vec4 weights = ConstFloats4(args.partials).at[index + QUADS];
    return Partial(ConstFloats4(args.partials).at[index + quad], weights.x, weights.y);
}

void main() {
    const uint thread = gl_LocalInvocationIndex, quad = thread % QUADS, heads = KV_HEADS * GROUP;
    const uint row = workgroup_index() / heads, head = workgroup_index() % heads;
    Partial whole = EMPTY;
    if (thread < SHARES * QUADS) {
        for (uint split = thread / QUADS; split < args.splits; split += RUN * SHARES) {
            Partial loaded[RUN];
            [[unroll]] for (uint i = 0; i < RUN; i++) loaded[i] = load_partial(row, head, quad, split + i * SHARES);
            [[unroll]] for (uint i = 0; i < RUN; i++) whole = merge(whole, loaded[i]);
        }
        shares[thread] = whole;
    }
    barrier();
    if (thread >= QUADS) return;
    [[unroll]] for (uint share = 1; share < SHARES; share++) whole = merge(whole, shares[share * QUADS + quad]);
    store_attended(row, head, quad, whole);
}
