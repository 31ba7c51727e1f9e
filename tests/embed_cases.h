/* Embeddings and reranking, for test_cache.c. */
#ifndef EMBED_CASES_H
#define EMBED_CASES_H

#include "cache_rig.h"

enum { EMBEDDING_SIZE = 32 };

static const char *const pooling_fixtures[] = {"bert-mean",  "bert-first", "nomic-bert",
                                               "qwen3-last", "bert-rank",  "qwen3-rank"};

/* Nine texts, in batches that take one of them or several, or only a part. */
static void pooling_on(const char *device) {
    enum { COUNT = 9 };
    for (size_t i = 0; i < INFER__COUNT(pooling_fixtures); i++) {
        const infer_options options = {.device = device, .threads = 1, .gpu_limits = {.tier = INFER_TIER_FLOAT}};
        fixture loaded;
        REQUIRE(fixture_load(&loaded, pooling_fixtures[i], &options));
        const infer_context_options small = {.max_length = FIXTURE_TOKENS + 30, .batch_rows = 48};
        infer_context *context = infer_context_new(loaded.model, &small, NULL);
        infer__pooled_text texts[COUNT];
        float results[COUNT * EMBEDDING_SIZE];
        for (size_t k = 0; k < COUNT; k++)
            texts[k] = (infer__pooled_text){0, loaded.lengths[k % FIXTURE_TEXTS], FIXTURE_SECOND_TEXT_AT};
        const int ok =
            context && infer__engine_pool(&context->engine, texts, COUNT, loaded.tokens, results, loaded.columns, NULL);
        for (size_t k = 0; CHECK(ok) && k < COUNT; k++)
            CHECK(fixture_error(&loaded, k % FIXTURE_TEXTS, results + k * loaded.columns) < 0.01);
        CHECK(ok && infer__cache_bytes(&context->engine.cache, 1) == 0);
        infer_context_free(context);
        infer_model_free(loaded.model);
    }
}

static void pooled_texts_give_transformers_results(void) {
    tiny_on_each_device(pooling_on);
}

static void a_causal_mean_may_span_batches(void) {
    static const char *const texts[] = {"a mean over a text that takes several batches", "b", "and one that takes two"};
    const infer_value mean = {.key = "qwen3.pooling_type", .type = INFER_VALUE_U32, .integer = 1, .number = 1};
    const infer_options options = {.device = "reference", .overrides = &mean, .override_count = 1};
    const infer_embed_options raw = {.unnormalised = 1};
    fixture loaded;
    float results[2][3 * EMBEDDING_SIZE];
    REQUIRE(fixture_load(&loaded, "qwen3-last", &options));
    for (uint32_t i = 0; i < 2; i++) {
        infer_context *context = infer_context_new(loaded.model, &(infer_context_options){.batch_rows = i * 13}, NULL);
        CHECK(infer_embed(context, texts, 3, &raw, results[i], NULL));
        infer_context_free(context);
    }
    for (size_t i = 0; i < INFER__COUNT(results[0]); i++) CHECK(fabsf(results[0][i] - results[1][i]) < 1e-5f);
    infer_model_free(loaded.model);
}

static void many_short_texts_fill_few_batches(void) {
    enum { COUNT = 512 };
    static const rig_kind kind = {"bert-mean", 0};
    static const char *texts[COUNT];
    static float results[COUNT][EMBEDDING_SIZE];
    rig made = rig_new(&kind, "reference", (infer_context_options){.batch_rows = 1024});
    for (size_t i = 0; i < COUNT; i++) texts[i] = i % 2 ? "a b" : "c d";
    CHECK(infer_embedding_size(made.model) == EMBEDDING_SIZE &&
          infer_embed(made.context, texts, COUNT, NULL, *results, NULL));
    CHECK(rig_counts.batches == 2 && infer_context_stats(made.context).prompt_tokens == 4 * (uint64_t)COUNT);
    for (size_t i = 0; i < COUNT; i++) CHECK(infer_similarity(results[i], results[i % 2], EMBEDDING_SIZE) > 0.999999f);
    CHECK(infer_similarity(results[0], results[1], EMBEDDING_SIZE) < 0.99f);
    CHECK(fabs(infer__embedding_dot(results[0], results[0], EMBEDDING_SIZE) - 1) < 1e-6);
    const size_t calls = made.counts->calls;
    CHECK(infer_embed(made.context, texts, COUNT, NULL, *results, NULL) && made.counts->calls - calls < 20);
    rig_free(&made);
}

