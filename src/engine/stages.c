/* The sampling stages that look at the whole distribution. Each takes a list that is not empty, and leaves one. */

static void infer__apply_min_p(infer__shortlist *list, float min_p) {
    const float least = infer__best_logit(list) + logf(min_p);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        list->at[kept] = list->at[i];
        kept += list->at[i].logit >= least;
    }
    list->count = kept;
}

/* Keeps the tokens whose surprise is nearest the entropy (Meister et al., 2022). */
static void infer__apply_typical(infer__shortlist *list, float mass, float *logits) {
    const infer__shortlist all = *list;
    const infer__shares shares = infer__share_out(list);
    const double entropy = infer__entropy(list, shares);
    for (infer__candidate *candidate = all.at; candidate < all.at + all.count; candidate++) {
        logits[candidate->token] = candidate->logit;
        candidate->logit = -(float)fmin(fabs(infer__surprise(shares, candidate->logit) - entropy), FLT_MAX);
    }
    infer__keep_mass(list, shares, mass, logits);
    for (infer__candidate *candidate = all.at; candidate < all.at + all.count; candidate++) {
        candidate->logit = logits[candidate->token];
        logits[candidate->token] = 0;
    }
    list->is_sorted = 0;
}

static double infer__curvature(const infer__candidate *three, infer__shares shares) {
    return fabs(infer__share(shares, three[0].logit) - 2 * infer__share(shares, three[1].logit) +
                infer__share(shares, three[2].logit));
}

/* Cuts where the sorted probabilities have done the fraction `z` of their bending. */
static void infer__apply_tail_free(infer__shortlist *list, float z) {
    if (list->count <= 2) return;
    infer__sort_shortlist(list);
    const infer__shares shares = infer__share_out(list);
    const uint32_t bends = list->count - 2;
    double total = 0, done = 0;
    for (uint32_t i = 0; i < bends; i++) total += infer__curvature(list->at + i, shares);
    for (uint32_t i = 0; i < bends; i++) {
        done += total > 1e-6 ? infer__curvature(list->at + i, shares) / total : 1.0 / bends;
        if (done <= z || i == 0) continue;
        list->count = i;
        return;
    }
}

/* Of the tokens that reach the threshold, keeps only the least likely. */
static void infer__apply_xtc(infer__shortlist *list, float threshold) {
    const infer__shares shares = infer__share_out(list);
    infer__candidate spared = {0, INFER__NO_TOKEN};
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const infer__candidate next = list->at[i];
        if (infer__share(shares, next.logit) < threshold) {
            list->at[kept++] = next;
        } else if (spared.token == INFER__NO_TOKEN || infer__ranks_higher(spared, next)) {
            spared = next;
        }
    }
    if (spared.token == INFER__NO_TOKEN) return;
    list->at[kept] = spared;
    list->count = kept + 1;
    list->is_sorted = 0;
}

static void infer__apply_temperature(infer__shortlist *list, float temperature, float range, float exponent) {
    if (range > 0 && list->count > 1) {
        const double evenness = infer__entropy(list, infer__share_out(list)) / log((double)list->count);
        const double coldest = fmaxf(temperature - range, 0), hottest = temperature + range;
        temperature = (float)(coldest + (hottest - coldest) * pow(fmax(evenness, 0), exponent));
    }
    if (!(temperature > 0)) {
        infer__keep_best(list, 1);
        return;
    }
    /* Later stages may depend on a logit's sign, so the logits are moved only if they would overflow. */
    const float best = infer__best_logit(list), shift = fabsf(best / temperature) < 1e30f ? 0 : best;
    for (uint32_t i = 0; i < list->count; i++) {
        const float logit = (list->at[i].logit - shift) / temperature;
        list->at[i].logit = INFER__MAX(logit, -FLT_MAX);
    }
}

/* ---- Mirostat (Basu et al., 2020): cuts the list so that tokens' surprise, in bits, averages tau ---- */

#define INFER__BITS_IN_A_NAT 1.4426950408889634

