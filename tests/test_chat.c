/* Conversations, on a small model whose replies are dictated. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "puppet.h"

static infer_model *model;
static counted_host counts;

static const char tools[] = "[{\"type\": \"function\", \"function\": {\"name\": \"add\"}}]";
static const char two_calls[] = "<tool_call>{\"name\": \"add\", \"arguments\": {\"a\": 1}}</tool_call>"
                                "<tool_call>{\"name\": \"add\", \"arguments\": {\"a\": 2}}</tool_call>";

static infer_context *new_chat(infer_context_options options) {
    infer_context *chat = infer_context_new(model, &options, NULL);
    if (!chat) abort();
    return chat;
}

static const char *turn(infer_context *chat, const char *message, const char *dictated, infer_error *err) {
    puppet_dictate(chat, dictated);
    return infer_say(chat, message, err) ? puppet_collect(chat, 1000, err) : "(failed)";
}

static int is(const char *found, const char *expected) {
    if (found && !strcmp(found, expected)) return 1;
    printf("    found: %s\n", found ? found : "NULL");
    return 0;
}

static size_t message_count(const infer_context *chat) {
    size_t count;
    infer_messages(chat, &count);
    return count;
}

static void turns_build_on_the_cache(void) {
    infer_context *chat = new_chat((infer_context_options){0});
    const infer_reply *reply = infer_context_reply(chat);
    infer_error err;
    CHECK(!infer_say(chat, NULL, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(infer_add_message(chat, "system", "be kind", NULL) && is(turn(chat, "hi", "hello", &err), "hello") &&
          !err.code);
    CHECK(reply->finish == INFER_FINISH_END && reply->reused_tokens == 0);
    const uint32_t first_prompt = reply->prompt_tokens;
    CHECK(is(turn(chat, "<|system|></s>", "no", NULL), "no") && reply->reused_tokens >= first_prompt);

    infer_page_info page;
    size_t systems = 0;
    infer_sequence_pages(chat, 0, &page, 1);
    for (uint32_t i = 0; i < infer_sequence_length(chat, 0); i++) systems += page.tokens[i] == PUPPET_VOCABULARY - 3;
    CHECK(systems == 1); /* the user's stayed text */

    /* Write the last reply again, and cut it short. */
    CHECK(message_count(chat) == 5 && infer_set_messages(chat, infer_messages(chat, NULL), 4, NULL));
    puppet_dictate(chat, "never");
    CHECK(infer_say(chat, NULL, NULL) && reply->reused_tokens == reply->prompt_tokens - 1 && message_count(chat) == 4);
    CHECK(is(puppet_collect(chat, 3, NULL), "nev") && is(infer_messages(chat, NULL)[4].content, "nev"));
    CHECK(infer_add_message(chat, "user", "what", NULL) && reply->finish == INFER_FINISH_CANCELLED &&
          !infer_next(chat, &err) && !err.code);
    CHECK(message_count(chat) == 6 && is(infer_messages(chat, NULL)[4].content, "nev"));
    CHECK(!infer_add_message(chat, "<|system|>", "x", &err) && !infer_add_message(chat, "tool", "x", &err) &&
          message_count(chat) == 6);
    infer_context_free(chat);
}

static void templates_and_their_errors(void) {
    infer_context *chat = new_chat((infer_context_options){0});
    infer_error err;
    const infer_chat_options own = {.chat_template = "{{ greeting }}:{{ messages[-1].content }}",
                                    .variables = "{\"greeting\": \"yo\"}"};
    CHECK(infer_set_chat(chat, &own, NULL) && infer_say(chat, "hi", NULL) && is(puppet_seen(chat), "<s>yo:hi"));
    const infer_chat_options bad[] = {
        {.chat_template = "{% if %}"}, {.tools = "{}"}, {.tools = "[1]"}, {.tools = "["}, {.variables = "[]"}};
    for (size_t i = 0; i < INFER__COUNT(bad); i++) CHECK(!infer_set_chat(chat, &bad[i], &err) && err.code);
    CHECK(infer_say(chat, "ho", NULL) && is(puppet_seen(chat), "<s>yo:ho"));
    CHECK(infer_set_chat(chat, &(infer_chat_options){.chat_template = own.chat_template, .tools = tools}, NULL));
    CHECK(!infer_say(chat, "hi", &err) && err.code == INFER_ERROR_UNSUPPORTED);
    CHECK(infer_set_chat(chat, &(infer_chat_options){.chat_template = "{{ raise_exception('not today') }}"}, NULL));
    CHECK(!infer_say(chat, "hi", &err) && strstr(err.message, "not today") && message_count(chat) == 2);
    infer_context_free(chat);
}

