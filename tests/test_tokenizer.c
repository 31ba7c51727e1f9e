/* The tokenizers, on vocabularies small enough to work out on paper. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "tiny_vocabulary.h"

enum {
    NORMAL = INFER_TOKEN_NORMAL,
    CONTROL = INFER_TOKEN_CONTROL,
    USER = INFER_TOKEN_USER_DEFINED,
    ADD_ENDS = INFER_TOKENIZE_ADD_BOS_EOS,
    NAMES = INFER_TOKENIZE_CONTROL,
    BOS = 1,
    EOS = 2,
    LONG_RUN = 131072
};

#define REPLACEMENT "\xef\xbf\xbd"

static tiny_file file;
static int32_t ids[2 * LONG_RUN + 2];

static const tiny_token pieces[] = {{"<unk>", INFER_TOKEN_UNKNOWN, 0},
                                    {"<s>", CONTROL, 0},
                                    {"</s>", CONTROL, 0},
                                    {"▁", NORMAL, -9},
                                    {"a", NORMAL, -9},
                                    {"b", NORMAL, -9},
                                    {"c", NORMAL, -9},
                                    {"ab", NORMAL, -2},
                                    {"bc", NORMAL, -1},
                                    {"aa", NORMAL, -3},
                                    {"▁a", NORMAL, -4},
                                    {"c▁a", NORMAL, -5},
                                    {"é", NORMAL, -9},
                                    {"<s", NORMAL, -6},
                                    {"<u>", USER, 0},
                                    {"<u>>", USER, 0},
                                    {"<|im_end|>", USER, 0},
                                    {"<|end|>", CONTROL, 0},
                                    {"<pad>", INFER_TOKEN_UNUSED, 0},
                                    {NULL, 0, 0}};

enum { FIRST_BYTE = INFER__COUNT(pieces) - 1 };

/* `pieces`, then a token for each byte. */
static void start_sentencepiece(void) {
    static char names[256][8];
    tiny_token tokens[FIRST_BYTE + 256 + 1] = {{NULL, 0, 0}};
    memcpy(tokens, pieces, sizeof pieces);
    for (int byte = 0; byte < 256; byte++) {
        snprintf(names[byte], sizeof names[byte], "<0x%02X>", byte);
        tokens[FIRST_BYTE + byte].name = names[byte];
        tokens[FIRST_BYTE + byte].kind = INFER_TOKEN_BYTE;
    }
    tiny_start(&file, "llama", tokens);
}

static const tiny_token byte_level_tokens[] = {
    {"a", NORMAL, 0},  {"b", NORMAL, 0},  {"c", NORMAL, 0},   {"Ġ", NORMAL, 0},  {"Ċ", NORMAL, 0},    {"1", NORMAL, 0},
    {"Ã", NORMAL, 0},  {"©", NORMAL, 0},  {"bc", NORMAL, 0},  {"ab", NORMAL, 0}, {"abc", NORMAL, 0},  {"Ġa", NORMAL, 0},
    {"ĊĊ", NORMAL, 0}, {"11", NORMAL, 0}, {"111", NORMAL, 0}, {"Ã©", NORMAL, 0}, {"ĀġłŃ", NORMAL, 0}, {NULL, 0, 0}};

static void start_byte_level(const char *pre) {
    static const char *const merges[] = {"b c", "a b", "ab c", "Ġ a", "Ċ Ċ", "1 1", "11 1", "Ã ©", "c c", NULL};
    tiny_start(&file, "gpt2", byte_level_tokens);
    tiny_add_string(&file, "tokenizer.ggml.pre", pre);
    tiny_add_merges(&file, merges);
}

static void start_gpt2(void) {
    start_byte_level("gpt-2");
}

static void start_wordpiece(void) {
    static const tiny_token tokens[] = {{"[UNK]", CONTROL, 0}, {"[CLS]", CONTROL, 0}, {"[SEP]", CONTROL, 0},
                                        {"▁a", NORMAL, 0},     {"▁ab", NORMAL, 0},    {"▁A", NORMAL, 0},
                                        {"▁!", NORMAL, 0},     {"▁中", NORMAL, 0},    {"a", NORMAL, 0},
                                        {"e", NORMAL, 0},      {NULL, 0, 0}};
    tiny_start(&file, "bert", tokens);
    tiny_add_id(&file, "tokenizer.ggml.unknown_token_id", 0);
    tiny_add_id(&file, "tokenizer.ggml.cls_token_id", BOS);
    tiny_add_id(&file, "tokenizer.ggml.seperator_token_id", EOS);
}

