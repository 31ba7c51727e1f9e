// The sums of product_fragment.comp for one token and quantised weights. A cell is then so little work that finding its
// addresses counts, so a team takes its cells in unrolled runs, whose loads differ only by constants.

const uint TEAM_CELLS = DIVIDE_UP(CELLS, CELL_PARTS);
const uint RUN_COUNT = DIVIDE_UP(TEAM_CELLS, 8), RUN_CELLS = DIVIDE_UP(TEAM_CELLS, RUN_COUNT);

// Cells that a team has on their way. A second costs registers, and so teams: measured, it repays them
// only in small workgroups, and for Q4_1, Q5_0 and Q5_1.
const bool GAINS_FROM_TWO = TYPE >= Q4_1 && TYPE <= Q5_1, IS_SMALL = PARTS <= 4;
const uint CELLS_AHEAD = GAINS_FROM_TWO && IS_SMALL ? 2 : 1;

layout(constant_id = K_PREFETCHED_LINES) const uint PREFETCHED_LINES = 0;

uvec4 held_inputs[CELLS_AHEAD];
uint prefetched = 0;

// From this step of the last run, some team has no cell.
const uint FIRST_LACKING_STEP = CELLS / CELL_PARTS - (RUN_COUNT - 1) * RUN_CELLS;

void fetch_step(uint first_cell, uint step) {
    const bool may_lack_cell = step >= FIRST_LACKING_STEP;
    const uint cell = may_lack_cell ? min(first_cell + step * CELL_PARTS, CELLS - 1) : first_cell;
    const uint further = may_lack_cell ? 0 : step * CELL_PARTS, held = step % CELLS_AHEAD;
    load_cell(held, uvec2(weight_cell(0, cell), further), LANE);
    held_inputs[held] = LOAD(ConstWords4, 16, args.operand, input_index(cell), half_slab_index(0, further * 4, 0));
}

void multiply_step(uint held, uvec4 words) {
    keep_loads_here();
    Block blocks[2];
    [[unroll]] for (uint side = 0; side < 2; side++) blocks[side] = unpack_block(held, side);
    [[unroll]] for (uint i = 0; i < 8; i++) {
        sums[i / 2] = multiply_add(unpack_left(held, i * 2, blocks), i % 2 == 0 ? words.xy : words.zw, sums[i / 2]);
    }
}

// Memory idles as a dispatch ends, so its last invocations each draw a line of the next product into the GPU's cache.
void prefetch_line() {
    const uint line = (workgroup_index() - args.strip_count) * THREADS + gl_LocalInvocationIndex + PREFETCHED_LINES;
    if (line < PREFETCHED_LINES) prefetched = Words(advance(args.routes, line * PREFETCH_LINE_BYTES)).at[0];
}

void multiply_one_token() {
    [[dont_unroll]] for (uint run = 0; run < CHOICE_ROUNDS * RUN_COUNT; run++) {
        const uint first_cell = run % RUN_COUNT * RUN_CELLS * CELL_PARTS + part / CHOICE_PARTS;
        choose_matrix(run / RUN_COUNT, part);
        [[unroll]] for (uint step = 0; step < SMALLER(CELLS_AHEAD, RUN_CELLS); step++) fetch_step(first_cell, step);
        if (run == 0) begin_finishing(), load_grid();
        [[unroll]] for (uint step = 0; step < RUN_CELLS; step++) {
            const bool has_cell = step < FIRST_LACKING_STEP || first_cell + step * CELL_PARTS < CELLS;
            const uint held = step % CELLS_AHEAD;
            // Small workgroups come in several waves, and the last leaves memory idle sooner.
            if (IS_SMALL && step == RUN_CELLS - 1 && run == RUN_COUNT - 1) prefetch_line();
            if (has_cell || TEAMS_IN_LOCKSTEP) multiply_step(held, has_cell ? held_inputs[held] : uvec4(0));
            if (step + CELLS_AHEAD < RUN_CELLS) fetch_step(first_cell, step + CELLS_AHEAD);
        }
    }
    if (!IS_SMALL && PREFETCHED_LINES > 0) {
        keep_loads_here();
        prefetch_line();
    }
}
