/* The JSON reader. It decodes strings in place in a copy of the text, and gathers each container's items on a stack so
 * that they end up side by side. */

enum { INFER__JSON_MAX_DEPTH = 256, INFER__JSON_ESCAPE_ROOM = 8 };

static const char infer__json_letters[] = "\"\\/bfnrt", infer__json_meanings[] = "\"\\/\b\f\n\r\t";

#ifndef INFER_NO_CHAT
/* Writes the escape that a character needs in a string. If it needs none, returns 0 and writes nothing. */
static int infer__json_spell(uint32_t code_point, char escape[INFER__JSON_ESCAPE_ROOM]) {
    if (code_point >= ' ' && code_point != '"' && code_point != '\\') return 0;
    const char *meaning = code_point ? strchr(infer__json_meanings, (int)code_point) : NULL;
    if (meaning) {
        snprintf(escape, INFER__JSON_ESCAPE_ROOM, "\\%c", infer__json_letters[meaning - infer__json_meanings]);
    } else {
        snprintf(escape, INFER__JSON_ESCAPE_ROOM, "\\u%04x", (unsigned char)code_point);
    }
    return 1;
}
#endif

typedef struct infer__json_document {
    infer__heap heap;
    infer__arena arena;
    char *text;
    infer_json root;
} infer__json_document;

typedef struct infer__json_parser {
    infer__json_document *document;
    const char *source; /* the caller's text, which decoding leaves alone */
    char *at, *end;     /* in the copy, where a NUL at `end` stops every scan */
    infer_json *stack;
    size_t stack_size, stack_capacity;
    infer_error *err;
} infer__json_parser;

static int infer__json_fail(const infer__json_parser *parser, const char *problem) {
    char place[INFER__PLACE_ROOM];
    infer__describe_place(parser->source, (size_t)(parser->at - parser->document->text), place);
    return infer__fail(parser->err, INFER_ERROR_CORRUPT, "invalid JSON at %s: %s", place,
                       parser->at == parser->end ? "the text ends too soon" : problem);
}

static void infer__json_skip_space(infer__json_parser *parser) {
    char *at = parser->at;
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') at++;
    parser->at = at;
}

static int infer__json_accept(infer__json_parser *parser, char expected) {
    if (*parser->at != expected) return 0;
    parser->at++;
    return 1;
}

static int infer__json_accept_word(infer__json_parser *parser, const char *word) {
    if (strncmp(parser->at, word, strlen(word)) != 0) return 0;
    parser->at += strlen(word);
    return 1;
}

static int infer__json_hex4(infer__json_parser *parser, uint32_t *unit) {
    *unit = 0;
    for (int i = 0; i < 4; i++, parser->at++) {
        const int is_digit = infer__is_digit(*parser->at), letter = *parser->at | 0x20;
        if (!is_digit && (letter < 'a' || letter > 'f'))
            return infer__json_fail(parser, "expected a hexadecimal digit");
        *unit = *unit * 16 + (uint32_t)(is_digit ? *parser->at - '0' : letter - 'a' + 10);
    }
    return 1;
}

/* Reads what follows a backslash. */
static int infer__json_escape(infer__json_parser *parser, uint32_t *code_point) {
    const char *letter = *parser->at ? strchr(infer__json_letters, *parser->at) : NULL;
    if (letter) {
        *code_point = (uint32_t)infer__json_meanings[letter - infer__json_letters];
        parser->at++;
        return 1;
    }
    if (!infer__json_accept(parser, 'u')) return infer__json_fail(parser, "unknown escape");
    if (!infer__json_hex4(parser, code_point)) return 0;
    if (*code_point < 0xd800 || *code_point > 0xdfff) return 1;
    uint32_t low = 0;
    if (*code_point < 0xdc00 && infer__json_accept_word(parser, "\\u") && !infer__json_hex4(parser, &low)) return 0;
    if (low < 0xdc00 || low > 0xdfff) return infer__json_fail(parser, "half of a surrogate pair");
    *code_point = 0x10000 + ((*code_point - 0xd800) << 10) + (low - 0xdc00);
    return 1;
}

