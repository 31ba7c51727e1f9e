/* Rotary position embedding: folds every kind of scaling into one frequency for each pair, and one magnitude. */

/* The pair that makes `turns` whole turns over the original context. */
static double infer__yarn_pair(double turns, uint32_t pair_count, double base, double original_length) {
    const double full_turn = 6.283185307179586;
    return pair_count * log(original_length / (turns * full_turn)) / log(base);
}

/* YaRN (Peng et al., 2023): fast pairs keep their frequency, slow ones are stretched, and a ramp joins the two. */
static void infer__apply_yarn(infer__builder *builder, infer__rope *rope, double *frequencies, double base,
                              double factor, uint32_t context_length) {
    const uint32_t pairs = rope->pair_count;
    const double original =
        infer__read_count(builder, "rope.scaling.original_context_length", context_length, UINT32_MAX);
    const double fast = infer__read_number(builder, "rope.scaling.yarn_beta_fast", INFER__OPTIONAL, 32);
    const double slow = infer__read_number(builder, "rope.scaling.yarn_beta_slow", INFER__OPTIONAL, 1);
    const double low = fmax(floor(infer__yarn_pair(fast, pairs, base, original)), 0);
    const double high = fmin(ceil(infer__yarn_pair(slow, pairs, base, original)), 2.0 * pairs - 1);
    for (uint32_t i = 0; i < pairs; i++) {
        const double stretched = fmin(fmax((i - low) / fmax(high - low, 0.001), 0), 1);
        frequencies[i] *= stretched / factor + (1 - stretched);
    }
    const float magnitude = (float)(1 + 0.1 * log(fmax(factor, 1)));
    rope->magnitude *= infer__read_number(builder, "rope.scaling.yarn_attn_factor", INFER__OPTIONAL, magnitude);
}

static void infer__read_rope(infer__builder *builder, uint32_t head_size, uint32_t context_length, infer__rope *rope) {
    const uint32_t turned = infer__read_count(builder, "rope.dimension_count", head_size, head_size);
    if (turned % 2) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' must be even, and is %u", builder->key, turned);
    }
    rope->pair_count = turned / 2;
    rope->split_halves = builder->architecture->split_halves;
    rope->magnitude = infer__read_number(builder, "rope.scaling.attn_factor", INFER__OPTIONAL, 1);
    const double base = infer__read_number(builder, "rope.freq_base", INFER__OPTIONAL, 10000);
    const float old_factor = infer__read_number(builder, "rope.scale_linear", INFER__OPTIONAL, 1);
    const double factor = infer__read_number(builder, "rope.scaling.factor", INFER__OPTIONAL, old_factor);
    const float *divisors = infer__take_vector(builder, "rope_freqs", ".weight", INFER__OPTIONAL, rope->pair_count);
    double *frequencies = (double *)infer__builder_allocate(builder, rope->pair_count, sizeof(double));
    const char *scaling = "linear", *key = infer__model_key(builder, "rope.scaling.type");
    if (!frequencies || !infer__gguf_string(builder->gguf, key, INFER__OPTIONAL, &scaling, &builder->error)) return;

    rope->frequencies = frequencies;
    for (uint32_t i = 0; i < rope->pair_count; i++) {
        frequencies[i] = pow(base, -(double)i / rope->pair_count);
        if (!divisors) continue;
        if (!(divisors[i] > 0)) {
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "tensor 'rope_freqs.weight' must hold positive numbers");
            return;
        }
        frequencies[i] /= divisors[i];
    }
    if (!strcmp(scaling, "yarn")) {
        infer__apply_yarn(builder, rope, frequencies, base, factor, context_length);
    } else if (!strcmp(scaling, "linear")) {
        for (uint32_t i = 0; i < rope->pair_count; i++) frequencies[i] /= factor;
    } else if (strcmp(scaling, "none") != 0) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "key '%s' is '%.32s', which is not supported", key, scaling);
    }
}
