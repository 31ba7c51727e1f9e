/* The likeliest tokens of each output, found with vectors so that the sampler need not read every logit. If the
 * greatest logits of k blocks reach some floor, so do the k greatest logits, and only those blocks can hold them. */

enum {
    INFER__LOGIT_BLOCK = 128,
    INFER__CPU_CANDIDATES = 2 * INFER__MAX_CANDIDATES /* room for each output */
};

typedef struct infer__cpu_selection {
    const infer__cpu_runner *cpu;
    infer__output *outputs;
} infer__cpu_selection;

static float infer__kth_greatest(const float *values, size_t count, size_t k) {
    float best[INFER__MAX_CANDIDATES]; /* the greatest first */
    for (size_t i = 0; i < INFER__MAX_CANDIDATES; i++) best[i] = -FLT_MAX;
    for (size_t i = 0; i < count; i++) {
        size_t at = k - 1;
        if (values[i] <= best[at]) continue;
        for (; at && values[i] > best[at - 1]; at--) best[at] = best[at - 1];
        best[at] = values[i];
    }
    return best[k - 1];
}

/* Leaves the output its logits if too few are numbers, or too many are equal. */
static void infer__cpu_select_task(void *user, uint32_t index, uint32_t thread) {
    const infer__cpu_selection *selection = (const infer__cpu_selection *)user;
    const infer__cpu_runner *cpu = selection->cpu;
    infer__output *output = &selection->outputs[index];
    infer__candidate *candidates = cpu->candidates + (size_t)index * INFER__CPU_CANDIDATES;
    const size_t size = cpu->plan->widths[INFER__SLOT_RESULT], blocks = INFER__DIVIDE_UP(size, INFER__LOGIT_BLOCK);
    float *peaks = infer__cpu_scratch(cpu, thread);
    for (size_t at = 0; at < size; at += INFER__LOGIT_BLOCK) {
        peaks[at / INFER__LOGIT_BLOCK] =
            cpu->math->greatest(output->logits + at, INFER__MIN(size - at, (size_t)INFER__LOGIT_BLOCK));
    }
    const float least = infer__kth_greatest(peaks, blocks, cpu->batch->top_k);
    if (least == -FLT_MAX) return;
    uint32_t count = 0;
    for (size_t block = 0; block < blocks; block++) {
        if (peaks[block] < least) continue;
        for (size_t token = block * INFER__LOGIT_BLOCK; token < INFER__MIN((block + 1) * INFER__LOGIT_BLOCK, size);
             token++) {
            const infer__candidate candidate = {output->logits[token], (int32_t)token};
            if (!(candidate.logit >= least)) continue;
            if (count == INFER__CPU_CANDIDATES) return;
            candidates[count++] = candidate;
        }
    }
    output->logits = NULL;
    output->candidates = candidates;
    output->candidate_count = count;
}

static void infer__cpu_fill_outputs(const infer__cpu_runner *cpu, infer__output *outputs) {
    infer__cpu_selection selection = {cpu, outputs};
    for (uint32_t i = 0; i < cpu->batch->output_count; i++) {
        INFER__ZERO(outputs[i]);
        outputs[i].logits = infer__cpu_row(cpu, INFER__SLOT_RESULT, i);
    }
    if (cpu->simd && cpu->batch->top_k)
        infer__pool_run(cpu->pool, infer__cpu_select_task, &selection, cpu->batch->output_count);
}
