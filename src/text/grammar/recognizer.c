/* Runs a grammar as an automaton over bytes whose states are made when they are first reached. A state is a set of
 * stacks of what is left to match. Stacks with the same top share it, so ambiguity costs no exponential time. Only
 * terms that can be finished are ever entered: any state but the dead one leads to a whole text. */

typedef uint16_t infer__state;

enum {
    INFER__UNKNOWN_STATE, /* in a row that is not filled yet */
    INFER__DEAD_STATE,
    INFER__STATES_KEPT = 8192, /* when there are more of these or of the next two, the cache starts again */
    INFER__TERMS_KEPT = 1 << 17,
    INFER__MOVES_KEPT = 1 << 18,
    INFER__FIRST_TOKEN_MOVE = 256
};

/* A byte from `first` to `last` leads to `stack`. So does token element `first` - 256. */
typedef struct infer__move {
    uint32_t first, last;
    infer__term stack;
} infer__move;

typedef struct infer__state_info {
    infer__term stack;
    uint32_t first_move, move_count;
    uint32_t open_room; /* so many characters of a JSON string may follow, whatever they are */
    uint8_t is_expanded;
    uint8_t is_only_open;      /* and no more than that many may */
    uint8_t is_in_unique_item; /* which a quote would end */
} infer__state_info;

typedef struct infer__state_row {
    infer__state next[256];
} infer__state_row;

/* `term` is to be matched, and then `stack`. */
typedef struct infer__goal {
    uint64_t order; /* the term's rank, and the term */
    infer__term stack;
} infer__goal;

typedef struct infer__recognizer {
    const infer_constraint *constraint;
    infer__terms terms; /* a stack's link is its state */
    infer_error error;  /* once it is set, results are wrong until the cache is cleared */
    INFER__LIST(infer__state_info) states;
    INFER__LIST(infer__state_row) rows;
    INFER__LIST(infer__move) moves;
    INFER__LIST(infer__goal) goals; /* a binary heap */
    size_t terms_in_use;            /* when they were last collected */
} infer__recognizer;

static infer__term infer__stack_on(infer__recognizer *recognizer, infer__term top, infer__term stack) {
    return top == INFER__EMPTY ? stack : infer__make(&recognizer->terms, INFER__STACK, top, stack, 0);
}

static void infer__add_goal(infer__recognizer *recognizer, infer__term term, infer__term stack) {
    const infer__node node = infer__node_of(&recognizer->terms, term);
    if (!(node.flags & INFER__LIVE)) return;
    const infer__goal goal = {(uint64_t)node.rank << 32 | term, stack};
    if (!INFER__LIST_ADD(&recognizer->terms, recognizer->goals, goal)) return;
    infer__goal *goals = recognizer->goals.items;
    size_t at = recognizer->goals.count - 1;
    for (; at && goals[(at - 1) / 2].order < goal.order; at = (at - 1) / 2) goals[at] = goals[(at - 1) / 2];
    goals[at] = goal;
}

/* The goal of highest rank, so that every way to a term is known before it is taken. */
static infer__goal infer__take_goal(infer__recognizer *recognizer) {
    infer__goal *goals = recognizer->goals.items;
    const size_t count = --recognizer->goals.count;
    const infer__goal top = goals[0], last = goals[count];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && goals[child + 1].order > goals[child].order;
        if (goals[child].order <= last.order) break;
        goals[at] = goals[child];
    }
    goals[at] = last;
    return top;
}

static void infer__enter_automaton(infer__recognizer *recognizer, const infer__node *node, infer__term stack) {
    const infer_constraint *constraint = recognizer->constraint;
    const infer__automaton_state *state =
        &constraint->states.items[constraint->automata.items[node->c].first_state + node->a];
    for (uint32_t i = 0; i < state->edge_count; i++) {
        const infer__edge *edge = &constraint->edges.items[state->first_edge + i];
        const infer__term rest =
            infer__automaton_at(&recognizer->terms, constraint, node->c, edge->target, node->b + 1);
        if (rest) infer__add_goal(recognizer, edge->term, infer__stack_on(recognizer, rest, stack));
    }
}

/* Gathers the words of a BITS list, with zeros up to `count` bits. */
static void infer__gather_bits(infer__terms *terms, infer__term bits, uint32_t count) {
    for (uint32_t i = 0; i < count; i += 32) {
        const infer__node word = infer__node_of(terms, bits);
        infer__gather(terms, word.a);
        bits = word.b;
    }
}

static int infer__gathered_bit(const infer__terms *terms, size_t first, uint32_t index) {
    return (int)(terms->operands[first + index / 32] >> index % 32 & 1);
}

