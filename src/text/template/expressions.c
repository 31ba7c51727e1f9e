/* The syntax tree, and the parser of expressions. It reads the source's characters, with no list of tokens. */

/* What each kind keeps in a node's `value` and in its children `a` to `d`. Lists are linked by `next`. */
typedef enum infer__jinja_kind {
    INFER__JINJA_CONSTANT,  /* value */
    INFER__JINJA_NAME,      /* value */
    INFER__JINJA_DISPLAY,   /* a list, tuple or dict: its type in `detail`, its items in a */
    INFER__JINJA_CHAIN,     /* a list of operands in a, each but the first with its `op` */
    INFER__JINJA_UNARY,     /* a, and in `detail` the sign, or 0 for not */
    INFER__JINJA_CHOICE,    /* b if a else c */
    INFER__JINJA_ATTRIBUTE, /* a.value, and in `detail` the row of a dict's method of that name */
    INFER__JINJA_ITEM,      /* a[b] */
    INFER__JINJA_SLICE,     /* a[b:c:d] */
    INFER__JINJA_CALL,      /* a(b), with a call block's macro in c */
    INFER__JINJA_FILTER,    /* a | value(b), and its row in `detail` */
    INFER__JINJA_TEST,      /* a is value(b), likewise */
    INFER__JINJA_KEYWORD,   /* value=a, as an argument or a parameter */
    INFER__JINJA_SPREAD,    /* *a, or **a if `detail` is set */
    INFER__JINJA_CAPTURE,   /* the text that the statements in a write */
    INFER__JINJA_MACRO,     /* parameters in a, body in b, and in `detail` a bit for each special name that it uses */
    /* Statements. An expression among them is written out. */
    INFER__JINJA_IF,    /* if a: b, else c */
    INFER__JINJA_FOR,   /* for a in b, whose next is the condition: c, else d. `detail` if recursive */
    INFER__JINJA_SET,   /* a = b */
    INFER__JINJA_SCOPE, /* the assignments in a, then the statements in b */
    INFER__JINJA_BREAK,
    INFER__JINJA_CONTINUE
} infer__jinja_kind;

#define INFER__JINJA_SPECIAL_NAMES "caller varargs kwargs"
enum { INFER__JINJA_CALLER = 1, INFER__JINJA_VARARGS = 2, INFER__JINJA_KWARGS = 4 };

typedef struct infer__jinja_node {
    uint8_t kind, op;
    int16_t detail;
    uint32_t at;
    infer__py value;
    struct infer__jinja_node *a, *b, *c, *d, *next;
} infer__jinja_node;

typedef struct infer__jinja_parser {
    infer__jinja j; /* its `at` is the parser's place */
    int special_names, in_loop;
    infer__jinja_node spare; /* stands in for new nodes after a failure */
} infer__jinja_parser;

enum { INFER__JINJA_NESTING_COST = 3 }; /* a level of parsing takes more stack than one of rendering */

static infer__jinja_node *infer__jinja_node_new(infer__jinja_parser *p, infer__jinja_kind kind, infer__jinja_node *a) {
    infer__jinja_node *node = (infer__jinja_node *)infer__jinja_take(&p->j, 1, sizeof *node);
    if (!node) node = &p->spare;
    INFER__ZERO(*node);
    node->kind = (uint8_t)kind;
    node->at = a ? a->at : p->j.at;
    node->a = a;
    return node;
}

/* Adds to a list, and returns its new end. */
static infer__jinja_node **infer__jinja_link(infer__jinja_node **end, infer__jinja_node *node) {
    *end = node;
    return &node->next;
}

/* ---- Characters ---- */

/* 0 at the end, and after a failure. */
static uint32_t infer__jinja_peek(const infer__jinja_parser *p, size_t ahead) {
    return p->j.at + ahead < p->j.source.size && !p->j.error.code ? p->j.source.as.chars[p->j.at + ahead] : 0;
}

static int infer__jinja_is_in_name(uint32_t code) {
    return code == '_' || (infer__class_of(code) & (INFER__CLASS_LETTER | INFER__CLASS_NUMBER | INFER__CLASS_MARK));
}

