/* A sequence's place in a constraint, a token at a time. */

enum { INFER__MASKS_KEPT = 32 };
enum { INFER__STACK_NOW, INFER__STACK_AT_START, INFER__STACKS_HELD };

typedef struct infer__kept_mask {
    infer__term stack; /* NOTHING while the words are not valid */
    uint64_t last_used;
    uint64_t *words;
} infer__kept_mask;

struct infer__matcher {
    infer__heap heap;
    const infer_tokenizer *tokenizer;
    const infer__token_trie *trie; /* NULL where no mask is needed */
    infer__recognizer recognizer;
    int32_t *element_ids;                   /* of the grammar's token elements */
    infer__term stacks[INFER__STACKS_HELD]; /* the roots of a collection */
    infer__kept_mask masks[INFER__MASKS_KEPT];
    uint64_t masks_used;
    /* Only where items must be unique. */
    infer__text_buffer text;
    uint64_t *mask_without_repeats;
};

static int infer__matcher_failure(const infer__matcher *matcher, infer_error *err) {
    if (err) *err = matcher->recognizer.error;
    return 0;
}

/* Every call that makes states begins here, which is where the cache is kept within bounds. */
static infer__state infer__matcher_state(infer__matcher *matcher) {
    matcher->recognizer.terms.combined = 0;
    if (infer__needs_collecting(&matcher->recognizer)) {
        infer__collect(&matcher->recognizer, matcher->stacks, INFER__COUNT(matcher->stacks));
        for (size_t i = 0; i < INFER__MASKS_KEPT; i++) matcher->masks[i].stack = INFER__NOTHING;
    }
    return infer__state_of(&matcher->recognizer, matcher->stacks[INFER__STACK_NOW]);
}

static int infer__stack_may_end(const infer__matcher *matcher, infer__term stack) {
    return (infer__flags_of(&matcher->recognizer.terms, stack) & INFER__NULLABLE) != 0;
}

/* Where the array begins whose last string is still open at the end of `text`. It holds nothing but strings. */
static size_t infer__start_of_strings(const char *text, size_t end) {
    for (int is_in_string = 1; end--;) {
        size_t backslashes = 0;
        while (text[end] == '"' && backslashes < end && text[end - 1 - backslashes] == '\\') backslashes++;
        is_in_string ^= text[end] == '"' && backslashes % 2 == 0;
        if (!is_in_string && text[end] == '[') return end;
    }
    return 0;
}

/* Whether a quote after the matcher's text and these bytes would end an item that its array has already. */
static int infer__would_repeat(infer__matcher *matcher, const char *bytes, size_t size) {
    infer__text_buffer *text = &matcher->text;
    infer_error *err = &matcher->recognizer.error;
    const size_t length = text->length;
    const infer_json *array = NULL;
    if (!err->code && infer__text_append(text, &matcher->heap, bytes, size, err) &&
        infer__text_append(text, &matcher->heap, "\"]", 2, err)) {
        const size_t start = infer__start_of_strings(text->data, length + size);
        array = infer_json_parse(text->data + start, text->length - start, &matcher->heap.host, err);
    }
    text->length = length;
    int repeats = !array;
    for (size_t i = 0; !repeats && i + 1 < array->count; i++) {
        const infer_string item = array->items[i].string, last = array->items[array->count - 1].string;
        repeats = item.length == last.length && !memcmp(item.data, last.data, last.length);
    }
    infer_json_free(array);
    return repeats;
}

/* The state after `bytes[at]`, where the bytes follow the matcher's text. */
static infer__state infer__state_after(infer__matcher *matcher, infer__state state, const char *bytes, size_t at) {
    if (bytes[at] == '"' && infer__expand(&matcher->recognizer, state)->is_in_unique_item &&
        infer__would_repeat(matcher, bytes, at))
        return INFER__DEAD_STATE;
    return infer__next_state(&matcher->recognizer, state, (uint8_t)bytes[at]);
}

/* The stack after a token, or NOTHING. A grammar may name a token that ends generation as its last element. */
static infer__term infer__stack_after(infer__matcher *matcher, infer__state state, int32_t id) {
    infer__recognizer *recognizer = &matcher->recognizer;
    infer__terms *terms = &recognizer->terms;
    const infer_token_info token = infer_tokenizer_token(matcher->tokenizer, id);
    const infer__term before = recognizer->states.items[state].stack;
    if (token.ends_generation && infer__stack_may_end(matcher, before)) return before;
    const int is_text = infer__token_is_text(&token);
    infer__state next = is_text ? state : (infer__state)INFER__DEAD_STATE;
    for (size_t i = 0; i < token.bytes.length && next != INFER__DEAD_STATE; i++) {
        next = infer__state_after(matcher, next, token.bytes.data, i);
    }
    infer__term stack = recognizer->states.items[next].stack;
    const infer__state_info *info = infer__expand(recognizer, state);
    for (uint32_t i = 0; matcher->element_ids && i < info->move_count; i++) {
        const infer__move move = recognizer->moves.items[info->first_move + i];
        if (move.first < INFER__FIRST_TOKEN_MOVE) continue;
        const uint32_t element = move.first - INFER__FIRST_TOKEN_MOVE;
        const int is_named = matcher->element_ids[element] == id;
        if (recognizer->constraint->tokens.items[element].is_negated ? is_text && !is_named : is_named) {
            stack = infer__either(terms, stack, move.stack);
        }
    }
    if (recognizer->error.code || (token.ends_generation && !infer__stack_may_end(matcher, stack)))
        return INFER__NOTHING;
    return stack;
}

