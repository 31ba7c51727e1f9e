/* Plans attention: ordinary, and latent. */

static int infer__is_each_nth_layer(const infer__builder *builder, uint32_t period) {
    return period && (builder->layer + 1) % period == 0;
}

/* A window that holds the whole context is none. */
static uint32_t infer__read_window(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    if (!builder->architecture->full_period) return 0;
    const uint32_t window = infer__read_integer(builder, "attention.sliding_window", 0, 0, UINT32_MAX);
    return window < planner->plan->context_length || infer__has_trait(builder, INFER__PLAIN_WINDOWS) ? window : 0;
}

static int infer__layer_has_window(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    const char *name = "attention.sliding_window_pattern";
    const infer_value *pattern = infer__model_value(builder, name);
    if (!planner->attentions[1].window) return 0;
    if (pattern && pattern->type == INFER_VALUE_ARRAY) return infer__read_flag(builder, name, 0);
    const uint32_t period = infer__read_integer(builder, name, builder->architecture->full_period, 0, INFER__NEVER);
    return !infer__is_each_nth_layer(builder, period);
}

static uint32_t infer__read_head_size(infer__planner *planner, int has_window) {
    infer__builder *builder = planner->builder;
    const int is_own = has_window && infer__model_value(builder, "attention.key_length_swa");
    const char *key = is_own ? "attention.key_length_swa" : "attention.key_length";
    const char *value = is_own ? "attention.value_length_swa" : "attention.value_length";
    uint32_t size = 0;
    if (!infer__model_value(builder, key)) {
        size = planner->width / infer__read_count(builder, "attention.head_count", 0, INFER__MAX_HEADS);
    }
    size = infer__read_count(builder, key, size, INFER__MAX_HEAD_SIZE);
    if (infer__read_count(builder, value, size, INFER__MAX_HEAD_SIZE) != size) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED,
                      "key '%s' differs from the keys' length, which is not supported", builder->key);
    }
    return size;
}

/* The sizes of a latent head before it is compressed. Older files give them in the keys of the compressed sizes. */
static uint32_t infer__read_expanded_size(infer__builder *builder, const char *name, const char *old_name) {
    return infer__read_count(builder, infer__model_value(builder, name) ? name : old_name, 0, INFER__MAX_HEAD_SIZE);
}

static float infer__standard_score_scale(infer__planner *planner, uint32_t head_size) {
    enum { GEMMA2_27B_LAYERS = 46, GEMMA3_27B_LAYERS = 62 }; /* whose files leave out that their scale differs */
    infer__builder *builder = planner->builder;
    const uint32_t layers = planner->plan->layer_count;
    if (infer__has_trait(builder, INFER__VALUE_NORM)) return 1;
    if (infer__has_trait(builder, INFER__SANDWICH_NORMS) &&
        (layers == GEMMA2_27B_LAYERS || layers == GEMMA3_27B_LAYERS)) {
        return sqrtf((float)infer__read_count(builder, "attention.head_count", 0, INFER__MAX_HEADS) /
                     (float)planner->width);
    }
    return 1 / sqrtf((float)head_size);
}

/* What all the layers with this window have in common. */
static void infer__read_attention(infer__planner *planner, infer__attention *attention, uint32_t window) {
    infer__builder *builder = planner->builder;
    attention->window = window;
    attention->latent_size = infer__read_integer(builder, "attention.kv_lora_rank", 0, 0, INFER__MAX_HEAD_SIZE);
    if (attention->latent_size) {
        attention->query_stride = attention->latent_size;
        attention->rotated_stride =
            infer__read_expanded_size(builder, "attention.key_length_mla", "attention.key_length");
        const uint32_t rotated = infer__read_count(builder, "rope.dimension_count", 0, attention->rotated_stride - 1);
        attention->rotated_at = attention->rotated_stride - rotated;
        attention->head_size = attention->latent_size + rotated;
    } else {
        attention->head_size = infer__read_head_size(planner, window != 0);
        attention->has_gate = infer__has_trait(builder, INFER__GATED_ATTENTION);
        attention->query_stride = attention->head_size * (attention->has_gate ? 2 : 1);
    }
    const float scale =
        infer__standard_score_scale(planner, attention->latent_size ? attention->rotated_stride : attention->head_size);
    attention->scale = infer__read_number(builder, "attention.scale", INFER__OPTIONAL, scale);
    attention->score_limit = infer__read_number(builder, "attn_logit_softcapping", INFER__OPTIONAL, 0);
    attention->heat = infer__read_number(builder, "attention.temperature_scale", INFER__OPTIONAL, 0);
    if (attention->heat > 0) {
        attention->heat_period =
            infer__read_count(builder, "attention.temperature_length", infer__original_length(builder), UINT32_MAX);
    }
    if (infer__has_trait(builder, INFER__VALUE_NORM)) {
        const float one = 1;
        attention->value_norm = infer__repeat_floats(builder, &one, 1, attention->head_size);
    }
    infer__read_rope(builder, attention);
    if (attention->rope.long_frequencies) planner->plan->short_length = infer__original_length(builder);
}

