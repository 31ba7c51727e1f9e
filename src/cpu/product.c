/* Products. A task takes one tile of a matrix's rows, which meets every input that needs it. It takes a second tile too
 * if the first is a gate's, or if there are so few inputs that memory sets the pace: then one from the matrix's other
 * half. */

typedef struct infer__cpu_tiles {
    const infer__segment *segments[2];
    uint32_t first[2], counts[2];
    uint32_t matrix, lots;
} infer__cpu_tiles;

/* With few inputs there is nothing to unpack for, and smaller tiles share out more evenly. */
static void infer__cpu_choose_tiles(infer__cpu_runner *cpu, uint32_t outputs) {
    const uint32_t enough = 16 * (cpu->pool->thread_count - 1);
    cpu->tile_rows = INFER__TILE_ROWS;
    while (cpu->row_count <= 2 && cpu->tile_rows > 8 && outputs < enough * cpu->tile_rows) cpu->tile_rows /= 2;
}

static uint32_t infer__cpu_matrix_tasks(const infer__cpu_runner *cpu, const infer__segment *segment, int is_gated) {
    const uint32_t tiles = INFER__DIVIDE_UP(infer__segment_outputs(segment), cpu->tile_rows);
    return is_gated || cpu->row_count > INFER__FEW_INPUTS ? tiles : INFER__DIVIDE_UP(tiles, 2);
}

static infer__cpu_tiles infer__cpu_tiles_at(const infer__cpu_runner *cpu, const infer__segment *segment, int is_gated,
                                            uint32_t matrix, uint32_t task) {
    const uint32_t outputs = infer__segment_outputs(segment),
                   other = is_gated ? task : task + infer__cpu_matrix_tasks(cpu, segment, 0);
    infer__cpu_tiles tiles = {{segment, is_gated ? segment + 1 : segment},
                              {task * cpu->tile_rows, other * cpu->tile_rows},
                              {0, 0},
                              matrix,
                              0};
    for (; tiles.lots < 2 && tiles.first[tiles.lots] < outputs; tiles.lots++) {
        tiles.counts[tiles.lots] = INFER__MIN(outputs - tiles.first[tiles.lots], cpu->tile_rows);
    }
    return tiles;
}

/* A thread's scratch has this many floats for the kernels, and then the sums of two tiles. */
static size_t infer__cpu_room_floats(const infer__simd *simd, const infer__segment *segment) {
    return simd ? sizeof(infer__product_room) / sizeof(float) - INFER__GRID_FLOATS : infer__segment_inputs(segment);
}

/* weights * input + bias, laid out as by infer__multiply. */
static float *infer__cpu_multiply_tiles(const infer__cpu_runner *cpu, const infer__cpu_tiles *tiles,
                                        const infer__inputs *inputs, uint32_t thread) {
    infer__product_room *room = (infer__product_room *)(void *)infer__cpu_thread_memory(cpu, thread);
    float *scratch = infer__cpu_scratch(cpu, thread);
    float *sums = scratch + infer__cpu_room_floats(cpu->simd, tiles->segments[0]);
    infer__rows rows[2];
    for (size_t i = 0; i < tiles->lots; i++)
        rows[i] = infer__cpu_weights(tiles->segments[i], tiles->matrix, tiles->first[i], tiles->counts[i]);
    if (cpu->simd) infer__multiply(cpu->simd, rows, tiles->lots, inputs, sums, room);
    for (size_t i = 0; i < tiles->lots; i++) {
        const float *bias = tiles->segments[i]->bias;
        const size_t bias_at = (size_t)tiles->matrix * infer__segment_outputs(tiles->segments[i]) + tiles->first[i];
        float *at = sums + i * infer__sum_floats(inputs->count);
        if (!cpu->simd) infer__reference_multiply(rows[i], inputs, at, scratch);
        const infer__step *step = cpu->step;
        const uint32_t addend_at =
            (step->is_gated && i ? infer__gated_addend_at(step) : tiles->segments[i]->output_at) + tiles->first[i];
        const float factor = infer__segment_factor(tiles->segments[i]), *added = bias ? bias + bias_at : NULL;
        for (uint32_t j = 0; (bias || step->addend || factor != 1) && j < inputs->count; j++, at += INFER__TILE_ROWS) {
            if (step->addend) added = infer__cpu_row(cpu, step->addend, j) + addend_at;
            cpu->math->combine(at, at, factor, NULL, added, tiles->counts[i]);
        }
    }
    return sums;
}

/* The same with the step's activation, which leaves one tile of a gate's two. */
static const float *infer__cpu_activate_tiles(const infer__cpu_runner *cpu, infer__cpu_tiles *tiles,
                                              const infer__inputs *inputs, uint32_t thread) {
    const infer__step *step = cpu->step;
    const size_t stride = infer__sum_floats(inputs->count), last_at = (size_t)(inputs->count - 1) * INFER__TILE_ROWS;
    float *sums = infer__cpu_multiply_tiles(cpu, tiles, inputs, thread);
    if (step->is_gated) tiles->lots = 1;
    for (size_t i = 0; (step->activation || step->is_gated) && i < tiles->lots; i++) {
        cpu->math->activate(step->activation, step->limit, sums + i * stride, step->is_gated ? sums + stride : NULL,
                            last_at + tiles->counts[i]);
    }
    return sums;
}

