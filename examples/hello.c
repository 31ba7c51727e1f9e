/* Continues a text:  cc -O2 -I. examples/hello.c -lm && ./a.out model.gguf "Once upon a time" */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: hello MODEL PROMPT\n", stderr), 1;
    infer_error err;
    infer_model *model = infer_load(argv[1], NULL, &err); /* on the best device */
    infer_context *context = model ? infer_context_new(model, NULL, &err) : NULL;
    if (context && infer_prompt(context, argv[2], &err)) {
        const char *text; /* whole UTF-8 characters */
        for (int i = 0; i < 100 && (text = infer_next(context, &err)); i++) fputs(text, stdout);
        putchar('\n');
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(context);
    infer_model_free(model);
    return err.code != INFER_OK;
}
