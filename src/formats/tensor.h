/* A tensor as the layers above the file format see it. */

/* The numbers are GGUF's. */
typedef enum infer_type {
    INFER_TYPE_F32 = 0,
    INFER_TYPE_F16 = 1,
    INFER_TYPE_Q4_0 = 2,
    INFER_TYPE_Q4_1 = 3,
    INFER_TYPE_Q5_0 = 6,
    INFER_TYPE_Q5_1 = 7,
    INFER_TYPE_Q8_0 = 8,
    INFER_TYPE_Q4_K = 12,
    INFER_TYPE_Q5_K = 13,
    INFER_TYPE_Q6_K = 14,
    INFER_TYPE_BF16 = 30
} infer_type;

typedef struct infer_tensor {
    const char *name;
    infer_type type;
    uint32_t dimension_count;
    uint64_t dimensions[4]; /* the length of a row first; unused ones are 1 */
    const void *data;       /* in the file's own blocks */
    uint64_t size;          /* in bytes */
} infer_tensor;
