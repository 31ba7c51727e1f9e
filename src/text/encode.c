/* Text to ids. Special tokens are taken out first; each model then cuts what lies between them into words. */

enum { INFER__TEXT_BYTES_MAX = 1 << 30 };

/* One call's state. It has its own heap, since threads share the tokenizer. */
typedef struct infer__encoder {
    const infer_tokenizer *tokenizer;
    infer__heap heap;
    infer_error *err;
    infer__merger merger;
    char *normalized;
    size_t normalized_capacity;
    int32_t *ids;
    size_t count, capacity; /* `count` goes on past `capacity` */
} infer__encoder;

static void infer__emit_token(infer__encoder *encoder, int32_t id) {
    if (id == INFER__NO_TOKEN) return;
    if (encoder->count < encoder->capacity) encoder->ids[encoder->count] = id;
    encoder->count++;
}

/* Spells a piece that has no token in byte tokens. Where those are missing too, the models' own tokenizers give the
 * unknown token (SentencePiece) or nothing (byte-level BPE). */
static void infer__emit_bytes(infer__encoder *encoder, const char *bytes, size_t size) {
    const infer_tokenizer *tokenizer = encoder->tokenizer;
    const int32_t *byte_tokens = tokenizer->vocabulary.byte_tokens;
    for (size_t i = 0; i < size; i++) {
        if (byte_tokens[(unsigned char)bytes[i]] != INFER__NO_TOKEN) continue;
        if (tokenizer->model != INFER__TEXT_BYTE_LEVEL) infer__emit_token(encoder, tokenizer->unknown);
        return;
    }
    for (size_t i = 0; i < size; i++) infer__emit_token(encoder, byte_tokens[(unsigned char)bytes[i]]);
}

static int infer__emit_merged(infer__encoder *encoder, const char *word, size_t size) {
    if (!infer__merge_word(&encoder->merger, &encoder->heap, word, size, encoder->err)) return 0;
    const infer__piece *pieces = encoder->merger.pieces;
    for (size_t start = 0; start < size; start = pieces[start].end) {
        if (pieces[start].token == INFER__NO_TOKEN) {
            infer__emit_bytes(encoder, word + start, pieces[start].end - start);
        } else {
            infer__emit_token(encoder, pieces[start].token);
        }
    }
    return 1;
}

static int infer__encode_byte_level(infer__encoder *encoder, const char *text, const char *end) {
    const infer_tokenizer *tokenizer = encoder->tokenizer;
    const int takes_whole_words = (tokenizer->pretokenizer->flags & INFER__WHOLE_WORDS) != 0;
    infer__splitter splitter;
    infer__splitter_start(&splitter, tokenizer->pretokenizer, text, end);
    while (splitter.at < end) {
        const char *word = splitter.at;
        infer__splitter_advance(&splitter);
        const size_t size = (size_t)(splitter.at - word);
        const int32_t whole =
            takes_whole_words ? infer__vocabulary_find(&tokenizer->vocabulary, word, size) : INFER__NO_TOKEN;
        if (whole != INFER__NO_TOKEN) {
            infer__emit_token(encoder, whole);
        } else if (!infer__emit_merged(encoder, word, size)) {
            return 0;
        }
    }
    return 1;
}

static int infer__encode_sentencepiece(infer__encoder *encoder, const char *text, const char *end) {
    const infer_tokenizer *tokenizer = encoder->tokenizer;
    const size_t length = (size_t)(end - text);
    if (!INFER__RESERVE(&encoder->heap, encoder->normalized, encoder->normalized_capacity, length + 1,
                        "normalized text", encoder->err)) {
        return 0;
    }
    char *normalized = encoder->normalized;
    size_t size = 0;
    if (tokenizer->adds_space) normalized[size++] = ' ';
    size += infer__unspell_space_marks(text, length, normalized + size);

    size_t start = 0;
    for (size_t i = 1; i < size; i++) {
        const unsigned char before = (unsigned char)normalized[i - 1], byte = (unsigned char)normalized[i];
        const int continues_character = (byte & 0xc0) == 0x80;
        if (continues_character || (tokenizer->joined[before][byte / 8] >> byte % 8 & 1)) continue;
        if (!infer__emit_merged(encoder, normalized + start, i - start)) return 0;
        start = i;
    }
    return infer__emit_merged(encoder, normalized + start, size - start);
}