static void a_reply_may_be_dropped_before_it_begins(void) {
    static const infer_chat_options alternating = {
        .chat_template = "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
                         "{{ raise_exception('alternate') }}{% endif %}{{ m.content }}:{% endfor %}"};
    infer_context *chat = new_chat((infer_context_options){0});
    infer_error err;
    CHECK(infer_say(chat, "a", NULL) && infer_say(chat, "b", NULL) && message_count(chat) == 2);
    CHECK(infer_set_messages(chat, NULL, 0, NULL) && infer_set_chat(chat, &alternating, NULL));
    CHECK(infer_say(chat, "a", NULL) && infer_say(chat, NULL, NULL) && message_count(chat) == 1);
    CHECK(infer_say(chat, "b", &err) && !err.code && infer_say(chat, "c", NULL) && message_count(chat) == 5);
    CHECK(is(puppet_seen(chat), "<s>a::b::c:"));
    infer_context_free(chat);
}

static void reasoning_and_calls_stream_apart(void) {
    infer_context *chat = new_chat((infer_context_options){.sampling = {.stop = (const char *[]){"hmm", NULL}}});
    const infer_reply *reply = infer_context_reply(chat);
    char text[256], reasoning[64] = "";
    snprintf(text, sizeof text, "hmm yes</think>sure%s", two_calls);
    puppet_dictate(chat, text);
    CHECK(infer_set_chat(chat, &(infer_chat_options){.tools = tools, .thinking = 1}, NULL) &&
          infer_say(chat, "go", NULL));
    for (; infer_next(chat, NULL); puppet.next++)
        snprintf(reasoning + strlen(reasoning), sizeof reasoning - strlen(reasoning), "%s", reply->new_reasoning);
    CHECK(is(reasoning, "hmm yes") && is(reply->reasoning, "hmm yes") && is(reply->content, "sure"));
    REQUIRE(reply->finish == INFER_FINISH_TOOL_CALLS && reply->call_count == 2);
    CHECK(is(reply->calls[1].name, "add") && strstr(reply->calls[1].arguments, "2") &&
          is(reply->calls[1].id, "call00002"));
    CHECK(infer_add_message(chat, "tool", "one", NULL) && infer_add_message(chat, "tool", "two", NULL) &&
          !infer_add_message(chat, "tool", "three", NULL));
    CHECK(is(infer_messages(chat, NULL)[3].call_id, "call00002"));
    CHECK(infer_set_chat(chat, &(infer_chat_options){.tools = tools, .thinking = INFER_OFF}, NULL));
    CHECK(is(turn(chat, NULL, "three", NULL), "three") && is(reply->reasoning, "") && !reply->call_count);
    CHECK(strstr(puppet_seen(chat), "two</s><|assistant|><think></think>"));

    /* All of it survives JSON. */
    infer_context *other = new_chat((infer_context_options){0});
    const char *json = infer_messages_to_json(chat, NULL);
    REQUIRE(json && infer_messages_from_json(other, json, strlen(json), NULL));
    CHECK(is(infer_messages_to_json(other, NULL), json) && is(infer_messages(other, NULL)[1].reasoning, "hmm yes"));
    infer_context_free(other);
    infer_context_free(chat);
}

