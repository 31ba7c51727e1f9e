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
    if (cpu->step->norm.kind) infer__cpu_prepare_task(user, row, thread);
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
}

static void infer__cpu_expert_up_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t tiles = infer__matrix_tiles(step->segments), size = infer__segment_outputs(step->segments);
    const infer__cpu_span span = cpu->experts[index / tiles];
    const infer__cpu_tile tile =
        infer__cpu_unpack_tile(step->segments, step->is_gated, cpu->by_expert[span.first].expert, index % tiles,
                               infer__cpu_scratch(cpu, thread));
    for (size_t i = span.first; i < span.first + span.count; i++) {
        infer__cpu_activate_tile(cpu, &tile, infer__cpu_operand(cpu, cpu->by_expert[i].row),
                                 cpu->hidden + i * size + tile.first);
    }
}

/* One tile of the output from every expert in turn, so that sums have the same order in any batch. */
static void infer__cpu_expert_down_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const infer__segment *down = &step->experts.down;
    const uint32_t first = index * INFER__CPU_TILE;
    const uint32_t count = INFER__MIN(infer__segment_outputs(down) - first, (uint32_t)INFER__CPU_TILE);
    for (uint32_t row = 0; !step->adds && row < cpu->row_count; row++) {
        memset(infer__cpu_row(cpu, step->output, row) + first, 0, count * sizeof(float));
    }
    for (const infer__cpu_span *span = cpu->experts; span < cpu->experts + cpu->expert_count; span++) {
        const infer__cpu_tile tile =
            infer__cpu_unpack_tile(down, 0, cpu->by_expert[span->first].expert, index, infer__cpu_scratch(cpu, thread));
        for (size_t i = span->first; i < span->first + span->count; i++) {
            const infer__cpu_choice choice = cpu->by_expert[i];
            float sums[INFER__CPU_TILE];
            infer__cpu_multiply_tile(cpu, &tile, cpu->hidden + i * infer__segment_inputs(down), sums);
            infer__add_scaled(infer__cpu_row(cpu, step->output, choice.row) + first, sums, step->scale * choice.weight,
                              tile.count);
        }
    }
}

static void infer__cpu_experts(infer__cpu_runner *cpu) {
    const infer__step *step = cpu->step;
    infer__pool_run(cpu->pool, infer__cpu_route_task, cpu, cpu->row_count);
    infer__cpu_sort_choices(cpu);
    infer__pool_run(cpu->pool, infer__cpu_expert_up_task, cpu, cpu->expert_count * infer__matrix_tiles(step->segments));
    infer__pool_run(cpu->pool, infer__cpu_expert_down_task, cpu, infer__matrix_tiles(&step->experts.down));
}
