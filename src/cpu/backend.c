/* The "cpu" and "reference" back ends. They read the file's blocks where they lie, so loading copies nothing. */

typedef struct infer__cpu_backend {
    infer__backend base;
    infer__heap *heap;
    const infer__plan *plan;
    const infer__cpu_kernels *kernels;
    uint32_t threads;
} infer__cpu_backend;

static int infer__cpu_add_slab(infer__runner *runner, infer__page_kind kind, uint64_t bytes, infer__page *first_page,
                               infer_error *err) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    (void)kind;
    const size_t size = (size_t)INFER__MIN(bytes + INFER__ALIGNMENT, (uint64_t)SIZE_MAX);
    void **slab = (void **)infer__allocate_raw(cpu->heap, 1, size, "key-value cache", err);
    if (!slab) return 0;
    *slab = cpu->slabs;
    cpu->slabs = (void *)slab;
    *first_page = (uintptr_t)slab + INFER__ALIGNMENT;
    return 1;
}

static int infer__cpu_copy_page(infer__runner *runner, infer__page_kind kind, infer__page to, infer__page from,
                                infer_error *err) {
    (void)err;
    memcpy((void *)(uintptr_t)to, (const void *)(uintptr_t)from, (size_t)runner->page_bytes[kind]); /* NOLINT */
    return 1;
}

static int infer__cpu_read_page(infer__runner *runner, infer__page_kind kind, infer__page page, void *portable,
                                infer_error *err) {
    return infer__cpu_copy_page(runner, kind, (uintptr_t)portable, page, err);
}

static int infer__cpu_write_page(infer__runner *runner, infer__page_kind kind, infer__page page, const void *portable,
                                 infer_error *err) {
    return infer__cpu_copy_page(runner, kind, page, (uintptr_t)portable, err);
}

static const float *infer__cpu_read_logits(infer__runner *runner, uint32_t output, infer_error *err) {
    (void)err;
    return infer__cpu_row((const infer__cpu_runner *)runner, INFER__SLOT_RESULT, output);
}

static int infer__cpu_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    (void)err;
    for (uint32_t i = batch->first_step; i < batch->end_step; i++) {
        const double start = batch->step_seconds ? infer__seconds() : 0;
        infer__cpu_run_step(cpu, batch, &cpu->plan->steps[i]);
        if (batch->step_seconds) batch->step_seconds[i] += infer__seconds() - start;
    }
    for (uint32_t i = 0; batch->end_step == cpu->plan->step_count && i < batch->output_count; i++) {
        INFER__ZERO(outputs[i]);
        outputs[i].logits = infer__cpu_row(cpu, INFER__SLOT_RESULT, i);
    }
    return 1;
}

static int infer__cpu_read_slot(infer__runner *runner, infer__slot slot, uint32_t row_count, float *values,
                                infer_error *err) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)runner;
    (void)err;
    memcpy(values, cpu->slots[slot], (size_t)row_count * cpu->plan->widths[slot] * sizeof *values);
    return 1;
}

static int infer__cpu_write_slot(infer__runner *runner, infer__slot slot, uint32_t row_count, const float *values,
                                 infer_error *err) {
    const infer__cpu_runner *cpu = (const infer__cpu_runner *)runner;
    (void)err;
    memcpy(cpu->slots[slot], values, (size_t)row_count * cpu->plan->widths[slot] * sizeof *values);
    return 1;
}

static void infer__cpu_runner_free(infer__runner *runner) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    infer__pool_free(cpu->pool);
    while (cpu->slabs) {
        void *slab = cpu->slabs;
        cpu->slabs = *(void **)slab;
        infer__release(cpu->heap, slab);
    }
    for (int slot = 0; slot < INFER__MAX_SLOTS; slot++) infer__release(cpu->heap, cpu->slots[slot]);
    infer__release(cpu->heap, cpu->normed);
    infer__release(cpu->heap, cpu->scratch);
    infer__release(cpu->heap, cpu->layer_offsets);
    infer__release(cpu->heap, cpu->spans);
    infer__release(cpu->heap, cpu);
}

static float *infer__allocate_rows(infer__heap *heap, size_t rows, size_t width, infer_error *err) {
    return (float *)infer__allocate_raw(heap, rows, width * sizeof(float), "activations", err);
}

