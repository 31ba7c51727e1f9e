/* What the parts of `infer convert` share. Every function here succeeds or fails the program. */
#ifndef CONVERT_H
#define CONVERT_H

#include "cli.h"

/* Families of one layout name their settings and tensors alike. */
typedef enum model_layout { LAYOUT_LLAMA, LAYOUT_GPT2, LAYOUT_BERT } model_layout;

typedef struct model_shape {
    model_layout layout;
    uint32_t layers, width, hidden_width, heads, kv_heads, head_size, vocabulary;
    uint32_t positions, token_types, labels; /* rows of the tensors that only some models have */
    int interleaves_rope; /* GGUF's llama turns neighbouring pairs, where Transformers pairs the halves of a head */
    int has_head_norms;
    int ties_embeddings;
    const float *rope_factors; /* head_size / 2 divisors of the frequencies, or NULL */
} model_shape;

typedef struct conversion {
    const char *folder;
    const infer_json *config;
    model_shape model;
    infer_value *values; /* the metadata so far */
    size_t value_count;
    struct holding *holdings; /* memory that lasts until convert_release */
} conversion;

/* ---- The stages, in order ---- */

void convert_config(conversion *job);
void convert_tokenizer(conversion *job);
void convert_tensors(conversion *job, const char *path, infer_type type);

/* ---- Memory ---- */

void *convert_allocate(conversion *job, size_t count, size_t size); /* zeroed, and held by the job */
#ifdef __GNUC__
__attribute__((format(printf, 2, 3)))
#endif
char *
convert_format(conversion *job, const char *format, ...);
void *convert_resize(void *array, size_t count, size_t size); /* realloc */
void convert_release(conversion *job);

/* ---- The folder's files ---- */

const char *convert_path(conversion *job, const char *name);
int convert_has_file(conversion *job, const char *name);
const infer_json *convert_parse(conversion *job, const char *path, const char *text, size_t size); /* an object */
const infer_json *convert_json(conversion *job, const char *name);
const infer_json *convert_optional_json(conversion *job, const char *name); /* NULL if there is no such file */

/* ---- Members of JSON objects. A NULL object has none, null counts as absent, and a wrong type fails. ---- */

const infer_json *json_member(const infer_json *object, const char *key, infer_json_type type);
const char *json_text(const infer_json *object, const char *key, const char *fallback);
int json_flag(const infer_json *object, const char *key, int fallback);

/* ---- Metadata ---- */

void put_text(conversion *job, const char *key, const char *text);
void put_u32(conversion *job, const char *key, uint32_t value);
void put_float(conversion *job, const char *key, double value);
void put_flag(conversion *job, const char *key, int value);
void put_array(conversion *job, const char *key, infer_value_type type, const void *elements, size_t count);

#endif
