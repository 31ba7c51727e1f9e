/* Arithmetic on runs of floats, of any length. levels.c includes this for the portable layer and for v8. */

INFER__HELPER INFER__FLOATS INFER__V(load_some)(const float *from, size_t count, float rest) {
    float padded[INFER__LANES];
    return INFER__V(load)(count >= INFER__LANES ? from : infer__pad(padded, INFER__LANES, from, count, rest));
}

INFER__HELPER void INFER__V(store_some)(float *to, size_t count, INFER__FLOATS values) {
    float padded[INFER__LANES];
    INFER__V(store)(count >= INFER__LANES ? to : padded, values);
    if (count < INFER__LANES) infer__pad(to, count, padded, count, 0);
}

INFER__HELPER INFER__FLOATS INFER__V(within)(INFER__FLOATS x, float limit) {
    return INFER__V(lesser)(INFER__V(splat)(limit), INFER__V(greater)(INFER__V(splat)(-limit), x));
}

INFER__HELPER INFER__FLOATS INFER__V(line)(INFER__FLOATS x, float slope, float offset) {
    return INFER__V(fma)(x, INFER__V(splat)(slope), INFER__V(splat)(offset));
}

/* 2^n times a series in what is left of x. From -88 down it is exactly 0. The relative error is below 4e-7. */
INFER__HELPER INFER__FLOATS INFER__V(exp)(INFER__FLOATS x) {
    static const float series[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    const float rounder = 12582912 + 127; /* adding it leaves n + 127 in the low bits */
    x = INFER__V(within)(x, 88);
    const INFER__FLOATS power = INFER__V(to_exponent)(INFER__V(line)(x, 1.44269504f, rounder));
    const INFER__FLOATS n = INFER__V(exponent_of)(power);
    x = INFER__V(fma)(n, INFER__V(splat)(2.12194440e-4f), INFER__V(fma)(n, INFER__V(splat)(-0.693359375f), x));
    INFER__FLOATS sum = INFER__V(splat)(1.0f / 720);
    INFER__EACH (i, 6) sum = INFER__V(fma)(sum, x, INFER__V(splat)(series[i]));
    return INFER__V(mul)(sum, power);
}

INFER__KERNEL float INFER__V(dot_product)(const float *a, const float *b, size_t count) {
    INFER__FLOATS sums[2] = {INFER__V(splat)(0), INFER__V(splat)(0)};
    size_t at = 0;
    for (; at + 2 * INFER__LANES <= count; at += 2 * INFER__LANES) {
        INFER__EACH (i, 2)
            sums[i] = INFER__V(fma)(INFER__V(load)(a + at + i * INFER__LANES),
                                    INFER__V(load)(b + at + i * INFER__LANES), sums[i]);
    }
    float sum = INFER__V(sum)(INFER__V(add)(sums[0], sums[1]));
    for (; at < count; at++) sum += a[at] * b[at];
    return sum;
}

INFER__KERNEL void INFER__V(combine)(float *to, const float *from, float factor, const float *times, const float *plus,
                                     size_t count) {
    size_t at = 0;
    for (; at + INFER__LANES <= count; at += INFER__LANES) {
        INFER__FLOATS values = INFER__V(mul)(INFER__V(load)(from + at), INFER__V(splat)(factor));
        if (times) values = INFER__V(mul)(values, INFER__V(load)(times + at));
        INFER__V(store)(to + at, plus ? INFER__V(add)(values, INFER__V(load)(plus + at)) : values);
    }
    for (; at < count; at++) to[at] = from[at] * factor * (times ? times[at] : 1) + (plus ? plus[at] : 0);
}

INFER__KERNEL float INFER__V(find_greatest)(const float *values, size_t count) {
    INFER__FLOATS greatest = INFER__V(splat)(-FLT_MAX);
    for (size_t at = 0; at < count; at += INFER__LANES) {
        greatest = INFER__V(greater)(INFER__V(load_some)(values + at, count - at, -FLT_MAX), greatest);
    }
    return INFER__V(greatest)(greatest);
}

INFER__KERNEL float INFER__V(exponentiate)(float *values, size_t count, float greatest) {
    INFER__FLOATS total = INFER__V(splat)(0);
    for (size_t at = 0; at < count; at += INFER__LANES) {
        const INFER__FLOATS scores = INFER__V(load_some)(values + at, count - at, greatest - fabsf(greatest) - 100);
        const INFER__FLOATS weights = INFER__V(exp)(INFER__V(sub)(scores, INFER__V(splat)(greatest)));
        INFER__V(store_some)(values + at, count - at, weights);
        total = INFER__V(add)(total, weights);
    }
    return INFER__V(sum)(total);
}

/* Abramowitz and Stegun's 7.1.26 gives the normal distribution's tail to 1e-7. */
INFER__HELPER INFER__FLOATS INFER__V(gelu)(INFER__FLOATS x) {
    static const float series[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0};
    const INFER__FLOATS size = INFER__V(greater)(INFER__V(line)(x, -1, 0), x), half = INFER__V(line)(size, -0.5f, 0);
    const INFER__FLOATS t = INFER__V(div)(INFER__V(splat)(1), INFER__V(line)(size, 0.23164189f, 1));
    INFER__FLOATS tail = INFER__V(splat)(1.061405429f);
    INFER__EACH (i, 5) tail = INFER__V(fma)(tail, t, INFER__V(splat)(series[i]));
    tail = INFER__V(mul)(tail, INFER__V(exp)(INFER__V(mul)(half, size)));
    return INFER__V(fma)(half, tail, INFER__V(greater)(INFER__V(splat)(0), x));
}

/* Most activations are top / (1 + exp(power)) + rest. */
INFER__KERNEL void INFER__V(activate)(infer__activation kind, float limit, float *values, const float *gated,
                                      size_t count) {
    const float slope = kind == INFER__ACTIVATION_TANH           ? -2 / limit
                        : kind == INFER__ACTIVATION_CLAMPED_SILU ? -1.702f
                                                                 : -1;
    for (size_t at = 0; at < count; at += INFER__LANES) {
        INFER__FLOATS x = INFER__V(load_some)(values + at, count - at, 0);
        INFER__FLOATS y = gated ? INFER__V(load_some)(gated + at, count - at, 0) : INFER__V(splat)(1);
        if (kind == INFER__ACTIVATION_GELU) {
            x = INFER__V(gelu)(x);
        } else if (kind == INFER__ACTIVATION_RELU_SQUARED) {
            x = INFER__V(greater)(INFER__V(splat)(0), x);
            x = INFER__V(mul)(x, x);
        } else if (kind != INFER__ACTIVATION_NONE) {
            if (kind == INFER__ACTIVATION_CLAMPED_SILU) {
                x = INFER__V(lesser)(INFER__V(splat)(limit), x);
                y = INFER__V(line)(INFER__V(within)(y, limit), 1, 1);
            }
            const INFER__FLOATS rate = kind == INFER__ACTIVATION_GELU_TANH
                                           ? INFER__V(line)(INFER__V(mul)(x, x), -0.0713548163f, -1.59576912f)
                                           : INFER__V(splat)(slope);
            const INFER__FLOATS bottom = INFER__V(add)(INFER__V(exp)(INFER__V(mul)(x, rate)), INFER__V(splat)(1));
            x = INFER__V(div)(kind == INFER__ACTIVATION_TANH ? INFER__V(splat)(2 * limit) : x, bottom);
            if (kind == INFER__ACTIVATION_TANH) x = INFER__V(line)(x, 1, -limit);
        }
        INFER__V(store_some)(values + at, count - at, INFER__V(mul)(x, y));
    }
}

INFER__KERNEL void INFER__V(to_halves)(void *to, const float *from, size_t count) {
    size_t at = 0;
    for (; at + INFER__LANES <= count; at += INFER__LANES) {
        INFER__V(store_f16)((uint8_t *)to + 2 * at, INFER__V(within)(INFER__V(load)(from + at), 65504));
    }
    for (; at < count; at++) infer__store_half((uint8_t *)to + 2 * at, from[at]);
}

INFER__KERNEL void INFER__V(add_outer)(float *matrix, float decay, const float *column, size_t height, const float *row,
                                       size_t width) {
    for (size_t i = 0; i < height; i++, matrix += width) {
        const INFER__FLOATS factor = INFER__V(splat)(column[i]);
        size_t at = 0;
        for (; at + INFER__LANES <= width; at += INFER__LANES) {
            const INFER__FLOATS kept = INFER__V(mul)(INFER__V(load)(matrix + at), INFER__V(splat)(decay));
            INFER__V(store)(matrix + at, INFER__V(fma)(factor, INFER__V(load)(row + at), kept));
        }
        for (; at < width; at++) matrix[at] = matrix[at] * decay + column[i] * row[at];
    }
}

/* ---- Rows of weights or cells ---- */

/* The vector that starts at value `at` of a row. */
INFER__HELPER INFER__FLOATS INFER__V(read)(infer_type type, const uint8_t *row, size_t at) {
    if (type == INFER_TYPE_F16) return INFER__V(load_f16)(row + 2 * at);
    return type == INFER_TYPE_F32 ? INFER__V(load)(row + 4 * at) : INFER__V(load_bf16)(row + 2 * at);
}

/* The types of cells are turned with vectors. Without instructions for that, the formats' own loops are faster. */
INFER__HELPER void INFER__V(widen_row)(infer_type id, const infer__type *type, const uint8_t *row, size_t blocks,
                                       float *to) {
    size_t done = 0;
#ifdef INFER__K
    for (; type->block_weights == 1 && done + 32 <= blocks; done += 32) {
        if (id == INFER_TYPE_F16) {
            INFER__EACH (i, 4) INFER__V(store)(to + done + 8 * i, INFER__V(load_f16)(row + 2 * done + 16 * i));
        } else if (id == INFER_TYPE_BF16) {
            INFER__EACH (i, 4) INFER__V(store)(to + done + 8 * i, INFER__V(load_bf16)(row + 2 * done + 16 * i));
        } else {
            INFER__EACH (i, 4) INFER__V(store)(to + done + 8 * i, INFER__V(load)(row + 4 * done + 32 * i));
        }
    }
    for (; type->block_weights == 1 && done + INFER__LANES <= blocks; done += INFER__LANES) {
        INFER__V(store)(to + done, INFER__V(read)(id, row, done));
    }
    for (; (id == INFER_TYPE_Q8_0 || id == INFER_TYPE_Q4_0) && done < blocks; done++) {
        const uint8_t *block = row + done * type->block_bytes;
        const INFER__FLOATS scale = INFER__V(splat_f16)(block), centre = INFER__V(splat)(8);
        INFER__EACH (i, 4) {
            const INFER__FLOATS codes =
                id == INFER_TYPE_Q8_0 ? INFER__V(load_i8)(block + 2 + 8 * i)
                                      : INFER__V(sub)(INFER__V(load_u4)(block + 2 + i % 2 * 8, i < 2 ? 0 : 4), centre);
            INFER__V(store)(to + 32 * done + 8 * i, INFER__V(mul)(codes, scale));
        }
    }
#endif
    (void)id;
    if (done < blocks)
        type->dequantize(row + done * type->block_bytes, to + done, (blocks - done) * type->block_weights);
}

INFER__KERNEL void INFER__V(widen)(infer__rows rows, float *to, size_t to_stride) {
    const infer__type *type = infer__type_info(rows.type);
    const size_t blocks = INFER__DIVIDE_UP(rows.width, type->block_weights);
    for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride, to += to_stride) {
        for (size_t i = 0; rows.ahead && i < blocks * type->block_bytes; i += 64)
            infer__prefetch(rows.data + i, rows.ahead, 1);
        INFER__V(widen_row)(rows.type, type, rows.data, blocks, to);
    }
}