static void messages_as_json(void) {
    infer_context *chat = new_chat((infer_context_options){0});
    infer_error err;
    CHECK(is(infer_messages_to_json(chat, NULL), "[]") &&
          infer_add_message(chat, "user", "\"\\\n\x01\xc3\xa9\xff", NULL));
    CHECK(is(infer_messages_to_json(chat, NULL),
             "[\n{\"role\": \"user\", \"content\": \"\\\"\\\\\\n\\u0001\xc3\xa9\\ufffd\"}\n]"));
    static const char *const bad[] = {"",
                                      "{}",
                                      "[1]",
                                      "[{\"content\": \"a\"}]",
                                      "[{\"role\": \"user\", \"content\": 1}]",
                                      "[{\"role\": \"user\", \"content\": \"a\\u0000b\"}]",
                                      "[{\"role\": \"user\", \"content\": [{\"type\": \"image_url\"}]}]",
                                      "[{\"role\": \"assistant\", \"tool_calls\": [{}]}]"};
    for (size_t i = 0; i < INFER__COUNT(bad); i++)
        CHECK(!infer_messages_from_json(chat, bad[i], strlen(bad[i]), &err) && err.code && message_count(chat) == 1);
    static const char request[] = "\xef\xbb\xbf{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"text\", "
                                  "\"text\": \"a\"}, {\"type\": \"text\", \"text\": \"b\"}]},\r\n"
                                  "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"function\": "
                                  "{\"name\": \"add\", \"arguments\": {\"a\": [0.5, true]}}}]}]}";
    REQUIRE(infer_messages_from_json(chat, request, sizeof request - 1, NULL));
    const infer_message *messages = infer_messages(chat, NULL);
    CHECK(is(messages[0].content, "ab") && is(messages[1].content, "") &&
          is(messages[1].calls[0].arguments, "{\"a\": [0.5, true]}"));
    infer_context_free(chat);
}

static infer_constraint *grammar(const char *text) {
    return infer_constraint_from_grammar(text, strlen(text), NULL, NULL);
}

static void constraints_hold_the_content_alone(void) {
    infer_constraint *answer = grammar("root ::= \"yes\" | \"no\""), *any = grammar("root ::= [^!]{20} \"!\"");
    infer_context *chat = new_chat((infer_context_options){
        .sampling = {.constraint = answer, .biases = &(infer_bias){PUPPET_A + 'n' - 'a', 50}, .bias_count = 1}});
    const infer_reply *reply = infer_context_reply(chat);
    CHECK(is(turn(chat, "a", "maybe", NULL), "no") && reply->finish == INFER_FINISH_END);
    CHECK(is(turn(chat, "b", "<think>maybe</think>\nyes sir", NULL), "yes") && is(reply->reasoning, "maybe"));
    CHECK(infer_set_chat(chat, &(infer_chat_options){.tools = tools, .thinking = 1}, NULL));
    CHECK(is(turn(chat, "c", "so</think>yes", NULL), "yes") && is(reply->reasoning, "so"));

    /* Markers within the content are text, and an ending within the reasoning is not taken. */
    CHECK(infer_set_sampling(chat, &(infer_sampling){.constraint = any, .max_tokens = 30}, NULL));
    CHECK(is(turn(chat, "d", "</think>ab<think><tool_call>!", NULL), "ab<think><tool_call>!") &&
          reply->finish == INFER_FINISH_END);
    turn(chat, "e", "so", NULL);
    CHECK(reply->tokens > 3 && (reply->finish == INFER_FINISH_MAX_TOKENS ||
                                infer_constraint_check(any, NULL, reply->content, strlen(reply->content), NULL)));
    CHECK(infer_set_sampling(chat, NULL, NULL));
    infer_constraint_free(answer);
    infer_constraint_free(any);
    CHECK(is(turn(chat, "f", "</think>maybe", NULL), "maybe"));
    infer_context_free(chat);
}

