/* Formatting with `%`, with str.format and with strftime. None of it depends on the locale. */

#include <time.h>

typedef struct infer__py_field {
    uint32_t fill, align, sign, kind;
    int width, precision; /* the precision is -1 if none is given */
} infer__py_field;

/* Takes the first character off `text` and returns it, if it is one of `wanted` or that is NULL. Otherwise 0. */
static uint32_t infer__py_shift(infer__py *text, const char *wanted) {
    const uint32_t code = text->size ? INFER__CODE(text->as.chars[0]) : 0;
    if (!text->size || (wanted && (!code || code > '~' || !strchr(wanted, (int)code)))) return 0;
    *text = infer__py_part(*text, 1, text->size);
    return code;
}

/* Takes off what comes before the first of the characters `ends`. */
static infer__py infer__py_shift_until(infer__py *text, const char *ends) {
    const infer__py start = *text;
    for (infer__py rest = *text; rest.size && !infer__py_shift(&rest, ends); *text = rest) infer__py_shift(&rest, NULL);
    return infer__py_part(start, 0, start.size - text->size);
}

static int infer__py_shift_number(infer__py *text) {
    int number = 0;
    for (uint32_t digit; (digit = infer__py_shift(text, "0123456789")) != 0;) {
        number = INFER__MIN(number, 10000000) * 10 + (int)(digit - '0');
    }
    return number;
}

static void infer__py_shift_sizes(infer__py *spec, infer__py_field *field) {
    field->width = infer__py_shift_number(spec);
    field->precision = infer__py_shift(spec, ".") ? infer__py_shift_number(spec) : -1;
    field->kind = infer__py_shift(spec, "srcdixXofeEgG");
}

static infer__py infer__py_format_number(infer__jinja *j, infer__py value, const infer__py_field *field) {
    infer__py text = infer__py_new(INFER__PY_STR);
    const double number = infer__py_number(value);
    const char kind = (char)(field->kind ? field->kind : 'g');
    char printed[400];
    if (number < 0 || field->sign) infer__py_put(j, &text, number < 0 ? '-' : field->sign);
    if (strchr("feEgG", kind)) {
        const char format[] = {'%', '.', '*', kind, 0};
        snprintf(printed, sizeof printed, format, field->precision < 0 ? 6 : INFER__MIN(field->precision, 60),
                 fabs(number));
    } else {
        const char format[] = {'%', 'l', 'l', strchr("di", kind) ? 'u' : kind, 0};
        unsigned long long whole = (unsigned long long)fmin(fabs(number), 1e19);
        if (value.type != INFER__PY_FLOAT)
            whole = number < 0 ? 0 - (uint64_t)value.as.integer : (uint64_t)value.as.integer;
        snprintf(printed, sizeof printed, format, whole);
    }
    infer__jinja_spend(j, 400);
    for (const char *c = printed; *c; c++) {
        const int is_point = !strchr("0123456789abcdefABCDEFinIN+-", *c);
        if (!is_point || infer__is_digit(c[-1])) infer__py_put(j, &text, is_point ? '.' : (uint32_t)*c);
    }
    return text;
}

static void infer__py_put_field(infer__jinja *j, infer__py *out, infer__py value, const infer__py_field *field) {
    infer__py text = infer__py_new(INFER__PY_STR);
    const int is_number = INFER__PY_IN(value, BOOL, FLOAT);
    if (field->kind == 'c' && value.type == INFER__PY_INT) {
        if (value.as.integer < 0 || value.as.integer >= INFER__INVALID_CHARACTER)
            infer__py_misused(j, value, "a character");
        infer__py_put(j, &text, (uint32_t)value.as.integer | INFER__FOREIGN); /* the number may be from the input */
    } else if (field->kind ? !strchr("src", (int)field->kind) : is_number && field->precision >= 0) {
        text = is_number ? infer__py_format_number(j, value, field) : infer__py_misused(j, value, "used as a number");
    } else {
        if (field->kind == 'r') infer__py_put_value(j, &text, value, NULL, 0);
        if (field->kind != 'r') text = infer__py_str(j, value);
        if (field->precision >= 0) text.size = INFER__MIN(text.size, (uint32_t)field->precision);
    }
    const uint32_t align = field->align ? field->align : is_number ? '>' : '<';
    int padding = field->width - (int)text.size;
    const int after = align == '<' ? padding : align == '^' ? padding - padding / 2 : 0;
    const uint32_t sign = align == '=' && is_number ? infer__py_shift(&text, "+-") : 0;
    if (sign) infer__py_put(j, out, sign);
    for (; padding > INFER__MAX(after, 0) && !j->error.code; padding--) infer__py_put(j, out, field->fill);
    infer__py_append(j, out, text);
    for (; padding > 0 && !j->error.code; padding--) infer__py_put(j, out, field->fill);
}

