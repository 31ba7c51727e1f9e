/* The reply parser, on written cases and on what real templates write. Each text is parsed in many cuttings. Then
 * replies that are held to a constraint or to their tools' schemas. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "chat_fixture.h"
#include "check.h"
#include "counted_host.h"

static const char tools_text[] = "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"d\", "
                                 "\"parameters\": {\"type\": \"object\","
                                 "\"properties\": {\"s\": {\"type\": \"string\", \"description\": \"d\"}, \"t\": "
                                 "{\"type\": \"string\", \"description\": \"d\"},"
                                 "\"n\": {\"type\": \"integer\", \"description\": \"d\"}, \"u\": {\"anyOf\": "
                                 "[{\"type\": \"string\"}, {\"type\": \"null\"}],"
                                 "\"description\": \"d\"}}}}}]";
static const infer_json *tools;
static uint64_t seed = 1;

typedef struct summary {
    char text[1 << 13];
} summary;

static const char *text_of(infer__text_buffer buffer) {
    return buffer.data ? buffer.data : "";
}

/* Pushes control tokens whole, and other text in pieces of up to `most` characters. Stops where generation would. */
static int feed(infer__reply *reply, const char *text, size_t most) {
    const infer_tokenizer *tokenizer = chat.tokenizer;
    for (const char *end = text + strlen(text), *stop = text; text < end; text = stop) {
        int32_t id;
        const char *special = infer__find_special(tokenizer->specials, &tokenizer->vocabulary, text, end, 1, NULL, &id);
        const infer_token_info token = infer_tokenizer_token(tokenizer, id);
        if (special == text && token.ends_generation) break;
        const int is_control = special == text && token.kind == INFER_TOKEN_CONTROL;
        if (special == text) special += token.bytes.length;
        stop = is_control ? special : infer__skip_some(text, special, ~0u, 1 + check_random(&seed) % most);
        if (!infer__reply_push(reply, text, (size_t)(stop - text), is_control, &chat.err)) return 0;
    }
    return 1;
}

/* "reasoning|content|name(id)arguments|..." */
static summary parse(const infer__reply_format *format, const char *text, size_t most) {
    summary result = {""};
    infer__reply reply;
    infer__reply_start(&reply, &chat.heap, format, tools);
    if (feed(&reply, text, most) && infer__reply_finish(&reply, &chat.err)) {
        int size = sprintf(result.text, "%s|%s", text_of(reply.reasoning), text_of(reply.content));
        for (size_t i = 0; i < reply.call_count; i++) {
            const infer__reply_call *call = &reply.calls[i];
            size += sprintf(result.text + size, "|%s(%s)%s", call->name.data, text_of(call->id), call->arguments.data);
        }
    }
    infer__reply_free(&reply);
    return result;
}

static int parses_as(const char *text, const char *expected) {
    for (size_t most = 1; most < 1 << 20; most *= 3) {
        const summary result = parse(&chat.prompt.format, text, most);
        if (!strcmp(result.text, expected)) continue;
        printf("    in pieces of %zu: %s\n    gave: %s\n", most, text, result.text);
        return 0;
    }
    return 1;
}

#define PARSES(text, expected) CHECK(parses_as(text, expected))

/* The format is what a template that holds this text gives. */
static void use_template(const char *source) {
    CHECK(chat_build(source, "[]", tools_text, 1));
}

static void reasoning_is_split_off(void) {
    use_template("</think>");
    PARSES("\n<think>\na\n\nb\n</think>\n\nc <think> d</think> \n", "a\n\nb|c <think> d</think> \n");
    PARSES(" <thin", "| <thin");
    PARSES("<think>cut </th", "cut </th|");
    PARSES("a<|im_start|>b", "|ab");
    use_template("<think>\n\n");
    PARSES("a\n</think>\nb", "a|b");
    PARSES("<think>a</think>b", "a|b");
    use_template("[THINK][/THINK]");
    PARSES("[THINK]a[/THINK]b", "a|b");
}

