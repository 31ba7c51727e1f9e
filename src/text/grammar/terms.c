/* Terms: the immutable nodes from which grammars, patterns, schemas and a matcher's stacks are all made. Equal terms
 * have the same id, and a term's operands are older than it is. After a failure every constructor yields NOTHING, so
 * callers look at the error once, at the end. */

typedef uint32_t infer__term;

typedef enum infer__term_kind {
    INFER__NOTHING,  /* no text at all; false. These three are the ids of their terms too */
    INFER__EMPTY,    /* the empty text */
    INFER__ANYTHING, /* any text from here to the end; true */

    INFER__RANGE,    /* a byte or character from a to b, or one of the higher RANGE c */
    INFER__SEQUENCE, /* a, then b */
    INFER__REPEAT,   /* a, from b to c times */
    INFER__ANY_OF,   /* a or b. Made by infer__combine, as is the next */
    INFER__ALL_OF,
    INFER__NOT,

    /* Grammars */
    INFER__CHOICE,    /* a or b */
    INFER__RULE,      /* `link` is its body. In GBNF its name is at offset a and b bytes long */
    INFER__TOKEN,     /* the constraint's token element a */
    INFER__AUTOMATON, /* the rest of automaton c's text, from state a after b characters */
    INFER__MEMBERS,   /* the rest of member set a, after c / 2 members: those in the BITS b. c is odd if one is due */
    INFER__BITS,      /* 32 bits a, and the BITS b that follow */
    INFER__STACK,     /* a, then the stack b. A stack is this, the BOTTOM, or ANY_OF some stacks */
    INFER__BOTTOM,

    /* Patterns */
    INFER__AT_START,
    INFER__AT_END,
    INFER__LOOK_AHEAD, /* the rest of the text is an a */
    INFER__MULTIPLE,   /* the rest of a multiple of a, with remainder b so far; automaton.c explains c */

    /* Keys under which the compiler notes a result in `link` */
    INFER__NOTE_RULE,
    INFER__NOTE_SPELLING,
    INFER__NOTE_AUTOMATON,
    INFER__NOTE_STATE,
    INFER__NOTE_DERIVATIVE,
    INFER__NOTE_FACTS,
    INFER__NOTE_KEY,
    INFER__NOTE_ANCHOR,

    /* What schemas say. Most hold for any value of a type that they are not about. An offset locates the keyword. */
    INFER__TYPES,       /* the value's type is in the mask a */
    INFER__TEXT,        /* a value of type c has a text in pattern a; those in pattern b surely fail */
    INFER__CONSTANT,    /* a name for the one value that the facts beside it allow: the text a, of type b */
    INFER__SIZE,        /* a value of type c has from a to b characters, items or members */
    INFER__ITEM,        /* item a is a b */
    INFER__LATER_ITEMS, /* each item from a on is a b; offset c */
    INFER__UNIQUE,      /* offset c */
    INFER__HAS,         /* there is a member with the literal name a */
    INFER__MEMBER,      /* the member with the literal name a is a b */
    INFER__KEYED,       /* each member whose name is in pattern a is a b; offset c */
    INFER__ONE_OF,      /* exactly one of the CASES a */
    INFER__CASES,       /* a, and the CASES b */
    INFER__REFERENCE,   /* the schema whose address is in a and b; `link` once it is read */
    INFER__REFUSED      /* the keyword at offset c cannot be enforced; or its denial, if a is set */
} infer__term_kind;

enum {
    INFER__LIVE = 1,      /* it matches some text */
    INFER__NULLABLE = 2,  /* it matches the empty text */
    INFER__LITERAL = 4,   /* single characters in a row */
    INFER__STRUCTURAL = 8 /* it says what no pattern can */
};

enum { INFER__TERMS_MAX = 1 << 21, INFER__COMBINED_MAX = 1 << 23, INFER__UNBOUNDED = 0x7fffffff };

typedef struct infer__node {
    uint8_t kind, flags;
    uint16_t rank; /* above that of every term that can begin it */
    uint32_t a, b, c;
    uint32_t link, mark; /* no part of its identity */
} infer__node;

