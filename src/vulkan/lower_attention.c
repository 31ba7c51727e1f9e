/* The dispatches of attention. */

static uint32_t infer__vk_attention_flags(const infer__plan *plan, const infer__attention *attention) {
    return (attention->rope.split_halves ? INFER__ATTENTION_SPLIT_HALVES : 0) |
           (attention->rope.long_frequencies ? INFER__ATTENTION_LONG_ROPE : 0) |
           (attention->query_norm ? INFER__ATTENTION_QUERY_NORM : 0) |
           (attention->key_norm ? INFER__ATTENTION_KEY_NORM : 0) |
           (attention->value_norm ? INFER__ATTENTION_VALUE_NORM : 0) |
           (attention->has_gate ? INFER__ATTENTION_GATE : 0) | (attention->sinks ? INFER__ATTENTION_SINKS : 0) |
           (attention->only_reads_cache ? INFER__ATTENTION_ONLY_READS : 0) |
           (plan->is_bidirectional ? INFER__ATTENTION_BIDIRECTIONAL : 0) |
           (attention->score_limit != 0 ? INFER__ATTENTION_LIMIT : 0);
}

static void infer__vk_set_heads(const infer__vk_lowering *lowering, infer__vk_dispatch *dispatch) {
    const infer__attention *attention = &lowering->step->attention;
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_OUTPUT_FORM] = lowering->runner->backend->slot_forms[lowering->step->output];
    constants[INFER__K_FLAGS] = infer__vk_attention_flags(lowering->plan, attention);
    constants[INFER__K_HEAD_SIZE] = attention->head_size;
    constants[INFER__K_LATENT_SIZE] = attention->latent_size;
    constants[INFER__K_GROUP] = infer__vk_group(attention);
    constants[INFER__K_KV_HEADS] = attention->kv_heads;
    constants[INFER__K_ROPE_PAIRS] = attention->rope.pair_count;
    constants[INFER__K_KEY_BITS] = infer__vk_cache_bits(lowering->runner, INFER__KEYS);
    constants[INFER__K_VALUE_BITS] = infer__vk_cache_bits(lowering->runner, INFER__VALUES);
    constants[INFER__K_WINDOW] = attention->window;
    constants[INFER__K_HEAT_PERIOD] = attention->heat != 0 ? attention->heat_period : 0;
    constants[INFER__K_QUERY_AT] = attention->query_at;
    constants[INFER__K_QUERY_STRIDE] = attention->query_stride;
    constants[INFER__K_KEY_AT] = attention->key_at;
    constants[INFER__K_VALUE_AT] = attention->value_at;
    constants[INFER__K_ROTATED_AT] = attention->rotated_at;
    constants[INFER__K_ROTATED_STRIDE] = attention->rotated_stride;
    infer__vk_set_float(dispatch, INFER__K_HEAT, attention->heat);
    infer__vk_set_float(dispatch, INFER__K_LIMIT, attention->score_limit);
    infer__vk_set_float(dispatch, INFER__K_EPSILON, lowering->step->epsilon);
}

/* Where the step's layer starts in a page. */
static uint32_t infer__vk_layer_offset(const infer__vk_lowering *lowering) {
    const infer__step *step = lowering->step;
    return infer__is_visiting(step) ? 0 : lowering->runner->layer_offsets[step->attention.cache_layer];
}

