/* Up to 32 rows of a matrix times any number of inputs. A few inputs meet each row as it is read. For more, the rows
 * are unpacked a span at a time into a tile, which every input then meets. */

enum {
    INFER__FLOAT_SPAN = 128,     /* so that a tile of floats leaves room in the first cache */
    INFER__NARROW_FLOATS = 4096, /* of an input that stays there */
    INFER__NARROW_BYTES = 2400,  /* of a row that is read in one turn */
    INFER__TURN_BYTES = 1400     /* of each turn of a wider row */
};

typedef struct infer__inputs {
    const float *values; /* input i starts at [i * stride] */
    size_t stride;
    infer__input_span *spans; /* room for each span of `span_stride` inputs */
    size_t span_stride;
    const uint32_t *chosen; /* the indices of `count` inputs, or NULL for those from `first` on */
    uint32_t count, first;
} infer__inputs;

/* One thread's. The grid starts zeroed, and the rest is scratch. */
typedef struct infer__product_room {
    infer__grid grid;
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
    return inputs->chosen ? inputs->chosen[i] : inputs->first + i;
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

/* sums[j * sum_stride + i] = rows[i] . inputs[j], up to the next multiple of four rows. */
static void infer__dot_short_rows(const infer__arithmetic *arithmetic, infer__rows rows, const float *const *inputs,
                                  size_t input_count, float *sums, size_t sum_stride) {
    infer__rows shape = rows;
    shape.stride *= 4;
    shape.count = INFER__MAX(rows.count / 4, 1);
    for (size_t done = 0; done < rows.count; done += (size_t)4 * shape.count, shape.count = 1) {
        const uint8_t *starts[4];
        for (size_t i = 0; i < 4; i++) starts[i] = rows.data + INFER__MIN(done + i, rows.count - 1) * rows.stride;
        arithmetic->dot_rows(shape, starts, inputs, input_count, sums + done, sum_stride);
    }
}

/* Two rows at a time, for one input that stays in the first cache: from two lots, or from each half of one. */
static void infer__dot_narrow_floats(const infer__arithmetic *arithmetic, const infer__rows *lots, size_t lot_count,
                                     const float *input, float *sums, size_t lot_stride) {
    const size_t half = lot_count == 2 ? 0 : lots->count / 2;
    infer__rows shape = lots[0];
    shape.count -= (uint32_t)half;
    const uint8_t *const starts[2] = {shape.data, lots[lot_count - 1].data + half * shape.stride};
    arithmetic->dot_two_rows(shape, starts, input, sums, lot_count == 2 ? lot_stride : half);
}

/* Four rows at a time, from each half of two lots or each quarter of one. Where they do not go evenly, some come twice.
 * Rows that are not read in place become floats first, a piece at a time. */
static void infer__dot_floats(const infer__arithmetic *arithmetic, const infer__rows *lots, size_t lot_count,
                              const infer__inputs *inputs, float *sums, size_t lot_stride, infer__product_room *room) {
    const infer__rows rows = lots[0];
    const int widens = !infer__reads_in_place(arithmetic, rows.type);
    if (!widens && inputs->count == 1 && rows.width % 16 == 0 && rows.width <= INFER__NARROW_FLOATS) {
        infer__dot_narrow_floats(arithmetic, lots, lot_count,
                                 inputs->values + infer__input_index(inputs, 0) * inputs->stride, sums, lot_stride);
        return;
    }
    const size_t cuts = 4 / lot_count, count = INFER__DIVIDE_UP(rows.count, cuts);
    const size_t piece = widens ? 8 * (size_t)INFER__SPAN : rows.width;
    for (size_t row = 0; row < count; row++) {
        float totals[4 * INFER__FEW_INPUTS] = {0}, found[4 * INFER__FEW_INPUTS];
        size_t chosen[4];
        for (size_t i = 0; i < 4; i++) chosen[i] = INFER__MIN(i / lot_count * count + row, rows.count - 1);
        for (size_t at = 0; at < rows.width; at += piece) {
            infer__rows part = infer__some_columns(rows, at, piece);
            const size_t skipped = (size_t)(part.data - rows.data);
            const float *values[INFER__FEW_INPUTS];
            const uint8_t *four[4];
            part.count = 1;
            part.ahead = INFER__READ_AHEAD / 4;
            for (size_t i = 0; i < 4; i++) {
                four[i] = part.data = lots[i % lot_count].data + chosen[i] * rows.stride + skipped;
                if (widens) arithmetic->widen(part, room->rows + i * piece, 0);
                if (widens) four[i] = (const uint8_t *)(room->rows + i * piece);
            }
            for (size_t j = 0; j < inputs->count; j++)
                values[j] = inputs->values + infer__input_index(inputs, j) * inputs->stride + at;
            arithmetic->dot_rows(widens ? infer__float_rows(NULL, 0, 1, part.width) : part, four, values, inputs->count,
                                 found, 4);
            for (size_t i = 0; i < (size_t)4 * inputs->count; i++) totals[i] += found[i];
        }
        for (size_t i = 0; i < (size_t)4 * inputs->count; i++)
            sums[(i & (lot_count - 1)) * lot_stride + i / 4 * INFER__TILE_ROWS + chosen[i % 4]] = totals[i];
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
    return simd->multiply_codes && infer__span_kernel_for(type);
}

/* How many inputs it is faster to read each row again for than to make tiles: more where reading takes little work. */
static uint32_t infer__inputs_without_tiles(infer_type type) {
    const infer__span_kernel *kernel = infer__span_kernel_for(type);
    return kernel->span_bytes > 256 || kernel->walk_pair ? INFER__FEW_INPUTS : kernel->span_bytes > 128 ? 3 : 2;
}

/* Span `span` of input `index`, which is `width` wide. */
static infer__rounded *infer__rounded_span(const infer__inputs *inputs, size_t width, size_t groups, size_t span,
                                           size_t index) {
    const size_t skipped =
        groups == 8 ? 0 : INFER__DIVIDE_UP(width, INFER__SPAN) * inputs->span_stride * infer__rounded_bytes(8);
    return (infer__rounded *)(void *)((uint8_t *)inputs->spans + skipped +
                                      (span * inputs->span_stride + index) * infer__rounded_bytes(groups));
}

/* Fills an input's spans from its values. */
static void infer__round_input(const infer__inputs *inputs, size_t index, size_t width) {
    float padded[INFER__SPAN];
    for (size_t at = 0; at < width; at += INFER__SPAN) {
        const float *values = inputs->values + index * inputs->stride + at;
        infer__round_span(width - at < INFER__SPAN ? infer__pad(padded, INFER__SPAN, values, width - at, 0) : values,
                          infer__rounded_span(inputs, width, 8, at / INFER__SPAN, index),
                          infer__rounded_span(inputs, width, 16, at / INFER__SPAN, index));
    }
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

/* Takes spans from `first_span` on of inputs that are `width` wide. Lots take turns by the row, or by parts of a wide
 * one. */
static void infer__dot_spans(const infer__rows *rows, size_t lots, const infer__inputs *inputs, size_t width,
                             size_t first_span, float *sums, size_t lot_stride, const infer__product_room *room) {
    const infer__span_kernel *kernel = infer__span_kernel_for(rows->type);
    const uint32_t spans = INFER__DIVIDE_UP(rows->width, INFER__SPAN), bytes = spans * kernel->span_bytes;
    const uint32_t turns = bytes <= INFER__NARROW_BYTES ? 1 : INFER__DIVIDE_UP(bytes, INFER__TURN_BYTES);
    const size_t input_stride = inputs->span_stride * infer__rounded_bytes(kernel->form.groups);
    const uint8_t *rounded[INFER__FEW_INPUTS];
    for (size_t j = 0; j < inputs->count; j++)
        rounded[j] = (const uint8_t *)infer__rounded_span(inputs, width, kernel->form.groups, first_span,
                                                          infer__input_index(inputs, j));
    infer__walk walk = {{rows[0].data, rows[lots - 1].data},
                        lots,
                        rows->stride,
                        rows->count,
                        spans,
                        room->grid.points,
                        {rounded[0], NULL},
                        input_stride,
                        {sums, sums + lot_stride},
                        NULL};
    if (turns == 1 && inputs->count == 1) {
        kernel->walk(&walk);
        return;
    }
    const size_t turn_spans = INFER__DIVIDE_UP(spans, turns);
    walk.count = 1;
    for (size_t row = 0; row < rows->count; row++) {
        for (size_t first = 0; first < spans; first += turn_spans) {
            walk.spans = INFER__MIN(spans - first, turn_spans);
            for (size_t j = 0, together; j < inputs->count; j += together) {
                together = kernel->walk_pair && j + 1 < inputs->count ? 2 : 1;
                walk.inputs[0] = rounded[j] + first * input_stride;
                walk.inputs[1] = rounded[j + together - 1] + first * input_stride;
                for (size_t i = 0; i < lots; i++) {
                    walk.data[i] = rows[i].data + row * rows->stride + first * kernel->span_bytes;
                    walk.sums[i] = sums + i * lot_stride + j * INFER__TILE_ROWS + row;
                }
                (together == 2 ? kernel->walk_pair : kernel->walk)(&walk);
            }
        }
    }
}

/* Takes one lot of rows, or two that differ only in their data. Rows that are no whole number of spans read on into the
 * next, so a lot's last have their ends copied out. */
static void infer__dot_codes(const infer__rows *rows, size_t lots, const infer__inputs *inputs, float *sums,
                             size_t lot_stride, infer__product_room *room) {
    const uint32_t whole = rows->width / INFER__SPAN * INFER__SPAN;
    const uint32_t overrun = whole == rows->width ? 0 : whole + INFER__SPAN - rows->width;
    const uint32_t last_count = INFER__MIN(rows->count, INFER__DIVIDE_UP(overrun, rows->width));
    infer__rows some[2] = {rows[0], rows[lots - 1]};
    some->count -= last_count;
    infer__expand_grid(rows->type, &room->grid);
    infer__dot_spans(some, lots, inputs, rows->width, 0, sums, lot_stride, room);
    for (size_t i = 0; last_count && i < lots; i++) {
        infer__rows last = rows[i];
        float *last_sums = sums + i * lot_stride + some->count;
        last.data += some->count * last.stride;
        last.count = last_count;
        const infer__rows ends = infer__whole_spans(last, whole, room->tile);
        last.width = whole;
        if (whole) infer__dot_spans(&last, 1, inputs, rows->width, 0, last_sums, 0, room);
        infer__dot_spans(&ends, 1, inputs, rows->width, whole / INFER__SPAN, last_sums, 0, room);
    }
}

/* As many lines as a core can wait for while it unpacks. */
static void infer__fetch_some(infer__read_ahead *ahead) {
    if (ahead->fetch.at + 64 * ahead->fetch.lines >= ahead->end) return;
    INFER__EACH (i, 16) INFER__PREFETCH(ahead->fetch.at + 64 * (ahead->fetch.lines + i));
    ahead->fetch.at += (size_t)64 * 16;
}

/* Many inputs push the weights out of the nearer caches. So the last 32 of them each bring back one row's next span. */
static void infer__fetch_spans(uintptr_t first, size_t stride, size_t span_bytes, size_t inputs_left) {
    for (size_t i = 0; i < INFER__TILE_INPUTS && inputs_left <= INFER__TILE_ROWS; i++) {
        const uintptr_t span = first + (INFER__TILE_ROWS - inputs_left + i) * stride;
        for (size_t at = 0; at < span_bytes + 32; at += 64) INFER__PREFETCH(span + at);
    }
}

static void infer__make_tile(const infer__simd *simd, const infer__span_kernel *kernel, infer__rows spans,
                             infer__read_ahead *ahead, infer__product_room *room) {
    const size_t words = INFER__SPAN / 4 + kernel->form.groups * (kernel->form.range == INFER__CODES_SIGNED ? 1 : 2);
    infer__span *unpacked = (infer__span *)(void *)room->rows;
    const infer__walk walk = {{spans.data}, 1, spans.stride, spans.count, 1, room->grid.points,
                              {NULL},       0, {NULL},       unpacked};
    ahead->end += spans.count * infer__bytes_before(infer__type_info(spans.type), spans.width);
    infer__fetch_some(ahead);
    kernel->walk(&walk);
    infer__fetch_some(ahead);
    simd->arithmetic->interleave(room->rows, sizeof(infer__span) / sizeof(float), words, room->tile);
    if (simd->arrange_codes) simd->arrange_codes(kernel->form, room->tile);
}

static void infer__multiply_as_codes(const infer__simd *simd, infer__rows rows, const infer__inputs *inputs,
                                     float *sums, infer__product_room *room) {
    const infer__span_kernel *kernel = infer__span_kernel_for(rows.type);
    const size_t groups = kernel->form.groups, size = infer__rounded_bytes(groups);
    infer__read_ahead ahead = infer__plan_read_ahead(rows, INFER__SPAN, inputs->count);
    const infer__rounded *four[INFER__TILE_INPUTS];
    infer__expand_grid(rows.type, &room->grid);
    for (size_t span = 0, count = INFER__DIVIDE_UP(rows.width, INFER__SPAN); span < count; span++) {
        const infer__rows part = infer__whole_spans(rows, span * INFER__SPAN, room->tile);
        const uint8_t *spans = (const uint8_t *)infer__rounded_span(inputs, rows.width, groups, span, 0);
        const size_t next = span + 1 < count ? (span + 1) * kernel->span_bytes : rows.count * rows.stride;
        infer__make_tile(simd, kernel, part, &ahead, room);
        for (size_t first = 0; first < inputs->count; first += INFER__TILE_INPUTS) {
            for (size_t j = 0; j < INFER__TILE_INPUTS; j++)
                four[j] = (const infer__rounded *)(const void *)(spans + infer__input_index(inputs, first + j) * size);
            if (inputs->count >= INFER__TILE_ROWS)
                infer__fetch_spans((uintptr_t)rows.data + next, rows.stride, kernel->span_bytes, inputs->count - first);
            infer__fetch fetch = infer__next_fetch(&ahead);
            if (!fetch.lines && !inputs->chosen) { /* inputs too may be in a far cache */
                fetch.at = (uintptr_t)spans + (inputs->first + first + (size_t)2 * INFER__TILE_INPUTS) * size;
                fetch.lines = INFER__DIVIDE_UP(INFER__TILE_INPUTS * size, 64);
            }
            simd->multiply_codes(kernel->form, room->tile, part.width, four, sums + first * INFER__TILE_ROWS, fetch);
        }
    }
}

#else
#define infer__takes_spans(simd, type) 0
#define infer__inputs_without_tiles(type) 0u
#define infer__dot_codes(...) ((void)0)
#define infer__multiply_as_codes infer__multiply_as_floats
#define infer__round_input(inputs, index, width) ((void)(inputs), (void)(index))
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
    memset(sums, 0, lots * stride * sizeof *sums);
    for (size_t i = 0; i < lots;) {
        const int takes_spans = infer__takes_spans(simd, rows[i].type);
        if (takes_spans && inputs->count <= infer__inputs_without_tiles(rows[i].type)) {
            infer__dot_codes(rows + i, together, inputs, sums + i * stride, stride, room);
            i += together;
        } else if (!takes_spans && inputs->count <= INFER__FEW_INPUTS && rows[i].width % 8 == 0) {
            infer__dot_floats(simd->arithmetic, rows + i, together, inputs, sums + i * stride, stride, room);
            i += together;
        } else {
            (takes_spans ? infer__multiply_as_codes : infer__multiply_as_floats)(simd, rows[i], inputs,
                                                                                 sums + i * stride, room);
            i++;
        }
    }
}
