/* What the commands of `infer` share: options, failures and files. */
#ifndef CLI_H
#define CLI_H

#include "infer.h"

#include <stdio.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifdef __GNUC__
#define CLI_FAILS __attribute__((noreturn, format(printf, 1, 2)))
#else
#define CLI_FAILS
#endif

/* ---- Failures: one line on standard error, and exit status 1 ---- */

CLI_FAILS void cli_fail(const char *format, ...);

/* Fails with the error's message, if it holds one. */
void cli_check(const infer_error *err);

/* ---- Memory and files: each of these succeeds or fails the program ---- */

void *cli_allocate(size_t count, size_t size); /* zeroed */

/* The file's exact bytes and a NUL after them, for the caller to free. "-" is standard input. `size` may be NULL. */
char *cli_read_file(const char *path, size_t *size);

/* ---- Options ---- */

typedef enum cli_kind {
    CLI_END = 0, /* ends a table: write {0} */
    CLI_FLAG,    /* int, set to 1 */
    CLI_TEXT,    /* const char * */
    CLI_UINT,    /* uint32_t */
    CLI_INT,     /* int64_t */
    CLI_FLOAT,   /* float */
    CLI_LIST,    /* cli_list: the option may be repeated */
    CLI_TABLE    /* `target` is another table, whose options are accepted too */
} cli_kind;

typedef struct cli_list {
    const char **items; /* NULL, or ending with NULL and for the caller to free */
    size_t count;
} cli_list;

/* An option that is not given leaves its target alone. Names that do not start with '-', such as "MODEL", stand for
 * required positional arguments, in the table's order. */
typedef struct cli_option {
    const char *names; /* "-m --model" */
    const char *value; /* "FILE", for the help; NULL for flags and positional arguments */
    cli_kind kind;
    void *target;
    const char *help;
} cli_option;

/* Takes the arguments that a command was given: argv[0] is its name. Answers --help, and fails on anything unknown. */
void cli_parse(int argc, char **argv, const cli_option *options);

/* The whole number that `text` spells. Fails, naming `option`, if it spells none from `least` to `most`. */
int64_t cli_integer(const char *option, const char *text, int64_t least, int64_t most);

/* The index of `text` among `choices`, which end with NULL. Fails, naming `option` and the choices, if it is none. */
int cli_choice(const char *option, const char *text, const char *const *choices);

/* ---- Commands ---- */

/* What a command does, in a line. Each is an `int command_NAME(int argc, char **argv)` that returns the exit status,
 * and has a row in main.c. */
const char *cli_summary(const char *command);

#endif
