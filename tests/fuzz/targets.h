/* One target for each of the project's parsers, with its seeds. A target takes any bytes, uses whatever they parse as,
 * and aborts if the library breaks a promise. tests/fuzz/main.c gives them to libFuzzer, and test_safety.c replays
 * them. */
#ifndef FUZZ_TARGETS_H
#define FUZZ_TARGETS_H

#include "../tiny_adapter.h"
#include "../tour.h"

#define FUZZ_EXPECT(condition) (CHECK(condition) ? (void)0 : (fflush(stdout), abort()))

/* ---- What the targets share ---- */

enum { FUZZ_MEMORY_CAP = 64 << 20, FUZZ_MODELS = 3 };

static size_t fuzz_live_bytes, fuzz_peak_bytes, fuzz_memory_cap = FUZZ_MEMORY_CAP;

static inline void *fuzz_allocate(void *user, size_t size) {
    (void)user;
    if (size > fuzz_memory_cap - fuzz_live_bytes) return NULL;
    fuzz_live_bytes += size;
    fuzz_peak_bytes = INFER__MAX(fuzz_peak_bytes, fuzz_live_bytes);
    return malloc(size);
}

static inline void fuzz_release(void *user, void *memory, size_t size) {
    (void)user;
    fuzz_live_bytes -= size;
    free(memory);
}

static const infer_host fuzz_host = {.allocate = fuzz_allocate, .release = fuzz_release};
static const infer_options fuzz_options = {
    .device = "cpu", .threads = 1, .host = {.allocate = fuzz_allocate, .release = fuzz_release}};

/* Plain attention, a sliding window and a recurrent state. They last until the program ends. */
static struct {
    tiny_file file;
    infer_model *model;
} fuzz_models[FUZZ_MODELS];

static inline void fuzz_start(void) {
    const tiny_spec spec = puppet_spec("llama", 1);
    for (int i = 0; i < FUZZ_MODELS && !fuzz_models[i].model; i++) {
        tiny_file *file = &fuzz_models[i].file;
        *file = i ? fixture_read(i == 1 ? "gemma3" : "lfm2") : tiny_build(&spec);
        fuzz_models[i].model = infer_load_memory(file->data, file->size, &fuzz_options, NULL);
        FUZZ_EXPECT(fuzz_models[i].model);
    }
}

/* Takes a seed, and does not keep it. */
typedef void fuzz_sink(const char *data, size_t size);

static inline void fuzz_seed_texts(fuzz_sink *sink, const char *const *texts) {
    for (; *texts; texts++) sink(*texts, strlen(*texts));
}

static inline void fuzz_seed_file(fuzz_sink *sink, tiny_file file) {
    sink((const char *)file.data, file.size);
    tiny_free(&file);
}

/* ---- Models. An input is a file's header, and fixed bytes stand in for its weights. ---- */

enum { FUZZ_WEIGHT_BYTES = 1 << 18 };

static inline tiny_file fuzz_with_weights(const char *data, size_t size) {
    tiny_file file = {NULL, 0};
    tiny_append(&file, data, size);
    memset(tiny_append(&file, NULL, FUZZ_WEIGHT_BYTES), 0x2c, FUZZ_WEIGHT_BYTES);
    return file;
}

static inline size_t fuzz_header_size(const tiny_file *file) {
    size_t count;
    infer_gguf *gguf = infer_gguf_open_memory(file->data, file->size, NULL, NULL);
    const size_t size = (size_t)((const unsigned char *)infer_gguf_tensors(gguf, &count)->data - file->data);
    infer_gguf_free(gguf);
    return size;
}

static inline void fuzz_seed_header(fuzz_sink *sink, tiny_file file) {
    file.size = fuzz_header_size(&file);
    fuzz_seed_file(sink, file);
}

