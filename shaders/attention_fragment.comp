#version 460
// Flash attention on devices with a known fragment layout. Scores become weights without leaving their registers. A team
// owns TEAM_LINES lines over every PARTS-th chunk of keys. For prompts the teams share each chunk through shared memory.
#define ARGUMENTS attention_arguments
#define HAS_INT64
#include "lib/common.glsl"
#include "lib/fragment.glsl"

#ifdef EMULATED
#define SHOW_CACHE_TO_WORKGROUP() memoryBarrierBuffer(), barrier()
#else
#pragma use_vulkan_memory_model
#define SEEN_BY_WORKGROUP nonprivate
#define SHOW_CACHE_TO_WORKGROUP()                                                                                      \
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,        \
                   gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible)
#endif
#define HALF_MATH
#include "lib/attention.glsl"

layout(constant_id = K_TEAM_LINES) const uint TEAM_LINES = 16;
layout(constant_id = K_STAGED) const bool STAGED = false; // only with PARTS of 1

const uint BANDS = TEAM_LINES / 16;
const uint SIDES = LIVE_LINES <= 8 ? 1 : 2; // a lane's lines in each band
const uint RUNS = SLICES * 4;               // of one chunk's keys, and of its values
const uint TEAMS = THREADS / 32;
const uint STAGE_LOADS = DIVIDE_UP(RUNS, TEAMS);
const bool VALUES_WITH_KEYS = DECODING && SLICES <= 4; // if the registers allow, one trip to memory brings both
const uint MERGE_STRIDE = SLICES * 8 + 1;

shared uvec4 stage[STAGED ? 4 * RUNS * 32 : 1];
shared vec4 part_results[PARTS > 1 ? PARTS * LIVE_LINES * MERGE_STRIDE : 1];

uint part, team_line;
Left queries[DECODING ? 1 : BANDS * SLICES * 2];
Sums sums[BANDS * RUNS];
float maxima[BANDS * 2], totals[BANDS * 2];

// Keys, then values, as loaded.
const uint HELD = STAGED ? STAGE_LOADS : RUNS;
uvec4 held_octets[2 * HELD], held_scales[2 * HELD];

uint lane_line(uint band, uint side) {
    return team_line + band * 16 + side * 8 + LANE / 4;
}

uint run_of(uint held) {
    return !STAGED ? held : RUNS % TEAMS == 0 ? held * TEAMS + TEAM : min(held * TEAMS + TEAM, RUNS - 1);
}

void fetch(uvec2 page, uint side, uint chunk) {
    const uvec2 address = find_side(page, work.kv_head, side);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        held_octets[side * HELD + i] = STAGED && RUNS % TEAMS == 0 ? load_octet(address, side, chunk, i * TEAMS, TEAM * 32 + LANE)
                                                                   : load_octet(address, side, chunk, run_of(i), LANE);
        held_scales[side * HELD + i] = !STAGED && i % 4 != 0 ? held_scales[side * HELD + i / 4 * 4]
                                                             : load_octet_scales(address, side, chunk, run_of(i) / 4, LANE);
    }
}

void clear_absent_values(uint chunk) {
    [[unroll]] for (uint i = HELD; i < 2 * HELD; i++) {
        if (VALUE_BITS == 16) held_octets[i] = without_absent(held_octets[i], chunk, LANE, work.last_position);
        if (VALUE_BITS < 16) held_scales[i] = without_absent(held_scales[i], chunk, LANE, work.last_position);
    }
}

uvec4 unpack_held(uint side, uint held) {
    uvec4 words;
    [[unroll]] for (uint pair = 0; pair < 4; pair++) {
        const uint i = side * HELD + held;
        words[pair] = packFloat2x16(octet_pair(side, held_octets[i], held_scales[i], run_of(held), pair));
    }
    return words;
}

// Chunks take turns in two buffers, so one barrier a chunk is enough.
uint stage_index(uint turn, uint side, uint run) {
    return ((turn * 2 + side) * RUNS + run) * 32 + LANE;
}

void publish(uint turn, uint chunk, bool masks) {
    if (masks) clear_absent_values(chunk);
    [[unroll]] for (uint i = 0; i < 2 * HELD; i++) {
        if (RUNS % TEAMS == 0 || i % HELD * TEAMS + TEAM < RUNS) stage[stage_index(turn, i / HELD, run_of(i % HELD))] = unpack_held(i / HELD, i % HELD);
    }
    barrier();
}

