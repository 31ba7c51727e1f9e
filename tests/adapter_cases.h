/* LoRAs and control vectors on the CPU. A part of test_architectures.c. */
#include "counted_host.h"
#include "tiny_adapter.h"

static void adapters_equal_merged_weights(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        tiny_file file = fixture_read(fixture_names[i]), merged_file = fixture_read(fixture_names[i]);
        tiny_adapters adapters = tiny_adapters_for(&file, &merged_file);
        /* The CPU's F16 cache would tip a close choice of experts. */
        const char *device = strstr(fixture_names[i], "experts") ? "reference" : "cpu";
        infer_model *model = tiny_load(&file, device, NULL), *merged = tiny_load(&merged_file, device, NULL);
        const double error =
            tiny_results_error(tiny_results(merged, NULL, 0), tiny_results(model, &adapters, TINY_ADAPTERS));
        const double effect = tiny_results_error(tiny_results(merged, NULL, 0), tiny_results(model, NULL, 0));
        if (!CHECK(error < 5e-3 && effect > 0.1))
            printf("    %s is off by %.2g, and by %.2g without them\n", fixture_names[i], error, effect);
        infer_model_free(model);
        infer_model_free(merged);
        tiny_adapters_free(&adapters);
        tiny_free(&file);
        tiny_free(&merged_file);
    }
}

static void split_models_and_ranges_take_adapters(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        tiny_file file = fixture_read(fixture_names[i]);
        tiny_adapters adapters = tiny_adapters_for(&file, NULL);
        const infer_options spread = {.device = "reference,reference",
                                      .placement = {.gpu_layers = 2, .cpu_expert_layers = 9}};
        const infer_options first = {.device = "reference", .end_layer = 1};
        infer_model *whole = tiny_load(&file, "reference", NULL);
        infer_model *split = infer_load_memory(file.data, file.size, &spread, NULL);
        if (!CHECK(split && tiny_results_error(tiny_results(whole, &adapters, TINY_ADAPTERS),
                                               tiny_results(split, &adapters, TINY_ADAPTERS)) < 1e-6))
            printf("    %s\n", fixture_names[i]);
        infer_model *range = i ? NULL : infer_load_memory(file.data, file.size, &first, NULL);
        infer_context *context = infer_context_new(range, NULL, NULL);
        CHECK(i || (context && tiny_adapt(context, &adapters, TINY_ADAPTERS, NULL)));
        infer_context_free(context);
        infer_model_free(range);
        infer_model_free(split);
        infer_model_free(whole);
        tiny_adapters_free(&adapters);
        tiny_free(&file);
    }
}

typedef struct adapter_rig {
    tiny_file file;
    tiny_adapters adapters;
    counted_host counts;
    infer_model *model;
    infer_context *context;
} adapter_rig;

static void adapter_rig_init(adapter_rig *rig, const char *name) {
    infer_options options = {.device = "reference", .threads = 1, .host = counted_host_failing_at(&rig->counts, 0)};
    rig->file = fixture_read(name);
    rig->adapters = tiny_adapters_for(&rig->file, NULL);
    rig->model = infer_load_memory(rig->file.data, rig->file.size, &options, NULL);
    rig->context = infer_context_new(rig->model, NULL, NULL);
    if (!rig->context) abort();
}

static void adapter_rig_free(adapter_rig *rig) {
    infer_context_free(rig->context);
    infer_model_free(rig->model);
    tiny_adapters_free(&rig->adapters);
    tiny_free(&rig->file);
    CHECK(rig->counts.live_bytes == 0);
}

/* A logit after some tokens, of which the sequence may already hold a few. */
static float logit_after(infer_context *context, uint32_t sequence, uint32_t length) {
    int32_t tokens[100];
    tiny_tokens(tokens, length, context->model->info.vocabulary_size, 3);
    const uint32_t held = infer_sequence_length(context, sequence);
    float *logits = tiny_eval(context, sequence, tokens + held, length - held);
    const float logit = logits ? logits[(size_t)(length - held) * context->model->info.vocabulary_size - 1] : NAN;
    free(logits);
    return logit;
}

