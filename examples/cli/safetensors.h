/* The weights of a Hugging Face folder: one safetensors file, or shards with an index. */
#ifndef SAFETENSORS_H
#define SAFETENSORS_H

#include "convert.h"

typedef struct safetensor {
    infer_tensor shape; /* its name, type, dimensions in GGUF's order, and size; no data */
    const char *path;
    uint64_t offset;
    int is_used;
} safetensor;

typedef struct safetensors {
    safetensor *tensors; /* sorted by name; for the caller to free */
    size_t count;
} safetensors;

/* Checks every shape and offset, or fails the program. */
safetensors safetensors_list(conversion *job);

/* NULL if there is none of that name. */
safetensor *safetensors_find(const safetensors *list, const char *name);

/* Reads `size` bytes from `offset` in the tensor's data. Returns NULL, or why it could not. */
const char *safetensors_read(const safetensor *tensor, uint64_t offset, void *out, size_t size);

#endif
