/* Reads a model's keys and tensors, and checks them. The first error sticks; later calls give NULL or a harmless count,
 * so that a plan can be written top to bottom. */

enum {
    INFER__MAX_WIDTH = 1 << 24, /* of any slot, so that sums of a few widths fit 32 bits */
    INFER__MAX_LAYERS = 1024,
    INFER__MAX_HEADS = 4096,
    INFER__MAX_HEAD_SIZE = 4096,
    INFER__MAX_TAPS = 8
};

typedef struct infer__builder {
    const infer_gguf *gguf;
    const infer__architecture *architecture;
    infer__heap *heap;
    infer__arena *arena; /* owns what the plan points at */
    const infer_tensor *tensors;
    size_t tensor_count;
    unsigned char *is_used; /* for each tensor */
    uint32_t layer;         /* picks from a key that is an array */
    char prefix[32];        /* of tensors' names: "blk.3." */
    char key[96];
    infer_error error;
} infer__builder;

#define INFER__REFUSE(builder, ...) ((void)((builder)->error.code || infer__fail(&(builder)->error, __VA_ARGS__)))

static int infer__has_trait(const infer__builder *builder, uint32_t trait) {
    return (builder->architecture->traits & trait) != 0;
}

static void *infer__builder_allocate(infer__builder *builder, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size) INFER__REFUSE(builder, INFER_ERROR_OUT_OF_MEMORY, "the plan is too large");
    if (builder->error.code) return NULL;
    return infer__arena_take(builder->arena, builder->heap, count * size, "plan", &builder->error);
}

/* ---- Keys ---- */

/* "llama.block_count" for "block_count". Lasts until the next call. */
static const char *infer__model_key(infer__builder *builder, const char *name) {
    snprintf(builder->key, sizeof builder->key, "%s.%s", builder->architecture->name, name);
    return builder->key;
}

static const infer_value *infer__model_value(infer__builder *builder, const char *name) {
    return infer_gguf_value(builder->gguf, infer__model_key(builder, name));
}

/* An integer or a boolean, from `least` to `most`. The key is required if `standard` is below `least`. */
static uint32_t infer__read_integer(infer__builder *builder, const char *name, uint32_t standard, uint32_t least,
                                    uint32_t most) {
    const infer_value *found = infer__model_value(builder, name);
    int64_t integer = standard;
    if (found) {
        const int is_array = found->type == INFER_VALUE_ARRAY;
        const infer_value value = is_array ? infer_value_element(found, builder->layer) : *found;
        if (is_array && builder->layer >= found->count) {
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' lacks layer %u", builder->key, builder->layer);
        }
        if (!infer__value_is_integer(value.type) && value.type != INFER_VALUE_BOOL) {
            INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' must be an integer", builder->key);
        }
        integer = value.integer;
    } else if (standard < least) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "the file lacks the key '%s'", builder->key);
    }
    if (integer < least || integer > most) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' is %lld, and must be from %u to %u", builder->key,
                      (long long)integer, least, most);
    }
    return builder->error.code ? least : (uint32_t)integer;
}

/* From 1 to `most`. The key is required if `standard` is 0. */
static uint32_t infer__read_count(infer__builder *builder, const char *name, uint32_t standard, uint32_t most) {
    return infer__read_integer(builder, name, standard, 1, most);
}

/* The same for a count that must divide `whole`. */
static uint32_t infer__read_divisor(infer__builder *builder, const char *name, uint32_t standard, uint32_t whole) {
    const uint32_t count = infer__read_count(builder, name, standard, whole);
    if (whole % count == 0) return count;
    INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' is %u, which does not divide %u", builder->key, count, whole);
    return 1;
}

static int infer__read_flag(infer__builder *builder, const char *name, int standard) {
    return (int)infer__read_integer(builder, name, (uint32_t)standard, 0, 1);
}

