/* A reply as its tokens arrive: their text, its parts, stop strings, and the constraint. It knows nothing of the model.
 */

/* Where a reply stands with its constraint. */
typedef enum infer__phase {
    INFER__PHASE_OPENING,   /* the first token may open reasoning or begin the content */
    INFER__PHASE_REASONING, /* anything goes but an ending */
    INFER__PHASE_GAP,       /* one token of white space may follow the reasoning */
    INFER__PHASE_CONTENT
} infer__phase;

enum { INFER__REPLY_ROOM = 4096, INFER__REASONING_TAIL = 64 };

typedef struct infer__token_list {
    int32_t *at;
    size_t count, capacity;
} infer__token_list;

typedef struct infer__call_id {
    char text[16];
} infer__call_id;

typedef struct infer__writer {
    infer__heap *heap;
    const infer_tokenizer *tokenizer;
    const infer_sampling *options;
    infer_reply view;
    infer__token_list tokens;
    infer__decoder decoder;
    int starts_text;            /* so its first space is SentencePiece's own */
    infer__text_buffer content; /* what the caller has been given */
    infer__text_buffer held;    /* what follows it, and may be the start of a stop string */
    int is_chat;
#ifndef INFER_NO_CHAT
    infer__reply parser;
    size_t parsed; /* bytes of the parser's content that were taken */
    infer_tool_call *calls;
    infer__call_id *call_ids;
    size_t call_capacity, call_id_capacity, earlier_calls;
#endif
    infer__matcher *matcher;      /* the content's; NULL without a constraint */
    infer__matcher *call_matcher; /* borrowed; NULL unless calls are checked */
    int keeps_to_calls;           /* the second is in force, and the parser reads all that it matches */
    int has_matched, single_call;
    infer__phase phase;
    char tail[INFER__REASONING_TAIL + 1];
} infer__writer;

static int infer__add_tokens(infer__token_list *list, infer__heap *heap, const int32_t *tokens, size_t count,
                             infer_error *err) {
    if (!INFER__RESERVE(heap, list->at, list->capacity, list->count + count, "tokens", err)) return 0;
    if (count) memcpy(list->at + list->count, tokens, count * sizeof *tokens);
    list->count += count;
    return 1;
}

static int infer__writer_init(infer__writer *writer, infer__heap *heap, const infer_tokenizer *tokenizer,
                              const infer_sampling *options, infer_error *err) {
    writer->heap = heap;
    writer->tokenizer = tokenizer;
    writer->options = options;
    writer->view.content = writer->view.reasoning = writer->view.new_reasoning = "";
    writer->view.last.token = INFER__NO_TOKEN;
    return INFER__RESERVE(heap, writer->tokens.at, writer->tokens.capacity, INFER__FIRST_TOKENS, "reply", err) &&
           INFER__RESERVE(heap, writer->content.data, writer->content.capacity, INFER__REPLY_ROOM, "reply", err) &&
           INFER__RESERVE(heap, writer->held.data, writer->held.capacity, INFER__REPLY_ROOM, "reply", err);
}

static void infer__writer_release(infer__writer *writer) {
#ifndef INFER_NO_CHAT
    infer__reply_free(&writer->parser);
    infer__release(writer->heap, writer->calls);
    infer__release(writer->heap, writer->call_ids);
#endif
    infer__matcher_free(writer->matcher);
    infer__release(writer->heap, writer->tokens.at);
    infer__release(writer->heap, writer->content.data);
    infer__release(writer->heap, writer->held.data);
}

/* Begins a reply of plain text. */
static void infer__writer_start(infer__writer *writer, int starts_text) {
    INFER__ZERO(writer->view);
    writer->view.content = writer->view.reasoning = writer->view.new_reasoning = "";
    writer->view.last.token = INFER__NO_TOKEN;
    writer->tokens.count = writer->content.length = writer->held.length = 0;
    writer->content.data[0] = writer->tail[0] = '\0';
    writer->starts_text = starts_text;
    writer->is_chat = writer->keeps_to_calls = writer->has_matched = writer->single_call = 0;
    writer->call_matcher = NULL;
    writer->phase = INFER__PHASE_CONTENT;
    infer__decoder_start(&writer->decoder, writer->tokenizer, INFER__NO_TOKEN, 0);
    if (writer->matcher) infer__matcher_reset(writer->matcher);
}

