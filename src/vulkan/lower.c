/* Turns the steps of a plan into dispatches for one shape of batch. A dispatch gets a buffer's address only by saying
 * that it reads or writes it, and barriers follow from that. */

static infer__vk_dispatch *infer__vk_add_dispatch(infer__vk_runner *runner, uint32_t step, infer__vk_kernel kernel,
                                                  uint32_t threads, uint32_t groups) {
    infer__vk_dispatch *dispatch = &runner->dispatches[runner->dispatch_count++];
    infer__vk_init_dispatch(dispatch, kernel, threads, groups);
    dispatch->variant.constants[INFER__K_LEFT_BY_ROWS] = runner->device->left_by_rows;
    dispatch->step = step;
    return dispatch;
}

static uint64_t infer__vk_reads(const infer__vk_runner *runner, infer__vk_dispatch *dispatch, uint32_t resource) {
    dispatch->reads |= 1u << resource;
    return runner->buffers[resource].address;
}

static uint64_t infer__vk_writes(const infer__vk_runner *runner, infer__vk_dispatch *dispatch, uint32_t resource) {
    dispatch->writes |= 1u << resource;
    return runner->buffers[resource].address;
}

static void infer__vk_add_copy(infer__vk_runner *runner, uint32_t step, uint32_t to, uint32_t from, uint64_t bytes) {
    infer__vk_dispatch *dispatch = &runner->dispatches[runner->dispatch_count++];
    infer__vk_init_copy(dispatch, 0, 0, bytes);
    dispatch->step = step;
    dispatch->arguments.copy.from = infer__vk_reads(runner, dispatch, from);
    dispatch->arguments.copy.to = infer__vk_writes(runner, dispatch, to);
}

static uint32_t infer__vk_threads_up_to(const infer__vk_runner *runner, uint32_t wanted) {
    while (wanted > runner->device->adapter.limits.invocations) wanted /= 2;
    return wanted;
}

static uint32_t infer__vk_step_rows(const infer__step *step, const infer__vk_shape *shape) {
    return step->outputs_only ? shape->outputs : shape->rows;
}

/* ---- Products ---- */

/* With few rows, the step that writes the residual also leaves what the next step's norm needs, which saves a dispatch.
 */
static int infer__vk_feeds_next_norm(const infer__plan *plan, uint32_t index, const infer__vk_shape *shape) {
    const infer__step *step = &plan->steps[index];
    const uint32_t rows = infer__vk_step_rows(step, shape);
    return index + 1 < plan->step_count && step->output == INFER__SLOT_RESIDUAL && !step->norm.kind &&
           step[1].norm.kind && rows <= INFER__FEW_ROWS && rows == infer__vk_step_rows(step + 1, shape);
}

/* Where a product's input is, once it has the form that the kernel reads. */
typedef struct infer__vk_input {
    uint32_t operand, factors; /* resources */
    uint32_t factor_kind;
    float gain;
} infer__vk_input;

static uint32_t infer__vk_operand_form(infer__vk_kernel kernel) {
    if (kernel == infer__kernel_product_integer) return INFER__OPERAND_BYTES;
    const int takes_floats = kernel == infer__kernel_product_vector || kernel == infer__kernel_product_float;
    return takes_floats ? INFER__OPERAND_FLOAT : INFER__OPERAND_HALF;
}

