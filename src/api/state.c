/* Saving and loading sequence 0, its reply and the conversation. A reply in progress is stored as its tokens, and
 * pushing them again rebuilds the decoder, the parser, the held text and the place in the constraint. */

/* Fixed-size fields with no padding. */
typedef struct infer__saved_stream {
    uint64_t random;
    float mirostat_drift;
    int32_t unread;
    uint32_t has_reply, finish, starts_text, is_chat, is_constrained;
    uint32_t prompt_tokens, forgotten_tokens, hidden;
} infer__saved_stream;

/* ---- Saving ---- */

/* The sections point at `saved` and `layout`, into the context, and at `json`, which is the caller's to release. */
static int infer__describe_state(infer_context *context, infer__saved_stream *saved, infer__saved_layout *layout,
                                 infer__text_buffer *json, infer__section *sections, infer_error *err) {
    const infer__stream *stream = &context->stream;
    const infer__writer *writer = &stream->writer;
    const infer__sequence *sequence = infer__stream_sequence(stream);
    infer__describe_layout(&context->engine.cache, sequence, layout);
    INFER__ZERO(*saved);
    saved->random = stream->sampler.random;
    saved->mirostat_drift = sequence->mirostat_drift;
    saved->unread = stream->unread;
    saved->has_reply = (uint32_t)stream->has_reply;
    saved->finish = writer->view.finish;
    saved->starts_text = (uint32_t)writer->starts_text;
    saved->is_chat = (uint32_t)writer->is_chat;
    saved->is_constrained = writer->matcher != NULL;
    saved->prompt_tokens = writer->view.prompt_tokens;
    saved->forgotten_tokens = writer->view.forgotten_tokens;
#ifndef INFER_NO_CHAT
    size_t count;
    const infer_message *messages = infer_messages(context, &count);
    saved->hidden = (uint32_t)context->conversation.hidden;
    if (count && !infer__write_messages(json, &context->heap, messages, count, 0, err)) return 0;
#endif
    (void)err;
    const infer__section all[INFER__SECTION_COUNT] = {
        {saved, sizeof *saved},
        {sequence->tokens, sequence->length * sizeof(int32_t)},
        {writer->tokens.at, stream->has_reply && !saved->finish ? writer->tokens.count * sizeof(int32_t) : 0},
        {json->data, json->length},
        {layout, sizeof *layout},
        {NULL, infer__saved_page_bytes(&context->engine.cache, layout)}};
    memcpy(sections, all, sizeof all);
    return 1;
}

/* Returns the state's size, or 0 on failure, and writes it if that is at most `capacity`. */
static uint64_t infer__save_state(infer_context *context, infer__state_output *output, uint64_t capacity,
                                  infer_error *err) {
    infer__saved_stream saved;
    infer__saved_layout layout;
    infer__text_buffer json = {NULL, 0, 0};
    infer__section sections[INFER__SECTION_COUNT];
    infer__engine_settle(&context->engine);
    infer__cache_hold(&context->engine.cache);
    int ok = infer__describe_state(context, &saved, &layout, &json, sections, err);
    const uint64_t size = ok ? infer__state_size(sections) : 0;
    if (ok && size <= capacity) {
        ok = infer__state_write_start(output, context, sections, err) &&
             infer__write_pages(&context->engine.cache, infer__stream_sequence(&context->stream), &layout, output,
                                err) &&
             infer__state_write_end(output, err);
    }
    infer__cache_let_go(&context->engine.cache);
    infer__release(&context->heap, json.data);
    return ok ? size : 0;
}

INFER_API size_t infer_state_save(infer_context *context, void *data, size_t capacity, infer_error *err) {
    if (!infer__is_given(context, "context", err) || (capacity && !infer__is_given(data, "buffer", err))) return 0;
    infer__state_output output;
    INFER__ZERO(output);
    output.memory = (char *)data;
    const uint64_t size = infer__save_state(context, &output, capacity, err);
    if ((size_t)size == size) return (size_t)size;
    return (size_t)infer__fail(err, INFER_ERROR_OUT_OF_MEMORY,
                               "the state is too large for this program's memory; save it to a file");
}

/* ---- Loading ---- */

