/* Guesses for speculative decoding, from the context's own repeats and from a small model. A guess only lets the model
 * read a token early. Every token is still drawn from the model's own output, so no guess can change a reply.
 *
 * Each guess has a kind, each kind a running rate of success, and a draft goes on while the chance that all of it is
 * right exceeds the cost of one more row. Costs are in units of one token's time. They are fixed and not timed, so that
 * a seed always meets the same batches. */

enum {
    INFER__REPEAT_KINDS = 6,     /* by the length of the repeat: 1, 2, 3 to 4, 5 to 8, 9 to 16, more */
    INFER__CONFIDENCE_KINDS = 4, /* by the small model's probability */
    INFER__LONGEST_REPEAT = 17,
    INFER__DRAFT_TOP_K = 8
};

/* Guessing may lose this much for each token generated, beyond what it has lately won. */
#define INFER__DRAFT_ALLOWANCE 0.02f
#define INFER__MOST_DRAFT_CREDIT 8.0f

typedef struct infer__drafter {
    int uses_repeats;
    infer__engine *engine; /* the small model's, or NULL */
    uint32_t sequence, most, vocabulary;
    uint32_t short_length; /* the large model's */
    float row_cost, model_cost, model_row_cost;
    float rates[INFER__REPEAT_KINDS + INFER__CONFIDENCE_KINDS];
    float credit;
    int has_new_prompt; /* which the small model reads whatever it costs */
    /* Guesses past those in the draft cost nothing, and are scored all the same. */
    int32_t guesses[INFER_MAX_DRAFT + 1];
    uint8_t kinds[INFER_MAX_DRAFT + 1];
    uint32_t guess_count, draft_count, scored;
} infer__drafter;

/* What one more row adds to a small batch. A GPU is bound by reading the weights. */
static float infer__row_cost(const infer_model_info *model) {
    return model->device.kind == INFER_DEVICE_CPU || model->device.kind == INFER_DEVICE_SOFTWARE ? 0.3f : 0.05f;
}

/* `small` describes the model of `drafter->engine`, and is NULL without one. */
static void infer__drafter_init(infer__drafter *drafter, const infer_model_info *model, const infer_model_info *small) {
    static const float first_rates[] = {0.1f, 0.25f, 0.4f, 0.6f, 0.8f, 0.9f, 0.3f, 0.5f, 0.75f, 0.9f};
    memcpy(drafter->rates, first_rates, sizeof first_rates);
    drafter->vocabulary = model->vocabulary_size;
    drafter->row_cost = infer__row_cost(model);
    drafter->credit = small ? 3 : 1;
    if (!small) return;
    const float by_bytes = (float)small->weight_bytes / (float)model->weight_bytes;
    const float by_dispatches = 0.25f * (float)small->layers / (float)model->layers;
    drafter->model_cost = model->device.kind == INFER_DEVICE_CPU ? by_bytes : fmaxf(by_bytes, by_dispatches);
    drafter->model_row_cost = by_bytes * infer__row_cost(small);
}

/* Runs each size of draft once, so that no kernel is compiled in the middle of a reply. */
static int infer__rehearse(infer__engine *engine, uint32_t id, uint32_t most_rows, uint32_t top_k, infer_error *err) {
    const int32_t tokens[INFER_MAX_DRAFT + 1] = {0};
    if (infer__cache_has(&engine->cache, INFER__PAGE_STATE)) most_rows += INFER__DRAFT_GAP;
    most_rows = INFER__MIN(INFER__MIN(most_rows, (uint32_t)INFER__COUNT(tokens)), engine->cache.max_length);
    for (uint32_t rows = 1; rows <= most_rows; rows++) {
        if (!infer__engine_read(engine, id, tokens, rows, rows <= engine->limits.max_outputs ? rows : 1, top_k, err))
            return 0;
        infer__sequence_truncate(&engine->cache, &engine->cache.sequences[id], 0);
    }
    return 1;
}

/* Fits the drafter to the engine that checks its guesses, whose sequence must be empty. Comes after both engines are
 * made. */
INFER__MAYBE_UNUSED static int infer__drafter_attach(infer__drafter *drafter, infer__engine *engine,
                                                     const infer_model_info *model, uint32_t top_k, infer_error *err) {
    const int is_recurrent = infer__cache_has(&engine->cache, INFER__PAGE_STATE);
    drafter->short_length = engine->plan->short_length;
    if (is_recurrent) drafter->row_cost *= 2; /* after a wrong guess, the right ones are computed again */
    if (model->device.kind == INFER_DEVICE_CPU || model->device.kind == INFER_DEVICE_SOFTWARE) return 1;
    if (!drafter->uses_repeats && !drafter->engine) return 1;
    const uint32_t rows = INFER__MIN(drafter->most + 1, engine->limits.max_outputs);
    return infer__rehearse(engine, drafter->sequence, rows, top_k, err) &&
           (!drafter->engine || infer__rehearse(drafter->engine, drafter->sequence, rows, INFER__DRAFT_TOP_K, err));
}

