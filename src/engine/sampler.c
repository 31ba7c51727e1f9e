/* Choosing a token: the caller's settings as a list of stages, and a draw from what they leave.
 *
 * Where top-k comes before all but stages that lower logits, the choice depends only on the best few logits, so a
 * runner may hand over candidates. Each choice checks that they were enough, and starts again from all the logits if
 * not. */

/* In the default order. Those up to DRY only move single logits. */
typedef enum infer__stage {
    INFER__STAGE_PENALTIES,
    INFER__STAGE_DRY,
    INFER__STAGE_TOP_K,
    INFER__STAGE_TAIL_FREE,
    INFER__STAGE_TYPICAL,
    INFER__STAGE_TOP_P,
    INFER__STAGE_MIN_P,
    INFER__STAGE_XTC,
    INFER__STAGE_TEMPERATURE,
    INFER__STAGE_INFILL,
    INFER__STAGE_COUNT
} infer__stage;

static const char *const infer__stage_names[INFER__STAGE_COUNT] = {
    "penalties", "dry", "top_k", "tfs_z", "typ_p", "top_p", "min_p", "xtc", "temperature", "infill"};

typedef struct infer__sampler {
    infer_sampling options; /* with the defaults filled in, and its lists in `arena` */
    infer__arena arena;
    const infer_tokenizer *tokenizer;
    infer__stage stages[INFER__STAGE_COUNT]; /* those that do something */
    uint32_t stage_count;
    uint32_t gathered; /* how many of the best logits should decide the choice; UINT32_MAX for all */
    uint32_t top_k;    /* to ask of a runner */
    uint64_t random;
} infer__sampler;

/* ---- Settings ---- */

static int infer__check_sampling(const infer_sampling *options, uint32_t vocabulary, infer_error *err) {
    const struct {
        const char *name;
        float value;
    } numbers[] = {{"top_p", options->top_p},
                   {"min_p", options->min_p},
                   {"temperature", options->temperature},
                   {"typical_p", options->typical_p},
                   {"tail_free_z", options->tail_free_z},
                   {"xtc_probability", options->xtc_probability},
                   {"xtc_threshold", options->xtc_threshold},
                   {"dynamic_range", options->dynamic_range},
                   {"dynamic_exponent", options->dynamic_exponent},
                   {"repeat_penalty", options->repeat_penalty},
                   {"frequency_penalty", options->frequency_penalty},
                   {"presence_penalty", options->presence_penalty},
                   {"dry_multiplier", options->dry_multiplier},
                   {"dry_base", options->dry_base},
                   {"mirostat_tau", options->mirostat_tau},
                   {"mirostat_eta", options->mirostat_eta}};
    for (size_t i = 0; i < INFER__COUNT(numbers); i++) {
        if (!infer__is_finite(numbers[i].value))
            return infer__fail(err, INFER_ERROR_ARGUMENT, "%s must be finite", numbers[i].name);
    }
    if (options->min_p > 1) return infer__fail(err, INFER_ERROR_ARGUMENT, "min_p is at most 1");
    if (options->mirostat > 2)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "mirostat is 1 or 2, not %d", options->mirostat);
    if (options->alternatives > INFER_MAX_ALTERNATIVES) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "at most %d alternatives are reported, not %u",
                           INFER_MAX_ALTERNATIVES, options->alternatives);
    }
    if (options->bias_count && !options->biases)
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the list of biases is NULL");
    for (size_t i = 0; i < options->bias_count; i++) {
        const infer_bias bias = options->biases[i];
        if ((uint32_t)bias.token >= vocabulary) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "biased token %d is outside the vocabulary of %u", bias.token,
                               vocabulary);
        }
        if (infer__is_nan(bias.bias))
            return infer__fail(err, INFER_ERROR_ARGUMENT, "the bias of token %d is NaN", bias.token);
    }
    return 1;
}

/* `off` is the value at which the setting does nothing. */
static void infer__settle(float *setting, float standard, float off) {
    *setting = *setting == 0 ? standard : *setting < 0 ? off : *setting;
}

