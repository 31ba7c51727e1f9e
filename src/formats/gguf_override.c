/* Changes the metadata of a file that has just been opened, before anything reads it. */

/* Makes a new index of the keys, with room for `capacity` of them. */
static int infer__gguf_index_values(infer_gguf *gguf, size_t capacity, infer_error *err) {
    infer__names_free(&gguf->value_names, &gguf->heap);
    if (!infer__names_init(&gguf->value_names, &gguf->heap, capacity, err)) return 0;
    for (size_t i = 0; i < gguf->value_count; i++) infer__names_add(&gguf->value_names, &gguf->values[i]);
    return 1;
}

static const char *infer__value_kind(infer_value_type type) {
    if (type == INFER_VALUE_BOOL) return "a boolean";
    return type == INFER_VALUE_STRING ? "a string" : "a number";
}

/* A copy of `given` as the reader would have made it. */
static int infer__gguf_copy_value(infer_gguf *gguf, const infer_value *given, infer_value *copy, infer_error *err) {
    const int is_string = given->type == INFER_VALUE_STRING && (given->string.data || !given->string.length);
    if (!given->key || !given->key[0] || (!is_string && !infer__value_size(given->type))) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "an override needs a key, and a number, boolean or string");
    }
    infer_string key = {given->key, strlen(given->key)};
    if (!infer__gguf_keep_text(gguf, &key, err)) return 0;
    INFER__ZERO(*copy);
    copy->key = key.data;
    copy->type = given->type;
    if (is_string) {
        copy->string = given->string;
        return infer__gguf_keep_text(gguf, &copy->string, err);
    }
    copy->integer = infer__value_is_float(given->type) ? 0 : given->integer;
    copy->number = infer__value_is_float(given->type) ? given->number : (double)given->integer;
    return 1;
}

static int infer__gguf_override(infer_gguf *gguf, const infer_value *overrides, size_t count, infer_error *err) {
    if (!count) return 1;
    if (!overrides) return infer__fail(err, INFER_ERROR_ARGUMENT, "the list of overrides is NULL");
    size_t capacity = gguf->value_count;
    if (!INFER__RESERVE(&gguf->heap, gguf->values, capacity, gguf->value_count + count, "metadata", err) ||
        !infer__gguf_index_values(gguf, capacity, err)) {
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        infer_value value;
        if (!infer__gguf_copy_value(gguf, &overrides[i], &value, err)) return 0;
        const infer_value *old = infer_gguf_value(gguf, value.key);
        if (!old) {
            infer__log(&gguf->heap.host, INFER_LOG_WARNING, "the file has no key '%s', so it is added", value.key);
        } else if (old->type != INFER_VALUE_ARRAY &&
                   strcmp(infer__value_kind(old->type), infer__value_kind(value.type)) != 0) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "the override of '%.120s' must be %s", value.key,
                               infer__value_kind(old->type));
        }
        infer_value *place = &gguf->values[old ? (size_t)(old - gguf->values) : gguf->value_count++];
        *place = value;
        infer__names_add(&gguf->value_names, place);
    }
    return 1;
}
