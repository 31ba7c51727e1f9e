/* ======== Models ======== */

/* A model's weights on a device. It never changes once loaded, so contexts on any threads may share it. */
typedef struct infer_model infer_model;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_options {
    const char *device; /* "auto" (the default), "cpu", "reference" (scalar C, for checking) or an id such as "vulkan0" */
    uint32_t threads;   /* for the CPU and for loading; the default is one a physical core */
    infer_host host;
    /* Called with host.user as loading goes from 0 to 1. Returning 0 stops it with INFER_ERROR_CANCELLED. */
    int (*progress)(void *user, float fraction);
    infer_gpu_limits gpu_limits;
} infer_options;
