/* Writes the grammar of the JSON texts that a schema's formula allows. */

enum {
    INFER__NUMBER_LENGTH_MAX = 40,
    INFER__INDENT_MAX = 64,
    INFER__CASES_MAX = 1024,     /* into which "and" over "or" may split one value */
    INFER__KEY_PATTERNS_MAX = 64 /* for one object */
};

/* The rule for the values of a formula. Its body is written later, so schemas may be recursive and any depth. */
static infer__term infer__value_rule(infer__schema *schema, infer__term formula) {
    if (!formula) return INFER__NOTHING;
    const infer__term note = infer__make(schema->logic, INFER__NOTE_RULE, formula, 0, 0);
    const infer__term known = infer__node_of(schema->logic, note).link;
    if (known) return known;
    return infer__link(schema->logic, note, infer__make(schema->compiler->grammar, INFER__RULE, 0, 0, note));
}

static infer__term infer__spaced_value(infer__schema *schema, infer__term formula) {
    return infer__then(schema->compiler->grammar, infer__value_rule(schema, formula), schema->space);
}

static infer__term infer__quoted(infer__schema *schema, infer__term contents) {
    infer__terms *grammar = schema->compiler->grammar;
    return infer__then(grammar, schema->quote, infer__then(grammar, contents, schema->quote));
}

static infer__term infer__quoted_literal(infer__schema *schema, infer__term literal) {
    infer__terms *grammar = schema->compiler->grammar;
    const size_t first = grammar->operand_count;
    infer__gather(grammar, schema->quote);
    while (literal > INFER__EMPTY) {
        const infer__term character = infer__take_operand(schema->logic, INFER__SEQUENCE, &literal);
        infer__gather(grammar, infer__spell_in_json(schema->compiler, character));
    }
    infer__gather(grammar, schema->quote);
    return infer__join_sequence(grammar, first);
}

static infer__term infer__write_member(infer__schema *schema, infer__term key, infer__term formula) {
    infer__terms *grammar = schema->compiler->grammar;
    return infer__then(grammar, key, infer__then(grammar, schema->colon, infer__spaced_value(schema, formula)));
}

/* The facts of one case, with no "or" among them. */
typedef struct infer__case {
    infer__term facts; /* ALL_OF them */
    infer__term pattern;
    uint32_t least, most;
    uint32_t fixed_items;   /* how many lead that may each have a formula of their own */
    uint32_t unique_offset; /* 0 if items may repeat */
    uint32_t key_patterns;
} infer__case;

static infer__case infer__summarise(infer__schema *schema, infer__term facts) {
    infer__terms *terms = schema->logic;
    infer__case summary = {facts, INFER__ANYTHING, 0, INFER__UNBOUNDED, 0, 0, 0};
    while (facts) {
        const infer__term term = infer__take_operand(terms, INFER__ALL_OF, &facts);
        const infer__node fact = infer__node_of(terms, term);
        if (fact.kind == INFER__SIZE) {
            summary.least = INFER__MAX(summary.least, fact.a);
            summary.most = INFER__MIN(summary.most, fact.b);
        }
        if (fact.kind == INFER__ITEM) summary.fixed_items = INFER__MAX(summary.fixed_items, fact.a + 1);
        if (fact.kind == INFER__LATER_ITEMS) summary.fixed_items = INFER__MAX(summary.fixed_items, fact.a);
        if (fact.kind == INFER__UNIQUE) summary.unique_offset = fact.c;
        if (fact.kind == INFER__KEYED) summary.key_patterns++;
        if (fact.kind == INFER__REFUSED) {
            infer__refuse_at(schema, fact.c, fact.a ? " under 'not', 'if' or 'oneOf'" : ": it is not a known one");
        }
        if (!(fact.flags & INFER__STRUCTURAL)) summary.pattern = infer__both(terms, summary.pattern, term);
    }
    return summary;
}

