/* Continuous batching: which requests run, in which sequences, and with how many rows of each batch.
 *
 * Requests stand in one list in the order of their arrival, and the older always goes first: it starts first, has its
 * prompt read first and keeps its cache longest. So the oldest can always finish. */

/* One of the context's sequences. One that has no request and is not empty is kept for its tokens. */
typedef struct infer__seat {
    infer_request *request;
    uint64_t last_used; /* 0 while it is empty */
} infer__seat;

struct infer_scheduler {
    infer__heap heap;
    infer_context *context;
    uint32_t parallel, most_kept, kept;
    uint64_t cache_bytes;
    infer__seat *seats; /* by sequence, from 1 to `parallel + most_kept` */
    uint64_t clock;
    infer_request *first;
    int lacks_cache; /* so nothing starts until a request has left */
    infer_row *rows;
    infer_update *updates;
    infer_step step;
};

enum { INFER__WORTH_WAITING = 32 }; /* tokens of a prompt that another request is about to compute */

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `request` */
#define INFER__EACH_RUNNING(request, scheduler)                                                                        \
    for (infer_request *request = infer__next_running((scheduler)->first); (request);                                  \
         (request) = infer__next_running((request)->next))
/* NOLINTEND(bugprone-macro-parentheses) */

static infer_request *infer__next_running(infer_request *request) {
    while (request && !request->is_running) request = request->next;
    return request;
}

static infer__cache *infer__scheduler_cache(const infer_scheduler *scheduler) {
    return &scheduler->context->engine.cache;
}

static uint32_t infer__seat_count(const infer_scheduler *scheduler) {
    return scheduler->parallel + scheduler->most_kept;
}

/* The tokens that a running request's sequence lacks. While it writes its reply, that is one. */
static uint32_t infer__unread_count(const infer_request *request) {
    return (uint32_t)request->tokens.count - infer__stream_sequence(&request->stream)->length;
}

/* ---- Seats ---- */

/* The seat with no request that was used longest ago, among the kept ones or among all; or 0. */
static uint32_t infer__oldest_seat(const infer_scheduler *scheduler, int only_kept) {
    uint32_t oldest = 0;
    for (uint32_t id = 1; id <= infer__seat_count(scheduler); id++) {
        const infer__seat *seat = &scheduler->seats[id];
        if (seat->request || (only_kept && !seat->last_used)) continue;
        if (!oldest || seat->last_used < scheduler->seats[oldest].last_used) oldest = id;
    }
    return oldest;
}

/* Returns 0 if nothing is kept. */
static int infer__drop_oldest_kept(infer_scheduler *scheduler) {
    const uint32_t id = infer__oldest_seat(scheduler, 1);
    if (!id) return 0;
    infer_sequence_truncate(scheduler->context, id, 0);
    scheduler->seats[id].last_used = 0;
    scheduler->kept--;
    return 1;
}

/* The request waits from now on, and its sequence is kept. */
static void infer__unseat(infer_scheduler *scheduler, infer_request *request) {
    infer__seat *seat = &scheduler->seats[request->stream.sequence];
    const infer__sequence *sequence = infer__stream_sequence(&request->stream);
    request->mirostat_drift = sequence->mirostat_drift;
    request->is_running = 0;
    seat->request = NULL;
    seat->last_used = ++scheduler->clock;
    scheduler->step.running--;
    scheduler->step.waiting++;
    if (++scheduler->kept > scheduler->most_kept) infer__drop_oldest_kept(scheduler);
}

static void infer__scheduler_remove(infer_scheduler *scheduler, infer_request *request) {
    if (request->is_running) infer__unseat(scheduler, request);
    infer_request **link = &scheduler->first;
    while (*link != request) link = &(*link)->next;
    *link = request->next;
    request->scheduler = NULL;
    infer__stream_cancel(&request->stream);
    scheduler->step.waiting--;
    scheduler->lacks_cache = 0;
}

/* A request has at most one in a step. Those that have finished are removed at its end. */
static infer_update *infer__new_update(infer_scheduler *scheduler, infer_request *request) {
    infer_update *update = &scheduler->updates[scheduler->step.update_count++];
    update->request = request;
    update->user = request->user;
    update->reply = &request->stream.writer.view;
    update->text = request->stream.writer.view.new_reasoning = "";
    infer__clear_error(&update->error);
    return update;
}

