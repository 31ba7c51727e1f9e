/* A request's sampling settings and constraint, under OpenAI's names and llama-server's. */
#include "server.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
#define FLOAT_SETTINGS(X) \
    X(temperature, temperature) X(top_p, top_p) X(min_p, min_p) X(typical_p, typical_p) X(tfs_z, tail_free_z) \
    X(xtc_probability, xtc_probability) X(xtc_threshold, xtc_threshold) X(dynatemp_range, dynamic_range) \
    X(dynatemp_exponent, dynamic_exponent) X(repeat_penalty, repeat_penalty) X(frequency_penalty, frequency_penalty) \
    X(presence_penalty, presence_penalty) X(dry_multiplier, dry_multiplier) X(dry_base, dry_base) \
    X(mirostat_tau, mirostat_tau) X(mirostat_eta, mirostat_eta)
#define INTEGER_SETTINGS(X) \
    X(top_k, top_k, -1, INT32_MAX) X(repeat_last_n, penalty_last_n, -1, INT32_MAX) X(mirostat, mirostat, 0, 2) \
    X(dry_penalty_last_n, dry_last_n, -1, INT32_MAX) X(seed, seed, INT64_MIN, INT64_MAX) \
    X(dry_allowed_length, sampling.dry_allowed_length, 0, INT32_MAX)
/* clang-format on */

static void read_float(exchange *x, const char *key, float *setting) {
    const json_t *value = get_field(x, x->body, key, JSON_REAL);
    if (value && fabs(json_number_value(value)) > 1e30) refuse(x, 400, key, "'%s' is out of range", key);
    if (value && x->status == 200) *setting = (float)json_number_value(value);
}

/* A string or an array of them, into a list that ends with NULL. Returns whether the member is there. */
static int read_strings(exchange *x, const char *key, const char **list) {
    const json_t *value = json_object_get(x->body, key);
    if (!value || json_is_null(value)) return 0;
    const size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (count > MAX_STOPS) return refuse(x, 400, key, "'%s' has over the limit of %d strings", key, MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item) || json_string_length(item) > MAX_STOP_BYTES)
            return refuse(x, 400, key, "'%s' must be strings of at most %d bytes", key, MAX_STOP_BYTES);
        if (json_string_length(item)) *list++ = json_string_value(item);
    }
    *list = NULL;
    return 1;
}

static int read_order(exchange *x, request_sampling *settings) {
    const char *names[MAX_STOPS + 1] = {NULL};
    if (!read_strings(x, "samplers", names)) return 0;
    size_t length = 0;
    for (const char **name = names; *name && length < sizeof settings->order; name++)
        length += (size_t)snprintf(settings->order + length, sizeof settings->order - length, "%s;", *name);
    return length < sizeof settings->order || refuse(x, 400, "samplers", "'samplers' is too long");
}

/* A token is its id, and otherwise a text that stands for all of its tokens. `false` bans it, and so does -100. */
static void add_bias(exchange *x, request_sampling *settings, json_t *tokens, const json_t *amount) {
    infer_sampling *sampling = &settings->sampling;
    json_t *list = json_pack("[o?]", tokens);
    const token_list ids = get_tokens(x, "logit_bias", list, 0);
    const double bias = json_is_false(amount) ? -100 : json_number_value(amount);
    if (!json_is_number(amount) && !json_is_false(amount))
        refuse(x, 400, "logit_bias", "a bias must be a number or false");
    if (sampling->bias_count + ids.count > MAX_BIASES)
        refuse(x, 400, "logit_bias", "'logit_bias' has over the limit of %d tokens", MAX_BIASES);
    for (size_t i = 0; i < ids.count && x->status == 200; i++)
        settings->biases[sampling->bias_count++] =
            (infer_bias){ids.ids[i], bias <= -100 ? -INFINITY : (float)fmin(bias, 1e30)};
    free(ids.ids);
    json_decref(list);
}

static void read_biases(exchange *x, request_sampling *settings) {
    json_t *biases = json_object_get(x->body, "logit_bias"), *value;
    const char *key;
    size_t i;
    if (!json_is_array(biases)) biases = get_field(x, x->body, "logit_bias", JSON_OBJECT);
    json_array_foreach(biases, i, value)
        add_bias(x, settings, json_incref(json_array_get(value, 0)), json_array_get(value, 1));
    json_object_foreach(biases, key, value) {
        char *end;
        const long long id = strtoll(key, &end, 10);
        add_bias(x, settings, *key && !*end ? json_integer(id) : json_string(key), value);
    }
}