/* Takes the members that were gathered in the grammar's pool from `first` on. */
static infer__term infer__write_set(infer__schema *schema, infer__member_set set, size_t first) {
    infer_constraint *constraint = schema->compiler->constraint;
    infer__terms *grammar = &constraint->terms;
    set.first = (uint32_t)constraint->members.count;
    set.count = (uint32_t)(grammar->operand_count - first);
    set.all = set.other;
    for (size_t i = first; i < grammar->operand_count; i++) {
        (void)INFER__LIST_ADD(grammar, constraint->members, grammar->operands[i]);
        set.all = infer__choice(grammar, grammar->operands[i], set.all);
    }
    grammar->operand_count = first;
    if (!INFER__LIST_ADD(grammar, constraint->sets, set)) return INFER__NOTHING;
    return infer__make(grammar, INFER__MEMBERS, (uint32_t)constraint->sets.count - 1, INFER__NOTHING, 0);
}

/* The members whose names are in `keys`, split by which of the remaining facts' patterns they are in. */
static infer__term infer__write_others(infer__schema *schema, infer__term facts, infer__term keys,
                                       infer__term formula) {
    infer__terms *terms = schema->logic;
    const infer__term spelled = formula ? infer__automaton_of(schema->compiler, keys, 0, INFER__UNBOUNDED) : formula;
    while (spelled && facts) {
        const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__ALL_OF, &facts));
        if (fact.kind != INFER__KEYED) continue;
        const infer__term inside = infer__both(terms, keys, fact.a), narrowed = infer__both(terms, formula, fact.b);
        const infer__term outside = infer__both(terms, keys, infer__not(terms, fact.a));
        const infer__term matching = infer__write_others(schema, facts, inside, narrowed);
        return infer__choice(schema->compiler->grammar, matching, infer__write_others(schema, facts, outside, formula));
    }
    return infer__write_member(schema, infer__quoted(schema, spelled), formula);
}

static infer__term infer__write_members(infer__schema *schema, const infer__case *object) {
    infer__terms *terms = schema->logic, *grammar = schema->compiler->grammar;
    if (object->key_patterns > INFER__KEY_PATTERNS_MAX) {
        return infer__too_complex(schema->compiler, "cannot enforce 'patternProperties': there are more than 64");
    }
    infer__member_set set = {
        0, 0, 0, object->least, object->most, INFER__NOTHING, INFER__NOTHING, !object->key_patterns};
    const size_t first = grammar->operand_count, first_name = terms->operand_count;
    for (int optional = 0; optional < 2; optional++) {
        for (infer__term facts = object->facts; facts;) {
            const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__ALL_OF, &facts));
            size_t i = first_name;
            if (fact.kind != (optional ? INFER__MEMBER : INFER__HAS)) continue;
            while (i < terms->operand_count && terms->operands[i] != fact.a) i++;
            if (i < terms->operand_count) continue;
            infer__gather(terms, fact.a);
            const infer__term formula = infer__member_formula(schema, object->facts, fact.a);
            infer__gather(grammar, infer__write_member(schema, infer__quoted_literal(schema, fact.a), formula));
            set.required += !optional;
        }
    }
    const infer__term unnamed = infer__not(terms, infer__combine(terms, INFER__ANY_OF, first_name));
    set.other = infer__write_others(schema, object->facts, unnamed, INFER__ANYTHING);
    if (set.other && set.least > set.required + 1) { /* a name could be repeated to make up the count */
        infer__too_complex(schema->compiler, "cannot enforce 'minProperties' where two or more names are left open");
    }
    return infer__write_set(schema, set, first);
}

static infer__term infer__item_formula(infer__schema *schema, infer__term facts, uint32_t index) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    while (facts && infer__compile_step(schema->compiler)) {
        const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__ALL_OF, &facts));
        if ((fact.kind == INFER__ITEM && fact.a == index) || (fact.kind == INFER__LATER_ITEMS && fact.a <= index)) {
            infer__gather(terms, fact.b);
        }
    }
    return infer__combine(terms, INFER__ALL_OF, first);
}

