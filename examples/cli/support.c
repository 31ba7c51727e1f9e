/* Failures, memory and files. */
#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("infer: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(1); /* a driver's exit handlers are not safe while its device is in use */
}

void cli_check(const infer_error *err) {
    if (err->code) cli_fail("%s", err->message);
}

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
