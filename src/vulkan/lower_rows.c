/* The dispatches of shaders/rows.comp: norms, means, and the making of products' operands. */

/* For `runs` of `width` columns in each row of a resource. */
static infer__vk_dispatch *infer__vk_add_rows_kernel(const infer__vk_lowering *lowering, uint32_t rows, uint32_t runs,
                                                     uint32_t width, uint32_t source, uint32_t stride) {
    const uint32_t threads = INFER__MAX(infer__vk_power_of_two_from(INFER__MIN(width / 8, 256u)), 32);
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(
        lowering, infer__kernel_rows, infer__vk_threads_up_to(lowering->device, threads), rows * runs);
    dispatch->variant.constants[INFER__K_WIDTH] = width;
    dispatch->variant.constants[INFER__K_STACK] = runs;
    dispatch->variant.constants[INFER__K_USED] = 1;
    infer__vk_set_float(dispatch, INFER__K_EPSILON, lowering->step->epsilon);
    dispatch->arguments.rows.values = infer__vk_reads(lowering, source);
    dispatch->arguments.rows.values_stride = stride;
    dispatch->arguments.rows.run_stride = width;
    return dispatch;
}

static uint32_t infer__vk_norm_flags(const infer__norm *norm) {
    return (norm->kind ? INFER__ROW_NORM : 0) | (norm->kind == INFER__NORM_LAYER ? INFER__ROW_CENTRE : 0) |
           (norm->bias ? INFER__ROW_BIAS : 0);
}

/* Has the dispatch make an operand. `reader` is the product whose norm applies, or NULL. */
static infer__vk_input infer__vk_make_operand(infer__vk_lowering *lowering, infer__vk_dispatch *dispatch,
                                              const infer__step *reader, uint32_t form) {
    infer__vk_input input = {INFER__VK_PREPARED, INFER__VK_FACTORS, form, INFER__FACTOR_PER_ROW, 1, 0, 0, 0};
    dispatch->variant.constants[INFER__K_OUTPUT_FORM] = form;
    dispatch->arguments.rows.operand = infer__vk_writes(lowering, INFER__VK_PREPARED);
    dispatch->arguments.rows.factors = infer__vk_writes(lowering, INFER__VK_FACTORS);
    if (lowering->ready.operand == INFER__VK_PREPARED) lowering->ready.rows = 0;
    if (!reader) return input;
    const infer__vk_step *placed = &lowering->weights->steps[reader - lowering->plan->steps];
    dispatch->variant.constants[INFER__K_FLAGS] |= infer__vk_norm_flags(&reader->norm) << INFER__ROW_NEXT_SHIFT;
    dispatch->arguments.rows.next_norm = input.norm = placed->norm;
    input.gain = placed->norm_gain;
    input.rows = dispatch->groups;
    input.slot = reader->input;
    return input;
}

static int infer__vk_reads_directly(const infer__vk_lowering *lowering, const infer__step *step, uint32_t form) {
    return !step->norm.kind && form == lowering->runner->backend->slot_forms[step->input] &&
           infer__vk_reads_whole_cells(lowering->plan, step);
}

/* The input of the step in hand, which is made only if no earlier step left it. */
static infer__vk_input infer__vk_lower_input(infer__vk_lowering *lowering, uint32_t form) {
    const infer__step *step = lowering->step;
    const infer__vk_input *ready = &lowering->ready;
    if (infer__vk_reads_directly(lowering, step, form)) return infer__vk_direct_input(step->input, form);
    if (!step->input_stride && ready->rows >= lowering->rows && ready->slot == step->input && ready->form == form &&
        ready->norm == lowering->placed->norm) {
        return *ready;
    }
    infer__vk_dispatch *dispatch = infer__vk_add_rows_kernel(
        lowering, lowering->rows, step->input_stride ? lowering->placed->stack_size : 1,
        infer__segment_inputs(step->segments), step->input, infer__vk_slot_stride(lowering->runner, step->input));
    if (!step->input_stride) return lowering->ready = infer__vk_make_operand(lowering, dispatch, step, form);
    dispatch->arguments.rows.values_at = step->input_at;
    dispatch->arguments.rows.run_stride = step->input_stride;
    return infer__vk_make_operand(lowering, dispatch, NULL, form);
}

/* Has the dispatch store the step's result, and make the next product's operand if it has whole rows in hand. */
static void infer__vk_make_result(infer__vk_lowering *lowering, infer__vk_dispatch *dispatch, uint32_t flags) {
    const infer__step *step = lowering->step, *next = infer__vk_next_product(lowering);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_FLAGS] = flags | (step->adds ? INFER__ROW_ADD : 0);
    constants[INFER__K_RESULT_FORM] = lowering->runner->backend->slot_forms[step->output];
    dispatch->arguments.rows.result = infer__vk_writes(lowering, step->output);
    dispatch->arguments.rows.result_stride = infer__vk_slot_stride(lowering->runner, step->output);
    dispatch->arguments.rows.scale = step->scale;
    if (!next || constants[INFER__K_STACK] > 1 || next->epsilon != step->epsilon) return;
    const infer__vk_step *placed = lowering->placed + 1;
    const uint32_t form = infer__vk_operand_form(
        infer__vk_kernel_for(lowering, placed, 0, placed->matrix_count, infer__vk_step_rows(next, lowering->shape)));
    if (!infer__vk_reads_directly(lowering, next, form))
        lowering->fed = infer__vk_make_operand(lowering, dispatch, next, form);
}

/* The step's norm of a resource as wide as its output. */
static infer__vk_dispatch *infer__vk_lower_norm(infer__vk_lowering *lowering, uint32_t source, uint32_t flags) {
    const infer__step *step = lowering->step;
    const uint32_t width = lowering->plan->widths[step->output], size = step->norm.kind ? step->norm.size : width;
    infer__vk_dispatch *dispatch =
        infer__vk_add_rows_kernel(lowering, lowering->rows, width / size, size, source, infer__vk_stride(width));
    dispatch->arguments.rows.norm = lowering->placed->norm;
    infer__vk_make_result(lowering, dispatch, flags | infer__vk_norm_flags(&step->norm));
    return dispatch;
}

static void infer__vk_lower_mean(infer__vk_lowering *lowering) {
    struct infer__rows_arguments *arguments =
        &infer__vk_lower_norm(lowering, lowering->step->input, INFER__ROW_MEAN)->arguments.rows;
    arguments->batch = infer__vk_reads(lowering, INFER__VK_BATCH);
    arguments->runs_at = lowering->table.runs_at;
    arguments->order_at = lowering->table.order_at;
}
