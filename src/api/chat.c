/* Turns of a conversation: messages to a prompt that fits, and the calls that edit them. */
#ifndef INFER_NO_CHAT

enum { INFER__SHIFTED_RUN = 16 }; /* tokens in the shortest run that is moved when turns are hidden */

/* Lays out the messages that the model sees when those before `hidden` are hidden. */
static int infer__render_chat(infer_context *context, size_t hidden, infer__chat_prompt *prompt, infer_error *err) {
    const int has_constraint = context->stream.writer.matcher != NULL;
    if (!infer__render_conversation(&context->conversation, hidden, &context->chat, context->model, &context->heap,
                                    prompt, err) ||
        !infer__prepare_calls(&context->chat, &prompt->format, has_constraint, context->model, err))
        return 0;
    infer__matcher_use_trie(context->chat.call_matcher, context->trie);
    return 1;
}

/* The first user's message from `index` on. Failing that the last before it, and failing that 0. */
static size_t infer__turn_start(const infer__conversation *conversation, size_t index) {
    size_t found = 0;
    for (size_t i = 0; i < conversation->count; i++) {
        if (!infer__has_role(&conversation->messages[i], "user")) continue;
        found = i;
        if (i >= index) break;
    }
    return found;
}

/* Hides the fewest further turns that leave a quarter of the context free beside `reply_tokens`, or all but the last.
 */
static int infer__hide_turns(infer_context *context, size_t reply_tokens, size_t *hidden, infer__chat_prompt *prompt,
                             infer_error *err) {
    const infer__conversation *conversation = &context->conversation;
    const size_t most = context->options.max_length - context->options.max_length / 4;
    size_t low = *hidden, high = infer__turn_start(conversation, conversation->count);
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (!infer__render_chat(context, middle ? infer__turn_start(conversation, middle) : 0, prompt, err)) return 0;
        if (prompt->count + reply_tokens <= most) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    if (low > infer__turn_start(conversation, 0)) *hidden = infer__turn_start(conversation, low);
    return infer__render_chat(context, *hidden, prompt, err);
}

static int infer__read_chat_prompt(infer_context *context, const infer__token_list *tokens, size_t hidden,
                                   uint32_t *reused, infer_error *err) {
    uint32_t least_run = context->options.cache_reuse;
    if (!least_run && hidden > context->conversation.hidden && context->options.when_full == INFER_FULL_SHIFT)
        least_run = INFER__SHIFTED_RUN;
    if (!infer__check_prompt_length(&context->options, tokens->count, err) ||
        !infer__replace_tokens(context, tokens, least_run, reused, err))
        return 0;
    context->conversation.hidden = hidden;
    return 1;
}

static uint32_t infer__count_hidden(const infer__conversation *conversation) {
    uint32_t count = 0;
    for (size_t i = 0; i < conversation->hidden; i++) count += !infer__is_instruction(&conversation->messages[i]);
    return count;
}

/* Makes the reply that the stream has just begun the conversation's. */
static void infer__adopt_reply(infer_context *context, const infer__reply_format *format) {
    infer__conversation *conversation = &context->conversation;
    infer__writer *writer = &context->stream.writer;
    infer__writer_start_chat(writer, format, &context->chat, infer__conversation_calls(conversation));
    writer->view.hidden_messages = infer__count_hidden(conversation);
    conversation->has_reply = 1;
}

static int infer__begin_turn(infer_context *context, infer__chat_prompt *prompt, infer_error *err) {
    const uint32_t max_length = context->options.max_length;
    size_t hidden = context->conversation.hidden;
    if (!infer__render_chat(context, hidden, prompt, err)) return 0;
    const int is_tight = context->options.when_full != INFER_FULL_STOP && prompt->count > max_length - max_length / 8;
    if (is_tight && !infer__hide_turns(context, 0, &hidden, prompt, err)) return 0;
    const infer__token_list tokens = {prompt->ids, prompt->count, prompt->capacity};
    uint32_t reused;
    if (!infer__read_chat_prompt(context, &tokens, hidden, &reused, err)) return 0;
    infer__stream_start(&context->stream, reused);
    infer__adopt_reply(context, &prompt->format);
    return 1;
}

/* In the middle of a reply that has filled the context, hides turns if that makes room. */
static int infer__hide_turns_in_reply(infer_context *context, infer_error *err) {
    infer__writer *writer = &context->stream.writer;
    infer__chat_prompt prompt;
    infer__token_list tokens = {NULL, 0, 0};
    size_t hidden = context->conversation.hidden;
    uint32_t reused;
    INFER__ZERO(prompt);
    int ok = infer__hide_turns(context, writer->tokens.count, &hidden, &prompt, err);
    if (ok && prompt.count + writer->tokens.count <= context->options.max_length) {
        ok = infer__add_tokens(&tokens, &context->heap, prompt.ids, prompt.count, err) &&
             infer__add_tokens(&tokens, &context->heap, writer->tokens.at, writer->tokens.count, err) &&
             infer__read_chat_prompt(context, &tokens, hidden, &reused, err);
        if (ok) writer->view.prompt_tokens = (uint32_t)prompt.count;
        writer->view.hidden_messages = infer__count_hidden(&context->conversation);
    }
    infer__release(&context->heap, tokens.at);
    infer__chat_prompt_free(&prompt, &context->heap);
    return ok;
}

