/* Every architecture on the CPU, against Transformers, and with adapters. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "adapter_cases.h"

static void check_fixtures(const char *device, double tolerance) {
    infer_options options;
    memset(&options, 0, sizeof options);
    options.device = device;
    options.threads = 2;
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        fixture loaded;
        if (!CHECK(fixture_load(&loaded, fixture_names[i], &options))) continue;
        const int pools = loaded.model->plan.pooling != INFER__POOLING_NONE;
        const double alone = pools ? fixture_pooled_error(&loaded, 0, 1) : fixture_logits_error(&loaded, 1, 1);
        const double batched = pools ? fixture_pooled_error(&loaded, 1, 2) : fixture_logits_error(&loaded, 1, 80);
        const double mixed = pools ? fixture_pooled_error(&loaded, 0, 4) : fixture_logits_error(&loaded, 3, 19);
        if (!CHECK(alone < tolerance && batched < tolerance && mixed < tolerance)) {
            printf("    %s is off by %.2g alone, %.2g batched and %.2g with several sequences\n", fixture_names[i],
                   alone, batched, mixed);
        }
        infer_model_free(loaded.model);
    }
}

static void the_reference_matches_transformers(void) {
    check_fixtures("reference", 2e-5);
}

/* Its cache is F16. */
static void the_cpu_matches_transformers(void) {
    check_fixtures("cpu", 3e-3);
}

static void scale_tensors_scale_the_weights_alone(void) {
    tiny_spec spec = tiny_default("qwen2");
    tiny_file plain_file = tiny_build(&spec);
    spec.has_scales = 1;
    tiny_file file = tiny_build(&spec);
    infer_model *plain = tiny_load(&plain_file, "cpu", NULL), *scaled = tiny_load(&file, "cpu", NULL);
    CHECK(scaled && tiny_results_error(tiny_results(plain, NULL, 0), tiny_results(scaled, NULL, 0)) < 1e-6);
    infer_model_free(plain);
    infer_model_free(scaled);
    tiny_free(&plain_file);
    tiny_free(&file);
}

/* ---- Damaged files. Whatever loads must also run; the sanitizers judge that. ---- */

/* Where a key's or a tensor's name ends. */
static unsigned char *after_name(const tiny_file *file, const char *name) {
    const uint64_t length = strlen(name);
    unsigned char *at = file->data + sizeof length;
    while (memcmp(at - sizeof length, &length, sizeof length) != 0 || memcmp(at, name, (size_t)length) != 0) at++;
    return at + length;
}

/* Returns whether the file loaded. */
static int run_patched(const tiny_file *file, unsigned char *at, const void *patch, size_t size) {
    const infer_row rows[] = {{0, 5, INFER_WANT_NOTHING}, {0, 6, INFER_WANT_LOGITS}};
    const char *const text = "ab";
    unsigned char saved[sizeof(uint32_t)];
    float results[64];
    infer_error err;
    memcpy(saved, at, size);
    memcpy(at, patch, size);
    infer_model *model = tiny_load(file, "cpu", &err);
    CHECK(model || (err.code && err.message[0]));
    infer_context_options options;
    memset(&options, 0, sizeof options);
    options.batch_rows = options.max_length = 8;
    infer_context *context = model ? infer_context_new(model, &options, NULL) : NULL;
    if (context && !model->plan.pooling) infer_eval(context, rows, 2, NULL);
    if (context && model->plan.ranks) infer_rank(context, text, &text, 1, NULL, results, NULL);
    if (context && infer_embedding_size(model)) infer_embed(context, &text, 1, NULL, results, NULL);
    const int loaded = model != NULL;
    infer_context_free(context);
    infer_model_free(model);
    memcpy(at, saved, size);
    return loaded;
}

static void no_wrong_count_crashes(void) {
    size_t tried = 0, loaded = 0, count;
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        tiny_file file = fixture_read(fixture_names[i]);
        infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
        const infer_value *values = infer_gguf_values(gguf, &count);
        for (const infer_value *value = values; value < values + count; value++) {
            if (value->type != INFER_VALUE_U32 || strstr(value->key, "general.") || strstr(value->key, "ggml."))
                continue;
            const uint32_t right = (uint32_t)value->integer, wrong[] = {0, 1, right - 1, right + 1, 2 * right, 4096};
            unsigned char *at = after_name(&file, value->key) + sizeof(uint32_t);
            for (size_t k = 0; k < INFER__COUNT(wrong); k++, tried++) {
                loaded += (size_t)run_patched(&file, at, &wrong[k], sizeof wrong[k]);
            }
        }
        infer_gguf_free(gguf);
        tiny_free(&file);
    }
    CHECK(loaded > 0 && loaded < tried / 2);
}

/* A renamed tensor is one that is missing and one that is unknown. Only those that no step needs may go. */
static void no_tensor_is_left_out_silently(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        size_t count;
        tiny_file file = fixture_read(fixture_names[i]);
        infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
        const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
        for (const infer_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
            const int is_draft = !strcmp(fixture_names[i], "qwen35") && strstr(tensor->name, "blk.3.");
            if (CHECK(run_patched(&file, after_name(&file, tensor->name) - 1, "?", 1) == is_draft)) continue;
            printf("    %s of %s\n", tensor->name, fixture_names[i]);
        }
        infer_gguf_free(gguf);
        tiny_free(&file);
    }
}

int main(void) {
    RUN(the_reference_matches_transformers);
    RUN(the_cpu_matches_transformers);
    RUN(scale_tensors_scale_the_weights_alone);
    RUN(no_wrong_count_crashes);
    RUN(no_tensor_is_left_out_silently);
    run_adapter_cases();
    return check_summary();
}