static inline void fuzz_model(const char *data, size_t size) {
    tiny_file file = fuzz_with_weights(data, size);
    infer_error err;
    infer_model *model = infer_load_memory(file.data, file.size, &fuzz_options, &err);
    FUZZ_EXPECT(!model == (err.code && err.message[0]));
    if (model && tour(model, tour_compute, &err)) tour(model, tour_state, &err);
    infer_model_free(model);
    tiny_free(&file);
}

static inline void fuzz_model_seeds(fuzz_sink *sink) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) fuzz_seed_header(sink, fixture_read(fixture_names[i]));
}

static inline void fuzz_adapter(const char *data, size_t size) {
    tiny_adapters adapters = {{fuzz_with_weights(data, size)}};
    infer_error err;
    infer_context *context = infer_context_new(fuzz_models[0].model, NULL, &err);
    if (tiny_adapt(context, &adapters, 1, &err)) tour_compute(context, &err);
    infer_context_free(context);
    tiny_adapters_free(&adapters);
}

static inline void fuzz_adapter_seeds(fuzz_sink *sink) {
    const tiny_adapters adapters = tiny_adapters_for(&fuzz_models[0].file, NULL);
    for (int i = 0; i < TINY_ADAPTERS; i++) fuzz_seed_header(sink, adapters.files[i]);
}

/* ---- Tokenizers. The file's own last bytes are the text. ---- */

static inline void fuzz_tokenizer(const char *data, size_t size) {
    enum { TEXT = 200, IDS = 2 * TEXT + 2 };
    infer_gguf *gguf = infer_gguf_open_memory(data, size, &fuzz_host, NULL);
    infer_tokenizer *tokenizer = gguf ? infer_tokenizer_new(gguf, &fuzz_host, NULL) : NULL;
    const size_t length = INFER__MIN(size, (size_t)TEXT);
    for (unsigned flags = 0; tokenizer && flags < 4; flags += 3) {
        int32_t ids[IDS];
        char text[TEXT];
        infer_error err;
        const size_t count = infer_tokenize(tokenizer, data + size - length, length, flags, ids, IDS, NULL);
        FUZZ_EXPECT(count <= 2 * length + 2);
        infer_detokenize(tokenizer, ids, count, flags, text, sizeof text, &err);
        FUZZ_EXPECT(!err.code);
    }
    infer_tokenizer_free(tokenizer);
    infer_gguf_free(gguf);
}

static inline void fuzz_add_strings(tiny_builder *builder, const char *key, const char *const *strings, size_t count) {
    tiny_key(builder, key, INFER_VALUE_ARRAY);
    tiny_append_u32(&builder->values, INFER_VALUE_STRING);
    tiny_append_u64(&builder->values, count);
    for (size_t i = 0; i < count; i++) tiny_append_string(&builder->values, strings[i]);
}

static inline void fuzz_tokenizer_seeds(fuzz_sink *sink) {
    static const char *const kinds[][2] = {{"llama", "default"},    {"bert", "default"}, {"gemma4", "default"},
                                           {"gpt2", "llama-bpe"},   {"gpt2", "qwen2"},   {"gpt2", "gpt-4o"},
                                           {"gpt2", "deepseek-v3"}, {"gpt2", "tekken"}};
    static const char *const tokens[] = {"<unk>", "<s>", "</s>",         "<0x0A>",           "a",       "b",
                                         "ab",    "aba", "\xe2\x96\x81", "\xe2\x96\x81\x61", "\xc4\xa0"};
    static const char *const merges[] = {"a b", "ab a"};
    for (size_t i = 0; i < INFER__COUNT(kinds); i++) {
        const tiny_spec spec = {.vocabulary = INFER__COUNT(tokens)};
        tiny_builder builder = {.spec = &spec};
        tiny_text(&builder, "tokenizer.ggml.model", kinds[i][0]);
        tiny_text(&builder, "tokenizer.ggml.pre", kinds[i][1]);
        fuzz_add_strings(&builder, "tokenizer.ggml.tokens", tokens, INFER__COUNT(tokens));
        fuzz_add_strings(&builder, "tokenizer.ggml.merges", merges, INFER__COUNT(merges));
        tiny_append(&builder.values, NULL,
                    sizeof(float) * tiny_token_array(&builder, "tokenizer.ggml.scores", INFER_VALUE_F32));
        for (uint32_t id = 0, count = tiny_token_array(&builder, "tokenizer.ggml.token_type", INFER_VALUE_I32);
             id < count; id++)
            tiny_append_u32(&builder.values, id < 4 ? (uint32_t) "\2\3\3\6"[id] : INFER_TOKEN_NORMAL);
        tiny_u32(&builder, "tokenizer.ggml.bos_token_id", 1);
        tiny_text(&builder, "text", "<s>aba It's 12345 \xc3\x89\xe6\xa8\xa1 \xf0\x9f\x99\x82!\r\n\n  ab</s>");
        fuzz_seed_file(sink, tiny_finish(&builder));
    }
}

