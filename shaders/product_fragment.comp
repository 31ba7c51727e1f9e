#version 460
// The product at any batch size on devices with a known fragment layout. Both operands go from memory through registers
// into the matrix unit, so the main loop has no barrier; teams share the input through the cache. A team owns
// TEAM_STRIPS by TILE_TOKENS results over every PARTS-th cell, and refills each register for its next cell as soon as
// it is spent.
#define ARGUMENTS product_arguments
#define HAS_INT64
#include "lib/common.glsl"
#include "lib/fragment.glsl"
#include "lib/finish.glsl"

layout(constant_id = K_TEAM_STRIPS) const uint TEAM_STRIPS = 1;
layout(constant_id = K_PASS_TOKENS) const uint PASS_TOKENS = 8;
layout(constant_id = K_PARTS) const uint PARTS = 1;

const uint CELL_PARTS = PARTS / CHOICE_PARTS;
const uint TEAM_TOKENS = TILE_TOKENS, OCTETS = DIVIDE_UP(TILE_TOKENS, 8);
// With fewer than 8 tokens, the spare columns of a right fragment hold further slabs, so one load serves several. Each
// of those slabs has its own sums, in which only its own column counts.
const uint FOLD = SMALLER(DIVIDE_UP(8, TILE_TOKENS), 4);
const uint STRIP_SUMS = OCTETS * FOLD;
// Loads of input for each token octet: in a cell, and held in registers.
const uint CELL_LOADS = 4 / FOLD;
const uint LOADS_AHEAD = OCTETS <= 2 ? CELL_LOADS : OCTETS <= 4 ? 2 : 1;

#define HALF_MATH
#define HELD (TEAM_STRIPS + 1)
#include "lib/weights.glsl"
#define SUM_PARTS PARTS
#define STAGING 0
#include "lib/reduce.glsl"

const bool HAS_ONE_SUM = TILE_TOKENS * TEAM_STRIPS == 1;
const bool UNROLLS_CELLS = HAS_ONE_SUM && QUANTISED;

uint part, team_strip; // this team's place in the tile

vec4 sums[TEAM_STRIPS * STRIP_SUMS];
uvec4 inputs[LOADS_AHEAD * OCTETS];

uint weight_cell(uint strip, uint cell) {
    return first_cell_of(tile.first_strip + team_strip + strip) + cell;
}

// Of the lane's first vector of the cell's input.
uint input_index(uint cell) {
    const uint column = LANE / 4, token = column / FOLD % TILE_TOKENS + (TILE_TOKENS == 1 ? tile.first_token : 0);
    const uint slab = (tile.operand_cell + cell) * 4 + column % FOLD;
    return half_slab_index(tile.first_token / 8, slab, OPERAND_COLUMNS) + token * 4 + LANE % 4;
}

// `load` counts from the start of `cell`.
void fetch_input(uint cell, uint load, uint octet) {
    inputs[load % LOADS_AHEAD * OCTETS + octet] =
        LOAD(ConstWords4, 16, args.operand, input_index(cell), half_slab_index(octet, load * FOLD, OPERAND_COLUMNS));
}

uvec4 unpack_left(uint held, uint first_pair, Block blocks[2]) {
    uvec4 words;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        words[i] = packFloat2x16(weight_pair(held, i % 2, first_pair + i / 2, blocks[i % 2]));
    }
    return words;
}

// The last cell is loaded again rather than nothing: a load that may be skipped costs a copy of its registers.
void multiply_cell(uint wanted_cell) {
    const uint cell = min(wanted_cell, CELLS - 1), next_cell = min(wanted_cell + CELL_PARTS, CELLS - 1);
    Block blocks[TEAM_STRIPS][2];
    [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
        [[unroll]] for (uint side = 0; side < 2; side++) blocks[s][side] = unpack_block(s, side);
        load_scales(s, uvec2(weight_cell(s, next_cell), 0), LANE);
    }
    [[unroll]] for (uint slab = 0; slab < 4; slab++) {
        uvec4 left[2][TEAM_STRIPS];
        [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) {
            left[0][s] = unpack_left(s, slab * 4, blocks[s]);
            left[1][s] = unpack_left(s, slab * 4 + 2, blocks[s]);
            if (slab % 2 == 1) load_half(s, uvec2(weight_cell(s, next_cell), 0), LANE, slab / 2);
        }
        [[unroll]] for (uint octet = 0; octet < OCTETS; octet++) {
            const uint load = slab / FOLD, later = load + LOADS_AHEAD;
            uvec4 words = inputs[load % LOADS_AHEAD * OCTETS + octet];
            if (TEAMS_IN_LOCKSTEP && wanted_cell >= CELLS) words = uvec4(0);
            if (slab % FOLD == FOLD - 1) fetch_input(later < CELL_LOADS ? cell : next_cell, later % CELL_LOADS, octet);
            [[unroll]] for (uint i = 0; i < 2 * TEAM_STRIPS; i++) {
                const uint s = i % TEAM_STRIPS, index = s * STRIP_SUMS + octet + slab % FOLD;
                sums[index] =
                    multiply_add(left[i / TEAM_STRIPS][s], i < TEAM_STRIPS ? words.xy : words.zw, sums[index]);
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
        if (token < TILE_TOKENS && LANE * 2 % FOLD == 0) {
            put_sum(sums_index(part, token) + team_strip * 4 + i * 2, LANE, sum);
        }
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

void start_matrix(uint round) {
    const uint cell = part / CHOICE_PARTS;
    choose_matrix(round, part);
    [[unroll]] for (uint s = 0; s < TEAM_STRIPS; s++) load_cell(s, uvec2(weight_cell(s, cell), 0), LANE);
    [[unroll]] for (uint i = 0; i < LOADS_AHEAD * OCTETS; i++) fetch_input(cell, i / OCTETS, i % OCTETS);
}

void multiply_tile() {
    start_matrix(0);
    begin_finishing();
    load_grid();

    const uint first_cell = part / CHOICE_PARTS;
    const uint steps = DIVIDE_UP(CELLS - (CELLS % CELL_PARTS == 0 || TEAMS_IN_LOCKSTEP ? 0 : first_cell), CELL_PARTS);
    [[dont_unroll]] for (uint round = 0; round < CHOICE_ROUNDS; round++) {
        if (CHOICE_ROUNDS > 1 && round > 0) start_matrix(round);
        [[dont_unroll]] for (uint step = 0; step < steps; step++) multiply_cell(step * CELL_PARTS + first_cell);
    }
}

#include "lib/one_token.glsl"

void main() {
    if (!find_tile()) return;
    part = TEAM % PARTS;
    team_strip = TILE_STRIPS == TEAM_STRIPS ? 0 : TEAM / PARTS * TEAM_STRIPS;
    [[unroll]] for (uint i = 0; i < TEAM_STRIPS * STRIP_SUMS; i++) sums[i] = vec4(0);
    if (UNROLLS_CELLS) multiply_one_token();
    if (!UNROLLS_CELLS) multiply_tile();

    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        if (FOLD > 1) put_folded_sums();
        if (FOLD == 1) put_sums(pass);
        finish_pass(pass);
    }
    // Never so of one token, but the compiler cannot know that, so it keeps the load.
    if (PREFETCHED_LINES > 0 && prefetched < args.token_count - 1) Words(args.result).at[0] = prefetched;
}
