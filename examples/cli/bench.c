/* infer bench: times every combination of its lists, as llama-bench does. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */
#include "bench.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static const double warm_up_seconds = 0.5;

typedef struct bench_sweep {
    bench_list models, devices, gpu_layers, cpu_expert_layers, tiers, batches, key_types, value_types, depths, prompts,
        generations, sequences;
    uint32_t repetitions;
    int profile;
    cli_setup setup;
    bench_report report;
} bench_sweep;

void bench_split(bench_list *list, const char *option) {
    list->copy = strdup(list->text);
    if (!list->copy) cli_fail("out of memory");
    for (char *item = strtok(list->copy, ","); item; item = strtok(NULL, ",")) {
        if (list->count == BENCH_MAX_ITEMS) cli_fail("%s takes at most %d values", option, BENCH_MAX_ITEMS);
        list->items[list->count++] = item;
    }
    if (!list->count) cli_fail("%s needs a value", option);
}

void bench_split_numbers(bench_list *list, const char *option, int64_t least, int64_t most) {
    bench_split(list, option);
    for (size_t i = 0; i < list->count; i++) {
        list->numbers[i] = (int32_t)cli_integer(option, list->items[i], least, most);
        if (list->numbers[i] > list->greatest) list->greatest = list->numbers[i];
    }
}

double bench_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* ---- One test ---- */

static void eval(infer_context *context, const infer_row *rows, size_t count) {
    infer_error err;
    infer_eval(context, rows, count, &err);
    cli_check(&err);
}

/* Tokens scattered over the vocabulary, the same on every run. */
static infer_row *scattered_rows(uint32_t count, uint32_t sequence, uint32_t vocabulary) {
    infer_row *rows = cli_allocate(count, sizeof *rows);
    for (uint32_t i = 0; i < count; i++) {
        rows[i].sequence = sequence;
        rows[i].token = (int32_t)((i + 1 + (uint64_t)sequence * 977) * 2654435761u % vocabulary);
    }
    return rows;
}

/* Each sequence gets pages of its own, as separate users' would. What an earlier test left is kept. */
static void set_depth(infer_context *context, bench_test test, uint32_t vocabulary) {
    for (uint32_t sequence = 0; sequence < test.sequences; sequence++) {
        infer_sequence_truncate(context, sequence, test.depth);
        const uint32_t length = infer_sequence_length(context, sequence);
        if (length == test.depth) continue;
        infer_row *rows = scattered_rows(test.depth, sequence, vocabulary);
        eval(context, rows + length, test.depth - length);
        free(rows);
    }
}

/* Both kinds of test end with a token in the caller's hands. */
static double time_once(infer_context *context, bench_test test, uint32_t vocabulary) {
    set_depth(context, test, vocabulary);
    const uint32_t count = test.prompt ? test.prompt : test.sequences;
    infer_row *rows = scattered_rows(count, 0, vocabulary);
    for (uint32_t i = 0; i < count; i++) {
        rows[i].sequence = test.prompt ? 0 : i;
        if (!test.prompt || i + 1 == count) rows[i].want = INFER_WANT_TOKEN;
    }
    const double start = bench_now();
    if (test.prompt) eval(context, rows, count);
    for (uint32_t step = 0; step < test.generate; step++) {
        eval(context, rows, count);
        for (uint32_t i = 0; i < count; i++) rows[i].token = infer_sample(context, i, NULL);
    }
    const double seconds = bench_now() - start;
    free(rows);
    return seconds;
}

/* Fills the result's timings, and its profile if the context keeps one. */
static void measure(infer_context *context, bench_result *result) {
    const uint32_t vocabulary = result->model->vocabulary_size;
    char name[64];
    bench_test_name(result->test, name, sizeof name);
    cli_progress(name, 0);
    /* A GPU's first pass may be spent compiling shaders, which warms nothing. */
    if (result->model->device.kind != INFER_DEVICE_CPU) time_once(context, result->test, vocabulary);
    for (double warm = 0; warm < warm_up_seconds;) warm += time_once(context, result->test, vocabulary);
    infer_profile(context, NULL, 0);
    for (uint32_t i = 0; i < result->repetitions; i++) {
        result->seconds[i] = time_once(context, result->test, vocabulary);
        cli_progress(name, (i + 1.0) / result->repetitions);
    }
    result->profile_count = infer_profile(context, result->profile, CLI_COUNT(result->profile));
}

/* ---- The sweep ---- */

/* Profiling slows a context down, so it gets one of its own. */
typedef struct bench_contexts {
    infer_context *timed, *profiled;
} bench_contexts;

