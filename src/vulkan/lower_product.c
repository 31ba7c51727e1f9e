/* The dispatches of products and embeddings. */

/* What the dispatches of one product have in common. */
typedef struct infer__vk_product {
    infer__vk_kernel kernel;
    infer__vk_input input;
    uint32_t first_matrix, end_matrix; /* among the step's */
    uint32_t width;                    /* of one matrix's input */
    int is_gated, adds;
    infer__activation activation;
    float scale;
    uint64_t bias;
    uint32_t output, output_form, output_stride; /* a resource */
    uint32_t flags;                              /* INFER__DO_* beyond those that follow from the above */
    uint32_t stacking, stack;
    uint32_t routes, route_count; /* a resource, or 0 for the step's own; and how many a dispatch follows */
} infer__vk_product;

/* The step in hand, with all its matrices and none of its input. */
static infer__vk_product infer__vk_describe_product(const infer__vk_lowering *lowering) {
    const infer__step *step = lowering->step;
    infer__vk_product product;
    INFER__ZERO(product);
    product.end_matrix = lowering->placed->matrix_count;
    product.width = infer__segment_inputs(step->segments);
    product.is_gated = step->is_gated;
    product.adds = step->adds;
    product.activation = step->activation;
    product.scale = step->scale;
    product.bias = lowering->placed->bias;
    product.output = step->output;
    product.output_form = lowering->runner->backend->slot_forms[step->output];
    product.output_stride = infer__vk_slot_stride(lowering->runner, step->output);
    product.stack = product.route_count = 1;
    return product;
}

/* With few rows, a product that writes the whole residual also leaves what the next one's norm needs, which saves a
 * dispatch. */
static void infer__vk_feed_next_norm(infer__vk_lowering *lowering, infer__vk_product *product) {
    const infer__step *next = infer__vk_next_product(lowering);
    if (!next || lowering->rows > INFER__FEW_ROWS || product->output != INFER__SLOT_RESIDUAL ||
        product->input.operand == INFER__VK_NORMED || product->is_gated ||
        infer__vk_norm_flags(&next->norm) != INFER__ROW_NORM) {
        return;
    }
    product->flags |= INFER__DO_NEXT_NORM;
    infer__vk_input *fed = &lowering->fed;
    *fed = infer__vk_direct_input(INFER__VK_NORMED, infer__vk_direct_form(lowering->device));
    fed->factors = INFER__VK_SQUARES;
    fed->factor_kind = INFER__FACTOR_SQUARES;
    fed->gain *= lowering->placed[1].norm_gain;
    fed->rows = lowering->rows;
    fed->slot = INFER__SLOT_RESIDUAL;
    fed->norm = lowering->placed[1].norm;
}

static void infer__vk_set_matrix(infer__vk_dispatch *dispatch, const infer__vk_product *product,
                                 const infer__vk_matrix *matrix, uint32_t rows) {
    const infer__vk_layout *layout = matrix->layout;
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_TYPE] = layout->type;
    constants[INFER__K_LOW_BITS] = layout->low_bits;
    constants[INFER__K_HIGH_BITS] = layout->high_bits;
    constants[INFER__K_SCALE_BITS] = layout->scale_bits;
    constants[INFER__K_SUPER_BITS] = layout->super_bits;
    constants[INFER__K_ZERO] = layout->zero;
    constants[INFER__K_GRID_SIZE] = infer__vk_find_grid(layout).size;
    constants[INFER__K_WIDTH] = product->width;
    constants[INFER__K_STACKING] = product->stacking;
    constants[INFER__K_STACK] = product->stack;
    infer__vk_set_float(dispatch, INFER__K_UNIT, ldexpf(1, layout->unit_power));
    dispatch->arguments.product.token_count = rows;
    dispatch->arguments.product.weights = matrix->address;
    dispatch->arguments.product.grid = matrix->grid;
    dispatch->arguments.product.strip_count = matrix->strip_count;
}

