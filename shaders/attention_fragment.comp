#version 460
// Flash attention on devices with a known fragment layout. Scores become weights without leaving their registers. A
// team owns 16 lines over every PARTS-th chunk of keys. For prompts, the teams share STAGED chunks at a time through
// shared memory. A head too wide for one team's registers is divided among HEAD_PARTS, which add up their scores.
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

layout(constant_id = K_STAGED) const uint STAGED = 0; // 1 or 2, with PARTS and HEAD_PARTS of 1
layout(constant_id = K_HEAD_PARTS) const uint HEAD_PARTS = 1;

const uint CHUNKS = LARGER(STAGED, 1);      // at a time
const uint SIDES = LIVE_LINES <= 8 ? 1 : 2; // lines of a lane
const uint OWN_SLICES = SLICES / HEAD_PARTS;
const uint RUNS = OWN_SLICES * 4; // the team's, of one chunk's keys and of its values
const uint STAGE_RUNS = CHUNKS * RUNS;
const uint TEAMS = THREADS / 32;
const bool VALUES_WITH_KEYS = (DECODING || HEAD_PARTS > 1) && OWN_SLICES <= 4; // if the registers allow, one trip to memory brings both
const uint MERGE_STRIDE = SLICES * 8 + 1;

shared uvec4 stage[STAGED != 0 ? 2 * STAGE_RUNS * 32 : 1];
shared vec4 part_results[PARTS > 1 ? PARTS * LIVE_LINES * MERGE_STRIDE : 1];
shared vec4 head_scores[HEAD_PARTS > 1 ? TEAMS * SIDES * 64 : 1];

uint part, team_line, first_slice;
uvec4 queries[DECODING ? 1 : OWN_SLICES * 2];
vec4 sums[RUNS];
vec2 maxima = vec2(NO_SCORE), totals = vec2(0); // of the lane's lines

// Keys, then values, as loaded.
const uint HELD = STAGED != 0 ? DIVIDE_UP(STAGE_RUNS, TEAMS) : RUNS;
// A team that holds whole slices needs only one load of scales for each.
#define HOLDS_SLICES (STAGED * (STAGE_RUNS % (4 * TEAMS)) == 0)
uvec4 held_octets[2 * HELD], held_scales[2 * HELD];

uint lane_line(uint side) {
    return team_line + side * 8 + LANE / 4;
}

// A held octet's run as a varying part and a constant one. Runs past the end repeat the last one.
uvec2 run_of(uint held) {
    if (STAGED == 0) return uvec2(first_slice * 4, held);
    if (HOLDS_SLICES) return uvec2(TEAM * HELD, held);
    return (held + 1) * TEAMS <= STAGE_RUNS ? uvec2(TEAM, held * TEAMS)
                                            : uvec2(min(held * TEAMS + TEAM, STAGE_RUNS - 1), 0);
}

void fetch(uvec2 page, uint side, uint chunk) {
    const uvec2 address = find_side(page, work.kv_head, side);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        const uvec2 run = run_of(i);
        held_octets[side * HELD + i] = load_octet(address, side, chunk, run.y, run.x * 32 + LANE);
        held_scales[side * HELD + i] = HOLDS_SLICES && i % 4 != 0
                                           ? held_scales[side * HELD + i / 4 * 4]
                                           : load_octet_scales(address, side, chunk, (run.x + run.y) / 4, LANE);
    }
}

