/* What `run`, `chat` and the server share: the options that steer generation, and a context made from them. */
#ifndef GENERATION_H
#define GENERATION_H

#include "setup.h"

typedef struct cli_generation {
    cli_setup setup;
    infer_sampling sampling;
    int64_t limit, seed, top_k, penalty_last_n, dry_last_n;
    uint32_t mirostat;
    cli_list biases, stops, breakers;
    const char *grammar, *grammar_path, *schema, *schema_path, *draft_path, *load_path, *save_path;
    int shifts;
    cli_option options[48];
    /* Made by cli_generation_start. */
    infer_bias *parsed_biases;
    infer_constraint *constraint;
    infer_model *model, *draft;
    infer_context *context;
} cli_generation;

/* Sets the defaults and returns the options, for a CLI_TABLE row. */
cli_option *cli_generation_options(cli_generation *generation);

/* The same without the options that steer one sequence: shifting, drafts and saved state. */
cli_option *cli_sampling_options(cli_generation *generation);

/* The settings as the library takes them. `biases` has room for those of the command line. */
infer_sampling cli_sampling(const cli_generation *generation, infer_bias *biases);

/* Both succeed or fail the program. The first loads any saved state, and the second saves it and frees everything. */
void cli_generation_start(cli_generation *generation);
void cli_generation_end(cli_generation *generation);

/* One line on standard error, without its break, about the work done since `before`. */
void cli_print_speed(const infer_context *context, infer_stats before);

/* Why the reply is not what was asked for, or NULL. */
const char *cli_shortfall(const cli_generation *generation);

#endif
