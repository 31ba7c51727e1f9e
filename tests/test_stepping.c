/* Contexts that never wait, and work that is cancelled: both must give what an undisturbed context gives. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "fixtures.h"
#include "tour.h"

enum { REPLY_TOKENS = 6 };

static const char long_prompt[] = "a cab and a bad cad had a bed, and a deaf cab faced a bad cafe; a bee fed a dab";

static infer_context *new_context(const infer_model *model, infer_context_options options) {
    infer_error err;
    options.batch_rows = 32;
    options.max_length = options.max_length ? options.max_length : INFER__MIN(model->info.context_length, 256);
    options.sampling = (infer_sampling){.seed = 1, .max_tokens = REPLY_TOKENS, .ignore_end = 1, .alternatives = 1};
    infer_context *context = infer_context_new(model, &options, &err);
    if (!context) check_that(0, err.message, __FILE__, __LINE__);
    return context;
}

typedef void meddler(infer_context *context, size_t call);

/* Writes a reply, and returns the calls that it took. `chances` gets the likeliest token's at each place. */
static size_t write_reply(infer_context *context, meddler *meddle, float chances[REPLY_TOKENS]) {
    const infer_reply *reply = infer_context_reply(context);
    infer_error err;
    size_t calls = 0;
    for (; infer_next(context, &err); calls++) {
        if (reply->alternative_count) chances[reply->tokens - 1] = reply->alternatives[0].log_probability;
        if (meddle && !reply->finish) meddle(context, calls);
    }
    if (err.code) check_that(0, err.message, __FILE__, __LINE__);
    CHECK(reply->tokens == REPLY_TOKENS);
    return calls;
}

/* Batches are cut differently, so the results agree to rounding. Returns the calls that the first reply took. */
static size_t expect_same_replies(const infer_model *model, infer_context_options options, meddler *meddle) {
    infer_context *plain = new_context(model, options);
    options.nonblocking = 1;
    options.time_budget = 1e-4;
    infer_context *stepped = new_context(model, options);
    size_t first_calls = 0;
    for (int turn = 0; plain && stepped && turn < 2; turn++) {
        float expected[REPLY_TOKENS] = {0}, found[REPLY_TOKENS] = {0};
        const char *prompt = turn ? "bad" : long_prompt;
        CHECK(infer_prompt(plain, prompt, NULL) && infer_prompt(stepped, prompt, NULL));
        CHECK(turn || infer_context_stats(stepped).prompt_tokens == 0);
        write_reply(plain, NULL, expected);
        const size_t calls = write_reply(stepped, meddle, found);
        if (!turn) first_calls = calls;
        for (int i = 0; i < REPLY_TOKENS; i++) CHECK(fabsf(found[i] - expected[i]) < 0.02f);
        CHECK(!strcmp(infer_context_reply(plain)->content, infer_context_reply(stepped)->content));
    }
    infer_context_free(plain);
    infer_context_free(stepped);
    return first_calls;
}

static void each_architecture_pauses_in_its_steps(void) {
    const infer_options options = {.device = "reference", .threads = 2};
    for (size_t i = 0; i < FIXTURE_COUNT; i++) {
        fixture loaded;
        REQUIRE(fixture_load(&loaded, fixture_names[i], &options));
        const int failures = check_state.failed_checks;
        if (!loaded.model->plan.pooling)
            CHECK(expect_same_replies(loaded.model, (infer_context_options){0}, NULL) > REPLY_TOKENS);
        if (check_state.failed_checks > failures) printf("    %s\n", fixture_names[i]);
        infer_model_free(loaded.model);
    }
}

/* Each of these drops the batch that is under way, so they stop in time for the reply to end. */
static void meddle_at_first(infer_context *context, size_t call) {
    const infer_row row = {1, 3, INFER_WANT_LOGITS};
    infer_error err = {0};
    if (call > 40) return;
    if (call % 8 == 1) CHECK(infer_eval(context, &row, 1, NULL));
    if (call % 8 == 3) CHECK(infer_sequence_copy(context, 2, 0, NULL));
    if (call % 8 == 4) infer_sequence_truncate(context, 2, 1);
    if (call % 8 == 5) infer_context_trim(context);
    if (call % 8 == 6) infer_model_trim(context->model, 0);
    if (call % 16 == 7) CHECK(infer_set_adapters(context, NULL, 0, NULL));
    if (call % 16 != 15) return;
    tiny_file state = tour_saved_state(context, &err);
    CHECK(state.data && infer_state_load(context, state.data, state.size, NULL));
    tiny_free(&state);
}

static void other_calls_may_come_between_steps(void) {
    static const char *const names[] = {"smollm3", "qwen35moe", "gemma3"};
    const infer_options options = {.device = "reference", .threads = 1, .memory_limit = UINT64_MAX};
    for (size_t i = 0; i < INFER__COUNT(names); i++) {
        fixture loaded;
        REQUIRE(fixture_load(&loaded, names[i], &options));
        expect_same_replies(loaded.model, (infer_context_options){0}, meddle_at_first);
        infer_model_free(loaded.model);
    }
}

static tiny_file float_file(void) {
    tiny_spec spec = tiny_default("qwen3");
    tiny_set_types(&spec, INFER_TYPE_F32);
    spec.layers = 2;
    spec.width = spec.ffn = spec.head_size = 32;
    return tiny_build(&spec);
}

