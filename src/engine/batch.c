/* The engine, and one batch: it takes each of its sequences on from where the cache stands. */

typedef struct infer__result {
    const float *logits; /* NULL if the row asked for a token */
    int32_t token;
    uint32_t sequence, length; /* up to and with the row */
} infer__result;

/* A sequence's part of the batch being built. */
typedef struct infer__member {
    infer__sequence *sequence;
    uint32_t row_count, first_in_order;
    uint32_t placed_count; /* of its rows, from the last back, that have been matched with the call's */
} infer__member;

typedef struct infer__engine {
    infer__heap *heap;
    const infer__plan *plan;
    infer__runner *runner;
    infer__runner_options limits;
    infer__cache cache;
    infer__sampler_room room;
    infer__profile profile;
    infer__hidden hidden;
    /* One batch: `max_rows` of each. */
    infer__row *rows;
    uint32_t *order;
    infer__page_table *tables;
    infer__member *members;
    infer__output *outputs;
    uint32_t row_count, output_count, member_count; /* so far; zero between batches */
    infer__batch batch;                             /* that has begun */
    infer__pace pace;
    int (*should_stop)(void *user);
    void *user;
    /* One call. */
    uint64_t call_number;
    infer__sampler *sampler; /* NULL leaves the last batch's outputs for the caller to choose from */
    uint32_t top_k;
    infer__result *results;
    float *saved_logits; /* those of every batch but the last, which stay with the runner unless it is leased */
    size_t result_count, result_capacity, saved_count, saved_capacity;
} infer__engine;

/* A model that has learned its positions has none past its table's end. */
static int infer__check_max_length(const infer__plan *plan, uint32_t max_length, infer_error *err) {
    for (const infer__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (!step->embeds_position || max_length <= infer__segment_outputs(step->segments)) continue;
        return infer__fail(err, INFER_ERROR_ARGUMENT, "this model has %u positions, so its length cannot be %u",
                           infer__segment_outputs(step->segments), max_length);
    }
    return 1;
}

static void infer__complete_context_options(infer_context_options *options, const infer__plan *plan,
                                            uint32_t best_rows) {
    if (!options->max_length) options->max_length = INFER__MIN(plan->context_length, (uint32_t)INFER_MAX_LENGTH);
    if (!options->batch_rows) options->batch_rows = best_rows;
    if (!options->batch_outputs) options->batch_outputs = 64;
    const double frame_share = 0.004; /* a quarter of a frame at 60 Hz */
    if (options->time_budget == 0) options->time_budget = options->nonblocking ? frame_share : INFER__DEFAULT_BUDGET;
}

static infer__runner_options infer__runner_limits(const infer__plan *plan, const infer_context_options *options) {
    const uint32_t longest = INFER__MIN(options->max_length, (uint32_t)INFER_MAX_BATCH_ROWS);
    const uint32_t rows = plan->is_bidirectional ? INFER__MAX(options->batch_rows, longest) : options->batch_rows;
    const infer__runner_options limits = {rows, plan->pooling ? rows : INFER__MIN(rows, options->batch_outputs),
                                          options->key_type, options->value_type, 0};
    return limits;
}

static infer__runner *infer__make_runner(const infer__runner_recipe *recipe, infer__heap *heap, infer_error *err) {
    infer__runner *runner = recipe->backend->new_runner(recipe->backend, heap, &recipe->limits, err);
#ifdef INFER_CHECK_RESULTS
    if (runner) runner = infer__checker_new(heap, recipe->plan, runner, recipe->limits, recipe->threads, err);
#endif
    return runner;
}

