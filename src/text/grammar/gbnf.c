/* Reads llama.cpp's GBNF. */

#define INFER__GBNF_NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

/* Skips blanks and comments, and perhaps the ends of lines. */
static void infer__gbnf_skip(infer__scanner *scanner, int across_lines) {
    for (;;) {
        infer__scan_skip(scanner, across_lines ? " \t\r\n" : " \t");
        if (!infer__scan_word(scanner, "#")) return;
        while (scanner->at < scanner->end && !infer__scan_sees(scanner, "\r\n")) scanner->at++;
    }
}

static uint32_t infer__gbnf_character(infer__scanner *scanner) {
    if (!infer__scan_word(scanner, "\\")) return infer__scan_character(scanner);
    if (infer__scan_word(scanner, "x")) return infer__scan_hex(scanner, 2, 2);
    if (infer__scan_word(scanner, "u")) return infer__scan_hex(scanner, 4, 4);
    if (infer__scan_word(scanner, "U")) return infer__scan_hex(scanner, 8, 8);
    if (infer__scan_word(scanner, "t")) return '\t';
    if (infer__scan_word(scanner, "r")) return '\r';
    if (infer__scan_word(scanner, "n")) return '\n';
    if (infer__scan_sees(scanner, "\\\"[]-^")) return infer__scan_character(scanner);
    return infer__scan_fail(scanner, "unknown escape");
}

/* Whether a string, class or token that began at `start` goes on. */
static int infer__gbnf_continues(infer__scanner *scanner, const char *start, const char *closer) {
    if (scanner->at < scanner->end) return !infer__scan_word(scanner, closer);
    scanner->at = start;
    return (int)infer__scan_fail(scanner, "this is never closed");
}

static infer__term infer__gbnf_string(infer__scanner *scanner, const char *start) {
    infer__terms *terms = scanner->compiler->grammar;
    const size_t first = terms->operand_count;
    while (infer__gbnf_continues(scanner, start, "\"")) {
        if (infer__scan_word(scanner, "\r\n")) scanner->at--; /* a line's end, however the file was saved */
        const uint32_t character = infer__gbnf_character(scanner);
        infer__gather(terms, infer__spell_utf8(terms, character, character));
    }
    return infer__join_sequence(terms, first);
}

static infer__term infer__gbnf_class(infer__scanner *scanner, const char *start) {
    infer__compiler *compiler = scanner->compiler;
    const int is_negated = infer__scan_word(scanner, "^");
    while (infer__gbnf_continues(scanner, start, "]")) {
        const uint32_t first = infer__gbnf_character(scanner);
        uint32_t last = first;
        if (scanner->end - scanner->at > 1 && scanner->at[1] != ']' && infer__scan_word(scanner, "-")) {
            last = infer__gbnf_character(scanner);
        }
        if (first > last) infer__scan_fail(scanner, "the ends of a range are in the wrong order");
        infer__add_characters(compiler, first, last);
    }
    return infer__spell_plainly(compiler, infer__character_set(compiler, 0, is_negated));
}

/* <name>, <[id]>, or either after a '!'. */
static infer__term infer__gbnf_token(infer__scanner *scanner) {
    infer_constraint *constraint = scanner->compiler->constraint;
    infer__token_element element = {NULL, INFER__NO_TOKEN, infer__scan_word(scanner, "!")};
    const char *start = scanner->at;
    uint32_t id = 0;
    if (infer__scan_word(scanner, "<[")) {
        if (!infer__scan_count(scanner, &id) || !infer__scan_word(scanner, "]>")) {
            return infer__scan_fail(scanner, "expected a token id, as in <[123]>");
        }
        element.id = (int32_t)id;
    } else {
        if (!infer__scan_word(scanner, "<")) return infer__scan_fail(scanner, "expected a token after '!'");
        while (infer__gbnf_continues(scanner, start, ">")) infer__scan_character(scanner);
        const size_t size = (size_t)(scanner->at - start);
        char *name =
            (char *)infer__arena_take(&constraint->names, &constraint->heap, size + 1, "names", scanner->compiler->err);
        if (!name) return INFER__NOTHING;
        element.name = (const char *)memcpy(name, start, size);
        name[size] = '\0';
    }
    if (!INFER__LIST_ADD(&constraint->terms, constraint->tokens, element)) return INFER__NOTHING;
    return infer__make(&constraint->terms, INFER__TOKEN, (uint32_t)constraint->tokens.count - 1, 0, 0);
}

static infer__term infer__gbnf_rule_note(infer__compiler *compiler, const char *name, size_t size) {
    return infer__make(compiler->logic, INFER__NOTE_RULE, infer__literal(compiler->logic, name, size), 0, 0);
}

