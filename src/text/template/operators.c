/* Operators, subscripts and slices. */

typedef enum infer__py_operator {
    INFER__PY_OR,
    INFER__PY_AND,
    INFER__PY_EQ,
    INFER__PY_NE,
    INFER__PY_LE,
    INFER__PY_GE,
    INFER__PY_LT,
    INFER__PY_GT,
    INFER__PY_WITHIN,
    INFER__PY_NOT_WITHIN,
    INFER__PY_ADD,
    INFER__PY_SUBTRACT,
    INFER__PY_JOIN,
    INFER__PY_MULTIPLY,
    INFER__PY_FLOOR_DIVIDE,
    INFER__PY_DIVIDE,
    INFER__PY_MODULO,
    INFER__PY_POWER
} infer__py_operator;

static const char *const infer__py_symbols[] = {"or",     "and", "==", "!=", "<=", ">=", "<", ">", "in",
                                                "not in", "+",   "-",  "~",  "*",  "//", "/", "%", "**"};

static int infer__py_contains(infer__jinja *j, infer__py whole, infer__py part) {
    if (whole.type == INFER__PY_STR) return infer__py_find(j, whole, infer__py_need_str(j, part), 0, 1) >= 0;
    if (whole.type == INFER__PY_DICT) {
        if (part.type == INFER__PY_LIST || part.type == INFER__PY_DICT) infer__py_misused(j, part, "a key");
        return infer__py_lookup(j, whole, part) != NULL;
    }
    const infer__py list = infer__py_list(j, whole);
    for (uint32_t i = 0; i < list.size && infer__jinja_spend(j, 2); i++) {
        if (infer__py_equal(j, list.as.items[i], part)) return 1;
    }
    return 0;
}

static infer__py infer__py_whole(infer__jinja *j, double number) {
    return fabs(number) < 9.2e18 ? infer__py_int((int64_t)number) : infer__jinja_fail(j, "the integer is too large");
}

static infer__py infer__py_arithmetic(infer__jinja *j, int op, infer__py a, infer__py b) {
    const double x = infer__py_number(a), y = infer__py_number(b);
    const int divides = op >= INFER__PY_FLOOR_DIVIDE && op <= INFER__PY_MODULO;
    if (divides && y == 0) return infer__jinja_fail(j, "division by zero");
    double rest = divides ? fmod(x, y) : 0;
    if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
    const double result = op == INFER__PY_ADD        ? x + y
                          : op == INFER__PY_SUBTRACT ? x - y
                          : op == INFER__PY_MULTIPLY ? x * y
                          : op == INFER__PY_DIVIDE   ? x / y
                          : op == INFER__PY_MODULO   ? rest
                          : op == INFER__PY_POWER    ? pow(x, y)
                                                     : round((x - rest) / y);
    if (a.type == INFER__PY_FLOAT || b.type == INFER__PY_FLOAT || op == INFER__PY_DIVIDE ||
        (op == INFER__PY_POWER && y < 0)) {
        return infer__py_float(result);
    }
    /* The rounded result rules out overflow, and the exact one follows. */
    const int64_t m = a.as.integer, n = b.as.integer;
    const infer__py rounded = infer__py_whole(j, result);
    if (j->error.code || (op == INFER__PY_POWER && fabs(x) < 2) || (op == INFER__PY_MODULO && n == -1)) return rounded;
    if (divides) {
        const int borrows = m % n != 0 && (m < 0) != (n < 0);
        return infer__py_int(op == INFER__PY_MODULO ? m % n + (borrows ? n : 0) : m / n - borrows);
    }
    if (op != INFER__PY_POWER)
        return infer__py_int(op == INFER__PY_ADD ? m + n : op == INFER__PY_SUBTRACT ? m - n : m * n);
    int64_t power = 1;
    for (int64_t i = 0; i < n; i++) power *= m;
    return infer__py_int(power);
}

static infer__py infer__py_repeat(infer__jinja *j, infer__py value, int64_t times) {
    infer__py out = infer__py_new((infer__py_type)value.type);
    for (; times > 0 && value.size && infer__jinja_step(j); times--) {
        (value.type == INFER__PY_STR ? infer__py_append : infer__py_push_all)(j, &out, value);
    }
    return out;
}

