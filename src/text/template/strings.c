/* The methods of strings, and the filters that work on text. */

enum { INFER__PY_LEFT = 1, INFER__PY_RIGHT = 2, INFER__PY_RAISES = 4 };

static infer__py infer__py_stripped(infer__jinja *j, infer__py text, infer__py chars, int sides) {
    for (int side = INFER__PY_LEFT; side <= INFER__PY_RIGHT; side++) {
        while ((sides & side) && text.size && infer__jinja_spend(j, 1)) {
            const uint32_t at = side == INFER__PY_LEFT ? 0 : text.size - 1;
            if (chars.type == INFER__PY_NONE ? !infer__py_is_space(text.as.chars[at])
                                             : !infer__py_contains(j, chars, infer__py_part(text, at, at + 1))) {
                break;
            }
            text = side == INFER__PY_LEFT ? infer__py_part(text, 1, text.size) : infer__py_part(text, 0, at);
        }
    }
    return text;
}

static infer__py infer__py_strip(infer__jinja *j, const infer__py_call *call) {
    return infer__py_stripped(j, infer__py_str(j, call->self), call->at[0], call->variant);
}

/* Covers the Latin, Greek, Cyrillic and Armenian alphabets. */
static uint32_t infer__py_recased(uint32_t code, int to_upper) {
    /* The first and last capital, and the distance to the small letters. At a distance of 1 the two take turns. */
    static const int32_t runs[][3] = {{'A', 'Z', 32},     {0xc0, 0xd6, 32},   {0xd8, 0xde, 32},    {0x100, 0x12e, 1},
                                      {0x132, 0x136, 1},  {0x139, 0x147, 1},  {0x14a, 0x176, 1},   {0x178, 0x178, -121},
                                      {0x179, 0x17d, 1},  {0x1a0, 0x1a4, 1},  {0x1af, 0x1af, 1},   {0x1cd, 0x1db, 1},
                                      {0x1f8, 0x21e, 1},  {0x386, 0x386, 38}, {0x388, 0x38a, 37},  {0x38c, 0x38c, 64},
                                      {0x38e, 0x38f, 63}, {0x391, 0x3a1, 32}, {0x3a3, 0x3ab, 32},  {0x3a3, 0x3a3, 31},
                                      {0x400, 0x40f, 80}, {0x410, 0x42f, 32}, {0x460, 0x480, 1},   {0x48a, 0x4be, 1},
                                      {0x4d0, 0x52e, 1},  {0x531, 0x556, 48}, {0x1e00, 0x1e94, 1}, {0x1ea0, 0x1efe, 1}};
    for (size_t i = 0; i < (code < 0x80 ? 1 : INFER__COUNT(runs)); i++) {
        const int32_t *run = runs[i], capital = (int32_t)code - (to_upper ? run[2] : 0);
        if (capital < run[0] || capital > run[1] || (run[2] == 1 && (capital - run[0]) % 2)) continue;
        return (uint32_t)(to_upper ? capital : capital + run[2]);
    }
    return code;
}

enum { INFER__PY_LOWER, INFER__PY_UPPER, INFER__PY_CAPITALIZE, INFER__PY_TITLE, INFER__PY_TITLE_FILTER };

static int infer__py_is_cased(infer__py text, uint32_t at) {
    return at < text.size &&
           (infer__class_of(INFER__CODE(text.as.chars[at])) & (INFER__CLASS_UPPER | INFER__CLASS_LOWER));
}

