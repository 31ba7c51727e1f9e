/* Downloading one file with curl. */
#define _POSIX_C_SOURCE 200809L
#include "pull.h"

#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

enum { ATTEMPTS = 4, MAX_TOKEN = 400 };
enum { CURL_HTTP_ERROR = 22, CURL_CANNOT_WRITE = 23, CURL_CANNOT_RESUME = 33 };

pull_text pull_format(const char *format, ...) {
    pull_text text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text.at, sizeof text.at, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof text.at) cli_fail("a path or a URL is too long: %.60s...", text.at);
    return text;
}

pull_text pull_endpoint(void) {
    const char *given = getenv("HF_ENDPOINT");
    pull_text endpoint = pull_format("%s", given && *given ? given : "https://huggingface.co");
    for (size_t end = strlen(endpoint.at); end && endpoint.at[end - 1] == '/';) endpoint.at[--end] = '\0';
    return endpoint;
}

/* HF_TOKEN goes to the hub alone. When a download is redirected to another host, curl leaves the header out. */
static pull_text authorization(const char *url) {
    const char *token = getenv("HF_TOKEN");
    const pull_text hub = pull_format("%s/", pull_endpoint().at);
    if (!token || strncmp(url, hub.at, strlen(hub.at)) != 0) return pull_format("%s", "");
    token += strspn(token, " \t\r\n");
    const size_t length = strcspn(token, " \t\r\n");
    if (length > MAX_TOKEN || token[length + strspn(token + length, " \t\r\n")]) cli_fail("HF_TOKEN is not a token");
    return length ? pull_format("Authorization: Bearer %.*s\n", (int)length, token) : pull_format("%s", "");
}

typedef struct transfer {
    const char *url, *path;
    int shows_progress;
    int http_status;
    char problem[512]; /* in curl's words */
} transfer;

/* Returns curl's exit status. Its headers come through standard input, where no other program can see them. */
static int run_curl(transfer *job, const char *headers, const char *option, const char *value) {
    /* clang-format off */
    const char *const arguments[] = {
        "curl", "--disable", "--fail", "--location", "--globoff", "--proto", "=http,https", "--connect-timeout", "30",
        "--speed-limit", "1", "--speed-time", "300", job->shows_progress ? "--progress-bar" : "--silent",
        "--write-out", "%{http_code} %{errormsg}", "--header", "@-", option, value, "--output", job->path,
        "--url", job->url, NULL};
    /* clang-format on */
    int input[2], output[2], status = 0;
    if (pipe(input) || pipe(output) || write(input[1], headers, strlen(headers)) < 0) /* which fit in any pipe */
        cli_fail("cannot start curl: %s", strerror(errno));
    close(input[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    pid_t child;
    const int failure = posix_spawnp(&child, "curl", &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) cli_fail("downloading needs curl, which cannot be run: %s", strerror(failure));
    close(input[0]);
    close(output[1]);

    char report[sizeof job->problem] = "", *words;
    FILE *reports = fdopen(output[0], "r");
    if (!reports) cli_fail("out of memory");
    report[fread(report, 1, sizeof report - 1, reports)] = '\0';
    fclose(reports);
    job->http_status = (int)strtol(report, &words, 10);
    snprintf(job->problem, sizeof job->problem, "%s", words + (*words == ' '));
    if (waitpid(child, &status, 0) < 0 || !WIFEXITED(status)) cli_fail("curl was stopped; run this again to go on");
    return WEXITSTATUS(status);
}

/* What names this version of the file in the last of the responses: its strong ETag, or else its date, or else "". */
static pull_text read_version(const char *headers_path) {
    pull_text version = {""};
    FILE *file = fopen(headers_path, "rb");
    for (char line[256]; file && fgets(line, sizeof line, file);) {
        line[strcspn(line, "\r\n")] = '\0';
        if (!strncmp(line, "HTTP/", 5)) version.at[0] = '\0';
        const int is_date = !strncasecmp(line, "last-modified: ", 15) && !version.at[0];
        if (is_date || !strncasecmp(line, "etag: \"", 7)) version = pull_format("%s", strchr(line, ' ') + 1);
    }
    if (file) fclose(file);
    return version;
}

static int64_t size_of(const char *path) {
    struct stat status;
    return stat(path, &status) ? 0 : (int64_t)status.st_size;
}

static int attempt(transfer *job, int64_t size) {
    const pull_text headers_path = pull_format("%s.headers", job->path), version = read_version(headers_path.at);
    const pull_text token = authorization(job->url);
    /* The last byte of a whole file is fetched again, which shows whether the file has changed since. */
    const int64_t had = size_of(job->path);
    if (version.at[0] && had > 1 && (!size || had <= size) && !truncate(job->path, (off_t)had - 1)) {
        const int status =
            run_curl(job, pull_format("%sIf-Range: %s\n", token.at, version.at).at, "--continue-at", "-");
        if (status != CURL_CANNOT_RESUME && job->http_status != 416 && job->http_status != 200) return status;
    }
    remove(job->path);
    return run_curl(job, token.at, "--dump-header", headers_path.at);
}

static void run_transfer(transfer *job, int64_t size) {
    for (int attempts = 1;; attempts++) {
        const int64_t before = size_of(job->path);
        const int status = attempt(job, size);
        if (!status) return;
        if (job->http_status == 401 || job->http_status == 403) {
            cli_fail("cannot download %s: access is refused (%d); check the name, and set HF_TOKEN if the model is "
                     "private or gated",
                     job->url, job->http_status);
        }
        if (job->http_status == 404) cli_fail("cannot download %s: there is no such model or file (404)", job->url);
        const int may_pass = status == CURL_HTTP_ERROR ? job->http_status >= 500
                                                       : status != CURL_CANNOT_WRITE && size_of(job->path) > before;
        if (!may_pass || attempts == ATTEMPTS) cli_fail("cannot download %s: %s", job->url, job->problem);
        if (status == CURL_HTTP_ERROR) sleep(1);
    }
}

void pull_download(const char *url, const char *path, int64_t size) {
    transfer job = {.url = url, .path = path, .shows_progress = isatty(STDERR_FILENO)};
    run_transfer(&job, size);
    const int64_t found = size_of(path);
    if (!size || found == size) return;
    remove(path);
    cli_fail("cannot download %s: it came as %lld bytes, and should have %lld", url, (long long)found, (long long)size);
}

void pull_fetch(const char *url, const char *path) {
    transfer job = {.url = url, .path = path};
    remove(path);
    run_transfer(&job, 0);
}
