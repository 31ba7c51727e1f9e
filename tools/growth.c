/* Measures how each parser's processor time and memory grow with its input, and how soon it refuses input past a limit.
 * The host has 1 GB. docs/safety.md has the figures. An argument keeps the cases whose names contain it.
 *
 *     cc -O2 -I. -DINFER_NO_VULKAN tools/growth.c -o build/growth -lm && build/growth
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT: for the targets */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tests/fuzz/targets.h"

#include <malloc.h>
#include <time.h>

/* ---- Parsers ---- */

typedef void parser(const char *data, size_t size, infer_error *err);

static void json(const char *data, size_t size, infer_error *err) {
    infer_json_free(infer_json_parse(data, size, &fuzz_host, err));
}

static void text(const char *data, size_t size, infer_error *err) {
    infer_tokenize(fuzz_models[0].model->tokenizer, data, size, INFER_TOKENIZE_CONTROL, NULL, 0, err);
}

/* The prompt is made in full, and then found too long. */
static void messages(const char *data, size_t size, infer_error *err) {
    infer_context *context = fuzz_context();
    if (infer_messages_from_json(context, data, size, err)) infer_say(context, "a", NULL);
    infer_context_free(context);
}

static void tools(const char *data, size_t size, infer_error *err) {
    const infer_chat_options options = {
        .tools = data, .tool_use = INFER_TOOLS_REQUIRED, .chat_template = "<tool_call>"};
    infer_context *context = fuzz_context();
    (void)size;
    if (infer_set_chat(context, &options, err) && infer_say(context, "a", err)) infer_next(context, err);
    infer_context_free(context);
}

static void jinja(const char *data, size_t size, infer_error *err) {
    infer_template_render(data, size, NULL, 1, NULL, 0, &fuzz_host, err);
}

static void schema(const char *data, size_t size, infer_error *err) {
    infer_constraint_free(infer_constraint_from_schema(data, size, &fuzz_host, err));
}

static void grammar(const char *data, size_t size, infer_error *err) {
    infer_constraint_free(infer_constraint_from_grammar(data, size, &fuzz_host, err));
}

static void reply(const char *data, size_t size, infer_error *err) {
    (void)err;
    fuzz_reply(data, size);
}

/* These folders lack the model's tensors, which is found out last. */
static void folder(const char *data, size_t size, infer_error *err) {
    fuzz_convert(data, size);
    if (!strstr(fuzz_complaint, "lack tensor")) infer__fail(err, INFER_ERROR_CORRUPT, "%s", fuzz_complaint);
}

static void gguf(const char *data, size_t size, infer_error *err) {
    infer_gguf_free(infer_gguf_open_memory(data, size, &fuzz_host, err));
}

static void model(const char *data, size_t size, infer_error *err) {
    infer_model_free(infer_load_memory(data, size, &fuzz_options, err));
}

static infer_context *long_context(void) {
    const infer_context_options options = {.max_length = 1 << 20, .batch_rows = 64, .batch_outputs = 1};
    return infer_context_new(fuzz_models[0].model, &options, NULL);
}

static void state(const char *data, size_t size, infer_error *err) {
    infer_context *context = long_context();
    infer_state_load(context, data, size, err);
    infer_context_free(context);
}

/* ---- Binary inputs ---- */

static tiny_file with_keys(uint32_t count) {
    const tiny_spec spec = {0};
    tiny_builder builder = {.spec = &spec};
    for (uint32_t i = 0; i < count; i++) {
        snprintf(builder.prefix, sizeof builder.prefix, "%u.", i);
        tiny_u32(&builder, "key", 1);
        tiny_norm(&builder, "tensor", 1);
    }
    return tiny_finish(&builder);
}

static tiny_file with_layers(uint32_t count) {
    const tiny_spec spec = puppet_spec("llama", count);
    return tiny_build(&spec);
}

