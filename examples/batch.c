/* Writes four stories at once:  cc -O2 -I. examples/batch.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>

enum { STORIES = 4, LENGTH = 24 };

int main(int argc, char **argv) {
    infer_error err;
    infer_context_options options = {0};
    options.sampling.ignore_end = 1;
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err);
    infer_context *context = model ? infer_context_new(model, &options, &err) : NULL;
    const infer_tokenizer *tokenizer = model ? infer_model_describe(model)->tokenizer : NULL;

    /* All share the prompt's memory, and each goes on from a comma. */
    int32_t stories[STORIES][LENGTH], comma[4];
    const size_t last = context ? infer_tokenize(tokenizer, ",", 1, 0, comma, 4, &err) - 1 : 0;
    if (!err.code) infer_prompt(context, "Once upon a time", &err);
    for (uint32_t i = 1; i < STORIES && !err.code; i++) infer_sequence_copy(context, i, 0, &err);
    for (int step = 0; step < LENGTH && !err.code; step++) {
        infer_row rows[STORIES];
        for (uint32_t i = 0; i < STORIES; i++)
            rows[i] = (infer_row){i, step ? stories[i][step - 1] : comma[last], INFER_WANT_TOKEN};
        if (!infer_eval(context, rows, STORIES, &err)) break;
        for (uint32_t i = 0; i < STORIES; i++) stories[i][step] = infer_sample(context, i, NULL);
    }
    for (int i = 0; i < STORIES && !err.code; i++) {
        char text[1024];
        infer_detokenize(tokenizer, stories[i], LENGTH, 0, text, sizeof text, &err);
        printf("%d: %s\n", i + 1, text);
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(context);
    infer_model_free(model);
    return err.code != INFER_OK;
}
