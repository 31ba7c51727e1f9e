/* infer-server. Each connection has a thread, which reads the request, prepares its prompt and writes the answer. One
 * more thread runs the scheduler and does nothing else, and a last one wakes the connections. */
#ifndef SERVER_H
#define SERVER_H

#include "../cli/generation.h"

#include <jansson.h>
#include <pthread.h>

enum {
    MAX_BODY_BYTES = 8 << 20,
    MAX_NESTING = 64,
    MAX_CHOICES = 128, /* replies to one request */
    MAX_STOPS = 64,    /* and DRY's breakers */
    MAX_STOP_BYTES = 1024,
    MAX_BIASES = 1024,
    MAX_INPUTS = 2048 /* texts to embed or rank */
};

typedef struct server {
    /* From the command line. */
    cli_generation generation; /* each request's settings begin as a copy */
    infer_chat_options chat;
    const char *host, *alias;
    uint32_t port, parallel, max_queue, idle_seconds;
    cli_list keys, origins, hosts;
    int hides_page;
    /* The rest is set once the model has loaded. */
    const infer_model_info *info;
    infer_scheduler *scheduler; /* NULL for a model that embeds or ranks */
    pthread_mutex_t embedding;  /* is held to use such a model's context */
    uint32_t max_length;
    int ranks;
    int64_t start_time;
    infer_stats warm_up; /* the work done before any request */
} server;

/* ---- http.c ---- */

/* One request and its answer. */
typedef struct exchange {
    server *server;
    struct MHD_Connection *connection;
    int socket;
    const char *path_ending; /* what a route's * stands for */
    json_t *body;
    /* The answer: a status, and one of the next three. */
    unsigned status;
    json_t *json;
    char *text; /* to free */
    struct completion *stream;
    const char *text_type;
} exchange;

/* Listens, and answers 503 until batching has begun. Fails the program if it cannot. */
struct MHD_Daemon *http_start(server *all);
void http_stop(struct MHD_Daemon *daemon);

/* Answers with an error in OpenAI's shape, unless the request has been refused already. Returns 0. `field` may be NULL.
 */
__attribute__((format(printf, 4, 5))) int refuse(exchange *x, unsigned status, const char *field, const char *format,
                                                 ...);

/* The same for one of the library's errors. Returns whether there is none. */
int accept_unless(exchange *x, const infer_error *err);

int has_hung_up(int socket);

/* ---- fields.c ---- */

/* A member that is absent or null gives NULL. So does one of another type, which refuses the request. JSON_REAL stands
 * for any number, and JSON_TRUE for either boolean. */
json_t *get_field(exchange *x, const json_t *object, const char *key, json_type type);

/* These read the body, and give `otherwise` for a member that is absent or refused. */
const char *get_text(exchange *x, const char *key, const char *otherwise);
int get_flag(exchange *x, const char *key, int otherwise);
int64_t get_integer(exchange *x, const char *key, int64_t least, int64_t most, int64_t otherwise);

/* The member, unless it is null. Refuses the request if there is none. */
json_t *require_field(exchange *x, const char *key);

/* A string with U+FFFD for each byte that is not UTF-8. */
json_t *text_of_bytes(const char *bytes, size_t size);
json_t *text_of(const char *text);

/* Compact JSON, to free; NULL for NULL. */
char *dump_json(const json_t *value);

/* As realloc, but succeeds or fails the program. */
void *resize(void *memory, size_t size);

typedef struct token_list {
    int32_t *ids; /* to free */
    size_t count;
} token_list;

/* Reads a string, or an array of strings and token ids. `flags` are infer_tokenize's. */
token_list get_tokens(exchange *x, const char *key, const json_t *value, unsigned flags);

/* The other way, for tokens that get_tokens has read. */
json_t *spell_tokens(const server *all, token_list tokens, unsigned flags);

/* ---- sampling.c ---- */

typedef struct request_sampling {
    infer_sampling sampling; /* points into the rest, and into the request's body */
    const char *stops[MAX_STOPS + 1], *breakers[MAX_STOPS + 1];
    infer_bias biases[MAX_BIASES];
    char order[256];
    infer_constraint *constraint; /* the request's own, to free */
} request_sampling;

/* The server's settings with the request's in their place. */
void read_sampling(exchange *x, request_sampling *settings);

/* The server's settings under the names that requests use. */
json_t *describe_sampling(const server *all);

/* ---- batching.c ---- */

/* What one step added to one reply. */
typedef struct piece {
    struct piece *next;
    size_t choice;
    infer_finish finish;
    const char *text, *reasoning;
    const infer_error *error; /* or NULL */
    infer_token_chance token; /* -1 if the step added none that is part of the text */
    size_t alternative_count;
    infer_token_chance alternatives[];
} piece;

