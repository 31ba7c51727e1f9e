/* Messages, and text from files and models, printed so that none of it can drive a terminal. */
#define _POSIX_C_SOURCE 200809L
#include "cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The size of the UTF-8 character at `text`, or 0 if it is invalid. */
static size_t read_character(const unsigned char *text, size_t available, uint32_t *code_point) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code_point = text[0];
    if (text[0] < 0x80) return 1;
    const size_t size = 2 + (size_t)(text[0] >= 0xe0) + (size_t)(text[0] >= 0xf0);
    if (text[0] < 0xc0 || text[0] > 0xf4 || size > available) return 0;
    *code_point &= 0x7fu >> size;
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        *code_point = *code_point << 6 | (text[i] & 0x3fu);
    }
    const int is_surrogate = *code_point >= 0xd800 && *code_point <= 0xdfff;
    return *code_point >= smallest[size] && *code_point <= 0x10ffff && !is_surrogate ? size : 0;
}

static int is_control(uint32_t code_point) {
    return code_point < ' ' || (code_point >= 0x7f && code_point < 0xa0);
}

size_t cli_print_escaped(infer_string text, size_t most) {
    size_t at = 0;
    while (at < text.length && at < most) {
        uint32_t c;
        const size_t size = read_character((const unsigned char *)text.data + at, text.length - at, &c);
        if (!size) {
            fputs("\\ufffd", stdout);
        } else if (c == '"' || c == '\\' || c == '\n') {
            printf("\\%c", c == '\n' ? 'n' : (int)c);
        } else if (is_control(c)) {
            printf("\\u%04" PRIx32, c);
        } else {
            fwrite(text.data + at, 1, size, stdout);
        }
        at += size ? size : 1;
    }
    return at;
}

/* Writes `stand_in` for each invalid byte, and each control character that is not among `kept`. */
static void print_harmless(FILE *file, infer_string text, const char *kept, const char *stand_in) {
    for (size_t at = 0, size; at < text.length; at += size ? size : 1) {
        uint32_t c;
        size = read_character((const unsigned char *)text.data + at, text.length - at, &c);
        if (size && (!is_control(c) || (c && strchr(kept, (int)c)))) {
            fwrite(text.data + at, 1, size, file);
        } else {
            fputs(stand_in, file);
        }
    }
}

void cli_show(FILE *file, const char *text, size_t size) {
    if (isatty(fileno(file))) {
        print_harmless(file, (infer_string){text, size}, "\n\t", "");
    } else {
        fwrite(text, 1, size, file);
    }
    if (fflush(file) && file == stdout) cli_fail("cannot write to standard output");
}

static void complain(const char *format, va_list arguments) {
    char line[8192];
    vsnprintf(line, sizeof line, format, arguments);
    fflush(stdout);
    fputs("infer: ", stderr);
    print_harmless(stderr, (infer_string){line, strlen(line)}, "", "?");
    fputc('\n', stderr);
}

void cli_complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
}

void cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    _Exit(1); /* a driver's exit handlers are not safe while its device is in use */
}

void cli_check(const infer_error *err) {
    if (err->code) cli_fail("%s", err->message);
}

void cli_check_file(const char *path, const infer_error *err) {
    if (err->code && err->code != INFER_ERROR_IO) cli_fail("%s: %s", path, err->message);
    cli_check(err); /* which names the file already */
}
