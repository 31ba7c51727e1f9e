/* The promise of docs/safety.md: any input gives a result or an error, and any allocation may fail.
 * INFER_TEST_THOROUGH makes the sweeps whole, where they otherwise take a seeded sample. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: for the targets */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "fuzz/targets.h"

#include "misuse_cases.h"

#include <glob.h>

static uint64_t seed = 1;
static int is_thorough;

static int is_sampled(uint64_t one_in) {
    return is_thorough || check_random(&seed) % one_in == 0;
}

/* ---- Failing allocations ---- */

static tiny_adapters adapters;

static int visit_adapted(infer_context *context, infer_error *err) {
    return tiny_adapt(context, &adapters, 2, err) && tour_compute(context, err);
}

/* After the failure, the same context must do the same work. */
static tour_visit *retried;

static int visit_and_retry(infer_context *context, infer_error *err) {
    if (retried(context, err)) return 1;
    infer_error again = {INFER_OK, ""};
    check_that(retried(context, &again), again.message, __FILE__, __LINE__);
    return 0;
}

static void fail_each_allocation_in(const infer_model *model, counted_host *counts, tour_visit *visit,
                                    uint64_t one_in) {
    infer_error err;
    retried = visit;
    counts->fail_at = 0;
    if (!check_that(tour(model, visit, &err), err.message, __FILE__, __LINE__)) return;
    const size_t live_bytes = counts->live_bytes, before = counts->calls;
    tour(model, visit, &err);
    for (size_t left = counts->calls - before; left; left--) {
        if (!is_sampled(one_in)) continue;
        counts->fail_at = counts->calls + left;
        const int ok = tour(model, visit_and_retry, &err);
        check_that(ok ? !err.code : err.code == INFER_ERROR_OUT_OF_MEMORY, err.message, __FILE__, __LINE__);
        REQUIRE(counts->live_bytes == live_bytes);
    }
}

static void fail_each_allocation(const tiny_file *file, infer_options options, size_t visits, uint64_t one_in) {
    counted_host counts;
    infer_error err;
    options.host = counted_host_failing_at(&counts, 0);
    infer_model *model = infer_load_memory(file->data, file->size, &options, &err);
    if (!check_that(model != NULL, err.message, __FILE__, __LINE__)) return;
    for (size_t left = counts.calls, live_bytes = counts.live_bytes; left; left--) {
        if (!is_sampled(one_in)) continue;
        counts.fail_at = counts.calls + left;
        infer_model *other = infer_load_memory(file->data, file->size, &options, &err);
        check_that(other || err.code == INFER_ERROR_OUT_OF_MEMORY, err.message, __FILE__, __LINE__);
        infer_model_free(other);
        CHECK(counts.live_bytes == live_bytes);
    }
    for (size_t i = 0; i < (model->plan.pooling ? 1 : visits); i++)
        fail_each_allocation_in(model, &counts, tour_visits[i], one_in);
    adapters = tiny_adapters_for(file, NULL);
    fail_each_allocation_in(model, &counts, visit_adapted, one_in);
    tiny_adapters_free(&adapters);
    infer_model_free(model);
    CHECK(counts.live_bytes == 0);
}

static void each_allocation_may_fail_in_each_feature(void) {
    fail_each_allocation(&fuzz_models[0].file, fuzz_options, TOUR_VISITS, 1);
}

static void each_allocation_may_fail_under_a_memory_limit(void) {
    infer_options options = fuzz_options;
    options.memory_limit = FUZZ_MEMORY_CAP;
    fail_each_allocation(&fuzz_models[0].file, options, TOUR_VISITS, 1);
}

static void each_allocation_may_fail_in_each_architecture(void) {
    for (size_t i = 0; i < FIXTURE_COUNT && !check_state.failed_checks; i++) {
        tiny_file file = fixture_read(fixture_names[i]);
        fail_each_allocation(&file, fuzz_options, 3, 4);
        if (check_state.failed_checks) printf("    in %s\n", fixture_names[i]);
        tiny_free(&file);
    }
}

