/* Loading a model: the file, its plan, its tokenizer, and a back end to run it. */

struct infer_model {
    infer__heap heap;
    infer__arena arena; /* the plan's */
    infer_gguf *gguf;
    infer_tokenizer *tokenizer;
    infer__plan plan;
    infer__placement placement;
    infer__backend *backend;
    infer_model_info info;
};

static infer_options infer__complete_options(const infer_options *given) {
    infer_options options;
    INFER__ZERO(options);
    if (given) options = *given;
    if (!options.device || !options.device[0]) options.device = "auto";
#ifdef INFER_NO_THREADS
    options.threads = 1;
#endif
    if (!options.threads) options.threads = infer__cores_for(&options.workers);
    options.threads = INFER__MIN(options.threads, (uint32_t)INFER__MAX_THREADS);
    return options;
}

static uint64_t infer__model_host_bytes(const infer_model *model) {
    return model->heap.host_bytes + model->gguf->heap.host_bytes + model->tokenizer->heap.host_bytes;
}

static void infer__fill_model_info(infer_model *model) {
    infer_model_info *info = &model->info;
    size_t tensor_count;
    const infer_tensor *tensors = infer_gguf_tensors(model->gguf, &tensor_count);
    for (size_t i = 0; i < tensor_count; i++) {
        const uint64_t *dimensions = tensors[i].dimensions;
        info->parameters += dimensions[0] * dimensions[1] * dimensions[2] * dimensions[3];
        info->weight_bytes += tensors[i].size;
    }
    info->name = "";
    infer__gguf_string(model->gguf, "general.name", INFER__OPTIONAL, &info->name, NULL);
    infer__gguf_string(model->gguf, "general.architecture", INFER__REQUIRED, &info->architecture, NULL);
    info->layers = model->plan.layer_count;
    info->width = model->plan.widths[INFER__SLOT_RESIDUAL];
    info->hidden_in = infer__slots_width(&model->plan, model->placement.inputs);
    info->hidden_out = infer__slots_width(&model->plan, model->placement.outputs);
    info->vocabulary_size = model->plan.vocabulary_size;
    info->context_length = model->plan.context_length;
    info->device = model->backend->device;
    info->host_bytes = infer__model_host_bytes(model);
    info->device_bytes = model->heap.device_bytes;
    info->gguf = model->gguf;
    info->tokenizer = model->tokenizer;
}

/* All of loading that needs no device. */
static int infer__plan_loaded(infer_model *model, const infer_options *options, infer_error *err) {
    if (!infer__gguf_override(model->gguf, options->overrides, options->override_count, err)) return 0;
    if (!infer__plan_build(&model->plan, model->gguf, &model->heap, &model->arena, err)) return 0;
    model->tokenizer = infer_tokenizer_new(model->gguf, &model->heap.host, err);
    if (!model->tokenizer) return 0;
    const uint32_t tokens = (uint32_t)infer_tokenizer_vocabulary(model->tokenizer).size;
    if (tokens > model->plan.vocabulary_size) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "tensor 'token_embd.weight' has %u rows for %u tokens",
                           model->plan.vocabulary_size, tokens);
    }
    return infer__keep_layers(&model->plan, options->first_layer, options->end_layer, &model->placement, &model->arena,
                              &model->heap, err);
}

static int infer__model_init(infer_model *model, const infer_options *options, infer_error *err) {
    if (!infer__report_progress(options, 0, err) || !infer__plan_loaded(model, options, err) ||
        !infer__report_progress(options, 0, err))
        return 0;
    model->backend = infer__place(&model->placement, &model->heap, &model->plan, *options, &model->info.layout, err);
    return model->backend != NULL;
}

static infer_model *infer__empty_model(infer_gguf *gguf, const infer_options *options, infer_error *err) {
    infer_host host = options->host;
    infer__limit *limit = options->memory_limit ? infer__limit_new(&host, options->memory_limit, err) : NULL;
    if (options->memory_limit && !limit) return NULL;
    if (limit) limit->bytes += gguf->heap.host_bytes + (size_t)16 * INFER__BLOCK_OVERHEAD;
    infer_model *model = (infer_model *)infer__handle_new(&host, sizeof(infer_model), "model", err);
    if (!model) infer__limit_free(limit);
    if (model) model->gguf = gguf;
    return model;
}

/* Takes over `gguf`, which is NULL if it failed to open. */
static infer_model *infer__model_new(infer_gguf *gguf, const infer_options *given, double start, infer_error *err) {
    if (!gguf) return NULL;
    const infer_options options = infer__complete_options(given);
    infer_model *model = infer__empty_model(gguf, &options, err);
    if (!model) {
        infer_gguf_free(gguf);
        return NULL;
    }
    if (!infer__model_init(model, &options, err)) {
        infer__name_limit(&model->heap, err);
        infer_model_free(model);
        return NULL;
    }
    infer__fill_model_info(model);
    infer_model_info *info = &model->info;
    info->threads = options.threads;
    info->load_seconds = infer__seconds() - start;
    infer__log(&options.host, INFER_LOG_INFO, "loaded %s, %u layers, %.1f MiB, on %s (%s) in %.2f s",
               info->architecture, info->layers, (double)info->weight_bytes / (1 << 20), info->device.id,
               info->device.name, info->load_seconds);
    return model;
}

#ifndef INFER_NO_STDIO
INFER_API infer_model *infer_load(const char *path, const infer_options *options, infer_error *err) {
    const double start = infer__seconds();
    return infer__model_new(infer_gguf_open(path, options ? &options->host : NULL, err), options, start, err);
}
#endif

INFER_API infer_model *infer_load_memory(const void *data, size_t size, const infer_options *options,
                                         infer_error *err) {
    const double start = infer__seconds();
    return infer__model_new(infer_gguf_open_memory(data, size, options ? &options->host : NULL, err), options, start,
                            err);
}

INFER_API void infer_model_free(infer_model *model) {
    if (!model) return;
    if (model->backend) model->backend->destroy(model->backend);
    infer_tokenizer_free(model->tokenizer);
    infer_gguf_free(model->gguf);
    infer__arena_free(&model->arena, &model->heap);
    infer__limit *limit = infer__limit_of(&model->heap);
    infer__handle_free(model);
    infer__limit_free(limit);
}

INFER_API const infer_model_info *infer_model_describe(const infer_model *model) {
    return model ? &model->info : NULL;
}

#include "api/matrix.c"
