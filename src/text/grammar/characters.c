/* Sets of characters, and the bytes that spell them: as UTF-8, or inside a JSON string. */

enum { INFER__LAST_CHARACTER = 0x10ffff, INFER__FIRST_SURROGATE = 0xd800, INFER__LAST_SURROGATE = 0xdfff };

static void infer__add_characters(infer__compiler *compiler, uint32_t first, uint32_t last) {
    const infer__character_range range = {first, last};
    if (first <= last) (void)INFER__LIST_ADD(compiler->logic, compiler->ranges, range);
}

/* The ranges added from index `first` on, or all other characters, as a chain of RANGE terms. */
static infer__term infer__character_set(infer__compiler *compiler, size_t first, int is_negated) {
    size_t count = compiler->ranges.count - first, kept = 0;
    infer__character_range *ranges = count ? compiler->ranges.items + first : NULL;
    compiler->ranges.count = first;
    if (count > 1) qsort(ranges, count, sizeof *ranges, infer__compare_first_words);
    for (size_t i = 0; i < count; i++) {
        if (kept && ranges[i].first <= ranges[kept - 1].last + 1) {
            ranges[kept - 1].last = INFER__MAX(ranges[kept - 1].last, ranges[i].last);
        } else {
            ranges[kept++] = ranges[i];
        }
    }
    infer__term set = INFER__NOTHING;
    uint32_t gap_end = INFER__LAST_CHARACTER + 1;
    while (kept--) {
        const infer__character_range range = ranges[kept];
        if (!is_negated) {
            set = infer__make(compiler->logic, INFER__RANGE, range.first, range.last, set);
        } else if (range.last + 1 < gap_end) {
            set = infer__make(compiler->logic, INFER__RANGE, range.last + 1, gap_end - 1, set);
        }
        gap_end = range.first;
    }
    return is_negated && gap_end ? infer__make(compiler->logic, INFER__RANGE, 0, gap_end - 1, set) : set;
}

/* Each of these writes a number as a few digits. The value is the bits in one. */
typedef enum infer__notation { INFER__IN_HEX = 4, INFER__IN_UTF8 = 6, INFER__IN_SURROGATES = 10 } infer__notation;

static infer__term infer__spell_range(infer__terms *terms, infer__notation notation, uint32_t first, uint32_t last,
                                      unsigned digits, uint32_t lead);

/* `lead` is what UTF-8 and surrogates add to the first digit, and 0 for later ones. */
static infer__term infer__spell_digit(infer__terms *terms, infer__notation notation, uint32_t first, uint32_t last,
                                      uint32_t lead) {
    if (notation == INFER__IN_UTF8)
        return infer__range(terms, first + (lead ? lead : 0x80), last + (lead ? lead : 0x80));
    if (notation == INFER__IN_SURROGATES) {
        const uint32_t base = lead ? lead : 0xdc00;
        const infer__term unit = infer__spell_range(terms, INFER__IN_HEX, base + first, base + last, 4, 0);
        return lead ? unit : infer__then(terms, infer__word(terms, "\\u"), unit);
    }
    const uint32_t letter = INFER__MAX(first, 10u);
    const infer__term lower = infer__range(terms, 'a' - 10 + letter, 'a' - 10 + last);
    const infer__term upper = infer__range(terms, 'A' - 10 + letter, 'A' - 10 + last);
    const infer__term decimal = infer__range(terms, '0' + first, '0' + INFER__MIN(last, 9u));
    return infer__choice(terms, decimal, infer__choice(terms, lower, upper));
}

static infer__term infer__spell_range(infer__terms *terms, infer__notation notation, uint32_t first, uint32_t last,
                                      unsigned digits, uint32_t lead) {
    if (!digits) return INFER__EMPTY;
    const unsigned shift = (digits - 1) * (unsigned)notation;
    const uint32_t low = (1u << shift) - 1;
    infer__term spelled = INFER__NOTHING;
    while (first <= last) { /* a partial block, whole blocks, and a partial block */
        uint32_t end = INFER__MIN(first | low, last);
        if (!(first & low) && end - first == low) end = ((last + 1) & ~low) - 1;
        const infer__term head = infer__spell_digit(terms, notation, first >> shift, end >> shift, lead);
        const infer__term tail = infer__spell_range(terms, notation, first & low, end & low, digits - 1, 0);
        spelled = infer__choice(terms, infer__then(terms, head, tail), spelled);
        first = end + 1;
    }
    return spelled;
}

