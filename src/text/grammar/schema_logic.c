/* Projects a formula onto one type of value: what it says of that type, with references followed and no "not" or
 * "one of" left outside patterns. A result may allow fewer values than the formula, and never more. */

static infer__term infer__referenced(infer__schema *schema, infer__term reference) {
    const infer__node node = infer__node_of(schema->logic, reference);
    if (node.link) return node.link - 1;
    const infer_json *target = infer__address_in(node);
    return infer__link(schema->logic, reference, infer__read_schema(schema, target, target) + 1) - 1;
}

/* Those of the ALL_OF `facts` that have this kind and, unless they are about many, this `a`; as CASES. One pass sorts
 * them all. */
static infer__term infer__facts_about(infer__schema *schema, infer__term facts, infer__term_kind kind, uint32_t a) {
    infer__terms *terms = schema->logic;
    const int is_new = infer__note_once(terms, infer__make(terms, INFER__NOTE_FACTS, facts, INFER__NOTHING, 0));
    for (infer__term rest = facts; is_new && rest && infer__compile_step(schema->compiler);) {
        const infer__term term = infer__take_operand(terms, INFER__ALL_OF, &rest);
        const infer__node fact = infer__node_of(terms, term);
        if (fact.kind < INFER__ITEM || fact.kind > INFER__KEYED) continue;
        const int is_about_many = fact.kind == INFER__KEYED || fact.kind == INFER__LATER_ITEMS;
        const infer__term note = infer__make(terms, INFER__NOTE_FACTS, facts, fact.kind, is_about_many ? 0 : fact.a);
        infer__link(terms, note, infer__make(terms, INFER__CASES, term, infer__node_of(terms, note).link, 0));
    }
    return infer__node_of(terms, infer__make(terms, INFER__NOTE_FACTS, facts, kind, a)).link;
}

/* What the ALL_OF `facts` say of a part: the MEMBER with the literal name `a`, or ITEM number `a`. */
static infer__term infer__part_formula(infer__schema *schema, infer__term facts, infer__term_kind kind, uint32_t a) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    const infer__term lists[] = {
        infer__facts_about(schema, facts, kind, a),
        infer__facts_about(schema, facts, kind == INFER__ITEM ? INFER__LATER_ITEMS : INFER__KEYED, 0)};
    for (size_t i = 0; i < INFER__COUNT(lists); i++) {
        for (infer__term rest = lists[i]; rest && infer__compile_step(schema->compiler);) {
            const infer__node fact = infer__node_of(terms, infer__take_operand(terms, INFER__CASES, &rest));
            if (fact.kind == kind ||
                (kind == INFER__ITEM ? fact.a <= a : infer__pattern_matches(schema->compiler, fact.a, a)))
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
            const infer__term in_a = infer__part_formula(schema, a, INFER__MEMBER, fact.a);
            if (infer__scalars_differ(schema, in_a, infer__part_formula(schema, b, INFER__MEMBER, fact.a))) return 1;
        }
    }
    return 0;
}

/* The CONSTANT that a formula plainly asks for, or NOTHING. */
static infer__term infer__constant_of(infer__schema *schema, infer__term formula, int references_left) {
    infer__term constant = INFER__NOTHING;
    while (formula && !constant && infer__compile_step(schema->compiler)) {
        const infer__term term = infer__take_operand(schema->logic, INFER__ALL_OF, &formula);
        const uint8_t kind = infer__node_of(schema->logic, term).kind;
        if (kind == INFER__CONSTANT) return term;
        if (kind == INFER__REFERENCE && references_left)
            constant = infer__constant_of(schema, infer__referenced(schema, term), references_left - 1);
    }
    return constant;
}

/* The constant of the member `name`, if the object's facts or those `around` them require it. */
static infer__term infer__tag_of(infer__schema *schema, infer__term facts, infer__term around, infer__term name) {
    if (!infer__facts_about(schema, facts, INFER__HAS, name) && !infer__facts_about(schema, around, INFER__HAS, name))
        return INFER__NOTHING;
    return infer__constant_of(schema, infer__part_formula(schema, facts, INFER__MEMBER, name), 2);
}

