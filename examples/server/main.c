/* infer-server: its options, its start and its end. */
#define _POSIX_C_SOURCE 200809L
#include "server.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

const char *cli_summary(const char *command) {
    (void)command;
    return "Serve a model over HTTP, with OpenAI's and llama-server's endpoints";
}

const char *cli_invocation(const char *command) {
    (void)command;
    return "infer-server";
}

/* ---- Keys ---- */

static void add_keys(cli_list *keys, const char *text, const char *source) {
    static const char separators[] = ", \t\r\n";
    const size_t before = keys->count;
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        const size_t length = strcspn(text, separators);
        keys->items = resize((void *)keys->items, (keys->count + 1) * sizeof *keys->items);
        keys->items[keys->count++] = memcpy(cli_allocate(length + 1, 1), text, length);
        text += length;
    }
    if (keys->count == before) cli_fail("%s holds no key", source); /* and would leave the server open */
}

static void read_keys(cli_list *keys, const cli_list *arguments, const char *path) {
    for (size_t i = 0; i < arguments->count; i++) {
        add_keys(keys, arguments->items[i], "--api-key");
        memset((char *)arguments->items[i], '*', strlen(arguments->items[i])); /* which is what ps shows */
    }
    char *file = path ? cli_read_text(path) : NULL;
    if (file) add_keys(keys, file, path);
    const char *variable = getenv("INFER_API_KEY");
    if (variable) add_keys(keys, variable, "INFER_API_KEY");
    free(file);
}

/* ---- The model ---- */

static void run_rows(infer_context *context, infer_row *rows, uint32_t replies, uint32_t prompt) {
    for (uint32_t i = 0; i < replies + prompt; i++) {
        const int is_last = i < replies || i + 1 == replies + prompt;
        rows[i] = (infer_row){1 + (i < replies ? i : replies), 0, is_last ? INFER_WANT_TOKEN : INFER_WANT_NOTHING};
    }
    infer_eval(context, rows, replies + prompt, NULL); /* what fails here is left for a request to report */
    for (uint32_t i = 0; i <= replies; i++) infer_sequence_truncate(context, 1 + i, 0);
}

/* A GPU's kernels are compiled for each size of tile when it is first met, which no request should wait for. */
static void warm_up(const server *all) {
    infer_context *context = all->generation.context;
    const uint32_t most = infer_context_stats(context).batch_rows;
    infer_row *rows = cli_allocate(most, sizeof *rows);
    for (uint32_t count = 1; count <= most; count += count < 8 ? 1 : 8) {
        cli_progress("warming up", (double)(count - 1) / most);
        if (count <= all->parallel) run_rows(context, rows, count, 0);
        run_rows(context, rows, 0, count);
        if (count > 2 && all->parallel > 1)
            run_rows(context, rows, (count < all->parallel ? count : all->parallel) / 2, count / 2);
    }
    cli_progress("warming up", 1);
    free(rows);
}

static void load(server *all, uint32_t cache_mebibytes, int warms_up) {
    cli_generation *generation = &all->generation;
    generation->setup.context.batch_outputs = all->parallel;
    cli_generation_start(generation);
    const infer_stats stats = infer_context_stats(generation->context);
    const char *slash = strrchr(generation->setup.path, '/');
    if (!all->alias) all->alias = slash ? slash + 1 : generation->setup.path;
    all->info = infer_model_describe(generation->model);
    all->max_length = stats.max_length;
    all->start_time = (int64_t)time(NULL);
    all->ranks = infer_rank(generation->context, "", NULL, 0, NULL, NULL, NULL);
    if (all->ranks || infer_embedding_size(generation->model)) return;

    infer_error err;
    infer_set_chat(generation->context, &all->chat, &err); /* which checks the template and its variables */
    cli_check(&err);
    const infer_scheduler_options options = {.cache_bytes = (uint64_t)cache_mebibytes << 20};
    all->scheduler = infer_scheduler_new(generation->context, &options, &err);
    cli_check(&err);
    if (warms_up && all->info->device.kind != INFER_DEVICE_CPU) warm_up(all);
    all->warm_up = infer_context_stats(generation->context);
}

/* ---- Running ---- */

static int signals[2];

static void note_signal(int number) {
    if (write(signals[1], "", 1) < 0) _exit(128 + number);
}

/* A second signal ends the program at once. */
static void wait_for_signal(const server *all) {
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    char byte;
    if (pipe(signals) || sigaction(SIGINT, &action, NULL) || sigaction(SIGTERM, &action, NULL))
        cli_fail("cannot handle signals");
    const int has_colons = strchr(all->host, ':') != NULL;
    cli_complain("serving %s on %s at http://%s%s%s:%u", all->alias, all->info->device.name, has_colons ? "[" : "",
                 all->host, has_colons ? "]" : "", all->port);
    if (read(signals[0], &byte, 1) < 0) cli_fail("cannot handle signals");
}

