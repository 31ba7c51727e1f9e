/* UTF-8: its characters, and places in a text. */

enum {
    INFER__UTF8_MAX = 4,                   /* bytes in a character */
    INFER__REPLACEMENT_CHARACTER = 0xfffd, /* what invalid bytes are shown as */
    INFER__INVALID_CHARACTER = 0x110000    /* one past the last code point */
};

/* The size of the character that `lead` begins, or 0 if it can begin none. */
static size_t infer__utf8_size(unsigned char lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    if (lead < 0xe0) return 2;
    return lead < 0xf0 ? 3 : 4;
}

/* Reads the character at the start of `text`, whose `size` is at least 1, and returns the bytes it takes. Where they
 * are invalid or cut off, `*code_point` is INFER__INVALID_CHARACTER and the result covers the longest start of a valid
 * character, or one byte: the unit that Unicode replaces with one U+FFFD. */
static size_t infer__utf8_decode(const char *text, size_t size, uint32_t *code_point) {
    const unsigned char *bytes = (const unsigned char *)text;
    const size_t needed = infer__utf8_size(bytes[0]);
    *code_point = needed == 1 ? (uint32_t)bytes[0] : (uint32_t)INFER__INVALID_CHARACTER;
    if (needed <= 1) return 1;

    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    unsigned lowest = 0x80, highest = 0xbf;
    if (bytes[0] == 0xe0) lowest = 0xa0;
    if (bytes[0] == 0xed) highest = 0x9f;
    if (bytes[0] == 0xf0) lowest = 0x90;
    if (bytes[0] == 0xf4) highest = 0x8f;

    uint32_t value = bytes[0] & (0x7fu >> needed);
    for (size_t i = 1; i < needed; i++) {
        if (i == size || bytes[i] < lowest || bytes[i] > highest) return i;
        value = value << 6 | (bytes[i] & 0x3fu);
        lowest = 0x80;
        highest = 0xbf;
    }
    *code_point = value;
    return needed;
}

/* Writes up to INFER__UTF8_MAX bytes and returns how many. Surrogates and values past U+10FFFF are written as U+FFFD.
 */
static size_t infer__utf8_encode(uint32_t code_point, char *out) {
    if (code_point < 0x80) {
        out[0] = (char)code_point;
        return 1;
    }
    if (code_point >= INFER__INVALID_CHARACTER || (code_point >= 0xd800 && code_point <= 0xdfff)) {
        code_point = INFER__REPLACEMENT_CHARACTER;
    }
    const size_t size = 2 + (size_t)(code_point >= 0x800) + (size_t)(code_point >= 0x10000);
    for (size_t i = size - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code_point & 0x3f));
        code_point >>= 6;
    }
    out[0] = (char)((0xf00u >> size & 0xff) | code_point);
    return size;
}

/* How many bytes at the end of `text`, from 0 to 3, begin a character that more bytes could finish. */
static size_t infer__utf8_unfinished(const char *text, size_t size) {
    for (size_t tail = 1; tail < INFER__UTF8_MAX && tail <= size; tail++) {
        const char *start = text + size - tail;
        uint32_t code_point;
        if (infer__utf8_size((unsigned char)*start) <= tail) continue;
        if (infer__utf8_decode(start, tail, &code_point) == tail) return tail;
    }
    return 0;
}

static void infer__skip_byte_order_mark(const char **text, size_t *size) {
    for (; *size >= 3 && !memcmp(*text, "\xef\xbb\xbf", 3); *size -= 3) *text += 3;
}

enum { INFER__PLACE_ROOM = 64 };

/* Writes "line 2, column 7". */
static void infer__describe_place(const char *text, size_t offset, char out[INFER__PLACE_ROOM]) {
    unsigned long line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        const int ends_line = text[i] == '\n' || (text[i] == '\r' && (i + 1 == offset || text[i + 1] != '\n'));
        line += (unsigned long)ends_line;
        column = ends_line ? 1 : column + ((text[i] & 0xc0) != 0x80);
    }
    snprintf(out, INFER__PLACE_ROOM, "line %lu, column %lu", line, column);
}
