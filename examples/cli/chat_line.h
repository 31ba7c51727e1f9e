/* Typing a line with the arrow keys and a history. */
#ifndef CHAT_LINE_H
#define CHAT_LINE_H

typedef struct line_editor {
    char *(*read)(const char *prompt); /* NULL if there is no editor */
    int (*remember)(const char *line);
} line_editor;

/* The system's libedit, if it has one. It is opened here and not linked, so that the program builds and runs without.
 */
line_editor line_editor_open(void);

/* The line without its break, to free. NULL at the end of input, and after a signal. */
char *line_editor_read(const line_editor *editor, const char *prompt);

#endif
