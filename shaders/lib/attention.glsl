// What the attention kernels share: which lines and keys a workgroup takes, its queries, and its results.
//
// A run is one sequence's rows of the batch. Its lines are the query heads of one key head, row after row, so each key
// is read once for all the heads that use it. A workgroup takes a tile of lines, and of the chunks of keys PARTS
// adjacent ones in every PARTS * args.splits. Positions here count from the start of the run's table of pages.
#include "rotate.glsl"
#include "partial.glsl"

layout(constant_id = K_TILE_LINES) const uint TILE_LINES = 16;
layout(constant_id = K_PARTS) const uint PARTS = 4;

const bool SPLIT = HAS(ATTENTION_SPLIT);
const uint LIVE_LINES = DECODING ? SMALLER(GROUP, TILE_LINES) : TILE_LINES;

struct Work {
    uint kv_head, split, run;
    uint first_line, last_line; // in the run
    uint first_in_order, first_position; // of the run
    uint first_chunk, last_position;     // that the tile sees. The first is even
};

Work work;
shared uvec4 new_queries[DECODING ? LIVE_LINES * HEAD_OCTETS : 1];

void find_work() {
    work.kv_head = workgroup_index() % KV_HEADS;
    work.split = SPLIT ? workgroup_index() / KV_HEADS % args.splits : 0;
    const uint tile = workgroup_index() / KV_HEADS / (SPLIT ? args.splits : 1);
    // When decoding, run i is row i, so no load waits for another.
    const uint RUN_TILES = DIVIDE_UP(GROUP, TILE_LINES);
    const uvec2 record =
        DECODING ? uvec2(tile / RUN_TILES, tile % RUN_TILES * TILE_LINES) : load_tile_record(args.batch, args.tiles_at, tile);
    const Run run = load_run_record(args.batch, args.runs_at, record.x);
    work.run = record.x;
    work.first_line = record.y;
    work.first_in_order = run.first_in_order;
    work.first_position = run.first_position - (WINDOW != 0 ? run.window_start : 0);
    work.last_line = min(work.first_line + TILE_LINES, (DECODING ? 1 : run.row_count) * GROUP) - 1;
    const uint last_row = DECODING ? 0 : HAS(ATTENTION_BIDIRECTIONAL) ? run.row_count - 1 : work.last_line / GROUP;
    work.last_position = work.first_position + last_row;
    const uint seen_end = work.first_position + work.first_line / GROUP + 1;
    work.first_chunk = WINDOW != 0 && !DECODING ? (max(seen_end, WINDOW) - WINDOW) / 64 * 2 : 0;
}

// These take a line of the tile. Lines past the last repeat it.
uint line_of_run(uint line) {
    return min(work.first_line + line, work.last_line);
}

uint row_of(uint line) {
    if (DECODING) return work.run;
    return ConstWords(args.batch).at[args.order_at + work.first_in_order + line_of_run(line) / GROUP];
}

uint head_of(uint line) {
    return work.kv_head * GROUP + line_of_run(line) % GROUP;
}

// The last that it sees.
uint position_of(uint line) {
    if (DECODING || HAS(ATTENTION_BIDIRECTIONAL)) return work.last_position;
    return work.first_position + line_of_run(line) / GROUP;
}

// `distances` are from keys up to their lines' positions.
bvec4 are_unseen(ivec4 distances) {
    return WINDOW != 0 ? greaterThanEqual(uvec4(distances), uvec4(WINDOW)) : lessThan(distances, ivec4(0));
}

vec4 limit_scores(vec4 scores) {
    return HAS(ATTENTION_LIMIT) ? soft_limit(scores, LIMIT * LOG2_E) : scores;
}

// Any chunk may be asked for: the host fills a table's spare entries with a real page.
uvec2 page_of(uint chunk) {
    return ConstWords2(args.batch)
        .at[args.pages_at / 2 + work.run * args.page_stride + min(chunk / 2, args.page_stride - 1)];
}

uint chunk_stride() {
    return PARTS * (SPLIT ? args.splits : 1);
}

// Rotates the decoded row's queries into shared memory. The workgroup that will read its key and value caches them.
void admit_new_row() {
    const Row row = load_row(args.batch, work.run);
    const bool caches = !SPLIT || work.last_position / 32 / PARTS % args.splits == work.split;
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint first = 0; first < LIVE_LINES + CACHED_SIDES; first += HEADS_AT_ONCE) {
        const uint line = first + thread / HEAD_OCTETS;
        uint kind = line < LIVE_LINES ? QUERIES : line < LIVE_LINES + CACHED_SIDES && caches ? line - LIVE_LINES : IDLE;
        if (thread / HEAD_OCTETS >= HEADS_AT_ONCE) kind = IDLE;
        const mat2x4 values =
            rotated_octet(kind, work.run, row, kind == QUERIES ? head_of(line) : work.kv_head);
        if (kind == QUERIES) new_queries[line * HEAD_OCTETS + thread % HEAD_OCTETS] = pack_query(values);
        cache_octet(kind, row, work.kv_head, values);
    }
    SHOW_CACHE_TO_WORKGROUP();
}

uvec4 load_query(uint line, uint octet) {
    if (DECODING) return new_queries[min(line, LIVE_LINES - 1) * HEAD_OCTETS + octet];
    return ConstWords4(args.queries).at[(row_of(line) * KV_HEADS * GROUP + head_of(line)) * HEAD_OCTETS + octet];
}

struct Destination {
    uint row, head;
    bool exists;
};

Destination destination_of(uint line) {
    return Destination(row_of(line), head_of(line), work.first_line + line <= work.last_line);
}

void store_result(Destination to, uint quad, Partial partial) {
    if (!to.exists || (VALUE_SIZE != SLICES * 32 && quad >= VALUE_SIZE / 4)) return;
    if (!SPLIT) {
        store_attended(to.row, to.head, quad, partial);
        return;
    }
    const uint index = partials_index(to.row, to.head, work.split);
    Floats4(args.partials).at[index + quad] = partial.sums;
    if (quad == 0) Floats4(args.partials).at[index + VALUE_SIZE / 4] = vec4(partial.maximum, partial.total, 0, 0);
}