// `masks` is a constant: whether the chunks may hold keys that some line must not see.
uvec4 unpack_held(uint side, uint held, uint chunk, bool masks) {
    const uint run = STAGED == 0 ? held : run_of(held).x + run_of(held).y;
    uvec4 octet = held_octets[side * HELD + held], scales = held_scales[side * HELD + held];
    if (side == VALUES && masks) {
        if (VALUE_BITS == 16) octet = without_absent(octet, chunk + run / RUNS, LANE, work.last_position);
        if (VALUE_BITS < 16) scales = without_absent(scales, chunk + run / RUNS, LANE, work.last_position);
    }
    uvec4 words;
    [[unroll]] for (uint pair = 0; pair < 4; pair++) {
        words[pair] = packFloat2x16(octet_pair(side, octet, scales, HOLDS_SLICES ? held : run, pair));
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

// A latent head's values are its keys, which a product with the identity turns into the values' order.
uvec4 transpose_keys(uint run, uint chunk) {
    const uint one = LANE / 8 == LANE % 4 ? 0x3c00u << LANE / 4 % 2 * 16 : 0;
    uvec4 words;
    [[unroll]] for (uint j = 0; j < 4; j++) {
        const uvec4 keys = unpack_held(KEYS, run / 4 * 4 + j, chunk, false);
        const vec4 turned = multiply_add(uvec4(one, 0, 0, one), run % 4 < 2 ? keys.xy : keys.zw, vec4(0));
        words[j] = packHalf2x16(run % 2 == 0 ? turned.xy : turned.zw);
    }
    return without_absent(words, chunk, LANE, work.last_position);
}

uvec4 take(uint side, uint run, uint chunk, bool masks) {
    if (IS_LATENT && side == VALUES) return transpose_keys(run, chunk);
    return STAGED != 0 ? stage[(side * STAGE_RUNS + run) * 32 + LANE] : unpack_held(side, run, chunk, masks);
}

// `step` counts 16 dimensions.
uvec4 load_query_fragment(uint step) {
    uvec4 lines[2] = uvec4[](uvec4(0), uvec4(0));
    [[unroll]] for (uint side = 0; side < SIDES; side++) {
        lines[side] = load_query(lane_line(side), (first_slice + step / 2) * 4 + LANE % 4);
    }
    return step % 2 == 0 ? uvec4(lines[0].x, lines[1].x, lines[0].y, lines[1].y)
                         : uvec4(lines[0].z, lines[1].z, lines[0].w, lines[1].w);
}

// For each 8 keys: the lane's two scores of its first line, then of its second.
vec4 scores[CHUNKS * 4];

void add_other_head_parts() {
    barrier();
    [[unroll]] for (uint i = 0; i < 2 * SIDES; i++) {
        const uint j = i % 2 * 2;
        head_scores[(TEAM * 2 * SIDES + i) * 32 + LANE] =
            i < 2 ? vec4(scores[j].xy, scores[j + 1].xy) : vec4(scores[j].zw, scores[j + 1].zw);
    }
    barrier();
    [[unroll]] for (uint i = 0; i < 2 * SIDES; i++) {
        const uint j = i % 2 * 2, first_team = TEAM / HEAD_PARTS * HEAD_PARTS;
        vec4 sum = vec4(0);
        [[unroll]] for (uint k = 0; k < HEAD_PARTS; k++) sum += head_scores[((first_team + k) * 2 * SIDES + i) * 32 + LANE];
        if (i < 2) scores[j].xy = sum.xy, scores[j + 1].xy = sum.zw;
        if (i >= 2) scores[j].zw = sum.xy, scores[j + 1].zw = sum.zw;
    }
}

// Each line's scores start from its `base`.
void score_keys(uint chunk, bool masks, vec2 base) {
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) scores[j] = base.xxyy;
    [[unroll]] for (uint slice = 0; slice < OWN_SLICES; slice++) {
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
    if (HEAD_PARTS > 1) add_other_head_parts();
    if (!masks) return;
    const ivec2 reach = ivec2(position_of(lane_line(0)), position_of(lane_line(1))) - int(chunk * 32 + LANE % 4 * 2);
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
        scores[j] = mix(limit_scores(scores[j]), vec4(MASKED), are_unseen(reach.xxyy - int(j * 8) - ivec4(0, 1, 0, 1)));
    }
}

// Weights for each 16 keys, and what the sums must be multiplied by before those are added.
uvec4 weights[CHUNKS * 2];
vec2 factors = vec2(1);

// Returns the sums of the lane's weights.
vec2 take_powers(vec2 base) {
    vec2 added = vec2(0);
    [[unroll]] for (uint j = 0; j < CHUNKS * 4; j++) {
        const vec4 powers = vec4(exp2(scores[j].xy - base.x), SIDES == 2 ? exp2(scores[j].zw - base.y) : vec2(0));
        added = j == 0 ? powers.xz + powers.yw : added + (powers.xz + powers.yw);
        weights[j / 2][j % 2 * 2] = packHalf2x16(powers.xy);
        weights[j / 2][j % 2 * 2 + 1] = packHalf2x16(powers.zw);
    }
    return added;
}

// The scores lack `base`.
void weigh_scores(vec2 base) {
    [[unroll]] for (uint side = 0; side < SIDES; side++) {
        vec2 pair = side == 0 ? scores[0].xy : scores[0].zw;
        [[unroll]] for (uint j = 1; j < CHUNKS * 4; j++) pair = max(pair, side == 0 ? scores[j].xy : scores[j].zw);
        float largest = max(max(pair.x, pair.y) + base[side], maxima[side]);
        largest = max(largest, from_lane_xor(largest, 1));
        largest = max(largest, from_lane_xor(largest, 2));
        factors[side] = exp2(maxima[side] - largest);
        maxima[side] = largest;
    }
    totals = totals * factors + take_powers(maxima - base);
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

// ---- Prompts ----

// The teams move in step, so while all take exponentials none would multiply or read. Each round therefore adds one set
// of chunks' values while it weighs the next set's scores. Between rounds, `chunk` has its weights, the next keys are
// published, and its values are held.
uint chunk;
uvec2 page, next_page, later_page;
shared bool outgrown; // some weight is too large for f16

uint round_stride() {
    return CHUNKS * chunk_stride();
}

void begin_round() {
    later_page = page_of(chunk + 2 * round_stride());
    publish(KEYS, chunk + round_stride(), false);
    fetch(page, VALUES, chunk);
    barrier();
}

void score_and_add(bool masks, vec2 base) {
    score_keys(chunk + round_stride(), masks, base);
    publish(VALUES, chunk, false);
    fetch(later_page, KEYS, chunk + 2 * round_stride());
    barrier();
    add_values(chunk, false);
    chunk += round_stride();
    page = next_page;
    next_page = later_page;
}

bool next_is_wholly_seen() {
    return WINDOW == 0 && !HAS(ATTENTION_LIMIT) && (chunk + round_stride() + CHUNKS) * 32 <= position_of(0) + 1;
}

// Maxima soon stop growing by much, so these rounds leave them as they are and rescale nothing. If a weight outgrows
// f16, the scores are weighed again.
void attend_with_old_maxima() {
    vec2 added;
    rescale_sums();
    [[dont_unroll]] do {
        score_and_add(false, -maxima);
        added = take_powers(vec2(0));
        if (max(added.x, added.y) > 16384) outgrown = true;
        begin_round();
        if (outgrown || !next_is_wholly_seen()) break;
        totals += added;
    } while (true);
    weigh_scores(maxima);
    barrier();
    outgrown = false;
}

void attend_staged() {
    outgrown = false;
    next_page = page_of(chunk + round_stride());
    fetch(page, KEYS, chunk);
    publish(KEYS, chunk, false);
    fetch(next_page, KEYS, chunk + round_stride());
    barrier();
    score_keys(chunk, true, vec2(0));
    weigh_scores(vec2(0));
    barrier();
    begin_round();
    [[dont_unroll]] while (next_is_wholly_seen()) attend_with_old_maxima();
    [[dont_unroll]] while ((chunk + round_stride()) * 32 <= work.last_position) {
        rescale_sums();
        score_and_add(true, vec2(0));
        weigh_scores(vec2(0));
        begin_round();
    }
    rescale_sums();
    publish(VALUES, chunk, true);
    barrier();
    add_values(chunk, true);
}

// ---- Few lines, few keys or wide heads ----

void attend_directly() {
    const uint lead = TEAMS_IN_LOCKSTEP || HEAD_PARTS > 1 ? part : 0;
    [[dont_unroll]] for (; (chunk - lead) * 32 <= work.last_position; chunk += chunk_stride()) {
        fetch(page, KEYS, chunk);
        if (VALUES_WITH_KEYS && !IS_LATENT) fetch(page, VALUES, chunk);
        next_page = page_of(chunk + chunk_stride());
        KEEP_LOADS_EARLY();
        score_keys(chunk, true, vec2(0));
        if (!VALUES_WITH_KEYS && !IS_LATENT) {
            fetch(page, VALUES, chunk);
            KEEP_LOADS_EARLY();
        }
        weigh_scores(vec2(0));
        rescale_sums();
        add_values(chunk, true);
        page = next_page;
    }
}

// ---- Results ----

void hand_over(uint side) {
    const uint line = lane_line(side);
    float total = totals[side];
    total += from_lane_xor(total, 1);
    total += from_lane_xor(total, 2);
    if (line >= LIVE_LINES) return;
    const uint merge_at = (part * LIVE_LINES + line) * MERGE_STRIDE;
    const Destination destination = destination_of(line);
    [[unroll]] for (uint i = 0; i < 2 * OWN_SLICES; i++) {
        const uint quad = (first_slice + i / 2) * 8 + LANE % 4 * 2 + i % 2;
        const vec4 values =
            side == 0 ? vec4(sums[2 * i].xy, sums[2 * i + 1].xy) : vec4(sums[2 * i].zw, sums[2 * i + 1].zw);
        if (PARTS == 1) store_result(destination, quad, Partial(values, maxima[side], total));
        if (PARTS > 1) part_results[merge_at + quad] = values;
    }
    if (PARTS == 1 || LANE % 4 != 0 || first_slice != 0) return;
    part_results[merge_at + SLICES * 8] = vec4(maxima[side], total, 0, 0);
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
    first_slice = TEAM % HEAD_PARTS * OWN_SLICES;
    part = TEAM / HEAD_PARTS % PARTS;
    team_line = TEAMS == PARTS * HEAD_PARTS ? 0 : TEAM / (PARTS * HEAD_PARTS) * 16;
    chunk = work.first_chunk + (work.split * PARTS + part) * CHUNKS;
    page = page_of(chunk);

    if (DECODING) admit_new_row();
    [[unroll]] for (uint step = 0; step < OWN_SLICES * 2 && !DECODING; step++) queries[step] = load_query_fragment(step);
    [[unroll]] for (uint run = 0; run < RUNS; run++) sums[run] = vec4(0);

    if (STAGED != 0) attend_staged();
    if (STAGED == 0) attend_directly();

    [[unroll]] for (uint side = 0; side < SIDES; side++) hand_over(side);
    if (PARTS > 1) merge_parts();
}