static void check_options(const server *all) {
    if (all->port > 65535) cli_fail("--port takes a number up to 65535");
    if (!all->parallel || all->parallel > 1024) cli_fail("--parallel takes a number from 1 to 1024");
    if (all->max_queue > 65536) cli_fail("--max-queue takes a number up to 65536");
    if (!all->idle_seconds) cli_fail("--timeout takes at least 1 second");
    if (!all->generation.limit) cli_fail("-n must be at least 1");
    if (all->generation.biases.count > MAX_BIASES) cli_fail("at most %d tokens can have a bias", MAX_BIASES);
    json_t *variables = json_loads(all->chat.variables ? all->chat.variables : "{}", 0, NULL);
    if (!json_is_object(variables)) cli_fail("--chat-template-kwargs takes a JSON object");
    json_decref(variables);
}

int main(int argc, char **argv) {
    static const char *const reasoning_names[] = {"off", "auto", "on", NULL};
    static server all = {.host = "127.0.0.1",
                         .port = 8080,
                         .parallel = 64,
                         .max_queue = 256,
                         .idle_seconds = 60,
                         .embedding = PTHREAD_MUTEX_INITIALIZER};
    const char *key_path = NULL, *template_path = NULL, *reasoning = "auto";
    cli_list keys = {0};
    uint32_t cache_mebibytes = 0;
    int skips_warm_up = 0, is_always_on = 0;
    cli_option *sampling_options = cli_sampling_options(&all.generation);
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&all.generation.setup), NULL},
        {"--host", "HOST", CLI_TEXT, &all.host, "The address to listen on (default 127.0.0.1)"},
        {"--port", "N", CLI_UINT, &all.port, "The port (default 8080; 0 takes any that is free)"},
        {"-a --alias", "NAME", CLI_TEXT, &all.alias, "The model's name in answers (default: its file's)"},
        {"--api-key", "KEY", CLI_LIST, &keys, "Answer only requests with this key; may be repeated"},
        {"--api-key-file", "FILE", CLI_TEXT, &key_path, "The same from a file, one a line; or set INFER_API_KEY"},
        {"--allow-origin", "URL", CLI_LIST, &all.origins, "Let pages from here use the server; may be repeated, or *"},
        {"--allow-host", "NAME", CLI_LIST, &all.hosts, "Answer to this name too; may be repeated, or *"},
        {"-np --parallel", "N", CLI_UINT, &all.parallel, "Replies written at once (default 64)"},
        {"--max-queue", "N", CLI_UINT, &all.max_queue, "Replies that may wait beside those (default 256)"},
        {"--cache-size", "MIB", CLI_UINT, &cache_mebibytes,
         "The cache's limit (default: half of a GPU's free memory, or 4096)"},
        {"-to --timeout", "SECONDS", CLI_UINT, &all.idle_seconds,
         "Close a connection that is idle this long (default 60)"},
        {"--no-warmup", NULL, CLI_FLAG, &skips_warm_up,
         "Compile a GPU's kernels as requests need them, not at the start"},
        {"--no-ui --no-webui", NULL, CLI_FLAG, &all.hides_page, "Serve no chat page"},
        {"-rea --reasoning", "MODE", CLI_TEXT, &reasoning, "on, off or auto (the default)"},
        {"--chat-template-file", "FILE", CLI_TEXT, &template_path, "A Jinja template in place of the model's"},
        {"--chat-template-kwargs", "JSON", CLI_TEXT, &all.chat.variables, "Further variables for the template"},
        {"--jinja --metrics -cb --cont-batching -kvu --kv-unified", NULL, CLI_FLAG, &is_always_on, "Always on"},
        {"--embedding --embeddings --rerank --reranking", NULL, CLI_FLAG, &is_always_on,
         "On for the models that do so"},
        {NULL, NULL, CLI_TABLE, sampling_options, NULL},
        {0}};
    for (int i = 1; i < argc; i++) { /* the parser's complaint would quote it */
        if (!strncmp(argv[i], "--api-key=", strlen("--api-key="))) cli_fail("write --api-key KEY, with no '='");
    }
    cli_parse(argc, argv, options);
    read_keys(&all.keys, &keys, key_path);
    free((void *)keys.items);
    check_options(&all);
    all.chat.thinking = cli_choice("--reasoning", reasoning, reasoning_names) - 1;
    if (template_path) all.chat.chat_template = cli_read_text(template_path);

    signal(SIGPIPE, SIG_IGN);
    json_object_seed(0); /* before there are threads */
    struct MHD_Daemon *daemon = http_start(&all);
    load(&all, cache_mebibytes, !skips_warm_up);
    batching_start(&all);
    wait_for_signal(&all);

    batching_drain();
    http_stop(daemon);
    batching_stop();
    infer_scheduler_free(all.scheduler);
    cli_generation_end(&all.generation);
    return 0;
}
