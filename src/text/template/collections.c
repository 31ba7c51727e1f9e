/* The methods of lists and dicts, and the filters that work on collections. */

static infer__py infer__py_length(infer__jinja *j, const infer__py_call *call) {
    const infer__py value = call->self;
    if (INFER__PY_IN(value, STR, VIEW)) return infer__py_int(value.size);
    if (value.type == INFER__PY_DICT) return infer__py_int(value.size / 2);
    return value.type == INFER__PY_UNDEFINED ? infer__py_int(0) : infer__py_misused(j, value, "measured");
}

static infer__py infer__py_to_list(infer__jinja *j, const infer__py_call *call) {
    return infer__py_list(j, call->self);
}

/* first and last. The variant is the index. */
static infer__py infer__py_end_item(infer__jinja *j, const infer__py_call *call) {
    if (call->variant && call->self.type == INFER__PY_GENERATOR) return infer__py_misused(j, call->self, "reversed");
    const infer__py items = call->self.type == INFER__PY_STR ? call->self : infer__py_list(j, call->self);
    return infer__py_item(j, items, infer__py_int(call->variant));
}

static infer__py infer__py_reverse(infer__jinja *j, const infer__py_call *call) {
    if (call->self.type == INFER__PY_STR) return infer__py_reversed(j, call->self);
    const infer__py_type type = call->self.type == INFER__PY_GENERATOR ? INFER__PY_LIST : INFER__PY_GENERATOR;
    return infer__py_as(type, infer__py_reversed(j, infer__py_list(j, call->self)));
}

/* Follows a filter's `attribute`: None, an index, or a path such as "function.name". */
static infer__py infer__py_follow(infer__jinja *j, infer__py item, infer__py path) {
    if (path.type != INFER__PY_STR) return path.type == INFER__PY_NONE ? item : infer__py_item(j, item, path);
    do {
        const infer__py name = infer__py_shift_until(&path, ".");
        infer__py rest = name;
        const int index = infer__py_shift_number(&rest);
        item = infer__py_item(j, item, name.size && !rest.size ? infer__py_int(index) : name);
    } while (infer__py_shift(&path, ".") && infer__jinja_spend(j, path.size));
    return item;
}

/* The method, whose variant is 1, belongs to the separator and takes only strings. */
static infer__py infer__py_join(infer__jinja *j, const infer__py_call *call) {
    const infer__py items = infer__py_list(j, call->variant ? call->at[0] : call->self);
    infer__py out = infer__py_new(INFER__PY_STR);
    for (uint32_t i = 0; i < items.size && infer__jinja_step(j); i++) {
        const infer__py item = infer__py_follow(j, items.as.items[i], call->at[1]);
        if (i && (call->given & 1)) infer__py_print(j, &out, call->variant ? call->self : call->at[0]);
        infer__py_print(j, &out, call->variant ? infer__py_need_str(j, item) : item);
    }
    return out;
}

static infer__py infer__py_sum(infer__jinja *j, const infer__py_call *call) {
    const infer__py items = infer__py_list(j, call->self);
    infer__py sum = call->given & 2 ? call->at[1] : infer__py_int(0);
    for (uint32_t i = 0; i < items.size && infer__jinja_step(j); i++) {
        sum = infer__py_operate(j, INFER__PY_ADD, sum, infer__py_follow(j, items.as.items[i], call->at[0]));
    }
    return sum;
}

/* A tuple of (key, item) for each item. */
static infer__py infer__py_keyed(infer__jinja *j, infer__py collection, infer__py path, infer__py is_case_sensitive) {
    const infer__py items = infer__py_list(j, collection);
    infer__py keyed = infer__py_new(INFER__PY_DICT);
    for (uint32_t i = 0; i < items.size && !j->error.code; i++) {
        infer__py key = infer__py_follow(j, items.as.items[i], path);
        if (key.type == INFER__PY_STR && !infer__py_truth(is_case_sensitive))
            key = infer__py_with_case(j, key, INFER__PY_LOWER);
        infer__py_push_two(j, &keyed, key, items.as.items[i]);
    }
    return infer__py_pairs(j, keyed);
}

