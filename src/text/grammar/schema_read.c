/* Reads a JSON Schema into a formula: terms that each say one thing about a value, under "and", "or" and "not". */

enum {
    INFER__TYPE_NULL = 1,
    INFER__TYPE_TRUE = 2,
    INFER__TYPE_FALSE = 4,
    INFER__TYPE_NUMBER = 8,
    INFER__TYPE_STRING = 16,
    INFER__TYPE_ARRAY = 32,
    INFER__TYPE_OBJECT = 64,
    INFER__TYPE_KEY = 128 /* a string, all that is said of which must be a pattern */
};

/* How values are spelled. Each family of models writes a tool's arguments in one of these. */
typedef enum infer__dialect {
    INFER__DIALECT_JSON,
    INFER__DIALECT_PYTHON, /* (name=value), and True, False and None */
    INFER__DIALECT_GEMMA,  /* bare names, and bare text between quote tokens */
    INFER__DIALECT_XML     /* a tag around each argument, which is bare text or JSON */
} infer__dialect;

#define INFER__GEMMA_QUOTE "<|\"|>"

typedef struct infer__schema {
    infer__compiler *compiler;
    infer__terms *logic;
    const infer_json *root;
    const char *decoded; /* the JSON reader's text, where each key lies at its offset in the source */
    int has_inner_id;
    int depth, cases;
    infer__term plain_number, short_number;              /* patterns */
    infer__term space, quote, colon, comma, gemma_quote; /* of the grammar */
    int is_for_tools;
    infer__term next_note; /* the rules of those before it are written */
    /* Of the rule being written. */
    infer__dialect dialect;
    uint32_t role;
} infer__schema;

static uint32_t infer__keyword_offset(const infer__schema *schema, const infer_json *keyword) {
    return keyword->key.data ? (uint32_t)(keyword->key.data - schema->decoded) : 0;
}

static infer__term infer__refuse_at(infer__schema *schema, uint32_t offset, const char *why) {
    return infer__fail_at(schema->compiler, INFER_ERROR_UNSUPPORTED, offset - 1, "cannot enforce '%s'%s",
                          schema->decoded + offset, why);
}

static infer__term infer__refuse(infer__schema *schema, const infer_json *keyword, const char *why) {
    return infer__refuse_at(schema, infer__keyword_offset(schema, keyword), why);
}

static infer__term infer__malformed(infer__schema *schema, const infer_json *keyword, const char *expected) {
    const uint32_t offset = infer__keyword_offset(schema, keyword);
    return infer__fail_at(schema->compiler, INFER_ERROR_CORRUPT, offset - (offset > 0), "'%s' must be %s",
                          offset ? keyword->key.data : "#", expected);
}

static int infer__json_is_number(const infer_json *value) {
    return value->type == INFER_JSON_INTEGER || value->type == INFER_JSON_NUMBER;
}

static int infer__json_is_true(const infer_json *value) {
    return value && value->type == INFER_JSON_BOOL && value->integer;
}

static infer__term infer__name_of(infer__schema *schema, infer_string name) {
    return infer__literal(schema->logic, name.data, name.length);
}

static infer__term infer__of_types(infer__schema *schema, uint32_t types) {
    return infer__make(schema->logic, INFER__TYPES, types, 0, 0);
}

static infer__term infer__string_in(infer__schema *schema, infer__term pattern) {
    return infer__make(schema->logic, INFER__TEXT, pattern, infer__not(schema->logic, pattern), INFER__TYPE_STRING);
}

static infer__term infer__number_in(infer__schema *schema, infer__term holds, infer__term fails) {
    holds = infer__both(schema->logic, schema->plain_number, holds);
    fails = infer__both(schema->logic, schema->plain_number, fails);
    return infer__make(schema->logic, INFER__TEXT, holds, fails, INFER__TYPE_NUMBER);
}

/* Only a short number is surely no multiple once it is rounded to a double. */
static infer__term infer__non_multiples(infer__schema *schema, infer__term multiples) {
    return infer__both(schema->logic, schema->short_number, infer__not(schema->logic, multiples));
}

static uint32_t infer__type_of_json(const infer_json *value) {
    static const uint8_t types[] = {INFER__TYPE_NULL,   INFER__TYPE_FALSE, INFER__TYPE_NUMBER, INFER__TYPE_NUMBER,
                                    INFER__TYPE_STRING, INFER__TYPE_ARRAY, INFER__TYPE_OBJECT};
    return infer__json_is_true(value) ? (uint32_t)INFER__TYPE_TRUE : types[value->type];
}