static void sequences_are_computed_again_with_new_adapters(void) {
    const char *const names[] = {"granite", "gemma3", "qwen35"}; /* with each kind of page */
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        adapter_rig rig;
        adapter_rig_init(&rig, names[i]);
        infer_context *context = rig.context;
        const float plain = logit_after(context, 0, 72);
        logit_after(context, 1, 70);
        CHECK(infer_sequence_copy(context, 2, 1, NULL) && tiny_adapt(context, &rig.adapters, TINY_ADAPTERS, NULL));
        CHECK(infer_sequence_length(context, 2) == 70 && !infer_logits(context, 0, NULL));
        const float adapted = logit_after(context, 3, 71);
        CHECK(fabsf(logit_after(context, 1, 71) - adapted) < 1e-4f);
        CHECK(fabsf(logit_after(context, 2, 71) - adapted) < 1e-4f);
        CHECK(infer_set_adapters(context, NULL, 0, NULL));
        CHECK(fabsf(logit_after(context, 1, 72) - plain) < 1e-4f);
        CHECK(fabsf(logit_after(context, 4, 71) - adapted) > 0.01f);
        adapter_rig_free(&rig);
    }
}

static void a_reply_goes_on_with_new_adapters(void) {
    const infer_sampling greedy = {.temperature = -1, .alternatives = 1};
    adapter_rig rig;
    adapter_rig_init(&rig, "granite");
    float chances[3]; /* plain; adapted after the prompt; adapted before it */
    for (size_t i = 0; i < 3; i++) {
        infer_sequence_truncate(rig.context, 0, 0);
        CHECK(infer_set_sampling(rig.context, &greedy, NULL) && infer_prompt(rig.context, "some words", NULL));
        CHECK(i != 1 || tiny_adapt(rig.context, &rig.adapters, TINY_ADAPTERS, NULL));
        infer_next(rig.context, NULL);
        chances[i] = infer_context_reply(rig.context)->last.log_probability;
    }
    CHECK(fabsf(chances[0] - chances[1]) > 1e-3f && fabsf(chances[1] - chances[2]) < 1e-4f);
    adapter_rig_free(&rig);
}

static void a_control_vector_keeps_to_its_layers(void) {
    adapter_rig rig;
    adapter_rig_init(&rig, "gemma3");
    infer_adapter *vector =
        infer_adapter_load_memory(rig.model, rig.adapters.files[0].data, rig.adapters.files[0].size, NULL);
    const infer_adapter_use one = {vector, 1, 1, 1},
                            rest[] = {{vector, 1, 1, 0}, {vector, -1, 2, 0}, {vector, 0, 0, 0}};
    const infer_adapter_use backwards = {vector, 1, 2, 1}, endless = {vector, INFINITY, 0, 0};
    const float plain = logit_after(rig.context, 0, 5);
    CHECK(infer_set_adapters(rig.context, &one, 1, NULL));
    const float expected = logit_after(rig.context, 1, 5);
    CHECK(infer_set_adapters(rig.context, rest, 3, NULL) && fabsf(expected - plain) > 1e-3f);
    CHECK(!infer_set_adapters(rig.context, &backwards, 1, NULL) && !infer_set_adapters(rig.context, &endless, 1, NULL));
    CHECK(fabsf(logit_after(rig.context, 2, 5) - expected) < 1e-4f);
    infer_adapter_free(vector);
    adapter_rig_free(&rig);
}

static void saved_state_needs_its_adapters(void) {
    adapter_rig rig;
    adapter_rig_init(&rig, "granite");
    CHECK(tiny_adapt(rig.context, &rig.adapters, 2, NULL) && infer_prompt(rig.context, "some words", NULL));
    const size_t size = infer_state_save(rig.context, NULL, 0, NULL);
    void *state = malloc(size + 1);
    CHECK(infer_state_save(rig.context, state, size, NULL) == size);
    for (size_t count = 0; count <= TINY_ADAPTERS; count++) {
        infer_error err;
        CHECK(tiny_adapt(rig.context, &rig.adapters, count, NULL));
        CHECK(infer_state_load(rig.context, state, size, &err) ? count == 2
                                                               : count != 2 && strstr(err.message, "adapters"));
    }
    free(state);
    adapter_rig_free(&rig);
}

