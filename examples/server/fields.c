/* Reading a request's members, and text on its way into JSON. */
#include "server.h"

#include <stdlib.h>
#include <string.h>

json_t *get_field(exchange *x, const json_t *object, const char *key, json_type type) {
    static const char *const names[] = {
        [JSON_OBJECT] = "an object",       [JSON_ARRAY] = "an array", [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a whole number", [JSON_REAL] = "a number",  [JSON_TRUE] = "true or false"};
    json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return NULL;
    if (type == JSON_REAL   ? json_is_number(value)
        : type == JSON_TRUE ? json_is_boolean(value)
                            : json_typeof(value) == type)
        return value;
    refuse(x, 400, key, "'%s' must be %s", key, names[type]);
    return NULL;
}

const char *get_text(exchange *x, const char *key, const char *otherwise) {
    const json_t *value = get_field(x, x->body, key, JSON_STRING);
    return value ? json_string_value(value) : otherwise;
}

int get_flag(exchange *x, const char *key, int otherwise) {
    const json_t *value = get_field(x, x->body, key, JSON_TRUE);
    return value ? json_is_true(value) : otherwise;
}

int64_t get_integer(exchange *x, const char *key, int64_t least, int64_t most, int64_t otherwise) {
    const json_t *value = get_field(x, x->body, key, JSON_INTEGER);
    if (!value) return otherwise;
    if (json_integer_value(value) >= least && json_integer_value(value) <= most) return json_integer_value(value);
    refuse(x, 400, key, "'%s' must be from %lld to %lld", key, (long long)least, (long long)most);
    return otherwise;
}

json_t *require_field(exchange *x, const char *key) {
    json_t *value = json_object_get(x->body, key);
    if (value && !json_is_null(value)) return value;
    refuse(x, 400, key, "'%s' is missing", key);
    return NULL;
}

void *resize(void *memory, size_t size) {
    memory = realloc(memory, size ? size : 1);
    if (!memory) cli_fail("out of memory");
    return memory;
}

json_t *text_of_bytes(const char *bytes, size_t size) {
    json_t *string = json_stringn(bytes, size);
    if (string) return string;
    char *mended = cli_allocate(size, 3);
    size_t length = 0;
    for (size_t at = 0; at < size;) {
        const unsigned char lead = (unsigned char)bytes[at];
        const size_t wanted = 1 + (size_t)(lead >= 0xc0) + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
        json_t *character = wanted <= size - at ? json_stringn(bytes + at, wanted) : NULL;
        memcpy(mended + length, character ? bytes + at : "\xef\xbf\xbd", character ? wanted : 3);
        length += character ? wanted : 3;
        at += character ? wanted : 1;
        json_decref(character);
    }
    string = json_stringn(mended, length);
    free(mended);
    return string;
}

json_t *text_of(const char *text) {
    return text_of_bytes(text, strlen(text));
}

char *dump_json(const json_t *value) {
    return value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
}

token_list get_tokens(exchange *x, const char *key, const json_t *value, unsigned flags) {
    const infer_tokenizer *tokenizer = x->server->info->tokenizer;
    const size_t parts = json_is_array(value) ? json_array_size(value) : 1;
    size_t room = 0;
    for (size_t i = 0; i < parts; i++)
        room += 2 * json_string_length(json_is_array(value) ? json_array_get(value, i) : value) + 2;
    token_list tokens = {resize(NULL, room * sizeof(int32_t)), 0};
    for (size_t i = 0; i < parts && x->status == 200; i++) {
        const json_t *part = json_is_array(value) ? json_array_get(value, i) : value;
        const json_int_t id = json_integer_value(part);
        infer_error err;
        if (json_is_string(part)) {
            tokens.count += infer_tokenize(tokenizer, json_string_value(part), json_string_length(part),
                                           i ? flags & INFER_TOKENIZE_CONTROL : flags, tokens.ids + tokens.count,
                                           room - tokens.count, &err);
            accept_unless(x, &err);
        } else if (!json_is_integer(part) || !json_is_array(value)) {
            refuse(x, 400, key, "'%s' must be a string, or an array of strings and token ids", key);
        } else if (id < 0 || id >= infer_tokenizer_vocabulary(tokenizer).size) {
            refuse(x, 400, key, "token %lld is outside the vocabulary", (long long)id);
        } else {
            tokens.ids[tokens.count++] = (int32_t)id;
        }
    }
    return tokens;
}

json_t *spell_tokens(const server *all, token_list tokens, unsigned flags) {
    const size_t size = infer_detokenize(all->info->tokenizer, tokens.ids, tokens.count, flags, NULL, 0, NULL);
    char *bytes = cli_allocate(size + 1, 1);
    infer_detokenize(all->info->tokenizer, tokens.ids, tokens.count, flags, bytes, size + 1, NULL);
    json_t *text = text_of_bytes(bytes, size);
    free(bytes);
    return text;
}
