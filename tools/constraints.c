/* Drives a constraint's matcher with a real vocabulary and no model. A FILE that ends in .gbnf is a grammar, and any
 * other a schema.
 *
 *     cc -O2 -I. tools/constraints.c -o build/constraints -lm
 *     build/constraints VOCABULARY.gguf time FILE TEXT_FILE ...    a full mask and an accept for each token of a text
 *     build/constraints VOCABULARY.gguf walk FILE COUNT ...        random finished replies, each ended by a NUL
 */
#define INFER_NO_VULKAN
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tests/check.h"

#include <time.h>

enum { TEXT_MAX = 1 << 20, WALK_TOKENS_MAX = 4000 };

static infer_error err;
static char text[TEXT_MAX];
static int32_t ids[TEXT_MAX];

static void require(int holds) {
    if (holds) return;
    fprintf(stderr, "constraints: %s\n", err.code ? err.message : "bad arguments");
    exit(1);
}

static size_t read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    require(file != NULL);
    const size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    return size;
}

static double microseconds(void) {
    return (double)clock() * 1e6 / CLOCKS_PER_SEC;
}

/* Each round has a new matcher, so its caches start empty. */
static void time_text(const infer_constraint *constraint, const infer__token_trie *trie, const char *path) {
    enum { ROUNDS = 10 };
    const size_t count = infer_tokenize(trie->tokenizer, text, read_text(path), 0, ids, TEXT_MAX, &err);
    const double start = microseconds();
    for (int round = 0; round < ROUNDS; round++) {
        infer__matcher *matcher = infer__matcher_open(constraint, trie->tokenizer, NULL, &err);
        infer__matcher_use_trie(matcher, trie);
        require(matcher != NULL);
        for (size_t i = 0; i < count; i++) {
            require(infer__matcher_mask(matcher, &err) && infer__matcher_accept(matcher, ids[i], &err));
        }
        infer__matcher_free(matcher);
    }
    printf("%5zu tokens, %6.1f us a token\n", count, (microseconds() - start) / ROUNDS / (double)count);
}

/* Any allowed token, though more often a single byte, and ever more often one that closes something. */
static int32_t pick_token(const infer__token_trie *trie, const uint64_t *mask, size_t step, uint64_t *seed) {
    const infer__vocabulary *vocabulary = &trie->tokenizer->vocabulary;
    const int closes = check_random(seed) % 300 < 10 + step;
    for (int tries = closes || check_random(seed) % 3 ? 300 : 0; tries; tries--) {
        const uint64_t random = check_random(seed);
        const int32_t id =
            vocabulary->byte_tokens[closes && tries > 280 ? (uint8_t) "\"]},@.:"[random % 7] : random % 256];
        if (id >= 0 && mask[id / 64] >> id % 64 & 1) return id;
    }
    int32_t id = (int32_t)(check_random(seed) % (uint64_t)vocabulary->size);
    while (!(mask[id / 64] >> id % 64 & 1)) id = (mask[id / 64] ? id + 1 : (id | 63) + 1) % ((int32_t)trie->words * 64);
    return id;
}

static void walk(const infer_constraint *constraint, const infer__token_trie *trie, long count) {
    infer__matcher *matcher = infer__matcher_open(constraint, trie->tokenizer, NULL, &err);
    infer__matcher_use_trie(matcher, trie);
    require(matcher != NULL);
    for (uint64_t seed = 1; count > 0; count--) {
        size_t steps = 0;
        infer__matcher_reset(matcher);
        for (; steps < WALK_TOKENS_MAX && !(infer__matcher_may_end(matcher) && check_random(&seed) % 4 == 0); steps++) {
            const uint64_t *mask = infer__matcher_mask(matcher, &err);
            require(mask != NULL);
            ids[steps] = pick_token(trie, mask, steps, &seed);
            require(infer__matcher_accept(matcher, ids[steps], &err));
        }
        if (!infer__matcher_may_end(matcher)) continue;
        fwrite(text, 1, infer_detokenize(trie->tokenizer, ids, steps, 0, text, sizeof text, &err) + 1, stdout);
    }
    putchar('\1'); /* ends one constraint's replies */
    infer__matcher_free(matcher);
}

int main(int argc, char **argv) {
    require(argc >= 5 && argc % 2);
    infer_gguf *gguf = infer_gguf_open(argv[1], NULL, &err);
    infer_tokenizer *tokenizer = gguf ? infer_tokenizer_new(gguf, NULL, &err) : NULL;
    double start = microseconds();
    infer__token_trie *trie = tokenizer ? infer__token_trie_new(tokenizer, NULL, &err) : NULL;
    require(trie != NULL);
    const int times = !strcmp(argv[2], "time");
    if (times) printf("trie: %.0f ms, %.1f MB\n", (microseconds() - start) / 1e3, (double)trie->heap.host_bytes / 1e6);
    for (int i = 3; i < argc; i += 2) {
        const size_t size = read_text(argv[i]);
        start = microseconds();
        infer_constraint *constraint = strstr(argv[i], ".gbnf") ? infer_constraint_from_grammar(text, size, NULL, &err)
                                                                : infer_constraint_from_schema(text, size, NULL, &err);
        require(constraint != NULL);
        if (times) {
            printf("%-44s compiled in %5.2f ms, ", argv[i], (microseconds() - start) / 1e3);
            time_text(constraint, trie, argv[i + 1]);
        } else {
            walk(constraint, trie, strtol(argv[i + 1], NULL, 10));
        }
        infer_constraint_free(constraint);
    }
    infer__token_trie_free(trie);
    infer_tokenizer_free(tokenizer);
    infer_gguf_free(gguf);
    return 0;
}
