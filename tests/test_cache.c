/* Windows, recurrent states and their checkpoints; and embeddings, which use the cache for a batch at a time. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "cache_rig.h"
#include "embed_cases.h"
#include "puppet.h"

/* ---- Any order of calls gives a cold run's logits ---- */

enum { TEXTS = 5, LONGEST = 330, SEQUENCES = 3 };

typedef struct walk {
    rig rig;
    uint64_t random;
    int32_t texts[TEXTS][LONGEST];
    float *cold[TEXTS][2]; /* as a short sequence, and as a long one */
    uint32_t text_of[SEQUENCES], lengths[SEQUENCES];
} walk;

/* Text i is text 0 up to here. */
static const uint32_t branches[TEXTS] = {LONGEST, 0, 30, 128, 200};

static uint32_t pick(walk *w, uint32_t choices) {
    return (uint32_t)(check_random(&w->random) % choices);
}

/* Mostly small. */
static uint32_t pick_size(walk *w) {
    return 1 + pick(w, pick(w, 3) ? 10 : 150);
}

static void pick_text(walk *w, uint32_t id) {
    const uint32_t text = pick(w, TEXTS);
    if (!memcmp(w->texts[text], w->texts[w->text_of[id]], w->lengths[id] * sizeof(int32_t))) w->text_of[id] = text;
}

static void check_logits(walk *w, uint32_t id, uint32_t position, uint32_t end, const float *found) {
    const float *cold = w->cold[w->text_of[id]][end > w->rig.model->plan.short_length];
    CHECK(rig_same_logits(cold + (size_t)position * RIG_VOCABULARY, found));
}

/* Only a test's own faults, and a limit on memory, may fail a call. */
static int is_planned(const walk *w, const infer_error *err) {
    return err->code == INFER_ERROR_DEVICE ||
           (err->code == INFER_ERROR_OUT_OF_MEMORY && w->rig.context->engine.cache.max_bytes);
}

static void walk_eval(walk *w) {
    static infer_row rows[SEQUENCES * LONGEST];
    static uint32_t positions[SEQUENCES * LONGEST];
    uint32_t ends[SEQUENCES], next[SEQUENCES], left = 0, count = 0;
    for (uint32_t id = 0; id < SEQUENCES; id++) {
        const uint32_t size = pick(w, 2) ? pick_size(w) : 0;
        pick_text(w, id);
        next[id] = w->lengths[id];
        ends[id] = INFER__MIN(next[id] + size, (uint32_t)LONGEST);
        left += ends[id] - next[id];
    }
    for (const uint32_t rarity = 1 + pick(w, 2) * 20; count < left;) {
        const uint32_t id = pick(w, SEQUENCES);
        if (next[id] == ends[id]) continue;
        const int wants = next[id] + 1 == ends[id] || !pick(w, rarity);
        rows[count] =
            (infer_row){id, w->texts[w->text_of[id]][next[id]], wants ? INFER_WANT_LOGITS : INFER_WANT_NOTHING};
        positions[count++] = next[id]++;
    }
    infer_error err;
    if (!infer_eval(w->rig.context, rows, count, &err)) {
        CHECK(is_planned(w, &err));
        return;
    }
    for (uint32_t i = 0, output = 0; i < count; i++) {
        const uint32_t id = rows[i].sequence;
        if (rows[i].want) check_logits(w, id, positions[i], ends[id], infer_logits(w->rig.context, output++, NULL));
    }
    memcpy(w->lengths, ends, sizeof ends);
}

/* As a reply does: a new prompt, or a draft of which only the start is kept. */
static void walk_read(walk *w, uint32_t id, int is_draft) {
    infer__engine *engine = &w->rig.context->engine;
    infer__sequence *sequence = infer__cache_open(&engine->cache, id, NULL);
    uint32_t end = 1 + pick(w, LONGEST);
    if (is_draft) {
        pick_text(w, id);
        end = w->lengths[id] + 1 + pick(w, 6);
        if (end > LONGEST) return;
    } else {
        w->text_of[id] = pick(w, TEXTS);
        CHECK(infer__sequence_reuse(engine, sequence, w->texts[w->text_of[id]], end - 1, 0, NULL));
        w->lengths[id] = sequence->length;
    }
    const uint32_t start = w->lengths[id], count = end - start, outputs = is_draft ? count : 1;
    const uint64_t rows_before = rig_counts.rows;
    infer_error err;
    if (!infer__engine_read(engine, id, w->texts[w->text_of[id]] + start, count, outputs, 0, &err)) {
        CHECK(is_planned(w, &err));
        return;
    }
    CHECK(is_draft || rig_counts.rows - rows_before == count); /* so the count of reused tokens is true */
    for (uint32_t i = 0; i < outputs; i++) check_logits(w, id, end - outputs + i, end, engine->outputs[i].logits);
    sequence->length = w->lengths[id] = end - pick(w, outputs);
}

