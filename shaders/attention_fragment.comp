#version 460
// Flash attention on devices with a known fragment layout. Scores become weights without leaving their registers. A
// team owns 16 lines over every PARTS-th chunk of keys. For prompts, the teams share STAGED chunks at a time through
// shared memory.
#define ARGUMENTS attention_arguments
#define HAS_INT64
#include "lib/common.glsl"
#include "lib/fragment.glsl"

#ifdef EMULATED
#define KEEP_LOADS_EARLY()
#define SHOW_CACHE_TO_WORKGROUP() memoryBarrierBuffer(), barrier()
#else
#pragma use_vulkan_memory_model
// The compiler moves loads down to their first use, one trip to memory after another. Loads that are not of constants
// stay before a barrier.
#define KEEP_LOADS_EARLY subgroupBarrier
#define ORDERS_LOADS true
#define SEEN_BY_WORKGROUP nonprivate
#define SHOW_CACHE_TO_WORKGROUP()                                                                                      \
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,        \
                   gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible)
#endif
#define HALF_MATH
#include "lib/attention.glsl"

layout(constant_id = K_STAGED) const uint STAGED = 0; // 1 or 2, with PARTS of 1

const uint CHUNKS = LARGER(STAGED, 1);      // at a time
const uint SIDES = LIVE_LINES <= 8 ? 1 : 2; // lines of a lane
const uint RUNS = SLICES * 4;               // of one chunk's keys, and of its values
const uint STAGE_RUNS = CHUNKS * RUNS;
const uint TEAMS = THREADS / 32;
const bool VALUES_WITH_KEYS = DECODING && SLICES <= 4; // if the registers allow, one trip to memory brings both
const uint MERGE_STRIDE = SLICES * 8 + 1;

shared uvec4 stage[STAGED != 0 ? 2 * STAGE_RUNS * 32 : 1];
shared vec4 part_results[PARTS > 1 ? PARTS * LIVE_LINES * MERGE_STRIDE : 1];

uint part, team_line;
uvec4 queries[DECODING ? 1 : SLICES * 2];
vec4 sums[RUNS];
vec2 maxima = vec2(NO_SCORE), totals = vec2(0); // of the lane's lines

// Keys, then values, as loaded.
const uint HELD = STAGED != 0 ? DIVIDE_UP(STAGE_RUNS, TEAMS) : RUNS;
uvec4 held_octets[2 * HELD], held_scales[2 * HELD];

uint lane_line(uint side) {
    return team_line + side * 8 + LANE / 4;
}

// A held octet's run as a varying part and a constant one. Runs past the end repeat the last one.
uvec2 run_of(uint held) {
    if (STAGED == 0) return uvec2(0, held);
    return (held + 1) * TEAMS <= STAGE_RUNS ? uvec2(TEAM, held * TEAMS)
                                            : uvec2(min(held * TEAMS + TEAM, STAGE_RUNS - 1), 0);
}

void fetch(uvec2 page, uint side, uint chunk) {
    const uvec2 address = find_side(page, work.kv_head, side);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        const uvec2 run = run_of(i);
        held_octets[side * HELD + i] = load_octet(address, side, chunk, run.y, run.x * 32 + LANE);
        held_scales[side * HELD + i] = STAGED == 0 && i % 4 != 0
                                           ? held_scales[side * HELD + i / 4 * 4]
                                           : load_octet_scales(address, side, chunk, (run.x + run.y) / 4, LANE);
    }
}

// `masks` is a constant: whether the chunks may hold keys that some line must not see.
uvec4 unpack_held(uint side, uint held, uint chunk, bool masks) {
    const uint run = run_of(held).x + run_of(held).y;
    uvec4 octet = held_octets[side * HELD + held], scales = held_scales[side * HELD + held];
    if (side == VALUES && masks) {
        if (VALUE_BITS == 16) octet = without_absent(octet, chunk + run / RUNS, LANE, work.last_position);
        if (VALUE_BITS < 16) scales = without_absent(scales, chunk + run / RUNS, LANE, work.last_position);
    }
    uvec4 words;
    [[unroll]] for (uint pair = 0; pair < 4; pair++) {
        words[pair] = packFloat2x16(octet_pair(side, octet, scales, run, pair));
    }
    return words;
}

