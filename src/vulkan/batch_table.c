/* Describes a batch to the kernels, so that commands can be replayed for any batch of the same shape. The table is
 *   rows    a Row of shaders/lib/batch.glsl for each
 *   runs    a Run for each sequence
 *   pages   for full and for window pages, a table of addresses for each run
 *   tiles   for each division: a run, and the tile's first line in it
 *   order   the batch's */

enum { INFER__VK_RECORD_WORDS = 8 };

/* In words. */
typedef struct infer__vk_table_layout {
    uint32_t runs_at, pages_at[2], tiles_at[INFER__VK_DIVISIONS], order_at, size;
} infer__vk_table_layout;

/* Each sequence has one row, so no row attends to another. */
static int infer__vk_is_decoding(const infer__vk_shape *shape) {
    return shape->runs == shape->rows;
}

/* Attention then rotates and caches the rows itself, unless a head takes most of a workgroup. */
static int infer__vk_attention_decodes(const infer__vk_shape *shape, const infer__attention *attention) {
    return infer__vk_is_decoding(shape) && attention->head_size <= INFER__VK_NARROW_HEAD;
}

static infer__vk_table_layout infer__vk_lay_out_table(const infer__vk_shape *shape) {
    infer__vk_table_layout layout;
    layout.runs_at = shape->rows * INFER__VK_RECORD_WORDS;
    uint32_t at = layout.runs_at + shape->runs * INFER__VK_RECORD_WORDS;
    for (int kind = 0; kind < 2; kind++) {
        layout.pages_at[kind] = at;
        at += shape->runs * shape->page_strides[kind] * 2;
    }
    for (int i = 0; i < INFER__VK_DIVISIONS; i++) {
        layout.tiles_at[i] = at;
        at += shape->divisions[i].tiles * 2;
    }
    layout.order_at = at;
    layout.size = INFER__ROUND_UP(at + shape->rows, 4);
    return layout;
}

/* The rows of the run that starts at `first` in the batch's order. */
static uint32_t infer__vk_run_length(const infer__batch *batch, uint32_t first) {
    const uint32_t sequence = batch->rows[batch->order[first]].sequence;
    uint32_t end = first + 1;
    while (end < batch->row_count && batch->rows[batch->order[end]].sequence == sequence) end++;
    return end - first;
}

/* Where the device's table of a kind starts. */
static uint32_t infer__vk_first_page(const infer__page_table *table, int kind) {
    return kind == INFER__PAGE_WINDOW ? table->first_window_page : 0;
}

static void infer__vk_count_tiles(infer__vk_division *division, const infer__batch *batch) {
    for (uint32_t first = 0, length = 0; first < batch->row_count; first += length) {
        length = infer__vk_run_length(batch, first);
        division->tiles += INFER__DIVIDE_UP(length * division->group, division->tiling.tile_lines);
    }
}

/* `longest` is in rows, and `keys` in the longest table of its kind. */
static void infer__vk_divide_attention(const infer__vk_runner *runner, const infer__batch *batch,
                                       infer__vk_shape *shape, uint32_t index, uint32_t longest, uint32_t keys) {
    const infer__attention *attention = runner->backend->attentions[index];
    infer__vk_division *division = &shape->divisions[index];
    division->group = infer__vk_group(attention);
    division->tiling =
        runner->forced_attention.threads
            ? runner->forced_attention
            : infer__vk_choose_attention(runner->device, attention, shape->runs, longest * division->group, keys,
                                         infer__vk_attention_decodes(shape, attention));
    infer__vk_count_tiles(division, batch);
    const uint32_t table_keys = shape->page_strides[infer__attention_page_kind(attention)] * INFER__PAGE_TOKENS;
    const uint32_t splits =
        runner->forced_splits
            ? runner->forced_splits
            : infer__vk_choose_splits(runner->device, attention, &division->tiling, division->tiles, table_keys);
    const uint64_t split_bytes = (uint64_t)shape->rows * attention->heads * (attention->head_size + 4) * sizeof(float);
    division->splits =
        (uint32_t)INFER__MAX(INFER__MIN(splits, runner->buffers[INFER__VK_PARTIALS].size / split_bytes), 1);
}

/* Whether the batch's tables have pages of this kind for the runner. */
static int infer__vk_has_pages(const infer__vk_runner *runner, const infer__batch *batch, int kind) {
    const infer__step *steps = runner->backend->plan->steps;
    for (uint32_t i = batch->first_step; runner->visit_page_bytes && i < batch->end_step; i++) {
        if (infer__is_visiting(&steps[i])) return kind == (int)infer__attention_page_kind(&steps[i].attention);
    }
    return runner->base.page_bytes[kind] != 0;
}

