/* Decides how a plan's weights lie on the device: which tensors become one matrix, and where each matrix goes. */

/* The length of a slot's rows on the device. */
static uint32_t infer__vk_stride(uint64_t width) {
    return (uint32_t)INFER__ROUND_UP(width, INFER__CELL_COLUMNS);
}

/* What one dispatch multiplies by: adjacent segments that are alike, or a part of them if they are large. */
typedef struct infer__vk_matrix {
    const infer__vk_layout *layout;
    const infer__segment *segments;
    uint32_t segment_count;
    int is_paired;        /* each strip has 8 rows of each of two segments */
    uint32_t stack_index; /* a stack's matrices follow each other in the list, and are never cut */
    uint32_t segment_row; /* its first row, counted through `segments` */
    uint32_t first_row;   /* the same in the step's result */
    uint32_t row_count;   /* of results */
    uint32_t strip_count, cells;
    uint64_t address, grid;
    float largest_scale; /* among the stored floats of its whole stack */
    int is_borrowed;     /* from the back end that this one was derived from */
    uint32_t turn;       /* if it is streamed, one more than its layer */
} infer__vk_matrix;

/* What a step of the plan has on the device. Addresses are 0 where it has no such thing. */
typedef struct infer__vk_step {
    size_t first_matrix;
    uint32_t matrix_count, stack_size; /* a stack counts as one. The experts' `down` is the last */
    uint64_t norm;                     /* divided by `norm_gain` */
    uint64_t bias, down_bias;          /* see load_bias in shaders/lib/finish.glsl */
    uint64_t routes;                   /* one for each matrix of a stack */
    uint64_t tables;                   /* of attention or a recurrence; the experts' choice bias */
    float norm_gain;
    uint32_t attention_shape; /* an index into the back end's */
} infer__vk_step;

typedef struct infer__vk_weights {
    infer__heap *heap;
    infer__vk_step *steps;
    infer__vk_matrix *matrices;
    size_t matrix_count, matrix_capacity;
    infer__vk_buffer *blocks; /* that hold the matrices */
    size_t block_count, block_capacity;
    infer__vk_buffer constants;          /* norms, biases and tables */
    struct infer__vk_uploader *streamer; /* kept from loading, if any matrix is streamed */
} infer__vk_weights;

/* Matrices are cut so that a block can be far smaller than a heap that is nearly full. */
#define INFER__VK_MAX_MATRIX_BYTES ((uint64_t)256 << 20)
#ifndef INFER__VK_MAX_BLOCK_BYTES /* the tests give each matrix its own */
#define INFER__VK_MAX_BLOCK_BYTES ((uint64_t)1 << 30)
#endif

static uint32_t infer__vk_strip_results(const infer__vk_matrix *matrix) {
    return matrix->is_paired ? INFER__STRIP_ROWS / 2 : INFER__STRIP_ROWS;
}

static uint64_t infer__vk_packed_bytes(const infer__vk_matrix *matrix) {
    return INFER__ROUND_UP((uint64_t)matrix->strip_count * matrix->cells * infer__vk_cell_bytes(matrix->layout), 256);
}

/* The room that it needs for itself. */
static uint64_t infer__vk_matrix_bytes(const infer__vk_matrix *matrix) {
    return matrix->is_borrowed || matrix->turn ? 0 : infer__vk_packed_bytes(matrix);
}

static const infer__vk_matrix *infer__vk_step_matrix(const infer__vk_weights *weights, const infer__vk_step *placed,
                                                     uint32_t index) {
    return &weights->matrices[placed->first_matrix + (size_t)index * placed->stack_size];
}

static int infer__vk_add_matrix(infer__vk_weights *weights, infer__vk_matrix matrix, infer_error *err) {
    if (!INFER__RESERVE(weights->heap, weights->matrices, weights->matrix_capacity, weights->matrix_count + 1,
                        "the list of matrices", err)) {
        return 0;
    }
    matrix.strip_count = INFER__DIVIDE_UP(matrix.row_count, infer__vk_strip_results(&matrix));
    weights->matrices[weights->matrix_count++] = matrix;
    return 1;
}

/* Adds `whole` in as few equal parts as the device allows. */
static int infer__vk_add_parts(const infer__vk_device *device, infer__vk_weights *weights,
                               const infer__vk_matrix *whole, infer_error *err) {
    const uint64_t most_bytes =
        INFER__MIN(device->adapter.limits.allocation_bytes, INFER__VK_MAX_MATRIX_BYTES) / 256 * 256;
    const uint64_t most_strips =
        INFER__MAX(most_bytes / ((uint64_t)whole->cells * infer__vk_cell_bytes(whole->layout)), 1);
    const uint32_t strip_rows = infer__vk_strip_results(whole), strips = INFER__DIVIDE_UP(whole->row_count, strip_rows);
    const uint32_t part_count = (uint32_t)INFER__DIVIDE_UP(strips, most_strips);
    const uint32_t part_rows = INFER__DIVIDE_UP(strips, part_count) * strip_rows;
    for (uint32_t row = 0; row < whole->row_count; row += part_rows) {
        infer__vk_matrix part = *whole;
        part.segment_row = row;
        part.first_row += row;
        part.row_count = INFER__MIN(part_rows, whole->row_count - row);
        if (!infer__vk_add_matrix(weights, part, err)) return 0;
    }
    return 1;
}

