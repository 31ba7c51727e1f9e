/* Derives a plan with adapters from a model's. All the LoRAs of a product become two products before it, "lora_down"
 * and "lora_up", whose result is its addend. The plan keeps no pointer to an adapter. */

enum { INFER__RANK_ALIGNMENT = 16 }; /* so that few slots serve all ranks */

typedef struct infer__adaptation {
    infer__builder builder; /* for its memory and its first error */
    infer__planner planner;
    const infer_adapter_use *uses;
    size_t use_count;
    infer__slot addend; /* one for all products, as wide as the widest needs; 0 until then */
    float *row;         /* room for a row of any adapter's tensor */
} infer__adaptation;

/* One LoRA of one segment. Their ranks lie side by side in the order that infer__next_lora meets them. */
typedef struct infer__lora_term {
    size_t next;
    infer__lora lora; /* with the use's scale in its own */
    uint32_t segment, rank_at;
    size_t first_row; /* of B: the segment may be some rows of the file's tensor */
} infer__lora_term;

/* Starts from a zeroed term, and leaves the sum of the ranks in `rank_at`. */
static int infer__next_lora(const infer__adaptation *adaptation, const infer__step *step, infer__lora_term *term) {
    term->rank_at += term->lora.rank;
    while (term->next < adaptation->use_count * step->segment_count && term->rank_at < INFER__MAX_WIDTH) {
        const infer_adapter_use *use = &adaptation->uses[term->next / step->segment_count];
        term->segment = (uint32_t)(term->next++ % step->segment_count);
        if (use->scale == 0 || !use->adapter->loras) continue;
        term->lora = *infer__find_lora(use->adapter, step, term->segment);
        if (!term->lora.rank) continue;
        const infer_tensor *part = step->segments[term->segment].weights;
        const char *whole = (const char *)infer_gguf_tensor(use->adapter->base, part->name)->data;
        term->first_row = (size_t)((const char *)part->data - whole) / (size_t)(part->size / part->dimensions[1]);
        term->lora.scale *= use->scale;
        return 1;
    }
    return 0;
}

#define INFER__FOR_LORAS(term, adaptation, step) for (INFER__ZERO(term); infer__next_lora(adaptation, step, &(term));)

static const float *infer__adapter_row(const infer__adaptation *adaptation, const infer_tensor *tensor, size_t row) {
    const size_t width = (size_t)tensor->dimensions[0], row_bytes = (size_t)infer_row_size(tensor->type, width);
    infer__type_info(tensor->type)->dequantize((const char *)tensor->data + row * row_bytes, adaptation->row, width);
    return adaptation->row;
}

/* Stores `factor` times some rows of a tensor in a matrix of halves, from its element `at` on. */
static void infer__place_rows(const infer__adaptation *adaptation, const infer_tensor *matrix, size_t at,
                              const infer_tensor *from, size_t first, size_t count, float factor) {
    for (size_t row = first; row < first + count; row++, at += (size_t)matrix->dimensions[0]) {
        const float *values = infer__adapter_row(adaptation, from, row);
        for (size_t i = 0; i < from->dimensions[0]; i++)
            infer__store_half((uint8_t *)matrix->data + 2 * (at + i), factor * values[i]);
    }
}

/* A step that serves `step`, with a matrix of zeros. NULL after a failure. */
static infer__step *infer__add_lora_step(infer__adaptation *adaptation, const infer__step *step, infer__step_kind kind,
                                         const char *name, uint32_t width, uint32_t rows) {
    infer_tensor *matrix = (infer_tensor *)infer__builder_allocate(&adaptation->builder, 1, sizeof(infer_tensor));
    void *halves = infer__builder_allocate(&adaptation->builder, rows, (size_t)2 * width);
    if (!halves) return NULL;
    const size_t size = (size_t)2 * width * rows;
    const infer_tensor zeros = {name, INFER_TYPE_F16, 2, {width, rows, 1, 1}, memset(halves, 0, size), size};
    *matrix = zeros;
    infer__step *added = infer__add_step(&adaptation->planner, kind, name, step->input, step->output);
    added->outputs_only = step->outputs_only;
    added->segments[0].weights = matrix;
    added->segments[0].stack_stride = size;
    added->segment_count = 1;
    return added;
}