static void walk_reload(walk *w) {
    infer_error err;
    const size_t size = infer_state_save(w->rig.context, NULL, 0, NULL);
    char *state = malloc(size + 1);
    CHECK(infer_state_save(w->rig.context, state, size, NULL) == size);
    if (!infer_state_load(w->rig.context, state, size, &err) && CHECK(is_planned(w, &err))) w->lengths[0] = 0;
    free(state);
}

static void walk_once(walk *w) {
    const uint32_t id = pick(w, SEQUENCES), other = pick(w, SEQUENCES), action = pick(w, 16);
    rig_counts.fail_in = pick(w, 8) ? 0 : 1 + pick(w, 3);
    if (action < 6) {
        walk_eval(w);
    } else if (action < 10) {
        walk_read(w, id, action > 6);
    } else if (action < 13) {
        const uint32_t size = pick_size(w);
        w->lengths[id] -= INFER__MIN(w->lengths[id], size);
        infer_sequence_truncate(w->rig.context, id, w->lengths[id]);
    } else if (action < 15) {
        CHECK(infer_sequence_copy(w->rig.context, id, other, NULL));
        w->lengths[id] = w->lengths[other];
        w->text_of[id] = w->text_of[other];
    } else {
        walk_reload(w);
    }
    for (uint32_t i = 0; i < SEQUENCES; i++) CHECK(infer_sequence_length(w->rig.context, i) == w->lengths[i]);
    rig_poison_free_pages(&w->rig);
}

static void walk_on(const rig_kind *kind) {
    static walk w;
    const char *more = getenv("TEST_ROUNDS");
    w.rig = rig_new(kind, "reference", (infer_context_options){0});
    const uint32_t short_length = w.rig.model->plan.short_length;
    for (uint32_t i = 0; i < TEXTS; i++) {
        tiny_tokens(w.texts[i], LONGEST, RIG_VOCABULARY, i);
        if (i) memcpy(w.texts[i], w.texts[0], branches[i] * sizeof(int32_t));
        w.cold[i][0] = short_length ? tiny_logits(w.rig.model, w.texts[i], short_length, 512) : NULL;
        w.cold[i][1] = tiny_logits(w.rig.model, w.texts[i], LONGEST, 512);
    }
    const long rounds = more ? strtol(more, NULL, 10) : 3;
    for (long round = 0; round < rounds && !check_state.failed_checks; round++) {
        rig_renew(&w.rig, (infer_context_options){.max_length = LONGEST, .batch_rows = round % 2 ? 24 : 100});
        infer__cache *cache = &w.rig.context->engine.cache;
        cache->checkpoint_spacing = 40;
        if (round % 3 == 1) cache->ample_bytes = 1;
        if (round % 3 == 2) cache->max_bytes = 2 * infer__cache_bytes_for(cache, LONGEST);
        w.random = (uint64_t)round;
        memset(w.lengths, 0, sizeof w.lengths);
        for (int step = 0; step < 80 && !check_state.failed_checks; step++) walk_once(&w);
        CHECK(!cache->max_bytes || infer__cache_bytes(cache, 0) <= cache->max_bytes);
        for (uint32_t id = 0; id < SEQUENCES; id++) infer_sequence_truncate(w.rig.context, id, 0);
        CHECK(infer__cache_bytes(cache, 1) == 0);
        if (check_state.failed_checks) printf("    in round %ld\n", round);
    }
    for (uint32_t i = 0; i < 2 * TEXTS; i++) free(w.cold[i / 2][i % 2]);
    rig_free(&w.rig);
}

static void any_calls_give_a_cold_runs_logits(void) {
    rig_on_each_kind(walk_on);
}

/* ---- What it costs ---- */