INFER__KERNEL void INFER__V(interleave)(const float *rows, size_t stride, size_t words, float *tile) {
    for (size_t word = 0; word < words; word += INFER__LANES, tile += INFER__LANES * INFER__TILE_ROWS) {
        for (size_t row = 0; row < INFER__TILE_ROWS; row += INFER__LANES) {
            INFER__V(transpose)(rows + row * stride + word, stride, tile + row, INFER__TILE_ROWS);
        }
    }
}

INFER__HELPER void INFER__V(dot_two_typed)(infer_type type, infer__rows shape, const uint8_t *const *starts,
                                           const float *input, float *sums, size_t sum_stride) {
    const size_t size = type == INFER_TYPE_F32 ? 4 : 2;
    for (size_t row = 0; row < shape.count; row++) {
        const uint8_t *rows[2] = {starts[0] + row * shape.stride, starts[1] + row * shape.stride};
        INFER__FLOATS parts[4];
        INFER__EACH (i, 4) parts[i] = INFER__V(splat)(0);
        for (size_t at = 0; at < shape.width; at += 2 * INFER__LANES) {
            INFER__EACH (i, 4) {
                const size_t own = at + i / 2 * INFER__LANES;
                if (i < 2) infer__prefetch(rows[i] + at * size, INFER__READ_AHEAD, 1);
                parts[i] = INFER__V(fma)(INFER__V(read)(type, rows[i % 2], own), INFER__V(load)(input + own), parts[i]);
            }
        }
        INFER__EACH (i, 2) sums[i * sum_stride + row] = INFER__V(sum)(INFER__V(add)(parts[i], parts[i + 2]));
    }
}

