/* The samplers' distributions, worked out by hand. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"

enum { TOKENS = 5, DRAWS = 40000 };
static const double probabilities[TOKENS] = {0.15, 0.5, 0.02, 0.25, 0.08};

/* Fills `tokens` with draws. A failed one is -1. */
static void draw(infer_sampling options, infer__output output, uint32_t vocabulary, int32_t *tokens, size_t count,
                 infer_error *err) {
    infer__heap heap;
    infer__sampler sampler;
    infer__heap_init(&heap, NULL, "test");
    if (!infer__sampler_init(&sampler, &heap, &options, vocabulary, err)) abort();
    for (size_t i = 0; i < count; i++) tokens[i] = infer__sampler_choose(&sampler, &output, err);
    infer__release(&heap, sampler.kept);
}

/* `weights` need not add up to 1. Each count must lie within four standard deviations, and be 0 where its weight is. */
static int draws_follow(infer_sampling options, const double *weights) {
    static int32_t tokens[DRAWS];
    float logits[TOKENS];
    double counts[TOKENS] = {0}, total = 0;
    for (int i = 0; i < TOKENS; i++) {
        logits[i] = (float)log(probabilities[i]) + 100;
        total += weights[i];
    }
    options.seed = 1;
    draw(options, (infer__output){logits, NULL, 0}, TOKENS, tokens, DRAWS, NULL);
    for (int i = 0; i < DRAWS; i++) counts[tokens[i]]++;
    for (int i = 0; i < TOKENS; i++) {
        const double share = weights[i] / total;
        if (fabs(counts[i] - DRAWS * share) > 4 * sqrt(DRAWS * share * (1 - share))) return 0;
    }
    return 1;
}

static void each_stage_gives_its_distribution(void) {
    enum { OFF = INFER_OFF };
    CHECK(draws_follow((infer_sampling){OFF, OFF, OFF, 1, 0}, probabilities));
    CHECK(draws_follow((infer_sampling){OFF, OFF, OFF, OFF, 0}, (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow((infer_sampling){OFF, OFF, OFF, 0.5f, 0}, (double[]){225, 2500, 4, 625, 64}));
    CHECK(draws_follow((infer_sampling){OFF, OFF, OFF, 1e-30f, 0}, (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow((infer_sampling){2, OFF, OFF, 1, 0}, (double[]){0, 50, 0, 25, 0}));
    CHECK(draws_follow((infer_sampling){OFF, 0.76f, OFF, 1, 0}, (double[]){15, 50, 0, 25, 0}));
    CHECK(draws_follow((infer_sampling){OFF, 1e-9f, OFF, 1, 0}, (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow((infer_sampling){OFF, OFF, 0.1f, 1, 0}, (double[]){15, 50, 0, 25, 8}));
}

static void stages_run_in_order(void) {
    /* Top-p sees shares of what top-k kept: 0.75 of 0.9 is past 0.8. */
    CHECK(draws_follow((infer_sampling){3, 0.8f, INFER_OFF, 1, 0}, (double[]){0, 50, 0, 25, 0}));
    /* And it sees what min-p will drop: 0.75 of 1 is not. */
    CHECK(draws_follow((infer_sampling){INFER_OFF, 0.8f, 0.2f, 1, 0}, (double[]){15, 50, 0, 25, 0}));
    /* The defaults. Temperature comes last. */
    CHECK(draws_follow((infer_sampling){0}, (double[]){pow(15, 1.25), pow(50, 1.25), 0, pow(25, 1.25), pow(8, 1.25)}));
}

static int by_rank(const void *a, const void *b) {
    return infer__ranks_higher(*(const infer__candidate *)a, *(const infer__candidate *)b) ? -1 : 1;
}

static void candidates_in_any_order_give_the_same_draws(void) {
    enum { VOCABULARY = 1000, COUNT = 50 };
    uint64_t random = 1;
    for (int round = 0; round < 200; round++) {
        float logits[VOCABULARY];
        infer__candidate candidates[VOCABULARY];
        for (int32_t i = 0; i < VOCABULARY; i++) {
            logits[i] = (float)(check_random(&random) % 200) / 8; /* many ties */
            candidates[i] = (infer__candidate){logits[i], i};
        }
        const int32_t top_k = 1 + (int32_t)(check_random(&random) % INFER__MAX_CANDIDATES);
        const uint32_t offered = (uint32_t)top_k + (uint32_t)(round % 3) * 20;
        qsort(candidates, VOCABULARY, sizeof *candidates, by_rank);
        for (uint32_t i = offered; i > 1; i--) {
            const uint64_t other = check_random(&random) % i;
            const infer__candidate moved = candidates[i - 1];
            candidates[i - 1] = candidates[other];
            candidates[other] = moved;
        }
        const infer_sampling options = {.top_k = top_k, .top_p = round % 2 ? 1 : 0.9f, .seed = 1 + (uint64_t)round};
        int32_t expected[COUNT], found[COUNT];
        draw(options, (infer__output){logits, NULL, 0}, VOCABULARY, expected, COUNT, NULL);
        draw(options, (infer__output){NULL, candidates, offered}, VOCABULARY, found, COUNT, NULL);
        REQUIRE(!memcmp(expected, found, sizeof found));
    }
}

static int32_t greedy(const float *logits, infer_error *err) {
    int32_t token;
    draw((infer_sampling){.top_k = 1}, (infer__output){logits, NULL, 0}, 4, &token, 1, err);
    return token;
}

static void ties_and_strange_logits(void) {
    infer_error err;
    CHECK(greedy((float[]){1, 3, 3, 3}, NULL) == 1);
    CHECK(greedy((float[]){NAN, -INFINITY, -5, NAN}, NULL) == 2);
    CHECK(greedy((float[]){1, 2, INFINITY, INFINITY}, NULL) == 2);
    CHECK(greedy((float[]){NAN, -INFINITY, -INFINITY, NAN}, &err) == -1 && err.code == INFER_ERROR_NUMERIC);
}

static void a_seed_decides_the_draws(void) {
    const float logits[TOKENS] = {0};
    int32_t tokens[3][64];
    for (int i = 0; i < 3; i++) {
        draw((infer_sampling){.seed = i < 2 ? 5 : 6}, (infer__output){logits, NULL, 0}, TOKENS, tokens[i], 64, NULL);
    }
    CHECK(!memcmp(tokens[0], tokens[1], sizeof tokens[0]) && memcmp(tokens[0], tokens[2], sizeof tokens[0]) != 0);
}

int main(void) {
    RUN(each_stage_gives_its_distribution);
    RUN(stages_run_in_order);
    RUN(candidates_in_any_order_give_the_same_draws);
    RUN(ties_and_strange_logits);
    RUN(a_seed_decides_the_draws);
    return check_summary();
}
