/* The tokenizer's handle, built from a file's metadata. */

typedef enum infer__text_model {
    INFER__TEXT_SENTENCEPIECE, /* Gemma 4's BPE too, which differs only in how it ranks pairs */
    INFER__TEXT_BYTE_LEVEL,
    INFER__TEXT_WORDPIECE
} infer__text_model;

struct infer_tokenizer {
    infer__heap heap;
    infer__text_model model;
    infer__vocabulary vocabulary;
    infer__ranks ranks;
    infer__special_node *specials;
    const infer__pretokenizer *pretokenizer; /* byte-level BPE's */
    /* SentencePiece's: bit b of row a says that some token holds byte a before byte b. No merge crosses between two
     * bytes that no token joins, so the text can be cut there into short words. */
    uint8_t joined[256][256 / 8];
    int32_t bos, eos, unknown;
    int adds_bos, adds_eos;
    int adds_space;          /* before the text, and after each special token */
    int ranks_by_score;      /* rather than by a list of merges */
    int trims_after_special; /* Phi-3 drops white space after its chat tokens */
    int folds;               /* WordPiece's: lower case and no accents */
};

/* Each of these three sets a model's defaults, which the keys that all models share then override. */

static int infer__tokenizer_use_sentencepiece(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    const char *architecture = "";
    if (!infer__gguf_string(gguf, "general.architecture", INFER__OPTIONAL, &architecture, err)) return 0;
    tokenizer->model = INFER__TEXT_SENTENCEPIECE;
    tokenizer->unknown = 0;
    tokenizer->bos = 1;
    tokenizer->eos = 2;
    tokenizer->adds_bos = tokenizer->adds_space = tokenizer->ranks_by_score = 1;
    tokenizer->trims_after_special = !strcmp(architecture, "phi3"); /* GGUF has no key for it */
    return infer__gguf_bool(gguf, "tokenizer.ggml.add_space_prefix", INFER__OPTIONAL, &tokenizer->adds_space, err);
}

static int infer__tokenizer_use_byte_level(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    const char *name = "";
    if (!infer__gguf_string(gguf, "tokenizer.ggml.pre", INFER__REQUIRED, &name, err)) return 0;
    tokenizer->pretokenizer = infer__find_pretokenizer(name);
    if (!tokenizer->pretokenizer)
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "unsupported pre-tokenizer '%s'", name);
    tokenizer->model = INFER__TEXT_BYTE_LEVEL;
    tokenizer->vocabulary.spelling = INFER__SPELLING_BYTE_LEVEL;
    tokenizer->adds_bos = (tokenizer->pretokenizer->flags & INFER__ADDS_BOS) != 0;
    return 1;
}

static int infer__tokenizer_use_wordpiece(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    tokenizer->model = INFER__TEXT_WORDPIECE;
    tokenizer->unknown = 100;
    tokenizer->bos = 101;
    tokenizer->eos = 102;
    tokenizer->adds_space = tokenizer->folds = 1;
    if (!infer__gguf_bool(gguf, "tokenizer.ggml.normalizer.lowercase", INFER__OPTIONAL, &tokenizer->folds, err))
        return 0;
    int strips_accents = tokenizer->folds;
    if (!infer__gguf_bool(gguf, "tokenizer.ggml.normalizer.strip_accents", INFER__OPTIONAL, &strips_accents, err))
        return 0;
    if (strips_accents == tokenizer->folds) return 1;
    return infer__fail(err, INFER_ERROR_UNSUPPORTED,
                       "unsupported WordPiece normalizer: lowercase and strip_accents differ");
}

/* Files write 4294967295 or -1 for "none", so an id out of range leaves the default in `*id`, if that is in range. */
static int infer__tokenizer_read_id(const infer_tokenizer *tokenizer, const infer_gguf *gguf, const char *key,
                                    int32_t *id, infer_error *err) {
    const infer_value *value = infer_gguf_value(gguf, key);
    if (*id >= tokenizer->vocabulary.size) *id = INFER__NO_TOKEN;
    if (!value) return 1;
    if (!infer__value_is_integer(value->type)) return infer__gguf_mistyped(key, "an integer", err);
    if (value->integer >= 0 && value->integer < tokenizer->vocabulary.size) *id = (int32_t)value->integer;
    return 1;
}

static int infer__tokenizer_read_ids(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    static const char *const ending_keys[] = {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id",
                                              "tokenizer.ggml.fim_pad_token_id", "tokenizer.ggml.fim_rep_token_id",
                                              "tokenizer.ggml.fim_sep_token_id"};
    if (!infer__tokenizer_read_id(tokenizer, gguf, "tokenizer.ggml.bos_token_id", &tokenizer->bos, err) ||
        !infer__tokenizer_read_id(tokenizer, gguf, "tokenizer.ggml.eos_token_id", &tokenizer->eos, err) ||
        !infer__tokenizer_read_id(tokenizer, gguf, "tokenizer.ggml.unknown_token_id", &tokenizer->unknown, err) ||
        !infer__gguf_bool(gguf, "tokenizer.ggml.add_bos_token", INFER__OPTIONAL, &tokenizer->adds_bos, err) ||
        !infer__gguf_bool(gguf, "tokenizer.ggml.add_eos_token", INFER__OPTIONAL, &tokenizer->adds_eos, err)) {
        return 0;
    }
    infer__token *tokens = tokenizer->vocabulary.tokens;
    infer__mark_ending_names(&tokenizer->vocabulary);
    if (tokenizer->eos != INFER__NO_TOKEN) tokens[tokenizer->eos].ends_generation = 1;
    for (size_t i = 0; i < INFER__COUNT(ending_keys); i++) {
        int32_t id = INFER__NO_TOKEN;
        if (!infer__tokenizer_read_id(tokenizer, gguf, ending_keys[i], &id, err)) return 0;
        if (id != INFER__NO_TOKEN) tokens[id].ends_generation = 1;
    }
    return 1;
}