static void (*const starters[])(void) = {start_sentencepiece, start_gpt2, start_wordpiece};

/* Whether `file` cuts the text into these tokens, each followed by a bar. */
static int cuts(const char *text, unsigned flags, const char *expected) {
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    const size_t count = infer_tokenize(tokenizer, text, strlen(text), flags, ids, INFER__COUNT(ids), NULL);
    char cut[1024] = "";
    for (size_t i = 0, length = 0; i < count; i++) {
        length += (size_t)snprintf(cut + length, sizeof cut - length, "%s|",
                                   infer_tokenizer_token(tokenizer, ids[i]).bytes.data);
    }
    const int is_right = tokenizer && !strcmp(cut, expected);
    if (!is_right) printf("    got %s\n", cut);
    infer_tokenizer_free(tokenizer);
    return is_right;
}

static int is_refused(infer_status code, const char *culprit) {
    infer_error err;
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, &err);
    infer_tokenizer_free(tokenizer);
    return !tokenizer && err.code == code && strstr(err.message, culprit);
}

static void sentencepiece_merges_the_best_score_first(void) {
    start_sentencepiece();
    CHECK(cuts("abc", 0, " a|bc|"));
    CHECK(cuts("baaa", 0, " |b|aa|a|"));
    CHECK(cuts("c a", 0, " |c a|"));
    CHECK(cuts("c▁a", 0, " |c a|"));
    CHECK(cuts("", 0, ""));
    tiny_add_flag(&file, "tokenizer.ggml.add_space_prefix", 0);
    CHECK(cuts("ab", 0, "ab|"));
}

static void sentencepiece_falls_back_to_bytes_and_then_to_unknown(void) {
    start_sentencepiece();
    CHECK(cuts("éü", 0, " |é|\xc3|\xbc|"));
    tiny_start(&file, "llama", pieces);
    CHECK(cuts("éü", 0, " |é|<unk>|"));
}

static void byte_level_follows_the_list_of_merges(void) {
    start_gpt2();
    CHECK(cuts("abc", 0, "a|bc|")); /* "ab c" is listed, and "a bc" is not */
    CHECK(cuts("cc aé", 0, "c|c| a|é|"));
    CHECK(cuts("a?b", 0, "a|b|"));
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    const infer_string unprintable = infer_tokenizer_token(tokenizer, 16).bytes;
    CHECK(unprintable.length == 4 && !memcmp(unprintable.data, "\0\x7f\xa0\xad", 5));
    infer_tokenizer_free(tokenizer);
    start_byte_level("llama-bpe");
    CHECK(cuts("abc", 0, "abc|"));
}

static void each_pretokenizer_cuts_in_its_own_places(void) {
    static const char *const cases[][2] = {
        {"gpt-2", "11|11|\n|\n|a| | a|"},           {"smollm", "1|1|1|1|\n|\n|a| | a|"},
        {"llama3", "111|1|\n\n|a| | a|"},           {"qwen2", "1|1|1|1|\n\n|a| | a|"},
        {"qwen35", "1|1|1|1|\n\n|a| | a|"},         {"llama4", "111|1|\n\n|a| | a|"},
        {"tekken", "1|1|1|1|\n\n|a| | a|"},         {"deepseek-v3", "111|1|\n\n|a| | a|"},
        {"deepseek-coder", "1|1|1|1|\n|\n|a| | a|"}};
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        start_byte_level(cases[i][0]);
        CHECK(cuts("1111\n\na  a", 0, cases[i][1]));
    }
}

static void gemma4_ranks_characters_by_a_list_of_merges(void) {
    static const char *const merges[] = {"a b", "b c", "▁ a", NULL};
    tiny_start(&file, "gemma4", pieces);
    tiny_add_merges(&file, merges);
    tiny_add_id(&file, "tokenizer.ggml.bos_token_id", BOS);
    tiny_add_flag(&file, "tokenizer.ggml.add_bos_token", 0);
    CHECK(cuts("abc aé", ADD_ENDS, "<s>|ab|c| a|é|"));
}

