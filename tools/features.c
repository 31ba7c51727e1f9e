/* Times what the library does around a model, at two sizes. It writes SMALL.gguf, one narrow layer of random weights
 * with MODEL's vocabulary and chat template, so that the model's own time hides nothing. docs/features.md has figures.
 *
 *     make && cc -O2 -I. tools/features.c build/cli/infer.o -o build/features -lm
 *     build/features MODEL.gguf SMALL.gguf TEXT_FILE [PART OF A CASE'S NAME]
 */
#include "infer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WIDTH = 32, STEPS = 32, TEXT_BYTES = 1 << 21, MESSAGE_BYTES = 200, MOST_ITEMS = 4096 };

static infer_error err;
static infer_model *model;
static infer_context *context;
static infer_sampling sampling;
static char text[TEXT_BYTES], made[TEXT_BYTES];
static clock_t started;

static void must(int succeeded) {
    if (succeeded) return;
    fprintf(stderr, "%s\n", err.code ? err.message : "cannot read the text, or it is empty");
    exit(1);
}

static void write_small_model(const char *from, const char *path) {
    static const char *const names[] = {"token_embd",   "output_norm",    "blk.0.attn_norm", "blk.0.ffn_norm",
                                        "blk.0.attn_q", "blk.0.attn_k",   "blk.0.attn_v",    "blk.0.attn_output",
                                        "blk.0.ffn_up", "blk.0.ffn_down", "blk.0.ffn_gate"};
    enum { TENSORS = sizeof names / sizeof *names };
    infer_value values[64] = {
        {.key = "general.architecture", .type = INFER_VALUE_STRING, .string = {"llama", 5}},
        {.key = "llama.block_count", .type = INFER_VALUE_U32, .integer = 1},
        {.key = "llama.context_length", .type = INFER_VALUE_U32, .integer = 1 << 17},
        {.key = "llama.embedding_length", .type = INFER_VALUE_U32, .integer = WIDTH},
        {.key = "llama.feed_forward_length", .type = INFER_VALUE_U32, .integer = WIDTH},
        {.key = "llama.attention.head_count", .type = INFER_VALUE_U32, .integer = 1},
        {.key = "llama.attention.layer_norm_rms_epsilon", .type = INFER_VALUE_F32, .number = 1e-5}};
    infer_gguf *gguf = infer_gguf_open(from, NULL, &err);
    must(gguf != NULL);
    size_t count = 0, given;
    while (values[count].key) count++;
    const infer_value *all = infer_gguf_values(gguf, &given);
    for (size_t i = 0; i < given && count < 64; i++) {
        if (!strncmp(all[i].key, "tokenizer.", 10)) values[count++] = all[i];
    }
    char full_names[TENSORS][32];
    infer_tensor tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        const int is_norm = strstr(names[i], "norm") != NULL;
        const uint64_t rows = is_norm ? 1 : i ? WIDTH : infer_gguf_value(gguf, "tokenizer.ggml.tokens")->count;
        snprintf(full_names[i], sizeof full_names[i], "%s.weight", names[i]);
        tensors[i] = (infer_tensor){.name = full_names[i], .dimension_count = 2, .dimensions = {WIDTH, rows, 1, 1}};
    }
    infer_gguf_writer *writer = infer_gguf_writer_new(path, values, count, tensors, TENSORS, NULL, &err);
    uint32_t random = 1;
    for (int i = 0; i < TENSORS; i++) {
        for (uint64_t k = 0; k < WIDTH * tensors[i].dimensions[1]; k++) {
            random = random * 1664525 + 1013904223;
            const float weight = (float)random / 2147483648.0f - 1;
            must(writer && infer_gguf_write(writer, &weight, sizeof weight, &err));
        }
    }
    must(infer_gguf_commit(writer, &err));
    infer_gguf_writer_free(writer);
    infer_gguf_free(gguf);
}

/* The text is the file, over and over. */
static void read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    const size_t size = file ? fread(text, 1, TEXT_BYTES, file) : 0;
    must(size != 0);
    fclose(file);
    for (size_t i = size; i < TEXT_BYTES; i++) text[i] = text[i - size];
}

static const char *passage(size_t start, size_t size) {
    memcpy(made, text + start, size);
    made[size] = '\0';
    return made;
}

/* ---- Cases. Each starts the clock when it is set up, and returns how many times it did the work. ---- */