static void infer__fail_request(infer_scheduler *scheduler, infer_request *request, const infer_error *cause) {
    infer__new_update(scheduler, request)->error = *cause;
    infer__stream_cancel(&request->stream);
    request->rows = 0;
}

/* ---- Starting requests ---- */

typedef struct infer__overlap {
    uint32_t seat, count; /* the sequence that saves a request the most work, and how many tokens they share */
    int grows;            /* another request is about to compute much more of them */
} infer__overlap;

static infer__overlap infer__find_overlap(const infer_scheduler *scheduler, const infer_request *request) {
    infer__overlap best = {0, 0, 0};
    const infer__cache *cache = infer__scheduler_cache(scheduler);
    size_t most_coming = 0, most_there = 0;
    uint32_t best_reusable = 0;
    for (uint32_t id = 1; id <= infer__seat_count(scheduler) && !request->ignores_cache; id++) {
        const infer_request *other = scheduler->seats[id].request;
        const infer__sequence *sequence = infer__cache_find(cache, id);
        if (!sequence) continue;
        /* The last token is read for its output. */
        const size_t coming = infer__shared_start(other ? other->tokens.at : sequence->tokens,
                                                  other ? other->tokens.count : sequence->length, request->tokens.at,
                                                  request->tokens.count - 1);
        const uint32_t count = INFER__MIN((uint32_t)coming, sequence->length);
        most_coming = INFER__MAX(most_coming, coming);
        most_there = INFER__MAX(most_there, count);
        const uint32_t reusable = infer__sequence_reusable(cache, sequence, count, request->tokens.count);
        if (reusable < best_reusable || (reusable == best_reusable && count <= best.count)) continue;
        best_reusable = reusable;
        best.seat = id;
        best.count = count;
    }
    best.grows = most_coming >= most_there + INFER__WORTH_WAITING;
    return best;
}

static int infer__seat_request(infer_scheduler *scheduler, infer_request *request, infer__overlap overlap,
                               infer_error *err) {
    infer_context *context = scheduler->context;
    infer__cache *cache = infer__scheduler_cache(scheduler);
    /* A conversation that goes on takes over its sequence. */
    const int takes_over = overlap.seat && !scheduler->seats[overlap.seat].request &&
                           overlap.count == cache->sequences[overlap.seat].length;
    if (overlap.seat) scheduler->seats[overlap.seat].last_used = ++scheduler->clock;
    const uint32_t id = takes_over ? overlap.seat : infer__oldest_seat(scheduler, 0);
    if (!infer__stream_attach(&request->stream, &context->engine, id, &context->stats, err)) return 0;
    scheduler->kept -= scheduler->seats[id].last_used != 0;
    scheduler->seats[id].request = request;
    scheduler->step.running++;
    scheduler->step.waiting--;
    request->is_running = 1;

    infer__sequence *sequence = &cache->sequences[id];
    const int reuses = overlap.seat && infer__sequence_copy(cache, sequence, &cache->sequences[overlap.seat], NULL) &&
                       infer__sequence_reuse(&context->engine, sequence, request->tokens.at, request->tokens.count - 1,
                                             context->options.cache_reuse, NULL);
    if (!reuses) infer__sequence_truncate(cache, sequence, 0);
    sequence->mirostat_drift = request->mirostat_drift;
    infer_reply *reply = &request->stream.writer.view;
    if (!reply->tokens) reply->reused_tokens = sequence->length;
    return 1;
}

/* Whether the cache can take all the prompts that have begun, once enough that is kept has been dropped. */
static int infer__prompts_fit(infer_scheduler *scheduler) {
    const infer__cache *cache = infer__scheduler_cache(scheduler);
    uint64_t needed = 0;
    INFER__EACH_RUNNING(request, scheduler) needed += infer__cache_bytes_for(cache, infer__unread_count(request));
    while (infer__cache_bytes(cache, 1) + needed > scheduler->cache_bytes) {
        if (!infer__drop_oldest_kept(scheduler)) return 0;
    }
    return 1;
}

