/* The reference kernels, which every other path is checked against: scalar, with sums in double and f32 in place of
 * f16. */

static double infer__reference_dot(const float *a, const float *b, size_t count) {
    double sums[4] = {0, 0, 0, 0}; /* so that no addition waits for the one before */
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        for (size_t k = 0; k < 4; k++) sums[k] += (double)a[i + k] * b[i + k];
    }
    for (; i < count; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static float infer__reference_float_dot(const float *a, const float *b, size_t count) {
    return (float)infer__reference_dot(a, b, count);
}

static void infer__reference_combine(float *to, const float *from, float factor, const float *times, const float *plus,
                                     size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = (float)((double)from[i] * factor * (times ? times[i] : 1) + (plus ? plus[i] : 0));
}

static float infer__sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static float infer__activate(infer__activation kind, float limit, float x, float y) {
    switch (kind) {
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

static void infer__reference_activate(infer__activation kind, float limit, float *values, const float *gated,
                                      size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = infer__activate(kind, limit, values[i], gated ? gated[i] : 1);
}

static void infer__reference_add_outer(float *matrix, float decay, const float *column, size_t height, const float *row,
                                       size_t width) {
    for (size_t i = 0; i < height; i++, matrix += width) {
        for (size_t k = 0; k < width; k++) matrix[k] = (float)((double)matrix[k] * decay + (double)column[i] * row[k]);
    }
}

/* The reference has its own softmax, keeps no halves, returns all its logits and makes no tiles. */
static const infer__arithmetic infer__reference_arithmetic = {infer__reference_float_dot,
                                                              infer__reference_combine,
                                                              NULL,
                                                              NULL,
                                                              infer__reference_activate,
                                                              NULL,
                                                              infer__reference_add_outer,
                                                              NULL,
                                                              NULL,
                                                              NULL,
                                                              NULL,
                                                              0};

/* As infer__multiply. `row` has room for a row of weights. */
static void infer__reference_multiply(infer__rows rows, const infer__inputs *inputs, float *sums, float *row) {
    for (size_t i = 0; i < rows.count; i++) {
        infer__type_info(rows.type)->dequantize(rows.data + i * rows.stride, row, rows.width);
        for (size_t j = 0; j < inputs->count; j++) {
            const float *input = inputs->values + infer__input_index(inputs, j) * inputs->stride;
            sums[j * INFER__TILE_ROWS + i] = infer__reference_float_dot(row, input, rows.width);
        }
    }
}

static void infer__reference_load(const infer__cpu_runner *cpu, uint32_t sequence, uint32_t position,
                                  infer__cache_side side, uint32_t kv_head, float *values) {
    infer__load_cells(cpu->base.cell_types[side], infer__cpu_cell(cpu, sequence, position, side, kv_head), 1,
                      cpu->step->attention.head_size, values);
}

static double infer__reference_score(const infer__cpu_runner *cpu, const float *query, uint32_t sequence,
                                     uint32_t position, uint32_t kv_head, float *key) {
    const infer__attention *attention = &cpu->step->attention;
    infer__reference_load(cpu, sequence, position, INFER__KEYS, kv_head, key);
    const double score = infer__reference_dot(query, key, attention->head_size), limit = attention->score_limit;
    return limit > 0 ? limit * tanh(score / limit) : score;
}

/* softmax(query . keys) * values */
static void infer__reference_attend_head(const infer__cpu_runner *cpu, uint32_t row, uint32_t head, double *sums) {
    const infer__attention *attention = &cpu->step->attention;
    const infer__cpu_span visible = infer__cpu_visible(cpu, cpu->batch->rows[row]);
    const uint32_t sequence = cpu->batch->rows[row].sequence, end = visible.first + visible.count;
    const uint32_t size = infer__attended_size(attention), kv_head = head / (attention->heads / attention->kv_heads);
    const float *query = infer__cpu_query(cpu, row, head);
    float *cell = (float *)(void *)(sums + size), *result = infer__cpu_attended(cpu, row, head);
    double greatest = attention->sinks ? attention->sinks[head] : -DBL_MAX;
    for (uint32_t position = visible.first; position < end; position++) {
        greatest = fmax(greatest, infer__reference_score(cpu, query, sequence, position, kv_head, cell));
    }
    double total = attention->sinks ? exp(attention->sinks[head] - greatest) : 0;
    for (uint32_t i = 0; i < size; i++) sums[i] = 0;
    for (uint32_t position = visible.first; position < end; position++) {
        const double weight = exp(infer__reference_score(cpu, query, sequence, position, kv_head, cell) - greatest);
        if (!attention->latent_size) infer__reference_load(cpu, sequence, position, INFER__VALUES, kv_head, cell);
        for (uint32_t i = 0; i < size; i++) sums[i] += weight * cell[i];
        total += weight;
    }
    for (uint32_t i = 0; i < size; i++) result[i] = (float)(sums[i] / total);
}
