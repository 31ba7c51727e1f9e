/* The tokens that may come next, over the whole vocabulary. */

enum { INFER__FRONTIER_MAX = 32 };

/* The states that the texts of one length in a slice's alphabet lead to. */
typedef struct infer__frontier {
    infer__state states[INFER__FRONTIER_MAX];
    size_t count;
    int some_died, overflowed;
} infer__frontier;

static int infer__frontier_is_mixed(const infer__frontier *frontier) {
    return frontier->overflowed || (frontier->some_died && frontier->count);
}

static void infer__frontier_add(infer__frontier *frontier, infer__state state) {
    size_t i = 0;
    while (i < frontier->count && frontier->states[i] != state) i++;
    frontier->overflowed |= i == INFER__FRONTIER_MAX;
    if (i == frontier->count && !frontier->overflowed) frontier->states[frontier->count++] = state;
}

static void infer__frontier_extend(infer__recognizer *recognizer, infer__frontier *frontier, infer__state state,
                                   const infer__alphabet_part *part, size_t position) {
    infer__state previous = INFER__UNKNOWN_STATE;
    for (unsigned byte = part->bytes[position][0]; byte <= part->bytes[position][1]; byte++) {
        const infer__state next = infer__next_state(recognizer, state, (uint8_t)byte);
        if (next == previous) continue;
        previous = next;
        if (next == INFER__DEAD_STATE) {
            frontier->some_died = 1;
            frontier->overflowed |= position > 0; /* a token may stop short of the byte that dies */
        } else if (position + 1 < part->size) {
            infer__frontier_extend(recognizer, frontier, next, part, position + 1);
        } else {
            infer__frontier_add(frontier, next);
        }
        if (infer__frontier_is_mixed(frontier)) return;
    }
}

/* n if a state allows exactly those of a slice's tokens that have at most n characters, and otherwise -1. */
static int infer__slice_reach(infer__recognizer *recognizer, infer__state state, size_t slice, uint32_t longest) {
    const infer__state_info *info = infer__expand(recognizer, state);
    if (info->open_room >= longest || info->is_only_open) return (int)INFER__MIN(info->open_room, longest);
    infer__frontier frontier = {{state}, 1, 0, 0};
    for (uint32_t length = 0; length < longest; length++) {
        infer__frontier next = {{0}, 0, 0, 0};
        for (size_t i = 0; i < frontier.count; i++) {
            for (size_t k = 0; k < INFER__COUNT(infer__alphabets); k++) {
                if (!(infer__alphabets[k].slices >> slice & 1)) continue;
                infer__frontier_extend(recognizer, &next, frontier.states[i], &infer__alphabets[k], 0);
                if (infer__frontier_is_mixed(&next)) return -1;
            }
        }
        if (!next.count) return (int)length;
        if (!memcmp(next.states, frontier.states, sizeof next.states)) break;
        frontier = next;
    }
    return (int)longest;
}

/* Starts the states again in the middle of a walk, keeping those on its path. */
static void infer__forget_all_but(infer__recognizer *recognizer, infer__state *path, size_t count) {
    infer__terms *terms = &recognizer->terms;
    const size_t first = terms->operand_count;
    for (size_t i = 0; i < count; i++) infer__gather(terms, recognizer->states.items[path[i]].stack);
    if (!recognizer->error.code) {
        infer__forget_states(recognizer);
        for (size_t i = 0; i < count; i++) path[i] = infer__state_of(recognizer, terms->operands[first + i]);
    }
    terms->operand_count = first;
}

static void infer__walk_slice(infer__matcher *matcher, infer__term stack, size_t slice, uint64_t *mask) {
    infer__recognizer *recognizer = &matcher->recognizer;
    const infer__trie_node *nodes = matcher->trie->nodes;
    infer__state path[INFER__TOKEN_BYTES_MAX + 1] = {infer__state_of(recognizer, stack)};
    const infer__state_row *rows = recognizer->rows.items;
    for (uint32_t at = matcher->trie->slice_starts[slice], end = matcher->trie->slice_starts[slice + 1]; at < end;) {
        const infer__trie_node *node = &nodes[at];
        infer__state next = rows[path[node->depth]].next[node->byte];
        if (next == INFER__UNKNOWN_STATE) {
            if (recognizer->states.count > (size_t)2 * INFER__STATES_KEPT)
                infer__forget_all_but(recognizer, path, node->depth + 1u);
            next = infer__find_next_state(recognizer, path[node->depth], node->byte);
            rows = recognizer->rows.items;
        }
        if (next == INFER__DEAD_STATE) {
            at = node->after;
            continue;
        }
        path[node->depth + 1] = next;
        infer__allow_token(mask, node->token);
        at++;
    }
}

static void infer__mask_add(uint64_t *mask, const uint64_t *tokens, const uint64_t *also_in, size_t words) {
    for (size_t i = 0; i < words; i++) mask[i] |= tokens[i] & also_in[i];
}

/* Adds what the grammar's token elements allow. Only the tokens that they name need a closer look. */
static void infer__mask_add_elements(infer__matcher *matcher, infer__term stack, uint64_t *mask) {
    infer__recognizer *recognizer = &matcher->recognizer;
    const infer__state state = infer__state_of(recognizer, stack);
    const infer__state_info info = *infer__expand(recognizer, state);
    const uint64_t *text = infer__trie_mask(matcher->trie, INFER__MASK_OF_TEXT);
    for (int names = 0; names < 2; names++) {
        for (uint32_t i = 0; i < info.move_count; i++) {
            const uint32_t element = recognizer->moves.items[info.first_move + i].first - INFER__FIRST_TOKEN_MOVE;
            if (element >= recognizer->constraint->tokens.count) continue;
            const uint32_t id = (uint32_t)matcher->element_ids[element];
            if (names) {
                mask[id / 64] &= ~((uint64_t)1 << id % 64);
                if (infer__stack_after(matcher, state, (int32_t)id)) infer__allow_token(mask, id);
            } else if (recognizer->constraint->tokens.items[element].is_negated) {
                infer__mask_add(mask, text, text, matcher->trie->words);
            }
        }
    }
}