/* A number that is not negative. Converters write 0 for "not set", so that also gives `standard`. */
static float infer__read_number(infer__builder *builder, const char *name, infer__need need, float standard) {
    const char *key = infer__model_key(builder, name);
    float number = 0;
    if (!builder->error.code) infer__gguf_float(builder->gguf, key, need, &number, &builder->error);
    if (number < 0) INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "key '%s' must not be negative", key);
    return number > 0 ? number : standard;
}

/* ---- Tensors ---- */

/* The tensor `prefix + stem + suffix`, of any shape. */
static const infer_tensor *infer__find_tensor(infer__builder *builder, const char *stem, const char *suffix,
                                              infer__need need) {
    char name[96];
    snprintf(name, sizeof name, "%s%s%s", builder->prefix, stem, suffix);
    const infer_tensor *tensor = infer_gguf_tensor(builder->gguf, name);
    if (!tensor && need == INFER__REQUIRED) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "the file lacks the tensor '%s'", name);
    }
    return tensor;
}

static int infer__has_weights(infer__builder *builder, const char *stem) {
    return infer__find_tensor(builder, stem, ".weight", INFER__OPTIONAL) != NULL;
}

/* For a size that no key gives reliably. */
static uint32_t infer__weights_dimension(infer__builder *builder, const char *stem, int index) {
    const infer_tensor *tensor = infer__find_tensor(builder, stem, ".weight", INFER__REQUIRED);
    if (!tensor || tensor->dimensions[index] <= INFER__MAX_WIDTH)
        return tensor ? (uint32_t)tensor->dimensions[index] : 1;
    INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%s' has a dimension of %llu, and %d is the most",
                  tensor->name, (unsigned long long)tensor->dimensions[index], INFER__MAX_WIDTH);
    return 1;
}

/* Checks the shape, and counts the tensor as used. Accepts NULL. */
static const infer_tensor *infer__accept_tensor(infer__builder *builder, const infer_tensor *tensor, uint64_t width,
                                                uint64_t rows, uint64_t matrices) {
    if (!tensor) return NULL;
    const uint64_t *found = tensor->dimensions;
    const infer__type *type = infer__type_info(tensor->type);
    if (found[0] != width || found[1] != rows || found[2] != matrices || found[3] != 1) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT,
                      "tensor '%s' is %.0f x %.0f x %.0f%s, and the model needs %.0f x %.0f x %.0f", tensor->name,
                      (double)found[0], (double)found[1], (double)found[2], found[3] != 1 ? " x more" : "",
                      (double)width, (double)rows, (double)matrices);
    }
    if (!type || !type->dequantize) {
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%s' has the type %s, which is not supported",
                      tensor->name, type ? type->name : "of an unknown number");
    }
    if (builder->error.code) return NULL;
    builder->is_used[tensor - builder->tensors] = 1;
    return tensor;
}

/* `rows` rows of `width` numbers, as floats that the plan owns. */
static float *infer__take_floats(infer__builder *builder, const char *stem, const char *suffix, infer__need need,
                                 uint32_t width, uint32_t rows) {
    const infer_tensor *tensor =
        infer__accept_tensor(builder, infer__find_tensor(builder, stem, suffix, need), width, rows, 1);
    float *values = tensor ? (float *)infer__builder_allocate(builder, width, rows * sizeof(float)) : NULL;
    if (values) infer__type_info(tensor->type)->dequantize(tensor->data, values, (size_t)width * rows);
    return values;
}

static float *infer__take_vector(infer__builder *builder, const char *stem, const char *suffix, infer__need need,
                                 uint32_t count) {
    return infer__take_floats(builder, stem, suffix, need, count, 1);
}

/* `times` copies of `count` values. */
static float *infer__repeat_floats(infer__builder *builder, const float *values, uint32_t count, uint32_t times) {
    float *copies = values ? (float *)infer__builder_allocate(builder, times, count * sizeof(float)) : NULL;
    for (size_t i = 0; copies && i < times; i++) memcpy(copies + i * count, values, count * sizeof *values);
    return copies;
}