static void wordpiece_takes_the_longest_pieces_of_folded_words(void) {
    start_wordpiece();
    CHECK(cuts("ABÉ\ta!中a", ADD_ENDS, "[CLS]| ab|e| a| !| 中| a|[SEP]|"));
    CHECK(cuts("abz a\x01\xff\xcc\x81z", 0, "[UNK]|[UNK]|"));
    CHECK(cuts("a\x01\xff\xcc\x81"
               "b",
               0, " ab|"));
    tiny_add_flag(&file, "tokenizer.ggml.normalizer.lowercase", 0);
    CHECK(cuts("A aé", 0, " A|[UNK]|"));
}

static void control_tokens_stay_text_unless_asked_for(void) {
    start_sentencepiece();
    CHECK(cuts("<s>", 0, " |<s|>|"));
    CHECK(cuts("<|im_end|>", 0, " |<|||i|m|_|e|n|d|||>|")); /* though the file calls it user-defined */
    CHECK(cuts("a</s>a<|im_end|><unk>", NAMES, " a|</s>| a|<|im_end|>|<unk>|"));
}

static void user_defined_tokens_are_always_matched(void) {
    start_sentencepiece();
    CHECK(cuts("a<u><u>>><u", 0, " a|<u>|<u>>| |>|<|u|"));
}

static void phi3_drops_spaces_after_chat_tokens(void) {
    start_sentencepiece();
    tiny_add_string(&file, "general.architecture", "phi3");
    CHECK(cuts("<s> a<|end|>\n a", NAMES, "<s>| | a|<|end|>| a|"));
}

static void bos_and_eos_are_added_exactly_once(void) {
    start_sentencepiece();
    CHECK(cuts("", ADD_ENDS, "<s>|"));
    CHECK(cuts("<s>a", ADD_ENDS | NAMES, "<s>| a|"));
    CHECK(cuts("a<s>", ADD_ENDS | NAMES, "<s>| a|<s>|"));
    tiny_add_flag(&file, "tokenizer.ggml.add_bos_token", 0);
    tiny_add_flag(&file, "tokenizer.ggml.add_eos_token", 1);
    CHECK(cuts("<s>a</s>", ADD_ENDS | NAMES, "<s>| a|</s>|"));
    CHECK(cuts("</s>a", ADD_ENDS | NAMES, "</s>| a|</s>|"));
}

static void a_special_id_of_4294967295_means_none(void) {
    start_byte_level("llama-bpe");
    tiny_add_id(&file, "tokenizer.ggml.bos_token_id", 4294967295u);
    tiny_add_id(&file, "tokenizer.ggml.eot_token_id", 4294967295u);
    CHECK(cuts("a", ADD_ENDS, "a|"));
    start_sentencepiece();
    tiny_add_id(&file, "tokenizer.ggml.bos_token_id", 4294967295u);
    CHECK(cuts("a", ADD_ENDS, "<s>| a|"));
}

static void generation_ends_at_listed_ids_and_known_names(void) {
    static const tiny_token tokens[] = {
        {"x", CONTROL, 0},       {"</s>", USER, 0},         {"y", CONTROL, 0},     {"z", CONTROL, 0},
        {"<|end|>", CONTROL, 0}, {"<|return|>", NORMAL, 0}, {"<eos>", CONTROL, 0}, {NULL, 0, 0}};
    static const int ends[] = {0, 0, 1, 1, 0, 1, 1};
    tiny_start(&file, "llama", tokens);
    tiny_add_id(&file, "tokenizer.ggml.eom_token_id", 3);
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    const infer_vocabulary vocabulary = infer_tokenizer_vocabulary(tokenizer);
    CHECK(vocabulary.size == 7 && vocabulary.bos == BOS && vocabulary.eos == EOS);
    for (int32_t id = 0; id < 7; id++) CHECK(infer_tokenizer_token(tokenizer, id).ends_generation == ends[id]);
    infer_tokenizer_free(tokenizer);
}

