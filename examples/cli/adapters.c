#include "adapters.h"

#include <stdlib.h>
#include <string.h>

typedef struct use_list {
    infer_adapter_use items[64];
    size_t count;
} use_list;

/* Cuts the scale off FILE:SCALE. */
static float cut_scale(char *text) {
    char *colon = strrchr(text, ':'), *end = NULL;
    const float scale = colon ? strtof(colon + 1, &end) : 0;
    if (!colon || end == colon + 1 || *end) cli_fail("a scaled adapter is given as FILE:SCALE, not '%s'", text);
    *colon = '\0';
    return scale;
}

static void load_all(use_list *uses, const infer_model *model, const char *list, int is_scaled) {
    while (*list) {
        if (uses->count == CLI_COUNT(uses->items)) cli_fail("over %zu adapters are given", uses->count);
        const size_t length = strcspn(list, ",");
        char *path = memcpy(cli_allocate(length + 1, 1), list, length);
        list += length + (list[length] == ',');
        infer_adapter_use *use = &uses->items[uses->count++];
        infer_error err;
        use->scale = is_scaled ? cut_scale(path) : 1;
        use->adapter = infer_adapter_load(model, path, &err);
        cli_check_file(path, &err);
        free(path);
    }
}

/* As in llama.cpp, 0 or less is the model's own end. */
static uint32_t range_end(const cli_values *range, size_t which) {
    if (!range->count) return 0;
    const int64_t layer =
        cli_integer("--control-vector-layer-range", range->items[range->count - 2 + which], -1, INT32_MAX);
    return layer < 0 ? 0 : (uint32_t)layer;
}

void cli_adapt(const cli_adapters *adapters, const infer_model *model, infer_context *context) {
    use_list uses = {0};
    for (size_t i = 0; i < adapters->plain.count; i++) load_all(&uses, model, adapters->plain.items[i], 0);
    for (size_t i = 0; i < adapters->scaled.count; i++) load_all(&uses, model, adapters->scaled.items[i], 1);
    if (!uses.count) return;
    for (size_t i = 0; i < uses.count; i++) {
        uses.items[i].first_layer = range_end(&adapters->layer_range, 0);
        uses.items[i].last_layer = range_end(&adapters->layer_range, 1);
    }
    infer_error err;
    infer_set_adapters(context, uses.items, uses.count, &err);
    cli_check(&err);
    for (size_t i = 0; i < uses.count; i++) infer_adapter_free((infer_adapter *)uses.items[i].adapter);
}
