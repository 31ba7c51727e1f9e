/* A request as it is made: its prompt, its settings and the stream that will write its reply. Each has a heap of its
 * own and only reads the context, so any thread can make one. */

struct infer_request {
    infer__heap heap;
    infer__stream stream;
    infer__token_list tokens; /* the prompt, and then the reply */
#ifndef INFER_NO_CHAT
    infer__chat_settings chat;
#endif
    const infer_context *context;
    int ignores_cache;
    void *user;
    /* The scheduler's own. */
    infer_scheduler *scheduler; /* from when it is added until it finishes */
    infer_request *next;
    int is_running;
    uint32_t rows;        /* in the batch being planned */
    float mirostat_drift; /* its sequence's, while it has none */
};

#ifndef INFER_NO_CHAT
static int infer__request_start_chat(infer_request *request, const infer_request_options *options, infer_error *err) {
    const infer_model *model = request->context->model;
    infer__heap *heap = &request->heap;
    infer__writer *writer = &request->stream.writer;
    infer__conversation conversation;
    infer__chat_prompt prompt;
    INFER__ZERO(conversation);
    INFER__ZERO(prompt);
    const int ok = infer__chat_settings_init(&request->chat, options->chat, model, heap, err) &&
                   infer__read_messages(&conversation, heap, options->messages, strlen(options->messages), err) &&
                   infer__render_conversation(&conversation, 0, &request->chat, model, heap, &prompt, err) &&
                   infer__check_prompt_length(&request->context->options, prompt.count, err) &&
                   infer__prepare_calls(&request->chat, &prompt.format, writer->matcher != NULL, model, err) &&
                   infer__add_tokens(&request->tokens, heap, prompt.ids, prompt.count, err);
    if (ok) {
        infer__stream_start_after(&request->stream, prompt.ids, (uint32_t)prompt.count);
        infer__writer_start_chat(writer, &prompt.format, &request->chat, infer__conversation_calls(&conversation));
    }
    infer__chat_prompt_free(&prompt, heap);
    infer__conversation_free(&conversation, heap);
    return ok;
}
#else
static int infer__request_start_chat(infer_request *request, const infer_request_options *options, infer_error *err) {
    (void)request, (void)options;
    return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the request has messages, and this build has no chat");
}
#endif

static int infer__request_add_prompt(infer_request *request, const infer_request_options *options, infer_error *err) {
    const infer_context *context = request->context;
    infer__heap *heap = &request->heap;
    infer__token_list *tokens = &request->tokens;
    if (options->suffix) return infer__add_infill_prompt(context, heap, tokens, options->prompt, options->suffix, err);
    if (options->prompt) {
        return infer__add_text_tokens(context, heap, tokens, options->prompt, err) &&
               infer__add_bos(context, heap, tokens, err);
    }
    for (size_t i = 0; i < options->token_count; i++) {
        if ((uint32_t)options->tokens[i] < context->model->info.vocabulary_size) continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, "token %d is outside the vocabulary of %u", options->tokens[i],
                           context->model->info.vocabulary_size);
    }
    return infer__add_tokens(tokens, heap, options->tokens, options->token_count, err);
}

static int infer__request_init(infer_request *request, const infer_context *context,
                               const infer_request_options *options, infer_error *err) {
    request->context = context;
    request->ignores_cache = options->ignore_cache;
    request->user = options->user;
    if (!!options->messages + !!options->prompt + !!options->tokens != 1 || (options->suffix && !options->prompt)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT,
                           "a request has one of messages, tokens, and a prompt with or without a suffix");
    }
    if (!infer__stream_init(&request->stream, &request->heap, context->model->tokenizer, err) ||
        !infer__stream_set_sampling(&request->stream, &options->sampling, context->model->info.vocabulary_size, err))
        return 0;
    if (options->messages) return infer__request_start_chat(request, options, err);
    if (!infer__request_add_prompt(request, options, err) ||
        !infer__check_prompt_length(&context->options, request->tokens.count, err))
        return 0;
    infer__stream_start_after(&request->stream, request->tokens.at, (uint32_t)request->tokens.count);
    return 1;
}

static void infer__request_release(infer_request *request) {
    infer__stream_release(&request->stream);
#ifndef INFER_NO_CHAT
    infer__chat_settings_free(&request->chat, &request->heap);
#endif
    infer__release(&request->heap, request->tokens.at);
    infer__handle_free(request);
}
