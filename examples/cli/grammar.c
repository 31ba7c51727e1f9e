/* infer grammar: compiles a grammar or a JSON Schema, and checks a text against it. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

enum { STATUS_MATCHES, STATUS_DIFFERS, STATUS_REFUSED };

static int report(const char *source, const infer_error *err, int status) {
    cli_complain("%s: %s", source, err->message);
    return status;
}

static int check_file(const infer_constraint *constraint, const char *model, const char *path) {
    infer_error err;
    infer_tokenizer *tokenizer = NULL;
    if (model) {
        infer_gguf *gguf = infer_gguf_open(model, NULL, &err);
        tokenizer = gguf ? infer_tokenizer_new(gguf, NULL, &err) : NULL;
        infer_gguf_free(gguf);
        if (!tokenizer) return report(model, &err, STATUS_REFUSED);
    }
    size_t size;
    char *text = cli_read_file(path, &size);
    const size_t mark = cli_mark_size(text);
    const int matches = infer_constraint_check(constraint, tokenizer, text + mark, size - mark, &err);
    free(text);
    infer_tokenizer_free(tokenizer);
    if (matches) return STATUS_MATCHES;
    return report(path, &err, err.code == INFER_ERROR_CORRUPT ? STATUS_DIFFERS : STATUS_REFUSED);
}

int command_grammar(int argc, char **argv) {
    const char *grammar = NULL, *grammar_path = NULL, *schema = NULL, *schema_path = NULL, *check = NULL, *model = NULL;
    const cli_option options[] = {
        {"--grammar", "TEXT", CLI_TEXT, &grammar, "A GBNF grammar"},
        {"--grammar-file", "FILE", CLI_TEXT, &grammar_path, "Read the grammar from a file"},
        {"-j --json-schema", "TEXT", CLI_TEXT, &schema, "A JSON Schema"},
        {"-jf --json-schema-file", "FILE", CLI_TEXT, &schema_path, "Read the schema from a file"},
        {"--check", "FILE", CLI_TEXT, &check, "Exit with 0 if this text could be generated, and 1 if not"},
        {"-m --model", "FILE", CLI_TEXT, &model, "The GGUF file, for a grammar that names tokens"},
        {0}};
    cli_parse(argc, argv, options);
    if (!!grammar + !!grammar_path + !!schema + !!schema_path != 1) {
        cli_fail("give one of --grammar, --grammar-file, --json-schema and --json-schema-file");
    }
    const char *path = grammar_path ? grammar_path : schema_path, *text = grammar ? grammar : schema;
    size_t size = text ? strlen(text) : 0;
    char *contents = text ? NULL : cli_read_file(path, &size);
    if (!text) text = contents;

    infer_error err;
    infer_constraint *constraint = grammar || grammar_path ? infer_constraint_from_grammar(text, size, NULL, &err)
                                                           : infer_constraint_from_schema(text, size, NULL, &err);
    free(contents);
    if (!constraint) return report(path ? path : "the command line", &err, STATUS_REFUSED);
    const int status = check ? check_file(constraint, model, check) : STATUS_MATCHES;
    infer_constraint_free(constraint);
    return status;
}
