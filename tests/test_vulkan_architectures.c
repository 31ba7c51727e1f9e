/* Every architecture on the GPU, against Transformers. A software driver takes seconds to compile each kernel, so there
 * the fixtures share out the tiers, and only on hardware does each meet them all.
 * An argument names one fixture. */
#include "gpu.h"

#include "tiny_adapter.h"

static const char *only_fixture;

/* Between them they have every kind of step, flag and route. */
static const struct {
    const char *name;
    infer_tier tier;
} sample[] = {
    {"qwen35moe", INFER_TIER_FLOAT},       {"gemma4-shared", INFER_TIER_FLOAT}, {"gpt-oss", INFER_TIER_FRAGMENT},
    {"deepseek2-v3", INFER_TIER_FRAGMENT}, {"nemotron_h", INFER_TIER_FLOAT},    {"lfm2", INFER_TIER_FLOAT},
    {"bert-rank", INFER_TIER_FLOAT},       {"nomic-bert", INFER_TIER_FRAGMENT}, {"deepseek2", INFER_TIER_MATRIX}};

static int is_sampled(const char *name, infer_tier tier) {
    for (size_t i = 0; i < INFER__COUNT(sample); i++) {
        if (sample[i].tier == tier && !strcmp(sample[i].name, name)) return 1;
    }
    return 0;
}

/* Activations are rounded to f16, as the cache's are. */
static void check_fixture(const char *name, infer_tier tier, int is_thorough) {
    const infer_options options = gpu_options(gpu_tier(tier));
    const double tolerance = 6e-3;
    fixture loaded;
    REQUIRE(fixture_load(&loaded, name, &options));
    const int pools = loaded.model->plan.pooling != INFER__POOLING_NONE;
    const double alone = pools ? fixture_pooled_error(&loaded, 0, 1) : fixture_logits_error(&loaded, 1, 1);
    const double mixed = pools ? fixture_pooled_error(&loaded, 0, 4) : fixture_logits_error(&loaded, 2, 20);
    const double batched = pools || !is_thorough ? 0 : fixture_logits_error(&loaded, 1, 80);
    const double few = pools || !is_thorough ? 0 : fixture_logits_error(&loaded, 3, 2);
    if (!CHECK(alone < tolerance && mixed < tolerance && batched < tolerance && few < tolerance) || only_fixture) {
        printf("    %s in tier %d is off by %.2g alone, %.2g with others, %.2g batched and %.2g in twos\n", name,
               (int)tier, alone, mixed, batched, few);
    }
    infer_model_free(loaded.model);
}

static void check_tier(infer_tier tier) {
    infer_device_info device;
    infer_devices(&device, 1, NULL);
    if (tier == INFER_TIER_MATRIX && device.tier < tier) SKIP("the device lacks the tier");
    const int is_thorough = only_fixture || device.kind != INFER_DEVICE_SOFTWARE;
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        const char *name = fixture_names[i];
        if (only_fixture ? !strcmp(name, only_fixture) : is_thorough || is_sampled(name, tier))
            check_fixture(name, tier, is_thorough);
    }
}

static void the_float_tier_matches_transformers(void) {
    check_tier(INFER_TIER_FLOAT);
}

static void the_matrix_tier_matches_transformers(void) {
    check_tier(INFER_TIER_MATRIX);
}

static void the_fragment_tier_matches_transformers(void) {
    check_tier(INFER_TIER_FRAGMENT);
}

static int embed_on(const infer_options *options, const char *const *texts, size_t count, uint32_t size,
                    float *embeddings) {
    infer_embed_options cut = {0};
    cut.dimensions = size;
    fixture loaded;
    if (!fixture_load(&loaded, "nomic-bert", options)) return 0;
    infer_context *context = infer_context_new(loaded.model, NULL, NULL);
    const int ok = infer_embed(context, texts, count, &cut, embeddings, NULL);
    infer_context_free(context);
    infer_model_free(loaded.model);
    return ok;
}

/* So many that attention gives each one team. */
static void many_short_texts_match_the_reference(void) {
    enum { TEXTS = 300, SIZE = 16 };
    static char letters[TEXTS][16];
    static float expected[TEXTS][SIZE], found[TEXTS][SIZE];
    const char *texts[TEXTS];
    uint64_t seed = 1;
    for (size_t i = 0; i < TEXTS; i++) {
        for (size_t k = 0; k <= 2 * (i % 5); k++) letters[i][k] = (char)(k % 2 ? ' ' : 'a' + check_random(&seed) % 26);
        texts[i] = letters[i];
    }
    infer_options options = gpu_options(gpu_tier(INFER_TIER_FRAGMENT));
    REQUIRE(embed_on(&options, texts, TEXTS, SIZE, found[0]));
    options.device = "reference";
    REQUIRE(embed_on(&options, texts, TEXTS, SIZE, expected[0]));
    for (size_t i = 0; i < TEXTS; i++) CHECK(infer_similarity(found[i], expected[i], SIZE) > 0.9999f);
}

/* With all of them, and then with the control vector alone, which needs no new matrix. */
static void check_adapters(tiny_file file, infer_tier tier) {
    tiny_adapters files = tiny_adapters_for(&file, NULL);
    infer_model *reference = tiny_load(&file, "reference", NULL), *model = gpu_load(&file, gpu_tier(tier));
    for (size_t count = TINY_ADAPTERS; model && count; count /= TINY_ADAPTERS) {
        const double error =
            tiny_results_error(tiny_results(reference, &files, count), tiny_results(model, &files, count));
        if (!CHECK(error < 6e-3) || only_fixture)
            printf("    tier %d with %zu is off by %.2g\n", (int)tier, count, error);
    }
    infer_model_free(model);
    infer_model_free(reference);
    tiny_adapters_free(&files);
    tiny_free(&file);
}

static void adapters_match_the_reference(void) {
    tiny_spec spec = tiny_default("qwen2");
    spec.layers = 1;
    tiny_set_types(&spec, INFER_TYPE_Q8_0);
    check_adapters(only_fixture ? fixture_read(only_fixture) : tiny_build(&spec), INFER_TIER_FLOAT);
    spec.has_scales = 1; /* which also keeps a gate's two matrices apart */
    check_adapters(only_fixture ? fixture_read(only_fixture) : tiny_build(&spec), INFER_TIER_FRAGMENT);
}

int main(int argc, char **argv) {
    only_fixture = argc > 1 ? argv[1] : NULL;
    infer__mutex_init(&gpu_state.mutex);
    RUN(the_float_tier_matches_transformers);
    RUN(the_matrix_tier_matches_transformers);
    RUN(the_fragment_tier_matches_transformers);
    RUN(many_short_texts_match_the_reference);
    RUN(adapters_match_the_reference);
    return check_summary();
}
