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
        if (!attention->latent_size) infer__cpu_load(cpu, sequence, position, INFER__VALUES, kv_head, 1, cell);
        for (uint32_t i = 0; i < size; i++) sums[i] += weight * cell[i];
        total += weight;
    }
    for (uint32_t i = 0; i < size; i++) result[i] = (float)(sums[i] / total);
}

static void infer__reference_attend(const infer__cpu_runner *cpu, infer__cpu_span span, uint32_t kv_head,
                                    float *scratch) {
    const uint32_t group = cpu->step->attention.heads / cpu->step->attention.kv_heads;
    for (uint32_t i = 0; i < span.count * group; i++) {
        infer__reference_attend_head(cpu, cpu->batch->order[span.first + i / group], kv_head * group + i % group,
                                     (double *)(void *)scratch);
    }
}

static const infer__cpu_kernels infer__reference_kernels = {"reference", "Scalar reference", INFER_TYPE_F32,
                                                            infer__reference_multiply, infer__reference_attend};
