/* Messages to a prompt: adapts them to what the template reads, renders it, and tokenizes the text so that nothing
 * from the messages becomes a special token. */

struct infer__chat_template {
    infer__heap heap;
    infer__template plain, with_tools; /* either may have no source */
};

static void infer__chat_template_free(infer__chat_template *chat_template) {
    if (!chat_template) return;
    infer__arena_free(&chat_template->plain.arena, &chat_template->heap);
    infer__arena_free(&chat_template->with_tools.arena, &chat_template->heap);
    infer__handle_free(chat_template);
}

static infer_string infer__stored_template(const infer_gguf *gguf, const char *key) {
    const infer_value *value = gguf ? infer_gguf_value(gguf, key) : NULL;
    const infer_string none = {NULL, 0};
    return value ? value->string : none;
}

static infer__chat_template *infer__chat_template_new(const infer_gguf *gguf, const char *source, size_t size,
                                                      const infer_host *host, infer_error *err) {
    infer_string plain = {source, size}, with_tools = {NULL, 0};
    if (!source) {
        plain = infer__stored_template(gguf, "tokenizer.chat_template");
        with_tools = infer__stored_template(gguf, "tokenizer.chat_template.tool_use");
    }
    if (!plain.length && !with_tools.length) {
        infer__fail(err, INFER_ERROR_UNSUPPORTED,
                    source ? "the chat template is empty"
                           : "the model has no chat template; supply one, or continue plain text");
        return NULL;
    }
    infer__chat_template *made = (infer__chat_template *)infer__handle_new(host, sizeof *made, "chat template", err);
    if (made && infer__template_parse(&made->plain, &made->heap, plain.data, plain.length, err) &&
        infer__template_parse(&made->with_tools, &made->heap, with_tools.data, with_tools.length, err)) {
        return made;
    }
    infer__chat_template_free(made);
    return NULL;
}

/* ---- What a template reads and writes ---- */

typedef struct infer__prompter {
    infer__jinja j;
    const infer__template *parsed;
    const infer_tokenizer *tokenizer;
    infer__reply_format format;
    int keeps_null_content, reads_reasoning_content, wants_arguments_as_text;
} infer__prompter;

/* Whether the text holds `wanted` as the template's own. */
static int infer__holds_own(infer__jinja *j, infer__py text, const char *wanted) {
    const infer__py part = infer__py_text(j, wanted);
    for (uint32_t at = 0; part.size && at + part.size <= text.size; at++) {
        if (text.as.chars[at] == part.as.chars[0] &&
            !memcmp(text.as.chars + at, part.as.chars, part.size * sizeof(uint32_t)))
            return 1;
    }
    return 0;
}

/* Some templates put their tags together, so the output counts too. */
static int infer__template_mentions(infer__prompter *p, const char *text) {
    return infer__holds_own(&p->j, p->parsed->source, text) || infer__holds_own(&p->j, p->j.output, text);
}

/* The kind of the special token that the text begins with. */
static infer_token_kind infer__leading_kind(const infer_tokenizer *tokenizer, const char *text) {
    int32_t id = INFER__NO_TOKEN;
    if (!text || infer__find_special(tokenizer->specials, &tokenizer->vocabulary, text, text + strlen(text), 1, NULL,
                                     &id) != text) {
        return INFER_TOKEN_NORMAL;
    }
    return infer_tokenizer_token(tokenizer, id).kind;
}

