/* Small random models, built in memory, and ways to compare what they compute. Include infer.h's implementation first.
 *
 *     tiny_spec spec = tiny_default("qwen3");
 *     tiny_set_types(&spec, INFER_TYPE_Q4_K);
 *     tiny_file file = tiny_build(&spec);
 *     infer_model *model = tiny_load(&file, "cpu", &err);
 */
#ifndef TINY_MODEL_H
#define TINY_MODEL_H

#include "check.h"

#include <math.h>

typedef enum tiny_part {
    TINY_EMBEDDING,
    TINY_Q,
    TINY_K,
    TINY_V,
    TINY_OUTPUT,
    TINY_GATE,
    TINY_UP,
    TINY_DOWN,
    TINY_HEAD,
    TINY_PARTS
} tiny_part;

typedef struct tiny_spec {
    const char *architecture; /* "qwen2" gets biases, and "qwen3" head norms */
    uint32_t layers, width, ffn, heads, kv_heads, head_size, vocabulary, context_length;
    int tied;
    int all_biases; /* on every product, whatever the architecture */
    int has_scales; /* every product's weights are stored larger, with a tensor that scales them back, as NVFP4's are */
    float rope_base, rope_factor;
    const char *rope_scaling;                        /* NULL, "linear" or "yarn" */
    uint32_t rope_dimensions, rope_original_context; /* 0 leaves the key out */
    int rope_freqs;                                  /* adds llama 3's tensor of factors */
    infer_type types[TINY_PARTS];                    /* a row must be whole blocks: 32 weights, or 256 for K types */
    uint64_t seed;
    const char *chat_template;
    const char *const
        *markers; /* names for the last tokens, counting down, and NULL. Those like <|x|> are control tokens */
    /* For broken files. */
    const char *omit;         /* a key or tensor to leave out */
    const char *extra_tensor; /* the name of one more */
} tiny_spec;

typedef struct tiny_file {
    unsigned char *data;
    size_t size;
} tiny_file;

static const infer_type tiny_types[] = {INFER_TYPE_F32,  INFER_TYPE_F16,  INFER_TYPE_BF16, INFER_TYPE_Q4_0,
                                        INFER_TYPE_Q4_1, INFER_TYPE_Q5_0, INFER_TYPE_Q5_1, INFER_TYPE_Q8_0,
                                        INFER_TYPE_Q4_K, INFER_TYPE_Q5_K, INFER_TYPE_Q6_K};
enum { TINY_TYPE_COUNT = sizeof tiny_types / sizeof tiny_types[0] };

/* F32 throughout, with widths that every type can take. */
static inline tiny_spec tiny_default(const char *architecture) {
    tiny_spec spec;
    memset(&spec, 0, sizeof spec);
    spec.architecture = architecture;
    spec.layers = 2;
    spec.width = spec.ffn = 256;
    spec.heads = 4;
    spec.kv_heads = 2;
    spec.head_size = 64;
    spec.vocabulary = 300;
    spec.context_length = 512;
    spec.rope_base = 10000;
    spec.seed = 1;
    return spec;
}

static inline void tiny_set_types(tiny_spec *spec, infer_type type) {
    for (int part = 0; part < TINY_PARTS; part++) spec->types[part] = type;
}

/* ---- Bytes ---- */

/* Returns where the bytes went. NULL appends zeros. */
static inline unsigned char *tiny_append(tiny_file *file, const void *bytes, size_t size) {
    unsigned char *grown = (unsigned char *)realloc(file->data, file->size + size + 1);
    if (!grown) abort();
    file->data = grown;
    file->size += size;
    grown += file->size - size;
    return (unsigned char *)(bytes ? memcpy(grown, bytes, size) : memset(grown, 0, size));
}

static inline void tiny_append_u32(tiny_file *file, uint32_t value) {
    tiny_append(file, &value, sizeof value);
}

static inline void tiny_append_u64(tiny_file *file, uint64_t value) {
    tiny_append(file, &value, sizeof value);
}

