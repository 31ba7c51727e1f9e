/* infer run: continues a text. */
#include "generation.h"

#include <stdlib.h>
#include <string.h>

static void print_chance(infer_token_chance chance) {
    printf("{\"id\": %d, \"logprob\": %.6g", chance.token, chance.log_probability);
}

static void print_chances(const infer_reply *reply) {
    print_chance(reply->last);
    fputs(", \"top_logprobs\": [", stdout);
    for (size_t i = 0; i < reply->alternative_count; i++) {
        if (i) fputs(", ", stdout);
        print_chance(reply->alternatives[i]);
        putchar('}');
    }
    puts("]}");
}

static void print_reply(infer_context *context, int as_chances) {
    const infer_reply *reply = infer_context_reply(context);
    infer_error err;
    for (const char *text = ""; text;) {
        const uint32_t tokens = reply->tokens;
        text = infer_next(context, &err);
        if (as_chances && reply->tokens > tokens) print_chances(reply);
        if (!as_chances && text) cli_show(stdout, text, strlen(text));
        if (fflush(stdout)) cli_fail("cannot write to standard output");
    }
    if (err.code != INFER_ERROR_CONTEXT_FULL) cli_check(&err);
}

/* A cache that does not exist yet is made. Any other file is refused, so that a slip overwrites nothing. */
static void load_prompt_cache(const cli_generation *generation, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return;
    fclose(file);
    infer_error err;
    infer_state_load_file(generation->context, path, &err);
    cli_check_file(path, &err);
    infer_set_sampling(generation->context, &generation->setup.context.sampling, &err); /* not the saved seed */
    cli_check(&err);
}

int command_run(int argc, char **argv) {
    cli_generation generation;
    const char *prompt = NULL, *prompt_path = NULL, *suffix = NULL, *cache_path = NULL;
    int plain = 0;
    cli_option *generation_options = cli_generation_options(&generation);
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&generation.setup), NULL},
        {"-p --prompt", "TEXT", CLI_TEXT, &prompt, "The text to continue"},
        {"-f --file", "FILE", CLI_TEXT, &prompt_path, "A file that holds it; - is standard input"},
        {"--suffix", "TEXT", CLI_TEXT, &suffix, "Fill in what goes between the prompt and this"},
        {"--no-parse-special", NULL, CLI_FLAG, &plain, "Read the names of control tokens as plain text"},
        {"--prompt-cache", "FILE", CLI_TEXT, &cache_path, "Keep the prompt's state here, to start faster next time"},
        {"--n-probs", "N", CLI_UINT, &generation.sampling.alternatives,
         "Print log probabilities with N alternatives, as JSON lines"},
        {NULL, NULL, CLI_TABLE, generation_options, NULL},
        {0}};
    cli_parse(argc, argv, options);
    if (prompt && prompt_path) cli_fail("give the prompt with -p or with -f, not both");
    if (cache_path && generation.load_path) cli_fail("give --prompt-cache or --load-state, not both");
    char *file_text = prompt_path ? cli_read_text(prompt_path) : NULL;
    if (!prompt) prompt = file_text ? file_text : "";
    generation.setup.context.control_tokens = !plain;

    cli_generation_start(&generation);
    infer_context *context = generation.context;
    if (cache_path) load_prompt_cache(&generation, cache_path);
    const infer_stats before = infer_context_stats(context);
    infer_error err;
    if (suffix) {
        infer_infill(context, prompt, suffix, &err);
    } else {
        (generation.load_path ? infer_prompt : infer_set_prompt)(context, prompt, &err);
    }
    if (!err.code && cache_path) infer_state_save_file(context, cache_path, &err);
    cli_check(&err);
    if (generation.limit) print_reply(context, generation.sampling.alternatives != 0);

    const infer_model_info *info = infer_model_describe(generation.model);
    fprintf(stderr, "\n%s (%s): loaded in %.2f s; ", info->device.id, info->device.name, info->load_seconds);
    cli_print_speed(context, before);
    fputc('\n', stderr);
    const char *shortfall = cli_shortfall(&generation);
    const int has_failed = shortfall && (generation.limit >= 0 || generation.constraint);
    if (shortfall) cli_complain("%s", shortfall);
    cli_generation_end(&generation);
    free(file_text);
    return has_failed;
}
