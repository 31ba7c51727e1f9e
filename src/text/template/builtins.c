/* Tests, functions and the remaining filters; the table of them all; and attributes. */

typedef struct infer__jinja_loop {
    infer__py items, last_seen; /* by loop.changed */
    uint32_t index, depth, scope;
    const struct infer__jinja_node *node;
} infer__jinja_loop;

#define INFER__PY_TYPES(first, last) ((2 << INFER__PY_##last) - (1 << INFER__PY_##first))

/* The variant has a bit for each type that passes. */
static infer__py infer__py_has_type(infer__jinja *j, const infer__py_call *call) {
    (void)j;
    return infer__py_bool(call->variant >> call->self.type & 1);
}

static infer__py infer__py_test_operator(infer__jinja *j, const infer__py_call *call) {
    return infer__py_operate(j, call->variant, call->self, call->at[0]);
}

/* sameas, or with a variant of 0 or 1 false or true. */
static infer__py infer__py_same(infer__jinja *j, const infer__py_call *call) {
    const infer__py other = call->variant < 0 ? call->at[0] : infer__py_bool(call->variant);
    const int is_copy = INFER__PY_IN(other, LIST, DICT) && call->self.as.items != other.as.items;
    return infer__py_bool(call->self.type == other.type && !is_copy && infer__py_equal(j, call->self, other));
}

/* odd, even and divisibleby. The variant is the remainder. */
static infer__py infer__py_leaves(infer__jinja *j, const infer__py_call *call) {
    const infer__py rest =
        infer__py_operate(j, INFER__PY_MODULO, call->self, call->given ? call->at[0] : infer__py_int(2));
    return infer__py_bool(infer__py_equal(j, rest, infer__py_int(call->variant)));
}

static infer__py infer__py_default(infer__jinja *j, const infer__py_call *call) {
    (void)j;
    if (infer__py_truth(call->at[1]) ? infer__py_truth(call->self) : call->self.type) return call->self;
    return call->given & 1 ? call->at[0] : infer__py_new(INFER__PY_STR);
}

static infer__py infer__py_attr(infer__jinja *j, const infer__py_call *call) {
    return infer__py_attribute(j, call->self, call->at[0]);
}

static infer__py infer__py_signed(infer__jinja *j, infer__py value, int sign) {
    if (!INFER__PY_IN(value, BOOL, FLOAT)) return infer__py_misused(j, value, "used as a number");
    return infer__py_arithmetic(j, INFER__PY_MULTIPLY, value, infer__py_int(sign));
}

static infer__py infer__py_abs(infer__jinja *j, const infer__py_call *call) {
    return infer__py_signed(j, call->self,
                            INFER__PY_IN(call->self, INT, FLOAT) && infer__py_number(call->self) < 0 ? -1 : 1);
}

static infer__py infer__py_round(infer__jinja *j, const infer__py_call *call) {
    const infer__py value = infer__py_signed(j, call->self, 1);
    if (j->error.code) return value;
    const double number = infer__py_number(value), scale = pow(10, (double)infer__py_need_int(j, call->at[0], 0));
    const double scaled = number * scale, lost = fma(number, scale, -scaled); /* decides what looks like a tie */
    const int method = infer__py_among(call->at[1], "floor ceil");
    if (method >= 0) return infer__py_float((method ? ceil(scaled) : floor(scaled)) / scale);
    const double rounded = scaled - floor(scaled) == 0.5 && lost != 0 ? floor(scaled) + (lost > 0) : rint(scaled);
    return value.type == INFER__PY_FLOAT ? infer__py_float(rounded / scale) : infer__py_whole(j, rounded / scale);
}

static infer__py infer__py_raise(infer__jinja *j, const infer__py_call *call) {
    infer__py_quote message;
    infer__py_quoted(infer__py_str(j, call->at[0]), &message);
    if (!j->error.code) infer__fail(&j->error, INFER_ERROR_ARGUMENT, "%s", message.text);
    return call->at[0];
}