static const infer_context_options endless = {.max_length = 4096, .sampling = {.seed = 1, .ignore_end = 1}};

/* A template drops the end of the last prompt, and the reply's reasoning. */
static void second_turn_on(const rig_kind *kind) {
    rig made = rig_new(kind, "reference", endless);
    const infer_reply *reply = infer_context_reply(made.context);
    char text[1024];
    snprintf(text, sizeof text, "%s<<<<", puppet_letters(200, 0));
    CHECK(infer_set_prompt(made.context, text, NULL) && puppet_collect(made.context, 300, NULL));
    for (int is_loaded = 0; is_loaded < 2; is_loaded++) {
        const uint32_t shared = reply->prompt_tokens - 4;
        if (is_loaded) CHECK(rig_reload(&made));
        snprintf(text + strlen(text) - 4, 100, "%s<<<<", puppet_letters(60, 1));
        rig_counts.rows = 0;
        CHECK(infer_set_prompt(made.context, text, NULL) && reply->reused_tokens + 4 >= shared);
        CHECK(rig_counts.rows == reply->prompt_tokens - reply->reused_tokens && rig_is_as_cold(&made));
        puppet_collect(made.context, 150, NULL);
    }
    /* Prompts that share only a start find a checkpoint there, once one has come back to it. */
    for (uint64_t i = 0; i < 3; i++) {
        snprintf(text + 110, 100, "%d%s", (int)i, puppet_letters(90, i));
        CHECK(infer_set_prompt(made.context, text, NULL) && (!i || reply->reused_tokens >= 110));
    }
    rig_free(&made);
}

static void the_second_turn_resumes_from_a_checkpoint(void) {
    rig_on_each_kind(second_turn_on);
}

static void flat_memory_on(const rig_kind *kind) {
    enum { PROMPT = 700, REPLY = 400 };
    static infer_row rows[PROMPT];
    rig made = rig_new(kind, "cpu", (infer_context_options){.max_length = 4096, .batch_rows = 32});
    infer__cache *cache = &made.context->engine.cache;
    const uint32_t window = infer__pages_for(made.model->plan.window + INFER__WINDOW_SLACK) + 1;
    cache->checkpoint_spacing = 128;
    for (size_t i = 0; i < PROMPT; i++) rows[i] = (infer_row){0, (int32_t)(i % 200), INFER_WANT_NOTHING};
    rig_counts.rows = rig_counts.batches = 0;
    CHECK(infer_eval(made.context, rows, 64, NULL) && infer_eval(made.context, rows, PROMPT, NULL));
    CHECK(rig_counts.batches == 2 + INFER__DIVIDE_UP(PROMPT, 32)); /* infer_eval cuts no further */
    rows[0].want = INFER_WANT_TOKEN;
    rig_counts.rows = rig_counts.batches = rig_counts.copies = 0;
    size_t allocating = 0;
    for (size_t i = 0; i < REPLY; i++) {
        const size_t calls = made.counts->calls;
        CHECK(infer_eval(made.context, rows, 1, NULL));
        allocating += made.counts->calls > calls;
        const infer__page_pool *windows = &cache->pools[INFER__PAGE_WINDOW], *states = &cache->pools[INFER__PAGE_STATE];
        CHECK(windows->count - windows->free_count <= 4 * window && states->count - states->free_count <= 5);
    }
    CHECK(rig_counts.rows == REPLY && rig_counts.batches == REPLY && !rig_counts.copies && allocating <= 4);
    CHECK(cache->pools[INFER__PAGE_WINDOW].count <= 8 * window && cache->pools[INFER__PAGE_STATE].count <= 8);
    rig_free(&made);
}

static void memory_stays_flat_and_decoding_pays_nothing(void) {
    rig_on_each_kind(flat_memory_on);
}

static void the_least_memory_is_enough(void) {
    static const rig_kind kind = {"lfm2", 70};
    rig made = rig_new(&kind, "reference", (infer_context_options){.max_length = 1024, .batch_rows = 16});
    infer__cache *cache = &made.context->engine.cache;
    cache->runner->max_slab_bytes = INFER__MAX(cache->runner->page_bytes[1], cache->runner->page_bytes[2]);
    cache->max_bytes = 8 * cache->runner->page_bytes[INFER__PAGE_WINDOW] + cache->runner->page_bytes[INFER__PAGE_STATE];
    cache->checkpoint_spacing = 20;
    for (uint64_t turn = 0; turn < 8; turn++) CHECK(infer_prompt(made.context, puppet_letters(100, turn), NULL));
    CHECK(rig_is_as_cold(&made));
    rig_free(&made);
}