static void a_failed_allocation_leaves_the_old_adapters(void) {
    adapter_rig rig;
    adapter_rig_init(&rig, "gpt2");
    CHECK(tiny_adapt(rig.context, &rig.adapters, 2, NULL));
    const float expected = logit_after(rig.context, 0, 3);
    const size_t live_bytes = rig.counts.live_bytes;
    infer_error err;
    size_t failures = 0;
    for (;; failures++) {
        rig.counts.fail_at = rig.counts.calls + failures + 1;
        if (tiny_adapt(rig.context, &rig.adapters, TINY_ADAPTERS, &err)) break;
        CHECK(err.code == INFER_ERROR_OUT_OF_MEMORY && rig.counts.live_bytes == live_bytes);
        infer_sequence_truncate(rig.context, 0, 2);
        CHECK(fabsf(logit_after(rig.context, 0, 3) - expected) < 1e-4f);
    }
    CHECK(failures > 20);
    adapter_rig_free(&rig);
}

static void expect_refusal(const infer_model *model, const tiny_file *file, infer_status code, const char *cause) {
    infer_error err;
    infer_adapter *adapter = infer_adapter_load_memory(model, file->data, file->size, &err);
    if (!CHECK(!adapter && err.code == code && strstr(err.message, cause))) printf("    %s: %s\n", cause, err.message);
    infer_adapter_free(adapter);
}

static void an_adapter_that_does_not_fit_is_refused(void) {
    adapter_rig rig, other;
    adapter_rig_init(&rig, "llama-experts");
    adapter_rig_init(&other, "granite");
    const uint32_t width = rig.model->info.width;
    const struct {
        const char *architecture, *type, *name;
        uint32_t width;
        float value;
        infer_status code;
        const char *cause;
    } cases[] = {{"llama", "lora", "blk.9.attn_q.weight", width, 0, INFER_ERROR_ARGUMENT, "no tensor 'blk.9.attn_q"},
                 {"llama", "lora", "output.weight", width + 1, 0, INFER_ERROR_ARGUMENT, "do not fit 'output.weight'"},
                 {"llama", "lora", "blk.0.ffn_up_exps.weight", width, 0, INFER_ERROR_UNSUPPORTED, "ffn_up_exps"},
                 {"llama", "other", "output.weight", width, 0, INFER_ERROR_UNSUPPORTED, "type 'other'"},
                 {"controlvector", NULL, "direction.9", width, 0, INFER_ERROR_ARGUMENT, "'direction.9' is for none"},
                 {"controlvector", NULL, "direction.1", width + 1, 0, INFER_ERROR_ARGUMENT, "wide"},
                 {"controlvector", NULL, "direction.1", width, INFINITY, INFER_ERROR_CORRUPT, "holds inf"}};
    for (size_t i = 0; i < INFER__COUNT(cases); i++) {
        const float values[256] = {cases[i].value};
        tiny_builder builder = tiny_adapter_builder(cases[i].architecture, cases[i].type);
        tiny_add_floats(&builder, cases[i].name, cases[i].type ? ".lora_a" : "", values, cases[i].width, 1);
        if (cases[i].type) tiny_add_floats(&builder, cases[i].name, ".lora_b", values, 1, 8);
        tiny_file file = tiny_finish(&builder);
        expect_refusal(rig.model, &file, cases[i].code, cases[i].cause);
        tiny_free(&file);
    }
    expect_refusal(rig.model, &rig.file, INFER_ERROR_ARGUMENT, "neither");
    for (size_t i = 0; i < TINY_ADAPTERS; i++)
        expect_refusal(rig.model, &other.adapters.files[i], INFER_ERROR_ARGUMENT, "a 'granite', not a 'llama'");

    const tiny_file *file = &other.adapters.files[1];
    infer_adapter *foreign = infer_adapter_load_memory(other.model, file->data, file->size, NULL);
    const infer_adapter_use use = {foreign, 1, 0, 0};
    CHECK(foreign && !infer_set_adapters(rig.context, &use, 1, NULL));
    infer_adapter_free(foreign);
    adapter_rig_free(&rig);
    adapter_rig_free(&other);
}

static void run_adapter_cases(void) {
    RUN(adapters_equal_merged_weights);
    RUN(split_models_and_ranges_take_adapters);
    RUN(sequences_are_computed_again_with_new_adapters);
    RUN(a_reply_goes_on_with_new_adapters);
    RUN(a_control_vector_keeps_to_its_layers);
    RUN(saved_state_needs_its_adapters);
    RUN(a_failed_allocation_leaves_the_old_adapters);
    RUN(an_adapter_that_does_not_fit_is_refused);
}
