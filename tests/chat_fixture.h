/* A vocabulary of bytes and many models' special tokens, and a short way to a prompt. */
#ifndef CHAT_FIXTURE_H
#define CHAT_FIXTURE_H

#include "tiny_vocabulary.h"

static inline void chat_vocabulary(tiny_file *file) {
    static const char *const control[] = {"<unk>",
                                          "<s>",
                                          "</s>",
                                          "<|im_start|>",
                                          "<|im_end|>",
                                          "<|user|>",
                                          "<|eot_id|>",
                                          "<|eot|>",
                                          "<|python_tag|>",
                                          "<|python_start|>",
                                          "<|python_end|>",
                                          "[TOOL_CALLS]",
                                          "[ARGS]",
                                          "[CALL_ID]",
                                          "[THINK]",
                                          "[/THINK]",
                                          "<|start|>",
                                          "<|end|>",
                                          "<|channel|>",
                                          "<|message|>",
                                          "<|constrain|>",
                                          "<|call|>",
                                          "<|return|>",
                                          "<|tool_call_start|>",
                                          "<|tool_call_end|>",
                                          "<|tool_call>",
                                          "<tool_call|>",
                                          "<|\"|>",
                                          "<|channel>",
                                          "<channel|>",
                                          "<turn|>",
                                          "<|tool_response>",
                                          "<|end_of_text|>"};
    static const char *const user_defined[] = {"<think>", "</think>", "<tool_call>", "</tool_call>", "\n\n", "<table>"};
    static char byte_names[256][8];
    tiny_token tokens[512] = {{0}}, *next = tokens;
    for (size_t i = 0; i < INFER__COUNT(control); i++) *next++ = (tiny_token){control[i], INFER_TOKEN_CONTROL, 0};
    for (size_t i = 0; i < INFER__COUNT(user_defined); i++)
        *next++ = (tiny_token){user_defined[i], INFER_TOKEN_USER_DEFINED, 0};
    *next++ = (tiny_token){"ab", INFER_TOKEN_NORMAL, 0};
    for (int i = 0; i < 256; i++) {
        sprintf(byte_names[i], "<0x%02X>", i);
        *next++ = (tiny_token){byte_names[i], INFER_TOKEN_BYTE, 0};
    }
    tiny_start(file, "llama", tokens);
    tiny_add_flag(file, "tokenizer.ggml.add_space_prefix", 0);
}

static struct {
    infer_tokenizer *tokenizer;
    infer__heap heap;
    infer__chat_prompt prompt;
    infer_error err;
} chat;

static inline void chat_start(void) {
    static tiny_file file;
    chat_vocabulary(&file);
    chat.tokenizer = tiny_load(&file, NULL, NULL);
    if (!chat.tokenizer) abort();
}

static inline void chat_stop(void) {
    infer__chat_prompt_free(&chat.prompt, &chat.heap);
    infer_tokenizer_free(chat.tokenizer);
}

static inline const infer_json *chat_json(const char *text) {
    const infer_json *json = text ? infer_json_parse(text, strlen(text), NULL, NULL) : NULL;
    if (text && !json) abort();
    return json;
}

static inline int chat_build_with(const infer__chat_template *compiled, const char *messages, const char *tools,
                                  int generates) {
    const infer__chat_request request = {chat_json(messages), chat_json(tools), NULL, generates, 1, 1};
    const int built =
        compiled && infer__chat_prompt_build(&chat.prompt, &chat.heap, compiled, chat.tokenizer, &request, &chat.err);
    infer_json_free(request.messages);
    infer_json_free(request.tools);
    return built;
}

static inline int chat_build(const char *source, const char *messages, const char *tools, int generates) {
    infer__clear_error(&chat.err);
    infer__chat_template *compiled = infer__chat_template_new(NULL, source, strlen(source), &chat.heap.host, &chat.err);
    const int built = chat_build_with(compiled, messages, tools, generates);
    infer__chat_template_free(compiled);
    return built;
}

/* A real template from INFER_TEST_DATA, which lasts until the next call. */
static inline const char *chat_real_template(const char *name) {
    static char source[1 << 16];
    snprintf(source, sizeof source, "%s/templates/%s.jinja", getenv("INFER_TEST_DATA"), name);
    FILE *file = fopen(source, "rb");
    if (!file) abort();
    source[fread(source, 1, sizeof source - 1, file)] = '\0';
    fclose(file);
    return source;
}

#endif
