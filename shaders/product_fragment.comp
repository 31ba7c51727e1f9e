#version 460
// The product at any batch size on devices with a known fragment layout. Both operands go from memory through registers
// into the matrix unit, so the main loop has no barrier; teams share the input through the cache. A team owns TEAM_STRIPS
// by TILE_TOKENS results over every PARTS-th cell.
#define ARGUMENTS product_arguments
#define HAS_INT64
#include "lib/common.glsl"
#include "lib/fragment.glsl"
#include "lib/finish.glsl"

layout(constant_id = K_TEAM_STRIPS) const uint TEAM_STRIPS = 1;
layout(constant_id = K_PASS_TOKENS) const uint PASS_TOKENS = 8;
layout(constant_id = K_PARTS) const uint PARTS = 1;
layout(constant_id = K_CELLS_AHEAD) const uint CELLS_AHEAD = 1;
layout(constant_id = K_UNROLLED) const bool UNROLLED = false;

const uint TEAM_TOKENS = TILE_TOKENS, OCTETS = DIVIDE_UP(TILE_TOKENS, 8);
const uint STEPS = DIVIDE_UP(CELLS, PARTS); // cells of one team
const uint BODY_STEPS = UNROLLED ? STEPS : CELLS_AHEAD;
const bool RAGGED = CELLS % (PARTS * BODY_STEPS) != 0;
// With fewer than 8 tokens, the spare columns of a right fragment hold further slabs, so one load serves several. Each
// of those slabs has its own sums, in which only its own column counts.
const uint FOLD = SMALLER(DIVIDE_UP(8, TILE_TOKENS), 4);
const uint STRIP_SUMS = OCTETS * FOLD;
// Loads of input for each token octet: in a cell, and held in registers.
const uint CELL_LOADS = 4 / FOLD;
const uint LOADS_AHEAD = OCTETS == 1 ? CELL_LOADS * CELLS_AHEAD : OCTETS == 2 ? 4 : OCTETS <= 4 ? 2 : 1;

#define HALF_MATH
#define HELD (CELLS_AHEAD * TEAM_STRIPS)
#include "lib/weights.glsl"
#define SUM_PARTS PARTS
#define STAGING 0
#include "lib/reduce.glsl"

Tile tile;
uint part, team_strip; // this team's place in the tile

vec4 sums[TEAM_STRIPS * STRIP_SUMS];
uvec4 inputs[LOADS_AHEAD * OCTETS];

// Whether a step's loads are issued. A loop reloads its last cell instead: a skipped load costs a copy of its registers.
bool loads(uint step) {
    return !UNROLLED || step < STEPS;
}

// A step's cell as a varying part and an even constant. Cells past the end repeat the last one, and meet zeros.
uvec2 cell_of(uint step) {
    if (UNROLLED && (step + 1) * PARTS <= CELLS) return uvec2(part + step * PARTS % 2, step * PARTS / 2 * 2);
    return uvec2(min(step * PARTS + part, CELLS - 1), 0);
}

uvec2 weight_cell(uint strip, uint step) {
    return cell_of(step) + uvec2(first_cell_of(tile.first_strip + team_strip + strip), 0);
}

// `load` counts from the start of the step, and may run past its end.
void fetch_input(uint held, uint step, uint load, uint octet) {
    if (!loads(step + load / CELL_LOADS)) return;
    const uvec2 cell = cell_of(step + load / CELL_LOADS);
    const uint column = LANE / 4, lane = column / FOLD % TILE_TOKENS * 4 + LANE % 4;
    const uint first = half_slab_index(tile.first_token / 8, cell.x * 4 + column % FOLD, COLUMNS) + lane;
    const uint further = half_slab_index(octet, cell.y * 4 + load % CELL_LOADS * FOLD, COLUMNS);
    inputs[held * OCTETS + octet] = LOAD(ConstWords4, 16, args.operand, first, further);
}

uvec4 take_input(uint turn, uint step, uint slab, uint octet) {
    const uint held = (turn * CELL_LOADS + slab / FOLD) % LOADS_AHEAD;
    const uvec4 words = inputs[held * OCTETS + octet];
    if (slab % FOLD == FOLD - 1) fetch_input(held, step, slab / FOLD + LOADS_AHEAD, octet);
    return words;
}

uvec4 unpack_left(uint held, uint first_pair, f16vec2 scales[2]) {
    uvec4 words;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        words[i] = packFloat2x16(weight_pair(held, i % 2, first_pair + i / 2, scales[i % 2]));
    }
    return words;
}

