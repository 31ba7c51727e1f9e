#version 460
// Sorts a batch's choices by expert, in one workgroup. Each choice's route gets its place in the first word, and each
// tile of an expert's places gets a route. The order within an expert is arbitrary and changes no result.
#define ARGUMENTS route_arguments
#include "lib/common.glsl"

layout(constant_id = K_EXPERTS) const uint EXPERTS = 8;

const uint ROUTE_WORDS = ROUTE_BYTES / 4, RUN = 4; // loads in flight
const uint BLOCK = 16, BLOCKS = DIVIDE_UP(EXPERTS, BLOCK); // of experts, for summing

shared uint counts[BLOCKS * BLOCK], next_places[EXPERTS];
shared uvec2 block_sizes[BLOCKS];

uvec4 load_experts(uint first) {
    uvec4 experts;
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        const uint choice = min(first + i * THREADS, args.choice_count - 1);
        experts[i] = ConstWords(args.choices).at[choice * ROUTE_WORDS + 2 * ROUTE_MATRICES];
    }
    return experts;
}

// The places and the tiles of the experts from `first` up to `end`. The alignment is a power of two.
uvec2 size_of(uint first, uint end) {
    uvec2 size = uvec2(0);
    for (uint expert = first; expert < end; expert++) {
        size += uvec2(counts[expert] + args.alignment - 1 & ~(args.alignment - 1), DIVIDE_UP(counts[expert], args.tile_tokens));
    }
    return size;
}

uvec2 size_before(uint expert) {
    uvec2 size = size_of(expert / BLOCK * BLOCK, expert);
    for (uint block = 0; block < expert / BLOCK; block++) size += block_sizes[block];
    return size;
}

void write_tiles(uint expert) {
    const uvec2 start = size_before(expert);
    const uvec4 first = ConstWords4(args.experts).at[2 * expert], second = ConstWords4(args.experts).at[2 * expert + 1];
    next_places[expert] = start.x;
    for (uint done = 0, tile = start.y; done < counts[expert]; done += args.tile_tokens, tile++) {
        const uint count = min(counts[expert] - done, args.tile_tokens);
        Words4(args.tiles).at[2 * tile] = first;
        Words4(args.tiles).at[2 * tile + 1] = uvec4(second.xy, expert | count << 16, start.x + done);
    }
}

void main() {
    const uint thread = gl_LocalInvocationIndex;
    for (uint expert = thread; expert < BLOCKS * BLOCK; expert += THREADS) counts[expert] = 0;
    barrier();
    for (uint first = thread; first < args.choice_count; first += RUN * THREADS) {
        const uvec4 experts = load_experts(first);
        [[unroll]] for (uint i = 0; i < RUN; i++) {
            if (first + i * THREADS < args.choice_count) atomicAdd(counts[experts[i]], 1);
        }
    }
    barrier();
    if (thread < BLOCKS) block_sizes[thread] = size_of(thread * BLOCK, (thread + 1) * BLOCK);
    barrier();
    for (uint expert = thread; expert < EXPERTS; expert += THREADS) write_tiles(expert);
    for (uint tile = size_before(EXPERTS).y + thread; tile < args.tile_count; tile += THREADS) {
        Words4(args.tiles).at[2 * tile + 1] = uvec4(0);
    }
    barrier();
    for (uint first = thread; first < args.choice_count; first += RUN * THREADS) {
        const uvec4 experts = load_experts(first);
        [[unroll]] for (uint i = 0; i < RUN; i++) {
            const uint choice = first + i * THREADS;
            if (choice >= args.choice_count) continue;
            Words(args.choices).at[choice * ROUTE_WORDS] = atomicAdd(next_places[experts[i]], 1);
        }
    }
}
