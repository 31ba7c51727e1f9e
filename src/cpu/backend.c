/* The "cpu" and "reference" back ends. They read the file's blocks where they lie, so loading copies nothing. */

typedef struct infer__cpu_backend {
    infer__backend base;
    infer__heap *heap;
    const infer__plan *plan;
    const infer__simd *simd; /* NULL for the reference */
    uint32_t threads;
    infer_workers workers;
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

static void infer__cpu_free_slab(infer__runner *runner, infer__page first_page) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    void **link = &cpu->slabs;
    while ((uintptr_t)*link + INFER__ALIGNMENT != first_page) link = (void **)*link;
    void *slab = *link;
    *link = *(void **)slab;
    infer__release(cpu->heap, slab);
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
        infer__cpu_phase(cpu, infer__cpu_embed_task, cpu->row_count);
        break;
    case INFER__STEP_PRODUCT:
        infer__cpu_product(cpu);
        break;
    case INFER__STEP_NORM:
        infer__cpu_phase(cpu, infer__cpu_norm_task, cpu->row_count);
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
        infer__cpu_phase(cpu, infer__cpu_mean_task, cpu->batch->output_count);
        break;
    }
}

static void infer__cpu_take_batch(infer__cpu_runner *cpu, const infer__batch *batch) {
    cpu->batch = batch;
    memset(cpu->sequences, 0, batch->sequence_count * sizeof *cpu->sequences);
    for (uint32_t i = 0; i < batch->row_count; i++) {
        infer__cpu_span *sequence = &cpu->sequences[batch->rows[batch->order[i]].sequence];
        if (!sequence->count++) sequence->first = i;
    }
}

static int infer__cpu_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    if (!INFER__RESERVE(cpu->heap, cpu->sequences, cpu->sequence_capacity, batch->sequence_count, "batch", err))
        return 0;
    infer__pace *pace = batch->pace;
    const infer__cpu_place first = {batch->first_step, 0, 0};
    if (!infer__is_paused(batch)) cpu->next = first;
    if (pace) pace->is_paused = 0;
    infer__cpu_take_batch(cpu, batch);
    while (cpu->next.step < batch->end_step) {
        const double start = batch->step_seconds ? infer__seconds() : 0;
        cpu->phase = 0;
        infer__cpu_run_step(cpu, &cpu->plan->steps[cpu->next.step]);
        if (batch->step_seconds) batch->step_seconds[cpu->next.step] += infer__seconds() - start;
        if (infer__is_paused(batch)) return 1;
        cpu->next.step++;
        cpu->next.phase = 0;
        if (pace && (pace->is_paused = infer__seconds() > pace->deadline) != 0) return 1;
    }
    if (batch->end_step == cpu->plan->step_count) infer__cpu_fill_outputs(cpu, outputs);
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
    void *const blocks[] = {cpu->prepared, cpu->hidden,     cpu->scratch,    cpu->layer_offsets, cpu->sequences,
                            cpu->spans,    cpu->by_row,     cpu->by_expert,  cpu->experts,       cpu->parts,
                            cpu->rounded,  cpu->candidates, cpu->expert_rows};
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

/* The most that any step needs: `scratch` for each thread, `parts` in all, and the rest for each row. */
typedef struct infer__cpu_needs {
    size_t prepared, rounded, hidden, choices, scratch, parts;
} infer__cpu_needs;

static void infer__cpu_need(size_t *most, size_t count) {
    *most = INFER__MAX(*most, count);
}

