#define _POSIX_C_SOURCE 200809L
#include "chat_line.h"

#include <dlfcn.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

line_editor line_editor_open(void) {
    static const char *const names[] = {"libedit.so.2", "libedit.so.0", "libedit.3.dylib"};
    line_editor editor = {NULL, NULL};
    void *library = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names && !library; i++) library = dlopen(names[i], RTLD_NOW);
    /* In an ASCII locale it would drop every other character that is typed. */
    const char *locale = library && isatty(STDERR_FILENO) ? setlocale(LC_CTYPE, "") : NULL;
    if (!locale || mblen("\xc3\xa9", 2) != 2) return editor;
    void *read = dlsym(library, "readline"), *remember = dlsym(library, "add_history");
    FILE **output = dlsym(library, "rl_outstream");
    int *inhibits_completion = dlsym(library, "rl_inhibit_completion");
    if (!read || !remember || !output || !inhibits_completion) return editor;
    memcpy(&editor.read, &read, sizeof read);
    memcpy(&editor.remember, &remember, sizeof remember);
    *output = stderr;
    *inhibits_completion = 1; /* a tab is text */
    return editor;
}

char *line_editor_read(const line_editor *editor, const char *prompt) {
    char *line = editor->read(prompt);
    if (line && *line) editor->remember(line);
    return line;
}
