/* Turns a pattern, with its "and" and "not", into an automaton from which every dead end is cut. The states are the
 * pattern's derivatives: what is left to match after each character (Brzozowski, 1964). */

enum {
    INFER__END_OF_TEXT = INFER__LAST_CHARACTER + 1, /* derives ANYTHING if the text may end, and otherwise NOTHING */
    INFER__DISTANCES_MAX = 1 << 22,
    INFER__DERIVATION_DEPTH_MAX = 512
};

typedef struct infer__derivation {
    infer__compiler *compiler;
    uint32_t character;
    uint32_t alike_until; /* lowered to the first character that could give another result */
    int at_start, depth;
} infer__derivation;

static int infer__derivation_sees(infer__derivation *derivation, uint32_t first, uint32_t last) {
    if (derivation->character > last) return 0;
    const int is_inside = derivation->character >= first;
    derivation->alike_until = INFER__MIN(derivation->alike_until, is_inside ? last + 1 : first);
    return is_inside;
}

/* The divisor is a / 10^places. c is twice the places that are still to be read, plus 1 once the point has been. */
static infer__term infer__derive_multiple(infer__derivation *derivation, const infer__node *node) {
    infer__terms *terms = derivation->compiler->logic;
    const uint32_t character = derivation->character, in_fraction = node->c & 1;
    uint32_t remainder = node->b;
    if (character == INFER__END_OF_TEXT) {
        for (uint32_t places = node->c / 2; places; places--) remainder = remainder * 10 % node->a;
        return remainder ? INFER__NOTHING : INFER__ANYTHING;
    }
    if (!infer__derivation_sees(derivation, '-', '9')) return INFER__NOTHING;
    derivation->alike_until = character + 1;
    if (character < '0') return infer__make(terms, INFER__MULTIPLE, node->a, remainder, node->c | (character == '.'));
    if (node->c == 1 && character != '0') return INFER__NOTHING;
    if (node->c == 1) return infer__make(terms, INFER__MULTIPLE, node->a, remainder, 1);
    remainder = (remainder * 10 + character - '0') % node->a;
    return infer__make(terms, INFER__MULTIPLE, node->a, remainder, node->c - 2 * in_fraction);
}

static infer__term infer__derive(infer__derivation *derivation, infer__term term, infer__term rest, infer__term fence);

/* The kinds of term that derive more than one operand. */
static infer__term infer__derive_branches(infer__derivation *derivation, infer__term term, infer__term rest,
                                          infer__term fence) {
    infer__terms *terms = derivation->compiler->logic;
    const infer__node node = infer__node_of(terms, term);
    if (node.kind == INFER__NOT) return infer__not(terms, infer__derive(derivation, node.a, rest, fence));
    if (node.kind == INFER__LOOK_AHEAD) {
        const infer__term ahead = infer__derive(derivation, node.a, INFER__EMPTY, INFER__NOTHING);
        return infer__both(terms, ahead, infer__derive(derivation, INFER__EMPTY, rest, fence));
    }
    if (node.kind == INFER__REPEAT) {
        const infer__term after = infer__then(terms, infer__repeat_rest(terms, &node), rest);
        const infer__term round = infer__derive(derivation, node.a, after, node.b ? fence : after);
        return node.b ? round : infer__either(terms, round, infer__derive(derivation, INFER__EMPTY, rest, fence));
    }
    const infer__term_kind kind = (infer__term_kind)node.kind;
    const size_t first = terms->operand_count;
    while (term) {
        const infer__term derived = infer__derive(derivation, infer__take_operand(terms, kind, &term), rest, fence);
        if (derived || kind == INFER__ALL_OF) infer__gather(terms, derived);
    }
    return infer__combine(terms, kind, first);
}

/* What is left of `term` and then `rest` after the character. An optional round of a repetition must take a character:
 * `fence` is the `rest` that it may not reach without one. */
static infer__term infer__derive(infer__derivation *derivation, infer__term term, infer__term rest, infer__term fence) {
    infer__compiler *compiler = derivation->compiler;
    infer__terms *terms = compiler->logic;
    const int at_end = derivation->character == INFER__END_OF_TEXT;
    while (term != INFER__NOTHING && term != INFER__ANYTHING) {
        if (!infer__compile_step(compiler)) return INFER__NOTHING;
        const infer__node node = infer__node_of(terms, term);
        switch (node.kind) {
        case INFER__EMPTY:
            if (rest == fence) return INFER__NOTHING;
            if (rest == INFER__EMPTY) return at_end ? INFER__ANYTHING : INFER__NOTHING;
            term = rest;
            rest = INFER__EMPTY;
            break;
        case INFER__RANGE:
            if (infer__derivation_sees(derivation, node.a, node.b)) return rest;
            term = derivation->character > node.b ? node.c : (infer__term)INFER__NOTHING;
            break;
        case INFER__SEQUENCE:
            term = node.a;
            rest = infer__then(terms, node.b, rest);
            break;
        case INFER__AT_START:
        case INFER__AT_END:
            term = (node.kind == INFER__AT_END ? at_end : derivation->at_start) ? INFER__EMPTY : INFER__NOTHING;
            break;
        case INFER__MULTIPLE:
            return infer__derive_multiple(derivation, &node);
        default:
            if (derivation->depth == INFER__DERIVATION_DEPTH_MAX) {
                return infer__too_complex(compiler, "cannot enforce 'pattern': it is too deep");
            }
            derivation->depth++;
            term = infer__derive_branches(derivation, term, rest, fence);
            derivation->depth--;
            return term;
        }
    }
    return term;
}

