/* Prompts with no chat template, and putting any prompt into sequence 0 at the least cost. */

static int infer__fail_too_long(const infer_context_options *options, size_t count, infer_error *err) {
    return infer__fail(err, INFER_ERROR_CONTEXT_FULL,
                       "the prompt has %llu tokens, and the context's greatest length is %u", (unsigned long long)count,
                       options->max_length);
}

static int infer__check_prompt_length(const infer_context_options *options, size_t count, infer_error *err) {
    if (!count)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the prompt is empty, so there is no token to go on from");
    return count <= options->max_length || infer__fail_too_long(options, count, err);
}

/* Comes before anything that begins another reply. */
static int infer__keep_reply(infer_context *context, infer_error *err) {
#ifndef INFER_NO_CHAT
    return infer__conversation_keep_reply(&context->conversation, &context->stream, err);
#else
    (void)context, (void)err;
    return 1;
#endif
}

/* How many of a prompt's tokens need not be computed in a copy of the sequence. */
static uint32_t infer__reusable_start(const infer__cache *cache, const infer__sequence *sequence,
                                      const infer__token_list *prompt) {
    const size_t shared = infer__shared_start(sequence->tokens, sequence->length, prompt->at, prompt->count - 1);
    return shared ? infer__sequence_reusable(cache, sequence, (uint32_t)shared, prompt->count) : 0;
}

/* Makes sequence 0 hold `tokens`, which fit and are not none. Sets `*reused` to how many were not computed. */
static int infer__replace_tokens(infer_context *context, const infer__token_list *tokens, uint32_t least_run,
                                 uint32_t *reused, infer_error *err) {
    infer__cache *cache = &context->engine.cache;
    infer__stream *stream = &context->stream;
    infer__engine_settle(&context->engine);
    infer__sequence *own = infer__stream_sequence(stream);
    const infer__sequence *best = own;
    const size_t reusable = tokens->count - 1; /* the last is read for its output */
    uint32_t most = infer__reusable_start(cache, own, tokens);
    for (const infer__sequence *other = cache->sequences; other < cache->sequences + cache->sequence_capacity;
         other++) {
        const uint32_t count = other == own ? 0 : infer__reusable_start(cache, other, tokens);
        if (count <= most) continue;
        most = count;
        best = other;
    }
    const float drift = own->mirostat_drift;
    const int ok = infer__sequence_copy(cache, own, best, err) &&
                   infer__sequence_reuse(&context->engine, own, tokens->at, reusable, least_run, err);
    own->mirostat_drift = drift;
    *reused = own->length;
    if (ok && infer__stream_read(stream, tokens->at + *reused, tokens->count - *reused, err)) return 1;
    infer__stream_detach(stream);
    return 0;
}

static int infer__start_from_tokens(infer_context *context, const infer__token_list *tokens, infer_error *err) {
    uint32_t reused;
    if (!infer__check_prompt_length(&context->options, tokens->count, err) || !infer__keep_reply(context, err) ||
        !infer__replace_tokens(context, tokens, context->options.cache_reuse, &reused, err)) {
        return 0;
    }
    infer__stream_start(&context->stream, reused);
    return 1;
}

/* This and the like only read the context, and allocate from `heap`, so requests use them on any thread. */
static int infer__add_text_tokens(const infer_context *context, infer__heap *heap, infer__token_list *list,
                                  const char *text, infer_error *err) {
    const size_t length = strlen(text), room = INFER__MIN(2 * length + 2, (size_t)context->options.max_length);
    if (!INFER__RESERVE(heap, list->at, list->capacity, list->count + room, "prompt", err)) return 0;
    const unsigned flags = context->options.control_tokens ? INFER_TOKENIZE_CONTROL : 0;
    infer_error failure;
    const size_t count =
        infer_tokenize(context->model->tokenizer, text, length, flags, list->at + list->count, room, &failure);
    if (failure.code) return infer__fail(err, failure.code, "%s", failure.message);
    if (count > room) return infer__fail_too_long(&context->options, list->count + count, err);
    list->count += count;
    return 1;
}

/* Puts BOS before the list, if the model uses it and the list does not begin with it. */
static int infer__add_bos(const infer_context *context, infer__heap *heap, infer__token_list *list, infer_error *err) {
    const infer_tokenizer *tokenizer = context->model->tokenizer;
    if (!tokenizer->adds_bos || tokenizer->bos == INFER__NO_TOKEN || (list->count && list->at[0] == tokenizer->bos))
        return 1;
    if (!infer__add_tokens(list, heap, &tokenizer->bos, 1, err)) return 0;
    memmove(list->at + 1, list->at, (list->count - 1) * sizeof *list->at);
    list->at[0] = tokenizer->bos;
    return 1;
}

/* The tokens at the start of plain text that shifting keeps. */
static uint32_t infer__tokens_to_keep(const infer_context *context) {
    const infer__sequence *sequence = infer__stream_sequence(&context->stream);
    const uint32_t bos = sequence->length && sequence->tokens[0] == context->model->tokenizer->bos;
    return INFER__MIN(INFER__MAX(context->options.keep_tokens, bos), sequence->length);
}

