// What the convolution and the scan share: the run that a workgroup takes, and its state.
#include "batch.glsl"

uint run_index;
Run run;

void open_run(uint index) {
    run_index = index;
    run = load_run_record(args.batch, args.runs_at, index);
}

// Rows past the run's last repeat it.
uint row_at(uint index) {
    if (args.is_decoding != 0) return run_index;
    return row_of_run(args.batch, args.order_at, run, min(index, run.row_count - 1));
}

// `which` is an index into `values_at`.
vec4 load_values(uint row, uint which, uint quad) {
    return ConstFloats4(args.values).at[(row * args.values_stride + args.values_at[which]) / 4 + quad];
}

vec4 load_state(uint quad) {
    return run.first_position == 0 ? vec4(0) : Floats4(run.old_state).at[args.state_at / 4 + quad];
}

void store_state(uint quad, vec4 values) {
    Floats4(run.new_state).at[args.state_at / 4 + quad] = values;
}
