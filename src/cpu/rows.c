/* Work on one row at a time: norms, activations, embeddings and means. */

/* `result` may be `values`. */
static void infer__rms_norm(const float *values, const float *weights, uint32_t count, float epsilon, float *result) {
    const double scale = 1 / sqrt(infer__reference_dot(values, values, count) / count + epsilon);
    for (uint32_t i = 0; i < count; i++) result[i] = (float)(values[i] * scale) * weights[i];
}

/* The step's norm. `result` may be `values`. */
static void infer__cpu_norm(const infer__step *step, const float *values, uint32_t width, float *result) {
    const infer__norm *norm = &step->norm;
    for (uint32_t at = 0; at < width; at += norm->size) {
        const float *run = values + at;
        if (norm->kind == INFER__NORM_LAYER) {
            double sum = 0;
            for (uint32_t i = 0; i < norm->size; i++) sum += run[i];
            for (uint32_t i = 0; i < norm->size; i++) result[at + i] = (float)(run[i] - sum / norm->size);
            run = result + at;
        }
        infer__rms_norm(run, norm->weights + at, norm->size, step->epsilon, result + at);
    }
    for (uint32_t i = 0; norm->bias && i < width; i++) result[i] += norm->bias[i];
}

static float infer__sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static float infer__activate(const infer__step *step, float x, float y) {
    const float limit = step->limit;
    switch (step->activation) {
    case INFER__ACTIVATION_SILU:
        return x * infer__sigmoid(x) * y;
    case INFER__ACTIVATION_GELU_TANH:
        return x * infer__sigmoid(1.5957691216f * (x + 0.044715f * x * x * x)) * y;
    case INFER__ACTIVATION_GELU:
        return 0.5f * x * (1 + erff(x * 0.70710678f)) * y;
    case INFER__ACTIVATION_RELU_SQUARED:
        return x < 0 ? 0 : x * x * y;
    case INFER__ACTIVATION_TANH:
        return limit * tanhf(x / limit) * y;
    case INFER__ACTIVATION_CLAMPED_SILU:
        x = fminf(x, limit);
        return x * infer__sigmoid(1.702f * x) * (fmaxf(fminf(y, limit), -limit) + 1);
    case INFER__ACTIVATION_NONE:
        break;
    }
    return x * y;
}

static void infer__unpack_rows(const infer__segment *segment, uint32_t matrix, size_t first, size_t count,
                               float *values) {
    const infer_tensor *weights = segment->weights;
    const size_t width = infer__segment_inputs(segment), row_bytes = (size_t)infer_row_size(weights->type, width);
    const char *rows = (const char *)weights->data + matrix * segment->stack_stride + first * row_bytes;
    infer__type_info(weights->type)->dequantize(rows, values, count * width);
}

/* Stores `scale` times `count` results, or adds it. */
static void infer__cpu_deliver(const infer__step *step, const float *results, uint32_t count, float *output) {
    for (uint32_t i = 0; i < count; i++) output[i] = step->scale * results[i] + (step->adds ? output[i] : 0);
}

static void infer__cpu_embed_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *table = step->segments;
    const infer__row row = cpu->batch->rows[index];
    const uint32_t width = infer__segment_inputs(table);
    const uint32_t second_text_at = cpu->batch->sequences[row.sequence].second_text_at;
    uint32_t entry = row.token;
    if (step->embeds_position) entry = INFER__MIN(row.position, infer__segment_outputs(table) - 1);
    if (step->embeds_text) entry = second_text_at && row.position >= second_text_at;
    float *values = infer__cpu_scratch(cpu, thread);
    infer__unpack_rows(table, 0, entry, 1, values);
    for (uint32_t i = 0; table->bias && i < width; i++) values[i] += table->bias[i];
    infer__cpu_deliver(step, values, width, infer__cpu_row(cpu, step->output, index));
}

static void infer__cpu_norm_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t width = cpu->plan->widths[step->input];
    float *normed = infer__cpu_scratch(cpu, thread), *output = infer__cpu_row(cpu, step->output, row);
    infer__cpu_norm(step, infer__cpu_row(cpu, step->input, row), width, normed);
    for (uint32_t i = 0; i < width; i++) output[i] = step->scale * (normed[i] + (step->adds ? output[i] : 0));
}

static void infer__cpu_mean_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__cpu_span sequence = cpu->sequences[cpu->batch->rows[row].sequence];
    const uint32_t *order = cpu->batch->order + sequence.first;
    (void)thread;
    for (uint32_t column = 0; column < cpu->plan->widths[cpu->step->input]; column++) {
        double sum = 0;
        for (uint32_t i = 0; i < sequence.count; i++) sum += infer__cpu_row(cpu, cpu->step->input, order[i])[column];
        infer__cpu_row(cpu, cpu->step->output, row)[column] = (float)(sum / sequence.count);
    }
}
