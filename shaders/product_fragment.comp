#version 460
// The product at any batch size on devices with a known fragment layout. Weights go from memory through registers into
// the matrix unit and never touch shared memory. A team owns TEAM_STRIPS by TEAM_TOKENS results over every PARTS-th cell.
#define ARGUMENTS product_arguments
#define HAS_INT64
#include "lib/common.glsl"
#include "lib/fragment.glsl"
#include "lib/finish.glsl"

layout(constant_id = K_TEAM_STRIPS) const uint TEAM_STRIPS = 1;
layout(constant_id = K_TEAM_TOKENS) const uint TEAM_TOKENS = 8;
layout(constant_id = K_PASS_TOKENS) const uint PASS_TOKENS = 8;
layout(constant_id = K_PARTS) const uint PARTS = 1;
layout(constant_id = K_CELLS_AHEAD) const uint CELLS_AHEAD = 1;
layout(constant_id = K_UNROLLED) const bool UNROLLED = false;
layout(constant_id = K_STAGED_SLABS) const uint STAGED_SLABS = 0;

const bool STAGED = STAGED_SLABS != 0;
const uint STAGE_SLABS = LARGER(STAGED_SLABS, 1);
const uint STRIP_TEAMS = TILE_STRIPS / TEAM_STRIPS;
const uint TEAM_OCTETS = DIVIDE_UP(TEAM_TOKENS, 8), TILE_OCTETS = DIVIDE_UP(TILE_TOKENS, 8);
const uint STEPS = DIVIDE_UP(CELLS, PARTS); // cells of one team
const uint BODY_STEPS = UNROLLED ? STEPS : CELLS_AHEAD;
const bool RAGGED = CELLS % (PARTS * BODY_STEPS) != 0;
const uint STAGE_RUNS = PARTS * TILE_OCTETS * STAGE_SLABS, STAGE_VECTORS = STAGE_RUNS * 32;
// A power of two, so that a team's runs lie at fixed distances.
const uint LEAST_LOADS = DIVIDE_UP(STAGE_VECTORS, THREADS);
const uint STAGE_LOADS = LEAST_LOADS <= 2 ? LEAST_LOADS : LEAST_LOADS <= 4 ? 4 : LEAST_LOADS <= 8 ? 8 : 16;
// Slabs of input held in registers when it is read directly.
const uint SLABS_AHEAD = TEAM_OCTETS <= 2 ? 4 : TEAM_OCTETS <= 4 ? 2 : 1;

#define HALF_MATH
#define HELD (CELLS_AHEAD * TEAM_STRIPS)
#include "lib/weights.glsl"
#define SUM_PARTS PARTS
#define STAGING (STAGED ? 2 * STAGE_VECTORS : 0)
#include "lib/reduce.glsl"

Tile tile;
uint part, token_team, team_strip; // this team's place in the tile

Sums sums[TEAM_STRIPS * TEAM_OCTETS];
uvec4 inputs[STAGED ? STAGE_LOADS : SLABS_AHEAD * TEAM_OCTETS];

// Whether a step's loads are issued. A loop reloads its last cell instead, since a skipped load costs a copy of its registers.
bool loads(uint step) {
    return !UNROLLED || step < STEPS;
}

// A step's cell as a varying part and a constant one. Cells past the end repeat the last one, and meet zeros.
uvec2 cell_of(uint step, uint of_part) {
    if (UNROLLED && (step + 1) * PARTS <= CELLS) return uvec2(of_part + step * PARTS % 2, step * PARTS / 2 * 2);
    return uvec2(min(step * PARTS + of_part, CELLS - 1), 0);
}

uvec2 weight_cell(uint strip, uint step) {
    return cell_of(step, part) + uvec2(first_cell_of(tile.first_strip + team_strip + strip), 0);
}

// `slab` may run past 3, into the next step.
void fetch_direct(uint step, uint slab, uint octet) {
    if (!loads(step + slab / 4)) return;
    const uvec2 cell = cell_of(step + slab / 4, part);
    // Lanes of absent tokens repeat a present one, which costs no traffic.
    const uint lane = LANE % (4 * SMALLER(TEAM_TOKENS, 8));
    const uint first = half_slab_index(tile.first_token / 8 + token_team * TEAM_OCTETS, cell.x * 4, COLUMNS) + lane;
    inputs[slab % SLABS_AHEAD * TEAM_OCTETS + octet] =
        LOAD(ConstWords4, 16, args.operand, first, half_slab_index(octet, cell.y * 4 + slab % 4, COLUMNS));
}

// A stage is runs of 32 vectors, by part, token octet and slab. Each team fetches STAGE_LOADS adjacent ones.
uint first_run() {
    return min(TEAM * STAGE_LOADS, STAGE_RUNS - STAGE_LOADS);
}

void fetch_stage(uint step, uint first_slab) {
    if (!loads(step + first_slab / 4)) return;
    const uint run = first_run();
    const uvec2 cell = cell_of(step + first_slab / 4, run / (STAGE_SLABS * TILE_OCTETS));
    const uint first = half_slab_index(tile.first_token / 8 + run / STAGE_SLABS % TILE_OCTETS, cell.x * 4 + run % STAGE_SLABS, COLUMNS);
    [[unroll]] for (uint i = 0; i < STAGE_LOADS; i++) {
        const uint further = half_slab_index(i / STAGE_SLABS, cell.y * 4 + first_slab % 4 + i % STAGE_SLABS, COLUMNS);
        inputs[i] = LOAD(ConstWords4, 16, args.operand, first + LANE, further);
    }
}

