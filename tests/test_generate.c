/* Text in and text out, on every device. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "puppet.h"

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
    CHECK(next_is(context, "a"));
    infer_sequence_truncate(context, 0, 1);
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
    CHECK(infer_context_reply(context)->finish == INFER_FINISH_CONTEXT_FULL);
    const infer_stats stats = infer_context_stats(context);
    CHECK(stats.prompt_tokens == 5 && stats.generated_tokens == 3 && stats.generated_seconds > 0);
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

/* Streams `text` under the given settings, and checks the content and the finish. */
static int reply_is(infer_context *context, infer_sampling sampling, const char *text, const char *content,
                    infer_finish finish) {
    infer_error err;
    puppet_dictate(context, text);
    if (!infer_set_sampling(context, &sampling, NULL) || !infer_set_prompt(context, "x", NULL)) return 0;
    const infer_reply *reply = infer_context_reply(context);
    return !strcmp(puppet_collect(context, 100, &err), content) && !err.code && !strcmp(reply->content, content) &&
           reply->finish == finish;
}

static void replies_end_where_they_are_told(void) {
    const tiny_spec spec = puppet_spec("llama", 1);
    tiny_file file = tiny_build(&spec);
    infer_model *model = tiny_load(&file, "cpu", NULL);
    infer_context *context = infer_context_new(model, NULL, NULL);
    const infer_sampling stops = {.stop = (const char *[]){"aab", "hin", "k>", "\xc3\xa9!", NULL}};
    CHECK(reply_is(context, stops, "one aaab two", "one a", INFER_FINISH_STOP));
    CHECK(reply_is(context, stops, "one aa", "one aa", INFER_FINISH_END));       /* half of one is released */
    CHECK(reply_is(context, stops, "one <think>", "one <t", INFER_FINISH_STOP)); /* within a token */
    CHECK(reply_is(context, stops, "\xc3\xa9\xc3\xa9!", "\xc3\xa9", INFER_FINISH_STOP));
    CHECK(reply_is(context, (infer_sampling){.stop = stops.stop, .max_tokens = 3}, "xaab", "xaa",
                   INFER_FINISH_MAX_TOKENS));
    CHECK(reply_is(context, (infer_sampling){0}, "one aab", "one aab", INFER_FINISH_END));

    const infer_sampling lowered = {.max_tokens = 2};
    puppet_dictate(context, "abcdef");
    CHECK(infer_set_prompt(context, "x", NULL) && !strcmp(puppet_collect(context, 3, NULL), "abc"));
    CHECK(infer_set_sampling(context, &lowered, NULL) && !infer_next(context, NULL));
    CHECK(infer_context_reply(context)->finish == INFER_FINISH_MAX_TOKENS && infer_context_reply(context)->tokens == 3);

    const infer_sampling endless = {.ignore_end = 1, .max_tokens = 20};
    puppet_dictate(context, "");
    CHECK(infer_set_sampling(context, &endless, NULL) && infer_set_prompt(context, "x", NULL));
    const infer_sampling bad[] = {{.order = "top_k;top_z"},
                                  {.order = "xtc,xtc"},
                                  {.mirostat = 3},
                                  {.dry_base = NAN},
                                  {.alternatives = 129},
                                  {.stop = (const char *[]){"", NULL}},
                                  {.biases = &(infer_bias){300, 1}, .bias_count = 1}};
    infer_error err;
    for (size_t i = 0; i < INFER__COUNT(bad); i++)
        CHECK(!infer_set_sampling(context, &bad[i], &err) && err.code == INFER_ERROR_ARGUMENT);
    puppet_collect(context, 100, NULL);
    CHECK(infer_context_reply(context)->tokens == 20 &&
          infer_context_reply(context)->finish == INFER_FINISH_MAX_TOKENS);

    CHECK(infer_infill(context, "a", "b", NULL) && !strcmp(puppet_seen(context), "<s><PRE> a<SUF> b<MID>"));
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

/* The settings change after the prompt, so a GPU has returned too few candidates and must fetch the logits. */
static void log_probabilities_on(const char *device) {
    const tiny_spec spec = puppet_spec("llama", 1);
    tiny_file file = tiny_build(&spec);
    infer_model *model = tiny_load(&file, device, NULL);
    infer_context *context = infer_context_new(model, &greedy, NULL);
    const infer_sampling sampling = {.alternatives = 5, .temperature = 3, .ignore_end = 1};
    REQUIRE(context && infer_prompt(context, "a", NULL) && infer_set_sampling(context, &sampling, NULL) &&
            infer_next(context, NULL));
    const infer_reply *reply = infer_context_reply(context);
    float *all = tiny_logits(model, (int32_t[]){TINY_BOS, TINY_SPACE, PUPPET_A}, 3, 64);
    const float *logits = all + (size_t)2 * PUPPET_VOCABULARY;
    const double sum = tiny_log_sum(logits, PUPPET_VOCABULARY);
    CHECK(reply->alternative_count == 5 &&
          fabs(reply->last.log_probability - (logits[reply->last.token] - sum)) < 1e-3);
    for (size_t i = 0; i < reply->alternative_count; i++) {
        const infer_token_chance chance = reply->alternatives[i];
        size_t rank = 0;
        for (int token = 0; token < PUPPET_VOCABULARY; token++) rank += logits[token] > logits[chance.token];
        CHECK(rank == i && fabs(chance.log_probability - (logits[chance.token] - sum)) < 1e-3);
    }
    free(all);
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void log_probabilities_are_the_models_own(void) {
    tiny_on_each_device(log_probabilities_on);
}

/* ---- Speculation ---- */

enum { DRAFTED_TOKENS = 150 };

static infer_stats generate_with(const infer_model *model, infer_context_options options, int32_t *tokens) {
    options.sampling.ignore_end = 1;
    infer_context *context = infer_context_new(model, &options, NULL);
    if (!context || !infer_prompt(context, "abc", NULL)) abort();
    context->stream.drafter.row_cost = 0.1f; /* as on a GPU */
    context->stream.drafter.model_cost = 0.1f;
    puppet_tokens(context, tokens, DRAFTED_TOKENS / 2);
    CHECK(infer_sequence_copy(context, 1, 0, NULL) &&
          infer_eval(context, &(infer_row){1, 5, INFER_WANT_TOKEN}, 1, NULL));
    puppet_tokens(context, tokens + DRAFTED_TOKENS / 2, DRAFTED_TOKENS / 2);
    const infer_stats stats = infer_context_stats(context);
    infer_context_free(context);
    return stats;
}

/* On the CPU a row's logits do not depend on its batch, so each seed must give the very same tokens. */
static void drafts_change_no_token(void) {
    tiny_spec spec = puppet_spec("llama", 2);
    tiny_file file = tiny_build(&spec);
    spec.seed = 2;
    tiny_file other_file = tiny_build(&spec);
    spec.markers = NULL;
    tiny_file foreign_file = tiny_build(&spec);
    infer_model *model = tiny_load(&file, "cpu", NULL), *other = tiny_load(&other_file, "cpu", NULL);
    const infer_bias few[] = {{PUPPET_A, 30}, {PUPPET_A + 1, 30}};
    const infer_sampling samplings[] = {{.temperature = INFER_OFF},
                                        {.temperature = 0.2f},
                                        {.biases = few, .bias_count = 2},
                                        {.top_k = 2, .repeat_penalty = 1.1f, .dry_multiplier = 0.1f},
                                        {.mirostat = 2, .mirostat_tau = 0.5f}};
    uint64_t accepted[2] = {0};
    for (size_t i = 0; i < 4 * INFER__COUNT(samplings); i++) {
        int32_t expected[DRAFTED_TOKENS], found[DRAFTED_TOKENS];
        infer_context_options options = {.sampling = samplings[i % INFER__COUNT(samplings)],
                                         .max_length = i % 2 ? 140 : 0};
        options.sampling.seed = 1 + i;
        generate_with(model, options, expected);
        for (int way = 0; way < 3; way++) {
            options.draft_from_context = way == 0;
            options.draft_model = way == 0 ? NULL : way == 1 ? model : other;
            const infer_stats stats = generate_with(model, options, found);
            CHECK(!memcmp(expected, found, sizeof found));
            if (way < 2) accepted[way] += stats.accepted_tokens;
            if (way == 2 && !options.sampling.bias_count)
                CHECK(stats.drafted_tokens < 20); /* it soon gives up on a bad guesser */
        }
    }
    CHECK(accepted[0] > 200 && accepted[1] > 800);

    infer_error err;
    infer_model *foreign = tiny_load(&foreign_file, "cpu", NULL);
    CHECK(!infer_context_new(model, &(infer_context_options){.draft_model = foreign}, &err) &&
          strstr(err.message, "vocabulary"));
    infer_context *context = infer_context_new(foreign, NULL, NULL);
    CHECK(!infer_infill(context, "a", "b", &err) && err.code == INFER_ERROR_UNSUPPORTED);
    infer_context_free(context);
    infer_model_free(foreign);
    infer_model_free(other);
    infer_model_free(model);
    tiny_free(&foreign_file);
    tiny_free(&other_file);
    tiny_free(&file);
}

static void cycle_on(const char *device) {
    static const int32_t script[] = {TINY_BOS, PUPPET_A, PUPPET_A + 1, PUPPET_A + 2, PUPPET_A};
    tiny_file file = scripted_model(script, INFER__COUNT(script));
    infer_model *model = tiny_load(&file, device, NULL);
    const infer_context_options options = {.draft_from_context = 1, .sampling = {.max_tokens = 75}};
    infer_context *context = infer_context_new(model, &options, NULL);
    REQUIRE(context && infer_prompt(context, "abcabcabc", NULL));
    const char *text = puppet_collect(context, 100, NULL);
    CHECK(strlen(text) == 75 && !strncmp(text, "abc", 3) && !strncmp(text, text + 3, 72));
    const infer_stats stats = infer_context_stats(context);
    CHECK(stats.accepted_tokens > 50 && stats.accepted_tokens == stats.drafted_tokens);
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_repeated_text_is_drafted(void) {
    tiny_on_each_device(cycle_on);
}

int main(void) {
    RUN(stories260k_gives_its_published_text);
    RUN(text_streams_in_whole_characters_until_its_end);
    RUN(prompts_keep_their_limits);
    RUN(replies_end_where_they_are_told);
    RUN(log_probabilities_are_the_models_own);
    RUN(drafts_change_no_token);
    RUN(a_repeated_text_is_drafted);
    return check_summary();
}
