/* ======== Devices ======== */

/* The kinds of product kernel on a GPU, slowest first. The best that the device offers is used. */
typedef enum infer_tier {
    INFER_TIER_BEST = 0,
    INFER_TIER_FLOAT,       /* plain arithmetic: every device */
    INFER_TIER_INTEGER_DOT, /* 8-bit dot products */
    INFER_TIER_MATRIX,      /* cooperative matrices of any shape, filled through shared memory */
    INFER_TIER_FRAGMENT     /* cooperative matrices filled in registers, where their layout is a known one */
} infer_tier;

typedef enum infer_device_kind {
    INFER_DEVICE_CPU = 0,
    INFER_DEVICE_DISCRETE_GPU,
    INFER_DEVICE_INTEGRATED_GPU,
    INFER_DEVICE_SOFTWARE /* a Vulkan driver that runs on the CPU: used only when asked for by id */
} infer_device_kind;

typedef struct infer_device_info {
    char id[16]; /* "cpu", "vulkan0", "vulkan1" ...: the value for infer_options.device */
    char name[128];
    char driver[128];
    char problem[160]; /* why the device cannot be used; empty if it can */
    infer_device_kind kind;
    infer_tier tier;        /* the best that it advertises; INFER_TIER_BEST for the CPU */
    uint32_t subgroup_size; /* 0 for the CPU */
    uint64_t memory_bytes;  /* 0 if unknown */
    int is_default;         /* "auto" picks this one */
} infer_device_info;

/* Fills up to `capacity` entries and returns how many there are: each GPU once, best first, then the CPU. Where Vulkan
 * itself is missing, one entry with the id "vulkan" says why in `problem`. */
INFER_API size_t infer_devices(infer_device_info *devices, size_t capacity, const infer_host *host);

/* Makes a GPU act as a lesser one, to test a program or to step around a driver's fault. Zero keeps the device's own
 * value, and no value raises it. */
typedef struct infer_gpu_limits {
    uint32_t shared_memory_bytes; /* 16,384 at least */
    uint32_t invocations;         /* in a workgroup; 128 at least */
    uint32_t workgroups;          /* along one axis */
    infer_tier tier;              /* exactly this tier, with no check of its results; the device must offer it */
    uint64_t allocation_bytes;    /* in one buffer */
    uint64_t memory_bytes;        /* that fitting a model counts on */
} infer_gpu_limits;