static void each_allocation_may_fail_in_a_split_model(void) {
    if (!is_thorough) SKIP("set INFER_TEST_THOROUGH");
    infer_device_info first;
    if (infer_devices(&first, 1, NULL) < 2 || first.problem[0]) SKIP("no Vulkan device");
    is_thorough = 0; /* each load compiles the shaders again */
    const infer_options options = {
        .device = first.id, .threads = 2, .placement = {.gpu_layers = 2, .stream_rows = 4, .cache_follows_layers = 1}};
    fail_each_allocation(&fuzz_models[1].file, options, 3, 8);
    is_thorough = 1;
}

/* ---- Damaged input ---- */

static const fuzz_target *target;

static void run_on_copy(const char *data, size_t size) {
    char *copy = malloc(size + !size); /* with nothing after it, for the sanitizer */
    REQUIRE(copy);
    fuzz_run(target, memcpy(copy, data, size), size);
    free(copy);
}

static void damage_seed(const char *data, size_t size) {
    char *copy = fuzz_c_string(data, size);
    const uint64_t one_in = 1 + size / 64;
    run_on_copy(data, size);
    for (size_t at = 0; at < size; at++) {
        if (!is_sampled(one_in)) continue;
        const char changed[] = {
            0, -1, (char)(data[at] + 1), (char)(data[at] - 1), (char)(data[at] * 2), (char)(data[at] ^ 0x40)};
        run_on_copy(data, at);
        copy[at] = changed[check_random(&seed) % sizeof changed];
        if (copy[at] == data[at]) copy[at]++;
        run_on_copy(copy, size);
        copy[at] = data[at];
    }
    free(copy);
}

static void seeds_may_be_cut_and_patched(void) {
    for (target = fuzz_targets; target < fuzz_targets + INFER__COUNT(fuzz_targets); target++)
        target->seeds(damage_seed);
}

static void what_fuzzing_found_stays_mended(void) {
    for (target = fuzz_targets; target < fuzz_targets + INFER__COUNT(fuzz_targets); target++) {
        char pattern[64];
        glob_t found = {0};
        snprintf(pattern, sizeof pattern, "tests/fuzz/findings/%s-*", target->name);
        glob(pattern, 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            infer__mapping file;
            if (CHECK(infer__whole_file(&file, found.gl_pathv[i], NULL, NULL))) run_on_copy(file.data, file.size);
            infer__unmap_file(&file);
        }
        globfree(&found);
    }
}

static void a_model_cut_at_any_length_is_refused(void) {
    const tiny_file file = fuzz_models[0].file;
    for (size_t size = 0; size < file.size; size++) {
        infer_error err;
        if (size + 64 < file.size && !is_sampled(16)) continue;
        REQUIRE(!infer_load_memory(file.data, size, &fuzz_options, &err) && err.code == INFER_ERROR_CORRUPT);
    }
}

static void state_with_zeros_in_the_middle_is_refused(void) {
    infer_error err;
    infer_context *context = fuzz_context();
    REQUIRE(infer_prompt(context, "abcdefgh", &err));
    tiny_file state = tour_saved_state(context, &err);
    REQUIRE(state.data && infer_state_load(context, state.data, state.size, &err));
    memset(state.data + state.size / 2, 0, 64);
    CHECK(!infer_state_load(context, state.data, state.size, &err) && err.code == INFER_ERROR_CORRUPT);
    tiny_free(&state);
    infer_context_free(context);
}

