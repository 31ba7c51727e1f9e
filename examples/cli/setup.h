/* The options of the commands that run a model, and the way from them to a model and a context. */
#ifndef SETUP_H
#define SETUP_H

#include "adapters.h"
#include "cli.h"

typedef struct cli_setup {
    const char *path, *device, *tier, *key_type, *value_type, *cpu_mask, *tensor_split;
    int64_t gpu_layers, priority;
    uint32_t threads, cpu_expert_layers, headroom_mebibytes, limit_mebibytes, stream_rows, fitted_length;
    int verbose, cache_follows_layers;
    infer_context_options context;
    cli_values overrides;
    cli_adapters adapters;
    cli_option options[29];
} cli_setup;

/* Sets the defaults and returns the options, for a CLI_TABLE row. */
cli_option *cli_setup_options(cli_setup *setup);

/* Both succeed or fail the program. */
infer_model *cli_load(const cli_setup *setup);
infer_context *cli_context(const cli_setup *setup, const infer_model *model);

/* Stores the kernels of the model that came from `path`, and frees it. Accepts a NULL model. */
void cli_unload(const char *path, infer_model *model);

/* A model's compiled kernels, in the user's cache. The first returns memory to free, which may have no bytes. */
void *cli_stored_kernels(const char *model_path, size_t *size);
void cli_store_kernels(const char *model_path, const infer_model *model);

/* Logs warnings to standard error, and all else too if `verbose`. */
infer_host cli_host(int verbose);

/* Shows how far long work has come, if standard error is a terminal. A fraction of 1 clears the line. */
void cli_progress(const char *work, double fraction);

/* NULL names the default, and an unknown name fails the program. */
infer_cache_type cli_cache_type(const char *option, const char *name);
infer_tier cli_tier(const char *name);

const char *cli_tier_name(infer_tier tier);

#endif