static void infer__detect_format(infer__prompter *p) {
    static const struct {
        const char *sign;
        infer__call_format calls;
        const char *open, *close;
    } call_formats[] = {{"<|channel|>final", INFER__CALLS_HARMONY, "<|start|>", "<|call|>"},
                        {"<|tool_call>", INFER__CALLS_GEMMA, "<|tool_call>", "<tool_call|>"},
                        {"<|tool_call_start|>", INFER__CALLS_LFM, "<|tool_call_start|>", "<|tool_call_end|>"},
                        {"List of tools: ", INFER__CALLS_LFM, "<|tool_call_start|>", "<|tool_call_end|>"},
                        {"[TOOL_CALLS]", INFER__CALLS_MISTRAL, "[TOOL_CALLS]", NULL},
                        {"<seed:tool_call>", INFER__CALLS_TAGGED, "<seed:tool_call>", "</seed:tool_call>"},
                        {"<tool_call>", INFER__CALLS_TAGGED, "<tool_call>", "</tool_call>"},
                        {"ipython", INFER__CALLS_LLAMA, "{", NULL}};
    static const char *const reasoning_tags[][2] = {
        {"<|channel>thought", "<channel|>"},        {"[THINK]", "[/THINK]"},
        {"<seed:think>", "</seed:think>"},          {"<thought>", "</thought>"},
        {"<|START_THINKING|>", "<|END_THINKING|>"}, {"<think>", "</think>"}};
    infer__reply_format *format = &p->format;
    INFER__ZERO(*format);
    for (size_t i = 0; i < INFER__COUNT(call_formats) && !format->calls; i++) {
        if (!infer__template_mentions(p, call_formats[i].sign)) continue;
        format->calls = call_formats[i].calls;
        format->call_open = call_formats[i].open;
        format->call_close = call_formats[i].close;
    }
    format->has_xml_calls = format->calls == INFER__CALLS_TAGGED && infer__template_mentions(p, "<function=");
    format->has_args_marker = format->calls == INFER__CALLS_MISTRAL && infer__template_mentions(p, "[ARGS]");
    format->has_id_marker = format->has_args_marker && infer__template_mentions(p, "[CALL_ID]");
    if (format->calls == INFER__CALLS_HARMONY) format->reasoning_close = "<|end|>";
    for (size_t i = 0; i < INFER__COUNT(reasoning_tags) && !format->reasoning_close; i++) {
        const char *const *tags = reasoning_tags[i];
        const int is_last_and_token =
            i + 1 == INFER__COUNT(reasoning_tags) && infer__leading_kind(p->tokenizer, tags[0]) != INFER_TOKEN_NORMAL;
        if (!is_last_and_token && !infer__template_mentions(p, tags[0]) && !infer__template_mentions(p, tags[1]))
            continue;
        format->reasoning_open = tags[0];
        format->reasoning_close = tags[1];
    }
    format->calls_use_control = infer__leading_kind(p->tokenizer, format->call_open) == INFER_TOKEN_CONTROL;
    format->reasoning_uses_control = infer__leading_kind(p->tokenizer, format->reasoning_close) == INFER_TOKEN_CONTROL;
    if (!format->reasoning_open) return;
    const infer__py text = infer__py_stripped(&p->j, p->j.output, infer__py_new(INFER__PY_NONE), INFER__PY_RIGHT);
    const size_t tail = INFER__MIN(text.size, strlen(format->reasoning_open));
    format->starts_in_reasoning =
        infer__holds_own(&p->j, infer__py_part(text, text.size - tail, text.size), format->reasoning_open);
}

/* ---- Adapting messages ---- */

static infer__py infer__py_member(infer__jinja *j, infer__py dict, const char *key) {
    const infer__py *found = dict.type == INFER__PY_DICT ? infer__py_lookup(j, dict, infer__py_text(j, key)) : NULL;
    return found ? *found : infer__py_new(INFER__PY_NONE);
}

static void infer__py_set_member(infer__jinja *j, infer__py *dict, const char *key, infer__py value) {
    if (dict->type == INFER__PY_DICT) infer__py_store(j, dict, infer__py_text(j, key), value);
}

/* Makes characters of a message count as the template's own. */
static void infer__trust(infer__py text) {
    for (uint32_t i = 0; i < text.size; i++) ((uint32_t *)text.as.chars)[i] &= ~INFER__FOREIGN;
}