static void infer__tokenizer_note_joins(infer_tokenizer *tokenizer) {
    const infer__vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (vocabulary->tokens[id].kind != INFER_TOKEN_NORMAL) continue;
        const unsigned char *bytes = (const unsigned char *)infer__token_bytes(vocabulary, id);
        for (size_t i = 1; i < vocabulary->tokens[id].size; i++) {
            tokenizer->joined[bytes[i - 1]][bytes[i] / 8] |= (uint8_t)(1 << bytes[i] % 8);
        }
    }
}

static int infer__tokenizer_read_model(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    const char *model = "";
    if (!infer__gguf_string(gguf, "tokenizer.ggml.model", INFER__REQUIRED, &model, err)) return 0;
    tokenizer->bos = tokenizer->eos = tokenizer->unknown = INFER__NO_TOKEN;
    if (!strcmp(model, "llama")) return infer__tokenizer_use_sentencepiece(tokenizer, gguf, err);
    if (!strcmp(model, "gpt2")) return infer__tokenizer_use_byte_level(tokenizer, gguf, err);
    if (!strcmp(model, "bert")) return infer__tokenizer_use_wordpiece(tokenizer, gguf, err);
    if (strcmp(model, "gemma4") != 0)
        return infer__fail(err, INFER_ERROR_UNSUPPORTED, "unsupported tokenizer model '%s'", model);
    tokenizer->model = INFER__TEXT_SENTENCEPIECE;
    return 1;
}

/* Some models cannot do without their BOS or EOS, whatever the file says. */
static int infer__tokenizer_require_ends(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    const int is_gemma4 = tokenizer->model == INFER__TEXT_SENTENCEPIECE && !tokenizer->ranks_by_score;
    if (is_gemma4) tokenizer->adds_bos = 1;
    if (tokenizer->model != INFER__TEXT_WORDPIECE) return 1;
    tokenizer->adds_bos = tokenizer->adds_eos = 1;
    return infer__tokenizer_read_id(tokenizer, gguf, "tokenizer.ggml.cls_token_id", &tokenizer->bos, err) &&
           infer__tokenizer_read_id(tokenizer, gguf, "tokenizer.ggml.seperator_token_id" /* sic */, &tokenizer->eos,
                                    err);
}

static int infer__tokenizer_build(infer_tokenizer *tokenizer, const infer_gguf *gguf, infer_error *err) {
    infer__heap *heap = &tokenizer->heap;
    infer__vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!infer__tokenizer_read_model(tokenizer, gguf, err) || !infer__vocabulary_read(vocabulary, heap, gguf, err) ||
        !infer__tokenizer_read_ids(tokenizer, gguf, err) || !infer__tokenizer_require_ends(tokenizer, gguf, err) ||
        !infer__vocabulary_index(vocabulary, heap, err)) {
        return 0;
    }
    tokenizer->specials = infer__specials_new(vocabulary, heap, err);
    if (!tokenizer->specials) return 0;
    if (tokenizer->model == INFER__TEXT_WORDPIECE) return 1;
    if (tokenizer->model == INFER__TEXT_SENTENCEPIECE) infer__tokenizer_note_joins(tokenizer);
    if (tokenizer->ranks_by_score) return infer__ranks_read_scores(&tokenizer->ranks, vocabulary, heap, gguf, err);
    return infer__ranks_read_merges(&tokenizer->ranks, vocabulary, heap, gguf, err);
}

INFER_API infer_tokenizer *infer_tokenizer_new(const infer_gguf *gguf, const infer_host *host, infer_error *err) {
    infer__clear_error(err);
    if (!gguf) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "infer_tokenizer_new needs a file");
        return NULL;
    }
    infer_tokenizer *tokenizer = (infer_tokenizer *)infer__handle_new(host, sizeof *tokenizer, "tokenizer", err);
    if (tokenizer && infer__tokenizer_build(tokenizer, gguf, err)) return tokenizer;
    infer_tokenizer_free(tokenizer);
    return NULL;
}

INFER_API void infer_tokenizer_free(infer_tokenizer *tokenizer) {
    if (!tokenizer) return;
    infer__release(&tokenizer->heap, tokenizer->specials);
    infer__ranks_free(&tokenizer->ranks, &tokenizer->heap);
    infer__vocabulary_free(&tokenizer->vocabulary, &tokenizer->heap);
    infer__handle_free(tokenizer);
}

INFER_API infer_vocabulary infer_tokenizer_vocabulary(const infer_tokenizer *tokenizer) {
    infer_vocabulary vocabulary = {0, INFER__NO_TOKEN, INFER__NO_TOKEN};
    if (!tokenizer) return vocabulary;
    vocabulary.size = tokenizer->vocabulary.size;
    vocabulary.bos = tokenizer->bos;
    vocabulary.eos = tokenizer->eos;
    return vocabulary;
}

INFER_API infer_token_info infer_tokenizer_token(const infer_tokenizer *tokenizer, int32_t id) {
    infer_token_info info = {{"", 0}, INFER_TOKEN_INVALID, 0};
    if (!tokenizer || id < 0 || id >= tokenizer->vocabulary.size) return info;
    const infer__token *token = &tokenizer->vocabulary.tokens[id];
    info.bytes.data = infer__token_bytes(&tokenizer->vocabulary, id);
    info.bytes.length = token->size;
    info.kind = (infer_token_kind)token->kind;
    info.ends_generation = token->ends_generation;
    return info;
}
