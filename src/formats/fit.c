/* Finds the scales and codes that give the least weighted squared error. Four groups are fitted side by side, one in
 * each lane of every array here, so that compilers vectorise the loops with no need to reorder a sum. */

enum { INFER__FIT_LANES = 4, INFER__MOST_GROUP_WEIGHTS = 32, INFER__MOST_GROUPS = 16 };

enum { INFER__FEW_TRIALS = 3 }; /* a search this short is not worth refining */

#define INFER__EACH_LANE(lane) for (size_t lane = 0; (lane) < INFER__FIT_LANES; (lane)++)

/* What a type can store, and how hard to search it. */
typedef struct infer__fit_rules {
    size_t group_weights; /* that share a scale */
    int lowest, highest;  /* code */
    int has_minimum;
    const int8_t *levels; /* the 16 codes there are, or NULL for all from lowest to highest */
    /* The groups' scales are multiples of one f16, from `scale_limit` to 0 or, if that is negative, on to one short of
     * its opposite. Minimums likewise. 0 if each group has its own f16. */
    int scale_limit;
    int trials, weighted_trials; /* without and with importance */
    float emphasis; /* without importance, a weight counts 1 + emphasis (weight / mean magnitude)^2 times */
    float first_shift, last_shift; /* how far trials put a group's extremes beyond the end codes, in steps */
} infer__fit_rules;

/* The nearest of 16 uneven levels, for each half step up from the lowest. */
typedef struct infer__level_table {
    float codes[512];
    uint8_t indices[512];
} infer__level_table;

static void infer__level_table_init(infer__level_table *table, const int8_t *levels) {
    for (int index = 0, at = 0; index < 16; index++) {
        const int end = index < 15 ? levels[index] + levels[index + 1] - 2 * levels[0] : 512;
        for (; at < end; at++) {
            table->codes[at] = levels[index];
            table->indices[at] = (uint8_t)index;
        }
    }
}

typedef struct infer__fit_groups {
    float weights[INFER__MOST_GROUP_WEIGHTS][INFER__FIT_LANES], importance[INFER__MOST_GROUP_WEIGHTS][INFER__FIT_LANES];
    float codes[INFER__MOST_GROUP_WEIGHTS][INFER__FIT_LANES]; /* those last chosen */
    const infer__level_table *levels;
    float total_importance[INFER__FIT_LANES], least[INFER__FIT_LANES], greatest[INFER__FIT_LANES];
} infer__fit_groups;

/* weight = scale * code - minimum */
typedef struct infer__fit_line {
    float scale[INFER__FIT_LANES], minimum[INFER__FIT_LANES];
    float error[INFER__FIT_LANES];
} infer__fit_line;

/* Sums over each group, weighted by importance. A miss is a weight less its stored value. */
typedef struct infer__moments {
    float code[INFER__FIT_LANES], code_code[INFER__FIT_LANES], miss[INFER__FIT_LANES], miss_code[INFER__FIT_LANES];
} infer__moments;

static inline float infer__bounded(float value, float least, float greatest) {
    value = value > least ? value : least;
    return value < greatest ? value : greatest;
}

/* The reciprocal, or 0 for a value that no f16 can tell from zero. */
static inline float infer__reciprocal(float value) {
    return value / (value * value + 1e-30f);
}