/* The last text that went through sequence 0. */
static const char *last_text(const rig *made) {
    static char text[1024];
    size_t size = 0;
    for (uint32_t i = 0; i < rig_counts.rows; i++) {
        const int32_t token = made->context->engine.cache.sequences[0].tokens[i];
        const char *bytes = infer_tokenizer_token(made->model->tokenizer, token).bytes.data;
        size += (size_t)snprintf(text + size, sizeof text - size, "%s", bytes);
    }
    rig_counts.rows = 0;
    return text;
}

static int embeds_as(const rig *made, const char *text, infer_embed_options options, const char *expected) {
    float result[EMBEDDING_SIZE];
    const char *seen = infer_embed(made->context, &text, 1, &options, result, NULL) ? last_text(made) : "(failed)";
    if (strcmp(seen, expected) != 0) printf("    read %s\n", seen);
    return !strcmp(seen, expected);
}

static void texts_get_prefixes_and_are_cut_only_on_request(void) {
    static const rig_kind kind = {"bert-mean", 0};
    static const char *const texts[] = {"a", "a b c d e f g h i j k l m n o p q r s t u"};
    rig made = rig_new(&kind, "cpu", (infer_context_options){.max_length = 20, .batch_rows = 4});
    float results[2 * EMBEDDING_SIZE];
    infer_error err;
    CHECK(!infer_embed(made.context, texts, 2, NULL, results, &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    CHECK(strstr(err.message, "text 1 makes 23 tokens") && !rig_counts.rows);
    CHECK(
        embeds_as(&made, texts[1], (infer_embed_options){.cut = 1}, "[CLS] a b c d e f g h i j k l m n o p q r[SEP]"));
    CHECK(embeds_as(&made, "[SEP]", (infer_embed_options){0}, "[CLS] [ sep ][SEP]"));
    CHECK(embeds_as(&made, "", (infer_embed_options){.role = INFER_TEXT_QUERY}, "[CLS][SEP]"));
    made.model->info.name = "E5 Small v2";
    CHECK(embeds_as(&made, "a", (infer_embed_options){.role = INFER_TEXT_DOCUMENT}, "[CLS] passage : a[SEP]"));
    CHECK(embeds_as(&made, "a", (infer_embed_options){.role = INFER_TEXT_QUERY, .prefix = "q "}, "[CLS] q a[SEP]"));
    CHECK(!infer_embed(made.context, texts, 1, &(infer_embed_options){.cut = 1, .prefix = texts[1]}, results, NULL));

    CHECK(infer_embed(made.context, texts, 1, NULL, results, NULL) &&
          infer_embed(made.context, texts, 1, &(infer_embed_options){.dimensions = 5}, results + EMBEDDING_SIZE, NULL));
    CHECK(infer_similarity(results, results + EMBEDDING_SIZE, 5) > 0.999999f);
    CHECK(fabs(infer__embedding_dot(results + EMBEDDING_SIZE, results + EMBEDDING_SIZE, 5) - 1) < 1e-6);
    CHECK(!infer_embed(made.context, texts, 1, &(infer_embed_options){.dimensions = 33}, results, NULL));
    CHECK(!infer_embed(made.context, NULL, 1, NULL, results, NULL) &&
          infer_embed(made.context, NULL, 0, NULL, NULL, NULL));
    rig_free(&made);
}

static int ranks_as(const rig *made, const char *query, const char *document, const char *expected) {
    float score;
    const int ok = infer_rank(made->context, query, &document, 1, &(infer_embed_options){.cut = 1}, &score, NULL);
    const char *seen = ok ? last_text(made) : "(failed)";
    if (!strstr(seen, expected)) printf("    read %s\n", seen);
    return strstr(seen, expected) != NULL;
}

static void pairs_are_laid_out_as_their_models_expect(void) {
    static const rig_kind encoder = {"bert-rank", 0}, decoder = {"qwen3-rank", 0};
    const char *many = "a b c d e f g h i j k l";
    float score;
    rig made = rig_new(&encoder, "cpu", (infer_context_options){.max_length = 10});
    CHECK(ranks_as(&made, "q", "d e", "[CLS] q[SEP] d e[SEP]"));
    CHECK(made.context->engine.cache.sequences[0].second_text_at == 3);
    CHECK(ranks_as(&made, "q", many, "[CLS] q[SEP] a b c d e f[SEP]"));
    CHECK(ranks_as(&made, many, "x y", "[CLS] a b c d e[SEP] x y[SEP]"));
    CHECK(ranks_as(&made, many, many, "[CLS] a b c[SEP] a b c d[SEP]"));
    CHECK(!infer_rank(made.context, "q", &many, 1, NULL, &score, NULL));
    rig_free(&made);

    made = rig_new(&decoder, "cpu", (infer_context_options){.max_length = 400});
    CHECK(ranks_as(&made, "{document}", "</s>", "<Query>: {document}\n<Document>: </s>"));
    for (uint32_t i = 0; i < 300; i++) CHECK(made.context->engine.cache.sequences[0].tokens[i] != TINY_EOS);
    const char *longer = "0123456789012345678901234567890123456789012345678901234567890123456789";
    CHECK(ranks_as(&made, "q", longer, "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"));
    CHECK(!infer_rank(made.context, "q", &longer, 1, NULL, &score, NULL));
    CHECK(infer_rank(made.context, "q", &many, 1, NULL, &score, NULL));
    const float *logits = made.context->engine.outputs[0].logits; /* of yes and no */
    CHECK(fabsf(score - expf(logits[0]) / (expf(logits[0]) + expf(logits[1]))) < 1e-6f);
    rig_free(&made);
}

static void each_model_refuses_the_others_work(void) {
    static const rig_kind kinds[] = {{"phi3", 0}, {"qwen3-last", 0}, {"bert-rank", 0}};
    static const char *const works[] = {"generates text", "makes embeddings", "ranks texts"};
    for (size_t i = 0; i < 3; i++) {
        rig made = rig_new(&kinds[i], "cpu", (infer_context_options){0});
        float results[EMBEDDING_SIZE];
        infer_error errors[3];
        infer_prompt(made.context, "a", &errors[0]);
        infer_embed(made.context, works, 1, NULL, results, &errors[1]);
        infer_rank(made.context, "a", works, 1, NULL, results, &errors[2]);
        for (size_t k = 0; k < 3; k++) CHECK(k == i ? !errors[k].code : strstr(errors[k].message, works[i]) != NULL);
        CHECK(!infer_embedding_size(made.model) == (i != 1));
        rig_free(&made);
    }
}

static int pool_some(const rig *made, float *results) {
    static const char *const texts[] = {"one", "the second of the texts", "three"};
    const infer__plan *plan = &made->model->plan;
    if (!plan->ranks) return infer_embed(made->context, texts, 3, NULL, results, NULL);
    return infer_rank(made->context, "q", texts, plan->is_bidirectional ? 3 : 1, NULL, results, NULL);
}

/* The second batch fails, and then each allocation in turn. */
static void any_failure_leaves_the_context_fit(void) {
    for (size_t i = 2; i < INFER__COUNT(pooling_fixtures); i++) {
        const rig_kind kind = {pooling_fixtures[i], 0};
        const infer_context_options options = {.max_length = i == 5 ? 400 : 25, .batch_rows = i == 5 ? 200 : 16};
        rig made = rig_new(&kind, "cpu", options);
        float expected[3 * EMBEDDING_SIZE] = {0}, found[3 * EMBEDDING_SIZE] = {0};
        const size_t calls_before = made.counts->calls;
        CHECK(pool_some(&made, expected));
        const size_t allocations = made.counts->calls - calls_before;
        for (size_t at = 0; at <= allocations; at++) {
            rig_renew(&made, options);
            rig_counts.fail_in = at ? 0 : 2;
            made.counts->fail_at = at ? made.counts->calls + at : 0;
            const int ok = pool_some(&made, found); /* a smaller slab or batch may do */
            made.counts->fail_at = 0;
            CHECK((at || !ok) && infer__cache_bytes(&made.context->engine.cache, 1) == 0);
            CHECK(ok || pool_some(&made, found));
            for (size_t k = 0; k < INFER__COUNT(found); k++) CHECK(fabsf(found[k] - expected[k]) < 0.01f);
        }
        rig_free(&made);
    }
}

static void run_embedding_tests(void) {
    RUN(pooled_texts_give_transformers_results);
    RUN(a_causal_mean_may_span_batches);
    RUN(many_short_texts_fill_few_batches);
    RUN(texts_get_prefixes_and_are_cut_only_on_request);
    RUN(pairs_are_laid_out_as_their_models_expect);
    RUN(each_model_refuses_the_others_work);
    RUN(any_failure_leaves_the_context_fit);
}

#endif
