/* The option parser. A command's table drives both parsing and its --help. */
#include "cli.h"
#include "pull.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 96 };

typedef struct option_list {
    const cli_option *items[MAX_OPTIONS];
    size_t count;
} option_list;

static void add_option(option_list *list, const cli_option *option) {
    if (list->count == MAX_OPTIONS) cli_fail("a command has over %d options", MAX_OPTIONS);
    list->items[list->count++] = option;
}

/* Tables nest one deep. */
static void flatten(option_list *list, const cli_option *options) {
    for (; options->kind; options++) {
        if (options->kind != CLI_TABLE) {
            add_option(list, options);
            continue;
        }
        for (const cli_option *inner = options->target; inner->kind; inner++) add_option(list, inner);
    }
}

static int is_positional(const cli_option *option) {
    return option->names[0] != '-';
}

static const cli_option *find_named(const option_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        for (const char *names = list->items[i]->names; *names; names += strspn(names, " ")) {
            const size_t length = strcspn(names, " ");
            if (length == strlen(name) && !memcmp(names, name, length)) return list->items[i];
            names += length;
        }
    }
    return NULL;
}

static const cli_option *find_positional(const option_list *list, int index) {
    for (size_t i = 0; i < list->count; i++) {
        if (is_positional(list->items[i]) && index-- == 0) return list->items[i];
    }
    return NULL;
}

/* A command that takes -m takes this too. */
static void add_download_option(option_list *list, const cli_option *download) {
    const cli_option *model = find_named(list, "-m");
    if (!model) return;
    add_option(list, download);
    for (size_t at = list->count - 1; list->items[at - 1] != model; at--) {
        list->items[at] = list->items[at - 1];
        list->items[at - 1] = download;
    }
}

static void print_help(const char *command, const option_list *list) {
    printf("usage: %s [options]", cli_invocation(command));
    for (size_t i = 0; i < list->count; i++) {
        if (is_positional(list->items[i])) printf(" %s", list->items[i]->names);
    }
    printf("\n\n%s.\n\n", cli_summary(command));
    for (size_t i = 0; i < list->count; i++) {
        const cli_option *option = list->items[i];
        char form[80];
        snprintf(form, sizeof form, "%s %s", option->names, option->value ? option->value : "");
        printf("  %-34s %s\n", form, option->help);
    }
}

int64_t cli_integer(const char *option, const char *text, int64_t least, int64_t most) {
    char *end;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end) cli_fail("%s takes a whole number, not '%s'", option, text);
    if (errno || value < least || value > most) {
        cli_fail("%s takes a number from %lld to %lld, not %s", option, (long long)least, (long long)most, text);
    }
    return value;
}

int cli_choice(const char *option, const char *text, const char *const *choices) {
    char all[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (!strcmp(text, choices[i])) return i;
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "", choices[i]);
    }
    cli_fail("%s takes one of %s, not '%s'", option, all, text);
}

static float parse_float(const char *option, const char *text) {
    char *end;
    const float value = strtof(text, &end);
    if (end == text || *end || !isfinite(value)) cli_fail("%s takes a number, not '%s'", option, text);
    return value;
}

static void append(cli_list *list, const char *text) {
    const char **items = realloc((void *)list->items, (list->count + 2) * sizeof *items);
    if (!items) cli_fail("out of memory");
    items[list->count++] = text;
    items[list->count] = NULL;
    list->items = items;
}

static void append_values(cli_values *list, const char *option, const char *text) {
    if (list->count == CLI_COUNT(list->items)) cli_fail("%s is given too often; use a comma list", option);
    list->items[list->count++] = text;
}

static void store(const cli_option *option, const char *name, const char *text) {
    if (option->kind == CLI_TEXT) *(const char **)option->target = text;
    if (option->kind == CLI_LIST) append(option->target, text);
    if (option->kind == CLI_VALUES) append_values(option->target, name, text);
    if (option->kind == CLI_UINT) *(uint32_t *)option->target = (uint32_t)cli_integer(name, text, 0, UINT32_MAX);
    if (option->kind == CLI_INT) *(int64_t *)option->target = cli_integer(name, text, INT64_MIN, INT64_MAX);
    if (option->kind == CLI_FLOAT) *(float *)option->target = parse_float(name, text);
}

