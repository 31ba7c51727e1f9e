/* Attention, around its kernel: queries and keys are normed and rotated, and keys and values are cached. */

/* A cosine and a sine for each pair. */
static void infer__cpu_turns(const infer__cpu_runner *cpu, infer__row row, float *turns) {
    const infer__rope *rope = &cpu->step->attention.rope;
    const int is_long = rope->long_frequencies && cpu->batch->sequences[row.sequence].is_long;
    for (size_t pair = 0; pair < rope->pair_count; pair++) {
        const double angle = row.position * (is_long ? rope->long_frequencies : rope->frequencies)[pair];
        turns[2 * pair] = (float)cos(angle) * rope->magnitude;
        turns[2 * pair + 1] = (float)sin(angle) * rope->magnitude;
    }
}

/* Leaves the dimensions that turn together as neighbours. Queries and keys move alike, so no dot product changes. */
static void infer__rotate(const infer__rope *rope, const float *turns, float *pairs, float *scratch) {
    const size_t count = rope->pair_count;
    memcpy(scratch, pairs, 2 * count * sizeof *pairs);
    for (size_t i = 0; i < count; i++) {
        const float x = scratch[rope->split_halves ? i : 2 * i],
                    y = scratch[rope->split_halves ? count + i : 2 * i + 1];
        pairs[2 * i] = x * turns[2 * i] - y * turns[2 * i + 1];
        pairs[2 * i + 1] = x * turns[2 * i + 1] + y * turns[2 * i];
    }
}

static void infer__cpu_prepare_queries(const infer__cpu_runner *cpu, uint32_t row, const float *turns, float *scratch) {
    const infer__attention *attention = &cpu->step->attention;
    const float *input = infer__cpu_row(cpu, cpu->step->input, row);
    const uint32_t size = attention->head_size, unbroken = infer__attended_size(attention);
    float scale = attention->scale;
    if (attention->heat > 0) {
        const uint32_t periods = cpu->batch->rows[row].position / attention->heat_period;
        scale *= 1 + attention->heat * log1pf((float)periods);
    }
    for (size_t head = 0; head < attention->heads; head++) {
        float *query = infer__cpu_query(cpu, row, head);
        memcpy(query, input + attention->query_at + head * attention->query_stride, unbroken * sizeof *query);
        memcpy(query + unbroken, input + attention->rotated_at + head * attention->rotated_stride,
               (size - unbroken) * sizeof *query);
        if (attention->query_norm) infer__rms_norm(query, attention->query_norm, size, cpu->step->epsilon, query);
        infer__rotate(&attention->rope, turns, query + attention->latent_size, scratch);
        for (uint32_t i = 0; i < size; i++) query[i] *= scale;
    }
}

static void infer__cpu_cache_side(const infer__cpu_runner *cpu, uint32_t index, infer__cache_side side,
                                  const float *turns, float *cell) {
    const infer__attention *attention = &cpu->step->attention;
    const infer__row row = cpu->batch->rows[index];
    const uint32_t size = attention->head_size, at = side == INFER__KEYS ? attention->key_at : attention->value_at;
    const float *norm = side == INFER__KEYS ? attention->key_norm : attention->value_norm;
    for (uint32_t head = 0; head < attention->kv_heads; head++) {
        memcpy(cell, infer__cpu_row(cpu, cpu->step->input, index) + at + (size_t)head * size, size * sizeof *cell);
        if (norm) infer__rms_norm(cell, norm, infer__attended_size(attention), cpu->step->epsilon, cell);
        if (side == INFER__KEYS) infer__rotate(&attention->rope, turns, cell + attention->latent_size, cell + size);
        infer__store_cell(cpu->base.cell_types[side], infer__cpu_cell(cpu, row.sequence, row.position, side, head),
                          cell, size);
    }
}

static void infer__cpu_cache_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__attention *attention = &cpu->step->attention;
    float *turns = infer__cpu_scratch(cpu, thread), *scratch = turns + attention->head_size;
    infer__cpu_turns(cpu, cpu->batch->rows[row], turns);
    infer__cpu_prepare_queries(cpu, row, turns, scratch);
    if (attention->only_reads_cache) return;
    infer__cpu_cache_side(cpu, row, INFER__KEYS, turns, scratch);
    if (!attention->latent_size) infer__cpu_cache_side(cpu, row, INFER__VALUES, turns, scratch);
}

static void infer__cpu_attend_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__attention *attention = &cpu->step->attention;
    const infer__cpu_span span = cpu->spans[index / attention->kv_heads];
    const uint32_t kv_head = index % attention->kv_heads, group = attention->heads / attention->kv_heads;
    cpu->kernels->attend(cpu, span, kv_head, infer__cpu_scratch(cpu, thread));
    for (uint32_t i = 0; attention->has_gate && i < span.count * group; i++) {
        const uint32_t row = cpu->batch->order[span.first + i / group], head = kv_head * group + i % group;
        const float *gates = infer__cpu_row(cpu, cpu->step->input, row) + attention->query_at +
                             (size_t)head * attention->query_stride + attention->head_size;
        float *result = infer__cpu_attended(cpu, row, head);
        for (uint32_t k = 0; k < attention->head_size; k++) result[k] *= infer__sigmoid(gates[k]);
    }
}

static void infer__cpu_attention(infer__cpu_runner *cpu) {
    for (int side = INFER__KEYS; side <= INFER__VALUES; side++) {
        cpu->cell_bytes[side] = infer__cell_bytes(cpu->base.cell_types[side], cpu->step->attention.head_size);
    }
    infer__pool_run(cpu->pool, infer__cpu_cache_task, cpu, cpu->batch->row_count);
    infer__pool_run(cpu->pool, infer__cpu_attend_task, cpu, cpu->span_count * cpu->step->attention.kv_heads);
}
