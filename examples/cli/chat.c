/* infer chat: a conversation, a line a turn. */
#define _POSIX_C_SOURCE 200809L
#include "generation.h"
#include "chat_line.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef INFER_NO_CHAT

typedef struct chat {
    cli_generation generation;
    infer_context *context;
    const char *history_path;
    int is_interactive, has_failed;
    line_editor editor;
} chat;

static volatile sig_atomic_t was_interrupted;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    was_interrupted = 1;
}

/* ---- The terminal ---- */

static const char *const plain = "0", *const dim = "2", *const bold_green = "1;32", *const yellow = "33";

static void set_colour(FILE *file, const char *colour) {
    if (isatty(fileno(file)) && !getenv("NO_COLOR")) fprintf(file, "\033[%sm", colour);
}

static void show(FILE *file, const char *colour, const char *text) {
    if (!text[0]) return;
    if (colour != plain) set_colour(file, colour);
    cli_show(file, text, strlen(text));
    if (colour != plain) set_colour(file, plain);
}

static void complain(chat *session, const char *message) {
    cli_complain("%s", message);
    session->has_failed = 1;
}

/* As getline. */
static ssize_t read_line(const chat *session, const char *prompt, char **line, size_t *capacity) {
    if (session->editor.read) {
        free(*line);
        *line = line_editor_read(&session->editor, prompt);
        return *line ? (ssize_t)strlen(*line) : -1;
    }
    if (session->is_interactive) show(stderr, bold_green, prompt);
    return getline(line, capacity, stdin);
}

/* A line that ends in a backslash goes on in the next. Returns NULL at the end of input, or else text to free. */
static char *read_turn(const chat *session, const char *prompt) {
    char *text = NULL, *line = NULL;
    size_t size = 0, capacity = 0;
    FILE *joined = open_memstream(&text, &size);
    if (!joined) cli_fail("out of memory");
    int lines = 0;
    clearerr(stdin);
    was_interrupted = 0;
    for (int goes_on = 1; goes_on; lines++) {
        ssize_t length = read_line(session, lines ? "  " : prompt, &line, &capacity);
        if (length < 0) break;
        if (strlen(line) != (size_t)length) cli_fail("the input holds a NUL byte, so it is not UTF-8 text");
        while (length && (line[length - 1] == '\n' || line[length - 1] == '\r')) line[--length] = '\0';
        goes_on = length && line[length - 1] == '\\';
        if (goes_on) line[length - 1] = '\n';
        fputs(line + cli_mark_size(line), joined);
    }
    free(line);
    if (fclose(joined)) cli_fail("out of memory");
    if (lines && !was_interrupted) return text;
    free(text);
    return NULL;
}

/* ---- Files ---- */

/* The old file stays whole until the new one is. */
static void save_messages(chat *session, const char *path) {
    infer_error err;
    const char *json = infer_messages_to_json(session->context, &err);
    cli_check(&err);
    const size_t room = strlen(path) + sizeof ".XXXXXX";
    char *temporary = cli_allocate(room, 1);
    snprintf(temporary, room, "%s.XXXXXX", path);
    const int descriptor = mkstemp(temporary);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    const int is_written = file && fprintf(file, "%s\n", json) > 0 && !fflush(file) && !fsync(descriptor);
    if ((file && fclose(file)) || !is_written || rename(temporary, path)) {
        cli_complain("cannot write '%s': %s", path, strerror(errno));
        session->has_failed = 1;
        if (descriptor >= 0) remove(temporary);
    }
    free(temporary);
}

static void check_members(const char *path, const infer_json *object, const char *const *kept) {
    for (size_t i = 0; object->type == INFER_JSON_OBJECT && i < object->count; i++) {
        const infer_json *member = &object->items[i];
        const char *const *key = kept;
        while (*key && strcmp(*key, member->key.data) != 0) key++;
        if (*key || member->type == INFER_JSON_NULL) continue;
        cli_fail("%s: --history writes the file again, and would lose its '%s'", path, member->key.data);
    }
}

