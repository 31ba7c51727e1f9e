/* Reads the regular expressions of JSON Schema, which are JavaScript's, into terms over characters. */

static infer__term infer__any_character(infer__terms *terms) {
    return infer__range(terms, 0, INFER__LAST_CHARACTER);
}

static void infer__add_character_set(infer__compiler *compiler, infer__term set) {
    for (; set; set = infer__node_of(compiler->logic, set).c) {
        const infer__node range = infer__node_of(compiler->logic, set);
        infer__add_characters(compiler, range.a, range.b);
    }
}

/* Reads what follows "\p". */
static void infer__pattern_property(infer__scanner *scanner) {
    static const struct {
        const char *name;
        unsigned classes;
    } properties[] = {
        {"{L}", INFER__CLASS_LETTER}, {"{Letter}", INFER__CLASS_LETTER}, {"{Ll}", INFER__CLASS_LOWER},
        {"{M}", INFER__CLASS_MARK},   {"{N}", INFER__CLASS_NUMBER},      {"{Number}", INFER__CLASS_NUMBER},
        {"{S}", INFER__CLASS_SYMBOL}, {"{P}", INFER__CLASS_PUNCTUATION}, {"{Lu}", INFER__CLASS_UPPER}};
    unsigned classes = 0;
    for (size_t i = 0; i < INFER__COUNT(properties) && !classes; i++) {
        if (infer__scan_word(scanner, properties[i].name)) classes = properties[i].classes;
    }
    if (!classes) infer__scan_fail(scanner, "this Unicode property is not supported");
    const size_t count = INFER__COUNT(infer__class_ranges);
    for (uint32_t at = 0, end; classes && at <= INFER__LAST_CHARACTER; at = end) {
        const size_t i = infer__find_range(infer__class_ranges, count, at << 4 | 15);
        end = i + 1 < count ? infer__class_ranges[i + 1] >> 4 : INFER__LAST_CHARACTER + 1;
        if (at < 0x80 || (infer__class_ranges[i] & 15) == INFER__ALTERNATING_CASE) end = at + 1;
        /* The tables count title case, which these two blocks hold, as upper case. */
        if (classes == INFER__CLASS_UPPER && ((end > 0x1c4 && at <= 0x1f2) || (end > 0x1f88 && at < 0x2000))) continue;
        if (infer__class_of(at) & classes) infer__add_characters(scanner->compiler, at, end - 1);
    }
    scanner->compiler->steps += (uint32_t)count * 4;
    infer__compile_step(scanner->compiler);
}

/* Adds the characters of \d, \w, \s, \p or their opposites, if one comes next. Languages disagree on a few spaces,
 * which are left out either way: `is_excluded` says that the set is going to be negated. */
