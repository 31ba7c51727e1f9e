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

static void infer__profile_attention(infer_profile_entry *total, const infer__attention *attention,
                                     const infer__batch *batch, const infer_type types[2], int is_bidirectional) {
    const double window = attention->window ? attention->window : UINT32_MAX;
    double keys_met = 0, keys_held = 0; /* by all the queries, and by all the sequences */
    for (uint32_t i = 0, first = 0; i < batch->row_count; i++) {
        const infer__row row = batch->rows[batch->order[i]];
        if (!is_bidirectional) keys_met += fmin(row.position + 1, window);
        if (i + 1 < batch->row_count && batch->rows[batch->order[i + 1]].sequence == row.sequence) continue;
        const double rows = i + 1 - first;
        keys_held += fmin(row.position + 1, window + rows - 1);
        if (is_bidirectional) keys_met += rows * rows;
        first = i + 1;
    }
    size_t cell_bytes = infer__cell_bytes(types[INFER__KEYS], attention->head_size);
    if (!attention->latent_size) cell_bytes += infer__cell_bytes(types[INFER__VALUES], attention->head_size);
    total->bytes += keys_held * attention->kv_heads * (double)cell_bytes;
    total->operations += 2 * keys_met * attention->heads * (attention->head_size + infer__attended_size(attention));
}

/* `read` of the segment's matrices are read, and matrices are applied to a row `applied` times. */
static void infer__profile_matrices(infer_profile_entry *total, const infer__segment *segment, double read,
                                    double applied) {
    const double inputs = infer__segment_inputs(segment), outputs = infer__segment_outputs(segment);
    total->bytes += read * outputs * (double)infer_row_size(segment->weights->type, infer__segment_inputs(segment));
    total->operations += 2 * applied * inputs * outputs;
}

static void infer__profile_weights(infer_profile_entry *total, const infer__step *step, double rows) {
    double read = step->input_stride ? (double)step->segments[0].weights->dimensions[2] : 1, applied = rows * read;
    if (step->kind == INFER__STEP_EXPERTS) {
        /* The choices stay on the device, so this is how many experts would be met if they chose at random. */
        const double count = step->experts.count, used = step->experts.used;
        read = count * (1 - pow(1 - used / count, rows));
        applied = rows * used;
        infer__profile_matrices(total, &step->experts.down, read, applied);
    } else if (step->kind == INFER__STEP_EMBED) {
        read = rows / infer__segment_outputs(&step->segments[0]);
        applied = 0;
    }
    for (uint32_t k = 0; k < step->segment_count; k++)
        infer__profile_matrices(total, &step->segments[k], read, applied);
}

/* The floats of recurrent state that a step has for each sequence. */
static size_t infer__state_floats_of(const infer__step *step) {
    if (step->kind == INFER__STEP_CONVOLVE) return (size_t)(step->convolution.taps - 1) * step->convolution.channels;
    return step->kind == INFER__STEP_SCAN ? (size_t)step->scan.heads * step->scan.value_size * step->scan.key_size : 0;
}

static void infer__profile_count(infer__profile *profile, const infer__plan *plan, const infer__batch *batch,
                                 const infer__runner *runner) {
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const double rows = step->outputs_only ? batch->output_count : batch->row_count;
        const double state = (double)infer__state_floats_of(step);
        infer_profile_entry *total = &profile->totals[i];
        if (rows == 0) continue;
        total->calls++;
        total->bytes += state * sizeof(float) * batch->sequence_count;
        if (step->kind == INFER__STEP_ATTENTION) {
            infer__profile_attention(total, &step->attention, batch, runner->cell_types, plan->is_bidirectional);
        } else if (step->kind == INFER__STEP_CONVOLVE) {
            total->operations += 2 * rows * step->convolution.taps * step->convolution.channels;
        } else if (step->kind == INFER__STEP_SCAN) {
            total->operations += 2 * rows * state * (step->scan.is_delta_rule ? 3 : 2);
        } else if (step->segment_count) {
            infer__profile_weights(total, step, rows);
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