/* `options` has its defaults filled in. The engine needs infer__engine_release whatever happens. */
static int infer__engine_init(infer__engine *engine, infer__heap *heap, const infer__plan *plan,
                              infer__backend *backend, const infer_context_options *options, uint32_t threads,
                              infer_error *err) {
    if (!infer__check_max_length(plan, options->max_length, err)) return 0;
    engine->limits = infer__runner_limits(plan, options);
    const uint32_t rows = engine->limits.max_rows;
    engine->heap = heap;
    engine->pace.budget = options->time_budget;
    engine->should_stop = options->should_stop;
    engine->user = options->user;
    const infer__runner_recipe recipe = {backend, plan, engine->limits, threads};
    const int is_limited = infer__limit_of(heap) != NULL;
    infer__runner *runner = is_limited ? infer__lease_new(&recipe, heap, err) : infer__make_runner(&recipe, heap, err);
    if (!runner) return infer__name_limit(heap, err);
    engine->runner = runner;
    engine->cache.lease = is_limited ? (infer__lease *)runner : NULL;
    engine->plan = plan;
    infer__cache_init(&engine->cache, heap, plan, runner, options->max_length, rows);
    infer__cache_hold(&engine->cache);
    infer__cache_let_go(&engine->cache);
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
    if (!engine->heap) return;
    if (engine->runner) engine->runner->destroy(engine->runner);
    infer__cache_release(&engine->cache);
    void *const blocks[] = {engine->room.candidates, engine->room.by_token, engine->profile.seconds,
                            engine->profile.totals,  engine->rows,          engine->order,
                            engine->tables,          engine->members,       engine->outputs,
                            engine->results,         engine->saved_logits,  engine->hidden.places,
                            engine->hidden.dense};
    for (size_t i = 0; i < INFER__COUNT(blocks); i++) infer__release(engine->heap, blocks[i]);
}

/* Adds the sequence's next `count` positions to the batch, and returns the position after them. */
static uint32_t infer__batch_add(infer__engine *engine, infer__sequence *sequence, uint32_t count) {
    if (!sequence->batch_number) {
        engine->members[engine->member_count].sequence = sequence;
        engine->members[engine->member_count].row_count = engine->members[engine->member_count].placed_count = 0;
        sequence->batch_number = ++engine->member_count;
    }
    engine->row_count += count;
    return sequence->computed + (engine->members[sequence->batch_number - 1].row_count += count);
}

/* Makes a position that is in the batch its next output. */
static void infer__batch_want(infer__engine *engine, const infer__sequence *sequence, uint32_t position) {
    infer__row *row = &engine->rows[engine->output_count++];
    row->position = position;
    row->sequence = sequence->batch_number - 1;
}

/* Puts the other rows after the outputs, and fills in the tokens and the order. */
static void infer__batch_lay_out(infer__engine *engine) {
    for (uint32_t i = 0, start = 0; i < engine->member_count; start += engine->members[i++].row_count)
        engine->members[i].first_in_order = start;
    memset(engine->order, 0xff, engine->row_count * sizeof *engine->order);
    for (uint32_t at = 0; at < engine->output_count; at++) {
        const infer__member *member = &engine->members[engine->rows[at].sequence];
        engine->order[member->first_in_order + engine->rows[at].position - member->sequence->computed] = at;
    }
    for (uint32_t i = 0, next = engine->output_count; i < engine->member_count; i++) {
        const infer__member *member = &engine->members[i];
        uint32_t *order = engine->order + member->first_in_order;
        for (uint32_t k = 0; k < member->row_count; k++) {
            if (order[k] == UINT32_MAX) order[k] = next++;
            infer__row *row = &engine->rows[order[k]];
            row->position = member->sequence->computed + k;
            row->token = (uint32_t)member->sequence->tokens[row->position];
            row->sequence = i;
        }
    }
}

/* The call's rows are the last of their sequences' in the batch. */
static void infer__batch_place_hidden(infer__engine *engine) {
    const infer__hidden *hidden = &engine->hidden;
    for (uint32_t i = hidden->row_count; i--;) {
        infer__member *member = &engine->members[engine->cache.sequences[hidden->rows[i].sequence].batch_number - 1];
        hidden->places[i] = engine->order[member->first_in_order + member->row_count - ++member->placed_count];
    }
}

