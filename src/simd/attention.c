/* Attention of a block of queries over one head's cells, a page at a time. The softmax runs as it goes: its sums are
 * relative to the greatest score so far. A few queries read the cells where they lie. For more, the cells become tiles
 * of floats. */

enum { INFER__FEW_QUERIES = 8 };

typedef struct infer__query {
    uint32_t first, end; /* the positions that it sees */
    float greatest, total;
} infer__query;

typedef struct infer__attender {
    const infer__simd *simd;
    size_t key_size, value_size, sum_stride;
    float score_limit;
    size_t count; /* of queries; there is room up to a multiple of four */
    infer__query *queries;
    float *vectors; /* [query][key_size], times the scores' scale */
    float *sums;    /* [query][sum_stride] */
    float *scores;  /* [query][INFER__PAGE_TOKENS] */
    float *rows, *tile;
} infer__attender;

/* Lays the arrays out in `room`, if there is one, and returns how many floats they take. */
static size_t infer__attender_init(infer__attender *attender, size_t key_size, size_t value_size, size_t count,
                                   float *room) {
    const size_t padded = INFER__ROUND_UP(count, 16), padded_key = INFER__ROUND_UP(key_size, 32);
    attender->key_size = key_size;
    attender->value_size = value_size;
    attender->sum_stride = INFER__ROUND_UP(value_size, INFER__TILE_ROWS);
    attender->count = count;
    float *queries = NULL;
    float **const arrays[] = {&queries,          &attender->vectors, &attender->sums,
                              &attender->scores, &attender->rows,    &attender->tile};
    const size_t sizes[] = {padded * sizeof(infer__query) / sizeof(float),
                            padded * key_size,
                            padded * attender->sum_stride,
                            padded * INFER__PAGE_TOKENS,
                            INFER__TILE_ROWS * (padded_key + 16),
                            INFER__TILE_ROWS * INFER__MAX(padded_key, (size_t)INFER__PAGE_TOKENS)};
    size_t used = 0;
    for (size_t i = 0; i < INFER__COUNT(sizes); used += sizes[i++]) *arrays[i] = room ? room + used : NULL;
    attender->queries = (infer__query *)(void *)queries;
    if (!room) return used;
    const size_t whole = INFER__ROUND_UP(count, INFER__TILE_INPUTS);
    const infer__query blind = {0, 0, -FLT_MAX, 0};
    for (size_t i = 0; i < whole; i++) attender->queries[i] = blind;
    memset(attender->vectors + count * key_size, 0, (whole - count) * key_size * sizeof(float));
    memset(attender->sums, 0, whole * attender->sum_stride * sizeof(float));
    return used;
}

/* How many of the cells from `start` on any of four queries sees, counting those that it passes over. */
static uint32_t infer__reach(const infer__query *four, uint32_t start, uint32_t count) {
    uint32_t end = start;
    for (size_t i = 0; i < INFER__TILE_INPUTS; i++) {
        if (four[i].first < start + count) end = INFER__MAX(end, four[i].end);
    }
    return INFER__MIN(end - start, count);
}

/* Scores up to 32 keys. */
static void infer__score(infer__attender *attender, infer__rows keys, uint32_t start, float *scores) {
    const infer__simd *simd = attender->simd;
    const size_t size = attender->key_size, stride = INFER__ROUND_UP(size, 32) + 16;
    const int are_few = attender->count <= INFER__FEW_QUERIES && size % 8 == 0;
    const infer__fetch nothing = {(uintptr_t)scores, 0};
    const float *inputs[INFER__FEW_QUERIES];
    if (!are_few || !infer__reads_in_place(simd->arithmetic, keys.type)) {
        simd->arithmetic->widen(keys, attender->rows, stride);
        keys = infer__float_rows(attender->rows, stride, keys.count, size);
    }
    if (are_few) {
        for (size_t i = 0; i < attender->count; i++) inputs[i] = attender->vectors + i * size;
        infer__dot_short_rows(simd->arithmetic, keys, inputs, attender->count, scores, INFER__PAGE_TOKENS);
        return;
    }
    memset(attender->rows + keys.count * stride, 0, (INFER__TILE_ROWS - keys.count) * stride * sizeof(float));
    simd->arithmetic->interleave(attender->rows, stride, size, attender->tile);
    for (size_t i = 0; i < attender->count;
         i += INFER__TILE_INPUTS, scores += (size_t)INFER__TILE_INPUTS * INFER__PAGE_TOKENS) {
        if (!infer__reach(attender->queries + i, start, keys.count)) continue;
        for (size_t j = 0; j < INFER__TILE_INPUTS; j++) {
            inputs[j] = attender->vectors + (i + j) * size;
            memset(scores + j * INFER__PAGE_TOKENS, 0, INFER__TILE_ROWS * sizeof *scores);
        }
        simd->multiply_floats(infer__float_rows(attender->tile, INFER__TILE_ROWS, size, INFER__TILE_ROWS), inputs,
                              scores, INFER__PAGE_TOKENS, nothing);
    }
}

