/* A compiled constraint, which is a grammar over bytes; what its compilers share; and the analysis that ends each. */

/* A deterministic automaton over characters, with bounds on the text's length. */
typedef struct infer__automaton {
    uint32_t first_state, state_count;
    uint32_t least, most;
    uint32_t
        distances; /* where its table begins: for each r up to `least`, each state's shortest ending of r or more */
    int is_open;   /* any characters may follow any state, while there is room */
} infer__automaton;

typedef struct infer__automaton_state {
    uint32_t first_edge, edge_count;
    int accepts;
} infer__automaton_state;

typedef struct infer__edge {
    uint32_t target; /* counted from the automaton's first state */
    infer__term term;
} infer__edge;

/* An object's members, or the items of an array without repeats: in any order, and each at most once. */
typedef struct infer__member_set {
    uint32_t first, count, required; /* the required ones are stored first */
    uint32_t least, most;
    infer__term other; /* a member with none of these names, which may come any number of times */
    infer__term all;   /* a choice of them all, for the analysis to follow */
    int others_wait;   /* for the required members */
    infer__term comma;
} infer__member_set;

typedef struct infer__token_element {
    const char *name; /* NULL if the grammar gives the id */
    int32_t id;
    int is_negated;
} infer__token_element;

#define INFER__LIST(type)                                                                                              \
    struct {                                                                                                           \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                                          \
        size_t count, capacity;                                                                                        \
    }

/* Yields whether there was room. `owner` is the pool whose heap and error are used. */
#define INFER__LIST_ADD(owner, list, item)                                                                             \
    (INFER__RESERVE((owner)->heap, (list).items, (list).capacity, (list).count + 1, "a constraint", (owner)->err) &&   \
     ((list).items[(list).count++] = (item), 1))

struct infer_constraint {
    infer__heap heap;
    infer__arena names;
    infer__terms terms;
    infer__term root;
    int has_unique_items; /* then a RANGE with c set is the quote that ends one */
    INFER__LIST(infer__automaton) automata;
    INFER__LIST(infer__automaton_state) states;
    INFER__LIST(infer__edge) edges;
    INFER__LIST(uint32_t) distances;
    INFER__LIST(infer__member_set) sets;
    INFER__LIST(infer__term) members;
    INFER__LIST(infer__token_element) tokens;
};

enum { INFER__NESTING_MAX = 256, INFER__COMPILE_STEPS_MAX = 40 * 1000 * 1000 };

typedef struct infer__compiler {
    infer_constraint *constraint;
    infer__terms *grammar; /* the constraint's terms */
    infer__terms *logic;   /* patterns, schemas and notes, which last only while compiling */
    infer_error *err;      /* never NULL, and keeps the first failure */
    const char *language, *source;
    const void *settings;                       /* the language's own */
    INFER__LIST(infer__character_range) ranges; /* of the set of characters that is being gathered */
    uint32_t steps, automata_begun;
    int spells_plainly; /* automata are made for bare text, not for the inside of a JSON string */
} infer__compiler;

/* Returns NOTHING. */
INFER__PRINTF(4, 5)
static infer__term infer__fail_at(infer__compiler *compiler, infer_status code, size_t offset, const char *format,
                                  ...) {
    if (compiler->err->code) return INFER__NOTHING;
    char place[INFER__PLACE_ROOM], problem[170];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    problem[strlen(problem) - infer__utf8_unfinished(problem, strlen(problem))] = '\0';
    infer__describe_place(compiler->source, offset, place);
    return (infer__term)infer__fail(compiler->err, code, "%s at %s: %s", compiler->language, place, problem);
}

static infer__term infer__too_complex(infer__compiler *compiler, const char *problem) {
    if (compiler->err->code) return INFER__NOTHING;
    return (infer__term)infer__fail(compiler->err, INFER_ERROR_UNSUPPORTED, "%s: %s", compiler->language, problem);
}

/* Counts work that a short input could make endless, and says whether to go on. */
static int infer__compile_step(infer__compiler *compiler) {
    if (++compiler->steps > INFER__COMPILE_STEPS_MAX) {
        infer__too_complex(compiler, "its 'pattern', 'multipleOf', 'oneOf' or '$ref' take too much work");
    }
    return !compiler->err->code;
}

/* ---- The two kinds of term that count as they go ---- */

static infer__term infer__make_counting(infer__terms *terms, infer__term_kind kind, uint32_t a, uint32_t b, uint32_t c,
                                        int is_complete) {
    const infer__term term = infer__make(terms, kind, a, b, c);
    if (term) infer__own_node(terms, term)->flags = is_complete ? INFER__LIVE | INFER__NULLABLE : INFER__LIVE;
    return term;
}

