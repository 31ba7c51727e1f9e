/* The sampling stages that move single tokens' logits: biases, repetition penalties and DRY. Each notes its tokens in
 * the room's `by_token`, passes over the list once, and clears its notes. They may leave -Inf in the list. */

static void infer__apply_biases(infer__shortlist *list, const infer_sampling *options, float *by_token) {
    for (size_t i = 0; i < options->bias_count; i++) by_token[options->biases[i].token] += options->biases[i].bias;
    for (uint32_t i = 0; i < list->count; i++) list->at[i].logit += by_token[list->at[i].token];
    for (size_t i = 0; i < options->bias_count; i++) by_token[options->biases[i].token] = 0;
}

static int infer__ends_generation(const infer_tokenizer *tokenizer, int32_t token) {
    return token < tokenizer->vocabulary.size && tokenizer->vocabulary.tokens[token].ends_generation;
}

static void infer__ban_endings(infer__shortlist *list, const infer_tokenizer *tokenizer) {
    for (uint32_t i = 0; i < list->count; i++) {
        if (infer__ends_generation(tokenizer, list->at[i].token)) list->at[i].logit = -INFINITY;
    }
}

static void infer__apply_penalties(infer__shortlist *list, const infer_sampling *options,
                                   const infer__decision *choice) {
    float *counts = choice->room->by_token;
    const size_t first = choice->history_count - INFER__MIN(choice->history_count, (size_t)options->penalty_last_n);
    for (size_t i = first; i < choice->history_count; i++) counts[choice->history[i]]++;
    for (infer__candidate *candidate = list->at; candidate < list->at + list->count; candidate++) {
        const float count = counts[candidate->token], logit = candidate->logit;
        if (count == 0) continue;
        candidate->logit = logit <= 0 ? logit * options->repeat_penalty : logit / options->repeat_penalty;
        candidate->logit -= count * options->frequency_penalty + options->presence_penalty;
    }
    for (size_t i = first; i < choice->history_count; i++) counts[choice->history[i]] = 0;
}

/* ---- DRY ---- */

/* How many of the tokens before `end` equal the last of all `count`, up to `most`. */
static size_t infer__repeat_length(const int32_t *tokens, size_t count, size_t end, size_t most) {
    size_t length = 0;
    while (length < most && length < end && tokens[end - 1 - length] == tokens[count - 1 - length]) length++;
    return length;
}

/* If one of the breakers begins in the first token and ends within the `count`, the most tokens that one spans. */
static size_t infer__breaker_span(const infer_tokenizer *tokenizer, const char *const *breakers, const int32_t *tokens,
                                  size_t count) {
    const infer_string first = infer_tokenizer_token(tokenizer, tokens[0]).bytes;
    size_t longest = 0;
    for (; *breakers; breakers++) {
        for (size_t start = 0; start < first.length; start++) {
            const char *wanted = *breakers;
            infer_string piece = first;
            size_t span = 1;
            for (size_t at = start; *wanted && at < piece.length && piece.data[at] == *wanted;) {
                wanted++;
                if (++at < piece.length || !*wanted || span == count) continue;
                piece = infer_tokenizer_token(tokenizer, tokens[span++]).bytes;
                at = 0;
            }
            if (!*wanted) longest = INFER__MAX(longest, span);
        }
    }
    return longest;
}

/* A token that would extend a repeat of n tokens loses multiplier * base^(n - allowed length). */
static void infer__apply_dry(infer__shortlist *list, const infer_sampling *options, const infer__decision *choice,
                             const infer_tokenizer *tokenizer) {
    const size_t count = INFER__MIN(choice->history_count, (size_t)options->dry_last_n);
    const int32_t *tokens = choice->history + (choice->history_count - count);
    const double greatest_power =
        options->dry_base > 1 ? floor(log((double)FLT_MAX) / log((double)options->dry_base)) : 0;
    size_t most = (size_t)fmin(greatest_power + options->dry_allowed_length, (double)count);
    for (size_t back = 1; back <= most; back++) {
        const size_t span = infer__breaker_span(tokenizer, options->dry_breakers, tokens + count - back, back);
        if (span) most = back - span;
    }
    if (most < options->dry_allowed_length) return;

    float *lengths = choice->room->by_token;
    for (size_t next = 1; next < count; next++) {
        if (tokens[next - 1] != tokens[count - 1] || lengths[tokens[next]] == (float)most) continue;
        lengths[tokens[next]] = fmaxf(lengths[tokens[next]], (float)infer__repeat_length(tokens, count, next, most));
    }
    for (infer__candidate *candidate = list->at; candidate < list->at + list->count; candidate++) {
        const float excess = lengths[candidate->token] - (float)options->dry_allowed_length;
        if (excess < 0 || infer__breaker_span(tokenizer, options->dry_breakers, &candidate->token, 1)) continue;
        candidate->logit -= options->dry_multiplier * powf(options->dry_base, excess);
    }
    for (size_t next = 1; next < count; next++) {
        if (tokens[next - 1] == tokens[count - 1]) lengths[tokens[next]] = 0;
    }
}