/* `stack_size` is 0 for segments that are single matrices. */
static int infer__vk_add_segments(const infer__vk_device *device, infer__vk_weights *weights,
                                  const infer__segment *segment, uint32_t count, int is_gated, uint32_t stack_size,
                                  infer_error *err) {
    for (const infer__segment *end = segment + count; segment < end;) {
        const infer_tensor *tensor = segment->weights;
        infer__vk_matrix whole;
        INFER__ZERO(whole);
        whole.layout = infer__vk_find_layout(tensor->type);
        if (!whole.layout) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "tensor '%s' is %s, which has no GPU kernel", tensor->name,
                               infer_type_name(tensor->type));
        }
        whole.segments = segment;
        whole.cells = infer__vk_stride(tensor->dimensions[0]) / INFER__CELL_COLUMNS;
        whole.first_row = segment->output_at;
        do {
            whole.row_count = (is_gated ? 0 : whole.row_count) + infer__segment_outputs(segment++);
            whole.segment_count++;
        } while (segment < end && infer__segments_are_alike(segment, whole.segments) &&
                 (is_gated || segment->output_at == whole.first_row + whole.row_count));
        whole.is_paired = is_gated && whole.segment_count == 2;
        if (!stack_size && !infer__vk_add_parts(device, weights, &whole, err)) return 0;
        for (; whole.stack_index < stack_size; whole.stack_index++) {
            if (!infer__vk_add_matrix(weights, whole, err)) return 0;
        }
    }
    return 1;
}

static uint32_t infer__vk_stack_size(const infer__step *step) {
    const int is_stack = step->kind == INFER__STEP_EXPERTS || step->input_stride;
    return is_stack ? (uint32_t)step->segments[0].weights->dimensions[2] : 0;
}

/* The embedding whose matrix is this step's too, or the step itself. */
static uint32_t infer__vk_find_tie(const infer__plan *plan, uint32_t index) {
    const infer__step *step = &plan->steps[index];
    for (uint32_t i = 0; step->segment_count == 1 && i < index && plan->steps[i].kind == INFER__STEP_EMBED; i++) {
        if (plan->steps[i].segments[0].weights == step->segments[0].weights) return i;
    }
    return index;
}

static int infer__vk_list_matrices(const infer__vk_device *device, infer__vk_weights *weights, const infer__plan *plan,
                                   infer_error *err) {
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const uint32_t stack_size = infer__vk_stack_size(step), tie = infer__vk_find_tie(plan, i);
        infer__vk_step *placed = &weights->steps[i];
        if (tie != i) {
            *placed = weights->steps[tie];
            continue;
        }
        placed->first_matrix = weights->matrix_count;
        if (!infer__vk_add_segments(device, weights, step->segments, step->segment_count, step->is_gated, stack_size,
                                    err) ||
            !infer__vk_add_segments(device, weights, &step->experts.down, step->kind == INFER__STEP_EXPERTS, 0,
                                    stack_size, err)) {
            return 0;
        }
        placed->stack_size = INFER__MAX(stack_size, 1);
        placed->matrix_count = (uint32_t)(weights->matrix_count - placed->first_matrix) / placed->stack_size;
    }
    return 1;
}

/* The lender has its matrices in the same order, so each is sought after the last one found. */
static void infer__vk_borrow_matrices(infer__vk_weights *weights, const infer__vk_weights *lender) {
    size_t next = 0;
    for (infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count; matrix++) {
        for (size_t i = 0; i < lender->matrix_count && !matrix->is_borrowed; i++) {
            const infer__vk_matrix *lent = &lender->matrices[(next + i) % lender->matrix_count];
            if (lent->segments->weights != matrix->segments->weights || lent->segment_row != matrix->segment_row ||
                lent->stack_index != matrix->stack_index) {
                continue;
            }
            matrix->is_borrowed = 1;
            matrix->address = lent->address;
            matrix->largest_scale = lent->largest_scale;
            next += i + 1;
        }
    }
}

/* Packs the matrices into blocks that end where a matrix does, so that nothing is wasted. A device may refuse less than
 * it advertises, so blocks shrink until one matrix alone fails. */
static int infer__vk_place_matrices(const infer__vk_device *device, infer__vk_weights *weights, infer_error *err) {
    uint64_t most_bytes = INFER__MIN(device->adapter.limits.allocation_bytes, INFER__VK_MAX_BLOCK_BYTES);
    for (size_t first = 0; first < weights->matrix_count;) {
        uint64_t bytes = infer__vk_matrix_bytes(&weights->matrices[first]);
        size_t end = first + 1;
        if (!bytes) {
            first = end;
            continue;
        }
        while (end < weights->matrix_count && bytes + infer__vk_matrix_bytes(&weights->matrices[end]) <= most_bytes) {
            bytes += infer__vk_matrix_bytes(&weights->matrices[end++]);
        }
        if (!INFER__RESERVE(weights->heap, weights->blocks, weights->block_capacity, weights->block_count + 1,
                            "the list of blocks", err)) {
            return 0;
        }
        infer__vk_buffer *block = &weights->blocks[weights->block_count];
        const int is_last_try = end == first + 1;
        if (!infer__vk_new_buffer(device, weights->heap, block, bytes, INFER__VK_ON_DEVICE, "weights",
                                  is_last_try ? err : NULL)) {
            if (is_last_try) return 0;
            most_bytes = bytes / 2;
            continue;
        }
        weights->block_count++;
        for (uint64_t address = block->address; first < end; first++) {
            if (infer__vk_matrix_bytes(&weights->matrices[first])) weights->matrices[first].address = address;
            address += infer__vk_matrix_bytes(&weights->matrices[first]);
        }
    }
    return 1;
}

static void infer__vk_free_weights(const infer__vk_device *device, infer__vk_weights *weights) {
    for (size_t i = 0; i < weights->block_count; i++) infer__vk_free_buffer(device, weights->heap, &weights->blocks[i]);
    infer__vk_free_buffer(device, weights->heap, &weights->constants);
    infer__release(weights->heap, weights->blocks);
    infer__release(weights->heap, weights->matrices);
    infer__release(weights->heap, weights->steps);
}