static int infer__append_prompt(infer_context *context, const infer__token_list *tokens, infer_error *err) {
    infer__stream *stream = &context->stream;
    const uint32_t length = infer__stream_sequence(stream)->length, kept = infer__tokens_to_keep(context);
    const size_t total = length + tokens->count, most = context->options.max_length;
    uint32_t forgotten = 0;
    infer__engine_settle(&context->engine);
    if (context->options.when_full == INFER_FULL_SHIFT && total > most && total - most <= length - kept) {
        forgotten = INFER__MAX((uint32_t)(total - most), (length - kept) / 2);
    }
    if (!infer__check_prompt_length(&context->options, total - forgotten, err) || !infer__keep_reply(context, err) ||
        (forgotten && !infer__stream_forget(stream, kept, forgotten, err)))
        return 0;
    const uint32_t reused = infer__sequence_reusable(&context->engine.cache, infer__stream_sequence(stream),
                                                     length - forgotten, total - forgotten);
    if (tokens->count && !infer__stream_read(stream, tokens->at, tokens->count, err)) return 0;
    infer__stream_start(stream, reused);
    stream->writer.view.forgotten_tokens = forgotten;
    return 1;
}

INFER_API int infer_prompt(infer_context *context, const char *text, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(text, "prompt", err)) return 0;
    const infer__stream *stream = &context->stream;
    const size_t unread = stream->unread != INFER__NO_TOKEN;
    infer__token_list tokens = {NULL, 0, 0};
    const int ok =
        infer__add_tokens(&tokens, &context->heap, &stream->unread, unread, err) &&
        infer__add_text_tokens(context, &context->heap, &tokens, text, err) &&
        (unread || infer_sequence_length(context, 0) || infer__add_bos(context, &context->heap, &tokens, err)) &&
        infer__append_prompt(context, &tokens, err);
    infer__release(&context->heap, tokens.at);
    return ok;
}

INFER_API int infer_set_prompt(infer_context *context, const char *text, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(text, "prompt", err)) return 0;
    infer__token_list tokens = {NULL, 0, 0};
    const int ok = infer__add_text_tokens(context, &context->heap, &tokens, text, err) &&
                   infer__add_bos(context, &context->heap, &tokens, err) &&
                   infer__start_from_tokens(context, &tokens, err);
    infer__release(&context->heap, tokens.at);
    return ok;
}

/* ---- Filling in the middle ---- */

/* A file names each marker under one of two keys, or just has it in its vocabulary. */
typedef struct infer__infill_marker {
    const char *keys[2], *names[6];
} infer__infill_marker;

static const infer__infill_marker infer__infill_markers[3] = {
    {{"tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id"},
     {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<PRE>", "<|code_prefix|>",
      "<\357\275\234fim\342\226\201begin\357\275\234>"}},
    {{"tokenizer.ggml.fim_suf_token_id", "tokenizer.ggml.suffix_token_id"},
     {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<SUF>", "<|code_suffix|>",
      "<\357\275\234fim\342\226\201hole\357\275\234>"}},
    {{"tokenizer.ggml.fim_mid_token_id", "tokenizer.ggml.middle_token_id"},
     {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<MID>", "<|code_middle|>",
      "<\357\275\234fim\342\226\201end\357\275\234>"}}};

static int infer__add_infill_marker(const infer_context *context, infer__heap *heap, infer__token_list *list,
                                    const infer__infill_marker *marker, infer_error *err) {
    const infer_tokenizer *tokenizer = context->model->tokenizer;
    int32_t id = INFER__NO_TOKEN;
    for (size_t i = 0; i < INFER__COUNT(marker->keys) && id == INFER__NO_TOKEN; i++) {
        if (!infer__tokenizer_read_id(tokenizer, context->model->gguf, marker->keys[i], &id, err)) return 0;
    }
    for (size_t i = 0; i < INFER__COUNT(marker->names) && id == INFER__NO_TOKEN; i++) {
        const char *name = marker->names[i];
        if (infer_tokenize(tokenizer, name, strlen(name), INFER_TOKENIZE_CONTROL, &id, 1, NULL) != 1)
            id = INFER__NO_TOKEN;
    }
    if (id == INFER__NO_TOKEN) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the model cannot fill in the middle: it has no token like %s",
                           marker->names[0]);
    }
    return infer__add_tokens(list, heap, &id, 1, err);
}

static int infer__add_infill_prompt(const infer_context *context, infer__heap *heap, infer__token_list *list,
                                    const char *prefix, const char *suffix, infer_error *err) {
    const char *const texts[3] = {prefix, suffix, ""};
    for (size_t i = 0; i < 3; i++) {
        if (!infer__add_infill_marker(context, heap, list, &infer__infill_markers[i], err) ||
            !infer__add_text_tokens(context, heap, list, texts[i], err))
            return 0;
    }
    return infer__add_bos(context, heap, list, err);
}

INFER_API int infer_infill(infer_context *context, const char *prefix, const char *suffix, infer_error *err) {
    if (!infer__is_given(context, "context", err) || !infer__is_given(prefix, "prefix", err) ||
        !infer__is_given(suffix, "suffix", err))
        return 0;
    infer__token_list tokens = {NULL, 0, 0};
    const int ok = infer__add_infill_prompt(context, &context->heap, &tokens, prefix, suffix, err) &&
                   infer__start_from_tokens(context, &tokens, err);
    infer__release(&context->heap, tokens.at);
    return ok;
}