static void json_in_tags(void) {
    use_template("<tool_call>");
    PARSES("Sure.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"</tool_call>\\u00e9\"}}\n</tool_call>\n",
           "|Sure.|f(){\"s\": \"</tool_call>\\u00e9\"}");
    PARSES("a<tool_call>{\"arguments\": \"{\\\"n\\\":1}\", \"name\": \"g\"}</tool_call> b<tool_call>{\"name\":\"f\"}",
           "|a b|g(){\"n\":1}|f(){}");
}

static void malformed_calls_are_content(void) {
    static const char *const texts[] = {"a\n<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1x}}</tool_call> b",
                                        "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"cut",
                                        "<tool_call>{\"name\": \"f\", \"arguments\": [1]}</tool_call>",
                                        "<tool_call>{\"arguments\": {}}</tool_call>",
                                        "<tool_call><function=f><parameter=s>cut",
                                        "write <tool_call> to call ",
                                        "<tool_c"};
    use_template("<tool_call>");
    for (size_t i = 0; i < INFER__COUNT(texts); i++) {
        char expected[256];
        sprintf(expected, "|%s", texts[i]);
        PARSES(texts[i], expected);
    }
    PARSES("<tool_call>{no}</tool_call><tool_call>{\"name\": \"f\"}</tool_call>", "|<tool_call>{no}</tool_call>|f(){}");
    use_template("<|tool_call>");
    PARSES("<|tool_call>call:f{s:<|\"|>a}<tool_call|>", "|<|tool_call>call:f{s:<|\"|>a}<tool_call|>");
}

static void xml_arguments_are_typed_by_the_schema(void) {
    use_template("<tool_call>");
    PARSES("<tool_call><function=f><parameter=n>\n5\n</parameter><parameter=s>\n5\n</parameter><parameter=u>null</"
           "parameter>"
           "<parameter=t>\n  a</parameter> b\n\n</parameter></function></tool_call>",
           "||f(){\"n\": 5, \"s\": \"5\", \"u\": null, \"t\": \"  a</parameter> b\\n\"}");
    PARSES("<tool_call><function=f><parameter=u>5</parameter><parameter=n>many</parameter><parameter=s></parameter></"
           "function></tool_call>",
           "||f(){\"u\": \"5\", \"n\": \"many\", \"s\": \"\"}");
}

static void xml_out_of_order_indented_or_with_no_newline(void) {
    use_template("<tool_call>");
    PARSES(
        "<tool_call>\n  <function=f>\n    <parameter=n>\n    2\n    </parameter>\n    <parameter=s>\n    a\n      b\n"
        "    </parameter>\n  </function>\n</tool_call>\n"
        "<tool_call>\n<function=f>\n<parameter=s>\nc</parameter></function></tool_call><tool_call><function=g></"
        "function></tool_call>",
        "||f(){\"n\": 2, \"s\": \"a\\n  b\"}|f(){\"s\": \"c\"}|g(){}");
}

static void llama_calls_must_name_a_tool(void) {
    use_template("ipython");
    PARSES("<|python_tag|>{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}}; {\"name\": \"f\"}",
           "||f(){}|f(){}");
    PARSES("{\"name\": \"Ada\", \"parameters\": {}}", "|{\"name\": \"Ada\", \"parameters\": {}}");
    PARSES("See {\"name\": \"f\"}", "|See {\"name\": \"f\"}");
}

static void harmony_channels(void) {
    use_template("<|channel|>final");
    PARSES("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b<|end|><|start|>"
           "assistant"
           "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"n\":1}<|call|>",
           "a|b|f(){\"n\": 1}");
    PARSES("<|channel|>commentary<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b<|return|>", "|a\nb");
    PARSES(" to=functions.f<|channel|>commentary json<|message|>{}", "||f(){}");
    PARSES("<|channel|>analysis to=python<|message|>1 + 1", "|<|channel|>analysis to=python<|message|>1 + 1");
    PARSES("<|channel|>analysis<|message|>a<|end|><|start|>assis", "a|");
    PARSES("no header", "|no header");
}