static void infer__start_requests(infer_scheduler *scheduler) {
    size_t places = scheduler->parallel - scheduler->step.running;
    scheduler->lacks_cache &= scheduler->step.running != 0;
    for (infer_request *request = scheduler->first; request && places && !scheduler->lacks_cache;
         request = request->next) {
        if (request->is_running) continue;
        places--;
        const infer__overlap overlap = infer__find_overlap(scheduler, request);
        infer_error err;
        if (overlap.grows) continue;
        if (!infer__seat_request(scheduler, request, overlap, &err)) {
            infer__fail_request(scheduler, request, &err);
        } else if (!infer__prompts_fit(scheduler) && scheduler->step.running > 1) {
            infer__unseat(scheduler, request);
            scheduler->lacks_cache = 1;
        }
    }
}

/* ---- A batch ---- */

/* The unread tokens, up to the next place where the cache wants a batch to end. */
static uint32_t infer__next_piece(const infer_request *request) {
    const infer__stream *stream = &request->stream;
    return infer__prompt_piece(&stream->engine->cache, infer__stream_sequence(stream), infer__unread_count(request));
}

/* Gives a row to each reply. Half of the rest goes first to prompts that end within it, so that a long one holds up no
 * short one. */
static void infer__share_rows(infer_scheduler *scheduler) {
    uint32_t room = scheduler->context->engine.limits.max_rows;
    INFER__EACH_RUNNING(request, scheduler) room -= request->rows = infer__unread_count(request) == 1;
    const uint32_t half = room / 2;
    INFER__EACH_RUNNING(request, scheduler) {
        if (!request->rows && infer__unread_count(request) <= room - half)
            room -= request->rows = infer__next_piece(request);
    }
    INFER__EACH_RUNNING(request, scheduler) {
        if (!request->rows) room -= request->rows = INFER__MIN(infer__next_piece(request), room);
    }
}

static void infer__end_for_want_of_cache(infer_scheduler *scheduler, infer_request *request, const infer_error *cause) {
    infer__writer *writer = &request->stream.writer;
    if (!writer->view.tokens) {
        infer__fail_request(scheduler, request, cause);
        return;
    }
    infer_update *update = infer__new_update(scheduler, request);
    const infer__reply_mark mark = infer__writer_mark(writer);
    if (!infer__writer_finish(writer, INFER_FINISH_CONTEXT_FULL, &update->error))
        infer__stream_cancel(&request->stream);
    update->text = infer__writer_news(writer, mark);
    request->rows = 0;
}

/* Takes the pages for a request's rows, from what is kept or from newer requests if need be. Only a request that has
 * the whole cache to itself ends for want of more. */
static void infer__find_room(infer_scheduler *scheduler, infer_request *request) {
    infer_error err;
    while (request->is_running &&
           !infer__sequence_make_room(infer__scheduler_cache(scheduler), infer__stream_sequence(&request->stream),
                                      request->rows, &err)) {
        if (err.code != INFER_ERROR_OUT_OF_MEMORY) {
            infer__fail_request(scheduler, request, &err);
            return;
        }
        if (infer__drop_oldest_kept(scheduler)) continue;
        if (scheduler->step.running == 1) {
            infer__end_for_want_of_cache(scheduler, request, &err);
            return;
        }
        infer_request *newest = request;
        INFER__EACH_RUNNING(other, scheduler) newest = other;
        infer__unseat(scheduler, newest);
        scheduler->lacks_cache = 1;
        scheduler->step.pauses++;
    }
}

static int infer__wants_output(const infer_request *request) {
    return request->rows == infer__unread_count(request);
}

/* A sampler that needs all the logits can fetch its own, which is cheaper unless most do. */
static uint32_t infer__batch_top_k(const infer_scheduler *scheduler) {
    uint32_t top_k = 0;
    int balance = 0;
    INFER__EACH_RUNNING(request, scheduler) {
        if (!infer__wants_output(request)) continue;
        top_k = INFER__MAX(top_k, request->stream.sampler.top_k);
        balance += request->stream.sampler.top_k ? 1 : -1;
    }
    return balance < 0 ? 0 : top_k;
}

static size_t infer__write_rows(infer_scheduler *scheduler) {
    infer_row *row = scheduler->rows;
    INFER__EACH_RUNNING(request, scheduler) {
        const int32_t *tokens = request->tokens.at + infer__stream_sequence(&request->stream)->length;
        for (uint32_t i = 0; i < request->rows; i++, row++) {
            row->sequence = request->stream.sequence;
            row->token = tokens[i];
            row->want = INFER_WANT_NOTHING;
        }
        if (infer__wants_output(request)) row[-1].want = INFER_WANT_TOKEN;
    }
    return (size_t)(row - scheduler->rows);
}