static void infer__fill_sampling_defaults(infer_sampling *options) {
    static const char *const breakers[] = {"\n", ":", "\"", "*", NULL};
    infer__settle(&options->top_p, 0.95f, 1);
    infer__settle(&options->min_p, 0.05f, 0);
    infer__settle(&options->temperature, 0.8f, 0);
    infer__settle(&options->typical_p, 1, 1);
    infer__settle(&options->tail_free_z, 1, 1);
    infer__settle(&options->xtc_threshold, 0.1f, 1);
    infer__settle(&options->dynamic_exponent, 1, 0);
    infer__settle(&options->repeat_penalty, 1, 1);
    infer__settle(&options->dry_base, 1.75f, 0);
    infer__settle(&options->mirostat_tau, 5, 0);
    infer__settle(&options->mirostat_eta, 0.1f, 0);
    if (!options->top_k) options->top_k = 40;
    if (!options->penalty_last_n) options->penalty_last_n = 64;
    if (!options->dry_allowed_length) options->dry_allowed_length = 2;
    if (!options->dry_last_n) options->dry_last_n = UINT32_MAX;
    if (!options->dry_breakers) options->dry_breakers = breakers;
    if (options->mirostat < 0) options->mirostat = 0;
    if (options->mirostat) {
        options->order = "temperature";
        options->dynamic_range = 0;
    }
    if (options->constraint) {
        options->stop = NULL;
        options->ignore_end = 0;
    }
}

static int infer__stage_is_on(const infer_sampling *options, infer__stage stage) {
    switch (stage) {
    case INFER__STAGE_PENALTIES:
        return options->repeat_penalty != 1 || options->frequency_penalty != 0 || options->presence_penalty != 0;
    case INFER__STAGE_DRY:
        return options->dry_multiplier > 0 && options->dry_base >= 1;
    case INFER__STAGE_TOP_K:
        return options->top_k > 0;
    case INFER__STAGE_TAIL_FREE:
        return options->tail_free_z < 1;
    case INFER__STAGE_TYPICAL:
        return options->typical_p < 1;
    case INFER__STAGE_TOP_P:
        return options->top_p < 1;
    case INFER__STAGE_MIN_P:
        return options->min_p > 0;
    case INFER__STAGE_XTC:
        return options->xtc_probability > 0 && options->xtc_threshold <= 0.5f;
    case INFER__STAGE_INFILL:
        return !options->constraint; /* it may force an ending */
    default:
        return 1;
    }
}

static int infer__sampler_read_order(infer__sampler *sampler, const char *order, infer_error *err) {
    unsigned seen = 0;
    for (order += strspn(order, ";, "); *order; order += strspn(order, ";, ")) {
        const size_t length = strcspn(order, ";, ");
        int stage = 0;
        while (stage < INFER__STAGE_COUNT &&
               (strlen(infer__stage_names[stage]) != length || memcmp(infer__stage_names[stage], order, length) != 0))
            stage++;
        if (stage == INFER__STAGE_COUNT) {
            return infer__fail(err, INFER_ERROR_ARGUMENT,
                               "there is no sampler '%.*s'; use penalties, dry, top_k, tfs_z, typ_p, top_p, min_p, "
                               "xtc, temperature or infill",
                               (int)INFER__MIN(length, (size_t)32), order);
        }
        if (seen >> stage & 1)
            return infer__fail(err, INFER_ERROR_ARGUMENT, "the order has '%s' twice", infer__stage_names[stage]);
        if (stage == INFER__STAGE_INFILL && sampler->tokenizer->eos == INFER__NO_TOKEN) {
            return infer__fail(err, INFER_ERROR_UNSUPPORTED, "the infill sampler needs a model with an end token");
        }
        seen |= 1u << stage;
        if (infer__stage_is_on(&sampler->options, (infer__stage)stage))
            sampler->stages[sampler->stage_count++] = (infer__stage)stage;
        order += length;
    }
    return 1;
}

/* A temperature of zero is a top-k of 1, and cuts that always keep the best token need not run before it. */
static void infer__sampler_simplify_greedy(infer__sampler *sampler) {
    if (sampler->options.temperature > 0 || sampler->options.dynamic_range > 0) return;
    uint32_t first = 0;
    while (first < sampler->stage_count && sampler->stages[first] <= INFER__STAGE_DRY) first++;
    for (uint32_t i = first; i < sampler->stage_count; i++) {
        const infer__stage stage = sampler->stages[i];
        if (stage == INFER__STAGE_TEMPERATURE) {
            sampler->options.top_k = 1;
            sampler->stages[first] = INFER__STAGE_TOP_K;
            sampler->stage_count = first + 1;
        }
        if (stage != INFER__STAGE_TOP_K && stage != INFER__STAGE_TAIL_FREE && stage != INFER__STAGE_TOP_P &&
            stage != INFER__STAGE_MIN_P)
            return;
    }
}

