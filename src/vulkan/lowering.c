/* What turning any step into dispatches needs. A dispatch gets a buffer's address only by saying that it reads or
 * writes it, and barriers follow from that. */

/* A product's input, in the form that its kernel reads. */
typedef struct infer__vk_input {
    uint32_t operand, factors; /* resources */
    uint32_t form, factor_kind;
    float gain;
    /* What it was made from. No rows: nothing. */
    uint32_t rows;
    infer__slot slot;
    uint64_t norm;
} infer__vk_input;

typedef struct infer__vk_lowering {
    infer__vk_runner *runner;
    const infer__vk_device *device;
    const infer__vk_weights *weights;
    const infer__plan *plan;
    const infer__vk_shape *shape;
    infer__vk_table_layout table;
    /* The step in hand. */
    const infer__step *step;
    const infer__vk_step *placed;
    uint32_t rows;
    infer__vk_input ready; /* left by earlier steps, and still true */
    infer__vk_input fed;   /* left by this one, from its result */
} infer__vk_lowering;

static infer__vk_dispatch *infer__vk_add_dispatch(const infer__vk_lowering *lowering, infer__vk_kernel kernel,
                                                  uint32_t threads, uint32_t groups) {
    infer__vk_runner *runner = lowering->runner;
    infer__vk_dispatch *dispatch = &runner->dispatches[runner->dispatch_count++];
    infer__vk_init_dispatch(dispatch, kernel, threads, groups);
    dispatch->variant.constants[INFER__K_LEFT_BY_ROWS] = runner->device->left_by_rows;
    dispatch->step = (uint32_t)(lowering->step - lowering->plan->steps);
    return dispatch;
}

/* These two speak for the dispatch added last. */
static uint64_t infer__vk_reads(const infer__vk_lowering *lowering, uint32_t resource) {
    const infer__vk_runner *runner = lowering->runner;
    runner->dispatches[runner->dispatch_count - 1].reads |= (uint64_t)1 << resource;
    return runner->buffers[resource].address;
}

static uint64_t infer__vk_writes(const infer__vk_lowering *lowering, uint32_t resource) {
    const infer__vk_runner *runner = lowering->runner;
    runner->dispatches[runner->dispatch_count - 1].writes |= (uint64_t)1 << resource;
    return runner->buffers[resource].address;
}

static uint32_t infer__vk_threads_up_to(const infer__vk_device *device, uint32_t wanted) {
    while (wanted > device->adapter.limits.invocations) wanted /= 2;
    return wanted;
}

static uint32_t infer__vk_step_rows(const infer__step *step, const infer__vk_shape *shape) {
    return step->outputs_only ? shape->outputs : shape->rows;
}

/* The next step, if it is a product of the whole of this one's result. */
static const infer__step *infer__vk_next_product(const infer__vk_lowering *lowering) {
    const infer__step *next = lowering->step + 1;
    if (next == lowering->plan->steps + lowering->shape->end_step) return NULL;
    const int follows =
        next->kind == INFER__STEP_PRODUCT && next->input == lowering->step->output && !next->input_stride;
    return follows && infer__vk_step_rows(next, lowering->shape) ? next : NULL;
}

/* For the step's matrices from `first` up to `end`. */
static infer__vk_kernel infer__vk_kernel_for(const infer__vk_lowering *lowering, const infer__vk_step *placed,
                                             uint32_t first, uint32_t end, uint32_t rows) {
    int all_quantised = 1;
    for (uint32_t i = first; i < end; i++) {
        all_quantised &= infer__vk_is_quantised(infer__vk_step_matrix(lowering->weights, placed, i)->layout);
    }
    return infer__vk_product_kernel(lowering->device->tier, rows, all_quantised);
}

static uint32_t infer__vk_operand_form(infer__vk_kernel kernel) {
    if (kernel == infer__kernel_product_integer) return INFER__OPERAND_BYTES;
    const int takes_floats = kernel == infer__kernel_product_vector || kernel == infer__kernel_product_float;
    return takes_floats ? INFER__OPERAND_FLOAT : INFER__OPERAND_HALF;
}

/* What a step wrote with store_quad. */
static infer__vk_input infer__vk_direct_input(uint32_t resource, uint32_t form) {
    infer__vk_input input;
    INFER__ZERO(input);
    input.operand = resource;
    input.form = form;
    input.gain = form == INFER__OPERAND_HALF ? INFER__HALF_HEADROOM : 1;
    return input;
}
