/* Text in and text out, on sequence 0. The model reads a token only when the one after it is asked for, so each is
 * shown as early as it can be and none is computed in vain. */

static int infer__has_unread_token(const infer_context *context) {
    return context->state == INFER__STREAM_SHOWN || context->state == INFER__STREAM_ENDED;
}

/* `ids` has a free place before its `count` tokens. */
static int infer__read_prompt(infer_context *context, int32_t *ids, size_t count, infer_error *err) {
    const infer_tokenizer *tokenizer = context->model->tokenizer;
    const int is_first = !infer_sequence_length(context, 0);
    if (infer__has_unread_token(context)) {
        *--ids = context->token;
        count++;
    } else if (is_first && tokenizer->adds_bos && tokenizer->bos != INFER__NO_TOKEN &&
               !(count && ids[0] == tokenizer->bos)) {
        *--ids = tokenizer->bos;
        count++;
    }
    if (!count) {
        return context->state == INFER__STREAM_CHOSEN ||
               infer__fail(err, INFER_ERROR_ARGUMENT, "the prompt is empty, so there is no token to go on from");
    }
    infer_row *rows = INFER__NEW(&context->heap, infer_row, count, "prompt", err);
    if (!rows) return 0;
    for (size_t i = 0; i < count; i++) rows[i].token = ids[i];
    rows[count - 1].want = INFER_WANT_TOKEN;
    const int ok = infer_eval(context, rows, count, err);
    infer__release(&context->heap, rows);
    return ok;
}

INFER_API int infer_prompt(infer_context *context, const char *text, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(text, "prompt", err)) return 0;
    const size_t length = strlen(text);
    const size_t capacity = INFER__MIN(2 * length + 2, (size_t)context->stats.max_length);
    int32_t *ids = (int32_t *)infer__allocate_raw(&context->heap, capacity + 1, sizeof(int32_t), "prompt", err);
    if (!ids) return 0;
    infer_error failure;
    const size_t count =
        infer_tokenize(context->model->tokenizer, text, length, context->tokenize_flags, ids + 1, capacity, &failure);
    if (count > capacity) {
        infer__fail(&failure, INFER_ERROR_CONTEXT_FULL,
                    "the prompt has %llu tokens, and the context's greatest length is %u", (unsigned long long)count,
                    context->stats.max_length);
    }
    const int ok = !failure.code && infer__read_prompt(context, ids + 1, count, &failure);
    infer__release(&context->heap, ids);
    if (!ok && err) *err = failure;
    return ok;
}

INFER_API const char *infer_next(infer_context *context, infer_error *err) {
    if (!infer__is_given(context, "context", err) || context->state == INFER__STREAM_ENDED) return NULL;
    if (context->state == INFER__STREAM_IDLE) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "infer_next has nothing to go on from: call infer_prompt first");
        return NULL;
    }
    if (context->state == INFER__STREAM_SHOWN) {
        const infer_row row = {0, context->token, INFER_WANT_TOKEN};
        if (!infer__timed_eval(context, &row, 1, err)) return NULL;
        context->token = context->engine.results[0].token;
    }
    if (infer_tokenizer_token(context->model->tokenizer, context->token).ends_generation) {
        const char *unfinished = infer__decoder_flush(&context->decoder);
        context->state = INFER__STREAM_ENDED;
        return unfinished[0] ? unfinished : NULL;
    }
    context->state = INFER__STREAM_SHOWN;
    return infer__decoder_push(&context->decoder, context->token);
}
