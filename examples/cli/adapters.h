/* --lora, --control-vector and their kin. */
#ifndef ADAPTERS_H
#define ADAPTERS_H

#include "cli.h"

/* Each item is a comma list: of files, or if scaled, of FILE:SCALE. */
typedef struct cli_adapters {
    cli_values plain, scaled;
    cli_values layer_range; /* pairs, of which the last counts */
} cli_adapters;

/* Loads them and gives them to the context, or fails the program. */
void cli_adapt(const cli_adapters *adapters, const infer_model *model, infer_context *context);

#endif
