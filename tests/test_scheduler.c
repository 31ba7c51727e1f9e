/* Many requests on one context: each must get the reply that it would get alone. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "puppet.h"

static tiny_file file;
static infer_model *model;
static counted_host counts;

typedef struct client {
    char prompt[400];
    infer_sampling sampling;
    infer_request *request;
    const infer_reply *reply;
    char streamed[2048];
    infer_status failure;
    int first_step, last_step;
} client;

typedef struct service {
    infer_context *context;
    infer_scheduler *scheduler;
    infer_step last;
    int steps;
} service;

static service open_service(infer_context_options context, infer_scheduler_options scheduler) {
    service made = {.context = infer_context_new(model, &context, NULL)};
    made.scheduler = infer_scheduler_new(made.context, &scheduler, NULL);
    if (!made.scheduler) abort();
    return made;
}

static void close_service(service *from, client *clients, size_t count) {
    infer_scheduler_free(from->scheduler);
    for (size_t i = 0; i < count; i++) infer_request_free(clients[i].request);
    infer_context_free(from->context);
}

/* `shared` letters that every prompt begins with, and `own` more. Each letter is a token. */
static client new_client(uint64_t seed, size_t shared, size_t own, uint32_t tokens) {
    client made = {.sampling = {.seed = seed, .max_tokens = tokens, .ignore_end = 1}};
    uint64_t common = 0;
    for (size_t i = 0; i < shared + own; i++)
        made.prompt[i] = (char)('A' + check_random(i < shared ? &common : &seed) % 26);
    return made;
}

static int submit(service *to, client *from, infer_error *err) {
    const infer_request_options options = {.prompt = from->prompt, .sampling = from->sampling, .user = from};
    from->request = infer_request_new(to->scheduler, &options, err);
    return from->request && infer_scheduler_add(to->scheduler, from->request, err);
}

/* Returns whether more steps are needed. */
static int step(service *of) {
    of->last = *infer_scheduler_step(of->scheduler);
    of->steps++;
    for (size_t i = 0; i < of->last.update_count; i++) {
        const infer_update *update = &of->last.updates[i];
        client *to = update->user;
        CHECK(update->request == to->request);
        snprintf(to->streamed + strlen(to->streamed), sizeof to->streamed - strlen(to->streamed), "%s", update->text);
        if (!to->reply) to->first_step = of->steps;
        to->last_step = of->steps;
        to->reply = update->reply;
        to->failure = update->error.code;
    }
    return (of->last.running || of->last.waiting) && CHECK(of->steps < 5000);
}

static int is_as_alone(const client *one) {
    infer_context *alone = infer_context_new(model, &(infer_context_options){.sampling = one->sampling}, NULL);
    const infer_reply *expected = infer_context_reply(alone);
    infer_prompt(alone, one->prompt, NULL);
    while (infer_next(alone, NULL)) continue;
    const int is_same = one->reply && !one->failure && !strcmp(one->streamed, expected->content) &&
                        !strcmp(one->reply->content, expected->content) && one->reply->tokens == expected->tokens &&
                        one->reply->finish == expected->finish &&
                        one->reply->prompt_tokens == expected->prompt_tokens &&
                        one->reply->alternative_count == expected->alternative_count;
    infer_context_free(alone);
    return is_same;
}

static void each_request_has_its_own_settings(void) {
    static const char text[] = "root ::= [a-c]{5} \"!\"";
    infer_constraint *grammar = infer_constraint_from_grammar(text, sizeof text - 1, NULL, NULL);
    service all = open_service((infer_context_options){.batch_rows = 16}, (infer_scheduler_options){.parallel = 5});
    client clients[12];
    for (size_t i = 0; i < 12; i++) clients[i] = new_client(i + 1, i % 2 * 70, 1 + i * 5, 3 + (uint32_t)i * 7 % 20);
    clients[1].sampling.constraint = clients[6].sampling.constraint = grammar;
    clients[2].sampling.temperature = INFER_OFF;
    clients[3].sampling.mirostat = 2;
    clients[4].sampling.alternatives = 3;
    clients[5].sampling.repeat_penalty = 2;
    clients[7].sampling.stop = (const char *[]){"a", "e", "1", NULL};
    for (size_t i = 0; i < 12; i++) {
        CHECK(submit(&all, &clients[i], NULL));
        if (i % 3 == 2) step(&all);
    }
    while (step(&all)) CHECK(all.last.running <= 5);
    for (size_t i = 0; i < 12; i++) CHECK(is_as_alone(&clients[i]));
    CHECK(clients[1].reply->finish == INFER_FINISH_END);
    close_service(&all, clients, 12);
    infer_constraint_free(grammar);
}

