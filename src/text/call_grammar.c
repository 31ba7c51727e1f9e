/* The grammar of a reply whose calls keep to their tools' schemas, in the form that the model was trained to write. The
 * reply parser reads every text of it as those calls. */

typedef struct infer__call_rules {
    infer__reply_format format;
    const infer_tokenizer *tokenizer;
    const char *only_tool; /* or NULL */
    int allows_content;    /* before calls, or in their place */
    int single_call;
} infer__call_rules;

/* The text, with the control tokens that it names as those tokens. */
static infer__term infer__marked(infer__compiler *compiler, const char *text) {
    const infer_tokenizer *tokenizer = ((const infer__call_rules *)compiler->settings)->tokenizer;
    infer__terms *grammar = compiler->grammar;
    const size_t first = grammar->operand_count;
    for (const char *end = text + strlen(text); text < end;) {
        infer__token_element element = {NULL, INFER__NO_TOKEN, 0};
        const char *special =
            infer__find_special(tokenizer->specials, &tokenizer->vocabulary, text, end, 1, NULL, &element.id);
        const infer_token_info token = infer_tokenizer_token(tokenizer, element.id);
        const int is_control = token.kind == INFER_TOKEN_CONTROL;
        const char *after = special + token.bytes.length;
        for (; text < (is_control ? special : after); text++)
            infer__gather(grammar, infer__single(grammar, (uint8_t)*text));
        text = after;
        if (is_control && INFER__LIST_ADD(grammar, compiler->constraint->tokens, element))
            infer__gather(grammar,
                          infer__make(grammar, INFER__TOKEN, (uint32_t)compiler->constraint->tokens.count - 1, 0, 0));
    }
    return infer__join_sequence(grammar, first);
}

/* Reads `form` as marked text in which '~' is white space as JSON has it, and each '%' the next of the terms. */
static infer__term infer__spell_form(infer__schema *schema, const char *form, infer__term a, infer__term b) {
    infer__terms *grammar = schema->compiler->grammar;
    const size_t first = grammar->operand_count;
    while (*form) {
        char piece[48];
        const size_t length = strcspn(form, "~%");
        snprintf(piece, sizeof piece, "%.*s", (int)length, form);
        infer__gather(grammar, infer__marked(schema->compiler, piece));
        form += length;
        if (*form) infer__gather(grammar, *form == '%' ? a : schema->space);
        if (*form == '%') a = b;
        if (*form) form++;
    }
    return infer__join_sequence(grammar, first);
}

static infer__term infer__optional(infer__terms *terms, infer__term term) {
    return infer__repeat(terms, term, 0, 1);
}

/* One call, without the markers that are around any. */
static infer__term infer__write_call(infer__schema *schema, const infer__reply_format *format,
                                     const infer_json *function) {
    infer__compiler *compiler = schema->compiler;
    infer__terms *grammar = compiler->grammar;
    const infer_json *given_name = infer_json_get(function, "name"),
                     *parameters = infer_json_get(function, "parameters");
    if (!infer__pattern_matches(compiler, infer__own_pattern(compiler, INFER__BARE_NAME_PATTERN),
                                infer__name_of(schema, given_name->string)))
        return infer__malformed(schema, given_name, "letters, digits, '_', '-' and '.'");
    const infer__dialect dialect = format->calls == INFER__CALLS_GEMMA ? INFER__DIALECT_GEMMA
                                   : format->calls == INFER__CALLS_LFM ? INFER__DIALECT_PYTHON
                                   : format->has_xml_calls             ? INFER__DIALECT_XML
                                                                       : INFER__DIALECT_JSON;
    if (parameters && parameters->type == INFER_JSON_NULL) parameters = NULL;
    const infer__term name = infer__word(grammar, given_name->string.data);
    const infer__term arguments = infer__write_schema(schema, parameters, dialect, INFER__ROLE_ARGUMENTS);
    const infer__term id = infer__automaton_of(compiler, infer__own_pattern(compiler, "[A-Za-z0-9]{9}"), 0, 9);
    switch (format->calls) {
    case INFER__CALLS_GEMMA:
        return infer__spell_form(schema, "call:%%", name, arguments);
    case INFER__CALLS_LFM:
        return infer__then(grammar, name, arguments);
    case INFER__CALLS_LLAMA: {
        const infer__term type = infer__optional(grammar, infer__spell_form(schema, "\"type\":~\"function\",~", 0, 0));
        const infer__term members = infer__spell_form(schema, "\"name\":~\"%\",~\"parameters\":~%", name, arguments);
        return infer__spell_form(schema, "{~%%~}", type, members);
    }
    case INFER__CALLS_HARMONY: {
        const infer__term header =
            infer__choice(grammar, infer__spell_form(schema, "<|channel|>commentary to=functions.%", name, 0),
                          infer__spell_form(schema, " to=functions.%<|channel|>commentary", name, 0));
        const infer__term type =
            infer__spell_form(schema, " %json", infer__optional(grammar, infer__marked(compiler, "<|constrain|>")), 0);
        return infer__then(grammar, header,
                           infer__spell_form(schema, "%<|message|>%", infer__optional(grammar, type), arguments));
    }
    default:
        break;
    }
    if (format->has_xml_calls) return infer__spell_form(schema, "<function=%>\n%~</function>", name, arguments);
    if (format->has_args_marker) {
        const infer__term numbered = format->has_id_marker ? infer__spell_form(schema, "%[CALL_ID]%", name, id) : name;
        return infer__spell_form(schema, "%[ARGS]%", infer__choice(grammar, name, numbered), arguments);
    }
    const infer__term members = infer__spell_form(schema, "\"name\":~\"%\",~\"arguments\":~%", name, arguments);
    const infer__term own_id =
        format->calls == INFER__CALLS_MISTRAL ? infer__spell_form(schema, ",~\"id\":~\"%\"", id, 0) : 0;
    return infer__spell_form(schema, "{~%%~}", members, infer__optional(grammar, own_id));
}