typedef struct infer__terms {
    infer__heap *heap;
    infer_error *err;          /* never NULL */
    const infer__node *shared; /* a matcher's terms go on from its constraint's */
    uint32_t shared_count;
    infer__node *nodes;
    size_t count, capacity;
    infer__term *slots; /* open addressing, at most half full */
    size_t slot_count;
    infer__term *operands; /* a stack on which lists are gathered */
    size_t operand_count, operand_capacity;
    uint32_t visit;  /* the mark of the nodes that the latest traversal has seen */
    size_t combined; /* operands so far, which bounds work that makes no new terms */
} infer__terms;

static infer__node infer__node_of(const infer__terms *terms, infer__term term) {
    return term < terms->shared_count ? terms->shared[term] : terms->nodes[term - terms->shared_count];
}

/* For a term that is not shared. The pointer lasts until the next term is made. */
static infer__node *infer__own_node(infer__terms *terms, infer__term term) {
    return &terms->nodes[term - terms->shared_count];
}

static unsigned infer__flags_of(const infer__terms *terms, infer__term term) {
    return infer__node_of(terms, term).flags;
}

/* Works out a node's flags and rank from its operands. */
static void infer__describe(const infer__terms *terms, infer__node *node) {
    const unsigned matches = INFER__LIVE | INFER__NULLABLE;
    unsigned rank = 0;
    switch (node->kind) {
    case INFER__SEQUENCE:
    case INFER__STACK: {
        const infer__node a = infer__node_of(terms, node->a), b = infer__node_of(terms, node->b);
        node->flags = (uint8_t)(a.flags & b.flags & (a.kind == INFER__RANGE ? matches | INFER__LITERAL : matches));
        rank = a.flags & INFER__NULLABLE ? INFER__MAX(a.rank, b.rank) : a.rank;
        break;
    }
    case INFER__CHOICE:
    case INFER__ANY_OF:
    case INFER__ALL_OF: {
        const infer__node a = infer__node_of(terms, node->a), b = infer__node_of(terms, node->b);
        node->flags = (uint8_t)((a.flags | b.flags) & (matches | INFER__STRUCTURAL));
        rank = INFER__MAX(a.rank, b.rank);
        break;
    }
    case INFER__REPEAT:
    case INFER__RULE: {
        const infer__node body = infer__node_of(terms, node->kind == INFER__RULE ? node->link : node->a);
        node->flags = (uint8_t)(node->kind == INFER__REPEAT && !node->b ? matches : body.flags & matches);
        rank = body.rank;
        break;
    }
    case INFER__RANGE:
        node->flags = node->a == node->b && !node->c ? INFER__LIVE | INFER__LITERAL : INFER__LIVE;
        break;
    case INFER__EMPTY:
    case INFER__BOTTOM:
        node->flags = (uint8_t)(matches | INFER__LITERAL);
        break;
    case INFER__TOKEN:
        node->flags = INFER__LIVE;
        break;
    case INFER__AUTOMATON:
    case INFER__MEMBERS:
        rank = 64; /* a guess is enough: a wrong order costs time alone. Their makers set the flags */
        break;
    default:
        node->flags = node->kind >= INFER__TYPES ? INFER__STRUCTURAL : 0;
    }
    node->rank = (uint16_t)INFER__MIN(rank + 1, 0xffffu);
}

static infer__term *infer__term_slot(const infer__terms *terms, const infer__node *node) {
    const uint64_t multiplier = 0x9e3779b97f4a7c15u;
    uint64_t hash = ((uint64_t)node->a << 32 | node->b) * multiplier;
    hash = (hash ^ hash >> 32 ^ ((uint64_t)node->c << 8 | node->kind)) * multiplier;
    for (size_t at = (size_t)(hash >> 32);; at++) {
        infer__term *slot = &terms->slots[at & (terms->slot_count - 1)];
        if (!*slot) return slot;
        const infer__node *old = &terms->nodes[*slot - terms->shared_count];
        if (old->a == node->a && old->b == node->b && old->c == node->c && old->kind == node->kind) return slot;
    }
}