/* Every A, stacked. An embedding looks them up instead. */
static infer__slot infer__add_lora_down(infer__adaptation *adaptation, const infer__step *step, uint32_t rank) {
    const int embeds = step->kind == INFER__STEP_EMBED;
    const uint32_t width = embeds ? rank : infer__segment_inputs(step->segments);
    const infer__slot low = infer__slot_for(&adaptation->planner, "low rank", rank);
    infer__step *down = infer__add_lora_step(adaptation, step, step->kind, "lora_down", width,
                                             embeds ? infer__segment_outputs(step->segments) : rank);
    if (!down) return low;
    down->norm = step->norm;
    down->output = low;
    if (embeds) down->input = low;
    infer__lora_term term;
    INFER__FOR_LORAS(term, adaptation, step) {
        infer__place_rows(adaptation, down->segments[0].weights, (size_t)term.rank_at * (embeds ? 1 : width),
                          term.lora.a, 0, (size_t)term.lora.a->dimensions[1], 1);
    }
    return low;
}

static uint32_t infer__segment_results(const infer__step *step, uint32_t segment) {
    return (step->kind == INFER__STEP_EMBED ? infer__segment_inputs : infer__segment_outputs)(step->segments + segment);
}

static uint32_t infer__addend_at(const infer__step *step, uint32_t segment) {
    return step->is_gated && segment ? infer__gated_addend_at(step) : step->segments[segment].output_at;
}

/* B is often so small that halves would lose it. This power of two is taken out of it, and scales the results. */
static float infer__lora_gain(infer__adaptation *adaptation, const infer__step *step) {
    float largest = 1e-10f;
    infer__lora_term term;
    INFER__FOR_LORAS(term, adaptation, step) {
        for (size_t row = 0; row < term.lora.b->dimensions[1]; row++) {
            const float *values = infer__adapter_row(adaptation, term.lora.b, row);
            for (uint32_t i = 0; i < term.lora.rank; i++) largest = fmaxf(largest, fabsf(values[i] * term.lora.scale));
        }
    }
    if (largest > 1e10f) INFER__REFUSE(&adaptation->builder, INFER_ERROR_ARGUMENT, "an adapter's scale is too large");
    return ldexpf(1, ilogbf(fminf(largest, 1e10f)));
}

/* Each B, scaled, where its results and its ranks cross. Its output is the step's so far. NULL after a failure. */
static infer__step *infer__add_lora_up(infer__adaptation *adaptation, const infer__step *step, infer__slot low) {
    const uint32_t rank = adaptation->planner.plan->widths[low], last = step->segment_count - 1;
    const uint32_t rows = infer__addend_at(step, last) + infer__segment_results(step, last);
    const float gain = infer__lora_gain(adaptation, step);
    infer__step *up = infer__add_lora_step(adaptation, step, INFER__STEP_PRODUCT, "lora_up", rank, rows);
    if (!up) return NULL;
    up->input = low;
    up->scale = gain;
    infer__lora_term term;
    INFER__FOR_LORAS(term, adaptation, step) {
        const size_t at = (size_t)infer__addend_at(step, term.segment) * rank + term.rank_at;
        infer__place_rows(adaptation, up->segments[0].weights, at, term.lora.b, term.first_row,
                          infer__segment_results(step, term.segment), term.lora.scale / gain);
    }
    return up;
}

static float *infer__new_zeros(infer__builder *builder, uint32_t count) {
    const float zero = 0;
    return infer__repeat_floats(builder, &zero, 1, count);
}

/* An addend takes the place of a product's biases, so it must hold them. */
static void infer__move_biases(infer__builder *builder, infer__step *step, infer__step *up) {
    float *all = NULL;
    for (uint32_t i = 0; i < step->segment_count; i++) {
        infer__segment *segment = &step->segments[i];
        if (!segment->bias) continue;
        if (!all) up->segments[0].bias = all = infer__new_zeros(builder, infer__segment_outputs(up->segments));
        for (uint32_t k = 0; all && k < infer__segment_outputs(segment); k++)
            all[infer__addend_at(step, i) + k] = segment->bias[k] / up->scale;
        segment->bias = NULL;
    }
}

/* Another slot as wide as the logits would be large, so their addend lies in their place. */
static infer__slot infer__addend_slot(infer__adaptation *adaptation, const infer__step *up) {
    if (up->output == INFER__SLOT_RESULT) return up->output;
    if (!adaptation->addend) adaptation->addend = infer__slot_for(&adaptation->planner, "addend", 1);
    uint32_t *width = &adaptation->planner.plan->widths[adaptation->addend];
    *width = INFER__MAX(*width, infer__segment_outputs(up->segments));
    return adaptation->addend;
}

