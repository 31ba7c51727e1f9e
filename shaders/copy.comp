#version 460
// Copies 16-byte vectors. Unlike a transfer command, it takes addresses and needs no barrier between pipeline stages.
#define ARGUMENTS copy_arguments
#include "lib/common.glsl"

void main() {
    const uint first = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    for (uint vector = first; vector < args.vector_count; vector += args.stride) {
        Words4(args.to).at[vector] = ConstWords4(args.from).at[vector];
    }
}
