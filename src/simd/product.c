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

static void infer__multiply_as_floats(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs,
                                      float *sums, infer__product_room *room) {
    const infer__type *type = infer__type_info(rows.type);
    const size_t span = INFER__MAX((size_t)INFER__FLOAT_SPAN, type->block_weights), stride = span + 16;
    const float *four[INFER__TILE_INPUTS];
    if (!type->unpack && inputs->count <= INFER__FEW_INPUTS && rows.width % 16 == 0) {
        for (size_t j = 0; j < inputs->count; j++)
            four[j] = inputs->values + infer__input_index(inputs, j) * inputs->stride;
        rows.ahead = INFER__MAX(4 * rows.stride, (size_t)INFER__READ_AHEAD);
        simd->dot_floats(rows, four, inputs->count, sums, INFER__TILE_ROWS);
        return;
    }
    memset(sums, 0, INFER__ROUND_UP((size_t)inputs->count, INFER__TILE_INPUTS) * INFER__TILE_ROWS * sizeof *sums);
    for (size_t at = 0; at < rows.width; at += span) {
        infer__rows part = rows;
        part.data += infer__bytes_before(type, at);
        part.width = (uint32_t)INFER__MIN(span, rows.width - at);
        part.ahead = infer__bytes_before(type, span);
        if (!type->unpack) simd->widen(part, room->rows, stride);
        for (size_t i = 0; type->unpack && i < rows.count; i++)
            type->dequantize(part.data + i * rows.stride, room->rows + i * stride, part.width);
        simd->interleave(room->rows, stride, part.width, room->tile);
        const infer__rows tile = infer__float_rows(room->tile, INFER__TILE_ROWS, part.width, INFER__TILE_ROWS);
        for (size_t first = 0; first < inputs->count; first += INFER__TILE_INPUTS) {
            for (size_t j = 0; j < INFER__TILE_INPUTS; j++)
                four[j] = inputs->values + infer__input_index(inputs, first + j) * inputs->stride + at;
            simd->multiply_floats(tile, four, sums + first * INFER__TILE_ROWS, INFER__TILE_ROWS);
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
    rows.data += infer__bytes_before(type, at);
    rows.width = (uint32_t)INFER__MIN((size_t)INFER__SPAN, rows.width - at);
    if (rows.width == INFER__SPAN) return rows;
    uint8_t *copy = (uint8_t *)memset(room, 0, rows.count * span_bytes);
    const size_t used_bytes = infer__bytes_before(type, rows.width);
    for (size_t i = 0; i < rows.count; i++) memcpy(copy + i * span_bytes, rows.data + i * rows.stride, used_bytes);
    rows.data = copy;
    rows.stride = span_bytes;
    return rows;
}

/* For rows that are no whole number of spans, and have too little after them to read on into. */
static void infer__dot_last_rows(const infer__span_kernels *kernels, infer__rows rows, const infer__input_span *input,
                                 size_t input_stride, float *sums, infer__product_room *room) {
    const uint32_t whole = rows.width / INFER__SPAN * INFER__SPAN;
    float tails[INFER__SPAN / 32];
    const infer__walk tail = {infer__whole_spans(rows, whole, room->tile), tails, NULL, NULL};
    infer__walk rest = {rows, sums, NULL, NULL};
    rest.rows.width = whole;
    kernels->dot(kernels, rest, input, input_stride);
    kernels->dot(kernels, tail, input + whole / INFER__SPAN * input_stride, 0);
    for (size_t i = 0; i < rows.count; i++) sums[i] += tails[i];
}

/* Takes one lot of rows, or two that differ only in their data. */
static void infer__dot_codes(const infer__rows *rows, size_t lots, const infer__inputs *inputs, float *sums,
                             size_t lot_stride, infer__product_room *room) {
    const infer__span_kernels *kernels = infer__span_kernels_for(rows->type);
    const uint32_t overrun = INFER__ROUND_UP(rows->width, INFER__SPAN) - rows->width;
    const uint32_t last_count = INFER__MIN(rows->count, INFER__DIVIDE_UP(overrun, rows->width)),
                   count = rows->count - last_count;
    for (size_t j = 0; j < inputs->count; j++, sums += INFER__TILE_ROWS) {
        const infer__input_span *input = inputs->spans + infer__input_index(inputs, j);
        infer__walk walk = {rows[0], sums, lots == 2 ? rows[1].data : NULL, sums + lot_stride};
        walk.rows.count = count * (uint32_t)lots;
        kernels->dot(kernels, walk, input, inputs->span_stride);
        for (size_t i = 0; last_count && i < lots; i++) {
            infer__rows last = rows[i];
            last.data += count * last.stride;
            last.count = last_count;
            infer__dot_last_rows(kernels, last, input, inputs->span_stride, sums + i * lot_stride + count, room);
        }
    }
}

static void infer__multiply_as_codes(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs,
                                     float *sums, infer__product_room *room) {
    const infer__span_kernels *kernels = infer__span_kernels_for(rows.type);
    const infer__type *type = infer__type_info(rows.type);
    const size_t words = INFER__SPAN / 4 + kernels->form.groups * (kernels->form.range == INFER__CODES_SIGNED ? 1 : 2);
    const size_t calls = INFER__DIVIDE_UP((size_t)inputs->count, INFER__TILE_INPUTS);
    const size_t lines_a_call =
        INFER__ROUND_UP(INFER__DIVIDE_UP(rows.count * infer__bytes_before(type, INFER__SPAN), 64 * calls), 16);
    const uintptr_t next_rows = (uintptr_t)rows.data + rows.count * rows.stride; /* most likely this thread's next */
    infer__fetch fetch = {next_rows, 0};
    const infer__input_span *spans = inputs->spans, *four[INFER__TILE_INPUTS];
    memset(sums, 0, INFER__ROUND_UP((size_t)inputs->count, INFER__TILE_INPUTS) * INFER__TILE_ROWS * sizeof *sums);
    for (size_t at = 0; at < rows.width; at += INFER__SPAN, spans += inputs->span_stride) {
        const infer__rows part = infer__whole_spans(rows, at, room->tile);
        kernels->unpack(part, (infer__span *)(void *)room->rows);
        simd->interleave(room->rows, sizeof(infer__span) / sizeof(float), words, room->tile);
        if (simd->arrange_codes) simd->arrange_codes(kernels->form, room->tile);
        const uintptr_t fetch_end = next_rows + rows.count * infer__bytes_before(type, at + part.width);
        for (size_t first = 0; first < inputs->count; first += INFER__TILE_INPUTS) {
            for (size_t j = 0; j < INFER__TILE_INPUTS; j++) four[j] = spans + infer__input_index(inputs, first + j);
            fetch.lines = fetch.at < fetch_end ? lines_a_call : 0;
            simd->multiply_codes(kernels->form, room->tile, part.width, four, sums + first * INFER__TILE_ROWS, fetch);
            fetch.at += 64 * fetch.lines;
        }
    }
}

#else
#define infer__takes_spans(simd, type) 0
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
    for (size_t i = 0; i < lots; i++, sums += stride) {
        if (!infer__takes_spans(simd, rows[i].type)) {
            infer__multiply_as_floats(simd, rows[i], inputs, sums, room);
#ifdef INFER__CODE_KERNELS
        } else if (inputs->count > INFER__FEW_INPUTS) {
            infer__multiply_as_codes(simd, rows[i], inputs, sums, room);
        } else if (lots == 2 && rows[0].type == rows[1].type && rows[0].count == rows[1].count) {
            infer__dot_codes(rows, 2, inputs, sums, stride, room);
            return;
        } else {
            infer__dot_codes(rows + i, 1, inputs, sums, 0, room);
#endif
        }
    }
}
