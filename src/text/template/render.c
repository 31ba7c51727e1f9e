/* Walks the syntax tree. */

/* Only the newest scope is assigned to, so each one's variables lie together on one stack. */
typedef struct infer__jinja_scope {
    struct infer__jinja_scope *outer;    /* where names are sought next */
    struct infer__jinja_scope *previous; /* the one that was open before */
    uint32_t number, start, end;
    infer__py_index *index;
} infer__jinja_scope;

static void infer__jinja_clear(infer__jinja_scope *scope) {
    scope->end = scope->start;
    scope->index = NULL;
}

/* `outer` is a scope's number. A macro that has outlived its scope sees the outermost. */
static void infer__jinja_enter(infer__jinja *j, infer__jinja_scope *scope, uint32_t outer) {
    scope->outer = scope->previous = j->scope;
    while (scope->outer && scope->outer->number != outer && scope->outer->previous)
        scope->outer = scope->outer->previous;
    scope->number = j->scope_count++;
    scope->start = j->scope ? j->scope->end : 0;
    infer__jinja_clear(scope);
    j->scope = scope;
}

static infer__py *infer__jinja_variable(infer__jinja *j, infer__jinja_scope *scope, infer__py name) {
    if (scope->end == scope->start) return NULL;
    return infer__py_search_pairs(j, j->variables + scope->start, scope->end - scope->start, &scope->index, name);
}

static void infer__jinja_define(infer__jinja *j, infer__py name, infer__py value) {
    if (!infer__jinja_step(j)) return;
    infer__py *variable = infer__jinja_variable(j, j->scope, name);
    if (variable) {
        *variable = value;
    } else if (j->scope->end > 1 << 18) {
        infer__jinja_fail(j, "it has too many variables");
    } else if (INFER__RESERVE(j->heap, j->variables, j->variable_capacity, (size_t)j->scope->end + 64, "a template",
                              &j->error) &&
               j->variables) {
        j->variables[j->scope->end++] = name;
        j->variables[j->scope->end++] = value;
    }
}

static infer__py infer__jinja_resolve(infer__jinja *j, infer__py name) {
    for (infer__jinja_scope *scope = j->scope; scope; scope = scope->outer) {
        const infer__py *variable = infer__jinja_variable(j, scope, name);
        if (variable) return *variable;
    }
    infer__py function = infer__py_new(INFER__PY_BUILTIN);
    function.size = infer__py_find_builtin(INFER__PY_GLOBAL, name);
    j->work_left -= 64;
    return function.size ? function : infer__py_missing(name);
}

static infer__py infer__jinja_evaluate(infer__jinja *j, const infer__jinja_node *node);

/* Returns INFER__JINJA_BREAK or INFER__JINJA_CONTINUE if it met one, and otherwise 0. */
static int infer__jinja_run(infer__jinja *j, const infer__jinja_node *node);

static void infer__jinja_assign(infer__jinja *j, const infer__jinja_node *target, infer__py value) {
    if (target->kind == INFER__JINJA_NAME) {
        infer__jinja_define(j, target->value, value);
    } else if (target->kind == INFER__JINJA_DISPLAY) {
        const infer__py items = infer__py_list(j, value);
        const infer__jinja_node *part = target->a;
        uint32_t i = 0;
        for (; part && i < items.size; part = part->next) infer__jinja_assign(j, part, items.as.items[i++]);
        if (part || i < items.size) infer__jinja_fail(j, "the wrong number of values to unpack");
    } else {
        const infer__py object = infer__jinja_evaluate(j, target->kind == INFER__JINJA_ATTRIBUTE ? target->a : NULL);
        if (object.type == INFER__PY_NAMESPACE) infer__py_store(j, object.as.items, target->value, value);
        if (object.type != INFER__PY_NAMESPACE) infer__jinja_fail(j, "only a name or a namespace's member can be set");
    }
}

