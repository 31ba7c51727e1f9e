/* /v1/embeddings and /v1/rerank. Their models cannot generate, so the connections take turns with the context. */
#include "server.h"

#include <stdlib.h>
#include <string.h>

enum { TEXTS_A_TURN = 64 };

typedef struct work {
    const char *query; /* NULL to embed */
    json_t *texts;
    infer_embed_options options;
    size_t width; /* floats for each text */
    float *results;
    json_int_t tokens;
} work;

/* Goes in slices, so that a long list holds up no other request and ends soon after its connection. */
static int compute(exchange *x, work *asked) {
    infer_context *context = x->server->generation.context;
    const size_t count = json_array_size(asked->texts);
    if (x->status != 200 || !batching_reserve(x, 1)) return 0;
    asked->results = cli_allocate(count * asked->width, sizeof(float));
    for (size_t first = 0; first < count && x->status == 200; first += TEXTS_A_TURN) {
        const char *texts[TEXTS_A_TURN];
        size_t taken = 0;
        for (; taken < TEXTS_A_TURN && first + taken < count; taken++)
            texts[taken] = json_string_value(json_array_get(asked->texts, first + taken));
        float *results = asked->results + first * asked->width;
        infer_error err = {INFER_ERROR_CANCELLED, "the connection was closed"};
        pthread_mutex_lock(&x->server->embedding);
        const uint64_t before = infer_context_stats(context).prompt_tokens;
        if (!has_hung_up(x->socket)) {
            if (asked->query) infer_rank(context, asked->query, texts, taken, &asked->options, results, &err);
            if (!asked->query) infer_embed(context, texts, taken, &asked->options, results, &err);
        }
        const infer_stats stats = infer_context_stats(context);
        batching_release(0, &stats);
        pthread_mutex_unlock(&x->server->embedding);
        asked->tokens += (json_int_t)(stats.prompt_tokens - before);
        if (err.code == INFER_ERROR_CONTEXT_FULL && first) {
            const infer_error own = err;
            snprintf(err.message, sizeof err.message, "after the first %zu texts, %.200s", first, own.message);
        }
        accept_unless(x, &err);
    }
    batching_release(1, NULL);
    return x->status == 200;
}

/* A text is a string, an array of tokens, or an object with a "text". Returns an array of strings. */
static json_t *read_texts(exchange *x, const char *key, json_t *value) {
    const int is_list = json_is_array(value) && !json_is_integer(json_array_get(value, 0));
    const size_t count = is_list ? json_array_size(value) : 1;
    json_t *texts = json_array();
    if (!count || count > MAX_INPUTS) refuse(x, 400, key, "'%s' must have from 1 to %d texts", key, MAX_INPUTS);
    for (size_t i = 0; i < count && x->status == 200; i++) {
        json_t *item = is_list ? json_array_get(value, i) : value;
        if (json_is_object(item)) item = json_object_get(item, "text");
        if (json_is_string(item)) {
            json_array_append(texts, item);
            continue;
        }
        const token_list tokens = get_tokens(x, key, item, 0);
        json_array_append_new(texts, spell_tokens(x->server, tokens, 0));
        free(tokens.ids);
    }
    return texts;
}

static void answer(exchange *x, const work *asked, const char *key, json_t *list) {
    x->json = json_pack("{s:s,s:o,s:o,s:{s:I,s:I}}", "object", "list", "model", text_of(x->server->alias), key, list,
                        "usage", "prompt_tokens", asked->tokens, "total_tokens", asked->tokens);
}

/* Of the floats' bytes, which OpenAI's clients ask for by default. */
static json_t *encode_base64(const unsigned char *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *text = cli_allocate(size / 3 * 4 + 5, 1), *out = text;
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++) group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++) *out++ = at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=';
    }
    json_t *string = json_string(text);
    free(text);
    return string;
}

static json_t *list_floats(const float *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_real(values[i]));
    return list;
}

void serve_embeddings(exchange *x) {
    const uint32_t size = infer_embedding_size(x->server->generation.model);
    if (!size) refuse(x, 501, NULL, "this model makes no embeddings");
    const char *encoding = get_text(x, "encoding_format", "float"), *role = get_text(x, "input_type", "");
    const int is_base64 = !strcmp(encoding, "base64");
    if (!is_base64 && strcmp(encoding, "float") != 0)
        refuse(x, 400, "encoding_format", "'encoding_format' must be float or base64");
    work asked = {.texts = read_texts(x, "input", require_field(x, "input")),
                  .width = (size_t)get_integer(x, "dimensions", 1, size, size)};
    asked.options.dimensions = asked.width < size ? (uint32_t)asked.width : 0;
    asked.options.cut = get_flag(x, "truncate", 0);
    asked.options.role = !strcmp(role, "query")      ? INFER_TEXT_QUERY
                         : !strcmp(role, "document") ? INFER_TEXT_DOCUMENT
                                                     : INFER_TEXT_PLAIN;
    if (*role && !asked.options.role) refuse(x, 400, "input_type", "'input_type' must be query or document");
    if (compute(x, &asked)) {
        json_t *data = json_array();
        for (size_t i = 0; i < json_array_size(asked.texts); i++) {
            const float *values = asked.results + i * asked.width;
            json_t *embedding = is_base64 ? encode_base64((const unsigned char *)values, asked.width * sizeof *values)
                                          : list_floats(values, asked.width);
            json_array_append_new(data, json_pack("{s:s,s:I,s:o}", "object", "embedding", "index", (json_int_t)i,
                                                  "embedding", embedding));
        }
        answer(x, &asked, "data", data);
    }
    json_decref(asked.texts);
    free(asked.results);
}

/* Orders pointers to scores, best first and otherwise as they lie. */
static int compare_scores(const void *left, const void *right) {
    const float *a = *(const float *const *)left, *b = *(const float *const *)right;
    return *a != *b ? (*a < *b) - (*a > *b) : (a > b) - (a < b);
}

void serve_rerank(exchange *x) {
    if (!x->server->ranks) refuse(x, 501, NULL, "this model does not rank texts");
    require_field(x, "query");
    work asked = {.query = get_text(x, "query", ""),
                  .texts = read_texts(x, "documents", require_field(x, "documents")),
                  .width = 1};
    asked.options.cut = get_flag(x, "truncate", 0);
    const size_t count = json_array_size(asked.texts), most = (size_t)get_integer(x, "top_n", 1, INT32_MAX, MAX_INPUTS);
    const int lists_texts = get_flag(x, "return_documents", 0);
    if (compute(x, &asked)) {
        const float *order[MAX_INPUTS];
        for (size_t i = 0; i < count; i++) order[i] = &asked.results[i];
        qsort(order, count, sizeof *order, compare_scores);
        json_t *results = json_array();
        for (size_t i = 0; i < count && i < most; i++) {
            const json_int_t index = order[i] - asked.results;
            json_t *document =
                lists_texts ? json_pack("{s:O}", "text", json_array_get(asked.texts, (size_t)index)) : NULL;
            json_array_append_new(results, json_pack("{s:I,s:f,s:o*}", "index", index, "relevance_score",
                                                     (double)*order[i], "document", document));
        }
        answer(x, &asked, "results", results);
    }
    json_decref(asked.texts);
    free(asked.results);
}
