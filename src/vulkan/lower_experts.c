/* The dispatches of a mixture of experts. Routing stays on the device, so the commands are the same whichever experts
 * are chosen.
 *
 * With few rows, each choice is a product of one token, and `down` sums a row's choices as if they were one matrix.
 * With more, the choices are sorted by expert, each expert's are multiplied in tiles, and a last dispatch mixes the
 * results.
 */

static infer__vk_dispatch *infer__vk_add_routing(const infer__vk_lowering *lowering, infer__vk_kernel kernel,
                                                 uint32_t threads, uint32_t groups) {
    infer__vk_dispatch *dispatch =
        infer__vk_add_dispatch(lowering, kernel, infer__vk_threads_up_to(lowering->device, threads), groups);
    dispatch->variant.constants[INFER__K_EXPERTS] = lowering->step->experts.count;
    dispatch->arguments.route.experts = lowering->placed->routes;
    dispatch->arguments.route.choices = infer__vk_writes(lowering, INFER__VK_CHOICES);
    return dispatch;
}

static void infer__vk_choose_experts(const infer__vk_lowering *lowering) {
    const infer__experts *experts = &lowering->step->experts;
    const uint32_t shares = lowering->rows <= INFER__FEW_ROWS ? 4 : 1; /* of each expert's counting */
    const uint32_t threads = INFER__MAX(infer__vk_power_of_two_from(experts->count) * shares, 32);
    infer__vk_dispatch *dispatch = infer__vk_add_routing(lowering, infer__kernel_route, threads, lowering->rows);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_USED] = experts->used;
    constants[INFER__K_GROUPS] = experts->groups;
    constants[INFER__K_USED_GROUPS] = experts->used_groups;
    constants[INFER__K_GROUP_RANKS] = experts->group_ranks;
    struct infer__route_arguments *arguments = &dispatch->arguments.route;
    arguments->logits = infer__vk_reads(lowering, lowering->step->second);
    arguments->logits_stride = infer__vk_slot_stride(lowering->runner, lowering->step->second);
    arguments->choice_bias = lowering->placed->tables;
    arguments->uses_sigmoid = experts->uses_sigmoid != 0;
    arguments->normalises = experts->normalises != 0;
}

/* Of each route. */
static void infer__vk_multiply_experts(const infer__vk_lowering *lowering, const infer__vk_product *product,
                                       uint32_t tokens, uint32_t busy_routes) {
    const infer__vk_device *device = lowering->device;
    for (uint32_t i = product->first_matrix; i < product->end_matrix; i++) {
        const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed, i);
        const uint32_t strips = matrix->strip_count * busy_routes;
        infer__vk_tiling tiling = lowering->runner->forced_tiling;
        if (product->stacking == INFER__STACK_JOINED) {
            tiling = infer__vk_joined_tiling(device, product->kernel, matrix, strips, product->stack);
        } else if (!tiling.threads || tiling.parts > matrix->cells) {
            tiling = product->stacking == INFER__STACK_APART
                         ? infer__vk_choose_tiling(device, product->kernel, matrix, strips, 1)
                         : infer__vk_sorted_tiling(device, product->kernel, matrix, strips, tokens);
        }
        infer__vk_multiply_strips(lowering, product, i, &tiling, tokens, 0, matrix->strip_count);
    }
}

static void infer__vk_lower_few_choices(infer__vk_lowering *lowering, infer__vk_product *up, infer__vk_product *down) {
    up->stack = down->stack = lowering->step->experts.used;
    up->routes = down->routes = INFER__VK_CHOICES;
    up->stacking = INFER__STACK_APART;
    up->route_count = lowering->rows * up->stack;
    up->output_stride *= up->stack;
    up->flags = INFER__DO_WEIGH_CHOICE;
    up->input = infer__vk_lower_input(lowering, infer__vk_operand_form(up->kernel));
    infer__vk_multiply_experts(lowering, up, 1, up->route_count);

    down->stacking = INFER__STACK_JOINED;
    down->route_count = lowering->rows;
    infer__vk_feed_next_norm(lowering, down);
    infer__vk_multiply_experts(lowering, down, 1, down->route_count);
}

