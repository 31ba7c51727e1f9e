/* One small layer that a GPU runs beside the reference, to show whether its driver computes rightly. */
#ifdef INFER__VULKAN

enum {
    INFER__TRIAL_WIDTH = 256,
    INFER__TRIAL_HEAD = 64,
    INFER__TRIAL_QKV = INFER__TRIAL_WIDTH + 2 * INFER__TRIAL_HEAD,
    INFER__TRIAL_PERIOD = 7,                 /* rows of weights that differ: quantising more would be slow */
    INFER__TRIAL_ROWS = INFER__FEW_ROWS + 2, /* a prompt, and then a token */
    INFER__TRIAL_QKV_SLOT = INFER__SLOT_RESULT + 1,
    INFER__TRIAL_INPUT_SLOT,
    INFER__TRIAL_ATTENDED_SLOT
};

typedef struct infer__trial {
    infer__plan plan;
    infer__step steps[3];
    const infer__attention *cache_layer;
    infer_tensor tensors[2];
    double frequencies[INFER__TRIAL_HEAD / 2];
    float norm[INFER__TRIAL_WIDTH];
    float inputs[INFER__TRIAL_ROWS][INFER__TRIAL_WIDTH];
    float expected[INFER__TRIAL_ROWS][INFER__TRIAL_WIDTH], found[INFER__TRIAL_ROWS][INFER__TRIAL_WIDTH];
    float weights[INFER__TRIAL_QKV][INFER__TRIAL_WIDTH]; /* room for any type */

    infer__row rows[INFER__TRIAL_ROWS];
    uint32_t order[INFER__TRIAL_ROWS];
    infer__page page;
    infer__page_table table;
    infer__batch batches[2];

    /* Of the device under way. */
    infer__backend *backend;
    infer__runner *runner;
} infer__trial;

/* From -1 to 1, in no pattern. */
static void infer__trial_numbers(float *values, uint32_t count, uint32_t seed, float scale) {
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t key[2] = {seed, i};
        values[i] = scale * ((float)(infer__hash_bytes((const char *)key, sizeof key) >> 48) / 32768 - 1);
    }
}

/* That of the plan's first product. The types that cannot be made here have Q4_0 stand in. */
static infer_type infer__trial_type(const infer__plan *plan) {
    float zeros[INFER__TRIAL_WIDTH] = {0}, room[INFER__TRIAL_WIDTH];
    const infer__step *step = plan->steps, *end = step + plan->step_count;
    while (step < end && step->kind != INFER__STEP_PRODUCT) step++;
    const infer_type type = step < end ? step->segments->weights->type : INFER_TYPE_Q4_0;
    return infer_quantize(type, zeros, room, INFER__TRIAL_WIDTH, NULL) ? type : INFER_TYPE_Q4_0;
}

static void infer__trial_fill(infer__trial *trial, infer_type type) {
    const size_t row_bytes = (size_t)infer_row_size(type, INFER__TRIAL_WIDTH);
    char *weights = (char *)trial->weights;
    for (uint32_t row = 0; row < INFER__TRIAL_QKV; row++, weights += row_bytes) {
        if (row >= INFER__TRIAL_PERIOD) {
            memcpy(weights, weights - INFER__TRIAL_PERIOD * row_bytes, row_bytes);
            continue;
        }
        infer__trial_numbers(trial->norm, INFER__TRIAL_WIDTH, INFER__TRIAL_ROWS + row, 0.1f);
        infer_quantize(type, trial->norm, weights, INFER__TRIAL_WIDTH, NULL);
    }
    for (uint32_t i = 0; i < INFER__TRIAL_WIDTH; i++) trial->norm[i] = 1 + trial->norm[i];
    for (uint32_t i = 0; i < INFER__TRIAL_ROWS; i++) infer__trial_numbers(trial->inputs[i], INFER__TRIAL_WIDTH, i, 3);
    for (int i = 0; i < INFER__TRIAL_HEAD / 2; i++) trial->frequencies[i] = ldexp(1, -i / 2);
    for (int i = 0; i < 2; i++) {
        infer_tensor *tensor = &trial->tensors[i];
        tensor->name = "trial";
        tensor->type = type;
        tensor->dimension_count = 2;
        tensor->dimensions[0] = INFER__TRIAL_WIDTH;
        tensor->dimensions[1] = i ? INFER__TRIAL_WIDTH : INFER__TRIAL_QKV;
        tensor->dimensions[2] = tensor->dimensions[3] = 1;
        tensor->size = tensor->dimensions[1] * row_bytes;
        tensor->data = trial->weights;
    }
}

