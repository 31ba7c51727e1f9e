/* Puts a plan's small arrays on the device: norms, biases, routes and tables, padded with zeros. */

/* The same walk first measures, with no `values`, then writes. */
typedef struct infer__vk_constant_writer {
    float *values;
    uint64_t address; /* that the values will have */
    size_t count;
} infer__vk_constant_writer;

/* Returns room for `count` floats, or NULL when measuring. */
static float *infer__vk_take_constants(infer__vk_constant_writer *writer, size_t count, uint64_t *address) {
    const size_t first = writer->count;
    writer->count += INFER__ROUND_UP(count, 4);
    *address = writer->address + first * sizeof(float);
    return writer->values ? writer->values + first : NULL;
}

/* Does nothing without room or values. */
static void infer__vk_copy_floats(float *room, size_t at, const float *values, size_t count) {
    if (room && values) memcpy(room + at, values, count * sizeof *values);
}

static int infer__vk_multiplies(const infer__step *step) {
    return step->kind == INFER__STEP_PRODUCT || step->kind == INFER__STEP_EXPERTS;
}

/* A product's inputs are weighed and kept in f16 before their norm is known. A power of two taken out of the weights
 * keeps them in the range of the inputs themselves. */
static void infer__vk_write_norm(infer__vk_constant_writer *writer, const infer__step *step, uint32_t width,
                                 infer__vk_step *placed) {
    const infer__norm *norm = &step->norm;
    const size_t stride = infer__vk_stride(width);
    float *values = infer__vk_take_constants(writer, norm->bias ? 2 * stride : stride, &placed->norm);
    infer__vk_copy_floats(values, 0, norm->weights, width);
    infer__vk_copy_floats(values, stride, norm->bias, width);
    if (!values || norm->bias || !infer__vk_multiplies(step)) return;
    double squares = 0;
    for (uint32_t i = 0; i < width; i++) squares += (double)norm->weights[i] * norm->weights[i];
    const double rms = sqrt(squares / width);
    placed->norm_gain = rms > 1e-20 && rms < 1e20 ? ldexpf(1, ilogb(rms)) : 1;
    for (uint32_t i = 0; i < width; i++) values[i] = norm->weights[i] / placed->norm_gain;
}

/* Products that norm one input alike get one address, and can then share their operand. */
static int infer__vk_norms_alike(const infer__step *a, const infer__step *b, uint32_t width) {
    return a->input == b->input && a->norm.kind == b->norm.kind && a->epsilon == b->epsilon && !a->norm.bias &&
           !b->norm.bias && !memcmp(a->norm.weights, b->norm.weights, width * sizeof(float));
}

/* `width` is the result's. Each matrix of a stack, or the whole of any other product, has room for a gate's two. */
static void infer__vk_write_bias(infer__vk_constant_writer *writer, const infer__segment *segments, uint32_t count,
                                 int is_gated, uint32_t stack_size, uint32_t width, uint64_t *address) {
    int has_bias = 0;
    for (uint32_t i = 0; i < count; i++) has_bias |= segments[i].bias != NULL;
    if (!has_bias) return;
    const size_t stride = infer__vk_stride(stack_size ? infer__segment_outputs(segments) : width);
    const size_t matrices = INFER__MAX(stack_size, 1);
    float *values = infer__vk_take_constants(writer, matrices * 2 * stride, address);
    for (uint32_t i = 0; i < count; i++) {
        const size_t rows = infer__segment_outputs(&segments[i]);
        const size_t at = is_gated ? i * stride : stack_size ? 0 : segments[i].output_at;
        for (size_t matrix = 0; segments[i].bias && matrix < matrices; matrix++) {
            infer__vk_copy_floats(values, matrix * 2 * stride + at, segments[i].bias + matrix * rows, rows);
        }
    }
}