typedef struct choice {
    struct job *job;
    infer_request *request;
    const infer_reply *reply; /* may be read once a piece has finished it with no error */
    uint32_t tokens;
    int is_finished;
} choice;

/* The replies to one HTTP request. The caller fills in the first four members of a zeroed one. */
typedef struct job {
    choice choices[MAX_CHOICES];
    size_t count;
    int socket, is_streamed;
    double start, first_token, end; /* in seconds; the last two may be read once all the replies have finished */
    /* batching.c's own. */
    struct job *next;
    pthread_cond_t changed;
    piece *pieces, **last;
    size_t unfinished, poll_index;
    int is_started, is_added, has_news, is_abandoned, has_sent_more;
} job;

typedef struct activity {
    int is_ready;
    infer_stats stats;
    size_t running, waiting;
    uint64_t steps, pauses, replies, reply_tokens, reused_tokens, cancelled, refused;
} activity;

void batching_start(server *all);

/* Ends every job with an error, and gives the connections two seconds to say so. */
void batching_drain(void);

/* Ends the threads, once there are no connections. */
void batching_stop(void);

activity batching_activity(void);

/* Takes places in the queue, or refuses the request. */
int batching_reserve(exchange *x, size_t places);

/* Gives them back. A model that embeds or ranks reports its work with them. */
void batching_release(size_t places, const infer_stats *stats);

void job_start(job *work);

/* Waits for pieces, which the caller frees. Returns NULL once there are no more. If the client goes, the last has an
 * error. */
piece *job_wait(job *work);
void free_pieces(piece *first);

/* Cancels what is unfinished, and frees the requests. Accepts a job that was never started. */
void job_end(job *work);

double seconds(void);

/* ---- completion.c ---- */

typedef struct completion completion;

/* How one endpoint writes replies. */
typedef struct reply_format {
    const char *id_prefix;
    int most_choices;
    void (*send_piece)(completion *c, const piece *next);
    void (*send_ending)(completion *c); /* may be NULL */
    json_t *(*whole)(completion *c);
} reply_format;

struct completion {
    exchange *x;
    const reply_format *format;
    request_sampling settings;
    job job;
    size_t places, replies_to_a_prompt;
    int64_t chances; /* how many alternatives to report with each token's probability, or -1 for no probabilities */
    int reports_usage;
    char id[48];
    int64_t created;
    piece *pieces;                /* all of them, unless they are streamed */
    size_t progress[MAX_CHOICES]; /* the format's own */
    char *events;                 /* still to be sent */
    size_t events_size, events_sent, events_capacity;
    int has_ended;
};

/* Reads what all the endpoints share, and takes places for the replies to `prompts` prompts. */
completion *completion_new(exchange *x, const reply_format *format, size_t prompts, int64_t chances);

/* Adds one prompt's requests, unless the HTTP request has been refused. */
void completion_add(completion *c, infer_request_options options);

/* The same for a string or tokens, in which the names of control tokens count as those. */
void completion_add_raw(completion *c, const json_t *prompt);

/* Runs them and answers. It frees the completion, or makes it the exchange's stream. */
void completion_answer(completion *c);

/* Waits for the stream's next bytes. Returns 0 at its end. */
size_t completion_read(completion *c, char *bytes, size_t capacity);

void completion_free(completion *c);

/* These are for formats. The first takes over `event`. */
void send_event(completion *c, json_t *event);
void send_data(completion *c, const char *data);

typedef struct usage {
    json_int_t prompt, reused, generated;
} usage;

/* Both need every reply to have finished. */
usage count_usage(const completion *c);
json_t *describe_timings(const completion *c);

/* The text, bytes, log probability and alternatives of each token that the pieces before `end` add to one choice. */
json_t *describe_chances(const completion *c, const piece *from, const piece *end, size_t index);
json_t *log_probability(infer_token_chance chance);
json_t *token_name(const server *all, int32_t token);
json_t *token_bytes(const server *all, int32_t token);

/* ---- Endpoints: openai.c, llama.c, embeddings.c and status.c ---- */

typedef void endpoint(exchange *x);

endpoint serve_chat, serve_completions;
endpoint serve_completion, serve_infill, serve_tokenize, serve_detokenize;
endpoint serve_embeddings, serve_rerank;
endpoint serve_health, serve_models, serve_model, serve_props, serve_metrics;

/* ---- guards.c ---- */

/* Each of these refuses the request unless it passes. A header that is absent is NULL. */
int check_host(exchange *x, const char *host);
int check_origin(exchange *x, const char *origin, const char *host);
int check_key(exchange *x, const char *key);

int is_allowed_origin(const server *all, const char *origin);

#endif