static void unfit_files_are_refused_by_name(void) {
    static const char *const broken_merges[] = {"a b", "bc", NULL};
    static char long_name[INFER__TOKEN_BYTES_MAX + 2];
    const tiny_token long_token[] = {{long_name, NORMAL, 0}, {NULL, 0, 0}};
    tiny_start(&file, "rwkv", pieces);
    CHECK(is_refused(INFER_ERROR_UNSUPPORTED, "'rwkv'"));
    start_byte_level("qwen");
    CHECK(is_refused(INFER_ERROR_UNSUPPORTED, "'qwen'"));
    tiny_start(&file, "gpt2", byte_level_tokens);
    CHECK(is_refused(INFER_ERROR_CORRUPT, "tokenizer.ggml.pre"));
    tiny_add_string(&file, "tokenizer.ggml.pre", "gpt-2");
    CHECK(is_refused(INFER_ERROR_CORRUPT, "tokenizer.ggml.merges"));
    tiny_add_merges(&file, broken_merges);
    CHECK(is_refused(INFER_ERROR_CORRUPT, "merge 1"));
    tiny_start(&file, "llama", long_token + 1);
    CHECK(is_refused(INFER_ERROR_CORRUPT, "empty"));
    memset(long_name, 'a', INFER__TOKEN_BYTES_MAX + 1);
    tiny_start(&file, "llama", long_token);
    CHECK(is_refused(INFER_ERROR_UNSUPPORTED, "token 0"));
}

static void short_buffers_get_what_fits(void) {
    start_sentencepiece();
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    int32_t first[2] = {0};
    char text[4];
    CHECK(infer_tokenize(tokenizer, "abc", 3, ADD_ENDS, NULL, 0, NULL) == 3);
    CHECK(infer_tokenize(tokenizer, "abc", 3, ADD_ENDS, first, 1, NULL) == 3 && first[0] == BOS && !first[1]);
    const size_t count = infer_tokenize(tokenizer, "abc", 3, ADD_ENDS, ids, INFER__COUNT(ids), NULL);
    CHECK(infer_detokenize(tokenizer, ids, count, 0, NULL, 0, NULL) == 3);
    CHECK(infer_detokenize(tokenizer, ids, count, 0, text, 3, NULL) == 3 && !strcmp(text, "ab"));
    CHECK(infer_detokenize(tokenizer, ids, count, NAMES, text, 4, NULL) == 6 && !strcmp(text, "<s>"));
    infer_tokenizer_free(tokenizer);
}

static void bad_arguments_are_errors(void) {
    static const int32_t outside[] = {-1, FIRST_BYTE + 256, INT32_MAX, INT32_MIN};
    start_sentencepiece();
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    infer_error err;
    for (size_t i = 0; i < INFER__COUNT(outside); i++) {
        CHECK(!infer_detokenize(tokenizer, &outside[i], 1, 0, NULL, 0, &err) && err.code == INFER_ERROR_ARGUMENT);
        CHECK(infer_tokenizer_token(tokenizer, outside[i]).kind == INFER_TOKEN_INVALID);
    }
    CHECK(!infer_tokenize(tokenizer, NULL, 1, 0, NULL, 0, &err) && err.code == INFER_ERROR_ARGUMENT);
    CHECK(!infer_tokenize(tokenizer, "", SIZE_MAX, 0, NULL, 0, &err) && strstr(err.message, "1 GiB"));
    CHECK(!infer_tokenize(tokenizer, NULL, 0, 0, NULL, 0, &err) && err.code == INFER_OK);
    CHECK(!infer_tokenizer_new(NULL, NULL, &err) && err.code == INFER_ERROR_ARGUMENT);
    infer_tokenizer_free(tokenizer);
}

static int pushes(infer__decoder *decoder, int32_t id, const char *expected) {
    return !strcmp(infer__decoder_push(decoder, id), expected);
}