static infer__py infer__py_sorted(infer__jinja *j, infer__py collection, infer__py path, infer__py is_case_sensitive,
                                  int is_reversed) {
    const infer__py keyed =
        infer__py_sort(j, infer__py_keyed(j, collection, path, is_case_sensitive), is_reversed ? -1 : 1);
    infer__py items = infer__py_new(INFER__PY_LIST);
    for (uint32_t i = 0; i < keyed.size; i++) infer__py_push(j, &items, keyed.as.items[i].as.items[1]);
    return items;
}

static infer__py infer__py_sort_filter(infer__jinja *j, const infer__py_call *call) {
    return infer__py_sorted(j, call->self, call->at[2], call->at[1], infer__py_truth(call->at[0]));
}

static infer__py infer__py_dictsort(infer__jinja *j, const infer__py_call *call) {
    return infer__py_sorted(j, infer__py_pairs(j, call->self), infer__py_int(infer__py_is(call->at[1], "value")),
                            call->at[0], infer__py_truth(call->at[2]));
}

/* min, and max with a variant of 1. */
static infer__py infer__py_extreme(infer__jinja *j, const infer__py_call *call) {
    return infer__py_item(j, infer__py_sorted(j, call->self, call->at[1], call->at[0], call->variant),
                          infer__py_int(0));
}

static infer__py infer__py_unique(infer__jinja *j, const infer__py_call *call) {
    const infer__py keyed = infer__py_keyed(j, call->self, call->at[1], call->at[0]);
    infer__py seen = infer__py_new(INFER__PY_DICT), items = infer__py_new(INFER__PY_GENERATOR);
    for (uint32_t i = 0; i < keyed.size; i++) {
        const infer__py *pair = keyed.as.items[i].as.items;
        if (infer__py_contains(j, seen, pair[0])) continue;
        infer__py_push_two(j, &seen, pair[0], pair[0]);
        infer__py_push(j, &items, pair[1]);
    }
    return items;
}

static infer__py infer__py_batch(infer__jinja *j, const infer__py_call *call) {
    const infer__py items = infer__py_list(j, call->self);
    const int64_t size = infer__py_need_int(j, call->at[0], 0);
    infer__py batches = infer__py_new(INFER__PY_GENERATOR);
    for (int64_t start = 0; size > 0 && start < items.size; start += size) {
        infer__py batch = infer__py_part(items, (size_t)start, (size_t)INFER__MIN(start + size, items.size));
        while (call->at[1].type != INFER__PY_NONE && batch.size < size && !j->error.code)
            infer__py_push(j, &batch, call->at[1]);
        infer__py_push(j, &batches, batch);
    }
    return batches;
}

/* Applies to `item` the filter or test that the argument at `first` names, with the arguments after it. */
static infer__py infer__py_apply_named(infer__jinja *j, infer__py_family family, const infer__py_call *call,
                                       uint32_t first, infer__py item) {
    infer__py_call inner = *call;
    inner.self = item;
    inner.positional = infer__py_part(call->positional, first + 1, call->positional.size);
    return infer__py_apply(j, family, infer__py_need_str(j, call->positional.as.items[first]), &inner);
}

static infer__py infer__py_map(infer__jinja *j, const infer__py_call *call) {
    infer__py out = infer__py_new(INFER__PY_GENERATOR);
    const infer__py items = infer__py_truth(call->self) ? infer__py_list(j, call->self) : out;
    const infer__py *path = infer__py_lookup(j, call->keywords, infer__py_text(j, "attribute"));
    const infer__py *fallback = infer__py_lookup(j, call->keywords, infer__py_text(j, "default"));
    if (!path && !call->positional.size) return infer__jinja_fail(j, "map needs a filter or an attribute");
    for (uint32_t i = 0; i < items.size && !j->error.code; i++) {
        const infer__py item = path ? infer__py_follow(j, items.as.items[i], *path)
                                    : infer__py_apply_named(j, INFER__PY_FILTER, call, 0, items.as.items[i]);
        infer__py_push(j, &out, !item.type && fallback && fallback->type != INFER__PY_NONE ? *fallback : item);
    }
    return out;
}

enum { INFER__PY_BY_ATTRIBUTE = 1, INFER__PY_REJECTS = 2 };