static void infer__vk_set_tiling(infer__vk_dispatch *dispatch, const infer__vk_tiling *tiling,
                                 const infer__vk_adapter *adapter) {
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_TILE_TOKENS] = tiling->tile_tokens;
    constants[INFER__K_TILE_STRIPS] = tiling->tile_strips;
    constants[INFER__K_TEAM_TOKENS] = tiling->team_tokens;
    constants[INFER__K_TEAM_STRIPS] = tiling->team_strips;
    constants[INFER__K_PARTS] = tiling->parts;
    constants[INFER__K_CHOICE_PARTS] = INFER__MAX(tiling->choice_parts, 1);
    constants[INFER__K_PASS_TOKENS] = tiling->pass_tokens;
    constants[INFER__K_MATRIX_M] = adapter->matrix_m;
    constants[INFER__K_MATRIX_N] = adapter->matrix_n;
    constants[INFER__K_MATRIX_K] = adapter->matrix_k;
}

/* A gate whose two matrices are not alike stores the first one's sums, for the second to finish. */
static int infer__vk_is_early_gate(const infer__vk_lowering *lowering, const infer__vk_product *product,
                                   const infer__vk_matrix *matrix) {
    return product->is_gated && !matrix->is_paired && matrix->segments == lowering->step->segments;
}

static void infer__vk_set_finish(const infer__vk_lowering *lowering, infer__vk_dispatch *dispatch,
                                 const infer__vk_product *product, const infer__vk_matrix *matrix) {
    const infer__step *step = lowering->step;
    struct infer__product_arguments *arguments = &dispatch->arguments.product;
    uint32_t *constants = dispatch->variant.constants, *flags = &constants[INFER__K_FLAGS];
    arguments->bias = step->addend ? infer__vk_reads(lowering, step->addend) : product->bias;
    constants[INFER__K_BIAS_STRIDE] = step->addend ? infer__vk_slot_stride(lowering->runner, step->addend) : 0;
    *flags = arguments->bias ? INFER__DO_BIAS : 0;
    arguments->result_stride = product->output_stride;
    if (infer__vk_is_early_gate(lowering, product, matrix)) {
        *flags |= INFER__DO_STORE;
        infer__vk_set_float(dispatch, INFER__K_SCALE, 1);
        arguments->result = infer__vk_writes(lowering, INFER__VK_GATE_SUMS);
        return;
    }
    *flags |= product->flags | (product->adds ? INFER__DO_ADD : 0);
    constants[INFER__K_ACTIVATION] = product->activation;
    infer__vk_set_float(dispatch, INFER__K_LIMIT, product->activation ? step->limit : 0);
    infer__vk_set_float(dispatch, INFER__K_SCALE, product->scale);
    if (product->is_gated) *flags |= matrix->is_paired ? INFER__DO_GATE_PAIRED : INFER__DO_GATE_STORED;
    if (*flags & INFER__DO_GATE_STORED) {
        constants[INFER__K_SECOND_STRIDE] = product->output_stride;
        arguments->second = infer__vk_reads(lowering, INFER__VK_GATE_SUMS);
    } else if (step->times) {
        *flags |= step->times == INFER__TIMES_EACH ? INFER__DO_TIMES_EACH : INFER__DO_TIMES_SIGMOID;
        constants[INFER__K_SECOND_STRIDE] = infer__vk_slot_stride(lowering->runner, step->second);
        arguments->second = infer__vk_reads(lowering, step->second) + step->times_at * sizeof(float);
    }
    if (product->output_form == INFER__OPERAND_HALF) {
        constants[INFER__K_OUTPUT_FORM] = INFER__OPERAND_HALF;
        arguments->next_operand = infer__vk_writes(lowering, product->output);
    } else {
        *flags |= INFER__DO_STORE;
        arguments->result = infer__vk_writes(lowering, product->output);
    }
    if (*flags & INFER__DO_NEXT_NORM) {
        constants[INFER__K_OUTPUT_FORM] = lowering->fed.form;
        arguments->next_norm = lowering->fed.norm;
        arguments->next_operand = infer__vk_writes(lowering, INFER__VK_NORMED);
        arguments->totals = infer__vk_writes(lowering, INFER__VK_SQUARES);
    }
    if (*flags & INFER__DO_MAXIMA) arguments->totals = infer__vk_writes(lowering, INFER__VK_MAXIMA);
}

