/* The products of one level. levels.c includes this once for each, and simd.h says what they do. */

/* ---- Floats ---- */

/* The vector that starts at value `at` of a row. */
INFER__TARGET INFER__INLINE INFER__FLOATS INFER__K(read)(infer_type type, const uint8_t *row, size_t at) {
    if (type == INFER_TYPE_F32) return INFER__V(load)(row + 4 * at);
    return type == INFER_TYPE_F16 ? INFER__V(load_f16)(row + 2 * at) : INFER__V(load_bf16)(row + 2 * at);
}

INFER__TARGET static void INFER__K(widen)(infer__rows rows, float *to, size_t to_stride) {
    const infer__type *info = infer__type_info(rows.type);
    const int has_blocks = info->block_weights > 1;
    const size_t row_bytes = (size_t)rows.width / info->block_weights * info->block_bytes;
    const size_t whole = has_blocks ? 0 : rows.width / INFER__LANES * INFER__LANES;
    for (size_t row = 0; row < rows.count; row++, rows.data += rows.stride, to += to_stride) {
        for (size_t i = 0; i < row_bytes; i += 64) infer__prefetch(rows.data + i, rows.ahead, 1);
        for (size_t i = 0; i < whole; i += INFER__LANES)
            INFER__V(store)(to + i, INFER__K(read)(rows.type, rows.data, i));
        if (!has_blocks && whole < rows.width)
            info->dequantize(rows.data + whole * info->block_bytes, to + whole, rows.width - whole);
        for (size_t at = 0; has_blocks && at < rows.width; at += 32) {
            const uint8_t *block = rows.data + at / 32 * info->block_bytes;
            const INFER__FLOATS scale = INFER__V(splat_f16)(block);
            for (size_t i = 0; i < 32; i += INFER__LANES) {
                const INFER__FLOATS codes =
                    rows.type == INFER_TYPE_Q8_0
                        ? INFER__V(load_i8)(block + 2 + i)
                        : INFER__V(sub)(INFER__V(load_u4)(block + 2 + i % 16, (int)(i / 16 * 4)), INFER__V(splat)(8));
                INFER__V(store)(to + at + i, INFER__V(mul)(codes, scale));
            }
        }
    }
}

INFER__TARGET static void INFER__K(interleave)(const float *rows, size_t stride, size_t words, float *tile) {
    for (size_t word = 0; word < words; word += INFER__SQUARE) {
        for (size_t row = 0; row < INFER__TILE_ROWS; row += INFER__SQUARE) {
            INFER__V(transpose)
            (rows + row * stride + word, stride, tile + word * INFER__TILE_ROWS + row, INFER__TILE_ROWS);
        }
    }
}

/* Takes four rows at a time, to share the inputs' loads and hide the additions' latency. */
INFER__TARGET INFER__INLINE void INFER__K(dot_typed)(infer_type type, infer__rows rows, const float *const *inputs,
                                                     size_t input_count, float *sums, size_t sum_stride) {
    const size_t value_bytes = type == INFER_TYPE_F32 ? 4 : 2;
    for (size_t first = 0; first < rows.count; first += 4) {
        const uint8_t *four[4];
        INFER__FLOATS parts[2][4];
        INFER__EACH(i, 4) {
            four[i] = rows.data + INFER__MIN(first + i, rows.count - 1) * rows.stride;
            parts[0][i] = parts[1][i] = INFER__V(splat)(0);
        }
        for (size_t at = 0; at < rows.width; at += INFER__LANES) {
            infer__prefetch(four[0], rows.ahead + 4 * value_bytes * at, 4 * value_bytes * INFER__LANES);
            INFER__EACH(i, 4) {
                const INFER__FLOATS values = INFER__K(read)(type, four[i], at);
                INFER__EACH(j, 2)
                if (j < input_count) parts[j][i] = INFER__V(fma)(values, INFER__V(load)(inputs[j] + at), parts[j][i]);
            }
        }
        INFER__EACH(j, 2) if (j < input_count) INFER__V(sum_four)(parts[j], sums + j * sum_stride + first);
    }
}

INFER__TARGET static void INFER__K(dot_floats)(infer__rows rows, const float *const *inputs, uint32_t input_count,
                                               float *sums, size_t sum_stride) {
    if (rows.type == INFER_TYPE_F16 && input_count == 2) {
        INFER__K(dot_typed)(INFER_TYPE_F16, rows, inputs, 2, sums, sum_stride);
        return;
    }
    for (size_t i = 0; i < input_count; i++, sums += sum_stride) {
        if (rows.type == INFER_TYPE_F32) INFER__K(dot_typed)(INFER_TYPE_F32, rows, inputs + i, 1, sums, 0);
        if (rows.type == INFER_TYPE_F16) INFER__K(dot_typed)(INFER_TYPE_F16, rows, inputs + i, 1, sums, 0);
        if (rows.type == INFER_TYPE_BF16) INFER__K(dot_typed)(INFER_TYPE_BF16, rows, inputs + i, 1, sums, 0);
    }
}

