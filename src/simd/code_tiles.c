/* The product of a tile of codes. levels.c includes this for each level that has one. */

/* Adds one group of two vectors' worth of a tile's rows to the sums. */
INFER__HELPER void INFER__K(multiply_group)(infer__code_range range, size_t groups, size_t group, const float *tile,
                                            const infer__input_span *const *inputs, float *sums) {
    const size_t size = INFER__SPAN / groups, factor = groups - 8 + group;
    const float *scales = tile + (INFER__SPAN / 4 + group) * INFER__TILE_ROWS;
    const float *offsets = scales + groups * INFER__TILE_ROWS;
    INFER__V(ints) dots[INFER__TILE_INPUTS][2];
    INFER__EACH (j, INFER__TILE_INPUTS)
        INFER__EACH (i, 2) {
            dots[j][i] = INFER__V(splat_int)(0);
#ifdef INFER__HAS_STARTS
            if (range == INFER__CODES_SIGNED) dots[j][i] = INFER__V(load_ints)(offsets + i * INFER__LANES);
#endif
        }
    INFER__EACH (step, 4) {
        const size_t at = group * size + 8 * step;
        if (8 * step < size) INFER__K(step)(range, dots, tile + at * (INFER__TILE_ROWS / 4), inputs, at);
    }
    INFER__EACH (j, INFER__TILE_INPUTS)
        INFER__EACH (i, 2) {
            float *at = sums + j * INFER__TILE_ROWS + i * INFER__LANES;
            const INFER__FLOATS scale =
                INFER__V(mul)(INFER__V(load)(scales + i * INFER__LANES), INFER__V(splat)(inputs[j]->scales[factor]));
            INFER__FLOATS sum =
                INFER__V(fma)(INFER__V(to_floats)(INFER__K(settle)(range, dots, j, i)), scale, INFER__V(load)(at));
            if (range != INFER__CODES_SIGNED) {
                sum = INFER__V(fma)(INFER__V(load)(offsets + i * INFER__LANES),
                                    INFER__V(splat)(inputs[j]->sums[factor]), sum);
            }
            INFER__V(store)(at, sum);
        }
}

INFER__HELPER void INFER__K(multiply_groups)(infer__code_range range, size_t groups, const float *tile, size_t width,
                                             const infer__input_span *const *inputs, float *sums, infer__fetch fetch) {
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

INFER__KERNEL void INFER__K(multiply_codes)(infer__span_form form, const float *tile, uint32_t width,
                                            const infer__input_span *const *inputs, float *sums, infer__fetch fetch) {
    const infer__code_range range = INFER__RANGES(form.range);
    INFER__EACH (i, 6) {
        if (range != (infer__code_range)(i / 2) || form.groups != 8u << i % 2) continue;
        INFER__K(multiply_groups)((infer__code_range)(i / 2), 8u << i % 2, tile, width, inputs, sums, fetch);
    }
}