static int feed(const rig *made, uint32_t id, uint32_t count, infer_error *err) {
    static const int32_t tokens[1024] = {0};
    return infer__engine_read(&made->context->engine, id, tokens, count, 1, 0, err);
}

static void a_limit_serves_many_short_sequences_and_then_a_long_one(void) {
    static const rig_kind kind = {"qwen35", 0};
    rig made = rig_new(&kind, "cpu", (infer_context_options){.max_length = 1024});
    infer__cache *cache = &made.context->engine.cache;
    infer_error err;
    cache->max_bytes = infer__cache_bytes_for(cache, 1024);
    for (int round = 0; round < 2; round++) {
        uint32_t count = 0;
        while (feed(&made, count, 20, &err)) count++;
        CHECK(count > 1 && err.code == INFER_ERROR_OUT_OF_MEMORY);
        for (uint32_t id = 0; id < count; id++) { /* none has lost its next turn to make room */
            CHECK(infer__sequence_resume_point(cache, &cache->sequences[id], 19) == 12);
            infer_sequence_truncate(made.context, id, 0);
        }
        CHECK(feed(&made, 0, 1024, NULL) && infer__cache_bytes(cache, 0) <= cache->max_bytes);
        infer_sequence_truncate(made.context, 0, 0);
    }
    rig_free(&made);
}

/* ---- Drafts ---- */

static void drafting_on(const rig_kind *kind) {
    enum { TOKENS = 120 };
    infer_context_options options = endless;
    options.sampling.temperature = 0.3f;
    rig made = rig_new(kind, "reference", options);
    int32_t plain[TOKENS], drafted[TOKENS];
    CHECK(infer_prompt(made.context, puppet_letters(20, 0), NULL));
    puppet_tokens(made.context, plain, TOKENS);

    options.draft_model = made.model; /* which guesses the likeliest token, so it is often wrong */
    rig_renew(&made, options);
    infer__drafter *drafter = &made.context->stream.drafter;
    const infer_model_info gpu = {.device = {.kind = INFER_DEVICE_DISCRETE_GPU}};
    CHECK(infer__drafter_attach(drafter, &made.context->engine, &gpu, 0, NULL) && rig_counts.batches >= 8);
    CHECK(infer_sequence_length(made.context, 0) == 0 && infer_prompt(made.context, puppet_letters(20, 0), NULL));
    drafter->model_cost = drafter->model_row_cost = drafter->row_cost = 0.01f;
    rig_counts.rows = 0;
    puppet_tokens(made.context, drafted, TOKENS);
    const infer_stats stats = infer_context_stats(made.context);
    CHECK(!memcmp(plain, drafted, sizeof plain) && plain[TOKENS - 1] >= 0);
    CHECK(stats.accepted_tokens > 10 && stats.drafted_tokens > stats.accepted_tokens + 10);
    CHECK(rig_counts.rows < (uint64_t)6 * TOKENS + stats.drafted_tokens); /* the gap after a wrong guess stays short */
    rig_free(&made);
}

static void drafts_change_no_reply(void) {
    rig_on_each_kind(drafting_on);
}

/* ---- Shifting ---- */

/* Of the first layer, a cell depends on its own token alone. */
static int has_cold_first_cells(rig *made) {
    const infer__cache *cache = &made->context->engine.cache;
    const infer__sequence *sequence = &cache->sequences[0];
    const infer__attention *attention = cache->plan->cache_layers[0];
    const infer__page_kind kind = infer__attention_page_kind(attention);
    infer_context *cold = infer_context_new(made->model, &endless, NULL);
    free(tiny_eval(cold, 0, sequence->tokens, sequence->length));
    float *pages[2] = {(float *)infer__new_portable_page(cache, NULL), (float *)infer__new_portable_page(cache, NULL)};
    int same = 1;
    for (uint32_t at = attention->window ? sequence->length - attention->window + 1 : 0; at < sequence->length; at++) {
        for (int i = 0; i < 2; i++) {
            const infer__cache *from = i ? &cold->engine.cache : cache;
            from->runner->read_page(from->runner, kind, from->sequences[0].lists[kind].addresses[at / 64], pages[i],
                                    NULL);
        }
        const size_t first = (size_t)at % 64 * attention->head_size;
        for (size_t i = first; i < first + attention->head_size; i++) same &= fabsf(pages[0][i] - pages[1][i]) < 1e-4f;
    }
    for (int i = 0; i < 2; i++) infer__release(cache->heap, pages[i]);
    infer_context_free(cold);
    return same;
}