static int32_t infer__section_token(infer__section section, size_t index) {
    int32_t token;
    memcpy(&token, (const char *)section.data + index * sizeof token, sizeof token);
    return token;
}

static int infer__section_holds_tokens(infer__section section, uint32_t vocabulary) {
    for (size_t i = 0; i < section.size / sizeof(int32_t); i++) {
        if ((uint32_t)infer__section_token(section, i) >= vocabulary) return 0;
    }
    return section.size % sizeof(int32_t) == 0;
}

/* Anyone can make a checksum that fits, so nothing is trusted for having one. */
static int infer__check_state(const infer_context *context, const infer__section *sections, infer__saved_stream *saved,
                              infer__saved_layout *layout, infer_error *err) {
    const infer__cache *cache = &context->engine.cache;
    const uint32_t vocabulary = context->engine.room.vocabulary;
    const uint64_t length = sections[INFER__SECTION_TOKENS].size / sizeof(int32_t);
    if (sections[INFER__SECTION_STREAM].size != sizeof *saved ||
        sections[INFER__SECTION_LAYOUT].size != sizeof *layout || !sections[INFER__SECTION_PAGES].data)
        return infer__fail_damaged_state("a section is missing", err);
    memcpy(saved, sections[INFER__SECTION_STREAM].data, sizeof *saved);
    memcpy(layout, sections[INFER__SECTION_LAYOUT].data, sizeof *layout);
    if (!infer__section_holds_tokens(sections[INFER__SECTION_TOKENS], vocabulary) ||
        !infer__section_holds_tokens(sections[INFER__SECTION_REPLY], vocabulary) ||
        (saved->unread != INFER__NO_TOKEN && (uint32_t)saved->unread >= vocabulary)) {
        return infer__fail_damaged_state("a token is outside the vocabulary", err);
    }
    if (length > context->options.max_length) {
        return infer__fail(err, INFER_ERROR_CONTEXT_FULL,
                           "the saved state has %llu tokens, and the context's greatest length is %u",
                           (unsigned long long)length, context->options.max_length);
    }
    const int lacks_tokens = !length && saved->has_reply && saved->unread == INFER__NO_TOKEN;
    if (!infer__layout_is_sound(cache, layout, (uint32_t)length) ||
        sections[INFER__SECTION_PAGES].size != infer__saved_page_bytes(cache, layout) || lacks_tokens ||
        saved->finish > INFER_FINISH_CANCELLED || !infer__is_finite(saved->mirostat_drift)) {
        return infer__fail_damaged_state("its parts disagree", err);
    }
    return 1;
}

/* Replaces sequence 0, or leaves it empty. */
static int infer__load_sequence(infer_context *context, const infer__section *sections,
                                const infer__saved_layout *layout, infer_error *err) {
    infer__sequence *sequence = infer__stream_sequence(&context->stream);
    const infer__section tokens = sections[INFER__SECTION_TOKENS];
    infer_sequence_truncate(context, 0, 0);
    infer__cache *cache = &context->engine.cache;
    infer__cache_hold(cache);
    const int ok = infer__read_pages(cache, sequence, layout, (uint32_t)(tokens.size / sizeof(int32_t)),
                                     (const char *)sections[INFER__SECTION_PAGES].data, err);
    infer__cache_let_go(cache);
    if (!ok) return 0;
    if (tokens.size) memcpy(sequence->tokens, tokens.data, (size_t)tokens.size);
    return 1;
}

static int infer__replay_tokens(infer__writer *writer, infer__section tokens) {
    for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++) {
        const int32_t token = infer__section_token(tokens, i);
        if (writer->view.finish || !infer__writer_allows(writer, token) || !infer__writer_push(writer, token, NULL))
            return 0;
    }
    return 1;
}

