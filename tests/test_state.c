/* The cache working for the caller: shared prefixes, shifting, quantised cells and saved state, on every device. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "puppet.h"

enum { LENGTH = 70, MORE = 4 }; /* across a page's end */

static infer_model *load(const tiny_file *file, const char *device) {
    const infer_options options = {.device = device, .threads = 1, .gpu_limits = {.tier = INFER_TIER_FLOAT}};
    return infer_load_memory(file->data, file->size, &options, NULL);
}

static infer_context *new_context(const infer_model *model, infer_context_options options) {
    infer_error err;
    infer_context *context = infer_context_new(model, &options, &err);
    if (context) return context;
    printf("    %s\n", err.message);
    exit(1);
}

static tiny_file save(infer_context *context) {
    tiny_file state = {NULL, infer_state_save(context, NULL, 0, NULL)};
    state.data = malloc(state.size + !state.size);
    CHECK(state.size && infer_state_save(context, state.data, state.size, NULL) == state.size);
    return state;
}

static int moves_state(infer_context *to, infer_context *from) {
    tiny_file state = save(from);
    const int ok = infer_state_load(to, state.data, state.size, NULL);
    tiny_free(&state);
    return ok;
}

/* Between the two contexts' logits for a few more tokens, which they then forget. */
static double divergence(infer_context *first, infer_context *second) {
    static const int32_t more[MORE] = {7, 8, 9, 10};
    const uint32_t length = infer_sequence_length(first, 0);
    float *expected = tiny_eval(first, 0, more, MORE), *found = tiny_eval(second, 0, more, MORE);
    const double result = tiny_divergence(expected, found, MORE, PUPPET_VOCABULARY);
    infer_sequence_truncate(first, 0, length);
    infer_sequence_truncate(second, 0, length);
    free(expected);
    free(found);
    return result;
}

/* Heads of 40 dimensions, of which 16 turn, as two halves. */
static tiny_file awkward_model(uint32_t layers) {
    tiny_spec spec = puppet_spec("qwen2", layers);
    spec.head_size = 40;
    spec.rope_dimensions = 16;
    return tiny_build(&spec);
}

static void crossing_to(const char *device) {
    static const infer_cache_type types[][2] = {
        {INFER_CACHE_F16, INFER_CACHE_F16}, {INFER_CACHE_Q8_0, INFER_CACHE_Q4_0}, {INFER_CACHE_Q4_0, INFER_CACHE_Q8_0}};
    tiny_file file = awkward_model(2);
    infer_model *reference = load(&file, "reference"), *model = load(&file, device);
    int32_t tokens[LENGTH];
    tiny_tokens(tokens, LENGTH, PUPPET_VOCABULARY, 1);
    for (size_t i = 0; i < INFER__COUNT(types); i++) {
        const infer_context_options options = {.key_type = types[i][0], .value_type = types[i][1]};
        infer_context *here = new_context(reference, options), *there = new_context(model, options);
        const double rounding =
            i ? 2e-3 : 1e-5; /* a new cell may round the other way; a misplaced one gives over 0.05 */
        free(tiny_eval(here, 0, tokens, LENGTH));
        CHECK(moves_state(there, here) && divergence(here, there) < rounding);

        infer_sequence_truncate(there, 0, 0);
        free(tiny_eval(there, 0, tokens, LENGTH));
        tiny_file first = save(there);
        CHECK(moves_state(here, there) && divergence(here, there) < rounding);
        CHECK(moves_state(there, here));
        tiny_file second = save(there);
        CHECK(first.size == second.size && !memcmp(first.data, second.data, first.size));
        tiny_free(&first);
        tiny_free(&second);
        infer_context_free(here);
        infer_context_free(there);
    }
    infer_model_free(model);
    infer_model_free(reference);
    tiny_free(&file);
}

static void state_crosses_devices_without_loss(void) {
    tiny_on_each_device(crossing_to);
}

static void quantised_caches_stay_near_and_take_any_state(void) {
    const tiny_spec spec = puppet_spec("qwen3", 2);
    tiny_file file = tiny_build(&spec);
    infer_model *model = load(&file, "cpu");
    int32_t tokens[LENGTH];
    tiny_tokens(tokens, LENGTH, PUPPET_VOCABULARY, 1);
    infer_context *exact = new_context(model, (infer_context_options){0});
    free(tiny_eval(exact, 0, tokens, LENGTH));
    for (infer_cache_type type = INFER_CACHE_Q8_0; type <= INFER_CACHE_Q4_0; type++) {
        const double most = type == INFER_CACHE_Q8_0 ? 2e-4 : 0.05;
        infer_context *small = new_context(model, (infer_context_options){.key_type = type, .value_type = type});
        free(tiny_eval(small, 0, tokens, LENGTH));
        CHECK(divergence(exact, small) > 0 && divergence(exact, small) < most);
        CHECK(infer_context_stats(small).cache_bytes_used * 64 ==
              infer_context_stats(exact).cache_bytes_used * (type == INFER_CACHE_Q8_0 ? 34 : 18));
        CHECK(moves_state(small, exact) && divergence(exact, small) < most);
        infer_context_free(small);
    }
    infer_context_free(exact);
    infer_model_free(model);
    tiny_free(&file);
}

