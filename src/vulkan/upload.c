/* Streams the file's rows to the device, which repacks them. Three loads are under way at once: threads fill one, the
 * one before it crosses the bus, and the one before that is repacked. */

enum { INFER__VK_LOAD_PIECES = 64, INFER__VK_COPY_TASK_BYTES = 256 << 10, INFER__VK_BUS_GROUPS = 256 };
#define INFER__VK_LOAD_BYTES ((uint64_t)16 << 20)

/* A run of the file's bytes, and where it goes in the staging buffer. */
typedef struct infer__vk_span {
    const char *from;
    size_t offset, size;
} infer__vk_span;

typedef struct infer__vk_upload {
    infer__vk_channel channel;
    infer__vk_buffer staging;
    infer__vk_buffer landing; /* repacking reads bytes in no order, which would be slow across the bus */
    infer__vk_dispatch repacks[INFER__VK_LOAD_PIECES];
    uint32_t repack_count;
} infer__vk_upload;

typedef struct infer__vk_uploader {
    infer__vk_device *device;
    const infer_options *options;
    infer__pool *pool;
    infer__vk_upload loads[2];
    uint32_t turn;
    infer__vk_weights *weights;
    infer__vk_buffer largest_scales, largest_scales_copy; /* a float for each matrix */

    /* The load being gathered. */
    infer__vk_span spans[2 * INFER__VK_LOAD_PIECES];
    uint32_t span_count;
    size_t filled;

    uint64_t cells_done, cell_count;

    /* For streaming, where there are no `options`. */
    infer__mutex mutex;
    uint32_t window_turn; /* of the matrices that the window holds, or 0 */
} infer__vk_uploader;

static void infer__vk_stage_task(void *user, uint32_t index, uint32_t thread) {
    (void)thread;
    const infer__vk_uploader *uploader = (const infer__vk_uploader *)user;
    char *staging = (char *)uploader->loads[uploader->turn].staging.mapped;
    const size_t start = (size_t)index * INFER__VK_COPY_TASK_BYTES, end = start + INFER__VK_COPY_TASK_BYTES;
    for (const infer__vk_span *span = uploader->spans; span < uploader->spans + uploader->span_count; span++) {
        const size_t first = INFER__MAX(start, span->offset), last = INFER__MIN(end, span->offset + span->size);
        if (first < last) memcpy(staging + first, span->from + (first - span->offset), last - first);
    }
}

static void infer__vk_begin_load(infer__vk_uploader *uploader) {
    uploader->loads[uploader->turn].repack_count = uploader->span_count = 0;
    uploader->filled = 0;
}

/* The copy takes only enough of the device to fill the bus, and the repacking runs beside it. */
static int infer__vk_record_load(infer__vk_uploader *uploader, infer_error *err) {
    infer__vk_device *device = uploader->device;
    infer__vk_upload *load = &uploader->loads[uploader->turn], *landed = &uploader->loads[!uploader->turn];
    const VkCommandBuffer commands = load->channel.scratch;
    const uint32_t groups = INFER__MIN(infer__vk_copy_groups(uploader->filled), (uint32_t)INFER__VK_BUS_GROUPS);
    infer__vk_dispatch copy;
    infer__vk_init_dispatch(&copy, infer__kernel_copy, INFER__VK_COPY_THREADS, groups);
    infer__vk_set_copy(&copy, load->landing.address, load->staging.address, uploader->filled);
    if (!infer__vk_compile(device, &copy, 1, err) ||
        !infer__vk_compile(device, landed->repacks, landed->repack_count, err) ||
        !infer__vk_begin(device, commands, err))
        return 0;
    infer__vk_barrier(device, commands, INFER__VK_KERNEL, INFER__VK_KERNEL);
    infer__vk_record_groups(device, commands, &copy, 0, groups);
    for (infer__vk_dispatch *repack = landed->repacks; repack < landed->repacks + landed->repack_count; repack++)
        infer__vk_record_groups(device, commands, repack, 0, repack->groups);
    return infer__vk_end(device, commands, err);
}