static int infer__jinja_run_scoped(infer__jinja *j, const infer__jinja_node *assignments,
                                   const infer__jinja_node *body) {
    infer__py values = infer__py_new(INFER__PY_LIST);
    for (const infer__jinja_node *set = assignments; set; set = set->next)
        infer__py_push(j, &values, infer__jinja_evaluate(j, set->b));
    infer__jinja_scope scope;
    infer__jinja_enter(j, &scope, j->scope->number);
    for (uint32_t i = 0; assignments && i < values.size; assignments = assignments->next) {
        infer__jinja_assign(j, assignments->a, values.as.items[i++]);
    }
    const int control = infer__jinja_run(j, body);
    j->scope = scope.previous;
    return control;
}

static int infer__jinja_run_loop(infer__jinja *j, const infer__jinja_node *node, infer__py collection, uint32_t depth,
                                 uint32_t outer) {
    static const uint32_t loop_chars[] = {'l', 'o', 'o', 'p', 0};
    infer__py name = infer__py_new(INFER__PY_STR), value = infer__py_new(INFER__PY_LOOP);
    name.as.chars = loop_chars;
    name.size = 4;
    const infer__py all = infer__py_list(j, collection);
    const infer__jinja_loop start = {node->b->next ? infer__py_new(INFER__PY_LIST) : all, name, 0, depth, outer, node};
    infer__jinja_loop *loop = value.as.loop = (infer__jinja_loop *)infer__jinja_take(j, 1, sizeof *loop);
    if (!loop) return 0;
    *loop = start;
    infer__jinja_scope scope;
    infer__jinja_enter(j, &scope, outer);
    for (uint32_t i = 0; node->b->next && i < all.size && !j->error.code; i++) {
        infer__jinja_assign(j, node->a, all.as.items[i]);
        if (infer__py_truth(infer__jinja_evaluate(j, node->b->next))) infer__py_push(j, &loop->items, all.as.items[i]);
    }
    int control = 0, completed_a_turn = 0;
    for (uint32_t i = 0; i < loop->items.size && control != INFER__JINJA_BREAK && !j->error.code; i++) {
        loop->index = i;
        infer__jinja_clear(&scope);
        infer__jinja_define(j, name, value);
        infer__jinja_assign(j, node->a, loop->items.as.items[i]);
        control = infer__jinja_run(j, node->c);
        completed_a_turn |= !control;
    }
    infer__jinja_clear(&scope);
    control = completed_a_turn ? 0 : infer__jinja_run(j, node->d);
    j->scope = scope.previous;
    return control;
}

static int infer__jinja_run(infer__jinja *j, const infer__jinja_node *node) {
    int control = 0;
    if (!node || !infer__jinja_descend(j)) return 0;
    while (node && !control && !j->error.code) {
        const infer__jinja_node *branch = node;
        switch (node->kind) {
        case INFER__JINJA_IF: /* elif is an if alone in an else, and is followed without recursion */
            for (;; branch = branch->c) {
                const int holds = infer__py_truth(infer__jinja_evaluate(j, branch->a));
                if (!holds && branch->c && branch->c->kind == INFER__JINJA_IF && !branch->c->next) continue;
                control = infer__jinja_run(j, holds ? branch->b : branch->c);
                break;
            }
            break;
        case INFER__JINJA_FOR:
            control = infer__jinja_run_loop(j, node, infer__jinja_evaluate(j, node->b), 0, j->scope->number);
            break;
        case INFER__JINJA_SET:
            infer__jinja_assign(j, node->a, infer__jinja_evaluate(j, node->b));
            break;
        case INFER__JINJA_SCOPE:
            control = infer__jinja_run_scoped(j, node->a, node->b);
            break;
        case INFER__JINJA_BREAK:
        case INFER__JINJA_CONTINUE:
            control = node->kind;
            break;
        default:
            infer__py_print(j, &j->output, infer__jinja_evaluate(j, node));
        }
        node = node->next;
    }
    j->depth--;
    return control;
}

/* ---- Calls ---- */

/* Sends what is written from now on to `output`, and returns what was written before. */
static infer__py infer__jinja_divert(infer__jinja *j, infer__py output) {
    const infer__py before = j->output;
    j->output = output;
    return before;
}

