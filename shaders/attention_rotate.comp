#version 460
// Rotates the queries, and caches the keys and values, of a batch whose rows attend to each other.
#define ARGUMENTS attention_arguments
#include "lib/common.glsl"
#include "lib/rotate.glsl"

void main() {
    const uint thread = gl_LocalInvocationIndex;
    const uint query_heads = KV_HEADS * GROUP, row_heads = query_heads + CACHED_SIDES * KV_HEADS;
    const uint item = workgroup_index() * HEADS_AT_ONCE + thread / HEAD_OCTETS;
    const uint row_index = min(item / row_heads, args.row_count - 1);

    uint kind = QUERIES, head = item % row_heads;
    if (head >= query_heads) {
        kind = head - query_heads < KV_HEADS ? KEYS : VALUES;
        head -= query_heads + kind * KV_HEADS;
    }
    if (thread / HEAD_OCTETS >= HEADS_AT_ONCE || item / row_heads >= args.row_count) kind = IDLE;

    const Row row = load_row(args.batch, row_index);
    const mat2x4 values = rotated_octet(kind, row_index, row, head);
    if (kind == QUERIES) {
        Words4(args.queries).at[(row_index * query_heads + head) * HEAD_OCTETS + thread % HEAD_OCTETS] =
            pack_query(values);
    }
    cache_octet(kind, row, head, values);
}
