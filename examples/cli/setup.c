#include "setup.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const tier_names[] = {"best", "float", "integer-dot", "matrix", "fragment", NULL};
static const char *const cache_names[] = {"f16", "q8_0", "q4_0", NULL};

infer_tier cli_tier(const char *name) {
    return name ? (infer_tier)cli_choice("--tier", name, tier_names) : INFER_TIER_BEST;
}

const char *cli_tier_name(infer_tier tier) {
    return tier_names[tier];
}

cli_option *cli_setup_options(cli_setup *setup) {
    memset(setup, 0, sizeof *setup);
    setup->gpu_layers = -1;
    const cli_option options[CLI_COUNT(setup->options)] = {
        {"-m --model", "FILE", CLI_TEXT, &setup->path, "The GGUF file"},
        {"-dev --device", "ID", CLI_TEXT, &setup->device,
         "auto (the default), cpu, reference, vulkanN or a comma list"},
        {"-ngl --n-gpu-layers --gpu-layers", "N", CLI_INT, &setup->gpu_layers,
         "Layers on the GPU, the head among them (default -1: as many as fit)"},
        {"-ncmoe --n-cpu-moe", "N", CLI_UINT, &setup->cpu_expert_layers, "Keep the first N layers' experts on the CPU"},
        {"-ts --tensor-split", "N,...", CLI_TEXT, &setup->tensor_split,
         "Each device's share (default: its free memory)"},
        {"-fitt --fit-target", "MIB", CLI_UINT, &setup->headroom_mebibytes,
         "GPU memory to leave free (default: an eighth, up to 1024)"},
        {"-fitc --fit-ctx", "N", CLI_UINT, &setup->fitted_length,
         "Tokens of cache to leave room for (default: -c, or 8192)"},
        {"--memory-limit", "MIB", CLI_UINT, &setup->limit_mebibytes,
         "The most to allocate, on the host and the GPUs together"},
        {"--stream-rows", "N", CLI_UINT, &setup->stream_rows,
         "Batches this long send the CPU's weights through the GPU"},
        {"--cache-follows-layers", NULL, CLI_FLAG, &setup->cache_follows_layers,
         "Keep the CPU's layers' cache on the CPU"},
        {"--tier", "TIER", CLI_TEXT, &setup->tier,
         "GPU kernels: best (the default), float, integer-dot, matrix or fragment"},
        {"-t --threads", "N", CLI_UINT, &setup->threads, "CPU threads (default: one a physical core)"},
        {"-C --cpu-mask", "HEX", CLI_TEXT, &setup->cpu_mask, "The processors that those may run on (default: any)"},
        {"--prio", "N", CLI_INT, &setup->priority, "Their priority: -1 is low, 0 normal (the default), 1 to 3 high"},
        {"-b --batch-size", "N", CLI_UINT, &setup->context.batch_rows,
         "Tokens computed at once (default: the device's best)"},
        {"-c --ctx-size", "N", CLI_UINT, &setup->context.max_length,
         "The greatest length (default: the model's trained length)"},
        {"-ctk --cache-type-k", "TYPE", CLI_TEXT, &setup->key_type, "Cached keys: f16 (the default), q8_0 or q4_0"},
        {"-ctv --cache-type-v", "TYPE", CLI_TEXT, &setup->value_type, "Cached values: the same choices"},
        {"--override-kv", "KEY=TYPE:VALUE", CLI_VALUES, &setup->overrides,
         "Replace metadata. TYPE is int, float, bool or str. May be repeated"},
        {"--lora", "FILE,...", CLI_VALUES, &setup->adapters.plain, "LoRA adapters"},
        {"--lora-scaled", "FILE:SCALE,...", CLI_VALUES, &setup->adapters.scaled, "The same, each with a scale"},
        {"--control-vector", "FILE,...", CLI_VALUES, &setup->adapters.plain, "Control vectors"},
        {"--control-vector-scaled", "FILE:SCALE,...", CLI_VALUES, &setup->adapters.scaled,
         "The same, each with a strength"},
        {"--control-vector-layer-range", "START END", CLI_PAIR, &setup->adapters.layer_range,
         "The first and last layers that they steer (default: all)"},
        {"-v --verbose", NULL, CLI_FLAG, &setup->verbose, "Show the library's log"},
        {0}};
    memcpy(setup->options, options, sizeof options);
    return setup->options;
}

void cli_progress(const char *work, double fraction) {
    if (!isatty(STDERR_FILENO)) return;
    fputs("\033[K", stderr);
    if (fraction < 1) fprintf(stderr, "%s: %.0f%%\r", work, 100 * fraction);
}

static int show_loading(void *user, float fraction) {
    (void)user;
    cli_progress("loading", fraction);
    return 1;
}

static void log_all(void *user, infer_log_level level, const char *line) {
    (void)user;
    if (level == INFER_LOG_WARNING) fputs("warning: ", stderr);
    cli_show(stderr, line, strlen(line));
    fputc('\n', stderr);
}

