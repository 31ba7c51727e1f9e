/* The tokens still in the running while one is chosen, and the ways to rank them. Nothing is sorted until it has to be.
 */

/* Scratch for any number of samplers that take turns. */
typedef struct infer__sampler_room {
    uint32_t vocabulary;
    infer__candidate *candidates;
    float *by_token; /* all zeros between stages */
} infer__sampler_room;

/* No logit in it is NaN or infinite. */
typedef struct infer__shortlist {
    infer__candidate *at;
    uint32_t count;
    int is_sorted; /* best first */
} infer__shortlist;

/* What one choice looks at. */
typedef struct infer__decision {
    infer__sampler_room *room;
    infer__output output;
    infer__runner *runner; /* has the logits, if `output` has only candidates and they do not suffice */
    uint32_t output_index;
    const int32_t *history;
    size_t history_count;
    float *mirostat_drift;
    const uint64_t *mask; /* NULL, or a bit for each of the first `mask_size` tokens that may be chosen */
    uint32_t mask_size;
    int bans_end;
} infer__decision;

static int infer__sampler_room_init(infer__sampler_room *room, infer__heap *heap, uint32_t vocabulary,
                                    infer_error *err) {
    room->vocabulary = vocabulary;
    room->candidates =
        (infer__candidate *)infer__allocate_raw(heap, vocabulary, sizeof(infer__candidate), "sampler", err);
    if (room->candidates) room->by_token = INFER__NEW(heap, float, vocabulary, "sampler", err);
    return room->by_token != NULL;
}

static int infer__decision_fetch_logits(infer__decision *choice, infer_error *err) {
    if (!choice->output.logits)
        choice->output.logits = choice->runner->read_logits(choice->runner, choice->output_index, err);
    return choice->output.logits != NULL;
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

/* Gathers the best `most` of the logits or candidates that are above -Inf and in the mask, which needs logits. The
 * candidates may be `kept` itself. */
static infer__shortlist infer__gather_best(infer__candidate *kept, uint32_t most, const infer__output *output,
                                           uint32_t vocabulary, const uint64_t *mask) {
    const uint32_t offered = output->logits ? vocabulary : output->candidate_count;
    infer__shortlist list = {kept, 0, 0};
    int is_heap = 0;
    float least = -FLT_MAX;
    for (uint32_t i = 0; i < offered; i++) {
        const float logit = output->logits ? output->logits[i] : output->candidates[i].logit;
        if (!(logit >= least) || (mask && !(mask[i / 64] >> i % 64 & 1))) continue;
        const infer__candidate next = {INFER__MIN(logit, FLT_MAX),
                                       output->logits ? (int32_t)i : output->candidates[i].token};
        if (list.count < most) {
            kept[list.count++] = next;
            continue;
        }
        if (!is_heap) infer__make_heap(kept, most, 0);
        is_heap = 1;
        if (infer__ranks_higher(next, kept[0])) {
            kept[0] = next;
            infer__sift_down(kept, most, 0, 0);
        }
        least = kept[0].logit;
    }
    return list;
}

/* Also drops what a stage has pushed to -Inf. */
static void infer__keep_best(infer__shortlist *list, uint32_t most) {
    const infer__output offered = {NULL, list->at, list->count};
    *list = infer__gather_best(list->at, most, &offered, 0, NULL);
}

/* These two take a list that is not empty. */
static float infer__best_logit(const infer__shortlist *list) {
    float best = list->at[0].logit;
    for (uint32_t i = 1; !list->is_sorted && i < list->count; i++) best = INFER__MAX(best, list->at[i].logit);
    return best;
}

static infer__candidate infer__worst(const infer__shortlist *list) {
    infer__candidate worst = list->at[0];
    for (uint32_t i = 1; i < list->count; i++) {
        if (infer__ranks_higher(worst, list->at[i])) worst = list->at[i];
    }
    return worst;
}

/* A softmax over the list: a candidate's probability is exp(logit - best) / total. */
typedef struct infer__shares {
    float best;
    double total;
} infer__shares;

static infer__shares infer__share_out(const infer__shortlist *list) {
    infer__shares shares = {infer__best_logit(list), 0};
    for (uint32_t i = 0; i < list->count; i++) shares.total += expf(list->at[i].logit - shares.best);
    return shares;
}

static double infer__share(infer__shares shares, float logit) {
    return expf(logit - shares.best) / shares.total;
}

/* In nats. */
static double infer__surprise(infer__shares shares, float logit) {
    return (double)shares.best - logit + log(shares.total);
}

static double infer__entropy(const infer__shortlist *list, infer__shares shares) {
    double entropy = log(shares.total);
    for (uint32_t i = 0; i < list->count; i++) {
        entropy += infer__share(shares, list->at[i].logit) * ((double)shares.best - list->at[i].logit);
    }
    return entropy;
}

/* Keeps the fewest of the best whose probabilities reach `mass`, and sorts only those. With `logits`, the list's own
 * give just the ranking, and each token's probability comes from there. */
static void infer__keep_mass(infer__shortlist *list, infer__shares shares, double mass, const float *logits) {
    infer__candidate *heap = list->at;
    uint32_t left = list->count;
    infer__make_heap(heap, left, 1);
    do {
        const infer__candidate top = heap[0];
        heap[0] = heap[--left];
        infer__sift_down(heap, left, 0, 1);
        heap[left] = top;
        if (mass <= 1) mass -= infer__share(shares, logits ? logits[top.token] : top.logit);
    } while (left && mass > 0);
    list->at += left;
    list->count -= left;
    list->is_sorted = 1;
    for (uint32_t low = 0, high = list->count - 1; low < high; low++, high--) {
        const infer__candidate moved = list->at[low];
        list->at[low] = list->at[high];
        list->at[high] = moved;
    }
}

static void infer__sort_shortlist(infer__shortlist *list) {
    const infer__shares unused = {0, 1};
    if (!list->is_sorted && list->count) infer__keep_mass(list, unused, DBL_MAX, NULL);
}

/* SplitMix64 (Steele, Lea and Flood, 2014), scaled to [0, 1). */
static double infer__random_fraction(uint64_t *state) {
    uint64_t z = (*state += 0x9e3779b97f4a7c15u);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return (double)((z ^ (z >> 31)) >> 11) / 9007199254740992.0;
}

/* Returns an index into the list. */
static uint32_t infer__draw(infer__shortlist *list, uint64_t *random) {
    if (list->count <= INFER__MAX_CANDIDATES) infer__sort_shortlist(list); /* a runner's order must not matter */
    const infer__shares shares = infer__share_out(list);
    double left = infer__random_fraction(random);
    uint32_t index = 0;
    while (index + 1 < list->count && (left -= infer__share(shares, list->at[index].logit)) >= 0) index++;
    return index;
}