/* Any operator but `and` and `or`. */
static infer__py infer__py_operate(infer__jinja *j, int op, infer__py a, infer__py b) {
    if (op <= INFER__PY_NE) return infer__py_bool(infer__py_equal(j, a, b) == (op == INFER__PY_EQ));
    if (op <= INFER__PY_GT) {
        const int order = infer__py_compare(j, a, b);
        return infer__py_bool(order ? (order < 0) == (op == INFER__PY_LE || op == INFER__PY_LT) : op <= INFER__PY_GE);
    }
    if (op <= INFER__PY_NOT_WITHIN) return infer__py_bool(infer__py_contains(j, b, a) == (op == INFER__PY_WITHIN));
    if (op == INFER__PY_JOIN) {
        a = infer__py_str(j, a);
        a.is_markup = 0;
        infer__py_print(j, &a, b);
        return a;
    }
    if (INFER__PY_IN(a, BOOL, FLOAT) && INFER__PY_IN(b, BOOL, FLOAT)) return infer__py_arithmetic(j, op, a, b);
    if (op == INFER__PY_ADD && a.type == b.type && INFER__PY_IN(a, STR, TUPLE)) {
        if (a.is_markup || b.is_markup) {
            a = infer__py_escape(j, a);
            b = infer__py_escape(j, b);
        }
        (a.type == INFER__PY_STR ? infer__py_append : infer__py_push_all)(j, &a, b);
        return a;
    }
    if (op == INFER__PY_MULTIPLY) {
        if (INFER__PY_IN(a, STR, TUPLE) && INFER__PY_IN(b, BOOL, INT)) return infer__py_repeat(j, a, b.as.integer);
        if (INFER__PY_IN(b, STR, TUPLE) && INFER__PY_IN(a, BOOL, INT)) return infer__py_repeat(j, b, a.as.integer);
    }
    if (op == INFER__PY_MODULO && a.type == INFER__PY_STR) return infer__py_percent(j, a, b);
    if (!a.type || !b.type) return infer__py_misused(j, a.type ? b : a, "an operand");
    return infer__jinja_fail(j, "'%s' cannot take %s and %s", infer__py_symbols[op], infer__py_type_name(a),
                             infer__py_type_name(b));
}

/* A method, or a member of a namespace or a loop. Undefined if there is none. */
static infer__py infer__py_attribute(infer__jinja *j, infer__py object, infer__py name);

/* object[key], which falls back on the attribute. */
static infer__py infer__py_item(infer__jinja *j, infer__py object, infer__py key) {
    if (object.type == INFER__PY_UNDEFINED) return infer__py_misused(j, object, "looked into");
    const infer__py *found = object.type == INFER__PY_DICT ? infer__py_lookup(j, object, key) : NULL;
    if (found) return *found;
    if (INFER__PY_IN(object, STR, TUPLE) && INFER__PY_IN(key, BOOL, INT)) {
        const int64_t index = key.as.integer < 0 ? key.as.integer + object.size : key.as.integer;
        if (index < 0 || index >= object.size) return infer__py_missing(key);
        if (object.type != INFER__PY_STR) return object.as.items[index];
        return infer__py_part(object, (size_t)index, (size_t)index + 1);
    }
    return infer__py_attribute(j, object, key);
}

static int64_t infer__py_bound(infer__jinja *j, infer__py bound, int64_t size, int is_backward, int is_end) {
    if (bound.type == INFER__PY_NONE) return (is_backward != is_end ? size : 0) - is_backward;
    int64_t index = infer__py_need_int(j, bound, 0);
    if (index < 0) index += size;
    return INFER__MAX(-is_backward, INFER__MIN(index, size - is_backward));
}

static infer__py infer__py_slice(infer__jinja *j, infer__py whole, infer__py from, infer__py to, int64_t step) {
    if (!INFER__PY_IN(whole, STR, TUPLE)) return infer__py_misused(j, whole, "sliced");
    if (!step) return infer__jinja_fail(j, "a slice's step cannot be zero");
    const int64_t start = infer__py_bound(j, from, whole.size, step < 0, 0);
    const int64_t end = infer__py_bound(j, to, whole.size, step < 0, 1);
    if (step == 1) return infer__py_part(whole, (size_t)start, (size_t)INFER__MAX(start, end));
    infer__py out = infer__py_new((infer__py_type)whole.type);
    for (int64_t i = start; step < 0 ? i > end : i < end; i += INFER__MAX(-INT32_MAX, INFER__MIN(step, INT32_MAX))) {
        if (whole.type == INFER__PY_STR) infer__py_put(j, &out, whole.as.chars[i]);
        if (whole.type != INFER__PY_STR) infer__py_push(j, &out, whole.as.items[i]);
    }
    return out;
}

static infer__py infer__py_reversed(infer__jinja *j, infer__py whole) {
    return infer__py_slice(j, whole, infer__py_new(INFER__PY_NONE), infer__py_new(INFER__PY_NONE), -1);
}

/* ---- What filters, tests, methods and functions are given ---- */

typedef struct infer__py_call {
    infer__py self;                 /* what is filtered or tested, or the method's object */
    infer__py positional, keywords; /* a tuple that lasts only as long as the call, and a dict */
    infer__py at[4];                /* the arguments in the parameters' order; None where not given */
    unsigned given;                 /* a bit for each that was */
    int variant;                    /* from the function's row */
} infer__py_call;

typedef enum infer__py_family {
    INFER__PY_FILTER,
    INFER__PY_TEST,
    INFER__PY_GLOBAL,
    INFER__PY_STR_METHOD,
    INFER__PY_LIST_METHOD,
    INFER__PY_DICT_METHOD,
    INFER__PY_LOOP_METHOD
} infer__py_family;

static infer__py infer__py_apply(infer__jinja *j, infer__py_family family, infer__py name, infer__py_call *call);