/* The gathered words as a BITS list, with one more bit set. */
static infer__term infer__bits_with(infer__terms *terms, size_t first, uint32_t index) {
    infer__term bits = INFER__NOTHING;
    for (size_t i = terms->operand_count - first; i-- > 0;) {
        const uint32_t word = terms->operands[first + i] | (uint32_t)(i == index / 32) << index % 32;
        if (word || bits) bits = infer__make(terms, INFER__BITS, word, bits, 0);
    }
    return bits;
}

static void infer__enter_members(infer__recognizer *recognizer, const infer__node *node, infer__term stack) {
    const infer_constraint *constraint = recognizer->constraint;
    infer__terms *terms = &recognizer->terms;
    const infer__member_set *set = &constraint->sets.items[node->a];
    const size_t first = terms->operand_count;
    infer__gather_bits(terms, node->b, set->count);
    uint32_t missing = set->required, count = node->c / 2 + 1;
    for (uint32_t i = 0; i < set->required && !recognizer->error.code; i++)
        missing -= (uint32_t)infer__gathered_bit(terms, first, i);
    const int has_room = count + missing <= set->most;
    if (set->most == INFER__UNBOUNDED) count = INFER__MIN(count, set->least + 1); /* higher counts are all alike */

    for (uint32_t i = 0; i <= set->count && !recognizer->error.code; i++) {
        const int is_other = i == set->count, is_required = i < set->required;
        const infer__term member = is_other ? set->other : constraint->members.items[set->first + i];
        if (is_other ? missing && set->others_wait : infer__gathered_bit(terms, first, i)) continue;
        if ((!is_required && !has_room) || !(infer__flags_of(terms, member) & INFER__LIVE)) continue;
        if (node->c && node->c % 2 == 0) {
            const infer__term due = infer__make_counting(terms, INFER__MEMBERS, node->a, node->b, node->c + 1, 0);
            infer__add_goal(recognizer, set->comma, infer__stack_on(recognizer, due, stack));
            break;
        }
        const infer__term seen = is_other ? node->b : infer__bits_with(terms, first, i);
        const int is_complete = missing == (uint32_t)is_required && count >= set->least;
        const infer__term rest = infer__make_counting(terms, INFER__MEMBERS, node->a, seen, 2 * count, is_complete);
        infer__add_goal(recognizer, member, infer__stack_on(recognizer, rest, stack));
    }
    terms->operand_count = first;
}

/* Finds the ways in which a term can take its first byte. */
static void infer__enter(infer__recognizer *recognizer, infer__term term, infer__term stack) {
    infer__terms *terms = &recognizer->terms;
    const infer__node node = infer__node_of(terms, term);
    switch (node.kind) {
    case INFER__RANGE:
    case INFER__TOKEN: {
        const uint32_t element = INFER__FIRST_TOKEN_MOVE + node.a;
        const int is_token = node.kind == INFER__TOKEN;
        const infer__move move = {is_token ? element : node.a, is_token ? element : node.b, stack};
        (void)INFER__LIST_ADD(terms, recognizer->moves, move);
        break;
    }
    case INFER__SEQUENCE:
        infer__add_goal(recognizer, node.a, infer__stack_on(recognizer, node.b, stack));
        if (infer__flags_of(terms, node.a) & INFER__NULLABLE) infer__add_goal(recognizer, node.b, stack);
        break;
    case INFER__CHOICE:
        infer__add_goal(recognizer, node.a, stack);
        infer__add_goal(recognizer, node.b, stack);
        break;
    case INFER__REPEAT:
        infer__add_goal(recognizer, node.a, infer__stack_on(recognizer, infer__repeat_rest(terms, &node), stack));
        break;
    case INFER__RULE:
        infer__add_goal(recognizer, node.link, stack);
        break;
    case INFER__AUTOMATON:
        infer__enter_automaton(recognizer, &node, stack);
        break;
    case INFER__MEMBERS:
        infer__enter_members(recognizer, &node, stack);
        break;
    default:
        break;
    }
}