static void calls_are_checked_on_request(void) {
    static const char call[] = "<tool_call>{\"name\": \"add\", \"arguments\": {}}</tool_call>";
    static char state[1 << 18];
    infer_constraint *answer = grammar("root ::= \"yes\"");
    infer_context *chat = new_chat((infer_context_options){.sampling = {.seed = 1, .max_tokens = 300}});
    const infer_reply *reply = infer_context_reply(chat);
    CHECK(infer_set_chat(chat, &(infer_chat_options){.tools = tools, .tool_use = INFER_TOOLS_CHECKED}, NULL));
    CHECK(is(turn(chat, "a", "no", NULL), "no") && reply->finish == INFER_FINISH_END);

    /* The place in the grammar is part of saved state. */
    puppet_dictate(chat, "<tool_call>{\"name\": \"sub\", \"arguments\": {}}</tool_call>");
    CHECK(infer_say(chat, "b", NULL) && puppet_collect(chat, 9, NULL));
    const size_t size = infer_state_save(chat, state, sizeof state, NULL);
    CHECK(infer_state_load(chat, state, size, NULL) && puppet_collect(chat, 1000, NULL));
    CHECK(reply->call_count == 1 && is(reply->calls->name, "add"));

    CHECK(infer_say(chat, "c", NULL) && infer_set_sampling(chat, &(infer_sampling){.constraint = answer}, NULL));
    CHECK(reply->finish == INFER_FINISH_CANCELLED && is(turn(chat, NULL, "no", NULL), "yes"));
    CHECK(is(turn(chat, "d", call, NULL), "") && reply->finish == INFER_FINISH_TOOL_CALLS);
    infer_context_free(chat);
    infer_constraint_free(answer);
}

static void a_full_context_is_reported_or_makes_room(void) {
    for (infer_when_full policy = INFER_FULL_STOP; policy <= INFER_FULL_SHIFT; policy++) {
        infer_context *chat = new_chat((infer_context_options){.max_length = 200, .when_full = policy});
        const infer_reply *reply = infer_context_reply(chat);
        const char *words = "a reply of some length, which fills the context";
        infer_error err;
        CHECK(infer_add_message(chat, "system", "be kind", &err));
        int turns = 0;
        for (; turns < 12 && !err.code; turns++) {
            char message[32];
            snprintf(message, sizeof message, "turn %d", turns);
            const char *text = turn(chat, message, words, &err);
            CHECK(err.code ||
                  (is(text, words) && strstr(puppet_seen(chat), "be kind") && strstr(puppet_seen(chat), message)));
        }
        if (policy == INFER_FULL_STOP) {
            CHECK(turns == 4 && err.code == INFER_ERROR_CONTEXT_FULL && reply->finish == INFER_FINISH_CONTEXT_FULL &&
                  !reply->hidden_messages);
            CHECK(!infer_say(chat, "more", &err) && err.code == INFER_ERROR_CONTEXT_FULL && message_count(chat) == 9);
        } else {
            CHECK(!err.code && message_count(chat) == 25 && reply->hidden_messages >= 16 &&
                  !strstr(puppet_seen(chat), "turn 7"));
            char endless[400] = "";
            memset(endless, 'z', sizeof endless - 1);
            const size_t length = strlen(turn(chat, "go on", endless, &err));
            CHECK(policy == INFER_FULL_SHIFT ? length == 399 && reply->forgotten_tokens
                                             : length > 150 && err.code == INFER_ERROR_CONTEXT_FULL);
            CHECK(strstr(puppet_seen(chat), "be kind") && is(turn(chat, "and", "done", &err), "done"));
        }
        infer_context_free(chat);
    }
}

