/* Ids to text: all at once, or a token at a time in whole characters. */

/* The bytes that a token adds to a text. `*at_start` is set at the start and after BOS, where the space that
 * SentencePiece puts before a text is taken off again. */
static infer_string infer__token_text(const infer_tokenizer *tokenizer, int32_t id, unsigned flags, int *at_start) {
    const infer_token_info token = infer_tokenizer_token(tokenizer, id);
    infer_string text = token.bytes;
    const int is_control = token.kind == INFER_TOKEN_CONTROL || token.kind == INFER_TOKEN_UNKNOWN;
    if (token.kind == INFER_TOKEN_UNUSED || (is_control && !(flags & INFER_TOKENIZE_CONTROL))) text.length = 0;
    if (*at_start && tokenizer->adds_space && token.kind == INFER_TOKEN_NORMAL && text.data[0] == ' ') {
        text.data++;
        text.length--;
    }
    *at_start = id == tokenizer->bos;
    return text;
}

INFER_API size_t infer_detokenize(const infer_tokenizer *tokenizer, const int32_t *ids, size_t count, unsigned flags,
                                  char *text, size_t capacity, infer_error *err) {
    infer__clear_error(err);
    if (!tokenizer || (!ids && count) || (!text && capacity)) {
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT,
                                   "infer_detokenize was given a NULL tokenizer, list or buffer");
    }
    if (capacity) text[0] = '\0';
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= 0 && ids[i] < tokenizer->vocabulary.size) continue;
        return (size_t)infer__fail(err, INFER_ERROR_ARGUMENT, "token id %ld is outside the vocabulary of %ld",
                                   (long)ids[i], (long)tokenizer->vocabulary.size);
    }
    size_t length = 0;
    int at_start = 1;
    for (size_t i = 0; i < count; i++) {
        const infer_string piece = infer__token_text(tokenizer, ids[i], flags, &at_start);
        if (length < capacity) memcpy(text + length, piece.data, INFER__MIN(piece.length, capacity - length));
        length += piece.length;
    }
    if (capacity) text[INFER__MIN(length, capacity - 1)] = '\0';
    return length;
}

/* ---- Streaming ---- */

enum {
    INFER__DECODER_BYTES = INFER__UTF8_MAX - 1 + INFER__TOKEN_BYTES_MAX,
    INFER__REPLACEMENT_BYTES = 3 /* in U+FFFD, which may stand for one byte */
};

/* Allocates nothing. The strings that it returns last until its next call. */
typedef struct infer__decoder {
    const infer_tokenizer *tokenizer;
    unsigned flags;
    int at_start;
    size_t held; /* bytes of an unfinished character, at the front of `bytes` */
    char bytes[INFER__DECODER_BYTES];
    char text[INFER__DECODER_BYTES * INFER__REPLACEMENT_BYTES + 1];
} infer__decoder;

/* `previous` is the token before the first that will be pushed, or INFER__NO_TOKEN. `flags` are infer_detokenize's. */
static void infer__decoder_start(infer__decoder *decoder, const infer_tokenizer *tokenizer, int32_t previous,
                                 unsigned flags) {
    decoder->tokenizer = tokenizer;
    decoder->flags = flags;
    decoder->at_start = previous == INFER__NO_TOKEN || previous == tokenizer->bos;
    decoder->held = 0;
}

/* Hands out the first `size` bytes. A NUL would cut the string short, so it becomes U+FFFD as invalid bytes do. */
static const char *infer__decoder_release(infer__decoder *decoder, size_t size) {
    char *out = decoder->text;
    for (size_t i = 0; i < size;) {
        uint32_t code_point;
        i += infer__utf8_decode(decoder->bytes + i, size - i, &code_point);
        out += infer__utf8_encode(code_point ? code_point : (uint32_t)INFER__REPLACEMENT_CHARACTER, out);
    }
    *out = '\0';
    decoder->held -= size;
    memmove(decoder->bytes, decoder->bytes + size, decoder->held);
    return decoder->text;
}

/* The characters that the token completes, often "". An id out of range adds nothing. */
static const char *infer__decoder_push(infer__decoder *decoder, int32_t id) {
    const infer_string piece = infer__token_text(decoder->tokenizer, id, decoder->flags, &decoder->at_start);
    memcpy(decoder->bytes + decoder->held, piece.data, piece.length);
    decoder->held += piece.length;
    return infer__decoder_release(decoder, decoder->held - infer__utf8_unfinished(decoder->bytes, decoder->held));
}

/* U+FFFD if the text ended inside a character, and otherwise "". */
static const char *infer__decoder_flush(infer__decoder *decoder) {
    return infer__decoder_release(decoder, decoder->held);
}
