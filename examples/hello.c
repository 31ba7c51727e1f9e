/* Answers a question:  cc -O2 -I. examples/hello.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>

int main(int argc, char **argv) {
    infer_error err;
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err); /* on the best device */
    infer_context *chat = model ? infer_context_new(model, NULL, &err) : NULL;
    const char *text;
    if (chat && infer_say(chat, "Why is the sky blue?", &err)) {
        while ((text = infer_next(chat, &err))) fputs(text, stdout); /* whole UTF-8 characters */
        putchar('\n');
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(chat);
    infer_model_free(model);
    return err.code != INFER_OK;
}
