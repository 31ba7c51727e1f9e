/* ======== Contexts ======== */

/* What a model has read, in one or more sequences of tokens, and the means to go on. One thread at a time may use it.
 * Its key-value cache grows as it fills, so there is no size to choose. */
typedef struct infer_context infer_context;

/* How keys and values are kept. The 8-bit and 4-bit forms take 53% and 28% of the room, and change results a little. */
typedef enum infer_cache_type { INFER_CACHE_F16 = 0, INFER_CACHE_Q8_0, INFER_CACHE_Q4_0 } infer_cache_type;

/* How tokens are chosen. The stages run in this order. Zero means the default, and INFER_OFF turns a stage off. Equal
 * logits rank by id, lowest first. */
typedef struct infer_sampling {
    int32_t top_k;     /* keep this many of the likeliest tokens; 40. Up to 128, a GPU picks them out itself */
    float top_p;       /* then the fewest whose probabilities add up to this; 0.95 */
    float min_p;       /* then those at least this fraction as likely as the best; 0.05 */
    float temperature; /* divides the logits before the draw; 0.8. INFER_OFF always takes the likeliest token */
    uint64_t seed;     /* the default differs each time */
} infer_sampling;

enum { INFER_OFF = -1, INFER_MAX_SEQUENCES = 65536, INFER_MAX_LENGTH = 1 << 24, INFER_MAX_BATCH_ROWS = 65536 };

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_context_options {
    uint32_t max_length;    /* of each sequence, in tokens. The default is the trained length, which this may exceed */
    uint32_t batch_rows;    /* tokens computed at once; longer input is read in pieces. The default suits the device */
    uint32_t batch_outputs; /* how many of those may be outputs, each with room for its logits; 64 */
    infer_cache_type key_type, value_type;
    infer_sampling sampling;
    int control_tokens; /* infer_prompt reads names such as <|im_start|> as control tokens. Not for text from users */
    int profile;        /* time each step for infer_profile, at some cost in speed */
} infer_context_options;

/* The model must outlive the context, which allocates and logs through the model's infer_host. */
INFER_API infer_context *infer_context_new(const infer_model *model, const infer_context_options *options,
                                           infer_error *err);

/* Accepts NULL. */
INFER_API void infer_context_free(infer_context *context);

/* ---- Generating text. These two work on sequence 0. ---- */

/* Reads `text` after all that was read and generated before, with no chat template. The first text gets the model's BOS
 * token, if it uses one. Each text is tokenized alone, so SentencePiece models put a space before each. A failure
 * leaves the context as it was. */
INFER_API int infer_prompt(infer_context *context, const char *text, infer_error *err);

/* Generates one token and returns the whole UTF-8 characters that it completes, which may be "". They last until the
 * context's next call. Returns NULL when the model ends its text, and on failure: `err` tells the two apart. It
 * allocates nothing but room for the cache to grow. */
INFER_API const char *infer_next(infer_context *context, infer_error *err);

/* ---- Tokens, logits and many sequences ---- */

typedef enum infer_want {
    INFER_WANT_NOTHING = 0,
    INFER_WANT_TOKEN, /* the next token, for infer_sample: the fastest way to generate */
    INFER_WANT_LOGITS /* every token's score, for infer_logits or infer_sample */
} infer_want;

typedef struct infer_row {
    uint32_t sequence; /* any number below INFER_MAX_SEQUENCES; each starts empty */
    int32_t token;
    infer_want want;
} infer_row;

/* Appends each row's token to its sequence, in order. There may be any number of rows, from any mix of sequences. Those
 * that want something are the outputs, numbered from 0, and last until the next infer_eval, infer_prompt or infer_next.
 * If the last row of sequence 0 wants a token, infer_next goes on from it. A failure leaves every sequence as it was,
 * and no outputs. */
INFER_API int infer_eval(infer_context *context, const infer_row *rows, size_t count, infer_error *err);

/* The `vocabulary_size` logits of an output that wanted them. */
INFER_API const float *infer_logits(const infer_context *context, size_t output, infer_error *err);

/* The token chosen for an output, or -1 on failure. From an output that wanted logits, each call draws again. */
INFER_API int32_t infer_sample(infer_context *context, size_t output, infer_error *err);

/* In tokens. The last token from infer_next is counted only once another call has read it. */
INFER_API uint32_t infer_sequence_length(const infer_context *context, uint32_t sequence);

/* Forgets all but the first `length` tokens, and frees their room for any sequence to use. */
INFER_API void infer_sequence_truncate(infer_context *context, uint32_t sequence, uint32_t length);

/* Replaces sequence `to` with `from`. The two share their common part's memory, so this is cheap. */
INFER_API int infer_sequence_copy(infer_context *context, uint32_t to, uint32_t from, infer_error *err);

/* ---- Timings ---- */

/* Totals since the context was made. Generating is a call in which every row wants a token; all else is prompt. */
typedef struct infer_stats {
    uint64_t prompt_tokens, generated_tokens;
    double prompt_seconds, generated_seconds;
    uint64_t cache_bytes, cache_bytes_used;
    uint64_t host_bytes, device_bytes; /* allocated for the context, with its cache */
    uint32_t max_length, batch_rows;   /* the values in use */
} infer_stats;

INFER_API infer_stats infer_context_stats(const infer_context *context);

/* The steps of one name, over all layers. */
typedef struct infer_profile_entry {
    const char *name; /* "qkv", "attention" ...; never freed */
    uint64_t calls;
    double seconds;    /* on the device */
    double bytes;      /* of weights as the file holds them, or of cache, that the steps had to read */
    double operations; /* two for each multiply-add */
} infer_profile_entry;

/* Fills up to `capacity` entries with the work done since the last call, and returns how many it filled: none unless
 * the context was made with `profile`. 16 are enough. */
INFER_API size_t infer_profile(infer_context *context, infer_profile_entry *entries, size_t capacity);