/* ---- Saved state. The size and checksum are put right, as a forger would. ---- */

static inline void fuzz_state(const char *data, size_t size) {
    infer__state_header header;
    if (size < sizeof header + sizeof(uint64_t)) return;
    tiny_file state = {NULL, 0};
    infer__digest digest = {0, 0, 0};
    memcpy(&header, data, sizeof header);
    header.size = size;
    memcpy(tiny_append(&state, data, size - sizeof(uint64_t)), &header, sizeof header);
    infer__digest_add(&digest, state.data, state.size);
    tiny_append_u64(&state, infer__digest_end(&digest));
    for (int i = 0; i < FUZZ_MODELS; i++) {
        static uint64_t fingerprints[FUZZ_MODELS];
        if (!fingerprints[i]) fingerprints[i] = infer__model_fingerprint(fuzz_models[i].model);
        if (header.model != fingerprints[i]) continue;
        infer_error err;
        const infer_context_options options = {.batch_rows = 16, .batch_outputs = 2, .sampling = {.seed = 1}};
        infer_context *context = infer_context_new(fuzz_models[i].model, &options, NULL);
        if (infer_state_load(context, state.data, size, &err) && tour_reply(context, 2, &err)) {
            tiny_file again = tour_saved_state(context, &err);
            tiny_free(&again);
            infer_say(context, "a", &err);
        }
        infer_context_free(context);
    }
    tiny_free(&state);
}

static inline void fuzz_state_seeds(fuzz_sink *sink) {
    for (int i = 0; i < FUZZ_MODELS + 1; i++) {
        infer_error err;
        const infer_context_options options = {.sampling = {.seed = 1}};
        infer_context *context = infer_context_new(fuzz_models[i % FUZZ_MODELS].model, &options, NULL);
        FUZZ_EXPECT((i ? infer_prompt : infer_say)(context, "a", &err) && tour_reply(context, 2, &err));
        fuzz_seed_file(sink, tour_saved_state(context, &err));
        infer_context_free(context);
    }
}

#include "convert_target.h"
#include "text_targets.h"

typedef struct fuzz_target {
    const char *name;
    void (*run)(const char *data, size_t size);
    void (*seeds)(fuzz_sink *sink);
} fuzz_target;

#define FUZZ_TARGET(name)                                                                                              \
    { #name, fuzz_##name, fuzz_##name##_seeds }
static const fuzz_target fuzz_targets[] = {
    FUZZ_TARGET(model),     FUZZ_TARGET(state), FUZZ_TARGET(template), FUZZ_TARGET(schema),  FUZZ_TARGET(grammar),
    FUZZ_TARGET(tokenizer), FUZZ_TARGET(json),  FUZZ_TARGET(reply),    FUZZ_TARGET(adapter), FUZZ_TARGET(convert)};

static inline void fuzz_run(const fuzz_target *target, const char *data, size_t size) {
    const size_t live_bytes = fuzz_live_bytes;
    target->run(data, size);
    FUZZ_EXPECT(fuzz_live_bytes == live_bytes);
}

#endif