static int infer__vk_send_load(infer__vk_uploader *uploader, infer_error *err) {
    infer__vk_channel *channel = &uploader->loads[uploader->turn].channel;
    if (!infer__vk_wait(channel, 1e-3, err)) return 0;
    infer__pool_run(uploader->pool, infer__vk_stage_task, uploader,
                    (uint32_t)INFER__DIVIDE_UP(uploader->filled, INFER__VK_COPY_TASK_BYTES));
    INFER__TRACE(uploader->device->vk.host, "vulkan: uploading %llu bytes of weights",
                 (unsigned long long)uploader->filled);
    if (!infer__vk_record_load(uploader, err) || !infer__vk_submit(channel, &channel->scratch, 1, err)) return 0;

    uploader->turn ^= 1;
    infer__vk_begin_load(uploader);
    return !uploader->options ||
           infer__report_progress(uploader->options,
                                  (float)((double)uploader->cells_done / (double)uploader->cell_count), err);
}

/* Sends what has been gathered, and then an empty load for its repacking. */
static int infer__vk_finish_loads(infer__vk_uploader *uploader, infer_error *err) {
    if (uploader->filled && !infer__vk_send_load(uploader, err)) return 0;
    return !uploader->loads[!uploader->turn].repack_count || infer__vk_send_load(uploader, err);
}

static size_t infer__vk_file_row_bytes(const infer__vk_matrix *matrix) {
    const infer_tensor *tensor = matrix->segments->weights;
    return (size_t)infer_row_size(tensor->type, tensor->dimensions[0]);
}

/* In a load, with what aligning its spans may add. */
static size_t infer__vk_strip_room(const infer__vk_matrix *matrix) {
    return INFER__ROUND_UP(infer__vk_file_row_bytes(matrix), 2) * INFER__STRIP_ROWS;
}

/* Returns where the rows will land. */
static uint64_t infer__vk_add_span(infer__vk_uploader *uploader, const infer__vk_matrix *matrix,
                                   const infer__segment *segment, uint32_t first_row, uint32_t row_count) {
    const size_t row_bytes = infer__vk_file_row_bytes(matrix);
    infer__vk_span *span = &uploader->spans[uploader->span_count++];
    span->from =
        (const char *)segment->weights->data + matrix->stack_index * segment->stack_stride + first_row * row_bytes;
    span->offset = uploader->filled;
    span->size = row_count * row_bytes;
    uploader->filled += INFER__ROUND_UP(span->size, 16);
    return uploader->loads[uploader->turn].landing.address + span->offset;
}

