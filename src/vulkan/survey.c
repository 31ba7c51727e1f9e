/* Looks a plan over once: whether the kernels can run it, which shapes of attention it has, and each slot's form. */

enum { INFER__VK_MAX_HEAD = 640, INFER__VK_MAX_ROW = 1 << 16 };

/* Kernels move four columns at a time. Returns what the step lacks, or NULL. */
static const char *infer__vk_find_obstacle(const infer__plan *plan, const infer__step *step) {
    const infer__attention *attention = &step->attention;
    const infer__convolution *convolution = &step->convolution;
    const infer__scan *scan = &step->scan;
    if (plan->widths[step->input] > INFER__VK_MAX_ROW) return "inputs of at most 65,536 numbers";
    if (attention->head_size > INFER__VK_MAX_HEAD ||
        (attention->head_size | attention->latent_size | 2 * attention->rope.pair_count) % 8) {
        return "heads of at most 640 dimensions, and those and their rotated part in multiples of 8";
    }
    if (scan->key_size > 256 || scan->key_size % 16 || scan->value_size % 8) {
        return "recurrent keys of at most 256 dimensions, in multiples of 16, and values in multiples of 8";
    }
    const int has_runs = step->norm.kind && step->norm.size < plan->widths[step->output] && !infer__vk_multiplies(step);
    const uint32_t columns = attention->query_at | attention->query_stride | attention->key_at | attention->value_at |
                             attention->rotated_at | attention->rotated_stride | convolution->channels |
                             convolution->input_at | convolution->before_at | convolution->after_at | scan->query_at |
                             scan->key_at | scan->value_at | scan->gate_at | step->input_at | step->input_stride |
                             (step->input_stride ? infer__segment_outputs(step->segments) : 0) |
                             (step->times == INFER__TIMES_EACH ? step->times_at : 0) | (has_runs ? step->norm.size : 0);
    return columns % 4 ? "the parts of a row in multiples of 4" : NULL;
}

static int infer__vk_attend_alike(const infer__attention *a, const infer__attention *b) {
    return a->heads == b->heads && a->kv_heads == b->kv_heads && a->head_size == b->head_size &&
           a->latent_size == b->latent_size && a->window == b->window;
}

static int infer__vk_file_attention(infer__vk_backend *backend, const infer__attention *attention, uint32_t *index,
                                    infer_error *err) {
    for (*index = 0; *index < backend->attention_count; ++*index) {
        if (infer__vk_attend_alike(backend->attentions[*index], attention)) return 1;
    }
    if (*index == INFER__VK_ATTENTION_SHAPES) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the GPU takes at most %d shapes of attention in a model",
                           INFER__VK_ATTENTION_SHAPES);
    }
    backend->attentions[backend->attention_count++] = attention;
    return 1;
}

/* Whether each matrix's input is whole cells of the step's input slot, as an operand needs. */
static int infer__vk_reads_whole_cells(const infer__plan *plan, const infer__step *step) {
    if (!step->input_stride) return 1;
    return step->input_stride == infer__segment_inputs(step->segments) &&
           step->input_stride % INFER__CELL_COLUMNS == 0 &&
           step->input_stride * infer__vk_stack_size(step) == plan->widths[step->input];
}

/* A slot has the direct form if steps store it, and only products read it, as it is. */
static void infer__vk_choose_slot_forms(infer__vk_backend *backend) {
    const infer__plan *plan = backend->plan;
    uint64_t written = 0, plain = 1 << INFER__SLOT_RESIDUAL | 1 << INFER__SLOT_RESULT;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const int takes_operand =
            step->kind == INFER__STEP_PRODUCT && !step->norm.kind && infer__vk_reads_whole_cells(plan, step);
        written |= (uint64_t)1 << step->output;
        plain |= (uint64_t)!takes_operand << step->input | (uint64_t)1 << step->second | (uint64_t)1 << step->addend;
        plain |= (uint64_t)(step->adds || step->kind == INFER__STEP_EMBED) << step->output;
    }
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        const int is_direct = (written & ~plain) >> slot & 1;
        backend->slot_forms[slot] =
            (uint8_t)(is_direct ? infer__vk_direct_form(infer__vk_device_of(backend)) : INFER__OPERAND_FLOAT);
    }
}

static int infer__vk_survey_plan(infer__vk_backend *backend, infer_error *err) {
    const infer__plan *plan = backend->plan;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        const char *obstacle = infer__vk_find_obstacle(plan, step);
        if (obstacle) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the GPU needs %s, unlike step '%s' of layer %u", obstacle,
                               step->name, step->layer);
        }
        backend->convolves |= step->kind == INFER__STEP_CONVOLVE;
        if (step->kind == INFER__STEP_ATTENTION &&
            !infer__vk_file_attention(backend, &step->attention, &backend->weights.steps[i].attention_shape, err)) {
            return 0;
        }
    }
    infer__vk_choose_slot_forms(backend);
    return 1;
}
