/* Where a context's time goes. The runner times each step; this counts the bytes and operations that the step stood
 * for, whatever the kernel really did. */

typedef struct infer__profile {
    double *seconds;             /* for each step of the plan; NULL when not profiling */
    infer_profile_entry *totals; /* the same, without the seconds */
} infer__profile;

static int infer__profile_init(infer__profile *profile, infer__heap *heap, const infer__plan *plan, infer_error *err) {
    profile->seconds = INFER__NEW(heap, double, plan->step_count, "profile", err);
    if (profile->seconds) profile->totals = INFER__NEW(heap, infer_profile_entry, plan->step_count, "profile", err);
    return profile->totals != NULL;
}

static void infer__profile_count(infer__profile *profile, const infer__plan *plan, const infer__batch *batch,
                                 uint64_t page_bytes) {
    double keys_met = 0, keys_held = 0; /* by all the queries, and by all the sequences */
    for (uint32_t i = 0; i < batch->row_count; i++) {
        const infer__row row = batch->rows[batch->order[i]];
        keys_met += row.position + 1;
        if (i + 1 == batch->row_count || batch->rows[batch->order[i + 1]].sequence != row.sequence) {
            keys_held += row.position + 1;
        }
    }
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const double rows = step->outputs_only ? batch->output_count : batch->row_count;
        infer_profile_entry *total = &profile->totals[i];
        if (rows == 0) continue;
        total->calls++;
        if (step->kind == INFER__STEP_ATTENTION) {
            total->bytes += keys_held * (double)page_bytes / INFER__PAGE_TOKENS / plan->layer_count;
            total->operations += 4 * keys_met * step->attention.heads * step->attention.head_size;
        }
        for (uint32_t k = 0; k < step->segment_count; k++) {
            const infer_tensor *weights = step->segments[k].weights;
            const double inputs = (double)weights->dimensions[0], outputs = (double)weights->dimensions[1];
            total->bytes += (double)weights->size * (step->kind == INFER__STEP_EMBED ? rows / outputs : 1);
            if (step->kind == INFER__STEP_PRODUCT) total->operations += 2 * rows * inputs * outputs;
        }
    }
}

/* Adds up the steps by name, and clears them. */
static size_t infer__profile_take(infer__profile *profile, const infer__plan *plan, infer_profile_entry *entries,
                                  size_t capacity) {
    size_t count = 0;
    for (uint32_t i = 0; profile->totals && i < plan->step_count; i++) {
        size_t at = 0;
        while (at < count && strcmp(entries[at].name, plan->steps[i].name) != 0) at++;
        if (at == count && count < capacity) {
            INFER__ZERO(entries[count]);
            entries[count++].name = plan->steps[i].name;
        }
        if (at < count) {
            entries[at].calls += profile->totals[i].calls;
            entries[at].bytes += profile->totals[i].bytes;
            entries[at].operations += profile->totals[i].operations;
            entries[at].seconds += profile->seconds[i];
        }
        INFER__ZERO(profile->totals[i]);
        profile->seconds[i] = 0;
    }
    return count;
}
