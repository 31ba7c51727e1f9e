/* The public matrix product: a plan with one step for each matrix of a stack, all from one slot to another. */

enum {
    INFER__MATRIX_INPUT = INFER__SLOT_RESULT + 1,
    INFER__MATRIX_OUTPUT = INFER__SLOT_RESIDUAL,
    INFER__MATRIX_BATCH = 512, /* vectors at once */
    INFER__MATRIX_MOST_SIDE = 1 << 22,
    INFER__MATRIX_MOST_STACKED = 4096
};

struct infer_matrix {
    infer__heap heap;
    infer__plan plan;
    infer_tensor *tensors; /* one for each step */
    double *step_seconds;
    infer__backend *backend;
    infer__runner *runner; /* made for the largest batch so far */
    uint32_t runner_rows;
    infer__row rows[INFER__MATRIX_BATCH];
    uint32_t order[INFER__MATRIX_BATCH];
};

/* Copies the tensor's description with every dimension set, and with the size of one matrix. */
static int infer__matrix_describe(const infer_tensor *given, infer_tensor *tensor, infer_error *err) {
    if (!given || !given->data || given->dimension_count < 2 || given->dimension_count > 3) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a matrix needs data, and two or three dimensions");
    }
    *tensor = *given;
    tensor->name = "matrix";
    for (uint32_t i = tensor->dimension_count; i < INFER__COUNT(tensor->dimensions); i++) tensor->dimensions[i] = 1;
    if (!infer__measure_tensor(tensor, &tensor->size, INFER_ERROR_ARGUMENT, err)) return 0;
    if (!infer__type_info(tensor->type)->dequantize) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "type %s is not supported", infer_type_name(tensor->type));
    }
    if (INFER__MAX(tensor->dimensions[0], tensor->dimensions[1]) > INFER__MATRIX_MOST_SIDE ||
        tensor->dimensions[2] > INFER__MATRIX_MOST_STACKED) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a matrix may have %d rows and columns, and a stack %d matrices",
                           INFER__MATRIX_MOST_SIDE, INFER__MATRIX_MOST_STACKED);
    }
    tensor->size /= tensor->dimensions[2];
    return 1;
}

static int infer__matrix_plan(infer_matrix *matrix, const infer_tensor *stack, infer_error *err) {
    infer__plan *plan = &matrix->plan;
    plan->step_count = (uint32_t)stack->dimensions[2];
    plan->slot_count = INFER__MATRIX_INPUT + 1;
    plan->widths[INFER__MATRIX_INPUT] = (uint32_t)stack->dimensions[0];
    plan->widths[INFER__MATRIX_OUTPUT] = plan->widths[INFER__SLOT_RESULT] = (uint32_t)stack->dimensions[1];
    plan->steps = INFER__NEW(&matrix->heap, infer__step, plan->step_count, "the steps", err);
    if (plan->steps) matrix->tensors = INFER__NEW(&matrix->heap, infer_tensor, plan->step_count, "the steps", err);
    if (matrix->tensors) matrix->step_seconds = INFER__NEW(&matrix->heap, double, plan->step_count, "the steps", err);
    if (!plan->steps || !matrix->tensors || !matrix->step_seconds) return 0;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        infer_tensor *tensor = &matrix->tensors[i];
        *tensor = *stack;
        tensor->dimension_count = 2;
        tensor->dimensions[2] = 1;
        tensor->data = (const char *)stack->data + i * stack->size;
        infer__step *step = &plan->steps[i];
        step->kind = INFER__STEP_PRODUCT;
        step->name = "product";
        step->input = INFER__MATRIX_INPUT;
        step->output = INFER__MATRIX_OUTPUT;
        step->scale = 1;
        step->segments[0].weights = tensor;
        step->segment_count = 1;
    }
    for (uint32_t i = 0; i < INFER__MATRIX_BATCH; i++) matrix->rows[i].position = matrix->order[i] = i;
    return 1;
}