/* Adds as many of the matrix's rows from `row` on as fit in this load and lie in one segment. Returns their count. */
static uint32_t infer__vk_add_rows(infer__vk_uploader *uploader, const infer__vk_matrix *matrix, uint32_t row) {
    infer__vk_upload *load = &uploader->loads[uploader->turn];
    const infer__segment *segment = matrix->segments;
    uint32_t segment_row = matrix->segment_row + row;
    while (segment_row >= infer__segment_outputs(segment)) segment_row -= infer__segment_outputs(segment++);

    const size_t row_bytes = infer__vk_file_row_bytes(matrix);
    const uint32_t strip_rows = infer__vk_strip_results(matrix);
    const size_t room = (size_t)(load->landing.size - uploader->filled) / infer__vk_strip_room(matrix) * strip_rows;
    const uint32_t wanted = INFER__MIN(matrix->row_count - row, infer__segment_outputs(segment) - segment_row);
    const uint32_t rows = (uint32_t)INFER__MIN(wanted, room), strips = INFER__DIVIDE_UP(rows, strip_rows);
    if (!rows || load->repack_count == INFER__VK_LOAD_PIECES) return 0;

    infer__vk_dispatch *dispatch = &load->repacks[load->repack_count++];
    infer__vk_init_dispatch(dispatch, infer__kernel_repack, 128, INFER__DIVIDE_UP(strips * matrix->cells, 4));
    struct infer__repack_arguments *arguments = &dispatch->arguments.repack;
    arguments->type = matrix->layout->type;
    arguments->file_rows = infer__vk_add_span(uploader, matrix, segment, segment_row, rows);
    if (matrix->is_paired) arguments->gated_rows = infer__vk_add_span(uploader, matrix, segment + 1, segment_row, rows);
    arguments->weights = matrix->address;
    arguments->largest_scale = uploader->largest_scales.address +
                               (uint64_t)(matrix - matrix->stack_index - uploader->weights->matrices) * sizeof(float);
    arguments->low_bits = matrix->layout->low_bits;
    arguments->high_bits = matrix->layout->high_bits;
    arguments->scale_bits = matrix->layout->scale_bits;
    arguments->super_bits = matrix->layout->super_bits;
    arguments->block_weights = infer__type_info(matrix->layout->type)->block_weights;
    arguments->block_bytes = infer__type_info(matrix->layout->type)->block_bytes;
    arguments->paired = (uint32_t)matrix->is_paired;
    arguments->columns = (uint32_t)segment->weights->dimensions[0];
    arguments->row_bytes = (uint32_t)row_bytes;
    arguments->row_count = rows;
    arguments->first_strip = row / strip_rows;
    arguments->strip_count = strips;
    arguments->total_strips = matrix->strip_count;
    uploader->cells_done += (uint64_t)strips * matrix->cells;
    return rows;
}

static int infer__vk_add_matrix_rows(infer__vk_uploader *uploader, const infer__vk_matrix *matrix, infer_error *err) {
    for (uint32_t row = 0; row < matrix->row_count;) {
        const uint32_t added = infer__vk_add_rows(uploader, matrix, row);
        if (!added && !infer__vk_send_load(uploader, err)) return 0;
        row += added;
    }
    return 1;
}

/* A streamed matrix passes through at loading only if the kernels need its largest scale. */
static int infer__vk_is_loaded(const infer__vk_device *device, const infer__vk_matrix *matrix) {
    return !matrix->is_borrowed && (!matrix->turn || device->tier == INFER_TIER_FRAGMENT);
}

/* A load holds a strip at least. */
static uint64_t infer__vk_load_bytes(const infer__vk_device *device, const infer__vk_weights *weights) {
    uint64_t total_bytes = 0, least_bytes = 0;
    for (const infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count;
         matrix++) {
        if (matrix->is_borrowed) continue;
        total_bytes += infer__vk_packed_bytes(matrix);
        least_bytes = INFER__MAX(least_bytes, infer__vk_strip_room(matrix));
    }
    const uint64_t bytes =
        INFER__MIN(INFER__MIN(total_bytes, INFER__VK_LOAD_BYTES), device->adapter.limits.allocation_bytes);
    return INFER__MAX(bytes / 16 * 16, least_bytes);
}

static int infer__vk_start_uploader(infer__vk_uploader *uploader, infer_error *err) {
    infer__vk_device *device = uploader->device;
    const infer__vk_weights *weights = uploader->weights;
    const uint64_t bytes = infer__vk_load_bytes(device, weights);
    for (const infer__vk_matrix *matrix = weights->matrices; matrix < weights->matrices + weights->matrix_count;
         matrix++) {
        if (infer__vk_is_loaded(device, matrix)) uploader->cell_count += (uint64_t)matrix->strip_count * matrix->cells;
    }
    for (infer__vk_upload *load = uploader->loads; load < uploader->loads + 2; load++) {
        if (!infer__vk_open_channel(&load->channel, device, err) ||
            !infer__vk_new_buffer(device, weights->heap, &load->staging, bytes, INFER__VK_FOR_UPLOAD, "staging", err) ||
            !infer__vk_new_buffer(device, weights->heap, &load->landing, bytes, INFER__VK_ON_DEVICE, "staging", err))
            return 0;
    }
    uploader->pool = infer__pool_new_for(weights->heap, device->threads, &uploader->options->workers, err);
    return uploader->pool != NULL;
}