static int infer__pattern_shorthand(infer__scanner *scanner, int is_excluded) {
    static const infer__character_range words[] = {{'0', '9'}, {'A', 'Z'}, {'a', 'z'}, {'_', '_'}};
    static const infer__character_range spaces[] = {
        {9, 13},          {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
        {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0x1c, 0x1f},     {0x85, 0x85},     {0xfeff, 0xfeff}};
    enum { DISPUTED_SPACES = 3 };
    infer__compiler *compiler = scanner->compiler;
    if (!infer__scan_word(scanner, "\\")) return 0;
    if (!infer__scan_sees(scanner, "dDwWsSpP")) {
        scanner->at--;
        return 0;
    }
    const int is_opposite = *scanner->at < 'a', letter = *scanner->at++ | 0x20;
    const size_t first = compiler->ranges.count;
    const infer__character_range *ranges = letter == 's' ? spaces : words;
    size_t count = letter == 'w' ? INFER__COUNT(words) : letter == 'd';
    if (letter == 's') count = INFER__COUNT(spaces) - (is_opposite == is_excluded ? DISPUTED_SPACES : 0);
    if (letter == 'p') infer__pattern_property(scanner);
    for (size_t i = 0; i < count; i++) infer__add_characters(compiler, ranges[i].first, ranges[i].last);
    if (is_opposite) infer__add_character_set(compiler, infer__character_set(compiler, first, 1));
    return 1;
}

static uint32_t infer__pattern_character(infer__scanner *scanner) {
    static const char letters[] = "tnvfr0", meanings[] = "\t\n\v\f\r";
    if (!infer__scan_word(scanner, "\\")) return infer__scan_character(scanner);
    if (infer__scan_sees(scanner, letters)) return (uint32_t)meanings[strchr(letters, *scanner->at++) - letters];
    if (infer__scan_word(scanner, "x")) return infer__scan_hex(scanner, 2, 2);
    if (infer__scan_word(scanner, "c")) return infer__scan_character(scanner) % 32;
    if (infer__scan_word(scanner, "u{")) {
        const uint32_t character = infer__scan_hex(scanner, 1, 6);
        return infer__scan_word(scanner, "}") ? character : infer__scan_fail(scanner, "expected '}'");
    }
    if (infer__scan_word(scanner, "u")) {
        const uint32_t unit = infer__scan_hex(scanner, 4, 4);
        if (unit >> 10 != 0xd800 >> 10 || !infer__scan_word(scanner, "\\u")) return unit;
        return 0x10000 + ((unit & 0x3ff) << 10) + (infer__scan_hex(scanner, 4, 4) & 0x3ff);
    }
    if (infer__scan_sees(scanner, "bB")) return infer__scan_fail(scanner, "word boundaries are not supported");
    if (infer__scan_sees(scanner, "123456789k")) return infer__scan_fail(scanner, "back-references are not supported");
    const uint32_t character = infer__scan_character(scanner);
    return (character | 0x20) - 'a' < 26 ? infer__scan_fail(scanner, "unknown escape") : character;
}

static infer__term infer__pattern_class(infer__scanner *scanner) {
    const int is_negated = infer__scan_word(scanner, "^");
    while (!scanner->problem && !infer__scan_word(scanner, "]")) {
        if (infer__pattern_shorthand(scanner, is_negated)) continue;
        const uint32_t first = infer__pattern_character(scanner);
        uint32_t last = first;
        if (scanner->end - scanner->at > 1 && scanner->at[1] != ']' && infer__scan_word(scanner, "-")) {
            if (infer__pattern_shorthand(scanner, is_negated)) {
                infer__add_characters(scanner->compiler, '-', '-');
            } else {
                last = infer__pattern_character(scanner);
            }
        }
        if (first > last) infer__scan_fail(scanner, "the ends of a range are in the wrong order");
        infer__add_characters(scanner->compiler, first, last);
    }
    return infer__character_set(scanner->compiler, 0, is_negated);
}

static infer__term infer__pattern_choices(infer__scanner *scanner);

static infer__term infer__pattern_group(infer__scanner *scanner) {
    infer__terms *terms = scanner->compiler->logic;
    const int must_follow = infer__scan_word(scanner, "?="), must_not = !must_follow && infer__scan_word(scanner, "?!");
    if (infer__scan_word(scanner, "?<") || infer__scan_word(scanner, "?P<")) {
        if (infer__scan_sees(scanner, "=!")) return infer__scan_fail(scanner, "look-behind is not supported");
        while (!scanner->problem && !infer__scan_word(scanner, ">")) infer__scan_character(scanner);
    } else if (!infer__scan_word(scanner, "?:") && infer__scan_sees(scanner, "?")) {
        return infer__scan_fail(scanner, "flags are not supported");
    }
    if (scanner->depth == INFER__NESTING_MAX) return infer__scan_fail(scanner, "groups are nested more than 256 deep");
    scanner->depth++;
    const infer__term group = infer__pattern_choices(scanner);
    scanner->depth--;
    if (!infer__scan_word(scanner, ")")) return infer__scan_fail(scanner, "expected ')'");
    if (!must_follow && !must_not) return group;
    const infer__term ahead = infer__then(terms, group, INFER__ANYTHING);
    return infer__make(terms, INFER__LOOK_AHEAD, must_not ? infer__not(terms, ahead) : ahead, 0, 0);
}

static infer__term infer__pattern_element(infer__scanner *scanner) {
    infer__compiler *compiler = scanner->compiler;
    if (infer__scan_word(scanner, "(")) return infer__pattern_group(scanner);
    if (infer__scan_word(scanner, "[")) return infer__pattern_class(scanner);
    if (infer__scan_word(scanner, "^") || infer__scan_word(scanner, "\\A")) {
        return infer__make(compiler->logic, INFER__AT_START, 0, 0, 0);
    }
    if (infer__scan_word(scanner, "$") || infer__scan_word(scanner, "\\Z") || infer__scan_word(scanner, "\\z")) {
        return infer__make(compiler->logic, INFER__AT_END, 0, 0, 0);
    }
    if (infer__scan_word(scanner, ".")) {
        infer__add_characters(compiler, '\n', '\n');
        infer__add_characters(compiler, '\r', '\r');
        infer__add_characters(compiler, 0x2028, 0x2029);
        return infer__character_set(compiler, 0, 1);
    }
    if (infer__scan_sees(scanner, "*+?")) return infer__scan_fail(scanner, "there is nothing to repeat");
    if (infer__pattern_shorthand(scanner, 0)) return infer__character_set(compiler, 0, 0);
    return infer__single(compiler->logic, infer__pattern_character(scanner));
}

static infer__term infer__pattern_choices(infer__scanner *scanner) {
    infer__terms *terms = scanner->compiler->logic;
    const size_t first_choice = terms->operand_count;
    do {
        const size_t first = terms->operand_count;
        while (scanner->at < scanner->end && !infer__scan_sees(scanner, "|)") && !terms->err->code) {
            infer__term element = infer__pattern_element(scanner);
            if (infer__scan_repeat(scanner, terms, "", &element)) infer__scan_word(scanner, "?"); /* lazy is the same */
            infer__gather(terms, element);
        }
        infer__gather(terms, infer__join_sequence(terms, first));
    } while (infer__scan_word(scanner, "|"));
    return infer__combine(terms, INFER__ANY_OF, first_choice);
}

/* One of the library's own patterns, which must match a whole text. */
static infer__term infer__own_pattern(infer__compiler *compiler, const char *text) {
    infer__scanner scanner = {compiler, text, text + strlen(text), NULL, NULL, 0};
    return infer__pattern_choices(&scanner);
}

/* A schema's pattern, which may match anywhere in a text. `offset` is that of its keyword. */
static infer__term infer__search_pattern(infer__compiler *compiler, infer_string text, const char *keyword,
                                         size_t offset) {
    infer__terms *terms = compiler->logic;
    infer__scanner scanner = {compiler, text.data, text.data + text.length, NULL, NULL, 0};
    const infer__term pattern = infer__then(terms, infer__pattern_choices(&scanner), INFER__ANYTHING);
    if (scanner.at < scanner.end) infer__scan_fail(&scanner, "a ')' closes nothing");
    if (scanner.problem) {
        return infer__fail_at(compiler, INFER_ERROR_UNSUPPORTED, offset, "cannot enforce '%s': %s, in %s", keyword,
                              scanner.problem, text.data);
    }
    if (text.data[0] == '^' && !memchr(text.data, '|', text.length) && !strchr("*?{", text.data[1])) return pattern;
    return infer__then(terms, infer__repeat(terms, infer__any_character(terms), 0, INFER__UNBOUNDED), pattern);
}
