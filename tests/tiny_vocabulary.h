/* Builds a GGUF file that holds a tokenizer alone, in memory, where tests can damage it. */
#ifndef TINY_VOCABULARY_H
#define TINY_VOCABULARY_H

typedef struct tiny_token {
    const char *name; /* NULL ends a list */
    int32_t kind;
    float score;
} tiny_token;

typedef struct tiny_file {
    char bytes[1 << 15];
    size_t size;
} tiny_file;

static inline void tiny_put(tiny_file *file, const void *data, size_t size) {
    memcpy(file->bytes + file->size, data, size);
    file->size += size;
}

static inline void tiny_put_string(tiny_file *file, const char *text) {
    const uint64_t length = strlen(text);
    tiny_put(file, &length, sizeof length);
    tiny_put(file, text, (size_t)length);
}

static inline void tiny_put_key(tiny_file *file, const char *key, uint32_t type) {
    enum { KEY_COUNT_OFFSET = 16 };
    file->bytes[KEY_COUNT_OFFSET]++;
    tiny_put_string(file, key);
    tiny_put(file, &type, sizeof type);
}

static inline void tiny_put_array(tiny_file *file, const char *key, uint32_t type, uint64_t count) {
    tiny_put_key(file, key, INFER_VALUE_ARRAY);
    tiny_put(file, &type, sizeof type);
    tiny_put(file, &count, sizeof count);
}

static inline void tiny_add_string(tiny_file *file, const char *key, const char *text) {
    tiny_put_key(file, key, INFER_VALUE_STRING);
    tiny_put_string(file, text);
}

static inline void tiny_add_id(tiny_file *file, const char *key, uint32_t id) {
    tiny_put_key(file, key, INFER_VALUE_U32);
    tiny_put(file, &id, sizeof id);
}

static inline void tiny_add_flag(tiny_file *file, const char *key, char flag) {
    tiny_put_key(file, key, INFER_VALUE_BOOL);
    tiny_put(file, &flag, 1);
}

/* `merges` ends with NULL. */
static inline void tiny_add_merges(tiny_file *file, const char *const *merges) {
    size_t count = 0;
    while (merges[count]) count++;
    tiny_put_array(file, "tokenizer.ggml.merges", INFER_VALUE_STRING, count);
    for (size_t i = 0; i < count; i++) tiny_put_string(file, merges[i]);
}

static inline void tiny_start(tiny_file *file, const char *model, const tiny_token *tokens) {
    static const char header[24] = "GGUF\3";
    size_t count = 0;
    while (tokens[count].name) count++;
    file->size = 0;
    tiny_put(file, header, sizeof header);
    tiny_add_string(file, "tokenizer.ggml.model", model);
    tiny_put_array(file, "tokenizer.ggml.tokens", INFER_VALUE_STRING, count);
    for (size_t i = 0; i < count; i++) tiny_put_string(file, tokens[i].name);
    tiny_put_array(file, "tokenizer.ggml.token_type", INFER_VALUE_I32, count);
    for (size_t i = 0; i < count; i++) tiny_put(file, &tokens[i].kind, sizeof tokens[i].kind);
    tiny_put_array(file, "tokenizer.ggml.scores", INFER_VALUE_F32, count);
    for (size_t i = 0; i < count; i++) tiny_put(file, &tokens[i].score, sizeof tokens[i].score);
}

/* Reads a copy of the exact size and frees it at once, so a sanitizer sees any read past it or after it. */
static inline infer_tokenizer *tiny_load(const tiny_file *file, const infer_host *host, infer_error *err) {
    char *copy = malloc(file->size);
    if (!copy) abort();
    memcpy(copy, file->bytes, file->size);
    infer_gguf *gguf = infer_gguf_open_memory(copy, file->size, NULL, err);
    infer_tokenizer *tokenizer = gguf ? infer_tokenizer_new(gguf, host, err) : NULL;
    infer_gguf_free(gguf);
    free(copy);
    return tokenizer;
}

#endif