/* Samplers that want different numbers of candidates, or all the logits, in one batch. */
static void mixed_samplers_on(const char *device) {
    infer_model *own = model;
    model = tiny_load(&file, device, NULL);
    service all = open_service((infer_context_options){0}, (infer_scheduler_options){0});
    client clients[3] = {new_client(1, 0, 1, 6), new_client(2, 0, 1, 6), new_client(3, 0, 1, 6)};
    clients[0].sampling.top_k = 2;
    clients[1].sampling.alternatives = 2;
    for (size_t i = 0; i < 3; i++) CHECK(submit(&all, &clients[i], NULL));
    while (step(&all)) continue;
    for (size_t i = 0; i < 3; i++) CHECK(is_as_alone(&clients[i]));
    close_service(&all, clients, 3);
    infer_model_free(model);
    model = own;
}

static void samplers_mix_on_each_device(void) {
    tiny_on_each_device(mixed_samplers_on);
}

static void a_long_prompt_holds_up_no_other(void) {
    service all = open_service((infer_context_options){.batch_rows = 16}, (infer_scheduler_options){0});
    client clients[3] = {new_client(1, 0, 2, 30), new_client(2, 0, 390, 2), new_client(3, 0, 4, 2)};
    for (size_t i = 0; i < 3; i++) CHECK(submit(&all, &clients[i], NULL) && step(&all));
    while (step(&all)) continue;
    CHECK(clients[0].last_step == 30 && clients[2].first_step == 3 && clients[1].first_step > 25);
    CHECK(is_as_alone(&clients[1]));
    close_service(&all, clients, 3);
}

static void prefixes_are_computed_once(void) {
    service all = open_service((infer_context_options){.batch_rows = 64}, (infer_scheduler_options){.kept = 2});
    client clients[10];
    for (size_t i = 0; i < 8; i++) clients[i] = new_client(i + 1, 300, 5, 2);
    for (size_t i = 0; i < 6; i++) CHECK(submit(&all, &clients[i], NULL));
    while (step(&all)) continue;
    CHECK(infer_context_stats(all.context).prompt_tokens <= 302 + 6 * 5);
    CHECK(submit(&all, &clients[6], NULL) && step(&all) && clients[6].reply->reused_tokens >= 302);
    while (step(&all)) continue;
    CHECK(is_as_alone(&clients[5]) && is_as_alone(&clients[6]));

    /* Two others take the places of all that were kept. */
    for (size_t i = 8; i < 10; i++) clients[i] = new_client(i + 1, 0, 5, 1);
    CHECK(submit(&all, &clients[8], NULL) && submit(&all, &clients[9], NULL) && !step(&all));
    CHECK(submit(&all, &clients[7], NULL));
    while (step(&all)) continue;
    CHECK(clients[7].reply->reused_tokens < 5);
    close_service(&all, clients, 10);
}

static uint64_t page_bytes(void) {
    infer_context *context = infer_context_new(model, NULL, NULL);
    infer_prompt(context, "A", NULL);
    const uint64_t bytes = infer_context_stats(context).cache_bytes_used;
    infer_context_free(context);
    return bytes;
}

