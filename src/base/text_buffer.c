/* Text that grows. */

/* Bytes on a heap. A zeroed buffer is empty and its `data` is NULL; otherwise a NUL follows the bytes. */
typedef struct infer__text_buffer {
    char *data;
    size_t length, capacity;
} infer__text_buffer;

static int infer__text_append(infer__text_buffer *buffer, infer__heap *heap, const char *bytes, size_t size,
                              infer_error *err) {
    const size_t least = 64;
    if (!INFER__RESERVE(heap, buffer->data, buffer->capacity, INFER__MAX(buffer->length + size + 1, least), "text",
                        err))
        return 0;
    memcpy(buffer->data + buffer->length, bytes, size);
    buffer->length += size;
    buffer->data[buffer->length] = '\0';
    return 1;
}