static void infer__mask_fill(infer__matcher *matcher, infer__term stack, uint64_t *mask) {
    infer__recognizer *recognizer = &matcher->recognizer;
    const infer__token_trie *trie = matcher->trie;
    const size_t size = trie->words * sizeof *mask;
    if (infer__stack_may_end(matcher, stack)) {
        memcpy(mask, infer__trie_mask(trie, INFER__MASK_OF_ENDINGS), size);
    } else {
        memset(mask, 0, size);
    }
    for (size_t slice = 0; slice < INFER__SLICES; slice++) {
        const int reach =
            infer__slice_reach(recognizer, infer__state_of(recognizer, stack), slice, trie->slice_longest[slice]);
        if (reach < 0) infer__walk_slice(matcher, stack, slice, mask);
        if (reach <= 0) continue;
        const uint64_t *short_enough = infer__trie_mask(trie, INFER__MASK_UP_TO_LENGTH + (size_t)reach);
        infer__mask_add(mask, infer__trie_mask(trie, slice), short_enough, trie->words);
    }
    infer__walk_slice(matcher, stack, INFER__SLICES, mask);
    if (matcher->element_ids) infer__mask_add_elements(matcher, stack, mask);
}

/* Places in a string that are far from its bounds allow the same tokens, so the first of them stands for all. */
static infer__term infer__stack_with_same_mask(infer__matcher *matcher, infer__term stack) {
    infer__recognizer *recognizer = &matcher->recognizer;
    const infer__node node = infer__node_of(&recognizer->terms, stack),
                      top = infer__node_of(&recognizer->terms, node.a);
    if (node.kind != INFER__STACK || top.kind != INFER__AUTOMATON) return stack;
    const infer__automaton *automaton = &recognizer->constraint->automata.items[top.c];
    const int is_far = top.b > automaton->least && automaton->most - top.b > matcher->tokenizer->vocabulary.longest;
    if (!automaton->is_open || !is_far) return stack;
    const infer__term first =
        infer__automaton_at(&recognizer->terms, recognizer->constraint, top.c, top.a, automaton->least);
    const infer__term same = infer__stack_on(recognizer, first, node.b);
    return same ? same : stack;
}

static const uint64_t *infer__grammar_mask(infer__matcher *matcher, infer_error *err) {
    infer__matcher_state(matcher);
    const infer__term stack = infer__stack_with_same_mask(matcher, matcher->stacks[INFER__STACK_NOW]);
    const size_t words = matcher->trie->words;
    infer__kept_mask *kept = &matcher->masks[0];
    for (size_t i = 1; i < INFER__MASKS_KEPT && kept->stack != stack; i++) {
        infer__kept_mask *other = &matcher->masks[i];
        if (other->stack == stack || other->last_used < kept->last_used) kept = other;
    }
    kept->last_used = ++matcher->masks_used;
    if (kept->stack == stack) return kept->words;

    kept->stack = INFER__NOTHING;
    if (!kept->words) kept->words = INFER__NEW(&matcher->heap, uint64_t, words + 1, "a mask", err);
    if (!kept->words) return NULL;
    infer__mask_fill(matcher, stack, kept->words);
    size_t first_set = 0;
    while (first_set < words && !kept->words[first_set]) first_set++;
    if (matcher->recognizer.error.code) {
        infer__matcher_failure(matcher, err);
    } else if (first_set == words) {
        infer__fail(err, INFER_ERROR_UNSUPPORTED, "the model has no token for what the constraint needs next");
    } else {
        kept->stack = stack;
    }
    return kept->stack ? kept->words : NULL;
}

static const uint64_t *infer__matcher_mask(infer__matcher *matcher, infer_error *err) {
    const uint64_t *mask = infer__grammar_mask(matcher, err);
    if (!mask || !matcher->recognizer.constraint->has_unique_items) return mask;
    const size_t words = matcher->trie->words;
    if (!matcher->mask_without_repeats)
        matcher->mask_without_repeats = INFER__NEW(&matcher->heap, uint64_t, words, "a mask", err);
    if (!matcher->mask_without_repeats) return NULL;
    uint64_t *kept = (uint64_t *)memcpy(matcher->mask_without_repeats, mask, words * sizeof *mask);
    const uint64_t *unsliced = infer__trie_mask(matcher->trie, INFER__SLICES); /* no slice has a quote */
    for (size_t word = 0; word < words && !matcher->recognizer.error.code; word++) {
        int32_t id = (int32_t)word * 64;
        for (uint64_t bits = kept[word] & unsliced[word]; bits && !matcher->recognizer.error.code; bits >>= 1, id++) {
            const int has_quote = bits & 1 && strchr(infer_tokenizer_token(matcher->tokenizer, id).bytes.data, '"');
            if (has_quote && !infer__matcher_allows(matcher, id)) kept[word] &= ~((uint64_t)1 << id % 64);
        }
    }
    return !matcher->recognizer.error.code || infer__matcher_failure(matcher, err) ? kept : NULL;
}