/* NOTHING if no text of a permitted length can be finished from there. */
static infer__term infer__automaton_at(infer__terms *terms, const infer_constraint *constraint, uint32_t index,
                                       uint32_t state, uint32_t length) {
    const infer__automaton *automaton = &constraint->automata.items[index];
    const uint32_t missing = automaton->least - INFER__MIN(length, automaton->least);
    const uint32_t ending =
        constraint->distances.items[automaton->distances + missing * automaton->state_count + state];
    if (ending == INFER__UNBOUNDED || ending + length > automaton->most) return INFER__NOTHING;
    if (automaton->most == INFER__UNBOUNDED) length = automaton->least - missing; /* longer texts are all alike */
    const int accepts = !missing && constraint->states.items[automaton->first_state + state].accepts;
    return infer__make_counting(terms, INFER__AUTOMATON, state, length, index, accepts);
}

static unsigned infer__member_set_flags(const infer_constraint *constraint, const infer__member_set *set) {
    uint32_t live = 0;
    for (uint32_t i = 0; i < set->count; i++) {
        live += infer__flags_of(&constraint->terms, constraint->members.items[set->first + i]) & INFER__LIVE;
        if (i < set->required && live <= i) return 0;
    }
    if (INFER__MAX(set->least, set->required) > set->most) return 0;
    if (live < set->least && !(infer__flags_of(&constraint->terms, set->other) & INFER__LIVE)) return 0;
    return set->least || set->required ? INFER__LIVE : INFER__LIVE | INFER__NULLABLE;
}

/* ---- Analysis ---- */

/* A node's first or second operand, or NOTHING. With `leading`, only one that can begin it. */
static infer__term infer__operand_of(const infer_constraint *constraint, const infer__node *node, uint32_t which,
                                     int leading) {
    if (node->kind == INFER__CHOICE) return which ? node->b : node->a;
    if (node->kind == INFER__SEQUENCE && which) {
        if (!leading || infer__flags_of(&constraint->terms, node->a) & INFER__NULLABLE) return node->b;
    }
    if (which) return INFER__NOTHING;
    if (node->kind == INFER__SEQUENCE || node->kind == INFER__REPEAT) return node->a;
    if (node->kind == INFER__MEMBERS) return constraint->sets.items[node->a].all;
    return node->kind == INFER__RULE ? node->link : (infer__term)INFER__NOTHING;
}

/* Describes every term after its operands, as far as cycles allow, and returns whether any flags changed. `path` has
 * room for all terms. With `leading`, a cycle is left recursion. */
static int infer__describe_all(infer__compiler *compiler, infer__term *path, int leading) {
    enum { UNSEEN, FIRST_OPERAND, SECOND_OPERAND, OPERANDS_DONE, DESCRIBED };
    const infer_constraint *constraint = compiler->constraint;
    infer__node *nodes = compiler->grammar->nodes;
    int changed = 0;
    for (size_t i = 0; i < compiler->grammar->count; i++) nodes[i].mark = i ? UNSEEN : DESCRIBED;
    for (infer__term start = 1; start < compiler->grammar->count; start++) {
        size_t depth = nodes[start].mark == UNSEEN;
        for (path[0] = start; depth;) {
            infer__node *node = &nodes[path[depth - 1]];
            if (++node->mark == OPERANDS_DONE) {
                const unsigned before = node->flags;
                infer__describe(compiler->grammar, node);
                if (node->kind == INFER__MEMBERS) {
                    node->flags = (uint8_t)infer__member_set_flags(constraint, &constraint->sets.items[node->a]);
                }
                changed |= node->flags != before;
                node->mark = DESCRIBED;
                depth--;
                continue;
            }
            const infer__term operand = infer__operand_of(constraint, node, node->mark - FIRST_OPERAND, leading);
            if (nodes[operand].mark == UNSEEN) {
                path[depth++] = operand;
            } else if (leading && nodes[operand].mark != DESCRIBED) {
                while (nodes[path[depth - 1]].kind != INFER__RULE) depth--;
                node = &nodes[path[depth - 1]];
                return (int)infer__fail_at(compiler, INFER_ERROR_UNSUPPORTED, node->a,
                                           "rule '%.*s' is left-recursive; write it with * or +", (int)node->b,
                                           compiler->source + node->a);
            }
        }
    }
    return changed;
}

/* Finds which terms match any text at all, so that a matcher never enters one that does not. */
static void infer__analyse(infer__compiler *compiler) {
    infer__heap *heap = &compiler->constraint->heap;
    const size_t count = compiler->grammar->count;
    infer__term *path = compiler->err->code ? NULL : INFER__NEW(heap, infer__term, count, "a path", compiler->err);
    if (!path) return;
    for (size_t work = 0; !compiler->err->code && infer__describe_all(compiler, path, 0); work += count) {
        if (work > INFER__COMPILE_STEPS_MAX) infer__too_complex(compiler, "its recursion is too tangled");
    }
    infer__describe_all(compiler, path, 1);
    infer__release(heap, path);
}