/* The schema that `response_format` asks for, as text to free, or NULL. */
static char *read_response_format(exchange *x) {
    const json_t *format = get_field(x, x->body, "response_format", JSON_OBJECT);
    const char *type = json_string_value(get_field(x, format, "type", JSON_STRING));
    if (!format || (type && !strcmp(type, "text"))) return NULL;
    if (!type || (strcmp(type, "json_object") != 0 && strcmp(type, "json_schema") != 0)) {
        refuse(x, 400, "response_format", "the type of 'response_format' must be text, json_object or json_schema");
        return NULL;
    }
    const json_t *described = get_field(x, format, "json_schema", JSON_OBJECT);
    const json_t *schema = get_field(x, described ? described : format, "schema", JSON_OBJECT);
    if (!schema && !strcmp(type, "json_schema")) refuse(x, 400, "response_format", "'response_format' has no schema");
    json_t *any_object = json_pack("{s:s}", "type", "object");
    char *text = dump_json(schema ? schema : any_object);
    json_decref(any_object);
    return text;
}

static infer_constraint *read_constraint(exchange *x) {
    const char *grammar = get_text(x, "grammar", "");
    char *format = read_response_format(x), *schema = dump_json(get_field(x, x->body, "json_schema", JSON_OBJECT));
    if (!!*grammar + !!format + !!schema > 1)
        refuse(x, 400, NULL, "give one of 'response_format', 'json_schema' and 'grammar'");
    const char *text = format ? format : schema ? schema : grammar;
    infer_constraint *constraint = NULL;
    if (*text && x->status == 200) {
        infer_error err;
        constraint =
            (*grammar ? infer_constraint_from_grammar : infer_constraint_from_schema)(text, strlen(text), NULL, &err);
        accept_unless(x, &err);
    }
    free(format);
    free(schema);
    return constraint;
}

/* The server's own limit also caps a request's. */
static int64_t read_limit(exchange *x, int64_t most) {
    int64_t limit = get_integer(x, "max_tokens", -1, INT64_MAX, -1);
    limit = get_integer(x, "max_completion_tokens", -1, INT64_MAX, limit);
    if (!limit) refuse(x, 400, "max_tokens", "a reply has at least 1 token");
    limit = get_integer(x, "n_predict", -1, INT64_MAX, limit);
    return limit < 0 || (most > 0 && limit > most) ? most : limit + !limit;
}

void read_sampling(exchange *x, request_sampling *settings) {
    cli_generation asked = x->server->generation;
#define READ_FLOAT(key, member) read_float(x, #key, &asked.sampling.member);
#define READ_INTEGER(key, member, least, most) asked.member = get_integer(x, #key, least, most, asked.member);
    FLOAT_SETTINGS(READ_FLOAT)
    INTEGER_SETTINGS(READ_INTEGER)
    asked.limit = read_limit(x, asked.limit);
    asked.sampling.ignore_end = get_flag(x, "ignore_eos", asked.sampling.ignore_end);
    if (read_order(x, settings)) asked.sampling.order = settings->order;

    infer_sampling *sampling = &settings->sampling;
    *sampling = cli_sampling(&asked, settings->biases);
    if (asked.seed == -1 || asked.seed == UINT32_MAX) sampling->seed = 0; /* llama-server's word for any */
    if (read_strings(x, "stop", settings->stops)) sampling->stop = settings->stops;
    if (read_strings(x, "dry_sequence_breakers", settings->breakers)) sampling->dry_breakers = settings->breakers;
    read_biases(x, settings);
    settings->constraint = read_constraint(x);
    if (settings->constraint) sampling->constraint = settings->constraint;
}

json_t *describe_sampling(const server *all) {
    json_t *settings = json_pack("{s:I}", "n_predict", (json_int_t)all->generation.limit);
#define SHOW_FLOAT(key, member)                                                                                        \
    json_object_set_new(settings, #key, json_real(round(all->generation.sampling.member * 1e6) / 1e6));
#define SHOW_INTEGER(key, member, least, most)                                                                         \
    json_object_set_new(settings, #key, json_integer(all->generation.member));
    FLOAT_SETTINGS(SHOW_FLOAT)
    INTEGER_SETTINGS(SHOW_INTEGER)
    return settings;
}
