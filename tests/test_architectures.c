/* Every architecture on the CPU, against Transformers. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "fixtures.h"

static void check_fixtures(const char *device, double tolerance) {
    infer_options options;
    memset(&options, 0, sizeof options);
    options.device = device;
    options.threads = 2;
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        fixture loaded;
        if (!CHECK(fixture_load(&loaded, fixture_names[i], &options))) continue;
        const int pools = loaded.model->plan.pooling != INFER__POOLING_NONE;
        const double alone = pools ? fixture_pooled_error(&loaded, 0, 1) : fixture_logits_error(&loaded, 1, 1);
        const double batched = pools ? fixture_pooled_error(&loaded, 1, 2) : fixture_logits_error(&loaded, 1, 80);
        const double mixed = pools ? fixture_pooled_error(&loaded, 0, 4) : fixture_logits_error(&loaded, 3, 19);
        if (!CHECK(alone < tolerance && batched < tolerance && mixed < tolerance)) {
            printf("    %s is off by %.2g alone, %.2g batched and %.2g with several sequences\n", fixture_names[i],
                   alone, batched, mixed);
        }
        infer_model_free(loaded.model);
    }
}

static void the_reference_matches_transformers(void) {
    check_fixtures("reference", 2e-5);
}

/* Its cache is F16. */
static void the_cpu_matches_transformers(void) {
    check_fixtures("cpu", 3e-3);
}

int main(void) {
    RUN(the_reference_matches_transformers);
    RUN(the_cpu_matches_transformers);
    return check_summary();
}
