/* What must hold on every platform and under every flag. tests/platforms/run.sh builds it in many ways, and runs it in
 * the repository's root with a scratch folder as its argument. */
#ifdef _WIN32
#include <windows.h> /* first, with all its macros */
#endif
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "../tiny_adapter.h"
#include "../tour.h"

#include <locale.h>
#include <pthread.h>

static const char *scratch;
static const infer_options on_cpu = {.device = "cpu", .threads = 3};

static void the_cpu_is_listed_last(void) {
    infer_device_info devices[16];
    const size_t count = infer_devices(devices, 16, NULL);
    CHECK(count >= 1 && count <= 16 && !strcmp(devices[count - 1].id, "cpu"));
    for (size_t i = 0; i < count; i++) printf("    %s: %s %s\n", devices[i].id, devices[i].name, devices[i].problem);
}

static void architectures_agree_with_transformers(void) {
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        fixture loaded;
        REQUIRE(fixture_load(&loaded, fixture_names[i], &on_cpu));
        const double error = loaded.model->plan.pooling ? fixture_pooled_error(&loaded, 0, FIXTURE_TEXTS)
                                                        : fixture_logits_error(&loaded, 2, 33);
        check_that(error < 3e-3, fixture_names[i], __FILE__, __LINE__);
        infer_model_free(loaded.model);
    }
}

static void tour_on(const char *device) {
    const tiny_spec spec = puppet_spec("llama", 1);
    tiny_file file = tiny_build(&spec);
    infer_error err;
    infer_model *model = tiny_load(&file, device, &err);
    for (size_t i = 0; i < TOUR_VISITS && !err.code; i++) tour(model, tour_visits[i], &err);
    check_that(!err.code, err.message, __FILE__, __LINE__);
    infer_model_free(model);
    tiny_free(&file);
}

static void every_feature_works_on_every_device(void) {
    tiny_on_each_device(tour_on);
}

static void numbers_that_are_not_finite_are_refused(void) {
    const uint32_t patterns[] = {0x7fc00000, 0x7f800000}; /* NaN and infinity, which fast arithmetic cannot spell */
    for (size_t i = 0; i < INFER__COUNT(patterns); i++) {
        infer_error err;
        float weights[32] = {0}, blocks[32];
        memcpy(weights, &patterns[i], sizeof patterns[i]);
        CHECK(!infer_quantize(INFER_TYPE_Q8_0, weights, blocks, 32, &err));
        tiny_spec spec = puppet_spec("llama", 1);
        tiny_file file = tiny_build(&spec);
        memcpy(tiny_tensor(&file, "blk.0.ffn_norm.weight", NULL), weights, sizeof weights);
        infer_model *model = tiny_load(&file, "cpu", NULL);
        CHECK(!tour(model, tour_generate, &err) && err.code == INFER_ERROR_NUMERIC);
        CHECK(!tour(model, tour_compute, &err) && err.code == INFER_ERROR_NUMERIC);
        infer_context_options options = {0};
        memcpy(&options.sampling.temperature, weights, sizeof(float));
        CHECK(!infer_context_new(model, &options, &err) && err.code == INFER_ERROR_ARGUMENT);
        infer_model_free(model);
        const infer_value base = {.key = "llama.rope.freq_base", .type = INFER_VALUE_F32, .number = weights[0]};
        const infer_options overridden = {.device = "cpu", .overrides = &base, .override_count = 1};
        CHECK(!infer_load_memory(file.data, file.size, &overridden, &err));
        tiny_free(&file);
    }
}

static void paths_need_not_be_ascii(void) {
    char path[512];
    snprintf(path, sizeof path, "%s/\xe6\xa8\xa1\xe5\x9e\x8b \xc3\xa9.gguf", scratch);
    infer_gguf *source = infer_gguf_open("tests/fixtures/gemma3.gguf", NULL, NULL);
    REQUIRE(source);
    infer_error err;
    infer_gguf_writer *writer = infer_gguf_writer_new(path, source->values, source->value_count, source->tensors,
                                                      source->tensor_count, NULL, &err);
    for (size_t i = 0; i < source->tensor_count; i++)
        infer_gguf_write(writer, source->tensors[i].data, (size_t)source->tensors[i].size, &err);
    CHECK(infer_gguf_commit(writer, &err));
    infer_gguf_writer_free(writer);
    infer_gguf_free(source);
    char state_path[520];
    snprintf(state_path, sizeof state_path, "%s.state", path);
    for (int unmapped = 0; unmapped < 2; unmapped++) {
        const infer_options options = {.device = "cpu", .host.files.unmapped = unmapped};
        infer_loader *loader = infer_loader_new(path, &options, &err);
        infer_model *model = infer_loader_wait(loader, 600, NULL, &err);
        infer_loader_free(loader);
        infer_context *context = infer_context_new(model, NULL, &err);
        CHECK(tour_generate(context, &err) && infer_state_save_file(context, state_path, &err) &&
              infer_state_load_file(context, state_path, &err));
        infer_context_free(context);
        infer_model_free(model);
    }
    CHECK(!infer_load("no such file", NULL, &err) && err.code == INFER_ERROR_IO);
}

