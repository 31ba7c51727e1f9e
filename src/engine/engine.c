/* Evaluation: checks the caller's rows, finds them room in the cache, cuts them into batches, and keeps the results. */

static int infer__fail_other_work(const infer__plan *plan, const char *work, infer_error *err) {
    const char *own = !plan->pooling ? "generates text" : plan->ranks ? "ranks texts" : "makes embeddings";
    return infer__fail(err, INFER_ERROR_UNSUPPORTED, "this model %s, and cannot %s", own, work);
}

static int infer__fail_full(const infer__cache *cache, infer_error *err) {
    return infer__fail(err, INFER_ERROR_CONTEXT_FULL, "the context is full: its greatest length is %u tokens",
                       cache->max_length);
}

/* How many of the rows the next batch takes. */
static uint32_t infer__batch_size(const infer__engine *engine, const infer_row *rows, size_t count) {
    uint32_t taken = 0, outputs = 0;
    for (; taken < count && taken < engine->limits.max_rows; taken++) {
        if (rows[taken].want && ++outputs > engine->limits.max_outputs) break;
    }
    return taken;
}

/* Checks the rows, and allocates all that they need but the window pages and states of later batches. */
static int infer__engine_admit(infer__engine *engine, const infer_row *rows, size_t count, infer_error *err) {
    infer__cache *cache = &engine->cache;
    const uint32_t vocabulary = engine->plan->vocabulary_size;
    size_t outputs = 0, saved_rows = 0, last_batch = 0;
    if (engine->plan->pooling) return infer__fail_other_work(engine->plan, "generate", err);
    if (count && infer__takes_hidden(engine->plan) && !engine->hidden.in)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "these layers need hidden states, through infer_eval_hidden");
    for (size_t at = 0; at < count; at += infer__batch_size(engine, rows + at, count - at)) last_batch = at;
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)rows[i].token >= vocabulary) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "token %d is outside the vocabulary of %u", rows[i].token,
                               vocabulary);
        }
        if ((unsigned)rows[i].want > INFER_WANT_LOGITS) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "a row's `want` is %d, which is no infer_want", rows[i].want);
        }
        if (rows[i].want && !engine->plan->widths[INFER__SLOT_RESULT])
            return infer__fail(err, INFER_ERROR_ARGUMENT, "these layers lack the head, so a row can want nothing");
        infer__sequence *sequence = infer__cache_open(cache, rows[i].sequence, err);
        if (!sequence) return 0;
        if (sequence->length + ++sequence->rows_asked > cache->max_length) return infer__fail_full(cache, err);
        outputs += rows[i].want != INFER_WANT_NOTHING;
        sequence->outputs_asked += rows[i].want != INFER_WANT_NOTHING;
        saved_rows += rows[i].want == INFER_WANT_LOGITS && (i < last_batch || cache->lease);
    }
    for (size_t i = 0; i < count; i++) {
        infer__sequence *sequence = &cache->sequences[rows[i].sequence];
        if (!sequence->rows_placed && !infer__sequence_make_room(cache, sequence, sequence->rows_asked, err)) return 0;
        if (sequence->computed < sequence->length && infer__takes_hidden(engine->plan)) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED,
                               "these layers cannot recompute sequence %u; truncate it to %u tokens", rows[i].sequence,
                               sequence->computed);
        }
        sequence->tokens[sequence->length + sequence->rows_placed++] = rows[i].token;
    }
    if (saved_rows > engine->saved_capacity) {
        infer__release(engine->heap, engine->saved_logits);
        engine->saved_logits =
            (float *)infer__allocate_raw(engine->heap, saved_rows, vocabulary * sizeof(float), "logits", err);
        engine->saved_capacity = engine->saved_logits ? saved_rows : 0;
        if (!engine->saved_logits) return 0;
    }
    return INFER__RESERVE(engine->heap, engine->results, engine->result_capacity, outputs, "results", err);
}

/* Computes what rewinding has left between each sequence's cache and its end. A short gap costs no batch of its own if
 * it fits in the call's. But a draft may be rewound again, so one gets a checkpoint sooner, before the gap grows long.
 */
static int infer__engine_catch_up(infer__engine *engine, const infer_row *rows, size_t count, infer_error *err) {
    const uint32_t max_rows = engine->limits.max_rows;
    uint32_t room = infer__batch_size(engine, rows, count) == count ? max_rows - (uint32_t)count : 0;
    for (size_t i = 0; i < count; i++) {
        infer__sequence *sequence = &engine->cache.sequences[rows[i].sequence];
        if (!sequence->rows_placed) continue;
        sequence->rows_placed = 0;
        uint32_t gap = sequence->length - sequence->computed;
        const int is_short = gap <= (sequence->outputs_asked > 1 ? INFER__DRAFT_GAP : INFER__SHORT_GAP);
        if (is_short && gap <= room) {
            room -= gap;
            continue;
        }
        if (gap >= INFER__LONG_GAP) sequence->fork_at = sequence->length;
        while (gap) {
            const uint32_t piece = INFER__MIN(gap, max_rows - engine->row_count);
            infer__batch_add(engine, sequence, piece);
            gap -= piece;
            if (engine->row_count == max_rows && !infer__batch_run(engine, 0, err)) return 0;
        }
    }
    return !engine->row_count || infer__batch_run(engine, 0, err);
}

/* The choice of the token after the sequence's first `length`, from an output of the last batch. */
static infer__decision infer__engine_decision(infer__engine *engine, uint32_t id, uint32_t length, uint32_t output) {
    infer__sequence *sequence = &engine->cache.sequences[id];
    infer__decision choice;
    INFER__ZERO(choice);
    choice.room = &engine->room;
    choice.output = engine->outputs[output];
    choice.runner = engine->runner;
    choice.output_index = output;
    choice.history = sequence->tokens;
    choice.history_count = length;
    choice.mirostat_drift = &sequence->mirostat_drift;
    return choice;
}

