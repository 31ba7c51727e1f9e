/* While a few rows attend to a short context, a large GPU's memory is idle, and attention's time is that of its trips
 * there. These dispatches write nothing, so they run beside others and draw into the GPU's cache what comes next. */

enum { INFER__VK_PREFETCHED_CACHE_BYTES = 4 << 20 };

static int infer__vk_attention_idles_memory(const infer__vk_lowering *lowering) {
    const infer__vk_device *device = lowering->device;
    return device->tier == INFER_TIER_FRAGMENT && device->adapter.processors >= 64 &&
           lowering->rows <= INFER__FEW_ROWS &&
           lowering->shape->divisions[lowering->placed->attention_shape].splits == 1;
}

static uint32_t infer__vk_prefetch_group_bytes(const infer__vk_device *device) {
    return infer__vk_threads_up_to(device, 256) * INFER__PREFETCH_LINES * INFER__PREFETCH_LINE_BYTES;
}

static infer__vk_dispatch *infer__vk_add_prefetch(const infer__vk_lowering *lowering, uint64_t from, uint64_t bytes) {
    const uint32_t groups = (uint32_t)INFER__DIVIDE_UP(bytes, infer__vk_prefetch_group_bytes(lowering->device));
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(lowering, infer__kernel_prefetch,
                                                          infer__vk_threads_up_to(lowering->device, 256), groups);
    dispatch->arguments.prefetch.from = from;
    dispatch->arguments.prefetch.line_count = (uint32_t)INFER__DIVIDE_UP(bytes, INFER__PREFETCH_LINE_BYTES);
    dispatch->arguments.prefetch.page_groups = groups;
    return dispatch;
}

/* Beside the product before attention: all else that attention reads, which a layer of weights has pushed out. */
static void infer__vk_prefetch_for_attention(const infer__vk_lowering *lowering) {
    const infer__attention *attention = &lowering->step->attention;
    const infer__page_kind kind = infer__attention_page_kind(attention);
    const uint32_t pages = lowering->shape->runs * lowering->shape->page_strides[kind];
    const uint64_t page_bytes = infer__vk_layer_bytes(lowering->runner, attention);
    if (!infer__vk_attention_idles_memory(lowering) || pages * page_bytes > INFER__VK_PREFETCHED_CACHE_BYTES) return;

    const uint64_t batch = lowering->runner->buffers[INFER__VK_BATCH].address;
    infer__vk_add_prefetch(lowering, lowering->placed->tables, infer__vk_head_table_floats(attention) * sizeof(float));
    infer__vk_add_prefetch(lowering, batch, lowering->table.pages_at[0] * sizeof(uint32_t));
    infer__vk_reads(lowering, INFER__VK_BATCH);
    infer__vk_dispatch *dispatch =
        infer__vk_add_prefetch(lowering, batch + lowering->table.pages_at[kind] * sizeof(uint32_t), page_bytes);
    dispatch->groups *= pages;
    dispatch->variant.constants[INFER__K_FLAGS] = INFER__PREFETCH_PAGES;
    dispatch->arguments.prefetch.page_offset = infer__vk_layer_offset(lowering);
    infer__vk_reads(lowering, INFER__VK_BATCH);
    infer__vk_reads(lowering, INFER__VK_CACHE);
}

/* Beside attention: the start of the product after next, if memory bounds that. It is then large, and of a type that
 * takes little unpacking. */
static void infer__vk_prefetch_weights(const infer__vk_lowering *lowering) {
    const infer__vk_device *device = lowering->device;
    const uint64_t bytes = (uint64_t)(device->adapter.processors * 3 / 5) * infer__vk_prefetch_group_bytes(device);
    const size_t later = (size_t)(lowering->step - lowering->plan->steps) + 2;
    if (!infer__vk_attention_idles_memory(lowering) || later >= lowering->shape->end_step ||
        lowering->plan->steps[later].kind != INFER__STEP_PRODUCT)
        return;
    const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed + 2, 0);
    const int is_plain = matrix->layout->type <= INFER_TYPE_Q8_0 || !infer__vk_is_quantised(matrix->layout);
    if (is_plain && infer__vk_packed_bytes(matrix) >= 6 * bytes)
        infer__vk_add_prefetch(lowering, matrix->address, bytes);
}
