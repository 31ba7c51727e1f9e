/* HTTP: listening, reading a body within its limits, finding the endpoint, and sending its answer. */
#define _POSIX_C_SOURCE 200809L
#include "server.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SPARE_CONNECTIONS = 256, STACK_BYTES = 8 << 20, STREAM_BLOCK_BYTES = 16 << 10 };

/* The Makefile turns page/ into these, each with a NUL at its end. */
extern const unsigned char page_index_html[], page_chat_js[], page_chat_css[];

typedef enum route_kind { PAGE, OPEN_GET, GET, POST } route_kind; /* the first two need no key */

typedef struct route {
    const char *path; /* one that ends in '*' takes any ending */
    route_kind kind;
    endpoint *serve;
    const unsigned char *file;
    const char *file_type;
} route;

static const route routes[] = {{"/v1/chat/completions", POST, .serve = serve_chat},
                               {"/chat/completions", POST, .serve = serve_chat},
                               {"/v1/completions", POST, .serve = serve_completions},
                               {"/v1/embeddings", POST, .serve = serve_embeddings},
                               {"/v1/models", GET, .serve = serve_models},
                               {"/v1/models/*", GET, .serve = serve_model},
                               {"/models", GET, .serve = serve_models},
                               {"/completion", POST, .serve = serve_completion},
                               {"/infill", POST, .serve = serve_infill},
                               {"/tokenize", POST, .serve = serve_tokenize},
                               {"/detokenize", POST, .serve = serve_detokenize},
                               {"/v1/rerank", POST, .serve = serve_rerank},
                               {"/rerank", POST, .serve = serve_rerank},
                               {"/props", GET, .serve = serve_props},
                               {"/metrics", GET, .serve = serve_metrics},
                               {"/health", OPEN_GET, .serve = serve_health},
                               {"/v1/health", OPEN_GET, .serve = serve_health},
                               {"/", PAGE, NULL, page_index_html, "text/html; charset=utf-8"},
                               {"/chat.js", PAGE, NULL, page_chat_js, "text/javascript; charset=utf-8"},
                               {"/chat.css", PAGE, NULL, page_chat_css, "text/css; charset=utf-8"}};

typedef struct visit {
    exchange x;
    const route *route;
    char *upload;
    size_t size, capacity;
} visit;

/* ---- Errors ---- */

int refuse(exchange *x, unsigned status, const char *field, const char *format, ...) {
    if (x->status >= 400) return 0;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const char *type = status == 401   ? "authentication_error"
                       : status == 403 ? "permission_error"
                       : status == 404 ? "not_found_error"
                       : status == 501 ? "not_supported_error"
                       : status == 503 ? "unavailable_error"
                       : status >= 500 ? "server_error"
                                       : "invalid_request_error";
    json_decref(x->json);
    x->status = status;
    x->json =
        json_pack("{s:{s:o,s:s,s:s?,s:n}}", "error", "message", text_of(message), "type", type, "param", field, "code");
    return 0;
}

int accept_unless(exchange *x, const infer_error *err) {
    if (!err->code || x->status >= 400) return !err->code;
    const int may_pass = err->code == INFER_ERROR_OUT_OF_MEMORY || err->code == INFER_ERROR_CANCELLED;
    const int is_ours =
        err->code == INFER_ERROR_DEVICE || err->code == INFER_ERROR_NUMERIC || err->code == INFER_ERROR_IO;
    if (is_ours) cli_complain("%s", err->message);
    refuse(x, may_pass ? 503 : is_ours ? 500 : 400, NULL, "%s", err->message);
    if (err->code == INFER_ERROR_CONTEXT_FULL)
        json_object_set_new(json_object_get(x->json, "error"), "code", json_string("context_length_exceeded"));
    return 0;
}

int has_hung_up(int socket) {
    struct pollfd watched = {socket, POLLIN, 0};
    char next;
    return poll(&watched, 1, 0) > 0 && recv(socket, &next, 1, MSG_PEEK) <= 0;
}

/* ---- Requests ---- */