static int infer__engine_run_batch(infer__engine *engine, const infer_row *rows, uint32_t count, int is_last,
                                   infer_error *err) {
    const size_t vocabulary = engine->plan->vocabulary_size;
    uint32_t top_k = engine->top_k;
    for (uint32_t i = 0; i < count; i++) {
        infer__sequence *sequence = &engine->cache.sequences[rows[i].sequence];
        const int has_gap = !sequence->batch_number && sequence->computed < sequence->length;
        const uint32_t end =
            infer__batch_add(engine, sequence, has_gap ? sequence->length - sequence->computed + 1 : 1);
        if (rows[i].want) infer__batch_want(engine, sequence, end - 1);
        if (rows[i].want == INFER_WANT_LOGITS) top_k = 0;
    }
    engine->hidden.rows = rows;
    engine->hidden.row_count = engine->hidden.in || engine->hidden.out ? count : 0;
    if (!infer__batch_run(engine, top_k, err)) return 0;

    for (uint32_t i = 0, output = 0; engine->sampler && i < count; i++) {
        if (!rows[i].want) continue;
        infer__result *result = &engine->results[engine->result_count++];
        result->logits = NULL;
        result->sequence = rows[i].sequence;
        result->length = engine->rows[output].position + 1;
        if (rows[i].want == INFER_WANT_TOKEN) {
            infer__decision choice = infer__engine_decision(engine, result->sequence, result->length, output);
            result->token = infer__sampler_choose(engine->sampler, &choice, err);
            if (result->token < 0) return 0;
        } else if (is_last && !engine->cache.lease) {
            result->logits = engine->outputs[output].logits;
        } else {
            float *saved = engine->saved_logits + engine->saved_count++ * vocabulary;
            memcpy(saved, engine->outputs[output].logits, vocabulary * sizeof *saved);
            result->logits = saved;
        }
        output++;
    }
    return 1;
}

/* Rows that want nothing make a prompt. After a short one, the checkpoint at its start serves for its tail too. */
static void infer__sequence_end_call(infer__cache *cache, infer__sequence *sequence, int succeeded) {
    const uint32_t start = sequence->length, count = succeeded ? sequence->rows_asked : 0;
    if (count > sequence->outputs_asked)
        infer__keep_checkpoint(sequence, count > INFER__SHORT_GAP ? start + count : start, INFER__KEPT_PROMPT);
    sequence->length += count;
    sequence->rows_asked = sequence->outputs_asked = sequence->rows_placed = 0;
    infer__sequence_truncate(cache, sequence, sequence->length);
}

/* Sequences grow only once every batch has run, so a failure leaves them as they were. Rows that fit in a batch are
 * computed in one, and that is the call's last. */
static int infer__engine_eval(infer__engine *engine, const infer_row *rows, size_t count, infer__sampler *sampler,
                              uint32_t top_k, infer_error *err) {
    const uint64_t random = sampler ? sampler->random : 0;
    engine->call_number++;
    engine->sampler = sampler;
    engine->top_k = top_k;
    engine->result_count = engine->saved_count = 0;
    infer__cache_hold(&engine->cache);
    int ok = infer__engine_admit(engine, rows, count, err) && infer__engine_catch_up(engine, rows, count, err);
    for (size_t at = 0; ok && at < count;) {
        const uint32_t size = infer__batch_size(engine, rows + at, count - at);
        ok = infer__engine_run_batch(engine, rows + at, size, at + size == count, err);
        at += size;
    }
    for (size_t i = 0; i < count; i++) {
        infer__sequence *sequence = infer__cache_find(&engine->cache, rows[i].sequence);
        if (sequence && sequence->rows_asked) infer__sequence_end_call(&engine->cache, sequence, ok);
    }
    infer__cache_let_go(&engine->cache);
    if (!ok) engine->result_count = 0;
    if (!ok && sampler) sampler->random = random;
    return ok;
}

/* Appends tokens to one sequence, and leaves the outputs of the last `output_count` in `engine->outputs`. If those are
 * more than one, they must be all the tokens and fit in a batch. */
static int infer__engine_read(infer__engine *engine, uint32_t id, const int32_t *tokens, size_t count,
                              uint32_t output_count, uint32_t top_k, infer_error *err) {
    infer__cache *cache = &engine->cache;
    infer__sequence *sequence = infer__cache_open(cache, id, err);
    if (!sequence) return 0;
    infer_row few[INFER_MAX_DRAFT + 1];
    INFER__ZERO(few[0]);
    infer_row *rows = count <= INFER__COUNT(few) ? few : INFER__NEW(engine->heap, infer_row, count, "prompt", err);
    if (!rows) return 0;
    for (size_t i = 0; i < count; i++) {
        rows[i].sequence = id;
        rows[i].token = tokens[i];
        rows[i].want = count - i <= output_count ? INFER_WANT_TOKEN : INFER_WANT_NOTHING;
    }
    const uint32_t start = sequence->length;
    const int is_prompt = output_count <= 1 && count <= cache->max_length - start;
    int ok = 1;
    for (size_t at = 0, piece; ok && at < count; at += piece) {
        piece = is_prompt ? infer__prompt_piece(cache, sequence, (uint32_t)(count - at)) : count;
        ok = infer__engine_eval(engine, rows + at, piece, NULL, top_k, err);
    }
    if (!ok) infer__sequence_truncate(cache, sequence, start);
    if (rows != few) infer__release(engine->heap, rows);
    return ok;
}
