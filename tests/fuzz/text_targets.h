/* The targets whose input is text. Part of targets.h. */

/* For functions that take C strings. */
static inline char *fuzz_c_string(const char *data, size_t size) {
    char *text = calloc(size + 1, 1);
    if (!text) abort();
    return memcpy(text, data, size);
}

static inline infer_context *fuzz_context(void) {
    const infer_context_options options = {
        .max_length = 64, .batch_rows = 16, .batch_outputs = 2, .sampling = {.seed = 1}};
    return infer_context_new(fuzz_models[0].model, &options, NULL);
}

/* ---- JSON, also as a conversation and as tools ---- */

static inline void fuzz_json(const char *data, size_t size) {
    const infer_json *json = infer_json_parse(data, size, &fuzz_host, NULL);
    if (!json) return;
    infer_json_free(json);
    infer_context *context = fuzz_context();
    char *text = fuzz_c_string(data, size);
    const infer_chat_options options = {.tools = text, .tool_use = INFER_TOOLS_REQUIRED};
    infer_set_chat(context, &options, NULL);
    if (infer_messages_from_json(context, data, size, NULL)) {
        const char *written = infer_messages_to_json(context, NULL);
        FUZZ_EXPECT(infer_messages_from_json(context, written, strlen(written), NULL));
    }
    if (infer_say(context, "a", NULL)) infer_next(context, NULL);
    infer_context_free(context);
    free(text);
}

static inline void fuzz_json_seeds(fuzz_sink *sink) {
    const char *const texts[] = {
        tour_messages, tour_tools, "[-1.5e3, true, null, \"\\ud83d\\ude42\\n\", {}]",
        "{\"messages\": [{\"role\": \"user\", \"name\": \"n\", \"content\": [{\"type\": \"text\", \"text\": \"a\"}]}]}",
        NULL};
    fuzz_seed_texts(sink, texts);
}

/* ---- Templates ---- */

static inline void fuzz_template(const char *data, size_t size) {
    infer__chat_template *compiled = infer__chat_template_new(NULL, data, size, &fuzz_host, NULL);
    if (!compiled) return;
    const infer__chat_request request = {infer_json_parse(tour_messages, strlen(tour_messages), NULL, NULL),
                                         infer_json_parse(tour_tools, strlen(tour_tools), NULL, NULL),
                                         NULL,
                                         1,
                                         1,
                                         1};
    infer__chat_prompt prompt = {0};
    infer__heap heap = {.host = fuzz_host};
    infer__chat_prompt_build(&prompt, &heap, compiled, fuzz_models[0].model->tokenizer, &request, NULL);
    infer__chat_prompt_free(&prompt, &heap);
    infer_json_free(request.messages);
    infer_json_free(request.tools);
    infer__chat_template_free(compiled);
}

static inline void fuzz_template_seeds(fuzz_sink *sink) {
    const char *const texts[] = {
        puppet_template,
        "{% macro f(a, b=2) %}{{ a * b ~ 'x' }}{% endmacro %}{{ f(3) }}{{ f('ab', b=3) }}{# note #}",
        ("{%- set n = namespace(v=0) -%}{% for i in range(1, 9, 2) if i > 1 %}{% set n.v = n.v + i ** 2 // 3 % 5 %}"
         "{{ loop.index0 }}{% if loop.last %}{% break %}{% endif %}{% else %}-{% endfor %}{{ n.v / 1.5 }}"),
        "{{ messages[::-1] | selectattr('role', 'in', ['user']) | map(attribute='content') | join(',') | trim }}",
        "{{ ' a,b '.strip().split(',', 1)[-1].replace('b', 'c').upper()[0:1] }}{{ '%s %d' % ('a', 1) }}",
        "{{ {'a': [1, 2.5, none]} | tojson(indent=2) | indent(4) }}{{ tools[0] | dictsort | list | length }}",
        ("{{ strftime_now('%d %b %Y') }}{{ '1' | int + '2.5' | float | round(1) }}{{ '{} {}'.format(1, x | default(2)) "
         "}}"),
        ("{% set d = dict(range(80) | batch(2)) %}{% set n = namespace(d, a=1) %}{% set n.b = d[2.0] %}{{ d == d }}"
         "{{ (d.items() | list)[-1] + (1,) }}{{ d[78] ~ n.a }}{{ range(70) | map('string') | unique | list }}"),
        ("{% set t %}a{% endset %}{% for k, v in tools[0].items() %}{{ k is string and v is not mapping }}{% endfor %}"
         "{% filter upper %}{{ [3, 1] | sort | unique | reverse | first }}{% endfilter %}{{ raise_exception(t) }}"),
        NULL};
    fuzz_seed_texts(sink, texts);
}

