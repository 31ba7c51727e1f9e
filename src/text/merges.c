/* Byte-pair merging: neighbouring pieces of a word are joined, the best pair first, until no pair is left.
 * SentencePiece ranks a pair by the score of the token that it makes, and BPE by its place in a list. */

#define INFER__NO_RANK UINT32_MAX

typedef struct infer__merge {
    uint32_t left_size;
    uint32_t next; /* the rank of another merge that makes the same token */
} infer__merge;

/* Merges are filed under the token that they make, so the vocabulary's index is the only hash table. */
typedef struct infer__ranks {
    uint32_t *of_token;   /* the best rank that makes it; lower is better */
    infer__merge *merges; /* by rank; NULL for SentencePiece */
} infer__ranks;

static void infer__ranks_free(infer__ranks *ranks, infer__heap *heap) {
    infer__release(heap, ranks->merges);
    infer__release(heap, ranks->of_token);
}

static int infer__ranks_read_scores(infer__ranks *ranks, const infer__vocabulary *vocabulary, infer__heap *heap,
                                    const infer_gguf *gguf, infer_error *err) {
    const infer_value *scores;
    if (!infer__per_token_array(gguf, "tokenizer.ggml.scores", INFER_VALUE_F32, vocabulary->size, &scores, err))
        return 0;
    ranks->of_token = INFER__NEW(heap, uint32_t, (size_t)vocabulary->size, "tokens' ranks", err);
    if (!ranks->of_token) return 0;
    for (size_t id = 0; scores && id < (size_t)vocabulary->size; id++) {
        const float score = (float)infer_value_element(scores, id).number;
        uint32_t bits;
        memcpy(&bits, &score, sizeof bits);
        /* A float's bits order its magnitude, so this falls as the score rises, and both zeros rank the same. */
        ranks->of_token[id] = bits >> 31 ? bits : 0x80000000u - bits;
    }
    return 1;
}

/* Lists of merges mostly follow the order of the tokens, so two guesses spare most look-ups. */
static int32_t infer__find_merged(const infer__vocabulary *vocabulary, const char *bytes, size_t size, int32_t last) {
    for (int32_t id = last; id >= 0 && id >= last - 1; id--) {
        if (infer__token_spells(vocabulary, id, bytes, size) && vocabulary->tokens[id].kind == INFER_TOKEN_NORMAL)
            return id;
    }
    return infer__vocabulary_find(vocabulary, bytes, size);
}

static int infer__ranks_read_merges(infer__ranks *ranks, const infer__vocabulary *vocabulary, infer__heap *heap,
                                    const infer_gguf *gguf, infer_error *err) {
    const infer_value *list = NULL;
    if (!infer__gguf_array(gguf, "tokenizer.ggml.merges", INFER__REQUIRED, INFER_VALUE_STRING, &list, err) || !list)
        return 0;
    if (list->count > INT32_MAX) return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the tokenizer has too many merges");
    ranks->of_token =
        (uint32_t *)infer__allocate_raw(heap, (size_t)vocabulary->size, sizeof(uint32_t), "tokens' ranks", err);
    if (!ranks->of_token) return 0;
    for (int32_t id = 0; id < vocabulary->size; id++) ranks->of_token[id] = INFER__NO_RANK;
    ranks->merges = (infer__merge *)infer__allocate_raw(heap, list->count, sizeof(infer__merge), "merges", err);
    if (!ranks->merges) return 0;

    int32_t last = INFER__NO_TOKEN;
    for (size_t rank = list->count; rank--;) { /* backwards, which leaves each token's best merge first */
        const infer_string text = ((const infer_string *)list->elements)[rank];
        const char *space = text.length > 2 ? (const char *)memchr(text.data + 1, ' ', text.length - 2) : NULL;
        if (!space) {
            return infer__fail(err, INFER_ERROR_CORRUPT, "merge %lu is not two tokens with a space between them",
                               (unsigned long)rank);
        }
        char bytes[INFER__TOKEN_BYTES_MAX * INFER__SPACE_MARK_SIZE + 1];
        if (text.length > sizeof bytes) continue; /* too long to make any token */
        const size_t split = (size_t)(space - text.data);
        const size_t left_size = infer__unspell(vocabulary->spelling, text.data, split, bytes);
        const size_t right_size =
            infer__unspell(vocabulary->spelling, space + 1, text.length - split - 1, bytes + left_size);
        last = infer__find_merged(vocabulary, bytes, left_size + right_size, last);
        if (last == INFER__NO_TOKEN) continue;
        ranks->merges[rank].left_size = (uint32_t)left_size;
        ranks->merges[rank].next = ranks->of_token[last];
        ranks->of_token[last] = (uint32_t)rank;
    }
    return 1;
}

