#version 460
// The recurrence of infer__scan in src/model/plan.h, without its norm and gate, CHUNK rows at a time. The rows of a
// head's state are independent: a workgroup keeps some in registers, 4 rows by 8 keys an invocation.
//
// A chunk's keys and queries all meet the state as it was before the chunk, and each other. From those sums every row's
// correction and result follow by substitution, and then the state takes all the corrections at once. So invocations
// exchange sums once a chunk, and not twice a row.
#define ARGUMENTS recurrence_arguments
#include "lib/common.glsl"
#include "lib/activation.glsl"
#include "lib/recurrence.glsl"

layout(constant_id = K_KEY_SIZE) const uint KEY_SIZE = 128;
layout(constant_id = K_VALUE_SIZE) const uint VALUE_SIZE = 128;
layout(constant_id = K_CHUNK) const uint CHUNK = 4;

const bool DELTA_RULE = FLAGS != 0;
const uint QUERY = 0, KEY = 1, VALUE = 2;
const uint KEY_QUADS = KEY_SIZE / 4, PARTS = KEY_SIZE / 8, QUADS = THREADS / PARTS; // the last is of values
const uint BLOCKS = DIVIDE_UP(VALUE_SIZE / 4, QUADS);                               // workgroups for a head
// A staged row is its query, its key, its values, and its decay, rate and index in the batch.
const uint ROW_VECTORS = 2 * KEY_QUADS + QUADS, STAGE_STRIDE = ROW_VECTORS + 1;
const uint LOADS = DIVIDE_UP(CHUNK * ROW_VECTORS, THREADS);
// Sums: for each quad of values and row, the state times the query and times the key; then the rows' own products.
const uint SIDES = DELTA_RULE ? 2 : 1, STATE_SUMS = QUADS * CHUNK * SIDES;
const uint PRODUCTS = CHUNK * (CHUNK + 2), SUMS = STATE_SUMS + DIVIDE_UP(PRODUCTS, 4);

shared vec4 stage[2 * CHUNK * STAGE_STRIDE];
shared vec4 partial_sums[SUMS * (PARTS + 1)];
shared vec4 sums[SUMS];

uint head, key_head, first_quad, part, own_quad;
mat4 state[2]; // for two quads of keys: a column for each key

// ---- Staging. The rows' indices are fetched two chunks ahead, and their values one. ----

uint rows[LOADS + 1];
vec4 fetched[LOADS];
vec2 fetched_numbers;

void find_rows(uint first) {
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint i = 0; i < LOADS; i++) rows[i] = row_at(first + (i * THREADS + thread) / ROW_VECTORS);
    rows[LOADS] = row_at(first + thread % CHUNK);
}

void fetch() {
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        const uint vector = (i * THREADS + gl_LocalInvocationIndex) % ROW_VECTORS;
        const uint value_quad = min(first_quad + vector - 2 * KEY_QUADS, VALUE_SIZE / 4 - 1);
        const uint at = vector < KEY_QUADS       ? args.values_at[QUERY] / 4 + key_head * KEY_QUADS + vector
                        : vector < 2 * KEY_QUADS ? args.values_at[KEY] / 4 + key_head * KEY_QUADS + vector - KEY_QUADS
                                                 : (args.values_at[VALUE] + head * VALUE_SIZE) / 4 + value_quad;
        fetched[i] = ConstFloats4(args.values).at[rows[i] * args.values_stride / 4 + at];
    }
    const uint numbers = rows[LOADS] * args.second_stride + head;
    fetched_numbers = vec2(ConstFloats(args.second).at[numbers + args.a_at],
                           ConstFloats(args.second).at[numbers + (DELTA_RULE ? args.b_at : args.a_at)]);
}

uint staged_row(uint first, uint i) {
    return (first / CHUNK % 2 * CHUNK + i) * STAGE_STRIDE;
}

// Rows past the run's end leave the state as it is. `constants` is the head's time bias, decay and skip.
void publish(uint first, vec4 constants) {
    const uint thread = gl_LocalInvocationIndex;
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        const uint item = i * THREADS + thread;
        if (item < CHUNK * ROW_VECTORS) stage[staged_row(first, item / ROW_VECTORS) + item % ROW_VECTORS] = fetched[i];
    }
    if (thread >= CHUNK) return;
    // log(1 + x) loses a small x, which a large decay would magnify.
    const float x = fetched_numbers.x + constants.x, small = exp(max(-abs(x), -80));
    const float time = max(x, 0) + (small < 0.02 ? small * (1 - small * (0.5 - small / 3)) : log(1 + small));
    const vec2 numbers = vec2(exp(max(time * constants.y, -80)), DELTA_RULE ? sigmoid(fetched_numbers.yyyy).x : time);
    stage[staged_row(first, thread) + ROW_VECTORS] =
        vec4(first + thread < run.row_count ? numbers : vec2(1, 0), rows[LOADS], 0);
}

// ---- Sums ----

mat2x4 own_keys(uint first, uint i, uint which) {
    const uint at = staged_row(first, i) + which * KEY_QUADS + part;
    return mat2x4(stage[at], stage[at + PARTS]);
}

uint state_sum(uint i, uint which) {
    return (i * SIDES + which) * QUADS + own_quad;
}