static void infer__jinja_skip_space(infer__jinja_parser *p) {
    while (infer__py_is_space(infer__jinja_peek(p, 0))) p->j.at++;
}

static int infer__jinja_sees(const infer__jinja_parser *p, const char *text) {
    size_t size = 0;
    while (text[size] && infer__jinja_peek(p, size) == (uint32_t)text[size]) size++;
    return !text[size];
}

static int infer__jinja_sees_tag_end(const infer__jinja_parser *p) {
    const uint32_t first = infer__jinja_peek(p, 0);
    const size_t sign = first == '-' || first == '+';
    const uint32_t mark = infer__jinja_peek(p, sign);
    return (mark == '%' || mark == '}') && infer__jinja_peek(p, sign + 1) == '}';
}

/* Takes a symbol or a whole word, and the space after it. */
static int infer__jinja_accept(infer__jinja_parser *p, const char *text) {
    if (!infer__jinja_sees(p, text)) return 0;
    const uint32_t size = (uint32_t)strlen(text), after = infer__jinja_peek(p, size);
    if (*text >= 'a' && *text <= 'z' && infer__jinja_is_in_name(after)) return 0;
    if (size == 1 && (*text == '=' || *text == '*') && after == (uint32_t)*text) return 0;
    if (*text != '}' && infer__jinja_sees_tag_end(p)) return 0;
    p->j.at += size;
    infer__jinja_skip_space(p);
    return 1;
}

static void infer__jinja_expect(infer__jinja_parser *p, const char *text) {
    if (!infer__jinja_accept(p, text)) infer__jinja_fail(&p->j, "expected '%s'", text);
}

/* Empty if no name comes next. */
static infer__py infer__jinja_accept_name(infer__jinja_parser *p) {
    const uint32_t start = p->j.at;
    if (!(infer__class_of(infer__jinja_peek(p, 0)) & INFER__CLASS_NUMBER)) {
        while (infer__jinja_is_in_name(infer__jinja_peek(p, 0))) p->j.at++;
    }
    const infer__py name = infer__py_part(p->j.source, start, p->j.at);
    infer__jinja_skip_space(p);
    return name;
}

static infer__jinja_node *infer__jinja_named(infer__jinja_parser *p, infer__jinja_kind kind, infer__jinja_node *a) {
    infer__jinja_node *node = infer__jinja_node_new(p, kind, a);
    node->value = infer__jinja_accept_name(p);
    if (!node->value.size) infer__jinja_fail(&p->j, "expected a name");
    return node;
}

/* Reads what follows a backslash, as Python does. */
static void infer__jinja_escape(infer__jinja_parser *p, infer__py *text) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const uint32_t letter = infer__jinja_peek(p, 0);
    const char *found = letter && letter < 0x80 ? strchr(letters, (int)letter) : NULL;
    const int hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    uint32_t code = found ? (uint32_t)meanings[found - letters] : 0;
    if (letter >= '0' && letter <= '7') {
        for (int i = 0; i < 3 && infer__jinja_peek(p, 0) - '0' < 8; i++, p->j.at++)
            code = code * 8 + infer__jinja_peek(p, 0) - '0';
    } else if (found || hex_digits || letter == '\n') {
        p->j.at++;
    } else {
        code = '\\';
    }
    for (int i = 0; i < hex_digits; i++, p->j.at++) {
        const uint32_t digit = infer__jinja_peek(p, 0) - '0', from_a = (infer__jinja_peek(p, 0) | 32) - 'a';
        code = code * 16 + (digit < 10 ? digit : from_a + 10);
        if ((digit > 9 && from_a > 5) || code >= INFER__INVALID_CHARACTER) infer__jinja_fail(&p->j, "a bad escape");
    }
    if (letter != '\n') infer__py_put(&p->j, text, code);
}