/* Templates ask whether such functions are defined, to learn that Jinja2 renders them. */
static infer__py infer__py_unsupported(infer__jinja *j, const infer__py_call *call) {
    (void)call;
    return infer__jinja_fail(j, "lipsum and cycler are not supported");
}

static infer__py infer__py_strftime_now(infer__jinja *j, const infer__py_call *call) {
    if (!j->now) j->now = infer__local_seconds();
    const struct tm date = infer__calendar(j->now);
    infer__py out = infer__py_new(INFER__PY_STR);
    infer__py_put_date(j, &out, infer__py_need_str(j, call->at[0]), &date);
    return out;
}

static infer__py infer__py_cycle(infer__jinja *j, const infer__py_call *call) {
    if (!call->positional.size) return infer__jinja_fail(j, "there is nothing to cycle through");
    return call->positional.as.items[call->self.as.loop->index % call->positional.size];
}

static infer__py infer__py_changed(infer__jinja *j, const infer__py_call *call) {
    infer__py *last_seen = &call->self.as.loop->last_seen;
    if (infer__py_equal(j, *last_seen, call->positional)) return infer__py_bool(0);
    *last_seen = infer__py_new(INFER__PY_TUPLE);
    infer__py_push_all(j, last_seen, call->positional);
    return infer__py_bool(1);
}

/* A joiner is a method of its state: a list of the separator and whether it has been called. */
static infer__py infer__py_joiner_next(infer__jinja *j, const infer__py_call *call) {
    (void)j;
    infer__py *state = call->self.as.items;
    return state[1].as.integer++ ? state[0] : infer__py_new(INFER__PY_STR);
}

static infer__py infer__py_joiner(infer__jinja *j, const infer__py_call *call) {
    infer__py state = infer__py_new(INFER__PY_LIST);
    infer__py_push_two(j, &state, call->given ? call->at[0] : infer__py_text(j, ", "), infer__py_int(0));
    return infer__py_box(j, INFER__PY_BUILTIN, state); /* row 0 */
}

typedef struct infer__py_builtin {
    const char *names;
    const char *parameters; /* NULL takes any arguments */
    infer__py (*function)(infer__jinja *j, const infer__py_call *call);
    int variant;
} infer__py_builtin;

/* A row without names begins the next infer__py_family. Methods that change a list or dict are missing, as they are in
 * the sandbox that Transformers renders in. */