static void text_is_held_only_while_it_may_be_a_marker(void) {
    infer__reply reply;
    use_template("<tool_call>");
    infer__reply_start(&reply, &chat.heap, &chat.prompt.format, tools);
    CHECK(feed(&reply, "a <to", 1) && !strcmp(reply.content.data, "a"));
    CHECK(feed(&reply, "p", 1) && !strcmp(reply.content.data, "a <top"));
    CHECK(feed(&reply, "<tool_call>{\"name\": \"f\"}</tool_call>", 1) && reply.call_count == 1);
    infer__reply_free(&reply);
    infer__reply_start(&reply, &chat.heap, &chat.prompt.format, NULL);
    CHECK(feed(&reply, "a <tool_call> ", 1) && !strcmp(reply.content.data, "a <tool_call> "));
    infer__reply_free(&reply);

    const char spelled[] = "[TOOL_CALLS]f[ARGS]{}[";
    use_template("[TOOL_CALLS]");
    infer__reply_start(&reply, &chat.heap, &chat.prompt.format, tools);
    CHECK(infer__reply_push(&reply, spelled, strlen(spelled), 0, NULL) && !strcmp(reply.content.data, spelled));
    infer__reply_free(&reply);
}

static void streamed_equals_unstreamed(void) {
    static const char *const templates[] = {"<tool_call>",        "<tool_call><think>",     "ipython",
                                            "[TOOL_CALLS]",       "<|tool_call><channel|>", "<|channel|>final",
                                            "<|tool_call_start|>"};
    static const char *const pieces[] = {
        " ",
        "\n",
        "a\xc3\xa9",
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ";",
        "<",
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "{\"name\": \"f\"}",
        "{\"name\": \"f\", \"arguments\": {\"s\": \"",
        "\"}}",
        "<tool_call><function=f><parameter=s>",
        "</parameter></function>",
        "[TOOL_CALLS]",
        "f[ARGS]{}",
        "<|tool_call>call:f{s:<|\"|>",
        "<|\"|>}<tool_call|>",
        "<|channel>thought",
        "<channel|>",
        "<|channel|>analysis",
        "<|channel|>final",
        "<|message|>",
        "<|end|>",
        " to=f",
        "<|tool_call_start|>[f(n=1)]",
        "<|tool_call_end|>",
        "a long text, so that calls pass the size up to which they are read again at every piece of the reply"};
    for (size_t t = 0; t < INFER__COUNT(templates); t++) {
        use_template(templates[t]);
        for (int round = 0; round < 400; round++) {
            char text[1 << 12];
            int size = 0;
            for (int i = 0; i <= round % 24; i++)
                size += sprintf(text + size, "%s", pieces[check_random(&seed) % INFER__COUNT(pieces)]);
            const summary whole = parse(&chat.prompt.format, text, SIZE_MAX);
            REQUIRE(parses_as(text, whole.text));
        }
    }
}

/* ---- Constrained replies ---- */

static struct {
    infer__token_trie *trie;
    infer__chat_settings settings;
    infer_sampling sampling;
    infer__writer writer;
} held;

static void stop_reply(void) {
    if (held.writer.heap) infer__writer_release(&held.writer);
    infer__chat_settings_free(&held.settings, &chat.heap);
    INFER__ZERO(held.writer);
    INFER__ZERO(held.settings);
}

/* A reply to the last prompt that was built. */
static int start_reply(const infer_chat_options *options, const infer_constraint *constraint) {
    infer_model model = {.tokenizer = chat.tokenizer};
    stop_reply();
    if (!infer__chat_settings_init(&held.settings, options, &model, &chat.heap, &chat.err) ||
        !infer__prepare_calls(&held.settings, &chat.prompt.format, constraint != NULL, &model, &chat.err) ||
        !infer__writer_init(&held.writer, &chat.heap, chat.tokenizer, &held.sampling, &chat.err))
        return 0;
    if (constraint) held.writer.matcher = infer__matcher_open(constraint, chat.tokenizer, NULL, NULL);
    infer__matcher_use_trie(held.writer.matcher, held.trie);
    infer__matcher_use_trie(held.settings.call_matcher, held.trie);
    infer__writer_start(&held.writer, 0);
    infer__writer_start_chat(&held.writer, &chat.prompt.format, &held.settings, 0);
    return 1;
}

