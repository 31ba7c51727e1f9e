/* Describes a batch to the kernels, so that commands can be replayed for any batch of the same shape. The table is
 *   rows    token, position and the address of the position's page
 *   runs    where the run starts in `order`, its rows, its first position, and a spare word
 *   pages   `page_stride` addresses for each run
 *   tiles   a run, and the tile's first line in it
 *   order   the batch's */

/* In words. */
typedef struct infer__vk_table_layout {
    uint32_t runs_at, pages_at, tiles_at, order_at, size;
} infer__vk_table_layout;

/* Each sequence has one row, so no row attends to another. */
static int infer__vk_is_decoding(const infer__vk_shape *shape) {
    return shape->runs == shape->rows;
}

static infer__vk_table_layout infer__vk_lay_out_table(const infer__vk_shape *shape) {
    infer__vk_table_layout layout;
    layout.runs_at = shape->rows * 4;
    layout.pages_at = layout.runs_at + shape->runs * 4;
    layout.tiles_at = layout.pages_at + shape->runs * shape->page_stride * 2;
    layout.order_at = layout.tiles_at + shape->tiles * 2;
    layout.size = INFER__ROUND_UP(layout.order_at + shape->rows, 4);
    return layout;
}

/* The rows of the run that starts at `first` in the batch's order. */
static uint32_t infer__vk_run_length(const infer__batch *batch, uint32_t first) {
    const uint32_t sequence = batch->rows[batch->order[first]].sequence;
    uint32_t end = first + 1;
    while (end < batch->row_count && batch->rows[batch->order[end]].sequence == sequence) end++;
    return end - first;
}

static infer__vk_shape infer__vk_measure_batch(const infer__vk_runner *runner, const infer__batch *batch) {
    const infer__attention *attention = runner->backend->attention;
    const uint32_t group = infer__vk_group(attention);
    infer__vk_shape shape;
    INFER__ZERO(shape);
    shape.rows = batch->row_count;
    shape.outputs = batch->output_count;
    shape.top_k = batch->top_k;
    shape.first_step = batch->first_step;
    shape.end_step = batch->end_step;
    shape.is_timed = batch->step_seconds && runner->device->adapter.timestamp_bits;

    uint32_t longest = 0, keys = 0;
    for (uint32_t first = 0, length = 0; first < batch->row_count; first += length, shape.runs++) {
        length = infer__vk_run_length(batch, first);
        longest = INFER__MAX(longest, length);
        keys = INFER__MAX(keys, batch->rows[batch->order[first]].position + length);
    }
    shape.page_stride = infer__vk_power_of_two_from(
        INFER__DIVIDE_UP(INFER__MAX(keys, (uint32_t)INFER__VK_UNSPLIT_KEYS), INFER__PAGE_TOKENS));
    shape.attention = runner->forced_attention.threads
                          ? runner->forced_attention
                          : infer__vk_choose_attention(runner->device, attention, shape.runs, longest * group, keys,
                                                       infer__vk_is_decoding(&shape));
    for (uint32_t first = 0, length = 0; first < batch->row_count; first += length) {
        length = infer__vk_run_length(batch, first);
        shape.tiles += INFER__DIVIDE_UP(length * group, shape.attention.tile_lines);
    }
    shape.splits = infer__vk_choose_splits(runner->device, attention, &shape.attention, shape.tiles,
                                           shape.page_stride * INFER__PAGE_TOKENS);
    if (runner->forced_splits) shape.splits = runner->forced_splits;
    const uint64_t split_bytes = (uint64_t)shape.rows * attention->heads * (attention->head_size + 4) * sizeof(float);
    shape.splits =
        (uint32_t)INFER__MAX(INFER__MIN(shape.splits, runner->buffers[INFER__VK_PARTIALS].size / split_bytes), 1);
    /* A tenth of a second leaves room for a kernel ten times slower than the last, under a watchdog of two seconds. */
    shape.pace = ilogb(runner->operations_per_second / 10) / 2 * 2;
    return shape;
}

static void infer__vk_write_pages(uint32_t *words, const infer__page_table *table, uint32_t stride) {
    const uint32_t count = INFER__MIN(table->page_count, stride);
    memcpy(words, table->pages[INFER__PAGE_FULL], count * sizeof(infer__page));
    for (size_t i = count; i < stride; i++) memcpy(words + 2 * i, table->pages[INFER__PAGE_FULL], sizeof(infer__page));
}

/* `words` is mapped memory, which is slow to read. */
static void infer__vk_write_table(uint32_t *words, const infer__batch *batch, const infer__vk_shape *shape,
                                  uint32_t group) {
    const infer__vk_table_layout layout = infer__vk_lay_out_table(shape);
    for (size_t i = 0; i < batch->row_count; i++) {
        const infer__row *row = &batch->rows[i];
        const infer__page page =
            batch->sequences[row->sequence].pages[INFER__PAGE_FULL][row->position / INFER__PAGE_TOKENS];
        const uint32_t record[4] = {row->token, row->position, (uint32_t)page, (uint32_t)(page >> 32)};
        memcpy(words + 4 * i, record, sizeof record);
    }
    uint32_t *tile = words + layout.order_at;
    for (uint32_t first = 0, length = 0, index = 0; first < batch->row_count; first += length, index++) {
        length = infer__vk_run_length(batch, first);
        const infer__row *row = &batch->rows[batch->order[first]];
        const size_t run = infer__vk_is_decoding(shape) ? batch->order[first] : index;
        const uint32_t record[4] = {first, length, row->position, 0};
        memcpy(words + layout.runs_at + 4 * run, record, sizeof record);
        infer__vk_write_pages(words + layout.pages_at + run * shape->page_stride * 2, &batch->sequences[row->sequence],
                              shape->page_stride);
        /* Backwards, since later lines see more keys and should start first. */
        for (uint32_t line = 0; line < length * group; line += shape->attention.tile_lines) {
            tile -= 2;
            tile[0] = (uint32_t)run;
            tile[1] = line;
        }
    }
    memcpy(words + layout.order_at, batch->order, batch->row_count * sizeof *words);
}
