/* Writing sequence 0's reply, and what is done when it fills the context. */

/* Leaves the stream full if the options allow nothing that would help. */
static int infer__make_room(infer_context *context, infer_error *err) {
    infer__stream *stream = &context->stream;
    infer_reply *reply = &stream->writer.view;
    uint32_t kept = infer__tokens_to_keep(context);
#ifndef INFER_NO_CHAT
    if (context->options.when_full != INFER_FULL_STOP && context->conversation.has_reply) {
        if (!reply->forgotten_tokens && !infer__hide_turns_in_reply(context, err)) return 0;
        kept = INFER__MAX(kept, reply->prompt_tokens);
    }
#endif
    const uint32_t length = context->options.max_length;
    if (context->options.when_full != INFER_FULL_SHIFT || !infer__stream_is_full(stream) || kept >= length) return 1;
    const uint32_t count = (length - kept + 1) / 2;
    if (!infer__stream_forget(stream, kept, count, err)) return 0;
    reply->forgotten_tokens += count;
    return 1;
}

/* Adds a token if its output is ready within the time budget. What is left of that goes to the next one, so that a GPU
 * has work between calls; the next call reports a failure there, if it recurs. */
static int infer__generate_without_waiting(infer_context *context, infer_error *err) {
    infer__stream *stream = &context->stream;
    const double deadline = infer__seconds() + context->options.time_budget;
    if (!infer__stream_work(stream, deadline, err)) return 0;
    if (!infer__stream_has_output(stream)) return 1;
    if (!infer__stream_step(stream, err)) return 0;
    if (!stream->writer.view.finish && !infer__stream_is_full(stream)) infer__stream_work(stream, deadline, NULL);
    return 1;
}

static int infer__generate(infer_context *context, infer_error *err) {
    infer__stream *stream = &context->stream;
    const int is_at_limit = infer__writer_is_at_limit(&stream->writer); /* which was lowered in mid-reply */
    if (!is_at_limit && infer__stream_is_full(stream) && !infer__make_room(context, err)) return 0;
    if (is_at_limit || infer__stream_is_full(stream)) {
        const infer_finish reason = is_at_limit ? INFER_FINISH_MAX_TOKENS : INFER_FINISH_CONTEXT_FULL;
        if (infer__writer_finish(&stream->writer, reason, err)) return 1;
        infer__stream_cancel(stream);
        return 0;
    }
    if (stream->defers) return infer__generate_without_waiting(context, err);
    return infer__stream_prepare(stream, err) && infer__stream_step(stream, err);
}

INFER_API const char *infer_next(infer_context *context, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return NULL;
    infer__stream *stream = &context->stream;
    if (!stream->has_reply && !infer_sequence_length(context, 0)) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "infer_next has nothing to go on from: call infer_say or infer_prompt");
        return NULL;
    }
    const infer__token_list nothing = {NULL, 0, 0};
    if (!stream->has_reply && !infer__append_prompt(context, &nothing, err)) return NULL;

    infer__writer *writer = &stream->writer;
    infer_reply *reply = &writer->view;
    reply->new_reasoning = "";
    if (!reply->finish) {
        const infer__reply_mark mark = infer__writer_mark(writer);
        const size_t calls = reply->call_count, tokens = reply->tokens;
        infer__cache_hold(&context->engine.cache);
        infer__cache_hold(&context->draft_engine.cache);
        const int ok = infer__generate(context, err);
        infer__cache_let_go(&context->draft_engine.cache);
        infer__cache_let_go(&context->engine.cache);
#ifndef INFER_NO_CHAT
        infer__conversation_show_reply(&context->conversation, reply);
#endif
        if (!ok) return NULL;
        const char *text = infer__writer_news(writer, mark);
        const int has_token = reply->tokens > tokens && !infer__ends_generation(writer->tokenizer, reply->last.token);
        if (!reply->finish || has_token || text[0] || reply->new_reasoning[0] || reply->call_count > calls) return text;
    }
    if (reply->finish == INFER_FINISH_CONTEXT_FULL) infer__fail_full(&context->engine.cache, err);
    return NULL;
}

INFER_API const infer_reply *infer_context_reply(const infer_context *context) {
    return context ? &context->stream.writer.view : NULL;
}