/* Whether the reply may be this text, and end after it. */
static int may_be(const char *text) {
    int32_t ids[1 << 10];
    size_t count = infer_tokenize(chat.tokenizer, text, strlen(text), INFER_TOKENIZE_CONTROL, ids, 1023, NULL);
    ids[count++] = chat.tokenizer->eos;
    for (size_t i = 0; i < count && !held.writer.view.finish; i++) {
        if (!infer__writer_allows(&held.writer, ids[i]) || !infer__writer_push(&held.writer, ids[i], NULL)) return 0;
    }
    return 1;
}

static infer_constraint *schema(const char *text) {
    return infer_constraint_from_schema(text, strlen(text), NULL, NULL);
}

static void constraints_follow_harmony_and_gemma_reasoning(void) {
    static const struct {
        const char *source, *thought, *opening;
    } cases[] = {{"<|channel|>final", "<|channel|>analysis<|message|>so, no<|end|><|start|>assistant",
                  "<|channel|>final<|message|>"},
                 {"<|channel>thought <|tool_call>", "<|channel>thought\nso, no\n<channel|>", ""}};
    infer_constraint *answer = schema("{\"enum\": [\"yes\"]}");
    const infer_reply *reply = &held.writer.view;
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        char text[256];
        use_template(cases[i].source);
        for (int thinks = 0; thinks < 2; thinks++) {
            sprintf(text, "%s%s\"yes\"", thinks ? cases[i].thought : "", cases[i].opening);
            CHECK(start_reply(NULL, answer) && may_be(text) && reply->finish == INFER_FINISH_END);
            CHECK(!strcmp(reply->content, "\"yes\"") && !strcmp(reply->reasoning, thinks ? "so, no" : ""));
            sprintf(text, "%s%s\"no\"", thinks ? cases[i].thought : "", cases[i].opening);
            CHECK(start_reply(NULL, answer) && !may_be(text));
        }
        CHECK(start_reply(NULL, answer) && !may_be(cases[i].thought));
    }
    stop_reply();
    infer_constraint_free(answer);
}

#define HARD_SCHEMA                                                                                                    \
    "{\"$defs\": {\"digits\": {\"type\": \"string\", \"pattern\": \"^[0-9]{1,3}$\"}}, \"required\": [\"n\", \"odd "    \
    "key\"],"                                                                                                          \
    "\"properties\": {\"n\": {\"type\": \"integer\", \"minimum\": 3, \"maximum\": 9}, \"odd key\": {\"$ref\": "        \
    "\"#/$defs/digits\"}, \"s\": {\"type\": \"string\", \"minLength\": 1, \"maxLength\": 4}, \"e\": {\"enum\": "       \
    "[\"a\", 1, "                                                                                                      \
    "null]}, \"u\": {\"anyOf\": [{\"type\": \"string\", \"pattern\": \"^[0-9a]{1,2}$\"}, {\"const\": 5}]}, \"l\": "    \
    "{\"type\": \"array\", \"maxItems\": 2, \"items\": {\"type\": \"object\", \"properties\": {\"k\": {\"type\": "     \
    "\"boolean\"}}}}}}"

static const char hard_tools[] =
    "[{\"function\": {\"name\": \"g\"}}, {\"function\": {\"name\": \"f\", \"parameters\": " HARD_SCHEMA "}}]";

static const char *const call_templates[] = {"<tool_call>",      "<tool_call><function=",       "ipython",
                                             "[TOOL_CALLS]",     "[TOOL_CALLS][ARGS][CALL_ID]", "<|tool_call>",
                                             "<|channel|>final", "<|tool_call_start|>"};

