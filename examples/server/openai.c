/* OpenAI's /v1/chat/completions and /v1/completions. */
#include "server.h"

#include <stdlib.h>
#include <string.h>

/* ---- What both answer with ---- */

static const char *finish_reason(infer_finish finish) {
    if (finish == INFER_FINISH_TOOL_CALLS) return "tool_calls";
    if (finish == INFER_FINISH_END || finish == INFER_FINISH_STOP) return "stop";
    return finish ? "length" : NULL;
}

/* Takes over `choices`. */
static json_t *envelope(const completion *c, const char *object, json_t *choices) {
    return json_pack("{s:s,s:s,s:I,s:o,s:o}", "id", c->id, "object", object, "created", (json_int_t)c->created, "model",
                     text_of(c->x->server->alias), "choices", choices);
}

static json_t *with_usage(const completion *c, json_t *answer) {
    const usage total = count_usage(c);
    json_object_set_new(answer, "usage",
                        json_pack("{s:I,s:I,s:I,s:{s:I}}", "prompt_tokens", total.prompt, "completion_tokens",
                                  total.generated, "total_tokens", total.prompt + total.generated,
                                  "prompt_tokens_details", "cached_tokens", total.reused));
    json_object_set_new(answer, "timings", describe_timings(c));
    return answer;
}

static void end_stream(completion *c, const char *object) {
    if (c->reports_usage) send_event(c, with_usage(c, envelope(c, object, json_array())));
    send_data(c, "[DONE]");
}

/* Takes over `value` and `chances`, which may be NULL. */
static json_t *describe_choice(size_t index, const char *key, json_t *value, json_t *chances, infer_finish finish) {
    return json_pack("{s:I,s:o,s:o?,s:s?}", "index", (json_int_t)index, key, value, "logprobs", chances,
                     "finish_reason", finish_reason(finish));
}

/* ---- Chat ---- */

static json_t *describe_calls(const infer_reply *reply, int is_streamed) {
    json_t *calls = json_array();
    for (size_t i = 0; i < reply->call_count; i++) {
        const infer_tool_call *call = &reply->calls[i];
        json_array_append_new(calls, json_pack("{s:o*,s:o,s:s,s:{s:o,s:o}}", "index",
                                               is_streamed ? json_integer((json_int_t)i) : NULL, "id",
                                               text_of(call->id), "type", "function", "function", "name",
                                               text_of(call->name), "arguments", text_of(call->arguments)));
    }
    return calls;
}

static json_t *chat_chances(const completion *c, const piece *from, const piece *end, size_t index) {
    return c->chances < 0 ? NULL : json_pack("{s:o,s:n}", "content", describe_chances(c, from, end, index), "refusal");
}

static void send_delta(completion *c, size_t index, json_t *delta, json_t *chances, infer_finish finish) {
    send_event(c, envelope(c, "chat.completion.chunk",
                           json_pack("[o]", describe_choice(index, "delta", delta, chances, finish))));
}

static void send_chat_piece(completion *c, const piece *next) {
    const size_t index = next->choice;
    if (!c->progress[index]++)
        send_delta(c, index, json_pack("{s:s,s:s}", "role", "assistant", "content", ""), NULL, INFER_FINISH_NONE);
    if (next->text[0] || next->reasoning[0] || (c->chances >= 0 && next->token.token >= 0)) {
        json_t *delta = json_pack("{s:o*,s:o*}", "content", next->text[0] ? text_of(next->text) : NULL,
                                  "reasoning_content", next->reasoning[0] ? text_of(next->reasoning) : NULL);
        send_delta(c, index, delta, chat_chances(c, next, next->next, index), INFER_FINISH_NONE);
    }
    if (!next->finish) return;
    const infer_reply *reply = c->job.choices[index].reply;
    if (reply->call_count)
        send_delta(c, index, json_pack("{s:o}", "tool_calls", describe_calls(reply, 1)), NULL, INFER_FINISH_NONE);
    send_delta(c, index, json_object(), NULL, next->finish);
}

static void end_chat_stream(completion *c) {
    end_stream(c, "chat.completion.chunk");
}

