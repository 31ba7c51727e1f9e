/* Plans made of some of another's steps, and the slots that carry values from step to step. */

static infer__slot_set infer__slot_bit(infer__slot slot) {
    return (infer__slot_set)1 << slot;
}

static infer__slot_set infer__step_reads(const infer__step *step) {
    const int has_second = step->times || step->kind == INFER__STEP_EXPERTS || step->kind == INFER__STEP_SCAN;
    return (step->kind == INFER__STEP_EMBED ? 0 : infer__slot_bit(step->input)) |
           (has_second ? infer__slot_bit(step->second) : 0) | (step->addend ? infer__slot_bit(step->addend) : 0) |
           (step->adds ? infer__slot_bit(step->output) : 0);
}

/* Those whose values the steps from `first` on take from earlier ones. */
static infer__slot_set infer__live_slots(const infer__plan *plan, uint32_t first) {
    infer__slot_set live = 0, written = 0;
    for (const infer__step *step = plan->steps + first; step < plan->steps + plan->step_count; step++) {
        live |= infer__step_reads(step) & ~written;
        written |= infer__slot_bit(step->output);
    }
    return live;
}

static int infer__keeps_state(const infer__step *step) {
    return step->kind == INFER__STEP_CONVOLVE || step->kind == INFER__STEP_SCAN;
}

static int infer__uses_pages(const infer__step *step) {
    return step->kind == INFER__STEP_ATTENTION || infer__keeps_state(step);
}

/* Of a step that keeps state. */
static uint32_t infer__state_floats(const infer__plan *plan, const infer__step *step) {
    const infer__step *next = step + 1, *end = plan->steps + plan->step_count;
    while (next < end && !infer__keeps_state(next)) next++;
    return (next < end ? next->state_at : plan->state_floats) - step->state_at;
}

/* As the file holds them. */
static uint64_t infer__step_weight_bytes(const infer__step *step) {
    uint64_t bytes = step->kind == INFER__STEP_EXPERTS ? step->experts.down.weights->size : 0;
    for (uint32_t i = 0; i < step->segment_count; i++) bytes += step->segments[i].weights->size;
    return bytes;
}

/* A plan with its own cache layers and state, and no room for slots that it does not use. */
typedef struct infer__part {
    infer__plan plan;
    const infer__plan *whole;
    uint32_t *layer_origins; /* each cache layer's index in the whole */
} infer__part;

#define INFER__TAKE(arena, heap, type, count, err)                                                                     \
    ((type *)infer__arena_take(arena, heap, (size_t)(count) * sizeof(type), "placement", err))

/* Leaves room for `step_count` steps, and for infer__part_open_slots. */
static int infer__part_init(infer__part *part, const infer__plan *whole, uint32_t step_count, infer__arena *arena,
                            infer__heap *heap, infer_error *err) {
    infer__plan *plan = &part->plan;
    INFER__ZERO(*part);
    part->whole = whole;
    *plan = *whole;
    plan->step_count = plan->cache_layer_count = plan->window = plan->state_floats = 0;
    INFER__ZERO(plan->widths);
    plan->widths[INFER__SLOT_RESIDUAL] = whole->widths[INFER__SLOT_RESIDUAL];
    plan->steps = INFER__TAKE(arena, heap, infer__step, step_count + whole->slot_count, err);
    plan->cache_layers = INFER__TAKE(arena, heap, const infer__attention *, whole->cache_layer_count, err);
    part->layer_origins = INFER__TAKE(arena, heap, uint32_t, whole->cache_layer_count, err);
    return plan->steps && plan->cache_layers && part->layer_origins;
}

/* Returns the plan's count of cache layers if the part lacks this one. */
static uint32_t infer__part_cache_layer(const infer__part *part, uint32_t origin) {
    uint32_t layer = 0;
    while (layer < part->plan.cache_layer_count && part->layer_origins[layer] != origin) layer++;
    return layer;
}

/* With `is_visitor`, the step's cache is another part's. */
static void infer__part_add(infer__part *part, uint32_t index, int is_visitor) {
    infer__plan *plan = &part->plan;
    const infer__step *original = &part->whole->steps[index];
    infer__step *step = &plan->steps[plan->step_count++];
    *step = *original;
    const infer__slot_set used = infer__step_reads(step) | infer__slot_bit(step->output);
    for (infer__slot slot = 0; slot < plan->slot_count; slot++) {
        if (used >> slot & 1) plan->widths[slot] = part->whole->widths[slot];
    }
    if (infer__keeps_state(step)) {
        step->state_at = plan->state_floats;
        plan->state_floats += infer__state_floats(part->whole, original);
    }
    if (step->kind != INFER__STEP_ATTENTION) return;
    infer__attention *attention = &step->attention;
    attention->cache_layer =
        is_visitor ? INFER__VISITING : infer__part_cache_layer(part, original->attention.cache_layer);
    plan->window = INFER__MAX(plan->window, attention->window);
    if (attention->cache_layer != plan->cache_layer_count) return;
    part->layer_origins[plan->cache_layer_count] = original->attention.cache_layer;
    plan->cache_layers[plan->cache_layer_count++] = attention;
}

/* Adds steps that never run, and would add each of these slots to itself. A back end keeps plain floats in those. */
static void infer__part_open_slots(infer__part *part, infer__slot_set slots) {
    infer__plan *plan = &part->plan;
    for (infer__slot slot = 0; slot < plan->slot_count; slot++) {
        if (!(slots >> slot & 1)) continue;
        plan->widths[slot] = part->whole->widths[slot];
        infer__step *step = &plan->steps[plan->step_count++];
        INFER__ZERO(*step);
        step->kind = INFER__STEP_NORM;
        step->name = "cut";
        step->input = step->output = slot;
        step->adds = 1;
    }
}