static int infer__vk_clear_largest_scales(infer__vk_uploader *uploader, infer_error *err) {
    const infer__vk_device *device = uploader->device;
    const infer__vk_weights *weights = uploader->weights;
    infer__vk_buffer *scales = &uploader->largest_scales, *copy = &uploader->largest_scales_copy;
    const size_t bytes = INFER__ROUND_UP(weights->matrix_count * sizeof(float), 16);
    if (!infer__vk_new_buffer(device, weights->heap, scales, bytes, INFER__VK_ON_DEVICE, "staging", err) ||
        !infer__vk_new_buffer(device, weights->heap, copy, bytes, INFER__VK_FOR_READBACK, "staging", err)) {
        return 0;
    }
    memset(copy->mapped, 0, bytes);
    return infer__vk_copy_now(&uploader->loads[0].channel, scales->address, copy->address, bytes, err);
}

/* Waits for the last loads. */
static int infer__vk_read_largest_scales(infer__vk_uploader *uploader, infer_error *err) {
    const infer__vk_buffer *scales = &uploader->largest_scales, *copy = &uploader->largest_scales_copy;
    if (!infer__vk_wait(&uploader->loads[0].channel, 0, err) || !infer__vk_wait(&uploader->loads[1].channel, 0, err) ||
        !infer__vk_copy_now(&uploader->loads[0].channel, copy->address, scales->address, scales->size, err)) {
        return 0;
    }
    for (size_t i = 0; i < uploader->weights->matrix_count; i++) {
        infer__vk_matrix *matrix = &uploader->weights->matrices[i];
        if (!matrix->is_borrowed) matrix->largest_scale = ((const float *)copy->mapped)[i];
    }
    return 1;
}

/* Accepts NULL. */
static void infer__vk_free_uploader(infer__vk_uploader *uploader) {
    if (!uploader) return;
    infer__heap *heap = uploader->weights->heap;
    infer__vk_upload *loads = uploader->loads;
    for (int i = 0; i < 2; i++) infer__vk_close_channel(&loads[i].channel);
    infer__vk_buffer *const buffers[] = {&loads[0].staging, &loads[0].landing,         &loads[1].staging,
                                         &loads[1].landing, &uploader->largest_scales, &uploader->largest_scales_copy};
    for (size_t i = 0; i < INFER__COUNT(buffers); i++) infer__vk_free_buffer(uploader->device, heap, buffers[i]);
    infer__pool_free(uploader->pool);
    infer__mutex_destroy(&uploader->mutex);
    infer__release(heap, uploader);
}

static int infer__vk_upload_matrices(infer__vk_device *device, infer__vk_weights *weights, const infer_options *options,
                                     infer_error *err) {
    if (!weights->block_count) return 1;
    infer__vk_uploader *uploader = INFER__NEW(weights->heap, infer__vk_uploader, 1, "the uploader", err);
    if (!uploader) return 0;
    uploader->device = device;
    uploader->options = options;
    uploader->weights = weights;
    infer__mutex_init(&uploader->mutex);
    int ok = infer__vk_start_uploader(uploader, err) && infer__vk_clear_largest_scales(uploader, err);
    for (size_t i = 0; ok && i < weights->matrix_count; i++) {
        const infer__vk_matrix *matrix = &weights->matrices[i];
        if (matrix->turn) weights->streamer = uploader;
        if (infer__vk_is_loaded(device, matrix)) ok = infer__vk_add_matrix_rows(uploader, matrix, err);
    }
    ok = ok && infer__vk_finish_loads(uploader, err) && infer__vk_read_largest_scales(uploader, err);
    uploader->options = NULL;
    if (!weights->streamer) infer__vk_free_uploader(uploader);
    return ok;
}

#include "vulkan/stream.c"
