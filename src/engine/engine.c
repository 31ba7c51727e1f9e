/* Evaluation: checks the caller's rows, finds them room in the cache, cuts them into batches for the runner, and keeps
 * the results. */

typedef struct infer__result {
    const float *logits; /* NULL if the row asked for a token */
    int32_t token;
    uint32_t sequence, length; /* up to and with the row */
} infer__result;

/* A sequence's part of the batch being built. */
typedef struct infer__member {
    infer__sequence *sequence;
    uint32_t row_count, next_in_order;
} infer__member;

typedef struct infer__engine {
    infer__heap *heap;
    const infer__plan *plan;
    infer__runner *runner;
    infer__runner_options limits;
    infer__cache cache;
    infer__sampler_room room;
    infer__profile profile;
    /* One batch: `max_rows` of each. */
    infer__row *rows;
    uint32_t *order;
    infer__page_table *tables;
    infer__member *members;
    infer__output *outputs;
    /* One call. */
    uint64_t call_number;
    infer__sampler *sampler; /* NULL leaves the last batch's outputs for the caller to choose from */
    uint32_t top_k;
    infer__result *results;
    float *saved_logits; /* those of every batch but the last, which stay with the runner */
    size_t result_count, result_capacity, saved_count, saved_capacity;
} infer__engine;

/* `options` has its defaults filled in. The engine needs infer__engine_release whatever happens. */
static int infer__engine_init(infer__engine *engine, infer__heap *heap, const infer__plan *plan,
                              infer__backend *backend, const infer_context_options *options, uint32_t threads,
                              infer_error *err) {
    const uint32_t rows = options->batch_rows;
    engine->limits.max_rows = rows;
    engine->limits.max_outputs = INFER__MIN(rows, options->batch_outputs);
    engine->limits.key_type = options->key_type;
    engine->limits.value_type = options->value_type;
    infer__runner *runner = backend->new_runner(backend, heap, &engine->limits, err);
#ifdef INFER_CHECK_RESULTS
    if (runner) runner = infer__checker_new(heap, plan, runner, engine->limits, threads, err);
#else
    (void)threads;
#endif
    if (!runner) return 0;
    engine->heap = engine->cache.heap = heap;
    engine->runner = engine->cache.runner = runner;
    engine->plan = plan;
    engine->cache.max_length = options->max_length;
    if (options->profile && !infer__profile_init(&engine->profile, heap, plan, err)) return 0;
    engine->rows = INFER__NEW(heap, infer__row, rows, "batch", err);
    if (engine->rows) engine->order = INFER__NEW(heap, uint32_t, rows, "batch", err);
    if (engine->order) engine->tables = INFER__NEW(heap, infer__page_table, rows, "batch", err);
    if (engine->tables) engine->members = INFER__NEW(heap, infer__member, rows, "batch", err);
    if (engine->members) engine->outputs = INFER__NEW(heap, infer__output, rows, "batch", err);
    return engine->outputs && INFER__RESERVE(heap, engine->results, engine->result_capacity, rows, "results", err) &&
           infer__sampler_room_init(&engine->room, heap, plan->vocabulary_size, err);
}

static void infer__engine_release(infer__engine *engine) {
    if (!engine->runner) return;
    engine->runner->destroy(engine->runner);
    infer__cache_release(&engine->cache);
    void *const blocks[] = {engine->room.candidates, engine->room.by_token, engine->profile.seconds,
                            engine->profile.totals,  engine->rows,          engine->order,
                            engine->tables,          engine->members,       engine->outputs,
                            engine->results,         engine->saved_logits};
    for (size_t i = 0; i < INFER__COUNT(blocks); i++) infer__release(engine->heap, blocks[i]);
}

/* How many of the rows the next batch takes. */
static uint32_t infer__batch_size(const infer__engine *engine, const infer_row *rows, size_t count) {
    uint32_t taken = 0, outputs = 0;
    for (; taken < count && taken < engine->limits.max_rows; taken++) {
        if (rows[taken].want && ++outputs > engine->limits.max_outputs) break;
    }
    return taken;
}