/* format % values */
static infer__py infer__py_percent(infer__jinja *j, infer__py format, infer__py values) {
    infer__py out = infer__py_new(INFER__PY_STR);
    const infer__py *items = values.type == INFER__PY_TUPLE ? values.as.items : &values;
    const uint32_t count = values.type == INFER__PY_TUPLE ? values.size : 1;
    uint32_t used = 0;
    while (infer__jinja_step(j)) {
        infer__py_append(j, &out, infer__py_shift_until(&format, "%"));
        if (!infer__py_shift(&format, "%")) break;
        if (infer__py_shift(&format, "%")) {
            infer__py_put(j, &out, format.as.chars[-1]);
            continue;
        }
        const infer__py *value = used < count ? &items[used++] : NULL;
        if (values.type == INFER__PY_DICT && infer__py_shift(&format, "(")) {
            value = infer__py_lookup(j, values, infer__py_shift_until(&format, ")"));
            infer__py_shift(&format, ")");
        }
        infer__py_field field = {' ', '>', 0, 0, 0, 0};
        for (uint32_t flag; (flag = infer__py_shift(&format, "-0+ ")) != 0;) {
            if (flag == '+' || flag == ' ') field.sign = flag;
            if (flag == '-' || (flag == '0' && field.align != '<')) field.align = flag == '-' ? '<' : '=';
        }
        if (field.align == '=') field.fill = '0';
        infer__py_shift_sizes(&format, &field);
        if (!value || !field.kind) return infer__jinja_fail(j, "the format does not fit its arguments");
        infer__py_put_field(j, &out, *value, &field);
    }
    const int may_be_unused = values.type == INFER__PY_DICT || values.type == INFER__PY_LIST || !values.type;
    return used < count && !may_be_unused ? infer__jinja_fail(j, "the format leaves arguments unused") : out;
}

/* format.format(*positional, **keywords) */
static infer__py infer__py_format(infer__jinja *j, infer__py format, infer__py positional, infer__py keywords) {
    infer__py out = infer__py_new(INFER__PY_STR);
    for (uint32_t next = 0; infer__jinja_step(j);) {
        infer__py_append(j, &out, infer__py_shift_until(&format, "{}"));
        const uint32_t brace = infer__py_shift(&format, "{}");
        if (!brace) break;
        if (infer__py_shift(&format, brace == '{' ? "{" : "}")) {
            infer__py_put(j, &out, format.as.chars[-1]);
            continue;
        }
        const infer__py name = infer__py_shift_until(&format, "!:}");
        infer__py rest = name;
        const uint32_t index = name.size ? (uint32_t)infer__py_shift_number(&rest) : next++;
        const infer__py *value = rest.size ? infer__py_lookup(j, keywords, name) : NULL;
        if (!rest.size && index < positional.size) value = &positional.as.items[index];
        const uint32_t conversion = infer__py_shift(&format, "!") ? infer__py_shift(&format, "rs") : 0;
        infer__py_field field = {' ', 0, 0, 0, 0, -1};
        if (infer__py_shift(&format, ":")) {
            rest = format;
            if (infer__py_shift(&rest, NULL) != '}') field.align = infer__py_shift(&rest, "<>^=");
            if (field.align) {
                field.fill = format.as.chars[0];
                format = rest;
            } else {
                field.align = infer__py_shift(&format, "<>^=");
            }
            field.sign = infer__py_shift(&format, "+ ");
            if (infer__py_shift(&format, "0")) field.fill = '0';
            if (field.fill == '0' && !field.align) field.align = '=';
            infer__py_shift_sizes(&format, &field);
        }
        if (conversion) field.kind = conversion;
        if (!value || brace != '{' || !infer__py_shift(&format, "}")) {
            return infer__jinja_fail(j, "the format does not fit its arguments");
        }
        infer__py_put_field(j, &out, *value, &field);
    }
    return out;
}

