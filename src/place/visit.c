/* A layer whose cache is on the host attends on the GPU in a batch that streams. Its cells go there first, into pages
 * that all such layers share, and the new ones come back. */

enum { INFER__VISIT_SLAB_PAGES = 16 };

#ifdef INFER__VULKAN

typedef struct infer__visit {
    const infer__batch *batch;
    infer__part_runner *part; /* the GPU's */
    infer__vk_runner *gpu;
    const infer__cpu_runner *cpu;
    const infer__page_table *host_tables;
    const infer__attention *attention; /* the host's */
    infer__page_kind kind;
    /* The pages on their way, which the GPU's copy on the host has side by side. */
    const infer__page *homes;
    int to_gpu;
} infer__visit;

static void infer__visit_page_task(void *user, uint32_t index, uint32_t thread) {
    const infer__visit *visit = (const infer__visit *)user;
    uint8_t *home = (uint8_t *)infer__cpu_page(visit->homes[index]);
    uint8_t *copies = (uint8_t *)visit->gpu->buffers[INFER__VK_HOST_COPY].mapped;
    (void)thread;
    infer__vk_move_layer(visit->gpu, visit->attention, copies + index * visit->gpu->visit_page_bytes,
                         home + visit->cpu->layer_offsets[visit->attention->cache_layer], visit->to_gpu);
}

/* Moves a sequence's pages from `first` up to `end`, as many at once as are adjacent on the GPU. */
static int infer__move_visitors(infer__visit *visit, uint32_t sequence, uint32_t first, uint32_t end,
                                infer_error *err) {
    const infer__page *pages = visit->part->visit.tables[sequence].pages[visit->kind];
    const uint64_t size = visit->gpu->visit_page_bytes;
    infer__vk_channel *channel = &visit->gpu->channel;
    const infer__vk_buffer *copy = infer__vk_host_copy(visit->gpu, INFER__VISIT_SLAB_PAGES * size, err);
    if (!copy) return 0;
    for (uint32_t count; first < end; first += count) {
        count = 1;
        while (count < INFER__MIN(end - first, (uint32_t)INFER__VISIT_SLAB_PAGES) &&
               pages[first + count] == pages[first] + count * size)
            count++;
        visit->homes = visit->host_tables[sequence].pages[visit->kind] + first;
        if (!visit->to_gpu && !infer__vk_copy_now(channel, copy->address, pages[first], count * size, err)) return 0;
        infer__pool_run(visit->cpu->pool, infer__visit_page_task, visit, count);
        if (visit->to_gpu && !infer__vk_copy_now(channel, pages[first], copy->address, count * size, err)) return 0;
    }
    return 1;
}

/* The pages that hold old cells go to the GPU, or those that hold new ones come back. */
static int infer__move_all_visitors(infer__visit *visit, int to_gpu, infer_error *err) {
    const infer__batch *batch = visit->batch;
    visit->to_gpu = to_gpu;
    for (uint32_t first = 0, length; first < batch->row_count; first += length) {
        const infer__row *row = &batch->rows[batch->order[first]];
        length = infer__vk_run_length(batch, first);
        const uint32_t old_end = row->position + (visit->attention->only_reads_cache ? length : 0);
        const uint32_t first_page =
            to_gpu ? infer__vk_first_page(&batch->sequences[row->sequence], visit->kind) : old_end / INFER__PAGE_TOKENS;
        const uint32_t end_page = INFER__DIVIDE_UP(to_gpu ? old_end : row->position + length, INFER__PAGE_TOKENS);
        if (!infer__move_visitors(visit, row->sequence, first_page, end_page, err)) return 0;
    }
    return 1;
}

/* Gives page `index` of those that visitors share, which are asked for in order. */
static int infer__visit_page(const infer__visit *visit, size_t index, infer__page *page, infer_error *err) {
    infer__part_runner *part = visit->part;
    const uint64_t size = visit->gpu->visit_page_bytes;
    const size_t slab = index / INFER__VISIT_SLAB_PAGES;
    if (!INFER__RESERVE(visit->gpu->heap, part->visit_slabs, part->visit_slab_capacity, slab + 1, "cache slabs", err))
        return 0;
    if (!part->visit_slabs[slab] && !part->runner->add_slab(part->runner, visit->kind, INFER__VISIT_SLAB_PAGES * size,
                                                            &part->visit_slabs[slab], err))
        return 0;
    *page = part->visit_slabs[slab] + index % INFER__VISIT_SLAB_PAGES * size;
    return 1;
}

/* The part's tables, with the shared pages in place of its own. */
static int infer__make_visit_tables(const infer__visit *visit, infer_error *err) {
    const infer__batch *batch = visit->batch;
    infer__tables *made = &visit->part->visit;
    if (!infer__reserve_tables(made, visit->gpu->heap, batch, err)) return 0;
    infer__page *next = made->pages;
    size_t used = 0;
    for (uint32_t i = 0; i < batch->sequence_count; next += made->tables[i++].page_count) {
        infer__page_table *table = &made->tables[i];
        *table = visit->part->own.tables[i];
        table->pages[visit->kind] = next;
        for (uint32_t k = infer__vk_first_page(table, visit->kind); k < table->page_count; k++) {
            if (!infer__visit_page(visit, used++, &next[k], err)) return 0;
        }
    }
    return 1;
}

/* Runs a leg's batch, among whose steps the plan's step `index` is the one attention. */
static int infer__run_visit(infer__split_runner *runner, uint32_t index, infer__batch batch,
                            const infer__crossing *crossing, infer__output *outputs, infer_error *err) {
    const infer__step_sites sites = runner->split->sites[index];
    infer__visit visit;
    INFER__ZERO(visit);
    visit.batch = &batch;
    visit.part = &runner->parts[sites.in[1]];
    visit.gpu = (infer__vk_runner *)visit.part->runner;
    visit.cpu = (const infer__cpu_runner *)runner->parts[sites.in[0]].runner;
    visit.host_tables = runner->parts[sites.in[0]].own.tables;
    visit.attention = &visit.cpu->plan->steps[sites.index_in_part[0]].attention;
    visit.kind = infer__attention_page_kind(visit.attention);
    if (!infer__make_visit_tables(&visit, err)) return 0;
    batch.sequences = visit.part->visit.tables;
    return infer__move_all_visitors(&visit, 1, err) && infer__run_on_gpu(visit.gpu, &batch, crossing, outputs, err) &&
           (visit.attention->only_reads_cache || infer__move_all_visitors(&visit, 0, err));
}

#else
#define infer__run_visit(...) 0
#endif
