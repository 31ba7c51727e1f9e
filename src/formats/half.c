/* 16-bit floats. These work on the bits, so they are right even if the host program flushes denormals. */

static inline uint32_t infer__float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float infer__float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

enum { INFER__HALF_REBIAS = (127 - 15) << 23 };

/* Selects with masks, not branches, so that loops over it vectorise. */
static inline float infer__half_to_float(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t is_special = 0u - (uint32_t)(magnitude >= 0x7c00), is_denormal = 0u - (uint32_t)(magnitude < 0x400);
    const uint32_t normal = ((uint32_t)magnitude << 13) + INFER__HALF_REBIAS + (is_special & INFER__HALF_REBIAS);
    const uint32_t denormal = infer__float_bits((float)magnitude * (1.0f / (1 << 24)));
    return infer__float_from_bits((uint32_t)(half & 0x8000) << 16 | (denormal & is_denormal) | (normal & ~is_denormal));
}

/* Drops the low `shift` bits, rounding to nearest and ties to even. */
static inline uint32_t infer__shift_to_even(uint32_t value, uint32_t shift) {
    return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

static inline uint16_t infer__float_to_half(float value) {
    const uint32_t bits = infer__float_bits(value), magnitude = bits & 0x7fffffff, exponent = magnitude >> 23;
    uint32_t half = 0;
    if (exponent >= 127 + 16) {
        half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (exponent >= 127 - 14) {
        half = infer__shift_to_even(magnitude - INFER__HALF_REBIAS, 13); /* a carry may reach infinity, as it should */
    } else if (exponent >= 127 - 25) {
        half = infer__shift_to_even((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
    }
    return (uint16_t)((bits >> 16 & 0x8000) | half);
}

static inline uint16_t infer__load_u16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint32_t infer__load_u32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint64_t infer__load_u64(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline float infer__load_half(const uint8_t *bytes) {
    return infer__half_to_float(infer__load_u16(bytes));
}
