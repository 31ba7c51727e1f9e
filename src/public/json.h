/* ======== JSON ======== */

typedef enum infer_json_type {
    INFER_JSON_NULL = 0,
    INFER_JSON_BOOL,
    INFER_JSON_INTEGER, /* written with no fraction or exponent, and within int64_t */
    INFER_JSON_NUMBER,  /* any other number */
    INFER_JSON_STRING,
    INFER_JSON_ARRAY,
    INFER_JSON_OBJECT
} infer_json_type;

/* One value of a read-only tree. Fields that its type does not use are zero. Keys and strings are valid UTF-8 with a
 * NUL after them, and may hold NULs too. */
typedef struct infer_json {
    infer_json_type type;
    infer_string key; /* of an object's member */
    int64_t integer;  /* integers and booleans */
    double number;    /* the nearest double, for integers too */
    infer_string string;
    const struct infer_json *items; /* elements or members, in the text's order */
    size_t count;
} infer_json;

/* Reads strict RFC 8259 JSON, nested at most 256 deep, and skips a leading byte order mark. Errors give the line and
 * column. The tree does not refer to `text`. */
INFER_API const infer_json *infer_json_parse(const char *text, size_t size, const infer_host *host, infer_error *err);

/* Takes what infer_json_parse returned, or NULL. */
INFER_API void infer_json_free(const infer_json *root);

/* The last member with this key, by a linear search. NULL if there is none, or if `object` is NULL or no object, so
 * calls can be nested. */
INFER_API const infer_json *infer_json_get(const infer_json *object, const char *key);
