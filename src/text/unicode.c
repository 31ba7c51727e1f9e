/* The classes of characters, and runs of them in UTF-8 text. */

enum {
    INFER__CLASS_LETTER = INFER__CLASS_UPPER | INFER__CLASS_LOWER | INFER__CLASS_CASELESS,
    INFER__CLASS_MARK = INFER__CLASS_ACCENT | INFER__CLASS_SPACING_MARK,
    INFER__CLASS_SPACE = INFER__CLASS_BLANK | INFER__CLASS_NEWLINE
};

/* The index of the last entry that is at most `key`, or 0 if there is none. */
static size_t infer__find_range(const uint32_t *sorted, size_t count, uint32_t key) {
    size_t found = 0;
    while (count > 1) {
        const size_t half = count / 2;
        found += sorted[found + half] <= key ? half : 0;
        count -= half;
    }
    return found;
}

static unsigned infer__class_of(uint32_t code_point) {
    if (code_point < 0x80) return 1u << infer__ascii_classes[code_point];
    if (code_point == INFER__INVALID_CHARACTER) return INFER__CLASS_SYMBOL; /* as U+FFFD is */
    const size_t index =
        infer__find_range(infer__class_ranges, INFER__COUNT(infer__class_ranges), code_point << 4 | 15);
    const uint32_t first = infer__class_ranges[index] >> 4, bit = infer__class_ranges[index] & 15;
    if (bit != INFER__ALTERNATING_CASE) return 1u << bit;
    return (code_point - first) % 2 ? INFER__CLASS_LOWER : INFER__CLASS_UPPER;
}

typedef struct infer__character {
    const char *next;
    uint32_t code_point;
    unsigned class_bit;
} infer__character;

/* At the end of the text, the result is in no class and does not advance. */
static inline infer__character infer__character_at(const char *at, const char *end) {
    infer__character character = {at, 0, 0};
    if (at == end) return character;
    character.code_point = (unsigned char)*at;
    if (character.code_point < 0x80) {
        character.next++;
        character.class_bit = 1u << infer__ascii_classes[character.code_point];
    } else {
        character.next += infer__utf8_decode(at, (size_t)(end - at), &character.code_point);
        character.class_bit = infer__class_of(character.code_point);
    }
    return character;
}

/* Steps over up to `most` characters that are in any of `classes`. */
static const char *infer__skip_some(const char *at, const char *end, unsigned classes, size_t most) {
    for (; most; most--) {
        const infer__character character = infer__character_at(at, end);
        if (!(character.class_bit & classes)) break;
        at = character.next;
    }
    return at;
}

static const char *infer__skip_all(const char *at, const char *end, unsigned classes) {
    return infer__skip_some(at, end, classes, SIZE_MAX);
}

typedef struct infer__character_range {
    uint32_t first, last;
} infer__character_range;

static int infer__in_ranges(uint32_t code_point, const infer__character_range *ranges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (code_point >= ranges[i].first && code_point <= ranges[i].last) return 1;
    }
    return 0;
}

static const char *infer__skip_ranges(const char *at, const char *end, const infer__character_range *ranges,
                                      size_t count) {
    while (at < end) {
        uint32_t code_point;
        const size_t size = infer__utf8_decode(at, (size_t)(end - at), &code_point);
        if (!infer__in_ranges(code_point, ranges, count)) break;
        at += size;
    }
    return at;
}
