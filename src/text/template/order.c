/* Comparing and sorting values. */

/* Negative, zero or positive. */
static int infer__py_compare(infer__jinja *j, infer__py a, infer__py b) {
    if (INFER__PY_IN(a, BOOL, INT) && INFER__PY_IN(b, BOOL, INT)) {
        return (a.as.integer > b.as.integer) - (a.as.integer < b.as.integer);
    }
    if (INFER__PY_IN(a, BOOL, FLOAT) && INFER__PY_IN(b, BOOL, FLOAT)) {
        return (infer__py_number(a) > infer__py_number(b)) - (infer__py_number(a) < infer__py_number(b));
    }
    if (a.type != b.type || !INFER__PY_IN(a, STR, TUPLE)) {
        infer__py_misused(j, b.type == INFER__PY_UNDEFINED ? b : a, "ordered against that");
        return 0;
    }
    const uint32_t size = INFER__MIN(a.size, b.size);
    uint32_t i = a.type == INFER__PY_STR ? infer__py_shared(j, a, b) : 0;
    while (a.type != INFER__PY_STR && i < size && infer__jinja_step(j) &&
           infer__py_equal(j, a.as.items[i], b.as.items[i]))
        i++;
    if (i == size) return (a.size > b.size) - (a.size < b.size);
    if (a.type == INFER__PY_STR) return (int)INFER__CODE(a.as.chars[i]) - (int)INFER__CODE(b.as.chars[i]);
    if (!infer__jinja_descend(j)) return 0;
    const int order = infer__py_compare(j, a.as.items[i], b.as.items[i]);
    j->depth--;
    return order;
}

/* A stable merge sort of tuples by their first items. `direction` is 1 or -1. */
static infer__py infer__py_sort(infer__jinja *j, infer__py tuples, int direction) {
    if (tuples.size < 2 || j->error.code) return tuples;
    const infer__py left = infer__py_sort(j, infer__py_part(tuples, 0, tuples.size / 2), direction);
    const infer__py right = infer__py_sort(j, infer__py_part(tuples, tuples.size / 2, tuples.size), direction);
    infer__py merged = infer__py_new(INFER__PY_LIST);
    for (uint32_t l = 0, r = 0; l < left.size || r < right.size;) {
        int takes_right = l == left.size;
        if (l < left.size && r < right.size && !j->error.code) {
            takes_right = direction * infer__py_compare(j, *left.as.items[l].as.items, *right.as.items[r].as.items) > 0;
        }
        infer__py_push(j, &merged, takes_right ? right.as.items[r++] : left.as.items[l++]);
    }
    return merged;
}