/* The name of a member that has one, or NOTHING. */
static infer__term infer__find_tag(infer__schema *schema, infer__term facts, infer__term around) {
    for (infer__term rest = facts; rest;) {
        const infer__node fact =
            infer__node_of(schema->logic, infer__take_operand(schema->logic, INFER__ALL_OF, &rest));
        if (fact.kind == INFER__MEMBER && infer__tag_of(schema, facts, around, fact.a)) return fact.a;
    }
    return INFER__NOTHING;
}

/* The cases of a "one of" lie among the operands, each as these. No value fits two whose tags differ. */
enum { INFER__CASE_OWN, INFER__CASE_DENIAL, INFER__CASE_TAG, INFER__CASE_SIZE };

static void infer__gather_cases(infer__schema *schema, infer__term cases, uint32_t type, infer__term around) {
    infer__terms *terms = schema->logic;
    infer__term tag_name = INFER__NOTHING;
    while (cases) {
        const infer__term formula = infer__take_operand(terms, INFER__CASES, &cases);
        const infer__term own = infer__project(schema, formula, type, 0),
                          denial = infer__project(schema, formula, type, 1);
        if (!own && denial == INFER__ANYTHING) continue;
        if (type == INFER__TYPE_OBJECT && !tag_name) tag_name = infer__find_tag(schema, own, around);
        infer__gather(terms, own);
        infer__gather(terms, denial);
        infer__gather(terms,
                      tag_name ? infer__tag_of(schema, own, around, tag_name) : infer__constant_of(schema, formula, 2));
    }
}

/* Moves to the front the cases that have no tag to themselves, and returns where they end. */
static size_t infer__untagged_first(infer__terms *terms, size_t first) {
    const uint32_t once = ++terms->visit, often = ++terms->visit;
    size_t end = first;
    for (size_t i = first; i < terms->operand_count; i += INFER__CASE_SIZE) {
        infer__node *tag = infer__own_node(terms, terms->operands[i + INFER__CASE_TAG]);
        tag->mark = !tag->kind || tag->mark == once || tag->mark == often ? often : once;
    }
    for (size_t i = first; i < terms->operand_count; i += INFER__CASE_SIZE) {
        if (infer__own_node(terms, terms->operands[i + INFER__CASE_TAG])->mark == once) continue;
        for (size_t k = 0; k < INFER__CASE_SIZE; k++, end++) {
            const infer__term moved = terms->operands[end];
            terms->operands[end] = terms->operands[i + k];
            terms->operands[i + k] = moved;
        }
    }
    return end;
}

/* `around` is what else is said of the value, and is used only to tell the cases apart. */
static infer__term infer__project_one_of(infer__schema *schema, infer__term cases, uint32_t type, int is_negated,
                                         infer__term around) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    infer__gather_cases(schema, cases, type, around);
    if (terms->err->code) terms->operand_count = first;
    const size_t end = terms->operand_count, untagged_end = infer__untagged_first(terms, first);
    for (size_t i = first; i < end; i += INFER__CASE_SIZE) {
        const size_t first_other = terms->operand_count, rivals_end = i < untagged_end ? end : untagged_end;
        const infer__term own = terms->operands[i + INFER__CASE_OWN];
        for (size_t j = first; own && j < rivals_end && infer__compile_step(schema->compiler); j += INFER__CASE_SIZE) {
            const infer__term other = terms->operands[j + INFER__CASE_OWN],
                              denial = terms->operands[j + INFER__CASE_DENIAL];
            if (j == i || denial == INFER__ANYTHING) continue;
            if (type == INFER__TYPE_OBJECT && infer__objects_differ(schema, own, other, around)) continue;
            if (infer__flags_of(terms, own) & infer__flags_of(terms, other) & INFER__LITERAL && !is_negated &&
                infer__pattern_matches(schema->compiler, denial, own)) {
                continue;
            }
            infer__gather(terms, is_negated ? other : denial);
            if (is_negated ? other == INFER__ANYTHING : !denial) break;
        }
        const infer__term others = infer__combine(terms, is_negated ? INFER__ANY_OF : INFER__ALL_OF, first_other);
        infer__gather(terms, infer__both(terms, own, others));
    }
    if (is_negated) {
        const size_t first_denial = terms->operand_count;
        for (size_t i = first; i < end; i += INFER__CASE_SIZE)
            infer__gather(terms, terms->operands[i + INFER__CASE_DENIAL]);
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
    if (fact.kind == INFER__TEXT || fact.kind == INFER__SIZE || fact.kind == INFER__CONSTANT) about = fact.c;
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
