// Attention over some of the keys, for four dimensions of one head, and where it goes.
#include "activation.glsl"
#include "operand.glsl"

// Finite, so that differences of maxima are never NaN; a masked score is far below it, so its weight is 0.
const float NO_SCORE = -1e30, MASKED = -1e38;

struct Partial {
    vec4 sums;
    float maximum, total; // the weights are 2^(score - maximum)
};

const Partial EMPTY = Partial(vec4(0), NO_SCORE, 0);

Partial merge(Partial a, Partial b) {
    const float maximum = max(a.maximum, b.maximum);
    const float of_a = exp2(a.maximum - maximum), of_b = exp2(b.maximum - maximum);
    return Partial(a.sums * of_a + b.sums * of_b, maximum, a.total * of_a + b.total * of_b);
}

// In vectors: the head's quads, then its maximum and total.
uint partials_index(uint row, uint head, uint split) {
    return ((row * KV_HEADS * GROUP + head) * args.splits + split) * (VALUE_SIZE / 4 + 1);
}

void store_attended(uint row, uint head, uint quad, in Partial whole) {
    if (HAS(ATTENTION_SINKS)) {
        whole = merge(whole, Partial(vec4(0), ConstFloats(args.tables).at[SINKS_AT * 4 + head] * LOG2_E, 1));
    }
    vec4 values = whole.sums * (1 / whole.total);
    if (HAS(ATTENTION_GATE)) values *= sigmoid(ConstFloats4(args.qkv).at[query_index(row, head) + HEAD_SIZE / 4 + quad]);
    store_quad(OUTPUT_FORM, args.result, row, head * (VALUE_SIZE / 4) + quad, args.result_stride, values);
}
