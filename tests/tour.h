/* Short visits to each part of the public API, for tests that fail allocations, damage files or change the platform.
 * Each takes any model's fresh context, stops at the first error, and leaves nothing allocated outside the context. */
#ifndef TOUR_H
#define TOUR_H

#include "puppet.h"

static const char tour_schema[] = "{\"type\": \"object\", \"properties\": {\"n\": {\"type\": \"number\", \"minimum\": "
                                  "1.5}, \"s\": {\"type\": \"string\", \"pattern\": \"^a+$\"}}, \"required\": [\"n\"]}";
static const char tour_tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"type\": \"object\", \"properties\": "
    "{\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}}}}}]";
static const char tour_messages[] =
    "[{\"role\": \"user\", \"content\": \"a\"}, {\"role\": \"assistant\", \"reasoning_content\": \"r\", "
    "\"tool_calls\": [{\"id\": \"123456789\", \"function\": {\"name\": \"f\", \"arguments\": \"{\\\"n\\\": 1}\"}}]}, "
    "{\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"b\"}]";

/* `err` is never NULL here. */
typedef int tour_visit(infer_context *context, infer_error *err);

static inline int tour_reply(infer_context *context, int tokens, infer_error *err) {
    while (tokens-- && infer_next(context, err)) continue;
    return !err->code;
}

static inline int tour_pool(infer_context *context, infer_error *err) {
    const char *const texts[] = {"a b", "c"};
    const infer_embed_options options = {.cut = 1, .prefix = "q"};
    const size_t size = infer_embedding_size(context->model);
    float *results = calloc(2 * size + 2, sizeof *results);
    const int ok = size ? infer_embed(context, texts, 2, &options, results, err)
                        : infer_rank(context, "q", texts, 2, &options, results, err);
    free(results);
    return ok;
}

/* Reads, branches and rewinds; or embeds or ranks, if the model is made for that. */
static inline int tour_compute(infer_context *context, infer_error *err) {
    const infer_row rows[] = {{0, 1, INFER_WANT_NOTHING}, {1, 2, INFER_WANT_LOGITS}, {0, 3, INFER_WANT_TOKEN}};
    if (context->model->plan.pooling) return tour_pool(context, err);
    if (!infer_eval(context, rows, 3, err) || !infer_sequence_copy(context, 1, 0, err)) return 0;
    infer_sequence_truncate(context, 0, 1);
    return infer_eval(context, rows, 3, err) && infer_sample(context, 0, err) >= 0;
}

static inline int tour_generate(infer_context *context, infer_error *err) {
    const char *const stop[] = {"zz", NULL};
    const infer_bias bias = {5, 1};
    const infer_sampling sampling = {.seed = 1,
                                     .repeat_penalty = 1.1f,
                                     .dry_multiplier = 1,
                                     .biases = &bias,
                                     .bias_count = 1,
                                     .ignore_end = 1,
                                     .stop = stop,
                                     .alternatives = 2};
    return infer_set_sampling(context, &sampling, err) && infer_prompt(context, "abab", err) &&
           tour_reply(context, 3, err) && infer_set_prompt(context, "abc", err) && tour_reply(context, 1, err);
}

static inline int tour_constrain(infer_context *context, infer_error *err) {
    infer_constraint *schema = infer_constraint_from_schema(tour_schema, strlen(tour_schema), &context->heap.host, err);
    const infer_sampling sampling = {.seed = 1, .constraint = schema};
    const int ok = schema && infer_set_sampling(context, &sampling, err) && infer_prompt(context, "a", err) &&
                   tour_reply(context, 6, err);
    infer_constraint_free(schema);
    return ok;
}