static void a_file_may_pass_4_GiB(void) {
    const char *path = getenv("PROBE_LARGE_FILE");
    if (!path) SKIP("set PROBE_LARGE_FILE");
    infer_gguf *gguf = infer_gguf_open(path, NULL, NULL);
    const infer_tensor *tensor = infer_gguf_tensor(gguf, "t");
    CHECK(tensor && tensor->size > UINT32_MAX && ((const char *)tensor->data)[tensor->size - 1] == 'z');
    infer_gguf_free(gguf);
}

static void numbers_ignore_the_locale(void) {
    if (!setlocale(LC_ALL, "de_DE.UTF-8") && !setlocale(LC_ALL, "German")) SKIP("no German locale");
    const char source[] =
        "{{ x * 2.5 }} {{ x | tojson }} {{ '0.25' | float }} {{ '%.2f' % x }} {{ strftime_now('%b') }}";
    const infer_json *variables = infer_json_parse("{\"x\": 1.5}", 10, NULL, NULL);
    infer_constraint *schema = infer_constraint_from_schema(tour_schema, strlen(tour_schema), NULL, NULL);
    char text[64];
    infer_template_render(source, sizeof source - 1, variables, 6000000, text, sizeof text, NULL, NULL);
    check_that(!strcmp(text, "3.75 1.5 0.25 1.50 Mar"), text, __FILE__, __LINE__);
    CHECK(infer_constraint_check(schema, NULL, "{\"n\":1.5}", 9, NULL) &&
          !infer_constraint_check(schema, NULL, "{\"n\":1.4}", 9, NULL));
    infer_constraint_free(schema);
    infer_json_free(variables);
    setlocale(LC_ALL, "C");
}

/* ---- Threads share a model, an adapter, a constraint and a scheduler's settings ---- */

static struct {
    infer_model *model;
    infer_adapter *adapter;
    infer_constraint *schema;
    infer_scheduler *scheduler;
    int touring;
} shared;

static int visit_shared(infer_context *context, infer_error *err) {
    const infer_adapter_use use = {shared.adapter, 1, 0, 0};
    const infer_sampling sampling = {.constraint = shared.schema};
    return infer_set_adapters(context, &use, 1, err) && infer_set_sampling(context, &sampling, err) &&
           infer_prompt(context, "a", err) && tour_reply(context, 4, err);
}

static void *tour_on_thread(void *err) {
    const infer_request_options options = {.prompt = "abc"};
    int ok = tour(shared.model, visit_shared, err);
    for (size_t i = 0; ok && i < TOUR_VISITS; i++) {
        infer_request_free(infer_request_new(shared.scheduler, &options, NULL));
        ok = tour(shared.model, tour_visits[i], err);
    }
    __atomic_fetch_sub(&shared.touring, 1, __ATOMIC_RELAXED);
    return NULL;
}

static void threads_share(const char *name, uint64_t memory_limit) {
    const infer_options limited = {.device = "cpu", .threads = 3, .memory_limit = memory_limit};
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    infer_error errors[THREADS];
    tiny_file file = fixture_read(name);
    tiny_adapters adapters = tiny_adapters_for(&file, NULL);
    shared.model = infer_load_memory(file.data, file.size, &limited, NULL);
    shared.adapter = infer_adapter_load_memory(shared.model, adapters.files[1].data, adapters.files[1].size, NULL);
    shared.schema = infer_constraint_from_schema(tour_schema, strlen(tour_schema), NULL, NULL);
    infer_context *context = infer_context_new(shared.model, NULL, NULL);
    shared.scheduler = infer_scheduler_new(context, NULL, NULL);
    const infer_request_options options = {.prompt = "abc", .sampling = {.max_tokens = 40, .ignore_end = 1}};
    infer_request *request = infer_request_new(shared.scheduler, &options, NULL);
    CHECK(infer_scheduler_add(shared.scheduler, request, NULL));
    shared.touring = THREADS;
    for (int i = 0; i < THREADS; i++) REQUIRE(!pthread_create(&threads[i], NULL, tour_on_thread, &errors[i]));
    while (infer_scheduler_step(shared.scheduler)->running) continue;
    while (memory_limit && __atomic_load_n(&shared.touring, __ATOMIC_RELAXED)) infer_model_trim(shared.model, 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        check_that(!errors[i].code, errors[i].message, __FILE__, __LINE__);
    }
    infer_request_free(request);
    infer_scheduler_free(shared.scheduler);
    infer_context_free(context);
    infer_constraint_free(shared.schema);
    infer_adapter_free(shared.adapter);
    infer_model_free(shared.model);
    tiny_adapters_free(&adapters);
    tiny_free(&file);
}

static void one_model_serves_several_threads(void) {
    threads_share("gemma3", 0);
    threads_share("gemma3", UINT64_MAX);
    threads_share("qwen35moe", UINT64_MAX);
}

int main(int argc, char **argv) {
    scratch = argv[argc - 1];
    RUN(the_cpu_is_listed_last);
    RUN(architectures_agree_with_transformers);
    RUN(every_feature_works_on_every_device);
    RUN(numbers_that_are_not_finite_are_refused);
    RUN(paths_need_not_be_ascii);
    RUN(a_file_may_pass_4_GiB);
    RUN(numbers_ignore_the_locale);
    RUN(one_model_serves_several_threads);
    return check_summary();
}
