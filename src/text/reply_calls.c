/* Reads the tool calls of each format. Every function returns whether the text had the form that it reads. */

static void infer__reply_drop_calls(infer__reply *reply, size_t kept) {
    while (reply->call_count > kept) {
        infer__reply_call *call = &reply->calls[--reply->call_count];
        infer__release(reply->heap, call->name.data);
        infer__release(reply->heap, call->arguments.data);
        infer__release(reply->heap, call->id.data);
        INFER__ZERO(*call);
    }
}

static infer__reply_call *infer__call_begin(infer__call_reader *r, infer_string name) {
    infer__reply *reply = r->reply;
    if (!INFER__RESERVE(reply->heap, reply->calls, reply->call_capacity, reply->call_count + 1, "a reply", &r->error))
        return NULL;
    infer__reply_call *call = &reply->calls[reply->call_count++];
    return infer__call_write(r, &call->name, name.data, name.length) ? call : NULL;
}

static int infer__call_is_whole(infer__call_reader *r, const infer__reply_call *call) {
    const infer_json *arguments = infer__call_parse(r, &call->arguments, 0);
    const int is_whole = call->name.length && arguments && arguments->type == INFER_JSON_OBJECT;
    infer_json_free(arguments);
    return is_whole;
}

static const infer_json *infer__find_tool(const infer_json *tools, const char *name) {
    for (size_t i = 0; i < tools->count; i++) {
        const infer_json *function = infer_json_get(&tools->items[i], "function");
        if (!function) function = &tools->items[i];
        const infer_json *known = infer_json_get(function, "name");
        if (known && infer__string_is(known->string, name)) return function;
    }
    return NULL;
}

/* A call whose name has been read, and whose arguments follow as an object. */
static int infer__call_with_object(infer__call_reader *r, infer__reply_call *call) {
    return call && infer__call_accept(r, "{") && infer__call_items(r, &call->arguments, ":", "}", 0) &&
           infer__call_is_whole(r, call);
}

/* {"name": ..., "arguments": ...}, from after the brace. Where nothing but its shape marks it as a call, it must name
 * one of the tools. */
static int infer__call_json(infer__call_reader *r) {
    const infer_string no_name = {"", 0};
    infer__reply_call *call = infer__call_begin(r, no_name);
    const int must_be_known = r->reply->format.calls == INFER__CALLS_LLAMA;
    do {
        if (!call || (!infer__call_accept(r, "\"") && !infer__call_accept(r, "'"))) return 0;
        const infer_string key = infer__call_word(r);
        if ((!infer__call_accept(r, "\"") && !infer__call_accept(r, "'")) || !infer__call_accept(r, ":")) return 0;
        if (infer__string_is(key, "type") && infer__call_accept(r, "\"function\"")) continue;
        infer__text_buffer *field = infer__string_is(key, "name") ? &call->name
                                    : infer__string_is(key, "id") ? &call->id
                                                                  : NULL;
        if (infer__string_is(key, "arguments") || infer__string_is(key, "parameters")) field = &call->arguments;
        if (!field || field->length || !infer__call_value(r, field, 0)) return 0;
        const int was_string = *field->data == '"' && infer__call_unquote(r, field);
        if (field == &call->name && (!was_string || (must_be_known && !infer__find_tool(r->reply->tools, field->data))))
            return 0;
    } while (infer__call_accept(r, ","));
    if (!call->arguments.length) infer__call_put(r, &call->arguments, "{}");
    return infer__call_accept(r, "}") && infer__call_is_whole(r, call);
}

/* ---- Qwen's XML, whose values are bare text that only the schema gives a type ---- */

static const char *const infer__json_type_names[] = {"null",   "boolean", "integer", "number",
                                                     "string", "array",   "object"};

static int infer__is_of_type(const infer_json *value, infer_json_type type) {
    return value && (value->type == type || (type == INFER_JSON_NUMBER && value->type == INFER_JSON_INTEGER));
}