static void infer__jinja_bind(infer__jinja *j, const infer__jinja_node *macro, const infer__py_call *call,
                              infer__py caller) {
    infer__py varargs = infer__py_new(INFER__PY_TUPLE), kwargs = infer__py_new(INFER__PY_DICT);
    uint32_t used = 0;
    for (const infer__jinja_node *parameter = macro->a; parameter; parameter = parameter->next) {
        const infer__py *given = used < call->positional.size ? &call->positional.as.items[used++]
                                                              : infer__py_lookup(j, call->keywords, parameter->value);
        infer__py value = given ? *given : infer__py_missing(parameter->value);
        if (!given && parameter->a) value = infer__jinja_evaluate(j, parameter->a);
        infer__jinja_define(j, parameter->value, value);
    }
    infer__py_push_all(j, &varargs, infer__py_part(call->positional, used, call->positional.size));
    for (uint32_t i = 0; i < call->keywords.size; i += 2) {
        const infer__py *pair = &call->keywords.as.items[i];
        if (!infer__jinja_variable(j, j->scope, pair[0])) infer__py_push_two(j, &kwargs, pair[0], pair[1]);
    }
    const infer__py specials[] = {caller, varargs, kwargs};
    static const char *const names[] = {"caller", "varargs", "kwargs"};
    for (int i = 0; i < 3; i++) {
        if (macro->detail >> i & 1) {
            infer__jinja_define(j, infer__py_text(j, names[i]), specials[i]);
        } else if (infer__py_truth(specials[i])) {
            infer__jinja_fail(j, "the macro is given an argument that it does not take");
        }
    }
}

static infer__py infer__jinja_call_value(infer__jinja *j, infer__py callee, infer__py_call *call, infer__py caller) {
    if (callee.type == INFER__PY_BUILTIN) {
        if (callee.as.items) call->self = *callee.as.items;
        return infer__py_invoke(j, callee.size, call);
    }
    const infer__py before = infer__jinja_divert(j, infer__py_new(INFER__PY_STR));
    if (callee.type == INFER__PY_MACRO) {
        infer__jinja_scope scope;
        infer__jinja_enter(j, &scope, callee.size);
        infer__jinja_bind(j, callee.as.node, call, caller);
        infer__jinja_run(j, callee.as.node->b);
        j->scope = scope.previous;
    } else if (callee.type == INFER__PY_LOOP && callee.as.loop->node->detail && call->positional.size == 1) {
        const infer__jinja_loop *loop = callee.as.loop;
        infer__jinja_run_loop(j, loop->node, call->positional.as.items[0], loop->depth + 1, loop->scope);
    } else {
        infer__py_misused(j, callee, "called");
    }
    return infer__jinja_divert(j, before);
}

static void infer__jinja_gather(infer__jinja *j, const infer__jinja_node *argument, infer__py_call *call) {
    for (; argument; argument = argument->next) {
        const int is_wrapped = argument->kind == INFER__JINJA_KEYWORD || argument->kind == INFER__JINJA_SPREAD;
        const infer__py value = infer__jinja_evaluate(j, is_wrapped ? argument->a : argument);
        if (!is_wrapped) {
            infer__py_push(j, &call->positional, value);
        } else if (argument->kind == INFER__JINJA_KEYWORD) {
            infer__py_store(j, &call->keywords, argument->value, value);
        } else if (!argument->detail) {
            infer__py_push_all(j, &call->positional, infer__py_list(j, value));
        } else {
            const infer__py pairs = infer__py_pairs(j, value);
            for (uint32_t i = 0; i < pairs.size; i++) {
                const infer__py *pair = pairs.as.items[i].as.items;
                infer__py_store(j, &call->keywords, infer__py_need_str(j, pair[0]), pair[1]);
            }
        }
    }
}