static tiny_file with_tokens(uint32_t count) {
    tiny_spec spec = puppet_spec("llama", 1);
    spec.vocabulary = count;
    spec.width = 1;
    return tiny_build(&spec);
}

static tiny_file with_long_token(uint32_t length) {
    static char token[1 << 13];
    const char *const markers[] = {memset(token, 'a', length), NULL};
    tiny_spec spec = puppet_spec("llama", 1);
    spec.markers = markers;
    return tiny_build(&spec);
}

static tiny_file with_zeros(uint32_t count) {
    return (tiny_file){calloc(count, 1), count};
}

static tiny_file with_positions(uint32_t count) {
    infer_error err;
    infer_context *context = long_context();
    char *prompt = calloc(count + 1, 1);
    FUZZ_EXPECT(prompt && infer_prompt(context, memset(prompt, 'a', count), &err));
    const tiny_file saved = tour_saved_state(context, &err);
    infer_context_free(context);
    free(prompt);
    return saved;
}

/* ---- Cases ---- */

/* A text is `start`, `count` times `item`, and `end`. '@' is the item's number, or else the count, and '^' the next. */
typedef struct shape {
    const char *name;
    parser *parse;
    uint32_t count;
    const char *start, *item, *end;
    tiny_file (*build)(uint32_t count);
} shape;

#define TENSOR "\"t@\":{\"dtype\":\"F16\",\"shape\":[1],\"data_offsets\":[0,2]}"
#define CONFIG_AND_TOKENIZER                                                                                           \
    "}\1{\"architectures\":[\"GPT2LMHeadModel\"],\"n_layer\":1,\"n_embd\":4,\"n_head\":1,\"vocab_size\":^}\1"          \
    "{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},\"model\":{\"merges\":[],\"vocab\":{"

