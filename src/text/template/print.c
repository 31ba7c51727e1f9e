/* Values as text: Python's str, repr and json.dumps. */

/* The fewest digits that read back as the same number, laid out as Python does. */
static void infer__py_put_float(infer__jinja *j, infer__py *out, double number, int as_json) {
    if (number == number && copysign(1, number) < 0) infer__py_put(j, out, '-');
    number = fabs(number);
    if (!(number <= DBL_MAX)) {
        infer__py_put_ascii(j, out, number > 0 ? (as_json ? "Infinity" : "inf") : (as_json ? "NaN" : "nan"), 0);
        return;
    }
    char printed[16], digits[INFER__DOUBLE_DIGITS];
    int exponent;
    const int count = infer__shortest_digits(number, digits, &exponent);
    infer__jinja_spend(j, 200 * (size_t)count);
    const int is_scientific = exponent < -4 || exponent >= 16, point = is_scientific ? 1 : exponent + 1;
    for (int i = INFER__MIN(point - 1, 0); i < count || (!is_scientific && i <= point); i++) {
        if (i == point) infer__py_put(j, out, '.');
        infer__py_put(j, out, (uint32_t)(i >= 0 && i < count ? digits[i] : '0'));
    }
    snprintf(printed, sizeof printed, "e%+03d", exponent);
    if (is_scientific) infer__py_put_ascii(j, out, printed, 0);
}

/* How json.dumps lays its text out. Where there is none, the text is repr's. */
typedef struct infer__json_style {
    infer__py indent; /* a string, or None for one line */
    infer__py comma, colon;
    int is_ascii, sorts_keys;
} infer__json_style;

