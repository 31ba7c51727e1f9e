/* Rows of floats to a weight type, and back. Each quantizer returns 0 if a weight has no finite form in its type. */

static int infer__quantize_f16(const float *weights, uint8_t *out, size_t weight_count) {
    int finite = 1;
    for (size_t i = 0; i < weight_count; i++) {
        const uint16_t half = infer__float_to_half(weights[i]);
        finite &= (half & 0x7fff) < 0x7c00;
        memcpy(out + 2 * i, &half, sizeof half);
    }
    return finite;
}

static int infer__quantize_bf16(const float *weights, uint8_t *out, size_t weight_count) {
    int finite = 1;
    for (size_t i = 0; i < weight_count; i++) {
        const uint32_t bits = infer__float_bits(weights[i]);
        const uint16_t rounded = (uint16_t)infer__shift_to_even(bits, 16);
        finite &= (bits & 0x7fffffff) < 0x7f7f8000; /* from there on it rounds to infinity */
        memcpy(out + 2 * i, &rounded, sizeof rounded);
    }
    return finite;
}

/* The bits of the greatest magnitude among a multiple of 32 floats. Magnitudes order as their bits do, with NaN on top.
 */
static inline uint32_t infer__largest_bits(const float *values, size_t count) {
    int32_t largest = 0;
    for (size_t i = 0; i < count / 32 * 32; i++) {
        const int32_t magnitude = (int32_t)(infer__float_bits(values[i]) & 0x7fffffff);
        largest = INFER__MAX(largest, magnitude);
    }
    return (uint32_t)largest;
}

/* Gives the same bytes as llama.cpp: codes come from the scale before it is rounded, and ties go away from zero. */
static int infer__quantize_q8_0(const float *__restrict weights, uint8_t *__restrict out, size_t weight_count) {
    for (size_t done = 0; done < weight_count; done += 32, out += 34) {
        const float scale = infer__float_from_bits(infer__largest_bits(weights + done, 32)) / 127;
        if (!infer__quantize_f16(&scale, out, 1)) return 0;
        const float inverse = scale > 1.0f / FLT_MAX ? 1.0f / scale : 0.0f;
        for (size_t i = 0; i < 32; i++) {
            const int halves = (int)(weights[done + i] * inverse * 2.0f);
            out[2 + i] = (uint8_t)(halves - halves / 2);
        }
    }
    return 1;
}

typedef struct infer__quantizer {
    infer_type type;
    infer__fit_rules rules;
    void (*pack)(const infer__fitted *fitted, uint8_t *block); /* NULL for blocks of 32 */
} infer__quantizer;

static const infer__quantizer *infer__find_quantizer(infer_type type) {
    static const infer__quantizer quantizers[] = {
        {INFER_TYPE_Q4_0, {32, -8, 7, 0, NULL, 0, 0, 18, 0, -0.9f, 1.0f}, NULL},
        {INFER_TYPE_Q4_1, {32, 0, 15, 1, NULL, 0, 0, 24, 0, -1.0f, 1.25f}, NULL},
        {INFER_TYPE_Q5_0, {32, -16, 15, 0, NULL, 0, 0, 12, 0, -2.25f, 2.0f}, NULL},
        {INFER_TYPE_Q5_1, {32, 0, 31, 1, NULL, 0, 0, 24, 0, -2.0f, 1.25f}, NULL},
        {INFER_TYPE_Q2_K, {16, 0, 3, 1, NULL, 15, 10, 24, 0.15f, -0.25f, 1.5f}, infer__pack_q2_k},
        {INFER_TYPE_Q3_K, {16, -4, 3, 0, NULL, -32, 3, 12, 0.35f, -0.5f, 2.0f}, infer__pack_q3_k},
        {INFER_TYPE_Q4_K, {32, 0, 15, 1, NULL, 63, 22, 36, 0.08f, -0.75f, 1.25f}, infer__pack_q4_k},
        {INFER_TYPE_Q5_K, {32, 0, 31, 1, NULL, 63, 20, 36, 0.08f, -1.75f, 1.25f}, infer__pack_q5_k},
        {INFER_TYPE_Q6_K, {16, -32, 31, 0, NULL, -128, 8, 8, 1.0f, -5.0f, 0.25f}, infer__pack_q6_k},
        {INFER_TYPE_IQ4_NL, {32, -127, 113, 0, infer__iq4_levels, 0, 11, 11, 0.6f, 0.0f, 21.0f}, NULL},
        {INFER_TYPE_IQ4_XS, {32, -127, 113, 0, infer__iq4_levels, -32, 8, 8, 0.6f, 0.0f, 24.0f}, infer__pack_iq4_xs},
    };
    for (size_t i = 0; i < INFER__COUNT(quantizers); i++) {
        if (quantizers[i].type == type) return &quantizers[i];
    }
    return NULL;
}

/* Only ratios matter, so this scales them to at most 1, and lets no weight count for nothing. */
static int infer__scale_importance(const float *__restrict importance, float *__restrict scaled) {
    const uint32_t largest = infer__largest_bits(importance, INFER__MOST_BLOCK_WEIGHTS);
    const float scale = 1 / INFER__MAX(infer__float_from_bits(largest), FLT_MIN);
    for (size_t i = 0; i < INFER__MOST_BLOCK_WEIGHTS; i++) scaled[i] = fabsf(importance[i]) * scale + 1e-9f;
    return largest <= infer__float_bits(FLT_MAX);
}

