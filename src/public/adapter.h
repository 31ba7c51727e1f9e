/* ======== Adapters ======== */

/* A LoRA or a control vector, from a GGUF file as llama.cpp's tools write them. It never changes once loaded, so
 * contexts on any threads may share it. */
typedef struct infer_adapter infer_adapter;

#ifndef INFER_NO_STDIO
/* Maps the file at a UTF-8 path. One that does not fit the model's architecture, tensors and shapes is refused with
 * INFER_ERROR_ARGUMENT. The adapter serves this model alone, and must be freed before it. */
INFER_API infer_adapter *infer_adapter_load(const infer_model *model, const char *path, infer_error *err);
#endif

/* The same from memory. Borrows `data`, which must outlive the adapter. */
INFER_API infer_adapter *infer_adapter_load_memory(const infer_model *model, const void *data, size_t size,
                                                   infer_error *err);

/* Contexts that were given the adapter keep its effect. Accepts NULL. */
INFER_API void infer_adapter_free(infer_adapter *adapter);

typedef struct infer_adapter_use {
    const infer_adapter *adapter;
    float scale; /* 1 is as it was made, 0 is off, and a negative scale turns it round */
    /* A control vector applies after each layer in this range, counted from 0. A `last_layer` of 0 is the last. */
    uint32_t first_layer, last_layer;
} infer_adapter_use;

/* Replaces all of the context's adapters, whose effects add up; a `count` of 0 leaves the plain model. Sequences keep
 * their tokens, which are computed again when next used, and the outputs of infer_eval are gone. A draft model is left
 * as it is. A failure changes nothing. */
INFER_API int infer_set_adapters(infer_context *context, const infer_adapter_use *uses, size_t count, infer_error *err);
