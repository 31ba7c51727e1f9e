/* The CPU back end's kernels, with f32 sums. The inner loops have a fixed count of independent lanes, which
 * compilers turn into vector code at -O2 on any processor. */

enum { INFER__LANES = 8 };

static float infer__sum_lanes(const float *lanes) {
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

static inline void infer__multiply_add_lanes(float *__restrict sums, const float *a, const float *b) {
    sums[0] += a[0] * b[0], sums[1] += a[1] * b[1], sums[2] += a[2] * b[2], sums[3] += a[3] * b[3];
    sums[4] += a[4] * b[4], sums[5] += a[5] * b[5], sums[6] += a[6] * b[6], sums[7] += a[7] * b[7];
}

/* Takes four weight rows at a time, to share the input's loads and hide the additions' latency. */
static void infer__portable_multiply(const float *weights, uint32_t count, const float *input, uint32_t width,
                                     float *sums) {
    const uint32_t whole = width - width % INFER__LANES;
    for (uint32_t first = 0; first < count; first += 4) {
        const float *rows[4];
        float lanes[4][INFER__LANES] = {{0}};
        for (uint32_t i = 0; i < 4; i++) rows[i] = weights + (size_t)INFER__MIN(first + i, count - 1) * width;
        for (size_t k = 0; k < whole; k += INFER__LANES) {
            infer__multiply_add_lanes(lanes[0], rows[0] + k, input + k);
            infer__multiply_add_lanes(lanes[1], rows[1] + k, input + k);
            infer__multiply_add_lanes(lanes[2], rows[2] + k, input + k);
            infer__multiply_add_lanes(lanes[3], rows[3] + k, input + k);
        }
        for (uint32_t i = 0; i < 4 && first + i < count; i++) {
            float sum = infer__sum_lanes(lanes[i]);
            for (uint32_t k = whole; k < width; k++) sum += rows[i][k] * input[k];
            sums[first + i] = sum;
        }
    }
}

static void infer__add_scaled(float *__restrict sums, const float *__restrict values, float factor, size_t count) {
    size_t i = 0;
    for (; i + INFER__LANES <= count; i += INFER__LANES) {
        for (size_t lane = 0; lane < INFER__LANES; lane++) sums[i + lane] += factor * values[i + lane];
    }
    for (; i < count; i++) sums[i] += factor * values[i];
}

/* A softmax that is fed a page at a time: its sums are relative to the greatest score so far. */
typedef struct infer__softmax {
    float greatest, total;
} infer__softmax;

static void infer__attend_page(const infer__attention *attention, const float *query, const float *keys,
                               const float *values, uint32_t count, infer__softmax *softmax, float *sums) {
    const uint32_t size = infer__attended_size(attention);
    const float limit = attention->score_limit;
    float scores[INFER__PAGE_TOKENS], greatest = softmax->greatest;
    infer__portable_multiply(keys, count, query, attention->head_size, scores);
    for (uint32_t i = 0; limit > 0 && i < count; i++) scores[i] = limit * tanhf(scores[i] / limit);
    for (uint32_t i = 0; i < count; i++) greatest = INFER__MAX(greatest, scores[i]);
    if (greatest > softmax->greatest) {
        const float shrink = expf(softmax->greatest - greatest);
        for (uint32_t i = 0; i < size; i++) sums[i] *= shrink;
        softmax->total *= shrink;
        softmax->greatest = greatest;
    }
    for (uint32_t i = 0; i < count; i++) {
        const float weight = expf(scores[i] - greatest);
        infer__add_scaled(sums, values + (size_t)i * attention->head_size, weight, size);
        softmax->total += weight;
    }
}

/* Floats of scratch: a page of keys, a page of values, and a softmax for each query of a span. */
static size_t infer__attention_scratch(const infer__attention *attention) {
    const size_t queries = (size_t)INFER__CPU_SPAN * (attention->heads / attention->kv_heads);
    return (size_t)2 * INFER__PAGE_TOKENS * attention->head_size + queries * sizeof(infer__softmax) / sizeof(float);
}

static void infer__portable_attend(const infer__cpu_runner *cpu, infer__cpu_span span, uint32_t kv_head,
                                   float *scratch) {
    const infer__attention *attention = &cpu->step->attention;
    const size_t head_size = attention->head_size, group = attention->heads / attention->kv_heads;
    const uint32_t *order = cpu->batch->order + span.first, size = infer__attended_size(attention);
    const infer__row *rows = cpu->batch->rows;
    const infer__cpu_span last = infer__cpu_visible(cpu, rows[order[span.count - 1]]);
    const uint32_t sequence = rows[order[0]].sequence, end = last.first + last.count;
    float *keys = scratch, *values = attention->latent_size ? keys : keys + INFER__PAGE_TOKENS * head_size;
    infer__softmax *softmaxes = (infer__softmax *)(void *)(values + INFER__PAGE_TOKENS * head_size);

    for (uint32_t start = infer__cpu_visible(cpu, rows[order[0]]).first, stop; start < end; start = stop) {
        stop = INFER__MIN(end, INFER__ROUND_UP(start + 1, (uint32_t)INFER__PAGE_TOKENS));
        infer__cpu_load(cpu, sequence, start, INFER__KEYS, kv_head, stop - start, keys);
        if (values != keys) infer__cpu_load(cpu, sequence, start, INFER__VALUES, kv_head, stop - start, values);
        for (size_t i = 0; i < span.count * group; i++) {
            const uint32_t row = order[i / group];
            const infer__cpu_span visible = infer__cpu_visible(cpu, rows[row]);
            const uint32_t from = INFER__MAX(start, visible.first),
                           to = INFER__MIN(stop, visible.first + visible.count);
            if (from >= to) continue;
            const size_t head = kv_head * group + i % group, skipped = (from - start) * head_size;
            float *sums = infer__cpu_attended(cpu, row, head);
            if (from == visible.first) {
                softmaxes[i].greatest = attention->sinks ? attention->sinks[head] : -FLT_MAX;
                softmaxes[i].total = attention->sinks ? 1 : 0;
                memset(sums, 0, size * sizeof *sums);
            }
            infer__attend_page(attention, infer__cpu_query(cpu, row, head), keys + skipped, values + skipped, to - from,
                               &softmaxes[i], sums);
            if (to < visible.first + visible.count) continue;
            for (size_t k = 0; k < size; k++) sums[k] /= softmaxes[i].total;
        }
    }
}

static const infer__cpu_kernels infer__portable_kernels = {"cpu", "CPU", INFER_TYPE_F16, infer__portable_multiply,
                                                           infer__portable_attend};
