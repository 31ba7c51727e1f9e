/* A vocabulary as tries over its tokens' bytes. Walking them all takes a millisecond, which is too long for each state
 * of a string. So tokens are split into slices by their alphabet, and a state that allows any text in a slice's
 * alphabet takes the whole slice at once, as llguidance does. */

enum {
    INFER__SLICES = 6,             /* and one more trie for the tokens that are in none */
    INFER__SLICE_LONGEST = 32,     /* in characters */
    INFER__WIDE_SLICE_LONGEST = 12 /* for the last slice, whose alphabet is slow to try */
};

/* Some characters of an alphabet, as a range for each of their bytes. */
typedef struct infer__alphabet_part {
    uint8_t slices; /* a bit for each slice whose alphabet has them */
    uint8_t size;
    uint8_t bytes[INFER__UTF8_MAX][2];
} infer__alphabet_part;

/* The slices: lower case; letters; each of these with spaces; ASCII that JSON does not escape; and other characters
 * too, except for the blocks that hold spaces and line breaks, which '.' and \S leave out. */
static const infer__alphabet_part infer__alphabets[] = {
    {0x3f, 1, {{'a', 'z'}}},
    {0x3c, 1, {{' ', ' '}}},
    {0x3a, 1, {{'A', 'Z'}}},
    {0x30, 1, {{'!', '!'}}},
    {0x30, 1, {{'#', '@'}}},
    {0x30, 1, {{'[', '['}}},
    {0x30, 1, {{']', '`'}}},
    {0x30, 1, {{'{', '~'}}},
    {0x20, 2, {{0xc3, 0xdf}, {0x80, 0xbf}}},
    {0x20, 3, {{0xe0, 0xe0}, {0xa0, 0xbf}, {0x80, 0xbf}}},
    {0x20, 3, {{0xe1, 0xe1}, {0x9b, 0xbf}, {0x80, 0xbf}}},
    {0x20, 3, {{0xe2, 0xe3}, {0x82, 0xbf}, {0x80, 0xbf}}},
    {0x20, 3, {{0xe3, 0xe3}, {0x81, 0x81}, {0x80, 0xbf}}},
    {0x20, 3, {{0xe4, 0xec}, {0x80, 0xbf}, {0x80, 0xbf}}},
    {0x20, 3, {{0xed, 0xed}, {0x80, 0x9f}, {0x80, 0xbf}}},
    {0x20, 3, {{0xef, 0xef}, {0x80, 0xba}, {0x80, 0xbf}}},
    {0x20, 4, {{0xf0, 0xf0}, {0x90, 0xbf}, {0x80, 0xbf}, {0x80, 0xbf}}}};

/* Nodes lie in depth-first order. */
typedef struct infer__trie_node {
    uint32_t token; /* that ends here; where none does, one in the spare word after a mask */
    uint32_t after; /* the first node that is not under this one */
    uint16_t depth; /* the bytes before this one */
    uint8_t byte;
} infer__trie_node;

struct infer__token_trie {
    infer__heap heap;
    const infer_tokenizer *tokenizer;
    size_t words; /* in a mask */
    infer__trie_node *nodes;
    uint32_t slice_starts[INFER__SLICES + 2];
    uint32_t slice_longest[INFER__SLICES + 1];
    uint64_t *masks; /* those below */
};

enum {
    INFER__MASK_OF_TEXT = INFER__SLICES + 1, /* the masks before it are the slices' */
    INFER__MASK_OF_ENDINGS,
    INFER__MASK_UP_TO_LENGTH, /* + n: the tokens of at most n characters that are in slices */
    INFER__TRIE_MASKS = INFER__MASK_UP_TO_LENGTH + INFER__SLICE_LONGEST + 1
};

static uint64_t *infer__trie_mask(const infer__token_trie *trie, size_t index) {
    return trie->masks + index * trie->words;
}

static void infer__allow_token(uint64_t *mask, uint32_t id) {
    mask[id / 64] |= (uint64_t)1 << id % 64;
}

static int infer__token_is_text(const infer_token_info *token) {
    const int spells =
        token->kind == INFER_TOKEN_NORMAL || token->kind == INFER_TOKEN_BYTE || token->kind == INFER_TOKEN_USER_DEFINED;
    return spells && token->bytes.length && !token->ends_generation;
}

typedef struct infer__trie_entry {
    uint64_t key; /* the slice, and the first bytes */
    const char *bytes;
    uint32_t size, id;
} infer__trie_entry;

static int infer__compare_trie_entries(const void *left, const void *right) {
    const infer__trie_entry *a = (const infer__trie_entry *)left, *b = (const infer__trie_entry *)right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    const int order = memcmp(a->bytes, b->bytes, INFER__MIN(a->size, b->size));
    return order ? order : (int)a->size - (int)b->size;
}

/* The part that has the character at `bytes`, which may be cut off, or NULL. */
static const infer__alphabet_part *infer__find_alphabet_part(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < INFER__COUNT(infer__alphabets); i++) {
        const infer__alphabet_part *part = &infer__alphabets[i];
        const size_t present = INFER__MIN(size, (size_t)part->size);
        size_t at = 0;
        while (at < present && bytes[at] >= part->bytes[at][0] && bytes[at] <= part->bytes[at][1]) at++;
        if (at == present) return part;
    }
    return NULL;
}