uvec4 take(uint turn, uint side, uint run) {
    return STAGED ? stage[stage_index(turn, side, run)] : unpack_held(side, run);
}

Left load_query_fragment(uint band, uint slice, uint step) {
    uvec4 lines[2] = uvec4[](uvec4(0), uvec4(0));
    [[unroll]] for (uint side = 0; side < SIDES; side++) lines[side] = load_query(lane_line(band, side), slice * 4 + LANE % 4);
    const uvec4 words = uvec4(lines[0][2 * step], lines[1][2 * step], lines[0][2 * step + 1], lines[1][2 * step + 1]);
    // Fragments that are kept need registers of their own, or they are put together again at every use.
    return make_left(DECODING ? words : words ^ args.unseen_zero);
}

// Turns the lane's 8 scores of one line into weights, in value order.
uvec4 weigh(uint band, uint side, float scores[8]) {
    const uint line = band * 2 + side;
    float largest = maxima[line];
    [[unroll]] for (uint i = 0; i < 8; i++) largest = max(largest, scores[i]);
    largest = max(largest, from_lane_xor(largest, 1));
    largest = max(largest, from_lane_xor(largest, 2));
    // Unconditional, as is all work on the sums: around a branch, the compiler copies every one of them.
    const float factor = exp2(maxima[line] - largest);
    maxima[line] = largest;
    totals[line] *= factor;
    [[unroll]] for (uint i = 0; i < 2 * RUNS; i++) sums[band * RUNS + i / 2][side * 2 + i % 2] *= factor;
    uvec4 weights;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        const vec2 pair = exp2(vec2(scores[2 * i], scores[2 * i + 1]) - maxima[line]);
        totals[line] += pair.x + pair.y;
        weights[i] = packHalf2x16(pair);
    }
    return weights;
}

// `masks` is a constant: whether the chunk may hold keys that some line must not see.
void attend(uint turn, uvec2 page, uint chunk, bool masks) {
    Sums products[BANDS * 4];
    [[unroll]] for (uint i = 0; i < BANDS * 4; i++) products[i] = Sums(0);
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
        uvec4 keys[4];
        [[unroll]] for (uint j = 0; j < 4; j++) keys[j] = take(turn, KEYS, slice * 4 + j);
        [[unroll]] for (uint i = 0; i < 2 * BANDS; i++) {
            const uint band = i % BANDS, step = i / BANDS;
            Left left = DECODING ? load_query_fragment(band, slice, step) : queries[(band * SLICES + slice) * 2 + step];
            [[unroll]] for (uint j = 0; j < 4; j++) {
                const Right right = make_right(step == 0 ? keys[j].xy : keys[j].zw);
                products[band * 4 + j] = multiply_add(left, right, products[band * 4 + j]);
            }
        }
    }
    if (!STAGED && !VALUES_WITH_KEYS) fetch(page, VALUES, chunk);

    float scores[BANDS * 2][8];
    [[unroll]] for (uint i = 0; i < BANDS * 16; i++) {
        scores[i / 8][i % 8] = products[i / 16 * 4 + i % 8 / 2][i / 8 % 2 * 2 + i % 2];
    }
    [[unroll]] for (uint i = 0; i < BANDS * 16 && masks; i++) {
        const int reach = int(position_of(lane_line(i / 16, i / 8 % 2)) - chunk * 32 - LANE % 4 * 2);
        if (int(i % 8 / 2 * 8 + i % 2) > reach) scores[i / 8][i % 8] = MASKED;
    }
    Left weights[BANDS][2];
    [[unroll]] for (uint band = 0; band < BANDS; band++) {
        const uvec4 upper = weigh(band, 0, scores[band * 2]);
        const uvec4 lower = SIDES == 2 ? weigh(band, 1, scores[band * 2 + 1]) : uvec4(0);
        weights[band][0] = make_left(uvec4(upper.x, lower.x, upper.y, lower.y));
        weights[band][1] = make_left(uvec4(upper.z, lower.z, upper.w, lower.w));
    }

    if (!STAGED && masks) clear_absent_values(chunk);
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        const uvec4 values = take(turn, VALUES, run);
        [[unroll]] for (uint i = 0; i < 2 * BANDS; i++) {
            const uint band = i % BANDS, step = i / BANDS;
            const Right right = make_right(step == 0 ? values.xy : values.zw);
            sums[band * RUNS + run] = multiply_add(weights[band][step], right, sums[band * RUNS + run]);
        }
    }
}

