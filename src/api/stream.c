/* All that one sequence needs to generate: its settings, its reply, its guesses, and where the model stands. Any number
 * of streams can share an engine.
 *
 * The model reads a token only when the one after it is asked for, so each is shown as early as it can be and none is
 * computed in vain. A token is chosen just as late, from an output that still lies with the runner. If other work has
 * replaced that output, the last token is read again. */

typedef struct infer__stream {
    infer__engine *engine;
    infer_stats *stats;
    uint32_t sequence;
    infer__sampler sampler;
    infer__drafter drafter;
    infer__writer writer;
    infer_token_chance alternatives[INFER_MAX_ALTERNATIVES];
    int defers;     /* tokens are appended at once, and computed by infer__stream_work */
    int has_reply;  /* the writer's reply follows from the sequence as it is */
    int32_t unread; /* the token after the sequence's last, or INFER__NO_TOKEN */
    /* The output that follows the sequence's last token, if the engine has made no call since this one; or 0. */
    uint64_t call_number;
    uint32_t output;
    double batch_start; /* of the one that is under way */
} infer__stream;

static void infer__count_work(infer_stats *stats, int is_generating, size_t tokens, double start) {
    *(is_generating ? &stats->generated_tokens : &stats->prompt_tokens) += tokens;
    *(is_generating ? &stats->generated_seconds : &stats->prompt_seconds) += infer__seconds() - start;
}

static infer__sequence *infer__stream_sequence(const infer__stream *stream) {
    return &stream->engine->cache.sequences[stream->sequence];
}

static int infer__stream_init(infer__stream *stream, infer__heap *heap, const infer_tokenizer *tokenizer,
                              infer_error *err) {
    stream->unread = INFER__NO_TOKEN;
    return infer__writer_init(&stream->writer, heap, tokenizer, &stream->sampler.options, err);
}

/* Until this, a stream can take its settings but no token. */
static int infer__stream_attach(infer__stream *stream, infer__engine *engine, uint32_t sequence, infer_stats *stats,
                                infer_error *err) {
    stream->engine = engine;
    stream->stats = stats;
    stream->sequence = stream->drafter.sequence = sequence;
    return infer__cache_open(&engine->cache, sequence, err) != NULL;
}

static void infer__stream_release(infer__stream *stream) {
    if (!stream->writer.heap) return;
    infer__writer_release(&stream->writer);
    infer__arena_free(&stream->sampler.arena, stream->writer.heap);
}

static void infer__stream_cancel(infer__stream *stream) {
    if (stream->has_reply && !stream->writer.view.finish) stream->writer.view.finish = INFER_FINISH_CANCELLED;
}

/* For when the sequence has changed under the stream. */
static void infer__stream_detach(infer__stream *stream) {
    infer__stream_cancel(stream);
    stream->has_reply = 0;
    stream->unread = INFER__NO_TOKEN;
    stream->call_number = 0;
}

/* A failure changes nothing. With a constraint, the writer's matcher is yet to be given a trie. */
static int infer__stream_set_sampling(infer__stream *stream, const infer_sampling *options, uint32_t vocabulary,
                                      infer_error *err) {
    infer__heap *heap = stream->writer.heap;
    infer__writer *writer = &stream->writer;
    infer__sampler sampler;
    infer__matcher *matcher = NULL;
    int ok = infer__sampler_init(&sampler, heap, options, writer->tokenizer, vocabulary, err);
    if (ok && sampler.options.constraint) {
        matcher = infer__matcher_open(sampler.options.constraint, writer->tokenizer, &heap->host, err);
        ok = matcher != NULL;
    }
    infer__arena_free(ok ? &stream->sampler.arena : &sampler.arena, heap);
    if (!ok) return 0;
    if (!sampler.options.seed && stream->sampler.tokenizer) sampler.random = stream->sampler.random;
    if (sampler.options.seed && stream->engine) infer__stream_sequence(stream)->mirostat_drift = 0;
    const int changes_calls = writer->call_matcher && !matcher != !writer->matcher; /* whose grammar depends on it */
    if (changes_calls || (writer->tokens.count && (matcher || writer->matcher))) infer__stream_cancel(stream);
    stream->sampler = sampler;
    infer__matcher_free(writer->matcher);
    writer->matcher = matcher;
    return 1;
}

