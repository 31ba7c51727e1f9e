/* The values that templates compute with, which are Python's, and the budget that they are made within.
 *
 * The first failure sticks: from then on functions do nothing and return harmless values, and loops must stop. */

typedef enum infer__py_type {
    INFER__PY_UNDEFINED, /* `chars` names what is missing */
    INFER__PY_NONE,
    INFER__PY_BOOL,
    INFER__PY_INT,
    INFER__PY_FLOAT,
    INFER__PY_STR,
    INFER__PY_LIST,
    INFER__PY_TUPLE,
    INFER__PY_VIEW,      /* of a dict: it has a length and no indices */
    INFER__PY_GENERATOR, /* from filters such as map: it has neither, and is always true */
    INFER__PY_DICT,      /* `items` holds keys and values in turn */
    INFER__PY_NAMESPACE, /* `items` points at a dict, the one thing that a template can change */
    INFER__PY_LOOP,
    INFER__PY_MACRO,   /* `size` is the number of the scope that defined it */
    INFER__PY_BUILTIN, /* `size` is its row, and `items` points at a method's object */
    INFER__PY_ROOM     /* follows the last of `items`: `size` more fit, and a large dict's `index` is here */
} infer__py_type;

/* A string is code points, each with a bit that says whether it came from outside the template, so provenance
 * survives every operation. One more unit follows them, which may offer room as INFER__PY_ROOM does. The first to
 * append takes the room, so adding to a string or list in a loop takes linear time although values never change. */
#define INFER__FOREIGN 0x40000000u
#define INFER__ROOM 0x80000000u
#define INFER__CODE(unit) ((unit) & ~INFER__FOREIGN)

typedef struct infer__py {
    uint8_t type;
    uint8_t is_markup; /* a string that the filter `safe` has marked */
    uint32_t size;
    union {
        int64_t integer;
        double number;
        const uint32_t *chars;
        struct infer__py *items;
        struct infer__jinja_loop *loop;
        const struct infer__jinja_node *node;
        struct infer__py_index *index;
    } as;
} infer__py;

enum {
    INFER__JINJA_MEMORY = 64 << 20,
    INFER__JINJA_WORK = 400000000, /* copying or comparing a character is 1 */
    INFER__JINJA_STEP = 8,         /* the work of evaluating a node or visiting an item */
    INFER__JINJA_PER_INPUT = 256,  /* more of each for a character or value of the input */
    INFER__JINJA_DEPTH = 240       /* about 100 KiB of stack */
};

/* One parse or one rendering. */
typedef struct infer__jinja {
    infer__heap *heap;
    infer__arena arena;
    infer_error error;
    int64_t memory_left, work_left, now;
    int depth;
    infer__py source, output;
    uint32_t at; /* in the source, for errors */
    struct infer__jinja_scope *scope;
    infer__py *variables; /* names and values in turn, of every open scope */
    size_t variable_capacity;
    uint32_t scope_count;
} infer__jinja;

static infer__py infer__py_new(infer__py_type type) {
    static const uint32_t no_chars[1] = {0};
    infer__py value;
    INFER__ZERO(value);
    value.type = (uint8_t)type;
    if (type == INFER__PY_STR || type == INFER__PY_UNDEFINED) value.as.chars = no_chars;
    return value;
}

static infer__py infer__py_int(int64_t integer) {
    infer__py value = infer__py_new(INFER__PY_INT);
    value.as.integer = integer;
    return value;
}

static infer__py infer__py_bool(int truth) {
    infer__py value = infer__py_new(INFER__PY_BOOL);
    value.as.integer = truth != 0;
    return value;
}

static infer__py infer__py_float(double number) {
    infer__py value = infer__py_new(INFER__PY_FLOAT);
    value.as.number = number;
    return value;
}

static infer__py infer__py_as(infer__py_type type, infer__py value) {
    value.type = (uint8_t)type;
    return value;
}

#define INFER__PY_IN(value, first, last) ((value).type >= INFER__PY_##first && (value).type <= INFER__PY_##last)

static double infer__py_number(infer__py value) {
    return value.type == INFER__PY_FLOAT ? value.as.number : (double)value.as.integer;
}

static const char *infer__py_type_name(infer__py value) {
    static const char *const names[] = {"undefined", "none",      "bool",  "int",       "float",
                                        "str",       "list",      "tuple", "dict view", "generator",
                                        "dict",      "namespace", "loop",  "macro",     "function"};
    return names[value.type];
}

/* ---- Failure and the budget ---- */

