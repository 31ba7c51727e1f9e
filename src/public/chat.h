/* ======== Chat ======== */

#ifndef INFER_NO_CHAT

/* A context holds one conversation. Each turn lays all of it out with the model's chat template, and computes only what
 * the cache lacks. Messages stay text: only the template makes control tokens. */

/* Adds the user's message, or none if `text` is NULL, and begins the assistant's reply for infer_next. The reply joins
 * the conversation as it is written. A failure leaves the conversation as it was. */
INFER_API int infer_say(infer_context *context, const char *text, infer_error *err);

/* Adds a message and asks for no reply. `role` is "system", "user", "assistant" or "tool". A tool's message is the
 * result of the first call that has none yet. After the last result, infer_say(context, NULL, err) goes on. */
INFER_API int infer_add_message(infer_context *context, const char *role, const char *content, infer_error *err);

typedef enum infer_tool_use {
    INFER_TOOLS_FREE = 0, /* the model may call tools, and its calls are as it wrote them */
    INFER_TOOLS_CHECKED,  /* it may, and is held to the tools' names and to the schemas of their parameters */
    INFER_TOOLS_REQUIRED  /* the same, and after any reasoning it must */
} infer_tool_use;

/* Zero in any field, or a NULL pointer to the whole, means the default. */
typedef struct infer_chat_options {
    const char *tools;         /* a JSON array of {"type": "function", "function": {name, description, parameters}} */
    int thinking;              /* 1 asks for reasoning and INFER_OFF for none; the default is the template's */
    const char *chat_template; /* Jinja, in place of the model's own */
    const char *variables;     /* a JSON object of further variables for the template */
    infer_tool_use tool_use;
    const char *only_tool; /* the name of the one that checked or required calls may use */
    int single_call;       /* a reply ends with its first call */
} infer_chat_options;

/* Copies the options for the turns to come, and cancels a reply in progress. A failure leaves the old ones. If the
 * template has no way to call tools, it is infer_say that fails, with INFER_ERROR_UNSUPPORTED. */
INFER_API int infer_set_chat(infer_context *context, const infer_chat_options *options, infer_error *err);

/* All but `role` may be NULL or 0. Text that is not UTF-8 is read with U+FFFD in its place. */
typedef struct infer_message {
    const char *role, *content, *reasoning;
    const infer_tool_call *calls;
    size_t call_count;
    const char *call_id; /* of the call that a tool's message answers */
    const char *name;    /* of the speaker or the tool */
} infer_message;

/* The conversation, with no NULL `content`. It lasts until the next call that takes the context without const. */
INFER_API const infer_message *infer_messages(const infer_context *context, size_t *count);

/* Replaces the conversation with a copy, and cancels a reply in progress. `messages` may come from infer_messages: one
 * fewer and infer_say(context, NULL, err) write the last reply again. A failure changes nothing. */
INFER_API int infer_set_messages(infer_context *context, const infer_message *messages, size_t count, infer_error *err);

/* The conversation as a JSON array of OpenAI's messages, which suits any model. It lasts until this is called again. */
INFER_API const char *infer_messages_to_json(infer_context *context, infer_error *err);

/* As infer_set_messages, from such an array or an object that has one as "messages". */
INFER_API int infer_messages_from_json(infer_context *context, const char *json, size_t size, infer_error *err);

#endif