static void run_test(bench_sweep *sweep, const infer_model *model, bench_contexts contexts, bench_test test) {
    if (!test.prompt && !test.generate) return;
    bench_result result = {.setup = &sweep->setup,
                           .model = infer_model_describe(model),
                           .test = test,
                           .batch_rows = infer_context_stats(contexts.timed).batch_rows,
                           .repetitions = sweep->repetitions,
                           .seconds = cli_allocate(sweep->repetitions, sizeof(double))};
    measure(contexts.timed, &result);
    if (contexts.profiled) {
        bench_result profiled = result;
        profiled.seconds = cli_allocate(sweep->repetitions, sizeof(double));
        measure(contexts.profiled, &profiled);
        memcpy(result.profile, profiled.profile, sizeof result.profile);
        result.profile_count = profiled.profile_count;
        free(profiled.seconds);
    }
    bench_report_row(&sweep->report, &result);
    free(result.seconds);
}

static void sweep_tests(bench_sweep *sweep, const infer_model *model) {
    bench_contexts contexts = {cli_context(&sweep->setup, model), NULL};
    if (sweep->profile) {
        cli_setup setup = sweep->setup;
        setup.context.profile = 1;
        contexts.profiled = cli_context(&setup, model);
    }
    for (size_t d = 0; d < sweep->depths.count; d++) {
        const uint32_t depth = sweep->depths.numbers[d];
        for (size_t i = 0; i < sweep->prompts.count; i++) {
            run_test(sweep, model, contexts, (bench_test){sweep->prompts.numbers[i], 0, depth, 1});
        }
        for (size_t i = 0; i < sweep->generations.count; i++) {
            for (size_t s = 0; s < sweep->sequences.count; s++) {
                run_test(sweep, model, contexts,
                         (bench_test){0, sweep->generations.numbers[i], depth, sweep->sequences.numbers[s]});
            }
        }
    }
    infer_context_free(contexts.timed);
    infer_context_free(contexts.profiled);
}

static void sweep_contexts(bench_sweep *sweep) {
    infer_model *model = cli_load(&sweep->setup);
    for (size_t b = 0; b < sweep->batches.count; b++) {
        for (size_t k = 0; k < sweep->key_types.count; k++) {
            for (size_t v = 0; v < sweep->value_types.count; v++) {
                sweep->setup.context.batch_rows = sweep->batches.numbers[b];
                sweep->setup.key_type = sweep->key_types.items[k];
                sweep->setup.value_type = sweep->value_types.items[v];
                sweep_tests(sweep, model);
            }
        }
    }
    cli_unload(sweep->setup.path, model);
}

static void sweep_placements(bench_sweep *sweep) {
    for (size_t g = 0; g < sweep->gpu_layers.count; g++) {
        for (size_t e = 0; e < sweep->cpu_expert_layers.count; e++) {
            for (size_t t = 0; t < sweep->tiers.count; t++) {
                sweep->setup.gpu_layers = sweep->gpu_layers.numbers[g];
                sweep->setup.cpu_expert_layers = (uint32_t)sweep->cpu_expert_layers.numbers[e];
                sweep->setup.tier = sweep->tiers.items[t];
                sweep_contexts(sweep);
            }
        }
    }
}

/* Commas part the runs, so slashes join the devices of one. */
static void sweep_models(bench_sweep *sweep) {
    for (size_t i = 0; sweep->devices.text[i]; i++) {
        if (sweep->devices.text[i] == '/') sweep->devices.copy[i] = ',';
    }
    for (size_t m = 0; m < sweep->models.count; m++) {
        for (size_t d = 0; d < sweep->devices.count; d++) {
            sweep->setup.path = sweep->models.items[m];
            sweep->setup.device = sweep->devices.items[d];
            sweep_placements(sweep);
        }
    }
}

