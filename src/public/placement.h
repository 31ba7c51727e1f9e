/* ======== Placement ======== */

enum { INFER_MAX_DEVICES = 8, INFER_ALL_LAYERS = 1 << 20 };

struct infer_context_options;

/* How a model is spread over its GPUs and the CPU. If both counts are 0, it is fitted to the GPUs' free memory: whole
 * if it can be, else with experts on the CPU, else with layers there too. */
typedef struct infer_placement {
    uint32_t gpu_layers;        /* this many of the last layers go to the GPUs. The head counts as one */
    uint32_t cpu_expert_layers; /* the experts of this many of the first layers stay on the CPU */
    /* Each listed device's share of the weights, in any unit. The default is its free memory. */
    float shares[INFER_MAX_DEVICES];
    /* The context to leave room for, with one sequence of `max_length`. Here that is 8192 by default. */
    const struct infer_context_options *context;
    uint64_t headroom_bytes; /* left free on each GPU: by default an eighth of its memory, and 1 GiB at most */
    /* A batch of this many rows sends the CPU's weights through the GPU. UINT32_MAX: never. */
    uint32_t stream_rows;
    /* The CPU's layers keep their cache there, even if the GPU has room for it. Batches that stream borrow it. */
    int cache_follows_layers;
} infer_placement;

/* What one device holds. */
typedef struct infer_share {
    char id[16];
    uint32_t layers;       /* the head counts as one */
    uint64_t weight_bytes; /* as the file holds them. The CPU reads its own where they are mapped */
    /* From infer_estimate alone: what is allocated for the model, for each context, and for its cache when full. */
    uint64_t model_bytes, context_bytes, cache_bytes;
} infer_share;

/* The placement that was chosen. */
typedef struct infer_layout {
    uint32_t gpu_layers, cpu_expert_layers;
    uint32_t context_length; /* that room was left for */
    uint32_t stream_rows;    /* 0 if no weights are streamed */
    int cache_follows_layers;
    uint32_t share_count;
    infer_share shares[INFER_MAX_DEVICES + 1]; /* the listed devices, then the host unless it is the only one */
} infer_layout;