static void check_nothing_is_lost(const char *path, const char *json, size_t size) {
    static const char *const of_file[] = {"messages", NULL};
    static const char *const of_message[] = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id",
                                             "name", NULL};
    infer_error err;
    const infer_json *root = infer_json_parse(json, size, NULL, &err);
    cli_check_file(path, &err);
    check_members(path, root, of_file);
    const infer_json *messages = root->type == INFER_JSON_OBJECT ? infer_json_get(root, "messages") : root;
    for (size_t i = 0; messages && i < messages->count; i++) check_members(path, &messages->items[i], of_message);
    infer_json_free(root);
}

/* A blank file, as `touch` or an editor makes it, has no messages. */
static void load_messages(const chat *session, const char *path) {
    size_t size;
    char *json = cli_read_file(path, &size);
    const size_t mark = cli_mark_size(json);
    if (mark + strspn(json + mark, " \t\r\n") < size) {
        infer_error err;
        infer_messages_from_json(session->context, json, size, &err);
        cli_check_file(path, &err);
        check_nothing_is_lost(path, json, size);
    }
    free(json);
}

/* Takes the place of one that the conversation begins with. */
static void set_system_prompt(const chat *session, const char *text) {
    size_t count;
    const infer_message *old = infer_messages(session->context, &count);
    const size_t replaced = count && !strcmp(old[0].role, "system");
    infer_message *messages = cli_allocate(count + 1, sizeof *messages);
    messages[0] = (infer_message){.role = "system", .content = text};
    for (size_t i = replaced; i < count; i++) messages[1 + i - replaced] = old[i];
    infer_error err;
    infer_set_messages(session->context, messages, 1 + count - replaced, &err);
    free(messages);
    cli_check(&err);
}

/* ---- Turns ---- */

static void show_call(FILE *file, const infer_tool_call *call) {
    show(file, yellow, call->name);
    show(file, yellow, " ");
    show(file, yellow, call->arguments);
    show(file, plain, "\n");
}

/* Content and tool calls go to standard output, and reasoning to standard error. Returns 0 if no reply began. */
static int write_reply(chat *session, const char *message) {
    infer_context *context = session->context;
    const infer_reply *reply = infer_context_reply(context);
    const infer_stats before = infer_context_stats(context);
    infer_error err;
    was_interrupted = 0;
    if (!infer_say(context, message, &err)) {
        cli_complain("%s%s", err.message,
                     err.code == INFER_ERROR_CONTEXT_FULL ? "; see -c, --drop-turns and /clear" : "");
        session->has_failed = 1;
        return 0;
    }
    int is_reasoning = 0;
    for (const char *text; !was_interrupted && (text = infer_next(context, &err));) {
        show(stderr, dim, reply->new_reasoning);
        is_reasoning |= reply->new_reasoning[0] != '\0';
        if (is_reasoning && text[0]) fputs("\n\n", stderr);
        is_reasoning &= !text[0];
        show(stdout, plain, text);
    }
    if (is_reasoning) fputc('\n', stderr);
    if (reply->content[0] || !reply->call_count) show(stdout, plain, "\n");
    for (size_t i = 0; i < reply->call_count; i++) show_call(stdout, &reply->calls[i]);
    set_colour(stderr, dim);
    fputs(was_interrupted ? "[stopped; " : reply->finish == INFER_FINISH_MAX_TOKENS ? "[cut off by -n; " : "[", stderr);
    cli_print_speed(context, before);
    fputs("]\n", stderr);
    set_colour(stderr, plain);
    const char *shortfall = cli_shortfall(&session->generation);
    if (shortfall || err.code) complain(session, shortfall ? shortfall : err.message);
    return 1;
}

/* The user stands in for the tools: the next lines of input are the calls' results. */
static void take_turn(chat *session, const char *message, int reads_results) {
    const infer_reply *reply = infer_context_reply(session->context);
    for (; write_reply(session, message) && reads_results && reply->finish == INFER_FINISH_TOOL_CALLS; message = NULL) {
        for (size_t left = reply->call_count; left; left--) {
            infer_error err;
            char *result = read_turn(session, "result> ");
            if (!result) return;
            infer_add_message(session->context, "tool", result, &err);
            free(result);
            cli_check(&err);
        }
    }
}

