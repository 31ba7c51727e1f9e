/* Half floats, row conversion and the matrix API. tests/peer/weight_types.py compares every type with another
 * program's. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"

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

/* ---- Fitted types ---- */

enum { COUNT = 4096 };

/* Each with the relative error that it must keep within on weights that are about normal. */
static const struct {
    infer_type type;
    double error;
} fitted[] = {{INFER_TYPE_Q2_K, 0.29},    {INFER_TYPE_Q3_K, 0.155}, {INFER_TYPE_Q4_0, 0.088},
              {INFER_TYPE_Q4_1, 0.08},    {INFER_TYPE_Q4_K, 0.073}, {INFER_TYPE_IQ4_NL, 0.077},
              {INFER_TYPE_IQ4_XS, 0.078}, {INFER_TYPE_Q5_0, 0.044}, {INFER_TYPE_Q5_1, 0.039},
              {INFER_TYPE_Q5_K, 0.037},   {INFER_TYPE_Q6_K, 0.018}};

static void fill_normal(float *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        values[i] = -6;
        for (int term = 0; term < 12; term++) values[i] += (float)(check_random(&seed) >> 40) / (1 << 24);
    }
}

/* Relative, and weighed by `judged` unless that is NULL. The blocks have an exact size, for the sanitizers. */
static double round_trip_error(infer_type type, const float *weights, const float *importance, const float *judged,
                               size_t count) {
    float restored[COUNT];
    void *blocks = malloc(infer_row_size(type, count));
    const int stored = infer_quantize_weighted(type, weights, importance, blocks, count, NULL) &&
                       infer_dequantize(type, blocks, restored, count, NULL);
    free(blocks);
    if (!stored) return NAN;
    double errors = 0, squares = 1e-20;
    for (size_t i = 0; i < count; i++) {
        errors += (judged ? judged[i] : 1) * pow(restored[i] - weights[i], 2);
        squares += (judged ? judged[i] : 1) * pow(weights[i], 2);
    }
    return sqrt(errors / squares);
}

static void fitted_types_stay_close_and_follow_importance(void) {
    float weights[COUNT], importance[COUNT];
    fill_normal(weights, COUNT, 1);
    for (size_t i = 0; i < COUNT; i++) importance[i] = i % 11 ? 1e20f : 1e22f;
    for (size_t i = 0; i < INFER__COUNT(fitted); i++) {
        const infer_type type = fitted[i].type;
        const size_t count = infer_row_size(type, 32) ? COUNT - 32 : COUNT;
        CHECK(round_trip_error(type, weights, NULL, NULL, count) < fitted[i].error);
        CHECK(round_trip_error(type, weights, importance, importance, count) <
              0.9 * round_trip_error(type, weights, NULL, importance, count));
    }
}

static void unusual_rows_survive(void) {
    const float constants[] = {0, 1e-42f, 0.01f, -0.01f, 3000}, unfit[] = {NAN, -INFINITY, 9e8f}, nothing[256] = {0};
    for (size_t i = 0; i < 2 * INFER__COUNT(fitted); i++) {
        const infer_type type = fitted[i / 2].type;
        const float *importance = i % 2 ? nothing : NULL;
        float weights[256];
        for (size_t k = 0; k < INFER__COUNT(constants); k++) {
            infer__fill_groups(weights, 256, constants[k]);
            CHECK(round_trip_error(type, weights, importance, NULL, 256) < 0.02);
            memset(weights + 1, 0, 255 * sizeof *weights);
            CHECK(round_trip_error(type, weights, importance, NULL, 256) < 0.05); /* IQ4 has no code for zero */
        }
        for (size_t k = 0; k < INFER__COUNT(unfit); k++) {
            weights[200] = unfit[k];
            CHECK(isnan(round_trip_error(type, weights, importance, NULL, 256)));
        }
    }
}

/* ---- Matrices ---- */

enum { ROWS = 5, COLUMNS = 256, STACKED = 2, VECTORS = 515 };

static void a_matrix_multiplies_batches_of_any_size(void) {
    static float weights[STACKED][ROWS][COLUMNS], inputs[VECTORS][COLUMNS], outputs[VECTORS][ROWS];
    static char blocks[sizeof weights];
    const infer_tensor tensor = {NULL, INFER_TYPE_Q3_K, 3, {COLUMNS, ROWS, STACKED}, blocks, 0};
    const infer_options options = {.device = "cpu", .threads = 2};
    const size_t batches[] = {1, VECTORS, 3}, count = sizeof weights / sizeof(float);
    fill_normal((float *)weights, count, 2);
    fill_normal((float *)inputs, sizeof inputs / sizeof(float), 3);
    REQUIRE(infer_quantize(tensor.type, (float *)weights, blocks, count, NULL) &&
            infer_dequantize(tensor.type, blocks, (float *)weights, count, NULL));
    infer_matrix *matrix = infer_matrix_new(&tensor, &options, NULL);
    for (uint32_t turn = 0; turn < INFER__COUNT(batches); turn++) {
        CHECK(infer_matrix_multiply(matrix, turn % STACKED, (float *)inputs, batches[turn], (float *)outputs, NULL));
        double worst = 0;
        for (size_t i = 0; i < batches[turn] * ROWS; i++) {
            double sum = 0;
            for (size_t k = 0; k < COLUMNS; k++) sum += weights[turn % STACKED][i % ROWS][k] * inputs[i / ROWS][k];
            worst = fmax(worst, fabs(sum - outputs[i / ROWS][i % ROWS]));
        }
        CHECK(worst < 0.04 * sqrt(COLUMNS)); /* five deviations of rounding the inputs to 8 bits */
    }
    infer_error err = {INFER_OK, ""};
    CHECK(infer_matrix_time(matrix, 0, STACKED, (float *)inputs, VECTORS, &err) > 0 && !err.code);
    CHECK(!infer_matrix_time(matrix, 1, STACKED, (float *)inputs, 1, &err) && strstr(err.message, "0 to 1"));
    infer_matrix_free(matrix);
}

static void a_matrix_fails_cleanly(void) {
    const float ones[4] = {1, 1, 1, 1};
    infer_tensor tensor = {NULL, INFER_TYPE_F32, 2, {2, 2}, ones, 0};
    infer_error err = {INFER_OK, ""};
    float outputs[2] = {0};
    counted_host counts;
    for (size_t fail_at = 1; outputs[1] != 2; fail_at++) {
        const infer_options options = {
            .device = "reference", .threads = 1, .host = counted_host_failing_at(&counts, fail_at)};
        infer_matrix *matrix = infer_matrix_new(&tensor, &options, &err);
        if (matrix) infer_matrix_multiply(matrix, 0, ones, 1, outputs, &err);
        infer_matrix_free(matrix);
        REQUIRE((outputs[1] == 2 || err.code == INFER_ERROR_OUT_OF_MEMORY) && !counts.live_bytes);
    }
    tensor.type = INFER_TYPE_Q4_K;
    CHECK(!infer_matrix_new(&tensor, NULL, &err) && strstr(err.message, "multiple of 256"));
    CHECK(!infer_matrix_new(NULL, NULL, &err) && err.code == INFER_ERROR_ARGUMENT);
}

int main(void) {
    RUN(every_half_has_its_defined_value);
    RUN(every_tie_rounds_to_even);
    RUN(q8_0_rounds_ties_away_from_zero);
    RUN(what_cannot_be_stored_is_an_error);
    RUN(fitted_types_stay_close_and_follow_importance);
    RUN(unusual_rows_survive);
    RUN(a_matrix_multiplies_batches_of_any_size);
    RUN(a_matrix_fails_cleanly);
    return check_summary();
}
