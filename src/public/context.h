/* ======== Contexts ======== */

/* What a model has read, in one or more sequences of tokens, and the means to go on. One thread at a time may use it.
 * Its key-value cache grows as it fills, so there is no size to choose. */
typedef struct infer_context infer_context;

/* How keys and values are kept. The 8-bit and 4-bit forms take 53% and 28% of the room, and change results a little. */
typedef enum infer_cache_type { INFER_CACHE_F16 = 0, INFER_CACHE_Q8_0, INFER_CACHE_Q4_0 } infer_cache_type;

/* What infer_next and infer_say do when sequence 0 reaches its greatest length. */
typedef enum infer_when_full {
    INFER_FULL_STOP = 0,   /* report it, and forget nothing */
    INFER_FULL_DROP_TURNS, /* hide the oldest turns from the model, never a system message, and read the rest again */
    /* The same, but move the rest down in the cache, which is quicker and not exact. With no turn left to hide, forget
     * the older half of the reply; outside a chat, of all that follows `keep_tokens`. */
    INFER_FULL_SHIFT
} infer_when_full;

enum { INFER_MAX_SEQUENCES = 65536, INFER_MAX_LENGTH = 1 << 24, INFER_MAX_BATCH_ROWS = 65536, INFER_MAX_DRAFT = 31 };

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_context_options {
    uint32_t max_length;    /* of each sequence, in tokens. The default is the trained length, which this may exceed */
    uint32_t batch_rows;    /* tokens computed at once; longer input is read in pieces. The default suits the device */
    uint32_t batch_outputs; /* how many of those may be outputs, each with room for its logits; 64 */
    infer_cache_type key_type, value_type;
    infer_sampling sampling;
    int control_tokens; /* infer_prompt reads names such as <|im_start|> as control tokens. Not for text from users */
    int profile;        /* time each step for infer_profile, at some cost in speed */
    infer_when_full when_full;
    uint32_t keep_tokens; /* at the start, that shifting never forgets. A BOS token is always kept */
    /* Runs of at least this many cached tokens that a new prompt has earlier on are moved there, not computed again.
     * They keep traces of the text that went before them, so this is off by default. */
    uint32_t cache_reuse;
    /* infer_next can guess tokens ahead and check them in one batch. The replies are drawn just as they are without. */
    int draft_from_context;         /* guess that text which came before comes again */
    const infer_model *draft_model; /* or with a small model of the same vocabulary, which must outlive this */
    uint32_t max_draft;             /* tokens guessed at once; 7 */
    /* In seconds; 0.016, or 0.004 if nonblocking. Work goes to a GPU in submissions of about this length, far below any
     * watchdog's limit. */
    double time_budget;
    /* For a frame loop. Prompts and messages are then only queued, and infer_next never waits: it hands a GPU one
     * submission or computes for `time_budget`, and returns "" until a token is ready. It rules out drafts and the
     * scheduler. Other calls still wait, and may undo the batch that infer_next had begun. */
    int nonblocking;
    /* Asked, with `user`, before each batch and about once a `time_budget` during it. An answer other than 0 ends the
     * call with INFER_ERROR_CANCELLED, as any failure would. To cancel from another thread, return an atomic flag. */
    int (*should_stop)(void *user);
    void *user;
} infer_context_options;

/* The model must outlive the context, which allocates and logs through the model's infer_host. */
INFER_API infer_context *infer_context_new(const infer_model *model, const infer_context_options *options,
                                           infer_error *err);

/* Accepts NULL. */
INFER_API void infer_context_free(infer_context *context);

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
 * that want something are the outputs, numbered from 0, and last until the model next reads anything. A failure leaves
 * every sequence as it was, and no outputs. */
INFER_API int infer_eval(infer_context *context, const infer_row *rows, size_t count, infer_error *err);

/* The `vocabulary_size` logits of an output that wanted them. */
INFER_API const float *infer_logits(const infer_context *context, size_t output, infer_error *err);

/* The token chosen for an output, or -1 on failure. From an output that wanted logits, each call draws again. */
INFER_API int32_t infer_sample(infer_context *context, size_t output, infer_error *err);

/* In tokens. The last token from infer_next is counted only once the model has read it, which it does before
 * sequence 0 is added to or copied. */
INFER_API uint32_t infer_sequence_length(const infer_context *context, uint32_t sequence);

/* Forgets all but the first `length` tokens, and frees their room for any sequence to use. */
INFER_API void infer_sequence_truncate(infer_context *context, uint32_t sequence, uint32_t length);

/* Frees the room that the context's cache has and does not use, as after a sequence was truncated. */
INFER_API void infer_context_trim(infer_context *context);

/* Replaces sequence `to` with `from`. The two share their common part's memory, so this is cheap. */
INFER_API int infer_sequence_copy(infer_context *context, uint32_t to, uint32_t from, infer_error *err);

/* A stretch with no page, as behind a sliding window or in a recurrent model, has the id UINT32_MAX and no sharers. */
typedef struct infer_page_info {
    uint32_t id;      /* the same in each sequence that shares the page */
    uint32_t sharers; /* sequences that hold it, this one too */
    uint32_t token_count;
    const int32_t *tokens; /* those of the sequence's next pages follow them; they last until it changes */
} infer_page_info;

/* Fills up to `capacity` entries with the sequence's cache pages, in order, and returns how many it has. */
INFER_API size_t infer_sequence_pages(const infer_context *context, uint32_t sequence, infer_page_info *pages,
                                      size_t capacity);

/* ---- Timings ---- */

/* Totals since the context was made. Generating is infer_next, or a call in which every row wants a token. */
typedef struct infer_stats {
    uint64_t prompt_tokens, generated_tokens;
    double prompt_seconds, generated_seconds;
    uint64_t drafted_tokens, accepted_tokens;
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
