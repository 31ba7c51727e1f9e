#version 460
// The product at any batch size on devices with a known fragment layout. Weights go from memory through registers into
// the matrix unit and never touch shared memory. A team owns TEAM_STRIPS by TEAM_TOKENS results over every PARTS-th cell.
#define ARGUMENTS product_arguments
#include "lib/common.glsl"
#include "lib/fragment.glsl"
#include "lib/finish.glsl"

layout(constant_id = K_TEAM_STRIPS) const uint TEAM_STRIPS = 1;
layout(constant_id = K_TEAM_TOKENS) const uint TEAM_TOKENS = 8;
layout(constant_id = K_PASS_TOKENS) const uint PASS_TOKENS = 8;
layout(constant_id = K_PARTS) const uint PARTS = 1;
layout(constant_id = K_CELLS_AHEAD) const uint CELLS_AHEAD = 1;
layout(constant_id = K_STAGED_SLABS) const uint STAGED_SLABS = 0;

const bool STAGED = STAGED_SLABS != 0;
const uint STAGE_SLABS = LARGER(STAGED_SLABS, 1);
const uint STRIP_TEAMS = TILE_STRIPS / TEAM_STRIPS;
const uint TEAM_OCTETS = DIVIDE_UP(TEAM_TOKENS, 8), TILE_OCTETS = DIVIDE_UP(TILE_TOKENS, 8);
const uint STEPS = DIVIDE_UP(CELLS, PARTS); // cells of one team
const bool RAGGED = CELLS % (PARTS * CELLS_AHEAD) != 0;
const uint STAGE_VECTORS = PARTS * TILE_OCTETS * STAGE_SLABS * 32;
const uint STAGE_LOADS = DIVIDE_UP(STAGE_VECTORS, THREADS);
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

// Cells past the end repeat the last one, and meet zeros.
uint cell_of(uint step, uint of_part) {
    return min(step * PARTS + of_part, CELLS - 1);
}

uint weight_cell(uint strip, uint step) {
    return first_cell_of(tile.first_strip + team_strip + strip) + cell_of(step, part);
}

uvec4 load_input(uint tile_octet, uint cell, uint slab, uint lane) {
    const uint index = half_slab_index(tile.first_token / 8 + tile_octet, cell * 4 + slab, COLUMNS);
    return ConstWords4(args.operand).at[index + lane];
}

// `slab` may run past 3, into the next step.
void fetch_direct(uint step, uint slab, uint octet) {
    // Lanes of absent tokens repeat a present one, which costs no traffic.
    const uint lane = LANE % (4 * SMALLER(TEAM_TOKENS, 8));
    inputs[slab % SLABS_AHEAD * TEAM_OCTETS + octet] =
        load_input(token_team * TEAM_OCTETS + octet, cell_of(step + slab / 4, part), slab % 4, lane);
}

void fetch_stage(uint step, uint first_slab) {
    [[unroll]] for (uint i = 0; i < STAGE_LOADS; i++) {
        const uint run = min(i * (THREADS / 32) + TEAM, STAGE_VECTORS / 32 - 1);
        const uint cell = cell_of(step + first_slab / 4, run / (STAGE_SLABS * TILE_OCTETS));
        inputs[i] = load_input(run / STAGE_SLABS % TILE_OCTETS, cell, first_slab % 4 + run % STAGE_SLABS, LANE);
    }
}

// Stages take turns in two buffers, so one barrier a stage is enough.
uint stage_start(uint step, uint slab) {
    return (step * 4 + slab) / STAGE_SLABS % 2 * STAGE_VECTORS;
}

void publish_stage(uint step, uint first_slab) {
    [[unroll]] for (uint i = 0; i < STAGE_LOADS; i++) {
        const uint vector = i * THREADS + TEAM * 32 + LANE;
        if (STAGE_VECTORS % THREADS == 0 || vector < STAGE_VECTORS) {
            scratch[stage_start(step, first_slab) + vector] = inputs[i];
        }
    }
    barrier();
}

uvec4 take_input(uint step, uint slab, uint octet) {
    if (STAGED) {
        const uint tile_octet = part * TILE_OCTETS + token_team * TEAM_OCTETS + octet;
        return scratch[stage_start(step, slab) + (tile_octet * STAGE_SLABS + slab % STAGE_SLABS) * 32 + LANE];
    }
    const uvec4 words = inputs[slab % SLABS_AHEAD * TEAM_OCTETS + octet];
    if (slab + SLABS_AHEAD < 4 || step + 1 < STEPS) fetch_direct(step, slab + SLABS_AHEAD, octet);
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
    const bool absent = RAGGED && step * PARTS + part >= CELLS;
    if (absent && !STAGED && !TEAMS_IN_LOCKSTEP) return;
    const uint next = step + CELLS_AHEAD;

    f16vec2 scales[TEAM_STRIPS][2];
    [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
        [[unroll]] for (uint side = 0; side < 2; side++) scales[s][side] = block_scales(first_held + s, side);
        if (next < STEPS) load_scales(first_held + s, weight_cell(s, next), LANE);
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
            if (slab % 2 == 1 && next < STEPS) load_half(first_held + s, weight_cell(s, next), LANE, slab / 2);
        }
        [[unroll]] for (uint octet = 0; octet < TEAM_OCTETS; octet++) {
            uvec4 words = take_input(step, slab, octet);
            if (absent && (STAGED || TEAMS_IN_LOCKSTEP)) words = uvec4(0);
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
    [[unroll]] for (uint octet = 0; octet < TEAM_OCTETS; octet++) {
        if (octet * 8 / PASS_TOKENS != pass) continue;
        [[unroll]] for (uint i = 0; i < 4 * TEAM_STRIPS; i++) {
            const uint token = octet * 8 % PASS_TOKENS + LANE % 4 * 2 + i % 2;
            const uint row = (team_strip + i / 4) * 16 + i / 2 % 2 * 8 + LANE / 4;
            if (PASS_TOKENS >= 8 || token < PASS_TOKENS) {
                put_sum(part, token_team * PASS_TOKENS + token, row, sums[i / 4 * TEAM_OCTETS + octet][i % 4]);
            }
        }
    }
}

void main() {
    tile = find_tile();
    part = TEAM % PARTS;
    team_strip = TEAM / PARTS % STRIP_TEAMS * TEAM_STRIPS;
    token_team = TEAM / (PARTS * STRIP_TEAMS) % TOKEN_TEAMS;

    [[unroll]] for (uint i = 0; i < HELD; i++) load_cell(i, weight_cell(i % TEAM_STRIPS, i / TEAM_STRIPS), LANE);
    if (STAGED) {
        fetch_stage(0, 0);
    } else {
        [[unroll]] for (uint i = 0; i < SLABS_AHEAD * TEAM_OCTETS; i++) {
            fetch_direct(0, i / TEAM_OCTETS, i % TEAM_OCTETS);
        }
    }
    begin_finishing(tile);
    [[unroll]] for (uint i = 0; i < TEAM_STRIPS * TEAM_OCTETS; i++) sums[i] = Sums(0);

    [[dont_unroll]] for (uint step = 0; step < STEPS; step += CELLS_AHEAD) {
        [[unroll]] for (uint i = 0; i < CELLS_AHEAD; i++) multiply_cells(step + i, i * TEAM_STRIPS);
    }

    if (STAGED) barrier();
    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        put_sums(pass);
        finish_pass(tile, pass);
    }
}