static void infer__terms_index(infer__terms *terms) {
    memset(terms->slots, 0, terms->slot_count * sizeof *terms->slots);
    for (size_t i = 0; i < terms->count; i++) {
        *infer__term_slot(terms, &terms->nodes[i]) = (infer__term)i + terms->shared_count;
    }
}

static int infer__terms_overflow(infer__terms *terms) {
    return infer__fail(terms->err, INFER_ERROR_UNSUPPORTED, "the constraint is too large or too ambiguous");
}

static int infer__terms_grow(infer__terms *terms) {
    if (terms->count == INFER__TERMS_MAX) return infer__terms_overflow(terms);
    const size_t needed = INFER__MAX(terms->count * 2, (size_t)256);
    if (!INFER__RESERVE(terms->heap, terms->slots, terms->slot_count, needed * 2, "terms", terms->err)) return 0;
    infer__terms_index(terms);
    return INFER__RESERVE(terms->heap, terms->nodes, terms->capacity, needed, "terms", terms->err);
}

static infer__term infer__make(infer__terms *terms, infer__term_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    if (terms->err->code || (terms->count == terms->capacity && !infer__terms_grow(terms))) return INFER__NOTHING;
    infer__node node = {(uint8_t)kind, 0, 0, a, b, c, 0, 0};
    infer__term *slot = infer__term_slot(terms, &node);
    if (*slot) return *slot;
    infer__describe(terms, &node);
    terms->nodes[terms->count] = node;
    return *slot = (infer__term)terms->count++ + terms->shared_count;
}

/* Starts a pool that shares nothing. */
static int infer__terms_start(infer__terms *terms, infer__heap *heap, infer_error *err) {
    terms->heap = heap;
    terms->err = err;
    infer__make(terms, INFER__NOTHING, 0, 0, 0);
    infer__make(terms, INFER__EMPTY, 0, 0, 0);
    return infer__make(terms, INFER__ANYTHING, 0, 0, 0) != INFER__NOTHING;
}

static void infer__terms_free(infer__terms *terms) {
    infer__release(terms->heap, terms->operands);
    infer__release(terms->heap, terms->slots);
    infer__release(terms->heap, terms->nodes);
}

/* Sets a term's link, and returns the link. */
static uint32_t infer__link(infer__terms *terms, infer__term term, uint32_t link) {
    if (term) infer__own_node(terms, term)->link = link;
    return link;
}

/* ---- Constructors that simplify ---- */

static infer__term infer__range(infer__terms *terms, uint32_t first, uint32_t last) {
    return first > last ? (infer__term)INFER__NOTHING : infer__make(terms, INFER__RANGE, first, last, 0);
}

static infer__term infer__single(infer__terms *terms, uint32_t character) {
    return infer__range(terms, character, character);
}

static infer__term infer__then(infer__terms *terms, infer__term a, infer__term b) {
    if (!a || !b) return INFER__NOTHING;
    if (a == INFER__EMPTY || b == INFER__EMPTY) return a == INFER__EMPTY ? b : a;
    return infer__make(terms, INFER__SEQUENCE, a, b, 0);
}

static infer__term infer__choice(infer__terms *terms, infer__term a, infer__term b) {
    if (!a || !b || a == b) return a ? a : b;
    return infer__make(terms, INFER__CHOICE, a, b, 0);
}

static infer__term infer__repeat(infer__terms *terms, infer__term body, uint32_t least, uint32_t most) {
    if (least > most) return INFER__NOTHING;
    if (!most || body == INFER__EMPTY || (!body && !least)) return INFER__EMPTY;
    if (!body || (least == 1 && most == 1)) return body;
    return infer__make(terms, INFER__REPEAT, body, least, most);
}

/* What is left of a REPEAT after one round: rounds are counted, never unrolled. */
static infer__term infer__repeat_rest(infer__terms *terms, const infer__node *repeat) {
    return infer__repeat(terms, repeat->a, repeat->b - (repeat->b > 0), repeat->c - (repeat->c != INFER__UNBOUNDED));
}

static infer__term infer__not(infer__terms *terms, infer__term term) {
    if (term == INFER__NOTHING || term == INFER__ANYTHING) return INFER__ANYTHING - term;
    const infer__node node = infer__node_of(terms, term);
    return node.kind == INFER__NOT ? node.a : infer__make(terms, INFER__NOT, term, 0, 0);
}