static int infer__cpu_runner_allocate(infer__cpu_runner *cpu, const infer__runner_options *options, infer_error *err) {
    const infer__plan *plan = cpu->plan;
    size_t normed_width = 0, scratch = 0;
    cpu->layer_offsets = INFER__NEW(cpu->heap, size_t, plan->layer_count, "cache layout", err);
    if (!cpu->layer_offsets) return 0;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const size_t width = plan->widths[step->input];
        if (step->norm.kind) normed_width = INFER__MAX(normed_width, width);
        if (step->kind == INFER__STEP_PRODUCT) scratch = INFER__MAX(scratch, width * 2 * INFER__CPU_TILE);
        if (step->kind != INFER__STEP_ATTENTION) continue;
        scratch = INFER__MAX(scratch, infer__attention_scratch(&step->attention));
    }
    infer__strip strip = infer__strips(plan, INFER__PAGE_FULL, cpu->base.cell_types);
    while (infer__next_strip(&strip)) {
        if (strip.side == INFER__KEYS && strip.head == 0)
            cpu->layer_offsets[strip.attention->cache_layer] = strip.offset;
    }
    cpu->base.page_bytes[INFER__PAGE_FULL] = strip.offset;
    cpu->base.max_slab_bytes = INFER__MAX(cpu->base.page_bytes[INFER__PAGE_FULL], (uint64_t)1 << 30);
    cpu->scratch_floats = INFER__ROUND_UP(scratch, INFER__ALIGNMENT);

    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        const uint32_t rows = slot == INFER__SLOT_RESULT ? options->max_outputs : options->max_rows;
        cpu->slots[slot] = infer__allocate_rows(cpu->heap, rows, plan->widths[slot], err);
        if (!cpu->slots[slot]) return 0;
    }
    cpu->normed = infer__allocate_rows(cpu->heap, options->max_rows, normed_width, err);
    if (!cpu->normed) return 0;
    cpu->scratch = infer__allocate_rows(cpu->heap, cpu->pool->thread_count, cpu->scratch_floats, err);
    if (!cpu->scratch) return 0;
    cpu->spans = INFER__NEW(cpu->heap, infer__cpu_span, options->max_rows, "batch", err);
    return cpu->spans != NULL;
}

static infer__runner *infer__cpu_runner_new(infer__backend *base, infer__heap *heap,
                                            const infer__runner_options *options, infer_error *err) {
    const infer__cpu_backend *backend = (const infer__cpu_backend *)base;
    infer__cpu_runner *cpu = INFER__NEW(heap, infer__cpu_runner, 1, "runner", err);
    if (!cpu) return NULL;
    cpu->base.add_slab = infer__cpu_add_slab;
    cpu->base.copy_page = infer__cpu_copy_page;
    cpu->base.cell_types[INFER__KEYS] = infer__cell_type(options->key_type, backend->kernels->cell_type);
    cpu->base.cell_types[INFER__VALUES] = infer__cell_type(options->value_type, backend->kernels->cell_type);
    cpu->base.read_page = infer__cpu_read_page;
    cpu->base.write_page = infer__cpu_write_page;
    cpu->base.read_logits = infer__cpu_read_logits;
    cpu->base.run = infer__cpu_run;
    cpu->base.read_slot = infer__cpu_read_slot;
    cpu->base.write_slot = infer__cpu_write_slot;
    cpu->base.destroy = infer__cpu_runner_free;
    cpu->heap = heap;
    cpu->plan = backend->plan;
    cpu->kernels = backend->kernels;
    cpu->pool = infer__pool_new(heap, backend->threads, err);
    if (cpu->pool && infer__cpu_runner_allocate(cpu, options, err)) return &cpu->base;
    infer__cpu_runner_free(&cpu->base);
    return NULL;
}

static void infer__cpu_describe(const infer__cpu_kernels *kernels, uint32_t threads, infer_device_info *device) {
    INFER__ZERO(*device);
    snprintf(device->id, sizeof device->id, "%s", kernels->id);
    snprintf(device->name, sizeof device->name, "%s, %u thread%s", kernels->name, threads, threads == 1 ? "" : "s");
    device->kind = INFER_DEVICE_CPU;
}

static void infer__cpu_backend_free(infer__backend *backend) {
    infer__release(((infer__cpu_backend *)backend)->heap, backend);
}

static infer__backend *infer__cpu_backend_new(infer__heap *heap, const infer__plan *plan,
                                              const infer__cpu_kernels *kernels, uint32_t threads, infer_error *err) {
    infer__cpu_backend *backend = INFER__NEW(heap, infer__cpu_backend, 1, "back end", err);
    if (!backend) return NULL;
    infer__cpu_describe(kernels, threads, &backend->base.device);
    backend->base.best_rows = 128; /* enough to repay unpacking, and few enough to stay in the processor's caches */
    backend->base.new_runner = infer__cpu_runner_new;
    backend->base.destroy = infer__cpu_backend_free;
    backend->heap = heap;
    backend->plan = plan;
    backend->kernels = kernels;
    backend->threads = threads;
    return &backend->base;
}