/* Many names meet the same list of all names, so the derivatives of lists are kept. */
static infer__term infer__derive_noted(infer__derivation *derivation, infer__term pattern) {
    infer__terms *terms = derivation->compiler->logic;
    const uint8_t kind = infer__node_of(terms, pattern).kind;
    if (kind < INFER__ANY_OF || kind > INFER__NOT)
        return infer__derive(derivation, pattern, INFER__EMPTY, INFER__NOTHING);
    const infer__term note =
        infer__make(terms, INFER__NOTE_DERIVATIVE, pattern, derivation->character, (uint32_t)derivation->at_start);
    const uint32_t known = infer__node_of(terms, note).link;
    if (known) return known - 1;
    return infer__link(terms, note, infer__derive(derivation, pattern, INFER__EMPTY, INFER__NOTHING) + 1) - 1;
}

static int infer__pattern_matches(infer__compiler *compiler, infer__term pattern, infer__term literal) {
    infer__derivation derivation = {compiler, 0, 0, 1, 0};
    for (; literal > INFER__EMPTY && infer__compile_step(compiler); derivation.at_start = 0) {
        const infer__term next = infer__take_operand(compiler->logic, INFER__SEQUENCE, &literal);
        derivation.character = infer__node_of(compiler->logic, next).a;
        pattern = infer__derive_noted(&derivation, pattern);
    }
    derivation.character = INFER__END_OF_TEXT;
    return infer__derive_noted(&derivation, pattern) == INFER__ANYTHING;
}

typedef struct infer__transition {
    uint32_t target;
    infer__character_range characters;
} infer__transition;

typedef struct infer__automaton_builder {
    infer__compiler *compiler;
    infer__automaton automaton;
    INFER__LIST(infer__term) patterns;          /* one for each state */
    INFER__LIST(infer__transition) transitions; /* of the state in hand */
} infer__automaton_builder;

/* The first state is never come back to, since '^' holds there alone. */
static uint32_t infer__automaton_state_of(infer__automaton_builder *builder, infer__term pattern) {
    infer__terms *terms = builder->compiler->logic;
    const infer__term note = infer__make(terms, INFER__NOTE_STATE, pattern, builder->compiler->automata_begun, 0);
    const uint32_t known = infer__node_of(terms, note).link;
    if (known || !INFER__LIST_ADD(terms, builder->patterns, pattern)) return known;
    return infer__link(terms, note, (uint32_t)builder->patterns.count - 1);
}

/* Adds a state, with an edge to each of its successors. */
static void infer__automaton_add_state(infer__automaton_builder *builder, size_t index) {
    infer__compiler *compiler = builder->compiler;
    infer_constraint *constraint = compiler->constraint;
    const infer__term pattern = builder->patterns.items[index];
    infer__derivation derivation = {compiler, 0, 0, index == 0, 0};
    builder->transitions.count = 0;
    for (; derivation.character < INFER__END_OF_TEXT; derivation.character = derivation.alike_until) {
        derivation.alike_until = INFER__END_OF_TEXT;
        if (infer__derivation_sees(&derivation, INFER__FIRST_SURROGATE, INFER__LAST_SURROGATE)) continue;
        const infer__term derived = infer__derive(&derivation, pattern, INFER__EMPTY, INFER__NOTHING);
        builder->automaton.is_open &= derived != INFER__NOTHING;
        if (!derived) continue;
        const infer__transition transition = {infer__automaton_state_of(builder, derived),
                                              {derivation.character, derivation.alike_until - 1}};
        (void)INFER__LIST_ADD(compiler->logic, builder->transitions, transition);
    }
    infer__transition *transitions = builder->transitions.items;
    const size_t count = builder->transitions.count;
    if (count > 1) qsort(transitions, count, sizeof *transitions, infer__compare_first_words);

    infer__automaton_state state = {(uint32_t)constraint->edges.count, 0, 0};
    state.accepts = infer__derive(&derivation, pattern, INFER__EMPTY, INFER__NOTHING) == INFER__ANYTHING;
    for (size_t i = 0; i < count; i++) {
        infer__add_characters(compiler, transitions[i].characters.first, transitions[i].characters.last);
        if (i + 1 < count && transitions[i + 1].target == transitions[i].target) continue;
        const infer__term set = infer__character_set(compiler, 0, 0);
        const infer__edge edge = {
            transitions[i].target,
            (compiler->spells_plainly ? infer__spell_plainly : infer__spell_in_json)(compiler, set)};
        state.edge_count += (uint32_t)INFER__LIST_ADD(compiler->logic, constraint->edges, edge);
    }
    (void)INFER__LIST_ADD(compiler->logic, constraint->states, state);
}