/* Strings side by side are one. */
static infer__py infer__jinja_string(infer__jinja_parser *p) {
    infer__py text = infer__py_new(INFER__PY_STR);
    for (uint32_t quote; (quote = infer__jinja_peek(p, 0)) == '"' || quote == '\''; infer__jinja_skip_space(p)) {
        const uint32_t start = p->j.at++;
        for (uint32_t code; (code = infer__jinja_peek(p, 0)) != quote;) {
            if (p->j.at >= p->j.source.size || p->j.error.code) {
                p->j.at = start;
                return infer__jinja_fail(&p->j, "the string does not end");
            }
            p->j.at++;
            if (code == '\\') infer__jinja_escape(p, &text);
            if (code != '\\') infer__py_put(&p->j, &text, code);
        }
        p->j.at++;
    }
    if (text.size) ((uint32_t *)text.as.chars)[text.size] = 0; /* renderings share it, so it offers no room */
    return text;
}

/* After a dot, as in a.0.1, it can only be an index. */
static infer__jinja_node *infer__jinja_number(infer__jinja_parser *p, int is_index) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_CONSTANT, NULL);
    const int base = infer__jinja_sees(p, "0x")   ? 16
                     : infer__jinja_sees(p, "0o") ? 8
                     : infer__jinja_sees(p, "0b") ? 2
                                                  : 10;
    infer__py rest = infer__py_part(p->j.source, p->j.at + (base == 10 ? 0 : 2), p->j.source.size);
    node->value = is_index ? infer__py_int(infer__py_shift_number(&rest)) : infer__py_shift_literal(&rest, base);
    p->j.at = p->j.source.size - rest.size;
    infer__jinja_skip_space(p);
    return node;
}

/* ---- Expressions ---- */

static infer__jinja_node *infer__jinja_expression(infer__jinja_parser *p);
static infer__jinja_node *infer__jinja_operation(infer__jinja_parser *p, int level);

static int infer__jinja_sees_word(infer__jinja_parser *p, const char *words) {
    const uint32_t start = p->j.at;
    const int found = infer__py_among(infer__jinja_accept_name(p), words) >= 0;
    p->j.at = start;
    return found;
}

/* One item, or a tuple if a comma follows it. */
static infer__jinja_node *infer__jinja_tuple(infer__jinja_parser *p,
                                             infer__jinja_node *(*item)(infer__jinja_parser *)) {
    infer__jinja_node *last = item(p);
    if (!infer__jinja_sees(p, ",")) return last;
    infer__jinja_node *tuple = infer__jinja_node_new(p, INFER__JINJA_DISPLAY, last), **end = &last->next;
    tuple->detail = INFER__PY_TUPLE;
    while (infer__jinja_accept(p, ",") && !infer__jinja_sees(p, ")") && !infer__jinja_sees_tag_end(p) &&
           !infer__jinja_sees_word(p, "in")) {
        end = infer__jinja_link(end, item(p));
    }
    return tuple;
}

static infer__jinja_node *infer__jinja_display(infer__jinja_parser *p, infer__py_type type, const char *closer) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_DISPLAY, NULL), **end = &node->a;
    node->detail = (int16_t)type;
    while (!infer__jinja_sees(p, closer)) {
        end = infer__jinja_link(end, infer__jinja_expression(p));
        if (type == INFER__PY_DICT) {
            infer__jinja_expect(p, ":");
            end = infer__jinja_link(end, infer__jinja_expression(p));
        }
        if (!infer__jinja_accept(p, ",")) break;
    }
    infer__jinja_expect(p, closer);
    return node;
}

