/* Up to 32 rows of a matrix times any number of inputs. One input or two meet each row as it is read. For more, the
 * rows are unpacked a span at a time into a tile, which every input then meets. */

enum {
    INFER__FLOAT_SPAN = 128, /* so that a tile of floats leaves room in the first cache */
    INFER__FEW_INPUTS = 2
};

typedef struct infer__inputs {
    const float *values; /* input i starts at [i * stride] */
    size_t stride;
    infer__input_span *spans; /* span s of input i is at [s * span_stride + i] */
    size_t span_stride;
    const uint32_t *chosen; /* the indices of `count` inputs, or NULL for the first */
    uint32_t count;
} infer__inputs;

/* One thread's. */
typedef struct infer__product_room {
    float rows[INFER__TILE_ROWS * (INFER__SPAN + 16)];
    float tile[INFER__TILE_ROWS * INFER__SPAN];
} infer__product_room;

static infer__rows infer__float_rows(const float *values, size_t stride, size_t count, size_t width) {
    const infer__rows rows = {INFER_TYPE_F32,  (const uint8_t *)values, stride * sizeof *values,
                              (uint32_t)count, (uint32_t)width,         0};
    return rows;
}

/* Inputs past the last repeat it. */
static size_t infer__input_index(const infer__inputs *inputs, size_t i) {
    i = INFER__MIN(i, inputs->count - 1);
    return inputs->chosen ? inputs->chosen[i] : i;
}

static size_t infer__bytes_before(const infer__type *type, size_t weights) {
    return weights / type->block_weights * type->block_bytes;
}

/* Shares out the fetching of the 32 rows that follow a tile's, which are most likely this thread's next. */
typedef struct infer__read_ahead {
    infer__fetch fetch;
    size_t lines_a_call;
    uintptr_t end; /* of what is due so far */
} infer__read_ahead;

static infer__read_ahead infer__plan_read_ahead(infer__rows rows, size_t span, size_t input_count) {
    const size_t span_bytes = rows.count * infer__bytes_before(infer__type_info(rows.type), span);
    const size_t lines = INFER__DIVIDE_UP(span_bytes, 64 * INFER__DIVIDE_UP(input_count, INFER__TILE_INPUTS));
    const uintptr_t next = (uintptr_t)rows.data + rows.count * rows.stride;
    const infer__read_ahead ahead = {{next, 0}, INFER__ROUND_UP(lines, 16), next};
    return ahead;
}

static infer__fetch infer__next_fetch(infer__read_ahead *ahead) {
    ahead->fetch.at += 64 * ahead->fetch.lines;
    const size_t due = ahead->fetch.at < ahead->end ? (ahead->end - ahead->fetch.at) / 64 : 0;
    ahead->fetch.lines = INFER__MIN(due / 16 * 16, ahead->lines_a_call);
    return ahead->fetch;
}

static infer__rows infer__some_columns(infer__rows rows, size_t first, size_t most) {
    rows.data += infer__bytes_before(infer__type_info(rows.type), first);
    rows.width = (uint32_t)INFER__MIN(most, rows.width - first);
    return rows;
}

static void infer__four_inputs(const infer__inputs *inputs, size_t first, size_t at, const float **four) {
    for (size_t j = 0; j < INFER__TILE_INPUTS; j++)
        four[j] = inputs->values + infer__input_index(inputs, first + j) * inputs->stride + at;
}

static int infer__reads_in_place(const infer__arithmetic *arithmetic, infer_type type) {
    return type == INFER_TYPE_F32 || (arithmetic->reads_halves && (type == INFER_TYPE_F16 || type == INFER_TYPE_BF16));
}

/* Two rows at a time, for up to four inputs: one from each of two lots, or from each half of one. Other rows become
 * floats first. */
static void infer__dot_floats(const infer__arithmetic *arithmetic, const infer__rows *lots, size_t lot_count,
                              const infer__inputs *inputs, float *sums, size_t lot_stride, infer__product_room *room) {
    infer__rows rows = lots[0];
    const int widens = !infer__reads_in_place(arithmetic, rows.type);
    const size_t piece = widens ? 8 * (size_t)INFER__SPAN : rows.width, half = lot_count == 2 ? 0 : rows.count / 2;
    const uint8_t *other_data = lots[lot_count - 1].data + half * rows.stride;
    const float *four[INFER__TILE_INPUTS];
    if (lot_count == 1) lot_stride = half;
    rows.ahead = INFER__READ_AHEAD;
    for (size_t row = 0; row < rows.count - half; row++) {
        for (size_t at = 0; at < rows.width; at += piece) {
            infer__rows part = infer__some_columns(rows, at, piece),
                        shape = widens ? infer__float_rows(NULL, 0, 0, part.width) : part;
            const size_t offset = (size_t)(part.data - rows.data) + row * rows.stride;
            const uint8_t *two[2] = {rows.data + offset, other_data + offset};
            float results[2 * INFER__TILE_INPUTS];
            for (size_t i = 0; widens && i < 2; i++) {
                part.data = two[i];
                part.count = 1;
                arithmetic->widen(part, room->rows + i * piece, 0);
                two[i] = (const uint8_t *)(room->rows + i * piece);
            }
            infer__four_inputs(inputs, 0, at, four);
            arithmetic->dot_two_rows(shape, two, four, inputs->count, results);
            for (size_t i = 0; i < (size_t)2 * inputs->count; i++) {
                float *sum = sums + i % 2 * lot_stride + i / 2 * INFER__TILE_ROWS + row;
                if (lot_count == 1 && row == half && i % 2 == 0) continue; /* an odd count's middle row comes twice */
                *sum = at ? *sum + results[i] : results[i];
            }
        }
    }
}