/* Leaves out surrogates, as does the next. */
static infer__term infer__spell_utf8(infer__terms *terms, uint32_t first, uint32_t last) {
    static const struct {
        uint32_t first, last, size, lead;
    } forms[] = {
        {0x80, 0x7ff, 2, 0xc0}, {0x800, 0xd7ff, 3, 0xe0}, {0xe000, 0xffff, 3, 0xe0}, {0x10000, 0x10ffff, 4, 0xf0}};
    infer__term spelled = infer__range(terms, first, INFER__MIN(last, 0x7fu));
    for (size_t i = 0; i < INFER__COUNT(forms); i++) {
        const uint32_t from = INFER__MAX(first, forms[i].first), to = INFER__MIN(last, forms[i].last);
        const infer__term form = infer__spell_range(terms, INFER__IN_UTF8, from, to, forms[i].size, forms[i].lead);
        spelled = infer__choice(terms, form, spelled);
    }
    return spelled;
}

/* What follows "\u". */
static infer__term infer__spell_code_units(infer__terms *terms, uint32_t first, uint32_t last) {
    const infer__term low = infer__spell_range(terms, INFER__IN_HEX, first, INFER__MIN(last, 0xd7ffu), 4, 0);
    const infer__term high =
        infer__spell_range(terms, INFER__IN_HEX, INFER__MAX(first, 0xe000u), INFER__MIN(last, 0xffffu), 4, 0);
    const infer__term units = infer__choice(terms, low, high);
    if (last < 0x10000) return units;
    const uint32_t from = INFER__MAX(first, 0x10000u) - 0x10000;
    return infer__choice(terms, infer__spell_range(terms, INFER__IN_SURROGATES, from, last - 0x10000, 2, 0xd800),
                         units);
}

static infer__term infer__spell_plainly(infer__compiler *compiler, infer__term set) {
    infer__term spelled = INFER__NOTHING;
    for (; set; set = infer__node_of(compiler->logic, set).c) {
        const infer__node range = infer__node_of(compiler->logic, set);
        spelled = infer__choice(compiler->grammar, infer__spell_utf8(compiler->grammar, range.a, range.b), spelled);
    }
    return spelled;
}

/* A set of printable ASCII alone gets no "\u", so that names and enumerations are written as they are. */
static infer__term infer__spell_in_json(infer__compiler *compiler, infer__term set) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    static const infer__character_range unescaped[] = {{' ', '!'}, {'#', '['}, {']', INFER__LAST_CHARACTER}};
    infer__terms *terms = compiler->grammar;
    const infer__term note = infer__make(compiler->logic, INFER__NOTE_SPELLING, set, 0, 0);
    if (infer__node_of(compiler->logic, note).link) return infer__node_of(compiler->logic, note).link;

    infer__term raw = INFER__NOTHING, escapes = INFER__NOTHING, units = INFER__NOTHING;
    int needs_units = 0;
    for (; set; set = infer__node_of(compiler->logic, set).c) {
        const infer__node range = infer__node_of(compiler->logic, set);
        for (size_t i = 0; i < INFER__COUNT(unescaped); i++) {
            const uint32_t first = INFER__MAX(range.a, unescaped[i].first),
                           last = INFER__MIN(range.b, unescaped[i].last);
            raw = infer__choice(terms, infer__spell_utf8(terms, first, last), raw);
        }
        for (size_t i = 0; letters[i]; i++) {
            if ((uint32_t)meanings[i] < range.a || (uint32_t)meanings[i] > range.b) continue;
            escapes = infer__choice(terms, infer__single(terms, (uint32_t)letters[i]), escapes);
        }
        units = infer__choice(terms, infer__spell_code_units(terms, range.a, range.b), units);
        needs_units |= range.a < ' ' || range.b > '~';
    }
    if (needs_units) escapes = infer__choice(terms, infer__then(terms, infer__single(terms, 'u'), units), escapes);
    const infer__term escaped = infer__then(terms, infer__single(terms, '\\'), escapes);
    return infer__link(compiler->logic, note, infer__choice(terms, raw, escaped));
}