static void infer__vk_write_routes(infer__vk_constant_writer *writer, const infer__vk_weights *weights,
                                   const infer__step *step, infer__vk_step *placed) {
    enum { FLOATS = INFER__ROUTE_BYTES / sizeof(float) };
    float *route = infer__vk_take_constants(writer, (size_t)placed->stack_size * FLOATS, &placed->routes);
    for (uint32_t index = 0; route && index < placed->stack_size; index++, route += FLOATS) {
        for (uint32_t i = 0; i < placed->matrix_count; i++) {
            memcpy(route + (size_t)2 * i, &infer__vk_step_matrix(weights, placed, i)[index].address, sizeof(uint64_t));
        }
        memcpy(route + FLOATS - 2, &index, sizeof index);
        route[FLOATS - 1] = step->experts.factors ? step->experts.factors[index] : 1;
    }
}

static uint32_t infer__vk_padded_head(const infer__attention *attention) {
    return INFER__ROUND_UP(attention->head_size, 32);
}

static void infer__vk_write_frequencies(float *room, const double *frequencies, uint32_t count) {
    for (size_t i = 0; frequencies && i < count; i++) {
        const double turns = frequencies[i] / 6.283185307179586, fraction = turns - floor(turns);
        const uint64_t fixed = fraction >= 0 && fraction < 1 ? (uint64_t)ldexp(fraction, 64) : 0;
        memcpy(room + 2 * i, &fixed, sizeof fixed);
    }
}

/* The floats of an attention step's frequencies and norms, which its sinks follow. */
static size_t infer__vk_head_table_floats(const infer__attention *attention) {
    return (size_t)5 * infer__vk_padded_head(attention);
}

/* As shaders/lib/heads.glsl places them. */
static void infer__vk_write_attention_tables(infer__vk_constant_writer *writer, const infer__attention *attention,
                                             uint64_t *address) {
    const size_t padded = infer__vk_padded_head(attention), normed = infer__attended_size(attention);
    const size_t sinks_at = infer__vk_head_table_floats(attention);
    float *values = infer__vk_take_constants(writer, sinks_at + attention->heads, address);
    if (!values) return;
    infer__vk_write_frequencies(values, attention->rope.frequencies, attention->rope.pair_count);
    infer__vk_write_frequencies(values + padded, attention->rope.long_frequencies, attention->rope.pair_count);
    infer__vk_copy_floats(values, 2 * padded, attention->key_norm, normed);
    infer__vk_copy_floats(values, 3 * padded, attention->value_norm, normed);
    infer__vk_copy_floats(values, 4 * padded, attention->query_norm, normed);
    infer__vk_copy_floats(values, sinks_at, attention->sinks, attention->heads);
}

static void infer__vk_write_tables(infer__vk_constant_writer *writer, const infer__step *step, uint64_t *address) {
    if (step->kind == INFER__STEP_ATTENTION) infer__vk_write_attention_tables(writer, &step->attention, address);
    if (step->kind == INFER__STEP_EXPERTS && step->experts.choice_bias) {
        const uint32_t count = step->experts.count;
        infer__vk_copy_floats(infer__vk_take_constants(writer, count, address), 0, step->experts.choice_bias, count);
    }
    if (step->kind == INFER__STEP_CONVOLVE) {
        const infer__convolution *convolution = &step->convolution;
        const size_t count = (size_t)convolution->taps * convolution->channels;
        float *values = infer__vk_take_constants(writer, count + convolution->channels, address);
        infer__vk_copy_floats(values, 0, convolution->weights, count);
        infer__vk_copy_floats(values, count, convolution->bias, convolution->channels);
    }
    if (step->kind == INFER__STEP_SCAN) {
        const infer__scan *scan = &step->scan;
        float *values = infer__vk_take_constants(writer, (size_t)4 * scan->heads, address);
        for (uint32_t head = 0; values && head < scan->heads; head++, values += 4) {
            values[0] = scan->time_bias[head];
            values[1] = scan->decay[head];
            values[2] = scan->skip ? scan->skip[head] : 0;
        }
    }
}