/* Takes random tokens of those allowed, and special ones often. */
static void write_at_random(void) {
    while (!held.writer.view.finish && held.writer.view.tokens < 3000) {
        infer__decision choice = {0};
        int32_t allowed[512], count = 0, special = 0;
        held.writer.phase = INFER__PHASE_CONTENT;
        REQUIRE(infer__writer_restrict(&held.writer, &choice, NULL));
        for (int32_t id = 0; id < chat.tokenizer->vocabulary.size; id++) {
            if (!(choice.mask[id / 64] >> id % 64 & 1)) continue;
            allowed[count++] = id;
            special += infer_tokenizer_token(chat.tokenizer, id).kind == INFER_TOKEN_CONTROL;
        }
        if (special && check_random(&seed) % 3 == 0) count = special;
        REQUIRE(count && infer__writer_push(&held.writer, allowed[check_random(&seed) % (uint64_t)count], NULL));
    }
}

static void required_calls_keep_to_their_schemas(void) {
    infer_constraint *valid = schema(HARD_SCHEMA);
    const infer_reply *reply = &held.writer.view;
    for (size_t t = 0; t < INFER__COUNT(call_templates); t++) {
        use_template(call_templates[t]);
        for (int round = 0; round < 30; round++) {
            const infer_chat_options options = {.tools = hard_tools,
                                                .tool_use = INFER_TOOLS_REQUIRED,
                                                .only_tool = round % 3 ? "f" : NULL,
                                                .single_call = round % 2};
            REQUIRE(start_reply(&options, NULL));
            write_at_random();
            if (!CHECK(reply->finish == INFER_FINISH_TOOL_CALLS && !reply->content[0] &&
                       (!options.single_call || reply->call_count == 1)))
                printf("    %s: %s\n", call_templates[t], reply->content);
            for (const infer_tool_call *call = reply->calls; call < reply->calls + reply->call_count; call++) {
                if (!CHECK(strcmp(call->name, "f")
                               ? !options.only_tool && !strcmp(call->name, "g") && !strcmp(call->arguments, "{}")
                               : infer_constraint_check(valid, NULL, call->arguments, strlen(call->arguments), NULL)))
                    printf("    %s: %s %s\n", call_templates[t], call->name, call->arguments);
            }
        }
    }
    stop_reply();
    infer_constraint_free(valid);
}

static void masks_refuse_a_repeated_item(void) {
    infer_constraint *unique =
        schema("{\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"uniqueItems\": true}");
    infer__decision choice = {0};
    int32_t quote;
    infer_tokenize(chat.tokenizer, "\"", 1, 0, &quote, 1, NULL);
    use_template("plain");
    CHECK(start_reply(NULL, unique) && !may_be("[\"a\", \"b\", \"a\""));
    CHECK(infer__writer_restrict(&held.writer, &choice, NULL) && !(choice.mask[quote / 64] >> quote % 64 & 1));
    CHECK(!may_be("a") && infer__writer_restrict(&held.writer, &choice, NULL) &&
          choice.mask[quote / 64] >> quote % 64 & 1);
    CHECK(may_be("\"]") && !strcmp(held.writer.view.content, "[\"a\", \"b\", \"aa\"]"));
    stop_reply();
    infer_constraint_free(unique);
}