/* An encoder's layers take turns in one cache layer, and a layer that only reads takes the latest of its kind. */
static void infer__assign_cache_layer(infer__planner *planner, infer__attention *attention) {
    infer__plan *plan = planner->plan;
    plan->window = INFER__MAX(plan->window, attention->window);
    if (!attention->only_reads_cache && !(plan->is_bidirectional && plan->cache_layer_count)) {
        attention->cache_layer = plan->cache_layer_count++;
        plan->cache_layers[attention->cache_layer] = attention;
        return;
    }
    for (uint32_t layer = plan->cache_layer_count; layer--;) {
        const infer__attention *owner = plan->cache_layers[layer];
        if (owner->window != attention->window) continue;
        attention->cache_layer = layer;
        if (owner->kv_heads == attention->kv_heads) return;
        break;
    }
    INFER__REFUSE(planner->builder, INFER_ERROR_CORRUPT, "layer %u shares keys and values with no layer of its shape",
                  planner->builder->layer);
}

/* Returns the slot of its results. */
static infer__slot infer__add_attention(infer__planner *planner, const infer__attention *attention, infer__slot input) {
    const infer__slot output = infer__slot_for(planner, "attended", attention->heads * infer__attended_size(attention));
    infer__step *step = infer__add_step(planner, INFER__STEP_ATTENTION, "attention", input, output);
    step->attention = *attention;
    infer__assign_cache_layer(planner, &step->attention);
    return output;
}

static infer__slot infer__plan_heads(infer__planner *planner, infer__attention *attention, infer__norm norm) {
    infer__builder *builder = planner->builder;
    infer__step *step = infer__add_product(planner, "qkv", INFER__SLOT_RESIDUAL, norm);
    const uint32_t queries = attention->heads * attention->query_stride;
    const uint32_t keys = attention->kv_heads * attention->head_size;
    uint32_t width = 0;
    if (infer__has_weights(builder, "attn_qkv")) {
        infer__add_segment(planner, step, "attn_qkv", queries + 2 * keys, &width);
        attention->key_at = queries;
        attention->value_at = queries + keys;
    } else {
        infer__add_segment(planner, step, "attn_q", queries, &width);
        if (!attention->only_reads_cache) {
            attention->key_at = attention->value_at = infer__add_segment(planner, step, "attn_k", keys, &width);
            if (!attention->value_norm || infer__has_weights(builder, "attn_v")) {
                attention->value_at = infer__add_segment(planner, step, "attn_v", keys, &width);
            }
        }
    }
    step->output = infer__slot_for(planner, "qkv", width);
    return step->output;
}

static infer__slot infer__plan_ordinary_attention(infer__planner *planner, infer__attention *attention,
                                                  infer__norm norm) {
    infer__builder *builder = planner->builder;
    const uint32_t layers = planner->plan->layer_count, size = attention->head_size;
    attention->kv_heads = infer__read_divisor(builder, "attention.head_count_kv", attention->heads, attention->heads);
    attention->only_reads_cache =
        builder->layer >= layers - infer__read_integer(builder, "attention.shared_kv_layers", 0, 0, layers);
    const infer__slot heads = infer__plan_heads(planner, attention, norm);
    if (infer__has_trait(builder, INFER__HEAD_NORMS)) {
        attention->query_norm = infer__take_vector(builder, "attn_q_norm", ".weight", INFER__REQUIRED, size);
        if (!attention->only_reads_cache) {
            attention->key_norm = infer__take_vector(builder, "attn_k_norm", ".weight", INFER__REQUIRED, size);
        }
    }
    for (const char *side = "kv"; attention->only_reads_cache && *side; side++) {
        char unused[48]; /* some checkpoints keep them */
        snprintf(unused, sizeof unused, "%sattn_%c", builder->prefix, *side);
        infer__skip_tensors(builder, unused);
    }
    attention->sinks = infer__take_vector(builder, "attn_sinks", ".weight", INFER__OPTIONAL, attention->heads);
    return infer__add_attention(planner, attention, heads);
}

/* ---- Latent attention (DeepSeek-V2). The matrices that would expand each cached key and value are applied to the
 * query and the result instead. ---- */

/* Each matrix transposed, as F16. */
static infer__segment infer__transpose_stack(infer__builder *builder, infer__segment stack) {
    infer_tensor *tensor = (infer_tensor *)infer__builder_allocate(builder, 1, sizeof(infer_tensor));
    if (!tensor) return stack;
    *tensor = *stack.weights;
    const size_t width = infer__segment_inputs(&stack), rows = infer__segment_outputs(&stack);
    const size_t matrices = (size_t)tensor->dimensions[2], row_bytes = (size_t)infer_row_size(tensor->type, width);
    float *row = (float *)infer__builder_allocate(builder, width, sizeof(float));
    uint8_t *halves = (uint8_t *)infer__builder_allocate(builder, matrices, 2 * width * rows);
    for (size_t i = 0; halves && i < matrices * rows; i++) {
        const size_t matrix = i / rows, at = matrix * stack.stack_stride + i % rows * row_bytes;
        infer__type_info(tensor->type)->dequantize((const char *)tensor->data + at, row, width);
        for (size_t k = 0; k < width; k++)
            infer__store_half(halves + 2 * ((matrix * width + k) * rows + i % rows), row[k]);
    }
    tensor->type = INFER_TYPE_F16;
    tensor->dimensions[0] = rows;
    tensor->dimensions[1] = width;
    tensor->data = halves;
    stack.stack_stride = 2 * width * rows;
    tensor->size = stack.stack_stride * matrices;
    stack.weights = tensor;
    return stack;
}

