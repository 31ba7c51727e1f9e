/* The dispatches of the steps that keep a state: convolutions and scans. */

static infer__vk_dispatch *infer__vk_add_recurrence(const infer__vk_lowering *lowering, infer__vk_kernel kernel,
                                                    uint32_t threads, uint32_t groups, uint32_t result) {
    const infer__step *step = lowering->step;
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(lowering, kernel, threads, groups);
    struct infer__recurrence_arguments *arguments = &dispatch->arguments.recurrence;
    arguments->state_at = step->state_at;
    arguments->batch = infer__vk_reads(lowering, INFER__VK_BATCH);
    arguments->values = infer__vk_reads(lowering, step->input);
    arguments->tables = lowering->placed->tables;
    arguments->result = infer__vk_writes(lowering, result);
    arguments->runs_at = lowering->table.runs_at;
    arguments->order_at = lowering->table.order_at;
    arguments->tiles_at = lowering->table.tiles_at[INFER__VK_CONVOLUTIONS];
    arguments->values_stride = infer__vk_slot_stride(lowering->runner, step->input);
    arguments->result_stride = infer__vk_slot_stride(lowering->runner, step->output);
    arguments->is_decoding = (uint32_t)infer__vk_is_decoding(lowering->shape);
    infer__vk_writes(lowering, INFER__VK_CACHE);
    return dispatch;
}

static void infer__vk_lower_convolution(const infer__vk_lowering *lowering) {
    const infer__step *step = lowering->step;
    const infer__convolution *convolution = &step->convolution;
    const uint32_t threads = 64, tiles = lowering->shape->divisions[INFER__VK_CONVOLUTIONS].tiles;
    infer__vk_dispatch *dispatch =
        infer__vk_add_recurrence(lowering, infer__kernel_convolve, threads,
                                 tiles * INFER__DIVIDE_UP(convolution->channels / 4, threads), step->output);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_OUTPUT_FORM] = lowering->runner->backend->slot_forms[step->output];
    constants[INFER__K_FLAGS] = convolution->is_gated != 0;
    constants[INFER__K_ACTIVATION] = step->activation;
    constants[INFER__K_WIDTH] = convolution->channels;
    constants[INFER__K_TAPS] = convolution->taps;
    constants[INFER__K_CHUNK] = infer__vk_is_decoding(lowering->shape) ? 1 : INFER__CONVOLVED_ROWS;
    const uint32_t columns[3] = {convolution->input_at, convolution->before_at, convolution->after_at};
    memcpy(dispatch->arguments.recurrence.values_at, columns, sizeof columns);
}

/* Of shaders/scan.comp, whose workgroups take `quads` of a head's values. */
static uint32_t infer__vk_scan_bytes(const infer__scan *scan, uint32_t quads, uint32_t chunk) {
    const uint32_t sums = 2 * quads * chunk + INFER__DIVIDE_UP(chunk * (chunk + 2), 4);
    return 16 * (2 * chunk * (scan->key_size / 2 + quads + 1) + sums * (scan->key_size / 8 + 2));
}

static void infer__vk_lower_scan(infer__vk_lowering *lowering) {
    const infer__step *step = lowering->step;
    const infer__scan *scan = &step->scan;
    const uint32_t parts = scan->key_size / 8, second_stride = infer__vk_slot_stride(lowering->runner, step->second);
    uint32_t quads = INFER__MIN(INFER__MIN(128 / parts, scan->value_size / 4), 16u);
    uint32_t chunk = infer__vk_is_decoding(lowering->shape) ? 1 : 4;
    while (!infer__vk_fits(lowering->device, parts * quads, infer__vk_scan_bytes(scan, quads, chunk))) {
        *(chunk > 2 ? &chunk : &quads) /= 2;
    }
    const uint32_t groups = lowering->shape->runs * scan->heads * INFER__DIVIDE_UP(scan->value_size / 4, quads);
    infer__vk_dispatch *dispatch =
        infer__vk_add_recurrence(lowering, infer__kernel_scan, parts * quads, groups, INFER__VK_SCANNED);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_FLAGS] = scan->is_delta_rule != 0;
    constants[INFER__K_KEY_SIZE] = scan->key_size;
    constants[INFER__K_VALUE_SIZE] = scan->value_size;
    constants[INFER__K_CHUNK] = chunk;
    infer__vk_set_float(dispatch, INFER__K_EPSILON, step->epsilon);
    dispatch->operations = 6.0 * lowering->rows * scan->heads * scan->key_size * scan->value_size;
    struct infer__recurrence_arguments *arguments = &dispatch->arguments.recurrence;
    const uint32_t columns[3] = {scan->query_at, scan->key_at, scan->value_at};
    memcpy(arguments->values_at, columns, sizeof columns);
    arguments->second = infer__vk_reads(lowering, step->second);
    arguments->second_stride = second_stride;
    arguments->a_at = scan->a_at;
    arguments->b_at = scan->b_at;
    arguments->heads = scan->heads;
    arguments->key_heads = scan->key_heads;
    arguments->key_head_run = scan->key_head_run;

    dispatch = infer__vk_lower_norm(lowering, INFER__VK_SCANNED,
                                    scan->is_delta_rule ? INFER__ROW_GATE_AFTER : INFER__ROW_GATE_BEFORE);
    dispatch->arguments.rows.gates = infer__vk_reads(lowering, step->second) + scan->gate_at * sizeof(float);
    dispatch->arguments.rows.gates_stride = second_stride;
}
