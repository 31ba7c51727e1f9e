/* Plans the parts that work on each row alone: networks, experts, and Gemma's input for each layer. */

enum { INFER__SWIGLU_LIMIT = 7 }; /* gpt-oss's, which its files leave out */

static void infer__set_activation(const infer__builder *builder, infer__step *step) {
    step->activation = builder->architecture->activation;
    if (step->activation == INFER__ACTIVATION_CLAMPED_SILU) step->limit = INFER__SWIGLU_LIMIT;
}

/* A network's first matrices. `kind` ends their names: "", "_exps" or "_shexp". */
static void infer__take_gate_and_up(infer__planner *planner, infer__step *step, const char *kind, uint32_t size,
                                    uint32_t matrices) {
    infer__builder *builder = planner->builder;
    char gate[32], up[32], both[32];
    snprintf(gate, sizeof gate, "ffn_gate%s", kind);
    snprintf(up, sizeof up, "ffn_up%s", kind);
    snprintf(both, sizeof both, "ffn_gate_up%s", kind);
    infer__set_activation(builder, step);
    step->is_gated = !infer__has_trait(builder, INFER__UNGATED_NETWORK);
    step->segment_count = step->is_gated ? 2 : 1;
    const char *fused = infer__has_weights(builder, both) ? both : up;
    if (step->is_gated && infer__weights_dimension(builder, fused, 1) == 2 * size) {
        const infer__segment whole = infer__take_stack(builder, fused, planner->width, 2 * size, matrices);
        step->segments[0] = infer__segment_rows(builder, whole, 0, size);
        step->segments[1] = infer__segment_rows(builder, whole, size, size);
        return;
    }
    if (step->is_gated) step->segments[0] = infer__take_stack(builder, gate, planner->width, size, matrices);
    step->segments[step->is_gated] = infer__take_stack(builder, up, planner->width, size, matrices);
}

/* Returns the slot of the hidden values. */
static infer__slot infer__add_gate_up(infer__planner *planner, const char *kind, uint32_t size, infer__norm norm) {
    infer__step *step = infer__add_product(planner, "gate_up", INFER__SLOT_RESIDUAL, norm);
    infer__take_gate_and_up(planner, step, kind, size, 1);
    step->output = infer__slot_for(planner, "hidden", size);
    return step->output;
}

static infer__step *infer__plan_dense_network(infer__planner *planner, infer__norm norm) {
    const uint32_t size = infer__read_count(planner->builder, "feed_forward_length", 0, INFER__MAX_WIDTH);
    return infer__add_exit(planner, "down", "ffn_down", infer__add_gate_up(planner, "", size, norm));
}

/* ---- Experts ---- */

static void infer__read_expert_groups(infer__builder *builder, infer__experts *experts) {
    experts->groups = experts->used_groups = experts->group_ranks = 1;
    if (infer__read_integer(builder, "expert_group_count", 0, 0, experts->count) < 2) return;
    experts->groups = infer__read_divisor(builder, "expert_group_count", 0, experts->count);
    const uint32_t size = experts->count / experts->groups;
    experts->used_groups = infer__read_integer(builder, "expert_group_used_count", experts->groups,
                                               INFER__DIVIDE_UP(experts->used, size), experts->groups);
    if (experts->uses_sigmoid && size > 1) experts->group_ranks = 2; /* DeepSeek-V3's way; 1 is V2's */
}

static infer__experts infer__read_routing(infer__builder *builder) {
    enum { SOFTMAX = 1, SIGMOID };
    infer__experts experts;
    INFER__ZERO(experts);
    experts.count = infer__read_count(builder, "expert_count", 0, INFER__MAX_EXPERTS);
    experts.used = infer__read_count(builder, "expert_used_count", 0,
                                     INFER__MIN(experts.count, (uint32_t)INFER__MAX_USED_EXPERTS));
    experts.choice_bias = infer__take_vector(builder, "exp_probs_b", ".bias", INFER__OPTIONAL, experts.count);
    const uint32_t function = infer__read_integer(builder, "expert_gating_func", 0, 0, SIGMOID);
    experts.uses_sigmoid = function ? function == SIGMOID : experts.choice_bias != NULL;
    experts.normalises =
        infer__read_flag(builder, "expert_weights_norm", !infer__has_trait(builder, INFER__RAW_ROUTING));
    infer__read_expert_groups(builder, &experts);

    const float scale = infer__read_number(builder, "expert_weights_scale", INFER__OPTIONAL, 1);
    const float *own = infer__take_vector(builder, "ffn_down_exps", ".scale", INFER__OPTIONAL, experts.count);
    float *factors = infer__repeat_floats(builder, &scale, 1, experts.count);
    for (uint32_t i = 0; own && factors && i < experts.count; i++) factors[i] *= own[i];
    experts.factors = factors;
    return experts;
}

