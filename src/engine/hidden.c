/* Hidden states in and out, for a plan that is a range of layers. A row's is its live slots, side by side. */

typedef uint64_t infer__slot_set;

/* Zeroed, but for the memory, outside a call that passes hidden states. */
typedef struct infer__hidden {
    infer__slot_set inputs, outputs;
    const float *in; /* these move on from batch to batch */
    float *out;
    const infer_row *rows; /* those of the call that are in the batch */
    uint32_t row_count;
    uint32_t *places; /* of each, in the batch */
    float *dense;     /* one slot, in the batch's order */
    size_t place_capacity, dense_capacity;
} infer__hidden;

static uint32_t infer__slots_width(const infer__plan *plan, infer__slot_set slots) {
    uint32_t width = 0;
    for (infer__slot slot = 0; slot < plan->slot_count; slot++) width += slots >> slot & 1 ? plan->widths[slot] : 0;
    return width;
}

static int infer__takes_hidden(const infer__plan *plan) {
    return plan->steps->kind != INFER__STEP_EMBED;
}

/* Gives the runner the batch's hidden states, or takes them from it. */
static int infer__move_hidden(infer__hidden *hidden, infer__heap *heap, const infer__plan *plan, infer__runner *runner,
                              uint32_t batch_rows, int to_runner, infer_error *err) {
    if (!hidden->row_count || !(to_runner ? hidden->in : hidden->out)) return 1;
    const infer__slot_set slots = to_runner ? hidden->inputs : hidden->outputs;
    const size_t stride = infer__slots_width(plan, slots);
    if (!INFER__RESERVE(heap, hidden->dense, hidden->dense_capacity, batch_rows * stride, "hidden states", err))
        return 0;
    size_t column = 0;
    for (infer__slot slot = 0; slots >> slot; slot++) {
        const size_t width = plan->widths[slot];
        if (!(slots >> slot & 1)) continue;
        if (!to_runner && !runner->read_slot(runner, slot, batch_rows, hidden->dense, err)) return 0;
        for (size_t i = 0; i < hidden->row_count; i++) {
            float *row = hidden->dense + hidden->places[i] * width;
            if (to_runner) memcpy(row, hidden->in + i * stride + column, width * sizeof *row);
            if (!to_runner) memcpy(hidden->out + i * stride + column, row, width * sizeof *row);
        }
        if (to_runner && !runner->write_slot(runner, slot, batch_rows, hidden->dense, err)) return 0;
        column += width;
    }
    if (to_runner) hidden->in += hidden->row_count * stride;
    if (!to_runner) hidden->out += hidden->row_count * stride;
    return 1;
}