static void infer__add_adapted_step(infer__adaptation *adaptation, infer__step step) {
    infer__plan *plan = adaptation->planner.plan;
    const int embeds = step.kind == INFER__STEP_EMBED;
    infer__lora_term term;
    INFER__ZERO(term);
    while (infer__takes_lora(&step) && infer__next_lora(adaptation, &step, &term)) continue;
    const uint32_t rank = INFER__ROUND_UP(term.rank_at, (uint32_t)INFER__RANK_ALIGNMENT);
    if (embeds) plan->steps[plan->step_count++] = step;
    infer__step *up =
        rank ? infer__add_lora_up(adaptation, &step, infer__add_lora_down(adaptation, &step, rank)) : NULL;
    if (up && embeds) {
        up->adds = 1;
        up->scale *= step.scale;
    } else if (up) {
        step.addend = up->output = infer__addend_slot(adaptation, up);
        infer__move_biases(&adaptation->builder, &step, up);
    }
    if (!embeds) plan->steps[plan->step_count++] = step;
}

/* Adds the control vectors, if there are any for the layer that the latest step ends. */
static void infer__add_control(infer__adaptation *adaptation) {
    infer__planner *planner = &adaptation->planner;
    infer__step *last = &planner->plan->steps[planner->plan->step_count - 1];
    float *sum = NULL;
    for (const infer_adapter_use *use = adaptation->uses; use < adaptation->uses + adaptation->use_count; use++) {
        const infer_tensor *direction = use->adapter->directions ? use->adapter->directions[last->layer] : NULL;
        const int is_in_range = last->layer >= use->first_layer && (!use->last_layer || last->layer <= use->last_layer);
        if (!direction || !is_in_range || use->scale == 0) continue;
        if (!sum) sum = infer__new_zeros(&adaptation->builder, planner->width);
        const float *values = infer__adapter_row(adaptation, direction, 0);
        for (uint32_t i = 0; sum && i < planner->width; i++) sum[i] += use->scale * values[i];
    }
    if (!sum) return;
    infer__step *step =
        infer__add_step(planner, INFER__STEP_NORM, "control", INFER__SLOT_RESIDUAL, INFER__SLOT_RESIDUAL);
    step->norm.bias = sum;
    step->outputs_only = last->outputs_only;
    step->ends_layer = 1;
    last->ends_layer = 0;
}

static void infer__adapt_steps(infer__adaptation *adaptation, const infer__plan *base) {
    infer__builder *builder = &adaptation->builder;
    infer__plan *plan = adaptation->planner.plan;
    size_t widest = INFER__MAX_RANK;
    for (uint32_t slot = 0; slot < base->slot_count; slot++) {
        adaptation->planner.purposes[slot] = "";
        widest = INFER__MAX(widest, base->widths[slot]);
    }
    *plan = *base;
    plan->step_count = 0;
    plan->steps = (infer__step *)infer__builder_allocate(builder, (size_t)3 * base->step_count + base->layer_count,
                                                         sizeof(infer__step));
    plan->cache_layers = (const infer__attention **)infer__builder_allocate(builder, base->layer_count, sizeof(void *));
    adaptation->row = (float *)infer__builder_allocate(builder, widest, sizeof(float));
    if (!adaptation->row) return;
    for (uint32_t i = 0; i < base->cache_layer_count; i++) plan->cache_layers[i] = base->cache_layers[i];
    for (const infer__step *step = base->steps; step < base->steps + base->step_count; step++) {
        builder->layer = step->layer;
        adaptation->planner.epsilon = step->epsilon;
        infer__add_adapted_step(adaptation, *step);
        const uint32_t cache_layer = step->attention.cache_layer;
        if (step->kind == INFER__STEP_ATTENTION && base->cache_layers[cache_layer] == &step->attention)
            plan->cache_layers[cache_layer] = &plan->steps[plan->step_count - 1].attention;
        if (step->ends_layer) infer__add_control(adaptation);
    }
}

/* Fills in all but the back end. */
static int infer__adapt_plan(infer__adapted *adapted, infer__heap *heap, const infer__plan *base,
                             const infer_adapter_use *uses, size_t count, infer_error *err) {
    infer__adaptation adaptation;
    INFER__ZERO(adaptation);
    adaptation.builder.heap = heap;
    adaptation.builder.arena = &adapted->arena;
    adaptation.planner.builder = &adaptation.builder;
    adaptation.planner.plan = &adapted->plan;
    adaptation.planner.width = base->widths[INFER__SLOT_RESIDUAL];
    adaptation.uses = uses;
    adaptation.use_count = count;
    infer__adapt_steps(&adaptation, base);
    for (const infer_adapter_use *use = uses; use < uses + count; use++) {
        const uint32_t layers[2] = {use->first_layer, use->last_layer};
        uint64_t digest = infer__hash_more(use->adapter->digest, &use->scale, sizeof use->scale);
        if (use->adapter->directions) digest = infer__hash_more(digest, layers, sizeof layers);
        if (use->scale != 0) adapted->digest += digest; /* their order is of no account */
    }
    const infer_error *failure = &adaptation.builder.error;
    return !failure->code || infer__fail(err, failure->code, "%s", failure->message);
}
