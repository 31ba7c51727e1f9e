/* Random adapters for any tiny model, and the model that has them merged in. */
#ifndef TINY_ADAPTER_H
#define TINY_ADAPTER_H

#include "fixtures.h"

enum { TINY_ADAPTERS = 3, TINY_RESULT_TOKENS = 21 };

/* A control vector; a LoRA of every matrix; and one of every other matrix, with another rank and no alpha. */
typedef struct tiny_adapters {
    tiny_file files[TINY_ADAPTERS];
} tiny_adapters;

static const float tiny_adapter_scales[TINY_ADAPTERS] = {2, 0.5f, -1};

static inline tiny_builder tiny_adapter_builder(const char *architecture, const char *type) {
    static tiny_spec nothing_omitted;
    tiny_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.spec = &nothing_omitted;
    tiny_text(&builder, "general.architecture", architecture);
    tiny_text(&builder, "adapter.type", type);
    return builder;
}

static inline void tiny_add_floats(tiny_builder *builder, const char *name, const char *suffix, const float *values,
                                   size_t width, size_t rows) {
    memcpy(tiny_add_tensor(builder, name, suffix, INFER_TYPE_F32, (uint32_t)width, (uint32_t)rows), values,
           width * rows * sizeof *values);
}

static inline float *tiny_random_floats(size_t count, float size, uint64_t *random) {
    float *values = (float *)calloc(count, sizeof *values);
    if (!values) abort();
    for (size_t i = 0; i < count; i++) values[i] = size * tiny_uniform(random);
    return values;
}

/* Adds `scale` times B A to a tensor of the file. */
static inline void tiny_merge(tiny_file *merged, const infer_tensor *tensor, const float *a, const float *b,
                              size_t rank, float scale) {
    const size_t width = (size_t)tensor->dimensions[0], count = width * (size_t)tensor->dimensions[1];
    void *stored = tiny_tensor(merged, tensor->name, NULL);
    float *weights = (float *)calloc(count, sizeof *weights);
    if (!weights || !infer_dequantize(tensor->type, stored, weights, count, NULL)) abort();
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < rank; k++) weights[i] += scale * b[i / width * rank + k] * a[k * width + i % width];
    }
    CHECK(infer_quantize(tensor->type, weights, stored, count, NULL));
    free(weights);
}

/* B is tiny and A large, as halves would not have them. */
static inline void tiny_add_lora(tiny_builder *builder, const infer_tensor *tensor, int is_tied, size_t rank,
                                 tiny_file *merged, float scale) {
    const size_t width = (size_t)tensor->dimensions[0], rows = (size_t)tensor->dimensions[1];
    const int embeds = !strcmp(tensor->name, "token_embd.weight");
    float *a = tiny_random_floats(rank * width, 100 / sqrtf((float)width), &builder->random);
    float *b = tiny_random_floats(rows * rank, 0.005f / sqrtf((float)rank), &builder->random);
    if (merged) tiny_merge(merged, tensor, a, b, rank, scale);
    if (!embeds || is_tied) {
        tiny_add_floats(builder, embeds ? "output.weight" : tensor->name, ".lora_a", a, width, rank);
        tiny_add_floats(builder, embeds ? "output.weight" : tensor->name, ".lora_b", b, rank, rows);
    }
    if (embeds) {
        float *turned = tiny_random_floats(rank * width, 0, &builder->random);
        for (size_t i = 0; i < rank * width; i++) turned[i] = a[i % rank * width + i / rank];
        tiny_add_floats(builder, tensor->name, ".lora_a", b, rank, rows);
        tiny_add_floats(builder, tensor->name, ".lora_b", turned, rank, width);
        free(turned);
    }
    free(a);
    free(b);
}

static inline int tiny_takes_lora(const infer_model *model, const infer_tensor *tensor) {
    for (const infer__step *step = model->plan.steps; step < model->plan.steps + model->plan.step_count; step++) {
        for (uint32_t i = 0; infer__takes_lora(step) && i < step->segment_count; i++) {
            if (!strcmp(step->segments[i].weights->name, tensor->name)) return 1;
        }
    }
    return 0;
}

static inline tiny_file tiny_lora(const infer_model *model, size_t index, tiny_file *merged) {
    const size_t rank = index == 1 ? 3 : 18;
    const float alpha = index == 1 ? 6 : 0, scale = tiny_adapter_scales[index] * (alpha ? alpha / (float)rank : 1);
    const int is_tied = !model->plan.pooling && !infer_gguf_tensor(model->gguf, "output.weight");
    tiny_builder builder = tiny_adapter_builder(model->info.architecture, "lora");
    builder.random = index;
    tiny_float(&builder, "adapter.lora.alpha", alpha);
    size_t count, found = 0;
    const infer_tensor *tensors = infer_gguf_tensors(model->gguf, &count);
    for (const infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tiny_takes_lora(model, tensor) && found++ % index == 0)
            tiny_add_lora(&builder, tensor, is_tied, rank, merged, scale);
    }
    return tiny_finish(&builder);
}