static infer__vk_input infer__vk_lower_input(infer__vk_runner *runner, uint32_t index, const infer__vk_shape *shape,
                                             uint32_t form) {
    const infer__plan *plan = runner->backend->plan;
    const infer__step *step = &plan->steps[index];
    const infer__vk_step *placed = &runner->backend->weights.steps[index];
    const float direct_gain = placed->norm_gain * (form == INFER__OPERAND_HALF ? INFER__HALF_HEADROOM : 1);
    if (infer__vk_feeds_next_norm(plan, index - 1, shape)) {
        const infer__vk_input fed = {INFER__VK_NORMED, INFER__VK_SQUARES, INFER__FACTOR_SQUARES, direct_gain};
        return fed;
    }
    if (!step->norm.kind && form == infer__vk_slot_form(runner->device, step->input)) {
        const infer__vk_input direct = {(uint32_t)step->input, 0, INFER__FACTOR_FIXED, direct_gain};
        return direct;
    }
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(
        runner, index, infer__kernel_prepare, infer__vk_threads_up_to(runner, 256), infer__vk_step_rows(step, shape));
    dispatch->variant.constants[INFER__K_OUTPUT_FORM] = form;
    dispatch->variant.constants[INFER__K_CELLS] = infer__vk_slot_stride(runner, step->input) / INFER__CELL_COLUMNS;
    struct infer__prepare_arguments *arguments = &dispatch->arguments.prepare;
    arguments->has_norm = step->norm.kind != 0;
    arguments->values = infer__vk_reads(runner, dispatch, step->input);
    arguments->norm = placed->norm;
    arguments->operand = infer__vk_writes(runner, dispatch, INFER__VK_PREPARED);
    arguments->factors = infer__vk_writes(runner, dispatch, INFER__VK_FACTORS);
    arguments->epsilon = step->epsilon;
    arguments->inverse_width = 1.0f / (float)plan->widths[step->input];
    const infer__vk_input prepared = {INFER__VK_PREPARED, INFER__VK_FACTORS, INFER__FACTOR_PER_ROW, placed->norm_gain};
    return prepared;
}

static void infer__vk_set_matrix(infer__vk_dispatch *dispatch, const infer__vk_matrix *matrix, uint32_t rows) {
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_LOW_BITS] = matrix->layout->low_bits;
    constants[INFER__K_HIGH_BITS] = matrix->layout->high_bits;
    constants[INFER__K_SCALING] = matrix->layout->scaling;
    constants[INFER__K_ZERO] = matrix->layout->zero;
    constants[INFER__K_CELLS] = matrix->cells;
    dispatch->arguments.product.token_count = rows;
    dispatch->arguments.product.weights = matrix->address;
    dispatch->arguments.product.strip_count = matrix->strip_count;
    dispatch->beside_previous = matrix->first_row != 0;
}

static void infer__vk_set_tiling(infer__vk_dispatch *dispatch, const infer__vk_tiling *tiling,
                                 const infer__vk_adapter *adapter) {
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_TILE_TOKENS] = tiling->tile_tokens;
    constants[INFER__K_TILE_STRIPS] = tiling->tile_strips;
    constants[INFER__K_TEAM_TOKENS] = tiling->team_tokens;
    constants[INFER__K_TEAM_STRIPS] = tiling->team_strips;
    constants[INFER__K_PARTS] = tiling->parts;
    constants[INFER__K_PASS_TOKENS] = tiling->pass_tokens;
    constants[INFER__K_MATRIX_M] = adapter->matrix_m;
    constants[INFER__K_MATRIX_N] = adapter->matrix_n;
    constants[INFER__K_MATRIX_K] = adapter->matrix_k;
}

/* Returns INFER__DO_* bits. */
static uint32_t infer__vk_finish_gate(const infer__vk_runner *runner, infer__vk_dispatch *dispatch,
                                      const infer__step *step, const infer__vk_matrix *matrix) {
    struct infer__product_arguments *arguments = &dispatch->arguments.product;
    if (!matrix->is_paired && matrix->segments == step->segments) {
        arguments->result = infer__vk_writes(runner, dispatch, INFER__VK_GATE_SUMS);
        return INFER__DO_STORE;
    }
    dispatch->variant.constants[INFER__K_OUTPUT_FORM] = infer__vk_direct_form(runner->device);
    arguments->next_operand = infer__vk_writes(runner, dispatch, step->output);
    if (matrix->is_paired) return INFER__DO_GATE_PAIRED;
    arguments->result = infer__vk_reads(runner, dispatch, INFER__VK_GATE_SUMS);
    arguments->bias += arguments->result_stride * sizeof(float);
    return INFER__DO_GATE_STORED;
}