static int tokenize(int bytes) {
    started = clock();
    must(infer_tokenize(infer_model_describe(model)->tokenizer, text, (size_t)bytes, 0, NULL, 0, &err) != 0);
    return 1;
}

static void add_turns(int turns) {
    for (size_t i = 0; i < 2 * (size_t)turns; i++)
        must(infer_add_message(context, i % 2 ? "assistant" : "user", passage(i * MESSAGE_BYTES, MESSAGE_BYTES), &err));
}

/* A nonblocking context computes nothing here. */
static int say_with(int turns, infer_when_full when_full, uint32_t max_length) {
    const infer_context_options options = {.nonblocking = 1, .when_full = when_full, .max_length = max_length};
    infer_context_free(context);
    must((context = infer_context_new(model, &options, &err)) != NULL);
    add_turns(turns);
    if (!when_full) must(infer_say(context, "Hello", &err));
    started = clock();
    must(infer_say(context, "And then?", &err));
    return 1;
}

static int say(int turns) {
    return say_with(turns, INFER_FULL_STOP, 0);
}

static int say_and_hide(int turns) {
    return say_with(turns, INFER_FULL_DROP_TURNS, 2048);
}

static int generate(int history_bytes) {
    must(infer_set_sampling(context, &sampling, &err) &&
         infer_prompt(context, passage(0, (size_t)history_bytes), &err));
    started = clock();
    int steps = 0;
    while (steps < STEPS && infer_next(context, &err)) steps++;
    must(!err.code);
    return steps;
}

static int shift(int max_length) {
    const infer_context_options options = {.max_length = (uint32_t)max_length, .when_full = INFER_FULL_SHIFT};
    infer_context_free(context);
    must((context = infer_context_new(model, &options, &err)) != NULL);
    for (int i = 0; i < max_length; i++) must(infer_eval(context, &(infer_row){.token = 100 + i}, 1, &err));
    started = clock();
    must(infer_prompt(context, "Hello", &err));
    return 1;
}

static int penalties(int history_bytes) {
    sampling.repeat_penalty = 1.1f;
    sampling.dry_multiplier = 0.8f;
    sampling.penalty_last_n = UINT32_MAX;
    return generate(history_bytes);
}

static int top_k(int count) {
    sampling.top_k = count;
    return generate(64);
}

static int typical(int count) {
    sampling.typical_p = 0.9f;
    return top_k(count);
}

static int alternatives(int count) {
    sampling.alternatives = (uint32_t)count;
    return generate(64);
}

static int bias_by(int count, float bias) {
    static infer_bias biases[MOST_ITEMS];
    for (int i = 0; i < count; i++) biases[i] = (infer_bias){100 + 7 * i, bias};
    sampling.biases = biases;
    sampling.bias_count = (size_t)count;
    return generate(64);
}

static int raise_tokens(int count) {
    return bias_by(count, 1);
}

static int lower_tokens(int count) {
    return bias_by(count, -1);
}

static int stop_strings(int count) {
    static char strings[MOST_ITEMS][24];
    static const char *list[MOST_ITEMS + 1];
    for (int i = 0; i < count; i++) snprintf(strings[i], sizeof *strings, " Speaker %d:", i), list[i] = strings[i];
    list[count] = NULL;
    sampling.stop = list;
    return generate(64);
}

static const char *object_schema(int properties) {
    int size = sprintf(made, "{\"type\":\"object\",\"additionalProperties\":false,\"properties\":{");
    for (int i = 0; i < properties; i++)
        size += sprintf(made + size, "%s\"field_%d\":{\"type\":\"string\",\"maxLength\":12}", i ? "," : "", i);
    sprintf(made + size, "}}");
    return made;
}

static int compile_schema(int properties) {
    const char *schema = object_schema(properties);
    started = clock();
    sampling.constraint = infer_constraint_from_schema(schema, strlen(schema), NULL, &err);
    must(sampling.constraint != NULL);
    return 1;
}

static int follow_schema(int properties) {
    compile_schema(properties);
    return generate(64);
}

static int follow_grammar(int words) {
    int size = sprintf(made, "root ::= word{100}\nword ::= \"a \"");
    for (int i = 0; i < words; i++) size += sprintf(made + size, " | \"item%d \"", i);
    sampling.constraint = infer_constraint_from_grammar(made, (size_t)size, NULL, &err);
    must(sampling.constraint != NULL);
    return generate(64);
}

