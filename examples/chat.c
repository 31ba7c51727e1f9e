/* Talks, a line a turn:  cc -O2 -I. examples/chat.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>

int main(int argc, char **argv) {
    infer_error err;
    infer_context_options options = {0};
    options.when_full = INFER_FULL_DROP_TURNS; /* so the talk can go on for ever */
    options.sampling.max_tokens = 200;
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err);
    infer_context *chat = model ? infer_context_new(model, &options, &err) : NULL;
    if (chat) infer_add_message(chat, "system", "You are a grumpy innkeeper. Answer briefly.", &err);

    char line[1024];
    while (!err.code && fgets(line, sizeof line, stdin) && infer_say(chat, line, &err)) {
        for (const char *text; (text = infer_next(chat, &err)); fflush(stdout)) fputs(text, stdout);
        putchar('\n');
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(chat);
    infer_model_free(model);
    return err.code != INFER_OK;
}