static void a_small_cache_harms_no_request(void) {
    const uint64_t bytes = 5 * page_bytes();
    service all =
        open_service((infer_context_options){.batch_rows = 32}, (infer_scheduler_options){.cache_bytes = bytes});
    client clients[10];
    infer_error err;
    for (size_t i = 0; i < 8; i++) clients[i] = new_client(i + 1, i % 2 * 66, 10 + 3 * i, 100);
    clients[3].sampling.mirostat = 2;
    clients[8] = new_client(9, 0, 10, 400);
    clients[9] = new_client(10, 0, 330, 1);
    for (size_t i = 0; i < 9; i++) CHECK(submit(&all, &clients[i], NULL));
    CHECK(!submit(&all, &clients[9], &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    while (step(&all)) CHECK(infer_context_stats(all.context).cache_bytes <= bytes);
    for (size_t i = 0; i < 8; i++) CHECK(is_as_alone(&clients[i]));
    CHECK(all.last.pauses > 0 && clients[8].reply->finish == INFER_FINISH_CONTEXT_FULL && !clients[8].failure);
    CHECK(clients[8].reply->prompt_tokens + clients[8].reply->tokens == 5 * 64 + 1);
    close_service(&all, clients, 10);
}

/* Their caches go back only to checkpoints. The last reads long texts in another way. */
static void recurrent_and_windowed_models_share_too(void) {
    static const char *const names[] = {"qwen35", "lfm2", "gemma3", "phi3-long"};
    infer_model *own = model;
    for (size_t k = 0; k < INFER__COUNT(names); k++) {
        char path[64];
        snprintf(path, sizeof path, "tests/fixtures/%s.gguf", names[k]);
        model = infer_load(path, &(infer_options){.device = "cpu", .threads = 1}, NULL);
        if (!CHECK(model)) break;
        for (int is_tight = 0; is_tight < 2; is_tight++) {
            service all =
                open_service((infer_context_options){.batch_rows = 32}, (infer_scheduler_options){.parallel = 3});
            infer__cache *cache = &all.context->engine.cache;
            if (is_tight) cache->max_bytes = all.scheduler->cache_bytes = 3 * infer__cache_bytes_for(cache, 128);
            client clients[6];
            for (size_t i = 0; i < 6; i++) clients[i] = new_client(i + 1, i == 2 ? 0 : 80, 3 + i, 30);
            for (size_t i = 0; i < 6; i++) CHECK(submit(&all, &clients[i], NULL));
            while (step(&all)) continue;
            for (size_t i = 0; i < 6; i++) {
                if (!CHECK(is_as_alone(&clients[i]))) printf("    %s, request %zu\n", names[k], i);
            }
            if (!CHECK(is_tight || clients[5].reply->reused_tokens >= 64)) printf("    %s\n", names[k]);
            close_service(&all, clients, 6);
        }
        infer_model_free(model);
    }
    model = own;
}

static void requests_leave_at_any_time(void) {
    service all = open_service((infer_context_options){.max_length = 60, .batch_rows = 16},
                               (infer_scheduler_options){.parallel = 3, .kept = INFER_OFF});
    client clients[5];
    for (size_t i = 0; i < 5; i++) clients[i] = new_client(i + 1, 0, i == 2 ? 50 : 3, i == 3 ? 0 : 20);
    for (size_t i = 0; i < 5; i++) CHECK(submit(&all, &clients[i], NULL));
    CHECK(step(&all) && all.last.running == 3 && all.last.waiting == 2);
    for (size_t i = 0; i < 5; i += 2) { /* writing, reading and waiting */
        infer_request_free(clients[i].request);
        clients[i].request = NULL;
    }
    while (step(&all)) continue;
    CHECK(is_as_alone(&clients[1]) && clients[3].reply->finish == INFER_FINISH_CONTEXT_FULL);
    CHECK(!infer_context_stats(all.context).cache_bytes_used &&
          !infer_scheduler_add(all.scheduler, clients[1].request, NULL));
    CHECK(submit(&all, &clients[0], NULL) && step(&all)); /* and outlives the scheduler */
    close_service(&all, clients, 5);
}

static void bad_requests_are_refused(void) {
    service all = open_service((infer_context_options){.max_length = 20}, (infer_scheduler_options){0});
    const infer_request_options bad[] = {{0},
                                         {.prompt = "A", .messages = "[]"},
                                         {.messages = "[]"},
                                         {.messages = "[{\"role\": \"king\"}]"},
                                         {.suffix = "A"},
                                         {.tokens = (int32_t[]){300}, .token_count = 1},
                                         {.tokens = (int32_t[]){1}},
                                         {.prompt = "AAAAAAAAAAAAAAAAAAAAAAAAA"},
                                         {.prompt = "A", .sampling = {.order = "best"}}};
    infer_error err;
    for (size_t i = 0; i < INFER__COUNT(bad); i++) CHECK(!infer_request_new(all.scheduler, &bad[i], &err) && err.code);
    CHECK(!infer_scheduler_new(all.context, &(infer_scheduler_options){.parallel = 65}, &err) && err.code);
    close_service(&all, NULL, 0);
}

/* A chat that must call a tool, beside an infill and a plain prompt. Returns how many were answered. */
static int serve_all_kinds(void) {
    const infer_chat_options chat = {
        .tools = "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": {\"const\": true}}, "
                 "\"required\": [\"a\"]}}}]",
        .tool_use = INFER_TOOLS_REQUIRED,
        .single_call = 1};
    const infer_bias biases[] = {{TINY_SPACE, -50}, {PUPPET_VOCABULARY - 5, -50}};
    client clients[3] = {0};
    const infer_request_options options[3] = {
        {.messages = "[{\"role\": \"user\", \"content\": \"hi\"}]",
         .chat = &chat,
         .sampling = {.seed = 1, .biases = biases, .bias_count = 2},
         .user = &clients[0]},
        {.prompt = "A", .suffix = "B", .sampling = {.seed = 1, .max_tokens = 2}, .user = &clients[1]},
        {.tokens = (int32_t[]){1, 50},
         .token_count = 2,
         .sampling = {.seed = 1, .max_tokens = 2},
         .user = &clients[2]}};
    service all = {.context = infer_context_new(model, &(infer_context_options){.batch_rows = 16}, NULL)};
    all.scheduler = infer_scheduler_new(all.context, NULL, NULL);
    for (size_t i = 0; i < 3; i++) {
        clients[i].request = infer_request_new(all.scheduler, &options[i], NULL);
        infer_scheduler_add(all.scheduler, clients[i].request, NULL);
    }
    while (all.scheduler && step(&all)) continue;
    int answered = 0;
    for (size_t i = 0; i < 3; i++) answered += clients[i].reply && !clients[i].failure;
    if (clients[0].reply && !clients[0].failure) {
        CHECK(clients[0].reply->finish == INFER_FINISH_TOOL_CALLS && clients[0].reply->call_count == 1 &&
              !strcmp(clients[0].reply->calls->arguments, "{\"a\": true}"));
    }
    close_service(&all, clients, 3);
    return answered;
}

static void each_allocation_may_fail(void) {
    const size_t live_bytes = counts.live_bytes, before = counts.calls;
    REQUIRE(serve_all_kinds() == 3);
    const size_t allocations = counts.calls - before;
    for (size_t i = 1; i <= allocations; i++) {
        counts.fail_at = counts.calls + i;
        const int answered = serve_all_kinds();
        CHECK((answered == 0 || answered >= 2) && counts.live_bytes == live_bytes);
    }
    counts.fail_at = 0;
}

int main(void) {
    tiny_spec spec = puppet_spec("llama", 1);
    spec.heads = spec.kv_heads = 1;
    file = tiny_build(&spec);
    const infer_options options = {.device = "cpu", .threads = 1, .host = counted_host_failing_at(&counts, 0)};
    model = infer_load_memory(file.data, file.size, &options, NULL);
    RUN(each_request_has_its_own_settings);
    RUN(samplers_mix_on_each_device);
    RUN(a_long_prompt_holds_up_no_other);
    RUN(prefixes_are_computed_once);
    RUN(a_small_cache_harms_no_request);
    RUN(recurrent_and_windowed_models_share_too);
    RUN(requests_leave_at_any_time);
    RUN(bad_requests_are_refused);
    RUN(each_allocation_may_fail);
    infer_model_free(model);
    tiny_free(&file);
    return check_summary();
}