/* A reply kept whole begins with its reasoning. The model wrote those two tags as tokens, and should read them so. */
static void infer__trust_reasoning_tags(infer__prompter *p, infer__py content) {
    infer__jinja *j = &p->j;
    if (!p->format.reasoning_open) return;
    const infer__py open = infer__py_text(j, p->format.reasoning_open),
                    close = infer__py_text(j, p->format.reasoning_close);
    content = infer__py_stripped(j, content, infer__py_new(INFER__PY_NONE), INFER__PY_LEFT);
    const int64_t at =
        infer__py_has_end(j, content, open, INFER__PY_LEFT) ? infer__py_find(j, content, close, open.size, 1) : -1;
    if (at < 0) return;
    infer__trust(infer__py_part(content, 0, open.size));
    infer__trust(infer__py_part(content, (size_t)at, (size_t)at + close.size));
}

/* Mistral's templates refuse any id but one of nine characters, so another model's ids are hashed to that. */
static void infer__adapt_id(infer__prompter *p, infer__py *dict, const char *key) {
    const infer__py id = infer__py_str(&p->j, infer__py_member(&p->j, *dict, key));
    if (p->format.calls != INFER__CALLS_MISTRAL || id.size == 9) return;
    char digits[16];
    const uint64_t hash = infer__hash_bytes((const char *)id.as.chars, id.size * sizeof *id.as.chars);
    snprintf(digits, sizeof digits, "%09llx", (unsigned long long)(hash >> 28));
    infer__py_set_member(&p->j, dict, key, infer__py_text(&p->j, digits));
}

static infer__py infer__adapt_call(infer__prompter *p, const infer_json *json) {
    infer__jinja *j = &p->j;
    infer__py call = infer__py_from_json(j, json), function = infer__py_member(j, call, "function");
    infer__py arguments = infer__py_member(j, function, "arguments");
    const infer_json *text = infer_json_get(infer_json_get(json, "function"), "arguments");
    if (!infer__py_truth(arguments)) arguments = infer__py_new(INFER__PY_DICT);
    if (arguments.type == INFER__PY_STR && text) {
        infer_error err;
        const infer_json *parsed = infer_json_parse(text->string.data, text->string.length, &j->heap->host, &err);
        if (parsed && parsed->type == INFER_JSON_OBJECT) arguments = infer__py_from_json(j, parsed);
        if (err.code == INFER_ERROR_OUT_OF_MEMORY) j->error = err;
        infer_json_free(parsed);
    }
    if (p->wants_arguments_as_text && arguments.type != INFER__PY_STR) {
        const infer__json_style style = {infer__py_new(INFER__PY_NONE), infer__py_text(j, ", "),
                                         infer__py_text(j, ": "), 0, 0};
        const infer__py object = arguments;
        arguments = infer__py_new(INFER__PY_STR);
        infer__py_put_value(j, &arguments, object, &style, 0);
    }
    infer__py_set_member(j, &function, "arguments", arguments);
    if (function.type == INFER__PY_DICT) infer__py_set_member(j, &call, "function", function);
    infer__adapt_id(p, &call, "id");
    return call;
}

/* Text parts are joined, since most templates read only a string. */
static infer__py infer__adapt_content(infer__jinja *j, infer__py content) {
    infer__py joined = infer__py_new(INFER__PY_STR);
    if (content.type != INFER__PY_LIST) return content.type == INFER__PY_NONE ? joined : content;
    for (uint32_t i = 0; i < content.size; i++) {
        const infer__py text = infer__py_member(j, content.as.items[i], "text");
        if (text.type != INFER__PY_STR) return content;
        if (i) infer__py_put(j, &joined, '\n' | INFER__FOREIGN);
        infer__py_append(j, &joined, text);
    }
    return joined;
}