static void infer__vk_set_finish(const infer__vk_runner *runner, infer__vk_dispatch *dispatch,
                                 const infer__vk_matrix *matrix, const infer__vk_shape *shape) {
    const infer__plan *plan = runner->backend->plan;
    const infer__step *step = &plan->steps[dispatch->step];
    const infer__vk_step *placed = &runner->backend->weights.steps[dispatch->step];
    struct infer__product_arguments *arguments = &dispatch->arguments.product;
    uint32_t finish = placed->bias ? INFER__DO_BIAS : 0;
    arguments->bias = placed->bias;
    arguments->result_stride = infer__vk_slot_stride(runner, step->output);
    if (step->is_gated) {
        finish |= infer__vk_finish_gate(runner, dispatch, step, matrix);
    } else {
        finish |= step->adds ? INFER__DO_ADD | INFER__DO_STORE : INFER__DO_STORE;
        arguments->result = infer__vk_writes(runner, dispatch, step->output);
    }
    if (infer__vk_feeds_next_norm(plan, dispatch->step, shape)) {
        finish |= INFER__DO_NEXT_NORM;
        dispatch->variant.constants[INFER__K_OUTPUT_FORM] = infer__vk_direct_form(runner->device);
        arguments->next_norm = placed[1].norm;
        arguments->next_operand = infer__vk_writes(runner, dispatch, INFER__VK_NORMED);
        arguments->totals = infer__vk_writes(runner, dispatch, INFER__VK_SQUARES);
    }
    if (step->output == INFER__SLOT_RESULT) {
        finish |= INFER__DO_MAXIMA;
        arguments->totals = infer__vk_writes(runner, dispatch, INFER__VK_MAXIMA);
    }
    dispatch->variant.constants[INFER__K_FINISH] = finish;
}

/* See weight_pair in shaders/lib/weights.glsl. The boost brings the matrix's largest scale to the top of f16's range.
 */
static void infer__vk_boost_scales(struct infer__product_arguments *arguments, const infer__vk_matrix *matrix) {
    const uint32_t scaling = matrix->layout->scaling;
    if (scaling < INFER__SCALING_HALF) return;
    int boost = 30; /* what two f16 factors can reach */
    while (boost > 0 && ldexpf(matrix->largest_scale, boost) > 65000) boost--;
    const int has_offset = scaling == INFER__SCALING_HALF_MIN || scaling == INFER__SCALING_SUPER_MIN;
    for (int i = 0; i < 2; i++) {
        const int of_scale = (boost + i) / 2, of_offset = i ? boost - 24 : 0;
        arguments->boosts[i] = infer__float_to_half(ldexpf(1, of_scale)) |
                               (uint32_t)infer__float_to_half(ldexpf(1, has_offset ? of_offset : of_scale)) << 16;
    }
    arguments->gain = ldexpf(arguments->gain, 24 - boost);
}

/* What the dispatches of one product have in common. */
typedef struct infer__vk_product {
    uint32_t step, rows;
    const infer__vk_shape *shape;
    infer__vk_kernel kernel;
    infer__vk_input input;
} infer__vk_product;

