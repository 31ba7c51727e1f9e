/* Puts a plan's small arrays on the device: norms, biases and rope tables, padded with zeros. */

/* The same walk first measures, with no `values`, then writes. */
typedef struct infer__vk_constant_writer {
    float *values;
    uint64_t address; /* that the values will have */
    size_t count;
} infer__vk_constant_writer;

/* Returns room for `count` floats, or NULL when measuring. */
static float *infer__vk_take_constants(infer__vk_constant_writer *writer, size_t count, uint64_t *address) {
    const size_t first = writer->count;
    writer->count += count;
    *address = writer->address + first * sizeof(float);
    return writer->values ? writer->values + first : NULL;
}

/* Weighed inputs are kept in f16 before their norm is known. A power of two taken out of the weights keeps them in the
 * range of the inputs themselves. */
static void infer__vk_write_norm(infer__vk_constant_writer *writer, const float *norm, uint32_t width,
                                 infer__vk_step *placed) {
    float *values = infer__vk_take_constants(writer, infer__vk_stride(width), &placed->norm);
    if (!values) return;
    double squares = 0;
    for (uint32_t i = 0; i < width; i++) squares += (double)norm[i] * norm[i];
    const double rms = sqrt(squares / width);
    placed->norm_gain = rms > 1e-20 && rms < 1e20 ? ldexpf(1, ilogb(rms)) : 1;
    for (uint32_t i = 0; i < width; i++) values[i] = norm[i] / placed->norm_gain;
}

static void infer__vk_write_bias(infer__vk_constant_writer *writer, const infer__step *step, uint32_t width,
                                 infer__vk_step *placed) {
    int has_bias = 0;
    for (uint32_t i = 0; i < step->segment_count; i++) has_bias |= step->segments[i].bias != NULL;
    if (!has_bias) return;
    const int is_gated = step->is_gated;
    const size_t stride = infer__vk_stride(width);
    float *values = infer__vk_take_constants(writer, is_gated ? 2 * stride : stride, &placed->bias);
    for (uint32_t i = 0; values && i < step->segment_count; i++) {
        const uint32_t rows = infer__vk_segment_rows(&step->segments[i]);
        if (step->segments[i].bias) memcpy(values, step->segments[i].bias, rows * sizeof(float));
        values += is_gated ? stride : rows;
    }
}

static uint32_t infer__vk_padded_head(const infer__attention *attention) {
    return INFER__ROUND_UP(attention->head_size, 32);
}

static void infer__vk_write_tables(infer__vk_constant_writer *writer, const infer__attention *attention,
                                   infer__vk_step *placed) {
    const size_t padded = infer__vk_padded_head(attention);
    float *values = infer__vk_take_constants(writer, 3 * padded, &placed->tables);
    if (!values) return;
    for (size_t i = 0; i < attention->rope.pair_count; i++) {
        const double turns = attention->rope.frequencies[i] / 6.283185307179586, fraction = turns - floor(turns);
        const uint64_t fixed = fraction >= 0 && fraction < 1 ? (uint64_t)ldexp(fraction, 64) : 0;
        memcpy(values + 2 * i, &fixed, sizeof fixed);
    }
    if (attention->query_norm) memcpy(values + padded, attention->query_norm, attention->head_size * sizeof(float));
    if (attention->key_norm) memcpy(values + 2 * padded, attention->key_norm, attention->head_size * sizeof(float));
}

static void infer__vk_write_constants(infer__vk_constant_writer *writer, const infer__plan *plan,
                                      infer__vk_step *placed) {
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++, placed++) {
        placed->norm_gain = 1;
        if (step->norm.kind) infer__vk_write_norm(writer, step->norm.weights, plan->widths[step->input], placed);
        if (step->kind == INFER__STEP_PRODUCT) infer__vk_write_bias(writer, step, plan->widths[step->output], placed);
        if (step->kind == INFER__STEP_ATTENTION) infer__vk_write_tables(writer, &step->attention, placed);
    }
}

static int infer__vk_upload_constants(infer__vk_channel *channel, infer__vk_weights *weights, const infer__plan *plan,
                                      infer_error *err) {
    const infer__vk_device *device = channel->device;
    infer__vk_constant_writer writer = {NULL, 0, 0};
    infer__vk_write_constants(&writer, plan, weights->steps);
    const size_t bytes = INFER__MAX(writer.count, 4) * sizeof(float);
    infer__vk_buffer staging;
    if (!infer__vk_new_buffer(device, device->heap, &weights->constants, bytes, INFER__VK_ON_DEVICE, "norms and biases",
                              err) ||
        !infer__vk_new_buffer(device, device->heap, &staging, bytes, INFER__VK_FOR_UPLOAD, "staging", err)) {
        return 0;
    }
    writer.values = (float *)memset(staging.mapped, 0, bytes);
    writer.address = weights->constants.address;
    writer.count = 0;
    infer__vk_write_constants(&writer, plan, weights->steps);
    const int ok = infer__vk_copy_now(channel, weights->constants.address, staging.address, bytes, err);
    infer__vk_free_buffer(device, device->heap, &staging);
    return ok;
}