/* Begins a reply of plain text after a prompt, which is not empty. */
static void infer__stream_start_after(infer__stream *stream, const int32_t *prompt, uint32_t count) {
    infer__writer_start(&stream->writer, prompt[count - 1] == stream->writer.tokenizer->bos);
    stream->writer.view.prompt_tokens = count;
    stream->has_reply = stream->drafter.has_new_prompt = 1;
}

/* The same after the sequence. The cache had `reused` of its tokens. */
static void infer__stream_start(infer__stream *stream, uint32_t reused) {
    const infer__sequence *sequence = infer__stream_sequence(stream);
    infer__stream_start_after(stream, sequence->tokens, sequence->length);
    stream->writer.view.reused_tokens = reused;
}

/* ---- Reading ---- */

static void infer__stream_note_output(infer__stream *stream) {
    stream->unread = INFER__NO_TOKEN;
    stream->call_number = stream->engine->call_number;
    stream->output = 0;
}

static int infer__stream_has_output(const infer__stream *stream) {
    const infer__engine *engine = stream->engine;
    return stream->call_number && stream->call_number == engine->call_number && !engine->cache.lost_outputs;
}

static int infer__stream_append(infer__stream *stream, const int32_t *tokens, size_t count, infer_error *err) {
    if (!infer__engine_append(stream->engine, stream->sequence, tokens, count, err)) return 0;
    stream->unread = INFER__NO_TOKEN;
    stream->call_number = 0;
    return 1;
}

/* Appends tokens, which take the place of any that is unread. A failure leaves the sequence as it was. */
static int infer__stream_read(infer__stream *stream, const int32_t *tokens, size_t count, infer_error *err) {
    if (stream->defers) return infer__stream_append(stream, tokens, count, err);
    const double start = infer__seconds();
    if (!infer__engine_read(stream->engine, stream->sequence, tokens, count, 1, stream->sampler.top_k, err)) return 0;
    infer__stream_note_output(stream);
    infer__drafter_forget(&stream->drafter);
    infer__count_work(stream->stats, 0, count, start);
    return 1;
}

/* Reads the unread token, and a draft after it. The draft's cells lie past the sequence's end until it is accepted. */
static int infer__stream_read_ahead(infer__stream *stream, infer_error *err) {
    const double start = infer__seconds();
    infer__engine *engine = stream->engine;
    infer__sequence *sequence = infer__stream_sequence(stream);
    infer__drafter *drafter = &stream->drafter;
    const uint32_t length = sequence->length + 1, limit = stream->sampler.options.max_tokens;
    uint32_t room = INFER__MIN(engine->limits.max_outputs - 1, engine->cache.max_length - length);
    if (limit > stream->writer.view.tokens) room = INFER__MIN(room, limit - stream->writer.view.tokens - 1);
    sequence->tokens[length - 1] = stream->unread;
    if (!infer__drafter_guess(drafter, sequence->tokens, length, room, err)) return 0;

    int32_t tokens[INFER_MAX_DRAFT + 1] = {stream->unread};
    const uint32_t count = 1 + drafter->draft_count;
    memcpy(tokens + 1, drafter->guesses, drafter->draft_count * sizeof *tokens);
    if (!infer__engine_read(engine, stream->sequence, tokens, count, count, stream->sampler.top_k, err)) return 0;
    sequence->length = length;
    infer__stream_note_output(stream);
    stream->stats->drafted_tokens += drafter->draft_count;
    infer__count_work(stream->stats, 1, 1, start);
    return 1;
}

static int infer__stream_is_full(const infer__stream *stream) {
    return stream->unread != INFER__NO_TOKEN &&
           infer__stream_sequence(stream)->length == stream->engine->cache.max_length;
}

