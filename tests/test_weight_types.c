/* Half floats and row conversion. tests/peer/weight_types.py compares every type with another program's. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"

static void every_half_has_its_defined_value(void) {
    for (uint16_t half = 0; half < 0x7c00; half++) {
        const int exponent = half >> 10, fraction = half & 0x3ff;
        const float value = exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
        REQUIRE(infer__half_to_float(half) == value && infer__half_to_float(half | 0x8000) == -value);
        REQUIRE(infer__float_to_half(value) == half && infer__float_to_half(-value) == (half | 0x8000));
    }
    CHECK(infer__half_to_float(0xfc00) == -INFINITY && infer__float_to_half(-INFINITY) == 0xfc00);
    CHECK(isnan(infer__half_to_float(infer__float_to_half(NAN))));
}

static void every_tie_rounds_to_even(void) {
    for (uint16_t half = 0; half < 0x7c00; half++) {
        const float next = half == 0x7bff ? 65536.0f : infer__half_to_float(half + 1);
        const float middle = (infer__half_to_float(half) + next) / 2;
        REQUIRE(infer__float_to_half(middle) == half + half % 2);
        REQUIRE(infer__float_to_half(nextafterf(middle, 0)) == half);
        REQUIRE(infer__float_to_half(nextafterf(middle, INFINITY)) == half + 1);
    }
}

static void q8_0_rounds_ties_away_from_zero(void) {
    const float weights[64] = {127, 0.5f, -0.5f, 2.5f, 0.49999997f, -126.5f, [32] = 1e-44f};
    const int8_t expected[68] = {0, 0x3c, 127, 1, -1, 3, 0, -127};
    int8_t blocks[68];
    CHECK(infer_quantize(INFER_TYPE_Q8_0, weights, blocks, 64, NULL) && !memcmp(blocks, expected, sizeof blocks));
}

static void what_cannot_be_stored_is_an_error(void) {
    const infer_type types[] = {INFER_TYPE_F16, INFER_TYPE_BF16, INFER_TYPE_Q8_0};
    const float unfit[] = {NAN, -INFINITY, FLT_MAX};
    float weights[256] = {0};
    char blocks[1024] = {0};
    infer_error err = {INFER_OK, ""};
    for (size_t i = 0; i < 9; i++) {
        weights[7] = unfit[i % 3];
        CHECK(!infer_quantize(types[i / 3], weights, blocks, 32, &err) && err.code == INFER_ERROR_NUMERIC);
    }
    CHECK(!infer_quantize(INFER_TYPE_Q8_0, weights, blocks, 33, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(!infer_quantize(INFER_TYPE_IQ1_S, weights, blocks, 256, &err) && strstr(err.message, "IQ1_S"));
    CHECK(!infer_dequantize((infer_type)15, blocks, weights, 256, &err) && strstr(err.message, "Q8_K"));
    CHECK(!infer_dequantize((infer_type)4, blocks, weights, 256, &err) && !infer_type_name((infer_type)4));
    CHECK(!infer_row_size(INFER_TYPE_Q6_K, 32) && !infer_row_size(INFER_TYPE_F32, UINT64_MAX));
}

int main(void) {
    RUN(every_half_has_its_defined_value);
    RUN(every_tie_rounds_to_even);
    RUN(q8_0_rounds_ties_away_from_zero);
    RUN(what_cannot_be_stored_is_an_error);
    return check_summary();
}
