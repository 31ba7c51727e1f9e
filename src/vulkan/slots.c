/* Moves a slot's rows between the device and the host. */

/* Memory for reading back is cached by the host, which scattered writes need too. */
static const infer__vk_buffer *infer__vk_host_copy(infer__vk_runner *runner, uint64_t bytes, infer_error *err) {
    infer__vk_buffer *buffer = &runner->buffers[INFER__VK_HOST_COPY];
    if (bytes <= buffer->size) return buffer;
    infer__vk_forget_recordings(runner);
    infer__vk_free_buffer(runner->device, runner->heap, buffer);
    const int ok = infer__vk_new_buffer(runner->device, runner->heap, buffer, bytes, INFER__VK_FOR_READBACK,
                                        "copies on the host", err);
    return ok ? buffer : NULL;
}

/* The inverse of store_quad in shaders/lib/operand.glsl. */
static float infer__vk_half_operand(const uint16_t *operand, size_t row, size_t column, size_t stride) {
    const size_t octet = column / 8, slab = octet / 16 * 4 + octet % 4;
    const size_t vector = (row / 8 * (stride / 32) + slab) * 32 + row % 8 * 4 + octet / 4 % 4;
    return infer__half_to_float(operand[vector * 8 + column % 8]) * INFER__HALF_HEADROOM;
}

/* Returns the rows in the slot's own form, which last until the host's copy is next used; or NULL. */
static const void *infer__vk_fetch_slot(infer__vk_runner *runner, infer__slot slot, uint32_t row_count,
                                        infer_error *err) {
    const int is_half = runner->backend->slot_forms[slot] == INFER__OPERAND_HALF;
    const uint64_t stride = infer__vk_slot_stride(runner, slot);
    const uint64_t bytes = stride * (is_half ? INFER__ROUND_UP(row_count, 8) * 2 : row_count * 4);
    const infer__vk_buffer *copy = infer__vk_host_copy(runner, bytes, err);
    const int ok =
        copy && infer__vk_copy_now(&runner->channel, copy->address, runner->buffers[slot].address, bytes, err);
    return ok ? copy->mapped : NULL;
}

static int infer__vk_read_slot(infer__runner *base, infer__slot slot, uint32_t row_count, float *values,
                               infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const size_t width = runner->backend->plan->widths[slot], stride = infer__vk_stride(width);
    const int is_half = runner->backend->slot_forms[slot] == INFER__OPERAND_HALF;
    const void *rows = infer__vk_fetch_slot(runner, slot, row_count, err);
    if (!rows) return 0;
    for (size_t row = 0; row < row_count; row++, values += width) {
        if (!is_half) memcpy(values, (const float *)rows + row * stride, width * sizeof *values);
        for (size_t i = 0; is_half && i < width; i++) {
            values[i] = infer__vk_half_operand((const uint16_t *)rows, row, i, stride);
        }
    }
    return 1;
}

/* Between dense rows and the host's copy, which has them padded with zeros. Returns the end of the padded ones. */
static float *infer__vk_move_rows(float *padded, float *dense, size_t width, size_t rows, int to_padded) {
    const size_t stride = infer__vk_stride(width);
    for (size_t row = 0; row < rows; row++, padded += stride, dense += width) {
        memcpy(to_padded ? padded : dense, to_padded ? dense : padded, width * sizeof *dense);
        if (to_padded) memset(padded + width, 0, (stride - width) * sizeof *dense);
    }
    return padded;
}

/* No step stores such a slot, so it holds floats. */
static int infer__vk_write_slot(infer__runner *base, infer__slot slot, uint32_t row_count, const float *values,
                                infer_error *err) {
    infer__vk_runner *runner = (infer__vk_runner *)base;
    const size_t width = runner->backend->plan->widths[slot];
    const uint64_t bytes = (uint64_t)row_count * infer__vk_stride(width) * sizeof *values;
    const infer__vk_buffer *copy = infer__vk_host_copy(runner, bytes, err);
    if (!copy) return 0;
    infer__vk_move_rows((float *)copy->mapped, (float *)values, width, row_count, 1);
    return infer__vk_copy_now(&runner->channel, runner->buffers[slot].address, copy->address, bytes, err);
}

static void infer__vk_move_slots(const infer__vk_runner *runner, uint64_t slots, uint32_t rows, float *const *values,
                                 int to_device) {
    float *padded = (float *)runner->buffers[INFER__VK_HOST_COPY].mapped;
    for (infer__slot slot = 0; slots >> slot; slot++) {
        if (slots >> slot & 1)
            padded = infer__vk_move_rows(padded, values[slot], runner->backend->plan->widths[slot], rows, to_device);
    }
}

/* Writes slots, runs the batch and reads slots, all in one submission. `values` has dense rows for each slot. */
static int infer__vk_run_between(infer__vk_runner *runner, const infer__batch *batch, infer__vk_cut cut,
                                 float *const *values, infer__output *outputs, infer_error *err) {
    const infer__plan *plan = runner->backend->plan;
    const uint64_t bytes_in = infer__vk_slots_bytes(plan, cut.imports, cut.rows_in);
    const uint64_t bytes_out = infer__vk_slots_bytes(plan, cut.exports, cut.rows_out);
    if (!infer__vk_host_copy(runner, INFER__MAX(bytes_in, bytes_out), err)) return 0;
    if (!infer__is_paused(batch)) infer__vk_move_slots(runner, cut.imports, cut.rows_in, values, 1);
    if (!infer__vk_run_with(runner, batch, cut, outputs, err)) return 0;
    if (!infer__is_paused(batch)) infer__vk_move_slots(runner, cut.exports, cut.rows_out, values, 0);
    return 1;
}
