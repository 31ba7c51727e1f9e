/* Experts. The batch's choices are sorted by expert, so that each expert's weights are unpacked once. */

/* The first of the greatest values, which is then struck out. */
static uint32_t infer__take_greatest(float *values, uint32_t count) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < count; i++) best = values[i] > values[best] ? i : best;
    values[best] = -INFINITY;
    return best;
}

static void infer__score_experts(const infer__experts *experts, const float *logits, float *scores) {
    float greatest = logits[0];
    double total = 0;
    for (uint32_t i = 0; i < experts->count; i++) greatest = fmaxf(greatest, logits[i]);
    for (uint32_t i = 0; i < experts->count; i++) {
        scores[i] = experts->uses_sigmoid ? infer__sigmoid(logits[i]) : expf(logits[i] - greatest);
        total += scores[i];
    }
    for (uint32_t i = 0; !experts->uses_sigmoid && i < experts->count; i++) scores[i] = (float)(scores[i] / total);
}

/* Strikes out the merits of the experts in all but the best groups. */
static void infer__choose_groups(const infer__experts *experts, float *merits, float *ranks) {
    const uint32_t size = experts->count / experts->groups;
    for (uint32_t group = 0; group < experts->groups; group++) {
        float first = -FLT_MAX, second = -FLT_MAX;
        for (uint32_t i = group * size; i < (group + 1) * size; i++) {
            second = fmaxf(second, fminf(first, merits[i]));
            first = fmaxf(first, merits[i]);
        }
        ranks[group] = experts->group_ranks == 2 ? first + second : first;
    }
    for (uint32_t i = 0; i < experts->used_groups; i++) infer__take_greatest(ranks, experts->groups);
    for (uint32_t i = 0; i < experts->count; i++) {
        if (ranks[i / size] > -INFINITY) merits[i] = -INFINITY;
    }
}

static void infer__cpu_route_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__experts *experts = &cpu->step->experts;
    infer__cpu_choice *choices = cpu->by_row + (size_t)row * experts->used;
    float *scores = infer__cpu_scratch(cpu, thread), *merits = scores + experts->count, total = 0;
    infer__cpu_prepare_task(user, row, thread);
    infer__score_experts(experts, infer__cpu_row(cpu, cpu->step->second, row), scores);
    for (uint32_t i = 0; i < experts->count; i++) {
        merits[i] = scores[i] + (experts->choice_bias ? experts->choice_bias[i] : 0);
    }
    if (experts->groups > 1) infer__choose_groups(experts, merits, merits + experts->count);
    for (uint32_t i = 0; i < experts->used; i++) {
        choices[i].expert = infer__take_greatest(merits, experts->count);
        choices[i].row = row;
        total += scores[choices[i].expert];
    }
    const float divisor = experts->normalises ? fmaxf(total, FLT_MIN) : 1;
    for (uint32_t i = 0; i < experts->used; i++) {
        choices[i].weight = scores[choices[i].expert] / divisor * experts->factors[choices[i].expert];
    }
}

static void infer__cpu_sort_choices(infer__cpu_runner *cpu) {
    const infer__experts *experts = &cpu->step->experts;
    const size_t choices = (size_t)cpu->row_count * experts->used;
    uint32_t next[INFER__MAX_EXPERTS], first = 0;
    memset(next, 0, experts->count * sizeof *next);
    for (size_t i = 0; i < choices; i++) next[cpu->by_row[i].expert]++;
    cpu->expert_count = 0;
    for (uint32_t expert = 0; expert < experts->count; expert++) {
        const infer__cpu_span span = {first, next[expert]};
        if (span.count) cpu->experts[cpu->expert_count++] = span;
        next[expert] = first;
        first += span.count;
    }
    for (size_t i = 0; i < choices; i++) cpu->by_expert[next[cpu->by_row[i].expert]++] = cpu->by_row[i];
    for (size_t i = 0; i < choices; i++) cpu->expert_rows[i] = cpu->by_expert[i].row;
}

static void infer__cpu_expert_up_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__segment *up = cpu->step->segments;
    const uint32_t tasks = infer__cpu_matrix_tasks(cpu, up, cpu->step->is_gated), size = infer__segment_outputs(up);
    const infer__cpu_span span = cpu->experts[index / tasks];
    infer__cpu_tiles tiles =
        infer__cpu_tiles_at(cpu, up, cpu->step->is_gated, cpu->by_expert[span.first].expert, index % tasks);
    infer__inputs inputs = infer__cpu_inputs(cpu, 0);
    inputs.chosen = cpu->expert_rows + span.first;
    inputs.count = span.count;
    const float *results = infer__cpu_activate_tiles(cpu, &tiles, &inputs, thread);
    for (size_t lot = 0; lot < tiles.lots; lot++, results += infer__sum_floats(span.count)) {
        for (size_t i = 0; i < span.count; i++) {
            memcpy(cpu->hidden + (span.first + i) * size + tiles.first[lot], results + i * INFER__TILE_ROWS,
                   tiles.counts[lot] * sizeof *results);
        }
    }
}

