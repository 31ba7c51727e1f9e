/* Times the fragment kernels under tilings other than the chosen ones, and checks each against the chosen one's logits.
 *
 *     build/tune MODEL < trials
 *
 * Each line of input is one of
 *     batch ROWS SEQUENCES DEPTH     sets the work, and times the chosen tilings
 *     product TILE_TOKENS TILE_STRIPS TEAM_STRIPS PARTS
 *     attention THREADS TILE_LINES PARTS STAGED_CHUNKS SPLITS HEAD_PARTS
 * and prints the microseconds of each kind of step. It reaches into the library, so it is no example. */
#define INFER_IMPLEMENTATION
#include "infer.h"

enum { MAX_ROWS = 2048, MAX_KINDS = 32 };

typedef struct tuner {
    const infer_model *model;
    infer_context *context;
    uint32_t rows, sequences, depth;
    float *expected;
} tuner;

static void must(int ok, const infer_error *err) {
    if (ok) return;
    fprintf(stderr, "%s\n", err->message);
    exit(1);
}

/* Appends `count` tokens, dealt evenly to the sequences. Each sequence's last one wants `want`. */
static void feed(const tuner *tune, uint32_t count, uint32_t sequences, infer_want want) {
    static infer_row rows[MAX_ROWS];
    const uint32_t each = count / sequences;
    for (uint32_t i = 0; i < count; i++) {
        rows[i].sequence = i / each;
        rows[i].token = (int32_t)((i * 7919 + 13) % tune->model->info.vocabulary_size);
        rows[i].want = i % each == each - 1 ? want : INFER_WANT_NOTHING;
    }
    infer_error err;
    must(infer_eval(tune->context, rows, count, &err), &err);
}

static void run_batch(const tuner *tune, infer_want want) {
    for (uint32_t i = 0; i < tune->sequences; i++) infer_sequence_truncate(tune->context, i, tune->depth);
    feed(tune, tune->rows, tune->sequences, want);
}

static double difference_from_chosen(tuner *tune, int is_chosen) {
    const size_t count = tune->model->info.vocabulary_size;
    run_batch(tune, INFER_WANT_LOGITS);
    const float *logits = infer_logits(tune->context, tune->sequences - 1, NULL);
    if (is_chosen) memcpy(tune->expected, logits, count * sizeof *logits);
    double squares = 0;
    for (size_t i = 0; i < count; i++) squares += pow(logits[i] - tune->expected[i], 2);
    return sqrt(squares / infer__reference_dot(tune->expected, tune->expected, (uint32_t)count));
}

/* Steps of one name and one type of last matrix are one kind. The last layer may run on fewer rows, and is left out. */
static void print_kinds(const infer__plan *plan, const double *seconds, int runs, const char *shown) {
    char names[MAX_KINDS][32];
    double totals[MAX_KINDS] = {0}, counts[MAX_KINDS] = {0};
    int kinds = 0;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const infer__step *step = &plan->steps[i];
        if (step->outputs_only && i + 1 < plan->step_count) continue;
        if (!strchr(shown, step->kind == INFER__STEP_ATTENTION ? 'a' : 'p')) continue;
        const char *type =
            step->segment_count ? infer_type_name(step->segments[step->segment_count - 1].weights->type) : "";
        snprintf(names[kinds], sizeof names[kinds], "%s%s%.2s", step->name, *type ? "." : "", type);
        int kind = 0;
        while (strcmp(names[kind], names[kinds]) != 0) kind++;
        kinds += kind == kinds && kinds + 1 < MAX_KINDS;
        totals[kind] += seconds[i];
        counts[kind] += runs;
    }
    for (int kind = 0; kind < kinds; kind++) printf(" %s %.1f", names[kind], totals[kind] / counts[kind] * 1e6);
}

