/* Saves in mid-story, and goes on twice:  cc -O2 -I. examples/save_state.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>

static void tell(infer_context *context, int tokens, infer_error *err) {
    for (const char *text; tokens-- && !err->code && (text = infer_next(context, err));) fputs(text, stdout);
    puts("\n--");
}

int main(int argc, char **argv) {
    infer_error err;
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err);
    infer_context *first = model ? infer_context_new(model, NULL, &err) : NULL;
    infer_context *second = first ? infer_context_new(model, NULL, &err) : NULL;
    if (second && infer_prompt(first, "Once upon a time", &err)) tell(first, 20, &err);
    if (!err.code && infer_state_save_file(first, "story.state", &err)) tell(first, 20, &err);
    if (!err.code && infer_state_load_file(second, "story.state", &err)) tell(second, 20, &err); /* the same words */
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(first);
    infer_context_free(second);
    infer_model_free(model);
    return err.code != INFER_OK;
}
