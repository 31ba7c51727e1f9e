/* Many small blocks that are released together. A zeroed arena is empty. */

typedef struct infer__arena {
    char *chunk; /* the newest; each begins with a pointer to the one before */
    size_t used, capacity;
} infer__arena;

enum { INFER__ARENA_ALIGNMENT = 8, INFER__ARENA_FIRST_CHUNK = 1024, INFER__ARENA_LARGEST_CHUNK = 1 << 20 };

/* Returns `size` bytes that hold anything, aligned for any struct of pointers and numbers. */
static void *infer__arena_take(infer__arena *arena, infer__heap *heap, size_t size, const char *purpose,
                               infer_error *err) {
    size = INFER__ROUND_UP(size, INFER__ARENA_ALIGNMENT);
    if (!arena->chunk || size > arena->capacity - arena->used) {
        size_t capacity = INFER__MAX(arena->capacity * 2, (size_t)INFER__ARENA_FIRST_CHUNK);
        capacity = INFER__MIN(capacity, (size_t)INFER__ARENA_LARGEST_CHUNK);
        capacity = INFER__MAX(capacity, size + INFER__ARENA_ALIGNMENT);
        char *chunk = (char *)infer__allocate_raw(heap, capacity, 1, purpose, err);
        if (!chunk) return NULL;
        memcpy(chunk, &arena->chunk, sizeof arena->chunk);
        arena->chunk = chunk;
        arena->used = INFER__ARENA_ALIGNMENT;
        arena->capacity = capacity;
    }
    arena->used += size;
    return arena->chunk + arena->used - size;
}

static void infer__arena_free(infer__arena *arena, infer__heap *heap) {
    while (arena->chunk) {
        char *chunk = arena->chunk;
        memcpy(&arena->chunk, chunk, sizeof arena->chunk);
        infer__release(heap, chunk);
    }
}