/* Sets what the kernels have in common. */
static infer__vk_dispatch *infer__vk_add_attention(const infer__vk_lowering *lowering, infer__vk_kernel kernel,
                                                   uint32_t threads, uint32_t groups) {
    const infer__step *step = lowering->step;
    const infer__attention *attention = &step->attention;
    const infer__page_kind kind = infer__attention_page_kind(attention);
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(lowering, kernel, threads, groups);
    infer__vk_set_heads(lowering, dispatch);
    struct infer__attention_arguments *arguments = &dispatch->arguments.attention;
    arguments->row_count = lowering->rows;
    arguments->batch = infer__vk_reads(lowering, INFER__VK_BATCH);
    arguments->qkv = infer__vk_reads(lowering, step->input);
    arguments->tables = lowering->placed->tables;
    arguments->layer_offset = infer__vk_layer_offset(lowering);
    arguments->qkv_stride = infer__vk_slot_stride(lowering->runner, step->input);
    arguments->result_stride = infer__vk_slot_stride(lowering->runner, step->output);
    arguments->runs_at = lowering->table.runs_at;
    arguments->order_at = lowering->table.order_at;
    arguments->tiles_at = lowering->table.tiles_at[lowering->placed->attention_shape];
    arguments->pages_at = lowering->table.pages_at[kind];
    arguments->page_stride = lowering->shape->page_strides[kind];
    arguments->splits = lowering->shape->divisions[lowering->placed->attention_shape].splits;
    arguments->scale = attention->scale;
    arguments->magnitude = attention->rope.magnitude;
    return dispatch;
}

static void infer__vk_lower_rotation(const infer__vk_lowering *lowering) {
    const infer__attention *attention = &lowering->step->attention;
    const uint32_t sides = attention->only_reads_cache ? 0 : attention->latent_size ? 1 : 2;
    const uint32_t heads = lowering->rows * (attention->heads + sides * attention->kv_heads);
    const uint32_t heads_at_once = 128 / (infer__vk_padded_head(attention) / 8);
    infer__vk_dispatch *dispatch =
        infer__vk_add_attention(lowering, infer__kernel_attention_rotate, 128, INFER__DIVIDE_UP(heads, heads_at_once));
    dispatch->arguments.attention.queries = infer__vk_writes(lowering, INFER__VK_QUERIES);
    infer__vk_writes(lowering, INFER__VK_CACHE);
}

static void infer__vk_lower_attention(const infer__vk_lowering *lowering) {
    const infer__attention *attention = &lowering->step->attention;
    const infer__vk_division *division = &lowering->shape->divisions[lowering->placed->attention_shape];
    const infer__vk_attention_tiling *tiling = &division->tiling;
    const int is_decoding = infer__vk_attention_decodes(lowering->shape, attention);
    if (!is_decoding) infer__vk_lower_rotation(lowering);

    infer__vk_dispatch *dispatch = infer__vk_add_attention(lowering, tiling->kernel, tiling->threads,
                                                           division->tiles * division->splits * attention->kv_heads);
    uint32_t *constants = dispatch->variant.constants;
    constants[INFER__K_FLAGS] |=
        (is_decoding ? INFER__ATTENTION_DECODING : 0) | (division->splits > 1 ? INFER__ATTENTION_SPLIT : 0);
    constants[INFER__K_TILE_LINES] = tiling->tile_lines;
    constants[INFER__K_PARTS] = tiling->parts;
    constants[INFER__K_HEAD_PARTS] = tiling->head_parts;
    constants[INFER__K_STAGED] = tiling->staged_chunks;
    dispatch->operations = 4.0 * lowering->rows * attention->heads * attention->head_size *
                           dispatch->arguments.attention.page_stride * INFER__PAGE_TOKENS;
    infer__vk_reads(lowering, INFER__VK_CACHE);
    if (is_decoding) infer__vk_writes(lowering, INFER__VK_CACHE);
    if (!is_decoding) dispatch->arguments.attention.queries = infer__vk_reads(lowering, INFER__VK_QUERIES);

    if (division->splits > 1) {
        dispatch->arguments.attention.partials = infer__vk_writes(lowering, INFER__VK_PARTIALS);
        const uint32_t threads = attention->head_size > 128 || division->splits > 16 ? 512 : 128;
        dispatch = infer__vk_add_attention(lowering, infer__kernel_attention_merge,
                                           infer__vk_threads_up_to(lowering->device, threads),
                                           lowering->rows * attention->heads);
        dispatch->arguments.attention.partials = infer__vk_reads(lowering, INFER__VK_PARTIALS);
    }
    dispatch->arguments.attention.result = infer__vk_writes(lowering, lowering->step->output);
}
