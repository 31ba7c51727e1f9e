/* Text in and text out, on every device. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

static const infer_context_options greedy = {.max_length = 512, .sampling = {.temperature = INFER_OFF}};

static void generate(infer_context *context, int tokens, char *text, size_t capacity, infer_error *err) {
    const char *piece;
    text[0] = '\0';
    for (int i = 0; i < tokens && (piece = infer_next(context, err)); i++) {
        snprintf(text + strlen(text), capacity - strlen(text), "%s", piece);
    }
}

static void stories_on(const char *device) {
    char path[1024], expected[1024] = {0}, found[1024];
    snprintf(path, sizeof path, "%s/models/stories260K.greedy.txt", getenv("INFER_TEST_DATA"));
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    CHECK(fread(expected, 1, sizeof expected - 1, file) > 400);
    fclose(file);
    snprintf(path, sizeof path, "%s/models/stories260K.gguf", getenv("INFER_TEST_DATA"));
    const infer_options options = {.device = device};
    infer_error err;
    infer_model *model = infer_load(path, &options, &err);
    infer_context *context = infer_context_new(model, &greedy, &err);
    REQUIRE(context && infer_prompt(context, "", &err));
    generate(context, 200, found, sizeof found, &err);
    CHECK(!err.code && !strcmp(found, expected));

    /* The same story from its first words, which take the prompt's path. */
    const char *start = "Once upon a time, there was a little girl named Lily. She loved to play";
    infer_sequence_truncate(context, 0, 0);
    CHECK(infer_prompt(context, start, &err));
    generate(context, 30, found, sizeof found, &err);
    CHECK(strlen(found) > 30 && !strncmp(found, expected + strlen(start), strlen(found)));
    infer_context_free(context);
    infer_model_free(model);
}

static void stories260k_gives_its_published_text(void) {
    if (!getenv("INFER_TEST_DATA")) SKIP("INFER_TEST_DATA is not set");
    tiny_on_each_device(stories_on);
    stories_on("reference");
}

/* A model that answers each token of `script` with the next, because its layer adds nothing to the embedding. */
static tiny_file scripted_model(const int32_t *script, size_t count) {
    enum { WIDTH = 32 };
    tiny_spec spec = tiny_default("llama");
    spec.layers = 1;
    spec.width = spec.ffn = WIDTH;
    tiny_file file = tiny_build(&spec);
    static const char *const names[] = {"token_embd.weight", "output.weight", "blk.0.attn_output.weight",
                                        "blk.0.ffn_down.weight"};
    float *weights[4];
    for (int i = 0; i < 4; i++) {
        size_t size;
        weights[i] = tiny_tensor(&file, names[i], &size);
        memset(weights[i], 0, size);
    }
    for (size_t i = 0; i + 1 < count; i++) {
        weights[0][(size_t)script[i] * WIDTH + i] = 1;
        weights[1][(size_t)script[i + 1] * WIDTH + i] = 10;
    }
    return file;
}

static int next_is(infer_context *context, const char *expected) {
    infer_error err;
    const char *text = infer_next(context, &err);
    return !err.code && (text && expected ? !strcmp(text, expected) : text == expected);
}

static void streaming_on(const char *device) {
    enum { BYTE = TINY_FIRST_BYTE, LETTER_A = TINY_SPACE + 1 };
    static const int32_t script[] = {TINY_BOS, LETTER_A, BYTE + 0xc3, BYTE + 0xa9, BYTE + 0xe2, TINY_EOS};
    tiny_file file = scripted_model(script, INFER__COUNT(script));
    infer_model *model = tiny_load(&file, device, NULL);
    infer_context *context = infer_context_new(model, NULL, NULL);
    infer_error err;
    REQUIRE(context);
    CHECK(!infer_next(context, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(infer_prompt(context, "", NULL) && infer_sequence_length(context, 0) == 1);
    CHECK(next_is(context, "a") && next_is(context, "") && next_is(context, "\xc3\xa9") && next_is(context, ""));
    CHECK(next_is(context, "\xef\xbf\xbd")); /* the text ended inside a character */
    CHECK(next_is(context, NULL) && next_is(context, NULL) && infer_sequence_length(context, 0) == 5);

    /* A second prompt follows the end token, with no second BOS: </s>, a space and "a". */
    CHECK(infer_prompt(context, "a", NULL) && infer_sequence_length(context, 0) == 8);
    CHECK(next_is(context, "") && next_is(context, "\xc3\xa9"));
    infer_sequence_truncate(context, 0, 1);
    CHECK(!infer_next(context, &err) && err.code == INFER_ERROR_ARGUMENT);
    const infer_row rows[] = {
        {1, TINY_BOS, INFER_WANT_TOKEN}, {0, BYTE + 0xe2, INFER_WANT_TOKEN}, {2, TINY_BOS, INFER_WANT_TOKEN}};
    CHECK(infer_eval(context, rows, 3, NULL) && next_is(context, NULL));
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void text_streams_in_whole_characters_until_its_end(void) {
    tiny_on_each_device(streaming_on);
}

static uint32_t prompt_length(const infer_model *model, int control_tokens, const char *text) {
    const infer_context_options options = {.control_tokens = control_tokens};
    infer_context *context = infer_context_new(model, &options, NULL);
    CHECK(infer_prompt(context, text, NULL));
    const uint32_t length = infer_sequence_length(context, 0);
    infer_context_free(context);
    return length;
}

static void prompts_keep_their_limits(void) {
    static const int32_t script[] = {TINY_SPACE + 1, TINY_SPACE + 1};
    tiny_file file = scripted_model(script, 2);
    infer_model *model = tiny_load(&file, "cpu", NULL);
    CHECK(prompt_length(model, 0, "<s>") == 5); /* BOS, a space and three characters */
    CHECK(prompt_length(model, 1, "<s>") == 1);

    const infer_context_options options = {.max_length = 8, .batch_rows = 2};
    infer_context *context = infer_context_new(model, &options, NULL);
    infer_error err;
    char text[16];
    CHECK(!infer_prompt(context, "aaaaaaaaaaaaaaaa", &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    CHECK(infer_prompt(context, "aaa", &err) && next_is(context, "a"));
    CHECK(!infer_prompt(context, "aaa", &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    generate(context, 10, text, sizeof text, &err);
    CHECK(!strcmp(text, "aaa") && err.code == INFER_ERROR_CONTEXT_FULL);
    const infer_stats stats = infer_context_stats(context);
    CHECK(stats.prompt_tokens == 5 && stats.generated_tokens == 3 && stats.generated_seconds > 0);
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

int main(void) {
    RUN(stories260k_gives_its_published_text);
    RUN(text_streams_in_whole_characters_until_its_end);
    RUN(prompts_keep_their_limits);
    return check_summary();
}
