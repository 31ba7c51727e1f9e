/* infer run: continues a text. */
#include "setup.h"

#include <stdlib.h>
#include <string.h>

/* As in llama.cpp, 0 turns a stage off. To the library it means the default. */
static float off_if_zero(float value) {
    return value <= 0 ? INFER_OFF : value;
}

/* Like llama.cpp, drops the line break that editors put at a file's end. Also drops a byte order mark. */
static char *read_prompt(const char *path) {
    size_t size;
    char *text = cli_read_file(path, &size);
    if (strlen(text) != size) cli_fail("'%s' holds a NUL byte, so it is not UTF-8 text", path);
    if (size && text[size - 1] == '\n') {
        text[--size] = '\0';
        if (size && text[size - 1] == '\r') text[--size] = '\0';
    }
    if (!strncmp(text, "\xef\xbb\xbf", 3)) memmove(text, text + 3, size - 2);
    return text;
}

static void print_rate(const char *work, uint64_t tokens, double seconds) {
    if (tokens)
        fprintf(stderr, "; %s %llu at %.1f tokens/s", work, (unsigned long long)tokens, (double)tokens / seconds);
}

static void print_timings(const infer_model *model, const infer_context *context) {
    const infer_model_info *info = infer_model_describe(model);
    const infer_stats stats = infer_context_stats(context);
    fprintf(stderr, "\n%s (%s): loaded in %.2f s", info->device.id, info->device.name, info->load_seconds);
    print_rate("read", stats.prompt_tokens, stats.prompt_seconds);
    print_rate("generated", stats.generated_tokens, stats.generated_seconds);
    fputc('\n', stderr);
}

int command_run(int argc, char **argv) {
    cli_setup setup;
    const char *prompt = NULL, *prompt_path = NULL;
    int64_t limit = -1, seed = -1, top_k = 40;
    float temperature = 0.8f, top_p = 0.95f, min_p = 0.05f;
    int plain = 0;
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&setup), NULL},
        {"-p --prompt", "TEXT", CLI_TEXT, &prompt, "The text to continue"},
        {"-f --file", "FILE", CLI_TEXT, &prompt_path, "A file that holds it; - is standard input"},
        {"--no-parse-special", NULL, CLI_FLAG, &plain, "Read the names of control tokens as plain text"},
        {"-n --predict", "N", CLI_INT, &limit,
         "Tokens to generate (default: until the model ends or the context is full)"},
        {"--temp", "X", CLI_FLOAT, &temperature, "Temperature (default 0.8; 0 takes the likeliest token)"},
        {"--top-k", "N", CLI_INT, &top_k, "Keep the N likeliest tokens (default 40; 0 keeps all)"},
        {"--top-p", "X", CLI_FLOAT, &top_p, "Keep the fewest that add up to X (default 0.95; 1 keeps all)"},
        {"--min-p", "X", CLI_FLOAT, &min_p, "Keep those X times as likely as the best (default 0.05; 0 keeps all)"},
        {"-s --seed", "N", CLI_INT, &seed, "The random seed (default -1: a new one each time)"},
        {0}};
    cli_parse(argc, argv, options);
    if (prompt && prompt_path) cli_fail("give the prompt with -p or with -f, not both");
    char *file_text = prompt_path ? read_prompt(prompt_path) : NULL;
    if (!prompt) prompt = file_text ? file_text : "";
    setup.context.control_tokens = !plain;
    setup.context.sampling = (infer_sampling){.top_k = top_k <= 0 || top_k > INT32_MAX ? INFER_OFF : (int32_t)top_k,
                                              .top_p = top_p,
                                              .min_p = off_if_zero(min_p),
                                              .temperature = top_p <= 0 ? INFER_OFF : off_if_zero(temperature),
                                              .seed = (uint64_t)seed + 1};

    infer_model *model = cli_load(&setup);
    infer_context *context = cli_context(&setup, model);
    infer_error err;
    infer_prompt(context, prompt, &err);
    cli_check(&err);
    const char *text;
    for (int64_t i = 0; i != limit && (text = infer_next(context, &err)); i++) {
        if (fputs(text, stdout) < 0 || fflush(stdout)) cli_fail("cannot write to standard output");
    }
    if (err.code != INFER_ERROR_CONTEXT_FULL || limit >= 0) cli_check(&err);
    print_timings(model, context);
    if (err.code) fprintf(stderr, "%s; -c raises it\n", err.message);
    infer_context_free(context);
    infer_model_free(model);
    free(file_text);
    return 0;
}
