#include "generation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

cli_option *cli_sampling_options(cli_generation *all) {
    *all = (cli_generation){.limit = -1, .seed = -1, .top_k = 40, .penalty_last_n = 64, .dry_last_n = -1};
    infer_sampling *sampling = &all->sampling;
    infer_context_options *context = &all->setup.context;
    *sampling = (infer_sampling){.temperature = 0.8f,
                                 .top_p = 0.95f,
                                 .min_p = 0.05f,
                                 .typical_p = 1,
                                 .tail_free_z = 1,
                                 .repeat_penalty = 1,
                                 .dry_allowed_length = 2,
                                 .xtc_threshold = 0.1f,
                                 .dynamic_exponent = 1,
                                 .dry_base = 1.75f,
                                 .mirostat_tau = 5,
                                 .mirostat_eta = 0.1f};
    const cli_option options[CLI_COUNT(all->options)] = {
        {"-n --predict", "N", CLI_INT, &all->limit, "The most tokens in a reply (default: no limit)"},
        {"-r --stop", "TEXT", CLI_LIST, &all->stops, "End the reply before this text; may be repeated"},
        {"-s --seed", "N", CLI_INT, &all->seed, "The random seed (default -1: a new one each time)"},
        {"--temp", "X", CLI_FLOAT, &sampling->temperature, "Temperature (default 0.8; 0 takes the likeliest token)"},
        {"--top-k", "N", CLI_INT, &all->top_k, "Keep the N likeliest tokens (default 40; 0 keeps all)"},
        {"--top-p", "X", CLI_FLOAT, &sampling->top_p, "Keep the fewest that add up to X (default 0.95; 1 keeps all)"},
        {"--min-p", "X", CLI_FLOAT, &sampling->min_p, "Keep those X times as likely as the best (default 0.05)"},
        {"--samplers", "A;B", CLI_TEXT, &sampling->order, "The stages, in order; docs/sampling.md lists them"},
        {"--typical", "X", CLI_FLOAT, &sampling->typical_p, "Locally typical sampling (default 1: off)"},
        {"--tfs", "X", CLI_FLOAT, &sampling->tail_free_z, "Tail-free sampling (default 1: off)"},
        {"--xtc-probability", "X", CLI_FLOAT, &sampling->xtc_probability, "How often to drop top choices (default 0)"},
        {"--xtc-threshold", "X", CLI_FLOAT, &sampling->xtc_threshold, "What counts as a top choice (default 0.1)"},
        {"--dynatemp-range", "X", CLI_FLOAT, &sampling->dynamic_range, "Let entropy move the temperature (default 0)"},
        {"--dynatemp-exp", "X", CLI_FLOAT, &sampling->dynamic_exponent, "The entropy's exponent (default 1)"},
        {"--repeat-penalty", "X", CLI_FLOAT, &sampling->repeat_penalty, "Divide recent tokens' logits (default 1)"},
        {"--frequency-penalty", "X", CLI_FLOAT, &sampling->frequency_penalty, "Subtract for each use (default 0)"},
        {"--presence-penalty", "X", CLI_FLOAT, &sampling->presence_penalty, "Subtract for any use (default 0)"},
        {"--repeat-last-n", "N", CLI_INT, &all->penalty_last_n, "Tokens that count as recent (default 64; -1: all)"},
        {"--dry-multiplier", "X", CLI_FLOAT, &sampling->dry_multiplier, "Penalise longer repeats (default 0: off)"},
        {"--dry-base", "X", CLI_FLOAT, &sampling->dry_base, "The penalty's growth (default 1.75)"},
        {"--dry-allowed-length", "N", CLI_UINT, &sampling->dry_allowed_length, "The longest free repeat (default 2)"},
        {"--dry-penalty-last-n", "N", CLI_INT, &all->dry_last_n, "Tokens searched for repeats (default -1: all)"},
        {"--dry-sequence-breaker", "TEXT", CLI_LIST, &all->breakers, "No repeat spans it; may be repeated, or 'none'"},
        {"--mirostat", "N", CLI_UINT, &all->mirostat, "Mirostat 1 or 2, in place of the stages (default 0: off)"},
        {"--mirostat-ent", "X", CLI_FLOAT, &sampling->mirostat_tau, "Its target surprise (default 5)"},
        {"--mirostat-lr", "X", CLI_FLOAT, &sampling->mirostat_eta, "Its learning rate (default 0.1)"},
        {"-l --logit-bias", "ID+X", CLI_LIST, &all->biases, "Add to a token's logit: 15+1.5, 15-inf; may be repeated"},
        {"--ignore-eos", NULL, CLI_FLAG, &sampling->ignore_end, "Never end the text"},
        {"--grammar", "GBNF", CLI_TEXT, &all->grammar, "Keep the reply to a grammar"},
        {"--grammar-file", "FILE", CLI_TEXT, &all->grammar_path, "The same from a file"},
        {"-j --json-schema", "JSON", CLI_TEXT, &all->schema, "Keep the reply to a JSON Schema"},
        {"-jf --json-schema-file", "FILE", CLI_TEXT, &all->schema_path, "The same from a file"},
        {"--cache-reuse", "N", CLI_UINT, &context->cache_reuse,
         "Move cached runs of N or more tokens (default 0: off)"},
        {0}};
    memcpy(all->options, options, sizeof options);
    return all->options;
}