static const infer__py_builtin infer__py_builtins[] = {
    {NULL, "", infer__py_joiner_next, 0},
    {"trim", "chars", infer__py_strip, INFER__PY_LEFT | INFER__PY_RIGHT},
    {"length count", "", infer__py_length, 0},
    {"tojson", "ensure_ascii indent separators sort_keys", infer__py_tojson, 0},
    {"string", "", infer__py_to_text, 0},
    {"safe", "", infer__py_to_text, 's'},
    {"escape e", "", infer__py_to_text, 'e'},
    {"default d", "default_value boolean", infer__py_default, 0},
    {"lower", "", infer__py_change_case, INFER__PY_LOWER},
    {"upper", "", infer__py_change_case, INFER__PY_UPPER},
    {"capitalize", "", infer__py_change_case, INFER__PY_CAPITALIZE},
    {"title", "", infer__py_change_case, INFER__PY_TITLE_FILTER},
    {"replace", "old new count", infer__py_replace, 1},
    {"indent", "width first blank", infer__py_indent, 0},
    {"center", "width", infer__py_pad, '^'},
    {"truncate", "length killwords end leeway", infer__py_truncate, 0},
    {"wordcount", "", infer__py_wordcount, 0},
    {"format", NULL, infer__py_call_format, 1},
    {"int", "default base", infer__py_to_number, INFER__PY_INT},
    {"float", "default", infer__py_to_number, INFER__PY_FLOAT},
    {"abs", "", infer__py_abs, 0},
    {"round", "precision method", infer__py_round, 0},
    {"attr", "name", infer__py_attr, 0},
    {"items", "", infer__py_view, 0},
    {"list", "", infer__py_to_list, 0},
    {"first", "", infer__py_end_item, 0},
    {"last", "", infer__py_end_item, -1},
    {"reverse", "", infer__py_reverse, 0},
    {"join", "d attribute", infer__py_join, 0},
    {"sum", "attribute start", infer__py_sum, 0},
    {"sort", "reverse case_sensitive attribute", infer__py_sort_filter, 0},
    {"dictsort", "case_sensitive by reverse", infer__py_dictsort, 0},
    {"min", "case_sensitive attribute", infer__py_extreme, 0},
    {"max", "case_sensitive attribute", infer__py_extreme, 1},
    {"unique", "case_sensitive attribute", infer__py_unique, 0},
    {"batch", "linecount fill_with", infer__py_batch, 0},
    {"map", NULL, infer__py_map, 0},
    {"select", NULL, infer__py_select, 0},
    {"reject", NULL, infer__py_select, INFER__PY_REJECTS},
    {"selectattr", NULL, infer__py_select, INFER__PY_BY_ATTRIBUTE},
    {"rejectattr", NULL, infer__py_select, INFER__PY_BY_ATTRIBUTE | INFER__PY_REJECTS},

    {NULL, NULL, NULL, 0},
    {"defined", "", infer__py_has_type, INFER__PY_TYPES(NONE, BUILTIN)},
    {"string", "", infer__py_has_type, 1 << INFER__PY_STR},
    {"none", "", infer__py_has_type, 1 << INFER__PY_NONE},
    {"mapping", "", infer__py_has_type, 1 << INFER__PY_DICT},
    {"undefined", "", infer__py_has_type, 1},
    {"boolean", "", infer__py_has_type, 1 << INFER__PY_BOOL},
    {"integer", "", infer__py_has_type, 1 << INFER__PY_INT},
    {"float", "", infer__py_has_type, 1 << INFER__PY_FLOAT},
    {"number", "", infer__py_has_type, INFER__PY_TYPES(BOOL, FLOAT)},
    /* An undefined value, bit 0, passes these three in Jinja. */
    {"iterable", "", infer__py_has_type, 1 | INFER__PY_TYPES(STR, DICT) | 1 << INFER__PY_LOOP},
    {"sequence", "", infer__py_has_type, 1 | INFER__PY_TYPES(STR, TUPLE) | 1 << INFER__PY_DICT},
    {"callable", "", infer__py_has_type, 1 | INFER__PY_TYPES(LOOP, BUILTIN)},
    {"false", "", infer__py_same, 0},
    {"true", "", infer__py_same, 1},
    {"sameas", "other", infer__py_same, -1},
    {"equalto eq ==", "other", infer__py_test_operator, INFER__PY_EQ},
    {"ne !=", "other", infer__py_test_operator, INFER__PY_NE},
    {"lessthan lt <", "other", infer__py_test_operator, INFER__PY_LT},
    {"greaterthan gt >", "other", infer__py_test_operator, INFER__PY_GT},
    {"le <=", "other", infer__py_test_operator, INFER__PY_LE},
    {"ge >=", "other", infer__py_test_operator, INFER__PY_GE},
    {"in", "seq", infer__py_test_operator, INFER__PY_WITHIN},
    {"odd", "", infer__py_leaves, 1},
    {"even", "", infer__py_leaves, 0},
    {"divisibleby", "num", infer__py_leaves, 0},
    {"lower", "", infer__py_is_of_class, INFER__CLASS_LOWER},
    {"upper", "", infer__py_is_of_class, INFER__CLASS_UPPER},

    {NULL, NULL, NULL, 0},
    {"namespace", NULL, infer__py_new_dict, INFER__PY_NAMESPACE},
    {"dict", NULL, infer__py_new_dict, INFER__PY_DICT},
    {"range", "start stop step", infer__py_range, 0},
    {"joiner", "sep", infer__py_joiner, 0},
    {"lipsum cycler", NULL, infer__py_unsupported, 0},
    {"raise_exception", "message", infer__py_raise, 0},
    {"strftime_now", "format", infer__py_strftime_now, 0},

    {NULL, NULL, NULL, 0},
    {"strip", "chars", infer__py_strip, INFER__PY_LEFT | INFER__PY_RIGHT},
    {"lstrip", "chars", infer__py_strip, INFER__PY_LEFT},
    {"rstrip", "chars", infer__py_strip, INFER__PY_RIGHT},
    {"split", "sep maxsplit", infer__py_split, INFER__PY_LEFT},
    {"rsplit", "sep maxsplit", infer__py_split, INFER__PY_RIGHT},
    {"splitlines", "keepends", infer__py_splitlines, 0},
    {"startswith", "prefix start end", infer__py_starts_or_ends, INFER__PY_LEFT},
    {"endswith", "suffix start end", infer__py_starts_or_ends, INFER__PY_RIGHT},
    {"removeprefix", "prefix", infer__py_remove_end, INFER__PY_LEFT},
    {"removesuffix", "suffix", infer__py_remove_end, INFER__PY_RIGHT},
    {"partition", "sep", infer__py_partition, INFER__PY_LEFT},
    {"rpartition", "sep", infer__py_partition, INFER__PY_RIGHT},
    {"count", "sub start end", infer__py_search, 0},
    {"find", "sub start end", infer__py_search, INFER__PY_LEFT},
    {"rfind", "sub start end", infer__py_search, INFER__PY_RIGHT},
    {"index", "sub start end", infer__py_search, INFER__PY_LEFT | INFER__PY_RAISES},
    {"rindex", "sub start end", infer__py_search, INFER__PY_RIGHT | INFER__PY_RAISES},
    {"replace", "old new count", infer__py_replace, 0},
    {"join", "iterable", infer__py_join, 1},
    {"format", NULL, infer__py_call_format, 0},
    {"lower", "", infer__py_change_case, INFER__PY_LOWER},
    {"upper", "", infer__py_change_case, INFER__PY_UPPER},
    {"capitalize", "", infer__py_change_case, INFER__PY_CAPITALIZE},
    {"title", "", infer__py_change_case, INFER__PY_TITLE},
    {"ljust", "width fillchar", infer__py_pad, '<'},
    {"rjust", "width fillchar", infer__py_pad, '>'},
    {"center", "width fillchar", infer__py_pad, '^'},
    {"zfill", "width", infer__py_pad, '='},
    {"islower", "", infer__py_is_of_class, INFER__CLASS_LOWER},
    {"isupper", "", infer__py_is_of_class, INFER__CLASS_UPPER},
    {"isalpha", "", infer__py_is_of_class, INFER__CLASS_LETTER},
    {"isalnum", "", infer__py_is_of_class, INFER__CLASS_LETTER | INFER__CLASS_NUMBER},
    {"isdigit isdecimal isnumeric", "", infer__py_is_of_class, INFER__CLASS_NUMBER},
    {"isspace", "", infer__py_is_of_class, INFER__CLASS_SPACE},

    {NULL, NULL, NULL, 0},
    {"count", "value", infer__py_search_list, 0},
    {"index", "value", infer__py_search_list, 1},
    {"copy", "", infer__py_copy, 0},

    {NULL, NULL, NULL, 0},
    {"get", "key default", infer__py_get, 0},
    {"items", "", infer__py_view, 'i'},
    {"keys", "", infer__py_view, 'k'},
    {"values", "", infer__py_view, 'v'},
    {"copy", "", infer__py_copy, 0},

    {NULL, NULL, NULL, 0},
    {"cycle", NULL, infer__py_cycle, 0},
    {"changed", NULL, infer__py_changed, 0}};