static int offer_tools(int count) {
    int size = 0;
    for (int i = 0; i < count; i++) {
        size += sprintf(made + size,
                        "%c{\"type\":\"function\",\"function\":{\"name\":\"tool_%d\",\"parameters\":{\"type\":"
                        "\"object\",\"properties\":{\"city\":{\"type\":\"string\"},\"days\":{\"type\":\"integer\"}}}}}",
                        i ? ',' : '[', i);
    }
    sprintf(made + size, "]");
    const infer_chat_options options = {
        .tools = made, .tool_use = INFER_TOOLS_REQUIRED, .chat_template = "Answer in <tool_call>"};
    started = clock();
    must(infer_set_chat(context, &options, &err) && infer_say(context, "Hello", &err) && infer_next(context, &err));
    return 1;
}

static int save_and_load(int history_bytes) {
    generate(history_bytes);
    started = clock();
    const size_t size = infer_state_save(context, NULL, 0, &err);
    void *state = malloc(size);
    must(infer_state_save(context, state, size, &err) && infer_state_load(context, state, size, &err));
    free(state);
    return 1;
}

static int requests(int count) {
    static infer_request *list[MOST_ITEMS];
    infer_scheduler *scheduler = infer_scheduler_new(context, NULL, &err);
    started = clock();
    for (int i = 0; i < count; i++) {
        const infer_request_options options = {.prompt = passage(64 * (size_t)i, 64), .sampling.max_tokens = 1};
        list[i] = infer_request_new(scheduler, &options, &err);
        must(list[i] && infer_scheduler_add(scheduler, list[i], &err));
    }
    for (const infer_step *step; step = infer_scheduler_step(scheduler), step->running + step->waiting;) continue;
    for (int i = 0; i < count; i++) infer_request_free(list[i]);
    infer_scheduler_free(scheduler);
    return count;
}

static const struct {
    const char *name;
    int (*run)(int size);
    int sizes[2];
} cases[] = {{"Tokenizing N bytes", tokenize, {20000, 2000000}},
             {"`infer_say` after N turns", say, {50, 500}},
             {"The same, hiding all but 2,048 tokens", say_and_hide, {50, 500}},
             {"A token after N bytes", generate, {400, 40000}},
             {"A token, with penalties and DRY over N bytes", penalties, {400, 40000}},
             {"A token, with a top-k of N", top_k, {1000, 40000}},
             {"A token, with typical sampling of N", typical, {1000, 40000}},
             {"A token, with N alternatives", alternatives, {1, 128}},
             {"A token, with N biases up", raise_tokens, {4, 4000}},
             {"A token, with N biases down", lower_tokens, {4, 4000}},
             {"A token, with N stop strings", stop_strings, {4, 4000}},
             {"Compiling a schema of N properties", compile_schema, {50, 500}},
             {"A token under that schema", follow_schema, {50, 500}},
             {"A token under a grammar of N words", follow_grammar, {400, 4000}},
             {"The first token of a call to one of N tools", offer_tools, {20, 200}},
             {"Saving and loading the state after N bytes", save_and_load, {4000, 40000}},
             {"Shifting a full context of N tokens", shift, {512, 8192}},
             {"One of N short requests to a scheduler", requests, {64, 2048}}};

int main(int argc, char **argv) {
    if (argc < 4) {
        fputs("usage: features MODEL.gguf SMALL.gguf TEXT_FILE [PART OF A CASE'S NAME]\n", stderr);
        return 2;
    }
    write_small_model(argv[1], argv[2]);
    read_text(argv[3]);
    const infer_options options = {.device = "cpu", .threads = 1};
    must((model = infer_load(argv[2], &options, &err)) != NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (argc > 4 && !strstr(cases[i].name, argv[4])) continue;
        printf("| %s |", cases[i].name);
        for (int k = 0; k < 2; k++) {
            must((context = infer_context_new(model, NULL, &err)) != NULL);
            sampling = (infer_sampling){.seed = 1, .ignore_end = 1};
            const int times = cases[i].run(cases[i].sizes[k]);
            printf(" %d | %.2f |", cases[i].sizes[k], (double)(clock() - started) * 1e3 / CLOCKS_PER_SEC / times);
            infer_context_free(context);
            infer_constraint_free((infer_constraint *)sampling.constraint);
        }
        putchar('\n');
    }
    infer_model_free(model);
    return 0;
}
