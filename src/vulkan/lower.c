/* Turns the steps of a plan into dispatches for one shape of batch. */

/* Returns its arguments, which still lack both addresses. */
static struct infer__copy_arguments *infer__vk_add_copy(const infer__vk_lowering *lowering, uint64_t bytes) {
    infer__vk_dispatch *dispatch =
        infer__vk_add_dispatch(lowering, infer__kernel_copy, INFER__VK_COPY_THREADS, infer__vk_copy_groups(bytes));
    infer__vk_set_copy(dispatch, 0, 0, bytes);
    return &dispatch->arguments.copy;
}

/* An import counts as writing the host's copy too, so that it is not taken for a part of the step's own product. */
static void infer__vk_lower_cut(const infer__vk_lowering *lowering, uint64_t slots, uint32_t rows, int to_host) {
    const infer__vk_runner *runner = lowering->runner;
    uint64_t offset = 0;
    for (infer__slot slot = 0; slots >> slot; slot++) {
        const uint64_t bytes = infer__vk_slots_bytes(lowering->plan, slots & (uint64_t)1 << slot, rows);
        if (!bytes) continue;
        struct infer__copy_arguments *arguments = infer__vk_add_copy(lowering, bytes);
        const uint64_t on_host = infer__vk_writes(lowering, INFER__VK_HOST_COPY) + offset;
        arguments->from = to_host ? infer__vk_reads(lowering, slot) : on_host;
        arguments->to = to_host ? on_host : infer__vk_writes(lowering, slot);
        runner->dispatches[runner->dispatch_count - 1].beside_previous = !to_host && offset;
        offset += bytes;
    }
}

static void infer__vk_lower_outputs(const infer__vk_lowering *lowering) {
    const infer__vk_shape *shape = lowering->shape;
    if (!shape->top_k) {
        struct infer__copy_arguments *arguments =
            infer__vk_add_copy(lowering, infer__vk_result_bytes(lowering->runner, shape->outputs));
        arguments->from = infer__vk_reads(lowering, INFER__SLOT_RESULT);
        arguments->to = infer__vk_writes(lowering, INFER__VK_HOST_LOGITS);
        return;
    }
    const uint32_t threads = infer__vk_threads_up_to(lowering->device, 256);
    struct infer__select_arguments *arguments =
        &infer__vk_add_dispatch(lowering, infer__kernel_select, threads, shape->outputs)->arguments.select;
    arguments->top_k = shape->top_k;
    arguments->logits = infer__vk_reads(lowering, INFER__SLOT_RESULT);
    arguments->maxima = infer__vk_reads(lowering, INFER__VK_MAXIMA);
    arguments->candidates = infer__vk_writes(lowering, INFER__VK_HOST_CANDIDATES);
    arguments->vocabulary = lowering->plan->widths[INFER__SLOT_RESULT];
    arguments->stride = infer__vk_slot_stride(lowering->runner, INFER__SLOT_RESULT);
}

/* No shape needs more: a step has two for each matrix and six others at most. A slot that crosses a cut has a
 * step that never runs. */
static size_t infer__vk_most_dispatches(const infer__vk_backend *backend) {
    size_t count = 1;
    for (uint32_t i = 0; i < backend->plan->step_count; i++) count += 6 + 2 * backend->weights.steps[i].matrix_count;
    return count;
}

static void infer__vk_lower_step(infer__vk_lowering *lowering) {
    switch (lowering->step->kind) {
    case INFER__STEP_EMBED:
        infer__vk_lower_embedding(lowering);
        break;
    case INFER__STEP_PRODUCT:
        infer__vk_lower_product(lowering);
        infer__vk_prefetch_next_product(lowering);
        break;
    case INFER__STEP_NORM:
        infer__vk_lower_norm(lowering, lowering->step->input, 0);
        break;
    case INFER__STEP_ATTENTION:
        infer__vk_prefetch_for_attention(lowering);
        infer__vk_lower_attention(lowering);
        infer__vk_prefetch_weights(lowering);
        break;
    case INFER__STEP_EXPERTS:
        infer__vk_lower_experts(lowering);
        break;
    case INFER__STEP_CONVOLVE:
        infer__vk_lower_convolution(lowering);
        break;
    case INFER__STEP_SCAN:
        infer__vk_lower_scan(lowering);
        break;
    case INFER__STEP_MEAN:
        infer__vk_lower_mean(lowering);
        break;
    }
}

/* Fills the runner's dispatches. */
static void infer__vk_lower(infer__vk_runner *runner, const infer__vk_shape *shape) {
    infer__vk_lowering lowering;
    INFER__ZERO(lowering);
    lowering.runner = runner;
    lowering.device = runner->device;
    lowering.weights = &runner->backend->weights;
    lowering.plan = runner->backend->plan;
    lowering.shape = shape;
    lowering.table = infer__vk_lay_out_table(shape);
    runner->dispatch_count = 0;
    lowering.step = &lowering.plan->steps[shape->first_step];
    infer__vk_lower_cut(&lowering, shape->cut.imports, shape->cut.rows_in, 0);
    for (uint32_t i = shape->first_step; i < shape->end_step; i++) {
        lowering.step = &lowering.plan->steps[i];
        lowering.placed = &lowering.weights->steps[i];
        lowering.rows = infer__vk_step_rows(lowering.step, shape);
        lowering.fed.rows = 0;
        if (lowering.rows) infer__vk_lower_step(&lowering);
        if (lowering.fed.rows || lowering.ready.slot == lowering.step->output) lowering.ready = lowering.fed;
    }
    infer__vk_lower_cut(&lowering, shape->cut.exports, shape->cut.rows_out, 1);
    if (shape->end_step == lowering.plan->step_count && shape->outputs) infer__vk_lower_outputs(&lowering);
}