static const char *header(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

static const route *find_route(const server *all, const char *path) {
    for (const route *one = routes; one < routes + CLI_COUNT(routes); one++) {
        const size_t fixed = strcspn(one->path, "*");
        if (one->kind == PAGE && all->hides_page) continue;
        if (!strncmp(path, one->path, fixed) && (one->path[fixed] || !path[fixed])) return one;
    }
    return NULL;
}

static int refuse_large_body(exchange *x) {
    return refuse(x, 413, NULL, "the body is over the limit of %d MiB", MAX_BODY_BYTES >> 20);
}

/* All that can be told from the headers, so that a refused body need not be read. */
static int admit(visit *v, const char *path, const char *method) {
    exchange *x = &v->x;
    const char *host = header(x, "Host"), *bearer = header(x, "Authorization"), *length = header(x, "Content-Length");
    if (!check_host(x, host) || !check_origin(x, header(x, "Origin"), host)) return 0;
    v->route = find_route(x->server, path);
    if (!v->route) return refuse(x, 404, NULL, "there is nothing at %.200s", path);
    if (length && strtoull(length, NULL, 10) > MAX_BODY_BYTES) return refuse_large_body(x);
    if (!strcmp(method, "OPTIONS")) return 1;
    const char *key = bearer && !strncasecmp(bearer, "Bearer ", 7) ? bearer + 7 : header(x, "X-Api-Key");
    if (v->route->kind > OPEN_GET && !check_key(x, key)) return 0;
    const char *wanted = v->route->kind == POST ? "POST" : "GET";
    if (strcmp(strcmp(method, "HEAD") ? method : "GET", wanted) != 0)
        return refuse(x, 405, NULL, "%s takes %s", v->route->path, wanted);
    return v->route->kind == PAGE || batching_activity().is_ready || refuse(x, 503, NULL, "the model is not loaded");
}

/* A body of no stated length can be answered only at its end, so one that goes on far past the limit is cut off. */
static int take_upload(visit *v, const char *bytes, size_t size) {
    v->size += size;
    if (v->size > MAX_BODY_BYTES) return refuse_large_body(&v->x) || v->size <= 2 * (size_t)MAX_BODY_BYTES;
    if (v->x.status != 200) return 1;
    if (v->size >= v->capacity) {
        v->capacity = 2 * v->size;
        v->upload = resize(v->upload, v->capacity + 1);
    }
    memcpy(v->upload + v->size - size, bytes, size);
    v->upload[v->size] = '\0';
    return 1;
}

static int is_within_depth(json_t *value, int depth) {
    if (!json_is_array(value) && !json_is_object(value)) return 1;
    int is_within = depth > 0;
    for (size_t i = 0; is_within && i < json_array_size(value); i++)
        is_within = is_within_depth(json_array_get(value, i), depth - 1);
    for (void *at = json_object_iter(value); is_within && at; at = json_object_iter_next(value, at))
        is_within = is_within_depth(json_object_iter_value(at), depth - 1);
    return is_within;
}

static int parse_body(visit *v) {
    exchange *x = &v->x;
    json_error_t error;
    if (!v->size) return refuse(x, 400, NULL, "the body is empty, and must be a JSON object");
    const size_t mark = cli_mark_size(v->upload);
    x->body = json_loadb(v->upload + mark, v->size - mark, JSON_DECODE_ANY, &error);
    if (x->body ? !is_within_depth(x->body, MAX_NESTING) : json_error_code(&error) == json_error_stack_overflow)
        return refuse(x, 400, NULL, "the body is nested over the limit of %d deep", MAX_NESTING);
    if (!x->body) {
        const char *problem =
            json_error_code(&error) == json_error_null_character ? "text may hold no NUL" : error.text;
        return refuse(x, 400, NULL, "the body's JSON is bad at line %d, column %d: %s", error.line, error.column,
                      problem);
    }
    return json_is_object(x->body) || refuse(x, 400, NULL, "the body must be a JSON object");
}

/* ---- Answers ---- */

/* Waiting for the model is not idleness. Setting the limit again restarts its clock. */
static void restart_idle_clock(const exchange *x) {
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0u);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)x->server->idle_seconds);
}

static ssize_t read_stream(void *user, uint64_t position, char *bytes, size_t capacity) {
    (void)position;
    const exchange *x = user;
    const double start = seconds();
    const size_t size = completion_read(x->stream, bytes, capacity);
    if (seconds() - start > 0.25) restart_idle_clock(x);
    return size ? (ssize_t)size : MHD_CONTENT_READER_END_OF_STREAM;
}

