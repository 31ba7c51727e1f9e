/* Reads a tool call's values, in JSON, Python's literals or Gemma's notation, and writes them as JSON.
 *
 * The text may be unfinished. A reader that looks past its end notes so, and whatever it concluded is thrown away. Any
 * other result is final, which is why a reply parses alike however it is cut. */

enum { INFER__CALL_DEPTH = 64 };

typedef struct infer__call_reader {
    const char *at, *end;
    int looked_past_end;
    infer__reply *reply;
    infer_error error; /* only ever for want of memory */
} infer__call_reader;

static int infer__call_write(infer__call_reader *r, infer__text_buffer *out, const char *bytes, size_t size) {
    return !r->error.code && infer__text_append(out, r->reply->heap, bytes, size, &r->error);
}

static int infer__call_put(infer__call_reader *r, infer__text_buffer *out, const char *text) {
    return infer__call_write(r, out, text, strlen(text));
}

/* Writes bytes as they stand inside a JSON string. */
static int infer__call_put_escaped(infer__call_reader *r, infer__text_buffer *out, const char *at, const char *end) {
    for (; at < end; at++) {
        char escape[INFER__JSON_ESCAPE_ROOM] = {*at};
        infer__json_spell((unsigned char)*at, escape);
        infer__call_put(r, out, escape);
    }
    return !r->error.code;
}

static int infer__call_put_string(infer__call_reader *r, infer__text_buffer *out, infer_string text) {
    return infer__call_put(r, out, "\"") && infer__call_put_escaped(r, out, text.data, text.data + text.length) &&
           infer__call_put(r, out, "\"");
}

static int infer__is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static int infer__call_has_more(infer__call_reader *r) {
    r->looked_past_end |= r->at == r->end;
    return r->at < r->end;
}

static int infer__call_sees(infer__call_reader *r, const char *text) {
    const char *at = r->at;
    for (; *text && at < r->end && *at == *text; at++) text++;
    r->looked_past_end |= *text && at == r->end;
    return !*text;
}

static void infer__call_skip_blanks(infer__call_reader *r) {
    while (infer__call_has_more(r) && infer__is_blank(*r->at)) r->at++;
}

/* Takes `text`, and the blanks before it. */
static int infer__call_accept(infer__call_reader *r, const char *text) {
    const char *start = r->at;
    infer__call_skip_blanks(r);
    const int found = infer__call_sees(r, text);
    r->at = found ? r->at + strlen(text) : start;
    return found;
}

/* Takes `ender`, and gives what came before it. */
static int infer__call_until(infer__call_reader *r, const char *ender, infer_string *text) {
    text->data = r->at;
    while (infer__call_has_more(r) && !infer__call_sees(r, ender)) r->at++;
    text->length = (size_t)(r->at - text->data);
    return infer__call_accept(r, ender);
}

/* A name, a number or a constant. It may be empty. */
static infer_string infer__call_word(infer__call_reader *r) {
    infer__call_skip_blanks(r);
    infer_string word = {r->at, 0};
    while (infer__call_has_more(r) && (unsigned char)*r->at > ' ' && !strchr("\"'()[]{}<>,:=", *r->at)) r->at++;
    word.length = (size_t)(r->at - word.data);
    return word;
}

static int infer__string_is(infer_string text, const char *wanted) {
    return text.length == strlen(wanted) && !memcmp(text.data, wanted, text.length);
}

static int infer__call_sees_string(infer__call_reader *r) {
    infer__call_skip_blanks(r);
    return infer__call_sees(r, "\"") || infer__call_sees(r, "'") || infer__call_sees(r, INFER__GEMMA_QUOTE);
}