/* NVFP4 checkpoints have a factor for each matrix. Their scales for rounding activations and the cache are of no use
 * here. Returns 0 if there is no factor. */
static float infer__take_factor(infer__builder *builder, const char *stem, int is_single) {
    const char *const unused[] = {".input_scale", ".k_scale", ".v_scale"};
    for (size_t i = 0; i < INFER__COUNT(unused); i++) {
        const infer_tensor *tensor = infer__find_tensor(builder, stem, unused[i], INFER__OPTIONAL);
        if (tensor) builder->is_used[tensor - builder->tensors] = 1;
    }
    const infer_tensor *tensor = infer__find_tensor(builder, stem, ".scale", INFER__OPTIONAL);
    if (!is_single || !tensor || tensor->dimensions[0] != 1) return 0;
    const float *factor = infer__take_vector(builder, stem, ".scale", INFER__REQUIRED, 1);
    if (factor && !isnormal(*factor)) {
        INFER__REFUSE(builder, INFER_ERROR_CORRUPT, "tensor '%s' holds %g", tensor->name, *factor);
    }
    return factor ? *factor : 0;
}

/* A stack of matrices, with their bias if the file has one. */
static infer__segment infer__take_stack(infer__builder *builder, const char *stem, uint32_t inputs, uint32_t outputs,
                                        uint32_t matrices) {
    infer__segment segment;
    INFER__ZERO(segment);
    const infer_tensor *tensor = infer__find_tensor(builder, stem, ".weight", INFER__REQUIRED);
    segment.weights = infer__accept_tensor(builder, tensor, inputs, outputs, matrices);
    segment.stack_stride = segment.weights ? (size_t)(tensor->size / matrices) : 0;
    segment.bias = infer__take_floats(builder, stem, ".bias", INFER__OPTIONAL, outputs, matrices);
    segment.factor = infer__take_factor(builder, stem, !strstr(stem, "_exps") && strcmp(stem, "token_embd") != 0);
    return segment;
}

/* A view of `count` rows of each matrix. */
static infer__segment infer__segment_rows(infer__builder *builder, infer__segment whole, uint32_t first,
                                          uint32_t count) {
    infer_tensor *view = (infer_tensor *)infer__builder_allocate(builder, 1, sizeof(infer_tensor));
    if (!view) return whole;
    *view = *whole.weights;
    const size_t row_bytes = (size_t)infer_row_size(view->type, view->dimensions[0]);
    const size_t matrices = (size_t)view->dimensions[2];
    view->data = (const char *)view->data + first * row_bytes;
    view->dimensions[1] = count;
    view->size = row_bytes * count * matrices;
    float *bias = whole.bias ? (float *)infer__builder_allocate(builder, matrices, count * sizeof(float)) : NULL;
    for (size_t i = 0; bias && i < matrices; i++) {
        memcpy(bias + i * count, whole.bias + i * infer__segment_outputs(&whole) + first, count * sizeof *bias);
    }
    whole.weights = view;
    whole.bias = bias;
    return whole;
}

static void infer__skip_tensors(infer__builder *builder, const char *prefix) {
    for (size_t i = 0; i < builder->tensor_count; i++) {
        if (!strncmp(builder->tensors[i].name, prefix, strlen(prefix))) builder->is_used[i] = 1;
    }
}

/* A tensor that no step reads is a part of the model that we would leave out, and get wrong results. */
static void infer__refuse_unused_tensors(infer__builder *builder) {
    for (size_t i = 0; i < builder->tensor_count && !builder->error.code; i++) {
        if (builder->is_used[i]) continue;
        INFER__REFUSE(builder, INFER_ERROR_UNSUPPORTED, "tensor '%.96s' is no part of the supported '%s' architecture",
                      builder->tensors[i].name, builder->architecture->name);
    }
}
