/* The reference kernels, which every other path is checked against: scalar, with sums in double and f32 in place of
 * f16. */

static double infer__reference_dot(const float *a, const float *b, uint32_t count) {
    double sums[4] = {0, 0, 0, 0}; /* so that no addition waits for the one before */
    uint32_t i = 0;
    for (; i + 4 <= count; i += 4) {
        for (uint32_t k = 0; k < 4; k++) sums[k] += (double)a[(size_t)i + k] * b[(size_t)i + k];
    }
    for (; i < count; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void infer__reference_multiply(const float *weights, uint32_t count, const float *input, uint32_t width,
                                      float *sums) {
    for (uint32_t i = 0; i < count; i++) {
        sums[i] = (float)infer__reference_dot(weights + (size_t)i * width, input, width);
    }
}

static double infer__reference_score(const infer__cpu_runner *cpu, const float *query, uint32_t sequence,
                                     uint32_t position, uint32_t kv_head, float *key) {
    const infer__attention *attention = &cpu->step->attention;
    infer__cpu_load(cpu, sequence, position, INFER__KEYS, kv_head, 1, key);
    return infer__reference_dot(query, key, attention->head_size) * attention->scale;
}

/* result = softmax(query . keys * scale) * values, over the row's position and all before it */
static void infer__reference_attend_head(const infer__cpu_runner *cpu, infer__row row, uint32_t kv_head,
                                         const float *query, float *result, double *sums) {
    const uint32_t head_size = cpu->step->attention.head_size;
    float *cell = (float *)(void *)(sums + head_size);
    double greatest = -DBL_MAX, total = 0;
    for (uint32_t position = 0; position <= row.position; position++) {
        greatest = fmax(greatest, infer__reference_score(cpu, query, row.sequence, position, kv_head, cell));
    }
    for (uint32_t i = 0; i < head_size; i++) sums[i] = 0;
    for (uint32_t position = 0; position <= row.position; position++) {
        const double weight = exp(infer__reference_score(cpu, query, row.sequence, position, kv_head, cell) - greatest);
        infer__cpu_load(cpu, row.sequence, position, INFER__VALUES, kv_head, 1, cell);
        for (uint32_t i = 0; i < head_size; i++) sums[i] += weight * cell[i];
        total += weight;
    }
    for (uint32_t i = 0; i < head_size; i++) result[i] = (float)(sums[i] / total);
}

static void infer__reference_attend(const infer__cpu_runner *cpu, infer__cpu_span span, uint32_t kv_head,
                                    float *scratch) {
    const infer__attention *attention = &cpu->step->attention;
    const uint32_t group = attention->heads / attention->kv_heads;
    for (uint32_t i = 0; i < span.count; i++) {
        const uint32_t row = cpu->batch->order[span.first + i];
        for (size_t head = (size_t)kv_head * group; head < (size_t)(kv_head + 1) * group; head++) {
            const float *query = infer__cpu_row(cpu, cpu->step->input, row) + head * attention->head_size;
            float *result = infer__cpu_row(cpu, cpu->step->output, row) + head * attention->head_size;
            infer__reference_attend_head(cpu, cpu->batch->rows[row], kv_head, query, result, (double *)(void *)scratch);
        }
    }
}

static const infer__cpu_kernels infer__reference_kernels = {"reference", "Scalar reference", INFER_TYPE_F32,
                                                            infer__reference_multiply, infer__reference_attend};