static infer__term infer__write_unique_items(infer__schema *schema, const infer__case *array) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term item = infer__item_formula(schema, array->facts, 0);
    const size_t first = grammar->operand_count;
    int is_enumeration = !array->fixed_items;
    for (uint32_t type = INFER__TYPE_NULL; type <= INFER__TYPE_OBJECT; type *= 2) {
        for (infer__term texts = infer__project(schema, item, type, 0); texts && is_enumeration;) {
            const infer__term text = infer__take_operand(schema->logic, INFER__ANY_OF, &texts);
            is_enumeration = type == INFER__TYPE_STRING && infer__flags_of(schema->logic, text) & INFER__LITERAL;
            if (is_enumeration)
                infer__gather(grammar, infer__then(grammar, infer__quoted_literal(schema, text), schema->space));
        }
    }
    if (!is_enumeration) infer__refuse_at(schema, array->unique_offset, " unless the items are an 'enum' of strings");
    const infer__member_set set = {0, 0, 0, array->least, array->most, INFER__NOTHING, INFER__NOTHING, 0};
    return infer__write_set(schema, set, first);
}

static infer__term infer__write_items(infer__schema *schema, const infer__case *array) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term comma = schema->compiler->constraint->comma;
    if (array->unique_offset && array->most > 1) return infer__write_unique_items(schema, array);
    const uint32_t fixed = INFER__MIN(INFER__MAX(array->fixed_items, 1u), array->most);
    const infer__term later = infer__spaced_value(schema, infer__item_formula(schema, array->facts, fixed));
    infer__term items =
        infer__repeat(grammar, infer__then(grammar, comma, later), INFER__MAX(array->least, fixed) - fixed,
                      array->most - (array->most == INFER__UNBOUNDED ? 0 : fixed));
    for (uint32_t i = fixed; i-- > 0;) {
        items = infer__then(grammar, infer__spaced_value(schema, infer__item_formula(schema, array->facts, i)), items);
        if (i) items = infer__then(grammar, comma, items);
        if (i >= array->least) items = infer__choice(grammar, items, INFER__EMPTY);
    }
    return items;
}

static infer__term infer__write_case(infer__schema *schema, infer__term facts, uint32_t type) {
    infer__compiler *compiler = schema->compiler;
    infer__terms *grammar = compiler->grammar;
    if (type == INFER__TYPE_NULL) return infer__word(grammar, "null");
    if (type < INFER__TYPE_NUMBER) return infer__word(grammar, type == INFER__TYPE_TRUE ? "true" : "false");
    if (type == INFER__TYPE_NUMBER) {
        const infer__term pattern =
            infer__both(schema->logic, facts, infer__own_pattern(compiler, INFER__NUMBER_PATTERN));
        const infer__term number = infer__automaton_of(compiler, pattern, 0, INFER__NUMBER_LENGTH_MAX);
        return number ? number : infer__automaton_of(compiler, pattern, 0, INFER__DECIMAL_MAX);
    }
    const infer__case summary = infer__summarise(schema, facts);
    if (type == INFER__TYPE_STRING) {
        return infer__quoted(schema, infer__automaton_of(compiler, summary.pattern, summary.least, summary.most));
    }
    const int is_array = type == INFER__TYPE_ARRAY;
    const infer__term contents =
        is_array ? infer__write_items(schema, &summary) : infer__write_members(schema, &summary);
    const infer__term closed = infer__then(grammar, contents, infer__single(grammar, is_array ? ']' : '}'));
    return infer__then(grammar, infer__single(grammar, is_array ? '[' : '{'),
                       infer__then(grammar, schema->space, closed));
}