static void infer__vk_multiply_strips(infer__vk_runner *runner, const infer__vk_product *product,
                                      const infer__vk_matrix *matrix, const infer__vk_tiling *tiling, uint32_t first,
                                      uint32_t end) {
    if (first == end) return;
    const infer__plan *plan = runner->backend->plan;
    const infer__step *step = &plan->steps[product->step];
    const infer__vk_input *input = &product->input;
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(runner, product->step, product->kernel, tiling->threads,
                                                          infer__vk_tile_count(tiling, end - first, product->rows));
    infer__vk_set_matrix(dispatch, matrix, product->rows);
    infer__vk_set_tiling(dispatch, tiling, &runner->device->adapter);
    infer__vk_set_finish(runner, dispatch, matrix, product->shape);
    dispatch->beside_previous |= first != 0;
    dispatch->variant.constants[INFER__K_FACTOR] = input->factor_kind;
    dispatch->operations =
        2.0 * product->rows * (end - first) * matrix->cells * INFER__STRIP_ROWS * INFER__CELL_COLUMNS;
    struct infer__product_arguments *arguments = &dispatch->arguments.product;
    arguments->operand = infer__vk_reads(runner, dispatch, input->operand);
    if (input->factor_kind != INFER__FACTOR_FIXED)
        arguments->factors = infer__vk_reads(runner, dispatch, input->factors);
    arguments->first_strip = first;
    arguments->first_row = matrix->first_row;
    arguments->row_count = matrix->row_count;
    arguments->gain = input->gain;
    if (product->kernel == infer__kernel_product_fragment) infer__vk_boost_scales(arguments, matrix);
    arguments->epsilon = step->epsilon;
    arguments->inverse_width = 1.0f / (float)plan->widths[step->input];
}

static void infer__vk_lower_product(infer__vk_runner *runner, uint32_t index, const infer__vk_shape *shape) {
    const infer__vk_device *device = runner->device;
    const infer__vk_step *placed = &runner->backend->weights.steps[index];
    const infer__vk_matrix *first = &runner->backend->weights.matrices[placed->first_matrix],
                           *end = first + placed->matrix_count;
    int all_quantised = 1;
    uint32_t strips = 0; /* of all the matrices, which run side by side */
    for (const infer__vk_matrix *matrix = first; matrix < end; matrix++) {
        strips += matrix->strip_count;
        all_quantised &= matrix->layout->scaling >= INFER__SCALING_HALF;
    }
    infer__vk_product product;
    product.step = index;
    product.rows = infer__vk_step_rows(&runner->backend->plan->steps[index], shape);
    product.shape = shape;
    product.kernel = infer__vk_product_kernel(device->tier, product.rows, all_quantised);
    product.input = infer__vk_lower_input(runner, index, shape, infer__vk_operand_form(product.kernel));

    const int is_forced = runner->forced_tiling.threads && product.rows == shape->rows;
    infer__vk_tiling large;
    uint32_t large_strips = 0;
    if (product.kernel == infer__kernel_product_fragment && product.rows > INFER__FEW_ROWS && all_quantised &&
        !is_forced) {
        large_strips = infer__vk_strips_in_large_tiles(device, first, strips, product.rows, &large);
    }
    strips -= large_strips;
    for (const infer__vk_matrix *matrix = first; matrix < end; matrix++) {
        const infer__vk_tiling tiling =
            is_forced ? runner->forced_tiling
                      : infer__vk_choose_tiling(device, product.kernel, matrix, strips, product.rows);
        const uint32_t cut =
            large_strips ? INFER__MIN(INFER__ROUND_UP(large_strips, large.tile_strips), matrix->strip_count) : 0;
        large_strips -= INFER__MIN(large_strips, cut);
        infer__vk_multiply_strips(runner, &product, matrix, &large, 0, cut);
        infer__vk_multiply_strips(runner, &product, matrix, &tiling, cut, matrix->strip_count);
    }
}

static void infer__vk_lower_embedding(infer__vk_runner *runner, uint32_t index, const infer__vk_shape *shape) {
    const infer__vk_step *placed = &runner->backend->weights.steps[index];
    for (size_t i = 0; i < placed->matrix_count; i++) {
        const infer__vk_matrix *matrix = &runner->backend->weights.matrices[placed->first_matrix + i];
        const uint32_t groups = shape->rows * INFER__DIVIDE_UP(matrix->cells, 4);
        infer__vk_dispatch *dispatch = infer__vk_add_dispatch(runner, index, infer__kernel_embed, 128, groups);
        infer__vk_set_matrix(dispatch, matrix, shape->rows);
        infer__vk_set_finish(runner, dispatch, matrix, shape);
        struct infer__product_arguments *arguments = &dispatch->arguments.product;
        arguments->operand = infer__vk_reads(runner, dispatch, INFER__VK_BATCH);
        arguments->row_count = runner->backend->plan->widths[INFER__SLOT_RESIDUAL];
        arguments->first_token_id = matrix->first_row;
        arguments->gain = 1;
    }
}