/* Top-k, and one more for each token that may be lowered before it. */
static uint64_t infer__count_deciding_logits(const infer__sampler *sampler) {
    const infer_sampling *options = &sampler->options;
    const uint64_t all = UINT32_MAX, most_penalised = 1024, usual_repeats = 16;
    uint64_t count = options->bias_count;
    for (size_t i = 0; i < options->bias_count; i++) {
        if (options->biases[i].bias > 0) return all;
    }
    for (int32_t token = 0; options->ignore_end && token < sampler->tokenizer->vocabulary.size; token++) {
        count += (uint64_t)infer__ends_generation(sampler->tokenizer, token);
    }
    for (uint32_t i = 0; i < sampler->stage_count; i++) {
        const infer__stage stage = sampler->stages[i];
        if (stage == INFER__STAGE_TOP_K) return INFER__MIN(count + (uint64_t)options->top_k, all);
        if (stage > INFER__STAGE_DRY) return all;
        const int raises =
            options->repeat_penalty < 1 || options->frequency_penalty < 0 || options->presence_penalty < 0;
        if (stage == INFER__STAGE_PENALTIES && raises) return all;
        count +=
            stage == INFER__STAGE_DRY ? usual_repeats : INFER__MIN((uint64_t)options->penalty_last_n, most_penalised);
    }
    return all;
}

static void *infer__sampler_keep(infer__sampler *sampler, infer__heap *heap, const void *data, size_t size,
                                 infer_error *err) {
    void *copy = infer__arena_take(&sampler->arena, heap, size, "sampling", err);
    return copy ? memcpy(copy, data, size) : NULL;
}

/* Points `*list` at a copy of itself, unless it is NULL. */
static int infer__sampler_keep_strings(infer__sampler *sampler, infer__heap *heap, const char *const **list,
                                       const char *what, infer_error *err) {
    size_t count = 0;
    if (!*list) return 1;
    while ((*list)[count]) count++;
    const char **copy = (const char **)infer__sampler_keep(sampler, heap, *list, (count + 1) * sizeof **list, err);
    if (!copy) return 0;
    for (size_t i = 0; i < count; i++) {
        if (!copy[i][0]) return infer__fail(err, INFER_ERROR_ARGUMENT, "a %s is empty", what);
        copy[i] = (const char *)infer__sampler_keep(sampler, heap, copy[i], strlen(copy[i]) + 1, err);
        if (!copy[i]) return 0;
    }
    *list = copy;
    return 1;
}

/* The sampler's arena needs freeing whatever happens. */
static int infer__sampler_init(infer__sampler *sampler, infer__heap *heap, const infer_sampling *given,
                               const infer_tokenizer *tokenizer, uint32_t vocabulary, infer_error *err) {
    infer_sampling *options = &sampler->options;
    INFER__ZERO(*sampler);
    if (given) *options = *given;
    sampler->tokenizer = tokenizer;
    sampler->random = options->seed ? options->seed : (uint64_t)(infer__seconds() * 1e9) ^ (uintptr_t)heap;
    if (!infer__check_sampling(options, vocabulary, err)) return 0;
    infer__fill_sampling_defaults(options);
    const char *order = options->order ? options->order : "penalties;dry;top_k;tfs_z;typ_p;top_p;min_p;xtc;temperature";
    options->order = NULL;
    if (!infer__sampler_read_order(sampler, order, err)) return 0;
    infer__sampler_simplify_greedy(sampler);
    sampler->gathered = (uint32_t)infer__count_deciding_logits(sampler);
    if (sampler->gathered < vocabulary && options->top_k <= INFER__MAX_CANDIDATES && !options->alternatives) {
        sampler->top_k = INFER__MIN(sampler->gathered, (uint32_t)INFER__MAX_CANDIDATES);
    }
    if (options->bias_count) {
        options->biases = (const infer_bias *)infer__sampler_keep(sampler, heap, options->biases,
                                                                  options->bias_count * sizeof(infer_bias), err);
        if (!options->biases) return 0;
    }
    return infer__sampler_keep_strings(sampler, heap, &options->dry_breakers, "DRY breaker", err) &&
           infer__sampler_keep_strings(sampler, heap, &options->stop, "stop string", err);
}

/* ---- Choosing ---- */

static void infer__apply_stage(infer__sampler *sampler, infer__stage stage, infer__shortlist *list,
                               const infer__decision *choice) {
    const infer_sampling *options = &sampler->options;
    switch (stage) {
    case INFER__STAGE_PENALTIES:
        infer__apply_penalties(list, options, choice);
        infer__keep_best(list, list->count);
        break;
    case INFER__STAGE_DRY:
        infer__apply_dry(list, options, choice, sampler->tokenizer);
        infer__keep_best(list, list->count);
        break;
    case INFER__STAGE_TOP_K:
        if (list->count > (uint32_t)options->top_k) infer__keep_best(list, (uint32_t)options->top_k);
        break;
    case INFER__STAGE_TAIL_FREE:
        infer__apply_tail_free(list, options->tail_free_z);
        break;
    case INFER__STAGE_TYPICAL:
        infer__apply_typical(list, options->typical_p, choice->room->by_token);
        break;
    case INFER__STAGE_TOP_P:
        infer__keep_mass(list, infer__share_out(list), options->top_p, NULL);
        break;
    case INFER__STAGE_MIN_P:
        infer__apply_min_p(list, options->min_p);
        break;
    case INFER__STAGE_XTC:
        if (infer__random_fraction(&sampler->random) < options->xtc_probability)
            infer__apply_xtc(list, options->xtc_threshold);
        break;
    case INFER__STAGE_TEMPERATURE:
        infer__apply_temperature(list, options->temperature, options->dynamic_range, options->dynamic_exponent);
        break;
    default:
        infer__apply_infill(list, sampler->tokenizer, sampler->tokenizer->eos, choice->room->by_token);
    }
}