/* A range of `by_expert`, as inputs to the experts' last matrices. */
static infer__inputs infer__cpu_hidden(const infer__cpu_runner *cpu, uint32_t first, uint32_t count) {
    const infer__experts *experts = &cpu->step->experts;
    const size_t size = infer__segment_inputs(&experts->down), choices = (size_t)cpu->row_count * experts->used;
    infer__input_span *spans = infer__cpu_segment_spans(cpu->simd, &experts->down) ? cpu->rounded : NULL;
    const infer__inputs inputs = {cpu->hidden, size, spans, choices, NULL, count, first};
    return inputs;
}

static void infer__cpu_round_hidden_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const uint32_t used = cpu->step->experts.used;
    const infer__inputs inputs = infer__cpu_hidden(cpu, 0, 0);
    (void)thread;
    for (uint32_t i = 0; inputs.spans && i < used; i++)
        infer__round_input(&inputs, (size_t)index * used + i, inputs.stride);
}

/* Adds one expert's share to some tiles of the output. */
static void infer__cpu_add_expert(const infer__cpu_runner *cpu, infer__cpu_span span, uint32_t task, uint32_t thread) {
    const infer__step *step = cpu->step;
    const infer__cpu_choice *choices = cpu->by_expert + span.first;
    const infer__cpu_tiles tiles = infer__cpu_tiles_at(cpu, &step->experts.down, 0, choices[0].expert, task);
    const infer__inputs inputs = infer__cpu_hidden(cpu, span.first, span.count);
    const float *sums = infer__cpu_multiply_tiles(cpu, &tiles, &inputs, thread);
    for (size_t lot = 0; lot < tiles.lots; lot++, sums += infer__sum_floats(span.count)) {
        for (uint32_t row = 0; !step->adds && !span.first && row < cpu->row_count; row++)
            memset(infer__cpu_row(cpu, step->output, row) + tiles.first[lot], 0, tiles.counts[lot] * sizeof(float));
        for (size_t i = 0; i < span.count; i++) {
            float *output = infer__cpu_row(cpu, step->output, choices[i].row) + tiles.first[lot];
            cpu->math->combine(output, sums + i * INFER__TILE_ROWS, step->scale * choices[i].weight, NULL, output,
                               tiles.counts[lot]);
        }
    }
}

/* A task takes a run of tiles, since a core is slow to start reading in a new place. Many rows make short runs, which
 * keep the task short. */
static uint32_t infer__cpu_down_tasks(const infer__cpu_runner *cpu) {
    const uint32_t tiles = infer__cpu_matrix_tasks(cpu, &cpu->step->experts.down, 0);
    const uint32_t run = cpu->row_count > INFER__TILE_ROWS ? 4 : 16;
    return INFER__MIN(INFER__ROUND_UP(INFER__DIVIDE_UP(tiles, run), 2 * cpu->pool->thread_count), tiles);
}

/* From every expert in turn, so that sums have the same order in any batch. */
static void infer__cpu_expert_down_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const uint64_t tiles = infer__cpu_matrix_tasks(cpu, &cpu->step->experts.down, 0),
                   tasks = infer__cpu_down_tasks(cpu);
    for (uint32_t i = 0; i < cpu->expert_count; i++) {
        for (uint64_t tile = index * tiles / tasks; tile < (index + 1) * tiles / tasks; tile++)
            infer__cpu_add_expert(cpu, cpu->experts[i], (uint32_t)tile, thread);
    }
}

static void infer__cpu_experts(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    const infer__segment *up = step->segments, *down = &step->experts.down;
    if (!infer__cpu_phase(cpu, infer__cpu_route_task, cpu->row_count)) return;
    infer__cpu_sort_choices(cpu);
    infer__cpu_choose_tiles(cpu, cpu->expert_count * infer__segment_outputs(up));
    infer__cpu_phase(cpu, infer__cpu_expert_up_task,
                     cpu->expert_count * infer__cpu_matrix_tasks(cpu, up, step->is_gated));
    infer__cpu_phase(cpu, infer__cpu_round_hidden_task, cpu->row_count);
    infer__cpu_choose_tiles(cpu, infer__segment_outputs(down));
    infer__cpu_phase(cpu, infer__cpu_expert_down_task, infer__cpu_down_tasks(cpu));
}