static struct MHD_Response *make_response(exchange *x) {
    if (x->stream) {
        x->text_type = "text/event-stream";
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, x, NULL);
    }
    if (x->json) {
        x->text_type = "application/json; charset=utf-8";
        x->text = json_dumps(x->json, JSON_COMPACT | JSON_REAL_PRECISION(9));
    }
    return MHD_create_response_from_buffer(x->text ? strlen(x->text) : 0, x->text, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond(exchange *x, const route *to) {
    struct MHD_Response *response = make_response(x);
    if (!response) return MHD_NO;
    const char *origin = header(x, "Origin"), *asked = header(x, "Access-Control-Request-Headers");
    const int is_shared = is_allowed_origin(x->server, origin);
    const char *const headers[][2] = {
        {"Content-Type", x->text_type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"},
        {"X-Accel-Buffering", x->stream ? "no" : NULL},
        {"WWW-Authenticate", x->status == 401 ? "Bearer" : NULL},
        {"Allow", x->status != 405   ? NULL
                  : to->kind == POST ? "POST"
                                     : "GET, HEAD"},
        {"Retry-After", x->status == 503 ? "1" : NULL},
        {"Access-Control-Allow-Origin", is_shared ? origin : NULL},
        {"Access-Control-Allow-Headers", is_shared ? asked : NULL}};
    for (size_t i = 0; i < CLI_COUNT(headers); i++) {
        if (headers[i][1]) MHD_add_response_header(response, headers[i][0], headers[i][1]);
    }
    restart_idle_clock(x);
    const enum MHD_Result result = MHD_queue_response(x->connection, x->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Is called with the headers, with each part of the body, and at its end. */
static enum MHD_Result on_request(void *all, struct MHD_Connection *connection, const char *path, const char *method,
                                  const char *version, const char *upload, size_t *upload_size, void **state) {
    (void)version;
    visit *v = *state;
    if (!v) {
        v = *state = cli_allocate(1, sizeof *v);
        v->x = (exchange){.server = all, .connection = connection, .status = 200};
        v->x.socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        if (admit(v, path, method)) return MHD_YES;
        /* Closing on a client that is still sending may lose the answer, so a body within the limit is read. */
        const char *length = header(&v->x, "Content-Length");
        const int is_large = length && strtoull(length, NULL, 10) > MAX_BODY_BYTES;
        return is_large ? respond(&v->x, v->route) : MHD_YES;
    }
    exchange *x = &v->x;
    if (*upload_size) {
        const int goes_on = take_upload(v, upload, *upload_size);
        *upload_size = 0;
        return goes_on ? MHD_YES : MHD_NO;
    }
    if (x->status != 200) return respond(x, v->route);
    if (!strcmp(method, "OPTIONS")) {
        x->status = 204;
    } else if (v->route->kind == PAGE) {
        x->text = strdup((const char *)v->route->file);
        x->text_type = v->route->file_type;
    } else if (v->route->kind != POST || parse_body(v)) {
        x->path_ending = path + strcspn(v->route->path, "*");
        v->route->serve(x);
    }
    return respond(x, v->route);
}

static void on_completed(void *all, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode why) {
    (void)all, (void)connection, (void)why;
    visit *v = *state;
    if (!v) return;
    if (v->x.stream) completion_free(v->x.stream);
    json_decref(v->x.body);
    json_decref(v->x.json);
    free(v->x.text);
    free(v->upload);
    free(v);
    *state = NULL;
}

struct MHD_Daemon *http_start(server *all) {
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *addresses, *address;
    char port[16];
    snprintf(port, sizeof port, "%u", all->port);
    const int failure = getaddrinfo(all->host, port, &wanted, &addresses);
    if (failure) cli_fail("cannot listen on '%s': %s", all->host, gai_strerror(failure));
    for (address = addresses; address->ai_family != AF_INET && address->ai_next;) address = address->ai_next;
    const unsigned flags = MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL |
                           MHD_USE_ITC | (address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    /* clang-format off */
    struct MHD_Daemon *daemon = MHD_start_daemon(flags, (uint16_t)all->port, NULL, NULL, on_request, all,
        MHD_OPTION_SOCK_ADDR, address->ai_addr,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(all->parallel + all->max_queue + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)all->idle_seconds,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_END);
    /* clang-format on */
    if (!daemon) cli_fail("cannot listen on %s, port %u: %s", all->host, all->port, strerror(errno));
    freeaddrinfo(addresses);
    all->port = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
    return daemon;
}

void http_stop(struct MHD_Daemon *daemon) {
    MHD_stop_daemon(daemon);
}
