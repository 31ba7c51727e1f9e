/* What the endpoints that generate share: making the requests, and turning their pieces into an answer or a stream. */
#include "server.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

completion *completion_new(exchange *x, const reply_format *format, size_t prompts, int64_t chances) {
    completion *c = cli_allocate(1, sizeof *c);
    c->x = x;
    c->format = format;
    c->chances = chances;
    c->created = (int64_t)time(NULL);
    c->job.start = seconds();
    c->job.socket = x->socket;
    c->job.is_streamed = get_flag(x, "stream", 0);
    snprintf(c->id, sizeof c->id, "%s-%llx%x", format->id_prefix, (unsigned long long)(c->job.start * 1e9),
             (unsigned)x->socket);
    c->reports_usage =
        json_is_true(get_field(x, get_field(x, x->body, "stream_options", JSON_OBJECT), "include_usage", JSON_TRUE));
    c->replies_to_a_prompt = (size_t)get_integer(x, "n", 1, format->most_choices, 1);
    const size_t places = prompts * c->replies_to_a_prompt;
    if (!x->server->scheduler) refuse(x, 501, NULL, "this model embeds or ranks texts, and cannot generate");
    if (places > MAX_CHOICES) refuse(x, 400, NULL, "a request has at most %d replies", MAX_CHOICES);
    if (x->status != 200 || !batching_reserve(x, places)) return c;
    c->places = places;
    read_sampling(x, &c->settings);
    c->settings.sampling.alternatives = chances < 0 ? 0 : (uint32_t)(chances + !chances);
    return c;
}

void completion_add(completion *c, infer_request_options options) {
    options.sampling = c->settings.sampling;
    options.ignore_cache = !get_flag(c->x, "cache_prompt", 1);
    for (size_t i = 0; i < c->replies_to_a_prompt && c->x->status == 200; i++) {
        choice *added = options.user = &c->job.choices[c->job.count++];
        infer_error err;
        added->job = &c->job;
        added->request = infer_request_new(c->x->server->scheduler, &options, &err);
        accept_unless(c->x, &err);
        options.sampling.seed += options.sampling.seed != 0;
    }
}

void completion_add_raw(completion *c, const json_t *prompt) {
    if (c->x->status != 200) return;
    const token_list tokens = get_tokens(c->x, "prompt", prompt, INFER_TOKENIZE_ADD_BOS_EOS | INFER_TOKENIZE_CONTROL);
    completion_add(c, (infer_request_options){.tokens = tokens.ids, .token_count = tokens.count});
    free(tokens.ids);
}

void completion_free(completion *c) {
    job_end(&c->job);
    batching_release(c->places, NULL);
    infer_constraint_free(c->settings.constraint);
    free_pieces(c->pieces);
    free(c->events);
    free(c);
}

/* A stream begins with its first token, so that an error before that has its own status. */
void completion_answer(completion *c) {
    exchange *x = c->x;
    if (x->status == 200) job_start(&c->job);
    piece **last = &c->pieces;
    while (x->status == 200 && !(c->job.is_streamed && c->pieces) && (*last = job_wait(&c->job))) {
        for (; *last; last = &(*last)->next) {
            if ((*last)->error && (!c->job.is_streamed || last == &c->pieces)) accept_unless(x, (*last)->error);
        }
    }
    if (x->status == 200 && c->job.is_streamed) {
        x->stream = c;
        return;
    }
    if (x->status == 200) x->json = c->format->whole(c);
    completion_free(c);
}

/* ---- Streams ---- */

static int add_bytes(const char *bytes, size_t size, void *to) {
    completion *c = to;
    if (c->events_size + size > c->events_capacity) {
        c->events_capacity = 2 * (c->events_size + size);
        c->events = resize(c->events, c->events_capacity);
    }
    memcpy(c->events + c->events_size, bytes, size);
    c->events_size += size;
    return 0;
}

void send_data(completion *c, const char *data) {
    add_bytes("data: ", 6, c);
    add_bytes(data, strlen(data), c);
    add_bytes("\n\n", 2, c);
}

