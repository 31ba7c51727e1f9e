/* INFER_CHECK_RESULTS passes a sound device, and names the step at which an unsound one goes wrong. */
#define INFER_CHECK_RESULTS
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "tiny_model.h"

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

static float fault;

/* Spoils one value in the second layer's gate. */
static int run_with_fault(infer__runner *runner, const infer__batch *batch, infer__output *outputs, infer_error *err) {
    const int ok = infer__cpu_run(runner, batch, outputs, err);
    if (batch->first_step == 9) infer__cpu_row((infer__cpu_runner *)runner, INFER__SLOT_HIDDEN, 1)[7] += fault;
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
    RUN(a_wrong_value_is_traced_to_its_step);
    return check_summary();
}