static void infer__encode_wordpiece(infer__encoder *encoder, const char *text, const char *end) {
    const infer_tokenizer *tokenizer = encoder->tokenizer;
    infer__wordpiece_reader reader = {text, end, tokenizer->folds, {0}, 0, 0};
    infer__wordpiece_word word;
    while (infer__wordpiece_read_word(&reader, &word)) {
        int32_t ids[INFER__WORDPIECE_CHARACTERS];
        const size_t count = infer__wordpiece_match(&tokenizer->vocabulary, &word, ids);
        if (!count) infer__emit_token(encoder, tokenizer->unknown);
        for (size_t i = 0; i < count; i++) infer__emit_token(encoder, ids[i]);
    }
}

/* Phi-3's tokenizer.json marks every special token "rstrip" but these three. */
static const char *infer__trim_after_special(const infer_tokenizer *tokenizer, int32_t id, const char *at,
                                             const char *end) {
    static const char *const untrimmed[] = {"<unk>", "<s>", "<|endoftext|>"};
    if (infer__is_among(infer__token_bytes(&tokenizer->vocabulary, id), untrimmed, INFER__COUNT(untrimmed))) return at;
    return infer__skip_all(at, end, INFER__CLASS_SPACE);
}

static int infer__encode_plain(infer__encoder *encoder, const char *text, const char *end) {
    if (encoder->tokenizer->model == INFER__TEXT_BYTE_LEVEL) return infer__encode_byte_level(encoder, text, end);
    if (encoder->tokenizer->model == INFER__TEXT_SENTENCEPIECE) return infer__encode_sentencepiece(encoder, text, end);
    infer__encode_wordpiece(encoder, text, end);
    return 1;
}

static int infer__encode(infer__encoder *encoder, const char *text, const char *end, const char *foreign,
                         unsigned flags) {
    const infer_tokenizer *tokenizer = encoder->tokenizer;
    const infer__vocabulary *vocabulary = &tokenizer->vocabulary;
    const int reads_control = (flags & INFER_TOKENIZE_CONTROL) != 0,
              adds_ends = (flags & INFER_TOKENIZE_ADD_BOS_EOS) != 0;
    const int adds_bos = adds_ends && tokenizer->adds_bos;
    if (adds_bos) infer__emit_token(encoder, tokenizer->bos);

    int32_t special = INFER__NO_TOKEN;
    for (const char *at = text; at < end;) {
        const char *found = infer__find_special(tokenizer->specials, vocabulary, at, end, reads_control,
                                                foreign ? foreign + (at - text) : NULL, &special);
        if (found > at && !infer__encode_plain(encoder, at, found)) return 0;
        if (special == INFER__NO_TOKEN) break;
        const int repeats_bos = adds_bos && found == text && special == tokenizer->bos;
        if (!repeats_bos) infer__emit_token(encoder, special);
        at = found + vocabulary->tokens[special].size;
        if (tokenizer->trims_after_special) at = infer__trim_after_special(tokenizer, special, at, end);
    }
    if (adds_ends && tokenizer->adds_eos && special != tokenizer->eos) infer__emit_token(encoder, tokenizer->eos);
    return 1;
}

/* infer_tokenize, with infer__find_special's `foreign`. */
static size_t infer__tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length, const char *foreign,
                              unsigned flags, int32_t *ids, size_t capacity, infer_error *err) {
    if (length > INFER__TEXT_BYTES_MAX)
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT, "the text is longer than 1 GiB");
    if (!text) text = "";

    infer__encoder encoder;
    INFER__ZERO(encoder);
    infer__heap_init(&encoder.heap, &tokenizer->heap.host, "tokenizing");
    encoder.tokenizer = tokenizer;
    encoder.err = err;
    encoder.merger.vocabulary = &tokenizer->vocabulary;
    encoder.merger.ranks = &tokenizer->ranks;
    encoder.ids = ids;
    encoder.capacity = capacity;
    const int encoded = infer__encode(&encoder, text, text + length, foreign, flags);
    infer__merger_free(&encoder.merger, &encoder.heap);
    infer__release(&encoder.heap, encoder.normalized);
    infer__heap_report_leaks(&encoder.heap);
    return encoded ? encoder.count : 0;
}

INFER_API size_t infer_tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                                int32_t *ids, size_t capacity, infer_error *err) {
    infer__clear_error(err);
    if (!tokenizer || (!text && length) || (!ids && capacity)) {
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT,
                                   "infer_tokenize was given a NULL tokenizer, text or buffer");
    }
    return infer__tokenize(tokenizer, text, length, NULL, flags, ids, capacity, err);
}