/* `importance` may be NULL. Large weights count more, since in real models they tend to meet large inputs. */
static void infer__fit_groups_load(infer__fit_groups *__restrict groups, const infer__fit_rules *rules,
                                   const float *__restrict weights, const float *__restrict importance) {
    const size_t count = rules->group_weights;
    float magnitude[INFER__FIT_LANES] = {0}, total[INFER__FIT_LANES] = {0}, least[INFER__FIT_LANES],
          greatest[INFER__FIT_LANES];
    INFER__EACH_LANE(lane) {
        for (size_t i = 0; i < count; i++) groups->weights[i][lane] = weights[lane * count + i];
        for (size_t i = 0; importance && i < count; i++) groups->importance[i][lane] = importance[lane * count + i];
        least[lane] = greatest[lane] = weights[lane * count];
    }
    for (size_t i = 0; i < count; i++) {
        INFER__EACH_LANE(lane) {
            const float weight = groups->weights[i][lane];
            least[lane] = INFER__MIN(weight, least[lane]);
            greatest[lane] = INFER__MAX(weight, greatest[lane]);
            magnitude[lane] += fabsf(weight);
        }
    }
    float mean = 0;
    INFER__EACH_LANE(lane) mean += magnitude[lane] / (float)(count * INFER__FIT_LANES);
    const float emphasis = importance ? 0.1f : rules->emphasis, inverse_mean = infer__reciprocal(mean);
    for (size_t i = 0; i < count; i++) {
        if (!importance) infer__fill_groups(groups->importance[i], INFER__FIT_LANES, 1);
        INFER__EACH_LANE(lane) {
            const float size = groups->weights[i][lane] * inverse_mean;
            groups->importance[i][lane] *= 1 + emphasis * size * size;
            total[lane] += groups->importance[i][lane];
        }
    }
    memcpy(groups->total_importance, total, sizeof total);
    memcpy(groups->least, least, sizeof least);
    memcpy(groups->greatest, greatest, sizeof greatest);
}

/* Gives each weight the nearest code on the line. */
static void infer__choose_codes(infer__fit_groups *__restrict groups, const infer__fit_rules *rules,
                                const infer__fit_line *__restrict line) {
    const size_t count = rules->group_weights;
    const float steps = rules->levels ? 2.0f : 1.0f, lowest = (float)rules->lowest;
    const float last = steps * ((float)rules->highest - lowest),
                first = last / 1024; /* with a constant 0, gcc branches */
    float inverse[INFER__FIT_LANES], shift[INFER__FIT_LANES];
    INFER__EACH_LANE(lane) {
        inverse[lane] = steps * infer__reciprocal(line->scale[lane]);
        shift[lane] = line->minimum[lane] * inverse[lane] - steps * lowest + (1 - steps / 2);
    }
    if (!rules->levels) {
        for (size_t i = 0; i < count; i++) {
            INFER__EACH_LANE(lane) {
                const float place = infer__bounded(groups->weights[i][lane] * inverse[lane] + shift[lane], first, last);
                groups->codes[i][lane] = (float)(int32_t)place + lowest;
            }
        }
        return;
    }
    int32_t places[INFER__MOST_GROUP_WEIGHTS][INFER__FIT_LANES];
    for (size_t i = 0; i < count; i++) {
        INFER__EACH_LANE(lane)
        places[i][lane] = (int32_t)infer__bounded(groups->weights[i][lane] * inverse[lane] + shift[lane], first, last);
    }
    for (size_t i = 0; i < count; i++) {
        INFER__EACH_LANE(lane) groups->codes[i][lane] = groups->levels->codes[places[i][lane]];
    }
}

/* Chooses codes, and sets the line's error. */
static infer__moments infer__try_line(infer__fit_groups *__restrict groups, const infer__fit_rules *rules,
                                      infer__fit_line *__restrict line) {
    infer__moments sums;
    float error[INFER__FIT_LANES] = {0};
    INFER__ZERO(sums);
    infer__choose_codes(groups, rules, line);
    for (size_t i = 0; i < rules->group_weights; i++) {
        INFER__EACH_LANE(lane) {
            const float code = groups->codes[i][lane], importance = groups->importance[i][lane];
            const float miss = groups->weights[i][lane] + line->minimum[lane] - line->scale[lane] * code;
            const float weighted_code = importance * code, weighted_miss = importance * miss;
            sums.code[lane] += weighted_code;
            sums.code_code[lane] += weighted_code * code;
            sums.miss[lane] += weighted_miss;
            sums.miss_code[lane] += weighted_miss * code;
            error[lane] += weighted_miss * miss;
        }
    }
    memcpy(line->error, error, sizeof error);
    return sums;
}