/* The row of this name, or 0. */
static uint32_t infer__py_find_builtin(infer__py_family family, infer__py name) {
    int at = INFER__PY_FILTER;
    for (uint32_t row = 1; row < INFER__COUNT(infer__py_builtins) && at <= (int)family; row++) {
        const char *names = infer__py_builtins[row].names;
        if (!names) at++;
        if (names && at == (int)family && infer__py_among(name, names) >= 0) return row;
    }
    return 0;
}

static infer__py infer__py_invoke(infer__jinja *j, uint32_t row, infer__py_call *call) {
    const infer__py_builtin *builtin = &infer__py_builtins[row];
    call->variant = builtin->variant;
    call->given = 0;
    for (size_t i = 0; i < INFER__COUNT(call->at); i++) call->at[i] = infer__py_new(INFER__PY_NONE);
    if (builtin->parameters) {
        uint32_t count = *builtin->parameters != '\0';
        for (const char *c = builtin->parameters; *c; c++) count += *c == ' ';
        if (call->positional.size > count) return infer__jinja_fail(j, "too many arguments");
        for (uint32_t i = 0; i < call->positional.size; i++) call->at[i] = call->positional.as.items[i];
        call->given = (1u << call->positional.size) - 1;
        for (uint32_t i = 0; i < call->keywords.size; i += 2) {
            const int place = infer__py_among(call->keywords.as.items[i], builtin->parameters);
            if (place < 0 || (call->given >> place & 1)) return infer__jinja_fail(j, "an unexpected keyword argument");
            call->at[place] = call->keywords.as.items[i + 1];
            call->given |= 1u << place;
        }
    }
    if (!infer__jinja_descend(j)) return call->self;
    const infer__py result = builtin->function(j, call);
    j->depth--;
    return result;
}

