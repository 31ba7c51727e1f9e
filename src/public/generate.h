/* ======== Generating text ======== */

/* All of these work on sequence 0. A prompt begins a reply, and infer_next writes it. */

/* Reads `text` after all that was read and generated before, with no chat template. The first text gets the model's BOS
 * token, if it uses one. Each text is tokenized alone, so SentencePiece models put a space before each. A failure
 * leaves the context as it was. */
INFER_API int infer_prompt(infer_context *context, const char *text, infer_error *err);

/* The same in place of all that was read. Only what follows the longest start that `text` shares with any sequence is
 * computed. A text that is too long changes nothing; other failures may leave just that start. */
INFER_API int infer_set_prompt(infer_context *context, const char *text, infer_error *err);

/* As infer_set_prompt, asking a code model for what goes between `prefix` and `suffix`. The sampling order
 * "top_k;top_p;infill" suits it. A model without fill-in-the-middle tokens gives INFER_ERROR_UNSUPPORTED. */
INFER_API int infer_infill(infer_context *context, const char *prefix, const char *suffix, infer_error *err);

/* Generates one token, or in a nonblocking context at most one, and returns the whole UTF-8 characters that it adds to
 * the reply's content, which may be "". They last until the context's next call. Returns NULL once the reply has
 * finished, and on failure: `err` tells the two apart, and a full context is both. To cancel a reply, stop calling.
 * After `should_stop` has ended a call, the next goes on with the same reply.
 * After infer_eval or a change to sequence 0, a new reply goes on from what that holds. It allocates nothing but room
 * for the cache and the reply to grow. */
INFER_API const char *infer_next(infer_context *context, infer_error *err);

/* Replaces all the settings, from the next token on. NULL restores the defaults, and a seed of 0 keeps the random
 * numbers going. If the old or the new have a constraint, a reply that has begun is cancelled. A context's first
 * constraint indexes the vocabulary, which may take longer than a frame. A failure leaves the old settings. */
INFER_API int infer_set_sampling(infer_context *context, const infer_sampling *sampling, infer_error *err);

typedef enum infer_finish {
    INFER_FINISH_NONE = 0,   /* the reply goes on */
    INFER_FINISH_END,        /* the model ended it. Under a constraint, only this means that the content is whole */
    INFER_FINISH_TOOL_CALLS, /* the same, and it waits for the results of its calls */
    INFER_FINISH_STOP,       /* at a stop string */
    INFER_FINISH_MAX_TOKENS,
    INFER_FINISH_CONTEXT_FULL,
    INFER_FINISH_CANCELLED /* the caller changed what it stood on, or it could not be stored */
} infer_finish;

typedef struct infer_tool_call {
    const char *name;
    const char *arguments; /* a JSON object. It keeps to the tool's schema only if `tool_use` asked for that */
    const char *id;
} infer_tool_call;

/* By the model's own distribution, before any sampling stage. */
typedef struct infer_token_chance {
    int32_t token;
    float log_probability;
} infer_token_chance;

typedef struct infer_reply {
    infer_finish finish;
    const char *content, *reasoning; /* so far; never NULL */
    const char *new_reasoning;       /* what the last infer_next added */
    const infer_tool_call *calls;    /* each appears once it is whole */
    size_t call_count;
    uint32_t prompt_tokens, reused_tokens;      /* in the whole prompt, and how many of them the cache had already */
    uint32_t hidden_messages, forgotten_tokens; /* that the model no longer sees, as `when_full` allowed */
    uint32_t tokens;                            /* generated so far */
    infer_token_chance last;                /* the latest token. Its probability is 0 unless there are alternatives */
    const infer_token_chance *alternatives; /* the likeliest in its place, best first */
    size_t alternative_count;
} infer_reply;

/* The reply being written, or the last one. The struct lasts as long as the context and keeps up to date; what it
 * points at lasts until the next call that takes the context without const. */
INFER_API const infer_reply *infer_context_reply(const infer_context *context);

/* ---- Saved state ---- */

/* Sequence 0 with its cache, the conversation, the reply in progress and the random numbers. Settings are not state: to
 * go on as the unbroken run would, set the same sampling and chat options before loading. State loads on any device and
 * into any cache type, but only with the model that made it. It takes tens of kilobytes a token, as the cache does. */

/* Returns the state's size, or 0 on failure, and stores it only if it fits in `capacity`, which may be 0. Under a
 * `memory_limit`, the state may shrink between two calls. */
INFER_API size_t infer_state_save(infer_context *context, void *data, size_t capacity, infer_error *err);

/* Damaged or foreign state is refused, and changes nothing. A failure of memory or of the device after that leaves
 * sequence 0 empty. Bytes after the state's end are ignored. */
INFER_API int infer_state_load(infer_context *context, const void *data, size_t size, infer_error *err);

#ifndef INFER_NO_STDIO
/* The same with a file. Until a save has succeeded, the old file is whole. */
INFER_API int infer_state_save_file(infer_context *context, const char *path, infer_error *err);
INFER_API int infer_state_load_file(infer_context *context, const char *path, infer_error *err);
#endif
