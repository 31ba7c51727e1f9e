/* A file's tokens as the plain bytes that they stand for, and an index from bytes to ids. */

enum {
    INFER__NO_TOKEN = -1,
    INFER__TOKEN_BYTES_MAX = 4096,
    INFER__ID_BITS = 24, /* in a slot of the index; the rest holds bits of the hash */
    INFER__ID_MASK = (1 << INFER__ID_BITS) - 1
};

#define INFER__SPACE_MARK "\xe2\x96\x81" /* U+2581, SentencePiece's space */
enum { INFER__SPACE_MARK_SIZE = sizeof INFER__SPACE_MARK - 1 };

/* How a file writes its tokens. */
typedef enum infer__spelling {
    INFER__SPELLING_SPACE_MARK, /* as UTF-8, with U+2581 for a space */
    INFER__SPELLING_BYTE_LEVEL  /* with a printable character for each byte, as GPT-2 does */
} infer__spelling;

typedef struct infer__token {
    uint32_t offset; /* into the vocabulary's bytes */
    uint16_t size;
    uint8_t kind; /* an infer_token_kind */
    uint8_t ends_generation;
} infer__token;

typedef struct infer__vocabulary {
    infer__spelling spelling;
    int32_t size;
    infer__token *tokens;
    char *bytes;
    size_t longest;
    int32_t byte_tokens[256];
    /* An open-addressed table that holds normal tokens alone, so no text can merge into a control token. */
    uint32_t *slots;
    size_t slot_mask;
} infer__vocabulary;

static int infer__starts_with_space_mark(const char *at, const char *end) {
    return end - at >= INFER__SPACE_MARK_SIZE && !memcmp(at, INFER__SPACE_MARK, INFER__SPACE_MARK_SIZE);
}

/* This and the next write at most `size` bytes, and return how many. */
static size_t infer__unspell_space_marks(const char *text, size_t size, char *out) {
    size_t written = 0;
    for (const char *end = text + size; text < end; written++) {
        if (infer__starts_with_space_mark(text, end)) {
            out[written] = ' ';
            text += INFER__SPACE_MARK_SIZE;
        } else {
            out[written] = *text++;
        }
    }
    return written;
}

/* Printable bytes stand for themselves, and U+0100 to U+0143 for the 68 others in order. Anything else is kept. */
static size_t infer__unspell_byte_level(const char *text, size_t size, char *out) {
    size_t written = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned value = (unsigned char)text[i];
        if (value >= 0xc2 && value <= 0xc5 && i + 1 < size) {
            value = (value & 0x1f) << 6 | (text[++i] & 0x3f);
            if (value > 0x143) {
                out[written++] = text[i - 1];
                value = (unsigned char)text[i];
            } else if (value == 0x143) {
                value = 0xad;
            } else if (value > 0x120) {
                value -= 0x121 - 0x7f;
            }
        }
        out[written++] = (char)(value & 0xff);
    }
    return written;
}

static size_t infer__unspell(infer__spelling spelling, const char *text, size_t size, char *out) {
    if (spelling == INFER__SPELLING_BYTE_LEVEL) return infer__unspell_byte_level(text, size, out);
    return infer__unspell_space_marks(text, size, out);
}

static const char *infer__token_bytes(const infer__vocabulary *vocabulary, int32_t id) {
    return vocabulary->bytes + vocabulary->tokens[id].offset;
}

static int infer__token_spells(const infer__vocabulary *vocabulary, int32_t id, const char *bytes, size_t size) {
    return vocabulary->tokens[id].size == size && !memcmp(infer__token_bytes(vocabulary, id), bytes, size);
}

/* The slot that holds these bytes' token, or the empty one where it belongs. A slot is `*tag` plus the id plus 1. */
static uint32_t *infer__vocabulary_slot(const infer__vocabulary *vocabulary, const char *bytes, size_t size,
                                        uint32_t *tag) {
    const uint64_t hash = infer__hash_bytes(bytes, size);
    *tag = (uint32_t)hash & ~(uint32_t)INFER__ID_MASK;
    for (size_t at = (size_t)(hash >> 32);; at++) {
        uint32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        const uint32_t id = (*slot ^ *tag) - 1;
        if (!*slot || (id < INFER__ID_MASK && infer__token_spells(vocabulary, (int32_t)id, bytes, size))) return slot;
    }
}

/* The normal token of these bytes, or INFER__NO_TOKEN. */
static int32_t infer__vocabulary_find(const infer__vocabulary *vocabulary, const char *bytes, size_t size) {
    uint32_t tag;
    if (size > vocabulary->longest) return INFER__NO_TOKEN;
    return (int32_t)(*infer__vocabulary_slot(vocabulary, bytes, size, &tag) & INFER__ID_MASK) - 1;
}