/* With one layer a cell depends on its own token alone, so shifting must give what reading afresh does. */
static void reusing_on(const char *device) {
    tiny_file file = awkward_model(1);
    infer_model *model = load(&file, device);
    infer_context *context = new_context(model, (infer_context_options){.cache_reuse = 8});
    infer_context *fresh = new_context(model, (infer_context_options){0});
    const infer_reply *reply = infer_context_reply(context);
    char old_text[512], new_text[512];
    snprintf(old_text, sizeof old_text, "%s0123456789%s###%s", puppet_letters(10, 0), puppet_letters(80, 1),
             puppet_letters(50, 2));
    snprintf(new_text, sizeof new_text, "%s%s%s?!", puppet_letters(10, 0), puppet_letters(80, 1),
             puppet_letters(50, 2));
    CHECK(infer_set_prompt(context, old_text, NULL) && reply->reused_tokens == 0 &&
          infer_sequence_copy(context, 1, 0, NULL));
    CHECK(infer_set_prompt(context, new_text, NULL) && reply->prompt_tokens == 144 && reply->reused_tokens == 142);
    CHECK(infer_set_prompt(fresh, new_text, NULL) && divergence(fresh, context) < 1e-5);
    CHECK(!strcmp(puppet_seen(context) + strlen("<s>"), new_text));

    /* Sequence 1 shared the pages that were moved, and still has the old text. */
    CHECK(infer_set_prompt(context, old_text, NULL) && reply->reused_tokens == 154);
    infer_page_info own[3], other[3];
    CHECK(infer_sequence_pages(context, 0, own, 3) == 3 && infer_sequence_pages(context, 1, other, 3) == 3);
    CHECK(own[1].id == other[1].id && own[1].sharers == 2 && own[2].sharers == 1 && own[2].token_count == 155 - 128);
    CHECK(infer_set_prompt(fresh, old_text, NULL) && infer_context_reply(fresh)->reused_tokens == 12 &&
          divergence(fresh, context) < 1e-5);
    infer_context_free(context);

    const infer_context_options shifting = {.max_length = 80,
                                            .when_full = INFER_FULL_SHIFT,
                                            .keep_tokens = 12,
                                            .sampling = {.ignore_end = 1, .max_tokens = 20}};
    context = new_context(model, shifting);
    CHECK(infer_prompt(context, puppet_letters(LENGTH, 0), NULL) && puppet_collect(context, 100, NULL));
    reply = infer_context_reply(context);
    CHECK(reply->finish == INFER_FINISH_MAX_TOKENS && reply->forgotten_tokens == 34);
    CHECK(!strncmp(puppet_seen(context) + strlen("<s>"), puppet_letters(10, 0), 10));
    CHECK(infer_prompt(context, puppet_letters(40, 1), NULL) && reply->forgotten_tokens > 0);
    infer_sequence_truncate(context, 0, 70);
    infer_sequence_truncate(fresh, 0, 0);
    infer_sequence_pages(context, 0, own, 1);
    free(tiny_eval(fresh, 0, own[0].tokens, 70));
    CHECK(divergence(fresh, context) < 1e-5);
    infer_context_free(context);
    infer_context_free(fresh);
    infer_model_free(model);
    tiny_free(&file);
}

static void new_prompts_and_full_contexts_reuse_the_cache(void) {
    tiny_on_each_device(reusing_on);
}

static void a_loaded_run_goes_on_as_the_unbroken_one(void) {
    enum { TOKENS = 80 };
    tiny_file file = awkward_model(2);
    infer_model *model = load(&file, "cpu");
    for (int at = 0; at < TOKENS; at += 3) {
        infer_context_options options = {.key_type = (infer_cache_type)(at % 2), .draft_from_context = 1};
        options.sampling = (infer_sampling){
            .seed = 5, .ignore_end = 1, .max_tokens = TOKENS, .repeat_penalty = 1.2f, .mirostat = at / 6 % 2 * 2};
        infer_context *first = new_context(model, options);
        options.sampling.seed = 6;
        infer_context *second = new_context(model, options);
        CHECK(infer_prompt(first, "abc", NULL) && puppet_collect(first, at, NULL) && moves_state(second, first));
        puppet_collect(first, 1000, NULL);
        puppet_collect(second, 1000, NULL);
        CHECK(infer_context_reply(second)->tokens == TOKENS &&
              !strcmp(infer_context_reply(first)->content, infer_context_reply(second)->content));
        infer_context_free(first);
        infer_context_free(second);
    }
    infer_model_free(model);
    tiny_free(&file);
}

