/* Reading a sequence a little at a time. Its tokens are appended at once, and the cache then catches up in batches that
 * may stay under way between calls. While one does, the cache is held, and nothing else may touch it. */

/* Appends tokens, and computes nothing. A failure changes nothing. */
static int infer__engine_append(infer__engine *engine, uint32_t id, const int32_t *tokens, size_t count,
                                infer_error *err) {
    infer__cache *cache = &engine->cache;
    infer__sequence *sequence = &cache->sequences[id];
    if (count > cache->max_length - sequence->length) return infer__fail_full(cache, err);
    if (!infer__sequence_reserve(cache, sequence, sequence->length + (uint32_t)count, err)) return 0;
    memcpy(sequence->tokens + sequence->length, tokens, count * sizeof *tokens);
    sequence->length += (uint32_t)count;
    return 1;
}

/* The rows of the sequence's next batch. A prompt's tail has one of its own, for the checkpoint before it. */
static uint32_t infer__catching_up_rows(const infer__engine *engine, const infer__sequence *sequence) {
    uint32_t rows = sequence->length - sequence->computed;
    if (infer__cache_needs_checkpoints(&engine->cache) && rows > INFER__SHORT_GAP) rows -= INFER__PROMPT_TAIL;
    if (sequence->fork_at > sequence->computed) rows = INFER__MIN(rows, sequence->fork_at - sequence->computed);
    return INFER__MIN(rows, engine->limits.max_rows);
}

static void infer__engine_end_step(infer__engine *engine, infer__sequence *sequence, int is_done) {
    infer__batch_end(engine, is_done);
    if (!is_done) infer__sequence_truncate(&engine->cache, sequence, sequence->length);
    infer__cache_let_go(&engine->cache);
}

static int infer__engine_begin_step(infer__engine *engine, infer__sequence *sequence, uint32_t top_k,
                                    infer_error *err) {
    infer__cache *cache = &engine->cache;
    infer__cache_hold(cache);
    engine->call_number++;
    engine->result_count = 0;
    sequence->length--; /* the last token is computed in any case, for its output */
    const int has_room = infer__sequence_make_room(cache, sequence, 1, err);
    sequence->length++;
    engine->batch.sequence_count = 0;
    if (!has_room) return 0;
    const uint32_t rows = infer__catching_up_rows(engine, sequence);
    if (infer__batch_add(engine, sequence, rows) == sequence->length) {
        infer__batch_want(engine, sequence, sequence->length - 1);
        if (rows > 1) infer__keep_checkpoint(sequence, sequence->computed, INFER__KEPT_PROMPT);
    }
    return infer__batch_begin(engine, top_k, err);
}

/* Works towards the output of the sequence's last token, until `deadline` or until it would have to wait. The batch in
 * `engine->batch` has then paused, or is done. */
static int infer__engine_step(infer__engine *engine, uint32_t id, uint32_t top_k, double deadline, infer_error *err) {
    infer__sequence *sequence = &engine->cache.sequences[id];
    engine->pace.never_waits = 1;
    engine->pace.deadline = deadline;
    const int ok = (engine->pace.is_paused || infer__engine_begin_step(engine, sequence, top_k, err)) &&
                   infer__batch_go_on(engine, err);
    if (!ok || !engine->pace.is_paused) infer__engine_end_step(engine, sequence, ok);
    return ok;
}

/* Drops any batch that is under way, so that the cache can be used. The next step computes its rows again. */
static void infer__engine_settle(infer__engine *engine) {
    if (engine->pace.is_paused) infer__engine_end_step(engine, engine->members->sequence, 0);
}