// Hands one side of the chunks to all teams. Keys are written while values are read, and the reverse, so the barrier
// after each is enough.
void publish(uint side, uint chunk, bool masks) {
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        if ((i + 1) * TEAMS > STAGE_RUNS && i * TEAMS + TEAM >= STAGE_RUNS) continue;
        stage[(side * STAGE_RUNS + run_of(i).x + run_of(i).y) * 32 + LANE] = unpack_held(side, i, chunk, masks);
    }
}

uvec4 take(uint side, uint run, uint chunk, bool masks) {
    return STAGED != 0 ? stage[(side * STAGE_RUNS + run) * 32 + LANE] : unpack_held(side, run, chunk, masks);
}

// `step` counts 16 dimensions.
uvec4 load_query_fragment(uint step) {
    uvec4 lines[2] = uvec4[](uvec4(0), uvec4(0));
    [[unroll]] for (uint side = 0; side < SIDES; side++) {
        lines[side] = load_query(lane_line(side), step / 2 * 4 + LANE % 4);
    }
    return step % 2 == 0 ? uvec4(lines[0].x, lines[1].x, lines[0].y, lines[1].y)
                         : uvec4(lines[0].z, lines[1].z, lines[0].w, lines[1].w);
}

// For each 8 keys: the lane's two scores of its first line, then of its second.
vec4 scores[CHUNKS * 4];

void score_keys(uint chunk, bool masks) {
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) scores[j] = vec4(0);
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
        uvec4 keys[CHUNKS * 4];
        [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
            keys[j] = take(KEYS, j / 4 * RUNS + slice * 4 + j % 4, chunk, masks);
        }
        [[unroll]] for (uint step = slice * 2; step < slice * 2 + 2; step++) {
            const uvec4 left = DECODING ? load_query_fragment(step) : queries[step];
            [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
                scores[j] = multiply_add(left, step % 2 == 0 ? keys[j].xy : keys[j].zw, scores[j]);
            }
        }
    }
    if (!masks) return;
    const ivec2 reach = ivec2(position_of(lane_line(0)), position_of(lane_line(1))) - int(chunk * 32 + LANE % 4 * 2);
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
        scores[j] = mix(scores[j], vec4(MASKED), greaterThan(int(j * 8) + ivec4(0, 1, 0, 1), reach.xxyy));
    }
}

// Weights for each 16 keys, and what the sums must be multiplied by before those are added.
uvec4 weights[CHUNKS * 2];
vec2 factors = vec2(1);

void weigh_scores() {
    [[unroll]] for (uint side = 0; side < SIDES; side++) {
        vec2 pair = vec2(maxima[side]);
        [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) pair = max(pair, side == 0 ? scores[j].xy : scores[j].zw);
        float largest = max(pair.x, pair.y);
        largest = max(largest, from_lane_xor(largest, 1));
        largest = max(largest, from_lane_xor(largest, 2));
        factors[side] = exp2(maxima[side] - largest);
        maxima[side] = largest;
    }
    totals *= factors;
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
        const vec4 powers = vec4(exp2(scores[j].xy - maxima.x), SIDES == 2 ? exp2(scores[j].zw - maxima.y) : vec2(0));
        totals += powers.xz + powers.yw;
        weights[j / 2][j % 2 * 2] = packHalf2x16(powers.xy);
        weights[j / 2][j % 2 * 2 + 1] = packHalf2x16(powers.zw);
    }
}

// Unconditional: around a branch, the compiler copies every one of the sums.
void rescale_sums() {
    [[unroll]] for (uint run = 0; run < RUNS; run++) sums[run] *= factors.xxyy;
}

void add_values(uint chunk, bool masks) {
    [[unroll]] for (uint i = 0; i < CHUNKS * RUNS; i++) {
        const uvec4 values = take(VALUES, i, chunk, masks);
        sums[i % RUNS] = multiply_add(weights[i / RUNS * 2], values.xy, sums[i % RUNS]);
        sums[i % RUNS] = multiply_add(weights[i / RUNS * 2 + 1], values.zw, sums[i % RUNS]);
    }
}

// The teams move in step, so while all take exponentials none would multiply or read. Each round therefore adds one set
// of chunks' values while it weighs the next set's scores. On entry, `chunk` has its weights and the next keys are
// held.
void attend_staged_round(inout uint chunk, inout uvec2 page, inout uvec2 next_page, bool masks) {
    const uint stride = CHUNKS * chunk_stride();
    const uvec2 later_page = page_of(chunk + 2 * stride);
    publish(KEYS, chunk + stride, false);
    fetch(page, VALUES, chunk);
    barrier();
    rescale_sums();
    score_keys(chunk + stride, masks);
    publish(VALUES, chunk, false);
    fetch(later_page, KEYS, chunk + 2 * stride);
    barrier();
    add_values(chunk, false);
    weigh_scores();
    chunk += stride;
    page = next_page;
    next_page = later_page;
}