/* Chooses codes, then moves the line to their least-squares fit. */
static void infer__refit_line(infer__fit_groups *groups, const infer__fit_rules *rules, infer__fit_line *line) {
    const infer__moments sums = infer__try_line(groups, rules, line);
    if (!rules->has_minimum) {
        INFER__EACH_LANE(lane) {
            const float change = sums.miss_code[lane] / (sums.code_code[lane] + 1e-20f);
            line->scale[lane] += change;
            line->error[lane] -= change * sums.miss_code[lane];
        }
        return;
    }
    INFER__EACH_LANE(lane) {
        /* The margin keeps a group of equal codes from dividing by zero. */
        const float code_code = sums.code_code[lane] * 1.0001f + 1e-20f, total = groups->total_importance[lane];
        const float slope = sums.code[lane] / code_code;
        float rise = (sums.miss[lane] - slope * sums.miss_code[lane]) / (total - slope * sums.code[lane]);
        if (rules->scale_limit) rise = INFER__MIN(rise, line->minimum[lane]); /* such minimums are never negative */
        const float change = (sums.miss_code[lane] - rise * sums.code[lane]) / code_code;
        line->scale[lane] += change;
        line->minimum[lane] -= rise;
        line->error[lane] +=
            rise * (rise * total + change * sums.code[lane] - 2 * sums.miss[lane]) - change * sums.miss_code[lane];
    }
}

static void infer__keep_better(infer__fit_line *__restrict best, const infer__fit_line *__restrict line) {
    INFER__EACH_LANE(lane) {
        const int is_better = line->error[lane] < best->error[lane];
        best->scale[lane] = is_better ? line->scale[lane] : best->scale[lane];
        best->minimum[lane] = is_better ? line->minimum[lane] : best->minimum[lane];
        best->error[lane] = is_better ? line->error[lane] : best->error[lane];
    }
}

/* Multiples of an irrational `stride` spread evenly over the range, however many trials there are. */
static float infer__trial_shift(const infer__fit_rules *rules, int trial, float stride) {
    const float turns = (float)trial * stride;
    return trial ? rules->first_shift + (turns - (float)(int)turns) * (rules->last_shift - rules->first_shift) : 0;
}

/* Trial 0 puts the extremes on the end codes. */
static void infer__guess_line(const infer__fit_groups *groups, const infer__fit_rules *rules, int trial,
                              infer__fit_line *line) {
    if (rules->has_minimum) {
        const float below = infer__trial_shift(rules, trial, 0.7548777f),
                    above = infer__trial_shift(rules, trial, 0.5698403f);
        INFER__EACH_LANE(lane) {
            const float least = rules->scale_limit ? INFER__MIN(groups->least[lane], 0.0f) : groups->least[lane];
            line->scale[lane] = (groups->greatest[lane] - least) / ((float)rules->highest + below + above);
            line->minimum[lane] = -least - below * line->scale[lane];
            if (rules->scale_limit) line->minimum[lane] = INFER__MAX(line->minimum[lane], 0.0f);
        }
        return;
    }
    /* The lowest code is the larger, so it takes the largest weight; but one trial in three tries the other way. */
    const float shift = infer__trial_shift(rules, trial, 0.618034f);
    const float end = trial % 3 == 2 ? (float)rules->highest + shift : (float)rules->lowest - shift;
    INFER__EACH_LANE(lane) {
        const float least = groups->least[lane], greatest = groups->greatest[lane];
        line->scale[lane] = (greatest > -least ? greatest : least) / end;
        line->minimum[lane] = 0;
    }
}