// Stages take turns in two buffers, so one barrier a stage is enough.
uint stage_start(uint step, uint slab) {
    return (step * 4 + slab) / STAGE_SLABS % 2 * STAGE_VECTORS;
}

void publish_stage(uint step, uint first_slab) {
    if (STAGE_LOADS * THREADS == STAGE_VECTORS || TEAM * STAGE_LOADS < STAGE_RUNS) {
        const uint first = stage_start(step, first_slab) + first_run() * 32 + LANE;
        [[unroll]] for (uint i = 0; i < STAGE_LOADS; i++) scratch[first + i * 32] = inputs[i];
    }
    barrier();
}

uvec4 take_input(uint step, uint slab, uint octet) {
    if (STAGED) {
        const uint first = stage_start(step, slab) + (part * TILE_OCTETS + token_team * TEAM_OCTETS) * STAGE_SLABS * 32 + LANE;
        return scratch[first + (octet * STAGE_SLABS + slab % STAGE_SLABS) * 32];
    }
    const uvec4 words = inputs[slab % SLABS_AHEAD * TEAM_OCTETS + octet];
    fetch_direct(step, slab + SLABS_AHEAD, octet);
    return words;
}

Left unpack_left(uint held, uint first_pair, f16vec2 scales[2]) {
    uvec4 words;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        words[i] = packFloat2x16(weight_pair(held, i % 2, first_pair + i / 2, scales[i % 2]));
    }
    return make_left(words);
}

// Multiplies the cells held from `first_held` on, and refills each register as soon as it is spent.
void multiply_cells(uint step, uint first_held) {
    const bool absent = RAGGED && (step + 1) * PARTS > CELLS && step * PARTS + part >= CELLS;
    const uint next = step + CELLS_AHEAD;

    f16vec2 scales[TEAM_STRIPS][2];
    [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
        [[unroll]] for (uint side = 0; side < 2; side++) scales[s][side] = block_scales(first_held + s, side);
        if (loads(next)) load_scales(first_held + s, weight_cell(s, next).x, weight_cell(s, next).y, LANE);
    }
    [[unroll]] for (uint slab = 0; slab < 4; slab++) {
        if (STAGED && slab % STAGE_SLABS == 0) {
            publish_stage(step, slab);
            fetch_stage(step, slab + STAGE_SLABS);
        }
        Left left[TEAM_STRIPS][2];
        [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
            left[s][0] = unpack_left(first_held + s, slab * 4, scales[s]);
            left[s][1] = unpack_left(first_held + s, slab * 4 + 2, scales[s]);
            const uvec2 cell = weight_cell(s, next);
            if (slab % 2 == 1 && loads(next)) load_half(first_held + s, cell.x, cell.y, LANE, slab / 2);
        }
        [[unroll]] for (uint octet = 0; octet < TEAM_OCTETS; octet++) {
            uvec4 words = take_input(step, slab, octet);
            if (absent) words = uvec4(0);
            [[unroll]] for (uint i = 0; i < 2; i++) {
                const Right right = make_right(i == 0 ? words.xy : words.zw);
                [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
                    sums[s * TEAM_OCTETS + octet] = multiply_add(left[s][i], right, sums[s * TEAM_OCTETS + octet]);
                }
            }
        }
    }
}

void put_sums(uint pass) {
    const uint token = LANE % 4 * 2;
    const uint first = sums_index(part, token_team * PASS_TOKENS + token) + team_strip * 4;
    [[unroll]] for (uint octet = 0; octet < TEAM_OCTETS; octet++) {
        if (octet * 8 / PASS_TOKENS != pass) continue;
        [[unroll]] for (uint i = 0; i < 4 * TEAM_STRIPS; i++) {
            if (PASS_TOKENS < 8 && token + i % 2 >= PASS_TOKENS) continue;
            const uint further = sums_index(0, octet * 8 % PASS_TOKENS + i % 2) + i / 2 * 2;
            put_sum(first + further, LANE, sums[i / 4 * TEAM_OCTETS + octet][i % 4]);
        }
    }
}

void main() {
    tile = find_tile();
    part = TEAM % PARTS;
    team_strip = TEAM / PARTS % STRIP_TEAMS * TEAM_STRIPS;
    token_team = TEAM / (PARTS * STRIP_TEAMS) % TOKEN_TEAMS;

    [[unroll]] for (uint i = 0; i < HELD; i++) {
        const uvec2 cell = weight_cell(i % TEAM_STRIPS, i / TEAM_STRIPS);
        if (loads(i / TEAM_STRIPS)) load_cell(i, cell.x, cell.y, LANE);
    }
    if (STAGED) {
        fetch_stage(0, 0);
    } else {
        [[unroll]] for (uint i = 0; i < SLABS_AHEAD * TEAM_OCTETS; i++) {
            fetch_direct(0, i / TEAM_OCTETS, i % TEAM_OCTETS);
        }
    }
    begin_finishing(tile);
    [[unroll]] for (uint i = 0; i < TEAM_STRIPS * TEAM_OCTETS; i++) sums[i] = Sums(0);

    [[dont_unroll]] for (uint step = 0; step < STEPS; step += BODY_STEPS) {
        [[unroll]] for (uint i = 0; i < BODY_STEPS; i++) multiply_cells(UNROLLED ? i : step + i, i % CELLS_AHEAD * TEAM_STRIPS);
    }

    if (STAGED) barrier();
    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        put_sums(pass);
        finish_pass(tile, pass);
    }
}