/* A call, a filter or a test. The usual few arguments stay on the stack, so that long loops need no memory. */
static infer__py infer__jinja_call(infer__jinja *j, const infer__jinja_node *node) {
    infer__py storage[3];
    storage[0] = infer__py_new(INFER__PY_ROOM);
    storage[0].size = INFER__COUNT(storage) - 1;
    infer__py_call call;
    call.positional = infer__py_new(INFER__PY_TUPLE);
    call.positional.as.items = storage;
    call.keywords = infer__py_new(INFER__PY_DICT);
    const int is_call = node->kind == INFER__JINJA_CALL, is_method = is_call && node->a->kind == INFER__JINJA_ATTRIBUTE;
    call.self = infer__jinja_evaluate(j, is_method ? node->a->a : node->a);
    infer__jinja_gather(j, node->b, &call);
    j->at = node->at;
    uint32_t row = (uint32_t)node->detail;
    if (is_method && call.self.type == INFER__PY_DICT) row = (uint32_t)node->a->detail;
    if (is_method && call.self.type == INFER__PY_STR && infer__jinja_spend(j, 64)) {
        row = infer__py_find_builtin(INFER__PY_STR_METHOD, node->a->value);
    }
    if (row) return infer__py_invoke(j, row, &call);
    if (!is_call)
        return infer__py_apply(j, node->kind == INFER__JINJA_TEST ? INFER__PY_TEST : INFER__PY_FILTER, node->value,
                               &call);
    const infer__py callee = is_method ? infer__py_item(j, call.self, node->a->value) : call.self;
    return infer__jinja_call_value(j, callee, &call,
                                   node->c ? infer__jinja_evaluate(j, node->c) : infer__py_new(INFER__PY_UNDEFINED));
}

/* ---- Expressions ---- */

static infer__py infer__jinja_chain(infer__jinja *j, const infer__jinja_node *operand) {
    infer__py left = infer__jinja_evaluate(j, operand);
    while ((operand = operand->next) != NULL) {
        const int op = operand->op;
        if (op <= INFER__PY_AND && infer__py_truth(left) == (op == INFER__PY_OR)) break;
        const infer__py right = infer__jinja_evaluate(j, operand);
        j->at = operand->at;
        left = op <= INFER__PY_AND ? right : infer__py_operate(j, op, left, right);
        if (op < INFER__PY_EQ || op > INFER__PY_NOT_WITHIN || !operand->next) continue;
        if (!infer__py_truth(left)) break;
        left = right; /* a < b < c */
    }
    return left;
}

static infer__py infer__jinja_collect(infer__jinja *j, const infer__jinja_node *node) {
    infer__py items = infer__py_new((infer__py_type)node->detail);
    for (const infer__jinja_node *item = node->a; item; item = item->next) {
        const infer__py value = infer__jinja_evaluate(j, item);
        if (items.type == INFER__PY_DICT) {
            item = item->next;
            infer__py_store(j, &items, value, infer__jinja_evaluate(j, item));
        } else {
            infer__py_push(j, &items, value);
        }
    }
    return items;
}

static infer__py infer__jinja_look_into(infer__jinja *j, const infer__jinja_node *node) {
    const infer__py object = infer__jinja_evaluate(j, node->a);
    if (node->kind == INFER__JINJA_ATTRIBUTE) {
        const int is_method = node->detail && object.type == INFER__PY_DICT; /* which hides a key of its name */
        return (is_method ? infer__py_attribute : infer__py_item)(j, object, node->value);
    }
    const infer__py first = infer__jinja_evaluate(j, node->b);
    if (node->kind == INFER__JINJA_ITEM) return infer__py_item(j, object, first);
    const infer__py second = infer__jinja_evaluate(j, node->c);
    return infer__py_slice(j, object, first, second, infer__py_need_int(j, infer__jinja_evaluate(j, node->d), 1));
}

