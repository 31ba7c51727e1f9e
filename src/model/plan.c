/* From a file to a plan: the embeddings, the layers and the head. */

enum { INFER__MOST_LAYER_STEPS = 24, INFER__MOST_OTHER_STEPS = 12, INFER__MAX_LAYER_INPUT = 4096 };

/* ---- Embeddings ---- */

static infer__step *infer__add_embedding(infer__planner *planner, const char *stem, uint32_t rows, infer__slot output) {
    infer__step *step = infer__add_step(planner, INFER__STEP_EMBED, "embed", output, output);
    infer__builder *builder = planner->builder;
    const infer_tensor *table = infer__find_tensor(builder, stem, ".weight", INFER__REQUIRED);
    step->segments[0].weights = infer__accept_tensor(builder, table, planner->plan->widths[output], rows, 1);
    step->segments[0].stack_stride = table ? (size_t)table->size : 0;
    step->segment_count = 1;
    step->adds = planner->plan->step_count > 1;
    return step;
}

/* A lone text has the first type throughout, which is then a bias. */
static void infer__plan_token_types(infer__planner *planner) {
    const uint32_t types = infer__weights_dimension(planner->builder, "token_types", 1);
    if (planner->plan->ranks && types > 1) {
        infer__add_embedding(planner, "token_types", types, INFER__SLOT_RESIDUAL)->embeds_text = 1;
    } else {
        planner->plan->steps[0].segments[0].bias =
            infer__take_floats(planner->builder, "token_types", ".weight", INFER__REQUIRED, planner->width, types);
    }
}

/* Each layer's input is its part of a projection of the embedding, and of a second embedding. */
static void infer__plan_layer_inputs(infer__planner *planner) {
    const uint32_t size = planner->layer_input_size, layers = planner->plan->layer_count;
    infer__step *step = infer__add_plain_product(planner, "layer_inputs", INFER__SLOT_RESIDUAL);
    step->scale = 1 / sqrtf((float)planner->width);
    const infer__slot projected = infer__fill_slot(planner, step, "per_layer_model_proj", size * layers, "projected");
    planner->layer_inputs = infer__slot_for(planner, "layer inputs", size * layers);

    step = infer__add_step(planner, INFER__STEP_NORM, "norm", projected, planner->layer_inputs);
    step->norm = infer__take_norm(planner, "per_layer_proj_norm", size, layers);
    step->scale = sqrtf(0.5f);
    step = infer__add_embedding(planner, "per_layer_token_embd", planner->plan->vocabulary_size, planner->layer_inputs);
    step->scale = sqrtf(0.5f * (float)size);
}