static void checked_calls_leave_the_choice(void) {
    infer_chat_options options = {.tools = hard_tools, .tool_use = INFER_TOOLS_CHECKED};
    const infer_reply *reply = &held.writer.view;
    use_template("<tool_call>");
    CHECK(start_reply(&options, NULL) && may_be("<think>a</think>\n\nb <tool") && !strcmp(reply->content, "b <tool"));
    CHECK(start_reply(&options, NULL) && may_be("So<tool_call>{\"name\": \"g\", \"arguments\": {}}</tool_call>"));
    CHECK(!strcmp(reply->content, "So") && reply->call_count == 1);
    CHECK(start_reply(&options, NULL) && !may_be("So<tool_call>{\"name\": \"h\", \"arguments\": {}}</tool_call>"));
    CHECK(start_reply(&options, NULL) && !may_be("<tool_call>{\"name\": \"f\", \"arguments\": {}}</tool_call>"));

    infer_constraint *answer = schema("{\"const\": 1}");
    CHECK(start_reply(&options, answer) && may_be("1") && !strcmp(reply->content, "1"));
    CHECK(start_reply(&options, answer) && !may_be("2"));
    CHECK(start_reply(&options, answer) && may_be("<tool_call>{\"name\": \"g\", \"arguments\": {}}</tool_call>") &&
          reply->call_count);
    use_template("ipython");
    CHECK(!start_reply(&options, answer) && chat.err.code == INFER_ERROR_UNSUPPORTED);
    CHECK(start_reply(&options, NULL) && may_be("a {b}") && start_reply(&options, NULL) && !may_be(" {b}"));
    use_template("<|channel|>final");
    CHECK(start_reply(&options, NULL) && may_be("<|channel|>final<|message|>Hi") && !strcmp(reply->content, "Hi"));

    options.tools = "[{\"function\": {\"name\": \"f\", \"parameters\": {\"contains\": {}}}}]";
    CHECK(!start_reply(&options, NULL) && strstr(chat.err.message, "column 44: cannot enforce 'contains'"));
    options.only_tool = "h";
    CHECK(!start_reply(&options, NULL) && strstr(chat.err.message, "no tool named 'h'"));
    stop_reply();
    infer_constraint_free(answer);
}

#define ARGUMENTS "{\"l\": [1.5, \"x\", {\"k\": true}], \"n\": -2, \"s\": \"7\", \"t\": \"\xc3\xa9 <b>, {c}\"}"
#define CALL                                                                                                           \
    "{\"id\": \"abcdefghi\", \"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": " ARGUMENTS "}}"
#define USER "{\"role\": \"user\", \"content\": \"Hi\"}"