/* Random bytes seldom make the values that lie at a limit. */
static void any_setting_may_have_an_extreme_value(void) {
    static const uint32_t extremes[] = {0,     1,        2,          3,          33,       1024,
                                        65537, 1u << 24, 0x7f7fffff, 0x7fc00000, 1u << 31, UINT32_MAX};
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        tiny_file file = fixture_read(fixture_names[i]);
        const size_t size = fuzz_header_size(&file);
        infer_gguf *gguf = infer_gguf_open_memory(file.data, file.size, NULL, NULL);
        for (const infer_value *value = gguf->values; value < gguf->values + gguf->value_count; value++) {
            if (value->type < INFER_VALUE_U32 || value->type > INFER_VALUE_F32) continue;
            unsigned char *at = file.data, kept[4];
            while (memcmp(at, value->key, strlen(value->key)) != 0 || at[strlen(value->key)] != value->type) at++;
            at += strlen(value->key) + sizeof(uint32_t);
            memcpy(kept, at, sizeof kept);
            for (size_t k = 0; k < INFER__COUNT(extremes); k++) {
                memcpy(at, &extremes[k], sizeof kept);
                if (is_sampled(8)) fuzz_run(&fuzz_targets[0], (const char *)file.data, size);
            }
            memcpy(at, kept, sizeof kept);
        }
        infer_gguf_free(gguf);
        tiny_free(&file);
    }
}

/* ---- Limits. The host has 64 MiB, and the refusal must come before that runs out. ---- */

static void input_past_a_limit_is_refused(void) {
    enum { LARGE = 17 << 20 };
    infer_error errors[7];
    char *text = calloc(LARGE, 1);
    REQUIRE(text);
    for (size_t field = 0; field < 2; field++) { /* tensors, then keys */
        const uint64_t header[3] = {0x346554747, field ? 0 : 1 + (1 << 20), field ? 1 + (1 << 20) : 0};
        infer_gguf_open_memory(memcpy(text, header, sizeof header), LARGE, &fuzz_host, &errors[field]);
    }
    memset(text, ' ', LARGE);
    infer_template_render(text, LARGE, NULL, 1, NULL, 0, &fuzz_host, &errors[2]);
    infer_constraint_from_grammar(text, LARGE, &fuzz_host, &errors[3]);
    infer_constraint_from_schema(text, LARGE, &fuzz_host, &errors[4]);
    infer_json_parse(memset(text, '[', LARGE), LARGE, &fuzz_host, &errors[5]);
    const char greedy[] = "{{ 'a' * 2000000000 }}";
    infer_template_render(greedy, sizeof greedy - 1, NULL, 1, NULL, 0, &fuzz_host, &errors[6]);
    for (size_t i = 0; i < INFER__COUNT(errors); i++)
        check_that(errors[i].code && errors[i].code != INFER_ERROR_OUT_OF_MEMORY, errors[i].message, __FILE__,
                   __LINE__);
    free(text);
}

/* ---- A small stack ---- */

/* `start`, then `open` and `close` nested about `middle`, then `end`. */
typedef struct nesting {
    void (*parse)(const char *data, size_t size);
    const char *start, *open, *middle, *close, *end;
} nesting;

static void parse_nested(const nesting *shape, size_t depth) {
    tiny_file text = {NULL, 0};
    const char *const parts[] = {shape->start, shape->open, shape->middle, shape->close, shape->end};
    for (size_t part = 0; part < INFER__COUNT(parts); part++) {
        const size_t length = strlen(parts[part]), count = part % 2 ? depth : 1;
        unsigned char *at = tiny_append(&text, NULL, count * length);
        for (size_t i = 0; i < count; i++) memcpy(at + i * length, parts[part], length);
    }
    shape->parse((const char *)text.data, text.size);
    tiny_free(&text);
}