/* Makes a goal of the top of each stack, and of what lies under a top that may be empty. */
static void infer__add_tops(infer__recognizer *recognizer, infer__state_info *info) {
    infer__terms *terms = &recognizer->terms;
    const size_t first = terms->operand_count;
    size_t tops = 0;
    terms->visit++;
    for (infer__gather(terms, info->stack); terms->operand_count > first;) {
        infer__node *stack = infer__own_node(terms, terms->operands[--terms->operand_count]);
        if (stack->mark == terms->visit || stack->kind == INFER__BOTTOM) continue;
        stack->mark = terms->visit;
        const infer__node top = infer__node_of(terms, stack->a);
        if (stack->kind == INFER__ANY_OF || top.flags & INFER__NULLABLE) infer__gather(terms, stack->b);
        if (stack->kind == INFER__ANY_OF) {
            infer__gather(terms, stack->a);
            continue;
        }
        infer__add_goal(recognizer, stack->a, stack->b);
        tops += stack->a >= terms->shared_count || top.kind != INFER__RANGE || top.a != '"';
        if (top.kind == INFER__AUTOMATON && recognizer->constraint->automata.items[top.c].is_open) {
            info->open_room = INFER__MAX(info->open_room, recognizer->constraint->automata.items[top.c].most - top.b);
        }
    }
    info->is_only_open = info->open_room && tops == 1;
}

/* The state, with its moves worked out. The pointer lasts until the next state is made. */
static const infer__state_info *infer__expand(infer__recognizer *recognizer, infer__state state) {
    infer__state_info *info = &recognizer->states.items[state];
    if (info->is_expanded) return info;
    infer__terms *terms = &recognizer->terms;
    info->is_expanded = 1;
    info->first_move = (uint32_t)recognizer->moves.count;
    infer__add_tops(recognizer, info);
    while (recognizer->goals.count && !recognizer->error.code) {
        infer__goal goal = infer__take_goal(recognizer);
        if (recognizer->goals.count && recognizer->goals.items[0].order == goal.order) {
            const size_t first = terms->operand_count;
            infer__gather(terms, goal.stack);
            while (recognizer->goals.count && recognizer->goals.items[0].order == goal.order) {
                infer__gather(terms, infer__take_goal(recognizer).stack);
            }
            goal.stack = infer__combine(terms, INFER__ANY_OF, first);
        }
        const infer__node node = infer__node_of(terms, (infer__term)goal.order);
        info->is_in_unique_item |= node.kind == INFER__RANGE && node.c;
        infer__enter(recognizer, (infer__term)goal.order, goal.stack);
    }
    recognizer->goals.count = 0;
    info->move_count = (uint32_t)recognizer->moves.count - info->first_move;
    return info;
}

static infer__state infer__state_of(infer__recognizer *recognizer, infer__term stack) {
    infer__terms *terms = &recognizer->terms;
    if (!stack || recognizer->error.code) return INFER__DEAD_STATE;
    if (infer__own_node(terms, stack)->link) return (infer__state)infer__own_node(terms, stack)->link;
    const size_t state = recognizer->states.count;
    const infer__state_info info = {stack, 0, 0, 0, 0, 0, 0};
    if (state > UINT16_MAX || recognizer->moves.count > INFER__TERMS_MAX) {
        infer__terms_overflow(terms);
        return INFER__DEAD_STATE;
    }
    if (!INFER__RESERVE(terms->heap, recognizer->rows.items, recognizer->rows.capacity, state + 1, "states",
                        terms->err) ||
        !INFER__LIST_ADD(terms, recognizer->states, info)) {
        return INFER__DEAD_STATE;
    }
    INFER__ZERO(recognizer->rows.items[state]);
    return (infer__state)infer__link(terms, stack, (uint32_t)state);
}

/* Fills in the row for this byte, and for its neighbours that take the same moves. */
static infer__state infer__find_next_state(infer__recognizer *recognizer, infer__state state, uint32_t byte) {
    infer__terms *terms = &recognizer->terms;
    const infer__state_info *info = infer__expand(recognizer, state);
    const size_t first = terms->operand_count;
    uint32_t from = 0, to = 255;
    for (uint32_t i = 0; i < info->move_count; i++) {
        const infer__move *move = &recognizer->moves.items[info->first_move + i];
        if (move->last < byte) {
            from = INFER__MAX(from, move->last + 1);
        } else if (move->first > byte) {
            to = INFER__MIN(to, move->first - 1);
        } else {
            from = INFER__MAX(from, move->first);
            to = INFER__MIN(to, move->last);
            infer__gather(terms, move->stack);
        }
    }
    const infer__state next = infer__state_of(recognizer, infer__combine(terms, INFER__ANY_OF, first));
    infer__state *row = recognizer->rows.items[state].next;
    for (uint32_t i = from; i <= to; i++) row[i] = next;
    return next;
}

static inline infer__state infer__next_state(infer__recognizer *recognizer, infer__state state, uint8_t byte) {
    const infer__state next = recognizer->rows.items[state].next[byte];
    return next ? next : infer__find_next_state(recognizer, state, byte);
}

/* ---- Keeping the cache within bounds ---- */