INFER__KERNEL void INFER__V(dot_two_rows)(infer__rows shape, const uint8_t *const *starts, const float *input,
                                          float *sums, size_t sum_stride) {
    if (INFER__LANES < 8 || shape.type == INFER_TYPE_F32) {
        INFER__V(dot_two_typed)(INFER_TYPE_F32, shape, starts, input, sums, sum_stride);
    } else if (shape.type == INFER_TYPE_F16) {
        INFER__V(dot_two_typed)(INFER_TYPE_F16, shape, starts, input, sums, sum_stride);
    } else {
        INFER__V(dot_two_typed)(INFER_TYPE_BF16, shape, starts, input, sums, sum_stride);
    }
}

/* Four rows times one input or two. */
INFER__HELPER void INFER__V(dot_block)(infer_type type, infer__rows shape, const uint8_t *const *rows,
                                       const float *const *inputs, size_t input_count, float *sums, size_t sum_stride) {
    const size_t size = type == INFER_TYPE_F32 ? 4 : 2;
    INFER__FLOATS parts[2][4];
    INFER__EACH (i, 4) parts[0][i] = parts[1][i] = INFER__V(splat)(0);
    for (size_t at = 0; at < shape.width; at += INFER__LANES) {
        INFER__EACH (i, 4) {
            const INFER__FLOATS values = INFER__V(read)(type, rows[i], at);
            if (at * size % 64 == 0) infer__prefetch(rows[i] + at * size, shape.ahead, 1);
            INFER__EACH (j, 2) {
                if (j < input_count) parts[j][i] = INFER__V(fma)(values, INFER__V(load)(inputs[j] + at), parts[j][i]);
            }
        }
    }
    INFER__V(sum_four)(parts[0], sums);
    if (input_count == 2) INFER__V(sum_four)(parts[1], sums + sum_stride);
}