static infer__term infer__equal_to(infer__schema *schema, const infer_json *keyword, const infer_json *value) {
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    const uint32_t type = infer__type_of_json(value), count = (uint32_t)value->count;
    infer__gather(terms, infer__of_types(schema, type));
    if (type == INFER__TYPE_STRING) {
        const infer__term text = infer__name_of(schema, value->string);
        infer__gather(terms, infer__string_in(schema, text));
        infer__gather(terms, infer__make(terms, INFER__CONSTANT, text, type, 0));
    }
    if (type == INFER__TYPE_NUMBER) {
        if (infer__number_is_rounded(value)) infer__refuse(schema, keyword, ": a number is beyond 64 bits");
        const infer__term above = infer__numbers_beyond(schema->compiler, value, 1, 1);
        const infer__term others = infer__either(terms, above, infer__numbers_beyond(schema->compiler, value, -1, 1));
        const infer__term text = infer__numbers_equal(schema->compiler, value);
        infer__gather(terms, infer__number_in(schema, text, others));
        /* Larger integers may differ, and yet be one double. */
        if (fabs(value->number) < 9e15) infer__gather(terms, infer__make(terms, INFER__CONSTANT, text, type, 0));
    }
    if (type >= INFER__TYPE_ARRAY) infer__gather(terms, infer__make(terms, INFER__SIZE, count, count, type));
    for (uint32_t i = 0; i < count; i++) {
        const infer__term item = infer__equal_to(schema, keyword, &value->items[i]);
        if (type == INFER__TYPE_ARRAY) {
            infer__gather(terms, infer__make(terms, INFER__ITEM, i, item, 0));
            continue;
        }
        const infer__term name = infer__name_of(schema, value->items[i].key);
        infer__gather(terms, infer__make(terms, INFER__HAS, name, 0, 0));
        infer__gather(terms, infer__make(terms, INFER__MEMBER, name, item, 0));
    }
    return infer__combine(terms, INFER__ALL_OF, first);
}

static infer__term infer__read_schema(infer__schema *schema, const infer_json *keyword, const infer_json *value);

/* ---- Keywords. Each reader takes the schema's object, its member, and the number from its row of the table. ---- */

typedef struct infer__keyword_use {
    infer__schema *schema;
    const infer_json *object, *keyword;
    uint32_t variant;
} infer__keyword_use;

static infer__term infer__read_sibling(const infer__keyword_use *use, const char *name) {
    const infer_json *sibling = infer_json_get(use->object, name);
    return sibling ? infer__read_schema(use->schema, sibling, sibling) : (infer__term)INFER__ANYTHING;
}

static infer__term infer__read_type(const infer__keyword_use *use) {
    enum { INTEGER = 256 };
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object", "integer"};
    static const uint32_t masks[] = {INFER__TYPE_NULL,
                                     INFER__TYPE_TRUE | INFER__TYPE_FALSE,
                                     INFER__TYPE_NUMBER,
                                     INFER__TYPE_STRING,
                                     INFER__TYPE_ARRAY,
                                     INFER__TYPE_OBJECT,
                                     INTEGER};
    infer__schema *schema = use->schema;
    const int is_list = use->keyword->type == INFER_JSON_ARRAY;
    uint32_t types = infer__json_is_true(infer_json_get(use->object, "nullable")) ? INFER__TYPE_NULL : 0;
    for (size_t i = 0; i < (is_list ? use->keyword->count : 1); i++) {
        const char *name = (is_list ? &use->keyword->items[i] : use->keyword)->string.data;
        size_t found = 0;
        while (found < INFER__COUNT(names) && (!name || strcmp(name, names[found]) != 0)) found++;
        if (found == INFER__COUNT(names)) return infer__malformed(schema, use->keyword, "the name of a JSON type");
        types |= masks[found];
    }
    if (!(types & INTEGER) || types & INFER__TYPE_NUMBER) return infer__of_types(schema, types);
    const infer__term fractions = infer__non_multiples(schema, infer__make(schema->logic, INFER__MULTIPLE, 1, 0, 0));
    const infer__term whole = infer__number_in(schema, infer__own_pattern(schema->compiler, "-?\\d+"), fractions);
    return infer__both(schema->logic, infer__of_types(schema, types | INFER__TYPE_NUMBER), whole);
}

