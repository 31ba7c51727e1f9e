/* ======== Models ======== */

/* A model's weights on a device. It never changes once loaded, so contexts on any threads may share it. */
typedef struct infer_model infer_model;

/* Where and how the CPU's work runs. The thread that calls the library takes part, and is left as it is. */
typedef struct infer_workers {
    uint64_t cpu_mask[16]; /* bit i % 64 of word i / 64 allows processor i; all zeros allows any. Linux and Windows */
    int priority;          /* below 0: lower than the caller's; above 0: higher, if the system permits */
    /* Your job system, in place of the library's threads. It calls work(job, i) once for each i below `count`, which is
     * at most `threads`, on any threads and in any order, and returns when all have returned. No call waits for
     * another. */
    void (*run)(void *user, void (*work)(void *job, uint32_t i), void *job, uint32_t count);
    void *user;
} infer_workers;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_options {
    /* "auto" (the default), "cpu", an id such as "vulkan0", one level of the CPU's kernels such as "cpu-avx2", or
     * "reference" (scalar C, for checking). A list such as "vulkan0,vulkan1" splits the layers over its devices */
    const char *device;
    uint32_t threads; /* for the CPU and for loading; the default is one a physical core */
    infer_host host;
    /* Called with `user` as loading goes from 0 to 1. Returning 0 stops it with INFER_ERROR_CANCELLED. */
    int (*progress)(void *user, float fraction);
    void *user;
    infer_placement placement;
    /* In bytes, on all that the model and its contexts ever allocate, on the host and the GPUs together. A mapped file
     * is not counted. To keep to it, the contexts that have been idle longest give up their caches and workspaces,
     * and make them again when they are next used. Then the host's callbacks may free on one thread what they gave on
     * another. */
    uint64_t memory_limit;
    /* Loads just the layers from `first_layer` up to `end_layer`, for infer_eval_hidden. Layer 0 comes with the
     * embedding. An `end_layer` of 0 takes all the rest, and the head. */
    uint32_t first_layer, end_layer;
    infer_gpu_limits gpu_limits;
    const infer_vulkan *vulkan; /* your own device; the struct is copied */
    /* From infer_model_pipeline_cache, to spare compiling kernels again. It is read while loading. One that is damaged,
     * or from another GPU, driver or version of the library, is ignored. */
    const void *pipeline_cache;
    size_t pipeline_cache_size;
    infer_workers workers;
    /* Numbers, booleans and strings that replace the file's metadata of the same keys, or join it. They are copied.
     * Floats are taken from `number`, integers and booleans from `integer`. */
    const infer_value *overrides;
    size_t override_count;
} infer_options;

#ifndef INFER_NO_STDIO
/* Loads the GGUF file at a UTF-8 path. The file is mapped, and must not be shortened until the model is freed. With the
 * device "auto", a model that no GPU can run is run on the CPU, and the log says why. A named device takes as much as
 * fits, or loading fails. For a model that is split over several files, name any of them. */
INFER_API infer_model *infer_load(const char *path, const infer_options *options, infer_error *err);
#endif

/* The same from memory. Borrows `data`, which must outlive the model and may have any alignment. */
INFER_API infer_model *infer_load_memory(const void *data, size_t size, const infer_options *options, infer_error *err);

/* Says how loading this file with these options would place it now, and what it would allocate on each device. It reads
 * no weights. Overrides are applied to `gguf`. */
INFER_API int infer_estimate(infer_gguf *gguf, const infer_options *options, infer_layout *layout, infer_error *err);

/* For a model with a `memory_limit`, which may be UINT64_MAX: takes idle contexts' caches and workspaces until at most
 * `bytes` are allocated or none is left, and returns how many are. Any thread may call it at any time. Without a limit,
 * returns 0. */
INFER_API uint64_t infer_model_trim(const infer_model *model, uint64_t bytes);

/* The kernels that the model's GPUs have compiled so far, with those that it was given. Returns their size, and stores
 * them only if they fit in `capacity`. It returns 0 on failure, and with no error if the model uses no GPU. */
INFER_API size_t infer_model_pipeline_cache(const infer_model *model, void *data, size_t capacity, infer_error *err);

/* Free the model's contexts first. Accepts NULL. */
INFER_API void infer_model_free(infer_model *model);

typedef struct infer_model_info {
    const char *architecture; /* "llama", "qwen2" ... */
    const char *name;         /* "" if the file gives none */
    uint64_t parameters, weight_bytes;
    uint32_t layers, width;
    uint32_t hidden_in, hidden_out; /* floats in a token's hidden state at each end of a range of layers, or 0 */
    uint32_t vocabulary_size;       /* the length of a row of logits */
    uint32_t context_length;        /* that it was trained for */
    infer_device_info device;       /* the first in use, with the tier in use */
    infer_layout layout;
    uint32_t threads;                  /* that each context uses on the CPU */
    uint64_t host_bytes, device_bytes; /* allocated for the model; a mapped file is not counted */
    double load_seconds;
    const infer_gguf *gguf; /* for the file's metadata */
    const infer_tokenizer *tokenizer;
} infer_model_info;

/* The result, and all that it points at, lasts as long as the model. */
INFER_API const infer_model_info *infer_model_describe(const infer_model *model);