static inline void tiny_append_string(tiny_file *file, const char *text) {
    tiny_append_u64(file, strlen(text));
    tiny_append(file, text, strlen(text));
}

static inline void tiny_pad(tiny_file *file) {
    tiny_append(file, NULL, (32 - file->size % 32) % 32);
}

static inline void tiny_free(tiny_file *file) {
    free(file->data);
    file->data = NULL;
}

/* ---- Weights ---- */

/* From -1 to 1. */
static inline float tiny_uniform(uint64_t *random) {
    return (float)(check_random(random) >> 40) / (1 << 23) - 1;
}

static inline void tiny_store_half(unsigned char *at, float value) {
    const uint16_t half = infer__float_to_half(value);
    memcpy(at, &half, sizeof half);
}

/* Q4_K's and Q5_K's twelve bytes. A minimum near its scale keeps each group near zero mean, and lets a test tell the
 * two apart. */
static inline void tiny_group_scales(unsigned char *packed, uint64_t *random) {
    for (int i = 0; i < 4; i++) {
        int scale[2], minimum[2];
        for (int k = 0; k < 2; k++) {
            scale[k] = 8 + (int)(check_random(random) % 52);
            minimum[k] = scale[k] - 4 + (int)(check_random(random) % 9);
        }
        packed[i] = (unsigned char)(scale[0] | scale[1] >> 4 << 6);
        packed[i + 4] = (unsigned char)(minimum[0] | minimum[1] >> 4 << 6);
        packed[i + 8] = (unsigned char)((scale[1] & 15) | (minimum[1] & 15) << 4);
    }
}

/* One block of weights whose mean is about zero and whose RMS is about `size`. */
static inline void tiny_block(infer_type type, unsigned char *block, float size, uint64_t *random) {
    const float value = tiny_uniform(random) * size * sqrtf(3), varied = size * (1 + 0.3f * tiny_uniform(random));
    const float signed_size = value < 0 ? -varied : varied;
    const float levels = type == INFER_TYPE_Q4_0 || type == INFER_TYPE_Q4_1 || type == INFER_TYPE_Q4_K ? 16 : 32;
    const float spread = levels / sqrtf(12), middle = (levels - 1) / 2; /* of codes drawn evenly */
    const uint32_t block_bytes = infer__type_info(type)->block_bytes;
    for (uint32_t i = 0; block_bytes > 4 && i < block_bytes; i++) block[i] = (unsigned char)check_random(random);
    switch (type) {
    case INFER_TYPE_F32:
        memcpy(block, &value, 4);
        break;
    case INFER_TYPE_F16:
        tiny_store_half(block, value);
        break;
    case INFER_TYPE_BF16:
        memcpy(block, (const char *)&value + 2, 2);
        break;
    case INFER_TYPE_Q4_0:
    case INFER_TYPE_Q5_0:
        tiny_store_half(block, signed_size / spread);
        break;
    case INFER_TYPE_Q8_0:
        tiny_store_half(block, varied / 74);
        break;
    case INFER_TYPE_Q4_1:
    case INFER_TYPE_Q5_1:
        tiny_store_half(block, varied / spread);
        tiny_store_half(block + 2, -varied / spread * middle);
        break;
    case INFER_TYPE_Q4_K:
    case INFER_TYPE_Q5_K:
        tiny_store_half(block, varied / spread / 37);
        tiny_store_half(block + 2, varied / spread / 37 * middle);
        tiny_group_scales(block + 4, random);
        break;
    case INFER_TYPE_Q6_K:
        tiny_store_half(block + 208, signed_size / 18.5f / 74);
        break;
    default:
        break;
    }
}

/* ---- The file ---- */

typedef struct tiny_builder {
    const tiny_spec *spec;
    tiny_file values, tensors, weights;
    uint64_t value_count, tensor_count, random;
    char prefix[32];
} tiny_builder;