static infer__term infer__read_const(const infer__keyword_use *use) {
    return infer__equal_to(use->schema, use->keyword, use->keyword);
}

static infer__term infer__read_enum(const infer__keyword_use *use) {
    infer__terms *terms = use->schema->logic;
    const size_t first = terms->operand_count;
    uint32_t types = 0;
    for (size_t i = 0; i < use->keyword->count; i++) {
        types |= infer__type_of_json(&use->keyword->items[i]);
        infer__gather(terms, infer__equal_to(use->schema, use->keyword, &use->keyword->items[i]));
    }
    const infer__term values = infer__combine(terms, INFER__ANY_OF, first);
    return infer__both(terms, infer__of_types(use->schema, types), values);
}

/* Draft 4 makes a bound exclusive with a boolean beside it. */
static infer__term infer__read_bound(const infer__keyword_use *use) {
    infer__compiler *compiler = use->schema->compiler;
    const int side = use->variant ? -1 : 1, says_exclusive = use->keyword->key.data[0] == 'e';
    if (says_exclusive && use->keyword->type == INFER_JSON_BOOL) return INFER__ANYTHING;
    if (!infer__json_is_number(use->keyword)) return infer__malformed(use->schema, use->keyword, "a number");
    const infer_json *flag = infer_json_get(use->object, side > 0 ? "exclusiveMinimum" : "exclusiveMaximum");
    const int exclusive = says_exclusive || infer__json_is_true(flag);
    const infer__term holds = infer__numbers_beyond(compiler, use->keyword, side, exclusive);
    return infer__number_in(use->schema, holds, infer__numbers_beyond(compiler, use->keyword, -side, !exclusive));
}

static infer__term infer__read_multiple(const infer__keyword_use *use) {
    if (!(use->keyword->number > 0)) return infer__malformed(use->schema, use->keyword, "a number above 0");
    const infer__term multiples = infer__multiples_of(use->schema->compiler, use->keyword);
    if (!multiples) return infer__refuse(use->schema, use->keyword, ": it has more than 5 digits");
    const infer__term holds = infer__both(use->schema->logic, multiples, use->schema->short_number);
    return infer__number_in(use->schema, holds, infer__non_multiples(use->schema, multiples));
}

static infer__term infer__read_size(const infer__keyword_use *use) {
    const double number = use->keyword->number;
    if (!infer__json_is_number(use->keyword) || number < 0 || number != floor(number)) {
        return infer__malformed(use->schema, use->keyword, "a whole number that is not negative");
    }
    const uint32_t size = number < INFER__UNBOUNDED ? (uint32_t)number : (uint32_t)INFER__UNBOUNDED;
    const int is_least = use->keyword->key.data[1] == 'i';
    return infer__make(use->schema->logic, INFER__SIZE, is_least ? size : 0,
                       is_least ? (uint32_t)INFER__UNBOUNDED : size, use->variant);
}

static infer__term infer__keyword_pattern(infer__schema *schema, const infer_json *keyword, infer_string text) {
    return infer__search_pattern(schema->compiler, text, keyword->key.data, infer__keyword_offset(schema, keyword) - 1);
}

static infer__term infer__read_pattern(const infer__keyword_use *use) {
    return infer__string_in(use->schema, infer__keyword_pattern(use->schema, use->keyword, use->keyword->string));
}

/* Zod defines each of its own formats with a pattern beside it. */
static infer__term infer__read_format(const infer__keyword_use *use) {
    infer__terms *terms = use->schema->logic;
    const infer__string_format *format = infer__find_string_format(use->keyword->string.data);
    if (format ? !format->pattern : infer_json_get(use->object, "pattern") != NULL) return INFER__ANYTHING;
    const infer__term refused =
        infer__make(terms, INFER__REFUSED, 0, 0, infer__keyword_offset(use->schema, use->keyword));
    if (!format) return infer__make(terms, INFER__TEXT, refused, refused, INFER__TYPE_STRING);
    const infer__term pattern = infer__own_pattern(use->schema->compiler, format->pattern);
    const infer__term text = infer__make(terms, INFER__TEXT, pattern, refused, INFER__TYPE_STRING);
    return infer__both(terms, text, infer__make(terms, INFER__SIZE, 0, format->longest, INFER__TYPE_STRING));
}

