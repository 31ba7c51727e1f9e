/* A caller's infer_chat_options, checked, copied and compiled. A context has one, and so has each request. */
#ifndef INFER_NO_CHAT

typedef struct infer__chat_settings {
    infer__chat_template *chat_template; /* the model's own is compiled when it is first needed */
    const infer_json *tools, *variables; /* `tools` is NULL if there are none */
    int thinking, single_call;
    /* For checked calls. Their grammar waits for a prompt, which shows how the template writes them. */
    infer_tool_use tool_use;
    const char *only_tool; /* lies in `tools` */
    infer__text_buffer tools_text;
    infer_constraint *calls;
    infer__matcher *call_matcher;
    int allows_content;
} infer__chat_settings;

static void infer__chat_settings_free(infer__chat_settings *settings, infer__heap *heap) {
    infer__matcher_free(settings->call_matcher);
    infer_constraint_free(settings->calls);
    infer__release(heap, settings->tools_text.data);
    infer__chat_template_free(settings->chat_template);
    infer_json_free(settings->tools);
    infer_json_free(settings->variables);
}

/* Leaves NULL in `*value` if there is no text. */
static int infer__parse_chat_option(const infer_host *host, const char *text, const char *name, infer_json_type type,
                                    const infer_json **value, infer_error *err) {
    infer_error failure;
    if (!text) return 1;
    *value = infer_json_parse(text, strlen(text), host, &failure);
    if (!*value) return infer__fail(err, failure.code, "in the %s: %s", name, failure.message);
    return (*value)->type == type || infer__fail(err, INFER_ERROR_ARGUMENT, "the %s must be a JSON %s", name,
                                                 type == INFER_JSON_ARRAY ? "array" : "object");
}

static int infer__check_tools(infer__chat_settings *settings, const char *only_tool, infer_error *err) {
    const infer_json *tools = settings->tools;
    for (size_t i = 0; tools && i < tools->count; i++) {
        const infer_json *name = infer_json_get(infer_json_get(&tools->items[i], "function"), "name");
        if (!name || name->type != INFER_JSON_STRING) {
            return infer__fail(err, INFER_ERROR_ARGUMENT,
                               "tool %llu must be like {\"type\": \"function\", \"function\": {\"name\": ...}}",
                               (unsigned long long)i + 1);
        }
        if (only_tool && infer__string_is(name->string, only_tool)) settings->only_tool = name->string.data;
    }
    if (only_tool && !settings->only_tool)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "there is no tool named '%.64s'", only_tool);
    if ((unsigned)settings->tool_use > INFER_TOOLS_REQUIRED)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "tool_use is no infer_tool_use");
    if (only_tool && !settings->tool_use)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "only_tool needs calls to be checked or required");
    if (tools && tools->count) return 1;
    infer_json_free(tools);
    settings->tools = NULL;
    return settings->tool_use != INFER_TOOLS_REQUIRED ||
           infer__fail(err, INFER_ERROR_ARGUMENT, "a call is required, and there are no tools");
}

/* `given` may be NULL. The settings need freeing whatever happens. */
static int infer__chat_settings_init(infer__chat_settings *settings, const infer_chat_options *given,
                                     const infer_model *model, infer__heap *heap, infer_error *err) {
    const infer_host *host = &heap->host;
    INFER__ZERO(*settings);
    if (!given) return 1;
    settings->thinking = given->thinking;
    settings->single_call = given->single_call;
    settings->tool_use = given->tool_use;
    if (!infer__parse_chat_option(host, given->tools, "tools", INFER_JSON_ARRAY, &settings->tools, err) ||
        !infer__check_tools(settings, given->only_tool, err) ||
        !infer__parse_chat_option(host, given->variables, "variables", INFER_JSON_OBJECT, &settings->variables, err))
        return 0;
    if (given->tools && settings->tool_use &&
        !infer__text_append(&settings->tools_text, heap, given->tools, strlen(given->tools), err))
        return 0;
    if (!given->chat_template) return 1;
    settings->chat_template =
        infer__chat_template_new(model->gguf, given->chat_template, strlen(given->chat_template), host, err);
    return settings->chat_template != NULL;
}

/* Sees that a reply in this format can call the tools, and makes the matcher of checked calls, with no trie yet. */
static int infer__prepare_calls(infer__chat_settings *settings, const infer__reply_format *format, int has_constraint,
                                const infer_model *model, infer_error *err) {
    if (settings->tools && format->calls == INFER__CALLS_NONE) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED,
                           "tools are set, and the chat template has no known way to call them");
    }
    if (!settings->tools || !settings->tool_use) return 1;
    const int begin_alike = format->calls == INFER__CALLS_LLAMA || format->calls == INFER__CALLS_HARMONY;
    if (has_constraint && settings->tool_use == INFER_TOOLS_CHECKED && begin_alike) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED,
                           "this model begins calls as it begins content, so a reply cannot have both a constraint "
                           "and the choice to call a tool");
    }
    /* Beside a constraint, the grammar of calls must match nothing else. */
    const infer__call_rules rules = {*format, model->tokenizer, settings->only_tool,
                                     settings->tool_use == INFER_TOOLS_CHECKED && !has_constraint,
                                     settings->single_call};
    if (settings->call_matcher && settings->allows_content == rules.allows_content) return 1;
    const infer__language calls = {"tools", infer__compile_calls, &rules};
    const infer_host *host = &model->heap.host;
    infer_constraint *constraint =
        infer__constraint_new(settings->tools_text.data, settings->tools_text.length, calls, host, err);
    infer__matcher *matcher = constraint ? infer__matcher_open(constraint, model->tokenizer, host, err) : NULL;
    if (matcher) infer__matcher_free(settings->call_matcher);
    infer_constraint_free(matcher ? settings->calls : constraint);
    if (!matcher) return 0;
    settings->calls = constraint;
    settings->call_matcher = matcher;
    settings->allows_content = rules.allows_content;
    return 1;
}

#endif
