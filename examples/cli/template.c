/* infer template: renders a chat template with the variables of a JSON file. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

#ifndef INFER_NO_CHAT

static const infer_json *read_context(const char *path) {
    infer_error err;
    size_t size;
    char *text = cli_read_file(path, &size);
    const infer_json *context = infer_json_parse(text, size, NULL, &err);
    free(text);
    if (!context) cli_fail("%s: %s", path, err.message);
    return context;
}

static char *read_model_template(const char *path, size_t *size) {
    infer_error err;
    infer_gguf *gguf = infer_gguf_open(path, NULL, &err);
    cli_check_file(path, &err);
    const infer_value *value = infer_gguf_value(gguf, "tokenizer.chat_template");
    if (!value || value->type != INFER_VALUE_STRING) cli_fail("the model has no chat template");
    *size = value->string.length;
    char *source = memcpy(cli_allocate(*size, 1), value->string.data, *size);
    infer_gguf_free(gguf);
    return source;
}

int command_template(int argc, char **argv) {
    const char *template_path = NULL, *model = NULL, *context_path = NULL;
    int64_t now = 0;
    const cli_option options[] = {
        {"--template-file --chat-template-file", "FILE", CLI_TEXT, &template_path, "The Jinja template"},
        {"-m --model", "FILE", CLI_TEXT, &model, "Take the template from this GGUF file"},
        {"--context", "FILE", CLI_TEXT, &context_path, "A JSON object of variables; without it, print the template"},
        {"--now", "SECONDS", CLI_INT, &now, "The time that strftime_now shows, counted from 1970"},
        {0}};
    cli_parse(argc, argv, options);
    if (!template_path == !model) cli_fail("give the template with one of --template-file and -m");

    size_t size;
    char *source = model ? read_model_template(model, &size) : cli_read_file(template_path, &size);
    if (!context_path) {
        cli_show(stdout, source, size);
        free(source);
        return 0;
    }
    const infer_json *context = read_context(context_path);
    char *text = NULL;
    size_t length = 1 << 20, capacity = 0;
    while (length >= capacity) {
        infer_error err;
        capacity = length + 1;
        free(text);
        text = cli_allocate(capacity, 1);
        length = infer_template_render(source, size, context, now, text, capacity, NULL, &err);
        cli_check(&err);
    }
    cli_show(stdout, text, length);
    free(text);
    free(source);
    infer_json_free(context);
    return 0;
}

#else

int command_template(int argc, char **argv) {
    (void)argc;
    cli_fail("'%s' is left out of a build with INFER_NO_CHAT", argv[0]);
}

#endif
