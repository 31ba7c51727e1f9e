/* The parser of text, tags and statements. White space follows Jinja's trim_blocks and lstrip_blocks. */

/* Reads a tag's end: "%}", "}}" or "#}". */
static void infer__jinja_close(infer__jinja_parser *p, const char *closer) {
    const uint32_t sign = infer__jinja_peek(p, 0);
    if (sign == '-' || (sign == '+' && *closer != '}')) p->j.at++;
    if (!infer__jinja_sees(p, closer)) infer__jinja_fail(&p->j, "expected '%s'", closer);
    p->j.at += 2;
    if (sign == '-') infer__jinja_skip_space(p);
    if (sign != '-' && sign != '+' && *closer != '}' && infer__jinja_peek(p, 0) == '\n') p->j.at++;
}

/* Reads a tag's start, and the space inside it. */
static void infer__jinja_open(infer__jinja_parser *p) {
    p->j.at += infer__jinja_peek(p, 2) == '-' || infer__jinja_peek(p, 2) == '+' ? 3 : 2;
    infer__jinja_skip_space(p);
}

static int infer__jinja_sees_tag(infer__jinja_parser *p, int in_raw) {
    if (infer__jinja_peek(p, 0) != '{') return 0;
    if (!in_raw) return infer__jinja_sees(p, "{{") || infer__jinja_sees(p, "{%") || infer__jinja_sees(p, "{#");
    if (!infer__jinja_sees(p, "{%")) return 0;
    const uint32_t start = p->j.at;
    infer__jinja_open(p);
    const int ends_raw = infer__jinja_accept(p, "endraw") && infer__jinja_sees_tag_end(p);
    p->j.at = start;
    return ends_raw;
}

/* The text up to the next tag, less the white space that the tag removes. */
static infer__py infer__jinja_text(infer__jinja_parser *p, int in_raw) {
    const uint32_t start = INFER__MIN(p->j.at, p->j.source.size), *chars = p->j.source.as.chars;
    while (p->j.at < p->j.source.size && !infer__jinja_sees_tag(p, in_raw)) p->j.at++;
    const uint32_t kind = infer__jinja_peek(p, 1), sign = infer__jinja_peek(p, 2);
    uint32_t end = INFER__MIN(p->j.at, p->j.source.size), blank = end;
    while (blank > start && infer__py_is_space(chars[blank - 1]) && (sign == '-' || chars[blank - 1] != '\n')) blank--;
    if (sign == '-' || (kind && kind != '{' && sign != '+' && (!blank || chars[blank - 1] == '\n'))) end = blank;
    return infer__py_part(p->j.source, start, end);
}

static void infer__jinja_comment(infer__jinja_parser *p) {
    const uint32_t start = p->j.at;
    p->j.at += infer__jinja_peek(p, 2) == '-' || infer__jinja_peek(p, 2) == '+' ? 3 : 2;
    while (!infer__jinja_sees(p, "#}") && !infer__jinja_sees(p, "-#}") && !infer__jinja_sees(p, "+#}")) {
        if (p->j.at++ < p->j.source.size) continue;
        p->j.at = start;
        infer__jinja_fail(&p->j, "the comment does not end");
        return;
    }
    infer__jinja_close(p, "#}");
}

static infer__jinja_node *infer__jinja_statement(infer__jinja_parser *p);

/* Reads statements, and stops before the name of a tag that is among `enders`. With none, it reads to the end. */
static infer__jinja_node *infer__jinja_statements(infer__jinja_parser *p, const char *enders) {
    infer__jinja_node *first = NULL, **end = &first;
    const uint32_t start = p->j.at;
    if (!infer__jinja_descend(&p->j)) return NULL;
    p->j.depth += INFER__JINJA_NESTING_COST;
    while (!p->j.error.code) {
        const infer__py text = infer__jinja_text(p, 0);
        if (text.size) {
            infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_CONSTANT, NULL);
            node->value = text;
            end = infer__jinja_link(end, node);
        }
        const uint32_t kind = infer__jinja_peek(p, 1);
        if (!kind) {
            p->j.at = start;
            if (*enders) infer__jinja_fail(&p->j, "the block has no '%s'", strstr(enders, "end"));
            break;
        }
        if (kind == '#') {
            infer__jinja_comment(p);
            continue;
        }
        infer__jinja_open(p);
        if (kind == '%' && infer__jinja_sees_word(p, enders)) break;
        end = infer__jinja_link(end, kind == '%' ? infer__jinja_statement(p)
                                                 : infer__jinja_tuple(p, infer__jinja_expression));
        infer__jinja_close(p, kind == '%' ? "%}" : "}}");
    }
    p->j.depth -= INFER__JINJA_NESTING_COST + 1;
    return first;
}

