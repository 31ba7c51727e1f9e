/* Doubles to decimal digits and back, in any locale. */

enum { INFER__DOUBLE_DIGITS = 17 }; /* enough for any double */

static int infer__is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* The double nearest to the digits from `start` to `end`, which may hold a point, times ten to the `exponent`. strtod
 * rounds correctly, and only its decimal point depends on the locale, so it is given none. */
static double infer__decimal_to_double(const char *start, const char *end, int64_t exponent) {
    enum { DECIDING_DIGITS = 768 }; /* later ones matter only in being zero or not */
    char text[DECIDING_DIGITS + 32];
    size_t length = 0;
    int in_fraction = 0, dropped_nonzero = 0;
    for (const char *c = start; c < end; c++) {
        if (*c == '.') {
            in_fraction = 1;
            continue;
        }
        exponent -= in_fraction;
        if (length == DECIDING_DIGITS) {
            dropped_nonzero |= *c != '0';
            exponent++;
        } else if (length || *c != '0') {
            text[length++] = *c;
        }
    }
    exponent = INFER__MAX(-9999, INFER__MIN(exponent, 9999));
    snprintf(text + length, sizeof text - length, "%de%d", dropped_nonzero, (int)exponent - 1);
    return strtod(text, NULL);
}

/* Writes the fewest digits that read back as `number`, which is finite and not negative, and returns how many. The
 * first stands for ten to the `*power`. */
static int infer__shortest_digits(double number, char digits[INFER__DOUBLE_DIGITS], int *power) {
    int count = 0;
    do {
        char printed[48], *at = printed;
        snprintf(printed, sizeof printed, "%.*e", count, number);
        for (count = 0; *at != 'e'; at++) {
            if (infer__is_digit(*at)) digits[count++] = *at; /* the point depends on the locale */
        }
        *power = (int)strtol(at + 1, NULL, 10);
    } while (count < INFER__DOUBLE_DIGITS &&
             infer__decimal_to_double(digits, digits + count, *power - count + 1) != number);
    return count;
}