/* Puts a token in the first slice that can take it. */
static infer__trie_entry infer__trie_classify(infer__token_trie *trie, infer_string text, uint32_t id) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint32_t slices = 0xff, length = 0, slice = 0;
    for (size_t at = 0; at < text.length && slices; length++) {
        const infer__alphabet_part *part = infer__find_alphabet_part(bytes + at, text.length - at);
        slices &= part ? part->slices : 0;
        at += part ? part->size : 0;
    }
    if (length > INFER__WIDE_SLICE_LONGEST) slices &= ~(1u << (INFER__SLICES - 1));
    while (slice < INFER__SLICES && (length > INFER__SLICE_LONGEST || !(slices >> slice & 1))) slice++;
    trie->slice_longest[slice] = INFER__MAX(trie->slice_longest[slice], length);
    infer__allow_token(infer__trie_mask(trie, slice), id);
    infer__allow_token(infer__trie_mask(trie, INFER__MASK_OF_TEXT), id);
    if (slice < INFER__SLICES) infer__allow_token(infer__trie_mask(trie, INFER__MASK_UP_TO_LENGTH + length), id);
    infer__trie_entry entry = {slice, text.data, (uint32_t)text.length, id};
    for (size_t at = 0; at < 7; at++) entry.key = entry.key << 8 | (at < text.length ? bytes[at] : 0);
    return entry;
}

/* Lays out the nodes, or if there is no room for them yet, counts them. A token that repeats another gets a last node
 * of its own. */
static uint32_t infer__trie_lay_out(infer__token_trie *trie, const infer__trie_entry *entries, size_t count) {
    uint32_t total = 0, slices_begun = 0;
    for (size_t i = 0; i < count; i++) {
        const infer__trie_entry *entry = &entries[i];
        uint32_t shared = 0;
        if (slices_begun > entry->key >> 56) {
            const uint32_t most = INFER__MIN(entry[-1].size, entry->size - 1);
            while (shared < most && entry[-1].bytes[shared] == entry->bytes[shared]) shared++;
        }
        while (slices_begun <= entry->key >> 56) trie->slice_starts[slices_begun++] = total;
        for (uint32_t depth = shared; depth < entry->size; depth++, total++) {
            const uint32_t token = depth + 1 == entry->size ? entry->id : (uint32_t)trie->words * 64;
            const infer__trie_node node = {token, 0, (uint16_t)depth, (uint8_t)entry->bytes[depth]};
            if (trie->nodes) trie->nodes[total] = node;
        }
    }
    while (slices_begun < INFER__COUNT(trie->slice_starts)) trie->slice_starts[slices_begun++] = total;
    for (uint32_t i = trie->nodes ? total : 0; i-- > 0;) {
        uint32_t after = i + 1;
        while (after < total && trie->nodes[after].depth > trie->nodes[i].depth) after = trie->nodes[after].after;
        trie->nodes[i].after = after;
    }
    return total;
}

static int infer__trie_build(infer__token_trie *trie, infer_error *err) {
    const uint32_t size = (uint32_t)trie->tokenizer->vocabulary.size;
    trie->words = INFER__DIVIDE_UP((size_t)size, 64);
    trie->masks = INFER__NEW(&trie->heap, uint64_t, INFER__TRIE_MASKS * trie->words, "masks", err);
    infer__trie_entry *entries = trie->masks ? INFER__NEW(&trie->heap, infer__trie_entry, size, "tokens", err) : NULL;
    if (!entries) return 0;
    size_t count = 0;
    for (uint32_t id = 0; id < size; id++) {
        const infer_token_info token = infer_tokenizer_token(trie->tokenizer, (int32_t)id);
        if (token.ends_generation) infer__allow_token(infer__trie_mask(trie, INFER__MASK_OF_ENDINGS), id);
        if (infer__token_is_text(&token)) entries[count++] = infer__trie_classify(trie, token.bytes, id);
    }
    uint64_t *by_length = infer__trie_mask(trie, INFER__MASK_UP_TO_LENGTH);
    for (size_t i = 0; i < INFER__SLICE_LONGEST * trie->words; i++) by_length[trie->words + i] |= by_length[i];
    qsort(entries, count, sizeof *entries, infer__compare_trie_entries);
    const uint32_t node_count = infer__trie_lay_out(trie, entries, count);
    trie->nodes = INFER__NEW(&trie->heap, infer__trie_node, node_count, "a trie", err);
    if (trie->nodes) infer__trie_lay_out(trie, entries, count);
    infer__release(&trie->heap, entries);
    return trie->nodes != NULL;
}

static infer__token_trie *infer__token_trie_new(const infer_tokenizer *tokenizer, const infer_host *host,
                                                infer_error *err) {
    infer__token_trie *trie = (infer__token_trie *)infer__handle_new(host, sizeof *trie, "token trie", err);
    if (!trie) return NULL;
    trie->tokenizer = tokenizer;
    if (infer__trie_build(trie, err)) return trie;
    infer__token_trie_free(trie);
    return NULL;
}

static void infer__token_trie_free(infer__token_trie *trie) {
    if (!trie) return;
    infer__release(&trie->heap, trie->nodes);
    infer__release(&trie->heap, trie->masks);
    infer__handle_free(trie);
}