/* Runs the stages on the best `gathered` logits. Returns 0 if one that was left out could have mattered. */
static int infer__sampler_narrow(infer__sampler *sampler, const infer__decision *choice, uint32_t gathered,
                                 infer__shortlist *list) {
    const infer_sampling *options = &sampler->options;
    const infer__sampler_room *room = choice->room;
    *list = infer__gather_best(room->candidates, gathered, &choice->output,
                               choice->mask ? choice->mask_size : room->vocabulary, choice->mask);
    const int has_all = choice->output.logits && (list->count < gathered || gathered == UINT32_MAX);
    if (!list->count) return has_all;
    const int bans_end = options->ignore_end || choice->bans_end;
    const int lowers = bans_end || gathered != (uint32_t)options->top_k;
    infer__candidate edge = list->at[0];
    if (!has_all && lowers) edge = infer__worst(list);

    if (options->bias_count) infer__apply_biases(list, options, room->by_token);
    if (bans_end) infer__ban_endings(list, sampler->tokenizer);
    if (options->bias_count || bans_end) infer__keep_best(list, list->count);
    for (uint32_t i = 0; i < sampler->stage_count && list->count; i++) {
        infer__apply_stage(sampler, sampler->stages[i], list, choice);
        if (has_all || sampler->stages[i] != INFER__STAGE_TOP_K) continue;
        if (list->count < (uint32_t)options->top_k || (lowers && infer__ranks_higher(edge, infer__worst(list))))
            return 0;
    }
    return has_all || list->count;
}

/* Leaves the tokens to draw from. */
static int infer__sampler_shortlist(infer__sampler *sampler, infer__decision *choice, infer__shortlist *list,
                                    infer_error *err) {
    if ((choice->mask || !sampler->top_k) && !infer__decision_fetch_logits(choice, err)) return 0;
    if (!infer__sampler_narrow(sampler, choice, sampler->gathered, list)) {
        if (!infer__decision_fetch_logits(choice, err)) return 0;
        infer__sampler_narrow(sampler, choice, UINT32_MAX, list);
    }
    if (!list->count)
        return infer__fail(err, INFER_ERROR_NUMERIC, "no token can be chosen: every logit is NaN, -Inf or banned");
    const double limit = 2.0 * sampler->options.mirostat_tau + *choice->mirostat_drift;
    if (sampler->options.mirostat == 1) infer__apply_mirostat_1(list, limit, choice->room->vocabulary);
    if (sampler->options.mirostat == 2) infer__apply_mirostat_2(list, limit);
    return 1;
}

/* Returns -1 on failure. */
static int32_t infer__sampler_choose(infer__sampler *sampler, infer__decision *choice, infer_error *err) {
    infer__shortlist list;
    if (!infer__sampler_shortlist(sampler, choice, &list, err)) return -1;
    const uint32_t index = infer__draw(&list, &sampler->random);
    if (sampler->options.mirostat) {
        const double surprise = infer__surprise(infer__share_out(&list), list.at[index].logit) * INFER__BITS_IN_A_NAT;
        *choice->mirostat_drift -= (float)(sampler->options.mirostat_eta * (surprise - sampler->options.mirostat_tau));
    }
    return list.at[index].token;
}

/* Fills in the log probabilities of `chosen` and of up to `most` of the likeliest tokens, and returns how many those
 * are. The choice must have its logits. */
static size_t infer__report_chances(const infer__decision *choice, infer_token_chance *chosen,
                                    infer_token_chance *likeliest, uint32_t most) {
    const infer__sampler_room *room = choice->room;
    infer__shortlist list = infer__gather_best(room->candidates, UINT32_MAX, &choice->output, room->vocabulary, NULL);
    const infer__shares shares = infer__share_out(&list);
    chosen->log_probability = -(float)infer__surprise(shares, fminf(choice->output.logits[chosen->token], FLT_MAX));
    infer__keep_best(&list, most);
    infer__sort_shortlist(&list);
    for (uint32_t i = 0; i < list.count; i++) {
        likeliest[i].token = list.at[i].token;
        likeliest[i].log_probability = -(float)infer__surprise(shares, list.at[i].logit);
    }
    return list.count;
}