/* Closes the present tag and reads a block. The name of the tag that ends it is read if it is the only choice. */
static infer__jinja_node *infer__jinja_block(infer__jinja_parser *p, const char *enders) {
    infer__jinja_accept(p, ":");
    infer__jinja_close(p, "%}");
    infer__jinja_node *body = infer__jinja_statements(p, enders);
    if (!strchr(enders, ' ')) infer__jinja_expect(p, enders);
    return body;
}

/* A block whose text is a value. Loop controls cannot leave it. */
static infer__jinja_node *infer__jinja_closed_block(infer__jinja_parser *p, const char *ender) {
    const int in_loop = p->in_loop;
    p->in_loop = 0;
    infer__jinja_node *body = infer__jinja_block(p, ender);
    p->in_loop = in_loop;
    return body;
}

static infer__jinja_node *infer__jinja_plain(infer__jinja_parser *p) {
    return infer__jinja_operation(p, 0);
}

/* What can be assigned to is checked when it is. */
static infer__jinja_node *infer__jinja_target(infer__jinja_parser *p) {
    return infer__jinja_postfix(p, infer__jinja_primary(p));
}

static infer__jinja_node *infer__jinja_if(infer__jinja_parser *p) {
    infer__jinja_node *first = NULL, **otherwise = &first;
    do {
        infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_IF, infer__jinja_tuple(p, infer__jinja_plain));
        node->b = infer__jinja_block(p, "elif else endif");
        *otherwise = node;
        otherwise = &node->c;
    } while (infer__jinja_accept(p, "elif"));
    if (infer__jinja_accept(p, "else")) {
        *otherwise = infer__jinja_block(p, "endif");
    } else {
        infer__jinja_expect(p, "endif");
    }
    return first;
}

static infer__jinja_node *infer__jinja_for(infer__jinja_parser *p) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_FOR, infer__jinja_tuple(p, infer__jinja_target));
    infer__jinja_expect(p, "in");
    infer__jinja_node *items = infer__jinja_tuple(p, infer__jinja_plain);
    if (infer__jinja_accept(p, "if")) items->next = infer__jinja_expression(p);
    node->b = items;
    node->detail = (int16_t)infer__jinja_accept(p, "recursive");
    p->in_loop++;
    node->c = infer__jinja_block(p, "else endfor");
    p->in_loop--;
    if (infer__jinja_accept(p, "else")) {
        node->d = infer__jinja_block(p, "endfor");
    } else {
        infer__jinja_expect(p, "endfor");
    }
    return node;
}

static infer__jinja_node *infer__jinja_set(infer__jinja_parser *p) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_SET, infer__jinja_tuple(p, infer__jinja_target));
    if (infer__jinja_accept(p, "=")) {
        node->b = infer__jinja_tuple(p, infer__jinja_expression);
        return node;
    }
    infer__jinja_node *capture = infer__jinja_node_new(p, INFER__JINJA_CAPTURE, NULL);
    node->b = infer__jinja_filters(p, capture);
    capture->a = infer__jinja_closed_block(p, "endset");
    return node;
}

static infer__jinja_node *infer__jinja_parameters(infer__jinja_parser *p) {
    infer__jinja_node *macro = infer__jinja_node_new(p, INFER__JINJA_MACRO, NULL);
    if (infer__jinja_accept(p, "(")) macro->a = infer__jinja_arguments(p);
    for (const infer__jinja_node *parameter = macro->a; parameter && !p->j.error.code; parameter = parameter->next) {
        if (parameter->kind != INFER__JINJA_NAME && parameter->kind != INFER__JINJA_KEYWORD) {
            infer__jinja_fail(&p->j, "a parameter must be a name");
        }
    }
    return macro;
}

static void infer__jinja_macro_body(infer__jinja_parser *p, infer__jinja_node *macro, const char *ender) {
    const int outer_names = p->special_names;
    p->special_names = 0;
    macro->b = infer__jinja_closed_block(p, ender);
    macro->detail = (int16_t)p->special_names;
    p->special_names |= outer_names;
}

static infer__jinja_node *infer__jinja_with(infer__jinja_parser *p) {
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_SCOPE, NULL), **end = &node->a;
    while (!infer__jinja_sees_tag_end(p)) {
        infer__jinja_node *assignment = infer__jinja_node_new(p, INFER__JINJA_SET, infer__jinja_target(p));
        infer__jinja_expect(p, "=");
        assignment->b = infer__jinja_expression(p);
        end = infer__jinja_link(end, assignment);
        if (!infer__jinja_accept(p, ",")) break;
    }
    node->b = infer__jinja_block(p, "endwith");
    return node;
}

