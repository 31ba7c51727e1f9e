/* The product of a tile of codes. levels.c includes this for each level that has one. */

/* Adds one group of two vectors' worth of a tile's rows to the sums. */
INFER__HELPER void INFER__K(multiply_group)(infer__code_range range, size_t groups, size_t group, const float *tile,
                                            const infer__rounded *const *inputs, float *sums) {
    const size_t place = infer__code_place(groups, group, 0), factor = infer__factor_place(groups, group);
    const int has_offsets = range != INFER__CODES_SIGNED && range != INFER__CODES_ABOUT_32;
    const float *scales = tile + (INFER__SPAN / 4 + factor) * INFER__TILE_ROWS;
    const float *offsets = scales + groups * INFER__TILE_ROWS;
    const int8_t *codes[INFER__TILE_INPUTS];
    INFER__V(ints) dots[INFER__TILE_INPUTS][2], earlier[INFER__TILE_INPUTS][2];
    INFER__EACH (j, INFER__TILE_INPUTS) {
        codes[j] = inputs[j]->codes + place;
        INFER__EACH (i, 2) {
            const uint32_t start = range == INFER__CODES_ABOUT_32 ? inputs[j]->starts[factor] : 0;
            dots[j][i] = earlier[j][i] = INFER__V(splat_int)(start);
#ifdef INFER__NARROW_SUMS
            if (range == INFER__CODES_SIGNED) dots[j][i] = INFER__V(load_ints)(offsets + i * INFER__LANES);
#endif
        }
    }
    INFER__EACH (step, 4) {
        const size_t at = infer__code_place(8, 0, 8 * step);
        if (step >= 32 / groups) continue;
        INFER__EACH (k, 8) {
            if (range != INFER__CODES_TO_31 || step != 2) continue;
            earlier[k / 2][k % 2] = INFER__K(settle)(range, dots, k / 2, k % 2);
            dots[k / 2][k % 2] = INFER__V(splat_int)(0);
        }
        INFER__K(step)(range, dots, tile + (place + at) * (INFER__TILE_ROWS / 4), codes, at);
    }
    const INFER__FLOATS scale[2] = {INFER__V(load)(scales), INFER__V(load)(scales + INFER__LANES)};
    const INFER__FLOATS offset[2] = {INFER__V(load)(offsets), INFER__V(load)(offsets + INFER__LANES)};
    INFER__EACH (j, INFER__TILE_INPUTS) {
        const INFER__FLOATS unit = INFER__V(splat)(inputs[j]->scales[group * 8 / groups]);
        const INFER__FLOATS total = INFER__V(splat)(inputs[j]->sums[factor]);
        INFER__EACH (i, 2) {
            float *at = sums + j * INFER__TILE_ROWS + i * INFER__LANES;
            INFER__V(ints) dot = INFER__K(settle)(range, dots, j, i);
#ifdef INFER__NARROW_SUMS
            if (range == INFER__CODES_TO_31) dot = INFER__V(add_sums)(1, dot, earlier[j][i]);
#endif
            const INFER__FLOATS sum =
                has_offsets ? INFER__V(fma)(offset[i], total, INFER__V(load)(at)) : INFER__V(load)(at);
            INFER__V(store)(at, INFER__V(fma)(INFER__V(to_floats)(dot), INFER__V(mul)(scale[i], unit), sum));
        }
    }
}

INFER__HELPER void INFER__K(multiply_groups)(infer__code_range range, size_t groups, const float *tile, size_t width,
                                             const infer__rounded *const *inputs, float *sums, infer__fetch fetch) {
    const infer__rounded *const four[INFER__TILE_INPUTS] = {inputs[0], inputs[1], inputs[2], inputs[3]};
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
                                            const infer__rounded *const *inputs, float *sums, infer__fetch fetch) {
    const int by_8 = form.groups == 8;
    if (INFER__TELLS(form.range, INFER__CODES_SIGNED) && by_8) {
        INFER__K(multiply_groups)(INFER__CODES_SIGNED, 8, tile, width, inputs, sums, fetch);
    } else if (INFER__TELLS(form.range, INFER__CODES_SIGNED)) {
        INFER__K(multiply_groups)(INFER__CODES_SIGNED, 16, tile, width, inputs, sums, fetch);
    } else if (INFER__TELLS(form.range, INFER__CODES_ABOUT_32)) {
        INFER__K(multiply_groups)(INFER__CODES_ABOUT_32, 16, tile, width, inputs, sums, fetch);
    } else if (INFER__TELLS(form.range, INFER__CODES_TO_31) && by_8) {
        INFER__K(multiply_groups)(INFER__CODES_TO_31, 8, tile, width, inputs, sums, fetch);
    } else if (by_8) {
        INFER__K(multiply_groups)(INFER__CODES_TO_15, 8, tile, width, inputs, sums, fetch);
    } else { /* half as many products, so it serves for codes to 31 too */
        INFER__K(multiply_groups)(INFER__CODES_TO_15, 16, tile, width, inputs, sums, fetch);
    }
}
