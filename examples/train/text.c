/* The training text: from a file to tokens, and the windows that a step learns from. */
#include "train.h"

#include <errno.h>
#include <locale.h>
#include <sys/stat.h>

enum { MAX_TEXT_BYTES = 1 << 30 }; /* infer_tokenize's limit */

/* Returns UTF-8 with no byte order mark, and with \n for each kind of line break. */
char *text_read(const char *path) {
    struct stat status;
    if (stat(path, &status)) fail("cannot open '%s': %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode)) fail("'%s' is not a regular file", path);
    if (status.st_size > MAX_TEXT_BYTES) fail("'%s' is larger than 1 GiB", path);
    const size_t size = (size_t)status.st_size;
    char *text = allocate(size + 1, 1);
    FILE *file = fopen(path, "rb");
    if (!file || fread(text, 1, size, file) != size) fail("cannot read '%s': %s", path, strerror(errno));
    fclose(file);

    setlocale(LC_CTYPE, "C.UTF-8");
    char *out = text;
    for (size_t at = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3; at < size;) {
        int length = mblen(text + at, size - at);
        if (length < 1) fail("'%s' is not UTF-8 text: see byte %zu", path, at + 1);
        if (text[at] == '\r' && text[at + 1] == '\n') at++;
        if (text[at] == '\r') text[at] = '\n';
        while (length--) *out++ = text[at++];
    }
    *out = '\0';
    if (!*text) fail("'%s' is empty", path);
    return text;
}

tokens text_tokenize(const char *text, const infer_tokenizer *tokenizer) {
    infer_error err;
    const size_t length = strlen(text), most = length + 1; /* a token for each byte, and BOS */
    tokens all = {allocate(most, sizeof(int32_t)), 0};
    all.count = infer_tokenize(tokenizer, text, length, INFER_TOKENIZE_ADD_BOS_EOS | INFER_TOKENIZE_CONTROL, all.ids,
                               most, &err);
    require_ok(&err);
    return all;
}

void text_pick_window(tokens text, int length, uint64_t *random, int32_t *window) {
    size_t start = next_random(random) % (text.count - (size_t)length);
    /* A prompt begins where a document does, so move back to such a place if one is near. */
    for (size_t back = 0; back < (size_t)length && back <= start; back++) {
        if (text.ids[start - back] != END_OF_TEXT) continue;
        start -= back;
        break;
    }
    window[0] = END_OF_TEXT;
    memcpy(window + 1, text.ids + start + 1, (size_t)length * sizeof *window);
}