cli_option *cli_generation_options(cli_generation *all) {
    cli_option *end = cli_sampling_options(all);
    infer_context_options *context = &all->setup.context;
    const cli_option more[] = {
        {"--context-shift", NULL, CLI_FLAG, &all->shifts, "When the context is full, forget its oldest part and go on"},
        {"--keep", "N", CLI_UINT, &context->keep_tokens, "Tokens at the start that are never forgotten"},
        {"--draft-ngram", NULL, CLI_FLAG, &context->draft_from_context, "Guess ahead from repeats in the context"},
        {"-md --model-draft", "FILE", CLI_TEXT, &all->draft_path, "Guess ahead with this smaller model"},
        {"--draft-max", "N", CLI_UINT, &context->max_draft, "The most tokens guessed at once (default 7)"},
        {"--load-state", "FILE", CLI_TEXT, &all->load_path, "Go on from saved state"},
        {"--save-state", "FILE", CLI_TEXT, &all->save_path, "Save the state at the end"},
        {0}};
    while (end->kind) end++;
    memcpy(end, more, sizeof more);
    return all->options;
}

static infer_constraint *compile_constraint(const cli_generation *all) {
    const int given = !!all->grammar + !!all->grammar_path + !!all->schema + !!all->schema_path;
    if (!given) return NULL;
    if (given > 1) cli_fail("give one grammar or one schema");
    const char *path = all->grammar_path ? all->grammar_path : all->schema_path;
    const char *text = all->grammar ? all->grammar : all->schema;
    size_t size = text ? strlen(text) : 0;
    char *file_text = text ? NULL : cli_read_file(path, &size);
    const int is_grammar = all->grammar || all->grammar_path;
    infer_error err;
    infer_constraint *constraint = (is_grammar ? infer_constraint_from_grammar : infer_constraint_from_schema)(
        text ? text : file_text, size, NULL, &err);
    free(file_text);
    if (!constraint) cli_fail("%s: %s", path ? path : is_grammar ? "--grammar" : "--json-schema", err.message);
    return constraint;
}

static infer_bias parse_bias(const char *text) {
    char *sign, *end;
    const long token = strtol(text, &sign, 10);
    const float bias = strtof(sign, &end);
    if (sign == text || (*sign != '+' && *sign != '-') || end == sign || *end || token < 0 || token > INT32_MAX) {
        cli_fail("--logit-bias takes a token's id and a signed number, as in 15+1.5, not '%s'", text);
    }
    return (infer_bias){(int32_t)token, bias};
}

static uint32_t window(int64_t tokens) {
    return tokens < 0 || tokens > UINT32_MAX ? UINT32_MAX : (uint32_t)tokens;
}

