/* UTF-8 decoding and encoding. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"

static void every_code_point_survives_a_round_trip(void) {
    for (uint32_t code_point = 0; code_point <= 0x110000; code_point++) {
        char bytes[INFER__UTF8_MAX];
        uint32_t decoded;
        const int is_valid = code_point < 0xd800 || (code_point > 0xdfff && code_point <= 0x10ffff);
        const size_t size = infer__utf8_encode(code_point, bytes);
        REQUIRE(infer__utf8_decode(bytes, size, &decoded) == size);
        REQUIRE(decoded == (is_valid ? code_point : 0xfffd));
        for (size_t cut = 0; cut <= size; cut++) REQUIRE(infer__utf8_unfinished(bytes, cut) == cut % size);
    }
}

static void encoding_gives_the_standard_bytes(void) {
    static const uint32_t code_points[] = {'$', 0xa3, 0x20ac, 0x10348};
    char bytes[INFER__COUNT(code_points) * INFER__UTF8_MAX] = "";
    size_t size = 0;
    for (size_t i = 0; i < INFER__COUNT(code_points); i++) size += infer__utf8_encode(code_points[i], bytes + size);
    CHECK(!strcmp(bytes, "$\xc2\xa3\xe2\x82\xac\xf0\x90\x8d\x88"));
}

static void invalid_bytes_are_reported_in_unicodes_units(void) {
    static const struct {
        const char *bytes;
        size_t taken;
    } cases[] = {
        {"\x80", 1},             /* no lead */
        {"\xc0\xaf", 1},         /* overlong */
        {"\xe0\x9f\xbf", 1},     /* overlong */
        {"\xf0\x8f\xbf\xbf", 1}, /* overlong */
        {"\xed\xa0\x80", 1},     /* a surrogate */
        {"\xf4\x90\x80\x80", 1}, /* past U+10FFFF */
        {"\xff", 1},             /* in no character */
        {"\xe2\x82z", 2},        /* interrupted */
        {"\xf0\x90\x8dz", 3},    /* interrupted */
    };
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        uint32_t code_point;
        CHECK(infer__utf8_decode(cases[i].bytes, strlen(cases[i].bytes), &code_point) == cases[i].taken);
        CHECK(code_point == INFER__INVALID_CHARACTER);
        CHECK(infer__utf8_unfinished(cases[i].bytes, strlen(cases[i].bytes)) == 0);
    }
}

static void a_message_is_one_line_of_whole_characters(void) {
    infer_error err;
    infer__fail(&err, INFER_ERROR_CORRUPT, "%s", "a\033\n\xc2\x9b\xffé");
    CHECK(!strcmp(err.message, "a????é"));
    infer__fail(&err, INFER_ERROR_CORRUPT, "%*s", (int)sizeof err.message, "é");
    CHECK(strspn(err.message, " ") == sizeof err.message - 2 && !err.message[sizeof err.message - 2]);
}

int main(void) {
    RUN(every_code_point_survives_a_round_trip);
    RUN(encoding_gives_the_standard_bytes);
    RUN(invalid_bytes_are_reported_in_unicodes_units);
    RUN(a_message_is_one_line_of_whole_characters);
    return check_summary();
}