/* Reads a name. The rule has no body until it is defined. */
static infer__term infer__gbnf_rule(infer__scanner *scanner) {
    infer__compiler *compiler = scanner->compiler;
    const char *name = scanner->at;
    infer__scan_skip(scanner, INFER__GBNF_NAME);
    const uint32_t size = (uint32_t)(scanner->at - name);
    if (!size) return infer__scan_fail(scanner, "expected the name of a rule");
    const infer__term note = infer__gbnf_rule_note(compiler, name, size);
    const infer__term known = infer__node_of(compiler->logic, note).link;
    if (known) return known;
    const uint32_t offset = (uint32_t)(name - compiler->source);
    return infer__link(compiler->logic, note, infer__make(compiler->grammar, INFER__RULE, offset, size, 0));
}

static infer__term infer__gbnf_choices(infer__scanner *scanner);

static infer__term infer__gbnf_element(infer__scanner *scanner) {
    const char *start = scanner->at;
    if (infer__scan_word(scanner, "\"")) return infer__gbnf_string(scanner, start);
    if (infer__scan_word(scanner, "[")) return infer__gbnf_class(scanner, start);
    if (infer__scan_word(scanner, ".")) return infer__spell_utf8(scanner->compiler->grammar, 0, INFER__LAST_CHARACTER);
    if (infer__scan_sees(scanner, "<!")) return infer__gbnf_token(scanner);
    if (!infer__scan_word(scanner, "(")) return infer__gbnf_rule(scanner);
    if (scanner->depth == INFER__NESTING_MAX) return infer__scan_fail(scanner, "groups are nested more than 256 deep");
    scanner->depth++;
    const infer__term group = infer__gbnf_choices(scanner);
    scanner->depth--;
    return infer__gbnf_continues(scanner, start, ")") ? infer__scan_fail(scanner, "expected ')'") : group;
}

/* A rule ends with its line, except inside a group and next to a '|'. */
static infer__term infer__gbnf_choices(infer__scanner *scanner) {
    infer__terms *terms = scanner->compiler->grammar;
    infer__term choices = INFER__NOTHING;
    const char *line_end;
    do {
        const size_t first = terms->operand_count;
        infer__gbnf_skip(scanner, 1);
        while (infer__scan_sees(scanner, "\"[.<!(" INFER__GBNF_NAME)) {
            infer__term element = infer__gbnf_element(scanner);
            do {
                infer__gbnf_skip(scanner, scanner->depth);
            } while (infer__scan_repeat(scanner, terms, " \t\r\n", &element));
            infer__gather(terms, element);
        }
        choices = infer__choice(terms, infer__join_sequence(terms, first), choices);
        line_end = scanner->at;
        infer__gbnf_skip(scanner, 1);
    } while (infer__scan_word(scanner, "|"));
    scanner->at = line_end;
    return choices;
}

static void infer__gbnf_definition(infer__scanner *scanner) {
    infer__terms *terms = scanner->compiler->grammar;
    const infer__term rule = infer__gbnf_rule(scanner);
    infer__gbnf_skip(scanner, 0);
    if (!infer__scan_word(scanner, "::=")) infer__scan_fail(scanner, "expected '::='");
    infer__link(terms, rule, infer__gbnf_choices(scanner));
    if (rule) infer__own_node(terms, rule)->mark = 1;
    if (scanner->at < scanner->end && !infer__scan_sees(scanner, "\r\n")) {
        infer__scan_fail(scanner, "expected an element, a repetition, '|' or the end of the line");
    }
}

static void infer__compile_gbnf(infer__compiler *compiler, size_t size) {
    infer__scanner scanner = {compiler, compiler->source, compiler->source + size, NULL, NULL, 0};
    if (infer__scan_sees(&scanner, "\xff\xfe")) infer__scan_fail(&scanner, "the text is UTF-16, and must be UTF-8");
    for (infer__gbnf_skip(&scanner, 1); scanner.at < scanner.end; infer__gbnf_skip(&scanner, 1)) {
        infer__gbnf_definition(&scanner);
    }
    if (scanner.problem) {
        const size_t offset = (size_t)(scanner.problem_at - compiler->source);
        infer__fail_at(compiler, INFER_ERROR_CORRUPT, offset, "%s", scanner.problem);
    }
    for (size_t i = 0; i < compiler->grammar->count; i++) {
        const infer__node *rule = &compiler->grammar->nodes[i];
        if (rule->kind != INFER__RULE || rule->mark) continue;
        infer__fail_at(compiler, INFER_ERROR_CORRUPT, rule->a, "rule '%.*s' is not defined", (int)rule->b,
                       compiler->source + rule->a);
    }
    const infer__term note = infer__gbnf_rule_note(compiler, "root", 4);
    const infer__term root = compiler->constraint->root = infer__node_of(compiler->logic, note).link;
    if (!root) infer__fail_at(compiler, INFER_ERROR_CORRUPT, 0, "there is no rule named 'root'");
    infer__analyse(compiler);
    const infer__node node = infer__node_of(compiler->grammar, root);
    if (!(node.flags & INFER__LIVE)) infer__fail_at(compiler, INFER_ERROR_CORRUPT, node.a, "no text can finish 'root'");
}
