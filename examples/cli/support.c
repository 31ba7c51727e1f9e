/* Memory and files. */
#define _POSIX_C_SOURCE 200809L
#include "cli.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void *cli_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) cli_fail("out of memory");
    return memory;
}

char *cli_read_file(const char *path, size_t *size) {
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    if (!file) cli_fail("cannot open '%s': %s", path, strerror(errno));
    char *bytes = NULL;
    size_t length = 0;
    for (size_t capacity = 4096;; capacity *= 2) {
        char *grown = realloc(bytes, capacity + 1);
        if (!grown) cli_fail("out of memory reading '%s'", path);
        bytes = grown;
        length += fread(bytes + length, 1, capacity - length, file);
        if (length < capacity) break;
    }
    if (ferror(file)) cli_fail("cannot read '%s': %s", path, strerror(errno));
    if (file != stdin) fclose(file);
    bytes[length] = '\0';
    if (size) *size = length;
    return bytes;
}

size_t cli_mark_size(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
}

char *cli_read_text(const char *path) {
    size_t size, kept = 0;
    char *text = cli_read_file(path, &size);
    if (strlen(text) != size) cli_fail("'%s' holds a NUL byte, so it is not UTF-8 text", path);
    for (size_t i = cli_mark_size(text); i < size; i++) {
        const int is_break = text[i] == '\r';
        i += is_break && text[i + 1] == '\n';
        text[kept++] = is_break ? '\n' : text[i];
    }
    text[kept - (kept && text[kept - 1] == '\n')] = '\0';
    return text;
}

void cli_check_writable(const char *path) {
    char *copy = strdup(path);
    if (!copy) cli_fail("out of memory");
    if (access(dirname(copy), W_OK | X_OK)) cli_fail("cannot write '%s': %s", path, strerror(errno));
    free(copy);
}

int cli_may_replace(const char *path, const char *start) {
    struct stat status;
    if (stat(path, &status)) return 1;
    FILE *file = S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
    if (!file) return 0;
    while (*start && fgetc(file) == *start) start++;
    fclose(file);
    return !*start || !status.st_size;
}