static int infer__matcher_find_elements(infer__matcher *matcher, const infer_constraint *constraint, infer_error *err) {
    if (!constraint->tokens.count) return 1;
    if (!matcher->tokenizer)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the grammar names tokens, so it needs a model");
    matcher->element_ids = INFER__NEW(&matcher->heap, int32_t, constraint->tokens.count, "tokens", err);
    for (size_t i = 0; matcher->element_ids && i < constraint->tokens.count; i++) {
        const char *name = constraint->tokens.items[i].name;
        int32_t *id = &matcher->element_ids[i];
        *id = constraint->tokens.items[i].id;
        if (*id >= matcher->tokenizer->vocabulary.size) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "the grammar's token <[%ld]> is outside the vocabulary",
                               (long)*id);
        }
        for (int32_t other = matcher->tokenizer->vocabulary.size; name && *id < 0 && other-- > 0;) {
            if (infer__token_spells(&matcher->tokenizer->vocabulary, other, name, strlen(name))) *id = other;
        }
        if (*id < 0) return infer__fail(err, INFER_ERROR_ARGUMENT, "the grammar's %s is no token of this model", name);
    }
    return matcher->element_ids != NULL;
}

static infer__matcher *infer__matcher_open(const infer_constraint *constraint, const infer_tokenizer *tokenizer,
                                           const infer_host *host, infer_error *err) {
    infer__matcher *matcher = (infer__matcher *)infer__handle_new(host, sizeof *matcher, "matcher", err);
    if (!matcher) return NULL;
    matcher->tokenizer = tokenizer;
    matcher->stacks[INFER__STACK_AT_START] = infer__recognizer_start(&matcher->recognizer, constraint, &matcher->heap);
    infer__matcher_reset(matcher);
    if (matcher->recognizer.error.code) {
        infer__matcher_failure(matcher, err);
    } else if (infer__matcher_find_elements(matcher, constraint, err)) {
        return matcher;
    }
    infer__matcher_free(matcher);
    return NULL;
}

static void infer__matcher_use_trie(infer__matcher *matcher, const infer__token_trie *trie) {
    if (matcher) matcher->trie = trie;
}

static void infer__matcher_free(infer__matcher *matcher) {
    if (!matcher) return;
    for (size_t i = 0; i < INFER__MASKS_KEPT; i++) infer__release(&matcher->heap, matcher->masks[i].words);
    infer__release(&matcher->heap, matcher->element_ids);
    infer__release(&matcher->heap, matcher->text.data);
    infer__release(&matcher->heap, matcher->mask_without_repeats);
    infer__recognizer_free(&matcher->recognizer);
    infer__handle_free(matcher);
}

static void infer__matcher_reset(infer__matcher *matcher) {
    matcher->stacks[INFER__STACK_NOW] = matcher->stacks[INFER__STACK_AT_START];
    matcher->text.length = 0;
}

static int infer__matcher_allows(infer__matcher *matcher, int32_t token) {
    return infer__stack_after(matcher, infer__matcher_state(matcher), token) != INFER__NOTHING;
}

static int infer__matcher_accept(infer__matcher *matcher, int32_t token, infer_error *err) {
    const infer__term stack = infer__stack_after(matcher, infer__matcher_state(matcher), token);
    if (matcher->recognizer.error.code) return infer__matcher_failure(matcher, err);
    if (!stack) return infer__fail(err, INFER_ERROR_ARGUMENT, "the constraint does not allow token %ld", (long)token);
    const infer_string bytes = infer_tokenizer_token(matcher->tokenizer, token).bytes;
    if (matcher->recognizer.constraint->has_unique_items &&
        !infer__text_append(&matcher->text, &matcher->heap, bytes.data, bytes.length, err))
        return 0;
    matcher->stacks[INFER__STACK_NOW] = stack;
    return 1;
}

static int infer__matcher_may_end(const infer__matcher *matcher) {
    return infer__stack_may_end(matcher, matcher->stacks[INFER__STACK_NOW]);
}
