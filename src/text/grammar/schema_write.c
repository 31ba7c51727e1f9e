/* Writes the grammar of the texts that a schema's formula allows. */

enum {
    INFER__NUMBER_LENGTH_MAX = 40,
    INFER__INDENT_MAX = 64,
    INFER__CASES_MAX = 1024,     /* into which "and" over "or" may split one value */
    INFER__KEY_PATTERNS_MAX = 64 /* for one object */
};

enum {
    INFER__ROLE_VALUE,
    INFER__ROLE_ARGUMENTS, /* a call's whole object */
    INFER__ROLE_UNLISTED   /* an argument that the schema does not name, so that its text alone must show its type */
};

/* The rule for the values of a formula. Its body is written later, so schemas may be recursive and any depth. */
static infer__term infer__value_rule(infer__schema *schema, infer__term formula, infer__dialect dialect,
                                     uint32_t role) {
    if (!formula) return INFER__NOTHING;
    const infer__term note = infer__make(schema->logic, INFER__NOTE_RULE, formula, dialect, role);
    const infer__term known = infer__node_of(schema->logic, note).link;
    if (known) return known;
    return infer__link(schema->logic, note, infer__make(schema->compiler->grammar, INFER__RULE, 0, 0, note));
}

/* A value inside the one being written. */
static infer__term infer__spaced_value(infer__schema *schema, infer__term formula) {
    const infer__dialect dialect = schema->dialect == INFER__DIALECT_XML ? INFER__DIALECT_PYTHON : schema->dialect;
    const infer__term value = infer__value_rule(schema, formula, dialect, INFER__ROLE_VALUE);
    return infer__then(schema->compiler->grammar, value, schema->space);
}

static int infer__writes_arguments_in(const infer__schema *schema, infer__dialect dialect) {
    return schema->role == INFER__ROLE_ARGUMENTS && schema->dialect == dialect;
}

static int infer__has_bare_names(const infer__schema *schema) {
    return schema->dialect == INFER__DIALECT_GEMMA || (schema->role == INFER__ROLE_ARGUMENTS && schema->dialect);
}

static infer__term infer__between(infer__terms *terms, const char *before, infer__term inside, const char *after) {
    return infer__then(terms, infer__word(terms, before), infer__then(terms, inside, infer__word(terms, after)));
}

/* The pattern of the texts that hold `text`. */
static infer__term infer__holding(infer__terms *terms, const char *text) {
    return infer__then(terms, infer__repeat(terms, infer__any_character(terms), 0, INFER__UNBOUNDED),
                       infer__then(terms, infer__word(terms, text), INFER__ANYTHING));
}