static void reseal(tiny_file *state) {
    infer__digest digest = {0, 0, 0};
    infer__digest_add(&digest, state->data, state->size - 8);
    const uint64_t checksum = infer__digest_end(&digest);
    memcpy(state->data + state->size - 8, &checksum, sizeof checksum);
}

static void damaged_and_foreign_state_is_refused(void) {
    tiny_spec spec = puppet_spec("llama", 1);
    spec.heads = spec.kv_heads = 1;
    tiny_file file = tiny_build(&spec);
    spec.seed = 2;
    tiny_file other_file = tiny_build(&spec);
    infer_model *model = load(&file, "cpu"), *other_model = load(&other_file, "cpu");
    infer_context *context = new_context(model, (infer_context_options){.sampling = {.ignore_end = 1}});
    infer_context *other = new_context(other_model, (infer_context_options){0});
    infer_context *short_one = new_context(model, (infer_context_options){.max_length = 2});
    CHECK(infer_say(context, "a", NULL) && puppet_collect(context, 2, NULL));
    tiny_file state = save(context);
    const uint32_t length = infer_sequence_length(context, 0);
    infer_error err;
    CHECK(!infer_state_load(other, state.data, state.size, &err) && strstr(err.message, "another model"));
    CHECK(!infer_state_load(short_one, state.data, state.size, &err) && err.code == INFER_ERROR_CONTEXT_FULL);
    for (size_t at = 0; at < state.size; at++) {
        CHECK(!infer_state_load(context, state.data, at, &err) && err.code == INFER_ERROR_CORRUPT);
        state.data[at] ^= 0x80;
        CHECK(!infer_state_load(context, state.data, state.size, &err) && infer_sequence_length(context, 0) == length);
        state.data[at] ^= 0x80;
    }
    infer__state_header header;
    memcpy(&header, state.data, sizeof header);
    for (header.size = 0; header.size <= state.size; header.size++) {
        memcpy(state.data, &header, sizeof header);
        CHECK(infer_state_load(context, state.data, state.size, &err) == (header.size == state.size));
    }
    /* With a checksum that fits, it may load or not. Sanitizers watch. */
    for (size_t at = 0; at < 3 * (size_t)400; at++) {
        const unsigned char old = state.data[at / 3];
        state.data[at / 3] = (unsigned char)(at % 3 == 0 ? 0 : at % 3 == 1 ? old + 1 : 0xff);
        reseal(&state);
        if (infer_state_load(context, state.data, state.size, &err)) puppet_collect(context, 2, NULL);
        state.data[at / 3] = old;
    }
    reseal(&state);
    CHECK(infer_state_load(context, state.data, state.size, NULL) && infer_sequence_length(context, 0) == length);
    tiny_free(&state);
    infer_context_free(short_one);
    infer_context_free(other);
    infer_context_free(context);
    infer_model_free(other_model);
    infer_model_free(model);
    tiny_free(&other_file);
    tiny_free(&file);
}

static void a_failed_save_leaves_the_old_file(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/infer-test-%ld.state", (long)getpid());
    tiny_file file = awkward_model(1);
    counted_host counts;
    const infer_options options = {.device = "cpu", .host = counted_host_failing_at(&counts, 0)};
    infer_model *model = infer_load_memory(file.data, file.size, &options, NULL);
    infer_context *context = new_context(model, (infer_context_options){0}),
                  *reader = new_context(model, (infer_context_options){0});
    CHECK(infer_prompt(context, "a", NULL) && infer_state_save_file(context, path, NULL) &&
          infer_prompt(context, "b", NULL));
    infer_error err;
    int saved = 0;
    for (size_t i = 1; !saved; i++) {
        counts.fail_at = counts.calls + i;
        saved = infer_state_save_file(context, path, &err);
        counts.fail_at = 0;
        CHECK(infer_state_load_file(reader, path, NULL) && infer_sequence_length(reader, 0) == (saved ? 5 : 3));
    }
    CHECK(!remove(path) && !infer_state_load_file(reader, path, &err) && err.code == INFER_ERROR_IO);
    infer_context_free(reader);
    infer_context_free(context);
    infer_model_free(model);
    CHECK(counts.live_bytes == 0);
    tiny_free(&file);
}

int main(void) {
    RUN(state_crosses_devices_without_loss);
    RUN(quantised_caches_stay_near_and_take_any_state);
    RUN(new_prompts_and_full_contexts_reuse_the_cache);
    RUN(a_loaded_run_goes_on_as_the_unbroken_one);
    RUN(damaged_and_foreign_state_is_refused);
    RUN(a_failed_save_leaves_the_old_file);
    return check_summary();
}