/* A missing node is None. */
static infer__py infer__jinja_evaluate(infer__jinja *j, const infer__jinja_node *node) {
    infer__py value = infer__py_new(INFER__PY_NONE);
    if (!node || !infer__jinja_descend(j)) return value;
    j->at = node->at;
    switch (node->kind) {
    case INFER__JINJA_CONSTANT:
        value = node->value;
        break;
    case INFER__JINJA_NAME:
        value = infer__jinja_resolve(j, node->value);
        break;
    case INFER__JINJA_DISPLAY:
        value = infer__jinja_collect(j, node);
        break;
    case INFER__JINJA_CHAIN:
        value = infer__jinja_chain(j, node->a);
        break;
    case INFER__JINJA_UNARY:
        value = infer__jinja_evaluate(j, node->a);
        value = node->detail ? infer__py_signed(j, value, node->detail) : infer__py_bool(!infer__py_truth(value));
        break;
    case INFER__JINJA_CHOICE:
        node = infer__py_truth(infer__jinja_evaluate(j, node->a)) ? node->b : node->c;
        value = node ? infer__jinja_evaluate(j, node) : infer__py_new(INFER__PY_UNDEFINED);
        break;
    case INFER__JINJA_ATTRIBUTE:
    case INFER__JINJA_ITEM:
    case INFER__JINJA_SLICE:
        value = infer__jinja_look_into(j, node);
        break;
    case INFER__JINJA_CAPTURE:
        value = infer__jinja_divert(j, infer__py_new(INFER__PY_STR));
        infer__jinja_run_scoped(j, NULL, node->a);
        value = infer__jinja_divert(j, value);
        break;
    case INFER__JINJA_MACRO:
        value.type = INFER__PY_MACRO;
        value.size = j->scope->number;
        value.as.node = node;
        break;
    default:
        value = infer__jinja_call(j, node);
    }
    j->depth--;
    return value;
}

/* ---- Whole templates ---- */

/* Leaves the text in `output`. `variables` is a dict. */
static void infer__jinja_render(infer__jinja *j, const infer__template *parsed, infer__py variables) {
    infer__jinja_scope scope;
    j->source = parsed->source;
    infer__jinja_enter(j, &scope, 0);
    for (uint32_t i = 0; i < variables.size; i += 2)
        infer__jinja_define(j, variables.as.items[i], variables.as.items[i + 1]);
    infer__jinja_run(j, parsed->body);
    j->scope = NULL;
}

/* Releases everything, and returns whether all went well. */
static int infer__jinja_finish(infer__jinja *j, infer_error *err) {
    infer__release(j->heap, j->variables);
    infer__arena_free(&j->arena, j->heap);
    if (j->error.code && err) *err = j->error;
    return !j->error.code;
}

INFER_API size_t infer_template_render(const char *source, size_t size, const infer_json *variables, int64_t now,
                                       char *text, size_t capacity, const infer_host *host, infer_error *err) {
    infer__clear_error(err);
    if ((!source && size) || (!text && capacity)) {
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT,
                                   "infer_template_render was given a NULL source or buffer");
    }
    if (capacity) text[0] = '\0';
    if (variables && variables->type != INFER_JSON_OBJECT) {
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT, "a template's variables must be a JSON object");
    }
    infer__heap heap;
    infer__heap_init(&heap, host, "template");
    infer__template parsed;
    INFER__ZERO(parsed);
    size_t length = 0, stored = 0;
    if (infer__template_parse(&parsed, &heap, source, size, err)) {
        infer__jinja j;
        infer__jinja_start(&j, &heap);
        j.now = now;
        infer__jinja_render(&j, &parsed, infer__py_from_json(&j, variables));
        for (uint32_t i = 0; i < j.output.size && !j.error.code; i++) {
            char bytes[INFER__UTF8_MAX];
            const size_t count = infer__utf8_encode(INFER__CODE(j.output.as.chars[i]), bytes);
            length += count;
            if (length >= capacity) continue;
            memcpy(text + stored, bytes, count);
            stored = length;
        }
        if (capacity) text[stored] = '\0';
        infer__jinja_finish(&j, err);
    }
    infer__arena_free(&parsed.arena, &heap);
    infer__heap_report_leaks(&heap);
    return length;
}