/* Text with no escapes, which is in `pattern` and not in `excluded`. */
static infer__term infer__bare_text(infer__compiler *compiler, infer__term pattern, infer__term excluded,
                                    uint32_t least, uint32_t most) {
    compiler->spells_plainly = 1;
    pattern = infer__both(compiler->logic, pattern, infer__not(compiler->logic, excluded));
    const infer__term text = infer__automaton_of(compiler, pattern, least, most);
    compiler->spells_plainly = 0;
    return text;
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

#define INFER__BARE_NAME_PATTERN "[\\w.$-]+"

static infer__term infer__write_name(infer__schema *schema, infer__term literal) {
    infer__compiler *compiler = schema->compiler;
    if (infer__writes_arguments_in(schema, INFER__DIALECT_XML))
        return infer__bare_text(compiler, literal, infer__holding(schema->logic, ">"), 0, INFER__UNBOUNDED);
    const int is_bare =
        infer__has_bare_names(schema) &&
        infer__pattern_matches(compiler, infer__own_pattern(compiler, INFER__BARE_NAME_PATTERN), literal);
    return is_bare ? infer__automaton_of(compiler, literal, 0, INFER__UNBOUNDED)
                   : infer__quoted_literal(schema, literal);
}

static infer__term infer__write_member(infer__schema *schema, infer__term key, infer__term formula, uint32_t role) {
    infer__terms *grammar = schema->compiler->grammar;
    if (infer__writes_arguments_in(schema, INFER__DIALECT_XML)) {
        const infer__term value = infer__value_rule(schema, formula, INFER__DIALECT_XML, role);
        return infer__then(grammar, infer__between(grammar, "<parameter=", key, ">\n"),
                           infer__between(grammar, "", value, "\n</parameter>"));
    }
    const int is_keyword = infer__writes_arguments_in(schema, INFER__DIALECT_PYTHON);
    const infer__term colon = is_keyword ? infer__single(grammar, '=') : schema->colon;
    return infer__then(grammar, key, infer__then(grammar, colon, infer__spaced_value(schema, formula)));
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
    set.comma = infer__writes_arguments_in(schema, INFER__DIALECT_XML) ? infer__single(grammar, '\n') : schema->comma;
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
    const infer__term key = infer__has_bare_names(schema) ? spelled : infer__quoted(schema, spelled);
    return infer__write_member(schema, key, formula, INFER__ROLE_UNLISTED);
}

/* Whether a MEMBER fact stands for a name that is not required. Of several with one name, just one does. */
static int infer__introduces_optional(infer__schema *schema, infer__term facts, infer__term member) {
    const infer__term name = infer__node_of(schema->logic, member).a;
    if (infer__facts_about(schema, facts, INFER__HAS, name)) return 0;
    return infer__node_of(schema->logic, infer__facts_about(schema, facts, INFER__MEMBER, name)).a == member;
}

enum { INFER__UNASKED_MEMBERS = 3 };

static infer__term infer__write_members(infer__schema *schema, const infer__case *object) {
    infer__terms *terms = schema->logic, *grammar = schema->compiler->grammar;
    if (object->key_patterns > INFER__KEY_PATTERNS_MAX) {
        return infer__too_complex(schema->compiler, "cannot enforce 'patternProperties': there are more than 64");
    }
    infer__member_set set = {
        0, 0, 0, object->least, object->most, INFER__NOTHING, INFER__NOTHING, !object->key_patterns, INFER__NOTHING};
    const size_t first = grammar->operand_count, first_name = terms->operand_count;
    for (int optional = 0; optional < 2; optional++) {
        for (infer__term facts = object->facts; facts;) {
            const infer__term term = infer__take_operand(terms, INFER__ALL_OF, &facts);
            const infer__node fact = infer__node_of(terms, term);
            if (fact.kind != (optional ? INFER__MEMBER : INFER__HAS)) continue;
            if (optional && !infer__introduces_optional(schema, object->facts, term)) continue;
            infer__gather(terms, fact.a);
            const infer__term formula = infer__part_formula(schema, object->facts, INFER__MEMBER, fact.a);
            infer__gather(grammar,
                          infer__write_member(schema, infer__write_name(schema, fact.a), formula, INFER__ROLE_VALUE));
            set.required += !optional;
        }
    }
    /* A small model would add members without end, so a schema that lists some and asks for no more leaves room for
     * few. */
    const uint32_t listed = (uint32_t)(terms->operand_count - first_name);
    if (listed && !object->key_patterns && set.most == INFER__UNBOUNDED && !schema->is_for_tools)
        set.most = INFER__MAX(listed + INFER__UNASKED_MEMBERS, set.least);
    /* A function takes no argument that its schema does not mention. */
    const int is_closed = schema->is_for_tools && !object->key_patterns &&
                          (terms->operand_count > first_name || schema->role == INFER__ROLE_ARGUMENTS);
    infer__term unnamed = infer__not(terms, infer__combine(terms, INFER__ANY_OF, first_name));
    if (infer__has_bare_names(schema))
        unnamed = infer__both(terms, unnamed, infer__own_pattern(schema->compiler, INFER__BARE_NAME_PATTERN));
    if (!is_closed) set.other = infer__write_others(schema, object->facts, unnamed, INFER__ANYTHING);
    if (set.other && set.least > set.required + 1) { /* a name could be repeated to make up the count */
        infer__too_complex(schema->compiler, "cannot enforce 'minProperties' where two or more names are left open");
    }
    return infer__write_set(schema, set, first);
}

static int infer__is_only_string(infer__schema *schema, infer__term formula) {
    for (uint32_t type = INFER__TYPE_NULL; type <= INFER__TYPE_OBJECT; type *= 2) {
        if (type != INFER__TYPE_STRING && infer__project(schema, formula, type, 0)) return 0;
    }
    return 1;
}

/* No grammar can keep strings apart, so the matcher refuses the quote that would end a repeat. That is no dead end
 * only where any string may go on. */
static infer__term infer__write_unique_strings(infer__schema *schema, const infer__case *array, uint32_t least_length) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term text = infer__automaton_of(schema->compiler, INFER__ANYTHING, least_length, INFER__UNBOUNDED);
    const infer__term end = infer__then(grammar, infer__make(grammar, INFER__RANGE, '"', '"', 1), schema->space);
    const infer__term item = infer__then(grammar, schema->quote, infer__then(grammar, text, end));
    const infer__term later =
        infer__repeat(grammar, infer__then(grammar, schema->comma, item), array->least - (array->least > 0),
                      array->most - (array->most != INFER__UNBOUNDED));
    schema->compiler->constraint->has_unique_items = 1;
    return infer__repeat(grammar, infer__then(grammar, item, later), array->least > 0, 1);
}