static const char open_tools[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"l\": {}, \"n\": {}, "
    "\"s\": {\"type\": \"string\"}}, \"additionalProperties\": true}}}]";

/* What the template writes after its generation prompt is parsed as expected, and the grammar of calls allows it. */
static int round_trips(const char *source, const char *turn, const char *expected, infer_tool_use use) {
    static char messages[1 << 11], whole[1 << 14];
    sprintf(messages, "[" USER ", {\"role\": \"assistant\", \"reasoning_content\": \"Hmm\", %s}]", turn);
    if (!chat_build(source, messages, tools_text, 0)) return 0;
    snprintf(whole, sizeof whole, "%s", chat.prompt.text.data);
    if (!chat_build(source, "[" USER "]", tools_text, 1)) return 0;
    char *reply = whole + chat.prompt.text.length;
    if (strncmp(whole, chat.prompt.text.data, chat.prompt.text.length) != 0 || !parses_as(reply, expected)) return 0;
    for (char *at = strchr(reply, '\''); at; at = strchr(at, '\'')) *at = '"'; /* checked calls have JSON's strings */
    return start_reply(&(infer_chat_options){.tools = open_tools, .tool_use = use}, NULL) && may_be(reply);
}

static void real_templates_parse_back(void) {
    static const struct {
        const char *name, *reasoning, *id;
        int calls;
    } cases[] = {{"llama.cpp/Qwen-Qwen2.5-7B-Instruct", "", "", 2},
                 {"llama.cpp/Qwen-Qwen3-0.6B", "Hmm", "", 2},
                 {"llama.cpp/ibm-granite-granite-4.0", "", "", 2},
                 {"llama.cpp/NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use", "", "", 1},
                 {"llama.cpp/Qwen3-Coder", "", "", 2},
                 {"gguf-embedded/qwen3-coder-30b", "", "", 2},
                 {"llama.cpp/Qwen3.5-4B", "Hmm", "", 2},
                 {"llama.cpp/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "Hmm", "", 2},
                 {"llama.cpp/meta-llama-Llama-3.1-8B-Instruct", "", "", 1},
                 {"llama.cpp/meta-llama-Llama-3.2-3B-Instruct", "", "", 1},
                 {"llama.cpp/mistralai-Mistral-Nemo-Instruct-2407", "", "abcdefghi", 2},
                 {"llama.cpp/Mistral-Small-3.2-24B-Instruct-2506", "", "abcdefghi", 2},
                 {"llama.cpp/unsloth-mistral-Devstral-Small-2507", "", "", 2},
                 {"llama.cpp/google-gemma-4-31B-it", "Hmm", "", 2},
                 {"ollama/gemma4_e2b", "Hmm", "", 2},
                 {"llama.cpp/openai-gpt-oss-120b", "Hmm", "", 1},
                 {"llama.cpp/LFM2.5-8B-A1B", "Hmm", "", 2},
                 {"huggingface.js/LiquidAI-LFM2.5-VL-450M", "Hmm", "", 2}};
    if (!getenv("INFER_TEST_DATA")) SKIP("INFER_TEST_DATA is not set");
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        const char *source = chat_real_template(cases[i].name);
        char expected[512];
        int size = sprintf(expected, "%s|", cases[i].reasoning);
        for (int k = 0; k < cases[i].calls; k++) size += sprintf(expected + size, "|f(%s)" ARGUMENTS, cases[i].id);
        const char *turn = cases[i].calls == 1 ? "\"tool_calls\": [" CALL "]" : "\"tool_calls\": [" CALL ", " CALL "]";
        if (!CHECK(round_trips(source, turn, expected, INFER_TOOLS_REQUIRED)))
            printf("    %s %s\n", cases[i].name, chat.err.message);
        /* Google's template writes reasoning only before calls. */
        sprintf(expected, "%s|Yes.\nNo.", strstr(cases[i].name, "google-gemma") ? "" : cases[i].reasoning);
        if (!CHECK(round_trips(source, "\"content\": \"Yes.\\nNo.\"", expected, INFER_TOOLS_CHECKED)))
            printf("    %s\n", cases[i].name);
    }
    stop_reply();
}

static void each_allocation_may_fail(void) {
    const char text[] = "<think>a</think>b<tool_call>{\"name\": \"f\", \"id\": \"i\"}</tool_call>"
                        "<tool_call><function=f><parameter=n>1</parameter></function></tool_call>";
    counted_host counts;
    use_template("<tool_call>");
    const infer__reply_format format = chat.prompt.format;
    infer__chat_prompt_free(&chat.prompt, &chat.heap);
    for (size_t fail_at = 1;; fail_at++) {
        chat.heap.host = counted_host_failing_at(&counts, fail_at);
        infer__clear_error(&chat.err);
        const summary result = parse(&format, text, SIZE_MAX);
        CHECK(counts.live_bytes == 0);
        CHECK(counts.calls < fail_at ? !strcmp(result.text, "a|b|f(i){}|f(){\"n\": 1}")
                                     : chat.err.code == INFER_ERROR_OUT_OF_MEMORY);
        if (counts.calls < fail_at) break;
    }
    INFER__ZERO(chat.heap);
}

int main(void) {
    chat_start();
    tools = chat_json(tools_text);
    RUN(reasoning_is_split_off);
    RUN(json_in_tags);
    RUN(malformed_calls_are_content);
    RUN(xml_arguments_are_typed_by_the_schema);
    RUN(xml_out_of_order_indented_or_with_no_newline);
    RUN(llama_calls_must_name_a_tool);
    RUN(harmony_channels);
    RUN(text_is_held_only_while_it_may_be_a_marker);
    RUN(streamed_equals_unstreamed);
    held.trie = infer__token_trie_new(chat.tokenizer, NULL, NULL);
    RUN(constraints_follow_harmony_and_gemma_reasoning);
    RUN(required_calls_keep_to_their_schemas);
    RUN(masks_refuse_a_repeated_item);
    RUN(checked_calls_leave_the_choice);
    RUN(real_templates_parse_back);
    RUN(each_allocation_may_fail);
    infer__token_trie_free(held.trie);
    infer_json_free(tools);
    chat_stop();
    return check_summary();
}
