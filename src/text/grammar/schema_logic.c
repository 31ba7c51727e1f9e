/* Projects a formula onto one type of value: what it says of that type, with references followed and no "not" or
 * "one of" left outside patterns. A result may allow fewer values than the formula, and never more. */

static infer__term infer__referenced(infer__schema *schema, infer__term reference) {
    const infer__node node = infer__node_of(schema->logic, reference);
    if (node.link) return node.link - 1;
    const uint32_t address[2] = {node.a, node.b};
    const infer_json *target;
    memcpy((void *)&target, address, sizeof(void *));
    return infer__link(schema->logic, reference, infer__read_schema(schema, target, target) + 1) - 1;
}

/* What the ALL_OF `facts` about an object say of the member with this literal name. */
static infer__term infer__member_formula(infer__schema *schema, infer__term facts, infer__term name) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    while (facts && infer__compile_step(schema->compiler)) {
        const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__ALL_OF, &facts));
        if ((fact.kind == INFER__MEMBER && fact.a == name) ||
            (fact.kind == INFER__KEYED && infer__pattern_matches(schema->compiler, fact.a, name))) {
            infer__gather(terms, fact.b);
        }
    }
    return infer__combine(terms, INFER__ALL_OF, first);
}

/* Whether a formula plainly rules out arrays and objects. */
static int infer__is_scalar(infer__schema *schema, infer__term formula, int references_left) {
    if (!formula) return 1;
    while (formula) {
        const infer__term term = infer__take_operand(schema->logic, INFER__ALL_OF, &formula);
        const infer__node fact = infer__node_of(schema->logic, term);
        if (fact.kind == INFER__TYPES && !(fact.a & (INFER__TYPE_ARRAY | INFER__TYPE_OBJECT))) return 1;
        if (fact.kind == INFER__REFERENCE && references_left &&
            infer__is_scalar(schema, infer__referenced(schema, term), references_left - 1)) {
            return 1;
        }
    }
    return 0;
}

/* Whether no scalar fits both formulas. Patterns are too narrow to show that two numbers must differ, unless one of
 * the formulas is denied outright. */
static int infer__scalars_differ(infer__schema *schema, infer__term a, infer__term b) {
    infer__terms *terms = schema->logic;
    if (!infer__is_scalar(schema, a, 2) && !infer__is_scalar(schema, b, 2)) return 0;
    for (uint32_t type = INFER__TYPE_NULL; type <= INFER__TYPE_STRING; type *= 2) {
        const infer__term in_a = infer__project(schema, a, type, 0), not_in_b = infer__project(schema, b, type, 1);
        if (!in_a || not_in_b == INFER__ANYTHING) continue;
        if ((infer__flags_of(terms, in_a) | infer__flags_of(terms, not_in_b)) & INFER__STRUCTURAL) return 0;
        if (infer__flags_of(terms, in_a) & INFER__LITERAL) {
            if (!infer__pattern_matches(schema->compiler, not_in_b, in_a)) return 0;
            continue;
        }
        const infer__term doubtful = infer__both(terms, in_a, infer__not(terms, not_in_b));
        if (infer__automaton_of(schema->compiler, doubtful, 0, INFER__UNBOUNDED)) return 0;
    }
    return 1;
}

/* Whether every object that is written for the facts `a` surely fails the case `b`, by a member that one of the two
 * requires, or that the facts `around` both do. This spares "one of" the denial of each other case. */
static int infer__objects_differ(infer__schema *schema, infer__term a, infer__term b, infer__term around) {
    infer__terms *terms = schema->logic;
    const infer__term lists[] = {around, a, b};
    for (size_t i = 0; i < INFER__COUNT(lists); i++) {
        for (infer__term facts = lists[i]; facts;) {
            const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__ALL_OF, &facts));
            if (fact.kind != INFER__HAS) continue;
            const infer__term in_a = infer__member_formula(schema, a, fact.a);
            if (infer__scalars_differ(schema, in_a, infer__member_formula(schema, b, fact.a))) return 1;
        }
    }
    return 0;
}

/* `around` is what else is said of the value, and is used only to tell the cases apart. */
static infer__term infer__project_one_of(infer__schema *schema, infer__term cases, uint32_t type, int is_negated,
                                         infer__term around) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count; /* each case's projection and that of its denial lie here */
    while (cases) {
        const infer__term formula = infer__take_operand(terms, INFER__CASES, &cases);
        infer__gather(terms, infer__project(schema, formula, type, 0));
        infer__gather(terms, infer__project(schema, formula, type, 1));
    }
    const size_t end = terms->operand_count;
    for (size_t i = first; i + 1 < end; i += 2) {
        const size_t first_other = terms->operand_count;
        const infer__term own = terms->operands[i];
        for (size_t j = first; own && j + 1 < end && infer__compile_step(schema->compiler); j += 2) {
            const infer__term other = terms->operands[j], denial = terms->operands[j + 1];
            if (j == i || denial == INFER__ANYTHING) continue;
            if (type == INFER__TYPE_OBJECT && infer__objects_differ(schema, own, other, around)) continue;
            if (infer__flags_of(terms, own) & infer__flags_of(terms, other) & INFER__LITERAL && !is_negated &&
                infer__pattern_matches(schema->compiler, denial, own)) {
                continue;
            }
            infer__gather(terms, is_negated ? other : denial);
        }
        const infer__term others = infer__combine(terms, is_negated ? INFER__ANY_OF : INFER__ALL_OF, first_other);
        infer__gather(terms, infer__both(terms, own, others));
    }
    if (is_negated) {
        const size_t first_denial = terms->operand_count;
        for (size_t i = first; i + 1 < end; i += 2) infer__gather(terms, terms->operands[i + 1]);
        infer__gather(terms, infer__combine(terms, INFER__ALL_OF, first_denial));
    }
    const infer__term joined = infer__combine(terms, INFER__ANY_OF, end);
    terms->operand_count = first;
    return joined;
}