/* ---- Attention ---- */

/* Sets what the three kernels have in common. */
static infer__vk_dispatch *infer__vk_add_attention(infer__vk_runner *runner, uint32_t index,
                                                   const infer__vk_shape *shape, infer__vk_kernel kernel,
                                                   uint32_t threads, uint32_t groups) {
    const infer__step *step = &runner->backend->plan->steps[index];
    const infer__attention *attention = &step->attention;
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(runner, index, kernel, threads, groups);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_OUTPUT_FORM] = infer__vk_direct_form(runner->device);
    constants[INFER__K_HEAD_SIZE] = attention->head_size;
    constants[INFER__K_GROUP] = infer__vk_group(attention);
    constants[INFER__K_KV_HEADS] = attention->kv_heads;
    constants[INFER__K_ROPE_PAIRS] = attention->rope.pair_count;
    constants[INFER__K_ROPE_SPLIT] = attention->rope.split_halves != 0;
    constants[INFER__K_QUERY_NORM] = attention->query_norm != NULL;
    constants[INFER__K_KEY_NORM] = attention->key_norm != NULL;
    constants[INFER__K_KEY_BITS] = infer__vk_cache_bits(runner->options.key_type);
    constants[INFER__K_VALUE_BITS] = infer__vk_cache_bits(runner->options.value_type);

    const infer__vk_table_layout table = infer__vk_lay_out_table(shape);
    struct infer__attention_arguments *arguments = &dispatch->arguments.attention;
    arguments->row_count = shape->rows;
    arguments->batch = infer__vk_reads(runner, dispatch, INFER__VK_BATCH);
    arguments->tables = runner->backend->weights.steps[index].tables;
    arguments->layer_offset = attention->cache_layer * infer__vk_layer_bytes(runner);
    arguments->qkv_stride = infer__vk_slot_stride(runner, step->input);
    arguments->result_stride = infer__vk_slot_stride(runner, step->output);
    arguments->runs_at = table.runs_at;
    arguments->order_at = table.order_at;
    arguments->tiles_at = table.tiles_at;
    arguments->pages_at = table.pages_at;
    arguments->page_stride = shape->page_stride;
    arguments->splits = shape->splits;
    arguments->scale = attention->scale;
    arguments->magnitude = attention->rope.magnitude;
    arguments->epsilon = step->epsilon;
    return dispatch;
}

static void infer__vk_lower_attention(infer__vk_runner *runner, uint32_t index, const infer__vk_shape *shape) {
    const infer__step *step = &runner->backend->plan->steps[index];
    const infer__attention *attention = &step->attention;
    const infer__vk_attention_tiling *tiling = &shape->attention;
    const int is_decoding = infer__vk_is_decoding(shape);
    infer__vk_dispatch *dispatch;
    if (!is_decoding) {
        const uint32_t heads = shape->rows * (attention->heads + 2 * attention->kv_heads);
        const uint32_t heads_at_once = 128 / (infer__vk_padded_head(attention) / 8);
        dispatch = infer__vk_add_attention(runner, index, shape, infer__kernel_attention_rotate, 128,
                                           INFER__DIVIDE_UP(heads, heads_at_once));
        dispatch->arguments.attention.qkv = infer__vk_reads(runner, dispatch, step->input);
        dispatch->arguments.attention.queries = infer__vk_writes(runner, dispatch, INFER__VK_QUERIES);
        infer__vk_writes(runner, dispatch, INFER__VK_CACHE);
    }

    dispatch = infer__vk_add_attention(runner, index, shape, tiling->kernel, tiling->threads,
                                       shape->tiles * shape->splits * attention->kv_heads);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_DECODING] = (uint32_t)is_decoding;
    constants[INFER__K_TILE_LINES] = tiling->tile_lines;
    constants[INFER__K_PARTS] = tiling->parts;
    constants[INFER__K_STAGED] = tiling->staged_chunks;
    constants[INFER__K_SPLIT] = shape->splits > 1;
    dispatch->operations =
        4.0 * shape->rows * attention->heads * attention->head_size * shape->page_stride * INFER__PAGE_TOKENS;
    infer__vk_reads(runner, dispatch, INFER__VK_CACHE);
    if (is_decoding) {
        dispatch->arguments.attention.qkv = infer__vk_reads(runner, dispatch, step->input);
        infer__vk_writes(runner, dispatch, INFER__VK_CACHE);
    } else {
        dispatch->arguments.attention.queries = infer__vk_reads(runner, dispatch, INFER__VK_QUERIES);
    }

    if (shape->splits > 1) {
        dispatch->arguments.attention.partials = infer__vk_writes(runner, dispatch, INFER__VK_PARTIALS);
        dispatch = infer__vk_add_attention(runner, index, shape, infer__kernel_attention_merge, 128,
                                           shape->rows * attention->heads);
        dispatch->arguments.attention.partials = infer__vk_reads(runner, dispatch, INFER__VK_PARTIALS);
    }
    dispatch->arguments.attention.result = infer__vk_writes(runner, dispatch, step->output);
}

