/* A hash table over an array of structs whose first member is their name. */

typedef struct infer__names {
    const void **slots;
    size_t mask;
} infer__names;

static int infer__names_init(infer__names *names, infer__heap *heap, size_t count, infer_error *err) {
    size_t capacity = 1;
    while (capacity < 2 * count + 1) capacity *= 2;
    names->mask = capacity - 1;
    names->slots = INFER__NEW(heap, const void *, capacity, "an index of names", err);
    return names->slots != NULL;
}

static void infer__names_free(infer__names *names, infer__heap *heap) {
    infer__release(heap, (void *)names->slots);
}

/* The slot that holds the struct of this name, or the empty one where it belongs. */
static const void **infer__names_slot(const infer__names *names, const char *name) {
    for (size_t at = (size_t)(infer__hash_bytes(name, strlen(name)) >> 32);; at++) {
        const void **slot = &names->slots[at & names->mask];
        if (!*slot || !strcmp(*(const char *const *)*slot, name)) return slot;
    }
}

/* Returns 0 if the name is taken. */
static int infer__names_add(infer__names *names, const void *named) {
    const void **slot = infer__names_slot(names, *(const char *const *)named);
    if (*slot) return 0;
    *slot = named;
    return 1;
}