// Multiplies the cells of one turn among those held, and refills each register as soon as it is spent.
void multiply_cells(uint turn, uint step) {
    const uint first_held = turn * TEAM_STRIPS, next = step + CELLS_AHEAD;
    const bool absent = RAGGED && (step + 1) * PARTS > CELLS && step * PARTS + part >= CELLS;

    f16vec2 scales[TEAM_STRIPS][2];
    [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
        [[unroll]] for (uint side = 0; side < 2; side++) {
            scales[s][side] = QUANTISED && absent ? f16vec2(0) : block_scales(first_held + s, side);
        }
        const uvec2 cell = weight_cell(s, next);
        if (loads(next)) load_scales(first_held + s, cell.x, cell.y, LANE);
    }
    [[unroll]] for (uint slab = 0; slab < 4; slab++) {
        uvec4 left[2][TEAM_STRIPS];
        [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
            left[0][s] = unpack_left(first_held + s, slab * 4, scales[s]);
            left[1][s] = unpack_left(first_held + s, slab * 4 + 2, scales[s]);
            const uvec2 cell = weight_cell(s, next);
            if (slab % 2 == 1 && loads(next)) load_half(first_held + s, cell.x, cell.y, LANE, slab / 2);
        }
        [[unroll]] for (uint octet = 0; octet < OCTETS; octet++) {
            uvec4 words = take_input(turn, step, slab, octet);
            if (!QUANTISED && absent) words = uvec4(0);
            [[unroll]] for (uint i = 0; i < 2 * TEAM_STRIPS; i++) {
                const uint s = i % TEAM_STRIPS, index = s * STRIP_SUMS + octet + slab % FOLD;
                sums[index] = multiply_add(left[i / TEAM_STRIPS][s], i < TEAM_STRIPS ? words.xy : words.zw, sums[index]);
            }
        }
    }
}

// Lane 4g + t holds columns 2t and 2t + 1, which are two slabs of one token.
void put_folded_sums() {
    const uint token = LANE % 4 * 2 / FOLD;
    [[unroll]] for (uint i = 0; i < 2 * TEAM_STRIPS; i++) {
        const uint first = i / 2 * FOLD, element = i % 2 * 2;
        float sum = sums[first][element] + sums[first + 1 % FOLD][element + 1];
        if (FOLD == 4) {
            if (LANE % 2 == 1) sum = sums[first + 2 % FOLD][element] + sums[first + 3 % FOLD][element + 1];
            sum += from_lane_xor(sum, 1);
        }
        if (token < TILE_TOKENS && LANE * 2 % FOLD == 0) put_sum(sums_index(part, token) + team_strip * 4 + i * 2, LANE, sum);
    }
}

void put_sums(uint pass) {
    const uint first = sums_index(part, LANE % 4 * 2) + team_strip * 4;
    [[unroll]] for (uint octet = 0; octet < OCTETS; octet++) {
        if (octet * 8 / PASS_TOKENS != pass) continue;
        [[unroll]] for (uint i = 0; i < 4 * TEAM_STRIPS; i++) {
            const uint further = sums_index(0, octet * 8 % PASS_TOKENS + i % 2) + i / 2 * 2;
            put_sum(first + further, LANE, sums[i / 4 * OCTETS + octet][i % 4]);
        }
    }
}

void main() {
    tile = find_tile();
    part = TEAM % PARTS;
    team_strip = TILE_STRIPS == TEAM_STRIPS ? 0 : TEAM / PARTS * TEAM_STRIPS;

    [[unroll]] for (uint i = 0; i < HELD; i++) {
        const uvec2 cell = weight_cell(i % TEAM_STRIPS, i / TEAM_STRIPS);
        if (loads(i / TEAM_STRIPS)) load_cell(i, cell.x, cell.y, LANE);
    }
    [[unroll]] for (uint i = 0; i < LOADS_AHEAD * OCTETS; i++) fetch_input(i / OCTETS, 0, i / OCTETS, i % OCTETS);
    begin_finishing(tile);
    [[unroll]] for (uint i = 0; i < TEAM_STRIPS * STRIP_SUMS; i++) sums[i] = vec4(0);

    [[dont_unroll]] for (uint step = 0; step < STEPS; step += BODY_STEPS) {
        [[unroll]] for (uint i = 0; i < BODY_STEPS; i++) multiply_cells(i % CELLS_AHEAD, UNROLLED ? i : step + i);
    }

    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        if (FOLD > 1) put_folded_sums();
        if (FOLD == 1) put_sums(pass);
        finish_pass(tile, pass);
    }
}