static infer__term infer__several(infer__terms *terms, infer__term item, infer__term between) {
    return infer__then(terms, item, infer__repeat(terms, infer__then(terms, between, item), 0, INFER__UNBOUNDED));
}

static infer__term infer__text_without(infer__compiler *compiler, infer__term excluded) {
    return infer__bare_text(compiler, INFER__ANYTHING, excluded, 0, INFER__UNBOUNDED);
}

/* Analysis, and then a call or a final message. */
static infer__term infer__write_harmony_reply(infer__schema *schema, const infer__call_rules *rules, infer__term call) {
    infer__terms *grammar = schema->compiler->grammar;
    const infer__term text = infer__text_without(schema->compiler, infer__holding(schema->logic, "<|"));
    infer__term channel = infer__word(grammar, "analysis");
    if (rules->allows_content) {
        channel = infer__choice(grammar, channel, infer__word(grammar, "commentary"));
        call = infer__choice(grammar, call, infer__spell_form(schema, "<|channel|>final<|message|>%", text, 0));
    }
    const infer__term thought =
        infer__spell_form(schema, "<|channel|>%<|message|>%<|end|><|start|>assistant", channel, text);
    return infer__then(grammar, infer__repeat(grammar, thought, 0, rules->allows_content ? INFER__UNBOUNDED : 1), call);
}

/* A call has no marker of its own, so it is the whole reply, and no content begins as it does. */
static infer__term infer__write_llama_reply(infer__schema *schema, const infer__call_rules *rules, infer__term call) {
    infer__compiler *compiler = schema->compiler;
    infer__term opening = schema->space;
    if (infer__leading_kind(rules->tokenizer, "<|python_tag|>") == INFER_TOKEN_CONTROL)
        opening = infer__choice(compiler->grammar, opening, infer__marked(compiler, "<|python_tag|>"));
    call = infer__spell_form(schema, "%%~", opening, call);
    if (!rules->allows_content) return call;
    return infer__choice(compiler->grammar, call,
                         infer__text_without(compiler, infer__own_pattern(compiler, "\\s*\\{[^]*")));
}

static infer__term infer__write_reply(infer__schema *schema, const infer__call_rules *rules, infer__term call) {
    infer__compiler *compiler = schema->compiler;
    infer__terms *grammar = compiler->grammar;
    const infer__reply_format *format = &rules->format;
    if (format->calls == INFER__CALLS_HARMONY) return infer__write_harmony_reply(schema, rules, call);
    if (format->calls == INFER__CALLS_LLAMA) return infer__write_llama_reply(schema, rules, call);
    const int is_list =
        format->calls == INFER__CALLS_LFM || (format->calls == INFER__CALLS_MISTRAL && !format->has_args_marker);
    if (is_list && !rules->single_call) call = infer__several(grammar, call, schema->comma);
    if (is_list) call = infer__between(grammar, "[", call, "]");
    call = infer__spell_form(schema, "%~%~", infer__marked(compiler, format->call_open), call);
    if (format->call_close) call = infer__spell_form(schema, "%%~", call, infer__marked(compiler, format->call_close));
    const infer__term calls = infer__repeat(grammar, call, !rules->allows_content, is_list ? 1 : INFER__UNBOUNDED);
    if (!rules->allows_content) return infer__then(grammar, schema->space, calls);
    return infer__then(grammar, infer__text_without(compiler, infer__holding(schema->logic, format->call_open)), calls);
}

/* The source is an array of tools, each with a function that has a name. */
static void infer__compile_calls(infer__compiler *compiler, size_t size) {
    const infer__call_rules *rules = (const infer__call_rules *)compiler->settings;
    infer__schema schema;
    const infer_json *tools = infer__schema_start(&schema, compiler, size);
    if (!tools) return;
    schema.is_for_tools = 1;
    if (rules->format.calls == INFER__CALLS_GEMMA) schema.gemma_quote = infer__marked(compiler, INFER__GEMMA_QUOTE);
    infer__term call = INFER__NOTHING;
    for (size_t i = 0; i < tools->count; i++) {
        const infer_json *function = infer_json_get(&tools->items[i], "function");
        if (rules->only_tool && !infer__string_is(infer_json_get(function, "name")->string, rules->only_tool)) continue;
        call = infer__choice(compiler->grammar, infer__write_call(&schema, &rules->format, function), call);
    }
    infer_json_free(tools);
    infer__finish_schema(compiler, infer__write_reply(&schema, rules, call));
}
