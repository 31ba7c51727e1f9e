/* Each kind of step on the CPU, cut into tasks for the pool. */

static float *infer__cpu_scratch(const infer__cpu_runner *cpu, uint32_t thread) {
    return cpu->scratch + thread * cpu->scratch_floats;
}

static void infer__unpack_rows(const infer_tensor *weights, size_t first, size_t count, float *values) {
    const size_t row_bytes = (size_t)(weights->size / weights->dimensions[1]);
    infer__type_info(weights->type)
        ->dequantize((const char *)weights->data + first * row_bytes, values, count * (size_t)weights->dimensions[0]);
}

/* `result` may be `values`. */
static void infer__rms_norm(const float *values, const float *weights, uint32_t count, float epsilon, float *result) {
    const double scale = 1 / sqrt(infer__reference_dot(values, values, count) / count + epsilon);
    for (uint32_t i = 0; i < count; i++) result[i] = (float)(values[i] * scale) * weights[i];
}

/* ---- Embedding ---- */

static void infer__cpu_embed_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    (void)thread;
    infer__unpack_rows(cpu->step->segments[0].weights, cpu->batch->rows[row].token, 1,
                       infer__cpu_row(cpu, cpu->step->output, row));
}

/* ---- Products ---- */

static void infer__cpu_norm_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t width = cpu->plan->widths[step->input];
    (void)thread;
    infer__rms_norm(infer__cpu_row(cpu, step->input, row), step->norm.weights, width, step->epsilon,
                    cpu->normed + (size_t)row * width);
}

static uint32_t infer__segment_tiles(const infer__segment *segment) {
    return INFER__DIVIDE_UP(infer__segment_outputs(segment), INFER__CPU_TILE);
}

/* A tile is unpacked once, and then meets every row of the batch. A gate's tile comes with its partner's. */
static void infer__cpu_product_task(void *user, uint32_t tile, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *segment = step->segments;
    uint32_t segment_start = 0;
    for (; tile >= infer__segment_tiles(segment); segment++) {
        tile -= infer__segment_tiles(segment);
        segment_start += infer__segment_outputs(segment);
    }
    const uint32_t width = cpu->plan->widths[step->input], first = tile * INFER__CPU_TILE;
    const uint32_t count = INFER__MIN(infer__segment_outputs(segment) - first, (uint32_t)INFER__CPU_TILE);
    const uint32_t parts = step->is_gated ? 2 : 1;
    const float *inputs = step->norm.kind ? cpu->normed : cpu->slots[step->input];
    float *weights = infer__cpu_scratch(cpu, thread);
    for (uint32_t part = 0; part < parts; part++) {
        infer__unpack_rows(segment[part].weights, first, count, weights + (size_t)part * count * width);
    }
    for (uint32_t row = 0; row < cpu->row_count; row++) {
        float sums[2 * INFER__CPU_TILE];
        float *result = infer__cpu_row(cpu, step->output, row) + segment_start + first;
        cpu->kernels->multiply(weights, parts * count, inputs + (size_t)row * width, width, sums);
        for (uint32_t part = 0; part < parts; part++) {
            const float *bias = segment[part].bias;
            for (uint32_t i = 0; bias && i < count; i++) sums[part * count + i] += bias[first + i];
        }
        for (uint32_t i = 0; i < count; i++) {
            if (step->is_gated) sums[i] = sums[i] / (1 + expf(-sums[i])) * sums[count + i];
            result[i] = step->adds ? result[i] + sums[i] : sums[i];
        }
    }
}

static void infer__cpu_product(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    const uint32_t side_by_side = step->is_gated ? 1 : step->segment_count;
    uint32_t tiles = 0;
    for (uint32_t i = 0; i < side_by_side; i++) tiles += infer__segment_tiles(&step->segments[i]);
    if (step->norm.kind) infer__pool_run(cpu->pool, infer__cpu_norm_task, cpu, cpu->row_count);
    infer__pool_run(cpu->pool, infer__cpu_product_task, cpu, tiles);
}

/* ---- Attention ---- */

/* Makes neighbours of the dimensions that turn together. Queries and keys move alike, so no dot product changes. */
static void infer__pair_halves(float *head, size_t pair_count, float *scratch) {
    memcpy(scratch, head, 2 * pair_count * sizeof *head);
    for (size_t pair = 0; pair < pair_count; pair++) {
        head[2 * pair] = scratch[pair];
        head[2 * pair + 1] = scratch[pair_count + pair];
    }
}