/* Reads from a tag's name to just before the "%}" of the last tag that belongs to it. */
static infer__jinja_node *infer__jinja_statement(infer__jinja_parser *p) {
    if (infer__jinja_accept(p, "if")) return infer__jinja_if(p);
    if (infer__jinja_accept(p, "for")) return infer__jinja_for(p);
    if (infer__jinja_accept(p, "set")) return infer__jinja_set(p);
    if (infer__jinja_accept(p, "with")) return infer__jinja_with(p);
    if (infer__jinja_accept(p, "print")) return infer__jinja_expression(p);
    if (p->in_loop && infer__jinja_accept(p, "break")) return infer__jinja_node_new(p, INFER__JINJA_BREAK, NULL);
    if (p->in_loop && infer__jinja_accept(p, "continue")) return infer__jinja_node_new(p, INFER__JINJA_CONTINUE, NULL);
    if (infer__jinja_accept(p, "macro")) {
        infer__jinja_node *set =
            infer__jinja_node_new(p, INFER__JINJA_SET, infer__jinja_named(p, INFER__JINJA_NAME, NULL));
        infer__jinja_node *macro = infer__jinja_parameters(p);
        infer__jinja_macro_body(p, macro, "endmacro");
        set->b = macro;
        return set;
    }
    if (infer__jinja_accept(p, "call")) {
        infer__jinja_node *caller = infer__jinja_parameters(p), *call = infer__jinja_expression(p);
        if (call->kind != INFER__JINJA_CALL) infer__jinja_fail(&p->j, "expected a call");
        infer__jinja_macro_body(p, caller, "endcall");
        call->c = caller;
        return call;
    }
    infer__jinja_node *node = infer__jinja_node_new(p, INFER__JINJA_CAPTURE, NULL);
    if (infer__jinja_accept(p, "filter")) {
        infer__jinja_node *filtered = infer__jinja_filters(p, infer__jinja_filter(p, INFER__JINJA_FILTER, node));
        node->a = infer__jinja_closed_block(p, "endfilter");
        return filtered;
    }
    if (infer__jinja_accept(p, "generation")) {
        node->a = infer__jinja_closed_block(p, "endgeneration");
    } else if (infer__jinja_accept(p, "raw")) {
        const int strips = infer__jinja_sees(p, "-");
        infer__jinja_close(p, "%}");
        if (!strips && !p->j.error.code && p->j.source.as.chars[p->j.at - 1] == '\n') p->j.at--; /* it is not trimmed */
        node->kind = INFER__JINJA_CONSTANT;
        node->value = infer__jinja_text(p, 1);
        infer__jinja_open(p);
        infer__jinja_expect(p, "endraw");
    } else {
        infer__py_quote quote;
        infer__py_quoted(infer__jinja_accept_name(p), &quote);
        p->j.at = node->at;
        infer__jinja_fail(&p->j, "unexpected tag '%s'", quote.text);
    }
    return node;
}

/* ---- Whole templates ---- */

typedef struct infer__template {
    infer__arena arena;
    infer__py source;
    const infer__jinja_node *body;
} infer__template;

/* Every line ends in "\n" but the last, as in Jinja. A byte order mark is dropped. */
static infer__py infer__jinja_source(infer__jinja *j, const char *bytes, size_t size) {
    infer__py source = infer__py_decode(j, bytes, size, 0);
    if (!source.size) return source;
    uint32_t *chars = (uint32_t *)source.as.chars, count = 0;
    for (uint32_t i = chars[0] == 0xfeff; i < source.size; i++) {
        if (chars[i] != '\r' || chars[i + 1] != '\n') chars[count++] = chars[i] == '\r' ? '\n' : chars[i];
    }
    source.size = count - (count && chars[count - 1] == '\n');
    return source;
}

/* The caller frees the arena, also after a failure. */
static int infer__template_parse(infer__template *parsed, infer__heap *heap, const char *source, size_t size,
                                 infer_error *err) {
    if (size > 1 << 20) return infer__fail(err, INFER_ERROR_ARGUMENT, "the template is longer than 1 MiB");
    if (size >= 2 && (!memcmp(source, "\xff\xfe", 2) || !memcmp(source, "\xfe\xff", 2))) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "the template is UTF-16, and must be UTF-8");
    }
    infer__jinja_parser parser;
    INFER__ZERO(parser);
    infer__jinja *j = &parser.j;
    infer__jinja_start(j, heap);
    parsed->source = j->source = infer__jinja_source(j, source, size);
    parsed->body = infer__jinja_statements(&parser, "");
    parsed->arena = j->arena;
    if (j->error.code == INFER_ERROR_ARGUMENT) j->error.code = INFER_ERROR_CORRUPT;
    if (j->error.code && err) *err = j->error;
    return !j->error.code;
}