static infer__term infer__write_unique_items(infer__schema *schema, const infer__case *array) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term item = infer__part_formula(schema, array->facts, INFER__ITEM, 0);
    infer__term texts = infer__project(schema, item, INFER__TYPE_STRING, 0);
    int is_enforced = !array->fixed_items && infer__is_only_string(schema, item);
    const infer__node size = infer__node_of(schema->logic, texts);
    if (is_enforced && (texts == INFER__ANYTHING || (size.kind == INFER__SIZE && size.b == INFER__UNBOUNDED)))
        return infer__write_unique_strings(schema, array, size.a);

    const size_t first = grammar->operand_count;
    while (texts && is_enforced) {
        const infer__term text = infer__take_operand(schema->logic, INFER__ANY_OF, &texts);
        is_enforced = (infer__flags_of(schema->logic, text) & INFER__LITERAL) != 0;
        if (is_enforced)
            infer__gather(grammar, infer__then(grammar, infer__quoted_literal(schema, text), schema->space));
    }
    if (!is_enforced) {
        infer__refuse_at(schema, array->unique_offset,
                         " unless the items are strings, from an 'enum' or with no rule but 'minLength'");
    }
    const infer__member_set set = {
        0, 0, 0, array->least, array->most, INFER__NOTHING, INFER__NOTHING, 0, INFER__NOTHING};
    return infer__write_set(schema, set, first);
}

static infer__term infer__write_items(infer__schema *schema, const infer__case *array) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term comma = schema->comma;
    if (array->unique_offset && array->most > 1) return infer__write_unique_items(schema, array);
    const uint32_t fixed = INFER__MIN(INFER__MAX(array->fixed_items, 1u), array->most);
    const infer__term later =
        infer__spaced_value(schema, infer__part_formula(schema, array->facts, INFER__ITEM, fixed));
    infer__term items =
        infer__repeat(grammar, infer__then(grammar, comma, later), INFER__MAX(array->least, fixed) - fixed,
                      array->most - (array->most == INFER__UNBOUNDED ? 0 : fixed));
    for (uint32_t i = fixed; i-- > 0;) {
        items = infer__then(
            grammar, infer__spaced_value(schema, infer__part_formula(schema, array->facts, INFER__ITEM, i)), items);
        if (i) items = infer__then(grammar, comma, items);
        if (i >= array->least) items = infer__choice(grammar, items, INFER__EMPTY);
    }
    return items;
}

static infer__term infer__write_constant(infer__schema *schema, const char *in_json, const char *in_python) {
    infer__terms *grammar = schema->compiler->grammar;
    const int knows_python = schema->dialect == INFER__DIALECT_PYTHON || schema->dialect == INFER__DIALECT_XML;
    return infer__choice(grammar, infer__word(grammar, in_json),
                         infer__word(grammar, knows_python ? in_python : in_json));
}

static infer__term infer__write_string(infer__schema *schema, const infer__case *string) {
    infer__compiler *compiler = schema->compiler;
    if (schema->dialect != INFER__DIALECT_GEMMA && schema->dialect != INFER__DIALECT_XML)
        return infer__quoted(schema, infer__automaton_of(compiler, string->pattern, string->least, string->most));
    const int is_gemma = schema->dialect == INFER__DIALECT_GEMMA;
    infer__term excluded = infer__holding(schema->logic, is_gemma ? INFER__GEMMA_QUOTE : "</parameter>");
    const infer__term formula = infer__node_of(schema->logic, schema->next_note).a;
    if (!is_gemma && (schema->role == INFER__ROLE_UNLISTED || !infer__is_only_string(schema, formula))) {
        static const char other_values[] = "\\s*([\\[{(][^]*|([Tt]rue|[Ff]alse|null|None|-?\\d[\\d.eE+-]*)\\s*)";
        excluded = infer__either(schema->logic, excluded, infer__own_pattern(compiler, other_values));
    }
    const infer__term text = infer__bare_text(compiler, string->pattern, excluded, string->least, string->most);
    if (!is_gemma) return text;
    return infer__then(compiler->grammar, schema->gemma_quote,
                       infer__then(compiler->grammar, text, schema->gemma_quote));
}

