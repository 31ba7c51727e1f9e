/* The public functions. */

enum { INFER__CONSTRAINT_BYTES_MAX = 16 << 20 };

typedef struct infer__language {
    const char *name;
    void (*compile)(infer__compiler *compiler, size_t size);
    const void *settings;
} infer__language;

static void infer__compile_into(infer_constraint *constraint, const char *text, size_t size, infer__language language,
                                infer_error *err) {
    infer__terms logic;
    infer__compiler compiler;
    INFER__ZERO(logic);
    INFER__ZERO(compiler);
    compiler.constraint = constraint;
    compiler.grammar = &constraint->terms;
    compiler.logic = &logic;
    compiler.err = err;
    compiler.language = language.name;
    compiler.settings = language.settings;
    compiler.source = text;
    infer__skip_byte_order_mark(&compiler.source, &size);
    if (infer__terms_start(compiler.grammar, &constraint->heap, err) &&
        infer__terms_start(&logic, &constraint->heap, err)) {
        language.compile(&compiler, size);
    }
    constraint->terms.err = NULL;
    infer__release(&constraint->heap, compiler.ranges.items);
    infer__terms_free(&logic);
}

static infer_constraint *infer__constraint_new(const char *text, size_t size, infer__language language,
                                               const infer_host *host, infer_error *err) {
    infer_error own;
    if (!err) err = &own;
    infer__clear_error(err);
    if (!text && size) infer__fail(err, INFER_ERROR_ARGUMENT, "the constraint's text is NULL");
    if (size > INFER__CONSTRAINT_BYTES_MAX) infer__fail(err, INFER_ERROR_UNSUPPORTED, "the constraint is over 16 MiB");
    if (err->code) return NULL;
    infer_constraint *constraint = (infer_constraint *)infer__handle_new(host, sizeof *constraint, "constraint", err);
    if (constraint) infer__compile_into(constraint, text ? text : "", size, language, err);
    if (!err->code) return constraint;
    infer_constraint_free(constraint);
    return NULL;
}

INFER_API infer_constraint *infer_constraint_from_grammar(const char *text, size_t size, const infer_host *host,
                                                          infer_error *err) {
    const infer__language gbnf = {"grammar", infer__compile_gbnf, NULL};
    return infer__constraint_new(text, size, gbnf, host, err);
}

INFER_API infer_constraint *infer_constraint_from_schema(const char *text, size_t size, const infer_host *host,
                                                         infer_error *err) {
    const infer__language schema = {"schema", infer__compile_schema, NULL};
    return infer__constraint_new(text, size, schema, host, err);
}

INFER_API void infer_constraint_free(infer_constraint *constraint) {
    if (!constraint) return;
    infer__heap *heap = &constraint->heap;
    infer__release(heap, constraint->tokens.items);
    infer__release(heap, constraint->members.items);
    infer__release(heap, constraint->sets.items);
    infer__release(heap, constraint->distances.items);
    infer__release(heap, constraint->edges.items);
    infer__release(heap, constraint->states.items);
    infer__release(heap, constraint->automata.items);
    infer__terms_free(&constraint->terms);
    infer__arena_free(&constraint->names, heap);
    infer__handle_free(constraint);
}

/* This and the next return how many bytes of the text were taken. */
static size_t infer__take_bytes(infer__matcher *matcher, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        const infer__state next = infer__state_after(matcher, infer__matcher_state(matcher), text, i);
        if (next == INFER__DEAD_STATE) return i;
        matcher->stacks[INFER__STACK_NOW] = matcher->recognizer.states.items[next].stack;
    }
    return size;
}

static size_t infer__take_tokens(infer__matcher *matcher, const char *text, size_t size) {
    infer_error *err = &matcher->recognizer.error;
    int32_t *ids = INFER__NEW(&matcher->heap, int32_t, 2 * size + 2, "tokens", err);
    const size_t count =
        ids ? infer_tokenize(matcher->tokenizer, text, size, INFER_TOKENIZE_CONTROL, ids, 2 * size + 2, err) : 0;
    size_t taken = 0;
    for (size_t i = 0; i < count && !err->code; i++) {
        const infer_string bytes = infer_tokenizer_token(matcher->tokenizer, ids[i]).bytes;
        /* SentencePiece puts a space before a text and after a control token, which is no part of the text. */
        const size_t added = bytes.data[0] == ' ' &&
                             (bytes.length > size - taken || memcmp(text + taken, bytes.data, bytes.length) != 0);
        if (!added || bytes.length > 1) {
            if (!infer__matcher_accept(matcher, ids[i], NULL) &&
                (!added || infer__take_bytes(matcher, bytes.data + 1, bytes.length - 1) < bytes.length - 1)) {
                break;
            }
        }
        taken = INFER__MIN(taken + bytes.length - added, size);
    }
    infer__release(&matcher->heap, ids);
    return taken;
}

INFER_API int infer_constraint_check(const infer_constraint *constraint, const infer_tokenizer *tokenizer,
                                     const char *text, size_t size, infer_error *err) {
    infer__clear_error(err);
    if (!constraint || (!text && size))
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the constraint or the text is NULL");
    infer__matcher *matcher = infer__matcher_open(constraint, tokenizer, &constraint->heap.host, err);
    if (!matcher) return 0;
    const size_t taken = (constraint->tokens.count ? infer__take_tokens : infer__take_bytes)(matcher, text, size);
    const int matches = !matcher->recognizer.error.code && taken == size && infer__matcher_may_end(matcher);
    if (matcher->recognizer.error.code) {
        infer__matcher_failure(matcher, err);
    } else if (!matches) {
        char place[INFER__PLACE_ROOM];
        infer__describe_place(text, taken - (taken ? infer__utf8_unfinished(text, taken) : 0), place);
        infer__fail(err, INFER_ERROR_CORRUPT, "the text %s at %s",
                    taken < size ? "breaks the constraint" : "ends too soon", place);
    }
    infer__matcher_free(matcher);
    return matches;
}