static void infer__py_put_quoted(infer__jinja *j, infer__py *out, infer__py text, const infer__json_style *json) {
    static const char escaped[] = "\\\n\r\t", letters[] = "\\nrt";
    const unsigned unprintable = INFER__CLASS_SPACE | INFER__CLASS_CONTROL | INFER__CLASS_UNASSIGNED;
    int has_single = 0, has_double = 0;
    for (uint32_t i = 0; !json && i < text.size; i++) {
        has_single |= INFER__CODE(text.as.chars[i]) == '\'';
        has_double |= INFER__CODE(text.as.chars[i]) == '"';
    }
    const uint32_t quote = json || (has_single && !has_double) ? '"' : '\'';
    infer__py_put(j, out, quote);
    for (uint32_t i = 0; i < text.size && !j->error.code; i++) {
        const unsigned code = INFER__CODE(text.as.chars[i]);
        const char *found = !json && code < 0x80 ? (const char *)memchr(escaped, (int)code, sizeof escaped - 1) : NULL;
        char escape[24];
        if (found || (!json && code == quote)) {
            snprintf(escape, sizeof escape, "\\%c", found ? letters[found - escaped] : (char)quote);
        } else if (json && json->is_ascii && code > 0xffff) {
            snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        } else if (json && json->is_ascii && code > '~') {
            snprintf(escape, sizeof escape, "\\u%04x", code);
        } else if (!json && code != ' ' && (infer__class_of(code) & unprintable)) {
            snprintf(escape, sizeof escape, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
        } else if (!json || !infer__json_spell(code, escape)) {
            infer__py_put(j, out, text.as.chars[i]);
            continue;
        }
        infer__py_put_ascii(j, out, escape, text.as.chars[i] & INFER__FOREIGN);
    }
    infer__py_put(j, out, quote);
}

static void infer__py_put_line(infer__jinja *j, infer__py *out, const infer__json_style *json, int level) {
    if (!json || json->indent.type != INFER__PY_STR) return;
    infer__py_put(j, out, '\n');
    while (level--) infer__py_append(j, out, json->indent);
}

static void infer__py_put_value(infer__jinja *j, infer__py *out, infer__py value, const infer__json_style *json,
                                int level);

static void infer__py_put_items(infer__jinja *j, infer__py *out, infer__py value, const infer__json_style *json,
                                int level) {
    const int is_dict = value.type == INFER__PY_DICT, is_tuple = value.type == INFER__PY_TUPLE && !json;
    const char *brackets = is_dict ? "{}" : is_tuple ? "()" : "[]";
    if (is_dict) value = infer__py_pairs(j, value);
    if (is_dict && json && json->sorts_keys) value = infer__py_sort(j, value, 1);
    infer__py_put(j, out, (uint32_t)brackets[0]);
    for (uint32_t i = 0; i < value.size && !j->error.code; i++) {
        const infer__py *item = &value.as.items[i];
        if (i && json) infer__py_append(j, out, json->comma);
        if (i && !json) infer__py_put_ascii(j, out, ", ", 0);
        infer__py_put_line(j, out, json, level + 1);
        if (is_dict) {
            const infer__py key = *item->as.items;
            const char *quote = json && key.type != INFER__PY_STR ? "\"" : "";
            infer__py_put_ascii(j, out, quote, 0);
            infer__py_put_value(j, out, key, json, 0);
            infer__py_put_ascii(j, out, json ? quote : ": ", 0);
            if (json) infer__py_append(j, out, json->colon);
            item = &item->as.items[1];
        }
        infer__py_put_value(j, out, *item, json, level + 1);
    }
    if (is_tuple && value.size == 1) infer__py_put(j, out, ',');
    if (value.size) infer__py_put_line(j, out, json, level);
    infer__py_put(j, out, (uint32_t)brackets[1]);
}

static void infer__py_put_value(infer__jinja *j, infer__py *out, infer__py value, const infer__json_style *json,
                                int level) {
    static const char *const constants[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    char digits[24];
    if (!infer__jinja_descend(j)) return;
    if (INFER__PY_IN(value, NONE, BOOL)) {
        infer__py_put_ascii(j, out, constants[json != NULL][value.type == INFER__PY_NONE ? 2 : value.as.integer], 0);
    } else if (value.type == INFER__PY_INT) {
        snprintf(digits, sizeof digits, "%lld", (long long)value.as.integer);
        infer__py_put_ascii(j, out, digits, 0);
    } else if (value.type == INFER__PY_FLOAT) {
        infer__py_put_float(j, out, value.as.number, json != NULL);
    } else if (value.type == INFER__PY_STR) {
        infer__py_put_quoted(j, out, value, json);
    } else if (INFER__PY_IN(value, LIST, TUPLE) || value.type == INFER__PY_DICT ||
               (!json && value.type == INFER__PY_VIEW)) {
        infer__py_put_items(j, out, value, json, level);
    } else if (json) {
        infer__py_misused(j, value, "written as JSON");
    } else if (value.type == INFER__PY_UNDEFINED) {
        infer__py_put_ascii(j, out, "Undefined", 0);
    } else { /* Python would print an address */
        snprintf(digits, sizeof digits, "<%s>", infer__py_type_name(value));
        infer__py_put_ascii(j, out, digits, 0);
    }
    j->depth--;
}

/* Appends str(value). */
static void infer__py_print(infer__jinja *j, infer__py *out, infer__py value) {
    if (value.type == INFER__PY_STR) {
        infer__py_append(j, out, value);
    } else if (value.type != INFER__PY_UNDEFINED) {
        infer__py_put_value(j, out, value, NULL, 0);
    }
}

static infer__py infer__py_str(infer__jinja *j, infer__py value) {
    if (value.type == INFER__PY_STR) return value;
    infer__py text = infer__py_new(INFER__PY_STR);
    infer__py_print(j, &text, value);
    return text;
}

/* Escapes HTML, unless the value is markup already. */
static infer__py infer__py_escape(infer__jinja *j, infer__py value) {
    static const char special[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const infer__py text = infer__py_str(j, value);
    if (text.is_markup) return text;
    infer__py out = infer__py_new(INFER__PY_STR);
    for (uint32_t i = 0; i < text.size; i++) {
        const uint32_t unit = text.as.chars[i];
        const char *found = INFER__CODE(unit) - 1 < 0x7f ? strchr(special, (int)INFER__CODE(unit)) : NULL;
        if (found) infer__py_put_ascii(j, &out, entities[found - special], unit & INFER__FOREIGN);
        if (!found) infer__py_put(j, &out, unit);
    }
    out.is_markup = 1;
    return out;
}