static infer__py infer__py_apply(infer__jinja *j, infer__py_family family, infer__py name, infer__py_call *call) {
    const uint32_t row = infer__py_find_builtin(family, name);
    infer__py_quote quote;
    if (row && infer__jinja_spend(j, row)) return infer__py_invoke(j, row, call);
    return infer__jinja_fail(j, "no %s is named '%s'", family == INFER__PY_TEST ? "test" : "filter",
                             infer__py_quoted(name, &quote));
}

static infer__py_family infer__py_methods_of(infer__py object) {
    if (object.type == INFER__PY_STR) return INFER__PY_STR_METHOD;
    if (object.type == INFER__PY_DICT) return INFER__PY_DICT_METHOD;
    if (object.type == INFER__PY_LOOP) return INFER__PY_LOOP_METHOD;
    return INFER__PY_IN(object, LIST, TUPLE) ? INFER__PY_LIST_METHOD : INFER__PY_GLOBAL;
}

static infer__py infer__py_loop_attribute(const infer__jinja_loop *loop, infer__py name) {
    const int64_t index = loop->index, size = loop->items.size;
    const int64_t numbers[] = {index, index + 1, size, size - index, size - index - 1, loop->depth + 1, loop->depth};
    const int number = infer__py_among(name, "index0 index length revindex revindex0 depth depth0");
    if (number >= 0) return infer__py_int(numbers[number]);
    if (infer__py_is(name, "first")) return infer__py_bool(index == 0);
    if (infer__py_is(name, "last")) return infer__py_bool(index == size - 1);
    if (infer__py_is(name, "previtem") && index > 0) return loop->items.as.items[index - 1];
    if (infer__py_is(name, "nextitem") && index < size - 1) return loop->items.as.items[index + 1];
    return infer__py_missing(name);
}

static infer__py infer__py_attribute(infer__jinja *j, infer__py object, infer__py name) {
    const infer__py_family family = infer__py_methods_of(object);
    infer__py value = infer__py_missing(name);
    if (object.type == INFER__PY_LOOP) value = infer__py_loop_attribute(object.as.loop, name);
    if (object.type == INFER__PY_NAMESPACE) {
        const infer__py *member = infer__py_lookup(j, *object.as.items, name);
        if (member) return *member;
    }
    if (value.type || family == INFER__PY_GLOBAL || !infer__jinja_spend(j, 64)) return value;
    const uint32_t row = infer__py_find_builtin(family, name);
    if (!row) return value;
    value = infer__py_box(j, INFER__PY_BUILTIN, object);
    if (value.type) value.size = row;
    return value;
}
