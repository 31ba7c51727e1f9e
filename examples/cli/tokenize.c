/* infer tokenize: prints a text's token ids as a JSON array. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

static infer_tokenizer *load_tokenizer(const char *path) {
    infer_error err;
    infer_gguf *gguf = infer_gguf_open(path, NULL, &err);
    cli_check_file(path, &err);
    infer_tokenizer *tokenizer = infer_tokenizer_new(gguf, NULL, &err);
    infer_gguf_free(gguf);
    cli_check(&err);
    return tokenizer;
}

int command_tokenize(int argc, char **argv) {
    const char *model = NULL, *prompt = NULL, *path = NULL;
    int from_stdin = 0, no_bos = 0, no_parse_special = 0, show_count = 0, always_on = 0;
    const cli_option options[] = {
        {"-m --model", "FILE", CLI_TEXT, &model, "The GGUF file, which need hold no weights"},
        {"-p --prompt", "TEXT", CLI_TEXT, &prompt, "The text"},
        {"-f --file", "FILE", CLI_TEXT, &path, "Take the file's exact bytes as the text"},
        {"--stdin", NULL, CLI_FLAG, &from_stdin, "Take standard input as the text"},
        {"--no-bos", NULL, CLI_FLAG, &no_bos, "Add no BOS or EOS token, even if the model asks for one"},
        {"--no-parse-special", NULL, CLI_FLAG, &no_parse_special, "Treat the names of control tokens as plain text"},
        {"--show-count", NULL, CLI_FLAG, &show_count, "Print the number of tokens on standard error"},
        {"--ids --no-escape --log-disable", NULL, CLI_FLAG, &always_on,
         "llama-tokenize's flags that are always on here"},
        {0}};
    cli_parse(argc, argv, options);
    if (!model) cli_fail("no model given; name one with -m");
    if ((prompt != NULL) + (path != NULL) + from_stdin != 1) cli_fail("give the text with one of -p, -f and --stdin");

    infer_tokenizer *tokenizer = load_tokenizer(model);
    size_t length = prompt ? strlen(prompt) : 0;
    char *contents = prompt ? NULL : cli_read_file(path ? path : "-", &length);
    const unsigned flags = (no_bos ? 0 : INFER_TOKENIZE_ADD_BOS_EOS) | (no_parse_special ? 0 : INFER_TOKENIZE_CONTROL);
    const size_t capacity = 2 * length + 2; /* always enough */
    int32_t *ids = cli_allocate(capacity, sizeof *ids);
    infer_error err;
    const size_t count = infer_tokenize(tokenizer, prompt ? prompt : contents, length, flags, ids, capacity, &err);
    cli_check(&err);

    putchar('[');
    for (size_t i = 0; i < count; i++) printf(i ? ", %ld" : "%ld", (long)ids[i]);
    puts("]");
    if (show_count) fprintf(stderr, "%zu tokens\n", count);
    free(ids);
    free(contents);
    infer_tokenizer_free(tokenizer);
    return 0;
}