static infer__step *infer__add_experts(infer__planner *planner, const infer__experts *routing, infer__slot scores,
                                       infer__norm norm) {
    const uint32_t size = infer__weights_dimension(planner->builder, "ffn_down_exps", 0);
    infer__step *step =
        infer__add_step(planner, INFER__STEP_EXPERTS, "experts", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
    step->second = scores;
    step->norm = norm;
    infer__take_gate_and_up(planner, step, "_exps", size, routing->count);
    step->experts = *routing;
    step->experts.down = infer__take_stack(planner->builder, "ffn_down_exps", size, planner->width, routing->count);
    if (step->experts.down.bias && infer__find_tensor(planner->builder, "ffn_down_exps", ".scale", INFER__OPTIONAL)) {
        INFER__REFUSE(planner->builder, INFER_ERROR_UNSUPPORTED,
                      "experts with both scales and biases are not supported");
    }
    return step;
}

/* A shared expert reads the residual before the others add to it. */
static void infer__plan_experts(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    const infer__experts routing = infer__read_routing(builder);
    const int has_shared = infer__has_weights(builder, "ffn_down_shexp");
    const int gates_shared = has_shared && infer__has_weights(builder, "ffn_gate_inp_shexp");
    uint32_t width = 0;
    infer__step *step = infer__add_product(planner, "router", INFER__SLOT_RESIDUAL, norm);
    infer__add_segment(planner, step, "ffn_gate_inp", routing.count, &width);
    const uint32_t gate_at = gates_shared ? infer__add_segment(planner, step, "ffn_gate_inp_shexp", 1, &width) : 0;
    const infer__slot scores = step->output = infer__slot_for(planner, "scores", width);
    if (!has_shared) {
        infer__add_experts(planner, &routing, scores, norm);
        return;
    }
    const infer__slot hidden =
        infer__add_gate_up(planner, "_shexp", infer__weights_dimension(builder, "ffn_down_shexp", 0), norm);
    infer__add_experts(planner, &routing, scores, norm);
    infer__join_residual(planner, NULL);
    step = infer__add_exit(planner, "down", "ffn_down_shexp", hidden);
    if (!gates_shared) return;
    step->times = INFER__TIMES_SIGMOID;
    step->second = scores;
    step->times_at = gate_at;
}

/* Gemma 4's: the sum of a dense network and experts, each between norms of its own. Returns the sum's slot. */
static infer__slot infer__plan_network_and_experts(infer__planner *planner, infer__norm norm) {
    const uint32_t width = planner->width;
    const infer__slot part = infer__slot_for(planner, "part", width), sum = infer__slot_for(planner, "sum", width);
    infer__plan_dense_network(planner, norm)->output = part;
    infer__add_norm(planner, "post_ffw_norm_1", part, sum);

    const infer__experts routing = infer__read_routing(planner->builder);
    float *weights = infer__take_vector(planner->builder, "ffn_gate_inp", ".scale", INFER__REQUIRED, width);
    for (uint32_t i = 0; weights && i < width; i++) weights[i] /= sqrtf((float)width);
    norm.weights = weights;
    infer__step *router = infer__add_product(planner, "router", INFER__SLOT_RESIDUAL, norm);
    const infer__slot scores = infer__fill_slot(planner, router, "ffn_gate_inp", routing.count, "scores");
    infer__add_experts(planner, &routing, scores, infer__take_norm(planner, "pre_ffw_norm_2", width, 1))->output = part;
    infer__add_norm(planner, "post_ffw_norm_2", part, sum)->adds = 1;
    return sum;
}

static void infer__plan_network(infer__planner *planner, infer__norm norm) {
    const char *post_norm = infer__has_trait(planner->builder, INFER__SANDWICH_NORMS) ? "post_ffw_norm" : NULL;
    if (!infer__has_weights(planner->builder, "ffn_gate_inp")) {
        infer__plan_dense_network(planner, norm);
    } else if (!post_norm) {
        infer__plan_experts(planner, norm);
    } else {
        const infer__slot sum = infer__plan_network_and_experts(planner, norm);
        infer__add_norm(planner, post_norm, sum, INFER__SLOT_RESIDUAL)->adds = 1;
        return;
    }
    infer__join_residual(planner, post_norm);
}

static void infer__plan_layer_input(infer__planner *planner) {
    infer__step *step = infer__add_plain_product(planner, "layer_input_gate", INFER__SLOT_RESIDUAL);
    infer__fill_slot(planner, step, "inp_gate", planner->layer_input_size, "gated layer input");
    infer__set_activation(planner->builder, step);
    step->times = INFER__TIMES_EACH;
    step->second = planner->layer_inputs;
    step->times_at = planner->builder->layer * planner->layer_input_size;
    infer__add_exit(planner, "layer_input_out", "proj", step->output);
    infer__join_residual(planner, "post_norm");
}
