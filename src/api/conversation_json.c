/* Messages as OpenAI's JSON: the form in which they are stored, and in which templates read them. */
#ifndef INFER_NO_CHAT

/* ---- Writing ---- */

/* Stops at its first failure, so that a caller need check only at the end. */
typedef struct infer__message_writer {
    infer__text_buffer *json;
    infer__heap *heap;
    infer_error *err;
    int ok;
} infer__message_writer;

static void infer__put_syntax(infer__message_writer *out, const char *text) {
    out->ok = out->ok && infer__text_append(out->json, out->heap, text, strlen(text), out->err);
}

/* Writes nothing if `text` is NULL, and U+FFFD for what is not UTF-8. */
static void infer__put_member(infer__message_writer *out, const char *opening, const char *text) {
    if (!text) return;
    infer__put_syntax(out, opening);
    infer__put_syntax(out, "\"");
    const char *plain = text, *end = text + strlen(text);
    for (size_t size; out->ok && text < end; text += size) {
        uint32_t code;
        char escape[INFER__JSON_ESCAPE_ROOM] = "\\ufffd";
        size = infer__utf8_decode(text, (size_t)(end - text), &code);
        if (code != INFER__INVALID_CHARACTER && !infer__json_spell(code, escape)) continue;
        out->ok = infer__text_append(out->json, out->heap, plain, (size_t)(text - plain), out->err);
        infer__put_syntax(out, escape);
        plain = text + size;
    }
    infer__put_syntax(out, plain);
    infer__put_syntax(out, "\"");
}

static void infer__put_message(infer__message_writer *out, const infer_message *message) {
    infer__put_member(out, "{\"role\": ", message->role);
    infer__put_member(out, ", \"name\": ", message->name);
    infer__put_member(out, ", \"tool_call_id\": ", message->call_id);
    infer__put_member(out, ", \"reasoning_content\": ", message->reasoning);
    infer__put_member(out, ", \"content\": ", message->content);
    for (size_t i = 0; i < message->call_count; i++) {
        infer__put_syntax(out, i ? ", {\"type\": \"function\"" : ", \"tool_calls\": [{\"type\": \"function\"");
        infer__put_member(out, ", \"id\": ", message->calls[i].id);
        infer__put_member(out, ", \"function\": {\"name\": ", message->calls[i].name);
        infer__put_member(out, ", \"arguments\": ", message->calls[i].arguments);
        infer__put_syntax(out, "}}");
    }
    infer__put_syntax(out, message->call_count ? "]}" : "}");
}

/* Appends an array with one message a line. Before the index `hidden`, it has only system messages. */
static int infer__write_messages(infer__text_buffer *json, infer__heap *heap, const infer_message *messages,
                                 size_t count, size_t hidden, infer_error *err) {
    infer__message_writer out = {json, heap, err, 1};
    size_t written = 0;
    for (size_t i = 0; i < count; i++) {
        if (i < hidden && !infer__is_instruction(&messages[i])) continue;
        infer__put_syntax(&out, written++ ? ",\n" : "[\n");
        infer__put_message(&out, &messages[i]);
    }
    infer__put_syntax(&out, written ? "\n]" : "[]");
    return out.ok;
}

/* Lays out the messages that the model sees when those before `hidden` are hidden. */
static int infer__render_conversation(const infer__conversation *conversation, size_t hidden,
                                      infer__chat_settings *settings, const infer_model *model, infer__heap *heap,
                                      infer__chat_prompt *prompt, infer_error *err) {
    if (model->plan.pooling) return infer__fail_other_work(&model->plan, "chat", err);
    if (!conversation->count) return infer__fail(err, INFER_ERROR_ARGUMENT, "there is no message to reply to");
    if (!settings->chat_template)
        settings->chat_template = infer__chat_template_new(model->gguf, NULL, 0, &heap->host, err);
    if (!settings->chat_template) return 0;
    infer__text_buffer json = {NULL, 0, 0};
    infer__chat_request request;
    INFER__ZERO(request);
    if (infer__write_messages(&json, heap, conversation->messages, conversation->count, hidden, err))
        request.messages = infer_json_parse(json.data, json.length, &heap->host, err);
    infer__release(heap, json.data);
    request.tools = settings->tools;
    request.variables = settings->variables;
    request.thinking = settings->thinking;
    request.add_generation_prompt = 1;
    const int ok = request.messages &&
                   infer__chat_prompt_build(prompt, heap, settings->chat_template, model->tokenizer, &request, err);
    infer_json_free(request.messages);
    return ok;
}

/* ---- Reading ---- */

typedef struct infer__message_reader {
    infer__heap *heap;
    infer_error *err;
    size_t number;
    infer__arena arena;         /* for calls */
    infer__text_buffer scratch; /* for content that comes in parts */
} infer__message_reader;

