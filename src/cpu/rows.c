/* Work on one row at a time: norms, embeddings and means. */

/* `result` may be `values`. */
static void infer__rms_norm(const infer__cpu_runner *cpu, const float *values, const float *weights, uint32_t count,
                            float *result) {
    const double scale = 1 / sqrt((double)cpu->math->dot(values, values, count) / count + cpu->step->epsilon);
    cpu->math->combine(result, values, (float)scale, weights, NULL, count);
}

/* The step's norm. `result` may be `values`. */
static void infer__cpu_norm(const infer__cpu_runner *cpu, const float *values, uint32_t width, float *result) {
    const infer__norm *norm = &cpu->step->norm;
    for (uint32_t at = 0; norm->kind && at < width; at += norm->size) {
        const float *run = values + at;
        if (norm->kind == INFER__NORM_LAYER) {
            double sum = 0;
            for (uint32_t i = 0; i < norm->size; i++) sum += run[i];
            const double mean = sum / norm->size;
            for (uint32_t i = 0; i < norm->size; i++) result[at + i] = (float)(run[i] - mean);
            run = result + at;
        }
        infer__rms_norm(cpu, run, norm->weights + at, norm->size, result + at);
    }
    if (norm->bias) cpu->math->combine(result, norm->kind ? result : values, 1, NULL, norm->bias, width);
}

/* `count` rows of one matrix of a stack. */
static infer__rows infer__cpu_weights(const infer__segment *segment, uint32_t matrix, size_t first, uint32_t count) {
    const infer_tensor *weights = segment->weights;
    const uint32_t width = infer__segment_inputs(segment);
    const size_t stride = (size_t)infer_row_size(weights->type, width);
    const uint8_t *data = (const uint8_t *)weights->data + matrix * segment->stack_stride + first * stride;
    const infer__rows rows = {weights->type, data, stride, count, width, 0};
    return rows;
}

/* Stores `factor` times the step's scale times `count` results, or adds it. `times` may be NULL. */
static void infer__cpu_deliver(const infer__cpu_runner *cpu, const float *results, float factor, const float *times,
                               uint32_t count, float *output) {
    cpu->math->combine(output, results, factor * cpu->step->scale, times, cpu->step->adds ? output : NULL, count);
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
    infer__type_info(table->weights->type)->dequantize(infer__cpu_weights(table, 0, entry, 1).data, values, width);
    for (uint32_t i = 0; table->bias && i < width; i++) values[i] += table->bias[i];
    infer__cpu_deliver(cpu, values, 1, NULL, width, infer__cpu_row(cpu, step->output, index));
}

static void infer__cpu_norm_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t width = cpu->plan->widths[step->input];
    float *normed = infer__cpu_scratch(cpu, thread), *output = infer__cpu_row(cpu, step->output, row);
    infer__cpu_norm(cpu, infer__cpu_row(cpu, step->input, row), width, normed);
    if (step->adds) cpu->math->combine(normed, normed, 1, NULL, output, width);
    cpu->math->combine(output, normed, step->scale, NULL, NULL, width);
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
