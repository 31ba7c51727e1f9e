/* Models by name: downloading them into the user's cache. Each function succeeds or fails the program. */
#ifndef PULL_H
#define PULL_H

#include "cli.h"

/* Takes OWNER/REPO[:TYPE] or a URL, downloads the model unless the cache has it, and returns its path, which lasts
 * until the next call. */
const char *cli_pull(const char *name);

/* A path or a URL. */
typedef struct pull_text {
    char at[4096];
} pull_text;

CLI_PRINTS pull_text pull_format(const char *format, ...);

/* The user's cache, or "" if there is no home folder for it. */
pull_text pull_cache_folder(void);

/* Makes a folder and those above it. This one returns 0 on failure, with errno set. */
int pull_make_folder(const char *path);

/* HF_ENDPOINT, with no slash at its end. */
pull_text pull_endpoint(void);

/* Downloads to `path`, going on from what an earlier try left there if the file at `url` is still the same. `size` is
 * what it must have, or 0 if that is unknown. */
void pull_download(const char *url, const char *path, int64_t size);

/* The same afresh and with no progress bar, for a small file. */
void pull_fetch(const char *url, const char *path);

#endif
