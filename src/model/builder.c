/* Reads a model's keys and tensors, and checks them. The first error sticks and later calls do nothing, so that a plan
 * can be written top to bottom. */

enum { INFER__MAX_WIDTH = 1 << 24 }; /* of any slot, so that sums of a few widths fit 32 bits */

typedef struct infer__builder {
    const infer_gguf *gguf;
    const infer__architecture *architecture;
    infer__heap *heap;
    infer__arena *arena; /* owns what the plan points at */
    const infer_tensor *tensors;
    size_t tensor_count;
    unsigned char *is_used; /* for each tensor */
    char prefix[32];        /* of tensors' names: "blk.3." */
    char key[96];
    infer_error error;
} infer__builder;

#define INFER__REFUSE(builder, ...) ((void)((builder)->error.code || infer__fail(&(builder)->error, __VA_ARGS__)))

/* "llama.block_count" for "block_count". Lasts until the next call. */
static const char *infer__model_key(infer__builder *builder, const char *name) {
    snprintf(builder->key, sizeof builder->key, "%s.%s", builder->architecture->name, name);
    return builder->key;
}

/* A count from 1 to `most`. The key is required if `standard` is 0. */
static uint32_t infer__read_count(infer__builder *builder, const char *name, uint32_t standard, uint32_t most) {
    const char *key = infer__model_key(builder, name);
    uint32_t count = standard;
    if (builder->error.code) return 1;
    infer__gguf_u32(builder->gguf, key, standard ? INFER__OPTIONAL : INFER__REQUIRED, &count, &builder->error);
    if (count && count <= most) return count;
    INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' is %u, and must be from 1 to %u", key, count, most);
    return 1;
}

/* A number that is not negative. Converters write 0 for "not set", so that also gives `standard`. */
static float infer__read_number(infer__builder *builder, const char *name, infer__need need, float standard) {
    const char *key = infer__model_key(builder, name);
    float number = 0;
    if (!builder->error.code) infer__gguf_float(builder->gguf, key, need, &number, &builder->error);
    if (number < 0) INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' must not be negative", key);
    return number > 0 ? number : standard;
}

static void *infer__builder_allocate(infer__builder *builder, size_t count, size_t size) {
    if (builder->error.code) return NULL;
    return infer__arena_take(builder->arena, builder->heap, count * size, "plan", &builder->error);
}

/* The tensor `prefix + stem + suffix`, of `rows` rows of `width` weights. `rows` is 0 to take any count. */
static const infer_tensor *infer__take_tensor(infer__builder *builder, const char *stem, const char *suffix,
                                              infer__need need, uint32_t width, uint32_t rows) {
    char name[96];
    snprintf(name, sizeof name, "%s%s%s", builder->prefix, stem, suffix);
    const infer_tensor *tensor = infer_gguf_tensor(builder->gguf, name);
    if (!tensor) {
        if (need == INFER__REQUIRED)
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "the file lacks the tensor '%s'", name);
        return NULL;
    }
    const uint64_t *found = tensor->dimensions;
    const infer__type *type = infer__type_info(tensor->type);
    if (!rows) rows = (uint32_t)INFER__MIN(found[1], (uint64_t)INFER__MAX_WIDTH);
    if (found[0] != width || found[1] != rows || found[2] != 1 || found[3] != 1) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "tensor '%s' is %llu x %llu%s, and the model needs %u x %u", name,
                      (unsigned long long)found[0], (unsigned long long)found[1],
                      found[2] != 1 || found[3] != 1 ? " x more" : "", width, rows);
    }
    if (!type || !type->dequantize) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%s' has the type %s, which is not supported", name,
                      type ? type->name : "of an unknown number");
    }
    if (builder->error.code) return NULL;
    builder->is_used[tensor - builder->tensors] = 1;
    return tensor;
}

/* A vector, as aligned floats that the plan owns. */
static const float *infer__take_vector(infer__builder *builder, const char *stem, const char *suffix, infer__need need,
                                       uint32_t count) {
    const infer_tensor *tensor = infer__take_tensor(builder, stem, suffix, need, count, 1);
    float *values = tensor ? (float *)infer__builder_allocate(builder, count, sizeof(float)) : NULL;
    if (values) infer__type_info(tensor->type)->dequantize(tensor->data, values, count);
    return values;
}

/* A tensor that no step reads is a part of the model that we would leave out, and get wrong results. */
static void infer__refuse_unused_tensors(infer__builder *builder) {
    for (size_t i = 0; i < builder->tensor_count && !builder->error.code; i++) {
        if (builder->is_used[i]) continue;
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%.96s' is no part of the supported '%s' architecture",
                      builder->tensors[i].name, builder->architecture->name);
    }
}