/* Returns the dispatch, which has a workgroup for each row. */
static infer__vk_dispatch *infer__vk_add_choice_rows(const infer__vk_lowering *lowering, uint32_t source,
                                                     infer__slot like) {
    infer__vk_dispatch *dispatch = infer__vk_add_rows_kernel(lowering, lowering->rows, 1, lowering->plan->widths[like],
                                                             source, infer__vk_slot_stride(lowering->runner, like));
    dispatch->variant.constants[INFER__K_USED] = lowering->step->experts.used;
    dispatch->arguments.rows.routes = infer__vk_reads(lowering, INFER__VK_CHOICES);
    return dispatch;
}

static void infer__vk_lower_sorted_choices(infer__vk_lowering *lowering, infer__vk_product *up,
                                           infer__vk_product *down) {
    const infer__step *step = lowering->step;
    const infer__vk_tiling *forced = &lowering->runner->forced_tiling;
    const uint32_t choices = lowering->rows * step->experts.used,
                   busy_experts = INFER__MIN(choices, step->experts.count);
    const uint32_t tokens = forced->threads
                                ? forced->tile_tokens
                                : infer__vk_sorted_tile_tokens(lowering->device, choices, step->experts.count);
    const uint32_t likely_tiles = INFER__MAX(busy_experts, choices / tokens + busy_experts / 2);
    up->routes = down->routes = INFER__VK_TILE_ROUTES;
    up->stacking = down->stacking = INFER__STACK_SORTED;
    up->route_count = down->route_count = busy_experts + (choices - busy_experts) / tokens;

    struct infer__route_arguments *sorting =
        &infer__vk_add_routing(lowering, infer__kernel_sort, 1024, 1)->arguments.route;
    sorting->tiles = infer__vk_writes(lowering, INFER__VK_TILE_ROUTES);
    sorting->choice_count = choices;
    sorting->tile_count = up->route_count;
    sorting->tile_tokens = tokens;
    sorting->alignment = infer__vk_place_alignment(lowering->device);

    infer__vk_dispatch *dispatch = infer__vk_add_choice_rows(lowering, step->input, step->input);
    dispatch->groups = choices;
    dispatch->variant.constants[INFER__K_FLAGS] = INFER__ROW_SCATTER;
    up->input = infer__vk_make_operand(lowering, dispatch, step, infer__vk_operand_form(up->kernel));
    infer__vk_multiply_experts(lowering, up, tokens, likely_tiles);

    if (infer__vk_operand_form(down->kernel) != down->input.form) {
        const uint32_t places = infer__vk_place_count(lowering->device, &step->experts, lowering->rows);
        dispatch = infer__vk_add_rows_kernel(lowering, places, 1, down->width, up->output, up->output_stride);
        down->input = infer__vk_make_operand(lowering, dispatch, NULL, infer__vk_operand_form(down->kernel));
    }
    down->output = INFER__VK_EXPERT_RESULTS;
    down->output_form = up->output_form;
    down->adds = 0;
    down->scale = 1;
    infer__vk_multiply_experts(lowering, down, tokens, likely_tiles);

    dispatch = infer__vk_add_choice_rows(lowering, down->output, step->output);
    dispatch->variant.constants[INFER__K_MIXED_FORM] = down->output_form;
    infer__vk_make_result(lowering, dispatch, INFER__ROW_MIX);
}

static void infer__vk_lower_experts(infer__vk_lowering *lowering) {
    infer__vk_product up = infer__vk_describe_product(lowering), down = up;
    down.first_matrix = --up.end_matrix;
    up.kernel = infer__vk_kernel_for(lowering, lowering->placed, 0, up.end_matrix, lowering->rows);
    up.adds = 0;
    up.scale = 1;
    up.output = INFER__VK_EXPERT_HIDDEN;
    up.output_form = infer__vk_direct_form(lowering->device);
    down.width = infer__segment_inputs(&lowering->step->experts.down);
    up.output_stride = infer__vk_stride(down.width);
    down.kernel = infer__vk_kernel_for(lowering, lowering->placed, down.first_matrix, down.end_matrix, lowering->rows);
    down.input = infer__vk_direct_input(up.output, up.output_form);
    down.is_gated = 0;
    down.activation = INFER__ACTIVATION_NONE;
    down.bias = lowering->placed->down_bias;

    infer__vk_choose_experts(lowering);
    (lowering->rows <= INFER__FEW_ROWS ? infer__vk_lower_few_choices : infer__vk_lower_sorted_choices)(lowering, &up,
                                                                                                       &down);
}
