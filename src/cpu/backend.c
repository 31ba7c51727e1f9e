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
    memcpy(infer__cpu_page(to), infer__cpu_page(from), (size_t)runner->page_bytes[kind]);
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

static void infer__cpu_run_step(infer__cpu_runner *cpu, const infer__step *step) {
    cpu->step = step;
    cpu->row_count = step->outputs_only ? cpu->batch->output_count : cpu->batch->row_count;
    if (!cpu->row_count) return;
    switch (step->kind) {
    case INFER__STEP_EMBED:
        infer__pool_run(cpu->pool, infer__cpu_embed_task, cpu, cpu->row_count);
        break;
    case INFER__STEP_PRODUCT:
        infer__cpu_product(cpu);
        break;
    case INFER__STEP_NORM:
        infer__pool_run(cpu->pool, infer__cpu_norm_task, cpu, cpu->row_count);
        break;
    case INFER__STEP_ATTENTION:
        infer__cpu_attention(cpu);
        break;
    case INFER__STEP_EXPERTS:
        infer__cpu_experts(cpu);
        break;
    case INFER__STEP_CONVOLVE:
        infer__cpu_convolve(cpu);
        break;
    case INFER__STEP_SCAN:
        infer__cpu_scan(cpu);
        break;
    case INFER__STEP_MEAN:
        infer__pool_run(cpu->pool, infer__cpu_mean_task, cpu, cpu->batch->output_count);
        break;
    }
}

static void infer__cpu_take_batch(infer__cpu_runner *cpu, const infer__batch *batch) {
    cpu->batch = batch;
    cpu->span_count = 0;
    memset(cpu->sequences, 0, batch->sequence_count * sizeof *cpu->sequences);
    for (uint32_t i = 0; i < batch->row_count; i++) {
        infer__cpu_span *sequence = &cpu->sequences[batch->rows[batch->order[i]].sequence];
        const infer__cpu_span empty = {i, 0};
        if (!sequence->count) *sequence = empty;
        if (sequence->count++ % INFER__CPU_SPAN == 0) cpu->spans[cpu->span_count++] = empty;
        cpu->spans[cpu->span_count - 1].count++;
    }
}

static int infer__cpu_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    if (!INFER__RESERVE(cpu->heap, cpu->sequences, cpu->sequence_capacity, batch->sequence_count, "batch", err))
        return 0;
    infer__cpu_take_batch(cpu, batch);
    for (uint32_t i = batch->first_step; i < batch->end_step; i++) {
        const double start = batch->step_seconds ? infer__seconds() : 0;
        infer__cpu_run_step(cpu, &cpu->plan->steps[i]);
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
    void *const blocks[] = {cpu->prepared, cpu->hidden, cpu->scratch,   cpu->layer_offsets, cpu->sequences,
                            cpu->spans,    cpu->by_row, cpu->by_expert, cpu->experts};
    for (size_t i = 0; i < INFER__COUNT(blocks); i++) infer__release(cpu->heap, blocks[i]);
    infer__release(cpu->heap, cpu);
}

static float *infer__allocate_rows(infer__heap *heap, size_t rows, size_t width, infer_error *err) {
    return (float *)infer__allocate_raw(heap, rows, width * sizeof(float), "activations", err);
}

static int infer__cpu_lay_out_pages(infer__cpu_runner *cpu, infer_error *err) {
    infer__runner *base = &cpu->base;
    cpu->layer_offsets = INFER__NEW(cpu->heap, size_t, cpu->plan->cache_layer_count, "cache layout", err);
    if (!cpu->layer_offsets) return 0;
    base->max_slab_bytes = (uint64_t)1 << 30;
    for (int i = 0; i < INFER__PAGE_KINDS; i++) {
        const infer__page_kind kind = (infer__page_kind)i;
        for (infer__strip strip = infer__strips(cpu->plan, kind, base->cell_types); infer__next_strip(&strip);) {
            if (strip.side != INFER__KEYS || strip.head) continue;
            cpu->layer_offsets[strip.attention->cache_layer] = strip.offset;
        }
        base->page_bytes[kind] = infer__portable_page_bytes(cpu->plan, kind, base->cell_types);
        base->max_slab_bytes = INFER__MAX(base->max_slab_bytes, base->page_bytes[kind]);
    }
    return 1;
}