static void parse_sweep(bench_sweep *sweep, int argc, char **argv) {
    const char *format = "md";
    const cli_option options[] = {
        {"-m --model", "FILES", CLI_TEXT, &sweep->models.text,
         "GGUF files. Each option down to -np takes a comma list"},
        {"-dev --device", "IDS", CLI_TEXT, &sweep->devices.text,
         "auto (the default), cpu, reference, vulkanN or vulkan0/vulkan1"},
        {"-ngl --n-gpu-layers", "N,...", CLI_TEXT, &sweep->gpu_layers.text,
         "Layers on the GPU, the head among them (default -1: as many as fit)"},
        {"-ncmoe --n-cpu-moe", "N,...", CLI_TEXT, &sweep->cpu_expert_layers.text,
         "Keep the first N layers' experts on the CPU"},
        {"--tier", "TIERS", CLI_TEXT, &sweep->tiers.text, "best (the default), float, integer-dot, matrix or fragment"},
        {"-b --batch-size", "N,...", CLI_TEXT, &sweep->batches.text,
         "Tokens computed at once (default: the device's best)"},
        {"-ctk --cache-type-k", "TYPES", CLI_TEXT, &sweep->key_types.text, "f16 (the default), q8_0 or q4_0"},
        {"-ctv --cache-type-v", "TYPES", CLI_TEXT, &sweep->value_types.text, "The same choices"},
        {"-d --n-depth", "N,...", CLI_TEXT, &sweep->depths.text, "Tokens already in each sequence (default 0)"},
        {"-p --n-prompt", "N,...", CLI_TEXT, &sweep->prompts.text, "Prompts to read (default 512; 0 for none)"},
        {"-n --n-gen", "N,...", CLI_TEXT, &sweep->generations.text, "Tokens to generate (default 128; 0 for none)"},
        {"-np --parallel", "N,...", CLI_TEXT, &sweep->sequences.text, "Sequences that generate together (default 1)"},
        {"-t --threads", "N", CLI_UINT, &sweep->setup.threads, "CPU threads (default: one a physical core)"},
        {"-ts --tensor-split", "N/...", CLI_TEXT, &sweep->setup.tensor_split,
         "Each device's share (default: its free memory)"},
        {"--stream-rows", "N", CLI_UINT, &sweep->setup.stream_rows,
         "Batches this long send the CPU's weights through the GPU"},
        {"--cache-follows-layers", NULL, CLI_FLAG, &sweep->setup.cache_follows_layers,
         "Keep the CPU's layers' cache on the CPU"},
        {"-r --repetitions", "N", CLI_UINT, &sweep->repetitions, "Timed runs of each test (default 5)"},
        {"-o --output", "FORMAT", CLI_TEXT, &format, "md (the default), csv, json or jsonl"},
        {"--profile", NULL, CLI_FLAG, &sweep->profile, "Run each test again, timing each step"},
        {"--kernels", NULL, CLI_FLAG, NULL, "Time the products of each weight type instead; see --kernels --help"},
        {"-v --verbose", NULL, CLI_FLAG, &sweep->setup.verbose, "Show the library's log"},
        {0}};
    cli_parse(argc, argv, options);
    if (!sweep->models.text) cli_fail("no model given; name one with -m FILE");
    if (!sweep->repetitions) cli_fail("-r must be at least 1");
    sweep->report.format = bench_format_named(format);
    bench_split(&sweep->models, "-m");
    bench_split(&sweep->devices, "--device");
    bench_split(&sweep->tiers, "--tier");
    bench_split(&sweep->key_types, "-ctk");
    bench_split(&sweep->value_types, "-ctv");
    /* A misspelling should not wait for the tests before it. */
    for (size_t i = 0; i < sweep->tiers.count; i++) cli_tier(sweep->tiers.items[i]);
    for (size_t i = 0; i < sweep->key_types.count; i++) cli_cache_type("-ctk", sweep->key_types.items[i]);
    for (size_t i = 0; i < sweep->value_types.count; i++) cli_cache_type("-ctv", sweep->value_types.items[i]);
    bench_split_numbers(&sweep->batches, "-b", 0, INFER_MAX_BATCH_ROWS);
    bench_split_numbers(&sweep->depths, "-d", 0, INFER_MAX_LENGTH);
    bench_split_numbers(&sweep->prompts, "-p", 0, INFER_MAX_LENGTH);
    bench_split_numbers(&sweep->generations, "-n", 0, INFER_MAX_LENGTH);
    bench_split_numbers(&sweep->sequences, "-np", 1, INFER_MAX_SEQUENCES);
    bench_split_numbers(&sweep->gpu_layers, "-ngl", -1, INT32_MAX);
    bench_split_numbers(&sweep->cpu_expert_layers, "--n-cpu-moe", 0, INT32_MAX);
}

int command_bench(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--kernels")) return bench_kernels(argc, argv);
    }
    bench_sweep sweep = {.devices.text = "auto",
                         .gpu_layers.text = "-1",
                         .cpu_expert_layers.text = "0",
                         .tiers.text = "best",
                         .batches.text = "0",
                         .key_types.text = "f16",
                         .value_types.text = "f16",
                         .depths.text = "0",
                         .prompts.text = "512",
                         .generations.text = "128",
                         .sequences.text = "1",
                         .repetitions = 5};
    parse_sweep(&sweep, argc, argv);
    const uint32_t prompt = sweep.prompts.greatest, generation = sweep.generations.greatest;
    sweep.setup.context.max_length = sweep.depths.greatest + (prompt > generation ? prompt : generation);
    sweep.setup.context.sampling.seed = 1;
    sweep_models(&sweep);
    bench_report_end(&sweep.report);
    bench_list *const lists[] = {&sweep.models,  &sweep.devices,     &sweep.gpu_layers,  &sweep.tiers,
                                 &sweep.batches, &sweep.key_types,   &sweep.value_types, &sweep.depths,
                                 &sweep.prompts, &sweep.generations, &sweep.sequences,   &sweep.cpu_expert_layers};
    for (size_t i = 0; i < CLI_COUNT(lists); i++) free(lists[i]->copy);
    return 0;
}
