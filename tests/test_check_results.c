/* INFER_CHECK_RESULTS passes a sound device, and names the step at which an unsound one goes wrong. */
#define INFER_CHECK_RESULTS
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "fixtures.h"

static tiny_file small_file(void) {
    tiny_spec spec = tiny_default("qwen3");
    spec.width = spec.ffn = 64;
    tiny_set_types(&spec, INFER_TYPE_Q8_0);
    return tiny_build(&spec);
}

static void sound_device(const char *device) {
    tiny_file file = small_file();
    infer_model *model = tiny_load(&file, device, NULL);
    infer_context *context = infer_context_new(model, NULL, NULL);
    int32_t tokens[70];
    tiny_tokens(tokens, 70, 300, 1);
    REQUIRE(context);
    for (uint32_t sequence = 0; sequence < 6; sequence++) { /* enough copies to need a second slab */
        CHECK(infer_sequence_copy(context, sequence, 0, NULL));
        float *logits = tiny_eval(context, sequence, tokens + sequence, sequence ? sequence : 70);
        CHECK(logits);
        free(logits);
    }
    CHECK(infer_prompt(context, "abc", NULL));
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_sound_device_passes(void) {
    tiny_on_each_device(sound_device);
}

/* Nothing is the device's own but the checker's bookkeeping, so the CPU is enough. */
static void every_architecture_passes(void) {
    const infer_options options = {.device = "cpu", .threads = 1};
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        fixture loaded;
        REQUIRE(fixture_load(&loaded, fixture_names[i], &options));
        infer_context *context = infer_context_new(loaded.model, &(infer_context_options){.batch_rows = 50}, NULL);
        infer_error err;
        infer__clear_error(&err);
        if (loaded.model->plan.pooling) {
            const infer__pooled_text texts[] = {{0, 70, 3}, {5, 9, 3}};
            float results[2];
            infer__engine_pool(&context->engine, texts, 2, loaded.tokens, results, 1, &err);
        } else {
            static char state[1 << 18];
            infer__engine_read(&context->engine, 0, loaded.tokens, FIXTURE_TOKENS, 1, 0, &err);
            const size_t size = infer_state_save(context, state, sizeof state, NULL);
            CHECK(size <= sizeof state && infer_state_load(context, state, size, NULL) &&
                  infer_sequence_copy(context, 1, 0, NULL));
            if (!err.code) infer__engine_read(&context->engine, 1, loaded.tokens, 2, 2, 0, &err);
        }
        if (!CHECK(!err.code)) printf("    %s: %s\n", fixture_names[i], err.message);
        infer_context_free(context);
        infer_model_free(loaded.model);
    }
}

static int run_with_wrong_state(infer__runner *runner, const infer__batch *batch, infer__output *outputs,
                                infer_error *err) {
    const infer__step *step = &((infer__cpu_runner *)runner)->plan->steps[batch->first_step];
    const int ok = infer__cpu_run(runner, batch, outputs, err);
    float *state = (float *)(uintptr_t)batch->sequences[0].new_state; /* NOLINT(performance-no-int-to-ptr) */
    if (step->kind == INFER__STEP_SCAN && step->layer == 2) state[step->state_at + 5] += 1;
    return ok;
}

static void a_wrong_state_is_traced_to_its_step(void) {
    fixture loaded;
    REQUIRE(fixture_load(&loaded, "qwen35", &(infer_options){.device = "cpu"}));
    infer_context *context = infer_context_new(loaded.model, NULL, NULL);
    ((infer__checker *)context->engine.runner)->device->run = run_with_wrong_state;
    infer_error err;
    CHECK(!infer_prompt(context, "abc", &err) && strstr(err.message, "layer 2") && strstr(err.message, "the state") &&
          strstr(err.message, "value 5"));
    infer_context_free(context);
    infer_model_free(loaded.model);
}

static float fault;

/* Spoils one value in the second layer's gate. */
static int run_with_fault(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    const int ok = infer__cpu_run(runner, batch, outputs, err);
    infer__cpu_runner *cpu = (infer__cpu_runner *)runner;
    if (batch->first_step == 9) infer__cpu_row(cpu, cpu->plan->steps[9].output, 1)[7] += fault;
    return ok;
}

static void a_wrong_value_is_traced_to_its_step(void) {
    tiny_file file = small_file();
    infer_model *model = tiny_load(&file, "cpu", NULL);
    infer_context *context = infer_context_new(model, NULL, NULL);
    REQUIRE(context);
    ((infer__checker *)context->engine.runner)->device->run = run_with_fault;
    const infer_row rows[] = {{0, 5, INFER_WANT_LOGITS}, {0, 6, INFER_WANT_LOGITS}};
    for (int i = 0; i < 2; i++) {
        infer_error err;
        fault = i ? NAN : 1;
        CHECK(!infer_eval(context, rows, 2, &err) && err.code == INFER_ERROR_NUMERIC);
        CHECK(strstr(err.message, "'gate_up' of layer 1") && strstr(err.message, "row 1") &&
              strstr(err.message, "value 7"));
    }
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

int main(void) {
    RUN(a_sound_device_passes);
    RUN(every_architecture_passes);
    RUN(a_wrong_state_is_traced_to_its_step);
    RUN(a_wrong_value_is_traced_to_its_step);
    return check_summary();
}