/* Starts an entry, and returns 0 if it is to be left out. */
static inline int tiny_key(tiny_builder *builder, const char *name, infer_value_type type) {
    char key[128];
    snprintf(key, sizeof key, "%s%s", builder->prefix, name);
    if (builder->spec->omit && !strcmp(builder->spec->omit, key)) return 0;
    tiny_append_string(&builder->values, key);
    tiny_append_u32(&builder->values, type);
    builder->value_count++;
    return 1;
}

static inline void tiny_u32(tiny_builder *builder, const char *name, uint32_t value) {
    if (value && tiny_key(builder, name, INFER_VALUE_U32)) tiny_append_u32(&builder->values, value);
}

static inline void tiny_float(tiny_builder *builder, const char *name, float value) {
    if (value != 0 && tiny_key(builder, name, INFER_VALUE_F32)) tiny_append(&builder->values, &value, sizeof value);
}

static inline void tiny_text(tiny_builder *builder, const char *name, const char *value) {
    if (value && tiny_key(builder, name, INFER_VALUE_STRING)) tiny_append_string(&builder->values, value);
}

/* Returns how many elements to append. */
static inline uint32_t tiny_token_array(tiny_builder *builder, const char *name, infer_value_type type) {
    if (!tiny_key(builder, name, INFER_VALUE_ARRAY)) return 0;
    tiny_append_u32(&builder->values, type);
    tiny_append_u64(&builder->values, builder->spec->vocabulary);
    return builder->spec->vocabulary;
}

enum { TINY_BOS = 1, TINY_EOS = 2, TINY_FIRST_BYTE = 3, TINY_SPACE = 259 };

static inline const char *tiny_marker(const tiny_spec *spec, uint32_t id) {
    for (uint32_t i = 0; spec->markers && spec->markers[i]; i++) {
        if (id == spec->vocabulary - 1 - i) return spec->markers[i];
    }
    return NULL;
}

/* <unk>, <s>, </s>, the 256 bytes, a space, a to z, and then numbered fillers. */
static inline void tiny_vocabulary(tiny_builder *builder) {
    static const char *const first[] = {"<unk>", "<s>", "</s>"};
    tiny_text(builder, "tokenizer.ggml.model", "llama");
    tiny_text(builder, "tokenizer.chat_template", builder->spec->chat_template);
    for (uint32_t id = 0, count = tiny_token_array(builder, "tokenizer.ggml.tokens", INFER_VALUE_STRING); id < count;
         id++) {
        char text[16] = "\xe2\x96\x81";
        if (id < TINY_FIRST_BYTE) {
            snprintf(text, sizeof text, "%s", first[id]);
        } else if (id < TINY_SPACE) {
            snprintf(text, sizeof text, "<0x%02X>", id - TINY_FIRST_BYTE);
        } else if (id > TINY_SPACE + 26) {
            snprintf(text, sizeof text, "[%u]", id);
        } else if (id > TINY_SPACE) {
            snprintf(text, sizeof text, "%c", (int)('a' + id - TINY_SPACE - 1));
        }
        const char *marker = tiny_marker(builder->spec, id);
        tiny_append_string(&builder->values, marker ? marker : text);
    }
    tiny_append(&builder->values, NULL,
                sizeof(float) * tiny_token_array(builder, "tokenizer.ggml.scores", INFER_VALUE_F32));
    for (uint32_t id = 0, count = tiny_token_array(builder, "tokenizer.ggml.token_type", INFER_VALUE_I32); id < count;
         id++) {
        const infer_token_kind special = id ? INFER_TOKEN_CONTROL : INFER_TOKEN_UNKNOWN;
        const char *marker = tiny_marker(builder->spec, id);
        infer_token_kind plain = id < TINY_SPACE ? INFER_TOKEN_BYTE : INFER_TOKEN_NORMAL;
        if (marker) plain = marker[1] == '|' ? INFER_TOKEN_CONTROL : INFER_TOKEN_USER_DEFINED;
        tiny_append_u32(&builder->values, id < TINY_FIRST_BYTE ? special : plain);
    }
}

