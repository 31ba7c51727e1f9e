/* Typed metadata for the layers above. Each getter returns 0 with an error that names the key. An optional key that is
 * absent leaves `*out` alone, so put the default there first. */

typedef enum infer__need { INFER__OPTIONAL, INFER__REQUIRED } infer__need;

static int infer__gguf_absent(const char *key, infer__need need, infer_error *err) {
    return need == INFER__OPTIONAL || infer__fail(err, INFER_ERROR_CORRUPT, "the file lacks the key '%s'", key);
}

static int infer__gguf_mistyped(const char *key, const char *wanted, infer_error *err) {
    return infer__fail(err, INFER_ERROR_CORRUPT, "key '%s' must be %s", key, wanted);
}

/* Takes an integer of any type that fits. */
INFER__MAYBE_UNUSED static int infer__gguf_u32(const infer_gguf *gguf, const char *key, infer__need need, uint32_t *out,
                                               infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return infer__gguf_absent(key, need, err);
    if (!infer__value_is_integer(value->type) || (uint64_t)value->integer > UINT32_MAX) {
        return infer__gguf_mistyped(key, "an integer from 0 to 4294967295", err);
    }
    *out = (uint32_t)value->integer;
    return 1;
}

/* Takes a finite float or an integer. */
static int infer__gguf_float(const infer_gguf *gguf, const char *key, infer__need need, float *out, infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return infer__gguf_absent(key, need, err);
    const int is_number = infer__value_is_float(value->type) || infer__value_is_integer(value->type);
    if (!is_number || !(fabs(value->number) <= FLT_MAX)) return infer__gguf_mistyped(key, "a finite number", err);
    *out = (float)value->number;
    return 1;
}

static int infer__gguf_bool(const infer_gguf *gguf, const char *key, infer__need need, int *out, infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return infer__gguf_absent(key, need, err);
    if (value->type != INFER_VALUE_BOOL) return infer__gguf_mistyped(key, "a boolean", err);
    *out = (int)value->integer;
    return 1;
}

/* The string ends in a NUL, and lasts as long as the file. */
static int infer__gguf_string(const infer_gguf *gguf, const char *key, infer__need need, const char **out,
                              infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return infer__gguf_absent(key, need, err);
    if (value->type != INFER_VALUE_STRING) return infer__gguf_mistyped(key, "a string", err);
    *out = value->string.data;
    return 1;
}

/* Any integer type stands for every other, and F32 for F64. Read the elements with infer_value_element. */
static int infer__gguf_array(const infer_gguf *gguf, const char *key, infer__need need, infer_value_type element_type,
                             const infer_value **out, infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (!value) return infer__gguf_absent(key, need, err);
    int fits = value->element_type == element_type;
    const char *wanted = element_type == INFER_VALUE_STRING ? "an array of strings" : "an array of booleans";
    if (infer__value_is_integer(element_type)) {
        fits = infer__value_is_integer(value->element_type);
        wanted = "an array of integers";
    } else if (infer__value_is_float(element_type)) {
        fits = infer__value_is_float(value->element_type);
        wanted = "an array of floats";
    }
    if (value->type != INFER_VALUE_ARRAY || !fits) return infer__gguf_mistyped(key, wanted, err);
    *out = value;
    return 1;
}
