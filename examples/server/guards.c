/* Who may use the server. */
#define _POSIX_C_SOURCE 200809L
#include "server.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

static int is_listed(const cli_list *list, const char *text) {
    for (size_t i = 0; i < list->count; i++) {
        if (!strcmp(list->items[i], "*") || !strcasecmp(list->items[i], text)) return 1;
    }
    return 0;
}

/* Any site can point a name of its own at this machine, and its pages are then of the same origin. An address cannot be
 * borrowed so. */
int check_host(exchange *x, const char *host) {
    if (!host) return 1; /* so it is no browser */
    const int is_bracketed = host[0] == '[';
    char name[256];
    unsigned char address[16];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + is_bracketed, is_bracketed ? "]" : ":"),
             host + is_bracketed);
    if (inet_pton(is_bracketed ? AF_INET6 : AF_INET, name, address) == 1 || !strcasecmp(name, "localhost") ||
        !strcasecmp(name, x->server->host) || is_listed(&x->server->hosts, name))
        return 1;
    return refuse(x, 403, NULL, "this server does not answer to the name '%s'; see --allow-host", name);
}

int is_allowed_origin(const server *all, const char *origin) {
    return origin && is_listed(&all->origins, origin);
}

int check_origin(exchange *x, const char *origin, const char *host) {
    if (!origin || is_allowed_origin(x->server, origin)) return 1;
    const size_t scheme = !strncmp(origin, "http://", 7) ? 7 : !strncmp(origin, "https://", 8) ? 8 : 0;
    if (scheme && host && !strcasecmp(origin + scheme, host)) return 1;
    return refuse(x, 403, NULL, "pages from '%.200s' may not use this server; see --allow-origin", origin);
}

/* Its time depends on the length of `given` alone. */
static int is_same_key(const char *given, const char *key, size_t key_length) {
    const size_t length = strlen(given);
    volatile size_t difference = length ^ key_length;
    for (size_t i = 0; i < length; i++) difference |= (unsigned char)(given[i] ^ key[i % key_length]);
    return difference == 0;
}

int check_key(exchange *x, const char *key) {
    const cli_list *keys = &x->server->keys;
    int is_known = !keys->count;
    for (size_t i = 0; key && i < keys->count; i++)
        is_known |= is_same_key(key, keys->items[i], strlen(keys->items[i]));
    return is_known || refuse(x, 401, NULL, "%s", key ? "the API key is wrong" : "this server needs an API key");
}