/* Gets the output from which the next token is chosen. The stream must not be full. */
static int infer__stream_prepare(infer__stream *stream, infer_error *err) {
    if (stream->unread != INFER__NO_TOKEN) return infer__stream_read_ahead(stream, err);
    if (infer__stream_has_output(stream)) return 1;
    infer__sequence *sequence = infer__stream_sequence(stream);
    stream->unread = sequence->tokens[--sequence->length];
    const int32_t last = stream->unread;
    return infer__stream_read(stream, &last, 1, err);
}

/* The same without waiting, and only until `deadline`, so there may be no output yet. */
static int infer__stream_work(infer__stream *stream, double deadline, infer_error *err) {
    const infer__engine *engine = stream->engine;
    const int32_t unread = stream->unread;
    if (unread != INFER__NO_TOKEN && !infer__stream_append(stream, &unread, 1, err)) return 0;
    for (double now = infer__seconds(); !infer__stream_has_output(stream); now = infer__seconds()) {
        if (!engine->pace.is_paused) stream->batch_start = now;
        if (!infer__engine_step(stream->engine, stream->sequence, stream->sampler.top_k, deadline, err)) return 0;
        if (engine->pace.is_paused) break;
        infer__count_work(stream->stats, stream->writer.view.tokens && engine->batch.row_count == 1,
                          engine->batch.row_count, stream->batch_start);
        if (engine->batch.output_count) infer__stream_note_output(stream);
    }
    return 1;
}

/* ---- Choosing ---- */

/* As llama.cpp does, draws freely first. Only if the constraint refuses that token is a mask made and all the logits
 * fetched. Returns -1 on failure. */
static int32_t infer__stream_choose(infer__stream *stream, infer__decision *choice, infer_error *err) {
    const float drift = *choice->mirostat_drift;
    const int32_t token = infer__sampler_choose(&stream->sampler, choice, err);
    if (token < 0 || infer__writer_allows(&stream->writer, token)) return token;
    *choice->mirostat_drift = drift;
    if (!infer__writer_restrict(&stream->writer, choice, err)) return -1;
    return infer__sampler_choose(&stream->sampler, choice, err);
}

/* Adds one token to the reply, after infer__stream_prepare. */
static int infer__stream_step(infer__stream *stream, infer_error *err) {
    infer__sequence *sequence = infer__stream_sequence(stream);
    infer__decision choice = infer__engine_decision(stream->engine, stream->sequence, sequence->length, stream->output);
    const int32_t token = infer__stream_choose(stream, &choice, err);
    if (token < 0) return 0;

    infer_reply *reply = &stream->writer.view;
    const uint32_t alternatives = stream->sampler.options.alternatives;
    reply->last.token = token;
    reply->last.log_probability = 0;
    reply->alternatives = stream->alternatives;
    reply->alternative_count =
        alternatives ? infer__report_chances(&choice, &reply->last, stream->alternatives, alternatives) : 0;

    if (infer__drafter_score(&stream->drafter, token)) {
        sequence->length++;
        stream->output++;
        stream->stats->generated_tokens++;
        stream->stats->accepted_tokens++;
    } else {
        stream->unread = token;
        stream->call_number = 0;
    }
    if (infer__writer_push(&stream->writer, token, err)) return 1;
    infer__stream_cancel(stream);
    return 0;
}

/* Forgets `count` tokens from position `first`, and moves the rest down. */
static int infer__stream_forget(infer__stream *stream, uint32_t first, uint32_t count, infer_error *err) {
    infer__sequence *sequence = infer__stream_sequence(stream);
    const uint32_t length = sequence->length;
    stream->call_number = 0;
    if (!infer__sequence_move(stream->engine, sequence, first, first + count, length - first - count, err)) {
        if (sequence->length != length) infer__stream_detach(stream);
        return 0;
    }
    infer__sequence_truncate(&stream->engine->cache, sequence, length - count);
    return 1;
}
