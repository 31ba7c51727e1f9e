/* Weights that live on the host and visit the device for long batches. Every layer's take turns in one window, so their
 * addresses are fixed and commands can be recorded as for any others. */

static void infer__vk_mark_streamed(infer__vk_weights *weights, const infer__plan *plan, const uint8_t *is_streamed) {
    for (uint32_t i = 0; is_streamed && i < plan->step_count; i++) {
        const infer__vk_step *placed = &weights->steps[i];
        for (size_t k = 0; is_streamed[i] && k < (size_t)placed->matrix_count * placed->stack_size; k++)
            weights->matrices[placed->first_matrix + k].turn = plan->steps[i].layer + 1;
    }
}

/* Walks through each layer's matrices, which fill the window's blocks in order. Gives those of one block their places
 * from `address` on, and returns the size that the block needs: 0 past the last. */
static uint64_t infer__vk_fill_window(const infer__vk_device *device, infer__vk_weights *weights, uint32_t block,
                                      uint64_t address) {
    const uint64_t most_bytes = INFER__MIN(device->adapter.limits.allocation_bytes, INFER__VK_MAX_BLOCK_BYTES);
    uint64_t size = 0, offset = 0;
    uint32_t turn = 0, index = 0;
    for (infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count; matrix++) {
        if (!matrix->turn) continue;
        const uint64_t bytes = infer__vk_packed_bytes(matrix);
        if (matrix->turn != turn) {
            turn = matrix->turn;
            offset = index = 0;
        } else if (offset + bytes > most_bytes) {
            offset = 0;
            index++;
        }
        if (index == block) matrix->address = address + offset;
        offset += bytes;
        if (index == block) size = INFER__MAX(size, offset);
    }
    return size;
}

static int infer__vk_make_window(const infer__vk_device *device, infer__vk_weights *weights, infer_error *err) {
    uint64_t bytes;
    for (uint32_t block = 0; (bytes = infer__vk_fill_window(device, weights, block, 0)) != 0; block++) {
        if (!INFER__RESERVE(weights->heap, weights->blocks, weights->block_capacity, weights->block_count + 1,
                            "the list of blocks", err) ||
            !infer__vk_new_buffer(device, weights->heap, &weights->blocks[weights->block_count], bytes,
                                  INFER__VK_ON_DEVICE, "streamed weights", err))
            return 0;
        infer__vk_fill_window(device, weights, block, weights->blocks[weights->block_count++].address);
    }
    return 1;
}

/* The experts of one step that a batch may use. */
typedef struct infer__vk_wanted_experts {
    const infer__step *step; /* NULL: all of every step */
    uint8_t is_wanted[INFER__MAX_EXPERTS];
} infer__vk_wanted_experts;

static int infer__vk_is_spared(const infer__vk_matrix *matrix, const infer__vk_wanted_experts *wanted) {
    const infer__step *step = wanted->step;
    if (!step) return 0;
    int is_expert = matrix->segments->weights == step->experts.down.weights;
    for (uint32_t i = 0; i < step->segment_count; i++)
        is_expert |= matrix->segments->weights == step->segments[i].weights;
    return is_expert && !wanted->is_wanted[matrix->stack_index];
}

/* Submits the layer's matrices, unless the window has them. The caller holds the streamer's mutex until its own work on
 * them is done, and that work starts with a barrier. */
static int infer__vk_stream_layer(infer__vk_uploader *streamer, uint32_t layer, const infer__vk_wanted_experts *wanted,
                                  infer_error *err) {
    const infer__vk_weights *weights = streamer->weights;
    if (streamer->window_turn == layer + 1) return 1;
    streamer->window_turn = streamer->loads[!streamer->turn].repack_count = 0; /* a failure may have left some */
    infer__vk_begin_load(streamer);
    for (const infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count;
         matrix++) {
        if (matrix->turn != layer + 1 || infer__vk_is_spared(matrix, wanted)) continue;
        if (!infer__vk_add_matrix_rows(streamer, matrix, err)) return 0;
    }
    if (!infer__vk_finish_loads(streamer, err)) return 0;
    if (!wanted->step) streamer->window_turn = layer + 1;
    return 1;
}