/* The matcher in force, or NULL. */
static infer__matcher *infer__writer_matcher(const infer__writer *writer) {
    return writer->keeps_to_calls ? writer->call_matcher : writer->matcher;
}

/* How long the parts were before a step. */
typedef struct infer__reply_mark {
    size_t content, reasoning;
} infer__reply_mark;

static infer__reply_mark infer__writer_mark(const infer__writer *writer) {
    infer__reply_mark mark = {writer->content.length, 0};
#ifndef INFER_NO_CHAT
    if (writer->is_chat) mark.reasoning = writer->parser.reasoning.length;
#endif
    return mark;
}

/* Shows the reasoning that has come since the mark, and returns the content that has. */
static const char *infer__writer_news(infer__writer *writer, infer__reply_mark mark) {
    writer->view.new_reasoning = writer->view.reasoning + mark.reasoning;
    return writer->view.content + mark.content;
}

/* ---- Content ---- */

/* Where the stop string that ends first begins, or `size`. So the tokens' boundaries make no difference. */
static size_t infer__find_stop(const char *const *stops, const char *text, size_t size, size_t *unfinished) {
    size_t found = size, found_end = SIZE_MAX;
    *unfinished = size;
    for (size_t start = 0; stops && start < size && start < found_end; start++) {
        if ((text[start] & 0xc0) == 0x80) continue;
        for (const char *const *stop = stops; *stop; stop++) {
            size_t length = 0;
            while (start + length < size && (*stop)[length] && (*stop)[length] == text[start + length]) length++;
            if ((*stop)[length]) {
                if (start + length == size) *unfinished = INFER__MIN(*unfinished, start);
            } else if (start + length < found_end) {
                found = start;
                found_end = start + length;
            }
        }
    }
    return found;
}

/* Gives the caller all that cannot be part of a stop string, or at the end all that is not. */
static int infer__writer_add_content(infer__writer *writer, const char *text, size_t size, int is_end,
                                     infer_error *err) {
    infer__text_buffer *held = &writer->held;
    if (!infer__text_append(held, writer->heap, text, size, err)) return 0;
    size_t unfinished, released = infer__find_stop(writer->options->stop, held->data, held->length, &unfinished);
    const int stops = released < held->length;
    if (!stops && !is_end) released = unfinished;
    if (!infer__text_append(&writer->content, writer->heap, held->data, released, err)) return 0;
    writer->view.content = writer->content.data;
    held->length = stops ? 0 : held->length - released;
    memmove(held->data, held->data + released, held->length);
    if (stops) writer->view.finish = INFER_FINISH_STOP;
    return 1;
}

/* ---- Reasoning and tool calls ---- */

#ifndef INFER_NO_CHAT

/* Makes the reply that has just begun an assistant's. Its calls are numbered on from `earlier_calls`. */
static void infer__writer_start_chat(infer__writer *writer, const infer__reply_format *format,
                                     const infer__chat_settings *settings, size_t earlier_calls) {
    infer__reply_free(&writer->parser);
    infer__reply_start(&writer->parser, writer->heap, format, settings->tools);
    writer->single_call = settings->single_call;
    writer->call_matcher = settings->call_matcher;
    writer->keeps_to_calls = writer->call_matcher && (!writer->matcher || settings->tool_use == INFER_TOOLS_REQUIRED);
    if (writer->call_matcher) infer__matcher_reset(writer->call_matcher);
    writer->is_chat = writer->starts_text = 1;
    writer->parsed = 0;
    writer->earlier_calls = earlier_calls;
    writer->decoder.flags = INFER_TOKENIZE_CONTROL;
    if (format->reasoning_open) writer->phase = INFER__PHASE_OPENING;
    /* Harmony's grammar of calls has the reasoning in it. */
    if (format->starts_in_reasoning || (format->calls == INFER__CALLS_HARMONY && !writer->keeps_to_calls))
        writer->phase = INFER__PHASE_REASONING;
}

