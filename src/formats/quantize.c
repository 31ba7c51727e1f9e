/* Rows of floats to a weight type, and back. Each encoder returns 0 if a weight has no finite form in its type. */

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

/* Gives the same bytes as llama.cpp: codes come from the scale before it is rounded, and ties go away from zero. */
static int infer__quantize_q8_0(const float *weights, uint8_t *out, size_t weight_count) {
    for (size_t done = 0; done < weight_count; done += 32, out += 34) {
        uint32_t largest = 0; /* magnitudes order as their bits do, with NaN on top */
        for (size_t i = 0; i < 32; i++) {
            const uint32_t magnitude = infer__float_bits(weights[done + i]) & 0x7fffffff;
            largest = INFER__MAX(largest, magnitude);
        }
        const float scale = infer__float_from_bits(largest) / 127;
        if (!infer__quantize_f16(&scale, out, 1)) return 0;
        const float inverse = scale > 1.0f / FLT_MAX ? 1.0f / scale : 0.0f;
        for (size_t i = 0; i < 32; i++) {
            const int halves = (int)(weights[done + i] * inverse * 2.0f);
            out[2 + i] = (uint8_t)(halves - halves / 2);
        }
    }
    return 1;
}

static const infer__type *infer__row_type(infer_type type, size_t weight_count, infer_error *err) {
    const infer__type *info = infer__type_info(type);
    infer__clear_error(err);
    if (info && weight_count % info->block_weights == 0) return info;
    if (info) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "%s needs a multiple of %u weights, not %llu", info->name,
                    (unsigned)info->block_weights, (unsigned long long)weight_count);
    } else {
        infer__fail(err, INFER_ERROR_ARGUMENT, "there is no weight type %u", (unsigned)type);
    }
    return NULL;
}

INFER_API int infer_quantize(infer_type type, const float *weights, void *blocks, size_t weight_count,
                             infer_error *err) {
    const infer__type *info = infer__row_type(type, weight_count, err);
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
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "writing weights as %s is not supported", info->name);
    }
    return finite ||
           infer__fail(err, INFER_ERROR_NUMERIC, "a weight is not finite, or is too large for %s", info->name);
}

INFER_API int infer_dequantize(infer_type type, const void *blocks, float *weights, size_t weight_count,
                               infer_error *err) {
    const infer__type *info = infer__row_type(type, weight_count, err);
    if (!info) return 0;
    if (!info->dequantize) return infer__fail(err, INFER_ERROR_UNSUPPORTED, "type %s is not supported", info->name);
    info->dequantize(blocks, weights, weight_count);
    return 1;
}