static infer__py infer__adapt_message(infer__prompter *p, const infer_json *json) {
    infer__jinja *j = &p->j;
    infer__py message = infer__py_new(INFER__PY_DICT), calls = infer__py_new(INFER__PY_LIST);
    const infer_json *json_calls = infer_json_get(json, "tool_calls");
    /* Templates ask whether a member is present, so null ones and an empty list of calls are left out. */
    for (size_t i = 0; json->type == INFER_JSON_OBJECT && i < json->count; i++) {
        const infer_json *member = &json->items[i];
        if (member->type == INFER_JSON_NULL || member == json_calls) continue;
        infer__py_store(j, &message, infer__py_input(j, member->key), infer__py_from_json(j, member));
    }
    for (size_t i = 0; json_calls && i < json_calls->count; i++)
        infer__py_push(j, &calls, infer__adapt_call(p, &json_calls->items[i]));

    const infer__py role = infer__py_member(j, message, "role"),
                    reasoning = infer__py_member(j, message, "reasoning_content");
    infer__py content = infer__adapt_content(j, infer__py_member(j, message, "content"));
    if (role.type != INFER__PY_STR && !j->error.code)
        infer__fail(&j->error, INFER_ERROR_ARGUMENT, "a message has no role");
    /* Templates build tokens such as <|user|> from the role. */
    if (infer__py_among(role, "system developer user assistant tool ipython observation") >= 0) infer__trust(role);
    if (infer__py_is(role, "assistant") && content.type == INFER__PY_STR) infer__trust_reasoning_tags(p, content);
    if (infer__py_is(role, "tool")) infer__adapt_id(p, &message, "tool_call_id");
    if (calls.size && p->keeps_null_content && !infer__py_truth(content)) content = infer__py_new(INFER__PY_NONE);
    infer__py_set_member(j, &message, "content", content);
    if (calls.size) infer__py_set_member(j, &message, "tool_calls", calls);
    /* Harmony's template refuses a call that has both. */
    const int has_both = p->format.calls == INFER__CALLS_HARMONY && calls.size && infer__py_truth(content);
    if (infer__py_truth(reasoning) && !p->reads_reasoning_content && !has_both) {
        infer__py_set_member(j, &message, "thinking", reasoning);
        infer__py_set_member(j, &message, "reasoning", reasoning);
    }
    return message;
}

/* ---- Rendering and tokenizing ---- */

static void infer__render_request(infer__prompter *p, const infer__chat_request *request) {
    infer__jinja *j = &p->j;
    infer__detect_format(p);
    p->keeps_null_content = infer__template_mentions(p, "'assistant' and message['content'] is none");
    p->reads_reasoning_content = infer__template_mentions(p, "reasoning_content");

    infer__py variables = infer__py_new(INFER__PY_DICT), messages = infer__py_new(INFER__PY_LIST);
    infer__py_set_member(j, &variables, "documents", infer__py_new(INFER__PY_NONE));
    if (request->variables) infer__py_push_all(j, &variables, infer__py_from_json(j, request->variables));
    for (size_t i = 0; i < request->messages->count; i++)
        infer__py_push(j, &messages, infer__adapt_message(p, &request->messages->items[i]));
    infer__py_set_member(j, &variables, "messages", messages);
    infer__py_set_member(j, &variables, "tools",
                         infer__py_from_json(j, request->tools && request->tools->count ? request->tools : NULL));
    infer__py_set_member(j, &variables, "add_generation_prompt", infer__py_bool(request->add_generation_prompt));
    if (request->thinking) {
        infer__py_set_member(j, &variables, "enable_thinking", infer__py_bool(request->thinking > 0));
        infer__py_set_member(j, &variables, "thinking",
                             infer__py_bool(request->thinking > 0)); /* DeepSeek's name for it */
    }
    const infer_string bos = infer_tokenizer_token(p->tokenizer, p->tokenizer->bos).bytes;
    const infer_string eos = infer_tokenizer_token(p->tokenizer, p->tokenizer->eos).bytes;
    infer__py_set_member(j, &variables, "bos_token", infer__py_decode(j, bos.data, bos.length, 0));
    infer__py_set_member(j, &variables, "eos_token", infer__py_decode(j, eos.data, eos.length, 0));
    j->now = request->now;
    infer__jinja_render(j, p->parsed, variables);
    infer__detect_format(p);
}

