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
    infer__page_kind kind;
} infer__shadow_slab;

typedef struct infer__checker {
    infer__runner base;
    infer__heap *heap;
    const infer__plan *plan;
    infer__runner *device, *shadow;
    infer__shadow_slab *slabs;
    infer__tables shadowed; /* the batch's, with the shadow's pages */
    float *values;          /* the device's, then the shadow's */
    size_t slab_count, slab_capacity, value_capacity;
} infer__checker;

static infer__page infer__shadow_page(const infer__checker *checker, infer__page page) {
    const infer__shadow_slab *slab = checker->slabs;
    while (page - slab->device >= slab->device_bytes) slab++;
    return slab->shadow +
           (page - slab->device) / checker->device->page_bytes[slab->kind] * checker->shadow->page_bytes[slab->kind];
}

static int infer__checker_reserve_values(infer__checker *checker, size_t count, infer_error *err) {
    return INFER__RESERVE(checker->heap, checker->values, checker->value_capacity, count, "checks", err);
}

static int infer__checker_add_slab(infer__runner *runner, infer__page_kind kind, uint64_t bytes,
                                   infer__page *first_page, infer_error *err) {
    infer__checker *checker = (infer__checker *)runner;
    infer__shadow_slab slab = {0, 0, bytes, kind};
    const uint64_t shadow_bytes = bytes / runner->page_bytes[kind] * checker->shadow->page_bytes[kind];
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

static void infer__checker_free_slab(infer__runner *runner, infer__page first_page) {
    infer__checker *checker = (infer__checker *)runner;
    infer__shadow_slab *slab = checker->slabs;
    while (slab->device != first_page) slab++;
    checker->device->free_slab(checker->device, slab->device);
    checker->shadow->free_slab(checker->shadow, slab->shadow);
    *slab = checker->slabs[--checker->slab_count];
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
    infer__checker *checker = (infer__checker *)runner;
    infer__runner *shadow = checker->shadow;
    const size_t bytes = infer__portable_page_bytes(checker->plan, kind, shadow->cell_types);
    if (!infer__checker_reserve_values(checker, bytes / sizeof(float) + 1, err)) return 0;
    infer__strip from = infer__strips(checker->plan, kind, runner->cell_types);
    infer__strip to = infer__strips(checker->plan, kind, shadow->cell_types);
    while (infer__next_strip(&from) && infer__next_strip(&to)) {
        infer__convert_cells(to.type, (char *)checker->values + to.offset, from.type,
                             (const char *)portable + from.offset, INFER__PAGE_TOKENS, to.attention->head_size);
    }
    const void *converted = kind == INFER__PAGE_STATE ? portable : checker->values;
    return shadow->write_page(shadow, kind, infer__shadow_page(checker, page), converted, err) &&
           checker->device->write_page(checker->device, kind, page, portable, err);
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

static int infer__checker_write_slot(infer__runner *runner, infer__slot slot, uint32_t row_count, const float *values,
                                     infer_error *err) {
    const infer__checker *checker = (const infer__checker *)runner;
    return checker->device->write_slot(checker->device, slot, row_count, values, err) &&
           checker->shadow->write_slot(checker->shadow, slot, row_count, values, err);
}

static infer__page infer__to_shadow_page(const void *checker, int kind, infer__page page) {
    (void)kind;
    return infer__shadow_page((const infer__checker *)checker, page);
}

typedef struct infer__columns {
    size_t first, count;
} infer__columns;

/* The runs of its output's columns that a step writes. Unused runs are left empty. */
static void infer__find_written_columns(const infer__plan *plan, const infer__step *step, infer__columns *runs) {
    const infer__segment *segments = step->segments;
    memset(runs, 0, INFER__MAX_SEGMENTS * sizeof *runs);
    switch (step->kind) {
    case INFER__STEP_EMBED:
        runs->count = infer__segment_inputs(segments);
        break;
    case INFER__STEP_PRODUCT:
        for (uint32_t i = 0; i < (step->is_gated ? 1 : step->segment_count); i++) {
            runs[i].first = segments[i].output_at;
            runs[i].count = infer__segment_outputs(&segments[i]);
        }
        if (step->input_stride) runs->count *= (size_t)segments->weights->dimensions[2];
        break;
    case INFER__STEP_ATTENTION:
        runs->count = (size_t)step->attention.heads * infer__attended_size(&step->attention);
        break;
    case INFER__STEP_EXPERTS:
        runs->count = infer__segment_outputs(&step->experts.down);
        break;
    case INFER__STEP_CONVOLVE:
        runs->count = step->convolution.channels;
        break;
    case INFER__STEP_SCAN:
        runs->count = (size_t)step->scan.heads * step->scan.value_size;
        break;
    default:
        runs->count = INFER__MIN(plan->widths[step->input], plan->widths[step->output]);
    }
}

/* Compares INFER__MAX_SEGMENTS runs of values, and then makes the expected ones those found. */
static int infer__compare_values(const infer__step *step, const char *place, uint32_t index, const float *found,
                                 float *expected, const infer__columns *runs, infer_error *err) {
    const infer__columns *const end = runs + INFER__MAX_SEGMENTS;
    double count = 0, size = 0, squares = 0, worst = 0;
    size_t worst_at = 0;
    for (const infer__columns *run = runs; run < end; count += (double)run++->count) {
        for (size_t i = run->first; i < run->first + run->count; i++) size += (double)expected[i] * expected[i];
    }
    if (count == 0) return 1;
    size = sqrt(size / count) + FLT_MIN;
    for (const infer__columns *run = runs; run < end; run++) {
        for (size_t i = run->first; i < run->first + run->count; i++) {
            const double difference = (double)found[i] - expected[i];
            const double relative =
                infer__is_finite(difference) ? fabs(difference) / (size + fabsf(expected[i])) : DBL_MAX;
            squares += difference * difference;
            if (relative <= worst) continue;
            worst = relative;
            worst_at = i;
        }
    }
    const double overall = sqrt(squares / count) / size;
    if (!(overall <= INFER__ROW_TOLERANCE && worst <= INFER__VALUE_TOLERANCE)) {
        return infer__fail(err, INFER_ERROR_NUMERIC,
                           "step '%s' of layer %u differs from the reference in %s %u by %.3g%% of its RMS (%.3g); "
                           "value %u is %g, not %g",
                           step->name, step->layer, place, index, 100 * overall, size, (unsigned)worst_at,
                           found[worst_at], expected[worst_at]);
    }
    for (; runs < end; runs++) memcpy(expected + runs->first, found + runs->first, runs->count * sizeof *found);
    return 1;
}

static int infer__checker_compare(infer__checker *checker, const infer__batch *batch, const infer__step *step,
                                  infer_error *err) {
    const int has_outputs = step->outputs_only || step->kind == INFER__STEP_MEAN;
    const uint32_t rows = has_outputs ? batch->output_count : batch->row_count;
    const size_t width = checker->plan->widths[step->output];
    if (!rows) return 1;
    if (!infer__checker_reserve_values(checker, 2 * width * rows, err)) return 0;
    float *found = checker->values, *expected = found + width * rows;
    infer__columns runs[INFER__MAX_SEGMENTS];
    infer__find_written_columns(checker->plan, step, runs);
    int ok = checker->device->read_slot(checker->device, step->output, rows, found, err) &&
             checker->shadow->read_slot(checker->shadow, step->output, rows, expected, err);
    for (uint32_t row = 0; ok && row < rows; row++)
        ok = infer__compare_values(step, "row", row, found + row * width, expected + row * width, runs, err);
    return ok && checker->shadow->write_slot(checker->shadow, step->output, rows, expected, err);
}

/* Each step has its own part of a state, so one look after the batch tells which went wrong. */
static int infer__checker_compare_state(infer__checker *checker, const infer__batch *batch, uint32_t sequence,
                                        infer_error *err) {
    const infer__plan *plan = checker->plan;
    infer__runner *device = checker->device, *shadow = checker->shadow;
    const infer__page shadow_page = checker->shadowed.tables[sequence].new_state;
    if (!infer__checker_reserve_values(checker, (size_t)2 * plan->state_floats, err)) return 0;
    float *found = checker->values, *expected = found + plan->state_floats;
    int ok = device->read_page(device, INFER__PAGE_STATE, batch->sequences[sequence].new_state, found, err) &&
             shadow->read_page(shadow, INFER__PAGE_STATE, shadow_page, expected, err);
    for (const infer__step *step = plan->steps + batch->first_step; ok && step < plan->steps + batch->end_step;
         step++) {
        const infer__columns runs[INFER__MAX_SEGMENTS] = {{0, infer__state_floats_of(step)}};
        ok = infer__compare_values(step, "the state of sequence", sequence, found + step->state_at,
                                   expected + step->state_at, runs, err);
    }
    return ok && shadow->write_page(shadow, INFER__PAGE_STATE, shadow_page, expected, err);
}

static int infer__checker_run(infer__runner *runner, const infer__batch *batch, infer__output *outputs,
                              infer_error *err) {
    infer__checker *checker = (infer__checker *)runner;
    if (!infer__translate_tables(&checker->shadowed, checker->heap, batch, &checker->base, infer__to_shadow_page,
                                 checker, err))
        return 0;
    infer__batch one = *batch;
    one.pace = NULL;
    for (uint32_t i = batch->first_step; i < batch->end_step; i++) {
        one.first_step = i;
        one.end_step = i + 1;
        infer__batch shadowed = one;
        shadowed.sequences = checker->shadowed.tables;
        shadowed.step_seconds = NULL;
        if (!checker->shadow->run(checker->shadow, &shadowed, outputs, err) ||
            !checker->device->run(checker->device, &one, outputs, err) ||
            !infer__checker_compare(checker, batch, &checker->plan->steps[i], err)) {
            return 0;
        }
    }
    for (uint32_t i = 0; checker->plan->state_floats && i < batch->sequence_count; i++) {
        if (!infer__checker_compare_state(checker, batch, i, err)) return 0;
    }
    /* Reading the logits ended the outputs' life. The last step only stores, so it can run again, after any that
     * left its addend where it stores. */
    if (checker->plan->steps[one.first_step].addend == INFER__SLOT_RESULT) one.first_step--;
    one.step_seconds = NULL;
    return batch->end_step < checker->plan->step_count || checker->device->run(checker->device, &one, outputs, err);
}

static void infer__checker_free(infer__runner *runner) {
    infer__checker *checker = (infer__checker *)runner;
    checker->device->destroy(checker->device);
    if (checker->shadow) checker->shadow->destroy(checker->shadow);
    infer__release_tables(&checker->shadowed, checker->heap);
    infer__release(checker->heap, checker->slabs);
    infer__release(checker->heap, checker->values);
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
    memcpy(checker->base.page_bytes, device->page_bytes, sizeof device->page_bytes);
    checker->base.max_slab_bytes = device->max_slab_bytes;
    checker->base.add_slab = infer__checker_add_slab;
    checker->base.free_slab = infer__checker_free_slab;
    checker->base.copy_page = infer__checker_copy_page;
    memcpy(checker->base.cell_types, device->cell_types, sizeof device->cell_types);
    checker->base.read_page = infer__checker_read_page;
    checker->base.write_page = infer__checker_write_page;
    checker->base.read_logits = infer__checker_read_logits;
    checker->base.run = infer__checker_run;
    checker->base.read_slot = infer__checker_read_slot;
    checker->base.write_slot = infer__checker_write_slot;
    checker->base.destroy = infer__checker_free;
    checker->heap = heap;
    checker->plan = plan;
    checker->device = device;
    options.key_type = options.value_type = INFER_CACHE_F16;
    infer__backend *reference = infer__cpu_backend_for(heap, plan, "reference", threads, NULL, err);
    if (reference) {
        checker->shadow = reference->new_runner(reference, heap, &options, err);
        reference->destroy(reference); /* a CPU runner keeps nothing of its back end's */
    }
    if (checker->shadow) return &checker->base;
    infer__checker_free(&checker->base);
    return NULL;
}

#endif