/* `root` is the tool's whole schema. A reference is followed only while there is one. */
static int infer__schema_allows(const infer_json *schema, const infer_json *root, infer_json_type type) {
    static const char *const lists[] = {"type", "anyOf", "oneOf", "allOf"};
    if (!schema) return 0;
    if (schema->type == INFER_JSON_STRING) return infer__string_is(schema->string, infer__json_type_names[type]);
    for (size_t i = 0; schema->type == INFER_JSON_ARRAY && i < schema->count; i++) {
        if (infer__schema_allows(&schema->items[i], root, type)) return 1;
    }
    for (size_t i = 0; i < INFER__COUNT(lists); i++) {
        if (infer__schema_allows(infer_json_get(schema, lists[i]), root, type)) return 1;
    }
    const infer_json *choices = infer_json_get(schema, "enum"), *constant = infer_json_get(schema, "const");
    for (size_t i = 0; choices && i < choices->count; i++) {
        if (infer__is_of_type(&choices->items[i], type)) return 1;
    }
    const infer_json *reference = infer_json_get(schema, "$ref");
    if (root && reference && reference->type == INFER_JSON_STRING)
        return infer__schema_allows(infer__resolve_reference(NULL, root, reference->string), NULL, type);
    return infer__is_of_type(constant, type);
}

/* Writes the text as the value that it spells, unless the schema would rather have a string. */
static int infer__call_typed_value(infer__call_reader *r, infer__text_buffer *out, infer_string text,
                                   const infer_json *schema, const infer_json *root) {
    infer__call_reader inner = *r;
    inner.at = text.data;
    inner.end = text.data + text.length;
    const size_t start = out->length;
    const int is_value = infer__call_value(&inner, out, 0);
    infer__call_skip_blanks(&inner);
    r->error = inner.error;
    const infer_json *value = is_value && inner.at == inner.end ? infer__call_parse(r, out, start) : NULL;
    const infer_json_type type = value ? value->type : INFER_JSON_STRING;
    infer_json_free(value);
    if (type != INFER_JSON_STRING &&
        (!infer__schema_allows(schema, root, INFER_JSON_STRING) || infer__schema_allows(schema, root, type) ||
         (type == INFER_JSON_INTEGER && infer__schema_allows(schema, root, INFER_JSON_NUMBER)))) {
        return 1;
    }
    out->length = start;
    return 0;
}

/* Writes a string without the line breaks that set it off from its tags, and without the tags' own indent. */
static void infer__call_put_block(infer__call_reader *r, infer__text_buffer *out, infer_string text, size_t indent) {
    const char *at = text.data, *end = at + text.length, *last_line = end;
    while (last_line > at && (size_t)(end - last_line) < indent && (last_line[-1] == ' ' || last_line[-1] == '\t'))
        last_line--;
    if (last_line > at && last_line[-1] == '\n') end = last_line - 1;
    size_t droppable = 0;
    infer__call_put(r, out, "\"");
    for (; at < end; at++) {
        const int is_indent = droppable && (*at == ' ' || *at == '\t');
        droppable = *at == '\n' ? indent : is_indent ? droppable - 1 : 0;
        if (!is_indent && (at > text.data || *at != '\n')) infer__call_put_escaped(r, out, at, at + 1);
    }
    infer__call_put(r, out, "\"");
}

