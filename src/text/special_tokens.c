/* Tokens that are matched by name before the text is cut up, and those that end generation. */

/* The names form a trie. Node b, for b below 256, stands for the first byte b; so 0 is no node's child or sibling. */
typedef struct infer__special_node {
    uint32_t child, sibling;
    int32_t token; /* the one whose name ends here */
    char byte;
} infer__special_node;

enum { INFER__SPECIAL_ROOTS = 256 };

static int infer__token_is_special(const infer__token *token) {
    const int kind = token->kind;
    return token->size &&
           (kind == INFER_TOKEN_CONTROL || kind == INFER_TOKEN_UNKNOWN || kind == INFER_TOKEN_USER_DEFINED);
}

static uint32_t infer__special_child(const infer__special_node *nodes, uint32_t parent, char byte) {
    uint32_t child = nodes[parent].child;
    while (child && nodes[child].byte != byte) child = nodes[child].sibling;
    return child;
}

static infer__special_node *infer__specials_new(const infer__vocabulary *vocabulary, infer__heap *heap,
                                                infer_error *err) {
    size_t capacity = INFER__SPECIAL_ROOTS;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (infer__token_is_special(&vocabulary->tokens[id])) capacity += vocabulary->tokens[id].size;
    }
    infer__special_node *nodes = INFER__NEW(heap, infer__special_node, capacity, "special tokens", err);
    if (!nodes) return NULL;
    for (size_t i = 0; i < capacity; i++) nodes[i].token = INFER__NO_TOKEN;

    uint32_t count = INFER__SPECIAL_ROOTS;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (!infer__token_is_special(&vocabulary->tokens[id])) continue;
        const char *name = infer__token_bytes(vocabulary, id);
        uint32_t node = (unsigned char)name[0];
        for (size_t i = 1; i < vocabulary->tokens[id].size; i++) {
            uint32_t child = infer__special_child(nodes, node, name[i]);
            if (!child) {
                child = count++;
                nodes[child].byte = name[i];
                nodes[child].sibling = nodes[node].child;
                nodes[node].child = child;
            }
            node = child;
        }
        if (nodes[node].token == INFER__NO_TOKEN) nodes[node].token = id;
    }
    return nodes;
}

/* Vocabularies also add plain text as user-defined tokens: runs of spaces, rare letters, and Gemma's HTML tags. */
static int infer__is_plain_text(const infer__vocabulary *vocabulary, int32_t id) {
    static const char html[] =
        " a b blockquote body caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img li span "
        "strong sub sup table tbody td tfoot th thead tr u ul ";
    const char *name = infer__token_bytes(vocabulary, id);
    const size_t size = vocabulary->tokens[id].size;
    if (vocabulary->tokens[id].kind != INFER_TOKEN_USER_DEFINED) return 0;
    if (!strpbrk(name, "<[|")) return 1;
    if (size < 3 || size > 16 || name[0] != '<' || name[size - 1] != '>') return 0;
    const int start = name[1] == '/' ? 2 : 1;
    char word[20];
    snprintf(word, sizeof word, " %.*s ", (int)size - start - 1, name + start);
    return strstr(html, word) != NULL;
}

/* Returns where the first special token in the text starts, or `end`, and sets `*found` to the longest one there.
 * `foreign` is NULL, or has a byte for each of the text's: 1 where that may be part of plain text alone. */
static const char *infer__find_special(const infer__special_node *nodes, const infer__vocabulary *vocabulary,
                                       const char *at, const char *end, int reads_control, const char *foreign,
                                       int32_t *found) {
    *found = INFER__NO_TOKEN;
    for (const char *start = at; at < end; at++) {
        uint32_t node = (unsigned char)*at;
        const char *next = at + 1;
        do {
            const int32_t id = nodes[node].token;
            if (id != INFER__NO_TOKEN && (reads_control || vocabulary->tokens[id].kind == INFER_TOKEN_USER_DEFINED)) {
                const int is_own = !foreign || !memchr(foreign + (at - start), 1, (size_t)(next - at));
                if (is_own || infer__is_plain_text(vocabulary, id)) *found = id;
            }
            node = next < end ? infer__special_child(nodes, node, *next++) : 0;
        } while (node);
        if (*found != INFER__NO_TOKEN) break;
    }
    return at;
}

/* ---- The end of generation ---- */

/* Files often leave these out of their ids, or give them the wrong kind. Each is made a control token. */
static const char *const infer__ending_names[] = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|tool_response>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
    "<\357\275\234end\342\226\201of\342\226\201sentence\357\275\234>" /* DeepSeek's, with U+FF5C and U+2581 */
};

/* These end generation only as control tokens: elsewhere they are plain text, such as HTML's </s>. */
static const char *const infer__ending_control_names[] = {"</s>",       "<eos>",     "<EOT>",     "[EOT]",
                                                          "[EOS]",      "<fim_pad>", "<fim-pad>", "<fim-repo>",
                                                          "<reponame>", "<REPO>",    "<PAD>",     "[e~["};

static int infer__is_among(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(name, names[i])) return 1;
    }
    return 0;
}

static void infer__mark_ending_names(infer__vocabulary *vocabulary) {
    infer__token *message_end = NULL;
    int has_own_turn_end = 0;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        infer__token *token = &vocabulary->tokens[id];
        const char *name = infer__token_bytes(vocabulary, id);
        if (*name != '<' && *name != '[') continue;
        if (infer__is_among(name, infer__ending_names, INFER__COUNT(infer__ending_names))) {
            token->kind = INFER_TOKEN_CONTROL;
            token->ends_generation = 1;
            if (!strcmp(name, "<|end|>")) message_end = token;
            if (!strcmp(name, "<|return|>") || !strcmp(name, "<|flush|>")) has_own_turn_end = 1;
        } else if (token->kind == INFER_TOKEN_CONTROL) {
            token->ends_generation =
                (uint8_t)infer__is_among(name, infer__ending_control_names, INFER__COUNT(infer__ending_control_names));
        }
    }
    /* In gpt-oss and Solar, <|end|> closes one message of a turn that goes on. */
    if (message_end && has_own_turn_end) message_end->ends_generation = 0;
}
