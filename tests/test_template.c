/* The template engine's errors, limits and memory. tests/peer/templates.py compares its text with Jinja2's. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"

static char text[1 << 12];
static infer_error err;

static const char *render(const char *source) {
    infer_template_render(source, strlen(source), NULL, 1752156309, text, sizeof text, NULL, &err);
    return err.code ? err.message : text;
}

#define GIVES(source, expected) CHECK(!strcmp(render(source), expected))
#define FAILS(source, reason) CHECK(strstr(render(source), reason) && err.code)

static const char sample[] =
    "{% macro m(a, b=2) %}{{ caller(a) }}{{ varargs }}{% endmacro %}{% set ns = namespace(t='') %}\n"
    "{% for k, v in {'b': [1.5, none], 'a': 'x y'}|dictsort if k recursive %}{% set ns.t = ns.t ~ v|tojson(indent=1) %}"
    "{% call(q) m(k) %}{{ '%5s' % q|upper }}{{ loop.index }}{% endcall %}{% else %}{% endfor %}{# c #}{% raw %}r{% "
    "endraw %}"
    "{% filter trim %} {{ ns.t.split()[::-1]|map('replace', 'x', '\\u00e9')|select|join('{:>3}'.format(2 ** 3)) }}"
    "{% endfilter %}{{ range(3)|batch(2)|list }}{{ strftime_now('%F') if 1 is odd else -1 }}";

static void json_has_no_html_or_ascii_escapes(void) {
    GIVES("{{ 'a<b \xc3\xa9'|tojson }}", "\"a<b \xc3\xa9\"");
}

static void a_raise_gives_its_own_message(void) {
    GIVES("a{{ raise_exception('Roles must ' ~ 'alternate') }}", "Roles must alternate");
    CHECK(err.code == INFER_ERROR_ARGUMENT && !text[0]);
}

static void errors_give_the_line_and_column(void) {
    GIVES("a\r\n\xc3\xa9 {{ 1 + }}", "template line 2, column 10: expected an expression");
    CHECK(err.code == INFER_ERROR_CORRUPT);
    GIVES("\n\n{% frob %}", "template line 3, column 4: unexpected tag 'frob'");
    GIVES("{% if a %}b", "template line 1, column 11: the block has no 'endif'");
    GIVES("\n{{ user.name }}", "template line 2, column 4: 'user' is undefined");
    FAILS("\xff\xfe{", "UTF-16");
}

static void a_saved_file_renders_as_a_clean_one(void) {
    GIVES("\xef\xbb\xbf  {% if 1 %}\r\na\r\n{% endif %}\r\nb\r\n", "a\nb");
    GIVES("", "");
}

static void the_time_can_be_fixed(void) {
    GIVES("{{ strftime_now('%a %d %b %Y %H:%M') }}", "Thu 10 Jul 2025 14:05");
    const char source[] = "{{ strftime_now('%Y')|int >= 2025 }}";
    infer_template_render(source, sizeof source - 1, NULL, 0, text, sizeof text, NULL, &err);
    CHECK(!strcmp(text, "True"));
}

static void a_short_buffer_gets_whole_characters(void) {
    char small[3];
    CHECK(infer_template_render("a\xc3\xa9z", 4, NULL, 0, small, sizeof small, NULL, NULL) == 4 && !strcmp(small, "a"));
    CHECK(infer_template_render("ab", 2, NULL, 0, NULL, 0, NULL, NULL) == 2);
}

static void steps_and_memory_are_bounded(void) {
    FAILS("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too many steps");
    FAILS("{% set n = namespace(t='ab') %}{% for a in range(99) %}{% set n.t = n.t ~ n.t %}{% endfor %}", "memory");
    FAILS("{{ 'abcdefgh' * 10 ** 15 }}", "memory");
    FAILS("{{ 2 ** 64 }}", "too large");
}

static void depth_is_bounded(void) {
    static const char *const repeats[][3] = {{"{{", "(", ""},       {"{{", "[", ""},      {"{{", "-", ""},
                                             {"{{", "not ", ""},    {"{{", "f(", ""},     {"{{1", "|e", "}}"},
                                             {"{{''", "[:]", "}}"}, {"", "{%if 1%}", ""}, {"{{", "1 if 0 else ", ""}};
    static char source[1 << 18];
    for (size_t i = 0; i < INFER__COUNT(repeats); i++) {
        int size = sprintf(source, "%s", repeats[i][0]);
        for (int k = 0; k < 20000; k++) size += sprintf(source + size, "%s", repeats[i][1]);
        sprintf(source + size, "%s", repeats[i][2]);
        FAILS(source, "too deeply");
    }
    FAILS("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply");
    FAILS("{% set n = namespace(v=1) %}{% for a in range(9999) %}{% set n.v = [n.v] %}{% endfor %}{{ n.v }}",
          "too deeply");
}

static void adding_in_a_loop_stays_within_the_bounds(void) {
    GIVES("{% set n = namespace(t='', l=[]) %}{% for i in range(50000) %}{% set n.t = n.t + 'abcdefghij' %}"
          "{% set n.l = n.l + [i] %}{% endfor %}{{ n.t|length }} {{ n.l|length }}",
          "500000 50000");
}

static void many_keys_and_variables_stay_within_the_bounds(void) {
    GIVES("{% set d = dict(range(100000)|batch(2)) %}{% set n = namespace(t=0) %}{% for k in d %}"
          "{% set n.t = n.t + d[k] - k %}{% endfor %}{{ n.t }} {{ d[2.0] }} {{ d[false] }} {{ 3 in d }} {{ d == d }}",
          "50000 3 1 False True");
    GIVES("{{ (range(30000)|map('string')|list * 2)|unique|list|length }}", "30000");
    GIVES("{% set d = dict(range(200)|batch(2)) %}{{ d[4] }}{{ (d|items|list)[-1] + (7, 8) }}{{ d[6] }}{{ 7 in d }}",
          "5(198, 199, 7, 8)7False");

    static char source[1 << 20];
    char *out = source + sprintf(source, "{%% for i in 'ab' %%}{{ v9 }}{%% set v0 = i %%}");
    for (int i = 0; i < 30000; i++) out += sprintf(out, "{%% set v%d = v%d %%}", i + 1, i);
    sprintf(out, "{{ v30000 }}{%% endfor %%}");
    GIVES(source, "ab");
}

static void each_allocation_may_fail(void) {
    counted_host counts;
    size_t fail_at = 1;
    for (;; fail_at++) {
        const infer_host host = counted_host_failing_at(&counts, fail_at);
        infer_template_render(sample, sizeof sample - 1, NULL, 1, text, sizeof text, &host, &err);
        CHECK(counts.live_bytes == 0);
        if (counts.calls < fail_at) break;
        CHECK(err.code == INFER_ERROR_OUT_OF_MEMORY);
    }
    CHECK(!err.code && fail_at > 5);
}

static void damaged_templates_give_text_or_an_error(void) {
    uint64_t seed = 5;
    for (size_t round = 0; round < 10000; round++) {
        const size_t size = round < sizeof sample - 1 ? round + 1 : sizeof sample - 1;
        char *source = malloc(size);
        REQUIRE(source);
        memcpy(source, sample, size);
        if (size != round + 1) source[check_random(&seed) % size] = sample[check_random(&seed) % sizeof sample];
        const size_t length = infer_template_render(source, size, NULL, 1, text, sizeof text, NULL, &err);
        free(source);
        REQUIRE(err.code ? !length && strstr(err.message, "template line") : length >= strlen(text));
    }
}

int main(void) {
    RUN(json_has_no_html_or_ascii_escapes);
    RUN(a_raise_gives_its_own_message);
    RUN(errors_give_the_line_and_column);
    RUN(a_saved_file_renders_as_a_clean_one);
    RUN(the_time_can_be_fixed);
    RUN(a_short_buffer_gets_whole_characters);
    RUN(steps_and_memory_are_bounded);
    RUN(depth_is_bounded);
    RUN(adding_in_a_loop_stays_within_the_bounds);
    RUN(many_keys_and_variables_stay_within_the_bounds);
    RUN(each_allocation_may_fail);
    RUN(damaged_templates_give_text_or_an_error);
    return check_summary();
}
