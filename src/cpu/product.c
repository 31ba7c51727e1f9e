/* Products. A task takes one tile of a matrix's rows, which meets every input that needs it. */

typedef struct infer__cpu_tile {
    const infer__segment *segment;
    uint32_t matrix, first, count;
} infer__cpu_tile;

/* With few inputs there is nothing to unpack for, and smaller tiles share out more evenly. */
static void infer__cpu_choose_tiles(infer__cpu_runner *cpu, uint32_t outputs) {
    cpu->tile_rows = INFER__TILE_ROWS;
    while (cpu->row_count <= INFER__FEW_INPUTS && cpu->tile_rows > 8 &&
           outputs < 16 * cpu->tile_rows * (cpu->pool->thread_count - 1)) {
        cpu->tile_rows /= 2;
    }
}

static uint32_t infer__cpu_matrix_tiles(const infer__cpu_runner *cpu, const infer__segment *segment) {
    return INFER__DIVIDE_UP(infer__segment_outputs(segment), cpu->tile_rows);
}

static infer__cpu_tile infer__cpu_tile_at(const infer__cpu_runner *cpu, const infer__segment *segment, uint32_t matrix,
                                          uint32_t index) {
    const uint32_t first = index * cpu->tile_rows;
    const infer__cpu_tile tile = {segment, matrix, first,
                                  INFER__MIN(infer__segment_outputs(segment) - first, cpu->tile_rows)};
    return tile;
}

/* Floats of a thread's scratch: the kernels' room, and then the sums of a gate's two tiles. */
static size_t infer__cpu_room_floats(const infer__simd *simd, const infer__segment *segment) {
    return simd ? sizeof(infer__product_room) / sizeof(float) : infer__segment_inputs(segment);
}

static size_t infer__sum_floats(size_t inputs) {
    return INFER__ROUND_UP(inputs, INFER__TILE_INPUTS) * INFER__TILE_ROWS;
}

/* weights * input + bias for each input, INFER__TILE_ROWS apart. `part` is 1 for what a gate gates, and otherwise 0. */
static float *infer__cpu_multiply_tile(const infer__cpu_runner *cpu, infer__cpu_tile tile, size_t part,
                                       const infer__inputs *inputs, float *scratch) {
    const infer__segment *segment = tile.segment + part;
    const infer__rows rows = infer__cpu_weights(segment, tile.matrix, tile.first, tile.count);
    float *sums = scratch + infer__cpu_room_floats(cpu->simd, segment) + part * infer__sum_floats(inputs->count);
    if (cpu->simd) {
        infer__multiply(cpu->simd, rows, inputs, sums, (infer__product_room *)(void *)scratch);
    } else {
        infer__reference_multiply(rows, inputs, sums, scratch);
    }
    for (size_t j = 0; segment->bias && j < inputs->count; j++) {
        const float *bias = segment->bias + (size_t)tile.matrix * infer__segment_outputs(segment) + tile.first;
        cpu->math->combine(sums + j * INFER__TILE_ROWS, sums + j * INFER__TILE_ROWS, 1, NULL, bias, tile.count);
    }
    return sums;
}

/* The same with the step's activation. */
static const float *infer__cpu_activate_tile(const infer__cpu_runner *cpu, infer__cpu_tile tile,
                                             const infer__inputs *inputs, float *scratch) {
    const infer__step *step = cpu->step;
    float *sums = infer__cpu_multiply_tile(cpu, tile, 0, inputs, scratch);
    const float *gated = step->is_gated ? infer__cpu_multiply_tile(cpu, tile, 1, inputs, scratch) : NULL;
    const size_t count = (size_t)(inputs->count - 1) * INFER__TILE_ROWS + tile.count;
    if (step->activation || gated) cpu->math->activate(step->activation, step->limit, sums, gated, count);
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
    const infer__inputs inputs = {values, cpu->plan->widths[step->input], spans, cpu->row_count, NULL, cpu->row_count};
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

static uint32_t infer__cpu_segment_tiles(const infer__cpu_runner *cpu, const infer__segment *segment) {
    return infer__cpu_matrix_tiles(cpu, segment) * (uint32_t)segment->weights->dimensions[2];
}

static void infer__cpu_product_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *segment = step->segments;
    for (; index >= infer__cpu_segment_tiles(cpu, segment); segment++) index -= infer__cpu_segment_tiles(cpu, segment);
    const uint32_t tiles = infer__cpu_matrix_tiles(cpu, segment);
    const infer__cpu_tile tile = infer__cpu_tile_at(cpu, segment, index / tiles, index % tiles);
    const infer__inputs inputs = infer__cpu_inputs(cpu, step->input_stride ? tile.matrix : 0);
    const uint32_t result_at = tile.matrix * infer__segment_outputs(segment) + tile.first;
    const float *results = infer__cpu_activate_tile(cpu, tile, &inputs, infer__cpu_scratch(cpu, thread));
    for (uint32_t row = 0; row < cpu->row_count; row++, results += INFER__TILE_ROWS) {
        const float *factors = step->times ? infer__cpu_row(cpu, step->second, row) + step->times_at : NULL;
        infer__cpu_deliver(cpu, results, step->times == INFER__TIMES_SIGMOID ? infer__sigmoid(factors[0]) : 1,
                           step->times == INFER__TIMES_EACH ? factors + result_at : NULL, tile.count,
                           infer__cpu_row(cpu, step->output, row) + segment->output_at + result_at);
    }
}

static void infer__cpu_product(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    const uint32_t side_by_side = step->is_gated ? 1 : step->segment_count;
    uint32_t tiles = 0;
    infer__cpu_choose_tiles(cpu, cpu->plan->widths[step->output]);
    for (uint32_t i = 0; i < side_by_side; i++) tiles += infer__cpu_segment_tiles(cpu, &step->segments[i]);
    infer__pool_run(cpu->pool, infer__cpu_prepare_task, cpu, cpu->row_count);
    infer__pool_run(cpu->pool, infer__cpu_product_task, cpu, tiles);
}