INFER_API infer_matrix *infer_matrix_new(const infer_tensor *tensor, const infer_options *options, infer_error *err) {
    infer__clear_error(err);
    infer_tensor stack;
    if (!infer__matrix_describe(tensor, &stack, err)) return NULL;
    const infer_options complete = infer__complete_options(options);
    infer_matrix *matrix = (infer_matrix *)infer__handle_new(&complete.host, sizeof *matrix, "matrix", err);
    if (matrix && infer__matrix_plan(matrix, &stack, err)) {
        matrix->backend = infer__place_whole(&matrix->heap, &matrix->plan, complete, err);
        if (matrix->backend) return matrix;
    }
    infer_matrix_free(matrix);
    return NULL;
}

INFER_API void infer_matrix_free(infer_matrix *matrix) {
    if (!matrix) return;
    if (matrix->runner) matrix->runner->destroy(matrix->runner);
    if (matrix->backend) matrix->backend->destroy(matrix->backend);
    infer__release(&matrix->heap, matrix->step_seconds);
    infer__release(&matrix->heap, matrix->tensors);
    infer__release(&matrix->heap, matrix->plan.steps);
    infer__handle_free(matrix);
}

static int infer__matrix_reserve(infer_matrix *matrix, uint32_t rows, infer_error *err) {
    if (matrix->runner && rows <= matrix->runner_rows) return 1;
    if (matrix->runner) matrix->runner->destroy(matrix->runner);
    infer__runner_options options;
    INFER__ZERO(options);
    options.max_rows = matrix->runner_rows = rows;
    options.max_outputs = 1;
    matrix->runner = matrix->backend->new_runner(matrix->backend, &matrix->heap, &options, err);
    return matrix->runner != NULL;
}

/* Stores the last matrix's results in `outputs` or, if that is NULL, times the steps. */
static int infer__matrix_run(infer_matrix *matrix, uint32_t first, uint32_t count, const float *inputs,
                             size_t vector_count, float *outputs, infer_error *err) {
    if (!matrix || !inputs) return infer__fail(err, INFER_ERROR_ARGUMENT, "the matrix or its input is NULL");
    const infer__plan *plan = &matrix->plan;
    if (!count || first >= plan->step_count || count > plan->step_count - first) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the stack has matrices 0 to %u", plan->step_count - 1);
    }
    infer__page_table no_pages;
    infer__batch batch;
    INFER__ZERO(no_pages);
    INFER__ZERO(batch);
    batch.rows = matrix->rows;
    batch.order = matrix->order;
    batch.sequences = &no_pages;
    batch.sequence_count = 1;
    batch.first_step = first;
    batch.end_step = first + count;
    batch.step_seconds = outputs ? NULL : matrix->step_seconds;
    for (size_t done = 0; done < vector_count; done += batch.row_count) {
        batch.row_count = (uint32_t)INFER__MIN(vector_count - done, (size_t)INFER__MATRIX_BATCH);
        if (!infer__matrix_reserve(matrix, batch.row_count, err)) return 0;
        infer__runner *runner = matrix->runner;
        const float *from = inputs + done * plan->widths[INFER__MATRIX_INPUT];
        if (!runner->write_slot(runner, INFER__MATRIX_INPUT, batch.row_count, from, err)) return 0;
        if (!runner->run(runner, &batch, NULL, err)) return 0;
        float *to = outputs ? outputs + done * plan->widths[INFER__MATRIX_OUTPUT] : NULL;
        if (to && !runner->read_slot(runner, INFER__MATRIX_OUTPUT, batch.row_count, to, err)) return 0;
    }
    return 1;
}

INFER_API int infer_matrix_multiply(infer_matrix *matrix, uint32_t index, const float *inputs, size_t vector_count,
                                    float *outputs, infer_error *err) {
    infer__clear_error(err);
    if (!outputs) return infer__fail(err, INFER_ERROR_ARGUMENT, "the product's output is NULL");
    return infer__matrix_run(matrix, index, 1, inputs, vector_count, outputs, err);
}

INFER_API double infer_matrix_time(infer_matrix *matrix, uint32_t first, uint32_t count, const float *inputs,
                                   size_t vector_count, infer_error *err) {
    infer__clear_error(err);
    if (matrix) memset(matrix->step_seconds, 0, matrix->plan.step_count * sizeof *matrix->step_seconds);
    if (!infer__matrix_run(matrix, first, count, inputs, vector_count, NULL, err)) return 0;
    double seconds = 0;
    for (uint32_t i = first; i < first + count; i++) seconds += matrix->step_seconds[i];
    return seconds;
}