static json_t *whole_chat(completion *c) {
    json_t *choices = json_array();
    for (size_t i = 0; i < c->job.count; i++) {
        const infer_reply *reply = c->job.choices[i].reply;
        json_t *message = json_pack("{s:s,s:o?,s:o*,s:o*}", "role", "assistant", "content",
                                    reply->call_count && !reply->content[0] ? NULL : text_of(reply->content),
                                    "reasoning_content", reply->reasoning[0] ? text_of(reply->reasoning) : NULL,
                                    "tool_calls", reply->call_count ? describe_calls(reply, 0) : NULL);
        json_array_append_new(
            choices, describe_choice(i, "message", message, chat_chances(c, c->pieces, NULL, i), reply->finish));
    }
    return with_usage(c, envelope(c, "chat.completion", choices));
}

/* Returns the tools that the model is to see, or NULL. */
static const json_t *read_tools(exchange *x, infer_chat_options *chat, int has_constraint) {
    const json_t *tools = get_field(x, x->body, "tools", JSON_ARRAY), *asked = json_object_get(x->body, "tool_choice");
    const char *mode = !asked || json_is_null(asked) ? "auto" : json_is_string(asked) ? json_string_value(asked) : "";
    int is_strict = has_constraint;
    for (size_t i = 0; i < json_array_size(tools); i++)
        is_strict |= json_is_true(json_object_get(json_object_get(json_array_get(tools, i), "function"), "strict"));
    chat->only_tool = json_string_value(json_object_get(json_object_get(asked, "function"), "name"));
    chat->single_call = chat->only_tool || !get_flag(x, "parallel_tool_calls", 1);
    if (chat->only_tool || !strcmp(mode, "required")) {
        chat->tool_use = INFER_TOOLS_REQUIRED;
    } else if (!strcmp(mode, "auto")) {
        chat->tool_use = is_strict ? INFER_TOOLS_CHECKED : INFER_TOOLS_FREE;
    } else if (strcmp(mode, "none") != 0) {
        refuse(x, 400, "tool_choice", "'tool_choice' must be none, auto, required or a function");
    }
    if (get_field(x, x->body, "functions", JSON_ARRAY))
        refuse(x, 400, "functions", "give 'tools' in place of 'functions'");
    return strcmp(mode, "none") ? tools : NULL;
}

/* The server's variables for the template, and then the request's. Returns text to free. */
static char *read_variables(exchange *x, infer_chat_options *chat) {
    json_t *variables = chat->variables ? json_loads(chat->variables, 0, NULL) : json_object();
    json_t *given = get_field(x, x->body, "chat_template_kwargs", JSON_OBJECT);
    const char *effort = get_text(x, "reasoning_effort", NULL);
    if (effort) chat->thinking = strcmp(effort, "none") ? 1 : INFER_OFF;
    if (effort && chat->thinking > 0) json_object_set_new(variables, "reasoning_effort", json_string(effort));
    const json_t *thinks = get_field(x, given, "enable_thinking", JSON_TRUE);
    if (thinks) chat->thinking = json_is_true(thinks) ? 1 : INFER_OFF;
    if (given) json_object_update(variables, given);
    char *text = dump_json(variables);
    json_decref(variables);
    return text;
}

void serve_chat(exchange *x) {
    static const reply_format format = {"chatcmpl", MAX_CHOICES, send_chat_piece, end_chat_stream, whole_chat};
    const int64_t alternatives = get_integer(x, "top_logprobs", 0, INFER_MAX_ALTERNATIVES, 0);
    const int has_chances = get_flag(x, "logprobs", 0);
    if (alternatives && !has_chances) refuse(x, 400, "top_logprobs", "'top_logprobs' needs 'logprobs' to be true");
    require_field(x, "messages");
    completion *c = completion_new(x, &format, 1, has_chances ? alternatives : -1);
    infer_chat_options chat = x->server->chat;
    char *messages = dump_json(get_field(x, x->body, "messages", JSON_ARRAY));
    char *tools = dump_json(read_tools(x, &chat, c->settings.sampling.constraint != NULL)),
         *variables = read_variables(x, &chat);
    chat.tools = tools;
    chat.variables = variables;
    completion_add(c, (infer_request_options){.messages = messages, .chat = &chat});
    free(messages);
    free(tools);
    free(variables);
    completion_answer(c);
}

