/* From a file to a plan. */

enum { INFER__SLOT_QKV = 2, INFER__SLOT_ATTENDED, INFER__SLOT_HIDDEN };
typedef enum infer__finish { INFER__FINISH_STORE, INFER__FINISH_ADD, INFER__FINISH_GATE_SILU } infer__finish;
enum { INFER__STEPS_PER_LAYER = 5, INFER__MAX_LAYERS = 4096, INFER__MAX_HEADS = 4096, INFER__MAX_HEAD_SIZE = 4096 };

/* What every layer has in common. */
typedef struct infer__planner {
    infer__builder *builder;
    infer__plan *plan;
    infer__attention attention;
    float epsilon;
    uint32_t layer;
    int outputs_only;
} infer__planner;

static infer__step *infer__add_step(infer__planner *planner, infer__step_kind kind, const char *name, infer__slot input,
                                    infer__slot output) {
    infer__step *step = &planner->plan->steps[planner->plan->step_count++];
    INFER__ZERO(*step);
    step->kind = kind;
    step->name = name;
    step->layer = planner->layer;
    step->input = input;
    step->output = output;
    step->outputs_only = planner->outputs_only;
    step->scale = 1;
    step->epsilon = planner->epsilon;
    return step;
}

/* `norm` is the stem of a tensor's name, or NULL. */
static infer__step *infer__add_product(infer__planner *planner, const char *name, const char *norm, infer__slot input,
                                       infer__finish finish, infer__slot output) {
    infer__step *step = infer__add_step(planner, INFER__STEP_PRODUCT, name, input, output);
    const uint32_t width = planner->plan->widths[input];
    if (norm) step->norm.weights = infer__take_vector(planner->builder, norm, ".weight", INFER__REQUIRED, width);
    step->norm.kind = norm ? INFER__NORM_RMS : INFER__NORM_NONE;
    step->norm.size = width;
    step->adds = finish == INFER__FINISH_ADD;
    step->is_gated = finish == INFER__FINISH_GATE_SILU;
    if (step->is_gated) step->activation = INFER__ACTIVATION_SILU;
    return step;
}

static void infer__add_segment(infer__planner *planner, infer__step *step, const char *stem, uint32_t outputs,
                               infer__need need) {
    infer__segment *segment = &step->segments[step->segment_count++];
    const uint32_t inputs = planner->plan->widths[step->input];
    segment->weights = infer__take_tensor(planner->builder, stem, ".weight", need, inputs, outputs);
    segment->bias = infer__take_vector(planner->builder, stem, ".bias", INFER__OPTIONAL, outputs);
}

static void infer__plan_attention(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    const uint32_t *widths = planner->plan->widths, head_size = planner->attention.head_size;
    infer__step *step =
        infer__add_product(planner, "qkv", "attn_norm", INFER__SLOT_RESIDUAL, INFER__FINISH_STORE, INFER__SLOT_QKV);
    infer__add_segment(planner, step, "attn_q", planner->attention.heads * head_size, INFER__REQUIRED);
    infer__add_segment(planner, step, "attn_k", planner->attention.kv_heads * head_size, INFER__REQUIRED);
    infer__add_segment(planner, step, "attn_v", planner->attention.kv_heads * head_size, INFER__REQUIRED);

    step = infer__add_step(planner, INFER__STEP_ATTENTION, "attention", INFER__SLOT_QKV, INFER__SLOT_ATTENDED);
    step->attention = planner->attention;
    step[-1].segments[1].output_at = step->attention.key_at = step->attention.heads * head_size;
    step[-1].segments[2].output_at = step->attention.value_at =
        step->attention.key_at + step->attention.kv_heads * head_size;
    step->attention.query_stride = head_size;
    step->attention.cache_layer = planner->plan->cache_layer_count++;
    planner->plan->cache_layers[planner->layer] = &step->attention;
    if (builder->architecture->has_head_norm) {
        step->attention.query_norm = infer__take_vector(builder, "attn_q_norm", ".weight", INFER__REQUIRED, head_size);
        step->attention.key_norm = infer__take_vector(builder, "attn_k_norm", ".weight", INFER__REQUIRED, head_size);
    }
    planner->outputs_only = planner->layer + 1 == planner->plan->layer_count;

    step = infer__add_product(planner, "attention_out", NULL, INFER__SLOT_ATTENDED, INFER__FINISH_ADD,
                              INFER__SLOT_RESIDUAL);
    infer__add_segment(planner, step, "attn_output", widths[INFER__SLOT_RESIDUAL], INFER__REQUIRED);
}

static void infer__plan_network(infer__planner *planner) {
    const uint32_t *widths = planner->plan->widths;
    infer__step *step = infer__add_product(planner, "gate_up", "ffn_norm", INFER__SLOT_RESIDUAL,
                                           INFER__FINISH_GATE_SILU, INFER__SLOT_HIDDEN);
    infer__add_segment(planner, step, "ffn_gate", widths[INFER__SLOT_HIDDEN], INFER__REQUIRED);
    infer__add_segment(planner, step, "ffn_up", widths[INFER__SLOT_HIDDEN], INFER__REQUIRED);

    step = infer__add_product(planner, "down", NULL, INFER__SLOT_HIDDEN, INFER__FINISH_ADD, INFER__SLOT_RESIDUAL);
    infer__add_segment(planner, step, "ffn_down", widths[INFER__SLOT_RESIDUAL], INFER__REQUIRED);
}

