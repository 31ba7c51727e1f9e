// Takes heads from the QKV product to attention: norm, rotation, and the cache. An invocation handles 8 dimensions.
// Rotated pairs come out as neighbours whatever the model's convention, which leaves every dot product as it is.
#include "batch.glsl"
#include "cache.glsl"

layout(constant_id = K_ROPE_PAIRS) const uint ROPE_PAIRS = 4; // a multiple of 4
layout(constant_id = K_KEY_AT) const uint KEY_AT = 0;
layout(constant_id = K_VALUE_AT) const uint VALUE_AT = 0;
layout(constant_id = K_ROTATED_AT) const uint ROTATED_AT = 0;
layout(constant_id = K_ROTATED_STRIDE) const uint ROTATED_STRIDE = 0;
layout(constant_id = K_HEAT) const float HEAT = 0;
layout(constant_id = K_HEAT_PERIOD) const uint HEAT_PERIOD = 0;

const uint HEAD_OCTETS = SLICES * 4;
const uint HEADS_AT_ONCE = THREADS / HEAD_OCTETS;
const uint QUERIES = 2, IDLE = 3; // after KEYS and VALUES
const uint CACHED_SIDES = HAS(ATTENTION_ONLY_READS) ? 0 : IS_LATENT ? 1 : 2;
const bool SPLIT_HALVES = HAS(ATTENTION_SPLIT_HALVES);

shared float octet_shares[THREADS];

// Frequencies are fractions of a turn in 64 bits, so the angle is reduced exactly at any position.
vec2 turn(vec2 pair, uvec2 frequency, uint position) {
    uint carry, unused;
    umulExtended(position, frequency.x, carry, unused);
    const float angle = float(int(position * frequency.y + carry)) * (6.283185307179586 / 4294967296.0);
    const float cosine = cos(angle), sine = sin(angle);
    return vec2(pair.x * cosine - pair.y * sine, pair.x * sine + pair.y * cosine) * args.magnitude;
}

// In quads: the start of a head, or of a latent head's part that comes after the latent one.
uint input_index(uint kind, uint row, uint head, bool is_after_latent) {
    if (kind == QUERIES && !is_after_latent) return query_index(row, head);
    const uint at = kind == QUERIES ? ROTATED_AT + head * ROTATED_STRIDE - LATENT_SIZE
                                    : (kind == KEYS ? KEY_AT : VALUE_AT) + head * HEAD_SIZE;
    return (row * args.qkv_stride + at) / 4;
}

