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

/* One channel of one row. Moves the state on by one position. */
static float infer__convolve_channel(const infer__step *step, const float *input, size_t channel, float *state) {
    const infer__convolution *convolution = &step->convolution;
    const size_t channels = convolution->channels;
    const float *weights = convolution->weights + channel;
    float x = input[convolution->input_at + channel];
    if (convolution->is_gated) x *= input[convolution->before_at + channel];
    float sum = (convolution->bias ? convolution->bias[channel] : 0) + weights[(convolution->taps - 1) * channels] * x;
    for (size_t tap = convolution->taps - 1; tap--;) {
        const float older = state[tap * channels];
        sum += weights[tap * channels] * older;
        state[tap * channels] = x;
        x = older;
    }
    return infer__activate(step, sum, convolution->is_gated ? input[convolution->after_at + channel] : 1);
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
        const float *input = infer__cpu_row(cpu, step->input, cpu->batch->order[at]);
        float *output = infer__cpu_row(cpu, step->output, cpu->batch->order[at]) + first;
        for (uint32_t i = 0; i < count; i++) output[i] = infer__convolve_channel(step, input, first + i, state + i);
    }
}

static void infer__cpu_convolve(infer__cpu_runner *cpu) {
    const uint32_t pieces = INFER__DIVIDE_UP(cpu->step->convolution.channels, INFER__CPU_CHANNELS);
    infer__pool_run(cpu->pool, infer__cpu_convolve_task, cpu, pieces * cpu->batch->sequence_count);
}

static float infer__softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

static float infer__inverse_length(const float *values, uint32_t count, float epsilon) {
    return (float)(1 / sqrt(infer__reference_dot(values, values, count) + epsilon));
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
    for (size_t i = 0; i < (size_t)value_size * key_size; i++) state[i] *= decay;
    if (scan->is_delta_rule) {
        const float key_scale = infer__inverse_length(key, key_size, step->epsilon);
        const float rate = infer__sigmoid(second[scan->b_at + head]) * key_scale;
        cpu->kernels->multiply(state, value_size, key, key_size, result);
        for (size_t i = 0; i < value_size; i++) result[i] = rate * (value[i] - result[i] * key_scale);
    } else {
        for (size_t i = 0; i < value_size; i++) result[i] = time * value[i];
    }
    for (size_t i = 0; i < value_size; i++) infer__add_scaled(state + i * key_size, key, result[i], key_size);

    cpu->kernels->multiply(state, value_size, query, key_size, result);
    if (scan->is_delta_rule) {
        const float scale = infer__inverse_length(query, key_size, step->epsilon) / sqrtf((float)key_size);
        for (size_t i = 0; i < value_size; i++) result[i] *= scale;
    } else {
        infer__add_scaled(result, value, scan->skip[head], value_size);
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
    const float *gates = infer__cpu_row(cpu, step->second, row) + step->scan.gate_at;
    float *values = infer__cpu_row(cpu, step->output, row);
    (void)thread;
    if (step->scan.is_delta_rule) infer__cpu_norm(step, values, width, values);
    for (uint32_t i = 0; i < width; i++) values[i] *= gates[i] * infer__sigmoid(gates[i]);
    if (!step->scan.is_delta_rule) infer__cpu_norm(step, values, width, values);
}

static void infer__cpu_scan(infer__cpu_runner *cpu) {
    infer__pool_run(cpu->pool, infer__cpu_scan_task, cpu, cpu->batch->sequence_count * cpu->step->scan.heads);
    infer__pool_run(cpu->pool, infer__cpu_gate_scan_task, cpu, cpu->row_count);
}