static infer__cpu_needs infer__cpu_plan_needs(const infer__plan *plan, const infer__simd *simd, size_t rows) {
    infer__cpu_needs most = {0, 0, 0, 0, INFER__DIVIDE_UP(plan->widths[INFER__SLOT_RESULT], INFER__LOGIT_BLOCK), 0};
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const infer__attention *attention = &step->attention;
        const infer__experts *experts = &step->experts;
        if (step->kind == INFER__STEP_PRODUCT || step->kind == INFER__STEP_EXPERTS) {
            infer__cpu_need(&most.prepared, step->norm.kind ? plan->widths[step->input] : 0);
            infer__cpu_need(&most.rounded, infer__cpu_step_spans(simd, step) * infer__step_inputs(step));
            infer__cpu_need(&most.scratch, infer__cpu_room_floats(simd, step->segments) + 2 * infer__sum_floats(rows));
        } else if (step->kind == INFER__STEP_ATTENTION) {
            infer__attender attender;
            const size_t queries = (size_t)infer__span_rows(attention) * (attention->heads / attention->kv_heads);
            infer__cpu_need(&most.prepared, (size_t)attention->heads * attention->head_size);
            infer__cpu_need(&most.parts, (size_t)INFER__CPU_PARTS * attention->heads * (2 + attention->head_size));
            infer__cpu_need(&most.scratch,
                            infer__attender_init(&attender, attention->head_size, attention->head_size, queries, NULL));
        } else {
            infer__cpu_need(&most.scratch, plan->widths[step->output]);
        }
        if (step->kind != INFER__STEP_EXPERTS) continue;
        infer__cpu_need(&most.choices, experts->used);
        infer__cpu_need(&most.hidden, (size_t)experts->used * infer__segment_inputs(&experts->down));
        infer__cpu_need(&most.rounded, experts->used * infer__cpu_segment_spans(simd, &experts->down));
        infer__cpu_need(&most.scratch, infer__cpu_room_floats(simd, &experts->down) + 2 * infer__sum_floats(rows));
        infer__cpu_need(&most.scratch, 3 * (size_t)experts->count);
    }
    return most;
}

static int infer__cpu_runner_allocate(infer__cpu_runner *cpu, const infer__runner_options *options, infer_error *err) {
    const infer__plan *plan = cpu->plan;
    const infer__cpu_needs needs = infer__cpu_plan_needs(plan, cpu->simd, options->max_rows);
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
    cpu->scratch_floats = INFER__ROUND_UP(INFER__GRID_FLOATS + needs.scratch, INFER__ALIGNMENT);
    cpu->scratch = INFER__NEW(heap, float, cpu->pool->thread_count * cpu->scratch_floats, "activations", err);
    cpu->parts = infer__allocate_rows(heap, 1, needs.parts, err);
    cpu->rounded =
        (infer__input_span *)infer__allocate_raw(heap, rows, needs.rounded * sizeof *cpu->rounded, "activations", err);
    cpu->candidates = (infer__candidate *)infer__allocate_raw(
        heap, options->max_outputs, INFER__CPU_CANDIDATES * sizeof *cpu->candidates, "candidates", err);
    cpu->expert_rows = INFER__NEW(heap, uint32_t, choices, "batch", err);
    cpu->prepared = infer__allocate_rows(heap, rows, needs.prepared, err);
    cpu->hidden = infer__allocate_rows(heap, rows, needs.hidden, err);
    cpu->sequences = INFER__NEW(heap, infer__cpu_span, rows, "batch", err);
    cpu->spans = INFER__NEW(heap, infer__cpu_span, rows, "batch", err);
    cpu->by_row = INFER__NEW(heap, infer__cpu_choice, choices, "batch", err);
    cpu->by_expert = INFER__NEW(heap, infer__cpu_choice, choices, "batch", err);
    cpu->experts = INFER__NEW(heap, infer__cpu_span, choices, "batch", err);
    cpu->sequence_capacity = rows;
    return cpu->scratch && cpu->parts && cpu->rounded && cpu->candidates && cpu->expert_rows && cpu->prepared &&
           cpu->hidden && cpu->sequences && cpu->spans && cpu->by_row && cpu->by_expert && cpu->experts &&
           infer__cpu_lay_out_pages(cpu, err);
}