/* ---- Grammars and schemas ---- */

static inline void fuzz_constraint(infer_constraint *constraint) {
    if (!constraint) return;
    infer_context *context = fuzz_context();
    const infer_sampling sampling = {.seed = 1, .max_tokens = 6, .constraint = constraint};
    infer_error err;
    if (infer_set_sampling(context, &sampling, &err) && infer_prompt(context, "a", &err)) tour_reply(context, 7, &err);
    infer_constraint_check(constraint, fuzz_models[0].model->tokenizer, "{\"a\": [1.5, \"aa\"]}", 18, NULL);
    infer_context_free(context);
    infer_constraint_free(constraint);
}

static inline void fuzz_grammar(const char *data, size_t size) {
    fuzz_constraint(infer_constraint_from_grammar(data, size, &fuzz_host, NULL));
}

static inline void fuzz_grammar_seeds(fuzz_sink *sink) {
    const char *const texts[] = {"root ::= (\"a\" | [b-d\\x41]+ x?){2,5} # note\nx ::= [^\\n\\u00e9] . root*",
                                 "root ::= <think> !<[5]>* </think> \"\\U0001F642\"{3,}", NULL};
    fuzz_seed_texts(sink, texts);
}

static inline void fuzz_schema(const char *data, size_t size) {
    fuzz_constraint(infer_constraint_from_schema(data, size, &fuzz_host, NULL));
}

static inline void fuzz_schema_seeds(fuzz_sink *sink) {
    const char *const texts[] = {
        tour_schema,
        "{\"$defs\":{\"a\":{\"items\":{\"$ref\":\"#/$defs/a\"},\"maxItems\":3,\"minItems\":0}},\"$ref\":\"#/$defs/a\"}",
        "{\"anyOf\":[{\"enum\":[1,\"a\",[null]]},{\"const\":{\"a\":2.5}},{\"type\":\"string\",\"format\":\"date\"}]}",
        "{\"allOf\":[{\"type\":[\"integer\",\"null\"],\"exclusiveMinimum\":-15},{\"maximum\":1e3}]}",
        ("{\"oneOf\":[{\"const\":1},{\"const\":\"a\"},{\"$ref\":\"#b\"},{\"required\":[\"t\"],\"properties\":{\"t\":"
         "{\"const\":2}}}],\"b\":{\"$anchor\":\"b\",\"required\":[\"t\"],\"properties\":{\"t\":{\"enum\":[3]}}}}"),
        "{\"type\":\"string\",\"pattern\":\"^(?:\\\\d{2,4}|[^a-c\\\\s]?)+\\\\.x*$\"}",
        ("{\"oneOf\":[{\"type\":\"array\",\"prefixItems\":[{\"minLength\":2,\"maxLength\":9}]},{\"type\":\"object\","
         "\"additionalProperties\":{\"type\":\"boolean\"}}]}"),
        NULL};
    fuzz_seed_texts(sink, texts);
}

/* ---- Replies. The first byte picks the family's format, and the second the size of the pieces. ---- */