static void shifting_moves_cells_or_computes_them_again(void) {
    static const struct {
        rig_kind kind;
        int moves;
    } cases[] = {{{"gemma3", 0}, 1},    {{"gemma3", 100}, 1}, {{"phi3", 0}, 1},   {{"phi3-long", 0}, 1},
                 {{"deepseek2", 0}, 1}, {{"smollm3", 0}, 1},  {{"qwen35", 0}, 0}, {{"gpt2", 0}, 0}};
    for (size_t i = 0; i < 2 * INFER__COUNT(cases) && !check_state.failed_checks; i++) {
        const size_t length = i / 2 == 7 ? 70 : i % 2 ? 75 : 290; /* gpt2's has 128 positions */
        infer_context_options options = {.max_length = i / 2 == 7 ? 0 : 512, .cache_reuse = 8};
        rig made = rig_new(&cases[i / 2].kind, "reference", options);
        const infer_reply *reply = infer_context_reply(made.context);
        char text[512];
        snprintf(text, sizeof text, "%s0123456789012345678%s", puppet_letters(10, 0), puppet_letters(length, 1));
        CHECK(infer_set_prompt(made.context, text, NULL) && infer_sequence_copy(made.context, 1, 0, NULL));
        rig_counts.rows = 0;
        if (i % 2) {
            CHECK(infer__stream_forget(&made.context->stream, 12, 19, NULL) && infer_prompt(made.context, "?", NULL));
        } else {
            snprintf(text, sizeof text, "%s%s?", puppet_letters(10, 0), puppet_letters(length, 1));
            CHECK(infer_set_prompt(made.context, text, NULL));
            CHECK(cases[i / 2].moves ? reply->reused_tokens == 12 + length : reply->reused_tokens <= 12);
        }
        CHECK((rig_counts.rows <= 2) == cases[i / 2].moves);
        CHECK(cases[i / 2].moves ? has_cold_first_cells(&made) : rig_is_as_cold(&made));
        CHECK(infer_sequence_copy(made.context, 0, 1, NULL) && rig_is_as_cold(&made));
        if (check_state.failed_checks) printf("    with %s\n", cases[i / 2].kind.name);
        rig_free(&made);
    }
}

/* ---- Saved state ---- */

static void crossing_to(const char *device) {
    static const rig_kind kinds[] = {{"qwen35", 0}, {"gemma3", 0}};
    for (size_t i = 0; i < INFER__COUNT(kinds); i++) {
        rig here = rig_new(&kinds[i], "reference", (infer_context_options){0});
        rig there = rig_new(&kinds[i], device, (infer_context_options){.value_type = INFER_CACHE_Q8_0});
        CHECK(infer_prompt(here.context, puppet_letters(150, 0), NULL) && rig_move_state(there.context, here.context));
        rig_counts.rows = 0;
        float *expected = rig_next_logits(&here), *found = rig_next_logits(&there);
        CHECK(rig_counts.rows == 2 && tiny_divergence(expected, found, 1, RIG_VOCABULARY) < 1e-3);
        free(found);
        CHECK(rig_move_state(here.context, there.context));
        found = rig_next_logits(&here);
        CHECK(tiny_divergence(expected, found, 1, RIG_VOCABULARY) < 1e-3);
        free(found);
        free(expected);
        rig_free(&here);
        rig_free(&there);
    }
}

static void windows_and_states_cross_devices_and_cache_types(void) {
    tiny_on_each_device(crossing_to);
}

