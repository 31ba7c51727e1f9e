/* Running many whole texts through a model that pools, for one vector each. Nothing stays in the cache. */

typedef struct infer__pooled_text {
    size_t start; /* in the list of all the texts' tokens */
    uint32_t length, second_text_at;
} infer__pooled_text;

typedef struct infer__pooler {
    infer__engine *engine;
    const infer__pooled_text *texts;
    const int32_t *tokens;
    float *results;
    size_t width;        /* of each result: that many of the model's columns */
    size_t first;        /* the batch's first text; the others follow in order */
    uint32_t most_texts; /* in a batch */
    uint32_t carried;    /* the sequence of a text that the last batch left unfinished, or INFER_MAX_SEQUENCES */
} infer__pooler;

/* Each text takes a page, however short it is. */
static uint32_t infer__most_pooled_texts(const infer__engine *engine) {
    const uint64_t pages = engine->cache.ample_bytes / INFER__MAX(infer__cache_bytes_for(&engine->cache, 1), 1u);
    return (uint32_t)INFER__MIN(INFER__MAX(pages, 1u), (uint64_t)engine->limits.max_rows);
}

/* Whether the positions from `first` to `end` of a text have an output. */
static int infer__piece_is_pooled(infer__pooling pooling, uint32_t first, uint32_t end, uint32_t length) {
    return pooling == INFER__POOLING_MEAN || (pooling == INFER__POOLING_FIRST ? first == 0 : end == length);
}

static int infer__pooler_open_text(const infer__pooler *pooler, size_t index, infer__sequence *sequence,
                                   infer_error *err) {
    const infer__pooled_text *text = &pooler->texts[index];
    if (!infer__sequence_make_room(&pooler->engine->cache, sequence, text->length, err)) return 0;
    memcpy(sequence->tokens, pooler->tokens + text->start, text->length * sizeof *sequence->tokens);
    sequence->second_text_at = text->second_text_at;
    return 1;
}

/* Fills a batch. Only its last text may be left unfinished, and only if the model is causal. */
static int infer__pooler_fill(infer__pooler *pooler, size_t count, infer_error *err) {
    infer__engine *engine = pooler->engine;
    const infer__plan *plan = engine->plan;
    uint32_t next_id = 0;
    for (size_t i = pooler->first; i < count && engine->member_count < pooler->most_texts; i++) {
        const uint32_t length = pooler->texts[i].length, room = engine->limits.max_rows - engine->row_count;
        if (!room || (plan->is_bidirectional && length > room)) break;
        const int is_carried = i == pooler->first && pooler->carried != INFER_MAX_SEQUENCES;
        if (!is_carried && next_id == pooler->carried) next_id++;
        infer__sequence *sequence = infer__cache_open(&engine->cache, is_carried ? pooler->carried : next_id++, NULL);
        infer_error failure;
        if (!is_carried && !infer__pooler_open_text(pooler, i, sequence, &failure)) {
            infer__sequence_truncate(&engine->cache, sequence, 0);
            return engine->member_count || infer__fail(err, failure.code, "%s", failure.message);
        }
        const uint32_t first = sequence->computed;
        const uint32_t end = infer__batch_add(engine, sequence, INFER__MIN(length - first, room));
        if (infer__piece_is_pooled(plan->pooling, first, end, length))
            infer__batch_want(engine, sequence, plan->pooling == INFER__POOLING_FIRST ? 0 : end - 1);
    }
    return 1;
}

/* Adds the batch's outputs to the results: a mean over part of a text counts for that part. */
static void infer__pooler_collect(infer__pooler *pooler, uint32_t member_count) {
    infer__engine *engine = pooler->engine;
    const infer__pooling pooling = engine->plan->pooling;
    const infer__output *output = engine->outputs;
    pooler->carried = INFER_MAX_SEQUENCES;
    for (const infer__member *member = engine->members; member < engine->members + member_count; member++) {
        const uint32_t length = pooler->texts[pooler->first].length, end = member->sequence->computed;
        const uint32_t first = end - member->row_count;
        float *result = pooler->results + pooler->first * pooler->width;
        if (!first) memset(result, 0, pooler->width * sizeof *result);
        if (infer__piece_is_pooled(pooling, first, end, length)) {
            const float weight = pooling == INFER__POOLING_MEAN ? (float)member->row_count / (float)length : 1;
            const float *values = output++->logits;
            for (size_t i = 0; i < pooler->width; i++) result[i] += weight * values[i];
        }
        if (end < length) {
            member->sequence->length = end;
            pooler->carried = (uint32_t)(member->sequence - engine->cache.sequences);
        } else {
            infer__sequence_truncate(&engine->cache, member->sequence, 0);
            pooler->first++;
        }
    }
}

/* No text is empty or longer than the cache's greatest length, or than a batch if the model is bidirectional. */
static int infer__engine_pool(infer__engine *engine, const infer__pooled_text *texts, size_t count,
                              const int32_t *tokens, float *results, size_t width, infer_error *err) {
    const uint32_t most_texts = (uint32_t)INFER__MIN(count, infer__most_pooled_texts(engine));
    infer__pooler pooler = {engine, texts, tokens, results, width, 0, most_texts, INFER_MAX_SEQUENCES};
    infer__cache *cache = &engine->cache;
    if (count && !infer__cache_open(cache, most_texts - 1, err)) return 0; /* so that no sequence moves in a batch */
    int ok = 1;
    infer__cache_hold(cache);
    while (ok && pooler.first < count) {
        ok = infer__pooler_fill(&pooler, count, err);
        const uint32_t member_count = engine->member_count;
        ok = ok && infer__batch_run(engine, 0, err);
        if (ok) infer__pooler_collect(&pooler, member_count);
    }
    for (uint32_t id = 0; !ok && id < most_texts; id++)
        infer__sequence_truncate(cache, infer__cache_open(cache, id, NULL), 0);
    infer__cache_let_go(cache);
    return ok;
}