/* A template that forgets the BOS gets one, and one that repeats it keeps one. `ids` has room for one more. */
static size_t infer__settle_bos(const infer_tokenizer *tokenizer, int32_t *ids, size_t count) {
    size_t leading = 0;
    while (leading < count && ids[leading] == tokenizer->bos) leading++;
    const int follows_space = count > 1 && ids[1] == tokenizer->bos;
    if (!leading && (!tokenizer->adds_bos || tokenizer->bos == INFER__NO_TOKEN || follows_space)) return count;
    memmove(ids + 1, ids + leading, (count - leading) * sizeof *ids);
    ids[0] = tokenizer->bos;
    return count - leading + 1;
}

static void infer__tokenize_output(infer__prompter *p, infer__chat_prompt *prompt) {
    infer__jinja *j = &p->j;
    infer__text_buffer *text = &prompt->text;
    char bytes[INFER__UTF8_MAX];
    size_t size = 0;
    for (uint32_t i = 0; i < j->output.size; i++) size += infer__utf8_encode(INFER__CODE(j->output.as.chars[i]), bytes);
    char *foreign = (char *)infer__jinja_take(j, size, 1);
    if (!foreign || !INFER__RESERVE(j->heap, text->data, text->capacity, size + 1, "a prompt", &j->error)) return;
    for (uint32_t i = 0; i < j->output.size; i++) {
        const size_t count = infer__utf8_encode(INFER__CODE(j->output.as.chars[i]), text->data + text->length);
        memset(foreign + text->length, (j->output.as.chars[i] & INFER__FOREIGN) != 0, count);
        text->length += count;
    }
    text->data[size] = '\0';
    size_t count = size / 2; /* a guess that is seldom too small */
    do {
        if (!INFER__RESERVE(j->heap, prompt->ids, prompt->capacity, count + 16, "a prompt", &j->error)) return;
        count = infer__tokenize(p->tokenizer, text->data, size, foreign, INFER_TOKENIZE_CONTROL, prompt->ids,
                                prompt->capacity, &j->error);
    } while (count >= prompt->capacity);
    if (!j->error.code) prompt->count = infer__settle_bos(p->tokenizer, prompt->ids, count);
}

static int infer__chat_prompt_build(infer__chat_prompt *prompt, infer__heap *heap,
                                    const infer__chat_template *chat_template, const infer_tokenizer *tokenizer,
                                    const infer__chat_request *request, infer_error *err) {
    const infer_json *tools = request->tools, *variables = request->variables;
    prompt->count = prompt->text.length = 0;
    if (!request->messages || request->messages->type != INFER_JSON_ARRAY ||
        (tools && tools->type != INFER_JSON_ARRAY)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "messages and tools must be JSON arrays");
    }
    if (variables && variables->type != INFER_JSON_OBJECT) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "a template's variables must be a JSON object");
    }
    infer__prompter p;
    INFER__ZERO(p);
    const int uses_tools = tools && tools->count && chat_template->with_tools.source.size;
    p.parsed = uses_tools || !chat_template->plain.source.size ? &chat_template->with_tools : &chat_template->plain;
    p.tokenizer = tokenizer;
    int has_calls = 0;
    for (size_t i = 0; i < request->messages->count; i++)
        has_calls |= infer_json_get(&request->messages->items[i], "tool_calls") != NULL;

    /* Most templates take a call's arguments as an object. Those that add them to a string fail, and get text. */
    infer_error first_error;
    for (; p.wants_arguments_as_text <= has_calls; p.wants_arguments_as_text++) {
        infer__jinja_start(&p.j, heap);
        infer__render_request(&p, request);
        if (!p.j.error.code) infer__tokenize_output(&p, prompt);
        prompt->format = p.format;
        if (infer__jinja_finish(&p.j, NULL)) return 1;
        if (!p.wants_arguments_as_text || p.j.error.code != INFER_ERROR_ARGUMENT) first_error = p.j.error;
        if (p.j.error.code != INFER_ERROR_ARGUMENT) break;
    }
    if (err) *err = first_error;
    return 0;
}

static void infer__chat_prompt_free(infer__chat_prompt *prompt, infer__heap *heap) {
    infer__release(heap, prompt->ids);
    infer__release(heap, prompt->text.data);
    INFER__ZERO(*prompt);
}