static infer__jinja_node *infer__jinja_primary(infer__jinja_parser *p) {
    const uint32_t first = infer__jinja_peek(p, 0);
    if (first - '0' < 10) return infer__jinja_number(p, 0);
    if (infer__jinja_accept(p, "[")) return infer__jinja_display(p, INFER__PY_LIST, "]");
    if (infer__jinja_accept(p, "{")) return infer__jinja_display(p, INFER__PY_DICT, "}");
    if (infer__jinja_accept(p, "(")) {
        if (infer__jinja_sees(p, ")")) return infer__jinja_display(p, INFER__PY_TUPLE, ")");
        infer__jinja_node *inner = infer__jinja_tuple(p, infer__jinja_expression);
        infer__jinja_expect(p, ")");
        return inner;
    }
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_CONSTANT, NULL);
    if (first == '"' || first == '\'') {
        node->value = infer__jinja_string(p);
        return node;
    }
    node->value = infer__jinja_accept_name(p);
    if (!node->value.size) infer__jinja_fail(&p->j, "expected an expression");
    const int constant = infer__py_among(node->value, "false true False True none None");
    const int special = infer__py_among(node->value, INFER__JINJA_SPECIAL_NAMES);
    if (special >= 0) p->special_names |= 1 << special;
    if (constant >= 0) node->value = constant < 4 ? infer__py_bool(constant % 2) : infer__py_new(INFER__PY_NONE);
    if (constant < 0) node->kind = INFER__JINJA_NAME;
    return node;
}

/* Reads what follows the opening parenthesis. */
static infer__jinja_node *infer__jinja_arguments(infer__jinja_parser *p) {
    infer__jinja_node *first = NULL, **end = &first;
    while (!infer__jinja_sees(p, ")")) {
        infer__jinja_node *wrapper = infer__jinja_node_new(p, INFER__JINJA_KEYWORD, NULL);
        wrapper->value = infer__jinja_accept_name(p);
        if (!wrapper->value.size || !infer__jinja_accept(p, "=")) {
            p->j.at = wrapper->at;
            wrapper->kind = INFER__JINJA_SPREAD;
            wrapper->detail = (int16_t)infer__jinja_accept(p, "**");
            if (!wrapper->detail && !infer__jinja_accept(p, "*")) wrapper = NULL;
        }
        infer__jinja_node *argument = infer__jinja_expression(p);
        if (wrapper) wrapper->a = argument;
        end = infer__jinja_link(end, wrapper ? wrapper : argument);
        if (!infer__jinja_accept(p, ",")) break;
    }
    infer__jinja_expect(p, ")");
    return first;
}

static infer__jinja_node *infer__jinja_subscript(infer__jinja_parser *p, infer__jinja_node *object) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_ITEM, object);
    if (!infer__jinja_sees(p, ":")) node->b = infer__jinja_expression(p);
    if (infer__jinja_accept(p, ":")) {
        node->kind = INFER__JINJA_SLICE;
        if (!infer__jinja_sees(p, ":") && !infer__jinja_sees(p, "]")) node->c = infer__jinja_expression(p);
        if (infer__jinja_accept(p, ":") && !infer__jinja_sees(p, "]")) node->d = infer__jinja_expression(p);
    }
    infer__jinja_expect(p, "]");
    return node;
}

static infer__jinja_node *infer__jinja_postfix(infer__jinja_parser *p, infer__jinja_node *node) {
    for (;;) {
        if (infer__jinja_accept(p, "(")) {
            node = infer__jinja_node_new(p, INFER__JINJA_CALL, node);
            node->b = infer__jinja_arguments(p);
        } else if (infer__jinja_accept(p, "[")) {
            node = infer__jinja_subscript(p, node);
        } else if (!infer__jinja_accept(p, ".")) {
            return node;
        } else if (infer__jinja_peek(p, 0) - '0' < 10) {
            node = infer__jinja_node_new(p, INFER__JINJA_ITEM, node);
            node->b = infer__jinja_number(p, 1);
        } else {
            node = infer__jinja_named(p, INFER__JINJA_ATTRIBUTE, node);
            node->detail = (int16_t)infer__py_find_builtin(INFER__PY_DICT_METHOD, node->value);
        }
    }
}

/* An unknown name fails only if it is reached. */
static infer__jinja_node *infer__jinja_filter(infer__jinja_parser *p, infer__jinja_kind kind,
                                              infer__jinja_node *subject) {
    infer__jinja_node *node = infer__jinja_named(p, kind, subject);
    const uint32_t next = infer__jinja_peek(p, 0);
    node->detail =
        (int16_t)infer__py_find_builtin(kind == INFER__JINJA_TEST ? INFER__PY_TEST : INFER__PY_FILTER, node->value);
    if (infer__jinja_accept(p, "(")) {
        node->b = infer__jinja_arguments(p);
    } else if (kind == INFER__JINJA_TEST && !infer__jinja_sees_word(p, "else or and") &&
               (infer__jinja_is_in_name(next) || next == '"' || next == '\'' || next == '[' || next == '{')) {
        node->b = infer__jinja_postfix(p, infer__jinja_primary(p));
    }
    return node;
}