/* The best line of each group, before its scale and minimum are rounded. */
static void infer__search_line(infer__fit_groups *groups, const infer__fit_rules *rules, int trials,
                               infer__fit_line *best) {
    infer__guess_line(groups, rules, 0, best);
    infer__refit_line(groups, rules, best);
    for (int trial = 1; trial < trials; trial++) {
        infer__fit_line line = *best; /* the last trials go on from the best so far */
        if (trial < trials - trials / 6) infer__guess_line(groups, rules, trial, &line);
        infer__refit_line(groups, rules, &line);
        infer__keep_better(best, &line);
    }
}

/* ---- Whole blocks ---- */

/* 256 weights, ready to be packed. */
typedef struct infer__fitted {
    uint8_t indices[INFER__MOST_BLOCK_WEIGHTS];
    float scales[INFER__MOST_GROUPS], minimums[INFER__MOST_GROUPS]; /* of each group: multiples of the units, if any */
    float scale_unit, minimum_unit;
} infer__fitted;

static float infer__round_to_half(float value) {
    return infer__half_to_float(infer__float_to_half(value));
}

/* The unit that makes the value of the greatest magnitude `limit` units. */
static float infer__unit_for(const float *values, size_t count, int limit) {
    float extreme = 0;
    for (size_t i = 0; i < count; i++) extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    return infer__round_to_half(extreme / (float)limit);
}

/* The whole number of units nearest to `value`, moved by `step`. */
static float infer__count_units(float value, float unit, int step, int limit) {
    const float least = (float)INFER__MIN(limit, 0), greatest = (float)(limit < 0 ? -limit - 1 : limit);
    const float count = infer__bounded(value * infer__reciprocal(unit) + (float)step, least, greatest);
    return (float)(int)(count - least + 0.5f) + least;
}

/* Replaces the line with one of whole units: the best within `reach` units of the nearest. */
static void infer__snap_line(infer__fit_groups *groups, const infer__fit_rules *rules, const infer__fitted *fitted,
                             int reach, infer__fit_line *best) {
    const infer__fit_line exact = *best;
    const int minimum_reach = rules->has_minimum ? reach : 0;
    infer__fill_groups(best->error, INFER__FIT_LANES, FLT_MAX);
    for (int scale_step = -reach; scale_step <= reach; scale_step++) {
        for (int minimum_step = -minimum_reach; minimum_step <= minimum_reach; minimum_step++) {
            infer__fit_line line = exact;
            INFER__EACH_LANE(lane) {
                line.scale[lane] = fitted->scale_unit * infer__count_units(exact.scale[lane], fitted->scale_unit,
                                                                           scale_step, rules->scale_limit);
                line.minimum[lane] =
                    fitted->minimum_unit *
                    infer__count_units(exact.minimum[lane], fitted->minimum_unit, minimum_step, rules->scale_limit);
            }
            if (!reach) {
                *best = line;
                return;
            }
            infer__try_line(groups, rules, &line);
            infer__keep_better(best, &line);
        }
    }
}