/* ---- Commands ---- */

static void keep_messages(const chat *session, size_t count) {
    infer_error err;
    infer_set_messages(session->context, infer_messages(session->context, NULL), count, &err);
    cli_check(&err);
}

static void show_history(const infer_message *messages, size_t count) {
    for (const infer_message *message = messages; count--; message++) {
        show(stdout, bold_green, message->role);
        show(stdout, bold_green, ": ");
        show(stdout, plain, message->content);
        show(stdout, plain, "\n");
        for (size_t i = 0; i < message->call_count; i++) show_call(stdout, &message->calls[i]);
    }
}

static void show_pages(const infer_context *context) {
    const size_t count = infer_sequence_pages(context, 0, NULL, 0);
    const infer_stats stats = infer_context_stats(context);
    printf("%u of %u tokens in %zu pages; %.1f of %.1f MiB in use\n", infer_sequence_length(context, 0),
           stats.max_length, count, (double)stats.cache_bytes_used / (1 << 20), (double)stats.cache_bytes / (1 << 20));
}

static void save_on_request(chat *session, const char *path) {
    path += strspn(path, " ");
    if (!path[0]) {
        complain(session, "/save needs the name of a file");
    } else if (!cli_may_replace(path, "[\n{\"role\"") && !cli_may_replace(path, "[]\n")) {
        complain(session, "/save replaces only a file of messages that it wrote");
    } else {
        save_messages(session, path);
    }
}

/* Returns 0 if the line is no command, and so a message. */
static int obey(chat *session, const char *line) {
    size_t count, instructions = 0;
    const infer_message *messages = infer_messages(session->context, &count);
    size_t turn_end = count; /* just past the user's last message */
    while (turn_end && strcmp(messages[turn_end - 1].role, "user") != 0) turn_end--;
    while (instructions < count && !strcmp(messages[instructions].role, "system")) instructions++;

    if (!strcmp(line, "/help")) {
        fputs("/retry  /undo  /clear  /history  /cache  /save FILE  /exit\n"
              "End a line with \\ to go on in the next. Ctrl-C stops a reply, and Ctrl-D leaves.\n",
              stderr);
    } else if (!strcmp(line, "/retry") || !strcmp(line, "/undo")) {
        const int retries = !strcmp(line, "/retry");
        if (!turn_end) complain(session, "there is no turn to take back");
        if (turn_end) keep_messages(session, turn_end - !retries);
        if (turn_end && retries) take_turn(session, NULL, 1);
    } else if (!strcmp(line, "/clear")) {
        keep_messages(session, instructions);
    } else if (!strcmp(line, "/history")) {
        show_history(messages, count);
    } else if (!strcmp(line, "/cache")) {
        show_pages(session->context);
    } else if (!strcmp(line, "/save") || !strncmp(line, "/save ", strlen("/save "))) {
        save_on_request(session, line + strlen("/save"));
    } else {
        return 0;
    }
    return 1;
}

static void converse(chat *session) {
    const infer_model_info *info = infer_model_describe(session->generation.model);
    if (session->is_interactive) {
        session->editor = line_editor_open();
        show(stderr, plain, info->name[0] ? info->name : info->architecture);
        fprintf(stderr, " on %s. /help lists the commands.\n", info->device.name);
    }
    char *line;
    for (;;) {
        if (session->is_interactive) fputc('\n', stderr);
        line = read_turn(session, "> ");
        if (!line || !strcmp(line, "/exit")) break;
        if (line[0] && !obey(session, line)) take_turn(session, line, 1);
        if (line[0] && session->history_path) save_messages(session, session->history_path);
        free(line);
        if (!session->is_interactive && (was_interrupted || session->has_failed)) return;
    }
    if (session->is_interactive && !line) fputc('\n', stderr);
    free(line);
}

