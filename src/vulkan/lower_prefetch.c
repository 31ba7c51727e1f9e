/* A large GPU's memory is idle while a few rows attend to a short context, and as each product of one token ends. What
 * comes next is drawn into its cache at those times. The dispatches here write nothing, so they run beside others. */

enum { INFER__VK_PREFETCHED_CACHE_BYTES = 4 << 20 };
/* Of weights, for each of the GPU's processors. Measured, more delays the work beside it by as much as it saves. */
enum { INFER__VK_LONG_PREFETCH = 28 << 10, INFER__VK_SHORT_PREFETCH = 17 << 10 };

static int infer__vk_prefetches(const infer__vk_lowering *lowering) {
    const infer__vk_device *device = lowering->device;
    return device->tier == INFER_TIER_FRAGMENT && device->adapter.processors >= 64 && lowering->rows <= INFER__FEW_ROWS;
}

static int infer__vk_attention_idles_memory(const infer__vk_lowering *lowering) {
    return infer__vk_prefetches(lowering) && lowering->shape->divisions[lowering->placed->attention_shape].splits == 1;
}

static infer__vk_dispatch *infer__vk_add_prefetch(const infer__vk_lowering *lowering, uint64_t from, uint64_t bytes) {
    const uint32_t threads = infer__vk_threads_up_to(lowering->device, 256);
    const uint32_t lines = (uint32_t)INFER__DIVIDE_UP(bytes, INFER__PREFETCH_LINE_BYTES);
    const uint32_t groups = INFER__DIVIDE_UP(lines, threads * INFER__PREFETCH_LINES);
    infer__vk_dispatch *dispatch = infer__vk_add_dispatch(lowering, infer__kernel_prefetch, threads, groups);
    dispatch->arguments.prefetch.from = from;
    dispatch->arguments.prefetch.line_count = lines;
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

/* Narrower types take longer to unpack than to read. */
static int infer__vk_is_bound_by_memory(const infer__vk_matrix *matrix) {
    return matrix->layout->low_bits >= 4;
}

static uint64_t infer__vk_prefetched_bytes(const infer__vk_device *device, const infer__vk_matrix *matrix) {
    const uint64_t processors = device->adapter.processors, bytes = infer__vk_packed_bytes(matrix);
    const int is_long = infer__vk_is_bound_by_memory(matrix) && bytes >= 8 * processors * INFER__VK_LONG_PREFETCH;
    return INFER__MIN(processors * (is_long ? INFER__VK_LONG_PREFETCH : INFER__VK_SHORT_PREFETCH), bytes);
}

/* Beside attention: the start of the product after next. */
static void infer__vk_prefetch_weights(const infer__vk_lowering *lowering) {
    const size_t later = (size_t)(lowering->step - lowering->plan->steps) + 2;
    if (!infer__vk_attention_idles_memory(lowering) || later >= lowering->shape->end_step ||
        lowering->plan->steps[later].kind != INFER__STEP_PRODUCT)
        return;
    const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed + 2, 0);
    infer__vk_add_prefetch(lowering, matrix->address, infer__vk_prefetched_bytes(lowering->device, matrix));
}

/* Has a product's last dispatch fetch the next one's scales, if the two are large. Its planes after the first are
 * small, so many of its workgroups gain. */
static void infer__vk_prefetch_next_product(const infer__vk_lowering *lowering) {
    const infer__step *next = infer__vk_next_product(lowering);
    if (!infer__vk_prefetches(lowering) || lowering->rows > 1 || lowering->step->input_stride || !next ||
        next->output == INFER__SLOT_RESULT)
        return;
    const infer__vk_matrix *own = infer__vk_step_matrix(lowering->weights, lowering->placed, 0);
    const infer__vk_matrix *matrix = infer__vk_step_matrix(lowering->weights, lowering->placed + 1, 0);
    const uint64_t bytes = infer__vk_packed_bytes(matrix), taken = infer__vk_prefetched_bytes(lowering->device, matrix);
    const uint64_t least = (uint64_t)10 * lowering->device->adapter.processors * INFER__VK_LONG_PREFETCH;
    const int is_large = infer__vk_packed_bytes(own) + bytes >= least;
    if (!is_large || !infer__vk_is_quantised(own->layout) || !infer__vk_is_bound_by_memory(matrix)) return;

    const uint64_t first_plane = (uint64_t)matrix->strip_count * matrix->cells * 256 * matrix->layout->low_bits;
    infer__vk_dispatch *dispatch = &lowering->runner->dispatches[lowering->runner->dispatch_count - 1];
    dispatch->variant.constants[INFER__K_PREFETCHED_LINES] = (uint32_t)(taken / INFER__PREFETCH_LINE_BYTES);
    dispatch->arguments.product.routes = matrix->address + INFER__MIN(first_plane, bytes - taken);
}
