/* Someone else's program. It prints the library's version, and what a model writes. */
#define INFER_IMPLEMENTATION
#include <infer.h>

int main(int argc, char **argv) {
    const infer_context_options options = {.sampling = {.seed = 1, .max_tokens = 8, .ignore_end = 1}};
    infer_error err;
    infer_model *model = infer_load(argv[argc - 1], NULL, &err);
    infer_context *context = model ? infer_context_new(model, &options, &err) : NULL;
    printf("%s ", infer_version());
    if (context && infer_prompt(context, "a", &err)) {
        for (const char *text; (text = infer_next(context, &err));) fputs(text, stdout);
    }
    puts(err.message);
    infer_context_free(context);
    infer_model_free(model);
    return err.code != INFER_OK;
}
