/* A batch's page tables with other pages, for a runner that hands the batch on to another. */

typedef struct infer__tables {
    infer__page_table *tables;
    infer__page *pages;
    size_t table_capacity, page_capacity;
} infer__tables;

static int infer__reserve_tables(infer__tables *room, infer__heap *heap, const infer__batch *batch, infer_error *err) {
    size_t pages = 0;
    for (uint32_t i = 0; i < batch->sequence_count; i++) pages += (size_t)2 * batch->sequences[i].page_count;
    return INFER__RESERVE(heap, room->tables, room->table_capacity, batch->sequence_count, "page table", err) &&
           INFER__RESERVE(heap, room->pages, room->page_capacity, INFER__MAX(pages, 256u), "page table", err);
}

static void infer__release_tables(const infer__tables *room, infer__heap *heap) {
    infer__release(heap, room->tables);
    infer__release(heap, room->pages);
}

typedef infer__page infer__page_translator(const void *user, int kind, infer__page page);

/* Fills `room` with the batch's tables, translating the kinds of page that `runner` has. */
static int infer__translate_tables(infer__tables *room, infer__heap *heap, const infer__batch *batch,
                                   const infer__runner *runner, infer__page_translator *translate, const void *user,
                                   infer_error *err) {
    if (!infer__reserve_tables(room, heap, batch, err)) return 0;
    infer__page *next = room->pages;
    for (uint32_t i = 0; i < batch->sequence_count; i++) {
        const infer__page_table *given = &batch->sequences[i];
        infer__page_table *own = &room->tables[i];
        *own = *given;
        for (int kind = INFER__PAGE_FULL; kind <= INFER__PAGE_WINDOW; kind++, next += given->page_count) {
            if (!runner->page_bytes[kind]) continue;
            own->pages[kind] = next;
            for (uint32_t k = kind == INFER__PAGE_WINDOW ? given->first_window_page : 0; k < given->page_count; k++)
                next[k] = translate(user, kind, given->pages[kind][k]);
        }
        if (!runner->page_bytes[INFER__PAGE_STATE]) continue;
        own->old_state = translate(user, INFER__PAGE_STATE, given->old_state);
        own->new_state = translate(user, INFER__PAGE_STATE, given->new_state);
    }
    return 1;
}