static inline infer__reply_format fuzz_reply_format(size_t family) {
    static const char *const sources[] = {
        "<tool_call></think>", "<tool_call><function=",  "ipython",          "[TOOL_CALLS][ARGS][CALL_ID][THINK]",
        "[TOOL_CALLS]",        "<|tool_call><|channel>", "<|channel|>final", "<|tool_call_start|>"};
    const char *source = sources[family % INFER__COUNT(sources)];
    const infer__chat_request request = {.messages = infer_json_parse("[]", 2, NULL, NULL)};
    infer__chat_template *compiled = infer__chat_template_new(NULL, source, strlen(source), NULL, NULL);
    infer__chat_prompt prompt = {0};
    infer__heap heap = {0};
    FUZZ_EXPECT(infer__chat_prompt_build(&prompt, &heap, compiled, fuzz_models[0].model->tokenizer, &request, NULL));
    const infer__reply_format format = prompt.format;
    infer__chat_prompt_free(&prompt, &heap);
    infer__chat_template_free(compiled);
    infer_json_free(request.messages);
    return format;
}

static inline void fuzz_reply(const char *data, size_t size) {
    if (size < 2) return;
    const infer__reply_format format = fuzz_reply_format((uint8_t)data[0]);
    const infer_json *tools = infer_json_parse(tour_tools, strlen(tour_tools), NULL, NULL);
    infer__heap heap = {.host = fuzz_host};
    infer__reply reply;
    infer__reply_start(&reply, &heap, &format, tools);
    for (size_t at = 2; at < size;) {
        char piece[32 * 4];
        size_t length = 0;
        const int is_control = data[at] == '\1'; /* up to the next such byte */
        at += (size_t)is_control;
        for (int left = is_control ? 32 : 1 + (data[1] & 31); left && at < size && data[at] != '\1'; left--) {
            uint32_t c;
            at += infer__utf8_decode(data + at, size - at, &c);
            length += infer__utf8_encode(c == INFER__INVALID_CHARACTER ? '?' : c, piece + length);
        }
        at += (size_t)is_control;
        FUZZ_EXPECT(infer__reply_push(&reply, piece, length, is_control, NULL));
    }
    FUZZ_EXPECT(infer__reply_finish(&reply, NULL));
    for (size_t i = 0; i < reply.call_count; i++) {
        const infer_json *arguments =
            infer_json_parse(reply.calls[i].arguments.data, reply.calls[i].arguments.length, NULL, NULL);
        FUZZ_EXPECT(arguments && arguments->type == INFER_JSON_OBJECT);
        infer_json_free(arguments);
    }
    infer__reply_free(&reply);
    infer_json_free(tools);
}

static inline void fuzz_reply_seeds(fuzz_sink *sink) {
    const char *const texts[] = {
        "03<think>a</think> b <tool_call>{\"name\": \"f\", \"arguments\": {\"n\": [1, \"\\u00e9\"]}}</tool_call>",
        ("13<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n<parameter=n>1</parameter></function></"
         "tool_call>"),
        "23{\"name\": \"f\", \"parameters\": {\"s\": \"a\"}}",
        "33\1[THINK]\1a\1[/THINK]\1\1[TOOL_CALLS]\1f\1[CALL_ID]\1i\1[ARGS]\1{\"n\": 1}",
        "43\1[TOOL_CALLS]\1[{\"name\": \"f\", \"arguments\": {}, \"id\": \"i\"}]",
        "53\1<|tool_call>\1call:f{s:\1<|\"|>\1x\1<|\"|>\1,n:[1,{k:true}]}\1<tool_call|>\1",
        "63\1<|channel|>\1analysis\1<|message|>\1x\1<|end|>\1\1<|channel|>\1commentary to=functions.f\1<|message|>\1{}",
        "73\1<|tool_call_start|>\1[f(s='a\\'', n=[-1.5, None, {'k': True}])]\1<|tool_call_end|>\1",
        NULL};
    fuzz_seed_texts(sink, texts);
}
