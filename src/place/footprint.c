/* What each part of a split plan will allocate. The code that sizes the real allocations finds that too. */

/* The context that a placement leaves room for, with its defaults filled in. */
static infer_context_options infer__planned_context(const infer__split_plan *split, const infer_options *options) {
    infer_context_options context;
    INFER__ZERO(context);
    if (options->placement.context) context = *options->placement.context;
    if (!context.max_length) context.max_length = INFER__MIN(split->plan->context_length, 8192u);
    /* Making the context will refuse more. */
    context.max_length = INFER__MIN(context.max_length, (uint32_t)INFER_MAX_LENGTH);
    context.batch_rows = INFER__MIN(context.batch_rows, (uint32_t)INFER_MAX_BATCH_ROWS);
    infer__complete_context_options(&context, split->plan, infer__split_best_rows(split));
    return context;
}

/* A runner on the CPU is cheap enough to make. */
static int infer__measure_on_cpu(const infer__site *site, const infer__plan *plan, const infer_options *options,
                                 const infer__runner_options *limits, infer__footprint *footprint, infer__runner *pages,
                                 infer_error *err) {
    infer__heap heap;
    infer__heap_init(&heap, &options->host, "estimate");
    infer__backend *backend = infer__cpu_backend_for(&heap, plan, site->id, options->threads, &options->workers, err);
    if (!backend) return 0;
    const uint64_t loaded = heap.host_bytes;
    infer__runner *runner = backend->new_runner(backend, &heap, limits, err);
    footprint->model_bytes[0] += loaded;
    footprint->context_bytes[0] += heap.host_bytes - loaded;
    if (runner) {
        *pages = *runner;
        runner->destroy(runner);
    }
    backend->destroy(backend);
    return runner != NULL;
}

static int infer__measure_part(const infer__split_plan *split, uint32_t index, const infer_options *options,
                               infer__footprint *footprint, infer_error *err) {
    const infer__site *site = &split->placement->sites[index];
    const infer__plan *plan = infer__is_whole(split) ? split->plan : &split->parts[index].plan;
    const infer_context_options context = infer__planned_context(split, options);
    const infer__runner_options limits = infer__runner_limits(split->plan, &context);
    infer__runner pages;
    INFER__ZERO(pages);
    INFER__ZERO(*footprint);
    if (!split->parts[index].plan.step_count) return 1;
#ifdef INFER__VULKAN
    if (site->is_gpu && !infer__measure_on_gpu(site, plan, split->is_streamed[index], &limits, footprint, &pages, err))
        return 0;
    const uint64_t slab_bytes = INFER__VISIT_SLAB_PAGES * footprint->visit_page_bytes;
    const uint64_t slabs = INFER__DIVIDE_UP(context.max_length, INFER__VISIT_SLAB_PAGES * INFER__PAGE_TOKENS);
    if (site->is_gpu)
        footprint->context_bytes[0] += INFER__MAX(infer__cut_bytes(split, index, limits.max_rows), slab_bytes);
    footprint->context_bytes[1] += slabs * slab_bytes;
#endif
    if (!site->is_gpu && !infer__measure_on_cpu(site, plan, options, &limits, footprint, &pages, err)) return 0;
    infer__cache cache;
    INFER__ZERO(cache);
    infer__cache_init(&cache, NULL, split->plan, &pages, context.max_length, limits.max_rows);
    for (int kind = 0; kind < INFER__PAGE_KINDS; kind++)
        footprint->cache_bytes[site->is_gpu] +=
            infer__planned_pages(&cache, (infer__page_kind)kind) * pages.page_bytes[kind];
    return 1;
}
