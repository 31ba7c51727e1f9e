// The records of src/vulkan/batch_table.c.

struct Row {
    uint token, position, run;
    bool is_long, is_second_text;
    uvec2 full_page, window_page; // that hold the position
};

Row load_row(uvec2 batch, uint row) {
    const uvec4 first = ConstWords4(batch).at[2 * row], pages = ConstWords4(batch).at[2 * row + 1];
    return Row(first.x, first.y, first.z, (first.w & 1u) != 0, first.w > 1, pages.xy, pages.zw);
}

// One sequence's rows of the batch. Where each sequence has one, run i is row i.
struct Run {
    uint first_in_order, row_count, first_position;
    uint window_start; // the position at which its table of window pages starts
    uvec2 old_state, new_state;
};

Run load_run_record(uvec2 batch, uint runs_at, uint run) {
    const uvec4 first = ConstWords4(batch).at[runs_at / 4 + 2 * run];
    const uvec4 states = ConstWords4(batch).at[runs_at / 4 + 2 * run + 1];
    return Run(first.x, first.y, first.z, first.w, states.xy, states.zw);
}

// `index` counts through the run.
uint row_of_run(uvec2 batch, uint order_at, Run run, uint index) {
    return ConstWords(batch).at[order_at + run.first_in_order + index];
}

// A run, and the tile's first line in it.
uvec2 load_tile_record(uvec2 batch, uint tiles_at, uint tile) {
    return ConstWords2(batch).at[tiles_at / 2 + tile];
}
