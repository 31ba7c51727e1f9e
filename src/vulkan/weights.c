/* Decides how a plan's weights lie on the device: which tensors become one matrix, and where each matrix goes. */

/* What shaders/lib/weights.glsl needs to know of a type. */
typedef struct infer__vk_layout {
    infer_type type;
    uint32_t low_bits, high_bits, scaling, zero;
} infer__vk_layout;

static const infer__vk_layout *infer__vk_find_layout(infer_type type) {
    static const infer__vk_layout layouts[] = {
        {INFER_TYPE_F32, 32, 0, INFER__SCALING_NONE, 0},      {INFER_TYPE_F16, 16, 0, INFER__SCALING_NONE, 0},
        {INFER_TYPE_BF16, 16, 0, INFER__SCALING_BRAIN, 0},    {INFER_TYPE_Q4_0, 4, 0, INFER__SCALING_HALF, 8},
        {INFER_TYPE_Q4_1, 4, 0, INFER__SCALING_HALF_MIN, 0},  {INFER_TYPE_Q5_0, 4, 1, INFER__SCALING_HALF, 16},
        {INFER_TYPE_Q5_1, 4, 1, INFER__SCALING_HALF_MIN, 0},  {INFER_TYPE_Q8_0, 8, 0, INFER__SCALING_HALF, 128},
        {INFER_TYPE_Q4_K, 4, 0, INFER__SCALING_SUPER_MIN, 0}, {INFER_TYPE_Q5_K, 4, 1, INFER__SCALING_SUPER_MIN, 0},
        {INFER_TYPE_Q6_K, 4, 2, INFER__SCALING_SUPER_TWO, 32}};
    for (size_t i = 0; i < INFER__COUNT(layouts); i++) {
        if (layouts[i].type == type) return &layouts[i];
    }
    return NULL;
}

/* The planes of shaders/lib/layout.glsl together. */
static uint32_t infer__vk_cell_bytes(const infer__vk_layout *layout) {
    static const uint32_t scale_bytes[] = {0, 0, 128, 256, 128 + 32, 128 + 32}; /* by INFER__SCALING_* */
    return 256 * (layout->low_bits + layout->high_bits) + scale_bytes[layout->scaling];
}

/* The length of a slot's rows on the device. */
static uint32_t infer__vk_stride(uint64_t width) {
    return (uint32_t)INFER__ROUND_UP(width, INFER__CELL_COLUMNS);
}

/* What one dispatch multiplies by: adjacent segments of one type, or a part of them if they are large. */
typedef struct infer__vk_matrix {
    const infer__vk_layout *layout;
    const infer__segment *segments;
    uint32_t segment_count;
    int is_paired;        /* each strip has 8 rows of each of two segments */
    uint32_t segment_row; /* its first row, counted through `segments` */
    uint32_t first_row;   /* the same in the step's result */
    uint32_t row_count;   /* of results */
    uint32_t strip_count, cells;
    uint64_t address;
    float largest_scale; /* of any block */
} infer__vk_matrix;

/* What a step of the plan has on the device. Addresses are 0 where it has no such thing. */
typedef struct infer__vk_step {
    size_t first_matrix, matrix_count;
    uint64_t norm;   /* divided by `norm_gain` */
    uint64_t bias;   /* over the whole result; for a gate, that of each segment */
    uint64_t tables; /* see infer__attention_arguments */
    float norm_gain;
} infer__vk_step;

typedef struct infer__vk_weights {
    infer__vk_step *steps;
    infer__vk_matrix *matrices;
    size_t matrix_count, matrix_capacity;
    infer__vk_buffer *blocks; /* that hold the matrices */
    size_t block_count, block_capacity;
    infer__vk_buffer constants; /* norms, biases and tables */
} infer__vk_weights;

/* Matrices are cut so that a block can be far smaller than a heap that is nearly full. */
#define INFER__VK_MAX_MATRIX_BYTES ((uint64_t)256 << 20)
#define INFER__VK_MAX_BLOCK_BYTES ((uint64_t)1 << 30)

static uint32_t infer__vk_strip_results(const infer__vk_matrix *matrix) {
    return matrix->is_paired ? INFER__STRIP_ROWS / 2 : INFER__STRIP_ROWS;
}

static uint64_t infer__vk_matrix_bytes(const infer__vk_matrix *matrix) {
    return INFER__ROUND_UP((uint64_t)matrix->strip_count * matrix->cells * infer__vk_cell_bytes(matrix->layout), 256);
}

