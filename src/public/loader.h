/* ======== Loading in the background ======== */

#ifndef INFER_NO_STDIO
/* infer_load on a thread of its own, for a program that must keep drawing. */
typedef struct infer_loader infer_loader;

/* Returns at once, or with INFER_NO_THREADS when the load has ended. The path and the options are copied, but all that
 * the options point at must last until the loader is freed. Their callbacks are called on the loader's thread, so a
 * shared Vulkan queue needs its locks. */
INFER_API infer_loader *infer_loader_new(const char *path, const infer_options *options, infer_error *err);

/* Gives the model, which is then yours, as soon as it is loaded. If it is not within `seconds`, which may be 0 or
 * INFINITY, returns NULL with no error. `fraction` may be NULL, and gets the progress from 0 to 1. */
INFER_API infer_model *infer_loader_wait(infer_loader *loader, double seconds, float *fraction, infer_error *err);

/* From any thread. Waiting then fails at once with INFER_ERROR_CANCELLED, whatever the disk or the driver is busy with,
 * while the loader's thread gives back what it had taken. */
INFER_API void infer_loader_cancel(infer_loader *loader);

/* Cancels, and waits for the loader's thread. Accepts NULL. */
INFER_API void infer_loader_free(infer_loader *loader);
#endif