/* The counts are those of large real inputs. */
static const shape growing[] = {
    {"GGUF keys and tensors", gguf, 2000, .build = with_keys},
    {"model layers", model, 100, .build = with_layers},
    {"model tokens", model, 150000, .build = with_tokens},
    {"state positions", state, 1000, .build = with_positions},
    {"text words", text, 20000, "", "a@ <|user|>", "", NULL},
    {"text of one letter", text, 131072, "", "a", "", NULL},
    {"JSON keys", json, 150000, "{", "\"k@\":@,", "\"z\":1}", NULL},
    {"JSON messages", messages, 1000, "[", "{\"role\":\"user\",\"content\":\"@\"},", "{\"role\":\"user\"}]", NULL},
    {"JSON calls", messages, 1000, "[",
     "{\"role\":\"assistant\",\"tool_calls\":[{\"id\":\"@\",\"function\":{\"name\":\"f\",\"arguments\":\"{}\"}}]},"
     "{\"role\":\"tool\",\"tool_call_id\":\"@\",\"content\":\"a\"},",
     "{\"role\":\"user\"}]", NULL},
    {"convert tensors", folder, 2000, "{", TENSOR ",", TENSOR CONFIG_AND_TOKENIZER "\"a\":0}}}", NULL},
    {"convert tokens", folder, 150000, "{" TENSOR CONFIG_AND_TOKENIZER, "\"k@\":@,", "\"z\":@}}}", NULL},
    {"template text", jinja, 2000, "", "{% if a %}@{% else %}{{ 'b' }}{% endif %}", "", NULL},
    {"template variables", jinja, 2000, "{% set v0 = 1 %}", "{% set v^ = v@ %}", "", NULL},
    {"template keys", jinja, 2000, "{% set d = {", "'k@':1,", "} %}{% for k in d %}{{ d[k] }}{% endfor %}", NULL},
    {"template members", jinja, 2000, "{% set n = namespace() %}", "{% set n.v@ = 1 %}", "", NULL},
    {"template unique and sort", jinja, 2000, "{{ [", "@,", "] | unique | sort }}", NULL},
    {"grammar rules", grammar, 2000, "root ::= r0\n", "r@ ::= \"@\" r^?\n", "r@ ::= \"z\"", NULL},
    {"grammar choices", grammar, 2000, "root ::= ", "\"w@\" | ", "\"z\"", NULL},
    {"schema tools", tools, 200, "[",
     "{\"function\":{\"name\":\"f@\",\"parameters\":{\"properties\":{\"a@\":{\"type\":\"string\"}}}}},",
     "{\"function\":{\"name\":\"z\"}}]", NULL},
    {"schema properties", schema, 1000, "{\"properties\":{", "\"k@\":{},", "\"z\":{}}}", NULL},
    {"schema closed properties", schema, 1000, "{\"additionalProperties\":false,\"properties\":{", "\"k@\":{},",
     "\"z\":{}}}", NULL},
    {"schema required", schema, 1000, "{\"required\":[", "\"k@\",", "\"z\"]}", NULL},
    {"schema prefixItems", schema, 1000, "{\"prefixItems\":[", "{\"maxLength\":@},", "{}]}", NULL},
    {"schema enum", schema, 1000, "{\"enum\":[", "\"k@\",", "1]}", NULL},
    {"schema anyOf", schema, 500, "{\"anyOf\":[", "{\"const\":@},", "false]}", NULL},
    {"schema oneOf numbers", schema, 500, "{\"oneOf\":[", "{\"const\":@},", "false]}", NULL},
    {"schema oneOf strings", schema, 500, "{\"oneOf\":[", "{\"const\":\"k@\"},", "false]}", NULL},
    {"schema oneOf objects", schema, 200, "{\"oneOf\":[",
     "{\"type\":\"object\",\"required\":[\"t\"],\"properties\":{\"t\":{\"const\":\"k@\"}}},", "false]}", NULL},
    {"schema references", schema, 1000, "{\"$ref\":\"#/$defs/a0\",\"$defs\":{",
     "\"a@\":{\"type\":\"array\",\"items\":{\"$ref\":\"#/$defs/a^\"}},", "\"a@\":{}}}", NULL},
    {"schema anchors", schema, 1000, "{\"$ref\":\"#a0\",\"$defs\":{",
     "\"d@\":{\"$anchor\":\"a@\",\"type\":\"array\",\"items\":{\"$ref\":\"#a^\"}},", "\"z\":{\"$anchor\":\"a@\"}}}",
     NULL},
    {"reply text", reply, 20000, "00", "word@ ", "", NULL},
    {"reply calls", reply, 1000, "00", "<tool_call>{\"name\":\"f\",\"arguments\":{\"n\":@}}</tool_call>", "", NULL},
    {"reply unfinished calls", reply, 1000, "00", "<tool_call>{\"@", "", NULL},
    {"reply JSON arguments", reply, 2000, "00<tool_call>{\"name\":\"f\",\"arguments\":{", "\"k@\":{},", "\"z\":1}}",
     NULL},
    {"reply XML arguments", reply, 2000, "10<tool_call><function=f>", "<parameter=k@>a</parameter>",
     "</function></tool_call>", NULL}};