/* Before draft 2020-12, "items" could be what "prefixItems" is now, and "additionalItems" what "items" is. */
static infer__term infer__read_items(const infer__keyword_use *use) {
    infer__terms *terms = use->schema->logic;
    const infer_json *keyword = use->keyword;
    if (keyword->type == INFER_JSON_ARRAY) {
        const size_t first = terms->operand_count;
        for (uint32_t i = 0; i < keyword->count; i++) {
            const infer__term item = infer__read_schema(use->schema, keyword, &keyword->items[i]);
            infer__gather(terms, infer__make(terms, INFER__ITEM, i, item, 0));
        }
        return infer__combine(terms, INFER__ALL_OF, first);
    }
    const infer_json *prefix = infer_json_get(use->object, use->variant ? "items" : "prefixItems");
    if (use->variant && (!prefix || prefix->type != INFER_JSON_ARRAY)) return INFER__ANYTHING;
    const infer__term item = infer__read_schema(use->schema, keyword, keyword);
    if (item == INFER__ANYTHING) return item;
    return infer__make(terms, INFER__LATER_ITEMS, prefix ? (uint32_t)prefix->count : 0, item,
                       infer__keyword_offset(use->schema, keyword));
}

static infer__term infer__read_unique(const infer__keyword_use *use) {
    if (!use->keyword->integer) return INFER__ANYTHING;
    return infer__make(use->schema->logic, INFER__UNIQUE, 0, 0, infer__keyword_offset(use->schema, use->keyword));
}

static infer__term infer__read_names(infer__schema *schema, const infer_json *names) {
    const size_t first = schema->logic->operand_count;
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].type != INFER_JSON_STRING) infer__malformed(schema, names, "an array of names");
        const infer__term name = infer__name_of(schema, names->items[i].string);
        infer__gather(schema->logic, infer__make(schema->logic, INFER__HAS, name, 0, 0));
    }
    return infer__combine(schema->logic, INFER__ALL_OF, first);
}

static infer__term infer__read_required(const infer__keyword_use *use) {
    return infer__read_names(use->schema, use->keyword);
}

enum { INFER__BY_NAME, INFER__BY_PATTERN, INFER__IF_PRESENT };

/* The keywords that say something for each of some names. */
static infer__term infer__read_properties(const infer__keyword_use *use) {
    infer__schema *schema = use->schema;
    infer__terms *terms = schema->logic;
    const size_t first = terms->operand_count;
    for (size_t i = 0; i < use->keyword->count; i++) {
        const infer_json *member = &use->keyword->items[i];
        const int lists_names = use->variant == INFER__IF_PRESENT && member->type == INFER_JSON_ARRAY;
        const infer__term value =
            lists_names ? infer__read_names(schema, member) : infer__read_schema(schema, member, member);
        const infer__term name = infer__name_of(schema, member->key);
        if (use->variant == INFER__BY_NAME) {
            infer__gather(terms, infer__make(terms, INFER__MEMBER, name, value, 0));
        } else if (use->variant == INFER__BY_PATTERN) {
            const infer__term keys = infer__keyword_pattern(schema, use->keyword, member->key);
            infer__gather(terms,
                          infer__make(terms, INFER__KEYED, keys, value, infer__keyword_offset(schema, use->keyword)));
        } else {
            const infer__term present = infer__both(terms, infer__make(terms, INFER__HAS, name, 0, 0), value);
            infer__gather(terms,
                          infer__either(terms, infer__make(terms, INFER__MEMBER, name, INFER__NOTHING, 0), present));
        }
    }
    return infer__combine(terms, INFER__ALL_OF, first);
}

static infer__term infer__read_additional(const infer__keyword_use *use) {
    infer__schema *schema = use->schema;
    infer__terms *terms = schema->logic;
    const infer_json *names = infer_json_get(use->object, "properties");
    const infer_json *patterns = infer_json_get(use->object, "patternProperties");
    const size_t first = terms->operand_count;
    for (size_t i = 0; names && names->type == INFER_JSON_OBJECT && i < names->count; i++) {
        infer__gather(terms, infer__name_of(schema, names->items[i].key));
    }
    for (size_t i = 0; patterns && patterns->type == INFER_JSON_OBJECT && i < patterns->count; i++) {
        infer__gather(terms, infer__keyword_pattern(schema, patterns, patterns->items[i].key));
    }
    const infer__term keys = infer__not(terms, infer__combine(terms, INFER__ANY_OF, first));
    const infer__term value = infer__read_schema(schema, use->keyword, use->keyword);
    return infer__make(terms, INFER__KEYED, keys, value, infer__keyword_offset(schema, use->keyword));
}