static infer__runner *infer__cpu_runner_new(infer__backend *base, infer__heap *heap,
                                            const infer__runner_options *options, infer_error *err) {
    const infer__cpu_backend *backend = (const infer__cpu_backend *)base;
    infer__cpu_runner *cpu = INFER__NEW(heap, infer__cpu_runner, 1, "runner", err);
    const infer_type unquantised = backend->simd ? INFER_TYPE_F16 : INFER_TYPE_F32;
    if (!cpu) return NULL;
    cpu->base.add_slab = infer__cpu_add_slab;
    cpu->base.free_slab = infer__cpu_free_slab;
    cpu->base.copy_page = infer__cpu_copy_page;
    cpu->base.cell_types[INFER__KEYS] = infer__cell_type(options->key_type, unquantised);
    cpu->base.cell_types[INFER__VALUES] = infer__cell_type(options->value_type, unquantised);
    cpu->base.read_page = infer__cpu_read_page;
    cpu->base.write_page = infer__cpu_write_page;
    cpu->base.read_logits = infer__cpu_read_logits;
    cpu->base.run = infer__cpu_run;
    cpu->base.read_slot = infer__cpu_read_slot;
    cpu->base.write_slot = infer__cpu_write_slot;
    cpu->base.destroy = infer__cpu_runner_free;
    cpu->heap = heap;
    cpu->plan = backend->plan;
    cpu->simd = backend->simd;
    cpu->math = cpu->simd ? cpu->simd->arithmetic : &infer__reference_arithmetic;
    cpu->pool = infer__pool_new_for(heap, backend->threads, &backend->workers, err);
    if (cpu->pool && infer__cpu_runner_allocate(cpu, options, err)) return &cpu->base;
    infer__cpu_runner_free(&cpu->base);
    return NULL;
}

/* "reference", "cpu", or a level that this processor has. */
static int infer__is_cpu_device(const char *id) {
    return !strcmp(id, "reference") || infer__simd_named(id);
}

static void infer__cpu_describe(const char *id, uint32_t threads, infer_device_info *device) {
    const infer__simd *simd = infer__simd_named(id);
    INFER__ZERO(*device);
    snprintf(device->id, sizeof device->id, "%.15s", id);
    snprintf(device->name, sizeof device->name, "%s, %u thread%s", simd ? simd->name : "Scalar reference", threads,
             threads == 1 ? "" : "s");
    device->kind = INFER_DEVICE_CPU;
}

static void infer__cpu_backend_free(infer__backend *backend) {
    infer__release(((infer__cpu_backend *)backend)->heap, backend);
}

static infer__backend *infer__cpu_derive(infer__backend *parent, infer__heap *heap, const infer__plan *plan,
                                         infer_error *err) {
    infer__cpu_backend *backend = INFER__NEW(heap, infer__cpu_backend, 1, "back end", err);
    if (!backend) return NULL;
    *backend = *(const infer__cpu_backend *)parent;
    backend->heap = heap;
    backend->plan = plan;
    return &backend->base;
}

/* Enough rows for each matrix to repay unpacking it, and few enough for them to stay in the processor's caches. */
static uint32_t infer__cpu_best_rows(const infer__plan *plan) {
    for (uint32_t i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].kind == INFER__STEP_EXPERTS) return 512;
    }
    return 128;
}

/* `id` has passed infer__is_cpu_device. `workers` may be NULL. */
static infer__backend *infer__cpu_backend_for(infer__heap *heap, const infer__plan *plan, const char *id,
                                              uint32_t threads, const infer_workers *workers, infer_error *err) {
    infer__cpu_backend *backend = INFER__NEW(heap, infer__cpu_backend, 1, "back end", err);
    if (!backend) return NULL;
    infer__cpu_describe(id, threads, &backend->base.device);
    if (workers) backend->workers = *workers;
    backend->base.best_rows = infer__cpu_best_rows(plan);
    backend->base.new_runner = infer__cpu_runner_new;
    backend->base.derive = infer__cpu_derive;
    backend->base.destroy = infer__cpu_backend_free;
    backend->heap = heap;
    backend->plan = plan;
    backend->simd = infer__simd_named(id);
    backend->threads = threads;
    return &backend->base;
}
