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
        if (attention->query_norm) infer__rms_norm(cpu, query, attention->query_norm, size, query);
        infer__rotate(&attention->rope, turns, query + attention->latent_size, scratch);
        cpu->math->combine(query, query, scale, NULL, NULL, size);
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
        if (norm) infer__rms_norm(cpu, cell, norm, infer__attended_size(attention), cell);
        if (side == INFER__KEYS) infer__rotate(&attention->rope, turns, cell + attention->latent_size, cell + size);
        void *place = infer__cpu_cell(cpu, row.sequence, row.position, side, head);
        if (cpu->base.cell_types[side] == INFER_TYPE_F16) {
            cpu->math->to_halves(place, cell, size);
        } else {
            infer__store_cell(cpu->base.cell_types[side], place, cell, size);
        }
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

/* ---- Attending. A block is the queries of a span of rows that share a key head. Where blocks are too few to go round,
 * each is cut into parts by position, whose softmaxes are then merged. ---- */

typedef struct infer__cpu_block {
    infer__cpu_span span;
    uint32_t kv_head, group, count;
} infer__cpu_block;

static infer__cpu_block infer__cpu_block_at(const infer__cpu_runner *cpu, uint32_t index) {
    const uint32_t group = cpu->step->attention.heads / cpu->step->attention.kv_heads;
    const infer__cpu_span span = cpu->spans[index % cpu->span_count];
    const infer__cpu_block block = {span, index / cpu->span_count, group, span.count * group};
    return block;
}

static uint32_t infer__cpu_block_row(const infer__cpu_runner *cpu, const infer__cpu_block *block, uint32_t query) {
    return cpu->batch->order[block->span.first + query / block->group];
}

static uint32_t infer__cpu_block_head(const infer__cpu_block *block, uint32_t query) {
    return block->kv_head * block->group + query % block->group;
}

/* A part's greatest score, the total of its weights and its sums. */
static float *infer__cpu_part(const infer__cpu_runner *cpu, uint32_t row, uint32_t head, uint32_t part) {
    const infer__attention *attention = &cpu->step->attention;
    return cpu->parts + (((size_t)row * cpu->part_count + part) * attention->heads + head) * (2 + attention->head_size);
}

static void infer__cpu_gate_head(const infer__cpu_runner *cpu, uint32_t row, uint32_t head) {
    const infer__attention *attention = &cpu->step->attention;
    if (!attention->has_gate) return;
    const float *gates = infer__cpu_row(cpu, cpu->step->input, row) + attention->query_at +
                         (size_t)head * attention->query_stride + attention->head_size;
    float *result = infer__cpu_attended(cpu, row, head);
    for (uint32_t k = 0; k < attention->head_size; k++) result[k] *= infer__sigmoid(gates[k]);
}

/* Divides a head's sums by the total of its weights, in which its sink has a share. */
static void infer__cpu_finish_head(const infer__cpu_runner *cpu, uint32_t row, uint32_t head, float greatest,
                                   float total, const float *sums) {
    const infer__attention *attention = &cpu->step->attention;
    if (attention->sinks) total += expf(attention->sinks[head] - greatest);
    cpu->math->combine(infer__cpu_attended(cpu, row, head), sums, 1 / total, NULL, NULL,
                       infer__attended_size(attention));
    infer__cpu_gate_head(cpu, row, head);
}

static infer__rows infer__cpu_cells(const infer__cpu_runner *cpu, uint32_t sequence, uint32_t position, uint32_t end,
                                    infer__cache_side side, uint32_t kv_head) {
    const infer__attention *attention = &cpu->step->attention;
    if (attention->latent_size) side = INFER__KEYS;
    const infer__rows cells = {
        cpu->base.cell_types[side], (const uint8_t *)infer__cpu_cell(cpu, sequence, position, side, kv_head),
        cpu->cell_bytes[side],      INFER__MIN(end - position, INFER__PAGE_TOKENS - position % INFER__PAGE_TOKENS),
        attention->head_size,       0};
    return cells;
}

/* A page's values are fetched while its keys are read, and the next page's keys while its values are. */
static void infer__cpu_attend_pages(const infer__cpu_runner *cpu, infer__attender *attender, uint32_t sequence,
                                    uint32_t kv_head, uint32_t first, uint32_t end) {
    while (first < end) {
        infer__rows keys = infer__cpu_cells(cpu, sequence, first, end, INFER__KEYS, kv_head);
        infer__rows values = infer__cpu_cells(cpu, sequence, first, end, INFER__VALUES, kv_head);
        const uint32_t next = first + keys.count;
        keys.ahead = (uintptr_t)values.data - (uintptr_t)keys.data;
        if (next < end)
            values.ahead =
                (uintptr_t)infer__cpu_cell(cpu, sequence, next, INFER__KEYS, kv_head) - (uintptr_t)values.data;
        infer__attend_cells(attender, keys, values, first);
        first = next;
    }
}