static void infer__jinja_start(infer__jinja *j, infer__heap *heap) {
    INFER__ZERO(*j);
    j->heap = heap;
    j->memory_left = INFER__JINJA_MEMORY;
    j->work_left = INFER__JINJA_WORK;
    j->source = j->output = infer__py_new(INFER__PY_STR);
}

INFER__PRINTF(2, 3) static infer__py infer__jinja_fail(infer__jinja *j, const char *format, ...) {
    if (j->error.code) return infer__py_new(INFER__PY_UNDEFINED);
    char problem[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    unsigned long line = 1, column = 1;
    for (uint32_t i = 0; i < j->at && i < j->source.size; i++) {
        line += j->source.as.chars[i] == '\n';
        column = j->source.as.chars[i] == '\n' ? 1 : column + 1;
    }
    infer__fail(&j->error, INFER_ERROR_ARGUMENT, "template line %lu, column %lu: %s", line, column, problem);
    return infer__py_new(INFER__PY_UNDEFINED);
}

/* Returns whether to go on. */
static int infer__jinja_spend(infer__jinja *j, size_t work) {
    j->work_left -= (int64_t)work;
    if (j->work_left < 0) infer__jinja_fail(j, "it takes too many steps");
    return !j->error.code;
}

static int infer__jinja_step(infer__jinja *j) {
    return infer__jinja_spend(j, INFER__JINJA_STEP);
}

/* Guards all recursion. After a success, the caller lowers `depth` again. */
static int infer__jinja_descend(infer__jinja *j) {
    if (j->depth >= INFER__JINJA_DEPTH) infer__jinja_fail(j, "it is nested too deeply");
    if (!infer__jinja_step(j)) return 0;
    j->depth++;
    return 1;
}

static void *infer__jinja_take(infer__jinja *j, size_t count, size_t size) {
    const int64_t bytes = (int64_t)count * (int64_t)size;
    j->memory_left -= bytes;
    if (j->memory_left < 0 || bytes > 1 << 30) infer__jinja_fail(j, "it needs too much memory");
    return j->error.code ? NULL : infer__arena_take(&j->arena, j->heap, (size_t)bytes, "a template", &j->error);
}

static void infer__jinja_allow_input(infer__jinja *j, size_t size) {
    j->memory_left += (int64_t)size * INFER__JINJA_PER_INPUT;
    j->work_left += (int64_t)size * INFER__JINJA_PER_INPUT;
}

/* ---- Strings ---- */

/* Lengthens the string, and returns where its `count` new units go, or NULL. */
static uint32_t *infer__py_extend(infer__jinja *j, infer__py *text, size_t count) {
    if (!count || !infer__jinja_spend(j, count)) return NULL;
    uint32_t *end = (uint32_t *)text->as.chars + text->size;
    size_t room = *end & INFER__ROOM ? *end & ~INFER__ROOM : 0;
    if (room < count) {
        room = count + text->size / 2 + 15;
        uint32_t *chars = (uint32_t *)infer__jinja_take(j, text->size + room + 1, sizeof *chars);
        if (!chars) return NULL;
        text->as.chars = (const uint32_t *)memcpy(chars, text->as.chars, text->size * sizeof *chars);
        end = chars + text->size;
    }
    end[count] = INFER__ROOM | (uint32_t)(room - count);
    text->size += (uint32_t)count;
    return end;
}

static void infer__py_append(infer__jinja *j, infer__py *text, infer__py more) {
    uint32_t *end = infer__py_extend(j, text, more.size);
    if (end) memcpy(end, more.as.chars, more.size * sizeof *end);
}

static void infer__py_put(infer__jinja *j, infer__py *text, uint32_t unit) {
    uint32_t *end = infer__py_extend(j, text, 1);
    if (end) *end = unit;
}

/* `origin` is INFER__FOREIGN or 0. */
static void infer__py_put_ascii(infer__jinja *j, infer__py *text, const char *ascii, uint32_t origin) {
    for (; *ascii; ascii++) infer__py_put(j, text, (unsigned char)*ascii | origin);
}

static infer__py infer__py_decode(infer__jinja *j, const char *bytes, size_t size, uint32_t origin) {
    infer__py text = infer__py_new(INFER__PY_STR);
    uint32_t *chars = infer__py_extend(j, &text, size);
    if (!chars) return text;
    text.size = 0;
    for (size_t i = 0; i < size;) {
        uint32_t code;
        i += infer__utf8_decode(bytes + i, size - i, &code);
        chars[text.size++] =
            (code == INFER__INVALID_CHARACTER ? (uint32_t)INFER__REPLACEMENT_CHARACTER : code) | origin;
    }
    chars[text.size] = 0;
    return text;
}

static infer__py infer__py_text(infer__jinja *j, const char *text) {
    return infer__py_decode(j, text, strlen(text), 0);
}

typedef struct infer__py_quote {
    char text[240];
} infer__py_quote;

/* The start of a string as UTF-8, for a message or a number's reader. */
static const char *infer__py_quoted(infer__py text, infer__py_quote *quote) {
    size_t size = 0;
    for (uint32_t i = 0; i < text.size && size + INFER__UTF8_MAX < sizeof quote->text; i++) {
        size += infer__utf8_encode(INFER__CODE(text.as.chars[i]), quote->text + size);
    }
    quote->text[size] = '\0';
    return quote->text;
}

/* A part of a string or list, which shares its memory. */
static infer__py infer__py_part(infer__py whole, size_t start, size_t end) {
    if (whole.type == INFER__PY_STR) {
        whole.as.chars += start;
    } else if (start) {
        whole.as.items += start;
    }
    whole.size = (uint32_t)(end - start);
    return whole;
}

static int infer__py_spells(infer__py value, const char *ascii, size_t size) {
    if (value.type != INFER__PY_STR || value.size != size) return 0;
    while (size && INFER__CODE(value.as.chars[size - 1]) == (unsigned char)ascii[size - 1]) size--;
    return !size;
}

static int infer__py_is(infer__py value, const char *ascii) {
    return infer__py_spells(value, ascii, strlen(ascii));
}

/* The place of a string among words that spaces separate, or -1. */
static int infer__py_among(infer__py value, const char *words) {
    for (int index = 0; *words; index++) {
        const size_t size = strcspn(words, " ");
        if (infer__py_spells(value, words, size)) return index;
        words += size + (words[size] == ' ');
    }
    return -1;
}

/* How many characters the two strings begin with alike. */
static uint32_t infer__py_shared(infer__jinja *j, infer__py a, infer__py b) {
    uint32_t i = 0;
    while (i < a.size && i < b.size && !INFER__CODE(a.as.chars[i] ^ b.as.chars[i])) i++;
    j->work_left -= i;
    return i;
}

/* The first place of `part` from `start` on, or with a step of -1 the last one up to it. -1 if there is none. */
static int64_t infer__py_find(infer__jinja *j, infer__py text, infer__py part, int64_t start, int step) {
    for (int64_t at = start; at >= 0 && at + part.size <= text.size && infer__jinja_spend(j, 1); at += step) {
        if (infer__py_shared(j, infer__py_part(text, (size_t)at, text.size), part) == part.size) return at;
    }
    return -1;
}

static int infer__py_is_space(uint32_t unit) {
    const uint32_t code = INFER__CODE(unit);
    return (code >= 0x1c && code <= 0x1f) || (infer__class_of(code) & INFER__CLASS_SPACE);
}

/* ---- Lists and dicts ---- */

static void infer__py_push(infer__jinja *j, infer__py *list, infer__py item) {
    if (!infer__jinja_step(j)) return;
    infer__py *items = list->as.items;
    infer__py room =
        items && items[list->size].type == INFER__PY_ROOM ? items[list->size] : infer__py_new(INFER__PY_ROOM);
    if (!items || !room.size) {
        room = infer__py_new(INFER__PY_ROOM); /* an index stays with the items that it was made for */
        room.size = list->size / 2 + 4;
        infer__py *grown = (infer__py *)infer__jinja_take(j, (size_t)list->size + room.size + 1, sizeof *grown);
        if (!grown) return;
        if (items) memcpy(grown, items, list->size * sizeof *grown);
        list->as.items = items = grown;
    }
    items[list->size++] = item;
    room.size--;
    items[list->size] = room;
}

static void infer__py_push_two(infer__jinja *j, infer__py *list, infer__py first, infer__py second) {
    infer__py grown = *list;
    infer__py_push(j, &grown, first);
    infer__py_push(j, &grown, second);
    if (!j->error.code) *list = grown;
}

static void infer__py_push_all(infer__jinja *j, infer__py *list, infer__py more) {
    for (uint32_t i = 0; i < more.size; i++) infer__py_push(j, list, more.as.items[i]);
}

/* A value of `type` whose `items` points at a copy of `content`. */
static infer__py infer__py_box(infer__jinja *j, infer__py_type type, infer__py content) {
    infer__py box = infer__py_new(type);
    box.as.items = (infer__py *)infer__jinja_take(j, 1, sizeof content);
    if (!box.as.items) return infer__py_new(INFER__PY_UNDEFINED);
    *box.as.items = content;
    return box;
}

static int infer__py_equal(infer__jinja *j, infer__py a, infer__py b);

/* A hash table over the first `size` of some keys and values, which only grow. It is at most half full. */
typedef struct infer__py_index {
    uint32_t size, slot_count;
    uint32_t *slots; /* the place of a key's value, or 0 */
} infer__py_index;

enum { INFER__PY_UNINDEXED_SIZE = 64 };

/* The slot that has `key`, or else the empty one where it belongs. NULL after a failure. */
static uint32_t *infer__py_slot(infer__jinja *j, const infer__py_index *index, const infer__py *pairs, infer__py key) {
    const double number = INFER__PY_IN(key, BOOL, FLOAT) ? infer__py_number(key) : 0;
    uint64_t hash = number != 0 ? infer__hash_bytes((const char *)&number, sizeof number) : 0;
    for (uint32_t i = 0; key.type == INFER__PY_STR && i < key.size; i++, j->work_left--)
        hash = (hash ^ hash >> 32 ^ INFER__CODE(key.as.chars[i])) * 0x9e3779b97f4a7c15u;
    for (uint32_t at = (uint32_t)(hash >> 32); infer__jinja_spend(j, 2); at++) {
        uint32_t *slot = &index->slots[at & (index->slot_count - 1)];
        if (!*slot || infer__py_equal(j, pairs[*slot - 1], key)) return slot;
    }
    return NULL;
}

/* The value of `key` among `size` keys and values. Many are indexed in `*kept`, which starts as NULL. */
static infer__py *infer__py_search_pairs(infer__jinja *j, infer__py *pairs, uint32_t size, infer__py_index **kept,
                                         infer__py key) {
    if (size <= INFER__PY_UNINDEXED_SIZE || !kept) {
        for (uint32_t i = size; i && infer__jinja_spend(j, 2); i -= 2) {
            if (infer__py_equal(j, pairs[i - 2], key)) return &pairs[i - 1];
        }
        return NULL;
    }
    if (!*kept || (*kept)->slot_count < size) {
        uint32_t count = INFER__PY_UNINDEXED_SIZE;
        while (count < size) count *= 2;
        const size_t bytes = sizeof **kept + count * sizeof(uint32_t);
        void *larger = infer__jinja_take(j, 1, bytes);
        if (!larger) return NULL;
        *kept = (infer__py_index *)memset(larger, 0, bytes);
        (*kept)->slot_count = count;
        (*kept)->slots = (uint32_t *)(*kept + 1);
    }
    infer__py_index *index = *kept;
    for (; index->size < size; index->size += 2) {
        uint32_t *slot = infer__py_slot(j, index, pairs, pairs[index->size]);
        if (!slot) return NULL;
        *slot = index->size + 1;
    }
    const uint32_t *found = infer__py_slot(j, index, pairs, key);
    return found && *found ? &pairs[*found] : NULL;
}

static infer__py *infer__py_lookup(infer__jinja *j, infer__py dict, infer__py key) {
    if (!dict.size) return NULL;
    infer__py *end = &dict.as.items[dict.size];
    return infer__py_search_pairs(j, dict.as.items, dict.size, end->type == INFER__PY_ROOM ? &end->as.index : NULL,
                                  key);
}

/* For a dict that nothing else refers to. */
static void infer__py_store(infer__jinja *j, infer__py *dict, infer__py key, infer__py value) {
    infer__py *found = infer__py_lookup(j, *dict, key);
    if (found) *found = value;
    if (!found) infer__py_push_two(j, dict, key, value);
}

static int infer__py_equal(infer__jinja *j, infer__py a, infer__py b) {
    if (INFER__PY_IN(a, BOOL, INT) && INFER__PY_IN(b, BOOL, INT)) return a.as.integer == b.as.integer;
    if (INFER__PY_IN(a, BOOL, FLOAT) && INFER__PY_IN(b, BOOL, FLOAT)) return infer__py_number(a) == infer__py_number(b);
    if (a.type != b.type || a.type <= INFER__PY_NONE) return a.type == b.type;
    if (a.size != b.size) return 0;
    if (a.type == INFER__PY_STR) return infer__py_shared(j, a, b) == a.size;
    if (a.type > INFER__PY_DICT) return a.as.items == b.as.items;
    if (!infer__jinja_descend(j)) return 0;
    int equal = 1;
    for (uint32_t i = 0; equal && i < a.size && infer__jinja_step(j); i++) {
        const infer__py *other = a.type == INFER__PY_DICT ? infer__py_lookup(j, b, a.as.items[i++]) : &b.as.items[i];
        equal = other && infer__py_equal(j, a.as.items[i], *other);
    }
    j->depth--;
    return equal;
}

static int infer__py_truth(infer__py value) {
    if (INFER__PY_IN(value, BOOL, FLOAT)) return infer__py_number(value) != 0;
    if (value.type == INFER__PY_GENERATOR || value.type > INFER__PY_DICT) return 1;
    return value.type > INFER__PY_NONE && value.size;
}

/* Fails because `value` cannot be used in the way that `use` says. */
static infer__py infer__py_misused(infer__jinja *j, infer__py value, const char *use) {
    infer__py_quote name;
    if (value.type != INFER__PY_UNDEFINED || !value.size) {
        return infer__jinja_fail(j, "a value of type %s cannot be %s", infer__py_type_name(value), use);
    }
    return infer__jinja_fail(j, "'%s' is undefined", infer__py_quoted(value, &name));
}

static infer__py infer__py_missing(infer__py name) {
    return name.type == INFER__PY_STR ? infer__py_as(INFER__PY_UNDEFINED, name) : infer__py_new(INFER__PY_UNDEFINED);
}

static infer__py infer__py_need_str(infer__jinja *j, infer__py value) {
    return value.type == INFER__PY_STR ? value
                                       : infer__py_as(INFER__PY_STR, infer__py_misused(j, value, "used as a string"));
}

/* None gives `fallback`. */
static int64_t infer__py_need_int(infer__jinja *j, infer__py value, int64_t fallback) {
    if (INFER__PY_IN(value, BOOL, INT)) return value.as.integer;
    if (value.type != INFER__PY_NONE) infer__py_misused(j, value, "used as an integer");
    return fallback;
}

/* What a loop over the value would visit. */
static infer__py infer__py_list(infer__jinja *j, infer__py value) {
    if (INFER__PY_IN(value, LIST, GENERATOR)) return infer__py_as(INFER__PY_LIST, value);
    infer__py list = infer__py_new(INFER__PY_LIST);
    if (value.type == INFER__PY_STR) {
        for (uint32_t i = 0; i < value.size; i++) infer__py_push(j, &list, infer__py_part(value, i, i + 1));
    } else if (value.type == INFER__PY_DICT) {
        for (uint32_t i = 0; i < value.size; i += 2) infer__py_push(j, &list, value.as.items[i]);
    } else if (value.type != INFER__PY_UNDEFINED) {
        infer__py_misused(j, value, "looped over");
    }
    return list;
}

/* A dict's keys and values, as tuples. */
static infer__py infer__py_pairs(infer__jinja *j, infer__py dict) {
    infer__py pairs = infer__py_new(INFER__PY_LIST);
    if (dict.type != INFER__PY_DICT) infer__py_misused(j, dict, "used as a dict");
    for (uint32_t i = 0; !j->error.code && i < dict.size; i += 2) {
        infer__py_push(j, &pairs, infer__py_as(INFER__PY_TUPLE, infer__py_part(dict, i, i + 2)));
    }
    return pairs;
}

/* ---- Input: all of it is foreign ---- */

static infer__py infer__py_input(infer__jinja *j, infer_string text) {
    infer__jinja_allow_input(j, text.length + 1);
    return infer__py_decode(j, text.data, text.length, INFER__FOREIGN);
}

static infer__py infer__py_from_json(infer__jinja *j, const infer_json *json) {
    infer__jinja_allow_input(j, 1);
    if (!json || json->type == INFER_JSON_NULL) return infer__py_new(INFER__PY_NONE);
    if (json->type == INFER_JSON_BOOL) return infer__py_bool(json->integer != 0);
    if (json->type == INFER_JSON_INTEGER) return infer__py_int(json->integer);
    if (json->type == INFER_JSON_NUMBER) return infer__py_float(json->number);
    if (json->type == INFER_JSON_STRING) return infer__py_input(j, json->string);
    infer__py value = infer__py_new(json->type == INFER_JSON_ARRAY ? INFER__PY_LIST : INFER__PY_DICT);
    if (!infer__jinja_descend(j)) return value;
    for (size_t i = 0; i < json->count; i++) {
        const infer__py item = infer__py_from_json(j, &json->items[i]);
        if (value.type == INFER__PY_LIST) {
            infer__py_push(j, &value, item);
        } else {
            infer__py_store(j, &value, infer__py_input(j, json->items[i].key), item);
        }
    }
    j->depth--;
    return value;
}
