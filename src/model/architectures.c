/* The architectures, as choices among known parts. All are pre-norm decoders with RMS norms, rotary attention and a
 * gated SiLU network. A bias, a tied head and scaled rotation need no mention here: the file shows them. */

typedef struct infer__architecture {
    const char *name;  /* general.architecture, and the prefix of the model's keys */
    int split_halves;  /* as in infer__rope. Converters reorder llama's queries and keys so that pairs are adjacent */
    int has_head_norm; /* each query and key head is normed before it turns */
} infer__architecture;

static const infer__architecture infer__architectures[] = {
    {"llama", 0, 0},
    {"qwen2", 1, 0},
    {"qwen3", 1, 1},
};

static const infer__architecture *infer__find_architecture(const infer_gguf *gguf, infer_error *err) {
    const char *name = "";
    char known[128] = "";
    if (!infer__gguf_string(gguf, "general.architecture", INFER__REQUIRED, &name, err)) return NULL;
    for (size_t i = 0; i < INFER__COUNT(infer__architectures); i++) {
        if (!strcmp(infer__architectures[i].name, name)) return &infer__architectures[i];
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", infer__architectures[i].name);
    }
    infer__fail(err, INFER_ERROR_UNSUPPORTED, "architecture '%.64s' is not supported; these are: %s", name, known);
    return NULL;
}
