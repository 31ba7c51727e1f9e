/* Checkpoints. A recurrent state cannot be wound back, and window pages go once the window has passed, so such a model
 * can go on only from a few kept positions. A checkpoint costs no copy: the next batch just writes another page. */

enum {
    INFER__PROMPT_TAIL = 8, /* templates rewrite up to this many of a prompt's last tokens in the next turn */
    INFER__SHORT_GAP = 16,  /* computing this many tokens again costs about as much as one more batch */
    INFER__DRAFT_GAP = 8,   /* the same, where each rejected draft has them computed once more */
    INFER__LONG_GAP = 64    /* this many are worth a checkpoint */
};

static int infer__cache_needs_checkpoints(const infer__cache *cache) {
    return infer__cache_has(cache, INFER__PAGE_WINDOW) || infer__cache_has(cache, INFER__PAGE_STATE);
}

/* The first window page that a row at `position` sees. */
static uint32_t infer__first_seen_page(const infer__cache *cache, uint32_t position) {
    return position < cache->plan->window ? 0 : (position + 1 - cache->plan->window) / INFER__PAGE_TOKENS;
}

/* Without a state, a checkpoint serves the positions a little before it too. */
static uint32_t infer__first_kept_page(const infer__cache *cache, uint32_t position) {
    const uint32_t slack = infer__cache_has(cache, INFER__PAGE_STATE) ? 0 : INFER__WINDOW_SLACK;
    return infer__first_seen_page(cache, position - INFER__MIN(position, slack));
}

/* How many checkpoints lie at or before `position`. */
static uint32_t infer__checkpoints_within(const infer__sequence *sequence, uint32_t position) {
    uint32_t count = sequence->checkpoint_count;
    while (count && sequence->checkpoints[count - 1].position > position) count--;
    return count;
}

static uint32_t infer__checkpoint_before(const infer__sequence *sequence, uint32_t index) {
    return index ? sequence->checkpoints[index - 1].position : 0;
}

/* The furthest position, up to `length`, that the cache can go on from. */
static uint32_t infer__sequence_resume_point(const infer__cache *cache, const infer__sequence *sequence,
                                             uint32_t length) {
    uint32_t position = INFER__MIN(length, sequence->computed);
    if (infer__cache_has(cache, INFER__PAGE_STATE))
        return infer__checkpoint_before(sequence, infer__checkpoints_within(sequence, position));
    if (!infer__cache_has(cache, INFER__PAGE_WINDOW)) return position;
    for (uint32_t page = infer__pages_for(position); page-- > infer__first_seen_page(cache, position);) {
        if (sequence->lists[INFER__PAGE_WINDOW].pages[page] == INFER__NO_PAGE) position = page * INFER__PAGE_TOKENS;
    }
    return position;
}

/* Lets go of the window pages between a checkpoint and the one before it that neither needs. */
static void infer__drop_passed_pages(infer__cache *cache, infer__sequence *sequence, uint32_t index) {
    if (!infer__cache_has(cache, INFER__PAGE_WINDOW) || index == sequence->checkpoint_count) return;
    const uint32_t end = infer__first_kept_page(cache, sequence->checkpoints[index].position);
    for (uint32_t page = infer__pages_for(infer__checkpoint_before(sequence, index)); page < end; page++)
        infer__cache_drop_page(cache, INFER__PAGE_WINDOW, &sequence->lists[INFER__PAGE_WINDOW].pages[page]);
}

static void infer__drop_checkpoint(infer__cache *cache, infer__sequence *sequence, uint32_t index) {
    infer__checkpoint *checkpoint = &sequence->checkpoints[index];
    infer__cache_drop_page(cache, INFER__PAGE_STATE, &checkpoint->state);
    memmove(checkpoint, checkpoint + 1, (--sequence->checkpoint_count - index) * sizeof *checkpoint);
    infer__drop_passed_pages(cache, sequence, index);
}

/* Whether the sequence is about to go on from the checkpoint: if all goes well, or if the call fails. */
static int infer__checkpoint_is_live(const infer__sequence *sequence, uint32_t index) {
    return index + 1 == sequence->checkpoint_count ||
           index + 1 == infer__checkpoints_within(sequence, sequence->length);
}

/* Drops those that have served their turn. Of too many spare ones, it drops the one that leaves the smallest hole for
 * its age, so they thin out towards the start. */
static void infer__thin_checkpoints(infer__cache *cache, infer__sequence *sequence) {
    for (;;) {
        uint32_t spares = 0, worst = 0;
        double least = DBL_MAX;
        for (uint32_t i = 0; i < sequence->checkpoint_count; i++) {
            infer__checkpoint *checkpoint = &sequence->checkpoints[i];
            if (infer__checkpoint_is_live(sequence, i) || checkpoint->reasons > INFER__KEPT_SPARE) continue;
            const uint32_t before = infer__checkpoint_before(sequence, i);
            if (checkpoint->position - before >= cache->checkpoint_spacing) checkpoint->reasons = INFER__KEPT_SPARE;
            const double hole = checkpoint[1].position - before, age = sequence->computed - before;
            const double worth = checkpoint->reasons ? hole / age : 0;
            spares += checkpoint->reasons;
            if (worth >= least) continue;
            least = worth;
            worst = i;
        }
        if (least > 0 && spares <= INFER__SPARE_CHECKPOINTS) return;
        infer__drop_checkpoint(cache, sequence, worst);
    }
}

