/* ======== Tokenizers ======== */

/* Turns text into token ids and back. It never changes, so threads may share it. */
typedef struct infer_tokenizer infer_tokenizer;

/* Copies what it needs, so the file may be freed first. The file need hold no weights. */
INFER_API infer_tokenizer *infer_tokenizer_new(const infer_gguf *gguf, const infer_host *host, infer_error *err);

INFER_API void infer_tokenizer_free(infer_tokenizer *tokenizer);

typedef struct infer_vocabulary {
    int32_t size;     /* ids go from 0 to size - 1 */
    int32_t bos, eos; /* the tokens that begin and end a text; -1 if there is none */
} infer_vocabulary;

INFER_API infer_vocabulary infer_tokenizer_vocabulary(const infer_tokenizer *tokenizer);

/* The numbers are GGUF's. */
typedef enum infer_token_kind {
    INFER_TOKEN_INVALID = 0, /* the id is out of range */
    INFER_TOKEN_NORMAL,
    INFER_TOKEN_UNKNOWN,      /* stands for text that no other token spells */
    INFER_TOKEN_CONTROL,      /* such as <|im_start|> */
    INFER_TOKEN_USER_DEFINED, /* such as <think>: matched whole wherever the text spells it */
    INFER_TOKEN_UNUSED,
    INFER_TOKEN_BYTE /* one byte of a character that has no token */
} infer_token_kind;

typedef struct infer_token_info {
    infer_string bytes; /* what it stands for, which may be part of a character. The tokenizer's; a NUL follows */
    infer_token_kind kind;
    int ends_generation;
} infer_token_info;

INFER_API infer_token_info infer_tokenizer_token(const infer_tokenizer *tokenizer, int32_t id);

/* Flags for the two functions below. */
enum {
    /* Adds BOS and EOS if the file asks for them and the text does not already have them. */
    INFER_TOKENIZE_ADD_BOS_EOS = 1,
    /* Reads and writes control tokens by their names. Leave it off for text from users, which then stays text. */
    INFER_TOKENIZE_CONTROL = 2
};

/* Stores the first `capacity` ids and returns how many the whole text has, which is never above 2 * length + 2. The
 * text is any bytes, up to 1 GiB. Empty text may have no ids, so only `err` tells it from a failure. */
INFER_API size_t infer_tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                                int32_t *ids, size_t capacity, infer_error *err);

/* As snprintf: stores what fits of the tokens' bytes and a NUL, and returns their whole length without the NUL. The
 * bytes are exact, so they are valid UTF-8 only if the tokens spell that. An id out of range is an error. */
INFER_API size_t infer_detokenize(const infer_tokenizer *tokenizer, const int32_t *ids, size_t count, unsigned flags,
                                  char *text, size_t capacity, infer_error *err);