/* As in llama.cpp, 0 on the command line means 0. To the library it means the default. */
infer_sampling cli_sampling(const cli_generation *all, infer_bias *biases) {
    static const char *const no_breakers[] = {NULL};
    infer_sampling sampling = all->sampling;
    float *const off_at_zero[] = {&sampling.temperature, &sampling.min_p,        &sampling.dynamic_exponent,
                                  &sampling.dry_base,    &sampling.mirostat_tau, &sampling.mirostat_eta};
    for (size_t i = 0; i < CLI_COUNT(off_at_zero); i++) {
        if (*off_at_zero[i] == 0) *off_at_zero[i] = INFER_OFF;
    }
    sampling.top_p = fmaxf(sampling.top_p, 1e-30f);
    sampling.xtc_threshold = fmaxf(sampling.xtc_threshold, 1e-30f);
    sampling.top_k = all->top_k <= 0 || all->top_k > INT32_MAX ? INFER_OFF : (int32_t)all->top_k;
    sampling.mirostat = all->mirostat > INT32_MAX ? INT32_MAX : (int)all->mirostat;
    sampling.max_tokens = all->limit < 0 ? 0 : window(all->limit);
    sampling.seed = all->seed == -1 ? (uint64_t)time(NULL) << 24 ^ (uint64_t)getpid() : (uint64_t)all->seed + 1;
    sampling.penalty_last_n = window(all->penalty_last_n);
    sampling.dry_last_n = window(all->dry_last_n);
    if (!all->penalty_last_n) sampling.repeat_penalty = sampling.frequency_penalty = sampling.presence_penalty = 0;
    if (!all->dry_last_n) sampling.dry_multiplier = 0;
    if (all->breakers.count)
        sampling.dry_breakers = strcmp(all->breakers.items[0], "none") ? all->breakers.items : no_breakers;
    sampling.stop = all->stops.items;
    sampling.constraint = all->constraint;
    for (size_t i = 0; i < all->biases.count; i++) biases[i] = parse_bias(all->biases.items[i]);
    sampling.biases = biases;
    sampling.bias_count = all->biases.count;
    return sampling;
}

void cli_generation_start(cli_generation *all) {
    if (all->save_path) cli_check_writable(all->save_path);
    if (all->save_path && !cli_may_replace(all->save_path, "infer.st")) {
        cli_fail("'%s' is not saved state, so --save-state will not replace it", all->save_path);
    }
    all->parsed_biases = cli_allocate(all->biases.count, sizeof(infer_bias));
    all->constraint = compile_constraint(all);
    all->setup.context.sampling = cli_sampling(all, all->parsed_biases);
    if (all->shifts) all->setup.context.when_full = INFER_FULL_SHIFT;
    all->model = cli_load(&all->setup);
    if (all->draft_path) {
        cli_setup draft = all->setup;
        draft.path = all->draft_path;
        draft.overrides.count = 0;
        all->setup.context.draft_model = all->draft = cli_load(&draft);
    }
    all->context = cli_context(&all->setup, all->model);
    if (!all->load_path) return;
    infer_error err;
    infer_state_load_file(all->context, all->load_path, &err);
    cli_check_file(all->load_path, &err);
}

void cli_generation_end(cli_generation *all) {
    infer_error err;
    if (all->save_path && !infer_state_save_file(all->context, all->save_path, &err)) cli_check(&err);
    infer_context_free(all->context);
    cli_unload(all->draft_path, all->draft);
    cli_unload(all->setup.path, all->model);
    infer_constraint_free(all->constraint);
    free(all->parsed_biases);
    free((void *)all->biases.items);
    free((void *)all->stops.items);
    free((void *)all->breakers.items);
}

void cli_print_speed(const infer_context *context, infer_stats before) {
    const infer_stats now = infer_context_stats(context);
    const infer_reply *reply = infer_context_reply(context);
    const double read = (double)(now.prompt_tokens - before.prompt_tokens);
    const double generated = (double)(now.generated_tokens - before.generated_tokens);
    const double drafted = (double)(now.drafted_tokens - before.drafted_tokens);
    fprintf(stderr, "read %.0f tokens", read);
    if (read > 0) fprintf(stderr, " at %.1f/s", read / (now.prompt_seconds - before.prompt_seconds));
    if (reply->reused_tokens) fprintf(stderr, " after %u cached", reply->reused_tokens);
    fprintf(stderr, "; generated %u", reply->tokens);
    if (generated > 0) fprintf(stderr, " at %.1f/s", generated / (now.generated_seconds - before.generated_seconds));
    if (drafted > 0)
        fprintf(stderr, "; %.0f of %.0f guesses right", (double)(now.accepted_tokens - before.accepted_tokens),
                drafted);
    if (reply->hidden_messages) fprintf(stderr, "; %u old messages out of view", reply->hidden_messages);
    if (reply->forgotten_tokens) fprintf(stderr, "; %u tokens forgotten", reply->forgotten_tokens);
}

const char *cli_shortfall(const cli_generation *all) {
    const infer_finish finish = infer_context_reply(all->context)->finish;
    if (finish == INFER_FINISH_CONTEXT_FULL)
        return "the reply is incomplete: the context is full; see -c and --context-shift";
    if (finish == INFER_FINISH_MAX_TOKENS && all->constraint)
        return "the reply is incomplete: it reached the limit set by -n";
    return NULL;
}
