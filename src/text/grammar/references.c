/* Finds what a "$ref" names within its own schema. */

/* The first object under `value`, itself included, whose member `key` is a string: `text`, unless that is NULL. */
static const infer_json *infer__find_labelled(const infer_json *value, const char *key, const char *text) {
    if (!value->count) return NULL;
    const infer_json *label = infer_json_get(value, key);
    if (label && label->type == INFER_JSON_STRING && (!text || !strcmp(label->string.data, text))) return value;
    for (size_t i = 0; i < value->count; i++) {
        const infer_json *found = infer__find_labelled(&value->items[i], key, text);
        if (found) return found;
    }
    return NULL;
}

/* An inner "$id" changes what the references under it mean. */
static int infer__has_inner_id(const infer_json *root) {
    for (size_t i = 0; i < root->count; i++) {
        if (infer__find_labelled(&root->items[i], "$id", NULL)) return 1;
    }
    return 0;
}

/* Follows one step of a JSON pointer in a URI, which ends at a '/'. */
static const infer_json *infer__follow_pointer(const infer_json *value, infer__scanner *scanner) {
    if (value->type == INFER_JSON_ARRAY) {
        uint32_t index;
        return infer__scan_count(scanner, &index) && index < value->count ? &value->items[index] : NULL;
    }
    char key[512];
    size_t size = 0;
    while (scanner->at < scanner->end && *scanner->at != '/' && size + 1 < sizeof key) {
        if (infer__scan_word(scanner, "%")) {
            key[size++] = (char)infer__scan_hex(scanner, 2, 2);
        } else if (infer__scan_word(scanner, "~1")) {
            key[size++] = '/';
        } else if (infer__scan_word(scanner, "~0")) {
            key[size++] = '~';
        } else {
            key[size++] = *scanner->at++;
        }
    }
    key[size] = '\0';
    return infer_json_get(value, key);
}

/* NULL if it names nothing, or something elsewhere. */
static const infer_json *infer__resolve_reference(const infer_json *root, infer_string reference) {
    infer__scanner scanner = {NULL, reference.data, reference.data + reference.length, NULL, NULL, 0};
    const infer_json *id = infer_json_get(root, "$id"), *target = root;
    if (id && id->type == INFER_JSON_STRING) infer__scan_word(&scanner, id->string.data);
    if (!infer__scan_word(&scanner, "#") && scanner.at < scanner.end) return NULL;
    if (scanner.at < scanner.end && *scanner.at != '/') return infer__find_labelled(root, "$anchor", scanner.at);
    while (target && infer__scan_word(&scanner, "/")) target = infer__follow_pointer(target, &scanner);
    return scanner.at == scanner.end && !scanner.problem ? target : NULL;
}