static const shape excessive[] = {
    {"limit of GGUF keys", gguf, (1 << 20) + 1, .build = with_keys},
    {"limit of layers", model, 1025, .build = with_layers},
    {"limit of tokens", model, (1 << 24) + 1, .build = with_tokens},
    {"limit of a token's bytes", model, 4097, .build = with_long_token},
    {"limit of a text's size", text, (1 << 30) + 1, .build = with_zeros},
    {"limit of a safetensors header", folder, 1, "notaheader{" TENSOR CONFIG_AND_TOKENIZER, "", "\"a\":0}}}", NULL},
    {"limit of JSON's depth", json, 1 << 20, "", "[", "", NULL},
    {"limit of a template's size", jinja, 1 << 20, "", "ab", "", NULL},
    {"limit of a template's steps", jinja, 2, "{% set r = range(9999) %}", "{% for i in r %}",
     "{{ '' }}{% endfor %}{% endfor %}", NULL},
    {"limit of a template's memory", jinja, 40, "{% set a = 'a' %}", "{% set a = a + a %}", "", NULL},
    {"limit of a template's depth", jinja, 1, "", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "", NULL},
    {"limit of a range", jinja, 1, "", "{{ range(100001) }}", "", NULL},
    {"limit of a constraint's size", grammar, 1 << 24, "root ::= ", "a", "", NULL},
    {"limit of a grammar's depth", grammar, 60000, "root ::= ", "(", "", NULL},
    {"limit of a grammar's terms", grammar, 1 << 20, "root ::= ", "\"@\"", "", NULL},
    {"limit of a schema's terms", schema, 1 << 20, "{\"enum\":[", "\"@\",", "1]}", NULL},
    {"limit of a schema's work", schema, 40, "{\"pattern\":\"a", "[ab]", "$\"}", NULL}};

static void append_numbered(tiny_file *file, const char *form, uint32_t number) {
    while (*form) {
        char digits[16];
        const size_t plain = strcspn(form, "@^");
        tiny_append(file, form, plain);
        form += plain;
        if (*form) tiny_append(file, digits, (size_t)snprintf(digits, sizeof digits, "%u", number + (*form++ == '^')));
    }
}

static tiny_file input_of(const shape *each, uint32_t count) {
    if (each->build) return each->build(count);
    tiny_file file = {NULL, 0};
    append_numbered(&file, each->start, count);
    for (uint32_t i = 0; i < count; i++) append_numbered(&file, each->item, i);
    append_numbered(&file, each->end, count);
    tiny_append(&file, NULL, 1); /* for those that take a C string */
    file.size--;
    return file;
}

typedef struct cost {
    double input_bytes, milliseconds, peak_bytes;
    infer_error err;
} cost;

static cost measure(const shape *each, uint32_t count, int runs) {
    tiny_file input = input_of(each, count);
    cost least = {(double)input.size, INFINITY, 0, {INFER_OK, ""}};
    fuzz_peak_bytes = fuzz_live_bytes;
    while (runs--) {
        const clock_t start = clock();
        each->parse((const char *)input.data, input.size, &least.err);
        least.milliseconds = fmin(least.milliseconds, 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    least.peak_bytes = (double)(fuzz_peak_bytes - fuzz_live_bytes);
    tiny_free(&input);
    return least;
}

int main(int argc, char **argv) {
    const char *filter = argc > 1 ? argv[1] : "";
    fuzz_memory_cap = 1000000000;
    /* Or only the larger input would pay for fresh pages in each run. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    fuzz_start();
    printf("%-30s %8s %9s %9s   at ten times the count: input, time, memory\n", "", "count", "ms", "MB");
    for (const shape *each = growing; each < growing + INFER__COUNT(growing); each++) {
        if (!strstr(each->name, filter)) continue;
        const cost usual = measure(each, each->count, 5), large = measure(each, 10 * each->count, 5);
        printf("%-30s %8u %9.2f %9.2f   x%-5.1f x%-5.1f x%-5.1f %s\n", each->name, each->count, usual.milliseconds,
               usual.peak_bytes / 1e6, large.input_bytes / usual.input_bytes, large.milliseconds / usual.milliseconds,
               large.peak_bytes / usual.peak_bytes, large.err.message);
        fflush(stdout);
    }
    for (const shape *each = excessive; each < excessive + INFER__COUNT(excessive); each++) {
        if (!strstr(each->name, filter)) continue;
        const cost refusal = measure(each, each->count, 1);
        printf("%-30s %8u %9.2f %9.2f   %s\n", each->name, each->count, refusal.milliseconds, refusal.peak_bytes / 1e6,
               refusal.err.code ? refusal.err.message : "NOT REFUSED");
        fflush(stdout);
    }
    return 0;
}