/* The stored messages end with the reply so far. It stays one of them unless its tokens can be pushed again. */
static int infer__replay_chat(infer_context *context, infer__section tokens) {
#ifndef INFER_NO_CHAT
    infer__conversation *conversation = &context->conversation;
    infer__writer *writer = &context->stream.writer;
    const size_t stored = conversation->count, earlier = stored - (tokens.size > 0);
    if (!stored || conversation->hidden > earlier) return 0;
    infer__chat_prompt prompt;
    INFER__ZERO(prompt);
    conversation->count = earlier;
    int ok = infer__render_chat(context, conversation->hidden, &prompt, NULL);
    if (ok) infer__adopt_reply(context, &prompt.format);
    infer__chat_prompt_free(&prompt, &context->heap);
    ok = ok && infer__replay_tokens(writer, tokens);
    conversation->count = stored;
    conversation->has_reply = ok;
    if (ok) infer__conversation_cut(conversation, &context->heap, earlier);
    infer__conversation_show_reply(conversation, &writer->view);
    return ok;
#else
    (void)context, (void)tokens;
    return 0;
#endif
}

/* A reply that the context's settings do not fit is cancelled. */
static void infer__load_stream(infer_context *context, const infer__saved_stream *saved, infer__section tokens) {
    infer__stream *stream = &context->stream;
    infer__writer *writer = &stream->writer;
    stream->sampler.random = saved->random;
    stream->unread = saved->unread;
    stream->has_reply = saved->has_reply != 0;
    stream->drafter.has_new_prompt = 1;
    infer__stream_sequence(stream)->mirostat_drift = saved->mirostat_drift;
    infer__writer_start(writer, saved->starts_text != 0);
    writer->view.finish = (infer_finish)saved->finish;
    writer->view.prompt_tokens = writer->view.reused_tokens = saved->prompt_tokens;
    writer->view.forgotten_tokens = saved->forgotten_tokens;
    if (!stream->has_reply || saved->finish) return;
    const int fits = !tokens.size || !saved->is_constrained == !writer->matcher;
    if (!fits || !(saved->is_chat ? infer__replay_chat(context, tokens) : infer__replay_tokens(writer, tokens)))
        infer__stream_cancel(stream);
}

INFER_API int infer_state_load(infer_context *context, const void *data, size_t size, infer_error *err) {
    if (!infer__is_given(context, "context", err) || (size && !infer__is_given(data, "state", err))) return 0;
    infer__section sections[INFER__SECTION_COUNT];
    infer__saved_stream saved;
    infer__saved_layout layout;
    if (!infer__state_open(context, (const char *)data, size, sections, err) ||
        !infer__check_state(context, sections, &saved, &layout, err))
        return 0;
    const infer__section messages = sections[INFER__SECTION_MESSAGES];
#ifndef INFER_NO_CHAT
    infer__conversation fresh;
    INFER__ZERO(fresh);
    const int ok = (!messages.size || infer__read_messages(&fresh, &context->heap, (const char *)messages.data,
                                                           (size_t)messages.size, err)) &&
                   infer__load_sequence(context, sections, &layout, err);
    fresh.hidden = INFER__MIN((size_t)saved.hidden, fresh.count);
    if (!infer__swap_conversation(context, &fresh, ok)) return 0;
#else
    if (messages.size)
        return infer__fail(err, INFER_ERROR_UNSUPPORTED,
                           "the saved state holds a conversation, and this build has no chat");
    if (!infer__load_sequence(context, sections, &layout, err)) return 0;
#endif
    infer__load_stream(context, &saved, sections[INFER__SECTION_REPLY]);
    return 1;
}

/* ---- Files ---- */

#ifndef INFER_NO_STDIO
INFER_API int infer_state_save_file(infer_context *context, const char *path, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(path, "path", err)) return 0;
    infer__state_output output;
    INFER__ZERO(output);
    output.file = INFER__NEW(&context->heap, infer__new_file, 1, "a file's buffer", err);
    if (!output.file) return 0;
    const int ok = infer__new_file_open(output.file, &context->heap, path, err) &&
                   infer__save_state(context, &output, UINT64_MAX, err) && infer__new_file_commit(output.file, err);
    infer__new_file_free(output.file, &context->heap);
    infer__release(&context->heap, output.file);
    return ok;
}

INFER_API int infer_state_load_file(infer_context *context, const char *path, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(path, "path", err)) return 0;
    infer__mapping mapping;
    if (!infer__whole_file(&mapping, path, &context->heap.host, err)) return 0;
    const int ok = infer_state_load(context, mapping.data, mapping.size, err);
    infer__unmap_file(&mapping);
    return ok;
}
#endif