/* Gives the last checkpoint at or before `position` a reason, which only one can have. */
static void infer__keep_checkpoint(infer__sequence *sequence, uint32_t position, unsigned reason) {
    const uint32_t count = infer__checkpoints_within(sequence, position);
    for (uint32_t i = 0; count && i < sequence->checkpoint_count; i++) {
        infer__checkpoint *checkpoint = &sequence->checkpoints[i];
        if (i + 1 == count) {
            checkpoint->reasons |= reason;
        } else if (checkpoint->reasons & reason) {
            checkpoint->reasons &= ~reason;
            if (checkpoint->position - infer__checkpoint_before(sequence, i) >= INFER__LONG_GAP)
                checkpoint->reasons |= INFER__KEPT_SPARE;
        }
    }
}

/* Records that the cache now stands at `position`, past every checkpoint, and takes over the sequence's next state. */
static void infer__sequence_advance(infer__cache *cache, infer__sequence *sequence, uint32_t position) {
    sequence->computed = position;
    if (!infer__cache_needs_checkpoints(cache)) return;
    const infer__checkpoint checkpoint = {position, sequence->next_state, 0};
    sequence->next_state = INFER__NO_PAGE;
    sequence->checkpoints[sequence->checkpoint_count++] = checkpoint;
    infer__drop_passed_pages(cache, sequence, sequence->checkpoint_count - 1);
    if (position == sequence->fork_at) infer__keep_checkpoint(sequence, position, INFER__KEPT_FORK);
    if (position >= sequence->fork_at) sequence->fork_at = 0;
    infer__thin_checkpoints(cache, sequence);
}

/* Takes the cache back to where it can go on from, at or before `length`, and leaves the tokens. */
static void infer__sequence_rewind(infer__cache *cache, infer__sequence *sequence, uint32_t length) {
    const uint32_t position = infer__sequence_resume_point(cache, sequence, length);
    const uint32_t count = infer__checkpoints_within(sequence, position);
    const infer__checkpoint *next = &sequence->checkpoints[count];
    const int is_near = count < sequence->checkpoint_count && next->position - position <= INFER__SHORT_GAP;
    const unsigned reasons = is_near ? next->reasons : 0; /* which pass to the one that takes its place */
    while (sequence->checkpoint_count > count) infer__drop_checkpoint(cache, sequence, sequence->checkpoint_count - 1);
    infer__cache_drop_page(cache, INFER__PAGE_STATE, &sequence->next_state);
    for (int kind = INFER__PAGE_FULL; kind <= INFER__PAGE_WINDOW; kind++) {
        infer__page_list *list = &sequence->lists[kind];
        while (list->count > infer__pages_for(position))
            infer__cache_drop_page(cache, (infer__page_kind)kind, &list->pages[--list->count]);
    }
    sequence->computed = position;
    if (position > infer__checkpoint_before(sequence, count)) infer__sequence_advance(cache, sequence, position);
    if (sequence->checkpoint_count) sequence->checkpoints[sequence->checkpoint_count - 1].reasons |= reasons;
}

/* Drops checkpoints that are worth at most `worth`, of all sequences, until the pool has a free page. */
static void infer__evict_checkpoints(infer__cache *cache, const infer__page_pool *pool, unsigned worth) {
    for (size_t id = 0; id < cache->sequence_capacity; id++) {
        infer__sequence *sequence = &cache->sequences[id];
        for (uint32_t i = sequence->checkpoint_count; i-- > 0 && !pool->free_count;) {
            if (sequence->checkpoints[i].reasons <= worth && !infer__checkpoint_is_live(sequence, i))
                infer__drop_checkpoint(cache, sequence, i);
        }
    }
}

static int infer__is_only_sequence(const infer__cache *cache, const infer__sequence *sequence) {
    for (size_t id = 0; id < cache->sequence_capacity; id++) {
        if (cache->sequences[id].length && &cache->sequences[id] != sequence) return 0;
    }
    return 1;
}

/* Drops spare checkpoints where the pool would grow too large, or past what was planned for one sequence. The last
 * prompt's is one of them while another prompt is being read. */
static void infer__avoid_growth(infer__cache *cache, infer__sequence *sequence, infer__page_kind kind) {
    const infer__page_pool *pool = &cache->pools[kind];
    if (pool->free_count || kind == INFER__PAGE_FULL) return;
    const int has_all = pool->count >= infer__planned_pages(cache, kind) && infer__is_only_sequence(cache, sequence);
    if (has_all || infer__pool_is_tight(cache, kind)) infer__evict_checkpoints(cache, pool, INFER__KEPT_SPARE);
    if (!has_all || pool->free_count || sequence->rows_asked == sequence->outputs_asked) return;
    infer__keep_checkpoint(sequence, sequence->length, INFER__KEPT_PROMPT);
    infer__evict_checkpoints(cache, pool, INFER__KEPT_SPARE);
}

/* The most that a checkpoint may be worth and still go, when `sequence` lacks memory. Under a limit, the caller would
 * sooner empty an old sequence than have every one lose its next turn. */
static unsigned infer__expendable_worth(const infer__cache *cache, const infer__sequence *sequence) {
    const int has_rivals = cache->max_bytes && !infer__is_only_sequence(cache, sequence);
    return has_rivals ? INFER__KEPT_SPARE : 2 * INFER__KEPT_PROMPT - 1;
}

/* How many of a prompt's `count` remaining tokens to read in one call, so that checkpoints fall where they will be
 * wanted. */
static uint32_t infer__prompt_piece(const infer__cache *cache, const infer__sequence *sequence, uint32_t count) {
    if (sequence->fork_at > sequence->length && sequence->fork_at - sequence->length < count)
        return sequence->fork_at - sequence->length;
    return infer__cache_has(cache, INFER__PAGE_STATE) && count > INFER__SHORT_GAP ? count - INFER__PROMPT_TAIL : count;
}