static void infer__multiply_as_floats(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs,
                                      float *sums, infer__product_room *room) {
    const size_t span = INFER__MAX((size_t)INFER__FLOAT_SPAN, infer__type_info(rows.type)->block_weights),
                 stride = span + 16;
    infer__read_ahead ahead = infer__plan_read_ahead(rows, span, inputs->count);
    const float *four[INFER__TILE_INPUTS];
    for (size_t at = 0; at < rows.width; at += span) {
        const infer__rows part = infer__some_columns(rows, at, span);
        const infer__rows tile = infer__float_rows(room->tile, INFER__TILE_ROWS, part.width, INFER__TILE_ROWS);
        simd->arithmetic->widen(part, room->rows, stride);
        simd->arithmetic->interleave(room->rows, stride, part.width, room->tile);
        ahead.end += rows.count * infer__bytes_before(infer__type_info(rows.type), part.width);
        for (size_t first = 0; first < inputs->count; first += INFER__TILE_INPUTS) {
            infer__four_inputs(inputs, first, at, four);
            simd->multiply_floats(tile, four, sums + first * INFER__TILE_ROWS, INFER__TILE_ROWS,
                                  infer__next_fetch(&ahead));
        }
    }
}

#ifdef INFER__CODE_KERNELS

/* Whether a product reads its inputs' `spans`, and not their `values`. */
static int infer__takes_spans(const infer__simd *simd, infer_type type) {
    return simd->multiply_codes && infer__span_kernels_for(type);
}

/* Fills an input's spans from its values. */
static void infer__round_input(const infer__inputs *inputs, size_t index, size_t width) {
    const float *values = inputs->values + index * inputs->stride;
    infer__input_span *spans = inputs->spans + index;
    for (; width >= INFER__SPAN; width -= INFER__SPAN, values += INFER__SPAN, spans += inputs->span_stride)
        infer__round_span(values, spans);
    if (!width) return;
    float padded[INFER__SPAN] = {0};
    memcpy(padded, values, width * sizeof *values);
    infer__round_span(padded, spans);
}

/* The span of each row that starts at weight `at`. A short one is copied out, so that nothing past it is read. */
static infer__rows infer__whole_spans(infer__rows rows, size_t at, float *room) {
    const infer__type *type = infer__type_info(rows.type);
    const size_t span_bytes = infer__bytes_before(type, INFER__SPAN);
    rows = infer__some_columns(rows, at, INFER__SPAN);
    if (rows.width == INFER__SPAN) return rows;
    uint8_t *copy = (uint8_t *)memset(room, 0, rows.count * span_bytes);
    const size_t used_bytes = infer__bytes_before(type, rows.width);
    for (size_t i = 0; i < rows.count; i++) memcpy(copy + i * span_bytes, rows.data + i * rows.stride, used_bytes);
    rows.data = copy;
    rows.stride = span_bytes;
    return rows;
}

/* For one lot of rows that are no whole number of spans, and have too little after them to read on into. */
static void infer__dot_last_rows(const infer__span_kernels *kernels, infer__walk walk, infer__product_room *room) {
    const uint32_t whole = walk.rows.width / INFER__SPAN * INFER__SPAN;
    float tails[INFER__FEW_INPUTS * INFER__TILE_ROWS];
    infer__walk tail = walk;
    tail.rows = infer__whole_spans(walk.rows, whole, room->tile);
    tail.data[0] = tail.rows.data;
    tail.sums[0] = tails;
    walk.rows.width = whole;
    for (size_t j = 0; j < INFER__FEW_INPUTS && walk.inputs[j]; j++)
        tail.inputs[j] += whole / INFER__SPAN * walk.input_stride;
    kernels->dot(walk);
    kernels->dot(tail);
    for (size_t j = 0; j < INFER__FEW_INPUTS && walk.inputs[j]; j++) {
        for (size_t i = 0; i < walk.rows.count; i++)
            walk.sums[0][j * INFER__TILE_ROWS + i] += tails[j * INFER__TILE_ROWS + i];
    }
}

