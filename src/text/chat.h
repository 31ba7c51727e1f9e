/* What conversations need from the text layer: messages to a prompt's ids, and a reply's text to its parts. */

/* ---- Prompts ---- */

/* A model's templates, compiled. It never changes, so threads may share it. */
typedef struct infer__chat_template infer__chat_template;

/* Compiles `source`, or if that is NULL the file's default and tool_use templates. Refers to neither afterwards. A
 * file without one gives INFER_ERROR_UNSUPPORTED, and a message that says so. */
static infer__chat_template *infer__chat_template_new(const infer_gguf *gguf, const char *source, size_t size,
                                                      const infer_host *host, infer_error *err);

static void infer__chat_template_free(infer__chat_template *chat_template);

typedef struct infer__chat_request {
    /* An array of OpenAI's messages: role, content (a string, null or text parts), reasoning_content, tool_calls
     * (whose arguments are an object or JSON text) and tool_call_id. They are adapted to what the template reads. */
    const infer_json *messages;
    const infer_json *tools;     /* an array of {"type": "function", "function": {...}}, or NULL */
    const infer_json *variables; /* an object of further variables for the template, or NULL */
    int add_generation_prompt;
    int thinking; /* enable_thinking: true if positive, false if negative, and left to the template if 0 */
    int64_t now;  /* for strftime_now, in seconds since 1970; 0 reads the clock */
} infer__chat_request;

typedef enum infer__call_format {
    INFER__CALLS_NONE,
    INFER__CALLS_TAGGED, /* <tool_call> around JSON or Qwen's XML */
    INFER__CALLS_LLAMA,
    INFER__CALLS_MISTRAL,
    INFER__CALLS_GEMMA,
    INFER__CALLS_HARMONY,
    INFER__CALLS_LFM
} infer__call_format;

/* How the reply to a prompt will be written. A zeroed one is plain text. It points at constants alone. */
typedef struct infer__reply_format {
    infer__call_format calls;
    const char *call_open, *call_close, *reasoning_open, *reasoning_close; /* NULL where there is none */
    int starts_in_reasoning;                                               /* the prompt opened it */
    int calls_use_control, reasoning_uses_control;     /* then the same letters in other tokens are only text */
    int has_xml_calls, has_args_marker, has_id_marker; /* which of its family's forms the template writes */
} infer__reply_format;

typedef struct infer__chat_prompt {
    int32_t *ids;
    size_t count, capacity;
    infer__text_buffer text; /* as rendered */
    infer__reply_format format;
} infer__chat_prompt;

/* Fills `prompt`, which is zeroed or was filled before. Only the template's own text becomes special tokens, and the
 * ids begin with one BOS if the template or the tokenizer asks for it. A template that raises gives
 * INFER_ERROR_ARGUMENT with its own message. */
static int infer__chat_prompt_build(infer__chat_prompt *prompt, infer__heap *heap,
                                    const infer__chat_template *chat_template, const infer_tokenizer *tokenizer,
                                    const infer__chat_request *request, infer_error *err);

static void infer__chat_prompt_free(infer__chat_prompt *prompt, infer__heap *heap);

/* ---- Replies ---- */

typedef struct infer__reply_call {
    infer__text_buffer name;
    infer__text_buffer arguments; /* a JSON object */
    infer__text_buffer id;        /* empty unless the model wrote one */
} infer__reply_call;

/* A reply's parts only ever grow, by whole characters and whole calls, so a caller streams what is new in them after
 * each push. White space next to reasoning and calls is dropped, since templates put it back. */
typedef struct infer__reply {
    infer__text_buffer reasoning, content;
    infer__reply_call *calls;
    size_t call_count;

    /* The parser's own. */
    infer__heap *heap;
    infer__reply_format format;
    const infer_json *tools;
    size_t call_capacity;
    infer__text_buffer held, held_marks; /* text not yet placed, and for each byte whether it is a control token's */
    size_t placed, searched;             /* in `held`; what lies between the two is blank */
    size_t tried;                        /* how much was held when a call was last found unfinished */
    int state, drops_space, follows_call, keeps_control;
} infer__reply;

/* Allocates nothing. `tools` is the request's, and must last as long as the reply; without any, no call is read. */
static void infer__reply_start(infer__reply *reply, infer__heap *heap, const infer__reply_format *format,
                               const infer_json *tools);

/* Takes whole characters, as a decoder with INFER_TOKENIZE_CONTROL gives them. `is_control` says that they are one
 * control token's name, which is dropped unless the format gives it a meaning. Do not push the token that ends
 * generation. Fails only for want of memory. */
static int infer__reply_push(infer__reply *reply, const char *text, size_t size, int is_control, infer_error *err);

/* Places what was held back. A call that is malformed or cut off becomes content. */
static int infer__reply_finish(infer__reply *reply, infer_error *err);

/* Accepts a zeroed reply, and leaves one. */
static void infer__reply_free(infer__reply *reply);
