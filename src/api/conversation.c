/* A conversation's messages. Each is one allocation: its calls, and then its strings. */
#ifndef INFER_NO_CHAT

typedef struct infer__conversation {
    infer_message *messages; /* with room for one more, which shows the reply being written and owns nothing */
    size_t count, capacity;
    int has_reply; /* the stream's reply belongs after the messages */
    size_t hidden; /* before this index, the model sees system messages alone */
} infer__conversation;

static int infer__has_role(const infer_message *message, const char *role) {
    return !strcmp(message->role, role);
}

static int infer__is_instruction(const infer_message *message) {
    return infer__has_role(message, "system") || infer__has_role(message, "developer");
}

static void infer__conversation_cut(infer__conversation *conversation, infer__heap *heap, size_t count) {
    while (conversation->count > count) {
        const infer_message *message = &conversation->messages[--conversation->count];
        infer__release(heap, message->call_count ? (void *)message->calls : (void *)message->role);
    }
}

static void infer__conversation_free(infer__conversation *conversation, infer__heap *heap) {
    infer__conversation_cut(conversation, heap, 0);
    infer__release(heap, conversation->messages);
    INFER__ZERO(*conversation);
}

/* Takes room for the string at `*size`, and copies it there unless `block` is NULL. */
static const char *infer__pack_string(char *block, size_t *size, const char *text) {
    if (!text) return NULL;
    const size_t at = *size;
    *size += strlen(text) + 1;
    return block ? (const char *)memcpy(block + at, text, *size - at) : NULL;
}

/* Returns the block's size. */
static size_t infer__pack_message(char *block, const infer_message *message, infer_message *copy) {
    infer_tool_call *calls = (infer_tool_call *)(void *)block;
    size_t size = message->call_count * sizeof *calls;
    copy->role = infer__pack_string(block, &size, message->role);
    copy->content = infer__pack_string(block, &size, message->content ? message->content : "");
    copy->reasoning = infer__pack_string(block, &size, message->reasoning);
    copy->call_id = infer__pack_string(block, &size, message->call_id);
    copy->name = infer__pack_string(block, &size, message->name);
    copy->calls = message->call_count ? calls : NULL;
    copy->call_count = message->call_count;
    for (size_t i = 0; i < message->call_count; i++) {
        infer_tool_call call = message->calls[i];
        call.name = infer__pack_string(block, &size, call.name);
        call.arguments = infer__pack_string(block, &size, call.arguments ? call.arguments : "{}");
        call.id = infer__pack_string(block, &size, call.id);
        if (block) calls[i] = call;
    }
    return size;
}

/* Templates print roles beside control tokens, and some drop a message whose role they do not know. */
static int infer__check_message(const infer_message *message, size_t number, infer_error *err) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    if (!message->role || !infer__is_among(message->role, roles, INFER__COUNT(roles))) {
        return infer__fail(err, INFER_ERROR_ARGUMENT,
                           "message %llu has the role '%.32s'; use system, user, assistant or tool",
                           (unsigned long long)number, message->role ? message->role : "");
    }
    for (size_t i = 0; i < message->call_count; i++) {
        if (message->calls && message->calls[i].name) continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, "message %llu has a tool call with no name",
                           (unsigned long long)number);
    }
    return 1;
}

/* Takes `message` by value, since it may lie among the conversation's own. */
static int infer__conversation_add(infer__conversation *conversation, infer__heap *heap, infer_message message,
                                   infer_error *err) {
    infer_message copy;
    if (!infer__check_message(&message, conversation->count + 1, err)) return 0;
    char *block = (char *)infer__allocate_raw(heap, infer__pack_message(NULL, &message, &copy), 1, "a message", err);
    if (!block || !INFER__RESERVE(heap, conversation->messages, conversation->capacity, conversation->count + 2,
                                  "messages", err)) {
        infer__release(heap, block);
        return 0;
    }
    infer__pack_message(block, &message, &conversation->messages[conversation->count++]);
    return 1;
}

static void infer__conversation_show_reply(infer__conversation *conversation, const infer_reply *reply) {
    if (!conversation->has_reply) return;
    infer_message *message = &conversation->messages[conversation->count];
    INFER__ZERO(*message);
    message->role = "assistant";
    message->content = reply->content;
    message->reasoning = reply->reasoning[0] ? reply->reasoning : NULL;
    message->calls = reply->calls;
    message->call_count = reply->call_count;
}

/* With the reply, once it has a token. */
static size_t infer__conversation_length(const infer__conversation *conversation, const infer_reply *reply) {
    return conversation->count + (conversation->has_reply && reply->tokens);
}

/* Ends the stream's reply, if it is the conversation's, and makes it a message like the others. */
static int infer__conversation_keep_reply(infer__conversation *conversation, infer__stream *stream, infer_error *err) {
    if (!conversation->has_reply) return 1;
    if (stream->writer.view.tokens &&
        !infer__conversation_add(conversation, stream->engine->heap, conversation->messages[conversation->count], err))
        return 0;
    conversation->has_reply = 0;
    infer__stream_cancel(stream);
    return 1;
}

static size_t infer__conversation_calls(const infer__conversation *conversation) {
    size_t calls = 0;
    for (size_t i = 0; i < conversation->count; i++) calls += conversation->messages[i].call_count;
    return calls;
}

/* The call that the next tool's message answers, or NULL. */
static const infer_tool_call *infer__unanswered_call(const infer__conversation *conversation) {
    size_t answers = 0;
    while (answers < conversation->count &&
           infer__has_role(&conversation->messages[conversation->count - 1 - answers], "tool"))
        answers++;
    if (answers == conversation->count) return NULL;
    const infer_message *asking = &conversation->messages[conversation->count - 1 - answers];
    return answers < asking->call_count ? &asking->calls[answers] : NULL;
}

#endif