static int infer__fail_member(const infer__message_reader *in, const char *key, const char *wanted) {
    return infer__fail(in->err, INFER_ERROR_CORRUPT, "in message %llu, '%s' must be %s", (unsigned long long)in->number,
                       key, wanted);
}

/* Leaves NULL for a member that is absent or null. */
static int infer__get_text(const infer__message_reader *in, const infer_json *object, const char *key,
                           const char **text) {
    const infer_json *value = infer_json_get(object, key);
    *text = NULL;
    if (!value || value->type == INFER_JSON_NULL) return 1;
    if (value->type != INFER_JSON_STRING) return infer__fail_member(in, key, "a string");
    *text = value->string.data;
    return strlen(*text) == value->string.length || infer__fail_member(in, key, "free of NULs");
}

static int infer__get_content(infer__message_reader *in, const infer_json *object, const char **content) {
    const infer_json *parts = infer_json_get(object, "content");
    if (!parts || parts->type != INFER_JSON_ARRAY) return infer__get_text(in, object, "content", content);
    in->scratch.length = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const char *text;
        if (!infer__get_text(in, &parts->items[i], "text", &text)) return 0;
        if (!text) return infer__fail_member(in, "content", "text alone");
        if (!infer__text_append(&in->scratch, in->heap, text, strlen(text), in->err)) return 0;
    }
    *content = in->scratch.length ? in->scratch.data : "";
    return 1;
}

static int infer__get_call(infer__message_reader *in, const infer_json *object, infer_tool_call *call) {
    const infer_json *function = infer_json_get(object, "function"), *arguments = infer_json_get(function, "arguments");
    if (!infer__get_text(in, object, "id", &call->id) || !infer__get_text(in, function, "name", &call->name)) return 0;
    if (!arguments || arguments->type != INFER_JSON_OBJECT)
        return infer__get_text(in, function, "arguments", &call->arguments);

    static const char as_text[] = "{{ arguments | tojson }}";
    const size_t length =
        infer_template_render(as_text, sizeof as_text - 1, function, 0, NULL, 0, &in->heap->host, in->err);
    char *text = length ? (char *)infer__arena_take(&in->arena, in->heap, length + 1, "a message", in->err) : NULL;
    call->arguments = text;
    return text &&
           infer_template_render(as_text, sizeof as_text - 1, function, 0, text, length + 1, &in->heap->host, in->err);
}

static int infer__get_message(infer__message_reader *in, const infer_json *object, infer_message *message) {
    INFER__ZERO(*message);
    if (!infer__get_text(in, object, "role", &message->role) || !infer__get_content(in, object, &message->content) ||
        !infer__get_text(in, object, "reasoning_content", &message->reasoning) ||
        !infer__get_text(in, object, "tool_call_id", &message->call_id) ||
        !infer__get_text(in, object, "name", &message->name)) {
        return 0;
    }
    const infer_json *list = infer_json_get(object, "tool_calls");
    if (!list || list->type == INFER_JSON_NULL) return 1;
    if (list->type != INFER_JSON_ARRAY) return infer__fail_member(in, "tool_calls", "an array");
    infer_tool_call *calls =
        (infer_tool_call *)infer__arena_take(&in->arena, in->heap, list->count * sizeof *calls, "a message", in->err);
    if (!calls) return 0;
    message->calls = calls;
    message->call_count = list->count;
    for (size_t i = 0; i < list->count; i++) {
        if (!infer__get_call(in, &list->items[i], &calls[i])) return 0;
    }
    return 1;
}

/* Adds the text's messages to the conversation, and on failure perhaps some of them. */
static int infer__read_messages(infer__conversation *conversation, infer__heap *heap, const char *json, size_t size,
                                infer_error *err) {
    const infer_json *root = infer_json_parse(json, size, &heap->host, err);
    if (!root) return 0;
    const infer_json *list = root->type == INFER_JSON_OBJECT ? infer_json_get(root, "messages") : root;
    int ok = list && list->type == INFER_JSON_ARRAY;
    if (!ok) infer__fail(err, INFER_ERROR_CORRUPT, "a conversation must be a JSON array of messages");
    infer__message_reader in = {heap, err, 0, {NULL, 0, 0}, {NULL, 0, 0}};
    while (ok && in.number < list->count) {
        infer_message message;
        const infer_json *object = &list->items[in.number++];
        ok = infer__get_message(&in, object, &message) && infer__conversation_add(conversation, heap, message, err);
    }
    infer__arena_free(&in.arena, heap);
    infer__release(heap, in.scratch.data);
    infer_json_free(root);
    return ok;
}

#endif