/* ---- Plain text ---- */

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++) count += (*text & 0xc0) != 0x80;
    return count;
}

/* The older form, in four lists. */
static json_t *text_chances(completion *c, const piece *from, const piece *end, size_t index) {
    if (c->chances < 0) return NULL;
    const server *all = c->x->server;
    json_t *tokens = json_array(), *chances = json_array(), *likeliest = json_array(), *offsets = json_array();
    for (; from != end; from = from->next) {
        if (from->choice != index || from->token.token < 0) continue;
        json_t *others = json_object();
        for (size_t i = 0; i < from->alternative_count && (int64_t)i < c->chances; i++) {
            json_t *name = token_name(all, from->alternatives[i].token);
            if (!json_object_get(others, json_string_value(name)))
                json_object_set_new(others, json_string_value(name), log_probability(from->alternatives[i]));
            json_decref(name);
        }
        json_t *name = token_name(all, from->token.token);
        json_array_append_new(offsets, json_integer((json_int_t)c->progress[index]));
        c->progress[index] += count_characters(json_string_value(name));
        json_array_append_new(tokens, name);
        json_array_append_new(chances, log_probability(from->token));
        json_array_append_new(likeliest, others);
    }
    return json_pack("{s:o,s:o,s:o,s:o}", "tokens", tokens, "token_logprobs", chances, "top_logprobs", likeliest,
                     "text_offset", offsets);
}

static void send_text_piece(completion *c, const piece *next) {
    if (!next->text[0] && !next->finish && c->chances < 0) return;
    json_t *chances = text_chances(c, next, next->next, next->choice);
    json_t *one = describe_choice(next->choice, "text", text_of(next->text), chances, next->finish);
    send_event(c, envelope(c, "text_completion", json_pack("[o]", one)));
}

static void end_text_stream(completion *c) {
    end_stream(c, "text_completion");
}

static json_t *whole_text(completion *c) {
    json_t *choices = json_array();
    for (size_t i = 0; i < c->job.count; i++) {
        const infer_reply *reply = c->job.choices[i].reply;
        json_array_append_new(choices, describe_choice(i, "text", text_of(reply->content),
                                                       text_chances(c, c->pieces, NULL, i), reply->finish));
    }
    return with_usage(c, envelope(c, "text_completion", choices));
}

void serve_completions(exchange *x) {
    static const reply_format format = {"cmpl", MAX_CHOICES, send_text_piece, end_text_stream, whole_text};
    const json_t *prompt = require_field(x, "prompt");
    const char *suffix = get_text(x, "suffix", "");
    int is_list = json_array_size(prompt) > 0; /* of prompts, and not of one prompt's tokens */
    for (size_t i = 0; i < json_array_size(prompt); i++) is_list &= !json_is_integer(json_array_get(prompt, i));
    if (get_flag(x, "echo", 0)) refuse(x, 400, "echo", "'echo' is not supported");
    if (get_integer(x, "best_of", 1, INT64_MAX, 1) > get_integer(x, "n", 1, MAX_CHOICES, 1))
        refuse(x, 400, "best_of", "'best_of' is not supported");
    const size_t count = is_list ? json_array_size(prompt) : 1;
    completion *c = completion_new(x, &format, count, get_integer(x, "logprobs", 0, INFER_MAX_ALTERNATIVES, -1));
    for (size_t i = 0; i < count && x->status == 200; i++) {
        const json_t *one = is_list ? json_array_get(prompt, i) : prompt;
        if (!*suffix) {
            completion_add_raw(c, one);
        } else if (json_is_string(one) || refuse(x, 400, "prompt", "with 'suffix', a prompt must be a string")) {
            completion_add(c, (infer_request_options){.prompt = json_string_value(one), .suffix = suffix});
        }
    }
    completion_answer(c);
}