static infer__jinja_node *infer__jinja_filters(infer__jinja_parser *p, infer__jinja_node *node) {
    for (;;) {
        if (infer__jinja_accept(p, "|")) {
            node = infer__jinja_filter(p, INFER__JINJA_FILTER, node);
        } else if (infer__jinja_accept(p, "is")) {
            const int is_negated = infer__jinja_accept(p, "not");
            node = infer__jinja_filter(p, INFER__JINJA_TEST, node);
            if (is_negated) node = infer__jinja_node_new(p, INFER__JINJA_UNARY, node);
        } else {
            return node;
        }
    }
}

static infer__jinja_node *infer__jinja_signed(infer__jinja_parser *p) {
    const int sign = infer__jinja_accept(p, "-") ? -1 : infer__jinja_accept(p, "+");
    if (!sign || !infer__jinja_descend(&p->j)) return infer__jinja_postfix(p, infer__jinja_primary(p));
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_UNARY, infer__jinja_signed(p));
    node->detail = (int16_t)sign;
    p->j.depth--;
    return node;
}

/* The first operator of each level, from the one that binds least. */
static const uint8_t infer__jinja_levels[] = {INFER__PY_OR,   INFER__PY_AND,      INFER__PY_EQ,    INFER__PY_ADD,
                                              INFER__PY_JOIN, INFER__PY_MULTIPLY, INFER__PY_POWER, INFER__PY_POWER + 1};

/* -1 if none of this level comes next. */
static int infer__jinja_accept_operator(infer__jinja_parser *p, int level) {
    for (int op = infer__jinja_levels[level]; op < infer__jinja_levels[level + 1]; op++) {
        if (!infer__jinja_accept(p, op == INFER__PY_NOT_WITHIN ? "not" : infer__py_symbols[op])) continue;
        if (op == INFER__PY_NOT_WITHIN) infer__jinja_expect(p, "in");
        return op;
    }
    return -1;
}

static infer__jinja_node *infer__jinja_operation(infer__jinja_parser *p, int level) {
    if (infer__jinja_levels[level] > INFER__PY_POWER) return infer__jinja_filters(p, infer__jinja_signed(p));
    if (infer__jinja_levels[level] == INFER__PY_EQ && infer__jinja_accept(p, "not") && infer__jinja_descend(&p->j)) {
        infer__jinja_node *negation = infer__jinja_node_new(p, INFER__JINJA_UNARY, infer__jinja_operation(p, level));
        p->j.depth--;
        return negation;
    }
    infer__jinja_node *first = infer__jinja_operation(p, level + 1), *last = first;
    for (int op; (op = infer__jinja_accept_operator(p, level)) >= 0;) {
        infer__jinja_node *operand = infer__jinja_operation(p, level + 1);
        operand->op = (uint8_t)op;
        last->next = operand;
        last = operand;
    }
    return last == first ? first : infer__jinja_node_new(p, INFER__JINJA_CHAIN, first);
}

static infer__jinja_node *infer__jinja_expression(infer__jinja_parser *p) {
    if (!infer__jinja_descend(&p->j)) return &p->spare;
    p->j.depth += INFER__JINJA_NESTING_COST;
    infer__jinja_node *node = infer__jinja_operation(p, 0);
    while (infer__jinja_accept(p, "if")) {
        infer__jinja_node *choice = infer__jinja_node_new(p, INFER__JINJA_CHOICE, infer__jinja_operation(p, 0));
        choice->b = node;
        if (infer__jinja_accept(p, "else")) choice->c = infer__jinja_expression(p);
        node = choice;
    }
    p->j.depth -= INFER__JINJA_NESTING_COST + 1;
    return node;
}
