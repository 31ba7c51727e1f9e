/* Loading: every architecture and type against the reference, and files that must be refused. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

static void check_matches_reference(const char *device, const tiny_spec *spec, size_t count) {
    int32_t tokens[128];
    tiny_tokens(tokens, count, spec->vocabulary, 7);
    tiny_file file = tiny_build(spec);
    infer_model *reference = tiny_load(&file, "reference", NULL), *cpu = tiny_load(&file, device, NULL);
    float *expected = tiny_logits(reference, tokens, count, 64);
    for (uint32_t batch_rows = 1; batch_rows < 64; batch_rows += 36) {
        float *found = tiny_logits(cpu, tokens, count, batch_rows);
        CHECK(tiny_divergence(expected, found, count, spec->vocabulary) < 1e-5);
        free(found);
    }
    /* The comparison means something only if positions differ from each other. */
    CHECK(expected && tiny_divergence(expected, expected + spec->vocabulary, count - 1, spec->vocabulary) > 0.1);
    free(expected);
    infer_model_free(reference);
    infer_model_free(cpu);
    tiny_free(&file);
}

static void cpu_matches_reference_for_each_type(void) {
    for (int i = 0; i < TINY_TYPE_COUNT; i++) {
        tiny_spec spec = tiny_default("llama");
        spec.layers = 1;
        for (int part = 0; part < TINY_PARTS; part++) spec.types[part] = tiny_types[(i + part) % TINY_TYPE_COUNT];
        check_matches_reference("cpu-portable", &spec, 5); /* which does not round its inputs to 8 bits */
    }
}

static tiny_spec odd_spec(const char *architecture) {
    tiny_spec spec = tiny_default(architecture);
    spec.width = 37;
    spec.ffn = 51;
    spec.heads = 6;
    spec.head_size = 10;
    return spec;
}

static void cpu_matches_reference_for_each_architecture(void) {
    tiny_spec spec = odd_spec("llama");
    spec.rope_freqs = spec.all_biases = 1;
    check_matches_reference("cpu", &spec, 100);
    spec = odd_spec("qwen2");
    spec.rope_scaling = "yarn";
    spec.rope_factor = 4;
    spec.tied = 1;
    check_matches_reference("cpu", &spec, 100);
    spec = odd_spec("qwen3");
    spec.rope_dimensions = 6;
    spec.kv_heads = 1;
    check_matches_reference("cpu", &spec, 100);
}

static void tiny_weights_are_centred_and_scaled(void) {
    enum { COUNT = 256 * 256 };
    static float weights[COUNT];
    for (int i = 0; i < TINY_TYPE_COUNT; i++) {
        tiny_spec spec = tiny_default("llama");
        spec.layers = 1;
        tiny_set_types(&spec, tiny_types[i]);
        tiny_file file = tiny_build(&spec);
        infer__type_info(tiny_types[i])->dequantize(tiny_tensor(&file, "blk.0.ffn_up.weight", NULL), weights, COUNT);
        double sum = 0;
        for (size_t k = 0; k < COUNT; k++) sum += weights[k];
        CHECK(fabs(sum / COUNT * 16) < 0.02);
        CHECK(fabs(sqrt(infer__reference_dot(weights, weights, COUNT) / COUNT) * 16 - 1) < 0.1);
        tiny_free(&file);
    }
}

static void the_plan_shares_what_the_file_shares(void) {
    tiny_spec spec = odd_spec("qwen3");
    spec.tied = 1;
    tiny_file file = tiny_build(&spec);
    infer_model *model = tiny_load(&file, "cpu", NULL);
    REQUIRE(model && model->plan.step_count == 12);
    const infer__step *steps = model->plan.steps;
    CHECK(steps[0].segments[0].weights == steps[11].segments[0].weights);
    CHECK(steps[2].attention.rope.frequencies == steps[7].attention.rope.frequencies);
    for (int i = 0; i < 12; i++) CHECK(steps[i].outputs_only == (i > 7));
    const infer_model_info *info = infer_model_describe(model);
    CHECK(!strcmp(info->architecture, "qwen3") && !strcmp(info->name, "tiny") && !strcmp(info->device.id, "cpu"));
    CHECK(info->layers == 2 && info->vocabulary_size == 300 && info->weight_bytes == 4 * info->parameters);
    infer_model_free(model);
    tiny_free(&file);
}

static int file_is_refused(tiny_file file, infer_status code, const char *culprit) {
    infer_error err;
    infer_model *model = tiny_load(&file, "cpu", &err);
    const int as_expected = !model && err.code == code && strstr(err.message, culprit);
    if (!as_expected) printf("    got %d: %s\n", err.code, err.message);
    infer_model_free(model);
    tiny_free(&file);
    return as_expected;
}

static int is_refused(const tiny_spec *spec, infer_status code, const char *culprit) {
    return file_is_refused(tiny_build(spec), code, culprit);
}

static void missing_parts_are_named(void) {
    static const char *const parts[] = {"general.architecture",       "qwen3.block_count",
                                        "qwen3.attention.head_count", "qwen3.attention.layer_norm_rms_epsilon",
                                        "tokenizer.ggml.model",       "token_embd.weight",
                                        "blk.1.attn_k_norm.weight",   "blk.0.ffn_down.weight",
                                        "output_norm.weight"};
    tiny_spec spec = odd_spec("qwen3");
    for (size_t i = 0; i < INFER__COUNT(parts); i++) {
        spec.omit = parts[i];
        CHECK(is_refused(&spec, INFER_ERROR_CORRUPT, parts[i]));
    }
}

