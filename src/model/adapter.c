/* Reads an adapter's file, and checks it against a model. */

/* Adds `scale` times B A to one of the model's matrices. An embedding's A is transposed: it has a row for each token.
 */
typedef struct infer__lora {
    const infer_tensor *a, *b;
    uint32_t rank; /* 0 if the matrix is left alone */
    float scale;
} infer__lora;

struct infer_adapter {
    infer__heap heap;
    infer_gguf *gguf;
    const infer_gguf *base;          /* the model's file */
    infer__lora *loras;              /* one for each of its tensors, or NULL */
    const infer_tensor **directions; /* a control vector's, for each layer; it or any of them may be NULL */
    uint64_t digest;
};

enum { INFER__MAX_RANK = 4096 };

#define INFER__OTHER_MODEL "the adapter was made for another model: "
#define INFER__TOKEN_EMBEDDING "token_embd.weight"

static size_t infer__tensor_index(const infer_gguf *gguf, const char *name) {
    size_t count;
    return (size_t)(infer_gguf_tensor(gguf, name) - infer_gguf_tensors(gguf, &count));
}

/* A head that is tied to the embedding is adapted apart from it, under the usual name of a head. */
static int infer__is_tied_head(const infer__step *step) {
    return step->kind == INFER__STEP_PRODUCT && !strcmp(step->segments[0].weights->name, INFER__TOKEN_EMBEDDING);
}

static int infer__takes_lora(const infer__step *step) {
    if (step->kind == INFER__STEP_EMBED) return !strcmp(step->segments[0].weights->name, INFER__TOKEN_EMBEDDING);
    return step->kind == INFER__STEP_PRODUCT && !step->input_stride;
}

/* A tied head's is the one after the tensors'. */
static infer__lora *infer__find_lora(const infer_adapter *adapter, const infer__step *step, uint32_t segment) {
    size_t index;
    infer_gguf_tensors(adapter->base, &index);
    if (!infer__is_tied_head(step)) index = infer__tensor_index(adapter->base, step->segments[segment].weights->name);
    return &adapter->loras[index];
}

static int infer__has_shape(const infer_tensor *tensor, uint64_t width, uint64_t rows) {
    const uint64_t *found = tensor->dimensions;
    return found[0] == width && found[1] == rows && found[2] == 1 && found[3] == 1;
}

/* Gives a segment its LoRA, if the file has both halves of one, and marks them as used. */
static int infer__pair_lora(infer_adapter *adapter, const infer__step *step, uint32_t segment, float alpha,
                            unsigned char *is_used, infer_error *err) {
    const infer_tensor *whole = infer_gguf_tensor(adapter->base, step->segments[segment].weights->name), *halves[2];
    const char *target = infer__is_tied_head(step) ? "output.weight" : whole->name;
    char name[128];
    for (int i = 0; i < 2; i++) {
        snprintf(name, sizeof name, "%.96s.lora_%c", target, "ab"[i]);
        halves[i] = infer_gguf_tensor(adapter->gguf, name);
        if (halves[i]) is_used[infer__tensor_index(adapter->gguf, name)] = 1;
    }
    if (!halves[0] && !halves[1]) return 1;
    if (!halves[0] || !halves[1]) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "the adapter lacks the tensor '%s.lora_%c'", target,
                           halves[0] ? 'b' : 'a');
    }
    const uint64_t width = whole->dimensions[0], rows = whole->dimensions[1], rank = halves[1]->dimensions[0];
    const int fits = step->kind == INFER__STEP_EMBED
                         ? infer__has_shape(halves[0], rank, rows) && infer__has_shape(halves[1], rank, width)
                         : infer__has_shape(halves[0], width, rank) && infer__has_shape(halves[1], rank, rows);
    if (!fits) {
        return infer__fail(err, INFER_ERROR_ARGUMENT,
                           INFER__OTHER_MODEL "its %.0f x %.0f and %.0f x %.0f do not fit '%s', which is %.0f x %.0f",
                           (double)halves[0]->dimensions[0], (double)halves[0]->dimensions[1], (double)rank,
                           (double)halves[1]->dimensions[1], target, (double)width, (double)rows);
    }
    if (rank > INFER__MAX_RANK) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the rank for '%s' is over %d", target, INFER__MAX_RANK);
    }
    const infer__lora lora = {halves[0], halves[1], (uint32_t)rank, alpha != 0 ? alpha / (float)rank : 1};
    *infer__find_lora(adapter, step, segment) = lora;
    return 1;
}