/* One state of a long list of words takes as much as the whole grammar does. */
static size_t infer__large_grammar_room(const infer__recognizer *recognizer) {
    return INFER__MIN((size_t)recognizer->terms.shared_count * 4, (size_t)INFER__TERMS_MAX / 2);
}

static int infer__has_too_many_states(const infer__recognizer *recognizer) {
    return recognizer->states.count > INFER__STATES_KEPT ||
           recognizer->moves.count > INFER__MOVES_KEPT + infer__large_grammar_room(recognizer);
}

static void infer__forget_states(infer__recognizer *recognizer) {
    for (size_t i = INFER__DEAD_STATE + 1; i < recognizer->states.count; i++) {
        infer__link(&recognizer->terms, recognizer->states.items[i].stack, 0);
    }
    recognizer->states.count = INFER__DEAD_STATE + 1;
    recognizer->moves.count = 0;
}

static int infer__needs_collecting(const infer__recognizer *recognizer) {
    return recognizer->error.code || infer__has_too_many_states(recognizer) ||
           recognizer->terms.count >
               recognizer->terms_in_use + INFER__TERMS_KEPT + infer__large_grammar_room(recognizer);
}

/* Marks the term, or once links hold the new ids, renames it. */
static void infer__keep_term(infer__terms *terms, infer__term *term, int renames) {
    if (*term < terms->shared_count) return;
    if (renames) {
        *term = infer__own_node(terms, *term)->link;
    } else {
        infer__link(terms, *term, 1);
    }
}

static void infer__keep_operands(infer__terms *terms, infer__node *node, int renames) {
    const int is_pair = node->kind == INFER__STACK || node->kind == INFER__ANY_OF;
    if (is_pair) infer__keep_term(terms, &node->a, renames);
    if (is_pair || node->kind == INFER__MEMBERS || node->kind == INFER__BITS)
        infer__keep_term(terms, &node->b, renames);
}

/* Drops the error, every state, and every term that the stacks in `roots` do not use. Allocates nothing. */
static void infer__collect(infer__recognizer *recognizer, infer__term *roots, size_t root_count) {
    infer__terms *terms = &recognizer->terms;
    infer__forget_states(recognizer);
    infer__clear_error(&recognizer->error);
    for (size_t i = 0; i < root_count; i++) infer__keep_term(terms, &roots[i], 0);
    for (size_t i = terms->count; i-- > 0;) {
        if (terms->nodes[i].link) infer__keep_operands(terms, &terms->nodes[i], 0);
    }
    uint32_t kept = 0;
    for (size_t i = 0; i < terms->count; i++) {
        if (!terms->nodes[i].link) continue;
        terms->nodes[i].link = terms->shared_count + kept++;
        infer__keep_operands(terms, &terms->nodes[i], 1);
    }
    for (size_t i = 0; i < root_count; i++) infer__keep_term(terms, &roots[i], 1);
    for (size_t i = 0; i < terms->count; i++) {
        infer__node node = terms->nodes[i];
        const infer__term renamed = node.link;
        node.link = node.mark = 0;
        if (renamed) *infer__own_node(terms, renamed) = node;
    }
    terms->count = recognizer->terms_in_use = kept;
    terms->operand_count = terms->visit = 0;
    infer__terms_index(terms);
}

/* Returns the stack at the start of a text. On failure that is NOTHING, and the recognizer must still be freed. */
static infer__term infer__recognizer_start(infer__recognizer *recognizer, const infer_constraint *constraint,
                                           infer__heap *heap) {
    infer__terms *terms = &recognizer->terms;
    recognizer->constraint = constraint;
    terms->heap = heap;
    terms->err = &recognizer->error;
    terms->shared = constraint->terms.nodes;
    terms->shared_count = (uint32_t)constraint->terms.count;
    if (!INFER__RESERVE(heap, recognizer->states.items, recognizer->states.capacity, 64, "states", terms->err) ||
        !INFER__RESERVE(heap, recognizer->rows.items, recognizer->rows.capacity, 64, "states", terms->err)) {
        return INFER__NOTHING;
    }
    recognizer->states.count = INFER__DEAD_STATE + 1;
    recognizer->states.items[INFER__DEAD_STATE].is_expanded = 1;
    return infer__stack_on(recognizer, constraint->root, infer__make(terms, INFER__BOTTOM, 0, 0, 0));
}

static void infer__recognizer_free(infer__recognizer *recognizer) {
    infer__heap *heap = recognizer->terms.heap;
    infer__release(heap, recognizer->goals.items);
    infer__release(heap, recognizer->moves.items);
    infer__release(heap, recognizer->rows.items);
    infer__release(heap, recognizer->states.items);
    infer__terms_free(&recognizer->terms);
}