static void log_warnings(void *user, infer_log_level level, const char *line) {
    if (level == INFER_LOG_WARNING) log_all(user, level, line);
}

infer_host cli_host(int verbose) {
    return (infer_host){.log = verbose ? log_all : log_warnings};
}

infer_cache_type cli_cache_type(const char *option, const char *name) {
    return name ? (infer_cache_type)cli_choice(option, name, cache_names) : INFER_CACHE_F16;
}

static infer_placement chosen_placement(const cli_setup *setup) {
    if (setup->gpu_layers < -1 || setup->gpu_layers > INT32_MAX) cli_fail("-ngl takes a count of layers, or -1 to fit");
    infer_placement placement = {.gpu_layers = setup->gpu_layers > 0 ? (uint32_t)setup->gpu_layers : 0,
                                 .cpu_expert_layers = setup->cpu_expert_layers,
                                 .headroom_bytes = (uint64_t)setup->headroom_mebibytes << 20,
                                 .stream_rows = setup->stream_rows,
                                 .cache_follows_layers = setup->cache_follows_layers};
    const char *item = setup->gpu_layers ? setup->tensor_split : NULL;
    for (size_t i = 0; item; i++) {
        char *end;
        const float share = strtof(item, &end);
        if (i == INFER_MAX_DEVICES || end == item || !strchr(",/", *end))
            cli_fail("--tensor-split takes up to %d numbers, such as 3,1", INFER_MAX_DEVICES);
        placement.shares[i] = share;
        item = *end ? end + 1 : NULL;
    }
    return placement;
}

static infer_context_options chosen_context(const cli_setup *setup) {
    infer_context_options options = setup->context;
    options.key_type = cli_cache_type("-ctk", setup->key_type);
    options.value_type = cli_cache_type("-ctv", setup->value_type);
    return options;
}

/* As in llama.cpp, -ngl 0 overrules a GPU's name, and no count overrules the CPU's. */
static const char *chosen_device(const cli_setup *setup) {
    const char *device = setup->device ? setup->device : "auto";
    const int may_be_gpu = !strcmp(device, "auto") || !strncmp(device, "vulkan", strlen("vulkan"));
    return may_be_gpu && !setup->gpu_layers ? "cpu" : device;
}

static infer_workers chosen_workers(const cli_setup *setup) {
    if (setup->priority < -1 || setup->priority > 3) cli_fail("--prio takes a number from -1 to 3");
    infer_workers workers = {.priority = (int)setup->priority};
    if (!setup->cpu_mask) return workers;
    const char *digits = setup->cpu_mask + (strncmp(setup->cpu_mask, "0x", 2) ? 0 : 2);
    const size_t count = strlen(digits), most = 2 * sizeof workers.cpu_mask;
    if (!count || count > most || strspn(digits, "0123456789abcdefABCDEF") != count) {
        cli_fail("--cpu-mask takes up to %zu hexadecimal digits, not '%s'", most, setup->cpu_mask);
    }
    for (size_t i = 0; i < count; i++) {
        const char digit[] = {digits[count - 1 - i], '\0'};
        workers.cpu_mask[i / 16] |= (uint64_t)strtoul(digit, NULL, 16) << (i % 16 * 4);
    }
    return workers;
}

infer_model *cli_load(const cli_setup *setup) {
    if (!setup->path) cli_fail("no model given; name one with -m FILE");
    infer_options options = {.device = chosen_device(setup),
                             .threads = setup->threads,
                             .host = cli_host(setup->verbose),
                             .progress = show_loading,
                             .placement = chosen_placement(setup),
                             .memory_limit = (uint64_t)setup->limit_mebibytes << 20,
                             .workers = chosen_workers(setup)};
    options.gpu_limits.tier = cli_tier(setup->tier);
    infer_context_options context = chosen_context(setup);
    if (setup->fitted_length) context.max_length = setup->fitted_length;
    options.placement.context = &context;
    infer_value *overrides = cli_overrides(&setup->overrides, &options.override_count);
    options.overrides = overrides;
    void *kernels = cli_stored_kernels(setup->path, &options.pipeline_cache_size);
    options.pipeline_cache = kernels;
    infer_error err;
    infer_model *model = infer_load(setup->path, &options, &err);
    free(kernels);
    free(overrides);
    cli_progress("loading", 1);
    if (err.code == INFER_ERROR_CORRUPT) cli_check_file(setup->path, &err);
    cli_check(&err);
    return model;
}

void cli_unload(const char *path, infer_model *model) {
    if (model) cli_store_kernels(path, model);
    infer_model_free(model);
}

infer_context *cli_context(const cli_setup *setup, const infer_model *model) {
    const infer_context_options options = chosen_context(setup);
    infer_error err;
    infer_context *context = infer_context_new(model, &options, &err);
    cli_check(&err);
    cli_adapt(&setup->adapters, model, context);
    return context;
}