static void unsupported_parts_are_named(void) {
    tiny_spec spec = odd_spec("mamba");
    CHECK(is_refused(&spec, INFER_ERROR_UNSUPPORTED, "'mamba'"));
    spec = odd_spec("a-long-name-leaves-room-for-the-list");
    CHECK(
        is_refused(&spec, INFER_ERROR_UNSUPPORTED, infer__architectures[INFER__COUNT(infer__architectures) - 1].name));
    spec = odd_spec("llama");
    spec.extra_tensor = "blk.0.time_mix_key.weight";
    CHECK(is_refused(&spec, INFER_ERROR_UNSUPPORTED, spec.extra_tensor));
    spec = odd_spec("llama");
    spec.rope_scaling = "longrope";
    CHECK(is_refused(&spec, INFER_ERROR_UNSUPPORTED, "longrope"));
    spec = tiny_default("llama");
    spec.types[TINY_V] = (infer_type)9;
    CHECK(is_refused(&spec, INFER_ERROR_UNSUPPORTED, "'blk.0.attn_v.weight' has the type Q8_1"));
}

/* A file whose tensors follow the spec, and whose key does not. */
static tiny_file with_key(const char *key, uint32_t value) {
    const tiny_spec spec = odd_spec("llama");
    tiny_file file = tiny_build(&spec);
    unsigned char *at = file.data;
    while (memcmp(at, key, strlen(key)) != 0) at++;
    memcpy(at + strlen(key) + sizeof(uint32_t), &value, sizeof value);
    return file;
}

static void wrong_shapes_are_named(void) {
    CHECK(file_is_refused(with_key("llama.feed_forward_length", 52), INFER_ERROR_CORRUPT,
                          "'blk.0.ffn_gate.weight' is 37 x 51"));
    CHECK(file_is_refused(with_key("llama.attention.head_count_kv", 4), INFER_ERROR_CORRUPT, "head_count_kv"));
    CHECK(file_is_refused(with_key("llama.attention.head_count", 0), INFER_ERROR_CORRUPT, "head_count'"));
    CHECK(file_is_refused(with_key("llama.block_count", UINT32_MAX), INFER_ERROR_CORRUPT, "block_count"));
    CHECK(file_is_refused(with_key("llama.block_count", 1), INFER_ERROR_UNSUPPORTED, "blk.1."));
    CHECK(file_is_refused(with_key("llama.attention.value_length", 8), INFER_ERROR_UNSUPPORTED, "value_length"));
    tiny_spec spec = odd_spec("llama");
    spec.rope_dimensions = 5;
    CHECK(is_refused(&spec, INFER_ERROR_CORRUPT, "rope.dimension_count"));
    spec.rope_dimensions = 12;
    CHECK(is_refused(&spec, INFER_ERROR_CORRUPT, "rope.dimension_count"));
}

/* Whatever loads must also run. The sanitizers judge that. */
static void no_patched_byte_crashes(void) {
    tiny_spec spec = odd_spec("qwen3");
    spec.layers = 1;
    spec.vocabulary = 4;
    spec.rope_scaling = "yarn";
    tiny_file file = tiny_build(&spec);
    const size_t header_size = (size_t)((unsigned char *)tiny_tensor(&file, "token_embd.weight", NULL) - file.data);
    size_t loaded = 0;
    for (size_t i = 0; i < 2 * header_size; i++) {
        const unsigned char flip = i % 2 ? 0x80 : 0x01;
        const infer_row row = {0, 0, INFER_WANT_LOGITS};
        infer_error err;
        file.data[i / 2] ^= flip;
        infer_model *model = tiny_load(&file, "cpu", &err);
        CHECK(model || (err.code && err.message[0]));
        infer_context *context = infer_context_new(model, NULL, NULL);
        loaded += (size_t)infer_eval(context, &row, 1, NULL);
        infer_context_free(context);
        infer_model_free(model);
        file.data[i / 2] ^= flip;
    }
    CHECK(loaded > 0 && loaded < header_size);
    tiny_free(&file);
}

static void a_named_device_never_falls_back(void) {
    const tiny_spec spec = odd_spec("llama");
    tiny_file file = tiny_build(&spec);
    infer_error err;
    CHECK(!tiny_load(&file, "vulkan99", &err) && err.code == INFER_ERROR_DEVICE);
    CHECK(!tiny_load(&file, "tpu", &err) && err.code == INFER_ERROR_ARGUMENT && strstr(err.message, "'tpu'"));
    tiny_free(&file);
}

static void auto_takes_the_default_device(void) {
    infer_device_info devices[16];
    const size_t count = infer_devices(devices, 16, NULL);
    REQUIRE(count >= 2 && count <= 16 && count == infer_devices(NULL, 0, NULL));
    CHECK(!strcmp(devices[count - 1].id, "cpu"));
    const tiny_spec spec = tiny_default("llama");
    tiny_file file = tiny_build(&spec);
    infer_model *model = infer_load_memory(file.data, file.size, NULL, NULL);
    for (size_t i = 0; i < count; i++) {
        CHECK(model && devices[i].is_default == !strcmp(devices[i].id, infer_model_describe(model)->device.id));
    }
    infer_model_free(model);
    tiny_free(&file);
}

int main(void) {
    RUN(tiny_weights_are_centred_and_scaled);
    RUN(cpu_matches_reference_for_each_type);
    RUN(cpu_matches_reference_for_each_architecture);
    RUN(the_plan_shares_what_the_file_shares);
    RUN(missing_parts_are_named);
    RUN(unsupported_parts_are_named);
    RUN(wrong_shapes_are_named);
    RUN(no_patched_byte_crashes);
    RUN(a_named_device_never_falls_back);
    RUN(auto_takes_the_default_device);
    return check_summary();
}