static void streams_are_whole_characters(void) {
    enum { SPACE_A = 10, UNUSED = FIRST_BYTE - 1 };
    static infer__decoder decoder;
    start_sentencepiece();
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    REQUIRE(tokenizer);
    infer__decoder_start(&decoder, tokenizer, BOS, 0);
    CHECK(pushes(&decoder, SPACE_A, "a") && pushes(&decoder, SPACE_A, " a"));
    CHECK(pushes(&decoder, FIRST_BYTE + 0xe2, "") && pushes(&decoder, FIRST_BYTE + 0x82, ""));
    CHECK(pushes(&decoder, FIRST_BYTE + 0xac, "€"));
    CHECK(pushes(&decoder, FIRST_BYTE + 0xe2, "") && pushes(&decoder, SPACE_A, REPLACEMENT " a"));
    CHECK(pushes(&decoder, FIRST_BYTE + 0xff, REPLACEMENT) && pushes(&decoder, FIRST_BYTE, REPLACEMENT));
    CHECK(pushes(&decoder, EOS, "") && pushes(&decoder, UNUSED, "") && pushes(&decoder, -7, ""));
    CHECK(pushes(&decoder, FIRST_BYTE + 0xf0, "") && !strcmp(infer__decoder_flush(&decoder), REPLACEMENT));
    CHECK(!*infer__decoder_flush(&decoder));
    infer__decoder_start(&decoder, tokenizer, SPACE_A, NAMES);
    CHECK(pushes(&decoder, SPACE_A, " a") && pushes(&decoder, BOS, "<s>") && pushes(&decoder, SPACE_A, "a"));
    infer_tokenizer_free(tokenizer);
}

static void any_bytes_survive_a_round_trip(void) {
    static const char alphabet[] = "abc \0\xc3\xa9\xe2\x82\xf0\xff";
    start_sentencepiece();
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    uint64_t seed = 1;
    for (size_t round = 0; round < 2000; round++) {
        char text[32], decoded[sizeof text + 1];
        const size_t length = round % sizeof text;
        for (size_t i = 0; i < length; i++) text[i] = alphabet[check_random(&seed) % (sizeof alphabet - 1)];
        const size_t count = infer_tokenize(tokenizer, text, length, ADD_ENDS, ids, INFER__COUNT(ids), NULL);
        CHECK(infer_detokenize(tokenizer, ids, count, 0, decoded, sizeof decoded, NULL) == length &&
              !memcmp(decoded, text, length));
    }
    infer_tokenizer_free(tokenizer);
}

static void every_pretokenizer_covers_any_bytes(void) {
    static const char alphabet[] = "aA1 '\nls/\0\xcc\x81\xe4\xb8\xad\xff";
    uint64_t seed = 2;
    for (size_t round = 0; round < 20000; round++) {
        const size_t length = 1 + check_random(&seed) % 12;
        char *text = malloc(length); /* of the exact size, for the sanitizer */
        REQUIRE(text);
        for (size_t i = 0; i < length; i++) text[i] = alphabet[check_random(&seed) % (sizeof alphabet - 1)];
        infer__splitter splitter;
        infer__splitter_start(&splitter, &infer__pretokenizers[round % INFER__COUNT(infer__pretokenizers)], text,
                              text + length);
        for (size_t words = 0; words < length && splitter.at < text + length; words++)
            infer__splitter_advance(&splitter);
        CHECK(splitter.at == text + length);
        free(text);
    }
}

static size_t count_run(char byte) {
    static char run[LONG_RUN];
    memset(run, byte, sizeof run);
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, NULL);
    const size_t count = infer_tokenize(tokenizer, run, sizeof run, NAMES, NULL, 0, NULL);
    infer_tokenizer_free(tokenizer);
    return count;
}

/* Quadratic time or recursion would not come back from these. */
static void long_runs_of_one_character_are_cut(void) {
    static const char *const names[] = {"gpt-2",          "llama-bpe",    "gpt-4o", "deepseek-v3",
                                        "deepseek-coder", "deepseek-llm", "kimi-k2"};
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        start_byte_level(names[i]);
        CHECK(count_run('a') == LONG_RUN && count_run(' ') == LONG_RUN && count_run('.') == 0 && count_run('A') == 0);
    }
    start_gpt2();
    CHECK(count_run('\n') == LONG_RUN / 2);
    start_sentencepiece();
    CHECK(count_run('a') == 1 + LONG_RUN / 2 && count_run('<') == 1 + LONG_RUN);
    start_wordpiece();
    CHECK(count_run('a') == 1 && count_run(' ') == 0 && count_run('.') == LONG_RUN);
}

