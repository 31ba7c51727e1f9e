/* What reading GBNF and reading patterns have in common. */

typedef struct infer__scanner {
    infer__compiler *compiler;
    const char *at, *end;
    const char *problem, *problem_at; /* the first */
    int depth;
} infer__scanner;

/* Skips to the end, which stops every loop, and returns NOTHING. */
static infer__term infer__scan_fail(infer__scanner *scanner, const char *problem) {
    if (!scanner->problem) {
        scanner->problem = problem;
        scanner->problem_at = scanner->at;
    }
    scanner->at = scanner->end;
    return INFER__NOTHING;
}

static int infer__scan_sees(const infer__scanner *scanner, const char *any_of) {
    return scanner->at < scanner->end && *scanner->at && strchr(any_of, *scanner->at);
}

static int infer__scan_word(infer__scanner *scanner, const char *word) {
    const size_t size = strlen(word);
    if ((size_t)(scanner->end - scanner->at) < size || memcmp(scanner->at, word, size) != 0) return 0;
    scanner->at += size;
    return 1;
}

static void infer__scan_skip(infer__scanner *scanner, const char *any_of) {
    while (infer__scan_sees(scanner, any_of)) scanner->at++;
}

static uint32_t infer__scan_character(infer__scanner *scanner) {
    if (scanner->at == scanner->end) return infer__scan_fail(scanner, "the text ends too soon");
    uint32_t character;
    const size_t size = infer__utf8_decode(scanner->at, (size_t)(scanner->end - scanner->at), &character);
    if (character == INFER__INVALID_CHARACTER) return infer__scan_fail(scanner, "the text is not UTF-8");
    scanner->at += size;
    return character;
}

/* A character's number, in `least` to `most` hexadecimal digits. */
static uint32_t infer__scan_hex(infer__scanner *scanner, int least, int most) {
    uint32_t value = 0;
    int count = 0;
    for (; count < most && infer__scan_sees(scanner, "0123456789abcdefABCDEF"); count++, scanner->at++) {
        value = value * 16 + (uint32_t)(*scanner->at <= '9' ? *scanner->at - '0' : (*scanner->at | 0x20) - 'a' + 10);
    }
    if (count < least) return infer__scan_fail(scanner, "expected a hexadecimal digit");
    return value > INFER__LAST_CHARACTER ? infer__scan_fail(scanner, "there is no such character") : value;
}

/* Leaves `*value` alone, and returns 0, if there is no number. */
static int infer__scan_count(infer__scanner *scanner, uint32_t *value) {
    if (!infer__scan_sees(scanner, "0123456789")) return 0;
    for (*value = 0; infer__scan_sees(scanner, "0123456789"); scanner->at++) {
        if (*value >= 100000000) return (int)infer__scan_fail(scanner, "the number is too large");
        *value = *value * 10 + (uint32_t)(*scanner->at - '0');
    }
    return 1;
}

/* Applies a *, +, ? or {m,n} to `*term`, if one comes next. `blanks` may stand between the braces. */
static int infer__scan_repeat(infer__scanner *scanner, infer__terms *terms, const char *blanks, infer__term *term) {
    if (!infer__scan_sees(scanner, "*+?{")) return 0;
    const char *start = scanner->at++;
    uint32_t least = *start == '+', most = *start == '?' ? 1 : INFER__UNBOUNDED;
    if (*start == '{') {
        infer__scan_skip(scanner, blanks);
        int has_number = infer__scan_count(scanner, &least);
        infer__scan_skip(scanner, blanks);
        if (infer__scan_word(scanner, ",")) {
            infer__scan_skip(scanner, blanks);
            has_number |= infer__scan_count(scanner, &most);
            infer__scan_skip(scanner, blanks);
        } else {
            most = least;
        }
        if (scanner->problem) return 0;
        if (!has_number || !infer__scan_word(scanner, "}")) {
            scanner->at = start;
            return 0;
        }
        if (least > most) return (int)infer__scan_fail(scanner, "the counts of a repetition are in the wrong order");
    }
    *term = infer__repeat(terms, *term, least, most);
    return 1;
}