static inline void tiny_metadata(tiny_builder *builder) {
    const tiny_spec *spec = builder->spec;
    tiny_text(builder, "general.architecture", spec->architecture);
    tiny_text(builder, "general.name", "tiny");
    tiny_vocabulary(builder);
    snprintf(builder->prefix, sizeof builder->prefix, "%s.", spec->architecture);
    tiny_u32(builder, "block_count", spec->layers);
    tiny_u32(builder, "context_length", spec->context_length);
    tiny_u32(builder, "embedding_length", spec->width);
    tiny_u32(builder, "feed_forward_length", spec->ffn);
    tiny_u32(builder, "attention.head_count", spec->heads);
    tiny_u32(builder, "attention.head_count_kv", spec->kv_heads);
    tiny_u32(builder, "attention.key_length", spec->head_size);
    tiny_u32(builder, "attention.value_length", spec->head_size);
    tiny_float(builder, "attention.layer_norm_rms_epsilon", 1e-5f);
    tiny_float(builder, "rope.freq_base", spec->rope_base);
    tiny_u32(builder, "rope.dimension_count", spec->rope_dimensions);
    tiny_text(builder, "rope.scaling.type", spec->rope_scaling);
    tiny_float(builder, "rope.scaling.factor", spec->rope_factor);
    tiny_u32(builder, "rope.scaling.original_context_length", spec->rope_original_context);
    builder->prefix[0] = '\0';
}

/* Returns the tensor's zeroed bytes, or NULL if it is to be left out. `rows` is 0 for a vector. */
static inline unsigned char *tiny_add_tensor(tiny_builder *builder, const char *stem, const char *suffix,
                                             infer_type type, uint32_t width, uint32_t rows) {
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", builder->prefix, stem, suffix);
    if (builder->spec->omit && !strcmp(builder->spec->omit, name)) return NULL;
    tiny_pad(&builder->weights);
    tiny_append_string(&builder->tensors, name);
    tiny_append_u32(&builder->tensors, rows ? 2 : 1);
    tiny_append_u64(&builder->tensors, width);
    if (rows) tiny_append_u64(&builder->tensors, rows);
    tiny_append_u32(&builder->tensors, type);
    tiny_append_u64(&builder->tensors, builder->weights.size);
    builder->tensor_count++;
    return tiny_append(&builder->weights, NULL, (size_t)infer_row_size(type, width) * (rows ? rows : 1));
}

static inline void tiny_vector(tiny_builder *builder, const char *stem, const char *suffix, uint32_t count,
                               float middle, float reach) {
    unsigned char *bytes = tiny_add_tensor(builder, stem, suffix, INFER_TYPE_F32, count, 0);
    for (size_t i = 0; bytes && i < count; i++) {
        const float value = middle + reach * tiny_uniform(&builder->random);
        memcpy(bytes + i * sizeof value, &value, sizeof value);
    }
}

static inline void tiny_norm(tiny_builder *builder, const char *stem, uint32_t count) {
    tiny_vector(builder, stem, ".weight", count, 1, 0.3f);
}

static inline void tiny_matrix(tiny_builder *builder, const char *stem, tiny_part part, uint32_t width, uint32_t rows) {
    const tiny_spec *spec = builder->spec;
    const infer_type type = spec->types[part];
    const size_t size = (size_t)infer_row_size(type, width) * rows;
    const int is_qkv = part == TINY_Q || part == TINY_K || part == TINY_V;
    /* Sharp queries make attention depend on position; an embedding of 1 keeps the token's share of the residual. */
    const float gain = part == TINY_Q ? 2.0f : 1.0f;
    const float rms = part == TINY_EMBEDDING && !spec->tied ? 1 : gain / sqrtf((float)width);
    const float scale = spec->has_scales && part != TINY_EMBEDDING ? ldexpf(1, -8 - (int)part % 3) : 1;
    if (scale != 1) {
        memcpy(tiny_add_tensor(builder, stem, ".scale", INFER_TYPE_F32, 1, 0), &scale, sizeof scale);
        memcpy(tiny_add_tensor(builder, stem, ".input_scale", INFER_TYPE_F32, 1, 0), &rms, sizeof rms);
    }
    unsigned char *bytes = tiny_add_tensor(builder, stem, ".weight", type, width, rows);
    for (size_t at = 0; bytes && at < size; at += infer__type_info(type)->block_bytes) {
        tiny_block(type, bytes + at, rms / scale, &builder->random);
    }
    if (part != TINY_EMBEDDING && (spec->all_biases || (is_qkv && !strcmp(spec->architecture, "qwen2")))) {
        tiny_vector(builder, stem, ".bias", rows, 0, 0.5f);
    }
}