/* Notes a guess, and drafts it if the chance that it and those before it are right repays its row. */
static int infer__drafter_add(infer__drafter *drafter, int32_t token, uint32_t kind, float *chance, uint32_t room) {
    drafter->guesses[drafter->guess_count] = token;
    drafter->kinds[drafter->guess_count++] = (uint8_t)kind;
    *chance *= drafter->rates[kind];
    if (*chance <= drafter->row_cost || drafter->draft_count == room) return 0;
    drafter->draft_count++;
    return 1;
}

/* Guesses what followed the latest of the longest earlier occurrences of the history's end. */
static void infer__guess_from_repeats(infer__drafter *drafter, const int32_t *history, size_t count, uint32_t room) {
    size_t length = 0, next = 0;
    for (size_t end = count - 1; end > 0 && length < INFER__LONGEST_REPEAT; end--) {
        if (history[end - 1] != history[count - 1]) continue;
        const size_t found = infer__repeat_length(history, count, end, INFER__LONGEST_REPEAT);
        if (found <= length) continue;
        length = found;
        next = end;
    }
    for (float chance = 1; length; length++, next++) {
        uint32_t kind = 0;
        while (kind + 1 < INFER__REPEAT_KINDS && length > (size_t)1 << kind) kind++;
        if (!infer__drafter_add(drafter, next < count ? history[next] : drafter->guesses[next - count], kind, &chance,
                                room))
            return;
    }
}

static int infer__guess_from_model(infer__drafter *drafter, const int32_t *history, size_t count, uint32_t room,
                                   infer_error *err) {
    infer__engine *engine = drafter->engine;
    infer__sequence *sequence = infer__cache_open(&engine->cache, drafter->sequence, err);
    if (!sequence) return 0;
    const size_t known = infer__shared_start(sequence->tokens, sequence->length, history, count - 1);
    const float catching_up = drafter->has_new_prompt ? 0 : (float)(count - 1 - known) * drafter->model_row_cost;
    const float step_cost = drafter->model_cost + drafter->row_cost;
    if (drafter->credit < catching_up || step_cost >= 1) return 1;
    for (size_t i = known; i < count; i++) {
        if ((uint32_t)history[i] >= engine->room.vocabulary) return 1;
    }
    infer__sequence_truncate(&engine->cache, sequence, (uint32_t)known);
    drafter->credit -= catching_up;
    drafter->has_new_prompt = 0;
    drafter->guess_count = drafter->draft_count = 0;

    const int32_t *unread = history + known;
    size_t unread_count = count - known;
    for (float chance = 1; chance > step_cost && drafter->draft_count < room; unread_count = 1) {
        if (!infer__engine_read(engine, drafter->sequence, unread, unread_count, 1, INFER__DRAFT_TOP_K, err)) return 0;
        if (sequence->length == count) infer__keep_checkpoint(sequence, sequence->length, INFER__KEPT_FORK);
        drafter->credit -= drafter->model_cost;
        infer__shortlist best = infer__gather_best(engine->room.candidates, INFER__DRAFT_TOP_K, engine->outputs,
                                                   engine->room.vocabulary, NULL);
        infer__sort_shortlist(&best);
        if (!best.count || (uint32_t)best.at[0].token >= drafter->vocabulary) break;
        const double confidence = 1 / infer__share_out(&best).total;
        const uint32_t kind = INFER__REPEAT_KINDS + (confidence > 0.5) + (confidence > 0.75) + (confidence > 0.95);
        unread = &drafter->guesses[drafter->guess_count];
        if (!infer__drafter_add(drafter, best.at[0].token, kind, &chance, room)) break;
    }
    return 1;
}

/* Leaves up to `room` tokens to follow the history, which is not empty, as the first `draft_count` guesses. */
static int infer__drafter_guess(infer__drafter *drafter, const int32_t *history, size_t count, uint32_t room,
                                infer_error *err) {
    drafter->guess_count = drafter->draft_count = drafter->scored = 0;
    room = drafter->credit > 0 ? INFER__MIN(room, drafter->most) : 0;
    /* A guess must not make the tokens before it part of a long sequence. */
    if (count <= drafter->short_length) room = INFER__MIN(room, drafter->short_length - (uint32_t)count);
    if (drafter->uses_repeats) infer__guess_from_repeats(drafter, history, count, room);
    if (drafter->engine && room && drafter->draft_count < 2 &&
        !infer__guess_from_model(drafter, history, count, room, err))
        return 0;
    drafter->credit -= (float)drafter->draft_count * drafter->row_cost;
    return 1;
}

static void infer__drafter_forget(infer__drafter *drafter) {
    drafter->guess_count = drafter->draft_count = drafter->scored = 0;
}

/* Learns from the token that was really chosen. Returns whether it is the draft's next. */
static int infer__drafter_score(infer__drafter *drafter, int32_t token) {
    const uint32_t at = drafter->scored;
    const int is_right = at < drafter->guess_count && drafter->guesses[at] == token;
    const int is_accepted = is_right && at < drafter->draft_count;
    if (at < drafter->guess_count)
        drafter->rates[drafter->kinds[at]] += ((float)is_right - drafter->rates[drafter->kinds[at]]) / 16;
    drafter->credit = fminf(drafter->credit + INFER__DRAFT_ALLOWANCE + (float)is_accepted, INFER__MOST_DRAFT_CREDIT);
    drafter->scored++;
    if (!is_accepted) infer__drafter_forget(drafter);
    return is_accepted;
}