// Row i has CHUNK + 2: its query times the keys up to its own, its key times the keys from its own on, its query squared.
float product(uint i, uint j) {
    const uint index = i * (CHUNK + 2) + j;
    return sums[STATE_SUMS + index / 4][index % 4];
}

void sum_own_keys(uint first) {
    [[unroll]] for (uint i = 0; i < CHUNK * SIDES; i++) {
        const mat2x4 vector = own_keys(first, i / SIDES, i % SIDES);
        partial_sums[state_sum(i / SIDES, i % SIDES) * (PARTS + 1) + part] = state[0] * vector[0] + state[1] * vector[1];
    }
    [[unroll]] for (uint round = 0; round < DIVIDE_UP(PRODUCTS, QUADS); round++) {
        const uint index = min(round * QUADS + own_quad, PRODUCTS - 1), i = index / (CHUNK + 2), j = index % (CHUNK + 2);
        const mat2x4 left = own_keys(first, i, j > i && j <= CHUNK ? KEY : QUERY);
        const mat2x4 right = own_keys(first, j <= i ? j : j <= CHUNK ? j - 1 : i, j <= CHUNK ? KEY : QUERY);
        partial_sums[(STATE_SUMS + index / 4) * (PARTS + 1) + part][index % 4] =
            add_products(left[0], right[0], dot(left[1], right[1]));
    }
}

void add_parts() {
    for (uint sum = gl_LocalInvocationIndex; sum < SUMS; sum += THREADS) {
        vec4 total = vec4(0);
        [[unroll]] for (uint i = 0; i < PARTS; i++) total += partial_sums[sum * (PARTS + 1) + i];
        sums[sum] = total;
    }
}

// ---- A chunk ----

// `changes` holds each earlier row's change to the state, decayed to the row in hand.
void advance_state(uint first, float skip) {
    vec4 changes[CHUNK];
    float decay = 1; // of the old state
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        const vec4 numbers = stage[staged_row(first, i) + ROW_VECTORS];
        const vec4 value = stage[staged_row(first, i) + 2 * KEY_QUADS + own_quad];
        decay *= numbers.x;
        [[unroll]] for (uint j = 0; j < i; j++) changes[j] *= numbers.x;
        changes[i] = value * numbers.y;
        if (DELTA_RULE) {
            vec4 recalled = decay * sums[state_sum(i, KEY)];
            [[unroll]] for (uint j = 0; j < i; j++) recalled += changes[j] * product(j, i + 1);
            const float unit = inversesqrt(product(i, i + 1) + EPSILON);
            changes[i] = (value - recalled * unit) * (numbers.y * unit);
        }
        vec4 result = decay * sums[state_sum(i, QUERY)];
        [[unroll]] for (uint j = 0; j <= i; j++) result += changes[j] * product(i, j);
        result = DELTA_RULE ? result * inversesqrt((product(i, CHUNK + 1) + EPSILON) * KEY_SIZE) : result + skip * value;
        if (part == 0 && first + i < run.row_count && first_quad + own_quad < VALUE_SIZE / 4) {
            const uint row_start = uint(numbers.z) * args.result_stride + head * VALUE_SIZE;
            Floats4(args.result).at[row_start / 4 + first_quad + own_quad] = result;
        }
    }
    state = mat4[](state[0] * decay, state[1] * decay);
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        const mat2x4 key = own_keys(first, i, KEY);
        [[unroll]] for (uint k = 0; k < 8; k++) state[k / 4][k % 4] += changes[i] * key[k / 4][k % 4];
    }
}

// In quads, for one of the invocation's four rows and two quads of keys.
uint state_index(uint i) {
    const uint row = head * VALUE_SIZE + min(first_quad + own_quad, VALUE_SIZE / 4 - 1) * 4 + i % 4;
    return row * KEY_QUADS + i / 4 * PARTS + part;
}

void main() {
    part = gl_LocalInvocationIndex % PARTS;
    own_quad = gl_LocalInvocationIndex / PARTS;
    first_quad = workgroup_index() % BLOCKS * QUADS;
    head = workgroup_index() / BLOCKS % args.heads;
    key_head = head / args.key_head_run % args.key_heads;
    open_run(workgroup_index() / BLOCKS / args.heads);
    const vec4 constants = ConstFloats4(args.tables).at[head];

    find_rows(0);
    fetch();
    [[unroll]] for (uint i = 0; i < 8; i++) state[i / 4][i % 4] = load_state(state_index(i));
    state = mat4[](transpose(state[0]), transpose(state[1]));
    publish(0, constants);
    find_rows(CHUNK);
    barrier();
    [[dont_unroll]] for (uint first = 0; first < (CHUNK == 1 ? 1 : run.row_count); first += CHUNK) {
        if (CHUNK > 1) fetch();
        sum_own_keys(first);
        barrier();
        add_parts();
        if (CHUNK > 1) publish(first + CHUNK, constants);
        find_rows(first + 2 * CHUNK);
        barrier();
        advance_state(first, constants.z);
    }

    if (first_quad + own_quad >= VALUE_SIZE / 4) return;
    state = mat4[](transpose(state[0]), transpose(state[1]));
    [[unroll]] for (uint i = 0; i < 8; i++) store_state(state_index(i), state[i / 4][i % 4]);
}