static inline int tour_chat(infer_context *context, infer_error *err) {
    const infer_chat_options options = {.tools = tour_tools,
                                        .chat_template = puppet_template,
                                        .variables = "{\"v\": 1}",
                                        .tool_use = INFER_TOOLS_REQUIRED};
    if (!infer_set_chat(context, &options, err) ||
        !infer_messages_from_json(context, tour_messages, strlen(tour_messages), err) ||
        !infer_add_message(context, "user", "c", err) || !infer_say(context, "d", err) || !tour_reply(context, 4, err))
        return 0;
    size_t count;
    const infer_message *messages = infer_messages(context, &count);
    return infer_set_messages(context, messages, count - 1, err) && infer_messages_to_json(context, err);
}

/* Empty on failure. */
static inline tiny_file tour_saved_state(infer_context *context, infer_error *err) {
    tiny_file state = {NULL, 0};
    const size_t size = infer_state_save(context, NULL, 0, err);
    if (size && !infer_state_save(context, tiny_append(&state, NULL, size), size, err)) tiny_free(&state);
    return state;
}

static inline int tour_state(infer_context *context, infer_error *err) {
    if (!infer_add_message(context, "user", "a", err) || !infer_prompt(context, "ab", err) ||
        !tour_reply(context, 1, err))
        return 0;
    tiny_file state = tour_saved_state(context, err);
    const int ok = state.data && infer_state_load(context, state.data, state.size, err) && tour_reply(context, 1, err);
    tiny_free(&state);
    return ok;
}

static inline int tour_schedule(infer_context *context, infer_error *err) {
    enum { REQUESTS = 3 };
    const infer_scheduler_options limits = {.parallel = 2};
    const infer_chat_options chat = {.chat_template = puppet_template};
    const infer_request_options options[REQUESTS] = {
        {.prompt = "abc", .sampling = {.seed = 1, .max_tokens = 2}},
        {.messages = "[{\"role\": \"user\"}]", .chat = &chat, .sampling = {.seed = 1, .max_tokens = 1}},
        {.prompt = "abcd", .sampling = {.seed = 1, .max_tokens = 2, .alternatives = 1}}};
    infer_request *requests[REQUESTS] = {NULL};
    infer_scheduler *scheduler = infer_scheduler_new(context, &limits, err);
    for (int i = 0; i < REQUESTS && !err->code; i++) {
        requests[i] = infer_request_new(scheduler, &options[i], err);
        if (requests[i]) infer_scheduler_add(scheduler, requests[i], err);
    }
    for (size_t left = 1; left && !err->code;) {
        const infer_step *step = infer_scheduler_step(scheduler);
        for (size_t i = 0; i < step->update_count; i++) {
            if (step->updates[i].error.code) *err = step->updates[i].error;
        }
        left = step->running + step->waiting;
    }
    infer_request_free(requests[0]);
    infer_scheduler_free(scheduler);
    for (int i = 1; i < REQUESTS; i++) infer_request_free(requests[i]);
    return !err->code;
}

/* Makes a context for the visit. */
static inline int tour(const infer_model *model, tour_visit *visit, infer_error *err) {
    const infer_context_options options = {
        .max_length = model->plan.pooling == INFER__POOLING_LAST ? 512 : INFER__MIN(model->info.context_length, 512),
        .batch_rows = 16,
        .batch_outputs = 4,
        .sampling = {.seed = 1},
        .draft_from_context = 1};
    infer_context *context = infer_context_new(model, &options, err);
    const int ok = context && visit(context, err);
    infer_context_free(context);
    return ok;
}

/* Has a context of its own, which never waits. */
static inline int tour_step(infer_context *context, infer_error *err) {
    const infer_context_options options = {
        .max_length = 64, .batch_rows = 16, .sampling = {.seed = 1, .max_tokens = 2}, .nonblocking = 1};
    infer_context *own = infer_context_new(context->model, &options, err);
    if (own && infer_prompt(own, "abc", err))
        while (infer_next(own, err)) continue;
    infer_context_free(own);
    return !err->code;
}

/* Those for models that generate. */
static tour_visit *const tour_visits[] = {tour_compute,   tour_generate, tour_state, tour_chat,
                                          tour_constrain, tour_schedule, tour_step};
enum { TOUR_VISITS = sizeof tour_visits / sizeof tour_visits[0] };

#endif