static int infer__call_string(infer__call_reader *r, infer__text_buffer *out) {
    infer_string raw;
    if (infer__call_accept(r, INFER__GEMMA_QUOTE)) {
        return infer__call_until(r, INFER__GEMMA_QUOTE, &raw) && infer__call_put_string(r, out, raw);
    }
    const char quote = *r->at++;
    infer__call_put(r, out, "\"");
    for (; infer__call_has_more(r) && *r->at != quote; r->at++) {
        if (infer__call_sees(r, "\\'")) r->at++;
        if (infer__call_sees(r, "\\x")) {
            infer__call_put(r, out, "\\u00");
            r->at++;
        } else if (*r->at == '\\' && r->at + 1 < r->end && r->at[1] && strchr("\"\\/bfnrtu", r->at[1])) {
            infer__call_write(r, out, r->at++, 2);
        } else {
            infer__call_put_escaped(r, out, r->at, r->at + 1);
        }
    }
    if (r->at == r->end) return 0;
    r->at++;
    return infer__call_put(r, out, "\"");
}

static int infer__call_value(infer__call_reader *r, infer__text_buffer *out, int depth);

/* Reads up to and with `closer`: an array's items, or an object's members if a `colon` parts keys from values. */
static int infer__call_items(infer__call_reader *r, infer__text_buffer *out, const char *colon, const char *closer,
                             int depth) {
    infer__call_put(r, out, colon ? "{" : "[");
    for (int count = 0; !infer__call_accept(r, closer); count++) {
        if (count && !infer__call_accept(r, ",")) return 0;
        if (count && infer__call_accept(r, closer)) break;
        if (count) infer__call_put(r, out, ", ");
        if (colon) {
            const int has_key = infer__call_sees_string(r) ? infer__call_string(r, out)
                                                           : infer__call_put_string(r, out, infer__call_word(r));
            if (!has_key || !infer__call_accept(r, colon)) return 0;
            infer__call_put(r, out, ": ");
        }
        if (!infer__call_value(r, out, depth + 1)) return 0;
    }
    return infer__call_put(r, out, colon ? "}" : "]");
}

/* Numbers and escapes are copied unchecked; the JSON reader has the last word. */
static int infer__call_value(infer__call_reader *r, infer__text_buffer *out, int depth) {
    static const char *const constants[] = {"true", "True", "false", "False", "null", "None"};
    if (depth > INFER__CALL_DEPTH) return 0;
    if (infer__call_sees_string(r)) return infer__call_string(r, out);
    if (infer__call_accept(r, "{")) return infer__call_items(r, out, ":", "}", depth);
    if (infer__call_accept(r, "[")) return infer__call_items(r, out, NULL, "]", depth);
    if (infer__call_accept(r, "(")) return infer__call_items(r, out, NULL, ")", depth);
    const infer_string word = infer__call_word(r);
    for (size_t i = 0; i < INFER__COUNT(constants); i++) {
        if (infer__string_is(word, constants[i])) return infer__call_put(r, out, constants[i & ~(size_t)1]);
    }
    return word.length && (*word.data == '-' || infer__is_digit(*word.data)) &&
           infer__call_write(r, out, word.data, word.length);
}

/* Parses what was written from `start` on. NULL if it is no JSON. */
static const infer_json *infer__call_parse(infer__call_reader *r, const infer__text_buffer *json, size_t start) {
    if (r->error.code || json->length == start) return NULL;
    infer_error err;
    const infer_json *parsed = infer_json_parse(json->data + start, json->length - start, &r->reply->heap->host, &err);
    if (err.code == INFER_ERROR_OUT_OF_MEMORY) r->error = err;
    return parsed;
}

/* Replaces a JSON string with its text, and returns whether it was one. */
static int infer__call_unquote(infer__call_reader *r, infer__text_buffer *json) {
    const infer_json *parsed = infer__call_parse(r, json, 0);
    const int is_string = parsed && parsed->type == INFER_JSON_STRING;
    if (is_string) {
        json->length = 0;
        infer__call_write(r, json, parsed->string.data, parsed->string.length);
    }
    infer_json_free(parsed);
    return is_string;
}
