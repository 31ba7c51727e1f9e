/* Rotary position embedding: folds every kind of scaling into one frequency for each pair, and one magnitude. */

static uint32_t infer__original_length(infer__builder *builder) {
    const uint32_t context_length = infer__read_count(builder, "context_length", 0, UINT32_MAX);
    return infer__read_count(builder, "rope.scaling.original_context_length", context_length, UINT32_MAX);
}

/* The pair that makes `turns` whole turns over the original context. */
static double infer__yarn_pair(double turns, uint32_t pair_count, double base, double original_length) {
    const double full_turn = 6.283185307179586;
    return pair_count * log(original_length / (turns * full_turn)) / log(base);
}

/* YaRN (Peng et al., 2023): fast pairs keep their frequency, slow ones are stretched, and a ramp joins the two. */
static void infer__apply_yarn(infer__builder *builder, double *frequencies, uint32_t pairs, double base,
                              double factor) {
    const double original = infer__original_length(builder);
    const double fast = infer__read_number(builder, "rope.scaling.yarn_beta_fast", INFER__OPTIONAL, 32);
    const double slow = infer__read_number(builder, "rope.scaling.yarn_beta_slow", INFER__OPTIONAL, 1);
    double low = fmax(infer__yarn_pair(fast, pairs, base, original), 0);
    double high = fmin(infer__yarn_pair(slow, pairs, base, original), 2.0 * pairs - 1);
    if (infer__read_flag(builder, "rope.scaling.yarn_truncate", !infer__has_trait(builder, INFER__SMOOTH_YARN))) {
        low = floor(low);
        high = ceil(high);
    }
    for (uint32_t i = 0; i < pairs; i++) {
        const double stretched = fmin(fmax((i - low) / fmax(high - low, 0.001), 0), 1);
        frequencies[i] *= stretched / factor + (1 - stretched);
    }
}

/* YaRN also sharpens the scores. Where a file has the multiplier, latent attention does that to whole heads in place of
 * their pairs, and other attention takes it from the pairs' magnitude. */
static void infer__sharpen_for_yarn(infer__builder *builder, infer__attention *attention, double factor) {
    const double logarithm = log(fmax(factor, 1));
    const double multiplier = infer__read_number(builder, "rope.scaling.yarn_log_multiplier", INFER__OPTIONAL, 0);
    double magnitude = (1 + 0.1 * logarithm) / (1 + 0.1 * multiplier * logarithm);
    if (attention->latent_size && multiplier > 0) {
        magnitude = 1;
        attention->scale *= (float)pow(1 + multiplier * logarithm, 2);
    }
    attention->rope.magnitude *=
        infer__read_number(builder, "rope.scaling.yarn_attn_factor", INFER__OPTIONAL, (float)magnitude);
}

/* Powers of `base`, over the tensor `divisors` if that is not NULL. */
static double *infer__rope_frequencies(infer__builder *builder, uint32_t pairs, double base, const char *divisors) {
    const float *values = divisors ? infer__take_vector(builder, divisors, ".weight", INFER__REQUIRED, pairs) : NULL;
    double *frequencies = (double *)infer__builder_allocate(builder, pairs, sizeof(double));
    for (uint32_t i = 0; frequencies && i < pairs; i++) {
        if (values && !(values[i] > 0)) {
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "tensor '%s.weight' must hold positive numbers", divisors);
            return NULL;
        }
        frequencies[i] = pow(base, -(double)i / pairs) / (values ? values[i] : 1);
    }
    return frequencies;
}

static void infer__read_scaled_rope(infer__builder *builder, infer__attention *attention) {
    infer__rope *rope = &attention->rope;
    const double base = infer__read_number(builder, "rope.freq_base", INFER__OPTIONAL, 10000);
    const float old_factor = infer__read_number(builder, "rope.scale_linear", INFER__OPTIONAL, 1);
    const double factor = infer__read_number(builder, "rope.scaling.factor", INFER__OPTIONAL, old_factor);
    const char *divisors = infer__has_weights(builder, "rope_freqs") ? "rope_freqs" : NULL, *scaling = "linear";
    rope->magnitude = infer__read_number(builder, "rope.scaling.attn_factor", INFER__OPTIONAL, 1);
    if (infer__has_weights(builder, "rope_factors_long")) {
        rope->long_frequencies = infer__rope_frequencies(builder, rope->pair_count, base, "rope_factors_long");
        rope->frequencies = infer__rope_frequencies(builder, rope->pair_count, base, "rope_factors_short");
        return;
    }
    double *frequencies = infer__rope_frequencies(builder, rope->pair_count, base, divisors);
    const char *key = infer__model_key(builder, "rope.scaling.type");
    if (!frequencies || !infer__gguf_string(builder->gguf, key, INFER__OPTIONAL, &scaling, &builder->error)) return;

    rope->frequencies = frequencies;
    if (!strcmp(scaling, "yarn")) {
        infer__apply_yarn(builder, frequencies, rope->pair_count, base, factor);
        infer__sharpen_for_yarn(builder, attention, factor);
    } else if (!strcmp(scaling, "linear")) {
        for (uint32_t i = 0; i < rope->pair_count; i++) frequencies[i] /= factor;
    } else if (strcmp(scaling, "none") != 0) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' is '%.32s', which is not supported", key, scaling);
    }
}

/* Of an attention whose sizes, window and scale are set. Text has one position on every axis, so a rope in sections is
 * an ordinary one. */
static void infer__read_rope(infer__builder *builder, infer__attention *attention) {
    infer__rope *rope = &attention->rope;
    const int is_plain = attention->window && infer__has_trait(builder, INFER__PLAIN_WINDOWS);
    const uint32_t room = attention->head_size - attention->latent_size;
    rope->magnitude = 1;
    if (infer__has_trait(builder, INFER__NO_ROPE)) return;
    const uint32_t turned =
        infer__read_count(builder, is_plain ? "rope.dimension_count_swa" : "rope.dimension_count", room, room);
    if (turned % 2) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' must be even, and is %u", builder->key, turned);
    }
    rope->pair_count = turned / 2;
    rope->split_halves = infer__has_trait(builder, INFER__SPLIT_HALVES);
    if (is_plain) {
        const double base = infer__read_number(builder, "rope.freq_base_swa", INFER__OPTIONAL, 10000);
        rope->frequencies = infer__rope_frequencies(builder, rope->pair_count, base, NULL);
    } else {
        infer__read_scaled_rope(builder, attention);
    }
}