// `page` is that of the next chunk.
void attend_staged_chunk(inout uint turn, inout uint chunk, inout uvec2 page, bool masks) {
    publish(turn, chunk, masks);
    fetch(page, KEYS, chunk + chunk_stride());
    fetch(page, VALUES, chunk + chunk_stride());
    page = page_of(chunk + 2 * chunk_stride());
    attend(turn, page, chunk, masks);
    turn ^= 1;
    chunk += chunk_stride();
}

void attend_staged(uint chunk, uvec2 page) {
    fetch(page, KEYS, chunk);
    fetch(page, VALUES, chunk);
    page = page_of(chunk + chunk_stride());
    uint turn = 0;
    [[dont_unroll]] while (chunk * 32 + 31 <= position_of(0)) attend_staged_chunk(turn, chunk, page, false);
    [[dont_unroll]] while (chunk * 32 <= work.last_position) attend_staged_chunk(turn, chunk, page, true);
}

void attend_directly(uint chunk, uvec2 page) {
    const uint lead = TEAMS_IN_LOCKSTEP ? part : 0;
    [[dont_unroll]] for (; (chunk - lead) * 32 <= work.last_position; chunk += chunk_stride()) {
        fetch(page, KEYS, chunk);
        if (VALUES_WITH_KEYS) fetch(page, VALUES, chunk);
        const uvec2 next_page = page_of(chunk + chunk_stride());
        attend(0, page, chunk, true);
        page = next_page;
    }
}

void hand_over(uint band, uint side) {
    const uint line = lane_line(band, side);
    float total = totals[band * 2 + side];
    total += from_lane_xor(total, 1);
    total += from_lane_xor(total, 2);
    if (line >= LIVE_LINES) return;
    const uint merge_at = (part * LIVE_LINES + line) * MERGE_STRIDE;
    [[unroll]] for (uint i = 0; i < 2 * SLICES; i++) {
        const uint quad = i / 2 * 8 + LANE % 4 * 2 + i % 2, run = band * RUNS + 2 * i;
        const vec4 values = vec4(sums[run][side * 2], sums[run][side * 2 + 1], sums[run + 1][side * 2], sums[run + 1][side * 2 + 1]);
        if (PARTS == 1) store_result(line, quad, Partial(values, maxima[band * 2 + side], total));
        if (PARTS > 1) part_results[merge_at + quad] = values;
    }
    if (PARTS > 1 && LANE % 4 == 0) part_results[merge_at + SLICES * 8] = vec4(maxima[band * 2 + side], total, 0, 0);
}

void merge_parts() {
    barrier();
    for (uint item = gl_LocalInvocationIndex; item < LIVE_LINES * SLICES * 8; item += THREADS) {
        const uint line = item / (SLICES * 8), quad = item % (SLICES * 8);
        Partial whole = EMPTY;
        [[unroll]] for (uint i = 0; i < PARTS; i++) {
            const uint at = (i * LIVE_LINES + line) * MERGE_STRIDE;
            whole = merge(whole, Partial(part_results[at + quad], part_results[at + SLICES * 8].x, part_results[at + SLICES * 8].y));
        }
        store_result(line, quad, whole);
    }
}

void main() {
    find_work();
    part = TEAM % PARTS;
    team_line = TEAMS == PARTS ? 0 : TEAM / PARTS * TEAM_LINES;
    const uint chunk = work.split * PARTS + part;
    const uvec2 page = page_of(chunk);

    if (DECODING) {
        admit_new_row();
    } else {
        [[unroll]] for (uint i = 0; i < BANDS * 2 * SLICES; i++) {
            queries[i] = load_query_fragment(i / 2 / SLICES, i / 2 % SLICES, i % 2);
        }
    }
    [[unroll]] for (uint i = 0; i < BANDS * RUNS; i++) sums[i] = Sums(0);
    [[unroll]] for (uint i = 0; i < BANDS * 2; i++) {
        maxima[i] = NO_SCORE;
        totals[i] = 0;
    }

    if (STAGED) attend_staged(chunk, page);
    if (!STAGED) attend_directly(chunk, page);

    [[unroll]] for (uint i = 0; i < BANDS * SIDES; i++) hand_over(i / SIDES, i % SIDES);
    if (PARTS > 1) merge_parts();
}