static void infer__rotate(const infer__rope *rope, uint32_t position, float *heads, uint32_t head_count,
                          uint32_t head_size) {
    for (uint32_t pair = 0; pair < rope->pair_count; pair++) {
        const double angle = position * rope->frequencies[pair];
        const float cosine = (float)cos(angle) * rope->magnitude, sine = (float)sin(angle) * rope->magnitude;
        const uint32_t first = 2 * pair, second = first + 1;
        for (float *head = heads; head < heads + (size_t)head_count * head_size; head += head_size) {
            const float x = head[first], y = head[second];
            head[first] = x * cosine - y * sine;
            head[second] = x * sine + y * cosine;
        }
    }
}

/* Norms and rotates a row's queries and keys where they lie, and caches its keys and values. */
static void infer__cpu_cache_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__attention *attention = &cpu->step->attention;
    const infer__row row = cpu->batch->rows[index];
    const uint32_t head_size = attention->head_size, rotated_heads = attention->heads + attention->kv_heads;
    float *heads = infer__cpu_row(cpu, cpu->step->input, index);
    for (uint32_t i = 0; i < rotated_heads; i++) {
        const float *norm = i < attention->heads ? attention->query_norm : attention->key_norm;
        float *head = heads + (size_t)i * head_size;
        if (norm) infer__rms_norm(head, norm, head_size, cpu->step->epsilon, head);
        if (attention->rope.split_halves)
            infer__pair_halves(head, attention->rope.pair_count, infer__cpu_scratch(cpu, thread));
    }
    infer__rotate(&attention->rope, row.position, heads, rotated_heads, head_size);
    for (uint32_t i = 0; i < 2 * attention->kv_heads; i++) {
        const infer__cache_side side = i < attention->kv_heads ? INFER__KEYS : INFER__VALUES;
        void *cell = infer__cpu_cell(cpu, row.sequence, row.position, side, i % attention->kv_heads);
        infer__store_cell(cpu->base.cell_types[side], cell, heads + (size_t)(attention->heads + i) * head_size,
                          head_size);
    }
}

static void infer__cpu_attend_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const uint32_t kv_heads = cpu->step->attention.kv_heads;
    cpu->kernels->attend(cpu, cpu->spans[index / kv_heads], index % kv_heads, infer__cpu_scratch(cpu, thread));
}

static void infer__cpu_attention(infer__cpu_runner *cpu) {
    const infer__batch *batch = cpu->batch;
    infer__cpu_span *span = NULL;
    for (int side = INFER__KEYS; side <= INFER__VALUES; side++) {
        cpu->cell_bytes[side] = infer__cell_bytes(cpu->base.cell_types[side], cpu->step->attention.head_size);
    }
    cpu->span_count = 0;
    for (uint32_t i = 0; i < batch->row_count; i++) {
        if (!span || span->count == INFER__CPU_SPAN ||
            batch->rows[batch->order[i]].sequence != batch->rows[batch->order[i - 1]].sequence) {
            span = &cpu->spans[cpu->span_count++];
            span->first = i;
            span->count = 0;
        }
        span->count++;
    }
    infer__pool_run(cpu->pool, infer__cpu_cache_task, cpu, batch->row_count);
    infer__pool_run(cpu->pool, infer__cpu_attend_task, cpu, cpu->span_count * cpu->step->attention.kv_heads);
}

static void infer__cpu_run_step(infer__cpu_runner *cpu, const infer__batch *batch, const infer__step *step) {
    cpu->batch = batch;
    cpu->step = step;
    cpu->row_count = step->outputs_only ? batch->output_count : batch->row_count;
    if (!cpu->row_count) return;
    switch (step->kind) {
    case INFER__STEP_EMBED:
        infer__pool_run(cpu->pool, infer__cpu_embed_task, cpu, cpu->row_count);
        break;
    case INFER__STEP_PRODUCT:
        infer__cpu_product(cpu);
        break;
    case INFER__STEP_ATTENTION:
        infer__cpu_attention(cpu);
        break;
    default:
        break;
    }
}