static infer_model *load_split(const tiny_file *file, const char *device, uint32_t gpu_layers) {
    const infer_options options = {.device = device,
                                   .gpu_limits.tier = INFER_TIER_FLOAT,
                                   .placement.gpu_layers = device[0] == 'v' ? gpu_layers : 0};
    return infer_load_memory(file->data, file->size, &options, NULL);
}

static void stepping_on(const char *device) {
    tiny_file file = float_file();
    for (uint32_t gpu_layers = 2; gpu_layers <= 3; gpu_layers++) {
        infer_model *model = load_split(&file, device, gpu_layers);
        REQUIRE(model);
        expect_same_replies(model, (infer_context_options){0}, meddle_at_first);
        infer_model_free(model);
    }
    tiny_free(&file);
}

static void each_device_and_a_split_can_be_stepped(void) {
    tiny_on_each_device(stepping_on);
}

static void a_full_context_shifts_between_steps(void) {
    tiny_file file = float_file();
    infer_model *model = load_split(&file, "cpu", 0);
    REQUIRE(model);
    const uint32_t length =
        (uint32_t)infer_tokenize(model->tokenizer, long_prompt, strlen(long_prompt), 0, NULL, 0, NULL);
    expect_same_replies(model, (infer_context_options){.max_length = length + 3, .when_full = INFER_FULL_SHIFT}, NULL);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_recurrent_model_resumes_from_its_stepped_prompt(void) {
    fixture loaded;
    float chances[REPLY_TOKENS];
    REQUIRE(fixture_load(&loaded, "qwen35", &(infer_options){.device = "cpu"}));
    infer_context *context = new_context(loaded.model, (infer_context_options){.nonblocking = 1});
    for (int turn = 0; context && turn < 2; turn++) {
        CHECK(infer_set_prompt(context, long_prompt, NULL));
        const infer_reply *reply = infer_context_reply(context);
        CHECK(reply->reused_tokens == (turn ? reply->prompt_tokens - INFER__PROMPT_TAIL : 0));
        write_reply(context, NULL, chances);
    }
    infer_context_free(context);
    infer_model_free(loaded.model);
}

static int stop_at_zero(void *countdown) {
    return !--*(int *)countdown;
}

/* The smallest budget makes a run ask many times. */
static void cancelling_on(const char *device) {
    tiny_file file = float_file();
    infer_model *model = load_split(&file, device, 2);
    int countdown = 0, cancelled = 0;
    infer_context *context = new_context(
        model, (infer_context_options){.time_budget = 1e-4, .should_stop = stop_at_zero, .user = &countdown});
    float expected[REPLY_TOKENS], found[REPLY_TOKENS];
    REQUIRE(context && infer_prompt(context, long_prompt, NULL));
    write_reply(context, NULL, expected);
    infer_sequence_truncate(context, 0, 0);
    infer_error err;
    for (countdown = 1; !infer_prompt(context, long_prompt, &err); countdown = ++cancelled + 1)
        REQUIRE(err.code == INFER_ERROR_CANCELLED && infer_sequence_length(context, 0) == 0);
    CHECK(cancelled >= 3);
    countdown = 0;
    CHECK(infer_set_sampling(context, &context->stream.sampler.options, NULL) && infer_next(context, NULL));
    found[0] = infer_context_reply(context)->alternatives[0].log_probability;
    countdown = 1;
    CHECK(!infer_next(context, &err) && err.code == INFER_ERROR_CANCELLED);
    write_reply(context, NULL, found);
    CHECK(!memcmp((void *)found, (void *)expected, sizeof found));
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

static void a_prompt_or_a_reply_may_be_cancelled_at_any_question(void) {
    tiny_on_each_device(cancelling_on);
}

static void what_cannot_be_stepped_is_refused(void) {
    static const infer_context_options refused[] = {
        {.time_budget = -1}, {.time_budget = 5}, {.time_budget = NAN}, {.nonblocking = 1, .draft_from_context = 1}};
    tiny_file file = float_file();
    infer_model *model = load_split(&file, "cpu", 0);
    infer_error err;
    for (size_t i = 0; i < INFER__COUNT(refused); i++)
        CHECK(!infer_context_new(model, &refused[i], &err) && err.code == INFER_ERROR_ARGUMENT);
    infer_context *context = new_context(model, (infer_context_options){.nonblocking = 1, .max_length = 8});
    CHECK(!infer_scheduler_new(context, NULL, &err) && strstr(err.message, "nonblocking"));
    CHECK(!infer_prompt(context, long_prompt, &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    CHECK(context->engine.pace.budget == 0.004); /* by default, most of a frame is left to the caller */
    infer_context_free(context);
    infer_model_free(model);
    tiny_free(&file);
}

int main(void) {
    RUN(each_architecture_pauses_in_its_steps);
    RUN(other_calls_may_come_between_steps);
    RUN(each_device_and_a_split_can_be_stepped);
    RUN(a_full_context_shifts_between_steps);
    RUN(a_recurrent_model_resumes_from_its_stepped_prompt);
    RUN(a_prompt_or_a_reply_may_be_cancelled_at_any_question);
    RUN(what_cannot_be_stepped_is_refused);
    return check_summary();
}