static infer__term infer__project(infer__schema *schema, infer__term formula, uint32_t type, int is_negated);

static infer__term infer__read_property_names(const infer__keyword_use *use) {
    infer__schema *schema = use->schema;
    const infer__term names = infer__read_schema(schema, use->keyword, use->keyword);
    const infer__term keys = infer__project(schema, names, INFER__TYPE_KEY, 0);
    if (infer__flags_of(schema->logic, keys) & INFER__STRUCTURAL) return infer__refuse(schema, use->keyword, "");
    return infer__make(schema->logic, INFER__KEYED, infer__not(schema->logic, keys), INFER__NOTHING,
                       infer__keyword_offset(schema, use->keyword));
}

static infer__term infer__read_cases(const infer__keyword_use *use) {
    infer__terms *terms = use->schema->logic;
    const size_t first = terms->operand_count;
    for (size_t i = 0; i < use->keyword->count; i++) {
        infer__gather(terms, infer__read_schema(use->schema, use->keyword, &use->keyword->items[i]));
    }
    if (use->variant != INFER__ONE_OF) return infer__combine(terms, (infer__term_kind)use->variant, first);
    infer__term cases = INFER__NOTHING;
    while (terms->operand_count > first) {
        cases = infer__make(terms, INFER__CASES, terms->operands[--terms->operand_count], cases, 0);
    }
    return infer__make(terms, INFER__ONE_OF, cases, 0, 0);
}

/* OpenAPI's. Pydantic needs the tag even where it has a default, and so is not listed as required. */
static infer__term infer__read_discriminator(const infer__keyword_use *use) {
    const infer_json *name = infer_json_get(use->keyword, "propertyName");
    if (!name || name->type != INFER_JSON_STRING) return INFER__ANYTHING;
    return infer__make(use->schema->logic, INFER__HAS, infer__name_of(use->schema, name->string), 0, 0);
}

static infer__term infer__read_not(const infer__keyword_use *use) {
    return infer__not(use->schema->logic, infer__read_schema(use->schema, use->keyword, use->keyword));
}

static infer__term infer__read_if(const infer__keyword_use *use) {
    infer__terms *terms = use->schema->logic;
    const infer__term then = infer__read_sibling(use, "then"), otherwise = infer__read_sibling(use, "else");
    if (then == otherwise) return then;
    const infer__term condition = infer__read_schema(use->schema, use->keyword, use->keyword);
    const infer__term met = infer__both(terms, condition, then);
    return infer__either(terms, met, infer__both(terms, infer__not(terms, condition), otherwise));
}

static infer__term infer__read_reference(const infer__keyword_use *use) {
    infer__schema *schema = use->schema;
    if (schema->has_inner_id) return infer__refuse(schema, use->keyword, " in a schema with an inner '$id'");
    const infer_json *target = infer__resolve_reference(schema->logic, schema->root, use->keyword->string);
    if (!target) return infer__refuse(schema, use->keyword, ": it names nothing in this schema");
    return infer__address_term(schema->logic, INFER__REFERENCE, target, 0);
}

/* `variant` says that a `true` here asks for nothing. */
static infer__term infer__read_unsupported(const infer__keyword_use *use) {
    if (use->variant && infer__json_is_true(use->keyword)) return INFER__ANYTHING;
    return infer__refuse(use->schema, use->keyword, "");
}