static int infer__writer_show_calls(infer__writer *writer, infer_error *err) {
    const size_t count = writer->single_call ? 1 : writer->parser.call_count;
    writer->view.call_count = 0;
    if (!INFER__RESERVE(writer->heap, writer->calls, writer->call_capacity, count, "tool calls", err) ||
        !INFER__RESERVE(writer->heap, writer->call_ids, writer->call_id_capacity, count, "tool calls", err)) {
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        const infer__reply_call *call = &writer->parser.calls[i];
        char *id = writer->call_ids[i].text; /* Mistral's templates insist on nine letters and digits */
        snprintf(id, sizeof(infer__call_id), "call%05u", (unsigned)((writer->earlier_calls + i + 1) % 100000));
        writer->calls[i].name = call->name.data ? call->name.data : "";
        writer->calls[i].arguments = call->arguments.data ? call->arguments.data : "{}";
        writer->calls[i].id = call->id.length ? call->id.data : id;
    }
    writer->view.calls = writer->calls;
    writer->view.call_count = count;
    return 1;
}

/* Under a constraint the parser sees only the reasoning, and the content comes from the tokens that were matched. */
static int infer__writer_parse(infer__writer *writer, const char *text, int is_control, int is_end, infer_error *err) {
    infer__reply *parser = &writer->parser;
    const int ok =
        infer__reply_push(parser, text, strlen(text), is_control, err) && (!is_end || infer__reply_finish(parser, err));
    if (parser->reasoning.data) writer->view.reasoning = parser->reasoning.data;
    if (!ok || (writer->matcher && !writer->keeps_to_calls)) return ok;
    if (parser->call_count != writer->view.call_count && !infer__writer_show_calls(writer, err)) return 0;
    const char *content = parser->content.data ? parser->content.data + writer->parsed : "";
    const size_t size = parser->content.length - writer->parsed;
    writer->parsed = parser->content.length;
    return infer__writer_add_content(writer, content, size, is_end, err);
}

static int infer__writer_closes_reasoning(infer__writer *writer, const char *text) {
    const infer__reply_format *format = &writer->parser.format;
    int closes = 0;
    for (size_t length = strlen(writer->tail); *text && !closes; text++) {
        if (length == INFER__REASONING_TAIL) memmove(writer->tail, writer->tail + 1, --length);
        writer->tail[length++] = *text;
        writer->tail[length] = '\0';
        if (format->calls == INFER__CALLS_HARMONY) {
            const char *header = strstr(writer->tail, "<|channel|>final");
            closes = header && strstr(header, "<|message|>");
        } else {
            closes = format->reasoning_close && strstr(writer->tail, format->reasoning_close);
        }
    }
    return closes;
}

#endif

/* ---- The constraint ---- */

/* Whether the token is outside the constraint's reach: reasoning, or what surrounds it. */
static int infer__writer_is_free(const infer__writer *writer, int32_t id) {
    const infer_token_info token = infer_tokenizer_token(writer->tokenizer, id);
    if (writer->phase == INFER__PHASE_CONTENT || token.ends_generation) return 0;
    if (writer->phase == INFER__PHASE_REASONING) return 1;
    if (!token.bytes.length) return 0;
    if (writer->phase == INFER__PHASE_GAP) return strspn(token.bytes.data, " \t\r\n") == token.bytes.length;
#ifndef INFER_NO_CHAT
    return (token.kind == INFER_TOKEN_CONTROL || token.kind == INFER_TOKEN_USER_DEFINED) &&
           !strncmp(writer->parser.format.reasoning_open, token.bytes.data, token.bytes.length);
#else
    return 0;
#endif
}

/* Where both are constrained, the first token after any reasoning chooses between content and calls. */
static int infer__writer_turns_to_calls(infer__writer *writer, int32_t token) {
    if (!writer->call_matcher || writer->keeps_to_calls || writer->has_matched) return 0;
    return !infer__matcher_allows(writer->matcher, token) && infer__matcher_allows(writer->call_matcher, token);
}