static void infer__plan_steps(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    infer__plan *plan = planner->plan;
    const infer_tensor *embedding =
        infer__take_tensor(builder, "token_embd", ".weight", INFER__REQUIRED, plan->widths[INFER__SLOT_RESIDUAL], 0);
    const size_t step_count = 2 + (size_t)INFER__STEPS_PER_LAYER * plan->layer_count;
    plan->steps = (infer__step *)infer__builder_allocate(builder, step_count, sizeof(infer__step));
    plan->cache_layers = (const infer__attention **)infer__builder_allocate(builder, plan->layer_count, sizeof(void *));
    if (!embedding || !plan->cache_layers) return;
    plan->slot_count = 5;
    plan->vocabulary_size = plan->widths[INFER__SLOT_RESULT] = (uint32_t)embedding->dimensions[1];

    infer__step *step =
        infer__add_step(planner, INFER__STEP_EMBED, "embed", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
    step->segments[step->segment_count++].weights = embedding;
    for (uint32_t layer = 0; layer < plan->layer_count && !builder->error.code; layer++) {
        planner->layer = layer;
        snprintf(builder->prefix, sizeof builder->prefix, "blk.%u.", layer);
        infer__plan_attention(planner);
        infer__plan_network(planner);
    }
    builder->prefix[0] = '\0';
    step = infer__add_product(planner, "head", "output_norm", INFER__SLOT_RESIDUAL, INFER__FINISH_STORE,
                              INFER__SLOT_RESULT);
    infer__add_segment(planner, step, "output", plan->widths[INFER__SLOT_RESULT], INFER__OPTIONAL);
    if (!step->segments[0].weights) step->segments[0].weights = embedding;
}

/* Keys that change what the known tensors mean. */
static void infer__refuse_unknown_parts(infer__builder *builder) {
    static const char *const per_layer[] = {"feed_forward_length", "attention.head_count", "attention.head_count_kv"};
    for (size_t i = 0; i < INFER__COUNT(per_layer); i++) {
        const infer_value *value = infer_gguf_value(builder->gguf, infer__model_key(builder, per_layer[i]));
        if (!value || value->type != INFER_VALUE_ARRAY) continue;
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' varies by layer, which is not supported",
                      builder->key);
    }
    if (infer__read_number(builder, "expert_count", INFER__OPTIONAL, 0) > 0) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' asks for experts, which are not supported",
                      builder->key);
    }
    const infer_value *causal = infer_gguf_value(builder->gguf, infer__model_key(builder, "attention.causal"));
    if (causal && !causal->integer) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' is false, which is not supported", builder->key);
    }
    const infer_value *parts = infer_gguf_value(builder->gguf, "split.count");
    if (parts && parts->integer > 1) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "the model is split over %lld files, which is not supported",
                      (long long)parts->integer);
    }
    if (!builder->tensor_count) INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "the file holds no weights");
}

static void infer__read_shape(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    infer__plan *plan = planner->plan;
    infer__attention *attention = &planner->attention;
    const uint32_t width = infer__read_count(builder, "embedding_length", 0, INFER__MAX_WIDTH);
    plan->layer_count = infer__read_count(builder, "block_count", 0, INFER__MAX_LAYERS);
    plan->context_length = infer__read_count(builder, "context_length", 0, UINT32_MAX);
    planner->epsilon = infer__read_number(builder, "attention.layer_norm_rms_epsilon", INFER__REQUIRED, FLT_MIN);

    attention->heads = infer__read_count(builder, "attention.head_count", 0, INFER__MAX_HEADS);
    attention->kv_heads = infer__read_count(builder, "attention.head_count_kv", attention->heads, attention->heads);
    if (attention->heads % attention->kv_heads) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' is %u, which does not divide the %u heads", builder->key,
                      attention->kv_heads, attention->heads);
    }
    const uint32_t head_size =
        infer__read_count(builder, "attention.key_length", width / attention->heads, INFER__MAX_HEAD_SIZE);
    if (infer__read_count(builder, "attention.value_length", head_size, INFER__MAX_HEAD_SIZE) != head_size) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED,
                      "key '%s' differs from the keys' length, which is not supported", builder->key);
    }
    attention->head_size = head_size;
    attention->scale = 1 / sqrtf((float)head_size);
    infer__read_rope(builder, head_size, plan->context_length, &attention->rope);

    plan->widths[INFER__SLOT_RESIDUAL] = width;
    plan->widths[INFER__SLOT_QKV] = (attention->heads + 2 * attention->kv_heads) * head_size;
    plan->widths[INFER__SLOT_ATTENDED] = attention->heads * head_size;
    plan->widths[INFER__SLOT_HIDDEN] = infer__read_count(builder, "feed_forward_length", 0, INFER__MAX_WIDTH);
}

/* The plan points into `gguf` and `arena`. */
static int infer__plan_build(infer__plan *plan, const infer_gguf *gguf, infer__heap *heap, infer__arena *arena,
                             infer_error *err) {
    infer__builder builder;
    infer__planner planner;
    INFER__ZERO(*plan);
    INFER__ZERO(builder);
    INFER__ZERO(planner);
    planner.builder = &builder;
    planner.plan = plan;
    builder.gguf = gguf;
    builder.heap = heap;
    builder.arena = arena;
    builder.tensors = infer_gguf_tensors(gguf, &builder.tensor_count);
    builder.architecture = infer__find_architecture(gguf, err);
    if (!builder.architecture) return 0;
    builder.is_used = INFER__NEW(heap, unsigned char, builder.tensor_count, "plan", err);
    if (!builder.is_used) return 0;

    infer__refuse_unknown_parts(&builder);
    infer__read_shape(&planner);
    infer__plan_steps(&planner);
    infer__refuse_unused_tensors(&builder);
    infer__release(heap, builder.is_used);
    return !builder.error.code || infer__fail(err, builder.error.code, "%s", builder.error.message);
}
