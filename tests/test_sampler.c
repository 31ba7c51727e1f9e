/* The samplers' distributions, worked out by hand. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"

enum { TOKENS = 5, DRAWS = 40000 };
static const double probabilities[TOKENS] = {0.15, 0.5, 0.02, 0.25, 0.08};

static struct {
    infer__runner runner;
    const float *logits; /* what the runner has, when it hands over candidates */
    size_t fetches;
    int32_t history[100];
    size_t history_count;
} world;

static const float *read_logits(infer__runner *runner, uint32_t output, infer_error *err) {
    (void)runner, (void)output, (void)err;
    world.fetches++;
    return world.logits;
}

/* Fills `tokens` with draws. A failed one is -1. Returns how many candidates the sampler asks a runner for. */
static uint32_t draw(infer_sampling options, infer__output output, uint32_t vocabulary, int32_t *tokens, size_t count,
                     infer_error *err) {
    static const infer_tokenizer no_tokens;
    infer__heap heap;
    infer__sampler sampler;
    infer__sampler_room room;
    float drift = 0;
    infer__heap_init(&heap, NULL, "test");
    world.runner.read_logits = read_logits;
    if (!infer__sampler_room_init(&room, &heap, vocabulary, err) ||
        !infer__sampler_init(&sampler, &heap, &options, &no_tokens, vocabulary, err))
        abort();
    for (size_t i = 0; i < count; i++) {
        infer__decision choice = {&room,
                                  output,
                                  &world.runner,
                                  .history = world.history,
                                  .history_count = world.history_count,
                                  .mirostat_drift = &drift};
        tokens[i] = infer__sampler_choose(&sampler, &choice, err);
    }
    for (uint32_t i = 0; i < vocabulary; i++) CHECK(room.by_token[i] == 0);
    infer__arena_free(&sampler.arena, &heap);
    infer__release(&heap, room.candidates);
    infer__release(&heap, room.by_token);
    return sampler.top_k;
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

static infer_sampling basic(int32_t top_k, float top_p, float min_p, float temperature) {
    return (infer_sampling){.top_k = top_k, .top_p = top_p, .min_p = min_p, .temperature = temperature};
}

static void each_stage_gives_its_distribution(void) {
    enum { OFF = INFER_OFF };
    CHECK(draws_follow(basic(OFF, OFF, OFF, 1), probabilities));
    CHECK(draws_follow(basic(OFF, OFF, OFF, OFF), (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow(basic(OFF, OFF, OFF, 0.5f), (double[]){225, 2500, 4, 625, 64}));
    CHECK(draws_follow(basic(OFF, OFF, OFF, 1e-30f), (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow(basic(2, OFF, OFF, 1), (double[]){0, 50, 0, 25, 0}));
    CHECK(draws_follow(basic(OFF, 0.76f, OFF, 1), (double[]){15, 50, 0, 25, 0}));
    CHECK(draws_follow(basic(OFF, 1e-9f, OFF, 1), (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow(basic(OFF, OFF, 0.1f, 1), (double[]){15, 50, 0, 25, 8}));
}

static void stages_run_in_order(void) {
    /* Top-p sees shares of what top-k kept: 0.75 of 0.9 is past 0.8. */
    CHECK(draws_follow(basic(3, 0.8f, INFER_OFF, 1), (double[]){0, 50, 0, 25, 0}));
    /* And it sees what min-p will drop: 0.75 of 1 is not. */
    CHECK(draws_follow(basic(INFER_OFF, 0.8f, 0.2f, 1), (double[]){15, 50, 0, 25, 0}));
    /* The defaults. Temperature comes last. */
    CHECK(draws_follow((infer_sampling){0}, (double[]){pow(15, 1.25), pow(50, 1.25), 0, pow(25, 1.25), pow(8, 1.25)}));
}

/* tests/peer/samplers.py holds the other stages to llama.cpp's, which no longer has tail-free sampling. */
static void tail_free_and_xtc(void) {
    /* Sorted, the probabilities bend by 0.15, 0.03 and 0.01. */
    CHECK(draws_follow((infer_sampling){.order = "tfs_z", .tail_free_z = 0.5f}, (double[]){0, 1, 0, 0, 0}));
    CHECK(draws_follow((infer_sampling){.order = "tfs_z", .tail_free_z = 0.97f}, (double[]){0, 50, 0, 25, 0}));
    /* A quarter of the time, only the last three are left. */
    CHECK(draws_follow((infer_sampling){.order = "xtc", .xtc_probability = 0.25f},
                       (double[]){15 * 1.75, 50 * 0.75, 2 * 1.75, 25 * 0.75, 8 * 1.75}));
}

static void mirostat_holds_surprise_near_its_target(void) {
    enum { VOCABULARY = 1000, COUNT = 3000 };
    float logits[VOCABULARY];
    static int32_t tokens[COUNT];
    for (int i = 0; i < VOCABULARY; i++) logits[i] = -1.1f * logf((float)i + 1);
    for (int version = 1; version <= 2; version++) {
        const infer_sampling options = {.mirostat = version, .mirostat_tau = 3, .temperature = 1, .seed = 1};
        double counts[VOCABULARY] = {0}, entropy = 0;
        draw(options, (infer__output){logits, NULL, 0}, VOCABULARY, tokens, COUNT, NULL);
        for (int i = 0; i < COUNT; i++) counts[tokens[i]]++;
        for (int i = 0; i < COUNT; i++) entropy -= log2(counts[tokens[i]] / COUNT) / COUNT;
        CHECK(fabs(entropy - 3) < 0.2); /* unsteered, it is 6.6 bits */
    }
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

static void penalties_stay_on_candidates_while_that_is_exact(void) {
    enum { VOCABULARY = 1000, COUNT = 200 };
    float logits[VOCABULARY];
    infer__candidate candidates[VOCABULARY];
    int32_t expected[COUNT], found[COUNT];
    for (int32_t i = 0; i < VOCABULARY; i++) candidates[i] = (infer__candidate){logits[i] = 5 - 0.01f * (float)i, i};
    for (int32_t i = 0; i < 100; i++) world.history[i] = i;
    world.history_count = 100;
    world.logits = logits;
    const infer_bias lower = {0, -INFINITY}, higher = {900, 20};
    const struct {
        infer_sampling options;
        uint32_t asked;
        size_t fetches;
    } cases[] = {{{.repeat_penalty = 2}, 104, 0},
                 {{.biases = &lower, .bias_count = 1, .temperature = INFER_OFF}, 2, 0},
                 {{.presence_penalty = 9, .penalty_last_n = 100}, 128, COUNT},
                 {{.biases = &higher, .bias_count = 1}, 0, COUNT},
                 {{.order = "top_p;top_k"}, 0, COUNT}};
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        infer_sampling options = cases[i].options;
        options.seed = 1;
        const uint32_t asked = draw(options, (infer__output){logits, NULL, 0}, VOCABULARY, expected, COUNT, NULL);
        world.fetches = 0;
        draw(options, (infer__output){NULL, candidates, asked}, VOCABULARY, found, COUNT, NULL);
        CHECK(asked == cases[i].asked && world.fetches == cases[i].fetches && !memcmp(expected, found, sizeof found));
    }
    world.history_count = 0;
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
    RUN(tail_free_and_xtc);
    RUN(mirostat_holds_surprise_near_its_target);
    RUN(penalties_stay_on_candidates_while_that_is_exact);
    RUN(ties_and_strange_logits);
    RUN(a_seed_decides_the_draws);
    return check_summary();
}