/* Whether the plan is a range of layers that has no use for this matrix. */
static int infer__lies_outside(const infer__plan *plan, const char *name) {
    const infer__step *end = plan->steps + plan->step_count;
    for (const infer__step *step = plan->steps; step < end; step++) {
        if (step->kind == INFER__STEP_EXPERTS && !strcmp(step->experts.down.weights->name, name)) return 0;
        for (uint32_t i = 0; i < step->segment_count && !infer__is_tied_head(step); i++) {
            if (!strcmp(step->segments[i].weights->name, name)) return 0;
        }
    }
    return plan->steps->kind != INFER__STEP_EMBED || end[-1].output != INFER__SLOT_RESULT;
}

/* Leaving out a part of the adapter would give wrong results. */
static int infer__check_unpaired(const infer_adapter *adapter, const infer__plan *plan, const char *name,
                                 infer_error *err) {
    const char *suffix = strstr(name, ".lora_");
    char target[128];
    snprintf(target, sizeof target, "%.*s", (int)(suffix ? (size_t)(suffix - name) : strlen(name)), name);
    if (strcmp(target, "output.weight") != 0 && !infer_gguf_tensor(adapter->base, target)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, INFER__OTHER_MODEL "this one has no tensor '%s'", target);
    }
    if (suffix && infer__lies_outside(plan, target)) return 1;
    return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the adapter changes '%s', which is not supported", target);
}

static int infer__check_lora_keys(const infer_adapter *adapter, infer_error *err) {
    const char *type = "", *architecture = "", *own = "";
    if (!infer__gguf_string(adapter->gguf, "adapter.type", INFER__REQUIRED, &type, err) ||
        !infer__gguf_string(adapter->gguf, "general.architecture", INFER__REQUIRED, &architecture, err) ||
        !infer__gguf_string(adapter->base, "general.architecture", INFER__REQUIRED, &own, err)) {
        return 0;
    }
    if (infer_gguf_value(adapter->gguf, "adapter.alora.invocation_tokens")) type = "activated LoRA";
    if (strcmp(type, "lora") != 0) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "adapters of the type '%.32s' are not supported", type);
    }
    return !strcmp(architecture, own) ||
           infer__fail(err, INFER_ERROR_ARGUMENT, INFER__OTHER_MODEL "a '%.32s', not a '%s'", architecture, own);
}

static int infer__read_loras(infer_adapter *adapter, const infer__plan *plan, infer_error *err) {
    float alpha = 0;
    size_t count, base_count;
    const infer_tensor *tensors = infer_gguf_tensors(adapter->gguf, &count);
    infer_gguf_tensors(adapter->base, &base_count);
    if (!infer__check_lora_keys(adapter, err) ||
        !infer__gguf_float(adapter->gguf, "adapter.lora.alpha", INFER__OPTIONAL, &alpha, err)) {
        return 0;
    }
    adapter->loras = INFER__NEW(&adapter->heap, infer__lora, base_count + 1, "adapter", err);
    unsigned char *is_used = adapter->loras ? INFER__NEW(&adapter->heap, unsigned char, count, "adapter", err) : NULL;
    int ok = is_used != NULL;
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (uint32_t i = 0; ok && infer__takes_lora(step) && i < step->segment_count; i++)
            ok = infer__pair_lora(adapter, step, i, alpha, is_used, err);
    }
    for (size_t i = 0; ok && i < count; i++)
        ok = is_used[i] || infer__check_unpaired(adapter, plan, tensors[i].name, err);
    infer__release(&adapter->heap, is_used);
    return ok;
}

/* Some tools put Hugging Face's name for the architecture in the hint, so only a name of GGUF's can rule a file out. */
static int infer__check_model_hint(const infer_adapter *adapter, infer_error *err) {
    const char *hint = "", *own = infer__find_architecture(adapter->base, NULL)->name;
    if (!infer__gguf_string(adapter->gguf, "controlvector.model_hint", INFER__OPTIONAL, &hint, err)) return 0;
    for (size_t i = 0; i < INFER__COUNT(infer__architectures); i++) {
        if (strcmp(hint, infer__architectures[i].name) != 0 || !strcmp(hint, own)) continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, INFER__OTHER_MODEL "a '%s', not a '%s'", hint, own);
    }
    return 1;
}

