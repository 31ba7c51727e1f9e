/* The version, errors as values, and the log. */

#define INFER__VERSION_TEXT(major, minor, patch) #major "." #minor "." #patch
#define INFER__VERSION_OF(major, minor, patch) INFER__VERSION_TEXT(major, minor, patch)

INFER_API const char *infer_version(void) {
    return INFER__VERSION_OF(INFER_VERSION_MAJOR, INFER_VERSION_MINOR, INFER_VERSION_PATCH);
}

/* Public functions call this first. */
static void infer__clear_error(infer_error *err) {
    if (!err) return;
    err->code = INFER_OK;
    err->message[0] = '\0';
}

/* Always returns 0, so that `return infer__fail(...)` reports and leaves. Messages quote names from files, so control
 * characters and invalid bytes are replaced: a message stays one line of UTF-8 and cannot drive a terminal. */
INFER__PRINTF(3, 4) static int infer__fail(infer_error *err, infer_status code, const char *format, ...) {
    if (!err) return 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    size_t length = strlen(err->message);
    length -= infer__utf8_unfinished(err->message, length);
    char *out = err->message;
    for (size_t at = 0; at < length;) {
        uint32_t c;
        at += infer__utf8_decode(err->message + at, length - at, &c);
        const int is_shown = c >= ' ' && (c < 0x7f || c >= 0xa0) && c != INFER__INVALID_CHARACTER;
        out += infer__utf8_encode(is_shown ? c : '?', out);
    }
    *out = '\0';
    err->code = code;
    return 0;
}

/* The analyser does not look inside variadic functions, and would follow failures as if they had succeeded. */
#ifdef __clang_analyzer__
#define infer__fail(...) (infer__fail(__VA_ARGS__), 0)
#endif

/* Begins a public function: the error is cleared if the argument is there. */
static int infer__is_given(const void *pointer, const char *name, infer_error *err) {
    infer__clear_error(err);
    if (!pointer) infer__fail(err, INFER_ERROR_ARGUMENT, "the %s is NULL", name);
    return pointer != NULL;
}

INFER__PRINTF(3, 4) static void infer__log(const infer_host *host, infer_log_level level, const char *format, ...) {
    if (!host->log) return;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    host->log(host->user, level, line);
}

#ifdef INFER_DEBUG
#define INFER__TRACE(host, ...) infer__log(host, INFER_LOG_DEBUG, __VA_ARGS__)
#else
#define INFER__TRACE(host, ...) ((void)0)
#endif