/* 256 weights. */
static int infer__quantize_block(const infer__quantizer *quantizer, const infer__level_table *levels,
                                 const float *weights, const float *importance, uint8_t *out) {
    const float beyond_any_type = 1e9f; /* and its square is far from overflowing */
    const infer__fit_rules *rules = &quantizer->rules;
    float scaled[INFER__MOST_BLOCK_WEIGHTS];
    infer__fitted fitted;
    if (infer__largest_bits(weights, INFER__MOST_BLOCK_WEIGHTS) > infer__float_bits(beyond_any_type)) return 0;
    if (importance && !infer__scale_importance(importance, scaled)) return 0;
    /* Without importance, Q4_0 to Q5_1 are plain rounding: some models are trained for exactly that. */
    const int fits = importance || rules->trials
                         ? infer__fit_block(rules, levels, weights, importance ? scaled : NULL, &fitted)
                         : infer__round_block(rules, weights, &fitted);
    if (!fits) return 0;
    if (quantizer->pack) {
        memset(out, 0, infer__type_info(quantizer->type)->block_bytes);
        quantizer->pack(&fitted, out);
    } else {
        infer__pack_small_blocks(rules, &fitted, out);
    }
    return 1;
}

static int infer__quantize_fitted(const infer__quantizer *quantizer, const float *weights, const float *importance,
                                  uint8_t *out, size_t weight_count) {
    enum { BLOCK = INFER__MOST_BLOCK_WEIGHTS };
    const size_t block_bytes = (size_t)infer_row_size(quantizer->type, BLOCK), rest = weight_count % BLOCK;
    infer__level_table levels;
    if (quantizer->rules.levels) infer__level_table_init(&levels, quantizer->rules.levels);
    for (size_t block = 0; block < weight_count / BLOCK; block++, weights += BLOCK, out += block_bytes) {
        if (!infer__quantize_block(quantizer, &levels, weights, importance, out)) return 0;
        if (importance) importance += BLOCK;
    }
    if (!rest) return 1;
    float last_weights[BLOCK] = {0}, last_importance[BLOCK] = {0};
    uint8_t packed[BLOCK];
    memcpy(last_weights, weights, rest * sizeof *weights);
    if (importance) memcpy(last_importance, importance, rest * sizeof *importance);
    if (!infer__quantize_block(quantizer, &levels, last_weights, importance ? last_importance : NULL, packed)) return 0;
    memcpy(out, packed, rest * block_bytes / BLOCK);
    return 1;
}

static const infer__type *infer__row_type(infer_type type, const float *weights, const void *blocks,
                                          size_t weight_count, infer_error *err) {
    const infer__type *info = infer__type_info(type);
    infer__clear_error(err);
    if (!weights || !blocks) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "the weights or the blocks are NULL");
        return NULL;
    }
    if (info && weight_count % info->block_weights == 0) return info;
    if (info) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "%s needs a multiple of %u weights, not %llu", info->name,
                    (unsigned)info->block_weights, (unsigned long long)weight_count);
    } else {
        infer__fail(err, INFER_ERROR_ARGUMENT, "there is no weight type %u", (unsigned)type);
    }
    return NULL;
}

INFER_API int infer_quantize_weighted(infer_type type, const float *weights, const float *importance, void *blocks,
                                      size_t weight_count, infer_error *err) {
    const infer__quantizer *quantizer = infer__find_quantizer(type);
    const infer__type *info = infer__row_type(type, weights, blocks, weight_count, err);
    if (!info) return 0;
    int finite = 1;
    switch (type) {
    case INFER_TYPE_F32:
        memcpy(blocks, weights, weight_count * sizeof *weights);
        break;
    case INFER_TYPE_F16:
        finite = infer__quantize_f16(weights, (uint8_t *)blocks, weight_count);
        break;
    case INFER_TYPE_BF16:
        finite = infer__quantize_bf16(weights, (uint8_t *)blocks, weight_count);
        break;
    case INFER_TYPE_Q8_0:
        finite = infer__quantize_q8_0(weights, (uint8_t *)blocks, weight_count);
        break;
    default:
        if (!quantizer)
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "writing weights as %s is not supported", info->name);
        finite = infer__quantize_fitted(quantizer, weights, importance, (uint8_t *)blocks, weight_count);
    }
    return finite ||
           infer__fail(err, INFER_ERROR_NUMERIC, "a weight is not finite, or is too large for %s", info->name);
}

INFER_API int infer_quantize(infer_type type, const float *weights, void *blocks, size_t weight_count,
                             infer_error *err) {
    return infer_quantize_weighted(type, weights, NULL, blocks, weight_count, err);
}

INFER_API int infer_dequantize(infer_type type, const void *blocks, float *weights, size_t weight_count,
                               infer_error *err) {
    const infer__type *info = infer__row_type(type, weights, blocks, weight_count, err);
    if (!info) return 0;
    if (!info->dequantize) return infer__fail(err, INFER_ERROR_UNSUPPORTED, "type %s is not supported", info->name);
    info->dequantize(blocks, weights, weight_count);
    return 1;
}