static inline void tiny_layer(tiny_builder *builder, uint32_t layer) {
    const tiny_spec *spec = builder->spec;
    snprintf(builder->prefix, sizeof builder->prefix, "blk.%u.", layer);
    tiny_norm(builder, "attn_norm", spec->width);
    tiny_matrix(builder, "attn_q", TINY_Q, spec->width, spec->heads * spec->head_size);
    tiny_matrix(builder, "attn_k", TINY_K, spec->width, spec->kv_heads * spec->head_size);
    tiny_matrix(builder, "attn_v", TINY_V, spec->width, spec->kv_heads * spec->head_size);
    if (!strcmp(spec->architecture, "qwen3")) {
        tiny_norm(builder, "attn_q_norm", spec->head_size);
        tiny_norm(builder, "attn_k_norm", spec->head_size);
    }
    tiny_matrix(builder, "attn_output", TINY_OUTPUT, spec->heads * spec->head_size, spec->width);
    tiny_norm(builder, "ffn_norm", spec->width);
    tiny_matrix(builder, "ffn_gate", TINY_GATE, spec->width, spec->ffn);
    tiny_matrix(builder, "ffn_up", TINY_UP, spec->width, spec->ffn);
    tiny_matrix(builder, "ffn_down", TINY_DOWN, spec->ffn, spec->width);
    builder->prefix[0] = '\0';
}

static inline tiny_file tiny_finish(tiny_builder *builder) {
    tiny_file file = {NULL, 0};
    tiny_append(&file, "GGUF", 4);
    tiny_append_u32(&file, 3);
    tiny_append_u64(&file, builder->tensor_count);
    tiny_append_u64(&file, builder->value_count);
    tiny_append(&file, builder->values.data, builder->values.size);
    tiny_append(&file, builder->tensors.data, builder->tensors.size);
    tiny_pad(&file);
    tiny_append(&file, builder->weights.data, builder->weights.size);
    tiny_free(&builder->values);
    tiny_free(&builder->tensors);
    tiny_free(&builder->weights);
    return file;
}

static inline tiny_file tiny_build(const tiny_spec *spec) {
    tiny_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.spec = spec;
    builder.random = spec->seed;
    tiny_metadata(&builder);
    tiny_matrix(&builder, "token_embd", TINY_EMBEDDING, spec->width, spec->vocabulary);
    for (uint32_t layer = 0; layer < spec->layers; layer++) tiny_layer(&builder, layer);
    tiny_norm(&builder, "output_norm", spec->width);
    if (!spec->tied) tiny_matrix(&builder, "output", TINY_HEAD, spec->width, spec->vocabulary);
    const uint32_t turned = spec->rope_dimensions ? spec->rope_dimensions : spec->head_size;
    if (spec->rope_freqs) tiny_vector(&builder, "rope_freqs", ".weight", turned / 2, 4, 3);
    if (spec->extra_tensor) tiny_vector(&builder, spec->extra_tensor, "", spec->width, 0, 1);
    return tiny_finish(&builder);
}

/* A tensor's bytes, to overwrite before loading. `size` may be NULL. */
static inline void *tiny_tensor(tiny_file *file, const char *name, size_t *size) {
    infer_gguf *gguf = infer_gguf_open_memory(file->data, file->size, NULL, NULL);
    const infer_tensor *tensor = gguf ? infer_gguf_tensor(gguf, name) : NULL;
    if (!tensor) abort();
    void *bytes = file->data + ((const unsigned char *)tensor->data - file->data);
    if (size) *size = (size_t)tensor->size;
    infer_gguf_free(gguf);
    return bytes;
}