typedef struct rationed_heap {
    size_t allowed, live_bytes;
} rationed_heap;

static void *rationed_allocate(void *user, size_t size) {
    rationed_heap *heap = user;
    if (!heap->allowed) return NULL;
    heap->allowed--;
    heap->live_bytes += size;
    return malloc(size);
}

static void rationed_release(void *user, void *memory, size_t size) {
    ((rationed_heap *)user)->live_bytes -= size;
    free(memory);
}

static const char sample[] = "a<s> abc 111\n\nabcabcé中!<u>\xff";

static void every_failed_allocation_is_an_error_without_a_leak(void) {
    for (size_t i = 0; i < INFER__COUNT(starters); i++) {
        starters[i]();
        for (size_t allowed = 0, count = 0; !count; allowed++) {
            rationed_heap heap = {allowed, 0};
            const infer_host host = {.user = &heap, .allocate = rationed_allocate, .release = rationed_release};
            infer_error err;
            infer_tokenizer *tokenizer = tiny_load(&file, &host, &err);
            if (tokenizer) count = infer_tokenize(tokenizer, sample, sizeof sample, NAMES, NULL, 0, &err);
            infer_tokenizer_free(tokenizer);
            REQUIRE(err.code == (count ? INFER_OK : INFER_ERROR_OUT_OF_MEMORY) && !heap.live_bytes);
        }
    }
}

static void check_damaged_file(void) {
    infer_error err;
    infer_tokenizer *tokenizer = tiny_load(&file, NULL, &err);
    if (!tokenizer) {
        CHECK(err.code == INFER_ERROR_CORRUPT || err.code == INFER_ERROR_UNSUPPORTED);
        return;
    }
    const size_t count =
        infer_tokenize(tokenizer, sample, sizeof sample, ADD_ENDS | NAMES, ids, INFER__COUNT(ids), &err);
    CHECK(err.code == INFER_OK && count <= 2 * sizeof sample + 2);
    infer_detokenize(tokenizer, ids, count, NAMES, NULL, 0, &err);
    CHECK(err.code == INFER_OK);
    infer_tokenizer_free(tokenizer);
}

static void any_damaged_byte_gives_an_error_or_ids_in_range(void) {
    static const char flips[] = {0x01, 0x04, 0x20, (char)0x80, (char)0xff};
    for (size_t i = 0; i < INFER__COUNT(starters); i++) {
        starters[i]();
        if (starters[i] == start_sentencepiece) tiny_start(&file, "llama", pieces); /* a tenth of the size */
        for (size_t at = 0; at < file.size; at++) {
            const char original = file.bytes[at];
            for (size_t flip = 0; flip < sizeof flips; flip++) {
                file.bytes[at] = (char)(original ^ flips[flip]);
                check_damaged_file();
            }
            file.bytes[at] = original;
        }
    }
}

int main(void) {
    RUN(sentencepiece_merges_the_best_score_first);
    RUN(sentencepiece_falls_back_to_bytes_and_then_to_unknown);
    RUN(byte_level_follows_the_list_of_merges);
    RUN(each_pretokenizer_cuts_in_its_own_places);
    RUN(gemma4_ranks_characters_by_a_list_of_merges);
    RUN(wordpiece_takes_the_longest_pieces_of_folded_words);
    RUN(control_tokens_stay_text_unless_asked_for);
    RUN(user_defined_tokens_are_always_matched);
    RUN(phi3_drops_spaces_after_chat_tokens);
    RUN(bos_and_eos_are_added_exactly_once);
    RUN(a_special_id_of_4294967295_means_none);
    RUN(generation_ends_at_listed_ids_and_known_names);
    RUN(unfit_files_are_refused_by_name);
    RUN(short_buffers_get_what_fits);
    RUN(bad_arguments_are_errors);
    RUN(streams_are_whole_characters);
    RUN(any_bytes_survive_a_round_trip);
    RUN(every_pretokenizer_covers_any_bytes);
    RUN(long_runs_of_one_character_are_cut);
    RUN(every_failed_allocation_is_an_error_without_a_leak);
    RUN(any_damaged_byte_gives_an_error_or_ids_in_range);
    return check_summary();
}