// Every invocation calls this. `head` counts among those of its kind.
mat2x4 rotated_octet(uint kind, uint row, Row record, uint head) {
    const uint thread = gl_LocalInvocationIndex, octet = thread % HEAD_OCTETS, pair_quad = octet - LATENT_SIZE / 8;
    const bool present = kind != IDLE && octet < HEAD_SIZE / 8, is_after_latent = IS_LATENT && octet >= LATENT_SIZE / 8;
    const bool turns = present && kind != VALUES && pair_quad < ROPE_PAIRS / 4;
    const bool normed = present && !is_after_latent &&
                        HAS(kind == QUERIES ? ATTENTION_QUERY_NORM : kind == KEYS ? ATTENTION_KEY_NORM : ATTENTION_VALUE_NORM);
    const uvec2 quads =
        SPLIT_HALVES && turns ? LATENT_SIZE / 4 + pair_quad + uvec2(0, ROPE_PAIRS / 4) : 2 * octet + uvec2(0, 1);
    const uint frequencies_at = HAS(ATTENTION_LONG_ROPE) && record.is_long ? LONG_FREQUENCIES_AT : FREQUENCIES_AT;

    mat2x4 values = mat2x4(0), weights = mat2x4(0);
    uvec4 frequencies[2];
    [[unroll]] for (uint i = 0; i < 2; i++) {
        if (present) values[i] = ConstFloats4(args.qkv).at[input_index(kind, row, head, is_after_latent) + quads[i]];
        if (normed) weights[i] = ConstFloats4(args.tables).at[NORMS_AT + kind * SLICES * 8 + quads[i]];
        frequencies[i] = ConstWords4(args.tables).at[frequencies_at + 2 * min(pair_quad, octet) + i];
    }
    if (HAS(ATTENTION_QUERY_NORM | ATTENTION_KEY_NORM | ATTENTION_VALUE_NORM)) {
        octet_shares[thread] = dot(values[0], values[0]) + dot(values[1], values[1]);
        barrier();
        if (normed) {
            float squares = 0;
            [[unroll]] for (uint i = 0; i < VALUE_SIZE / 8; i++) squares += octet_shares[thread - octet + i];
            values = matrixCompMult(values, weights) * inversesqrt(squares / float(VALUE_SIZE) + EPSILON);
        }
        barrier();
    }
    const uint position = record.position;
    if (HEAT_PERIOD != 0 && kind == QUERIES) values *= 1 + HEAT * log(float(1 + position / LARGER(HEAT_PERIOD, 1)));
    if (!turns) return values;
    if (SPLIT_HALVES) {
        values = mat2x4(values[0].x, values[1].x, values[0].y, values[1].y,
                        values[0].z, values[1].z, values[0].w, values[1].w);
    }
    [[unroll]] for (uint i = 0; i < 2; i++) {
        values[i] =
            vec4(turn(values[i].xy, frequencies[i].xy, position), turn(values[i].zw, frequencies[i].zw, position));
    }
    return values;
}

uvec4 pack_query(in mat2x4 values) {
    values *= args.scale * LOG2_E;
    return uvec4(pack_halves(values[0]), pack_halves(values[1]));
}

float farther_from_zero(float a, float b) {
    return abs(b) > abs(a) ? b : a;
}

// The value of the invocation's slice that is farthest from zero. Every invocation calls this.
float slice_extreme(mat2x4 values) {
    const uint thread = gl_LocalInvocationIndex;
    float extreme = 0;
    [[unroll]] for (uint i = 0; i < 8; i++) extreme = farther_from_zero(extreme, values[i / 4][i % 4]);
    octet_shares[thread] = extreme;
    barrier();
    extreme = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) extreme = farther_from_zero(extreme, octet_shares[thread / 4 * 4 + i]);
    barrier();
    return extreme;
}

void encode_and_store(uint side, Row row, uint kv_head, mat2x4 values, float extreme) {
    const uint bits = bits_of(side);
    const float zero = float(1u << bits - 1);
    const float scale = bits == 8 ? abs(extreme) / 127 : extreme / -8; // as GGUF's Q8_0 and Q4_0
    const float inverse = scale == 0 ? 0 : 1 / scale;
    uint fields[8];
    [[unroll]] for (uint i = 0; i < 8; i++) {
        const float value = values[i / 4][i % 4];
        fields[i] = bits == 16 ? pack_halves(vec4(value)).x & 0xffffu
                               : uint(clamp(value * inverse + zero + 0.5, 0, 2 * zero - 1));
    }
    const uint octet = gl_LocalInvocationIndex % HEAD_OCTETS;
    const uvec2 page = WINDOW != 0 ? row.window_page : row.full_page;
    store_octet(find_side(page, kv_head, side), side, row.position, octet, fields, pack_halves(vec4(scale)).x);
}

// Every invocation calls this; those that hold a key or a value store it.
void cache_octet(uint kind, Row row, uint kv_head, mat2x4 values) {
    const float extreme = KEY_BITS < 16 || VALUE_BITS < 16 ? slice_extreme(values) : 0;
    if (kind == KEYS) encode_and_store(KEYS, row, kv_head, values, extreme);
    if (kind == VALUES) encode_and_store(VALUES, row, kv_head, values, extreme);
}