INFER__HELPER void INFER__V(dot_typed_rows)(infer_type type, infer__rows shape, const uint8_t *const *starts,
                                            const float *const *inputs, size_t input_count, float *sums,
                                            size_t sum_stride) {
    for (size_t row = 0; row < shape.count; row++, sums += 4) {
        const uint8_t *rows[4];
        size_t j = 0;
        INFER__EACH (i, 4) rows[i] = starts[i] + row * shape.stride;
        for (; j + 2 <= input_count; j += 2)
            INFER__V(dot_block)(type, shape, rows, inputs + j, 2, sums + j * sum_stride, sum_stride);
        if (j < input_count) INFER__V(dot_block)(type, shape, rows, inputs + j, 1, sums + j * sum_stride, 0);
    }
}

INFER__KERNEL void INFER__V(dot_rows)(infer__rows shape, const uint8_t *const *starts, const float *const *inputs,
                                      size_t input_count, float *sums, size_t sum_stride) {
    if (INFER__LANES < 8 || shape.type == INFER_TYPE_F32) {
        INFER__V(dot_typed_rows)(INFER_TYPE_F32, shape, starts, inputs, input_count, sums, sum_stride);
    } else if (shape.type == INFER_TYPE_F16) {
        INFER__V(dot_typed_rows)(INFER_TYPE_F16, shape, starts, inputs, input_count, sums, sum_stride);
    } else {
        INFER__V(dot_typed_rows)(INFER_TYPE_BF16, shape, starts, inputs, input_count, sums, sum_stride);
    }
}

static const infer__arithmetic INFER__V(arithmetic) = {
    INFER__V(dot_product), INFER__V(combine),   INFER__V(find_greatest), INFER__V(exponentiate),
    INFER__V(activate),    INFER__V(to_halves), INFER__V(add_outer),     INFER__V(widen),
    INFER__V(interleave),  INFER__V(dot_rows),  INFER__V(dot_two_rows),  INFER__LANES >= 8};