/* Called once the tokens' kinds are settled. Of equal tokens, the first is found. */
static int infer__vocabulary_index(infer__vocabulary *vocabulary, infer__heap *heap, infer_error *err) {
    size_t capacity = 2;
    while (capacity < 3 * (size_t)vocabulary->size) capacity *= 2;
    vocabulary->slot_mask = capacity - 1;
    vocabulary->slots = INFER__NEW(heap, uint32_t, capacity, "the index of tokens", err);
    if (!vocabulary->slots) return 0;

    const int is_byte_level = vocabulary->spelling == INFER__SPELLING_BYTE_LEVEL;
    for (size_t i = 0; i < INFER__COUNT(vocabulary->byte_tokens); i++) vocabulary->byte_tokens[i] = INFER__NO_TOKEN;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        const infer__token *token = &vocabulary->tokens[id];
        const char *bytes = infer__token_bytes(vocabulary, id);
        const int is_normal = token->kind == INFER_TOKEN_NORMAL;
        if (token->kind == INFER_TOKEN_BYTE || (is_normal && is_byte_level && token->size == 1)) {
            int32_t *byte_token = &vocabulary->byte_tokens[(unsigned char)*bytes];
            if (*byte_token == INFER__NO_TOKEN) *byte_token = id;
        }
        if (!is_normal) continue;
        uint32_t tag;
        uint32_t *slot = infer__vocabulary_slot(vocabulary, bytes, token->size, &tag);
        if (!*slot) *slot = tag | (uint32_t)(id + 1);
    }
    return 1;
}

/* The byte that "<0x0A>" names, or -1. */
static int infer__parse_byte_token(infer_string name) {
    if (name.length != 6 || memcmp(name.data, "<0x", 3) != 0 || name.data[5] != '>') return -1;
    const char digits[] = {name.data[3], name.data[4], '\0'};
    return strspn(digits, "0123456789ABCDEFabcdef") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

/* Writes the bytes of a token, whose `*kind` it may correct, and returns how many there are. */
static size_t infer__read_token(infer__spelling spelling, infer_string name, int64_t *kind, char *out) {
    const int has_space_marks = spelling == INFER__SPELLING_SPACE_MARK;
    if (*kind < INFER_TOKEN_NORMAL || *kind > INFER_TOKEN_BYTE) *kind = INFER_TOKEN_UNUSED;
    if (*kind == INFER_TOKEN_BYTE) {
        const int byte = infer__parse_byte_token(name);
        if (byte >= 0) {
            *out = (char)byte;
            return 1;
        }
        *kind = INFER_TOKEN_NORMAL;
    }
    if (*kind == INFER_TOKEN_NORMAL || (*kind == INFER_TOKEN_USER_DEFINED && has_space_marks)) {
        const size_t size = infer__unspell(spelling, name.data, name.length, out);
        /* No text spells a user-defined token that is written with space marks, so merges must reach it. */
        if (size != name.length) *kind = INFER_TOKEN_NORMAL;
        return size;
    }
    memcpy(out, name.data, name.length);
    return name.length;
}

/* An optional array with an element for each token. */
static int infer__per_token_array(const infer_gguf *gguf, const char *key, infer_value_type type, int32_t size,
                                  const infer_value **out, infer_error *err) {
    *out = NULL;
    if (!infer__gguf_array(gguf, key, INFER__OPTIONAL, type, out, err)) return 0;
    if (!*out || (*out)->count >= (size_t)size) return 1;
    return infer__fail(err, INFER_ERROR_CORRUPT, "key '%s' has %lu elements for %ld tokens", key,
                       (unsigned long)(*out)->count, (long)size);
}

static int infer__vocabulary_read(infer__vocabulary *vocabulary, infer__heap *heap, const infer_gguf *gguf,
                                  infer_error *err) {
    const infer_value *list = NULL, *kinds;
    if (!infer__gguf_array(gguf, "tokenizer.ggml.tokens", INFER__REQUIRED, INFER_VALUE_STRING, &list, err)) return 0;
    if (!list || !list->count) return infer__fail(err, INFER_ERROR_CORRUPT, "the vocabulary is empty");
    const infer_string *names = (const infer_string *)list->elements;
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < list->count; i++) total_bytes += names[i].length + 1;
    if (list->count >= INFER__ID_MASK || total_bytes > INT32_MAX) {
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the vocabulary is above 16 million tokens or 2 GiB");
    }
    vocabulary->size = (int32_t)list->count;
    if (!infer__per_token_array(gguf, "tokenizer.ggml.token_type", INFER_VALUE_I32, vocabulary->size, &kinds, err))
        return 0;
    vocabulary->tokens = INFER__NEW(heap, infer__token, list->count, "tokens", err);
    if (!vocabulary->tokens) return 0;
    vocabulary->bytes = (char *)infer__allocate_raw(heap, (size_t)total_bytes, 1, "tokens' bytes", err);
    if (!vocabulary->bytes) return 0;

    size_t offset = 0;
    for (size_t id = 0; id < list->count; id++) {
        int64_t kind = kinds ? infer_value_element(kinds, id).integer : (int64_t)INFER_TOKEN_NORMAL;
        const size_t size = infer__read_token(vocabulary->spelling, names[id], &kind, vocabulary->bytes + offset);
        if (size > INFER__TOKEN_BYTES_MAX) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "token %lu is longer than %d bytes", (unsigned long)id,
                               INFER__TOKEN_BYTES_MAX);
        }
        const infer__token token = {(uint32_t)offset, (uint16_t)size, (uint8_t)kind, 0};
        vocabulary->tokens[id] = token;
        vocabulary->longest = INFER__MAX(vocabulary->longest, size);
        offset += size;
        vocabulary->bytes[offset++] = '\0';
    }
    return 1;
}

static void infer__vocabulary_free(infer__vocabulary *vocabulary, infer__heap *heap) {
    infer__release(heap, vocabulary->slots);
    infer__release(heap, vocabulary->bytes);
    infer__release(heap, vocabulary->tokens);
}
