/* How large a runner's buffers must be for any batch. */

typedef struct infer__vk_sizer {
    const infer__vk_runner *runner;
    uint64_t *sizes;
    uint64_t operand_bytes; /* of one value: no form that the tier uses takes more */
} infer__vk_sizer;

static void infer__vk_need(const infer__vk_sizer *sizer, uint32_t resource, uint64_t bytes) {
    sizer->sizes[resource] = INFER__MAX(sizer->sizes[resource], bytes);
}

/* Kernels may read whole tiles. */
static uint64_t infer__vk_with_spare_rows(uint64_t rows) {
    return INFER__ROUND_UP(rows, 32) + INFER__VK_MAX_TILE_TOKENS;
}

/* For a product of `rows` inputs. `is_direct`: they are floats or in the direct form already. */
static void infer__vk_size_operand(const infer__vk_sizer *sizer, uint64_t rows, uint64_t columns, int is_direct) {
    const infer_tier tier = sizer->runner->device->tier;
    if (is_direct && (tier == INFER_TIER_FRAGMENT || tier == INFER_TIER_FLOAT)) return;
    infer__vk_need(sizer, INFER__VK_PREPARED, rows * columns * (is_direct ? 2 : sizer->operand_bytes));
    infer__vk_need(sizer, INFER__VK_FACTORS, rows * sizeof(float));
}

static void infer__vk_size_product(const infer__vk_sizer *sizer, const infer__step *step) {
    const infer__vk_runner *runner = sizer->runner;
    const infer__vk_backend *backend = runner->backend;
    const infer__experts *experts = &step->experts;
    const uint32_t max_rows = runner->options.max_rows, is_routed = step->kind == INFER__STEP_EXPERTS;
    const uint64_t rows =
        infer__vk_with_spare_rows(is_routed ? infer__vk_place_count(runner->device, experts, max_rows) : max_rows);
    const uint64_t inputs = infer__vk_stride(infer__segment_inputs(step->segments));
    const uint64_t outputs = infer__vk_stride(infer__segment_outputs(step->segments));
    const int is_direct = !is_routed && !step->norm.kind && infer__vk_reads_whole_cells(backend->plan, step) &&
                          backend->slot_forms[step->input] == infer__vk_direct_form(runner->device);
    infer__vk_size_operand(sizer, rows, step->input_stride ? infer__vk_stack_size(step) * inputs : inputs, is_direct);

    const uint64_t hidden_rows = INFER__MAX(rows, (uint64_t)INFER__FEW_ROWS * experts->used);
    if (step->is_gated && !infer__segments_are_alike(step->segments, step->segments + 1)) {
        infer__vk_need(sizer, INFER__VK_GATE_SUMS, hidden_rows * outputs * sizeof(float));
    }
    if (!is_routed) return;
    infer__vk_size_operand(sizer, rows, outputs, 1);
    infer__vk_need(sizer, INFER__VK_CHOICES, (uint64_t)max_rows * experts->used * INFER__ROUTE_BYTES);
    infer__vk_need(sizer, INFER__VK_TILE_ROUTES, (rows / 16 + experts->count) * INFER__ROUTE_BYTES);
    infer__vk_need(sizer, INFER__VK_EXPERT_HIDDEN, hidden_rows * outputs * sizer->operand_bytes);
    infer__vk_need(sizer, INFER__VK_EXPERT_RESULTS,
                   rows * infer__vk_slot_stride(runner, step->output) * sizer->operand_bytes);
}

/* Leaves 0 for a buffer that the runner can do without, or makes later. */
static void infer__vk_size_buffers(const infer__vk_runner *runner, uint64_t sizes[INFER__VK_RESOURCE_COUNT]) {
    const infer__vk_backend *backend = runner->backend;
    const infer__plan *plan = backend->plan;
    const infer__vk_sizer sizer = {runner, sizes,
                                   infer__vk_direct_form(runner->device) == INFER__OPERAND_HALF ? 2u : 4u};
    const uint64_t rows = runner->options.max_rows, outputs = runner->options.max_outputs;
    const uint64_t residual = infer__vk_slot_stride(runner, INFER__SLOT_RESIDUAL);
    memset(sizes, 0, INFER__VK_RESOURCE_COUNT * sizeof *sizes);
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        const uint64_t value_bytes = backend->slot_forms[slot] == INFER__OPERAND_HALF ? 2 : 4;
        sizes[slot] = infer__vk_with_spare_rows(rows) * infer__vk_slot_stride(runner, slot) * value_bytes;
    }
    sizes[INFER__SLOT_RESULT] = sizes[INFER__VK_HOST_LOGITS] =
        infer__vk_result_bytes(runner, runner->options.max_outputs);
    sizes[INFER__VK_NORMED] = INFER__FEW_ROWS * residual * sizer.operand_bytes;
    sizes[INFER__VK_SQUARES] = INFER__FEW_ROWS * residual / INFER__STRIP_ROWS * sizeof(float);
    if (!plan->pooling) {
        sizes[INFER__VK_MAXIMA] = sizes[INFER__SLOT_RESULT] / INFER__STRIP_ROWS;
        sizes[INFER__VK_HOST_CANDIDATES] = outputs * (INFER__CANDIDATE_ROOM + 1) * sizeof(infer__candidate);
    }
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (infer__vk_multiplies(step)) infer__vk_size_product(&sizer, step);
        if (step->kind == INFER__STEP_SCAN) {
            infer__vk_need(&sizer, INFER__VK_SCANNED,
                           rows * infer__vk_slot_stride(runner, step->output) * sizeof(float));
        }
        if (step->kind != INFER__STEP_ATTENTION) continue;
        infer__vk_need(&sizer, INFER__VK_QUERIES,
                       rows * step->attention.heads * infer__vk_padded_head(&step->attention) * 2);
        if (runner->options.is_brief) continue;
        sizes[INFER__VK_PARTIALS] =
            INFER__MIN((uint64_t)INFER__VK_PARTIALS_BYTES, runner->device->adapter.limits.allocation_bytes);
    }
}