void cli_parse(int argc, char **argv, const cli_option *options) {
    option_list list = {0};
    flatten(&list, options);
    const char *repository = NULL;
    const cli_option download = {"-hf --hf-repo", "OWNER/REPO[:TYPE]", CLI_TEXT, &repository,
                                 "The same from Hugging Face; see 'infer pull'"};
    add_download_option(&list, &download);
    const cli_option *model = find_named(&list, "-m");
    int positionals = 0, has_model = 0;
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i];
        if (!strcmp(argument, "-h") || !strcmp(argument, "--help")) {
            print_help(argv[0], &list);
            exit(0);
        }
        const int is_named = argument[0] == '-' && argument[1];
        const cli_option *option = is_named ? find_named(&list, argument) : find_positional(&list, positionals++);
        if (!option) cli_fail("unexpected argument '%s'; see '%s --help'", argument, cli_invocation(argv[0]));
        has_model |= option == model;
        if (!is_named) {
            store(option, option->names, argument);
        } else if (option->kind == CLI_FLAG) {
            *(int *)option->target = 1;
        } else if (option->kind == CLI_PAIR) {
            if (i + 2 >= argc) cli_fail("%s needs two values", argument);
            append_values(option->target, argument, argv[++i]);
            append_values(option->target, argument, argv[++i]);
        } else if (++i < argc) {
            store(option, argument, argv[i]);
        } else {
            cli_fail("%s needs a value", argument);
        }
    }
    const cli_option *missing = find_positional(&list, positionals);
    if (missing && missing->names[0] != '[')
        cli_fail("%s is missing; see '%s --help'", missing->names, cli_invocation(argv[0]));
    if (repository && has_model) cli_fail("give -m or -hf, not both");
    if (repository && model) store(model, "-hf", cli_pull(repository));
}

/* Cuts `text`, which the value then points into. */
static infer_value parse_override(char *text) {
    static const char *const types[] = {"int", "float", "bool", "str", NULL}, *const truths[] = {"false", "true", NULL};
    static const infer_value_type stored[] = {INFER_VALUE_U32, INFER_VALUE_F32, INFER_VALUE_BOOL, INFER_VALUE_STRING};
    char *type = strchr(text, '='), *given = type ? strchr(type, ':') : NULL;
    if (!given || type == text) cli_fail("--override-kv takes KEY=TYPE:VALUE, not '%s'", text);
    *type++ = *given++ = '\0';
    infer_value value = {.key = text, .type = stored[cli_choice("the TYPE of --override-kv", type, types)]};
    if (value.type == INFER_VALUE_U32) value.integer = cli_integer(text, given, INT64_MIN, INT64_MAX);
    if (value.type == INFER_VALUE_F32) value.number = parse_float(text, given);
    if (value.type == INFER_VALUE_BOOL) value.integer = cli_choice(text, given, truths);
    if (value.type == INFER_VALUE_STRING) value.string = (infer_string){given, strlen(given)};
    if ((uint64_t)value.integer > UINT32_MAX) value.type = INFER_VALUE_I64;
    return value;
}

/* Ends the item at the first comma that another KEY=TYPE: follows, so that a string may hold other commas. */
static char *cut_next_override(char *text) {
    for (char *comma = strchr(text, ','); comma; comma = strchr(comma + 1, ',')) {
        int matched = 0;
        (void)sscanf(comma, ",%*[^=, ]=%*[a-z]:%n", &matched);
        if (!matched) continue;
        *comma = '\0';
        return comma + 1;
    }
    return NULL;
}

infer_value *cli_overrides(const cli_values *list, size_t *count) {
    size_t size = 0;
    for (size_t i = 0; i < list->count; i++) size += strlen(list->items[i]) + 1;
    infer_value *values = cli_allocate(size, sizeof *values + 1); /* the text follows the values */
    char *text = (char *)(values + size);
    *count = 0;
    for (size_t i = 0; i < list->count; text += strlen(list->items[i++]) + 1) {
        memcpy(text, list->items[i], strlen(list->items[i]));
        for (char *item = text, *next; item; item = next) {
            next = cut_next_override(item);
            values[(*count)++] = parse_override(item);
        }
    }
    return values;
}
