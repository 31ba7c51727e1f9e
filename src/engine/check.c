/* INFER_CHECK_RESULTS: a runner that takes a device through the plan a step at a time, beside the reference, and fails
 * at the first step whose results differ. The reference then goes on from the device's values, so errors do not pile
 * up. */
#ifdef INFER_CHECK_RESULTS

/* Both are relative to the row's root mean square. The first allows for 8-bit activations; the second catches one wrong
 * value in a wide row. */
#define INFER__ROW_TOLERANCE 0.03
#define INFER__VALUE_TOLERANCE 0.25

typedef struct infer__shadow_slab {
    infer__page device, shadow;
    uint64_t device_bytes;
} infer__shadow_slab;

typedef struct infer__checker {
    infer__runner base;
    infer__heap *heap;
    const infer__plan *plan;
    infer__runner *device, *shadow;
    infer__shadow_slab *slabs;
    infer__page_table *tables; /* the batch's, with the shadow's pages */
    infer__page *pages;
    float *values;
    size_t slab_count, slab_capacity, table_capacity, page_capacity, value_capacity;
} infer__checker;

static infer__page infer__shadow_page(const infer__checker *checker, infer__page page) {
    const infer__shadow_slab *slab = checker->slabs;
    while (page - slab->device >= slab->device_bytes) slab++;
    return slab->shadow + (page - slab->device) / checker->device->page_bytes[INFER__PAGE_FULL] *
                              checker->shadow->page_bytes[INFER__PAGE_FULL];
}

static int infer__checker_add_slab(infer__runner *runner, infer__page_kind kind, uint64_t bytes,
                                   infer__page *first_page, infer_error *err) {
    infer__checker *checker = (infer__checker *)runner;
    infer__shadow_slab slab = {0, 0, bytes};
    const uint64_t shadow_bytes =
        bytes / runner->page_bytes[INFER__PAGE_FULL] * checker->shadow->page_bytes[INFER__PAGE_FULL];
    if (!INFER__RESERVE(checker->heap, checker->slabs, checker->slab_capacity, checker->slab_count + 1, "checks",
                        err) ||
        !checker->device->add_slab(checker->device, kind, bytes, &slab.device, err) ||
        !checker->shadow->add_slab(checker->shadow, kind, shadow_bytes, &slab.shadow, err)) {
        return 0;
    }
    checker->slabs[checker->slab_count++] = slab;
    *first_page = slab.device;
    return 1;
}

static int infer__checker_copy_page(infer__runner *runner, infer__page_kind kind, infer__page to, infer__page from,
                                    infer_error *err) {
    const infer__checker *checker = (const infer__checker *)runner;
    return checker->device->copy_page(checker->device, kind, to, from, err) &&
           checker->shadow->copy_page(checker->shadow, kind, infer__shadow_page(checker, to),
                                      infer__shadow_page(checker, from), err);
}

static int infer__checker_read_page(infer__runner *runner, infer__page_kind kind, infer__page page, void *portable,
                                    infer_error *err) {
    infer__runner *device = ((infer__checker *)runner)->device;
    return device->read_page(device, kind, page, portable, err);
}

static int infer__checker_write_page(infer__runner *runner, infer__page_kind kind, infer__page page,
                                     const void *portable, infer_error *err) {
    const infer__checker *checker = (const infer__checker *)runner;
    char *shadow = (char *)(uintptr_t)infer__shadow_page(checker, page); /* NOLINT */
    infer__strip from = infer__strips(checker->plan, INFER__PAGE_FULL, runner->cell_types);
    infer__strip to = infer__strips(checker->plan, INFER__PAGE_FULL, checker->shadow->cell_types);
    while (infer__next_strip(&from) && infer__next_strip(&to)) {
        infer__convert_cells(to.type, shadow + to.offset, from.type, (const char *)portable + from.offset,
                             INFER__PAGE_TOKENS, to.attention->head_size);
    }
    return checker->device->write_page(checker->device, kind, page, portable, err);
}

static const float *infer__checker_read_logits(infer__runner *runner, uint32_t output, infer_error *err) {
    infer__runner *device = ((infer__checker *)runner)->device;
    return device->read_logits(device, output, err);
}

static int infer__checker_read_slot(infer__runner *runner, infer__slot slot, uint32_t row_count, float *values,
                                    infer_error *err) {
    infer__runner *device = ((infer__checker *)runner)->device;
    return device->read_slot(device, slot, row_count, values, err);
}

static int infer__checker_translate(infer__checker *checker, const infer__batch *batch, infer_error *err) {
    size_t pages = 0;
    for (uint32_t i = 0; i < batch->sequence_count; i++) pages += batch->sequences[i].page_count;
    if (!INFER__RESERVE(checker->heap, checker->tables, checker->table_capacity, batch->sequence_count, "checks",
                        err) ||
        !INFER__RESERVE(checker->heap, checker->pages, checker->page_capacity, pages, "checks", err)) {
        return 0;
    }
    infer__page *next = checker->pages;
    for (uint32_t i = 0; i < batch->sequence_count; i++) {
        const infer__page_table *table = &batch->sequences[i];
        checker->tables[i].pages[INFER__PAGE_FULL] = next;
        checker->tables[i].page_count = table->page_count;
        for (uint32_t k = 0; k < table->page_count; k++)
            *next++ = infer__shadow_page(checker, table->pages[INFER__PAGE_FULL][k]);
    }
    return 1;
}

