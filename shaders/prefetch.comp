#version 460
// Draws memory into the GPU's last cache, by reading a word of each line.
#define ARGUMENTS prefetch_arguments
#include "lib/common.glsl"

void main() {
    const uint page = workgroup_index() / args.page_groups, group = workgroup_index() % args.page_groups;
    const uvec2 start = HAS(PREFETCH_PAGES) ? advance(ConstWords2(args.from).at[page], args.page_offset) : args.from;
    uint sum = 0;
    [[unroll]] for (uint i = 0; i < PREFETCH_LINES; i++) {
        const uint line = (group * PREFETCH_LINES + i) * THREADS + gl_LocalInvocationIndex;
        sum += ConstWords(start).at[min(line, args.line_count - 1) * (PREFETCH_LINE_BYTES / 4)];
    }
    // Never so, but the compiler cannot know that, so it keeps the loads.
    if (sum < args.zero) Words(args.from).at[0] = sum;
}
