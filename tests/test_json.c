/* The JSON reader. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"

#include <locale.h>

static const char sample[] = "\xef\xbb\xbf{\"z\": [1, -2.5e1, true, false, null, [], {}],\r\n"
                             "\t\"a\\u0000\": \"\\\"\\\\\\/\\b\\f\\n\\r\\t\\u00E9\xc3\xa9\\ud83d\\ude00\",\n"
                             " \"k\": 1, \"k\": {\"inner\": 2}}";

/* Parses a copy of exactly `size` bytes. Of the result, only the type and the numbers outlive the call. */
static infer_json parse(const char *text, size_t size, infer_error *err) {
    char *copy = (char *)malloc(size ? size : 1);
    memcpy(copy, text, size);
    const infer_json *root = infer_json_parse(copy, size, NULL, err);
    CHECK(root ? err->code == INFER_OK : err->code == INFER_ERROR_CORRUPT);
    const infer_json result = root ? *root : (infer_json){.type = INFER_JSON_NULL};
    infer_json_free(root);
    free(copy);
    return result;
}

static infer_json scalar(const char *text) {
    infer_error err = {INFER_OK, ""};
    const infer_json value = parse(text, strlen(text), &err);
    CHECK(err.code == INFER_OK);
    return value;
}

static int refused(const char *text, const char *cause) {
    infer_error err = {INFER_OK, ""};
    parse(text, strlen(text), &err);
    if (err.code && strstr(err.message, cause)) return 1;
    printf("    %.40s gave '%s'\n", text, err.message);
    return 0;
}

static void builds_the_tree(void) {
    const infer_json *root = infer_json_parse(sample, sizeof sample - 1, NULL, NULL);
    REQUIRE(root && root->type == INFER_JSON_OBJECT && root->count == 4);
    const infer_json *list = root->items[0].items, *text = &root->items[1];
    CHECK(!strcmp(root->items[0].key.data, "z") && root->items[0].count == 7);
    CHECK(list[0].type == INFER_JSON_INTEGER && list[0].integer == 1 && list[0].number == 1);
    CHECK(list[1].type == INFER_JSON_NUMBER && list[1].number == -25);
    CHECK(list[2].type == INFER_JSON_BOOL && list[2].integer && !list[3].integer && list[4].type == INFER_JSON_NULL);
    CHECK(list[5].type == INFER_JSON_ARRAY && list[6].type == INFER_JSON_OBJECT && !list[6].count);
    CHECK(text->key.length == 2 && !strcmp(text->string.data, "\"\\/\b\f\n\r\t\xc3\xa9\xc3\xa9\xf0\x9f\x98\x80"));
    CHECK(infer_json_get(infer_json_get(root, "k"), "inner")->integer == 2);
    CHECK(!infer_json_get(infer_json_get(root, "a"), "inner"));
    infer_json_free(root);
}

static void integers_are_exact(void) {
    CHECK(scalar("9223372036854775807").integer == INT64_MAX && scalar("-9223372036854775808").integer == INT64_MIN);
    CHECK(scalar("9223372036854775808").type == INFER_JSON_NUMBER && scalar("1.0").type == INFER_JSON_NUMBER);
    CHECK(scalar("18446744073709551617").number == 0x1p64 && signbit(scalar("-0").number));
}

static void doubles_round_correctly(void) {
    CHECK(scalar("0.1").number == 0.1 && scalar("1E+23").number == 1e23 && scalar("5e-324").number == 0x1p-1074);
    CHECK(scalar("1.7976931348623157e308").number == DBL_MAX && scalar("0e99999999999999999999").number == 0);
    char text[2100];
    snprintf(text, sizeof text, "9007199254740993.%02000d", 0); /* a tie, which the last digit breaks */
    CHECK(scalar(text).number == 0x1p53);
    snprintf(text, sizeof text, "9007199254740993.%02000d", 1);
    CHECK(scalar(text).number == 0x1p53 + 2);
    snprintf(text, sizeof text, "0.%02000de2000", 3);
    CHECK(scalar(text).number == 3);
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        const uint64_t bits = check_random(&seed);
        double number;
        memcpy(&number, &bits, sizeof number);
        snprintf(text, sizeof text, "%.17g", number);
        REQUIRE(!isfinite(number) || scalar(text).number == number);
    }
}

static void the_locale_changes_nothing(void) {
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8") && !setlocale(LC_NUMERIC, "fr_FR.UTF-8")) {
        SKIP("no locale with a decimal comma is installed");
    }
    CHECK(scalar("1.5").number == 1.5);
    setlocale(LC_NUMERIC, "C");
}

static void is_strict(void) {
    static const char *const texts[] = {
        "",
        " ",
        "[1,]",
        "{\"a\":1,}",
        "{a:1}",
        "{\"a\" 1}",
        "'a'",
        "01",
        "-",
        "+1",
        "1.",
        ".5",
        "1e",
        "1e+-1",
        "0x1",
        "NaN",
        "Infinity",
        "1e999",
        "tru",
        "True",
        "[1 2]",
        "[1}",
        "1 2",
        "/**/1",
        "\f1",
        "\"\t\"",
        "\"\\x\"",
        "\"\\u12g4\"",
        "\"\\ud800\"",
        "\"\\udc00\\udc00\"",
        "\"\\ud800\\u0041\"",
        "\"\xc0\x80\"",
        "\"\xed\xa0\x80\"",
    };
    for (size_t i = 0; i < INFER__COUNT(texts); i++) CHECK(refused(texts[i], "invalid JSON"));
    CHECK(refused("[\"\\n\",\n \"\xc3\xa9\" x]", "line 2, column 6: expected ',' or ']'"));
    CHECK(refused("\xff\xfe{", "UTF-16"));
}

static void depth_is_bounded(void) {
    static char text[100000];
    memset(text, '[', 256);
    memset(text + 256, ']', 256);
    CHECK(scalar(text).type == INFER_JSON_ARRAY);
    memset(text, '[', sizeof text - 1);
    CHECK(refused(text, "column 257: nested"));
}

static void every_cut_and_patched_byte_is_safe(void) {
    infer_error err = {INFER_OK, ""};
    for (size_t at = 0; at < sizeof sample - 1; at++) {
        CHECK(parse(sample, at, &err).type == INFER_JSON_NULL);
        char patched[sizeof sample];
        memcpy(patched, sample, sizeof sample);
        for (int byte = 0; byte < 256; byte++) {
            patched[at] = (char)byte;
            parse(patched, sizeof sample - 1, &err);
            CHECK(byte || err.code);
        }
    }
}

static void each_allocation_may_fail(void) {
    const infer_json *root = NULL;
    counted_host counts;
    for (size_t fail_at = 1; !root; fail_at++) {
        const infer_host host = counted_host_failing_at(&counts, fail_at);
        infer_error err = {INFER_OK, ""};
        root = infer_json_parse(sample, sizeof sample - 1, &host, &err);
        REQUIRE(root || (err.code == INFER_ERROR_OUT_OF_MEMORY && counts.live_bytes == 0));
    }
    infer_json_free(root);
    CHECK(counts.fail_at > counts.calls && counts.live_bytes == 0);
}

int main(void) {
    RUN(builds_the_tree);
    RUN(integers_are_exact);
    RUN(doubles_round_correctly);
    RUN(the_locale_changes_nothing);
    RUN(is_strict);
    RUN(depth_is_bounded);
    RUN(every_cut_and_patched_byte_is_safe);
    RUN(each_allocation_may_fail);
    return check_summary();
}