/* A state that is to be overwritten stops being a checkpoint, since the batch may fail half way. */
static void infer__batch_describe_member(infer__cache *cache, const infer__member *member, infer__page_table *table) {
    infer__sequence *sequence = member->sequence;
    table->pages[INFER__PAGE_FULL] = sequence->lists[INFER__PAGE_FULL].addresses;
    table->pages[INFER__PAGE_WINDOW] = sequence->lists[INFER__PAGE_WINDOW].addresses;
    table->page_count = infer__pages_for(sequence->computed + member->row_count);
    table->first_window_page = cache->plan->window ? infer__first_seen_page(cache, sequence->computed) : 0;
    table->is_long = sequence->is_long;
    table->second_text_at = sequence->second_text_at;
    if (!infer__cache_has(cache, INFER__PAGE_STATE)) return;
    const uint32_t old =
        sequence->computed ? sequence->checkpoints[sequence->checkpoint_count - 1].state : sequence->next_state;
    if (sequence->next_state == INFER__NO_PAGE) {
        sequence->next_state = old;
        sequence->checkpoint_count--;
    }
    table->old_state = cache->pages[old].address;
    table->new_state = cache->pages[sequence->next_state].address;
}

/* Makes `engine->batch` of the one that was built, whose full pages are already there, and begins building another.
 * infer__batch_end must follow. */
static int infer__batch_begin(infer__engine *engine, uint32_t top_k, infer_error *err) {
    infer__batch *batch = &engine->batch;
    batch->rows = engine->rows;
    batch->order = engine->order;
    batch->sequences = engine->tables;
    batch->row_count = engine->row_count;
    batch->output_count = engine->output_count;
    batch->sequence_count = engine->member_count;
    batch->top_k = top_k;
    batch->end_step = engine->plan->step_count;
    batch->step_seconds = engine->profile.seconds;
    batch->pace = &engine->pace;
    engine->cache.lost_outputs = 0;
    infer__batch_lay_out(engine);
    infer__batch_place_hidden(engine);
    engine->row_count = engine->output_count = engine->member_count = 0;

    const infer__member *members = engine->members;
    for (uint32_t i = 0; i < batch->sequence_count; i++) {
        if (!infer__sequence_make_batch_room(&engine->cache, members[i].sequence, members[i].row_count, err)) return 0;
    }
    for (uint32_t i = 0; i < batch->sequence_count; i++)
        infer__batch_describe_member(&engine->cache, &members[i], &engine->tables[i]);
    return 1;
}

/* Works on the batch until it is done or pauses. */
static int infer__batch_go_on(infer__engine *engine, infer_error *err) {
    if (engine->should_stop && engine->should_stop(engine->user))
        return infer__fail(err, INFER_ERROR_CANCELLED, "the work was cancelled");
    return engine->runner->run(engine->runner, &engine->batch, engine->outputs, err);
}

/* If the batch is not done, its sequences then need infer__sequence_truncate. */
static void infer__batch_end(infer__engine *engine, int is_done) {
    const infer__batch *batch = &engine->batch;
    if (engine->pace.is_paused && engine->runner->abandon) engine->runner->abandon(engine->runner);
    engine->pace.is_paused = 0;
    engine->hidden.row_count = 0;
    for (const infer__member *member = engine->members; member < engine->members + batch->sequence_count; member++) {
        infer__sequence *sequence = member->sequence;
        sequence->batch_number = 0;
        if (is_done) infer__sequence_advance(&engine->cache, sequence, sequence->computed + member->row_count);
    }
    if (is_done && batch->step_seconds) infer__profile_count(&engine->profile, engine->plan, batch, engine->runner);
}

static int infer__batch_move_hidden(infer__engine *engine, int is_input, infer_error *err) {
    return infer__move_hidden(&engine->hidden, engine->heap, engine->plan, engine->runner, engine->batch.row_count,
                              is_input, err);
}

/* All three. */
static int infer__batch_run(infer__engine *engine, uint32_t top_k, infer_error *err) {
    infer__pace *pace = &engine->pace;
    pace->never_waits = 0;
    int ok = infer__batch_begin(engine, top_k, err) && infer__batch_move_hidden(engine, 1, err);
    do {
        pace->deadline = infer__seconds() + pace->budget;
        ok = ok && infer__batch_go_on(engine, err);
    } while (ok && pace->is_paused);
    ok = ok && infer__batch_move_hidden(engine, 0, err);
    infer__batch_end(engine, ok);
    return ok;
}
