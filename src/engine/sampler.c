/* Choosing a token: top-k, top-p, min-p, temperature and a draw, in that order. The choice depends only on the best
 * `top_k` logits and the seed, so a runner may hand over candidates in place of all the logits. */

typedef struct infer__sampler {
    uint32_t top_k, vocabulary;
    float temperature, top_p, min_p;
    uint64_t random;
    infer__candidate *kept; /* room for `top_k` */
} infer__sampler;

static float infer__or_default(float value, float standard) {
    return value == 0 ? standard : value;
}

static int infer__sampler_init(infer__sampler *sampler, infer__heap *heap, const infer_sampling *options,
                               uint32_t vocabulary, infer_error *err) {
    if (!isfinite(options->temperature) || !isfinite(options->top_p) || !(options->min_p <= 1)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "temperature and top_p must be finite, and min_p at most 1");
    }
    sampler->vocabulary = vocabulary;
    sampler->temperature = infer__or_default(options->temperature, 0.8f);
    sampler->top_p = options->top_p < 0 ? 1 : infer__or_default(options->top_p, 0.95f);
    sampler->min_p = options->min_p < 0 ? 0 : infer__or_default(options->min_p, 0.05f);
    sampler->top_k = options->top_k ? (uint32_t)options->top_k : 40; /* a negative one passes any vocabulary */
    sampler->top_k = options->temperature < 0 ? 1 : INFER__MIN(sampler->top_k, vocabulary);
    sampler->random = options->seed ? options->seed : (uint64_t)(infer__seconds() * 1e9) ^ (uintptr_t)sampler;
    sampler->kept = INFER__NEW(heap, infer__candidate, sampler->top_k, "sampler", err);
    return sampler->kept != NULL;
}

/* SplitMix64 (Steele, Lea and Flood, 2014), scaled to [0, 1). */
static double infer__random_fraction(uint64_t *state) {
    uint64_t z = (*state += 0x9e3779b97f4a7c15u);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return (double)((z ^ (z >> 31)) >> 11) / 9007199254740992.0;
}

static int infer__ranks_higher(infer__candidate a, infer__candidate b) {
    return (a.logit > b.logit) | ((a.logit == b.logit) & (a.token < b.token));
}

/* A binary heap with the best candidate on top, or the worst. */
static void infer__sift_down(infer__candidate *heap, uint32_t count, uint32_t at, int best_on_top) {
    const infer__candidate moving = heap[at];
    for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count) child += infer__ranks_higher(heap[child + 1], heap[child]) == best_on_top;
        if (infer__ranks_higher(heap[child], moving) != best_on_top) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void infer__make_heap(infer__candidate *heap, uint32_t count, int best_on_top) {
    for (uint32_t i = count / 2; i-- > 0;) infer__sift_down(heap, count, i, best_on_top);
}

/* Keeps the best `top_k` that are above -Inf, and returns how many there are. */
static uint32_t infer__keep_top_k(infer__sampler *sampler, const infer__output *output) {
    infer__candidate *kept = sampler->kept;
    const uint32_t offered = output->logits ? sampler->vocabulary : output->candidate_count;
    uint32_t count = 0;
    int is_heap = 0;
    float least = -FLT_MAX;
    for (uint32_t i = 0; i < offered; i++) {
        const float logit = output->logits ? output->logits[i] : output->candidates[i].logit;
        if (!(logit >= least)) continue;
        const infer__candidate next = {INFER__MIN(logit, FLT_MAX),
                                       output->logits ? (int32_t)i : output->candidates[i].token};
        if (count < sampler->top_k) {
            kept[count++] = next;
            continue;
        }
        if (!is_heap) infer__make_heap(kept, count, 0);
        is_heap = 1;
        if (infer__ranks_higher(next, kept[0])) {
            kept[0] = next;
            infer__sift_down(kept, count, 0, 0);
        }
        least = kept[0].logit;
    }
    return count;
}

/* Moves the best to the array's end, in order, until their weights reach `mass`. Returns where they start. */
static uint32_t infer__keep_mass(infer__candidate *kept, uint32_t count, float best, double mass) {
    infer__make_heap(kept, count, 1);
    do {
        const infer__candidate top = kept[0];
        kept[0] = kept[--count];
        infer__sift_down(kept, count, 0, 1);
        kept[count] = top;
        mass -= expf(top.logit - best);
    } while (count && mass > 0);
    return count;
}

/* Returns -1 on failure. */
static int32_t infer__sampler_choose(infer__sampler *sampler, const infer__output *output, infer_error *err) {
    infer__candidate *kept = sampler->kept;
    const uint32_t count = infer__keep_top_k(sampler, output);
    if (!count) {
        infer__fail(err, INFER_ERROR_NUMERIC, "no token can be chosen: every logit is NaN or -Inf");
        return -1;
    }
    float best = kept[0].logit;
    for (uint32_t i = 1; i < count; i++) best = INFER__MAX(best, kept[i].logit);

    /* Top-p and min-p each keep a prefix of the ranking, so min-p may go first and leave less to sort. */
    double total = 0;
    uint32_t first = 0, end = 0;
    for (uint32_t i = 0; i < count; i++) {
        const float weight = expf(kept[i].logit - best);
        total += weight;
        kept[end] = kept[i];
        end += weight >= sampler->min_p;
    }
    if (sampler->top_p < 1) {
        first = infer__keep_mass(kept, end, best, total * sampler->top_p);
    } else if (sampler->top_k <= INFER__MAX_CANDIDATES) {
        first = infer__keep_mass(kept, end, best, DBL_MAX); /* the draw must not depend on a runner's order */
    }

    total = 0;
    for (uint32_t i = first; i < end; i++) {
        kept[i].logit = expf((kept[i].logit - best) / sampler->temperature); /* now a weight */
        total += kept[i].logit;
    }
    double draw = infer__random_fraction(&sampler->random) * total;
    while (first + 1 < end && (draw -= kept[first].logit) >= 0) first++;
    return kept[first].token;
}
