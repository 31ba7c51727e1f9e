#version 460
// Draws memory into the GPU's last cache, by reading a word of each line.
#define ARGUMENTS copy_arguments
#include "lib/common.glsl"

void main() {
    const uint first = workgroup_index() * PREFETCH_LINES * THREADS + gl_LocalInvocationIndex;
    uint sum = 0;
    [[unroll]] for (uint i = 0; i < PREFETCH_LINES; i++) {
        sum += ConstWords(args.from).at[(first + i * THREADS) * (PREFETCH_LINE_BYTES / 4)];
    }
    // The count is 0, but the compiler cannot know that, so it keeps the loads.
    if (sum < args.vector_count) Words(args.to).at[0] = sum;
}