static infer__py infer__py_select(infer__jinja *j, const infer__py_call *call) {
    const uint32_t test_at = call->variant & INFER__PY_BY_ATTRIBUTE;
    infer__py out = infer__py_new(INFER__PY_GENERATOR);
    const infer__py items = infer__py_truth(call->self) ? infer__py_list(j, call->self) : out;
    if (call->positional.size < test_at) return infer__jinja_fail(j, "the attribute's name is missing");
    for (uint32_t i = 0; i < items.size && infer__jinja_step(j); i++) {
        infer__py value = items.as.items[i];
        if (test_at) value = infer__py_follow(j, value, call->positional.as.items[0]);
        if (call->positional.size > test_at) value = infer__py_apply_named(j, INFER__PY_TEST, call, test_at, value);
        if (infer__py_truth(value) == !(call->variant & INFER__PY_REJECTS)) infer__py_push(j, &out, items.as.items[i]);
    }
    return out;
}

/* keys, values and items, by their first letters, and with 0 the filter items. */
static infer__py infer__py_view(infer__jinja *j, const infer__py_call *call) {
    if (call->self.type == INFER__PY_UNDEFINED) return infer__py_new(INFER__PY_GENERATOR);
    const infer__py view = infer__py_pairs(j, call->self);
    for (uint32_t i = 0; (call->variant == 'k' || call->variant == 'v') && i < view.size; i++) {
        view.as.items[i] = view.as.items[i].as.items[call->variant == 'v'];
    }
    return infer__py_as(call->variant ? INFER__PY_VIEW : INFER__PY_GENERATOR, view);
}

static infer__py infer__py_get(infer__jinja *j, const infer__py_call *call) {
    const infer__py *found = infer__py_lookup(j, call->self, call->at[0]);
    return found ? *found : call->at[1];
}

static infer__py infer__py_copy(infer__jinja *j, const infer__py_call *call) {
    (void)j;
    return call->self;
}

/* A list's count, and its index with a variant of 1. */
static infer__py infer__py_search_list(infer__jinja *j, const infer__py_call *call) {
    int64_t count = 0;
    for (uint32_t i = 0; i < call->self.size && infer__jinja_step(j); i++) {
        count += infer__py_equal(j, call->self.as.items[i], call->at[0]);
        if (count && call->variant) return infer__py_int(i);
    }
    return call->variant ? infer__jinja_fail(j, "the item is not in the list") : infer__py_int(count);
}

/* dict and namespace. The variant is the type. */
static infer__py infer__py_new_dict(infer__jinja *j, const infer__py_call *call) {
    infer__py dict = infer__py_new(INFER__PY_DICT);
    for (uint32_t k = 0; k <= call->positional.size; k++) {
        const infer__py from = k < call->positional.size ? call->positional.as.items[k] : call->keywords;
        const infer__py pairs = (from.type == INFER__PY_DICT ? infer__py_pairs : infer__py_list)(j, from);
        for (uint32_t i = 0; i < pairs.size; i++) {
            const infer__py pair = infer__py_list(j, pairs.as.items[i]);
            if (pair.size != 2) return infer__jinja_fail(j, "a dict is made of pairs");
            infer__py_store(j, &dict, pair.as.items[0], pair.as.items[1]);
        }
    }
    return call->variant == INFER__PY_DICT ? dict : infer__py_box(j, INFER__PY_NAMESPACE, dict);
}

static infer__py infer__py_range(infer__jinja *j, const infer__py_call *call) {
    enum { MOST = 100000 }; /* as in Jinja's sandbox */
    const int has_start = (call->given & 2) != 0;
    const int64_t start = has_start ? infer__py_need_int(j, call->at[0], 0) : 0;
    const int64_t stop = infer__py_need_int(j, call->at[has_start], 0), step = infer__py_need_int(j, call->at[2], 1);
    const double count = step ? ceil(((double)stop - (double)start) / (double)step) : MOST + 1;
    if (count > MOST) return infer__jinja_fail(j, "a range may hold at most 100,000 numbers");
    infer__py list = infer__py_new(INFER__PY_LIST);
    for (uint32_t i = 0; i < count; i++)
        infer__py_push(j, &list, infer__py_int((int64_t)((uint64_t)start + i * (uint64_t)step)));
    return list;
}