/* With a checksum that fits, it may load or not. Sanitizers watch. */
static void forged_on(const rig_kind *kind) {
    rig made = rig_new(kind, "cpu", endless);
    CHECK(infer_prompt(made.context, puppet_letters(70, 0), NULL) && puppet_collect(made.context, 3, NULL));
    const size_t size = infer_state_save(made.context, NULL, 0, NULL);
    unsigned char *state = malloc(size + 1);
    infer__section sections[INFER__SECTION_COUNT];
    const int ok = CHECK(infer_state_save(made.context, state, size, NULL) == size &&
                         infer__state_open(made.context, (const char *)state, size, sections, NULL));
    for (size_t i = 0; ok && i < 3 * sizeof(infer__saved_layout); i++) {
        unsigned char *byte = (unsigned char *)sections[INFER__SECTION_LAYOUT].data + i / 3, old = *byte;
        *byte = (unsigned char)(i % 3 == 0 ? 0 : i % 3 == 1 ? old + 1 : 0xff);
        infer__digest digest = {0, 0, 0};
        infer__digest_add(&digest, state, size - 8);
        const uint64_t checksum = infer__digest_end(&digest);
        memcpy(state + size - 8, &checksum, sizeof checksum);
        infer_error err;
        if (infer_state_load(made.context, state, size, &err)) puppet_collect(made.context, 2, &err);
        CHECK(!err.code || err.code == INFER_ERROR_CORRUPT || err.code == INFER_ERROR_NUMERIC);
        *byte = old;
    }
    free(state);
    rig_free(&made);
}

static void a_forged_layout_does_no_harm(void) {
    rig_on_each_kind(forged_on);
}

static void learned_positions_bound_the_length(void) {
    static const rig_kind kind = {"gpt2", 0};
    rig made = rig_new(&kind, "cpu", (infer_context_options){0});
    infer_error err;
    CHECK(!infer_context_new(made.model, &endless, &err) && strstr(err.message, "128 positions"));
    rig_free(&made);
}

static infer_profile_entry profile_of(const char *name, infer__step_kind kind, const infer__step **step, rig *made) {
    const rig_kind model = {name, 0};
    infer_profile_entry entries[32], found = {0};
    int32_t tokens[21] = {0};
    *made = rig_new(&model, "cpu", (infer_context_options){.profile = 1});
    for (*step = made->model->plan.steps; (*step)->kind != kind;) ++*step;
    free(tiny_eval(made->context, 0, tokens, 20));
    infer_profile(made->context, entries, 32);
    free(tiny_eval(made->context, 0, tokens, 1));
    const size_t count = infer_profile(made->context, entries, 32);
    for (size_t i = 0; i < count; i++) found = strcmp(entries[i].name, (*step)->name) ? found : entries[i];
    found.bytes /= (double)found.calls;
    found.operations /= (double)found.calls;
    return found;
}

static void the_profile_counts_what_a_token_meets(void) {
    const infer__step *step;
    rig made;
    infer_profile_entry entry = profile_of("qwen3moe", INFER__STEP_EXPERTS, &step, &made);
    const double share = (double)step->experts.used / step->experts.count;
    const infer_tensor *down = step->experts.down.weights;
    CHECK(share < 1 && fabs(entry.bytes - 3 * share * (double)down->size) < 0.5);
    CHECK(entry.operations == 6.0 * step->experts.used * (double)(down->dimensions[0] * down->dimensions[1]));
    rig_free(&made);
    entry = profile_of("phi3", INFER__STEP_ATTENTION, &step, &made);
    CHECK(entry.operations == 4.0 * 12 * step->attention.heads * step->attention.head_size);
    rig_free(&made);
    entry = profile_of("qwen35", INFER__STEP_SCAN, &step, &made);
    CHECK(entry.bytes == 4.0 * step->scan.heads * step->scan.key_size * step->scan.value_size);
    rig_free(&made);
}

int main(void) {
    RUN(any_calls_give_a_cold_runs_logits);
    RUN(the_second_turn_resumes_from_a_checkpoint);
    RUN(memory_stays_flat_and_decoding_pays_nothing);
    RUN(the_least_memory_is_enough);
    RUN(a_limit_serves_many_short_sequences_and_then_a_long_one);
    RUN(drafts_change_no_reply);
    RUN(shifting_moves_cells_or_computes_them_again);
    RUN(windows_and_states_cross_devices_and_cache_types);
    RUN(a_forged_layout_does_no_harm);
    RUN(learned_positions_bound_the_length);
    RUN(the_profile_counts_what_a_token_meets);
    run_embedding_tests();
    return check_summary();
}