static void infer__plan_embeddings(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    infer__plan *plan = planner->plan;
    const float scale = infer__has_trait(builder, INFER__SANDWICH_NORMS) ? sqrtf((float)planner->width) : 1;
    plan->vocabulary_size = infer__weights_dimension(builder, "token_embd", 1);
    infer__add_embedding(planner, "token_embd", plan->vocabulary_size, INFER__SLOT_RESIDUAL)->scale =
        infer__read_number(builder, "embedding_scale", INFER__OPTIONAL, scale);
    if (infer__has_trait(builder, INFER__LEARNED_POSITIONS)) {
        infer__add_embedding(planner, "position_embd", plan->context_length, INFER__SLOT_RESIDUAL)->embeds_position = 1;
    }
    if (plan->is_bidirectional) {
        if (infer__has_weights(builder, "token_types")) infer__plan_token_types(planner);
        infer__add_norm(planner, "token_embd_norm", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
    }
    if (planner->layer_input_size) infer__plan_layer_inputs(planner);
}

/* ---- Layers ---- */

static void infer__plan_mixer(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    if (infer__has_weights(builder, "ssm_in")) {
        infer__plan_mamba(planner, norm);
    } else if (infer__has_weights(builder, "ssm_conv1d")) {
        infer__plan_delta_net(planner, norm);
    } else if (infer__has_weights(builder, "shortconv.conv")) {
        infer__plan_short_convolution(planner, norm);
    } else {
        infer__plan_attention(planner, norm);
    }
    infer__join_residual(planner, infer__has_trait(builder, INFER__SANDWICH_NORMS) ? "post_attention_norm" : NULL);
}

static void infer__plan_encoder_layer(infer__planner *planner) {
    const infer__norm none = infer__take_norm(planner, NULL, 0, 0);
    infer__plan_attention(planner, none);
    infer__join_residual(planner, NULL);
    infer__add_norm(planner, "attn_output_norm", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
    infer__plan_dense_network(planner, none);
    infer__join_residual(planner, NULL);
    infer__add_norm(planner, "layer_output_norm", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
}

static void infer__plan_decoder_layer(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    const infer__norm first = infer__take_norm(planner, "attn_norm", planner->width, 1);
    if (infer__has_trait(builder, INFER__ONE_PART_LAYERS)) {
        const int is_network = infer__has_weights(builder, "ffn_down") || infer__has_weights(builder, "ffn_gate_inp");
        (is_network ? infer__plan_network : infer__plan_mixer)(planner, first);
        return;
    }
    const int is_sandwich = infer__has_trait(builder, INFER__SANDWICH_NORMS);
    const char *second =
        !is_sandwich && infer__has_weights(builder, "post_attention_norm") ? "post_attention_norm" : "ffn_norm";
    infer__plan_mixer(planner, first);
    infer__plan_network(planner, infer__take_norm(planner, second, planner->width, 1));
    if (planner->layer_input_size) infer__plan_layer_input(planner);
    if (!is_sandwich) return;
    const float *scale = infer__take_vector(builder, "layer_output_scale", ".weight", INFER__OPTIONAL, 1);
    if (scale) planner->plan->steps[planner->plan->step_count - 1].scale = *scale;
}

/* The blocks after the layers make drafts, and are no part of the main pass. */
static void infer__plan_layers(infer__planner *planner, uint32_t block_count) {
    infer__builder *builder = planner->builder;
    for (uint32_t block = 0; block < block_count && !builder->error.code; block++) {
        snprintf(builder->prefix, sizeof builder->prefix, "blk.%u.", block);
        if (block >= planner->plan->layer_count) {
            infer__skip_tensors(builder, builder->prefix);
            continue;
        }
        builder->layer = block;
        (planner->plan->is_bidirectional ? infer__plan_encoder_layer : infer__plan_decoder_layer)(planner);
        planner->plan->steps[planner->plan->step_count - 1].ends_layer = 1;
    }
    builder->prefix[0] = '\0';
}

/* ---- Heads ---- */

static infer__step *infer__add_head(infer__planner *planner, const char *stem, infer__slot input, infer__norm norm,
                                    uint32_t outputs) {
    infer__step *step = infer__add_product(planner, "head", input, norm);
    infer__add_segment(planner, step, stem, outputs, NULL);
    step->output = INFER__SLOT_RESULT;
    planner->plan->widths[INFER__SLOT_RESULT] = outputs;
    return step;
}

static void infer__plan_logits(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    const char *stem = infer__has_weights(builder, "output") ? "output" : "token_embd";
    infer__step *step = infer__add_head(planner, stem, INFER__SLOT_RESIDUAL, norm, planner->plan->vocabulary_size);
    step->scale = 1 / infer__read_number(builder, "logit_scale", INFER__OPTIONAL, 1);
    step->limit = infer__read_number(builder, "final_logit_softcapping", INFER__OPTIONAL, 0);
    if (step->limit > 0) step->activation = INFER__ACTIVATION_TANH;
}

static void infer__plan_classifier(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    infer__slot input = INFER__SLOT_RESIDUAL;
    if (planner->plan->is_bidirectional) {
        if (!infer__has_weights(builder, "token_types")) {
            INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED,
                          "a classifier without token types, as DistilBERT's, is not supported");
        }
        if (!infer__has_weights(builder, "cls")) {
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT,
                          "the file lacks the classifier's pooler 'cls.weight', which some converters drop; its scores "
                          "would be wrong, so convert it again with 'infer convert'");
        }
        infer__step *step = infer__add_plain_product(planner, "pooler", input);
        input = infer__fill_slot(planner, step, "cls", planner->width, "pooled");
        step->activation = INFER__ACTIVATION_TANH;
        step->limit = 1;
    }
    infer__add_head(planner, "cls.output", input, norm, infer__weights_dimension(builder, "cls.output", 1));
}

/* An encoder's last step is already a norm. */
static void infer__plan_pooling(infer__planner *planner, infer__norm norm) {
    infer__plan *plan = planner->plan;
    plan->widths[INFER__SLOT_RESULT] = planner->width;
    if (norm.kind) {
        infer__add_step(planner, INFER__STEP_NORM, "norm", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL)->norm = norm;
    }
    if (plan->pooling == INFER__POOLING_MEAN) {
        infer__add_step(planner, INFER__STEP_MEAN, "mean", INFER__SLOT_RESIDUAL, INFER__SLOT_RESULT);
    }
    plan->steps[plan->step_count - 1].output = INFER__SLOT_RESULT;
}

static void infer__plan_head(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    const infer__plan *plan = planner->plan;
    /* LFM2's last norm has the name of other models' first. */
    const char *stem = infer__has_weights(builder, "token_embd_norm") ? "token_embd_norm" : "output_norm";
    const infer__norm norm = infer__take_norm(planner, plan->is_bidirectional ? NULL : stem, planner->width, 1);
    if (!plan->pooling) {
        infer__plan_logits(planner, norm);
        return;
    }
    (plan->ranks ? infer__plan_classifier : infer__plan_pooling)(planner, norm);
    infer__skip_tensors(builder, "output.");
}

/* ---- The whole ---- */

static void infer__read_pooling(infer__builder *builder, infer__plan *plan) {
    enum { RANK = INFER__POOLING_LAST + 1 }; /* the file's other numbers are ours */
    const uint32_t type = infer__read_integer(builder, "pooling_type", 0, 0, RANK);
    plan->is_bidirectional = infer__has_trait(builder, INFER__ENCODER);
    if (infer__read_flag(builder, "attention.causal", !plan->is_bidirectional) == plan->is_bidirectional) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' is %s, which is not supported", builder->key,
                      plan->is_bidirectional ? "true" : "false");
    }
    plan->ranks = type == RANK || infer__has_weights(builder, "cls.output");
    if (plan->ranks) {
        plan->pooling = plan->is_bidirectional ? INFER__POOLING_FIRST : INFER__POOLING_LAST;
    } else {
        plan->pooling = !type && plan->is_bidirectional ? INFER__POOLING_MEAN : (infer__pooling)type;
    }
}

