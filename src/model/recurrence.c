/* Plans the layers that keep a state in place of a cache: short convolutions, gated delta nets and Mamba-2. */

enum { INFER__MAX_STATE_FLOATS = 1 << 29 };

static void infer__take_state(infer__planner *planner, infer__step *step, uint64_t floats) {
    const uint64_t end = planner->plan->state_floats + INFER__ROUND_UP(floats, 4);
    step->state_at = planner->plan->state_floats;
    if (end > INFER__MAX_STATE_FLOATS) {
        INFER__REFUSE(planner->builder, INFER_ERROR_UNSUPPORTED, "the model's recurrent state is over 2 GiB");
    } else {
        planner->plan->state_floats = (uint32_t)end;
    }
}

static infer__step *infer__add_convolution(infer__planner *planner, const char *stem, const char *taps_key,
                                           infer__slot input, uint32_t channels) {
    infer__builder *builder = planner->builder;
    const uint32_t taps = infer__read_integer(builder, taps_key, 0, 2, INFER__MAX_TAPS);
    const float *by_channel = infer__take_floats(builder, stem, ".weight", INFER__REQUIRED, taps, channels);
    float *by_tap = (float *)infer__builder_allocate(builder, channels, taps * sizeof(float));
    for (size_t i = 0; by_tap && i < (size_t)taps * channels; i++)
        by_tap[i % taps * channels + i / taps] = by_channel[i];

    infer__step *step = infer__add_step(planner, INFER__STEP_CONVOLVE, "convolve", input,
                                        infer__slot_for(planner, "convolved", channels));
    step->convolution.channels = channels;
    step->convolution.taps = taps;
    step->convolution.weights = by_tap;
    step->convolution.bias = infer__take_vector(builder, stem, ".bias", INFER__OPTIONAL, channels);
    infer__take_state(planner, step, (uint64_t)(taps - 1) * channels);
    return step;
}

/* LFM2's. */
static void infer__plan_short_convolution(infer__planner *planner, infer__norm norm) {
    const uint32_t width = planner->width;
    infer__step *step = infer__add_product(planner, "recurrence_in", INFER__SLOT_RESIDUAL, norm);
    const infer__slot input = infer__fill_slot(planner, step, "shortconv.in_proj", 3 * width, "recurrence");
    step = infer__add_convolution(planner, "shortconv.conv", "shortconv.l_cache", input, width);
    step->convolution.is_gated = 1;
    step->convolution.after_at = width;
    step->convolution.input_at = 2 * width;
    infer__add_exit(planner, "recurrence_out", "shortconv.out_proj", step->output);
}

static infer__scan infer__read_scan(infer__builder *builder) {
    infer__scan scan;
    INFER__ZERO(scan);
    const uint32_t inner = infer__read_count(builder, "ssm.inner_size", 0, INFER__MAX_WIDTH);
    scan.heads = infer__read_divisor(builder, "ssm.time_step_rank", 0, inner);
    scan.value_size = inner / scan.heads;
    if (scan.heads > INFER__MAX_HEADS || scan.value_size > INFER__MAX_HEAD_SIZE) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' makes %u heads of %u, which is not supported",
                      builder->key, scan.heads, scan.value_size);
    }
    scan.key_heads = infer__read_divisor(builder, "ssm.group_count", 0, scan.heads);
    scan.key_size = infer__read_count(builder, "ssm.state_size", 0, INFER__MAX_HEAD_SIZE);
    scan.time_bias = infer__take_vector(builder, "ssm_dt", ".bias", INFER__REQUIRED, scan.heads);
    return scan;
}

/* What follows the first product, whose queries, keys and values start at `convolved_at`. */
static void infer__add_scan(infer__planner *planner, const infer__scan *scan, infer__slot projected,
                            uint32_t convolved_at, infer__norm norm) {
    const uint32_t inner = scan->heads * scan->value_size, channels = inner + 2 * scan->key_heads * scan->key_size;
    infer__step *step = infer__add_convolution(planner, "ssm_conv1d", "ssm.conv_kernel", projected, channels);
    step->convolution.input_at = convolved_at;
    step->activation = INFER__ACTIVATION_SILU;

    step = infer__add_step(planner, INFER__STEP_SCAN, "scan", step->output, infer__slot_for(planner, "scanned", inner));
    step->second = projected;
    step->scan = *scan;
    step->norm = norm;
    infer__take_state(planner, step, (uint64_t)inner * scan->key_size);
    infer__add_exit(planner, "recurrence_out", "ssm_out", step->output);
}

static void infer__plan_delta_net(infer__planner *planner, infer__norm norm) {
    infer__scan scan = infer__read_scan(planner->builder);
    const uint32_t inner = scan.heads * scan.value_size, keys = scan.key_heads * scan.key_size;
    uint32_t width = 0;
    scan.is_delta_rule = 1;
    scan.key_head_run = 1; /* converters reorder the heads so */
    scan.key_at = keys;
    scan.value_at = 2 * keys;
    scan.decay = infer__take_vector(planner->builder, "ssm_a", "", INFER__REQUIRED, scan.heads);

    infer__step *step = infer__add_product(planner, "recurrence_in", INFER__SLOT_RESIDUAL, norm);
    if (infer__has_weights(planner->builder, "attn_qkv_gate")) {
        scan.gate_at = 2 * keys + inner;
        infer__add_segment(planner, step, "attn_qkv_gate", scan.gate_at + inner, &width);
    } else {
        infer__add_segment(planner, step, "attn_qkv", 2 * keys + inner, &width);
        scan.gate_at = infer__add_segment(planner, step, "attn_gate", inner, &width);
    }
    if (infer__has_weights(planner->builder, "ssm_beta_alpha")) {
        scan.b_at = infer__add_segment(planner, step, "ssm_beta_alpha", 2 * scan.heads, &width);
        scan.a_at = scan.b_at + scan.heads;
    } else {
        scan.a_at = infer__add_segment(planner, step, "ssm_alpha", scan.heads, &width);
        scan.b_at = infer__add_segment(planner, step, "ssm_beta", scan.heads, &width);
    }
    step->output = infer__slot_for(planner, "recurrence", width);
    infer__add_scan(planner, &scan, step->output, 0,
                    infer__take_norm(planner, "ssm_norm", scan.value_size, scan.heads));
}

static void infer__plan_mamba(infer__planner *planner, infer__norm norm) {
    infer__builder *builder = planner->builder;
    infer__scan scan = infer__read_scan(builder);
    const uint32_t inner = scan.heads * scan.value_size, keys = scan.key_heads * scan.key_size;
    scan.key_head_run = scan.heads / scan.key_heads;
    scan.key_at = inner;
    scan.query_at = inner + keys;
    scan.a_at = 2 * inner + 2 * keys;
    scan.decay = infer__take_floats(builder, "ssm_a", "", INFER__REQUIRED, 1, scan.heads);
    scan.skip = infer__take_floats(builder, "ssm_d", "", INFER__REQUIRED, 1, scan.heads);

    infer__norm by_group = {INFER__NORM_RMS, NULL, NULL, inner / scan.key_heads};
    by_group.weights =
        infer__take_floats(builder, "ssm_norm", ".weight", INFER__REQUIRED, by_group.size, scan.key_heads);
    infer__step *step = infer__add_product(planner, "recurrence_in", INFER__SLOT_RESIDUAL, norm);
    const infer__slot projected = infer__fill_slot(planner, step, "ssm_in", scan.a_at + scan.heads, "recurrence");
    infer__add_scan(planner, &scan, projected, inner, by_group);
}