static infer__term infer__sized(infer__terms *terms, uint32_t least, uint32_t most, uint32_t type) {
    if (type == INFER__TYPE_KEY) return infer__repeat(terms, infer__any_character(terms), least, most);
    return !least && most == INFER__UNBOUNDED ? (infer__term)INFER__ANYTHING
                                              : infer__make(terms, INFER__SIZE, least, most, type);
}

/* What holds of a value of the fact's own type for which the fact does not. */
static infer__term infer__deny(infer__terms *terms, const infer__node *fact, uint32_t type) {
    switch (fact->kind) {
    case INFER__TEXT:
        if (infer__node_of(terms, fact->b).kind != INFER__REFUSED) return fact->b;
        return infer__make(terms, INFER__REFUSED, 1, 0, infer__node_of(terms, fact->b).c);
    case INFER__SIZE: {
        const infer__term fewer = fact->a ? infer__sized(terms, 0, fact->a - 1, type) : (infer__term)INFER__NOTHING;
        if (fact->b == INFER__UNBOUNDED) return fewer;
        return infer__either(terms, fewer, infer__sized(terms, fact->b + 1, INFER__UNBOUNDED, type));
    }
    case INFER__HAS:
        return infer__make(terms, INFER__MEMBER, fact->a, INFER__NOTHING, 0);
    case INFER__ITEM:
    case INFER__MEMBER: {
        if (fact->b == INFER__ANYTHING) return INFER__NOTHING;
        const infer__term wrong =
            infer__make(terms, (infer__term_kind)fact->kind, fact->a, infer__not(terms, fact->b), 0);
        if (fact->kind == INFER__MEMBER)
            return infer__both(terms, wrong, infer__make(terms, INFER__HAS, fact->a, 0, 0));
        return infer__both(terms, wrong, infer__sized(terms, fact->a + 1, INFER__UNBOUNDED, type));
    }
    default:
        if (fact->kind == INFER__LATER_ITEMS && !fact->b)
            return infer__sized(terms, fact->a + 1, INFER__UNBOUNDED, type);
        return fact->b == INFER__ANYTHING ? (infer__term)INFER__NOTHING
                                          : infer__make(terms, INFER__REFUSED, 1, 0, fact->c);
    }
}

static infer__term infer__project_fact(infer__terms *terms, infer__term term, uint32_t type, int is_negated) {
    const infer__node fact = infer__node_of(terms, term);
    const uint32_t own_type = type == INFER__TYPE_KEY ? (uint32_t)INFER__TYPE_STRING : type;
    if (fact.kind == INFER__TYPES) return ((fact.a & own_type) != 0) != is_negated ? INFER__ANYTHING : INFER__NOTHING;
    uint32_t about = fact.kind < INFER__HAS ? INFER__TYPE_ARRAY : INFER__TYPE_OBJECT;
    if (fact.kind == INFER__TEXT || fact.kind == INFER__SIZE) about = fact.c;
    if (about != own_type) return is_negated ? INFER__NOTHING : INFER__ANYTHING;
    if (is_negated) return infer__deny(terms, &fact, type);
    if (fact.kind == INFER__SIZE) return infer__sized(terms, fact.a, fact.b, type);
    return fact.kind == INFER__TEXT ? fact.a : term;
}

static infer__term infer__project_list(infer__schema *schema, infer__term list, uint32_t type, int is_negated) {
    infer__terms *terms = schema->logic;
    const infer__term_kind kind = (infer__term_kind)infer__node_of(terms, list).kind;
    const int needs_all = (kind == INFER__ALL_OF) != is_negated;
    const size_t first = terms->operand_count;
    for (infer__term rest = list; rest;) {
        const infer__term operand = infer__take_operand(terms, kind, &rest);
        const infer__node node = infer__node_of(terms, operand);
        if (node.kind == INFER__ONE_OF && kind == INFER__ALL_OF && !is_negated) {
            infer__gather(terms, infer__project_one_of(schema, node.a, type, 0, list));
        } else {
            infer__gather(terms, infer__project(schema, operand, type, is_negated));
        }
    }
    return infer__combine(terms, needs_all ? INFER__ALL_OF : INFER__ANY_OF, first);
}

static infer__term infer__project(infer__schema *schema, infer__term formula, uint32_t type, int is_negated) {
    infer__terms *terms = schema->logic;
    if (formula <= INFER__ANYTHING) return is_negated ? INFER__ANYTHING - formula : formula;
    if (schema->depth >= INFER__NESTING_MAX) {
        return infer__too_complex(schema->compiler, "cannot enforce '$ref': it leads back to itself, or too deep");
    }
    if (!infer__compile_step(schema->compiler)) return INFER__NOTHING;
    const infer__node node = infer__node_of(terms, formula);
    schema->depth++;
    if (node.kind == INFER__ALL_OF || node.kind == INFER__ANY_OF) {
        formula = infer__project_list(schema, formula, type, is_negated);
    } else if (node.kind == INFER__NOT) {
        formula = infer__project(schema, node.a, type, !is_negated);
    } else if (node.kind == INFER__REFERENCE) {
        formula = infer__project(schema, infer__referenced(schema, formula), type, is_negated);
    } else if (node.kind == INFER__ONE_OF) {
        formula = infer__project_one_of(schema, node.a, type, is_negated, INFER__NOTHING);
    } else {
        formula = infer__project_fact(terms, formula, type, is_negated);
    }
    schema->depth--;
    return formula;
}
