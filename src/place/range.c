/* A plan for a range of a model's layers. The slots that are live at its ends are the hidden states. */

/* The first step of a layer, or of the head for the count of layers. */
static uint32_t infer__layer_start(const infer__plan *plan, uint32_t layer) {
    uint32_t index = 0;
    for (uint32_t passed = 0; passed < layer; index++) passed += plan->steps[index].ends_layer != 0;
    return index;
}

/* Replaces the plan by that of the layers from `first_layer` up to `end_layer`, or through the head if that is 0. */
static int infer__keep_layers(infer__plan *plan, uint32_t first_layer, uint32_t end_layer, infer__placement *placement,
                              infer__arena *arena, infer__heap *heap, infer_error *err) {
    if (!first_layer && !end_layer) return 1;
    if (plan->pooling) return infer__fail_other_work(plan, "be loaded in part", err);
    if (first_layer > plan->layer_count || end_layer > plan->layer_count || (end_layer && first_layer >= end_layer)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "layers %u up to %u are no range of this model's %u", first_layer,
                           end_layer, plan->layer_count);
    }
    const uint32_t first = infer__layer_start(plan, first_layer);
    const uint32_t end = end_layer ? infer__layer_start(plan, end_layer) : plan->step_count;
    infer__part part;
    if (!infer__part_init(&part, plan, end - first, arena, heap, err)) return 0;
    for (uint32_t i = first; i < end; i++) {
        const infer__attention *attention = &plan->steps[i].attention;
        if (attention->only_reads_cache &&
            infer__part_cache_layer(&part, attention->cache_layer) == part.plan.cache_layer_count) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "layer %u reads the cache of a layer before %u",
                               plan->steps[i].layer, first_layer);
        }
        infer__part_add(&part, i, 0);
        if (end_layer) part.plan.steps[i - first].outputs_only = 0;
    }
    placement->inputs = infer__live_slots(plan, first);
    placement->outputs = infer__live_slots(plan, end);
    for (infer__slot slot = 0; slot < plan->slot_count; slot++) {
        if ((placement->inputs | placement->outputs) >> slot & 1) part.plan.widths[slot] = plan->widths[slot];
    }
    *plan = part.plan;
    return 1;
}
