/* ======== Many requests at once ======== */

/* Continuous batching. Each step is one batch: a token for every request that is writing its reply, and in the rows
 * left over a piece of the prompts that are still to be read. Requests join and leave between steps. What a prompt
 * shares with another, even one that has finished, is computed and stored once. */
typedef struct infer_scheduler infer_scheduler;

/* One prompt and its reply. Before it is added and after it has finished, any one thread may use it. In between, it
 * belongs to the scheduler's thread. */
typedef struct infer_request infer_request;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_scheduler_options {
    uint32_t parallel; /* requests that run at once while others wait. The most, and the default, is `batch_outputs` */
    int32_t kept;      /* finished requests whose cache stays for later ones; as many as `parallel`, or INFER_OFF */
    /* The most that the context's cache may take. The default is half of what the weights leave of a GPU's memory, and
     * 4 GiB on the CPU. To stay within it, finished requests are dropped, least recently used first. Then the newest
     * that runs waits, and later goes on where it was. */
    uint64_t cache_bytes;
} infer_scheduler_options;

/* Takes every sequence of the context but 0. The context must outlive it. Its sampling, drafts and `when_full` do not
 * apply to requests. */
INFER_API infer_scheduler *infer_scheduler_new(infer_context *context, const infer_scheduler_options *options,
                                               infer_error *err);

/* Cancels its requests, which remain to be freed. Accepts NULL. */
INFER_API void infer_scheduler_free(infer_scheduler *scheduler);

/* Give `messages`, `prompt` or `tokens`. All is copied but the sampling's constraint, which must outlive the request.
 */
typedef struct infer_request_options {
    const char *messages; /* as for infer_messages_from_json */
    const struct infer_chat_options *chat;
    const char *prompt; /* as for infer_set_prompt */
    const char *suffix; /* with `prompt`, asks for what goes between them, as infer_infill does */
    const int32_t *tokens;
    size_t token_count;
    infer_sampling sampling;
    int ignore_cache; /* compute all of the prompt */
    void *user;
} infer_request_options;

/* Checks, lays out and tokenizes the prompt. Any thread may call it, even during a step, so that this work holds up no
 * other request. */
INFER_API infer_request *infer_request_new(const infer_scheduler *scheduler, const infer_request_options *options,
                                           infer_error *err);

/* Cancels it if it has not finished. Accepts NULL. */
INFER_API void infer_request_free(infer_request *request);

/* Puts a new request at the end of the queue. A failure leaves it out. */
INFER_API int infer_scheduler_add(infer_scheduler *scheduler, infer_request *request, infer_error *err);

/* What a step did for one request: as a rule, it added a token. */
typedef struct infer_update {
    infer_request *request;
    void *user;
    const infer_reply *reply; /* lasts as long as the request. Once it has a `finish`, this was the last update */
    const char *text;         /* the whole characters added to the content, which may be "" */
    infer_error error;        /* why the request failed, if it did; it then finishes as cancelled */
} infer_update;

typedef struct infer_step {
    const infer_update *updates;
    size_t update_count;
    size_t running, waiting; /* after the step. While there are any, more steps are needed */
    uint64_t pauses;         /* how often a request has had to give up its cache, since the scheduler was made */
} infer_step;

/* Runs one batch. The result lasts until the next step, and each update as long as its request too. A failure is
 * reported to the requests that it ends. */
INFER_API const infer_step *infer_scheduler_step(infer_scheduler *scheduler);
