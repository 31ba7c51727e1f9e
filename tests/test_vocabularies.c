/* Real vocabularies against the ids that their models' own tokenizers give. Needs INFER_TEST_DATA and xz. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: for popen */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"

enum { FILE_BYTES_MAX = 32 << 20, IDS_MAX = 1 << 18, LONG_RUN = 131072 };

static int32_t ids[IDS_MAX];
static char decoded[1 << 18];

/* The contents of a data file, with a NUL after them, for the caller to free. They are empty if it cannot be read. */
static char *read_data(const char *folder, const char *name, const char *suffix, size_t *size) {
    char command[256];
    snprintf(command, sizeof command, "xz -dcf \"$INFER_TEST_DATA/%s/%s%s\"", folder, name, suffix);
    char *data = calloc(FILE_BYTES_MAX, 1);
    FILE *pipe = popen(command, "r"); /* NOLINT: the command is the test's own */
    if (!data || !pipe) abort();
    *size = fread(data, 1, FILE_BYTES_MAX - 1, pipe);
    CHECK(pclose(pipe) == 0);
    return data;
}

static void check_cases(const infer_tokenizer *tokenizer, const char *name) {
    static const char separator[] = "\n__ggml_vocab_test__\n";
    size_t size, case_count = 0;
    char *texts = read_data("vocab", name, ".inp", &size), *answers = read_data("vocab", name, ".out", &size);
    char *answer = answers;
    for (char *text = texts, *end = strstr(text, separator); end; end = strstr(text, separator), case_count++) {
        const size_t count = infer_tokenize(tokenizer, text, (size_t)(end - text), 0, ids, IDS_MAX, NULL);
        size_t length = 0;
        for (size_t i = 0; i < count; i++) length += (size_t)snprintf(decoded + length, 16, " %ld", (long)ids[i]);
        const size_t answer_length = strcspn(answer, "\n");
        if (!CHECK(length == answer_length && !memcmp(decoded, answer, length))) printf("    case %zu\n", case_count);
        answer += answer_length + (answer[answer_length] != '\0');
        text = end + strlen(separator);
    }
    CHECK(case_count >= 46 && !*answer);
    free(answers);
    free(texts);
}

static void check_round_trip(const infer_tokenizer *tokenizer, const char *text, size_t length) {
    const size_t count = infer_tokenize(tokenizer, text, length, INFER_TOKENIZE_ADD_BOS_EOS, ids, IDS_MAX, NULL);
    REQUIRE(count > 0 && count <= IDS_MAX);
    CHECK(infer_detokenize(tokenizer, ids, count, 0, decoded, sizeof decoded, NULL) == length);
    CHECK(!memcmp(decoded, text, length));

    static infer__decoder decoder;
    infer__decoder_start(&decoder, tokenizer, INFER__NO_TOKEN, 0);
    for (size_t i = 0; i < count; i++) {
        const char *piece = infer__decoder_push(&decoder, ids[i]);
        REQUIRE(!strncmp(piece, text, strlen(piece)));
        text += strlen(piece);
    }
    CHECK(!*text && !*infer__decoder_flush(&decoder));
}

static void check_round_trips(const infer_tokenizer *tokenizer) {
    static const char *const languages[] = {"arb", "cmn_hans", "deu_1996", "eng", "fra", "hin",
                                            "jpn", "khm",      "kor",      "rus", "tha", "vie"};
    for (size_t i = 0; i < INFER__COUNT(languages); i++) {
        size_t length;
        char *text = read_data("text/udhr", languages[i], ".txt", &length);
        check_round_trip(tokenizer, text, length);
        free(text);
    }
    static char run[LONG_RUN + 1];
    for (const char *byte = "a ."; *byte; byte++) {
        memset(run, *byte, LONG_RUN);
        check_round_trip(tokenizer, run, LONG_RUN);
    }
}

static infer_tokenizer *load(const char *name) {
    size_t size;
    char *data = read_data("vocab", name, ".gguf.xz", &size);
    infer_gguf *gguf = infer_gguf_open_memory(data, size, NULL, NULL);
    infer_tokenizer *tokenizer = infer_tokenizer_new(gguf, NULL, NULL);
    infer_gguf_free(gguf);
    free(data);
    return tokenizer;
}

static const char *vocabulary_name;

static void matches_its_cases(void) {
    if (!getenv("INFER_TEST_DATA")) SKIP("INFER_TEST_DATA is not set");
    infer_tokenizer *tokenizer = load(vocabulary_name);
    REQUIRE(tokenizer);
    check_cases(tokenizer, vocabulary_name);
    const int drops_case_and_spaces = tokenizer->model == INFER__TEXT_WORDPIECE;
    if (!drops_case_and_spaces) check_round_trips(tokenizer);
    infer_tokenizer_free(tokenizer);
}

static void llama3_keeps_two_newlines_together_and_knows_its_ends(void) {
    if (!getenv("INFER_TEST_DATA")) SKIP("INFER_TEST_DATA is not set");
    infer_tokenizer *tokenizer = load("llama-bpe");
    REQUIRE(tokenizer);
    CHECK(infer_tokenize(tokenizer, "\n\nA", 3, INFER_TOKENIZE_ADD_BOS_EOS, ids, IDS_MAX, NULL) == 3);
    CHECK(ids[0] == 128000 && ids[1] == 271 && ids[2] == 32);
    CHECK(infer_tokenizer_token(tokenizer, 128001).ends_generation);
    CHECK(infer_tokenizer_token(tokenizer, 128009).ends_generation);
    CHECK(!infer_tokenizer_token(tokenizer, 128000).ends_generation);
    infer_tokenizer_free(tokenizer);
}

int main(void) {
    static const char *const names[] = {"llama-spm",      "gpt-2",  "llama-bpe", "qwen2",   "starcoder",
                                        "deepseek-coder", "gpt-4o", "pixtral",   "bert-bge"};
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        char test_name[64];
        vocabulary_name = names[i];
        snprintf(test_name, sizeof test_name, "%s_matches_its_cases", names[i]);
        check_run(matches_its_cases, test_name);
    }
    RUN(llama3_keeps_two_newlines_together_and_knows_its_ends);
    return check_summary();
}
