/* ======== Errors and the host program ======== */

#ifndef INFER_API
#if defined(INFER_STATIC) && defined(__GNUC__)
#define INFER_API static __attribute__((unused))
#elif defined(INFER_STATIC)
#define INFER_API static
#else
#define INFER_API extern
#endif
#endif

/* Semantic versioning. Before 1.0, a new minor version may change anything. */
#define INFER_VERSION_MAJOR 0
#define INFER_VERSION_MINOR 1
#define INFER_VERSION_PATCH 0

/* Those three as "1.2.3", from the header that the library was compiled from. */
INFER_API const char *infer_version(void);

typedef enum infer_status {
    INFER_OK = 0,
    INFER_ERROR_ARGUMENT,      /* the caller passed something that the function cannot take */
    INFER_ERROR_IO,            /* a file could not be opened, read or written */
    INFER_ERROR_CORRUPT,       /* the data is damaged, cut off or not of this format */
    INFER_ERROR_UNSUPPORTED,   /* the data is valid, and needs something that this version lacks */
    INFER_ERROR_OUT_OF_MEMORY, /* on the host or on the device */
    INFER_ERROR_DEVICE,        /* the GPU is missing, unfit or lost */
    INFER_ERROR_CONTEXT_FULL,  /* a sequence would pass its greatest length */
    INFER_ERROR_CANCELLED,     /* `progress` or `should_stop` asked for it */
    INFER_ERROR_NUMERIC        /* the model computed no usable numbers */
} infer_status;

/* Every function that can fail takes one of these last, and accepts NULL. It sets `code` to INFER_OK on entry, so the
 * struct needs no initialising. Such a function returns NULL or 0 on failure, unless it says otherwise. */
typedef struct infer_error {
    infer_status code;
    char message[256]; /* one line of UTF-8 that names the cause */
} infer_error;

typedef enum infer_log_level { INFER_LOG_DEBUG, INFER_LOG_INFO, INFER_LOG_WARNING } infer_log_level;

/* How the functions that take a path read it. By default they map the file, which must then not be shortened or become
 * unreadable while it is in use. Either way below reads all of it into memory from the host's allocator instead. */
typedef struct infer_files {
    int unmapped; /* from the file system */
    /* From an archive, Android's assets or anywhere else. Give all three. */
    void *user;
    void *(*open)(void *user, const char *path, uint64_t *size);     /* NULL if there is no such file */
    size_t (*read)(void *user, void *file, void *data, size_t size); /* the next bytes, or some; 0 is a failure */
    void (*close)(void *user, void *file);
} infer_files;

/* What the library borrows from the program. A zeroed struct, or NULL, means malloc, free and silence. Handles keep a
 * copy. The callbacks are called only on threads that call into the library, and on an infer_loader's. */
typedef struct infer_host {
    void *user;
    void *(*allocate)(void *user, size_t size); /* aligned as malloc's; NULL when there is no room */
    void (*release)(void *user, void *memory, size_t size);
    void (*log)(void *user, infer_log_level level, const char *line);
    infer_files files;
} infer_host;
