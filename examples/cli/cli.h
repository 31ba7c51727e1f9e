/* What the commands of `infer` share: options, failures and files. */
#ifndef CLI_H
#define CLI_H

#include "infer.h"

#include <stdio.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifdef __GNUC__
#define CLI_PRINTS __attribute__((format(printf, 1, 2)))
#define CLI_FAILS CLI_PRINTS __attribute__((noreturn))
#else
#define CLI_PRINTS
#define CLI_FAILS
#endif

/* ---- Failures: one line on standard error, and exit status 1 ---- */

CLI_FAILS void cli_fail(const char *format, ...);

/* Fails with the error's message, if it holds one. */
void cli_check(const infer_error *err);

/* The same after reading the file at `path`, which the line then names. */
void cli_check_file(const char *path, const infer_error *err);

/* The line alone. In all of these, a control character is shown as '?'. */
CLI_PRINTS void cli_complain(const char *format, ...);

/* ---- Text from files and models ---- */

/* Writes it exactly and at once, but a terminal gets no control character other than line breaks and tabs. */
void cli_show(FILE *file, const char *text, size_t size);

/* Prints it with JSON's escapes. Stops at the first whole character past `most` bytes, and returns how many it took. */
size_t cli_print_escaped(infer_string text, size_t most);

/* ---- Memory and files: each of these succeeds or fails the program ---- */

void *cli_allocate(size_t count, size_t size); /* zeroed */

/* The file's exact bytes and a NUL after them, for the caller to free. "-" is standard input. `size` may be NULL. */
char *cli_read_file(const char *path, size_t *size);

/* The same without its byte order mark and its last line break, and with "\n" for every other. */
char *cli_read_text(const char *path);

/* The size of the byte order mark that `text` begins with, or 0. */
size_t cli_mark_size(const char *text);

/* Fails now if the file's folder takes no new files, and not after the work that was to be saved. */
void cli_check_writable(const char *path);

/* Whether the file is absent, empty or begins with `start`, so that a slip of the name overwrites nothing else. */
int cli_may_replace(const char *path, const char *start);

/* ---- Threads ---- */

/* What -t asks for, within reason. 0 asks for one a processor. */
uint32_t cli_thread_count(uint32_t asked);

/* Calls `work` once for each of a count of threads from cli_thread_count, and returns when all have. */
void cli_in_parallel(uint32_t threads, void (*work)(void *argument, size_t thread), void *argument);

/* ---- Options ---- */

typedef enum cli_kind {
    CLI_END = 0, /* ends a table: write {0} */
    CLI_FLAG,    /* int, set to 1 */
    CLI_TEXT,    /* const char * */
    CLI_UINT,    /* uint32_t */
    CLI_INT,     /* int64_t */
    CLI_FLOAT,   /* float */
    CLI_LIST,    /* cli_list: the option may be repeated */
    CLI_VALUES,  /* cli_values: the same for metadata, as KEY=TYPE:VALUE */
    CLI_PAIR,    /* cli_values: the option takes two values */
    CLI_TABLE    /* `target` is another table, whose options are accepted too */
} cli_kind;

typedef struct cli_list {
    const char **items; /* NULL, or ending with NULL and for the caller to free */
    size_t count;
} cli_list;

typedef struct cli_values {
    const char *items[32];
    size_t count;
} cli_values;

/* An option that is not given leaves its target alone. Names that do not start with '-', such as "MODEL", stand for
 * positional arguments, in the table's order. They are required unless in brackets. */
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

/* The metadata that --override-kv gives, in one block for the caller to free. An item may be a comma list. */
infer_value *cli_overrides(const cli_values *list, size_t *count);

/* ---- Commands ---- */

/* What a command does, in a line. Each is an `int command_NAME(int argc, char **argv)` that returns the exit status,
 * and has a row in main.c. */
const char *cli_summary(const char *command);

/* What the user types, such as "infer chat". It lasts until the next call. */
const char *cli_invocation(const char *command);

#endif
