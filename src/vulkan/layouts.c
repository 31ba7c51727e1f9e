/* How each weight type lies on the device. shaders/lib/layout.glsl describes the planes. */

typedef struct infer__vk_layout {
    uint8_t type;
    uint8_t low_bits, high_bits; /* of each weight */
    uint8_t scale_bits;          /* of each block of 32 */
    uint8_t super_bits;          /* of each row of a cell */
    uint8_t zero;                /* the stored integer that means 0 */
    uint8_t most;                /* that a kernel multiplies a stored float by, to make a scale */
    int8_t unit_power;           /* scales are then multiplied by two to this */
} infer__vk_layout;

static const infer__vk_layout *infer__vk_find_layout(infer_type type) {
    /* clang-format off */
    static const infer__vk_layout layouts[] = {
        {INFER_TYPE_F32,    32, 0,  0,  0,   0,   1,  0}, {INFER_TYPE_F16,    16, 0,  0,  0,   0,   1,  0},
        {INFER_TYPE_BF16,   16, 0,  0,  0,   0,   1,  0}, {INFER_TYPE_Q8_0,    8, 0, 16,  0, 128,   1,  0},
        {INFER_TYPE_Q4_0,    4, 0, 16,  0,   8,   1,  0}, {INFER_TYPE_Q4_1,    4, 0, 32,  0,   0,   1,  0},
        {INFER_TYPE_Q5_0,    4, 1, 16,  0,  16,   1,  0}, {INFER_TYPE_Q5_1,    4, 1, 32,  0,   0,   1,  0},
        {INFER_TYPE_Q2_K,    2, 0, 16, 16,   0,  15,  0}, {INFER_TYPE_Q3_K,    2, 1, 16,  8,   4,  32,  0},
        {INFER_TYPE_Q4_K,    4, 0, 16, 16,   0,  63,  0}, {INFER_TYPE_Q5_K,    4, 1, 16, 16,   0,  63,  0},
        {INFER_TYPE_Q6_K,    4, 2, 16,  8,  32, 128,  0}, {INFER_TYPE_Q1_0,    0, 1,  0, 16,   0,   1,  0},
        {INFER_TYPE_IQ4_NL,  4, 0, 16,  0,   0,   1,  0}, {INFER_TYPE_IQ4_XS,  4, 0,  8,  8,   0,  32,  0},
        {INFER_TYPE_MXFP4,   4, 0,  8,  0,   0,   1, -1}, {INFER_TYPE_NVFP4,   4, 0, 16,  0,   0,   1,  7},
        {INFER_TYPE_TQ1_0,   1, 0, 24,  8,   1,   1,  0}, {INFER_TYPE_TQ2_0,   2, 0,  0,  8,   1,   1,  0},
        {INFER_TYPE_IQ1_S,   1, 0, 16,  8,   0, 120, -3}, {INFER_TYPE_IQ1_M,   1, 0, 24,  8,   0, 120, -3},
        {INFER_TYPE_IQ2_XXS, 1, 1,  0,  8,   0,  31, -3}, {INFER_TYPE_IQ2_XS,  1, 1,  8,  8,   0,  31, -3},
        {INFER_TYPE_IQ2_S,   1, 1, 16,  8,   0,  31, -3}, {INFER_TYPE_IQ3_XXS, 2, 1,  0,  8,   0,  31, -1},
        {INFER_TYPE_IQ3_S,   2, 1, 16,  8,   0,  31,  0}};
    /* clang-format on */
    for (size_t i = 0; i < INFER__COUNT(layouts); i++) {
        if (layouts[i].type == type) return &layouts[i];
    }
    return NULL;
}

static int infer__vk_is_quantised(const infer__vk_layout *layout) {
    return layout->low_bits <= 8;
}

static int infer__vk_has_minimum(const infer__vk_layout *layout) {
    return layout->scale_bits == 32 || (layout->super_bits == 16 && layout->scale_bits);
}

static uint32_t infer__vk_cell_bytes(const infer__vk_layout *layout) {
    return 256u * (layout->low_bits + layout->high_bits) + 8u * layout->scale_bits + 2u * layout->super_bits;
}

/* The points that an IQ1, IQ2 or IQ3 type's indices stand for. */
typedef struct infer__vk_grid {
    const uint16_t *points;
    uint32_t size, coordinate_bits;
} infer__vk_grid;

/* Of size 0 for other types. */
static infer__vk_grid infer__vk_find_grid(const infer__vk_layout *layout) {
#define INFER__VK_GRID(name, bits)                                                                                     \
    { infer__##name##_grid, INFER__COUNT(infer__##name##_grid), bits }
    static const struct {
        infer_type type;
        infer__vk_grid grid;
    } grids[] = {{INFER_TYPE_IQ1_S, INFER__VK_GRID(iq1_s, 2)},     {INFER_TYPE_IQ1_M, INFER__VK_GRID(iq1_s, 2)},
                 {INFER_TYPE_IQ2_XXS, INFER__VK_GRID(iq2_xxs, 2)}, {INFER_TYPE_IQ2_XS, INFER__VK_GRID(iq2_xs, 2)},
                 {INFER_TYPE_IQ2_S, INFER__VK_GRID(iq2_s, 2)},     {INFER_TYPE_IQ3_XXS, INFER__VK_GRID(iq3_xxs, 3)},
                 {INFER_TYPE_IQ3_S, INFER__VK_GRID(iq3_s, 3)}};
    const infer__vk_grid none = {NULL, 0, 0};
    for (size_t i = 0; i < INFER__COUNT(grids); i++) {
        if (grids[i].type == layout->type) return grids[i].grid;
    }
    return none;
}

/* As shaders/lib/codes.glsl reads it. */
static uint32_t infer__vk_grid_word(const infer__vk_grid *grid, size_t index) {
    const uint32_t bits = grid->coordinate_bits;
    uint32_t word = 0;
    for (uint32_t i = 0; i * bits < 16; i++) {
        word |= (grid->points[index] >> i * bits & ((1u << bits) - 1)) << (i / 2 * bits + i % 2 * 16);
    }
    return word;
}