static int infer__writer_allows(infer__writer *writer, int32_t token) {
    infer__matcher *matcher = infer__writer_matcher(writer);
    if (!matcher || infer__writer_is_free(writer, token)) return 1;
    if (writer->phase == INFER__PHASE_REASONING) return 0;
    return infer__matcher_allows(matcher, token) || infer__writer_turns_to_calls(writer, token);
}

/* Narrows a choice to what the constraint allows. */
static int infer__writer_restrict(infer__writer *writer, infer__decision *choice, infer_error *err) {
    choice->bans_end = writer->phase == INFER__PHASE_REASONING;
    if (choice->bans_end) return 1;
    choice->mask = infer__matcher_mask(infer__writer_matcher(writer), err);
    choice->mask_size = (uint32_t)writer->tokenizer->vocabulary.size;
    return choice->mask != NULL;
}

/* ---- Tokens ---- */

static int infer__writer_add_text(infer__writer *writer, const char *text, int is_control, int is_end,
                                  infer_error *err) {
#ifndef INFER_NO_CHAT
    const int is_matched = writer->matcher && !writer->keeps_to_calls && writer->phase == INFER__PHASE_CONTENT;
    if (writer->is_chat && !is_matched) {
        const int closes = infer__writer_matcher(writer) && writer->phase == INFER__PHASE_REASONING &&
                           infer__writer_closes_reasoning(writer, text);
        if (closes) writer->phase = INFER__PHASE_GAP;
        return infer__writer_parse(writer, text, is_control, is_end, err);
    }
#endif
    return infer__writer_add_content(writer, text, is_control ? 0 : strlen(text), is_end, err);
}

/* Places all that was held back. */
static int infer__writer_finish(infer__writer *writer, infer_finish reason, infer_error *err) {
    if (!infer__writer_add_text(writer, infer__decoder_flush(&writer->decoder), 0, 1, err)) return 0;
    if (reason == INFER_FINISH_END && writer->view.call_count) reason = INFER_FINISH_TOOL_CALLS;
    if (!writer->view.finish) writer->view.finish = reason;
    return 1;
}

static int infer__writer_is_at_limit(const infer__writer *writer) {
    return writer->options->max_tokens && writer->view.tokens >= writer->options->max_tokens;
}

/* Takes a token that infer__writer_allows, and finishes the reply if that is its last. */
static int infer__writer_push(infer__writer *writer, int32_t id, infer_error *err) {
    const infer_token_info token = infer_tokenizer_token(writer->tokenizer, id);
    const int is_control = token.kind == INFER_TOKEN_CONTROL || token.kind == INFER_TOKEN_UNKNOWN;
    const int is_free = !infer__writer_matcher(writer) || infer__writer_is_free(writer, id);
    if (!is_free && infer__writer_turns_to_calls(writer, id)) writer->keeps_to_calls = 1;
    infer__matcher *matcher = infer__writer_matcher(writer);
    if (!writer->tokens.count) writer->decoder.at_start = writer->starts_text && (!matcher || writer->keeps_to_calls);
    if (!infer__add_tokens(&writer->tokens, writer->heap, &id, 1, err)) return 0;
    writer->view.last.token = id;
    writer->view.tokens++;
    if (token.ends_generation) return infer__writer_finish(writer, INFER_FINISH_END, err);

    if (!is_free && !infer__matcher_accept(matcher, id, err)) return 0;
    writer->has_matched |= !is_free;
    const int is_gap = matcher && is_free && writer->phase == INFER__PHASE_GAP;
    if (matcher) writer->phase = is_free && !is_gap ? INFER__PHASE_REASONING : INFER__PHASE_CONTENT;
    if (is_control && writer->is_chat &&
        !infer__writer_add_text(writer, infer__decoder_flush(&writer->decoder), 0, 0, err))
        return 0;
    const char *text = is_gap ? "" : infer__decoder_push(&writer->decoder, id);
    if (!writer->view.finish && !infer__writer_add_text(writer, text, is_control, 0, err)) return 0;

    if (writer->single_call && writer->view.call_count) return infer__writer_finish(writer, INFER_FINISH_END, err);
    if (writer->view.finish || !infer__writer_is_at_limit(writer)) return 1;
    return infer__writer_finish(writer, INFER_FINISH_MAX_TOKENS, err);
}
