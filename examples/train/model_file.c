/* Writes the model as GGUF, under the names that every engine knows a llama by. */
#include "train.h"

#include <errno.h>
#include <unistd.h>

void put_integer(metadata *list, const char *key, infer_value_type type, int64_t integer) {
    list->values[list->count++] = (infer_value){key, type, .integer = integer};
}

void put_array(metadata *list, const char *key, infer_value_type type, const void *elements, size_t count) {
    list->values[list->count++] =
        (infer_value){key, INFER_VALUE_ARRAY, .element_type = type, .count = count, .elements = elements};
}

static void put_float(metadata *list, const char *key, float number) {
    list->values[list->count++] = (infer_value){key, INFER_VALUE_F32, .number = number};
}

static void put_string(metadata *list, const char *key, const char *text) {
    list->values[list->count++] = (infer_value){key, INFER_VALUE_STRING, .string = {text, strlen(text)}};
}

metadata model_describe(shape size, const vocabulary *words, const char *chat_template) {
    metadata list = {.count = 0};
    put_string(&list, "general.architecture", "llama");
    put_integer(&list, "llama.vocab_size", INFER_VALUE_U32, size.vocabulary);
    put_integer(&list, "llama.context_length", INFER_VALUE_U32, size.context);
    put_integer(&list, "llama.block_count", INFER_VALUE_U32, size.layers);
    put_integer(&list, "llama.embedding_length", INFER_VALUE_U32, size.width);
    put_integer(&list, "llama.feed_forward_length", INFER_VALUE_U32, size.hidden);
    put_integer(&list, "llama.attention.head_count", INFER_VALUE_U32, size.width / HEAD_SIZE);
    put_float(&list, "llama.attention.layer_norm_rms_epsilon", NORM_EPSILON);
    put_float(&list, "llama.rope.freq_base", ROPE_BASE);
    put_string(&list, "tokenizer.ggml.model", "gpt2");
    put_string(&list, "tokenizer.ggml.pre", "smollm"); /* GPT-2's words, with each digit alone */
    put_array(&list, "tokenizer.ggml.tokens", INFER_VALUE_STRING, words->names, words->size);
    put_array(&list, "tokenizer.ggml.token_type", INFER_VALUE_I32, words->kinds, words->size);
    put_array(&list, "tokenizer.ggml.merges", INFER_VALUE_STRING, words->merges, words->merge_count);
    put_integer(&list, "tokenizer.ggml.bos_token_id", INFER_VALUE_U32, END_OF_TEXT);
    put_integer(&list, "tokenizer.ggml.eos_token_id", INFER_VALUE_U32, END_OF_TEXT);
    put_integer(&list, "tokenizer.ggml.eot_token_id", INFER_VALUE_U32, TURN_END);
    put_integer(&list, "tokenizer.ggml.add_bos_token", INFER_VALUE_BOOL, 1);
    if (chat_template) put_string(&list, "tokenizer.chat_template", chat_template);
    return list;
}

/* Until this has succeeded, `path` keeps what it held. Gains stay F32. */
void model_write(const char *path, const metadata *list, const network *net, infer_type type) {
    infer_tensor *tensors = allocate(net->node_count, sizeof *tensors), *end = tensors;
    for (size_t i = 0; i < net->node_count; i++) {
        const node *n = &net->nodes[i];
        if (n->operation) continue;
        const int is_matrix = n->rows > 1;
        *end++ = (infer_tensor){
            n->name, is_matrix ? type : INFER_TYPE_F32, 1 + is_matrix, {n->columns, n->rows, 1, 1}, .data = n->value};
    }
    infer_error err;
    void *blocks = allocate(net->weight_count, sizeof(float));
    infer_gguf_writer *writer =
        infer_gguf_writer_new(path, list->values, list->count, tensors, (size_t)(end - tensors), NULL, &err);
    for (const infer_tensor *tensor = tensors; tensor < end && !err.code; tensor++) {
        const size_t count = tensor->dimensions[0] * tensor->dimensions[1];
        if (infer_quantize(tensor->type, tensor->data, blocks, count, &err))
            infer_gguf_write(writer, blocks, infer_row_size(tensor->type, count), &err);
    }
    if (!err.code) infer_gguf_commit(writer, &err);
    infer_gguf_writer_free(writer);
    require_ok(&err);
    free(blocks);
    free(tensors);
}

infer_tokenizer *model_tokenizer(const char *path, const metadata *list) {
    char *temporary = joined(path, ".XXXXXX");
    const int descriptor = mkstemp(temporary);
    if (descriptor < 0) fail("cannot write '%s': %s", path, strerror(errno));
    close(descriptor);
    model_write(temporary, list, &(network){.node_count = 0}, INFER_TYPE_F32);
    infer_error err;
    infer_gguf *file = infer_gguf_open(temporary, NULL, &err);
    infer_tokenizer *tokenizer = file ? infer_tokenizer_new(file, NULL, &err) : NULL;
    infer_gguf_free(file);
    remove(temporary);
    free(temporary);
    require_ok(&err);
    return tokenizer;
}
