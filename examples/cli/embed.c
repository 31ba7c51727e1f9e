/* infer embed: prints the embeddings of texts, or scores the texts for a query. */
#include "setup.h"

#include <stdlib.h>
#include <string.h>

typedef struct job {
    infer_context *context;
    infer_embed_options options;
    const char **texts;
    size_t count, size; /* of each embedding; 0 for a model that makes none */
} job;

/* Cuts `contents` into its lines. Blank ones stay but at the end, so that line N of the output is that of line N. */
static const char **split_lines(char *contents, size_t *count) {
    *count = 1;
    for (const char *at = contents; (at = strchr(at, '\n')); at++) ++*count;
    const char **lines = cli_allocate(*count, sizeof *lines);
    for (size_t i = 0; i < *count; i++) {
        lines[i] = contents;
        contents += strcspn(contents, "\n");
        *contents++ = '\0';
    }
    while (*count && !lines[*count - 1][strspn(lines[*count - 1], " \t")]) --*count;
    return lines;
}

static void check_texts(const infer_error *err) {
    if (err->code == INFER_ERROR_CONTEXT_FULL) cli_fail("%s (texts count from 0); --cut drops the rest", err->message);
    cli_check(err);
}

static float *embed(const job *work, const char *const *texts, size_t count, const infer_embed_options *options) {
    infer_error err;
    float *vectors = cli_allocate(count * work->size + 1, sizeof *vectors);
    infer_embed(work->context, texts, count, options, vectors, &err);
    check_texts(&err);
    return vectors;
}

static void print_embeddings(const job *work) {
    float *vectors = embed(work, work->texts, work->count, &work->options);
    for (size_t i = 0; i < work->count; i++) {
        for (size_t k = 0; k < work->size; k++) printf("%c%.9g", k ? ',' : '[', vectors[i * work->size + k]);
        puts("]");
    }
    free(vectors);
}

static void score_by_similarity(const job *work, const char *query, const char *query_prefix, float *scores) {
    infer_embed_options options = work->options;
    options.role = INFER_TEXT_DOCUMENT;
    float *vectors = embed(work, work->texts, work->count, &options);
    options.role = INFER_TEXT_QUERY;
    options.prefix = query_prefix;
    float *wanted = embed(work, &query, 1, &options);
    for (size_t i = 0; i < work->count; i++) scores[i] = infer_similarity(wanted, vectors + i * work->size, work->size);
    free(wanted);
    free(vectors);
}

static void print_scores(const job *work, const char *query, const char *query_prefix) {
    float *scores = cli_allocate(work->count, sizeof *scores);
    if (work->size) {
        score_by_similarity(work, query, query_prefix, scores);
    } else {
        infer_error err;
        infer_rank(work->context, query, work->texts, work->count, &work->options, scores, &err);
        check_texts(&err);
    }
    for (size_t i = 0; i < work->count; i++) {
        printf("%.6f\t", scores[i]);
        for (const char *at = work->texts[i]; *at;) { /* one line each */
            const size_t length = strcspn(at, "\r\n");
            cli_show(stdout, at, length);
            at += length;
            if (*at) putchar(' '), at++;
        }
        putchar('\n');
    }
    free(scores);
}

int command_embed(int argc, char **argv) {
    static const char *const roles[] = {"plain", "query", "document", NULL};
    cli_setup setup;
    job work = {0};
    cli_list prompts = {0};
    const char *path = NULL, *query = NULL, *query_prefix = NULL, *role = "plain";
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&setup), NULL},
        {"-p --prompt", "TEXT", CLI_LIST, &prompts, "A text. May be repeated"},
        {"-f --file", "FILE", CLI_TEXT, &path, "Take each line as a text; - is standard input"},
        {"-q --query", "TEXT", CLI_TEXT, &query, "Print each text's score for this, and not its embedding"},
        {"--role", "ROLE", CLI_TEXT, &role, "Add the model's prefix for: plain (none, the default), query or document"},
        {"--prefix", "TEXT", CLI_TEXT, &work.options.prefix, "Put this before each text instead"},
        {"--query-prefix", "TEXT", CLI_TEXT, &query_prefix, "And this before the query"},
        {"--cut", NULL, CLI_FLAG, &work.options.cut, "Drop the end of a text that is too long"},
        {"--no-normalize", NULL, CLI_FLAG, &work.options.unnormalised, "Do not scale embeddings to a length of 1"},
        {"--dimensions", "N", CLI_UINT, &work.options.dimensions, "Keep the first N, of a model trained for that"},
        {0}};
    cli_parse(argc, argv, options);
    if (!prompts.count == !path) cli_fail("give the texts with either -p or -f");
    work.options.role = (infer_text_role)cli_choice("--role", role, roles);
    char *contents = path ? cli_read_text(path) : NULL;
    work.count = prompts.count;
    work.texts = contents ? split_lines(contents, &work.count) : prompts.items;
    if (!work.count) cli_fail("'%s' is empty", path);

    infer_model *model = cli_load(&setup);
    work.context = cli_context(&setup, model);
    work.size = infer_embedding_size(model);
    if (work.options.dimensions && work.options.dimensions < work.size) work.size = work.options.dimensions;
    if (query) {
        print_scores(&work, query, query_prefix);
    } else {
        print_embeddings(&work);
    }
    const infer_stats stats = infer_context_stats(work.context);
    if (setup.verbose) {
        fprintf(stderr, "%llu tokens in %.2f ms\n", (unsigned long long)stats.prompt_tokens,
                stats.prompt_seconds * 1e3);
    }
    infer_context_free(work.context);
    cli_unload(setup.path, model);
    free(work.texts);
    free(contents);
    return 0;
}
