/* llama-server's own /completion, /infill, /tokenize and /detokenize. */
#include "server.h"

#include <stdlib.h>
#include <string.h>

/* The text and tokens of the pieces before `end`. */
static json_t *describe_text(const completion *c, const char *text, const piece *from, const piece *end) {
    json_t *tokens = json_array();
    const int lists_tokens = c->job.is_streamed || json_is_true(json_object_get(c->x->body, "return_tokens"));
    for (const piece *next = from; next != end && lists_tokens; next = next->next) {
        if (next->token.token >= 0) json_array_append_new(tokens, json_integer(next->token.token));
    }
    return json_pack("{s:i,s:o,s:o,s:b,s:o*}", "index", 0, "content", text_of(text), "tokens", tokens, "stop", 0,
                     "completion_probabilities",
                     c->chances < 0 || from == end ? NULL : describe_chances(c, from, end, 0));
}

static json_t *with_ending(const completion *c, json_t *answer) {
    const infer_reply *reply = c->job.choices[0].reply;
    const char *why = reply->finish == INFER_FINISH_END ? "eos" : reply->finish == INFER_FINISH_STOP ? "word" : "limit";
    json_object_update_new(answer,
                           json_pack("{s:b,s:s,s:b,s:o,s:I,s:I,s:I,s:o}", "stop", 1, "stop_type", why, "truncated",
                                     reply->finish == INFER_FINISH_CONTEXT_FULL, "model", text_of(c->x->server->alias),
                                     "tokens_predicted", (json_int_t)reply->tokens, "tokens_evaluated",
                                     (json_int_t)reply->prompt_tokens, "tokens_cached",
                                     (json_int_t)reply->reused_tokens, "timings", describe_timings(c)));
    return answer;
}

static void send_piece(completion *c, const piece *next) {
    if (next->text[0] || next->token.token >= 0) send_event(c, describe_text(c, next->text, next, next->next));
}

static void send_ending(completion *c) {
    send_event(c, with_ending(c, describe_text(c, "", NULL, NULL)));
}

static json_t *whole(completion *c) {
    return with_ending(c, describe_text(c, c->job.choices[0].reply->content, c->pieces, NULL));
}

static completion *new_completion(exchange *x) {
    static const reply_format format = {"cmpl", 1, send_piece, send_ending, whole};
    const int64_t alternatives = get_integer(x, "n_probs", 0, INFER_MAX_ALTERNATIVES, 0);
    return completion_new(x, &format, 1, alternatives ? alternatives : -1);
}

void serve_completion(exchange *x) {
    const json_t *prompt = require_field(x, "prompt");
    if (json_array_size(prompt) > 1 && json_is_string(json_array_get(prompt, 0))) {
        int has_token = 0;
        for (size_t i = 0; i < json_array_size(prompt); i++) has_token |= json_is_integer(json_array_get(prompt, i));
        if (!has_token) refuse(x, 400, "prompt", "for several prompts at once, use /v1/completions");
    }
    completion *c = new_completion(x);
    completion_add_raw(c, prompt);
    completion_answer(c);
}

static void append_text(char **text, size_t *length, const char *more) {
    const size_t size = strlen(more) + 1;
    *text = resize(*text, *length + size);
    memcpy(*text + *length, more, size);
    *length += size - 1;
}

/* Other files' text goes before the prefix, and `prompt` after it. */
void serve_infill(exchange *x) {
    require_field(x, "input_prefix");
    require_field(x, "input_suffix");
    completion *c = new_completion(x);
    const json_t *extras = get_field(x, x->body, "input_extra", JSON_ARRAY);
    char *prefix = NULL;
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(extras); i++) {
        const char *text = json_string_value(json_object_get(json_array_get(extras, i), "text"));
        if (!text) refuse(x, 400, "input_extra", "each of 'input_extra' must have a 'text'");
        append_text(&prefix, &length, text ? text : "");
        append_text(&prefix, &length, "\n\n");
    }
    append_text(&prefix, &length, get_text(x, "input_prefix", ""));
    append_text(&prefix, &length, get_text(x, "prompt", ""));
    completion_add(c, (infer_request_options){.prompt = prefix, .suffix = get_text(x, "input_suffix", "")});
    free(prefix);
    completion_answer(c);
}

/* A piece that is part of a character is given as its bytes. */
static json_t *describe_token(const server *all, int32_t id) {
    const infer_string bytes = infer_tokenizer_token(all->info->tokenizer, id).bytes;
    json_t *text = json_stringn(bytes.data, bytes.length);
    return json_pack("{s:i,s:o}", "id", id, "piece", text ? text : token_bytes(all, id));
}

void serve_tokenize(exchange *x) {
    const unsigned flags = (get_flag(x, "add_special", 0) ? INFER_TOKENIZE_ADD_BOS_EOS : 0) |
                           (get_flag(x, "parse_special", 1) ? INFER_TOKENIZE_CONTROL : 0);
    const int with_pieces = get_flag(x, "with_pieces", 0);
    const token_list tokens = get_tokens(x, "content", require_field(x, "content"), flags);
    if (x->status == 200) {
        json_t *list = json_array();
        for (size_t i = 0; i < tokens.count; i++)
            json_array_append_new(list,
                                  with_pieces ? describe_token(x->server, tokens.ids[i]) : json_integer(tokens.ids[i]));
        x->json = json_pack("{s:o}", "tokens", list);
    }
    free(tokens.ids);
}

void serve_detokenize(exchange *x) {
    require_field(x, "tokens");
    const token_list tokens = get_tokens(x, "tokens", get_field(x, x->body, "tokens", JSON_ARRAY), 0);
    if (x->status == 200)
        x->json = json_pack("{s:o}", "content", spell_tokens(x->server, tokens, INFER_TOKENIZE_CONTROL));
    free(tokens.ids);
}
