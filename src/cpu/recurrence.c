/* Convolutions and scans. A task takes one piece of one sequence's state through all of that sequence's rows. */

enum { INFER__CPU_CHANNELS = 256 }; /* that one task convolves */

/* Brings `count` floats of the step's old state to where the new state goes. */
static float *infer__cpu_resume_state(const infer__cpu_runner *cpu, uint32_t sequence, size_t at, size_t count) {
    const infer__batch *batch = cpu->batch;
    const infer__page_table *table = &batch->sequences[sequence];
    at += cpu->step->state_at;
    float *state = (float *)infer__cpu_page(table->new_state) + at;
    if (batch->rows[batch->order[cpu->sequences[sequence].first]].position == 0) {
        memset(state, 0, count * sizeof *state);
    } else if (table->old_state != table->new_state) {
        memcpy(state, (const float *)infer__cpu_page(table->old_state) + at, count * sizeof *state);
    }
    return state;
}

/* `count` channels of one row. Moves the state on by one position. */
static void infer__cpu_convolve_row(const infer__cpu_runner *cpu, uint32_t row, size_t first, size_t count,
                                    float *state) {
    const infer__step *step = cpu->step;
    const infer__convolution *convolution = &step->convolution;
    const size_t channels = convolution->channels, taps = convolution->taps;
    const float *input = infer__cpu_row(cpu, step->input, row) + first, *weights = convolution->weights + first;
    float *output = infer__cpu_row(cpu, step->output, row) + first, x[INFER__CPU_CHANNELS];
    cpu->math->combine(x, input + convolution->input_at, 1,
                       convolution->is_gated ? input + convolution->before_at : NULL, NULL, count);
    cpu->math->combine(output, x, 1, weights + (taps - 1) * channels,
                       convolution->bias ? convolution->bias + first : NULL, count);
    for (size_t tap = 0; tap + 1 < taps; tap++, state += channels) {
        cpu->math->combine(output, state, 1, weights + tap * channels, output, count);
        memcpy(state, tap + 2 < taps ? state + channels : x, count * sizeof *state);
    }
    cpu->math->activate(step->activation, step->limit, output,
                        convolution->is_gated ? input + convolution->after_at : NULL, count);
}

static void infer__cpu_convolve_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t channels = step->convolution.channels, sequence = index % cpu->batch->sequence_count;
    const uint32_t first = index / cpu->batch->sequence_count * INFER__CPU_CHANNELS;
    const uint32_t count = INFER__MIN(channels - first, (uint32_t)INFER__CPU_CHANNELS);
    const infer__cpu_span span = cpu->sequences[sequence];
    float *state = NULL;
    (void)thread;
    for (size_t tap = step->convolution.taps - 1; span.count && tap--;) {
        state = infer__cpu_resume_state(cpu, sequence, tap * channels + first, count);
    }
    for (uint32_t at = span.first; state && at < span.first + span.count; at++) {
        infer__cpu_convolve_row(cpu, cpu->batch->order[at], first, count, state);
    }
}

static void infer__cpu_convolve(infer__cpu_runner *cpu) {
    const uint32_t pieces = INFER__DIVIDE_UP(cpu->step->convolution.channels, INFER__CPU_CHANNELS);
    infer__cpu_phase(cpu, infer__cpu_convolve_task, pieces * cpu->batch->sequence_count);
}

static float infer__softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

static float infer__cpu_inverse_length(const infer__cpu_runner *cpu, const float *values, uint32_t count) {
    return 1 / sqrtf(cpu->math->dot(values, values, count) + cpu->step->epsilon);
}

/* result = state * vector */
static void infer__cpu_read_state(const infer__cpu_runner *cpu, const float *state, const float *vector,
                                  float *result) {
    const size_t width = cpu->step->scan.key_size, height = cpu->step->scan.value_size;
    if (cpu->simd && width % 8 == 0 && height % 4 == 0) {
        infer__dot_short_rows(cpu->math, infer__float_rows(state, width, height, width), &vector, 1, result, 0);
        return;
    }
    for (size_t i = 0; i < height; i++) result[i] = cpu->math->dot(state + i * width, vector, width);
}