/* Only a bias on the layer's last product can have it merged in. Without one, a merged model's vector is zeros. */
static inline tiny_file tiny_control_vector(const infer_model *model, tiny_file *merged) {
    tiny_builder builder = tiny_adapter_builder("controlvector", NULL);
    tiny_text(&builder, "controlvector.model_hint", model->info.architecture);
    for (uint32_t layer = 0; layer < model->info.layers; layer++) {
        char name[64];
        snprintf(name, sizeof name, "blk.%u.ffn_down.bias", layer);
        const infer_tensor *bias = infer_gguf_tensor(model->gguf, name);
        float *direction = tiny_random_floats(model->info.width, merged && !bias ? 0 : 0.2f, &builder.random);
        const float one = 1;
        if (merged && bias) tiny_merge(merged, bias, direction, &one, 1, tiny_adapter_scales[0]);
        snprintf(name, sizeof name, "direction.%u", layer);
        tiny_add_floats(&builder, name, "", direction, model->info.width, 1);
        free(direction);
    }
    return tiny_finish(&builder);
}

/* `merged` is NULL, or a copy of the model's file to merge them into. An encoder's control vector is left empty. */
static inline tiny_adapters tiny_adapters_for(const tiny_file *file, tiny_file *merged) {
    tiny_adapters made;
    memset(&made, 0, sizeof made);
    infer_model *model = tiny_load(file, "reference", NULL);
    if (!model) abort();
    if (!model->plan.is_bidirectional) made.files[0] = tiny_control_vector(model, merged);
    for (size_t i = 1; i < TINY_ADAPTERS; i++) made.files[i] = tiny_lora(model, i, merged);
    infer_model_free(model);
    return made;
}

static inline void tiny_adapters_free(tiny_adapters *adapters) {
    for (size_t i = 0; i < TINY_ADAPTERS; i++) tiny_free(&adapters->files[i]);
}

/* Gives the context the first `count`, and frees them at once. */
static inline int tiny_adapt(infer_context *context, const tiny_adapters *adapters, size_t count, infer_error *err) {
    infer_adapter *loaded[TINY_ADAPTERS];
    infer_adapter_use uses[TINY_ADAPTERS];
    size_t used = 0;
    int ok = 1;
    for (size_t i = 0; ok && i < count; i++) {
        if (!adapters->files[i].data) continue;
        loaded[used] = infer_adapter_load_memory(context->model, adapters->files[i].data, adapters->files[i].size, err);
        const infer_adapter_use use = {loaded[used], tiny_adapter_scales[i], 0, 0};
        uses[used++] = use;
        ok = use.adapter != NULL;
    }
    ok = ok && infer_set_adapters(context, uses, used, err);
    while (used) infer_adapter_free(loaded[--used]);
    return ok;
}

/* As floats: a batch's logits and then one token's, or an embedding, or a score. */
static inline tiny_file tiny_results(const infer_model *model, const tiny_adapters *adapters, size_t count) {
    const char *const text = "a few words";
    tiny_file results = {NULL, 0};
    infer_error err;
    const infer_context_options options = {.max_length = model->plan.pooling == INFER__POOLING_LAST ? 512 : 0};
    infer_context *context = infer_context_new(model, &options, &err);
    if (context && tiny_adapt(context, adapters, count, &err) && model->plan.pooling) {
        float pooled[256];
        if (model->plan.ranks ? infer_rank(context, text, &text, 1, NULL, pooled, &err)
                              : infer_embed(context, &text, 1, NULL, pooled, &err))
            tiny_append(&results, pooled, (model->plan.ranks ? 1 : infer_embedding_size(model)) * sizeof(float));
    }
    int32_t tokens[TINY_RESULT_TOKENS];
    tiny_tokens(tokens, TINY_RESULT_TOKENS, model->info.vocabulary_size, 1);
    for (size_t rows = TINY_RESULT_TOKENS; rows && !err.code && !model->plan.pooling; rows /= TINY_RESULT_TOKENS) {
        float *logits = tiny_eval(context, 0, tokens, rows);
        if (CHECK(logits)) tiny_append(&results, logits, rows * model->info.vocabulary_size * sizeof *logits);
        free(logits);
    }
    check_that(!err.code, err.message, __FILE__, __LINE__);
    infer_context_free(context);
    return results;
}

/* Their distance, relative to the length of the first. Frees both. */
static inline double tiny_results_error(tiny_file expected, tiny_file found) {
    const float *a = (const float *)(void *)expected.data, *b = (const float *)(void *)found.data;
    double distance = 0, length = 0;
    for (size_t i = 0; expected.size == found.size && i < found.size / sizeof(float); i++) {
        distance += pow((double)a[i] - b[i], 2);
        length += pow(a[i], 2);
    }
    tiny_free(&expected);
    tiny_free(&found);
    return length > 0 && isfinite(distance) ? sqrt(distance / length) : INFINITY;
}

#endif