void send_event(completion *c, json_t *event) {
    char *data = json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(9));
    if (!data) cli_fail("out of memory");
    send_data(c, data);
    free(data);
    json_decref(event);
}

static void send_more(completion *c) {
    if (!c->pieces) c->pieces = job_wait(&c->job);
    c->has_ended = !c->pieces;
    if (c->has_ended && c->format->send_ending) c->format->send_ending(c);
    for (const piece *next = c->pieces; next && !c->has_ended; next = next->next) {
        c->has_ended = next->error && !accept_unless(c->x, next->error);
        if (c->has_ended) {
            send_event(c, json_incref(c->x->json));
        } else {
            c->format->send_piece(c, next);
        }
    }
    free_pieces(c->pieces);
    c->pieces = NULL;
}

size_t completion_read(completion *c, char *bytes, size_t capacity) {
    if (c->events_sent == c->events_size) c->events_sent = c->events_size = 0;
    while (!c->events_size && !c->has_ended) send_more(c);
    const size_t left = c->events_size - c->events_sent, size = left < capacity ? left : capacity;
    if (size) memcpy(bytes, c->events + c->events_sent, size);
    c->events_sent += size;
    return size;
}

/* ---- Parts of answers ---- */

json_t *token_bytes(const server *all, int32_t token) {
    const infer_string bytes = infer_tokenizer_token(all->info->tokenizer, token).bytes;
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.length; i++) json_array_append_new(array, json_integer((unsigned char)bytes.data[i]));
    return array;
}

json_t *token_name(const server *all, int32_t token) {
    const infer_string bytes = infer_tokenizer_token(all->info->tokenizer, token).bytes;
    return text_of_bytes(bytes.length ? bytes.data : "", bytes.length);
}

json_t *log_probability(infer_token_chance chance) {
    return json_real(fmax(chance.log_probability, -9999)); /* JSON has no infinity */
}

static json_t *describe_chance(const server *all, infer_token_chance chance) {
    return json_pack("{s:i,s:o,s:o,s:o}", "id", chance.token, "token", token_name(all, chance.token), "bytes",
                     token_bytes(all, chance.token), "logprob", log_probability(chance));
}

json_t *describe_chances(const completion *c, const piece *from, const piece *end, size_t index) {
    json_t *list = json_array();
    for (; from != end; from = from->next) {
        if (from->choice != index || from->token.token < 0) continue;
        json_t *chosen = describe_chance(c->x->server, from->token), *likeliest = json_array();
        for (size_t i = 0; i < from->alternative_count && (int64_t)i < c->chances; i++)
            json_array_append_new(likeliest, describe_chance(c->x->server, from->alternatives[i]));
        json_object_set_new(chosen, "top_logprobs", likeliest);
        json_array_append_new(list, chosen);
    }
    return list;
}

usage count_usage(const completion *c) {
    usage total = {0};
    for (size_t i = 0; i < c->job.count; i++) {
        const infer_reply *reply = c->job.choices[i].reply;
        total.generated += reply->tokens;
        if (i % c->replies_to_a_prompt) continue;
        total.prompt += reply->prompt_tokens;
        total.reused += reply->reused_tokens;
    }
    return total;
}

/* The first token of a reply comes from reading the prompt, so the rate of writing leaves it out. */
json_t *describe_timings(const completion *c) {
    const usage total = count_usage(c);
    const double reading = c->job.first_token - c->job.start, writing = c->job.end - c->job.first_token;
    const json_int_t computed = total.prompt - total.reused, later = total.generated - (json_int_t)c->job.count;
    return json_pack("{s:I,s:I,s:f,s:f,s:I,s:f,s:f}", "cache_n", total.reused, "prompt_n", computed, "prompt_ms",
                     1e3 * reading, "prompt_per_second", reading > 0 ? (double)computed / reading : 0.0, "predicted_n",
                     total.generated, "predicted_ms", 1e3 * writing, "predicted_per_second",
                     writing > 0 ? (double)later / writing : 0.0);
}