/* Fits Zipf's exponent to the best 100 tokens, and from it finds how many give the wanted surprise. */
static void infer__apply_mirostat_1(infer__shortlist *list, double limit, uint32_t vocabulary) {
    infer__candidate room[100];
    const infer__output offered = {NULL, list->at, list->count};
    infer__shortlist best = infer__gather_best(room, INFER__COUNT(room), &offered, 0, NULL);
    infer__sort_shortlist(&best);
    double products = 0, squares = 0;
    for (uint32_t i = 0; i + 1 < best.count; i++) {
        const double step = log((i + 2.0) / (i + 1.0));
        products += step * ((double)best.at[i].logit - best.at[i + 1].logit);
        squares += step * step;
    }
    if (best.count < 2) return;
    const double exponent = products / squares, excess = exponent - 1;
    const double count = pow(excess * pow(2, limit) / (1 - pow(vocabulary, -excess)), 1 / exponent);
    infer__keep_best(list, (uint32_t)fmin(fmax(count, 1), list->count));
}

static void infer__apply_mirostat_2(infer__shortlist *list, double limit) {
    infer__apply_min_p(list, (float)fmin(pow(2, -limit) * infer__share_out(list).total, 1));
}

/* ---- Infill ---- */

enum { INFER__INFILL_MERGES = 256 }; /* of the best tokens, since merging is quadratic */

/* Tokens of which one begins the other pool their probabilities in the likelier. */
static void infer__merge_prefixes(const infer__shortlist *list, const infer_tokenizer *tokenizer, float *shares) {
    const uint32_t count = INFER__MIN(list->count, (uint32_t)INFER__INFILL_MERGES);
    for (uint32_t i = 0; i < count; i++) {
        const infer_token_info start = infer_tokenizer_token(tokenizer, list->at[i].token);
        float *own = &shares[list->at[i].token];
        if (start.kind == INFER_TOKEN_CONTROL || !start.bytes.length) continue;
        for (uint32_t k = 0; *own > 0 && k < count; k++) {
            const infer_token_info whole = infer_tokenizer_token(tokenizer, list->at[k].token);
            float *other = &shares[list->at[k].token];
            if (k == i || *other == 0 || whole.kind == INFER_TOKEN_CONTROL || whole.bytes.length < start.bytes.length ||
                memcmp(whole.bytes.data, start.bytes.data, start.bytes.length) != 0) {
                continue;
            }
            float *winner = *other > *own ? other : own, *loser = winner == own ? other : own;
            *winner += *loser;
            *loser = 0;
        }
    }
}

/* Keeps the endings, and the text that has at least the share `least`. Returns how many of the kept are text. */
static uint32_t infer__keep_text_above(infer__shortlist *list, const infer_tokenizer *tokenizer, float *shares,
                                       double least, double *total) {
    uint32_t kept = 0, texts = 0;
    *total = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const int32_t token = list->at[i].token;
        const int is_text = !infer__ends_generation(tokenizer, token);
        if (is_text && shares[token] < least) {
            shares[token] = 0;
            continue;
        }
        list->at[kept++] = list->at[i];
        *total += shares[token];
        texts += is_text;
    }
    list->count = kept;
    return texts;
}

/* Goes on only with a token that the model is fairly sure of, and otherwise ends the text with `ending`. */
static void infer__apply_infill(infer__shortlist *list, const infer_tokenizer *tokenizer, int32_t ending,
                                float *shares) {
    infer__sort_shortlist(list);
    const infer__shares softmax = infer__share_out(list);
    double endings = 0, total;
    for (uint32_t i = 0; i < list->count; i++) {
        shares[list->at[i].token] = (float)infer__share(softmax, list->at[i].logit);
        if (infer__ends_generation(tokenizer, list->at[i].token)) endings += shares[list->at[i].token];
    }
    uint32_t survivors;
    if (3 * endings * list->count > 1 - endings) {
        infer__keep_text_above(list, tokenizer, shares, DBL_MAX, &total);
        survivors = list->count;
    } else {
        infer__merge_prefixes(list, tokenizer, shares);
        survivors = infer__keep_text_above(list, tokenizer, shares, 0.2, &total);
        if (survivors) infer__keep_text_above(list, tokenizer, shares, total / (survivors + 1), &total);
    }
    for (uint32_t i = 0; i < list->count; i++) shares[list->at[i].token] = 0;
    if (survivors && list->count) return;
    list->at[0].token = ending;
    list->count = 1;
}