int command_chat(int argc, char **argv) {
    static const char *const reasoning_names[] = {"off", "auto", "on", NULL};
    static const char *const tool_uses[] = {"free", "checked", "required", NULL};
    chat session = {.is_interactive = isatty(STDIN_FILENO)};
    infer_chat_options chat_options = {0};
    const char *message = NULL, *system_prompt = NULL, *reasoning = "auto", *tool_choice = "free";
    struct {
        const char *path, **text;
        char *read;
    } files[] = {{.text = &message},
                 {.text = &system_prompt},
                 {.text = &chat_options.tools},
                 {.text = &chat_options.chat_template}};
    int drops_turns = 0;
    cli_option *generation_options = cli_generation_options(&session.generation);
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&session.generation.setup), NULL},
        {"-p --prompt", "TEXT", CLI_TEXT, &message, "Answer this one message, and leave"},
        {"-f --file", "FILE", CLI_TEXT, &files[0].path, "The same from a file; - is standard input"},
        {"-sys --system-prompt", "TEXT", CLI_TEXT, &system_prompt, "The system prompt"},
        {"-sysf --system-prompt-file", "FILE", CLI_TEXT, &files[1].path, "The same from a file"},
        {"--history", "FILE", CLI_TEXT, &session.history_path,
         "Go on from the messages in this JSON file, and keep it up to date"},
        {"--tools", "FILE", CLI_TEXT, &files[2].path, "A JSON array of tools; you type the results of calls"},
        {"--tool-choice", "MODE", CLI_TEXT, &tool_choice,
         "free (the default), checked against the schemas, or required"},
        {"-rea --reasoning", "MODE", CLI_TEXT, &reasoning, "on, off or auto (the default)"},
        {"--chat-template-file", "FILE", CLI_TEXT, &files[3].path, "A Jinja template in place of the model's"},
        {"--chat-template-kwargs", "JSON", CLI_TEXT, &chat_options.variables, "Further variables for the template"},
        {"--drop-turns", NULL, CLI_FLAG, &drops_turns, "When the context is full, hide the oldest turns and go on"},
        {NULL, NULL, CLI_TABLE, generation_options, NULL},
        {0}};
    cli_parse(argc, argv, options);
    if (!session.generation.limit) cli_fail("-n must be at least 1");
    for (size_t i = 0; i < CLI_COUNT(files); i++) {
        if (files[i].path && *files[i].text) cli_fail("give a text or the file '%s', not both", files[i].path);
        if (files[i].path) *files[i].text = files[i].read = cli_read_text(files[i].path);
    }
    chat_options.thinking = cli_choice("--reasoning", reasoning, reasoning_names) - 1;
    chat_options.tool_use = (infer_tool_use)cli_choice("--tool-choice", tool_choice, tool_uses);
    if (drops_turns) session.generation.setup.context.when_full = INFER_FULL_DROP_TURNS;
    if (session.history_path) cli_check_writable(session.history_path);

    cli_generation_start(&session.generation);
    session.context = session.generation.context;
    infer_error err;
    infer_set_chat(session.context, &chat_options, &err);
    cli_check(&err);
    if (session.history_path && !access(session.history_path, F_OK)) load_messages(&session, session.history_path);
    if (system_prompt) set_system_prompt(&session, system_prompt);

    const struct sigaction action = {.sa_handler = note_interrupt}; /* which also ends a wait for input */
    sigaction(SIGINT, &action, NULL);
    if (message) {
        take_turn(&session, message, 0);
        if (session.history_path) save_messages(&session, session.history_path);
    } else {
        converse(&session);
    }
    cli_generation_end(&session.generation);
    for (size_t i = 0; i < CLI_COUNT(files); i++) free(files[i].read);
    return session.has_failed && (message || !session.is_interactive);
}

#else

int command_chat(int argc, char **argv) {
    (void)argc;
    cli_fail("'%s' is left out of a build with INFER_NO_CHAT", argv[0]);
}

#endif