/* Splits a projection at each "or" that is not within a pattern. */
static infer__term infer__write_cases(infer__schema *schema, infer__term formula, uint32_t type) {
    infer__terms *terms = schema->logic;
    if (!formula) return INFER__NOTHING;
    const size_t first = terms->operand_count;
    infer__term choices = INFER__NOTHING, written = INFER__NOTHING;
    for (infer__term facts = formula; facts;) {
        const infer__term term = infer__take_operand(terms, INFER__ALL_OF, &facts);
        const infer__node fact = infer__node_of(terms, term);
        if (!choices && fact.kind == INFER__ANY_OF && fact.flags & INFER__STRUCTURAL) {
            choices = term;
        } else {
            infer__gather(terms, term);
        }
    }
    const infer__term shared = infer__combine(terms, INFER__ALL_OF, first);
    if (!choices) return infer__write_case(schema, formula, type);
    schema->depth++;
    while (choices && !schema->compiler->err->code) {
        if (schema->depth > 1 && (++schema->cases > INFER__CASES_MAX || schema->depth > INFER__NESTING_MAX / 2)) {
            infer__too_complex(schema->compiler, "its 'oneOf', 'anyOf', 'if' or 'not' keywords make over 1024 cases");
        }
        const infer__term choice = infer__take_operand(terms, INFER__ANY_OF, &choices);
        const infer__node node = infer__node_of(terms, choice);
        /* Of the ways to fail a schema, one that cannot be enforced is left out if there is another. */
        if (node.kind == INFER__REFUSED && node.a && (choices || written)) continue;
        const infer__term values = infer__write_cases(schema, infer__both(terms, shared, choice), type);
        written = infer__choice(schema->compiler->grammar, values, written);
    }
    schema->depth--;
    return written;
}

/* White space as people write it, and no more, so that a model cannot go on for ever. */
static infer__term infer__write_punctuation(infer__schema *schema) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term space = infer__single(grammar, ' ');
    const infer__term blank = infer__choice(grammar, space, infer__single(grammar, '\t'));
    const infer__term newline = infer__choice(grammar, infer__word(grammar, "\n"), infer__word(grammar, "\r\n"));
    const infer__term indent = infer__repeat(grammar, blank, 0, INFER__INDENT_MAX);
    const infer__term line_break = infer__then(grammar, infer__repeat(grammar, newline, 1, 2), indent);
    schema->space = infer__then(grammar, infer__repeat(grammar, blank, 0, 4), infer__repeat(grammar, line_break, 0, 1));
    schema->quote = infer__single(grammar, '"');
    schema->colon = infer__then(grammar, infer__single(grammar, ':'), schema->space);
    schema->colon = infer__then(grammar, infer__repeat(grammar, space, 0, 1), schema->colon);
    schema->compiler->constraint->comma = infer__then(grammar, infer__single(grammar, ','), schema->space);
    return infer__repeat(grammar, newline, 0, 1);
}

static void infer__compile_schema(infer__compiler *compiler, size_t size) {
    infer_constraint *constraint = compiler->constraint;
    const infer_json *root = infer_json_parse(compiler->source, size, &constraint->heap.host, compiler->err);
    if (!root) return;
    infer__schema schema;
    INFER__ZERO(schema);
    schema.compiler = compiler;
    schema.logic = compiler->logic;
    schema.root = root;
    schema.decoded = ((const infer__json_document *)((const char *)root - offsetof(infer__json_document, root)))->text;
    schema.has_inner_id = infer__has_inner_id(root);
    schema.plain_number = infer__own_pattern(compiler, INFER__PLAIN_NUMBER_PATTERN);
    schema.short_number = infer__own_pattern(compiler, INFER__SHORT_NUMBER_PATTERN);
    const infer__term ending = infer__write_punctuation(&schema);
    const infer__term value = infer__value_rule(&schema, infer__read_schema(&schema, root, root));
    constraint->root = infer__then(compiler->grammar, schema.space, infer__then(compiler->grammar, value, ending));

    for (infer__term note = 0; note < schema.logic->count && !compiler->err->code; note++) {
        const infer__node node = infer__node_of(schema.logic, note);
        if (node.kind != INFER__NOTE_RULE) continue;
        infer__term body = INFER__NOTHING;
        schema.cases = 0;
        for (uint32_t type = INFER__TYPE_NULL; type <= INFER__TYPE_OBJECT; type *= 2) {
            const infer__term values = infer__write_cases(&schema, infer__project(&schema, node.a, type, 0), type);
            body = infer__choice(compiler->grammar, values, body);
        }
        infer__link(compiler->grammar, node.link, body);
    }
    infer_json_free(root);
    infer__analyse(compiler);
    if (!(infer__flags_of(compiler->grammar, constraint->root) & INFER__LIVE)) {
        infer__too_complex(compiler, "there is no value that it surely allows");
    }
}