/* See shaders/lib/weights.glsl. The boost brings the matrix's largest scale to the top of f16's range. */
static void infer__vk_boost_scales(struct infer__product_arguments *arguments, const infer__vk_matrix *matrix) {
    const infer__vk_layout *layout = matrix->layout;
    if (!infer__vk_is_quantised(layout)) return;
    int boost = 30; /* what two f16 factors can reach */
    while (boost > 0 && ldexpf(matrix->largest_scale * (float)layout->most, boost) > 65000) boost--;
    for (int i = 0; i < 2; i++) {
        const int of_scale = (boost + i) / 2, of_second = !infer__vk_has_minimum(layout) ? of_scale
                                                          : i                            ? boost - 24
                                                                                         : 0;
        arguments->boosts[i] =
            infer__float_to_half(ldexpf(1, of_scale)) | (uint32_t)infer__float_to_half(ldexpf(1, of_second)) << 16;
    }
    arguments->gain = ldexpf(arguments->gain, 24 - boost + layout->unit_power);
}

/* Multiplies by the strips from `first` up to `end` of the step's matrix `index`. `rows` is those that meet each route.
 */
static void infer__vk_multiply_strips(const infer__vk_lowering *lowering, const infer__vk_product *product,
                                      uint32_t index, const infer__vk_tiling *tiling, uint32_t rows, uint32_t first,
                                      uint32_t end) {
    if (first == end) return;
    const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed, index);
    const infer__vk_input *input = &product->input;
    infer__vk_dispatch *dispatch =
        infer__vk_add_dispatch(lowering, product->kernel, tiling->threads,
                               infer__vk_tile_count(tiling, end - first, rows) * product->route_count);
    infer__vk_set_matrix(dispatch, product, matrix, rows);
    infer__vk_set_tiling(dispatch, tiling, &lowering->device->adapter);
    infer__vk_set_finish(lowering, dispatch, product, matrix);
    dispatch->variant.constants[INFER__K_FACTOR] = input->factor_kind;
    if (input->factor_kind == INFER__FACTOR_SQUARES)
        infer__vk_set_float(dispatch, INFER__K_EPSILON, lowering->step->epsilon);
    dispatch->operations = 2.0 * rows * product->route_count * (end - first) * matrix->cells * INFER__STRIP_ROWS *
                           INFER__CELL_COLUMNS * (product->stacking == INFER__STACK_JOINED ? product->stack : 1);
    /* A product's dispatches write different columns, but an unpaired gate's second matrix waits for the first. */
    if (dispatch > lowering->runner->dispatches) {
        const infer__vk_dispatch *previous = dispatch - 1;
        dispatch->beside_previous = previous->step == dispatch->step && previous->writes == dispatch->writes;
    }

    struct infer__product_arguments *arguments = &dispatch->arguments.product;
    arguments->operand = infer__vk_reads(lowering, input->operand);
    if (input->factor_kind != INFER__FACTOR_FIXED) arguments->factors = infer__vk_reads(lowering, input->factors);
    if (product->stacking) {
        arguments->routes = product->routes ? infer__vk_reads(lowering, product->routes) : lowering->placed->routes;
        arguments->weights = arguments->routes + index * sizeof(uint64_t);
    }
    arguments->first_strip = first;
    arguments->first_row = matrix->first_row;
    arguments->row_count = matrix->row_count;
    arguments->gain = input->gain * infer__segment_factor(matrix->segments);
    if (product->kernel == infer__kernel_product_fragment) infer__vk_boost_scales(arguments, matrix);
}

