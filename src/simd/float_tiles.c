/* The product of a tile of floats. levels.c includes this for each layer. */

INFER__HELPER void INFER__V(multiply_typed)(infer_type type, infer__rows tile, const float *const *inputs, float *sums,
                                            size_t sum_stride, infer__fetch fetch) {
    const uint32_t rounds = tile.count * (uint32_t)(INFER__TILE_ROWS / 2 / INFER__LANES);
    const size_t step = INFER__MIN(64 * (uint32_t)fetch.lines / INFER__MAX(rounds, 1), 64);
    for (size_t row = 0; row < INFER__TILE_ROWS; row += 2 * INFER__LANES, sums += 2 * INFER__LANES) {
        INFER__FLOATS parts[INFER__TILE_INPUTS][2], values[2];
        INFER__EACH (j, INFER__TILE_INPUTS) {
            INFER__EACH (i, 2) parts[j][i] = INFER__V(load)(sums + j * sum_stride + i * INFER__LANES);
        }
        for (size_t k = 0; k < tile.count; k++, fetch.at += step) {
            INFER__PREFETCH(fetch.at);
            INFER__EACH (i, 2) {
                const uint8_t *at =
                    tile.data + k * tile.stride + (row + i * INFER__LANES) * (type == INFER_TYPE_F16 ? 2 : 4);
                values[i] = type == INFER_TYPE_F16 ? INFER__V(load_f16)(at) : INFER__V(load)(at);
            }
            INFER__EACH (j, INFER__TILE_INPUTS) {
                INFER__EACH (i, 2) parts[j][i] = INFER__V(fma)(values[i], INFER__V(splat)(inputs[j][k]), parts[j][i]);
            }
        }
        INFER__EACH (j, INFER__TILE_INPUTS) {
            INFER__EACH (i, 2) INFER__V(store)(sums + j * sum_stride + i * INFER__LANES, parts[j][i]);
        }
    }
}

INFER__KERNEL void INFER__V(multiply_floats)(infer__rows tile, const float *const *inputs, float *sums,
                                             size_t sum_stride, infer__fetch fetch) {
    if (tile.type == INFER_TYPE_F32) INFER__V(multiply_typed)(INFER_TYPE_F32, tile, inputs, sums, sum_stride, fetch);
    if (tile.type == INFER_TYPE_F16 && INFER__LANES >= 8)
        INFER__V(multiply_typed)(INFER_TYPE_F16, tile, inputs, sums, sum_stride, fetch);
}