static infer__py infer__py_with_case(infer__jinja *j, infer__py text, int style) {
    enum { SHARP_S = 0xdf, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
    infer__py out = infer__py_new(INFER__PY_STR);
    for (uint32_t i = 0; i < text.size && infer__jinja_spend(j, 4); i++) {
        const uint32_t code = INFER__CODE(text.as.chars[i]), origin = text.as.chars[i] & INFER__FOREIGN;
        const int follows_letter = i && infer__py_is_cased(text, i - 1);
        int to_upper = style == INFER__PY_UPPER || (style > INFER__PY_UPPER && !i);
        if (style == INFER__PY_TITLE) to_upper = !follows_letter;
        if (style == INFER__PY_TITLE_FILTER && i) {
            infer__py before = infer__py_part(text, i - 1, i);
            to_upper = infer__py_is_space(before.as.chars[0]) || infer__py_shift(&before, "-({[<");
        }
        if (to_upper && code == SHARP_S) {
            infer__py_put_ascii(j, &out, "SS", origin);
        } else if (!to_upper && code == SIGMA && follows_letter && !infer__py_is_cased(text, i + 1)) {
            infer__py_put(j, &out, FINAL_SIGMA | origin);
        } else {
            infer__py_put(j, &out, infer__py_recased(code, to_upper) | origin);
        }
    }
    return out;
}

static infer__py infer__py_change_case(infer__jinja *j, const infer__py_call *call) {
    return infer__py_with_case(j, infer__py_str(j, call->self), call->variant);
}

/* isdigit and its kin. The variant is the classes allowed; for a case, only cased letters count. */
static infer__py infer__py_is_of_class(infer__jinja *j, const infer__py_call *call) {
    const unsigned cased = INFER__CLASS_UPPER | INFER__CLASS_LOWER, allowed = (unsigned)call->variant;
    const infer__py text = infer__py_str(j, call->self);
    unsigned seen = 0;
    infer__jinja_spend(j, text.size);
    for (uint32_t i = 0; i < text.size; i++) seen |= infer__class_of(INFER__CODE(text.as.chars[i]));
    if (!(allowed & ~cased)) seen &= cased;
    return infer__py_bool(seen && !(seen & ~allowed));
}

static infer__py infer__py_split(infer__jinja *j, const infer__py_call *call) {
    const int is_backward = call->variant == INFER__PY_RIGHT, at_spaces = call->at[0].type == INFER__PY_NONE;
    infer__py rest = call->self, parts = infer__py_new(INFER__PY_LIST);
    const infer__py separator = at_spaces ? call->at[0] : infer__py_need_str(j, call->at[0]);
    if (!at_spaces && !separator.size) return infer__jinja_fail(j, "the separator is empty");
    for (int64_t splits = INFER__MAX(infer__py_need_int(j, call->at[1], -1), -1); !j->error.code; splits--) {
        int64_t at = is_backward ? (int64_t)rest.size - separator.size : 0;
        if (at_spaces) {
            rest = infer__py_stripped(j, rest, separator, call->variant);
            if (!rest.size) break;
            at = is_backward ? rest.size - 1 : 0;
            while (at >= 0 && at < rest.size && !infer__py_is_space(rest.as.chars[at])) at += is_backward ? -1 : 1;
            infer__jinja_spend(j, (size_t)(is_backward ? rest.size - at : at));
        } else {
            at = infer__py_find(j, rest, separator, at, is_backward ? -1 : 1);
        }
        if (!splits || at < 0 || at == rest.size) {
            infer__py_push(j, &parts, rest);
            break;
        }
        const infer__py before = infer__py_part(rest, 0, (size_t)at);
        const infer__py after = infer__py_part(rest, (size_t)at + (at_spaces ? 1 : separator.size), rest.size);
        infer__py_push(j, &parts, is_backward ? after : before);
        rest = is_backward ? before : after;
    }
    return is_backward ? infer__py_reversed(j, parts) : parts;
}

static infer__py infer__py_lines(infer__jinja *j, infer__py text, int keeps_ends) {
    infer__py lines = infer__py_new(INFER__PY_LIST);
    uint32_t start = 0;
    for (uint32_t i = 0; i < text.size && infer__jinja_spend(j, 1); i++) {
        const uint32_t code = INFER__CODE(text.as.chars[i]), end = i;
        if ((code < '\n' || code > '\r') && (code < 0x1c || code > 0x1e) && code != 0x85 && (code | 1) != 0x2029)
            continue;
        i += code == '\r' && i + 1 < text.size && INFER__CODE(text.as.chars[i + 1]) == '\n';
        infer__py_push(j, &lines, infer__py_part(text, start, keeps_ends ? i + 1 : end));
        start = i + 1;
    }
    if (start < text.size) infer__py_push(j, &lines, infer__py_part(text, start, text.size));
    return lines;
}

static infer__py infer__py_splitlines(infer__jinja *j, const infer__py_call *call) {
    return infer__py_lines(j, call->self, infer__py_truth(call->at[0]));
}

static infer__py infer__py_indent(infer__jinja *j, const infer__py_call *call) {
    infer__py text = infer__py_need_str(j, call->self), out = infer__py_new(INFER__PY_STR), indent = call->at[0];
    if (indent.type != INFER__PY_STR)
        indent = infer__py_repeat(j, infer__py_text(j, " "), infer__py_need_int(j, indent, 4));
    infer__py_put(j, &text, '\n');
    const infer__py lines = infer__py_lines(j, text, 0);
    for (uint32_t i = 0; i < lines.size; i++) {
        if (i) infer__py_put(j, &out, '\n');
        if (i ? lines.as.items[i].size || infer__py_truth(call->at[2]) : infer__py_truth(call->at[1])) {
            infer__py_append(j, &out, indent);
        }
        infer__py_append(j, &out, lines.as.items[i]);
    }
    return out;
}

/* The filter, whose variant is 1, takes values of any type. */
static infer__py infer__py_replace(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = infer__py_str(j, call->self);
    const infer__py old = (call->variant ? infer__py_str : infer__py_need_str)(j, call->at[0]);
    const infer__py replacement = (call->variant ? infer__py_str : infer__py_need_str)(j, call->at[1]);
    infer__py out = infer__py_new(INFER__PY_STR);
    size_t done = 0;
    for (int64_t left = INFER__MAX(infer__py_need_int(j, call->at[2], -1), -1), at = 0; left; left--) {
        at = infer__py_find(j, text, old, at, 1);
        if (at < 0) break;
        infer__py_append(j, &out, infer__py_part(text, done, (size_t)at));
        infer__py_append(j, &out, replacement);
        done = (size_t)at + old.size;
        at += INFER__MAX(old.size, 1);
    }
    if (!done && !out.size) return text;
    infer__py_append(j, &out, infer__py_part(text, done, text.size));
    return out;
}

static int infer__py_has_end(infer__jinja *j, infer__py text, infer__py end, int side) {
    if (end.size > text.size) return 0;
    return infer__py_shared(j, infer__py_part(text, side == INFER__PY_LEFT ? 0 : text.size - end.size, text.size),
                            end) == end.size;
}

static infer__py infer__py_starts_or_ends(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = infer__py_slice(j, call->self, call->at[1], call->at[2], 1);
    const int is_tuple = call->at[0].type == INFER__PY_TUPLE;
    for (uint32_t i = 0; i < (is_tuple ? call->at[0].size : 1) && infer__jinja_step(j); i++) {
        const infer__py end = infer__py_need_str(j, is_tuple ? call->at[0].as.items[i] : call->at[0]);
        if (infer__py_has_end(j, text, end, call->variant)) return infer__py_bool(1);
    }
    return infer__py_bool(0);
}

static infer__py infer__py_remove_end(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = call->self, end = infer__py_need_str(j, call->at[0]);
    if (!infer__py_has_end(j, text, end, call->variant)) return text;
    return call->variant == INFER__PY_LEFT ? infer__py_part(text, end.size, text.size)
                                           : infer__py_part(text, 0, text.size - end.size);
}

static int64_t infer__py_find_from(infer__jinja *j, infer__py text, infer__py part, int side) {
    if (side & INFER__PY_LEFT) return infer__py_find(j, text, part, 0, 1);
    return infer__py_find(j, text, part, (int64_t)text.size - part.size, -1);
}

/* find, index and their kin, and with no side count. */
static infer__py infer__py_search(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = infer__py_slice(j, call->self, call->at[1], call->at[2], 1);
    const infer__py part = infer__py_need_str(j, call->at[0]);
    int64_t at = 0, count = 0;
    if (!call->variant) {
        for (; (at = infer__py_find(j, text, part, at, 1)) >= 0; at += INFER__MAX(part.size, 1)) count++;
        return infer__py_int(count);
    }
    at = infer__py_find_from(j, text, part, call->variant);
    if (at < 0 && (call->variant & INFER__PY_RAISES)) return infer__jinja_fail(j, "the substring is not found");
    return infer__py_int(at < 0 ? -1 : at + (text.as.chars - call->self.as.chars));
}

static infer__py infer__py_partition(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = call->self, separator = infer__py_need_str(j, call->at[0]);
    const int64_t at = infer__py_find_from(j, text, separator, call->variant);
    const size_t start = at >= 0 ? (size_t)at : call->variant == INFER__PY_LEFT ? text.size : 0;
    const size_t end = start + (at >= 0 ? separator.size : 0);
    infer__py parts = infer__py_new(INFER__PY_TUPLE);
    infer__py_push_two(j, &parts, infer__py_part(text, 0, start), infer__py_part(text, start, end));
    infer__py_push(j, &parts, infer__py_part(text, end, text.size));
    return parts;
}

/* The variant is the alignment, as str.format writes it. */
static infer__py infer__py_pad(infer__jinja *j, const infer__py_call *call) {
    infer__py text = infer__py_str(j, call->self), out = infer__py_new(INFER__PY_STR);
    const int64_t width = infer__py_need_int(j, call->at[0], 80);
    infer__py_field field = {' ', (uint32_t)call->variant, 0, 0, (int)INFER__MAX(0, INFER__MIN(width, 1 << 30)), -1};
    if (call->at[1].type == INFER__PY_STR && call->at[1].size) field.fill = call->at[1].as.chars[0];
    if (field.align == '=') {
        field.fill = '0';
        if (infer__py_shift(&text, "+-")) infer__py_put(j, &out, text.as.chars[-1]);
    }
    /* Python centres in an odd width with the odd place on the left. */
    if (field.align == '^' && field.width % 2 && text.size % 2 == 0 && width > text.size)
        infer__py_put(j, &out, field.fill);
    field.width -= (int)out.size;
    infer__py_put_field(j, &out, text, &field);
    return out;
}

static infer__py infer__py_truncate(infer__jinja *j, const infer__py_call *call) {
    infer__py text = infer__py_str(j, call->self);
    const infer__py end = call->given & 4 ? infer__py_need_str(j, call->at[2]) : infer__py_text(j, "...");
    const int64_t length = infer__py_need_int(j, call->at[0], 255), leeway = infer__py_need_int(j, call->at[3], 5);
    if (length < end.size || leeway < 0) return infer__jinja_fail(j, "the length is too small");
    if (text.size - length <= leeway) return text;
    text.size = (uint32_t)length - end.size;
    const int64_t space = infer__py_find_from(j, text, infer__py_text(j, " "), INFER__PY_RIGHT);
    if (space >= 0 && !infer__py_truth(call->at[1])) text.size = (uint32_t)space;
    infer__py_append(j, &text, end);
    return text;
}

static infer__py infer__py_wordcount(infer__jinja *j, const infer__py_call *call) {
    const infer__py text = infer__py_str(j, call->self);
    int count = 0, was_in_word = 0;
    for (uint32_t i = 0; i < text.size && infer__jinja_spend(j, 1); i++) {
        const uint32_t code = INFER__CODE(text.as.chars[i]);
        const int in_word = code == '_' || (infer__class_of(code) & (INFER__CLASS_LETTER | INFER__CLASS_NUMBER));
        count += in_word && !was_in_word;
        was_in_word = in_word;
    }
    return infer__py_int(count);
}

/* The filter, whose variant is 1, formats as `%` does. */
static infer__py infer__py_call_format(infer__jinja *j, const infer__py_call *call) {
    if (!call->variant) return infer__py_format(j, call->self, call->positional, call->keywords);
    return infer__py_percent(j, infer__py_str(j, call->self), call->keywords.size ? call->keywords : call->positional);
}

/* The variant is the filter's first letter: escape, safe, or 0 for string. */
static infer__py infer__py_to_text(infer__jinja *j, const infer__py_call *call) {
    infer__py text = (call->variant == 'e' ? infer__py_escape : infer__py_str)(j, call->self);
    if (call->variant) text.is_markup = 1;
    return text;
}

static infer__py infer__py_tojson(infer__jinja *j, const infer__py_call *call) {
    infer__json_style style = {call->at[1], call->at[2], call->at[2], infer__py_truth(call->at[0]),
                               infer__py_truth(call->at[3])};
    if (INFER__PY_IN(style.indent, BOOL, INT))
        style.indent = infer__py_repeat(j, infer__py_text(j, " "), style.indent.as.integer);
    if (call->at[2].type == INFER__PY_NONE) {
        style.comma = infer__py_text(j, style.indent.type == INFER__PY_STR ? "," : ", ");
        style.colon = infer__py_text(j, ": ");
    } else {
        style.comma = infer__py_need_str(j, infer__py_item(j, call->at[2], infer__py_int(0)));
        style.colon = infer__py_need_str(j, infer__py_item(j, call->at[2], infer__py_int(1)));
    }
    infer__py out = infer__py_new(INFER__PY_STR);
    infer__py_put_value(j, &out, call->self, &style, 0);
    return out;
}

/* Takes a number off the text, as Python writes it. Undefined if none is there. `base` is for integers. */
static infer__py infer__py_shift_literal(infer__py *text, int base) {
    char digits[400];
    size_t size = 0;
    int is_float = 0, exponent = 0;
    while (size + 1 < sizeof digits) {
        infer__py rest = *text;
        const uint32_t mark = size ? infer__py_shift(&rest, is_float || base != 10 ? "_" : "_.") : 0;
        const uint32_t digit = infer__py_shift(&rest, base > 10 ? "0123456789abcdefABCDEF" : "0123456789");
        if (!digit) break;
        if (mark == '.') digits[size++] = '.';
        is_float |= mark == '.';
        digits[size++] = (char)digit;
        *text = rest;
    }
    if (!size) return infer__py_new(INFER__PY_UNDEFINED);
    infer__py rest = *text;
    if (infer__py_shift(&rest, "eE")) {
        const int sign = infer__py_shift(&rest, "+-") == '-' ? -1 : 1;
        const uint32_t before = rest.size;
        exponent = sign * infer__py_shift_number(&rest);
        is_float |= rest.size < before;
        if (rest.size < before) *text = rest;
    }
    digits[size] = '\0';
    const long long integer = strtoll(digits, NULL, base);
    if (!is_float && integer < INT64_MAX) return infer__py_int(integer);
    return infer__py_float(infer__decimal_to_double(digits, digits + size, exponent));
}

/* int and float. The variant is the type wanted. */
static infer__py infer__py_to_number(infer__jinja *j, const infer__py_call *call) {
    infer__py value = call->self;
    if (value.type == INFER__PY_UNDEFINED) return infer__py_misused(j, value, "used as a number");
    if (value.type == INFER__PY_STR) {
        infer__py text = infer__py_stripped(j, value, infer__py_new(INFER__PY_NONE), INFER__PY_LEFT | INFER__PY_RIGHT);
        const int64_t base = infer__py_need_int(j, call->at[1], 10);
        const int is_negative = infer__py_shift(&text, "+-") == '-';
        value = infer__py_shift_literal(&text, base >= 2 && base <= 16 ? (int)base : 10);
        if (value.type && is_negative) value = infer__py_arithmetic(j, INFER__PY_MULTIPLY, value, infer__py_int(-1));
        if (text.size) value.type = INFER__PY_NONE;
    }
    if (!INFER__PY_IN(value, BOOL, FLOAT)) {
        if (call->given & 1) return call->at[0];
        value = infer__py_int(0);
    }
    if (call->variant == INFER__PY_FLOAT) return infer__py_float(infer__py_number(value));
    return value.type == INFER__PY_FLOAT ? infer__py_whole(j, value.as.number) : infer__py_int(value.as.integer);
}