/* Checks the rows and allocates all that they need, so that nothing runs unless everything can. */
static int infer__engine_admit(infer__engine *engine, const infer_row *rows, size_t count, infer_error *err) {
    infer__cache *cache = &engine->cache;
    const uint32_t vocabulary = engine->plan->vocabulary_size;
    size_t outputs = 0, saved_rows = 0, last_batch = 0;
    for (size_t at = 0; at < count; at += infer__batch_size(engine, rows + at, count - at)) last_batch = at;
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)rows[i].token >= vocabulary) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "token %d is outside the vocabulary of %u", rows[i].token,
                               vocabulary);
        }
        if ((unsigned)rows[i].want > INFER_WANT_LOGITS) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "a row's `want` is %d, which is no infer_want", rows[i].want);
        }
        infer__sequence *sequence = infer__cache_open(cache, rows[i].sequence, err);
        if (!sequence) return 0;
        if (sequence->length + ++sequence->rows_asked > cache->max_length) {
            return infer__fail(err, INFER_ERROR_CONTEXT_FULL, "the context is full: its greatest length is %u tokens",
                               cache->max_length);
        }
        outputs += rows[i].want != INFER_WANT_NOTHING;
        saved_rows += rows[i].want == INFER_WANT_LOGITS && i < last_batch;
    }
    for (size_t i = 0; i < count; i++) {
        infer__sequence *sequence = &cache->sequences[rows[i].sequence];
        if (!infer__sequence_make_room(cache, sequence, sequence->rows_asked, err)) return 0;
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

static void infer__engine_build_batch(infer__engine *engine, const infer_row *rows, uint32_t count,
                                      infer__batch *batch) {
    INFER__ZERO(*batch);
    batch->rows = engine->rows;
    batch->order = engine->order;
    batch->sequences = engine->tables;
    batch->row_count = count;
    batch->top_k = engine->top_k;
    batch->end_step = engine->plan->step_count;
    batch->step_seconds = engine->profile.seconds;

    for (uint32_t i = 0; i < count; i++) {
        infer__sequence *sequence = &engine->cache.sequences[rows[i].sequence];
        if (!sequence->batch_number) {
            engine->members[batch->sequence_count].sequence = sequence;
            engine->members[batch->sequence_count].row_count = 0;
            sequence->batch_number = ++batch->sequence_count;
        }
        engine->members[sequence->batch_number - 1].row_count++;
        batch->output_count += rows[i].want != INFER_WANT_NOTHING;
        if (rows[i].want == INFER_WANT_LOGITS) batch->top_k = 0;
    }
    for (uint32_t i = 0, start = 0; i < batch->sequence_count; i++) {
        infer__member *member = &engine->members[i];
        const infer__sequence *sequence = member->sequence;
        engine->tables[i].pages[INFER__PAGE_FULL] = sequence->addresses;
        engine->tables[i].page_count = infer__pages_for(sequence->length + sequence->rows_placed + member->row_count);
        member->next_in_order = start;
        start += member->row_count;
    }
    for (uint32_t i = 0, next_output = 0, next_other = batch->output_count; i < count; i++) {
        infer__sequence *sequence = &engine->cache.sequences[rows[i].sequence];
        const uint32_t at = rows[i].want ? next_output++ : next_other++;
        engine->rows[at].token = (uint32_t)rows[i].token;
        engine->rows[at].position = sequence->length + sequence->rows_placed++;
        sequence->tokens[engine->rows[at].position] = rows[i].token;
        engine->rows[at].sequence = sequence->batch_number - 1;
        engine->order[engine->members[sequence->batch_number - 1].next_in_order++] = at;
    }
    for (uint32_t i = 0; i < batch->sequence_count; i++) engine->members[i].sequence->batch_number = 0;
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
    infer__batch batch;
    infer__engine_build_batch(engine, rows, count, &batch);
    if (!engine->runner->run(engine->runner, &batch, engine->outputs, err)) return 0;
    if (batch.step_seconds)
        infer__profile_count(&engine->profile, engine->plan, &batch, engine->runner->page_bytes[INFER__PAGE_FULL]);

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
        } else if (is_last) {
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

/* Sequences grow only once every batch has run, so a failure leaves them as they were. */
static int infer__engine_eval(infer__engine *engine, const infer_row *rows, size_t count, infer__sampler *sampler,
                              uint32_t top_k, infer_error *err) {
    const uint64_t random = sampler ? sampler->random : 0;
    engine->call_number++;
    engine->sampler = sampler;
    engine->top_k = top_k;
    engine->result_count = engine->saved_count = 0;
    int ok = infer__engine_admit(engine, rows, count, err);
    for (size_t at = 0; ok && at < count;) {
        const uint32_t size = infer__batch_size(engine, rows + at, count - at);
        ok = infer__engine_run_batch(engine, rows + at, size, at + size == count, err);
        at += size;
    }
    for (size_t i = 0; i < count; i++) {
        infer__sequence *sequence = infer__cache_find(&engine->cache, rows[i].sequence);
        if (!sequence) continue;
        if (ok) sequence->length += sequence->rows_asked;
        sequence->rows_asked = sequence->rows_placed = 0;
        infer__sequence_truncate(&engine->cache, sequence, sequence->length);
    }
    if (!ok) engine->result_count = 0;
    if (!ok && sampler) sampler->random = random;
    return ok;
}

/* Appends tokens to one sequence, and leaves the outputs of the last `output_count` in `engine->outputs`. If those are
 * more than one, they must be all the tokens and fit in a batch. */
static int infer__engine_read(infer__engine *engine, uint32_t sequence, const int32_t *tokens, size_t count,
                              uint32_t output_count, uint32_t top_k, infer_error *err) {
    infer_row few[INFER_MAX_DRAFT + 1];
    INFER__ZERO(few[0]);
    infer_row *rows = count <= INFER__COUNT(few) ? few : INFER__NEW(engine->heap, infer_row, count, "prompt", err);
    if (!rows) return 0;
    for (size_t i = 0; i < count; i++) {
        rows[i].sequence = sequence;
        rows[i].token = tokens[i];
        rows[i].want = count - i <= output_count ? INFER_WANT_TOKEN : INFER_WANT_NOTHING;
    }
    const int ok = infer__engine_eval(engine, rows, count, NULL, top_k, err);
    if (rows != few) infer__release(engine->heap, rows);
    return ok;
}
