/* Products. A task unpacks one tile of weights, which then meets every row that needs it. */

typedef struct infer__cpu_tile {
    const infer__segment *segment;
    uint32_t parts; /* 2 for a gate's tile, which comes with its partner's */
    uint32_t matrix, first, count;
    float *weights;
} infer__cpu_tile;

static uint32_t infer__matrix_tiles(const infer__segment *segment) {
    return INFER__DIVIDE_UP(infer__segment_outputs(segment), INFER__CPU_TILE);
}

static infer__cpu_tile infer__cpu_unpack_tile(const infer__segment *segment, int is_gated, uint32_t matrix,
                                              uint32_t index, float *scratch) {
    infer__cpu_tile tile = {segment, is_gated ? 2u : 1u, matrix, index * INFER__CPU_TILE, 0, scratch};
    tile.count = INFER__MIN(infer__segment_outputs(segment) - tile.first, (uint32_t)INFER__CPU_TILE);
    for (size_t part = 0; part < tile.parts; part++) {
        infer__unpack_rows(segment + part, matrix, tile.first, tile.count,
                           scratch + part * tile.count * infer__segment_inputs(segment));
    }
    return tile;
}

/* weights * input + bias, for one part after the other. */
static void infer__cpu_multiply_tile(const infer__cpu_runner *cpu, const infer__cpu_tile *tile, const float *input,
                                     float *sums) {
    const size_t first = (size_t)tile->matrix * infer__segment_outputs(tile->segment) + tile->first;
    cpu->kernels->multiply(tile->weights, tile->parts * tile->count, input, infer__segment_inputs(tile->segment), sums);
    for (uint32_t part = 0; part < tile->parts; part++) {
        const float *bias = tile->segment[part].bias;
        for (uint32_t i = 0; bias && i < tile->count; i++) sums[part * tile->count + i] += bias[first + i];
    }
}

/* The same with the step's activation, which leaves `count` results. */
static void infer__cpu_activate_tile(const infer__cpu_runner *cpu, const infer__cpu_tile *tile, const float *input,
                                     float *results) {
    float sums[2 * INFER__CPU_TILE];
    infer__cpu_multiply_tile(cpu, tile, input, sums);
    for (uint32_t i = 0; i < tile->count; i++) {
        results[i] = infer__activate(cpu->step, sums[i], tile->parts == 2 ? sums[tile->count + i] : 1);
    }
}

/* norm(input), once infer__cpu_prepare_task has run. */
static float *infer__cpu_operand(const infer__cpu_runner *cpu, uint32_t row) {
    const infer__step *step = cpu->step;
    return (step->norm.kind ? cpu->prepared : cpu->slots[step->input]) + (size_t)row * cpu->plan->widths[step->input];
}

static void infer__cpu_prepare_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__slot input = cpu->step->input;
    (void)thread;
    infer__cpu_norm(cpu->step, infer__cpu_row(cpu, input, row), cpu->plan->widths[input], infer__cpu_operand(cpu, row));
}

static uint32_t infer__segment_tiles(const infer__segment *segment) {
    return infer__matrix_tiles(segment) * (uint32_t)segment->weights->dimensions[2];
}

static void infer__cpu_product_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *segment = step->segments;
    for (; index >= infer__segment_tiles(segment); segment++) index -= infer__segment_tiles(segment);
    const uint32_t tiles = infer__matrix_tiles(segment);
    const infer__cpu_tile tile =
        infer__cpu_unpack_tile(segment, step->is_gated, index / tiles, index % tiles, infer__cpu_scratch(cpu, thread));
    const uint32_t input_at = step->input_at + tile.matrix * step->input_stride;
    const uint32_t result_at = tile.matrix * infer__segment_outputs(segment) + tile.first;
    for (uint32_t row = 0; row < cpu->row_count; row++) {
        float results[INFER__CPU_TILE];
        infer__cpu_activate_tile(cpu, &tile, infer__cpu_operand(cpu, row) + input_at, results);
        for (uint32_t i = 0; step->times && i < tile.count; i++) {
            const float *factors = infer__cpu_row(cpu, step->second, row) + step->times_at;
            results[i] *= step->times == INFER__TIMES_EACH ? factors[result_at + i] : infer__sigmoid(factors[0]);
        }
        infer__cpu_deliver(step, results, tile.count,
                           infer__cpu_row(cpu, step->output, row) + segment->output_at + result_at);
    }
}

static void infer__cpu_product(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    const uint32_t side_by_side = step->is_gated ? 1 : step->segment_count;
    uint32_t tiles = 0;
    for (uint32_t i = 0; i < side_by_side; i++) tiles += infer__segment_tiles(&step->segments[i]);
    if (step->norm.kind) infer__pool_run(cpu->pool, infer__cpu_prepare_task, cpu, cpu->row_count);
    infer__pool_run(cpu->pool, infer__cpu_product_task, cpu, tiles);
}
