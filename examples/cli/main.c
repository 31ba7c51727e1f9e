/* The `infer` program: finds the command and runs it. */
#include "cli.h"

#include <string.h>

typedef struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} command;

/* clang-format off */
#define COMMANDS(X) \
    X(chat, "Talk with a model") \
    X(run, "Continue a text") \
    X(embed, "Print the embeddings of texts, or rank them for a query") \
    X(pull, "Download a model") \
    X(bench, "Time reading prompts and generating") \
    X(logits, "Write the logits of each position in a list of tokens") \
    X(devices, "List the devices that can run a model") \
    X(tokenize, "Print the token ids of a text") \
    X(template, "Render a chat template") \
    X(grammar, "Compile a grammar or a JSON Schema, and check a text against it") \
    X(info, "Print the metadata and tensors of a GGUF file") \
    X(convert, "Turn a Hugging Face folder into a GGUF file") \
    X(quantize, "Write a GGUF file with smaller weights") \
    X(perplexity, "Measure how well a model predicts a text") \
    X(help, "List the commands")
/* clang-format on */

#define DECLARE(name, summary) int command_##name(int argc, char **argv);
#define ROW(name, summary) {#name, command_##name, summary},
COMMANDS(DECLARE)
static const command commands[] = {COMMANDS(ROW)};

static const command *find_command(const char *name) {
    for (size_t i = 0; i < CLI_COUNT(commands); i++) {
        if (!strcmp(commands[i].name, name)) return &commands[i];
    }
    cli_fail("unknown command '%s'; 'infer help' lists them", name);
}

const char *cli_summary(const char *name) {
    return find_command(name)->summary;
}

const char *cli_invocation(const char *name) {
    static char text[32];
    snprintf(text, sizeof text, "infer %s", name);
    return text;
}

int command_help(int argc, char **argv) {
    if (argc > 1 && argv[1][0] != '-') {
        char *arguments[] = {argv[1], "--help", NULL};
        return find_command(argv[1])->run(2, arguments);
    }
    puts("usage: infer COMMAND [options]\n");
    for (size_t i = 0; i < CLI_COUNT(commands); i++) printf("  %-10s %s\n", commands[i].name, commands[i].summary);
    puts("\n'infer COMMAND --help' lists a command's options.");
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 2) cli_fail("no command given; 'infer help' lists them");
    const int wants_help = !strcmp(argv[1], "-h") || !strcmp(argv[1], "--help");
    const int status = find_command(wants_help ? "help" : argv[1])->run(argc - 1, argv + 1);
    if (fflush(stdout) || ferror(stdout)) cli_fail("cannot write to standard output");
    return status;
}
