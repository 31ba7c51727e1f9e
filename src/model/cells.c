/* The portable form of a cache page, which every runner can read and write without loss. It is a list of strips, in the
 * order [cache layer of its kind][keys, values unless latent][head], and a strip is one cell for each of the page's
 * positions. A cell is one head's key or value as a row of F32, F16, Q8_0 or Q4_0, padded with zeros to whole blocks. A
 * key's rotated pairs are neighbours, whatever the model's convention. */

typedef enum infer__cache_side { INFER__KEYS, INFER__VALUES } infer__cache_side;

enum { INFER__CELL_BLOCK = 32 }; /* dimensions that share a scale */

static infer_type infer__cell_type(infer_cache_type type, infer_type unquantised) {
    return type == INFER_CACHE_Q8_0 ? INFER_TYPE_Q8_0 : type == INFER_CACHE_Q4_0 ? INFER_TYPE_Q4_0 : unquantised;
}

static size_t infer__cell_bytes(infer_type type, uint32_t head_size) {
    if (type == INFER_TYPE_F32 || type == INFER_TYPE_F16) return (size_t)head_size * (type == INFER_TYPE_F32 ? 4 : 2);
    return (size_t)infer_row_size(type, INFER__ROUND_UP((uint64_t)head_size, INFER__CELL_BLOCK));
}

/* Saturates, so that one huge value does not turn a whole row into NaN. */
static void infer__store_half(uint8_t *at, float value) {
    const float greatest = 65504;
    const uint16_t half = infer__float_to_half(fabsf(value) > greatest ? copysignf(greatest, value) : value);
    memcpy(at, &half, sizeof half);
}

static void infer__store_block(infer_type type, uint8_t *block, const float *values, uint32_t count) {
    float extreme = 0;
    for (uint32_t i = 0; i < count; i++) extreme = fabsf(values[i]) <= fabsf(extreme) ? extreme : values[i];
    const int is_wide = type == INFER_TYPE_Q8_0;
    const float zero = is_wide ? 128 : 8, scale = is_wide ? fabsf(extreme) / 127 : extreme / -8;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    uint8_t codes[INFER__CELL_BLOCK];
    for (uint32_t i = 0; i < INFER__CELL_BLOCK; i++) {
        const float code = (i < count ? values[i] * inverse : 0) + zero + 0.5f;
        codes[i] = (uint8_t)(code > 0 ? INFER__MIN(code, 2 * zero - 1) : 0);
    }
    infer__store_half(block, scale);
    for (uint32_t i = 0; is_wide && i < 32; i++) block[2 + i] = codes[i] ^ 0x80;
    for (uint32_t i = 0; !is_wide && i < 16; i++) block[2 + i] = (uint8_t)(codes[i] | codes[i + 16] << 4);
}

static void infer__store_cell(infer_type type, void *cell, const float *values, uint32_t head_size) {
    if (type == INFER_TYPE_F32) {
        memcpy(cell, values, head_size * sizeof *values);
    } else if (type == INFER_TYPE_F16) {
        for (size_t i = 0; i < head_size; i++) infer__store_half((uint8_t *)cell + 2 * i, values[i]);
    } else {
        for (uint32_t at = 0; at < head_size; at += INFER__CELL_BLOCK) {
            infer__store_block(type, (uint8_t *)cell + infer__cell_bytes(type, at), values + at,
                               INFER__MIN(head_size - at, (uint32_t)INFER__CELL_BLOCK));
        }
    }
}

/* Unpacks `count` adjacent cells into dense floats. */
static void infer__load_cells(infer_type type, const void *cells, size_t count, uint32_t head_size, float *values) {
    const infer__type *info = infer__type_info(type);
    const uint32_t tail = head_size % info->block_weights, whole = head_size - tail;
    if (!tail) {
        info->dequantize(cells, values, count * head_size);
        return;
    }
    for (size_t i = 0; i < count; i++, values += head_size) {
        const char *cell = (const char *)cells + i * infer__cell_bytes(type, head_size);
        float last[INFER__CELL_BLOCK];
        info->dequantize(cell, values, whole);
        info->dequantize(cell + infer__cell_bytes(type, whole), last, INFER__CELL_BLOCK);
        memcpy(values + whole, last, tail * sizeof *last);
    }
}

/* Keeps every bit if the types are the same. */
static void infer__convert_cells(infer_type to_type, void *to, infer_type from_type, const void *from, size_t count,
                                 uint32_t head_size) {
    if (to_type == from_type) {
        memcpy(to, from, count * infer__cell_bytes(to_type, head_size));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        char *to_cell = (char *)to + i * infer__cell_bytes(to_type, head_size);
        const char *from_cell = (const char *)from + i * infer__cell_bytes(from_type, head_size);
        for (uint32_t at = 0; at < head_size; at += INFER__CELL_BLOCK) {
            const uint32_t size = INFER__MIN(head_size - at, (uint32_t)INFER__CELL_BLOCK);
            float values[INFER__CELL_BLOCK];
            infer__load_cells(from_type, from_cell + infer__cell_bytes(from_type, at), 1, size, values);
            infer__store_cell(to_type, to_cell + infer__cell_bytes(to_type, at), values, size);
        }
    }
}

/* Walks through a page: `for (infer__strip strip = infer__strips(plan, kind, types); infer__next_strip(&strip);)`. */
typedef struct infer__strip {
    const infer__attention *attention;
    infer__cache_side side;
    uint32_t head;
    infer_type type;
    size_t offset, cell_bytes; /* after the last strip, `offset` is the page's size */
    const infer__plan *plan;
    infer__page_kind kind;
    const infer_type *types;
    uint32_t layer, next; /* among the layer's strips */
} infer__strip;

static infer__strip infer__strips(const infer__plan *plan, infer__page_kind kind, const infer_type types[2]) {
    infer__strip strip;
    INFER__ZERO(strip);
    strip.plan = plan;
    strip.kind = kind;
    strip.types = types;
    return strip;
}

static int infer__next_strip(infer__strip *strip) {
    strip->offset += strip->cell_bytes * INFER__PAGE_TOKENS;
    for (; strip->layer < strip->plan->cache_layer_count; strip->layer++, strip->next = 0) {
        const infer__attention *attention = strip->plan->cache_layers[strip->layer];
        const uint32_t sides = attention->latent_size ? 1 : 2;
        if (infer__attention_page_kind(attention) != strip->kind || strip->next == sides * attention->kv_heads)
            continue;
        strip->attention = attention;
        strip->side = strip->next < attention->kv_heads ? INFER__KEYS : INFER__VALUES;
        strip->head = strip->next++ % attention->kv_heads;
        strip->type = strip->types[strip->side];
        strip->cell_bytes = infer__cell_bytes(strip->type, attention->head_size);
        return 1;
    }
    return 0;
}

static size_t infer__portable_page_bytes(const infer__plan *plan, infer__page_kind kind, const infer_type types[2]) {
    if (kind == INFER__PAGE_STATE) return plan->state_floats * sizeof(float);
    infer__strip strip = infer__strips(plan, kind, types);
    while (infer__next_strip(&strip)) continue;
    return strip.offset;
}