/* Makes room among a query's sums for a score that may be its greatest. */
static void infer__admit_score(const infer__attender *attender, infer__query *query, float *sums, float score) {
    if (score <= query->greatest) return;
    const float shrink = query->total == 0 ? 0 : expf(query->greatest - score);
    attender->simd->arithmetic->combine(sums, sums, shrink, NULL, NULL, attender->value_size);
    query->total *= shrink;
    query->greatest = score;
}

/* Turns a query's scores into weights, of 0 where it does not see. */
static void infer__weigh(infer__attender *attender, size_t index, uint32_t start, uint32_t count) {
    const infer__arithmetic *arithmetic = attender->simd->arithmetic;
    infer__query *query = &attender->queries[index];
    float *scores = attender->scores + index * INFER__PAGE_TOKENS;
    const size_t end = INFER__MIN(INFER__MAX(query->end, start) - start, count);
    const size_t first = INFER__MIN(INFER__MAX(query->first, start) - start, end), seen = end - first;
    if (first) memset(scores, 0, first * sizeof *scores);
    if (end < count) memset(scores + end, 0, (count - end) * sizeof *scores);
    if (!seen) return;
    scores += first;
    if (attender->score_limit != 0)
        arithmetic->activate(INFER__ACTIVATION_TANH, attender->score_limit, scores, NULL, seen);
    infer__admit_score(attender, query, attender->sums + index * attender->sum_stride,
                       arithmetic->greatest(scores, seen));
    query->total += arithmetic->exponentiate(scores, seen, query->greatest);
}

/* Adds 32 of the values' columns, weighed, to the sums. */
static void infer__mix(infer__attender *attender, infer__rows values, uint32_t start, float *sums, infer__fetch fetch) {
    const uint32_t count = values.count;
    if (attender->count > INFER__FEW_QUERIES || !infer__reads_in_place(attender->simd->arithmetic, values.type) ||
        values.width < INFER__TILE_ROWS) {
        if (values.width < INFER__TILE_ROWS)
            memset(attender->tile, 0, (size_t)count * INFER__TILE_ROWS * sizeof(float));
        attender->simd->arithmetic->widen(values, attender->tile, INFER__TILE_ROWS);
        values = infer__float_rows(attender->tile, INFER__TILE_ROWS, count, INFER__TILE_ROWS);
    }
    for (size_t i = 0; i < attender->count; i += INFER__TILE_INPUTS) {
        const float *weights[INFER__TILE_INPUTS];
        for (size_t j = 0; j < INFER__TILE_INPUTS; j++) weights[j] = attender->scores + (i + j) * INFER__PAGE_TOKENS;
        values.count = infer__reach(attender->queries + i, start, count);
        attender->simd->multiply_floats(values, weights, sums + i * attender->sum_stride, attender->sum_stride, fetch);
        fetch.lines = 0;
    }
}

/* Takes cells of one page, the first of them at position `start`. */
static void infer__attend_cells(infer__attender *attender, infer__rows keys, infer__rows values, uint32_t start) {
    for (uint32_t at = 0; at < keys.count; at += INFER__TILE_ROWS) {
        infer__rows some = keys;
        some.data += at * keys.stride;
        some.count = INFER__MIN(keys.count - at, (uint32_t)INFER__TILE_ROWS);
        infer__score(attender, some, start + at, attender->scores + at);
    }
    for (size_t i = 0; i < INFER__ROUND_UP(attender->count, INFER__TILE_INPUTS); i++)
        infer__weigh(attender, i, start, keys.count);
    const size_t passes = INFER__DIVIDE_UP(attender->value_size, INFER__TILE_ROWS);
    infer__fetch fetch = {(uintptr_t)values.data + values.ahead,
                          INFER__DIVIDE_UP(keys.count * keys.stride, 64 * passes)};
    for (uint32_t at = 0; at < attender->value_size; at += INFER__TILE_ROWS) {
        infer__rows some = values;
        some.data += infer__cell_bytes(values.type, at);
        some.width = (uint32_t)INFER__MIN(attender->value_size - at, (size_t)INFER__TILE_ROWS);
        some.ahead = 0;
        infer__mix(attender, some, start, attender->sums + at, fetch);
        fetch.at += 64 * fetch.lines;
    }
}