INFER_API int infer_add_message(infer_context *context, const char *role, const char *content, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(role, "role", err) ||
        !infer__is_given(content, "content", err))
        return 0;
    infer_message message;
    INFER__ZERO(message);
    message.role = role;
    message.content = content;
    if (!infer__check_message(&message, context->conversation.count + 1, err) || !infer__keep_reply(context, err))
        return 0;
    if (infer__has_role(&message, "tool")) {
        const infer_tool_call *call = infer__unanswered_call(&context->conversation);
        if (!call) return infer__fail(err, INFER_ERROR_ARGUMENT, "no tool call is waiting for a result");
        message.call_id = call->id;
        message.name = call->name;
    }
    return infer__conversation_add(&context->conversation, &context->heap, message, err);
}

static int infer__say(infer_context *context, int adds_empty_reply, const char *text, infer_error *err) {
    const size_t count = context->conversation.count;
    infer__chat_prompt prompt;
    INFER__ZERO(prompt);
    const int ok = (!adds_empty_reply || infer_add_message(context, "assistant", "", err)) &&
                   (!text || infer_add_message(context, "user", text, err)) && infer__begin_turn(context, &prompt, err);
    infer__chat_prompt_free(&prompt, &context->heap);
    if (!ok) infer__conversation_cut(&context->conversation, &context->heap, count);
    return ok;
}

/* A reply that was dropped before its first token leaves the user's message last. Templates that want roles to
 * alternate would then refuse every message after it. */
INFER_API int infer_say(infer_context *context, const char *text, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__keep_reply(context, err)) return 0;
    const size_t count = context->conversation.count;
    const int speaks_twice = text && count && infer__has_role(&context->conversation.messages[count - 1], "user");
    infer_error failure = {INFER_OK, ""};
    if (infer__say(context, 0, text, &failure)) return 1;
    if (speaks_twice && failure.code == INFER_ERROR_ARGUMENT) return infer__say(context, 1, text, err);
    return infer__fail(err, failure.code, "%s", failure.message);
}

/* ---- Options ---- */

INFER_API int infer_set_chat(infer_context *context, const infer_chat_options *options, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return 0;
    infer__chat_settings settings;
    const int ok = infer__chat_settings_init(&settings, options, context->model, &context->heap, err) &&
                   (!settings.tool_use || infer__context_make_trie(context, err)) && infer__keep_reply(context, err);
    infer__chat_settings_free(ok ? &context->chat : &settings, &context->heap);
    if (ok) context->chat = settings;
    return ok;
}

/* ---- Messages ---- */

INFER_API const infer_message *infer_messages(const infer_context *context, size_t *count) {
    if (count) *count = context ? infer__conversation_length(&context->conversation, &context->stream.writer.view) : 0;
    return context ? context->conversation.messages : NULL;
}

/* Takes over `fresh`, and puts it in the conversation's place if `is_whole`. */
static int infer__swap_conversation(infer_context *context, infer__conversation *fresh, int is_whole) {
    if (is_whole && context->conversation.has_reply) infer__stream_cancel(&context->stream);
    infer__conversation_free(is_whole ? &context->conversation : fresh, &context->heap);
    if (is_whole) context->conversation = *fresh;
    return is_whole;
}

INFER_API int infer_set_messages(infer_context *context, const infer_message *messages, size_t count,
                                 infer_error *err) {
    if (!infer__is_given(context, "context", err) || (count && !infer__is_given(messages, "list of messages", err)))
        return 0;
    infer__conversation fresh;
    INFER__ZERO(fresh);
    while (fresh.count < count && infer__conversation_add(&fresh, &context->heap, messages[fresh.count], err)) continue;
    return infer__swap_conversation(context, &fresh, fresh.count == count);
}

INFER_API const char *infer_messages_to_json(infer_context *context, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return NULL;
    size_t count;
    const infer_message *messages = infer_messages(context, &count);
    context->messages_json.length = 0;
    return infer__write_messages(&context->messages_json, &context->heap, messages, count, 0, err)
               ? context->messages_json.data
               : NULL;
}

INFER_API int infer_messages_from_json(infer_context *context, const char *json, size_t size, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(json, "JSON", err)) return 0;
    infer__conversation fresh;
    INFER__ZERO(fresh);
    return infer__swap_conversation(context, &fresh, infer__read_messages(&fresh, &context->heap, json, size, err));
}

#endif