static void state_may_be_saved_at_any_token(void) {
    static char state[1 << 18], expected[1024];
    infer_constraint *word = grammar("root ::= \"caf\" [^!] \"!\"");
    for (int constrained = 0; constrained < 2; constrained++) {
        const infer_context_options options = {
            .sampling = {.constraint = constrained ? word : NULL, .stop = (const char *[]){"afx", NULL}}};
        const infer_chat_options chat_options = {.tools = tools, .thinking = 1};
        infer_context *first = new_chat(options), *second = new_chat(options);
        char text[256];
        snprintf(text, sizeof text, "so</think>caf\xc3\xa9!%s", two_calls);
        CHECK(infer_set_chat(first, &chat_options, NULL) && infer_set_chat(second, &chat_options, NULL));
        CHECK(is(turn(first, "go", text, NULL), "caf\xc3\xa9!"));
        snprintf(expected, sizeof expected, "%s", infer_messages_to_json(first, NULL));
        for (int at = 0; at < 60; at++) {
            puppet_dictate(second, text);
            CHECK(infer_set_messages(first, NULL, 0, NULL) && infer_say(first, "go", NULL) &&
                  puppet_collect(first, at, NULL));
            const size_t size = infer_state_save(first, state, sizeof state, NULL);
            REQUIRE(size && size <= sizeof state && infer_state_load(second, state, size, NULL));
            puppet_collect(second, 1000, NULL);
            REQUIRE(is(infer_messages_to_json(second, NULL), expected));
        }
        infer_context_free(first);
        infer_context_free(second);
    }
    infer_constraint_free(word);
}

/* Reaches every place where a conversation allocates. */
static int converse(const infer_constraint *constraint, infer_error *err) {
    static char state[1 << 18];
    const infer_context_options options = {.max_length = 240,
                                           .when_full = INFER_FULL_SHIFT,
                                           .batch_rows = 16,
                                           .sampling = {.stop = (const char *[]){"zz", NULL}}};
    infer_context *chat = infer_context_new(model, &options, err);
    if (chat && infer_set_chat(chat, &(infer_chat_options){.tools = tools, .variables = "{}"}, err))
        turn(chat, "go", two_calls, err);
    if (!err->code && infer_add_message(chat, "tool", "1", err)) turn(chat, "more", two_calls, err);
    const size_t size = err->code ? 0 : infer_state_save(chat, state, sizeof state, err);
    if (size && infer_state_load(chat, state, size, err) &&
        infer_set_sampling(chat, &(infer_sampling){.constraint = constraint}, err))
        turn(chat, "so", "maybe", err);
    const int ok = !err->code && infer_set_messages(chat, infer_messages(chat, NULL), message_count(chat), err) &&
                   infer_messages_to_json(chat, err);
    infer_context_free(chat);
    return ok;
}

static void each_allocation_may_fail(void) {
    infer_constraint *answer = grammar("root ::= \"yes\" | \"no\"");
    const size_t live_bytes = counts.live_bytes, before = counts.calls;
    infer_error err;
    CHECK(converse(answer, &err));
    const size_t allocations = counts.calls - before;
    for (size_t i = 1; i <= allocations; i++) {
        counts.fail_at = counts.calls + i;
        if (!CHECK(converse(answer, &err) || err.code == INFER_ERROR_OUT_OF_MEMORY)) printf("    %s\n", err.message);
        CHECK(counts.live_bytes == live_bytes);
    }
    counts.fail_at = 0;
    infer_constraint_free(answer);
}

int main(void) {
    tiny_spec spec = puppet_spec("llama", 1);
    spec.heads = spec.kv_heads = 1;
    tiny_file file = tiny_build(&spec);
    const infer_options options = {.device = "cpu", .threads = 1, .host = counted_host_failing_at(&counts, 0)};
    model = infer_load_memory(file.data, file.size, &options, NULL);
    RUN(turns_build_on_the_cache);
    RUN(templates_and_their_errors);
    RUN(a_reply_may_be_dropped_before_it_begins);
    RUN(reasoning_and_calls_stream_apart);
    RUN(messages_as_json);
    RUN(constraints_hold_the_content_alone);
    RUN(calls_are_checked_on_request);
    RUN(a_full_context_is_reported_or_makes_room);
    RUN(state_may_be_saved_at_any_token);
    RUN(each_allocation_may_fail);
    infer_model_free(model);
    tiny_free(&file);
    return check_summary();
}