static infer__vk_shape infer__vk_measure_batch(const infer__vk_runner *runner, const infer__batch *batch) {
    const infer__vk_backend *backend = runner->backend;
    infer__vk_shape shape;
    INFER__ZERO(shape);
    shape.rows = batch->row_count;
    shape.outputs = batch->output_count;
    shape.top_k = batch->top_k;
    shape.first_step = batch->first_step;
    shape.end_step = batch->end_step;
    shape.is_timed = batch->step_seconds && runner->device->adapter.timestamp_bits;

    uint32_t longest = 0, keys[2] = {0, 0};
    for (uint32_t first = 0, length = 0; first < batch->row_count; first += length, shape.runs++) {
        const infer__row *row = &batch->rows[batch->order[first]];
        length = infer__vk_run_length(batch, first);
        longest = INFER__MAX(longest, length);
        for (int kind = 0; kind < 2; kind++) {
            const uint32_t start = infer__vk_first_page(&batch->sequences[row->sequence], kind) * INFER__PAGE_TOKENS;
            keys[kind] = INFER__MAX(keys[kind], row->position + length - start);
        }
    }
    for (int kind = 0; kind < 2; kind++) {
        const uint32_t pages =
            INFER__DIVIDE_UP(INFER__MAX(keys[kind], (uint32_t)INFER__VK_UNSPLIT_KEYS), INFER__PAGE_TOKENS);
        shape.page_strides[kind] = infer__vk_has_pages(runner, batch, kind) ? infer__vk_power_of_two_from(pages) : 0;
    }
    for (uint32_t i = 0; i < backend->attention_count; i++) {
        infer__vk_divide_attention(runner, batch, &shape, i, longest,
                                   keys[infer__attention_page_kind(backend->attentions[i])]);
    }
    if (backend->convolves) {
        infer__vk_division *division = &shape.divisions[INFER__VK_CONVOLUTIONS];
        division->group = 1;
        division->tiling.tile_lines = INFER__CONVOLVED_ROWS;
        infer__vk_count_tiles(division, batch);
    }
    return shape;
}

/* ---- Writing. The table is mapped memory, which is slow to read. ---- */

typedef struct infer__vk_table_writer {
    uint32_t *words;
    const infer__batch *batch;
    const infer__vk_shape *shape;
    infer__vk_table_layout layout;
    uint32_t tiles_left[INFER__VK_DIVISIONS];
} infer__vk_table_writer;

static void infer__vk_write_record(uint32_t *words, const uint32_t numbers[4], const infer__page pages[2]) {
    memcpy(words, numbers, 4 * sizeof *numbers);
    memcpy(words + 4, pages, 2 * sizeof *pages);
}

/* Spare entries get a real page, since kernels may read a little past the end. */
static void infer__vk_write_pages(uint32_t *words, const infer__page *pages, uint32_t count, uint32_t stride) {
    count = INFER__MIN(count, stride);
    memcpy(words, pages, count * sizeof *pages);
    for (size_t i = count; i < stride; i++) memcpy(words + 2 * i, pages, sizeof *pages);
}

static void infer__vk_write_run(infer__vk_table_writer *writer, uint32_t run, uint32_t first, uint32_t length) {
    const infer__batch *batch = writer->batch;
    const infer__vk_shape *shape = writer->shape;
    const uint32_t position = batch->rows[batch->order[first]].position;
    const infer__page_table *table = &batch->sequences[batch->rows[batch->order[first]].sequence];
    uint32_t start = 0;
    for (int kind = 0; kind < 2; kind++) {
        const uint32_t stride = shape->page_strides[kind];
        if (!stride) continue;
        start = infer__vk_first_page(table, kind);
        infer__vk_write_pages(writer->words + writer->layout.pages_at[kind] + (size_t)run * stride * 2,
                              table->pages[kind] + start, table->page_count - start, stride);
    }
    const uint32_t numbers[4] = {first, length, position, start * INFER__PAGE_TOKENS};
    const infer__page states[2] = {table->old_state, table->new_state};
    infer__vk_write_record(writer->words + writer->layout.runs_at + (size_t)run * INFER__VK_RECORD_WORDS, numbers,
                           states);

    for (const uint32_t *index = batch->order + first; index < batch->order + first + length; index++) {
        const infer__row *row = &batch->rows[*index];
        const int is_second_text = table->second_text_at && row->position >= table->second_text_at;
        const uint32_t record[4] = {row->token, row->position, run,
                                    (table->is_long ? 1u : 0u) | (is_second_text ? 2u : 0u)};
        infer__page pages[2] = {0, 0};
        for (int kind = 0; kind < 2; kind++) {
            if (shape->page_strides[kind]) pages[kind] = table->pages[kind][row->position / INFER__PAGE_TOKENS];
        }
        infer__vk_write_record(writer->words + (size_t)*index * INFER__VK_RECORD_WORDS, record, pages);
    }
    /* Backwards, since later lines see more keys and should start first. */
    for (int i = 0; i < INFER__VK_DIVISIONS; i++) {
        const infer__vk_division *division = &shape->divisions[i];
        for (uint32_t line = 0; line < length * division->group; line += division->tiling.tile_lines) {
            const uint32_t tile[2] = {run, line};
            memcpy(writer->words + writer->layout.tiles_at[i] + (size_t)2 * --writer->tiles_left[i], tile, sizeof tile);
        }
    }
}

static void infer__vk_write_table(uint32_t *words, const infer__batch *batch, const infer__vk_shape *shape) {
    infer__vk_table_writer writer = {words, batch, shape, infer__vk_lay_out_table(shape), {0}};
    for (int i = 0; i < INFER__VK_DIVISIONS; i++) writer.tiles_left[i] = shape->divisions[i].tiles;
    for (uint32_t first = 0, length = 0, index = 0; first < batch->row_count; first += length, index++) {
        length = infer__vk_run_length(batch, first);
        infer__vk_write_run(&writer, infer__vk_is_decoding(shape) ? batch->order[first] : index, first, length);
    }
    memcpy(words + writer.layout.order_at, batch->order, batch->row_count * sizeof *words);
}