/* Every keyword that asserts something. All others are annotations. */
static const struct infer__keyword {
    const char *name;
    infer__term (*read)(const infer__keyword_use *use);
    infer_json_type type; /* that its value must have; NULL leaves that to the reader */
    uint32_t variant;
} infer__keywords[] = {{"type", infer__read_type, INFER_JSON_NULL, 0},
                       {"const", infer__read_const, INFER_JSON_NULL, 0},
                       {"enum", infer__read_enum, INFER_JSON_ARRAY, 0},
                       {"minimum", infer__read_bound, INFER_JSON_NULL, 0},
                       {"maximum", infer__read_bound, INFER_JSON_NULL, 1},
                       {"exclusiveMinimum", infer__read_bound, INFER_JSON_NULL, 0},
                       {"exclusiveMaximum", infer__read_bound, INFER_JSON_NULL, 1},
                       {"multipleOf", infer__read_multiple, INFER_JSON_NULL, 0},
                       {"minLength", infer__read_size, INFER_JSON_NULL, INFER__TYPE_STRING},
                       {"maxLength", infer__read_size, INFER_JSON_NULL, INFER__TYPE_STRING},
                       {"minItems", infer__read_size, INFER_JSON_NULL, INFER__TYPE_ARRAY},
                       {"maxItems", infer__read_size, INFER_JSON_NULL, INFER__TYPE_ARRAY},
                       {"minProperties", infer__read_size, INFER_JSON_NULL, INFER__TYPE_OBJECT},
                       {"maxProperties", infer__read_size, INFER_JSON_NULL, INFER__TYPE_OBJECT},
                       {"pattern", infer__read_pattern, INFER_JSON_STRING, 0},
                       {"format", infer__read_format, INFER_JSON_STRING, 0},
                       {"prefixItems", infer__read_items, INFER_JSON_ARRAY, 0},
                       {"items", infer__read_items, INFER_JSON_NULL, 0},
                       {"additionalItems", infer__read_items, INFER_JSON_NULL, 1},
                       {"uniqueItems", infer__read_unique, INFER_JSON_BOOL, 0},
                       {"required", infer__read_required, INFER_JSON_ARRAY, 0},
                       {"properties", infer__read_properties, INFER_JSON_OBJECT, INFER__BY_NAME},
                       {"patternProperties", infer__read_properties, INFER_JSON_OBJECT, INFER__BY_PATTERN},
                       {"dependentRequired", infer__read_properties, INFER_JSON_OBJECT, INFER__IF_PRESENT},
                       {"dependentSchemas", infer__read_properties, INFER_JSON_OBJECT, INFER__IF_PRESENT},
                       {"dependencies", infer__read_properties, INFER_JSON_OBJECT, INFER__IF_PRESENT},
                       {"additionalProperties", infer__read_additional, INFER_JSON_NULL, 0},
                       {"propertyNames", infer__read_property_names, INFER_JSON_NULL, 0},
                       {"allOf", infer__read_cases, INFER_JSON_ARRAY, INFER__ALL_OF},
                       {"anyOf", infer__read_cases, INFER_JSON_ARRAY, INFER__ANY_OF},
                       {"oneOf", infer__read_cases, INFER_JSON_ARRAY, INFER__ONE_OF},
                       {"discriminator", infer__read_discriminator, INFER_JSON_NULL, 0},
                       {"not", infer__read_not, INFER_JSON_NULL, 0},
                       {"if", infer__read_if, INFER_JSON_NULL, 0},
                       {"$ref", infer__read_reference, INFER_JSON_STRING, 0},
                       {"$dynamicRef", infer__read_unsupported, INFER_JSON_NULL, 0},
                       {"$recursiveRef", infer__read_unsupported, INFER_JSON_NULL, 0},
                       {"contains", infer__read_unsupported, INFER_JSON_NULL, 0},
                       {"unevaluatedItems", infer__read_unsupported, INFER_JSON_NULL, 1},
                       {"unevaluatedProperties", infer__read_unsupported, INFER_JSON_NULL, 1}};

/* `keyword` is the member that holds `value`, for errors. */
static infer__term infer__read_schema(infer__schema *schema, const infer_json *keyword, const infer_json *value) {
    static const char *const type_names[] = {"", "a boolean", "", "", "a string", "an array", "an object"};
    if (value->type == INFER_JSON_BOOL) return value->integer ? INFER__ANYTHING : INFER__NOTHING;
    if (value->type != INFER_JSON_OBJECT) return infer__malformed(schema, keyword, "a schema: an object or a boolean");
    const size_t first = schema->logic->operand_count;
    schema->depth++;
    for (size_t i = 0; i < value->count && !schema->compiler->err->code; i++) {
        for (size_t k = 0; k < INFER__COUNT(infer__keywords); k++) {
            const struct infer__keyword *row = &infer__keywords[k];
            const infer__keyword_use use = {schema, value, &value->items[i], row->variant};
            if (strcmp(row->name, use.keyword->key.data) != 0) continue;
            const int fits = !row->type || row->type == use.keyword->type;
            infer__gather(schema->logic,
                          fits ? row->read(&use) : infer__malformed(schema, use.keyword, type_names[row->type]));
        }
    }
    schema->depth--;
    return infer__combine(schema->logic, INFER__ALL_OF, first);
}