static void time_trial(tuner *tune, const char *kind) {
    const int is_chosen = !strcmp(kind, "batch");
    const infer__plan *plan = &tune->model->plan;
    double *seconds = tune->context->engine.profile.seconds;
    infer__vk_forget_recordings((infer__vk_runner *)tune->context->engine.runner);
    const double difference = difference_from_chosen(tune, is_chosen);
    for (const double end = infer__seconds() + 0.07; infer__seconds() < end;) run_batch(tune, INFER_WANT_TOKEN);
    memset(seconds, 0, plan->step_count * sizeof *seconds);
    int runs = 0;
    for (const double end = infer__seconds() + 0.04; infer__seconds() < end; runs++) run_batch(tune, INFER_WANT_TOKEN);
    print_kinds(plan, seconds, runs, is_chosen ? "ap" : *kind == 'a' ? "a" : "p");
    tune->context->engine.profile.seconds = NULL; /* timestamps slow each step by a microsecond */
    run_batch(tune, INFER_WANT_TOKEN);
    const double start = infer__seconds();
    for (int run = 0; run < runs; run++) run_batch(tune, INFER_WANT_TOKEN);
    printf(" | all %.0f", (infer__seconds() - start) / runs * 1e6);
    tune->context->engine.profile.seconds = seconds;
    printf(" | off %.0e\n", difference);
}

static void set_work(tuner *tune, const uint32_t *numbers) {
    tune->rows = numbers[0];
    tune->sequences = numbers[1];
    tune->depth = numbers[2];
    infer_sequence_truncate(tune->context, 0, tune->depth);
    for (uint32_t length; (length = infer_sequence_length(tune->context, 0)) < tune->depth;) {
        feed(tune, INFER__MIN(tune->depth - length, MAX_ROWS), 1, INFER_WANT_NOTHING);
    }
    infer_error err;
    for (uint32_t i = 1; i < tune->sequences; i++) must(infer_sequence_copy(tune->context, i, 0, &err), &err);
}

/* Returns whether the device can run the trial. */
static int set_trial(tuner *tune, const char *kind, const uint32_t *n) {
    infer__vk_runner *runner = (infer__vk_runner *)tune->context->engine.runner;
    INFER__ZERO(runner->forced_tiling);
    INFER__ZERO(runner->forced_attention);
    runner->forced_splits = 0;
    if (!strcmp(kind, "product")) {
        const infer__vk_tiling tiling = {0, n[0], n[1], 0, n[2], n[3], 0, 0};
        runner->forced_tiling = tiling;
        return infer__vk_complete_fragment_tiling(runner->device, runner->backend->weights.matrices,
                                                  &runner->forced_tiling);
    }
    if (!strcmp(kind, "attention")) {
        const infer__vk_attention_tiling tiling = {
            infer__kernel_attention_fragment, n[0], n[1], n[2], n[3], INFER__MAX(n[5], 1)};
        runner->forced_attention = tiling;
        runner->forced_splits = n[4];
        return infer__vk_attention_fits(runner->device, &tiling, runner->backend->attentions[0],
                                        tune->rows == tune->sequences);
    }
    set_work(tune, n);
    return 1;
}

int main(int argc, char **argv) {
    infer_error err = {INFER_ERROR_ARGUMENT, "usage: tune MODEL < trials"};
    must(argc == 2, &err);
    infer_options options = {0};
    options.device = "vulkan0";
    options.gpu_limits.tier = INFER_TIER_FRAGMENT;
    infer_model *model = infer_load(argv[1], &options, &err);
    must(model != NULL, &err);
    infer_context_options settings = {0};
    settings.batch_rows = MAX_ROWS;
    settings.profile = 1;
    tuner tune = {model, infer_context_new(model, &settings, &err),         1, 1,
                  0,     calloc(model->info.vocabulary_size, sizeof(float))};
    must(tune.context && tune.expected, &err);

    for (char line[128]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = '\0';
        printf("%-24s", line);
        const char *kind = strtok(line, " ");
        uint32_t numbers[6] = {0};
        for (size_t i = 0; i < INFER__COUNT(numbers); i++) {
            const char *word = strtok(NULL, " ");
            if (word) numbers[i] = (uint32_t)strtoul(word, NULL, 10);
        }
        if (kind && set_trial(&tune, kind, numbers)) {
            time_trial(&tune, kind);
        } else {
            printf(" does not fit\n");
        }
        fflush(stdout);
    }
    free(tune.expected);
    infer_context_free(tune.context);
    infer_model_free(model);
    return 0;
}
