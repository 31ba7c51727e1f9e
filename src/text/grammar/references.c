/* Finds what a "$ref" names within its own schema. `notes` is a pool in which to index what is searched, or NULL. */

/* A term whose a and b are an address. */
static infer__term infer__address_term(infer__terms *terms, infer__term_kind kind, const infer_json *value,
                                       uint32_t c) {
    uint32_t address[2] = {0, 0};
    memcpy(address, (const void *)&value, sizeof(void *));
    return infer__make(terms, kind, address[0], address[1], c);
}

static const infer_json *infer__address_in(infer__node node) {
    const uint32_t address[2] = {node.a, node.b};
    const infer_json *value;
    memcpy((void *)&value, address, sizeof(void *));
    return value;
}

/* Whether the note is new. */
static int infer__note_once(infer__terms *notes, infer__term note) {
    return !infer__node_of(notes, note).link && infer__link(notes, note, 1);
}

static const infer_json *infer__find_member(infer__terms *notes, const infer_json *object, const char *key) {
    if (!notes || object->count < 32) return infer_json_get(object, key);
    if (infer__note_once(notes, infer__address_term(notes, INFER__NOTE_KEY, object, INFER__NOTHING))) {
        for (uint32_t i = 0; i < object->count; i++) {
            const infer__term name = infer__literal(notes, object->items[i].key.data, object->items[i].key.length);
            infer__link(notes, infer__address_term(notes, INFER__NOTE_KEY, object, name), i + 1);
        }
    }
    const uint32_t place =
        infer__node_of(notes, infer__address_term(notes, INFER__NOTE_KEY, object, infer__word(notes, key))).link;
    return place ? &object->items[place - 1] : NULL;
}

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

/* Backwards, so that the first of two with one name is kept. */
static void infer__note_anchors(infer__terms *notes, const infer_json *root, const infer_json *value) {
    for (size_t i = value->count; i-- > 0;) infer__note_anchors(notes, root, &value->items[i]);
    const infer_json *anchor = infer_json_get(value, "$anchor");
    if (!anchor || anchor->type != INFER_JSON_STRING) return;
    const infer__term note =
        infer__address_term(notes, INFER__NOTE_ANCHOR, root, infer__word(notes, anchor->string.data));
    infer__link(notes, note, infer__address_term(notes, INFER__REFERENCE, value, 0));
}

static const infer_json *infer__find_anchor(infer__terms *notes, const infer_json *root, const char *name) {
    if (!notes) return infer__find_labelled(root, "$anchor", name);
    if (infer__note_once(notes, infer__address_term(notes, INFER__NOTE_ANCHOR, root, INFER__NOTHING)))
        infer__note_anchors(notes, root, root);
    const infer__term note = infer__address_term(notes, INFER__NOTE_ANCHOR, root, infer__word(notes, name));
    return infer__address_in(infer__node_of(notes, infer__node_of(notes, note).link));
}

/* An inner "$id" changes what the references under it mean. */
static int infer__has_inner_id(const infer_json *root) {
    for (size_t i = 0; i < root->count; i++) {
        if (infer__find_labelled(&root->items[i], "$id", NULL)) return 1;
    }
    return 0;
}

/* Follows one step of a JSON pointer in a URI, which ends at a '/'. */
static const infer_json *infer__follow_pointer(infer__terms *notes, const infer_json *value, infer__scanner *scanner) {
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
    return infer__find_member(notes, value, key);
}

/* NULL if it names nothing, or something elsewhere. */
static const infer_json *infer__resolve_reference(infer__terms *notes, const infer_json *root, infer_string reference) {
    infer__scanner scanner = {NULL, reference.data, reference.data + reference.length, NULL, NULL, 0};
    const infer_json *id = infer__find_member(notes, root, "$id"), *target = root;
    if (id && id->type == INFER_JSON_STRING) infer__scan_word(&scanner, id->string.data);
    if (!infer__scan_word(&scanner, "#") && scanner.at < scanner.end) return NULL;
    if (scanner.at < scanner.end && *scanner.at != '/') return infer__find_anchor(notes, root, scanner.at);
    while (target && infer__scan_word(&scanner, "/")) target = infer__follow_pointer(notes, target, &scanner);
    return scanner.at == scanner.end && !scanner.problem ? target : NULL;
}