/* Reads what follows the opening quote. No character grows in decoding, so `out` never passes `at`. */
static int infer__json_string(infer__json_parser *parser, infer_string *string) {
    char *out = parser->at;
    string->data = out;
    while (!infer__json_accept(parser, '"')) {
        uint32_t code_point = (uint8_t)*parser->at;
        if (code_point < ' ') return infer__json_fail(parser, "a control character in a string must be escaped");
        if (infer__json_accept(parser, '\\')) {
            if (!infer__json_escape(parser, &code_point)) return 0;
        } else {
            const size_t size = infer__utf8_decode(parser->at, (size_t)(parser->end - parser->at), &code_point);
            if (code_point == INFER__INVALID_CHARACTER) return infer__json_fail(parser, "the text is not UTF-8");
            parser->at += size;
        }
        out += infer__utf8_encode(code_point, out);
    }
    *out = '\0';
    string->length = (size_t)(out - string->data);
    return 1;
}

/* Reads one digit or more. `*value` stops growing at UINT64_MAX. */
static int infer__json_digits(infer__json_parser *parser, uint64_t *value) {
    if (!infer__is_digit(*parser->at)) return infer__json_fail(parser, "expected a digit");
    for (*value = 0; infer__is_digit(*parser->at); parser->at++) {
        *value = *value < UINT64_MAX / 10 ? *value * 10 + (uint64_t)(*parser->at - '0') : UINT64_MAX;
    }
    return 1;
}

static int infer__json_number(infer__json_parser *parser, infer_json *value) {
    const int negative = infer__json_accept(parser, '-');
    char *start = parser->at;
    uint64_t whole = 0, fraction = 0, power = 0;
    if (start[0] == '0' && infer__is_digit(start[1])) return infer__json_fail(parser, "a leading zero");
    if (!infer__json_digits(parser, &whole)) return 0;
    const char *whole_end = parser->at;
    if (infer__json_accept(parser, '.') && !infer__json_digits(parser, &fraction)) return 0;
    const char *digits_end = parser->at;
    int64_t exponent = 0;
    if (infer__json_accept(parser, 'e') || infer__json_accept(parser, 'E')) {
        const int sign = !infer__json_accept(parser, '+') && infer__json_accept(parser, '-') ? -1 : 1;
        if (!infer__json_digits(parser, &power)) return 0;
        exponent = sign * (int64_t)INFER__MIN(power, (uint64_t)1 << 60);
    }
    if (parser->at == whole_end && whole <= (uint64_t)INT64_MAX + (uint64_t)negative) {
        value->type = INFER_JSON_INTEGER;
        value->integer = (int64_t)(negative ? 0 - whole : whole);
        value->number = (double)whole;
    } else {
        value->type = INFER_JSON_NUMBER;
        value->number = infer__decimal_to_double(start, digits_end, exponent);
    }
    if (value->number > DBL_MAX) {
        parser->at = start;
        return infer__json_fail(parser, "the number is too large");
    }
    if (negative) value->number = -value->number;
    return 1;
}

static int infer__json_value(infer__json_parser *parser, infer_json *value, int depth);

static int infer__json_item(infer__json_parser *parser, int has_key, int depth) {
    infer_json item;
    INFER__ZERO(item);
    if (has_key) {
        infer__json_skip_space(parser);
        if (!infer__json_accept(parser, '"')) return infer__json_fail(parser, "expected a key in double quotes");
        if (!infer__json_string(parser, &item.key)) return 0;
        infer__json_skip_space(parser);
        if (!infer__json_accept(parser, ':')) return infer__json_fail(parser, "expected ':'");
    }
    if (!infer__json_value(parser, &item, depth) ||
        !INFER__RESERVE(&parser->document->heap, parser->stack, parser->stack_capacity, parser->stack_size + 1, "JSON",
                        parser->err)) {
        return 0;
    }
    parser->stack[parser->stack_size++] = item;
    return 1;
}

