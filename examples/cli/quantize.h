/* The parts of `infer quantize`: which type each tensor gets, and how much each weight matters. */
#ifndef QUANTIZE_H
#define QUANTIZE_H

#include "setup.h"

/* ---- quantize_mix.c ---- */

/* What the command line says of types. Each text may be NULL but `name`. */
typedef struct mix_options {
    const char *name, *output_type, *embedding_type;
    cli_list tensor_types; /* PATTERN=TYPE */
    int pure, leave_output, has_importance;
} mix_options;

/* The mix's number in general.file_type. Fails the program if there is no such mix. */
uint32_t mix_file_type(const char *name);

/* A copy of the model's list of tensors with their new types and sizes, for the caller to free. */
infer_tensor *mix_tensors(const infer_gguf *model, const mix_options *options);

int is_float_type(infer_type type);
uint64_t row_count(const infer_tensor *tensor);

/* ---- quantize_importance.c ---- */

/* For each of the model's tensors, NULL or one number for each column of each expert. The caller frees each, and the
 * array. `path` is a file from llama-imatrix. */
float **read_importance(const char *path, const infer_gguf *model);

#endif