static float infer__read_epsilon(infer__builder *builder) {
    const char *rms = "attention.layer_norm_rms_epsilon", *layer = "attention.layer_norm_epsilon";
    const int is_layer = infer__has_trait(builder, INFER__LAYER_NORMS) ||
                         (!infer__model_value(builder, rms) && infer__model_value(builder, layer));
    return infer__read_number(builder, is_layer ? layer : rms, INFER__REQUIRED, FLT_MIN);
}

static void infer__mark_output_steps(infer__plan *plan) {
    for (uint32_t i = plan->step_count; i--;) {
        const infer__step_kind kind = plan->steps[i].kind;
        if (kind == INFER__STEP_ATTENTION || kind == INFER__STEP_CONVOLVE || kind == INFER__STEP_SCAN) return;
        plan->steps[i].outputs_only = 1;
        if (kind == INFER__STEP_MEAN) return;
    }
}

static void infer__plan_model(infer__planner *planner) {
    infer__builder *builder = planner->builder;
    infer__plan *plan = planner->plan;
    if (!builder->tensor_count) INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "the file holds no weights");
    const uint32_t blocks = infer__read_count(builder, "block_count", 0, INFER__MAX_LAYERS);
    plan->layer_count = blocks - infer__read_integer(builder, "nextn_predict_layers", 0, 0, blocks - 1);
    plan->context_length = infer__read_count(builder, "context_length", 0, UINT32_MAX);
    plan->slot_count = INFER__SLOT_RESULT + 1;
    plan->widths[INFER__SLOT_RESIDUAL] = planner->width =
        infer__read_count(builder, "embedding_length", 0, INFER__MAX_WIDTH);
    planner->epsilon = infer__read_epsilon(builder);
    planner->residual_scale = infer__read_number(builder, "residual_scale", INFER__OPTIONAL, 1);
    planner->layer_input_size =
        infer__read_integer(builder, "embedding_length_per_layer_input", 0, 0, INFER__MAX_LAYER_INPUT);
    infer__read_pooling(builder, plan);
    const uint32_t window = infer__read_window(planner);
    infer__read_attention(planner, &planner->attentions[0], 0);
    if (window) infer__read_attention(planner, &planner->attentions[1], window);

    const size_t most_steps = INFER__MOST_OTHER_STEPS + (size_t)INFER__MOST_LAYER_STEPS * plan->layer_count;
    plan->steps = (infer__step *)infer__builder_allocate(builder, most_steps, sizeof(infer__step));
    plan->cache_layers = (const infer__attention **)infer__builder_allocate(builder, plan->layer_count, sizeof(void *));
    if (!plan->cache_layers) return;
    infer__plan_embeddings(planner);
    infer__plan_layers(planner, blocks);
    infer__plan_head(planner);
    infer__mark_output_steps(plan);
    infer__refuse_unused_tensors(builder);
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
    infer__plan_model(&planner);
    infer__release(heap, builder.is_used);
    return !builder.error.code || infer__fail(err, builder.error.code, "%s", builder.error.message);
}
