/* Contexts, and the calls that work on tokens and sequences. */

/* Where sequence 0 stands in generating text. */
typedef enum infer__stream_state {
    INFER__STREAM_IDLE,   /* there is nothing to go on from */
    INFER__STREAM_CHOSEN, /* `token` comes next, and the caller has not seen it */
    INFER__STREAM_SHOWN,  /* the caller has seen `token`, and the model has not read it */
    INFER__STREAM_ENDED   /* the same, and it ends the text */
} infer__stream_state;

struct infer_context {
    infer__heap heap;
    const infer_model *model;
    infer__engine engine;
    infer_stats stats;
    unsigned tokenize_flags;
    infer__stream_state state;
    int32_t token;
    infer__decoder decoder;
};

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
    return 1;
}

static int infer__context_init(infer_context *context, infer_context_options options, infer_error *err) {
    const infer_model *model = context->model;
    if (!options.max_length) options.max_length = INFER__MIN(model->plan.context_length, (uint32_t)INFER_MAX_LENGTH);
    if (!options.batch_rows) options.batch_rows = model->backend->best_rows;
    if (!options.batch_outputs) options.batch_outputs = 64;
    context->stats.max_length = options.max_length;
    context->stats.batch_rows = options.batch_rows;
    context->tokenize_flags = options.control_tokens ? INFER_TOKENIZE_CONTROL : 0;

    infer__runner_options *limits = &context->engine.limits;
    limits->max_rows = options.batch_rows;
    limits->max_outputs = INFER__MIN(options.batch_rows, options.batch_outputs);
    limits->key_type = options.key_type;
    limits->value_type = options.value_type;
    infer__runner *runner = model->backend->new_runner(model->backend, &context->heap, limits, err);
#ifdef INFER_CHECK_RESULTS
    if (runner) runner = infer__checker_new(&context->heap, &model->plan, runner, *limits, model->info.threads, err);
#endif
    return runner && infer__engine_init(&context->engine, &context->heap, &model->plan, runner, &options, err);
}

static int infer__is_given(const void *pointer, const char *name, infer_error *err) {
    infer__clear_error(err);
    if (!pointer) infer__fail(err, INFER_ERROR_ARGUMENT, "the %s is NULL", name);
    return pointer != NULL;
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
    infer__engine_release(&context->engine);
    infer__handle_free(context);
}

static int infer__timed_eval(infer_context *context, const infer_row *rows, size_t count, infer_error *err) {
    const double start = infer__seconds();
    if (!infer__engine_eval(&context->engine, rows, count, err)) return 0;
    size_t generating = 0;
    while (generating < count && rows[generating].want == INFER_WANT_TOKEN) generating++;
    infer_stats *stats = &context->stats;
    *(generating == count ? &stats->generated_tokens : &stats->prompt_tokens) += count;
    *(generating == count ? &stats->generated_seconds : &stats->prompt_seconds) += infer__seconds() - start;
    return 1;
}

INFER_API int infer_eval(infer_context *context, const infer_row *rows, size_t count, infer_error *err) {
    if (!infer__is_given(context, "context", err) || (count && !infer__is_given(rows, "list of rows", err))) return 0;
    if (!infer__timed_eval(context, rows, count, err)) return 0;
    size_t output = context->engine.result_count;
    for (size_t i = count; i-- > 0;) { /* the last row of sequence 0 decides where infer_next stands */
        output -= rows[i].want != INFER_WANT_NOTHING;
        if (rows[i].sequence != 0) continue;
        context->state = INFER__STREAM_IDLE;
        if (rows[i].want == INFER_WANT_TOKEN) {
            context->state = INFER__STREAM_CHOSEN;
            context->token = context->engine.results[output].token;
            infer__decoder_start(&context->decoder, context->model->tokenizer, rows[i].token, 0);
        }
        break;
    }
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
    const infer__output all = {result->logits, NULL, 0};
    return result->logits ? infer__sampler_choose(&context->engine.sampler, &all, err) : result->token;
}

INFER_API uint32_t infer_sequence_length(const infer_context *context, uint32_t sequence) {
    const infer__sequence *found = context ? infer__cache_find(&context->engine.cache, sequence) : NULL;
    return found ? found->length : 0;
}

INFER_API void infer_sequence_truncate(infer_context *context, uint32_t sequence, uint32_t length) {
    infer__sequence *found = context ? infer__cache_find(&context->engine.cache, sequence) : NULL;
    if (!found || length > found->length) return;
    /* A token that the caller has seen lies just past the end, so it is forgotten too. */
    if (sequence == 0 && (length < found->length || context->state != INFER__STREAM_CHOSEN)) {
        context->state = INFER__STREAM_IDLE;
    }
    infer__sequence_truncate(&context->engine.cache, found, length);
}

INFER_API int infer_sequence_copy(infer_context *context, uint32_t to, uint32_t from, infer_error *err) {
    if (!infer__is_given(context, "context", err)) return 0;
    infer__cache *cache = &context->engine.cache;
    if (!infer__cache_open(cache, to, err) || !infer__cache_open(cache, from, err)) return 0;
    if (to == from) return 1;
    if (to == 0) context->state = INFER__STREAM_IDLE;
    infer__sequence_copy(cache, &cache->sequences[to], &cache->sequences[from]);
    return 1;
}

INFER_API infer_stats infer_context_stats(const infer_context *context) {
    infer_stats stats;
    INFER__ZERO(stats);
    if (!context) return stats;
    const infer__cache *cache = &context->engine.cache;
    stats = context->stats;
    stats.cache_bytes = cache->page_count * cache->runner->page_bytes;
    stats.cache_bytes_used = (cache->page_count - cache->free_count) * cache->runner->page_bytes;
    stats.host_bytes = context->heap.host_bytes;
    stats.device_bytes = context->heap.device_bytes;
    return stats;
}

INFER_API size_t infer_profile(infer_context *context, infer_profile_entry *entries, size_t capacity) {
    if (!context) return 0;
    return infer__profile_take(&context->engine.profile, context->engine.plan, entries, entries ? capacity : 0);
}