static int infer__compare_row(const infer__step *step, uint32_t row, const float *found, const float *expected,
                              uint32_t width, infer_error *err) {
    const double size = sqrt(infer__reference_dot(expected, expected, width) / width) + FLT_MIN;
    double squares = 0, worst = 0;
    uint32_t worst_at = 0;
    for (uint32_t i = 0; i < width; i++) {
        const double difference = (double)found[i] - expected[i];
        const double relative = isfinite(difference) ? fabs(difference) / (size + fabsf(expected[i])) : DBL_MAX;
        squares += difference * difference;
        if (relative <= worst) continue;
        worst = relative;
        worst_at = i;
    }
    const double overall = sqrt(squares / width) / size;
    if (overall <= INFER__ROW_TOLERANCE && worst <= INFER__VALUE_TOLERANCE) return 1;
    return infer__fail(err, INFER_ERROR_NUMERIC,
                       "step '%s' of layer %u differs from the reference in row %u by %.3g%% of its RMS (%.3g); "
                       "value %u is %g, not %g",
                       step->name, step->layer, row, 100 * overall, size, worst_at, found[worst_at],
                       expected[worst_at]);
}

static int infer__checker_compare(infer__checker *checker, const infer__batch *batch, const infer__step *step,
                                  infer_error *err) {
    const uint32_t rows = step->outputs_only ? batch->output_count : batch->row_count;
    const uint32_t width = checker->plan->widths[step->output];
    if (!rows) return 1;
    if (!INFER__RESERVE(checker->heap, checker->values, checker->value_capacity, (size_t)rows * width, "checks", err) ||
        !checker->device->read_slot(checker->device, step->output, rows, checker->values, err)) {
        return 0;
    }
    for (uint32_t row = 0; row < rows; row++) {
        const float *found = checker->values + (size_t)row * width;
        float *expected = infer__cpu_row((const infer__cpu_runner *)checker->shadow, step->output, row);
        if (!infer__compare_row(step, row, found, expected, width, err)) return 0;
        memcpy(expected, found, width * sizeof *found);
    }
    return 1;
}

static int infer__checker_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs,
                              infer_error *err) {
    infer__checker *checker = (infer__checker *)runner;
    if (!infer__checker_translate(checker, batch, err)) return 0;
    infer__batch one = *batch;
    for (uint32_t i = batch->first_step; i < batch->end_step; i++) {
        one.first_step = i;
        one.end_step = i + 1;
        infer__batch shadowed = one;
        shadowed.sequences = checker->tables;
        shadowed.step_seconds = NULL;
        if (!checker->shadow->run(checker->shadow, &shadowed, outputs, err) ||
            !checker->device->run(checker->device, &one, outputs, err) ||
            !infer__checker_compare(checker, batch, &checker->plan->steps[i], err)) {
            return 0;
        }
    }
    /* Reading the logits ended the outputs' life. The last step only stores, so it can run again. */
    one.step_seconds = NULL;
    return batch->end_step < checker->plan->step_count || checker->device->run(checker->device, &one, outputs, err);
}

static void infer__checker_free(infer__runner *runner) {
    infer__checker *checker = (infer__checker *)runner;
    checker->device->destroy(checker->device);
    if (checker->shadow) checker->shadow->destroy(checker->shadow);
    void *const blocks[] = {checker->slabs, checker->tables, checker->pages, checker->values};
    for (size_t i = 0; i < INFER__COUNT(blocks); i++) infer__release(checker->heap, blocks[i]);
    infer__release(checker->heap, checker);
}

/* Takes over `device`, even on failure. */
static infer__runner *infer__checker_new(infer__heap *heap, const infer__plan *plan, infer__runner *device,
                                         infer__runner_options options, uint32_t threads, infer_error *err) {
    infer__checker *checker = INFER__NEW(heap, infer__checker, 1, "checks", err);
    if (!checker) {
        device->destroy(device);
        return NULL;
    }
    checker->base.page_bytes[INFER__PAGE_FULL] = device->page_bytes[INFER__PAGE_FULL];
    checker->base.max_slab_bytes = device->max_slab_bytes;
    checker->base.add_slab = infer__checker_add_slab;
    checker->base.copy_page = infer__checker_copy_page;
    memcpy(checker->base.cell_types, device->cell_types, sizeof device->cell_types);
    checker->base.read_page = infer__checker_read_page;
    checker->base.write_page = infer__checker_write_page;
    checker->base.read_logits = infer__checker_read_logits;
    checker->base.run = infer__checker_run;
    checker->base.read_slot = infer__checker_read_slot;
    checker->base.destroy = infer__checker_free;
    checker->heap = heap;
    checker->plan = plan;
    checker->device = device;
    options.key_type = options.value_type = INFER_CACHE_F16;
    infer__backend *reference = infer__cpu_backend_new(heap, plan, &infer__reference_kernels, threads, err);
    if (reference) {
        checker->shadow = reference->new_runner(reference, heap, &options, err);
        reference->destroy(reference); /* a CPU runner keeps nothing of its back end's */
    }
    if (checker->shadow) return &checker->base;
    infer__checker_free(&checker->base);
    return NULL;
}

#endif