/* ---- Running ---- */

/* The file must outlive the model. */
static inline infer_model *tiny_load(const tiny_file *file, const char *device, infer_error *err) {
    infer_options options;
    memset(&options, 0, sizeof options);
    options.device = device;
    options.threads = 2;
    return infer_load_memory(file->data, file->size, &options, err);
}

static inline void tiny_tokens(int32_t *tokens, size_t count, uint32_t vocabulary, uint64_t seed) {
    for (size_t i = 0; i < count; i++) tokens[i] = (int32_t)(check_random(&seed) % vocabulary);
}

/* Appends the tokens to a sequence in one call, and returns every position's logits for the caller to free. On failure
 * it prints the error and returns NULL. */
static inline float *tiny_eval(infer_context *context, uint32_t sequence, const int32_t *tokens, size_t count) {
    const size_t vocabulary = infer_model_describe(context->model)->vocabulary_size;
    infer_row *rows = (infer_row *)calloc(count, sizeof *rows);
    float *logits = (float *)calloc(count * vocabulary, sizeof *logits);
    if (!rows || !logits) abort();
    for (size_t i = 0; i < count; i++) {
        rows[i].sequence = sequence;
        rows[i].token = tokens[i];
        rows[i].want = INFER_WANT_LOGITS;
    }
    infer_error err;
    const int ok = infer_eval(context, rows, count, &err);
    for (size_t i = 0; ok && i < count; i++) {
        memcpy(logits + i * vocabulary, infer_logits(context, i, NULL), vocabulary * sizeof *logits);
    }
    free(rows);
    if (ok) return logits;
    printf("    %s\n", err.message);
    free(logits);
    return NULL;
}

/* The same in a fresh context, `batch_rows` tokens at a time. */
static inline float *tiny_logits(const infer_model *model, const int32_t *tokens, size_t count, uint32_t batch_rows) {
    infer_context_options options;
    infer_error err;
    memset(&options, 0, sizeof options);
    options.batch_rows = options.batch_outputs = batch_rows;
    options.max_length = (uint32_t)count;
    infer_context *context = infer_context_new(model, &options, &err);
    if (!context) printf("    %s\n", err.message);
    float *logits = context ? tiny_eval(context, 0, tokens, count) : NULL;
    infer_context_free(context);
    return logits;
}

static inline double tiny_log_sum(const float *logits, size_t count) {
    double greatest = logits[0], sum = 0;
    for (size_t i = 0; i < count; i++) greatest = fmax(greatest, logits[i]);
    for (size_t i = 0; i < count; i++) sum += exp(logits[i] - greatest);
    return greatest + log(sum);
}

/* The mean over `rows` of KL(expected || found). Infinite if either is NULL or not finite. */
static inline double tiny_divergence(const float *expected, const float *found, size_t rows, size_t vocabulary) {
    double total = 0;
    if (!expected || !found) return INFINITY;
    for (size_t row = 0; row < rows; row++, expected += vocabulary, found += vocabulary) {
        const double expected_sum = tiny_log_sum(expected, vocabulary), found_sum = tiny_log_sum(found, vocabulary);
        for (size_t i = 0; i < vocabulary; i++) {
            const double log_expected = expected[i] - expected_sum;
            total += exp(log_expected) * (log_expected - (found[i] - found_sum));
        }
    }
    return isfinite(total) ? total / (double)rows : INFINITY;
}

/* Runs `test` on each device that can be used, the CPU included, and names any on which it fails. */
static inline void tiny_on_each_device(void (*test)(const char *device)) {
    infer_device_info devices[16];
    const size_t count = infer_devices(devices, 16, NULL);
    for (size_t i = 0; i < count && i < 16; i++) {
        const int failed_before = check_state.failed_checks;
        if (!devices[i].problem[0]) test(devices[i].id);
        if (check_state.failed_checks > failed_before) printf("    on %s (%s)\n", devices[i].id, devices[i].name);
    }
}

#endif