/* A normed product, attention, and a product into the residual. */
static void infer__trial_plan(infer__trial *trial) {
    static const infer__slot slots[] = {INFER__TRIAL_INPUT_SLOT, INFER__TRIAL_QKV_SLOT, INFER__TRIAL_ATTENDED_SLOT,
                                        INFER__SLOT_RESIDUAL};
    infer__plan *plan = &trial->plan;
    plan->steps = trial->steps;
    plan->step_count = INFER__COUNT(trial->steps);
    plan->layer_count = plan->cache_layer_count = 1;
    plan->cache_layers = &trial->cache_layer;
    plan->slot_count = INFER__TRIAL_ATTENDED_SLOT + 1;
    for (infer__slot slot = 0; slot < plan->slot_count; slot++)
        plan->widths[slot] = slot == INFER__TRIAL_QKV_SLOT ? INFER__TRIAL_QKV : INFER__TRIAL_WIDTH;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        infer__step *step = &trial->steps[i];
        step->kind = i == 1 ? INFER__STEP_ATTENTION : INFER__STEP_PRODUCT;
        step->name = "trial";
        step->input = slots[i];
        step->output = slots[i + 1];
        step->scale = 1;
        step->epsilon = 1e-5f;
        step->segment_count = i != 1;
        step->segments->weights = i != 1 ? &trial->tensors[i / 2] : NULL;
    }
    const infer__norm norm = {INFER__NORM_RMS, trial->norm, NULL, INFER__TRIAL_WIDTH};
    const infer__rope rope = {trial->frequencies, NULL, INFER__TRIAL_HEAD / 2, 0, 1};
    infer__attention *attention = &trial->steps[1].attention;
    trial->steps->norm = norm;
    trial->cache_layer = attention;
    attention->heads = INFER__TRIAL_WIDTH / INFER__TRIAL_HEAD;
    attention->kv_heads = 1;
    attention->head_size = attention->query_stride = INFER__TRIAL_HEAD;
    attention->key_at = INFER__TRIAL_WIDTH;
    attention->value_at = INFER__TRIAL_WIDTH + INFER__TRIAL_HEAD;
    attention->scale = 0.125f;
    attention->rope = rope;
}

static void infer__trial_batches(infer__trial *trial) {
    for (uint32_t i = 0; i < INFER__TRIAL_ROWS; i++) trial->rows[i].position = trial->order[i] = i;
    trial->table.pages[INFER__PAGE_FULL] = &trial->page;
    trial->table.page_count = 1;
    for (size_t i = 0; i < INFER__COUNT(trial->batches); i++) {
        infer__batch *batch = &trial->batches[i];
        batch->rows = trial->rows + i * (INFER__TRIAL_ROWS - 1);
        batch->row_count = i ? 1 : INFER__TRIAL_ROWS - 1;
        batch->order = trial->order;
        batch->sequences = &trial->table;
        batch->sequence_count = 1;
        batch->end_step = trial->plan.step_count;
    }
}

/* Takes over `backend`, which is NULL if it could not be made. infer__end_trial must follow, whatever happens. */
static int infer__begin_trial(infer__trial *trial, infer__backend *backend, infer__heap *heap, infer_error *err) {
    const infer__runner_options options = {INFER__TRIAL_ROWS, 1, INFER_CACHE_F16, INFER_CACHE_F16, 1};
    infer__runner *runner = backend ? backend->new_runner(backend, heap, &options, err) : NULL;
    trial->backend = backend;
    trial->runner = runner;
    return runner &&
           runner->add_slab(runner, INFER__PAGE_FULL, runner->page_bytes[INFER__PAGE_FULL], &trial->page, err);
}

static int infer__run_trial(const infer__trial *trial, float (*results)[INFER__TRIAL_WIDTH], infer_error *err) {
    infer__runner *runner = trial->runner;
    int ok = 1;
    for (const infer__batch *batch = trial->batches; ok && batch < trial->batches + INFER__COUNT(trial->batches);
         batch++) {
        const uint32_t first = batch->rows->position;
        ok = runner->write_slot(runner, INFER__TRIAL_INPUT_SLOT, batch->row_count, trial->inputs[first], err) &&
             runner->run(runner, batch, NULL, err) &&
             runner->read_slot(runner, INFER__SLOT_RESIDUAL, batch->row_count, (float *)(results + first), err);
    }
    return ok;
}

static void infer__end_trial(const infer__trial *trial) {
    if (trial->runner) trial->runner->destroy(trial->runner);
    if (trial->backend) trial->backend->destroy(trial->backend);
}

/* Returns one with the reference's results, or NULL. */
static infer__trial *infer__trial_new(infer__heap *heap, infer_type type, infer_error *err) {
    infer__trial *trial = INFER__NEW(heap, infer__trial, 1, "the GPU's trial", err);
    if (!trial) return NULL;
    infer__trial_fill(trial, type);
    infer__trial_plan(trial);
    infer__trial_batches(trial);
    infer__backend *reference = infer__cpu_backend_for(heap, &trial->plan, "reference", 1, NULL, err);
    const int ok = infer__begin_trial(trial, reference, heap, err) && infer__run_trial(trial, trial->expected, err);
    infer__end_trial(trial);
    if (ok) return trial;
    infer__release(heap, trial);
    return NULL;
}

/* Whether each row is within a tenth of the reference's. Rounding to 8 bits moves it by about a hundredth. */
static int infer__trial_agrees(const infer__trial *trial) {
    for (uint32_t row = 0; row < INFER__TRIAL_ROWS; row++) {
        float distance = 0, length = 0;
        for (uint32_t i = 0; i < INFER__TRIAL_WIDTH; i++) {
            const float expected = trial->expected[row][i], error = trial->found[row][i] - expected;
            distance += error * error;
            length += expected * expected;
        }
        if (!infer__is_finite(distance) || distance > 0.01f * length) return 0;
    }
    return 1;
}

#endif