/* ---- Inputs ---- */

/* How many spans a segment's input is rounded into: none if it is read as floats. */
static size_t infer__cpu_segment_spans(const infer__simd *simd, const infer__segment *segment) {
    if (!simd || !infer__takes_spans(simd, segment->weights->type)) return 0;
    return INFER__DIVIDE_UP((size_t)infer__segment_inputs(segment), INFER__SPAN);
}

static size_t infer__cpu_step_spans(const infer__simd *simd, const infer__step *step) {
    size_t spans = 0;
    for (uint32_t i = 0; i < step->segment_count; i++)
        spans = INFER__MAX(spans, infer__cpu_segment_spans(simd, &step->segments[i]));
    return spans;
}

/* How many different inputs a row has. */
static uint32_t infer__step_inputs(const infer__step *step) {
    return step->input_stride ? (uint32_t)step->segments[0].weights->dimensions[2] : 1;
}

/* One of those for every row, once infer__cpu_prepare_task has run. */
static infer__inputs infer__cpu_inputs(const infer__cpu_runner *cpu, size_t index) {
    const infer__step *step = cpu->step;
    const float *values =
        (step->norm.kind ? cpu->prepared : cpu->slots[step->input]) + step->input_at + index * step->input_stride;
    infer__input_span *spans =
        cpu->rounded + (index ? index * infer__cpu_step_spans(cpu->simd, step) * cpu->row_count : 0);
    const infer__inputs inputs = {values, cpu->plan->widths[step->input], spans, cpu->row_count, NULL, cpu->row_count,
                                  0};
    return inputs;
}

static void infer__cpu_prepare_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t width = cpu->plan->widths[step->input];
    (void)thread;
    if (step->norm.kind)
        infer__cpu_norm(cpu, infer__cpu_row(cpu, step->input, row), width, cpu->prepared + (size_t)row * width);
    if (!infer__cpu_step_spans(cpu->simd, step)) return;
    for (size_t i = 0; i < infer__step_inputs(step); i++) {
        const infer__inputs inputs = infer__cpu_inputs(cpu, i);
        infer__round_input(&inputs, row, infer__segment_inputs(step->segments));
    }
}

/* ---- The step ---- */

static uint32_t infer__cpu_segment_tasks(const infer__cpu_runner *cpu, const infer__segment *segment) {
    return infer__cpu_matrix_tasks(cpu, segment, cpu->step->is_gated) * (uint32_t)segment->weights->dimensions[2];
}

static void infer__cpu_deliver_tile(const infer__cpu_runner *cpu, const infer__cpu_tiles *tiles, size_t lot,
                                    const float *results) {
    const infer__step *step = cpu->step;
    const infer__segment *segment = tiles->segments[lot];
    const uint32_t at = tiles->matrix * infer__segment_outputs(segment) + tiles->first[lot];
    const size_t ahead = 8 * sizeof(float) * cpu->plan->widths[step->output];
    for (uint32_t row = 0; row < cpu->row_count; row++, results += INFER__TILE_ROWS) {
        const float *factors = step->times ? infer__cpu_row(cpu, step->second, row) + step->times_at : NULL;
        float *output = infer__cpu_row(cpu, step->output, row) + segment->output_at + at;
        if (row + 8 < cpu->row_count) infer__prefetch(output, ahead, INFER__TILE_ROWS * sizeof *output);
        infer__cpu_deliver(cpu, results, step->times == INFER__TIMES_SIGMOID ? infer__sigmoid(factors[0]) : 1,
                           step->times == INFER__TIMES_EACH ? factors + at : NULL, tiles->counts[lot], output);
    }
}

static void infer__cpu_product_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *segment = step->segments;
    for (; index >= infer__cpu_segment_tasks(cpu, segment); segment++) index -= infer__cpu_segment_tasks(cpu, segment);
    const uint32_t tasks = infer__cpu_matrix_tasks(cpu, segment, step->is_gated);
    infer__cpu_tiles tiles = infer__cpu_tiles_at(cpu, segment, step->is_gated, index / tasks, index % tasks);
    const infer__inputs inputs = infer__cpu_inputs(cpu, step->input_stride ? tiles.matrix : 0);
    const float *results = infer__cpu_activate_tiles(cpu, &tiles, &inputs, thread);
    for (size_t i = 0; i < tiles.lots; i++)
        infer__cpu_deliver_tile(cpu, &tiles, i, results + i * infer__sum_floats(inputs.count));
}

static void infer__cpu_product(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    const uint32_t side_by_side = step->is_gated ? 1 : step->segment_count;
    uint32_t tasks = 0;
    infer__cpu_choose_tiles(cpu, cpu->plan->widths[step->output]);
    for (uint32_t i = 0; i < side_by_side; i++) tasks += infer__cpu_segment_tasks(cpu, &step->segments[i]);
    infer__cpu_phase(cpu, infer__cpu_prepare_task, cpu->row_count);
    infer__cpu_phase(cpu, infer__cpu_product_task, tasks);
}