/* Takes one lot of rows, or two that differ only in their data. */
static void infer__dot_codes(const infer__rows *rows, size_t lots, const infer__inputs *inputs, float *sums,
                             size_t lot_stride, infer__product_room *room) {
    const infer__span_kernels *kernels = infer__span_kernels_for(rows->type);
    const uint32_t overrun = INFER__ROUND_UP(rows->width, INFER__SPAN) - rows->width;
    const uint32_t last_count = INFER__MIN(rows->count, INFER__DIVIDE_UP(overrun, rows->width));
    const size_t count = rows->count - last_count;
    infer__walk walk = {rows[0],
                        lots,
                        {rows[0].data, rows[lots - 1].data},
                        {sums, sums + lot_stride},
                        {NULL, NULL},
                        inputs->span_stride};
    for (size_t j = 0; j < inputs->count; j++) walk.inputs[j] = inputs->spans + infer__input_index(inputs, j);
    walk.rows.count = (uint32_t)count;
    kernels->dot(walk);
    walk.rows.count = last_count;
    walk.lots = 1;
    for (size_t i = 0; last_count && i < lots; i++) {
        walk.data[0] = walk.rows.data = rows[i].data + count * rows[i].stride;
        walk.sums[0] = sums + i * lot_stride + count;
        infer__dot_last_rows(kernels, walk, room);
    }
}

/* As many lines as a core can wait for while it unpacks. */
static void infer__fetch_some(infer__read_ahead *ahead) {
    if (ahead->fetch.at + 64 * ahead->fetch.lines >= ahead->end) return;
    INFER__EACH (i, 16) INFER__PREFETCH(ahead->fetch.at + 64 * (ahead->fetch.lines + i));
    ahead->fetch.at += (size_t)64 * 16;
}

static void infer__multiply_as_codes(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs,
                                     float *sums, infer__product_room *room) {
    const infer__span_kernels *kernels = infer__span_kernels_for(rows.type);
    const size_t words = INFER__SPAN / 4 + kernels->form.groups * (kernels->form.range == INFER__CODES_SIGNED ? 1 : 2);
    infer__read_ahead ahead = infer__plan_read_ahead(rows, INFER__SPAN, inputs->count);
    const infer__input_span *spans = inputs->spans, *four[INFER__TILE_INPUTS];
    for (size_t at = 0; at < rows.width; at += INFER__SPAN, spans += inputs->span_stride) {
        const infer__rows part = infer__whole_spans(rows, at, room->tile);
        ahead.end += rows.count * infer__bytes_before(infer__type_info(rows.type), part.width);
        infer__fetch_some(&ahead);
        kernels->unpack(part, (infer__span *)(void *)room->rows);
        infer__fetch_some(&ahead);
        simd->arithmetic->interleave(room->rows, sizeof(infer__span) / sizeof(float), words, room->tile);
        if (simd->arrange_codes) simd->arrange_codes(kernels->form, room->tile);
        for (size_t first = 0; first < inputs->count; first += INFER__TILE_INPUTS) {
            for (size_t j = 0; j < INFER__TILE_INPUTS; j++) four[j] = spans + infer__input_index(inputs, first + j);
            simd->multiply_codes(kernels->form, room->tile, part.width, four, sums + first * INFER__TILE_ROWS,
                                 infer__next_fetch(&ahead));
        }
    }
}

#else
#define infer__takes_spans(simd, type) 0
#define infer__dot_codes(...) ((void)0)
#define infer__multiply_as_codes infer__multiply_as_floats
#define infer__round_input(inputs, index, width) ((void)(inputs))
#endif

/* Of one lot of rows: there is room for a multiple of four inputs. */
static size_t infer__sum_floats(size_t inputs) {
    return INFER__ROUND_UP(inputs, INFER__TILE_INPUTS) * INFER__TILE_ROWS;
}

/* sums[j * INFER__TILE_ROWS + i] = rows[i] . inputs[j], for one lot of rows or two of one width. The second's sums
 * follow the first's. */
static void infer__multiply(const infer__simd *simd, const infer__rows *rows, size_t lots, const infer__inputs *inputs,
                            float *sums, infer__product_room *room) {
    const size_t stride = infer__sum_floats(inputs->count);
    const size_t together = lots == 2 && rows[0].type == rows[1].type && rows[0].count == rows[1].count ? 2 : 1;
    for (size_t i = 0; i < lots;) {
        const int takes_spans = infer__takes_spans(simd, rows[i].type);
        if (takes_spans && inputs->count <= INFER__FEW_INPUTS) {
            infer__dot_codes(rows + i, together, inputs, sums + i * stride, stride, room);
            i += together;
        } else if (!takes_spans && inputs->count <= INFER__TILE_INPUTS && rows[i].width % 8 == 0) {
            infer__dot_floats(simd->arithmetic, rows + i, together, inputs, sums + i * stride, stride, room);
            i += together;
        } else {
            memset(sums + i * stride, 0, stride * sizeof *sums);
            (takes_spans ? infer__multiply_as_codes : infer__multiply_as_floats)(simd, rows[i], inputs,
                                                                                 sums + i * stride, room);
            i++;
        }
    }
}
