/* The matrix product, where training spends its time. The compiler keeps a tile of sums in vector registers. */
#include "train.h"

enum { TILE_ROWS = 8, PANEL_DEPTH = 128 };

matrix transposed(matrix m) {
    return (matrix){m.data, m.columns, m.rows, m.column_step, m.row_step};
}

static void add_tile(float *sum, size_t sum_step, const float *a, size_t row_step, size_t column_step,
                     const float *panel, size_t depth) {
    float tile[TILE_ROWS][BLOCK] = {{0}};
    for (size_t k = 0; k < depth; k++)
        for (size_t i = 0; i < TILE_ROWS; i++)
            for (size_t j = 0; j < BLOCK; j++) tile[i][j] += a[i * row_step + k * column_step] * panel[k * BLOCK + j];
    for (size_t i = 0; i < TILE_ROWS; i++)
        for (size_t j = 0; j < BLOCK; j++) sum[i * sum_step + j] += tile[i][j];
}

void add_product(matrix sum, matrix a, matrix b) {
    float
        panel[PANEL_DEPTH * BLOCK]; /* a piece of b, contiguous whichever way b lies, and small enough for the cache */
    for (size_t first = 0; first < b.rows; first += PANEL_DEPTH) {
        const size_t depth = b.rows - first < PANEL_DEPTH ? b.rows - first : PANEL_DEPTH;
        for (size_t column = 0; column < b.columns; column += BLOCK) {
            for (size_t k = 0; k < depth; k++)
                for (size_t j = 0; j < BLOCK; j++)
                    panel[k * BLOCK + j] = b.data[(first + k) * b.row_step + (column + j) * b.column_step];
            for (size_t row = 0; row < a.rows; row += TILE_ROWS)
                add_tile(sum.data + row * sum.row_step + column, sum.row_step,
                         a.data + row * a.row_step + first * a.column_step, a.row_step, a.column_step, panel, depth);
        }
    }
}
