/* WordPiece, as BERT does it: text is cleaned and cut into words, and each word into its longest tokens from the left.
 * GGUF marks the tokens that begin a word with a space, where BERT marks the others with "##". */

enum {
    INFER__WORDPIECE_CHARACTERS = 100, /* a longer word is unknown */
    INFER__FOLD_PARTS = 3
};

/* Splits a Hangul syllable into its two or three letters (The Unicode Standard, section 3.12). */
static size_t infer__split_hangul(uint32_t syllable, uint32_t *parts) {
    const uint32_t vowels = 21, finals = 28;
    const uint32_t index = syllable - 0xac00;
    parts[0] = 0x1100 + index / (vowels * finals);
    parts[1] = 0x1161 + index / finals % vowels;
    parts[2] = 0x11a7 + index % finals;
    return index % finals ? 3 : 2;
}

/* Decomposes a character that is no accent, drops its accents and lowers its case. Returns the number of parts. */
static size_t infer__fold(uint32_t code_point, uint32_t *parts) {
    parts[0] = code_point;
    if (code_point < 0x80) {
        if (code_point >= 'A' && code_point <= 'Z') parts[0] += 'a' - 'A';
        return 1;
    }
    if (code_point >= 0xac00 && code_point <= 0xd7a3) return infer__split_hangul(code_point, parts);

    const size_t split = infer__find_range(infer__fold_splits, INFER__COUNT(infer__fold_splits), code_point);
    if (infer__fold_splits[split] == code_point) {
        memcpy(parts, infer__fold_split_parts[split], sizeof infer__fold_split_parts[split]);
        return parts[2] ? 3 : 2;
    }
    const size_t index = infer__find_range(infer__fold_runs, INFER__COUNT(infer__fold_runs), code_point << 8 | 0xff);
    const uint32_t run = infer__fold_runs[index], place = code_point - (run >> 8);
    if (place <= (run & 63)) parts[0] = infer__fold_targets[index] + (place & infer__fold_masks[run >> 6 & 3]);
    return 1;
}

/* Punctuation and Chinese characters are words of their own. */
static int infer__wordpiece_stands_alone(uint32_t code_point, unsigned class_bit) {
    static const infer__character_range chinese[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                                     {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                                     {0x2f800, 0x2fa1f}};
    if (class_bit == INFER__CLASS_PUNCTUATION) return 1;
    if (code_point < 0x80) return class_bit == INFER__CLASS_SYMBOL;
    return infer__in_ranges(code_point, chinese, INFER__COUNT(chinese));
}

typedef struct infer__wordpiece_reader {
    const char *at, *end;
    int folds;
    uint32_t parts[INFER__FOLD_PARTS]; /* what the last character read became */
    size_t part_count, parts_taken;
} infer__wordpiece_reader;

/* Makes `parts[parts_taken]` the next character of the cleaned text. Returns 0 at the end. */
static int infer__wordpiece_peek(infer__wordpiece_reader *reader) {
    while (reader->parts_taken == reader->part_count) {
        if (reader->at == reader->end) return 0;
        const infer__character character = infer__character_at(reader->at, reader->end);
        const uint32_t code_point = character.code_point;
        reader->at = character.next;
        const int is_control = character.class_bit == INFER__CLASS_CONTROL || code_point == '\v' ||
                               code_point == '\f' || code_point == 0x85;
        const int is_invalid = code_point == INFER__REPLACEMENT_CHARACTER || code_point == INFER__INVALID_CHARACTER;
        if (is_control || is_invalid || (reader->folds && character.class_bit == INFER__CLASS_ACCENT)) continue;
        reader->parts[0] = code_point;
        reader->part_count = reader->folds ? infer__fold(code_point, reader->parts) : 1;
        reader->parts_taken = 0;
    }
    return 1;
}

typedef struct infer__wordpiece_word {
    size_t characters, size;
    char bytes[1 + INFER__WORDPIECE_CHARACTERS * INFER__UTF8_MAX]; /* a space, then the first characters */
} infer__wordpiece_word;

/* Returns 0 if no word is left. */
static int infer__wordpiece_read_word(infer__wordpiece_reader *reader, infer__wordpiece_word *word) {
    word->bytes[0] = ' ';
    word->size = 1;
    word->characters = 0;
    while (infer__wordpiece_peek(reader)) {
        const uint32_t code_point = reader->parts[reader->parts_taken];
        const unsigned class_bit = infer__class_of(code_point);
        const int is_space = (class_bit & INFER__CLASS_SPACE) != 0;
        const int stands_alone = infer__wordpiece_stands_alone(code_point, class_bit);
        if (word->characters && (is_space || stands_alone)) break;
        reader->parts_taken++;
        if (is_space) continue;
        if (word->characters++ < INFER__WORDPIECE_CHARACTERS)
            word->size += infer__utf8_encode(code_point, word->bytes + word->size);
        if (stands_alone) break;
    }
    return word->characters > 0;
}

/* Stores up to INFER__WORDPIECE_CHARACTERS ids and returns how many, or 0 if tokens cannot spell the whole word. */
static size_t infer__wordpiece_match(const infer__vocabulary *vocabulary, const infer__wordpiece_word *word,
                                     int32_t *ids) {
    if (word->characters > INFER__WORDPIECE_CHARACTERS) return 0;
    size_t count = 0;
    for (size_t start = 0; start < word->size; count++) {
        const size_t shortest = INFER__MAX(start + 1, 2); /* the space alone is no piece */
        size_t end = word->size;
        while ((ids[count] = infer__vocabulary_find(vocabulary, word->bytes + start, end - start)) == INFER__NO_TOKEN) {
            do {
                if (end-- == shortest) return 0;
            } while ((word->bytes[end] & 0xc0) == 0x80);
        }
        start = end;
    }
    return count;
}
