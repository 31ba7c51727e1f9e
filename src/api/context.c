/* Contexts, and the calls that work on tokens and sequences. */

struct infer_context {
    infer__heap heap;
    const infer_model *model;
    infer_context_options options; /* with the defaults filled in; `sampling` is not kept */
    infer__engine engine, draft_engine;
    infer__adapted *adapted; /* what the engine runs, if there are adapters */
    infer_stats stats;
    infer__stream stream;    /* sequence 0's. Its sampler serves infer_eval too */
    infer__token_trie *trie; /* made for the first constraint */
#ifndef INFER_NO_CHAT
    infer__conversation conversation;
    infer__chat_settings chat;
    infer__text_buffer messages_json;
#endif
};

static int infer__check_draft_model(const infer_model *model, const infer_model *draft, infer_error *err) {
    const int32_t size = model->tokenizer->vocabulary.size, draft_size = draft->tokenizer->vocabulary.size;
    for (int32_t id = 0; id < INFER__MAX(size, draft_size); id++) {
        const infer_token_info own = infer_tokenizer_token(model->tokenizer, id);
        const infer_token_info other = infer_tokenizer_token(draft->tokenizer, id);
        if (own.kind != INFER_TOKEN_NORMAL && other.kind != INFER_TOKEN_NORMAL) continue;
        if (own.bytes.length == other.bytes.length &&
            (!own.bytes.length || !memcmp(own.bytes.data, other.bytes.data, own.bytes.length)))
            continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the draft model has another vocabulary: token %d differs", id);
    }
    return 1;
}

static int infer__check_context_options(const infer_context_options *options, infer_error *err) {
    if (options->max_length > INFER_MAX_LENGTH) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a context's length is at most %d, not %u", INFER_MAX_LENGTH,
                           options->max_length);
    }
    if (options->batch_rows > INFER_MAX_BATCH_ROWS) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a batch has at most %d rows, not %u", INFER_MAX_BATCH_ROWS,
                           options->batch_rows);
    }
    if ((unsigned)options->key_type > INFER_CACHE_Q4_0 || (unsigned)options->value_type > INFER_CACHE_Q4_0) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "key_type or value_type is no infer_cache_type");
    }
    if ((unsigned)options->when_full > INFER_FULL_SHIFT) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "when_full is no infer_when_full");
    }
    if (options->max_draft > INFER_MAX_DRAFT) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a draft has at most %d tokens, not %u", INFER_MAX_DRAFT,
                           options->max_draft);
    }
    if (options->time_budget != 0 && !(options->time_budget >= 1e-4 && options->time_budget <= 1)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "time_budget is from a ten-thousandth of a second to one second");
    }
    if (options->nonblocking && (options->draft_from_context || options->draft_model)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a nonblocking context cannot use drafts");
    }
    return 1;
}

static int infer__context_init_drafter(infer_context *context, infer_error *err) {
    const infer_model *draft = context->options.draft_model;
    infer__drafter *drafter = &context->stream.drafter;
    drafter->uses_repeats = context->options.draft_from_context;
    drafter->most = context->options.max_draft ? context->options.max_draft : 7;
    infer__drafter_init(drafter, &context->model->info, draft ? &draft->info : NULL);
    if (!draft) return 1;
    infer_context_options options = context->options;
    options.batch_rows = draft->backend->best_rows;
    options.batch_outputs = 1;
    options.profile = 0;
    drafter->engine = &context->draft_engine;
    return infer__check_draft_model(context->model, draft, err) &&
           infer__engine_init(drafter->engine, &context->heap, &draft->plan, draft->backend, &options,
                              draft->info.threads, err);
}

static int infer__context_init(infer_context *context, infer_context_options options, infer_error *err) {
    const infer_model *model = context->model;
    infer__complete_context_options(&options, &model->plan, model->backend->best_rows);
    context->options = options;
    INFER__ZERO(context->options.sampling);
    context->stats.max_length = options.max_length;
    context->stats.batch_rows = options.batch_rows;
    context->stream.defers = options.nonblocking;
    if (options.nonblocking && (model->info.hidden_in || model->info.hidden_out || model->plan.pooling))
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a nonblocking context needs a whole model that generates text");
    return infer__engine_init(&context->engine, &context->heap, &model->plan, model->backend, &options,
                              model->info.threads, err) &&
           infer__stream_init(&context->stream, &context->heap, model->tokenizer, err) &&
           infer__stream_attach(&context->stream, &context->engine, 0, &context->stats, err) &&
           infer_set_sampling(context, &options.sampling, err) && infer__context_init_drafter(context, err) &&
           infer__drafter_attach(&context->stream.drafter, &context->engine, &model->info,
                                 context->stream.sampler.top_k, err);
}

INFER_API infer_context *infer_context_new(const infer_model *model, const infer_context_options *given,
                                           infer_error *err) {
    infer_context_options options;
    INFER__ZERO(options);
    if (given) options = *given;
    if (!infer__is_given(model, "model", err) || !infer__check_context_options(&options, err)) return NULL;
    infer_context *context =
        (infer_context *)infer__handle_new(&model->heap.host, sizeof(infer_context), "context", err);
    if (!context) return NULL;
    context->model = model;
    if (infer__context_init(context, options, err)) return context;
    infer_context_free(context);
    return NULL;
}