/* ---- Lists: gather operands, then join those from index `first` on ---- */

static void infer__gather(infer__terms *terms, infer__term term) {
    if (terms->err->code) return;
    if (INFER__RESERVE(terms->heap, terms->operands, terms->operand_capacity, terms->operand_count + 16, "terms",
                       terms->err)) {
        terms->operands[terms->operand_count++] = term;
    }
}

static infer__term infer__join_sequence(infer__terms *terms, size_t first) {
    infer__term joined = INFER__EMPTY;
    while (terms->operand_count > first) joined = infer__then(terms, terms->operands[--terms->operand_count], joined);
    return joined;
}

/* Takes the first operand off a list of this kind. What is left of a finished list is NOTHING. */
static infer__term infer__take_operand(const infer__terms *terms, infer__term_kind kind, infer__term *list) {
    const infer__node node = infer__node_of(terms, *list);
    const infer__term operand = node.kind == kind ? node.a : *list;
    *list = node.kind == kind ? node.b : (infer__term)INFER__NOTHING;
    return operand;
}

/* Orders structs by their first member, a uint32_t. */
static int infer__compare_first_words(const void *left, const void *right) {
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* ANY_OF or ALL_OF: flat, sorted and without repeats, so that equal sets are the same term. */
static infer__term infer__combine(infer__terms *terms, infer__term_kind kind, size_t first) {
    const infer__term neutral = kind == INFER__ANY_OF ? INFER__NOTHING : INFER__ANYTHING;
    const infer__term deciding = INFER__ANYTHING - neutral;
    if (terms->operand_count == first) return neutral;
    if (terms->operand_count == first + 1) return terms->operands[--terms->operand_count];
    terms->visit++;
    for (size_t i = first; i < terms->operand_count; i++) {
        if (infer__node_of(terms, terms->operands[i]).kind != kind) continue;
        infer__node *list = infer__own_node(terms, terms->operands[i]);
        const int is_new = list->mark != terms->visit; /* lists often share their ends */
        list->mark = terms->visit;
        terms->operands[i] = list->a;
        if (is_new) infer__gather(terms, list->b);
    }
    terms->combined += terms->operand_count - first;
    if (terms->combined > INFER__COMBINED_MAX && !terms->err->code) infer__terms_overflow(terms);
    qsort(terms->operands + first, terms->operand_count - first, sizeof(infer__term), infer__compare_first_words);
    infer__term joined = neutral, previous = neutral;
    for (size_t i = first; i < terms->operand_count && joined != deciding; i++) {
        const infer__term operand = terms->operands[i];
        if (operand == previous || operand == neutral) continue;
        joined = joined == neutral || operand == deciding ? operand : infer__make(terms, kind, operand, joined, 0);
        previous = operand;
    }
    terms->operand_count = first;
    return joined;
}

static infer__term infer__combine_two(infer__terms *terms, infer__term_kind kind, infer__term a, infer__term b) {
    const size_t first = terms->operand_count;
    infer__gather(terms, a);
    infer__gather(terms, b);
    return infer__combine(terms, kind, first);
}

static infer__term infer__either(infer__terms *terms, infer__term a, infer__term b) {
    return infer__combine_two(terms, INFER__ANY_OF, a, b);
}

static infer__term infer__both(infer__terms *terms, infer__term a, infer__term b) {
    return infer__combine_two(terms, INFER__ALL_OF, a, b);
}

/* ---- Literals ---- */

/* The characters of some UTF-8. Equal texts give the same term, so it serves as a name too. */
static infer__term infer__literal(infer__terms *terms, const char *text, size_t size) {
    const size_t first = terms->operand_count;
    for (size_t i = 0; i < size;) {
        uint32_t character;
        i += infer__utf8_decode(text + i, size - i, &character);
        infer__gather(terms, infer__single(terms, character));
    }
    return infer__join_sequence(terms, first);
}

static infer__term infer__word(infer__terms *terms, const char *text) {
    return infer__literal(terms, text, strlen(text));
}