static void infer__cpu_attend_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__attention *attention = &cpu->step->attention;
    const infer__cpu_block block = infer__cpu_block_at(cpu, index / cpu->part_count);
    const uint32_t part = index % cpu->part_count, size = attention->head_size;
    infer__attender attender;
    infer__attender_init(&attender, size, infer__attended_size(attention), block.count,
                         infer__cpu_scratch(cpu, thread));
    attender.simd = cpu->simd;
    attender.score_limit = attention->score_limit;
    for (uint32_t i = 0; i < block.count; i++) {
        const uint32_t row = infer__cpu_block_row(cpu, &block, i);
        const infer__cpu_span visible = infer__cpu_visible(cpu, cpu->batch->rows[row]);
        attender.queries[i].first = visible.first;
        attender.queries[i].end = visible.first + visible.count;
        memcpy(attender.vectors + (size_t)i * size, infer__cpu_query(cpu, row, infer__cpu_block_head(&block, i)),
               size * sizeof(float));
    }

    const uint32_t first = attender.queries[0].first, end = attender.queries[block.count - 1].end;
    const uint32_t base = first - first % INFER__PAGE_TOKENS;
    const uint32_t share = INFER__ROUND_UP(INFER__DIVIDE_UP(end - base, cpu->part_count), INFER__PAGE_TOKENS);
    infer__cpu_attend_pages(cpu, &attender, cpu->batch->rows[infer__cpu_block_row(cpu, &block, 0)].sequence,
                            block.kv_head, INFER__MAX(first, base + part * share),
                            INFER__MIN(end, base + (part + 1) * share));

    for (uint32_t i = 0; i < block.count; i++) {
        const uint32_t row = infer__cpu_block_row(cpu, &block, i), head = infer__cpu_block_head(&block, i);
        const infer__query *query = &attender.queries[i];
        const float *sums = attender.sums + i * attender.sum_stride;
        if (cpu->part_count == 1) {
            infer__cpu_finish_head(cpu, row, head, query->greatest, query->total, sums);
            continue;
        }
        float *kept = infer__cpu_part(cpu, row, head, part);
        kept[0] = query->greatest;
        kept[1] = query->total;
        memcpy(kept + 2, sums, attender.value_size * sizeof *sums);
    }
}

static void infer__cpu_merge_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__attention *attention = &cpu->step->attention;
    const uint32_t row = index / attention->heads, head = index % attention->heads;
    float *sums = infer__cpu_scratch(cpu, thread), greatest = -FLT_MAX, total = 0;
    for (uint32_t i = 0; i < cpu->part_count; i++) greatest = fmaxf(greatest, infer__cpu_part(cpu, row, head, i)[0]);
    for (uint32_t i = 0; i < cpu->part_count; i++) {
        const float *part = infer__cpu_part(cpu, row, head, i), shrink = expf(part[0] - greatest);
        total += part[1] * shrink;
        cpu->math->combine(sums, part + 2, shrink, NULL, i ? sums : NULL, infer__attended_size(attention));
    }
    infer__cpu_finish_head(cpu, row, head, greatest, total, sums);
}

static void infer__reference_attend_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const uint32_t row = index / cpu->step->attention.heads, head = index % cpu->step->attention.heads;
    infer__reference_attend_head(cpu, row, head, (double *)(void *)infer__cpu_scratch(cpu, thread));
    infer__cpu_gate_head(cpu, row, head);
}

static uint32_t infer__span_rows(const infer__attention *attention) {
    return INFER__MAX(INFER__CPU_QUERIES / (attention->heads / attention->kv_heads), 1);
}

/* The cuts do not depend on the count of threads, so neither do the results. */
static void infer__cpu_cut_blocks(infer__cpu_runner *cpu) {
    enum { ENOUGH_TASKS = 32, LEAST_PART = 4 * INFER__PAGE_TOKENS };
    const infer__batch *batch = cpu->batch;
    const uint32_t span_rows = infer__span_rows(&cpu->step->attention);
    uint32_t longest = 0;
    cpu->span_count = 0;
    for (uint32_t i = 0; i < batch->row_count; i++) {
        const infer__row row = batch->rows[batch->order[i]];
        const infer__cpu_span empty = {i, 0};
        if ((i - cpu->sequences[row.sequence].first) % span_rows == 0) cpu->spans[cpu->span_count++] = empty;
        cpu->spans[cpu->span_count - 1].count++;
        longest = INFER__MAX(longest, infer__cpu_visible(cpu, row).count);
    }
    const uint32_t wanted =
        INFER__MIN(ENOUGH_TASKS / (cpu->span_count * cpu->step->attention.kv_heads), longest / LEAST_PART);
    cpu->part_count = INFER__MAX(INFER__MIN(wanted, INFER__CPU_PARTS / batch->row_count), 1);
}

static void infer__cpu_attention(infer__cpu_runner *cpu) {
    const infer__attention *attention = &cpu->step->attention;
    const uint32_t queries = cpu->batch->row_count * attention->heads;
    for (int side = INFER__KEYS; side <= INFER__VALUES; side++) {
        cpu->cell_bytes[side] = infer__cell_bytes(cpu->base.cell_types[side], attention->head_size);
    }
    infer__cpu_phase(cpu, infer__cpu_cache_task, cpu->batch->row_count);
    if (!cpu->simd) {
        infer__cpu_phase(cpu, infer__reference_attend_task, queries);
        return;
    }
    infer__cpu_cut_blocks(cpu);
    infer__cpu_phase(cpu, infer__cpu_attend_task, cpu->span_count * attention->kv_heads * cpu->part_count);
    if (cpu->part_count > 1) infer__cpu_phase(cpu, infer__cpu_merge_task, queries);
}