INFER_API void infer_context_free(infer_context *context) {
    if (!context) return;
    infer__engine_settle(&context->engine);
    infer__stream_release(&context->stream);
#ifndef INFER_NO_CHAT
    infer__conversation_free(&context->conversation, &context->heap);
    infer__chat_settings_free(&context->chat, &context->heap);
    infer__release(&context->heap, context->messages_json.data);
#endif
    infer__token_trie_free(context->trie);
    infer__engine_release(&context->draft_engine);
    infer__engine_release(&context->engine);
    infer__adapted_free(context->adapted, &context->heap);
    infer__handle_free(context);
}

static int infer__context_make_trie(infer_context *context, infer_error *err) {
    if (!context->trie) context->trie = infer__token_trie_new(context->model->tokenizer, &context->heap.host, err);
    return context->trie != NULL;
}

INFER_API int infer_set_sampling(infer_context *context, const infer_sampling *sampling, infer_error *err) {
    if (!infer__is_given(context, "context", err) ||
        (sampling && sampling->constraint && !infer__context_make_trie(context, err)) ||
        !infer__stream_set_sampling(&context->stream, sampling, context->model->info.vocabulary_size, err))
        return 0;
    infer__matcher_use_trie(context->stream.writer.matcher, context->trie);
    return 1;
}

/* Makes sequence 0 hold all that the caller has seen, if there is room. */
static int infer__read_last_token(infer_context *context, infer_error *err) {
    infer__stream *stream = &context->stream;
    const int32_t token = stream->unread;
    return token == INFER__NO_TOKEN || infer__stream_is_full(stream) || infer__stream_read(stream, &token, 1, err);
}

INFER_API int infer_eval(infer_context *context, const infer_row *rows, size_t count, infer_error *err) {
    if (!infer__is_given(context, "context", err) || (count && !infer__is_given(rows, "list of rows", err))) return 0;
    infer__engine_settle(&context->engine);
    int is_generating = 1, changes_first = 0;
    for (size_t i = 0; i < count; i++) {
        is_generating &= rows[i].want == INFER_WANT_TOKEN;
        changes_first |= rows[i].sequence == 0;
    }
    if (changes_first && !infer__read_last_token(context, err)) return 0;
    const double start = infer__seconds();
    infer__sampler *sampler = &context->stream.sampler;
    if (!infer__engine_eval(&context->engine, rows, count, sampler, sampler->top_k, err)) return 0;
    if (changes_first) infer__stream_detach(&context->stream);
    infer__count_work(&context->stats, is_generating, count, start);
    return 1;
}

static const infer__result *infer__find_result(const infer_context *context, size_t output, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return NULL;
    if (output < context->engine.result_count) return &context->engine.results[output];
    infer__fail(err, INFER_ERROR_ARGUMENT, "there is no output %llu: the last call made %llu",
                (unsigned long long)output, (unsigned long long)context->engine.result_count);
    return NULL;
}

INFER_API const float *infer_logits(const infer_context *context, size_t output, infer_error *err) {
    const infer__result *result = infer__find_result(context, output, err);
    if (result && !result->logits) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "output %llu wanted a token, not logits", (unsigned long long)output);
    }
    return result ? result->logits : NULL;
}

INFER_API int32_t infer_sample(infer_context *context, size_t output, infer_error *err) {
    const infer__result *result = infer__find_result(context, output, err);
    if (!result) return -1;
    if (!result->logits) return result->token;
    infer__decision choice = infer__engine_decision(&context->engine, result->sequence, result->length, 0);
    choice.output.logits = result->logits;
    return infer__sampler_choose(&context->stream.sampler, &choice, err);
}

INFER_API uint32_t infer_sequence_length(const infer_context *context, uint32_t sequence) {
    const infer__sequence *found = context ? infer__cache_find(&context->engine.cache, sequence) : NULL;
    return found ? found->length : 0;
}

INFER_API void infer_sequence_truncate(infer_context *context, uint32_t sequence, uint32_t length) {
    infer__sequence *found = context ? infer__cache_find(&context->engine.cache, sequence) : NULL;
    if (!found || length > found->length) return;
    infer__engine_settle(&context->engine);
    if (sequence == 0) infer__stream_detach(&context->stream); /* a token just past the end is forgotten too */
    infer__sequence_truncate(&context->engine.cache, found, length);
}

INFER_API int infer_sequence_copy(infer_context *context, uint32_t to, uint32_t from, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return 0;
    infer__engine_settle(&context->engine);
    infer__cache *cache = &context->engine.cache;
    if (!infer__cache_open(cache, to, err) || !infer__cache_open(cache, from, err)) return 0;
    if (to == from) return 1;
    if (from == 0 && !infer__read_last_token(context, err)) return 0;
    if (!infer__sequence_copy(cache, &cache->sequences[to], &cache->sequences[from], err)) return 0;
    if (to == 0) infer__stream_detach(&context->stream);
    return 1;
}

INFER_API size_t infer_sequence_pages(const infer_context *context, uint32_t sequence, infer_page_info *pages,
                                      size_t capacity) {
    const infer__sequence *found = context ? infer__cache_find(&context->engine.cache, sequence) : NULL;
    return found ? infer__sequence_describe(&context->engine.cache, found, pages, capacity) : 0;
}

INFER_API infer_stats infer_context_stats(const infer_context *context) {
    infer_stats stats;
    INFER__ZERO(stats);
    if (!context) return stats;
    stats = context->stats;
    stats.host_bytes = context->heap.host_bytes;
    stats.device_bytes = context->heap.device_bytes;
    infer__cache_count(&context->engine.cache, &stats);
    return stats;
}

INFER_API size_t infer_profile(infer_context *context, infer_profile_entry *entries, size_t capacity) {
    if (!context) return 0;
    return infer__profile_take(&context->engine.profile, context->engine.plan, entries, entries ? capacity : 0);
}
