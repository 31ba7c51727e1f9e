/* The layer for any processor: four floats where the compiler has vectors of its own, and otherwise one. */

#ifdef __GNUC__
typedef float infer__v4_floats __attribute__((vector_size(16)));
#else
typedef float infer__v4_floats;
#endif

enum { infer__v4_lanes = sizeof(infer__v4_floats) / sizeof(float) };

INFER__INLINE infer__v4_floats infer__v4_load(const void *from) {
    infer__v4_floats result;
    memcpy(&result, from, sizeof result);
    return result;
}

#ifdef __GNUC__
#define INFER__LANE(vector, lane) (vector)[lane]
#else
#define INFER__LANE(vector, lane) (vector)
#endif

/* Defines an operation by what it gives in lane i. */
#define INFER__BY_LANE(name, parameters, value) \
    INFER__INLINE infer__v4_floats infer__v4_##name parameters { \
        float lanes[infer__v4_lanes]; \
        for (size_t i = 0; i < infer__v4_lanes; i++) lanes[i] = (value); \
        return infer__v4_load(lanes); \
    }

/* clang-format off */
INFER__BY_LANE(splat, (float value), value)
INFER__BY_LANE(load_f16, (const uint8_t *from), infer__load_half(from + 2 * i))
INFER__BY_LANE(load_bf16, (const uint8_t *from), infer__float_from_bits((uint32_t)infer__load_u16(from + 2 * i) << 16))
/* In every layer, these two give `b` if it is NaN. */
INFER__BY_LANE(greater, (infer__v4_floats a, infer__v4_floats b), INFER__MAX(INFER__LANE(a, i), INFER__LANE(b, i)))
INFER__BY_LANE(lesser, (infer__v4_floats a, infer__v4_floats b), INFER__MIN(INFER__LANE(a, i), INFER__LANE(b, i)))
/* The low 9 bits of each float become its sign and exponent. */
INFER__BY_LANE(to_exponent, (infer__v4_floats a), infer__float_from_bits(infer__float_bits(INFER__LANE(a, i)) << 23))
/* n, of 2^n. */
INFER__BY_LANE(exponent_of, (infer__v4_floats a), (float)((int32_t)(infer__float_bits(INFER__LANE(a, i)) >> 23) - 127))

INFER__INLINE void infer__v4_store(float *to, infer__v4_floats a) { memcpy(to, &a, sizeof a); }
INFER__INLINE infer__v4_floats infer__v4_add(infer__v4_floats a, infer__v4_floats b) { return a + b; }
INFER__INLINE infer__v4_floats infer__v4_sub(infer__v4_floats a, infer__v4_floats b) { return a - b; }
INFER__INLINE infer__v4_floats infer__v4_mul(infer__v4_floats a, infer__v4_floats b) { return a * b; }
INFER__INLINE infer__v4_floats infer__v4_div(infer__v4_floats a, infer__v4_floats b) { return a / b; }
/* clang-format on */

INFER__INLINE infer__v4_floats infer__v4_fma(infer__v4_floats a, infer__v4_floats b, infer__v4_floats c) {
    return a * b + c;
}

INFER__INLINE void infer__v4_store_f16(uint8_t *to, infer__v4_floats a) {
    for (size_t i = 0; i < infer__v4_lanes; i++) infer__store_half(to + 2 * i, INFER__LANE(a, i));
}

INFER__INLINE float infer__v4_sum(infer__v4_floats a) {
    float sum = 0;
    INFER__EACH (i, infer__v4_lanes) sum += INFER__LANE(a, i);
    return sum;
}

INFER__INLINE float infer__v4_greatest(infer__v4_floats a) {
    float greatest = INFER__LANE(a, 0);
    INFER__EACH (i, infer__v4_lanes) greatest = INFER__MAX(greatest, INFER__LANE(a, i));
    return greatest;
}

INFER__INLINE void infer__v4_sum_four(const infer__v4_floats *vectors, float *sums) {
    INFER__EACH (i, 4) sums[i] = infer__v4_sum(vectors[i]);
}

/* Turns a square of as many words as there are lanes. The words need not be floats. */
INFER__INLINE void infer__v4_transpose(const float *from, size_t from_stride, float *to, size_t to_stride) {
    INFER__EACH (i, infer__v4_lanes) {
        INFER__EACH (k, infer__v4_lanes) memcpy(to + i * to_stride + k, from + k * from_stride + i, sizeof *to);
    }
}