static void infer__add_token(infer_scheduler *scheduler, infer_request *request, uint32_t output) {
    infer__stream *stream = &request->stream;
    infer__writer *writer = &stream->writer;
    infer_update *update = infer__new_update(scheduler, request);
    const infer__reply_mark mark = infer__writer_mark(writer);
    stream->output = output;
    int ok = infer__stream_step(stream, &update->error) &&
             infer__add_tokens(&request->tokens, &request->heap, &stream->unread, 1, &update->error);
    if (ok && !writer->view.finish && infer__stream_is_full(stream))
        ok = infer__writer_finish(writer, INFER_FINISH_CONTEXT_FULL, &update->error);
    if (!ok) writer->view.finish = INFER_FINISH_CANCELLED;
    update->text = infer__writer_news(writer, mark);
}

static void infer__run_batch(infer_scheduler *scheduler) {
    const double start = infer__seconds();
    const size_t count = infer__write_rows(scheduler);
    if (!count) return;
    infer_error err;
    const int ok = infer__engine_eval(&scheduler->context->engine, scheduler->rows, count, NULL,
                                      infer__batch_top_k(scheduler), &err);
    uint32_t outputs = 0, generated = 0;
    INFER__EACH_RUNNING(request, scheduler) {
        if (!ok && request->rows) infer__fail_request(scheduler, request, &err);
        if (!request->rows || infer__unread_count(request)) continue;
        generated += request->stream.writer.view.tokens != 0;
        infer__add_token(scheduler, request, outputs++);
    }
    if (!ok) return;
    infer_stats *stats = &scheduler->context->stats;
    const double row_seconds = (infer__seconds() - start) / (double)count;
    stats->generated_tokens += generated;
    stats->generated_seconds += generated * row_seconds;
    stats->prompt_tokens += count - generated;
    stats->prompt_seconds += (double)(count - generated) * row_seconds;
}

/* ---- The public functions ---- */

INFER_API const infer_step *infer_scheduler_step(infer_scheduler *scheduler) {
    if (!scheduler) return NULL;
    scheduler->step.update_count = 0;
    infer__cache_hold(infer__scheduler_cache(scheduler));
    infer__start_requests(scheduler);
    infer__share_rows(scheduler);
    INFER__EACH_RUNNING(request, scheduler) {
        if (request->rows) infer__find_room(scheduler, request);
    }
    infer__run_batch(scheduler);
    infer__cache_let_go(infer__scheduler_cache(scheduler));
    for (size_t i = 0; i < scheduler->step.update_count; i++) {
        const infer_update *update = &scheduler->updates[i];
        if (update->reply->finish) infer__scheduler_remove(scheduler, update->request);
    }
    return &scheduler->step;
}

static uint64_t infer__default_cache_bytes(const infer_model_info *model) {
    const int has_own_memory =
        model->device.kind != INFER_DEVICE_CPU && model->device.memory_bytes > model->device_bytes;
    return has_own_memory ? (model->device.memory_bytes - model->device_bytes) / 2 : (uint64_t)4 << 30;
}

static int infer__scheduler_init(infer_scheduler *scheduler, infer_scheduler_options options, infer_error *err) {
    infer__heap *heap = &scheduler->heap;
    const infer__runner_options *limits = &scheduler->context->engine.limits;
    if (options.parallel > limits->max_outputs) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "%u requests cannot run at once in batches of %u outputs",
                           options.parallel, limits->max_outputs);
    }
    const uint32_t parallel = options.parallel ? options.parallel : limits->max_outputs;
    const uint32_t kept = options.kept ? (uint32_t)INFER__MAX(options.kept, 0) : parallel;
    if (parallel + kept >= INFER_MAX_SEQUENCES)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "at most %d requests run or are kept", INFER_MAX_SEQUENCES - 1);
    scheduler->seats = INFER__NEW(heap, infer__seat, 1 + parallel + kept, "seats", err);
    if (scheduler->seats) scheduler->rows = INFER__NEW(heap, infer_row, limits->max_rows, "batch", err);
    if (scheduler->rows) scheduler->updates = INFER__NEW(heap, infer_update, parallel, "updates", err);
    if (!scheduler->updates) return 0;
    scheduler->step.updates = scheduler->updates;
    scheduler->parallel = parallel;
    scheduler->most_kept = kept;
    const infer_model_info *model = &scheduler->context->model->info;
    const uint64_t fitted = infer__cache_bytes_for(infer__scheduler_cache(scheduler), model->layout.context_length);
    scheduler->cache_bytes = infer__scheduler_cache(scheduler)->max_bytes =
        options.cache_bytes ? options.cache_bytes : INFER__MAX(infer__default_cache_bytes(model), fitted);
    for (uint32_t id = 1; id <= infer__seat_count(scheduler); id++) infer_sequence_truncate(scheduler->context, id, 0);
    return 1;
}