/* Fits 256 finite weights. Returns 0 if they are too large for the type. */
static int infer__fit_block(const infer__fit_rules *rules, const infer__level_table *levels, const float *weights,
                            const float *importance, infer__fitted *fitted) {
    const size_t count = rules->group_weights, set_weights = count * INFER__FIT_LANES;
    const size_t sets = INFER__MOST_BLOCK_WEIGHTS / set_weights;
    const int trials = importance ? rules->weighted_trials : rules->trials;
    infer__fit_groups groups[INFER__MOST_GROUPS / INFER__FIT_LANES];
    infer__fit_line lines[INFER__MOST_GROUPS / INFER__FIT_LANES];
    for (size_t set = 0; set < sets; set++) {
        infer__fit_groups_load(&groups[set], rules, weights + set * set_weights,
                               importance ? importance + set * set_weights : NULL);
        groups[set].levels = levels;
        infer__search_line(&groups[set], rules, trials, &lines[set]);
        memcpy(fitted->scales + set * INFER__FIT_LANES, lines[set].scale, sizeof lines[set].scale);
        memcpy(fitted->minimums + set * INFER__FIT_LANES, lines[set].minimum, sizeof lines[set].minimum);
    }
    const int limit = rules->scale_limit;
    fitted->scale_unit = infer__unit_for(fitted->scales, sets * INFER__FIT_LANES, limit ? limit : 1);
    fitted->minimum_unit = infer__unit_for(fitted->minimums, sets * INFER__FIT_LANES, limit ? limit : 1);
    if (!(fabsf(fitted->scale_unit) <= 65504 && fabsf(fitted->minimum_unit) <= 65504)) return 0;
    for (size_t set = 0; set < sets; set++) {
        infer__fit_line *line = &lines[set];
        float *scales = fitted->scales + set * INFER__FIT_LANES, *minimums = fitted->minimums + set * INFER__FIT_LANES;
        if (limit) infer__snap_line(&groups[set], rules, fitted, trials > INFER__FEW_TRIALS, line);
        INFER__EACH_LANE(lane) {
            if (limit) {
                scales[lane] = infer__count_units(line->scale[lane], fitted->scale_unit, 0, limit);
                minimums[lane] = infer__count_units(line->minimum[lane], fitted->minimum_unit, 0, limit);
            } else {
                line->scale[lane] = infer__round_to_half(line->scale[lane]);
                line->minimum[lane] = infer__round_to_half(line->minimum[lane]);
            }
        }
        infer__choose_codes(&groups[set], rules, line);
        INFER__EACH_LANE(lane) {
            uint8_t *indices = fitted->indices + set * set_weights + lane * count;
            for (size_t i = 0; i < count; i++) {
                const size_t place = (size_t)((int)groups[set].codes[i][lane] - rules->lowest);
                indices[i] = rules->levels ? levels->indices[2 * place] : (uint8_t)place;
            }
        }
    }
    return 1;
}

/* Rounds 256 weights in groups of 32, with no search, to the codes that llama.cpp gives them. */
static int infer__round_block(const infer__fit_rules *rules, const float *__restrict weights,
                              infer__fitted *__restrict fitted) {
    const float last = (float)(rules->highest - rules->lowest), shift = 0.5f - (float)rules->lowest;
    for (size_t group = 0; group < 8; group++, weights += 32) {
        float lows[INFER__FIT_LANES], highs[INFER__FIT_LANES];
        INFER__EACH_LANE(lane) lows[lane] = highs[lane] = weights[lane];
        for (size_t i = 0; i < 32; i += INFER__FIT_LANES) {
            INFER__EACH_LANE(lane) {
                lows[lane] = INFER__MIN(weights[i + lane], lows[lane]);
                highs[lane] = INFER__MAX(weights[i + lane], highs[lane]);
            }
        }
        float least = lows[0], greatest = highs[0];
        INFER__EACH_LANE(lane) {
            least = INFER__MIN(lows[lane], least);
            greatest = INFER__MAX(highs[lane], greatest);
        }
        float extreme = greatest > -least ? greatest : least;
        for (size_t i = 32; greatest == -least && i--;) extreme = fabsf(weights[i]) == greatest ? weights[i] : extreme;
        const float scale = rules->has_minimum ? (greatest - least) / last : extreme / (float)rules->lowest;
        const float origin = rules->has_minimum ? least : 0, inverse = fabsf(scale) > 1.0f / FLT_MAX ? 1 / scale : 0;
        if (fabsf(scale) > 65504 || fabsf(origin) > 65504) return 0;
        fitted->scales[group] = scale;
        fitted->minimums[group] = -origin;
        for (size_t i = 0; i < 32; i++) {
            const float place = (weights[i] - origin) * inverse + shift;
            fitted->indices[32 * group + i] = (uint8_t)(int32_t)INFER__MIN(place, last);
        }
    }
    return 1;
}
