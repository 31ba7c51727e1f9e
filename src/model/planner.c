/* What the parts of a model are planned with: slots, steps, norms and products. */

typedef struct infer__planner {
    infer__builder *builder;
    infer__plan *plan;
    const char *purposes[INFER__MAX_SLOTS];
    uint32_t width; /* of the residual */
    float epsilon, residual_scale;
    infer__attention attentions[2]; /* what layers have in common: without a window, and with one */
    infer__slot layer_inputs;       /* a further embedding for each layer, side by side */
    uint32_t layer_input_size;      /* or 0 */
} infer__planner;

static infer__slot infer__slot_for(infer__planner *planner, const char *purpose, uint32_t width) {
    infer__plan *plan = planner->plan;
    infer__slot slot = INFER__SLOT_RESULT + 1;
    for (; slot < plan->slot_count; slot++) {
        if (plan->widths[slot] == width && !strcmp(planner->purposes[slot], purpose)) return slot;
    }
    if (slot == INFER__MAX_SLOTS || width > INFER__MAX_WIDTH) {
        INFER__REFUSE(planner->builder, INFER_ERROR_UNSUPPORTED, "layer %u %s", planner->builder->layer,
                      slot == INFER__MAX_SLOTS ? "has one shape too many for a model" : "is too wide");
        return INFER__SLOT_RESIDUAL;
    }
    planner->purposes[slot] = purpose;
    plan->widths[slot] = width;
    return plan->slot_count++;
}

static infer__step *infer__add_step(infer__planner *planner, infer__step_kind kind, const char *name, infer__slot input,
                                    infer__slot output) {
    infer__step *step = &planner->plan->steps[planner->plan->step_count++];
    INFER__ZERO(*step);
    step->kind = kind;
    step->name = name;
    step->layer = planner->builder->layer;
    step->input = input;
    step->output = output;
    step->scale = 1;
    step->epsilon = planner->epsilon;
    return step;
}

/* ---- Norms ---- */

/* Of `runs` runs of `size` columns, which share their weights. No norm if `stem` is NULL. */
static infer__norm infer__take_norm(infer__planner *planner, const char *stem, uint32_t size, uint32_t runs) {
    infer__builder *builder = planner->builder;
    infer__norm norm;
    INFER__ZERO(norm);
    if (!stem) return norm;
    norm.size = size;
    norm.kind = infer__has_trait(builder, INFER__LAYER_NORMS) ? INFER__NORM_LAYER : INFER__NORM_RMS;
    norm.weights = infer__take_vector(builder, stem, ".weight", INFER__REQUIRED, size);
    if (runs > 1) {
        norm.weights = infer__repeat_floats(builder, norm.weights, size, runs);
    } else if (norm.kind == INFER__NORM_LAYER) {
        norm.bias = infer__take_vector(builder, stem, ".bias", INFER__OPTIONAL, size);
    }
    return norm;
}

static infer__step *infer__add_norm(infer__planner *planner, const char *stem, infer__slot input, infer__slot output) {
    infer__step *step = infer__add_step(planner, INFER__STEP_NORM, "norm", input, output);
    step->norm = infer__take_norm(planner, stem, planner->plan->widths[input], 1);
    return step;
}

/* ---- Products ---- */

/* Its segments and its output are still to come. */
static infer__step *infer__add_product(infer__planner *planner, const char *name, infer__slot input, infer__norm norm) {
    infer__step *step = infer__add_step(planner, INFER__STEP_PRODUCT, name, input, INFER__SLOT_RESIDUAL);
    step->norm = norm;
    return step;
}

static infer__step *infer__add_plain_product(infer__planner *planner, const char *name, infer__slot input) {
    return infer__add_step(planner, INFER__STEP_PRODUCT, name, input, INFER__SLOT_RESIDUAL);
}

/* Takes `count` columns after the `*width` that a slot has so far. */
static uint32_t infer__take_columns(uint32_t *width, uint32_t count) {
    const uint32_t at = INFER__ROUND_UP(*width, (uint32_t)INFER__SEGMENT_ALIGNMENT);
    *width = at + count;
    return at;
}

/* Returns where its results lie: after `*width` columns, or at 0 if that is NULL. */
static uint32_t infer__add_segment(infer__planner *planner, infer__step *step, const char *stem, uint32_t outputs,
                                   uint32_t *width) {
    infer__segment *segment = &step->segments[step->segment_count++];
    *segment = infer__take_stack(planner->builder, stem, planner->plan->widths[step->input], outputs, 1);
    segment->output_at = width ? infer__take_columns(width, outputs) : 0;
    return segment->output_at;
}

/* Gives a product its only segment, and a slot that just holds the results. */
static infer__slot infer__fill_slot(infer__planner *planner, infer__step *step, const char *stem, uint32_t outputs,
                                    const char *purpose) {
    infer__add_segment(planner, step, stem, outputs, NULL);
    step->output = infer__slot_for(planner, purpose, outputs);
    return step->output;
}

/* A product from a part's inner width back to the model's. */
static infer__step *infer__add_exit(infer__planner *planner, const char *name, const char *stem, infer__slot input) {
    infer__step *step = infer__add_plain_product(planner, name, input);
    infer__add_segment(planner, step, stem, planner->width, NULL);
    return step;
}

/* Makes the latest step add its result to the residual, through the norm `stem` if that is not NULL. */
static void infer__join_residual(infer__planner *planner, const char *stem) {
    infer__step *step = &planner->plan->steps[planner->plan->step_count - 1];
    if (stem) {
        step->output = infer__slot_for(planner, "part", planner->width);
        step = infer__add_norm(planner, stem, step->output, INFER__SLOT_RESIDUAL);
    } else {
        step->output = INFER__SLOT_RESIDUAL;
        step->scale = planner->residual_scale;
    }
    step->adds = 1;
}