void attend_staged(uint chunk, uvec2 page) {
    const uint stride = CHUNKS * chunk_stride();
    uvec2 next_page = page_of(chunk + stride);
    fetch(page, KEYS, chunk);
    publish(KEYS, chunk, false);
    fetch(next_page, KEYS, chunk + stride);
    barrier();
    score_keys(chunk, true);
    weigh_scores();
    barrier();
    [[dont_unroll]] while ((chunk + stride + CHUNKS) * 32 <= position_of(0) + 1) {
        attend_staged_round(chunk, page, next_page, false);
    }
    [[dont_unroll]] while ((chunk + stride) * 32 <= work.last_position) {
        attend_staged_round(chunk, page, next_page, true);
    }
    fetch(page, VALUES, chunk);
    rescale_sums();
    barrier();
    publish(VALUES, chunk, true);
    barrier();
    add_values(chunk, true);
}

void attend_directly(uint chunk, uvec2 page) {
    const uint lead = TEAMS_IN_LOCKSTEP ? part : 0;
    [[dont_unroll]] for (; (chunk - lead) * 32 <= work.last_position; chunk += chunk_stride()) {
        fetch(page, KEYS, chunk);
        if (VALUES_WITH_KEYS) fetch(page, VALUES, chunk);
        const uvec2 next_page = page_of(chunk + chunk_stride());
        KEEP_LOADS_EARLY();
        score_keys(chunk, true);
        if (!VALUES_WITH_KEYS) {
            fetch(page, VALUES, chunk);
            KEEP_LOADS_EARLY();
        }
        weigh_scores();
        rescale_sums();
        add_values(chunk, true);
        page = next_page;
    }
}

void hand_over(uint side) {
    const uint line = lane_line(side);
    float total = totals[side];
    total += from_lane_xor(total, 1);
    total += from_lane_xor(total, 2);
    if (line >= LIVE_LINES) return;
    const uint merge_at = (part * LIVE_LINES + line) * MERGE_STRIDE;
    const Destination destination = destination_of(line);
    [[unroll]] for (uint i = 0; i < 2 * SLICES; i++) {
        const uint quad = i / 2 * 8 + LANE % 4 * 2 + i % 2;
        const vec4 values =
            side == 0 ? vec4(sums[2 * i].xy, sums[2 * i + 1].xy) : vec4(sums[2 * i].zw, sums[2 * i + 1].zw);
        if (PARTS == 1) store_result(destination, quad, Partial(values, maxima[side], total));
        if (PARTS > 1) part_results[merge_at + quad] = values;
    }
    if (PARTS > 1 && LANE % 4 == 0) part_results[merge_at + SLICES * 8] = vec4(maxima[side], total, 0, 0);
}

void merge_parts() {
    barrier();
    for (uint item = gl_LocalInvocationIndex; item < LIVE_LINES * SLICES * 8; item += THREADS) {
        const uint line = item / (SLICES * 8), quad = item % (SLICES * 8);
        const Destination destination = destination_of(line);
        Partial whole = EMPTY;
        [[unroll]] for (uint i = 0; i < PARTS; i++) {
            const uint at = (i * LIVE_LINES + line) * MERGE_STRIDE;
            const vec4 weights = part_results[at + SLICES * 8];
            whole = merge(whole, Partial(part_results[at + quad], weights.x, weights.y));
        }
        store_result(destination, quad, whole);
    }
}

void main() {
    find_work();
    part = TEAM % PARTS;
    team_line = TEAMS == PARTS ? 0 : TEAM / PARTS * 16;
    const uint chunk = (work.split * PARTS + part) * CHUNKS;
    const uvec2 page = page_of(chunk);

    if (DECODING) admit_new_row();
    [[unroll]] for (uint step = 0; step < SLICES * 2 && !DECODING; step++) queries[step] = load_query_fragment(step);
    [[unroll]] for (uint run = 0; run < RUNS; run++) sums[run] = vec4(0);

    if (STAGED != 0) attend_staged(chunk, page);
    if (STAGED == 0) attend_directly(chunk, page);

    [[unroll]] for (uint side = 0; side < SIDES; side++) hand_over(side);
    if (PARTS > 1) merge_parts();
}