static void infer__vk_lower_product(infer__vk_lowering *lowering) {
    const infer__vk_device *device = lowering->device;
    const infer__vk_step *placed = lowering->placed;
    const infer__vk_tiling *forced = &lowering->runner->forced_tiling;
    const uint32_t rows = lowering->rows;
    infer__vk_product product = infer__vk_describe_product(lowering);
    product.kernel = infer__vk_kernel_for(lowering, placed, 0, placed->matrix_count, rows);
    product.input = infer__vk_lower_input(lowering, infer__vk_operand_form(product.kernel));
    if (product.output == INFER__SLOT_RESULT && !lowering->plan->pooling) product.flags |= INFER__DO_MAXIMA;
    if (lowering->step->input_stride) {
        product.stacking = INFER__STACK_GROUPS;
        product.stack = product.route_count = placed->stack_size;
    }
    infer__vk_feed_next_norm(lowering, &product);

    infer__vk_tiling large;
    INFER__ZERO(large);
    uint32_t strips = 0; /* of all the matrices, which run side by side */
    int takes_large_tiles = product.kernel == infer__kernel_product_fragment && rows > INFER__FEW_ROWS &&
                            !product.stacking && !forced->threads;
    for (uint32_t i = 0; i < placed->matrix_count; i++) {
        const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, placed, i);
        strips += matrix->strip_count * placed->stack_size;
        takes_large_tiles &= infer__vk_large_tiling(device, matrix, &large);
    }
    const infer__vk_matrix *first = infer__vk_step_matrix(lowering->weights, placed, 0);
    uint32_t large_strips =
        takes_large_tiles ? infer__vk_strips_in_large_tiles(device, first, strips, rows, &large) : 0;
    strips -= large_strips;
    /* The last matrix is often small and of a wider type. When decoding it takes the longest, so it starts first. */
    const int goes_backwards = rows <= INFER__FEW_ROWS && !product.is_gated;
    for (uint32_t turn = 0; turn < placed->matrix_count; turn++) {
        const uint32_t i = goes_backwards ? placed->matrix_count - 1 - turn : turn;
        const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, placed, i);
        const int is_forced = forced->threads && rows == lowering->shape->rows && forced->parts <= matrix->cells;
        const infer__vk_tiling tiling =
            is_forced ? *forced : infer__vk_choose_tiling(device, product.kernel, matrix, strips, rows);
        const uint32_t cut =
            large_strips ? INFER__MIN(INFER__ROUND_UP(large_strips, large.tile_strips), matrix->strip_count) : 0;
        large_strips -= INFER__MIN(large_strips, cut);
        infer__vk_multiply_strips(lowering, &product, i, &large, rows, 0, cut);
        infer__vk_multiply_strips(lowering, &product, i, &tiling, rows, cut, matrix->strip_count);
    }
}

static void infer__vk_lower_embedding(infer__vk_lowering *lowering) {
    const infer__step *step = lowering->step;
    infer__vk_product product = infer__vk_describe_product(lowering);
    product.flags = step->embeds_position ? INFER__DO_BY_POSITION : step->embeds_text ? INFER__DO_BY_TEXT : 0;
    infer__vk_feed_next_norm(lowering, &product);
    for (uint32_t i = 0; i < product.end_matrix; i++) {
        const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed, i);
        infer__vk_dispatch *dispatch = infer__vk_add_dispatch(lowering, infer__kernel_embed, 128,
                                                              lowering->rows * INFER__DIVIDE_UP(matrix->cells, 4));
        infer__vk_set_matrix(dispatch, &product, matrix, lowering->rows);
        infer__vk_set_finish(lowering, dispatch, &product, matrix);
        dispatch->beside_previous = i > 0;
        struct infer__product_arguments *arguments = &dispatch->arguments.product;
        arguments->operand = infer__vk_reads(lowering, INFER__VK_BATCH);
        arguments->row_count = product.width;
        arguments->first_strip = matrix->first_row / INFER__STRIP_ROWS;
        arguments->gain = 1;
    }
}