/* For each head, the matrix that takes a query to the latent, and the one that takes the latent to a value. Older files
 * have both in one tensor, and the first the other way round. */
static void infer__take_expansions(infer__builder *builder, const infer__attention *attention, uint32_t value_size,
                                   infer__segment expansions[2]) {
    const uint32_t heads = attention->heads, latent = attention->latent_size, key_size = attention->rotated_at;
    if (!infer__has_weights(builder, "attn_kv_b")) {
        expansions[INFER__KEYS] = infer__take_stack(builder, "attn_k_b", key_size, latent, heads);
        expansions[INFER__VALUES] = infer__take_stack(builder, "attn_v_b", latent, value_size, heads);
        return;
    }
    infer__segment both = infer__take_stack(builder, "attn_kv_b", latent, heads * (key_size + value_size), 1);
    infer_tensor stack;
    if (both.bias) INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%sattn_kv_b' has a bias", builder->prefix);
    if (both.weights) {
        stack = *both.weights;
        stack.dimension_count = 3;
        stack.dimensions[1] /= heads;
        stack.dimensions[2] = heads;
        both.weights = &stack;
        both.stack_stride /= heads;
    }
    expansions[INFER__KEYS] = infer__transpose_stack(builder, infer__segment_rows(builder, both, 0, key_size));
    expansions[INFER__VALUES] = infer__segment_rows(builder, both, key_size, value_size);
}

static infer__step *infer__add_head_products(infer__planner *planner, const char *name, infer__slot input,
                                             uint32_t input_stride, infer__segment stack) {
    infer__step *step = infer__add_plain_product(planner, name, input);
    step->segments[step->segment_count++] = stack;
    step->input_stride = input_stride;
    return step;
}

static infer__slot infer__plan_latent_attention(infer__planner *planner, infer__attention *attention,
                                                infer__norm norm) {
    infer__builder *builder = planner->builder;
    const uint32_t heads = attention->heads, latent = attention->latent_size;
    const uint32_t value_size =
        infer__read_expanded_size(builder, "attention.value_length_mla", "attention.value_length");
    infer__segment expansions[2];
    infer__take_expansions(builder, attention, value_size, expansions);
    attention->kv_heads = 1;
    attention->key_norm = infer__take_vector(builder, "attn_kv_a_norm", ".weight", INFER__REQUIRED, latent);

    uint32_t width = 0;
    infer__step *keys = infer__add_product(planner, "qkv", INFER__SLOT_RESIDUAL, norm), *queries = keys;
    if (infer__has_weights(builder, "attn_q_a")) {
        const uint32_t rank = infer__read_count(builder, "attention.q_lora_rank", 0, INFER__MAX_WIDTH);
        infer__step *step = infer__add_product(planner, "query_down", INFER__SLOT_RESIDUAL, norm);
        const infer__slot low = infer__fill_slot(planner, step, "attn_q_a", rank, "low query");
        queries = infer__add_product(planner, "query_up", low, infer__take_norm(planner, "attn_q_a_norm", rank, 1));
    }
    infer__add_segment(planner, queries, queries == keys ? "attn_q" : "attn_q_b", heads * attention->rotated_stride,
                       &width);
    attention->key_at = attention->value_at =
        infer__add_segment(planner, keys, "attn_kv_a_mqa", attention->head_size, &width);
    attention->query_at = expansions[INFER__KEYS].output_at = infer__take_columns(&width, heads * latent);
    const infer__slot slot = keys->output = queries->output = infer__slot_for(planner, "qkv", width);
    infer__add_head_products(planner, "absorb", slot, attention->rotated_stride, expansions[INFER__KEYS])->output =
        slot;

    const infer__slot attended = infer__add_attention(planner, attention, slot);
    infer__step *step = infer__add_head_products(planner, "expand", attended, latent, expansions[INFER__VALUES]);
    step->output = infer__slot_for(planner, "values", heads * value_size);
    return step->output;
}

static void infer__plan_attention(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    infer__attention attention = planner->attentions[infer__layer_has_window(planner)];
    attention.heads = infer__read_count(builder, "attention.head_count", 0, INFER__MAX_HEADS);
    const int has_rope = !infer__is_each_nth_layer(builder, builder->architecture->ropeless_period);
    if (!infer__read_flag(builder, "attention.rope_pattern", has_rope)) attention.rope.pair_count = 0;
    const infer__slot values = attention.latent_size ? infer__plan_latent_attention(planner, &attention, norm)
                                                     : infer__plan_ordinary_attention(planner, &attention, norm);
    infer__add_exit(planner, "attention_out", "attn_output", values);
}