static uint32_t infer__vk_segment_rows(const infer__segment *segment) {
    return (uint32_t)segment->weights->dimensions[1];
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
        if (!INFER__RESERVE(device->heap, weights->matrices, weights->matrix_capacity, weights->matrix_count + 1,
                            "the list of matrices", err)) {
            return 0;
        }
        infer__vk_matrix *part = &weights->matrices[weights->matrix_count++];
        *part = *whole;
        part->segment_row = row;
        part->first_row += row;
        part->row_count = INFER__MIN(part_rows, whole->row_count - row);
        part->strip_count = INFER__DIVIDE_UP(part->row_count, strip_rows);
    }
    return 1;
}

static int infer__vk_add_step_matrices(const infer__vk_device *device, infer__vk_weights *weights,
                                       const infer__step *step, infer_error *err) {
    const int is_gated = step->is_gated;
    uint32_t next_row = 0;
    for (uint32_t first = 0; first < step->segment_count;) {
        const infer_tensor *tensor = step->segments[first].weights;
        infer__vk_matrix whole;
        INFER__ZERO(whole);
        whole.layout = infer__vk_find_layout(tensor->type);
        if (!whole.layout) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "tensor '%s' is %s, which has no GPU kernel", tensor->name,
                               infer_type_name(tensor->type));
        }
        whole.segments = &step->segments[first];
        whole.cells = infer__vk_stride(tensor->dimensions[0]) / INFER__CELL_COLUMNS;
        whole.first_row = is_gated ? 0 : next_row;
        do {
            const uint32_t rows = infer__vk_segment_rows(&step->segments[first++]);
            whole.row_count = is_gated ? rows : whole.row_count + rows;
            whole.segment_count++;
        } while (first < step->segment_count && step->segments[first].weights->type == tensor->type &&
                 (is_gated || whole.row_count % INFER__STRIP_ROWS == 0));
        whole.is_paired = is_gated && whole.segment_count == 2;
        next_row += whole.row_count;
        if (!infer__vk_add_parts(device, weights, &whole, err)) return 0;
    }
    return 1;
}

static int infer__vk_list_matrices(const infer__vk_device *device, infer__vk_weights *weights, const infer__plan *plan,
                                   infer_error *err) {
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i], *embedding = &plan->steps[0];
        infer__vk_step *placed = &weights->steps[i];
        if (i > 0 && step->segment_count == 1 && step->segments[0].weights == embedding->segments[0].weights) {
            *placed = weights->steps[0]; /* tied */
            continue;
        }
        placed->first_matrix = weights->matrix_count;
        if (!infer__vk_add_step_matrices(device, weights, step, err)) return 0;
        placed->matrix_count = weights->matrix_count - placed->first_matrix;
    }
    return 1;
}

/* Packs the matrices into blocks that end where a matrix does, so that nothing is wasted. A device may refuse less than
 * it advertises, so blocks shrink until one matrix alone fails. */
static int infer__vk_place_matrices(const infer__vk_device *device, infer__vk_weights *weights, infer_error *err) {
    uint64_t most_bytes = INFER__MIN(device->adapter.limits.allocation_bytes, INFER__VK_MAX_BLOCK_BYTES);
    for (size_t first = 0; first < weights->matrix_count;) {
        uint64_t bytes = infer__vk_matrix_bytes(&weights->matrices[first]);
        size_t end = first + 1;
        while (end < weights->matrix_count && bytes + infer__vk_matrix_bytes(&weights->matrices[end]) <= most_bytes) {
            bytes += infer__vk_matrix_bytes(&weights->matrices[end++]);
        }
        if (!INFER__RESERVE(device->heap, weights->blocks, weights->block_capacity, weights->block_count + 1,
                            "the list of blocks", err)) {
            return 0;
        }
        infer__vk_buffer *block = &weights->blocks[weights->block_count];
        const int is_last_try = end == first + 1;
        if (!infer__vk_new_buffer(device, device->heap, block, bytes, INFER__VK_ON_DEVICE, "weights",
                                  is_last_try ? err : NULL)) {
            if (is_last_try) return 0;
            most_bytes = bytes / 2;
            continue;
        }
        weights->block_count++;
        for (uint64_t address = block->address; first < end; first++) {
            weights->matrices[first].address = address;
            address += infer__vk_matrix_bytes(&weights->matrices[first]);
        }
    }
    return 1;
}

static void infer__vk_free_weights(const infer__vk_device *device, infer__vk_weights *weights) {
    for (size_t i = 0; i < weights->block_count; i++) infer__vk_free_buffer(device, device->heap, &weights->blocks[i]);
    infer__vk_free_buffer(device, device->heap, &weights->constants);
    infer__release(device->heap, weights->blocks);
    infer__release(device->heap, weights->matrices);
    infer__release(device->heap, weights->steps);
}