/* The most that any step needs: for each row, and `scratch` for each thread. */
typedef struct infer__cpu_needs {
    size_t prepared, hidden, choices, scratch;
} infer__cpu_needs;

static infer__cpu_needs infer__cpu_plan_needs(const infer__plan *plan) {
    infer__cpu_needs most = {0, 0, 0, 0};
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const size_t width = plan->widths[step->input];
        infer__cpu_needs needs = {0, 0, 0, width};
        if (step->kind == INFER__STEP_PRODUCT || step->kind == INFER__STEP_EXPERTS) {
            const size_t hidden = step->kind == INFER__STEP_EXPERTS ? infer__segment_outputs(step->segments) : 0;
            needs.prepared = step->norm.kind ? width : 0;
            needs.choices = step->experts.used;
            needs.hidden = needs.choices * hidden;
            needs.scratch = INFER__MAX(2 * (size_t)infer__segment_inputs(step->segments), hidden) * INFER__CPU_TILE;
            needs.scratch = INFER__MAX(needs.scratch, 3 * (size_t)step->experts.count);
        } else if (step->kind == INFER__STEP_ATTENTION) {
            needs.prepared = (size_t)step->attention.heads * step->attention.head_size;
            needs.scratch = infer__attention_scratch(&step->attention);
        } else if (step->kind == INFER__STEP_EMBED) {
            needs.scratch = plan->widths[step->output];
        }
        most.prepared = INFER__MAX(most.prepared, needs.prepared);
        most.hidden = INFER__MAX(most.hidden, needs.hidden);
        most.choices = INFER__MAX(most.choices, needs.choices);
        most.scratch = INFER__MAX(most.scratch, needs.scratch);
    }
    return most;
}

static int infer__cpu_runner_allocate(infer__cpu_runner *cpu, const infer__runner_options *options, infer_error *err) {
    const infer__plan *plan = cpu->plan;
    const infer__cpu_needs needs = infer__cpu_plan_needs(plan);
    const size_t rows = options->max_rows, choices = rows * needs.choices;
    infer__heap *heap = cpu->heap;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        const size_t width = plan->widths[slot];
        /* Zeroed, since no step writes the columns between segments. */
        cpu->slots[slot] = slot == INFER__SLOT_RESULT
                               ? infer__allocate_rows(heap, options->max_outputs, width, err)
                               : (float *)infer__allocate(heap, rows, width * sizeof(float), "activations", err);
        if (!cpu->slots[slot]) return 0;
    }
    cpu->scratch_floats = INFER__ROUND_UP(needs.scratch, INFER__ALIGNMENT);
    cpu->scratch = infer__allocate_rows(heap, cpu->pool->thread_count, cpu->scratch_floats, err);
    cpu->prepared = infer__allocate_rows(heap, rows, needs.prepared, err);
    cpu->hidden = infer__allocate_rows(heap, rows, needs.hidden, err);
    cpu->sequences = INFER__NEW(heap, infer__cpu_span, rows, "batch", err);
    cpu->spans = INFER__NEW(heap, infer__cpu_span, rows, "batch", err);
    cpu->by_row = INFER__NEW(heap, infer__cpu_choice, choices, "batch", err);
    cpu->by_expert = INFER__NEW(heap, infer__cpu_choice, choices, "batch", err);
    cpu->experts = INFER__NEW(heap, infer__cpu_span, choices, "batch", err);
    cpu->sequence_capacity = rows;
    return cpu->scratch && cpu->prepared && cpu->hidden && cpu->sequences && cpu->spans && cpu->by_row &&
           cpu->by_expert && cpu->experts && infer__cpu_lay_out_pages(cpu, err);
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