static infer__term infer__write_case(infer__schema *schema, infer__term facts, uint32_t type) {
    infer__compiler *compiler = schema->compiler;
    infer__terms *grammar = compiler->grammar;
    if (type == INFER__TYPE_NULL) return infer__write_constant(schema, "null", "None");
    if (type == INFER__TYPE_TRUE) return infer__write_constant(schema, "true", "True");
    if (type == INFER__TYPE_FALSE) return infer__write_constant(schema, "false", "False");
    if (type == INFER__TYPE_NUMBER) {
        const infer__term pattern =
            infer__both(schema->logic, facts, infer__own_pattern(compiler, INFER__NUMBER_PATTERN));
        const infer__term number = infer__automaton_of(compiler, pattern, 0, INFER__NUMBER_LENGTH_MAX);
        return number ? number : infer__automaton_of(compiler, pattern, 0, INFER__DECIMAL_MAX);
    }
    const infer__case summary = infer__summarise(schema, facts);
    if (type == INFER__TYPE_STRING) return infer__write_string(schema, &summary);
    const int is_array = type == INFER__TYPE_ARRAY;
    infer__term contents = is_array ? infer__write_items(schema, &summary) : infer__write_members(schema, &summary);
    if (infer__writes_arguments_in(schema, INFER__DIALECT_XML)) return contents;
    contents = infer__then(grammar, schema->space, contents);
    if (infer__writes_arguments_in(schema, INFER__DIALECT_PYTHON)) return infer__between(grammar, "(", contents, ")");
    return is_array ? infer__between(grammar, "[", contents, "]") : infer__between(grammar, "{", contents, "}");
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
static void infer__write_punctuation(infer__schema *schema) {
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
    schema->comma = infer__then(grammar, infer__single(grammar, ','), schema->space);
}

/* Returns the source's JSON, for the caller to free, or NULL. */
static const infer_json *infer__schema_start(infer__schema *schema, infer__compiler *compiler, size_t size) {
    const infer_json *json = infer_json_parse(compiler->source, size, &compiler->constraint->heap.host, compiler->err);
    if (!json) return NULL;
    INFER__ZERO(*schema);
    schema->compiler = compiler;
    schema->logic = compiler->logic;
    schema->decoded = ((const infer__json_document *)((const char *)json - offsetof(infer__json_document, root)))->text;
    schema->plain_number = infer__own_pattern(compiler, INFER__PLAIN_NUMBER_PATTERN);
    schema->short_number = infer__own_pattern(compiler, INFER__SHORT_NUMBER_PATTERN);
    infer__write_punctuation(schema);
    return json;
}

/* The rule for the schema at `root`, which lies in the source, with all the rules that it needs. NULL says nothing. */
static infer__term infer__write_schema(infer__schema *schema, const infer_json *root, infer__dialect dialect,
                                       uint32_t role) {
    infer__compiler *compiler = schema->compiler;
    schema->root = root;
    schema->has_inner_id = root && infer__has_inner_id(root);
    const infer__term formula = root ? infer__read_schema(schema, root, root) : (infer__term)INFER__ANYTHING;
    const infer__term rule = infer__value_rule(schema, formula, dialect, role);
    for (; schema->next_note < schema->logic->count && !compiler->err->code; schema->next_note++) {
        const infer__node node = infer__node_of(schema->logic, schema->next_note);
        if (node.kind != INFER__NOTE_RULE) continue;
        infer__term body = INFER__NOTHING;
        schema->cases = 0;
        schema->dialect = (infer__dialect)node.b;
        schema->role = node.c;
        uint32_t type = node.c == INFER__ROLE_ARGUMENTS ? INFER__TYPE_OBJECT : INFER__TYPE_NULL;
        for (; type <= INFER__TYPE_OBJECT; type *= 2) {
            const infer__term values = infer__write_cases(schema, infer__project(schema, node.a, type, 0), type);
            body = infer__choice(compiler->grammar, values, body);
        }
        infer__link(compiler->grammar, node.link, body);
    }
    return rule;
}

static void infer__finish_schema(infer__compiler *compiler, infer__term root) {
    compiler->constraint->root = root;
    infer__analyse(compiler);
    if (!(infer__flags_of(compiler->grammar, root) & INFER__LIVE))
        infer__too_complex(compiler, "there is no value that it surely allows");
}

static void infer__compile_schema(infer__compiler *compiler, size_t size) {
    infer__terms *grammar = compiler->grammar;
    infer__schema schema;
    const infer_json *json = infer__schema_start(&schema, compiler, size);
    if (!json) return;
    const infer__term value = infer__write_schema(&schema, json, INFER__DIALECT_JSON, INFER__ROLE_VALUE);
    infer_json_free(json);
    const infer__term newline = infer__choice(grammar, infer__word(grammar, "\n"), infer__word(grammar, "\r\n"));
    const infer__term ended = infer__then(grammar, value, infer__repeat(grammar, newline, 0, 1));
    infer__finish_schema(compiler, infer__then(grammar, schema.space, ended));
}
