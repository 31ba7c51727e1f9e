/* infer logits: every position's logits, for comparing devices and engines. */
#include "setup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Takes "1,2,3", and the JSON array that `infer tokenize` prints. */
static infer_row *parse_ids(const char *text, size_t *count) {
    static const char separators[] = "[], \t\r\n";
    infer_row *rows = cli_allocate(strlen(text) / 2 + 1, sizeof *rows);
    for (*count = 0; *(text += strspn(text, separators)); text += strcspn(text, separators)) {
        char word[32];
        snprintf(word, sizeof word, "%.*s", (int)strcspn(text, separators), text);
        rows[(*count)++] = (infer_row){0, (int32_t)cli_integer("--ids", word, 0, INT32_MAX), INFER_WANT_LOGITS};
    }
    if (!*count) cli_fail("the list of ids is empty");
    return rows;
}

/* Refuses bad ids before the output file is touched. */
static void check_rows(const infer_row *rows, size_t count, uint32_t vocabulary, uint32_t max_length) {
    if (count > max_length)
        cli_fail("there are %zu ids, and the context's length is %u; -c raises it", count, max_length);
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)rows[i].token < vocabulary) continue;
        cli_fail("token %d is outside the vocabulary of %u", rows[i].token, vocabulary);
    }
}

int command_logits(int argc, char **argv) {
    cli_setup setup;
    const char *ids = NULL, *ids_path = NULL, *output_path = NULL;
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&setup), NULL},
        {"--ids", "1,2,3", CLI_TEXT, &ids, "The tokens"},
        {"--ids-file", "FILE", CLI_TEXT, &ids_path, "A file that lists them, such as the output of 'infer tokenize'"},
        {"-o --output", "FILE", CLI_TEXT, &output_path, "Receives one row of raw float32 for each token"},
        {0}};
    cli_parse(argc, argv, options);
    if (!ids == !ids_path) cli_fail("give the tokens with either --ids or --ids-file");
    if (!output_path) cli_fail("no output given; name one with -o FILE");
    char *file_text = ids_path ? cli_read_file(ids_path, NULL) : NULL;
    size_t count;
    infer_row *rows = parse_ids(ids ? ids : file_text, &count);

    setup.context.batch_outputs = INFER_MAX_BATCH_ROWS; /* so that -b alone decides which kernels run */
    infer_model *model = cli_load(&setup);
    infer_context *context = cli_context(&setup, model);
    const uint32_t vocabulary = infer_model_describe(model)->vocabulary_size;
    const infer_stats limits = infer_context_stats(context);
    check_rows(rows, count, vocabulary, limits.max_length);
    FILE *output = fopen(output_path, "wb");
    if (!output) cli_fail("cannot create '%s': %s", output_path, strerror(errno));
    for (size_t done = 0; done < count; done += limits.batch_rows) {
        const size_t size = count - done < limits.batch_rows ? count - done : limits.batch_rows;
        infer_error err;
        cli_progress("computing", (double)done / (double)count);
        infer_eval(context, rows + done, size, &err);
        cli_check(&err);
        for (size_t i = 0; i < size; i++) {
            if (fwrite(infer_logits(context, i, NULL), sizeof(float), vocabulary, output) == vocabulary) continue;
            cli_fail("cannot write '%s': %s", output_path, strerror(errno));
        }
    }
    cli_progress("computing", 1);
    if (fclose(output)) cli_fail("cannot write '%s': %s", output_path, strerror(errno));
    infer_context_free(context);
    cli_unload(setup.path, model);
    free(rows);
    free(file_text);
    return 0;
}