/* One more than the least of `distances` over a state's successors. */
static uint32_t infer__nearest_successor(infer__compiler *compiler, const infer__automaton_state *state,
                                         const uint32_t *distances) {
    uint32_t nearest = INFER__UNBOUNDED;
    for (uint32_t i = 0; i < state->edge_count; i++) {
        nearest = INFER__MIN(nearest, distances[compiler->constraint->edges.items[state->first_edge + i].target] + 1);
    }
    compiler->steps += state->edge_count / 4;
    return nearest;
}

static int infer__automaton_measure(infer__compiler *compiler, infer__automaton *automaton) {
    infer_constraint *constraint = compiler->constraint;
    const size_t count = automaton->state_count;
    if (automaton->least >= (INFER__DISTANCES_MAX - constraint->distances.count) / count) {
        return (int)infer__too_complex(compiler, "cannot enforce 'minLength': it is too large");
    }
    constraint->distances.count += (automaton->least + 1) * count;
    if (!INFER__RESERVE(&constraint->heap, constraint->distances.items, constraint->distances.capacity,
                        constraint->distances.count, "a constraint", compiler->err)) {
        return 0;
    }
    const infer__automaton_state *states = constraint->states.items + automaton->first_state;
    uint32_t *distances = constraint->distances.items + automaton->distances;
    for (size_t i = 0; i < count; i++) distances[i] = states[i].accepts ? 0 : INFER__UNBOUNDED;
    for (int changed = 1; changed;) {
        changed = 0;
        for (size_t i = count; i-- > 0 && infer__compile_step(compiler);) {
            const uint32_t nearest = infer__nearest_successor(compiler, &states[i], distances);
            changed |= nearest < distances[i];
            distances[i] = INFER__MIN(distances[i], nearest);
        }
    }
    for (size_t i = 0; i < count; i++) {
        automaton->is_open &= automaton->most == INFER__UNBOUNDED ? distances[i] != INFER__UNBOUNDED : !distances[i];
    }
    for (uint32_t row = 0; row < automaton->least && infer__compile_step(compiler); row++, distances += count) {
        for (size_t i = 0; i < count; i++)
            distances[count + i] = infer__nearest_successor(compiler, &states[i], distances);
    }
    return !compiler->err->code;
}

/* The texts of `least` to `most` characters in a pattern, as JSON writes them, without quotes. NOTHING if none. */
static infer__term infer__automaton_of(infer__compiler *compiler, infer__term pattern, uint32_t least, uint32_t most) {
    infer_constraint *constraint = compiler->constraint;
    if (!pattern || least > most) return INFER__NOTHING;
    const infer__term note = infer__make(compiler->logic, INFER__NOTE_AUTOMATON, pattern, least, most);
    if (infer__node_of(compiler->logic, note).link) return infer__node_of(compiler->logic, note).link - 1;

    infer__automaton_builder builder;
    INFER__ZERO(builder);
    const infer__automaton start = {
        (uint32_t)constraint->states.count, 0, least, most, (uint32_t)constraint->distances.count,
        !compiler->spells_plainly};
    builder.compiler = compiler;
    builder.automaton = start;
    compiler->automata_begun++;
    (void)INFER__LIST_ADD(compiler->logic, builder.patterns, pattern);
    for (size_t i = 0; i < builder.patterns.count && !compiler->err->code; i++) infer__automaton_add_state(&builder, i);
    builder.automaton.state_count = (uint32_t)builder.patterns.count;
    infer__release(&constraint->heap, builder.transitions.items);
    infer__release(&constraint->heap, builder.patterns.items);
    if (compiler->err->code || !infer__automaton_measure(compiler, &builder.automaton) ||
        !INFER__LIST_ADD(compiler->logic, constraint->automata, builder.automaton)) {
        return INFER__NOTHING;
    }
    const infer__term term =
        infer__automaton_at(compiler->grammar, constraint, (uint32_t)constraint->automata.count - 1, 0, 0);
    return infer__link(compiler->logic, note, term + 1) - 1;
}