INFER__TARGET INFER__INLINE void INFER__K(multiply_typed)(infer_type type, infer__rows tile, const float *const *inputs,
                                                          float *sums, size_t sum_stride) {
    for (size_t column = 0; column < INFER__TILE_ROWS; column += 2 * INFER__LANES) {
        INFER__FLOATS parts[INFER__TILE_INPUTS][2];
        INFER__EACH(j, INFER__TILE_INPUTS) INFER__EACH(i, 2) {
            parts[j][i] = INFER__V(load)(sums + j * sum_stride + column + i * INFER__LANES);
        }
        for (size_t k = 0; k < tile.count; k++) {
            INFER__FLOATS values[2];
            if (type == INFER_TYPE_F16) infer__prefetch(tile.data + k * tile.stride, tile.ahead, 1);
            INFER__EACH(i, 2) values[i] = INFER__K(read)(type, tile.data + k * tile.stride, column + i * INFER__LANES);
            INFER__EACH(j, INFER__TILE_INPUTS) INFER__EACH(i, 2) {
                parts[j][i] = INFER__V(fma)(values[i], INFER__V(splat)(inputs[j][k]), parts[j][i]);
            }
        }
        INFER__EACH(j, INFER__TILE_INPUTS) INFER__EACH(i, 2) {
            INFER__V(store)(sums + j * sum_stride + column + i * INFER__LANES, parts[j][i]);
        }
    }
}

INFER__TARGET static void INFER__K(multiply_floats)(infer__rows tile, const float *const *inputs, float *sums,
                                                    size_t sum_stride) {
    if (tile.type == INFER_TYPE_F32) INFER__K(multiply_typed)(INFER_TYPE_F32, tile, inputs, sums, sum_stride);
    if (tile.type == INFER_TYPE_F16) INFER__K(multiply_typed)(INFER_TYPE_F16, tile, inputs, sums, sum_stride);
}

/* ---- Codes ---- */

#ifdef INFER__RANGES

/* Adds one group of two vectors' worth of a tile's rows to the sums. */
INFER__TARGET INFER__INLINE void INFER__K(multiply_group)(infer__code_range range, size_t groups, size_t group,
                                                          const float *tile, const infer__input_span *const *inputs,
                                                          float *sums) {
    const size_t size = INFER__SPAN / groups, factor = groups - 8 + group;
    const float *scales = tile + (INFER__SPAN / 4 + group) * INFER__TILE_ROWS,
                *offsets = scales + groups * INFER__TILE_ROWS;
    INFER__V(ints) dots[INFER__TILE_INPUTS][2];
    INFER__EACH(j, INFER__TILE_INPUTS) INFER__EACH(i, 2) {
        dots[j][i] = INFER__V(splat_int)(0);
#ifdef INFER__HAS_STARTS
        if (range == INFER__CODES_SIGNED) dots[j][i] = INFER__V(load_ints)(offsets + i * INFER__LANES);
#endif
    }
    INFER__EACH(step, 4) {
        const size_t at = group * size + 8 * step;
        if (8 * step < size) INFER__K(step)(range, dots, tile + at * (INFER__TILE_ROWS / 4), inputs, at);
    }
    INFER__EACH(j, INFER__TILE_INPUTS) INFER__EACH(i, 2) {
        float *at = sums + j * INFER__TILE_ROWS + i * INFER__LANES;
        const INFER__FLOATS scale =
            INFER__V(mul)(INFER__V(load)(scales + i * INFER__LANES), INFER__V(splat)(inputs[j]->scales[factor]));
        INFER__FLOATS sum =
            INFER__V(fma)(INFER__V(to_floats)(INFER__K(settle)(range, dots, j, i)), scale, INFER__V(load)(at));
        if (range != INFER__CODES_SIGNED) {
            sum = INFER__V(fma)(INFER__V(load)(offsets + i * INFER__LANES), INFER__V(splat)(inputs[j]->sums[factor]),
                                sum);
        }
        INFER__V(store)(at, sum);
    }
}

INFER__TARGET INFER__INLINE void INFER__K(multiply_groups)(infer__code_range range, size_t groups, const float *tile,
                                                           size_t width, const infer__input_span *const *inputs,
                                                           float *sums, infer__fetch fetch) {
    const infer__input_span *const four[INFER__TILE_INPUTS] = {inputs[0], inputs[1], inputs[2], inputs[3]};
    const size_t lines = INFER__DIVIDE_UP(fetch.lines, groups * (INFER__TILE_ROWS / 2 / INFER__LANES));
    for (size_t row = 0; row < INFER__TILE_ROWS; row += 2 * INFER__LANES) {
        for (size_t group = 0; group < width * groups / INFER__SPAN; group++) {
            INFER__K(multiply_group)(range, groups, group, tile + row, four, sums + row);
            for (size_t i = 0; i < lines; i++, fetch.at += 64) INFER__PREFETCH(fetch.at);
            INFER__FORGET_MEMORY();
        }
    }
}

INFER__TARGET static void INFER__K(multiply_codes)(infer__span_form form, const float *tile, uint32_t width,
                                                   const infer__input_span *const *inputs, float *sums,
                                                   infer__fetch fetch) {
    const infer__code_range range = INFER__RANGES(form.range);
    INFER__EACH(i, 6) {
        if (range != (infer__code_range)(i / 2) || form.groups != 8u << i % 2) continue;
        INFER__K(multiply_groups)((infer__code_range)(i / 2), 8u << i % 2, tile, width, inputs, sums, fetch);
    }
}

#endif

static const infer__simd INFER__K(level) = {INFER__LEVEL_NAMES,       &INFER__ARITHMETIC,   INFER__K(widen),
                                            INFER__K(interleave),     INFER__K(dot_floats), INFER__K(multiply_floats),
#ifdef INFER__RANGES
                                            INFER__K(multiply_codes), INFER__ARRANGE
#else
    NULL, NULL
#endif
};

#undef INFER__K
#undef INFER__V
#undef INFER__ARITHMETIC
#undef INFER__TARGET
#undef INFER__LEVEL_NAMES
#undef INFER__RANGES
#undef INFER__ARRANGE
#undef INFER__HAS_STARTS