static int infer__read_directions(infer_adapter *adapter, const infer__plan *plan, infer_error *err) {
    const uint32_t width = plan->widths[INFER__SLOT_RESIDUAL];
    if (plan->is_bidirectional) return infer__fail(err, INFER_ERROR_UNSUPPORTED, "an encoder takes no control vector");
    if (!infer__check_model_hint(adapter, err)) return 0;
    adapter->directions = INFER__NEW(&adapter->heap, const infer_tensor *, plan->layer_count, "adapter", err);
    if (!adapter->directions) return 0;
    size_t count;
    const infer_tensor *tensors = infer_gguf_tensors(adapter->gguf, &count);
    for (const infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        uint32_t layer = 0;
        for (char name[32]; layer < plan->layer_count; layer++) {
            snprintf(name, sizeof name, "direction.%u", layer);
            if (!strcmp(name, tensor->name)) break;
        }
        if (layer == plan->layer_count) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, INFER__OTHER_MODEL "'%.64s' is for none of these %u layers",
                               tensor->name, plan->layer_count);
        }
        if (!infer__has_shape(tensor, width, 1)) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, INFER__OTHER_MODEL "'%s' is %.0f x %.0f, not %u wide",
                               tensor->name, (double)tensor->dimensions[0], (double)tensor->dimensions[1], width);
        }
        adapter->directions[layer] = tensor;
    }
    return 1;
}

static uint64_t infer__hash_more(uint64_t hash, const void *data, size_t size) {
    const uint64_t both[2] = {hash, infer__hash_bytes((const char *)data, size)};
    return infer__hash_bytes((const char *)both, sizeof both);
}

/* Checks that every number is one that a half can hold, and takes the digest. */
static int infer__scan_adapter(infer_adapter *adapter, infer_error *err) {
    const infer_value *alpha = infer_gguf_value(adapter->gguf, "adapter.lora.alpha");
    if (alpha) adapter->digest = infer__hash_more(0, &alpha->number, sizeof alpha->number);
    size_t count;
    const infer_tensor *tensors = infer_gguf_tensors(adapter->gguf, &count);
    if (!count) return infer__fail(err, INFER_ERROR_CORRUPT, "the adapter holds no tensors");
    for (const infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const infer__type *type = infer__type_info(tensor->type);
        if (!type || !type->dequantize) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "tensor '%s' has a type that is not supported",
                               tensor->name);
        }
        float values[256]; /* whole blocks of any type */
        const size_t total = (size_t)(tensor->dimensions[0] * tensor->dimensions[1]);
        for (size_t at = 0; at < total; at += INFER__COUNT(values)) {
            const size_t piece = INFER__MIN(total - at, INFER__COUNT(values));
            type->dequantize((const char *)tensor->data + infer_row_size(tensor->type, at), values, piece);
            for (size_t i = 0; i < piece; i++) {
                if (fabsf(values[i]) <= 65504) continue;
                return infer__fail(err, INFER_ERROR_CORRUPT, "tensor '%s' holds %g", tensor->name, values[i]);
            }
        }
        adapter->digest = infer__hash_more(adapter->digest, tensor->name, strlen(tensor->name));
        adapter->digest = infer__hash_more(adapter->digest, tensor->data, (size_t)tensor->size);
    }
    return 1;
}

/* The adapter has its own file and the model's. */
static int infer__read_adapter(infer_adapter *adapter, const infer__plan *plan, infer_error *err) {
    const char *architecture = "";
    infer__gguf_string(adapter->gguf, "general.architecture", INFER__OPTIONAL, &architecture, NULL);
    const int is_lora = infer_gguf_value(adapter->gguf, "adapter.type") != NULL;
    if (!is_lora && strcmp(architecture, "controlvector") != 0) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the file is neither a LoRA nor a control vector");
    }
    return (is_lora ? infer__read_loras : infer__read_directions)(adapter, plan, err) &&
           infer__scan_adapter(adapter, err);
}