/* ---- Dates ---- */

static int infer__days_in_year(int year) {
    return 365 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
}

/* As gmtime, which threads cannot share, for the years 1970 to 9999. */
static struct tm infer__calendar(int64_t seconds) {
    static const int month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    struct tm date;
    INFER__ZERO(date);
    seconds = INFER__MAX(0, INFER__MIN(seconds, 253402300799));
    int days = (int)(seconds / 86400), year = 1970;
    date.tm_sec = (int)(seconds % 60);
    date.tm_min = (int)(seconds / 60 % 60);
    date.tm_hour = (int)(seconds / 3600 % 24);
    date.tm_wday = (days + 4) % 7;
    while (days >= infer__days_in_year(year)) days -= infer__days_in_year(year++);
    date.tm_year = year - 1900;
    date.tm_yday = days;
    for (; date.tm_mon < 11; date.tm_mon++) {
        const int length = month_days[date.tm_mon] + (date.tm_mon == 1 ? infer__days_in_year(year) - 365 : 0);
        if (days < length) break;
        days -= length;
    }
    date.tm_mday = days + 1;
    date.tm_isdst = -1;
    return date;
}

/* What the wall clock shows, counted as if it were UTC. mktime tells the zone's offset. */
static int64_t infer__local_seconds(void) {
    const int64_t now = (int64_t)time(NULL);
    struct tm date = infer__calendar(now);
    const int64_t shifted = (int64_t)mktime(&date);
    return shifted < 0 ? now : now + (now - shifted);
}

static void infer__py_put_date(infer__jinja *j, infer__py *out, infer__py format, const struct tm *date) {
    static const char *const days[] = {"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                         "July",    "August",   "September", "October", "November", "December"};
    static const char numeric[] = "YymdeHIMSjwu", widths[] = "422222222311", compound[] = "FTXDxRc";
    static const char *const expansions[] = {"%Y-%m-%d", "%H:%M:%S", "%H:%M:%S",      "%m/%d/%y",
                                             "%m/%d/%y", "%H:%M",    "%a %b %e %T %Y"};
    const int numbers[] = {
        date->tm_year + 1900, date->tm_year % 100,           date->tm_mon + 1, date->tm_mday, date->tm_mday,
        date->tm_hour,        (date->tm_hour + 11) % 12 + 1, date->tm_min,     date->tm_sec,  date->tm_yday + 1,
        date->tm_wday,        (date->tm_wday + 6) % 7 + 1};
    while (infer__jinja_spend(j, 100)) {
        infer__py_append(j, out, infer__py_shift_until(&format, "%"));
        if (!infer__py_shift(&format, "%")) return;
        const int is_padded = !infer__py_shift(&format, "-");
        char text[16] = "%";
        uint32_t kind;
        if ((kind = infer__py_shift(&format, numeric)) != 0) {
            const ptrdiff_t row = strchr(numeric, (int)kind) - numeric;
            snprintf(text, sizeof text, kind == 'e' ? "%*d" : "%0*d", is_padded ? widths[row] & 7 : 0, numbers[row]);
        } else if ((kind = infer__py_shift(&format, "AaBb")) != 0) {
            snprintf(text, sizeof text, "%.*s", kind < 'a' ? 9 : 3,
                     (kind | 32) == 'a' ? days[date->tm_wday] : months[date->tm_mon]);
        } else if ((kind = infer__py_shift(&format, compound)) != 0) {
            infer__py_put_date(j, out, infer__py_text(j, expansions[strchr(compound, (int)kind) - compound]), date);
            continue;
        } else if ((kind = infer__py_shift(&format, "pzZ%")) != 0 && kind != '%') {
            snprintf(text, sizeof text, "%s", kind != 'p' ? "" : date->tm_hour < 12 ? "AM" : "PM");
        }
        infer__py_put_ascii(j, out, text, 0);
    }
}