/* Each type's grid is written once. */
static void infer__vk_write_grids(infer__vk_constant_writer *writer, infer__vk_weights *weights) {
    uint64_t addresses[UINT8_MAX + 1];
    uint8_t is_written[UINT8_MAX + 1] = {0};
    for (infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count; matrix++) {
        const uint8_t type = matrix->layout->type;
        if (!is_written[type]) {
            const infer__vk_grid grid = infer__vk_find_grid(matrix->layout);
            float *words = infer__vk_take_constants(writer, grid.size, &addresses[type]);
            for (size_t i = 0; words && i < grid.size; i++) {
                const uint32_t word = infer__vk_grid_word(&grid, i);
                memcpy(words + i, &word, sizeof word);
            }
            is_written[type] = 1;
        }
        matrix->grid = addresses[type];
    }
}

static void infer__vk_write_constants(infer__vk_constant_writer *writer, const infer__plan *plan,
                                      infer__vk_weights *weights) {
    const infer__step *last_normed = NULL; /* of the products */
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        infer__vk_step *placed = &weights->steps[step - plan->steps];
        const uint32_t stack_size = infer__vk_stack_size(step), result_width = plan->widths[step->output];
        const uint32_t normed_width = infer__vk_multiplies(step) ? plan->widths[step->input] : result_width;
        const int is_normed_product = step->norm.kind && infer__vk_multiplies(step);
        placed->norm_gain = 1;
        if (is_normed_product && last_normed && infer__vk_norms_alike(last_normed, step, normed_width)) {
            placed->norm = weights->steps[last_normed - plan->steps].norm;
            placed->norm_gain = weights->steps[last_normed - plan->steps].norm_gain;
        } else if (step->norm.kind || step->norm.bias) {
            infer__vk_write_norm(writer, step, normed_width, placed);
        }
        if (is_normed_product) last_normed = step;

        if (step->kind == INFER__STEP_EMBED && step->segments[0].bias) {
            float *values = infer__vk_take_constants(writer, infer__vk_stride(result_width), &placed->bias);
            infer__vk_copy_floats(values, 0, step->segments[0].bias, result_width);
        } else {
            infer__vk_write_bias(writer, step->segments, step->segment_count, step->is_gated, stack_size, result_width,
                                 &placed->bias);
        }
        infer__vk_write_bias(writer, &step->experts.down, 1, 0, stack_size, result_width, &placed->down_bias);
        if (stack_size) infer__vk_write_routes(writer, weights, step, placed);
        infer__vk_write_tables(writer, step, &placed->tables);
    }
    infer__vk_write_grids(writer, weights);
}

static int infer__vk_upload_constants(infer__vk_channel *channel, infer__vk_weights *weights, const infer__plan *plan,
                                      infer_error *err) {
    const infer__vk_device *device = channel->device;
    infer__vk_constant_writer writer = {NULL, 0, 0};
    infer__vk_write_constants(&writer, plan, weights);
    const size_t bytes = INFER__MAX(writer.count, 4) * sizeof(float);
    infer__vk_buffer staging;
    if (!infer__vk_new_buffer(device, weights->heap, &weights->constants, bytes, INFER__VK_ON_DEVICE,
                              "norms and biases", err) ||
        !infer__vk_new_buffer(device, weights->heap, &staging, bytes, INFER__VK_FOR_UPLOAD, "staging", err)) {
        return 0;
    }
    writer.values = (float *)memset(staging.mapped, 0, bytes);
    writer.address = weights->constants.address;
    writer.count = 0;
    infer__vk_write_constants(&writer, plan, weights);
    const int ok = infer__vk_copy_now(channel, weights->constants.address, staging.address, bytes, err);
    infer__vk_free_buffer(device, weights->heap, &staging);
    return ok;
}