static int infer__json_container(infer__json_parser *parser, infer_json *value, int depth) {
    if (depth == INFER__JSON_MAX_DEPTH) return infer__json_fail(parser, "nested more than 256 deep");
    const int is_object = *parser->at++ == '{';
    const char closer = is_object ? '}' : ']';
    const size_t first = parser->stack_size;
    value->type = is_object ? INFER_JSON_OBJECT : INFER_JSON_ARRAY;
    infer__json_skip_space(parser);
    if (infer__json_accept(parser, closer)) return 1;
    do {
        if (!infer__json_item(parser, is_object, depth + 1)) return 0;
        infer__json_skip_space(parser);
    } while (infer__json_accept(parser, ','));
    if (!infer__json_accept(parser, closer)) {
        return infer__json_fail(parser, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    value->count = parser->stack_size - first;
    const size_t size = value->count * sizeof *value;
    void *items = infer__arena_take(&parser->document->arena, &parser->document->heap, size, "JSON", parser->err);
    if (!items) return 0;
    value->items = (const infer_json *)memcpy(items, parser->stack + first, size);
    parser->stack_size = first;
    return 1;
}

static int infer__json_value(infer__json_parser *parser, infer_json *value, int depth) {
    infer__json_skip_space(parser);
    const char first = *parser->at;
    if (first == '{' || first == '[') return infer__json_container(parser, value, depth);
    if (first == '-' || infer__is_digit(first)) return infer__json_number(parser, value);
    if (infer__json_accept(parser, '"')) {
        value->type = INFER_JSON_STRING;
        return infer__json_string(parser, &value->string);
    }
    if (infer__json_accept_word(parser, "true") || infer__json_accept_word(parser, "false")) {
        value->type = INFER_JSON_BOOL;
        value->integer = first == 't';
        return 1;
    }
    return infer__json_accept_word(parser, "null") || infer__json_fail(parser, "expected a value");
}

static int infer__json_read(infer__json_document *document, const char *text, size_t size, infer_error *err) {
    if (size >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "invalid JSON: the text is UTF-16, and must be UTF-8");
    }
    infer__skip_byte_order_mark(&text, &size);
    document->text = (char *)infer__allocate_raw(&document->heap, size + 1, 1, "JSON", err);
    if (!document->text) return 0;
    if (size) memcpy(document->text, text, size);
    document->text[size] = '\0';
    infer__json_parser parser = {document, text, document->text, document->text + size, NULL, 0, 0, err};
    const int parsed = infer__json_value(&parser, &document->root, 0);
    infer__release(&document->heap, parser.stack);
    if (!parsed) return 0;
    infer__json_skip_space(&parser);
    return parser.at == parser.end || infer__json_fail(&parser, "more text follows the value");
}

INFER_API const infer_json *infer_json_parse(const char *text, size_t size, const infer_host *host, infer_error *err) {
    infer__clear_error(err);
    if (!text && size) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "the JSON text is NULL");
        return NULL;
    }
    infer__json_document *document = (infer__json_document *)infer__handle_new(host, sizeof *document, "JSON", err);
    if (!document) return NULL;
    if (infer__json_read(document, text, size, err)) return &document->root;
    infer_json_free(&document->root);
    return NULL;
}

INFER_API void infer_json_free(const infer_json *root) {
    if (!root) return;
    infer__json_document *document = (infer__json_document *)((char *)root - offsetof(infer__json_document, root));
    infer__arena_free(&document->arena, &document->heap);
    infer__release(&document->heap, document->text);
    infer__handle_free(document);
}

INFER_API const infer_json *infer_json_get(const infer_json *object, const char *key) {
    if (!object || !key || object->type != INFER_JSON_OBJECT) return NULL;
    const size_t length = strlen(key);
    for (size_t i = object->count; i-- > 0;) {
        const infer_json *member = &object->items[i];
        if (member->key.length == length && !memcmp(member->key.data, key, length)) return member;
    }
    return NULL;
}