INFER_API infer_scheduler *infer_scheduler_new(infer_context *context, const infer_scheduler_options *given,
                                               infer_error *err) {
    infer_scheduler_options options;
    INFER__ZERO(options);
    if (given) options = *given;
    if (!infer__is_given(context, "context", err) ||
        (context->model->plan.pooling && !infer__fail_other_work(&context->model->plan, "generate", err)))
        return NULL;
    if (context->options.nonblocking) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "a nonblocking context cannot have a scheduler");
        return NULL;
    }
    infer_scheduler *scheduler =
        (infer_scheduler *)infer__handle_new(&context->heap.host, sizeof(infer_scheduler), "scheduler", err);
    if (!scheduler) return NULL;
    scheduler->context = context;
    if (infer__scheduler_init(scheduler, options, err)) return scheduler;
    infer_scheduler_free(scheduler);
    return NULL;
}

INFER_API void infer_scheduler_free(infer_scheduler *scheduler) {
    if (!scheduler) return;
    while (scheduler->first) infer__scheduler_remove(scheduler, scheduler->first);
    while (infer__drop_oldest_kept(scheduler)) continue;
    infer__scheduler_cache(scheduler)->max_bytes = 0;
    infer__release(&scheduler->heap, scheduler->seats);
    infer__release(&scheduler->heap, scheduler->rows);
    infer__release(&scheduler->heap, scheduler->updates);
    infer__handle_free(scheduler);
}

INFER_API infer_request *infer_request_new(const infer_scheduler *scheduler, const infer_request_options *options,
                                           infer_error *err) {
    if (!infer__is_given(scheduler, "scheduler", err) || !infer__is_given(options, "request", err)) return NULL;
    infer_request *request =
        (infer_request *)infer__handle_new(&scheduler->heap.host, sizeof(infer_request), "request", err);
    if (!request || infer__request_init(request, scheduler->context, options, err)) return request;
    infer__request_release(request);
    return NULL;
}

INFER_API void infer_request_free(infer_request *request) {
    if (!request) return;
    if (request->scheduler) infer__scheduler_remove(request->scheduler, request);
    infer__request_release(request);
}

INFER_API int infer_scheduler_add(infer_scheduler *scheduler, infer_request *request, infer_error *err) {
    if (!infer__is_given(scheduler, "scheduler", err) || !infer__is_given(request, "request", err)) return 0;
    infer__writer *writer = &request->stream.writer;
    if (request->context != scheduler->context || request->scheduler || writer->view.finish)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a request is added once, to the scheduler that it was made for");
    const uint64_t bytes = infer__cache_bytes_for(infer__scheduler_cache(scheduler), (uint32_t)request->tokens.count);
    if (bytes > scheduler->cache_bytes) {
        return infer__fail(
            err, INFER_ERROR_CONTEXT_FULL, "the prompt's %u tokens need %.1f MiB of cache, and there is %.1f",
            writer->view.prompt_tokens, (double)bytes / (1 << 20), (double)scheduler->cache_bytes / (1 << 20));
    }
    if ((writer->matcher || writer->call_matcher) && !infer__context_make_trie(scheduler->context, err)) return 0;
    infer__matcher_use_trie(writer->matcher, scheduler->context->trie);
    infer__matcher_use_trie(writer->call_matcher, scheduler->context->trie);
    infer_request **link = &scheduler->first;
    while (*link) link = &(*link)->next;
    *link = request;
    request->scheduler = scheduler;
    scheduler->step.waiting++;
    return 1;
}

#undef INFER__EACH_RUNNING