/* ---- The whole ---- */

static uint64_t infer__vk_logits_bytes(const infer__vk_runner *runner, uint32_t rows) {
    return (uint64_t)rows * infer__vk_slot_stride(runner, INFER__SLOT_RESULT) * sizeof(float);
}

static void infer__vk_lower_outputs(infer__vk_runner *runner, const infer__vk_shape *shape) {
    const uint32_t step = shape->end_step - 1;
    if (!shape->top_k) {
        infer__vk_add_copy(runner, step, INFER__VK_HOST_LOGITS, INFER__SLOT_RESULT,
                           infer__vk_logits_bytes(runner, shape->outputs));
        return;
    }
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(runner, step, infer__kernel_select,
                                                          infer__vk_threads_up_to(runner, 256), shape->outputs);
    struct infer__select_arguments *arguments = &dispatch->arguments.select;
    arguments->top_k = shape->top_k;
    arguments->logits = infer__vk_reads(runner, dispatch, INFER__SLOT_RESULT);
    arguments->maxima = infer__vk_reads(runner, dispatch, INFER__VK_MAXIMA);
    arguments->candidates = infer__vk_writes(runner, dispatch, INFER__VK_HOST_CANDIDATES);
    arguments->vocabulary = runner->backend->plan->widths[INFER__SLOT_RESULT];
    arguments->stride = infer__vk_slot_stride(runner, INFER__SLOT_RESULT);
}

/* No shape needs more: a step has two for each matrix and three others at most. */
static size_t infer__vk_most_dispatches(const infer__vk_backend *backend) {
    size_t count = 1;
    for (uint32_t i = 0; i < backend->plan->step_count; i++) count += 3 + 2 * backend->weights.steps[i].matrix_count;
    return count;
}

/* Fills the runner's dispatches. */
static void infer__vk_lower(infer__vk_runner *runner, const infer__vk_shape *shape) {
    const infer__plan *plan = runner->backend->plan;
    runner->dispatch_count = 0;
    for (uint32_t i = shape->first_step; i < shape->end_step; i++) {
        if (!infer__vk_step_rows(&plan->steps[i], shape)) continue;
        switch (plan->steps[i].kind) {
        case INFER__STEP_EMBED:
            infer__vk_lower_embedding(runner, i, shape);
            break;
        case INFER__STEP_PRODUCT:
            infer__vk_lower_product(runner, i, shape);
            break;
        case INFER__STEP_ATTENTION:
            infer__vk_lower_attention(runner, i, shape);
            break;
        default:
            break;
        }
    }
    if (shape->end_step == plan->step_count && shape->outputs) infer__vk_lower_outputs(runner, shape);
}
