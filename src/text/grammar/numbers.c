/* Conditions on numbers, as patterns over their text. A number under any such condition is written with no exponent. */

#define INFER__INTEGER_PATTERN "-?(0|[1-9]\\d*)"
#define INFER__NUMBER_PATTERN INFER__INTEGER_PATTERN "(\\.\\d+)?([eE][-+]?[0-2]?\\d\\d?)?"
#define INFER__PLAIN_NUMBER_PATTERN "(?!-0\\.?0*$)" INFER__INTEGER_PATTERN "(\\.\\d+)?"
#define INFER__SHORT_NUMBER_PATTERN ".{0,15}" /* no two of these are the same double */

enum { INFER__DECIMAL_MAX = 400, INFER__DIVISOR_MAX = 100000 };

typedef struct infer__decimal {
    int sign;                      /* -1, 0 or 1 */
    char text[INFER__DECIMAL_MAX]; /* "120" or "0.05" */
} infer__decimal;

/* The shortest digits that give `value` back, or all of them where readers may keep an integer exactly. */
static void infer__decimal_from_double(infer__decimal *decimal, double value) {
    decimal->sign = (value > 0) - (value < 0);
    value = fabs(value);
    if (value == floor(value)) {
        snprintf(decimal->text, sizeof decimal->text, "%.0f", value);
        return;
    }
    char digits[INFER__DOUBLE_DIGITS];
    int power;
    const int count = infer__shortest_digits(value, digits, &power);
    char *out = decimal->text;
    for (int place = INFER__MAX(power, 0); place > power - count; place--) {
        if (place == -1) *out++ = '.';
        *out++ = place > power ? '0' : digits[power - place];
    }
    *out = '\0';
}

static void infer__decimal_from_json(infer__decimal *decimal, const infer_json *number) {
    infer__decimal_from_double(decimal, number->number);
    if (number->type != INFER_JSON_INTEGER) return;
    const uint64_t magnitude = number->integer < 0 ? 0 - (uint64_t)number->integer : (uint64_t)number->integer;
    snprintf(decimal->text, sizeof decimal->text, "%llu", (unsigned long long)magnitude);
}

/* Whether the JSON reader may have rounded an integer that other readers keep. */
static int infer__number_is_rounded(const infer_json *number) {
    return number->type == INFER_JSON_NUMBER && fabs(number->number) >= 9223372036854775808.0;
}

/* Unsigned numbers above a decimal's magnitude, or equal to it too. */
static infer__term infer__magnitudes_above(infer__compiler *compiler, const infer__decimal *decimal, int or_equal) {
    infer__terms *terms = compiler->logic;
    const char *text = decimal->text;
    const uint32_t whole = (uint32_t)strcspn(text, ".");
    const infer__term digit = infer__range(terms, '0', '9');
    infer__term above = INFER__ANYTHING;
    if (!or_equal) above = infer__then(terms, infer__own_pattern(compiler, "\\.?0*[1-9]"), above);
    for (uint32_t i = (uint32_t)strlen(text); i-- > 0;) {
        above = infer__then(terms, infer__single(terms, (uint32_t)text[i]), above);
        if (i == whole) continue;
        const uint32_t left = i < whole ? whole - i - 1 : 0;
        const infer__term rest = infer__then(terms, infer__repeat(terms, digit, left, left), INFER__ANYTHING);
        above = infer__either(terms, above, infer__then(terms, infer__range(terms, (uint32_t)text[i] + 1, '9'), rest));
    }
    const infer__term longer = infer__repeat(terms, digit, whole + 1, whole + 1);
    return infer__either(terms, above, infer__then(terms, longer, INFER__ANYTHING));
}

/* Numbers on one side of a bound: above it if `side` is 1, and below if -1. An exclusive bound becomes the next
 * double, so that a reader cannot round the number back onto it. */
static infer__term infer__numbers_beyond(infer__compiler *compiler, const infer_json *bound, int side, int exclusive) {
    infer__terms *terms = compiler->logic;
    infer__decimal decimal;
    infer__decimal_from_json(&decimal, bound);
    if (exclusive || infer__number_is_rounded(bound)) {
        const double next = nextafter(bound->number, side * HUGE_VAL);
        if (fabs(next) > DBL_MAX) return INFER__NOTHING;
        infer__decimal_from_double(&decimal, next);
    }
    const infer__term minus = infer__single(terms, '-'), negative = infer__then(terms, minus, INFER__ANYTHING);
    const infer__term this_side = side < 0 ? negative : infer__not(terms, negative);
    const int is_on_this_side = decimal.sign == side;
    infer__term above = infer__magnitudes_above(compiler, &decimal, is_on_this_side);
    if (is_on_this_side == (side < 0)) above = infer__then(terms, minus, above);
    return is_on_this_side ? above : infer__either(terms, this_side, infer__not(terms, above));
}

static infer__term infer__numbers_equal(infer__compiler *compiler, const infer_json *number) {
    infer__terms *terms = compiler->logic;
    infer__decimal decimal;
    infer__decimal_from_json(&decimal, number);
    const infer__term zero = infer__own_pattern(compiler, strchr(decimal.text, '.') ? "0?" : "(\\.0)?");
    const infer__term magnitude = infer__then(terms, infer__word(terms, decimal.text), zero);
    return decimal.sign < 0 ? infer__then(terms, infer__single(terms, '-'), magnitude) : magnitude;
}

/* NOTHING if the divisor has too many digits. */
static infer__term infer__multiples_of(infer__compiler *compiler, const infer_json *divisor) {
    infer__decimal decimal;
    infer__decimal_from_json(&decimal, divisor);
    uint32_t scaled = 0, places = 0, in_fraction = 0;
    for (const char *at = decimal.text; *at; at++) {
        places += in_fraction;
        in_fraction |= *at == '.';
        if (*at != '.') scaled = scaled * 10 + (uint32_t)(*at - '0');
        if (scaled > INFER__DIVISOR_MAX) return INFER__NOTHING;
    }
    return infer__make(compiler->logic, INFER__MULTIPLE, scaled, 0, 2 * places);
}