static void *nest_and_tour(void *unused) {
    static const nesting shapes[] = {
        {fuzz_json, "", "[", "1", "]", ""},
        {fuzz_json, "[{\"function\":{\"name\":\"f\",\"parameters\":", "{\"items\":", "{}", "}", "}}]"},
        {fuzz_schema, "", "{\"items\":", "{}", "}", ""},
        {fuzz_schema, "", "{\"anyOf\":[", "{}", "]}", ""},
        {fuzz_schema, "", "{\"properties\":{\"a\":", "{\"minimum\":1.5}", "}}", ""},
        {fuzz_schema, "{\"const\":", "[", "1", "]", "}"},
        {fuzz_schema, "{\"type\":\"string\",\"pattern\":\"^", "(", "a", ")", "$\"}"},
        {fuzz_grammar, "root ::= ", "(", "\"a\"", ")*", ""},
        {fuzz_grammar, "root ::= \"a\"", "?", "", "", ""},
        {fuzz_template, "{{ ", "(", "1", ")", " }}"},
        {fuzz_template, "{{ ", "[", "1", "]", " | tojson }}"},
        {fuzz_template, "{{ ", "not ", "1", " + 1", " }}"},
        {fuzz_template, "{{ 'a'", "", "", " | trim", " }}"},
        {fuzz_template, "", "{% for i in [1] %}", "a", "{% endfor %}", ""},
        {fuzz_template, "{% if 0 %}", "{% elif 0 %}", "", "", "{% endif %}"},
        {fuzz_template, "{% macro f() %}{{ ", "[", "f()", "]", " }}{% endmacro %}{{ f() }}"},
        {fuzz_template, "{% set a = [] %}", "{% set a = [a] %}", "", "", "{{ a == a }}{{ a }}"},
        {fuzz_reply, "73\1<|tool_call_start|>\1[f(n=", "[", "1", "]", ")]\1<|tool_call_end|>\1"},
        {fuzz_reply, "53\1<|tool_call>\1call:f{n:", "{k:", "1", "}", "}\1<tool_call|>\1"}};
    static const size_t depths[] = {1, 15, 30, 60, 95, 125, 195, 250, 500, 1000, 60000};
    for (size_t i = 0; i < INFER__COUNT(shapes); i++) {
        for (size_t k = 0; k < INFER__COUNT(depths); k++) parse_nested(&shapes[i], depths[k]);
    }
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        infer_error err;
        fixture loaded;
        if (CHECK(fixture_load(&loaded, fixture_names[i], &fuzz_options)))
            CHECK(tour(loaded.model, tour_compute, &err));
        infer_model_free(loaded.model);
    }
    for (size_t i = 0; i < TOUR_VISITS; i++) {
        infer_error err;
        CHECK(tour(fuzz_models[0].model, tour_visits[i], &err));
    }
    return unused;
}

#ifndef __has_feature
#define __has_feature(name) 0
#endif

static void a_stack_of_256_kB_is_enough(void) {
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
    const size_t stack_bytes = 8 << 20; /* the sanitizer's frames are several times as large */
#else
    const size_t stack_bytes = 256 << 10;
#endif
    pthread_attr_t attributes;
    pthread_t thread;
    REQUIRE(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_bytes));
    REQUIRE(!pthread_create(&thread, &attributes, nest_and_tour, NULL) && !pthread_join(thread, NULL));
    pthread_attr_destroy(&attributes);
}

int main(void) {
    is_thorough = getenv("INFER_TEST_THOROUGH") != NULL;
    fuzz_start();
    RUN(misuse_of_files_and_matrices);
    RUN(misuse_of_text);
    RUN(misuse_of_loading);
    RUN(misuse_without_a_handle);
    RUN(misuse_of_a_context);
    RUN(misuse_of_a_scheduler);
    RUN(misuse_of_embedding);
    RUN(each_allocation_may_fail_in_each_feature);
    RUN(each_allocation_may_fail_under_a_memory_limit);
    RUN(each_allocation_may_fail_in_each_architecture);
    RUN(each_allocation_may_fail_in_a_split_model);
    RUN(a_model_cut_at_any_length_is_refused);
    RUN(state_with_zeros_in_the_middle_is_refused);
    RUN(any_setting_may_have_an_extreme_value);
    RUN(seeds_may_be_cut_and_patched);
    RUN(what_fuzzing_found_stays_mended);
    RUN(input_past_a_limit_is_refused);
    RUN(a_stack_of_256_kB_is_enough);
    return check_summary();
}