/* From after "<function=". A value ends only at a closing tag that another tag follows, so it may quote one. */
static int infer__call_xml(infer__call_reader *r) {
    infer__reply_call *call = infer__call_begin(r, infer__call_word(r));
    if (!call || !infer__call_accept(r, ">") || !infer__call_put(r, &call->arguments, "{")) return 0;
    const infer_json *tool = infer__find_tool(r->reply->tools, call->name.data);
    const infer_json *root = infer_json_get(tool, "parameters"), *properties = infer_json_get(root, "properties");
    for (int count = 0; !infer__call_accept(r, "</function>"); count++) {
        infer_string key, text, piece;
        size_t indent = 0;
        for (; infer__call_has_more(r) && infer__is_blank(*r->at); r->at++) indent = *r->at == '\n' ? 0 : indent + 1;
        if (!infer__call_accept(r, "<parameter=") || !infer__call_until(r, ">", &key)) return 0;
        text.data = r->at;
        for (const char *after = NULL; !after;) {
            if (!infer__call_until(r, "</parameter>", &piece)) return 0;
            text.length = (size_t)(piece.data + piece.length - text.data);
            const char *tag_end = r->at;
            if (infer__call_accept(r, "<parameter=") || infer__call_accept(r, "</function>")) r->at = after = tag_end;
        }
        const infer_json *schema = NULL;
        for (size_t i = 0; properties && i < properties->count; i++) {
            const infer_string known = properties->items[i].key;
            if (known.data && known.length == key.length && !memcmp(known.data, key.data, key.length))
                schema = &properties->items[i];
        }
        infer__call_put(r, &call->arguments, count ? ", " : "");
        infer__call_put_string(r, &call->arguments, key);
        infer__call_put(r, &call->arguments, ": ");
        if (!infer__call_typed_value(r, &call->arguments, text, schema, root))
            infer__call_put_block(r, &call->arguments, text, indent);
    }
    return infer__call_put(r, &call->arguments, "}") && infer__call_is_whole(r, call);
}

/* ---- The other formats ---- */

/* name(key=value, ...) */
static int infer__call_python(infer__call_reader *r) {
    infer__reply_call *call = infer__call_begin(r, infer__call_word(r));
    return call && infer__call_accept(r, "(") && infer__call_items(r, &call->arguments, "=", ")", 0) &&
           infer__call_is_whole(r, call);
}

/* From after the bracket: calls in JSON or Python. */
static int infer__call_list(infer__call_reader *r) {
    do {
        if (!(infer__call_accept(r, "{") ? infer__call_json(r) : infer__call_python(r))) return 0;
    } while (infer__call_accept(r, ","));
    return infer__call_accept(r, "]");
}

/* name[CALL_ID]id[ARGS]{...}, where newer models leave the id out. */
static int infer__call_mistral(infer__call_reader *r) {
    infer__reply_call *call = infer__call_begin(r, infer__call_word(r));
    if (call && infer__call_accept(r, "[CALL_ID]")) {
        const infer_string id = infer__call_word(r);
        infer__call_write(r, &call->id, id.data, id.length);
    }
    infer__call_accept(r, "[ARGS]");
    return infer__call_with_object(r, call);
}

/* A Harmony message's header: words and tags up to <|message|>. Gives the recipient, or an empty string. */
static int infer__harmony_header(infer__call_reader *r, infer_string *recipient, int *is_analysis) {
    static const char prefix[] = "functions.";
    while (!infer__call_accept(r, "<|message|>")) {
        if (infer__call_accept(r, "<|start|>") || infer__call_accept(r, "<|channel|>") ||
            infer__call_accept(r, "<|constrain|>"))
            continue;
        const int is_recipient = infer__call_accept(r, "to=");
        if (is_recipient) infer__call_accept(r, prefix);
        const infer_string word = infer__call_word(r);
        if (!word.length) return 0;
        if (is_recipient && !infer__string_is(word, "assistant")) *recipient = word;
        *is_analysis |= infer__string_is(word, "analysis");
    }
    return 1;
}

/* From the opening marker to just before the closing one. */
static int infer__call_body(infer__call_reader *r) {
    const infer__reply_format *format = &r->reply->format;
    infer__call_accept(r, format->call_open);
    if (format->calls == INFER__CALLS_LLAMA) return infer__call_json(r);
    if (format->calls == INFER__CALLS_GEMMA) {
        return infer__call_accept(r, "call:") && infer__call_with_object(r, infer__call_begin(r, infer__call_word(r)));
    }
    if (infer__call_accept(r, "[")) return infer__call_list(r);
    if (infer__call_accept(r, "{")) return infer__call_json(r);
    if (format->calls == INFER__CALLS_MISTRAL) return infer__call_mistral(r);
    if (format->calls == INFER__CALLS_LFM) return infer__call_python(r);
    return infer__call_accept(r, "<function=") && infer__call_xml(r);
}