static uint32_t infer__rank_of(const infer__ranks *ranks, int32_t token, size_t left_size) {
    uint32_t rank = ranks->of_token[token];
    if (!ranks->merges) return rank;
    while (rank != INFER__NO_RANK && ranks->merges[rank].left_size != left_size) rank = ranks->merges[rank].next;
    return rank;
}

/* ---- Merging one word, in O(n log n) ---- */

/* Lies at the offset of its first byte. */
typedef struct infer__piece {
    uint32_t previous, end; /* `end` is 0 once the piece has joined the one before it */
    int32_t token;
} infer__piece;

typedef struct infer__pair {
    uint64_t order; /* the rank above the start: the best first, and of equals the leftmost */
    uint32_t end;
    int32_t token;
} infer__pair;

typedef struct infer__merger {
    const infer__vocabulary *vocabulary;
    const infer__ranks *ranks;
    const char *word;
    uint32_t word_size;
    infer__piece *pieces;
    infer__pair *pairs; /* a binary heap; pairs that a merge has broken stay until they are popped */
    size_t pair_count, piece_capacity, pair_capacity;
} infer__merger;

static void infer__merger_free(infer__merger *merger, infer__heap *heap) {
    infer__release(heap, merger->pairs);
    infer__release(heap, merger->pieces);
}

/* Queues the piece at `start` and the one after it, if they can merge. */
static void infer__merger_offer(infer__merger *merger, uint32_t start) {
    const uint32_t middle = merger->pieces[start].end;
    if (middle == merger->word_size) return;
    const uint32_t end = merger->pieces[middle].end;
    const int32_t token = infer__vocabulary_find(merger->vocabulary, merger->word + start, end - start);
    if (token == INFER__NO_TOKEN) return;
    const uint32_t rank = infer__rank_of(merger->ranks, token, middle - start);
    if (rank == INFER__NO_RANK) return;

    const infer__pair pair = {(uint64_t)rank << 32 | start, end, token};
    infer__pair *pairs = merger->pairs;
    size_t at = merger->pair_count++;
    for (; at && pairs[(at - 1) / 2].order > pair.order; at = (at - 1) / 2) pairs[at] = pairs[(at - 1) / 2];
    pairs[at] = pair;
}

static infer__pair infer__merger_pop(infer__merger *merger) {
    infer__pair *pairs = merger->pairs;
    const size_t count = --merger->pair_count;
    const infer__pair best = pairs[0], moved = pairs[count];
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && pairs[child + 1].order < pairs[child].order;
        if (moved.order <= pairs[child].order) break;
        pairs[at] = pairs[child];
        at = child;
    }
    pairs[at] = moved;
    return best;
}

/* The first pieces are bytes in a byte-level vocabulary, and characters in others. */
static void infer__merger_cut(infer__merger *merger) {
    const infer__vocabulary *vocabulary = merger->vocabulary;
    for (uint32_t start = 0, previous = 0; start < merger->word_size;) {
        const char *bytes = merger->word + start;
        infer__piece piece = {previous, start + 1, vocabulary->byte_tokens[(unsigned char)*bytes]};
        if (vocabulary->spelling != INFER__SPELLING_BYTE_LEVEL) {
            uint32_t code_point;
            const size_t size = infer__utf8_decode(bytes, merger->word_size - start, &code_point);
            piece.end = start + (uint32_t)size;
            piece.token = infer__vocabulary_find(vocabulary, bytes, size);
        }
        merger->pieces[start] = piece;
        previous = start;
        start = piece.end;
    }
}

/* Leaves the result in `merger->pieces`, from offset 0 on. A piece that no token spells has INFER__NO_TOKEN. */
static int infer__merge_word(infer__merger *merger, infer__heap *heap, const char *word, size_t size,
                             infer_error *err) {
    /* Each merge takes one pair and queues two at most. */
    if (!INFER__RESERVE(heap, merger->pieces, merger->piece_capacity, size, "a word's pieces", err) ||
        !INFER__RESERVE(heap, merger->pairs, merger->pair_capacity, 2 * size, "a word's pairs", err)) {
        return 0;
    }
    infer__piece *pieces = merger->pieces;
    merger->word = word;
    merger->word_size = (uint32_t)size;
    infer__merger_cut(merger);
    for (uint32_t start = 0; start < size; start = pieces[start].end) infer__merger_offer(merger, start);

    while (merger->pair_count) {
        const infer__pair pair = infer__merger_pop(merger);
        const uint32_t start = (uint32_t)pair.order, middle = pieces[start].end;
        if (!middle || middle == size || pieces[middle].end != pair.end) continue;
        pieces[start].end = pair.end;
        pieces[start].token = pair.token;
        pieces[middle].end = 0;
        if (pair.end < size) pieces[pair.end].previous = start;
        if (start) infer__merger_offer(merger, pieces[start].previous);
        infer__merger_offer(merger, start);
    }
    return 1;
}