/* One head of one row, up to its gate and norm. */
static void infer__cpu_scan_row(const infer__cpu_runner *cpu, uint32_t row, uint32_t head, float *state) {
    const infer__step *step = cpu->step;
    const infer__scan *scan = &step->scan;
    const uint32_t key_size = scan->key_size, value_size = scan->value_size;
    const size_t key_at = (size_t)(head / scan->key_head_run % scan->key_heads) * key_size;
    const float *input = infer__cpu_row(cpu, step->input, row), *second = infer__cpu_row(cpu, step->second, row);
    const float *query = input + scan->query_at + key_at, *key = input + scan->key_at + key_at;
    const float *value = input + scan->value_at + (size_t)head * value_size;
    float *result = infer__cpu_row(cpu, step->output, row) + (size_t)head * value_size;

    const float time = infer__softplus(second[scan->a_at + head] + scan->time_bias[head]);
    const float decay = expf(time * scan->decay[head]);
    if (scan->is_delta_rule) {
        const float key_scale = infer__cpu_inverse_length(cpu, key, key_size);
        const float rate = infer__sigmoid(second[scan->b_at + head]) * key_scale;
        infer__cpu_read_state(cpu, state, key, result);
        cpu->math->combine(result, result, -decay * key_scale, NULL, value, value_size);
        cpu->math->combine(result, result, rate, NULL, NULL, value_size);
    } else {
        cpu->math->combine(result, value, time, NULL, NULL, value_size);
    }
    cpu->math->add_outer(state, decay, result, value_size, key, key_size);

    infer__cpu_read_state(cpu, state, query, result);
    if (scan->is_delta_rule) {
        const float scale = infer__cpu_inverse_length(cpu, query, key_size) / sqrtf((float)key_size);
        cpu->math->combine(result, result, scale, NULL, NULL, value_size);
    } else {
        cpu->math->combine(result, value, scan->skip[head], NULL, result, value_size);
    }
}

static void infer__cpu_scan_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__scan *scan = &cpu->step->scan;
    const uint32_t sequence = index / scan->heads, head = index % scan->heads;
    const size_t size = (size_t)scan->value_size * scan->key_size;
    const infer__cpu_span span = cpu->sequences[sequence];
    (void)thread;
    if (!span.count) return;
    float *state = infer__cpu_resume_state(cpu, sequence, head * size, size);
    for (uint32_t i = 0; i < span.count; i++) infer__cpu_scan_row(cpu, cpu->batch->order[span.first + i], head, state);
}

static void infer__cpu_gate_scan_task(void *user, uint32_t row, uint32_t thread) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)user;
    const infer__step *step = cpu->step;
    const uint32_t width = cpu->plan->widths[step->output];
    float *gates = infer__cpu_scratch(cpu, thread), *values = infer__cpu_row(cpu, step->output, row);
    memcpy(gates, infer__cpu_row(cpu, step->second, row) + step->scan.gate_at, width * sizeof *gates);
    if (step->scan.is_delta_rule) infer__cpu_norm(cpu, values, width, values);
    cpu->math->activate(INFER__ACTIVATION_SILU, 0, gates, values, width);
    memcpy(values, gates, width * sizeof *gates);
    if (!step->scan.is_delta_rule) infer__cpu_norm(cpu, values, width, values);
}

static void infer__cpu_scan(infer__cpu_runner *cpu) {
    infer__cpu_phase(cpu, infer__cpu_scan_task, cpu->batch->sequence_count * cpu->step->scan.heads);
    infer__cpu_phase(cpu, infer__cpu_gate_scan_task, cpu->row_count);
}
