/* ======== Chat templates ======== */

#ifndef INFER_NO_CHAT

/* Renders a Jinja template as Transformers does, within bounds on steps, depth and memory. `variables` is a JSON
 * object or NULL. `now` is what strftime_now shows, in seconds since 1970; 0 reads the local clock.
 *
 * As snprintf: stores the characters that fit and a NUL, and returns the whole length without the NUL. Only `err`
 * tells an empty text from a failure. Errors give the line and column, but for raise_exception's own message. */
INFER_API size_t infer_template_render(const char *source, size_t size, const infer_json *variables, int64_t now,
                                       char *text, size_t capacity, const infer_host *host, infer_error *err);

#endif
