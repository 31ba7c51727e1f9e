/* `infer perplexity`, by llama.cpp's method: the text is cut into chunks, each is read from an empty cache, and only
 * its second half is scored. A second model gives the KL divergence at the same positions. */
#include "setup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CHUNK = 512, SCORED_AT_ONCE = 256 };

/* Of one position. */
typedef struct score {
    double loss, base_loss, divergence, same_top;
} score;

typedef struct reader {
    const char *path;
    infer_model *model;
    infer_context *context;
    const float *logits[SCORED_AT_ONCE];
} reader;

typedef struct measurement {
    reader tested, base; /* the base's model may be NULL */
    uint32_t vocabulary, threads;
    score *scores;
    size_t scored;
    const int32_t *answers; /* the tokens that follow the positions being scored */
    size_t answer_count;
} measurement;

/* ---- Scoring ---- */

static double log_sum_exp(const float *logits, uint32_t count, uint32_t *top) {
    *top = 0;
    for (uint32_t i = 1; i < count; i++) *top = logits[i] > logits[*top] ? i : *top;
    double sum = 0;
    for (uint32_t i = 0; i < count; i++) sum += expf(logits[i] - logits[*top]);
    return logits[*top] + log(sum);
}

static score score_position(const float *logits, const float *base, uint32_t vocabulary, int32_t answer) {
    uint32_t top, base_top;
    const double total = log_sum_exp(logits, vocabulary, &top);
    score result = {.loss = total - logits[answer]};
    if (!base) return result;
    const double base_total = log_sum_exp(base, vocabulary, &base_top);
    result.base_loss = base_total - base[answer];
    result.same_top = top == base_top;
    for (uint32_t i = 0; i < vocabulary; i++) {
        const double expected = base[i] - base_total, probability = expf((float)expected);
        if (probability > 0) result.divergence += probability * (expected - (logits[i] - total));
    }
    return result;
}

static void score_share(void *argument, size_t thread) {
    measurement *job = argument;
    for (size_t i = thread; i < job->answer_count; i += job->threads) {
        job->scores[job->scored + i] =
            score_position(job->tested.logits[i], job->base.logits[i], job->vocabulary, job->answers[i]);
    }
}

static void read_rows(reader *reader, const infer_row *rows, size_t count) {
    if (!reader->model) return;
    infer_error err;
    infer_eval(reader->context, rows, count, &err);
    for (size_t i = 0, output = 0; !err.code && i < count; i++) {
        if (!rows[i].want) continue;
        reader->logits[output] = infer_logits(reader->context, output, &err);
        output++;
    }
    cli_check(&err);
}

/* `bos`, unless it is -1, takes the first token's place. */
static void score_chunk(measurement *job, const int32_t *tokens, size_t length, int32_t bos) {
    const size_t first = length / 2, last = length - 1;
    infer_row *rows = cli_allocate(length, sizeof *rows);
    for (size_t i = 0; i < last; i++)
        rows[i] = (infer_row){0, tokens[i], i < first ? INFER_WANT_NOTHING : INFER_WANT_LOGITS};
    if (bos >= 0) rows[0].token = bos;
    infer_sequence_truncate(job->tested.context, 0, 0);
    if (job->base.model) infer_sequence_truncate(job->base.context, 0, 0);
    for (size_t done = 0, at = first; at < last; done = at) {
        job->answers = tokens + at + 1;
        job->answer_count = last - at < SCORED_AT_ONCE ? last - at : SCORED_AT_ONCE;
        at += job->answer_count;
        read_rows(&job->tested, rows + done, at - done);
        read_rows(&job->base, rows + done, at - done);
        cli_in_parallel(job->threads, score_share, job);
        job->scored += job->answer_count;
    }
    free(rows);
}

/* ---- Reporting ---- */

/* A mean and its standard error. */
typedef struct estimate {
    double count, sum, squares;
} estimate;

static void observe(estimate *of, double value) {
    of->count++;
    of->sum += value;
    of->squares += value * value;
}

static double mean(estimate of) {
    return of.sum / of.count;
}

static double uncertainty(estimate of) {
    return sqrt(fmax(of.squares / of.count - mean(of) * mean(of), 0) / fmax(of.count - 1, 1));
}

static void print_exponential(const char *label, estimate logarithm) {
    printf("%s = %.4f +/- %.5f\n", label, exp(mean(logarithm)), exp(mean(logarithm)) * uncertainty(logarithm));
}

static int by_divergence(const void *a, const void *b) {
    const double first = ((const score *)a)->divergence, second = ((const score *)b)->divergence;
    return (first > second) - (first < second);
}

static void print_comparison(score *scores, size_t count) {
    estimate base_loss = {0}, extra_loss = {0}, divergence = {0}, same_top = {0};
    for (size_t i = 0; i < count; i++) {
        observe(&base_loss, scores[i].base_loss);
        observe(&extra_loss, scores[i].loss - scores[i].base_loss);
        observe(&divergence, scores[i].divergence);
        observe(&same_top, 100 * scores[i].same_top);
    }
    qsort(scores, count, sizeof *scores, by_divergence);
    print_exponential("Base PPL", base_loss);
    print_exponential("PPL / base PPL", extra_loss);
    printf("Mean KLD = %.6g +/- %.2g\n", mean(divergence), uncertainty(divergence));
    printf("Median KLD = %.6g\n99%% KLD = %.6g\nMaximum KLD = %.6g\n", scores[count / 2].divergence,
           scores[count * 99 / 100].divergence, scores[count - 1].divergence);
    printf("Same top token = %.2f%% +/- %.2f%%\n", mean(same_top), uncertainty(same_top));
}

static void measure(measurement *job, const int32_t *tokens, size_t chunks, size_t length, int32_t bos) {
    estimate loss = {0};
    job->scores = cli_allocate(chunks * (length / 2), sizeof *job->scores);
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        const size_t first = job->scored;
        score_chunk(job, tokens + chunk * length, length, bos);
        for (size_t i = first; i < job->scored; i++) {
            if (isnan(job->scores[i].loss + job->scores[i].divergence))
                cli_fail("chunk %zu has logits that are not numbers", chunk + 1);
            observe(&loss, job->scores[i].loss);
        }
        printf("[%zu]%.4f%s", chunk + 1, exp(mean(loss)), chunk + 1 < chunks ? "," : "\n");
        fflush(stdout);
    }
    print_exponential("Final estimate: PPL", loss);
    if (job->base.model) print_comparison(job->scores, job->scored);
    free(job->scores);
}

/* ---- The command ---- */

static int32_t *tokenize(const infer_model *model, const char *text, size_t *count) {
    const size_t length = strlen(text), capacity = 2 * length + 2;
    int32_t *tokens = cli_allocate(capacity, sizeof *tokens);
    infer_error err;
    *count = infer_tokenize(infer_model_describe(model)->tokenizer, text, length, INFER_TOKENIZE_ADD_BOS_EOS, tokens,
                            capacity, &err);
    cli_check(&err);
    return tokens;
}

/* The token that the model wants at the start of every text, or -1. */
static int32_t added_bos(const infer_model *model) {
    size_t count;
    int32_t *tokens = tokenize(model, "a", &count);
    const int32_t bos = infer_tokenizer_vocabulary(infer_model_describe(model)->tokenizer).bos;
    const int is_added = count && tokens[0] == bos;
    free(tokens);
    return is_added ? bos : -1;
}

static int share_vocabulary(const infer_model_info *a, const infer_model_info *b) {
    for (int32_t id = 0; id < (int32_t)a->vocabulary_size; id++) {
        const infer_string first = infer_tokenizer_token(a->tokenizer, id).bytes,
                           second = infer_tokenizer_token(b->tokenizer, id).bytes;
        if (first.length != second.length || (first.length && memcmp(first.data, second.data, first.length) != 0))
            return 0;
    }
    return a->vocabulary_size == b->vocabulary_size;
}

static void open_reader(reader *reader, const cli_setup *setup) {
    reader->path = setup->path;
    reader->model = cli_load(setup);
    reader->context = cli_context(setup, reader->model);
}

static void close_reader(reader *reader) {
    infer_context_free(reader->context);
    cli_unload(reader->path, reader->model);
}

int command_perplexity(int argc, char **argv) {
    cli_setup setup;
    const char *text_path = NULL, *base_path = NULL;
    int64_t most_chunks = -1;
    const cli_option options[] = {
        {NULL, NULL, CLI_TABLE, cli_setup_options(&setup), NULL},
        {"-f --file", "FILE", CLI_TEXT, &text_path, "The text. It is cut into chunks of -c tokens (default 512)"},
        {"--chunks", "N", CLI_INT, &most_chunks, "The most chunks to read (default: all)"},
        {"--kl-base", "FILE", CLI_TEXT, &base_path,
         "Another GGUF file, such as the F16 one, to measure KL divergence from"},
        {0}};
    cli_parse(argc, argv, options);
    if (!text_path) cli_fail("no text given; name one with -f FILE");
    if (!setup.context.max_length) setup.context.max_length = DEFAULT_CHUNK;
    const size_t length = setup.context.max_length;
    if (length < 3 || !most_chunks) cli_fail("nothing would be scored: -c must be at least 3, and --chunks at least 1");
    char *text = cli_read_text(text_path);

    measurement job = {.threads = cli_thread_count(setup.threads)};
    setup.context.batch_outputs = SCORED_AT_ONCE;
    open_reader(&job.tested, &setup);
    const infer_model_info *info = infer_model_describe(job.tested.model);
    job.vocabulary = info->vocabulary_size;
    size_t count;
    int32_t *tokens = tokenize(job.tested.model, text, &count);
    if (count < length)
        cli_fail("the text has %zu tokens, and a chunk needs %zu; -c makes chunks shorter", count, length);
    if (base_path) {
        setup.path = base_path;
        setup.overrides.count = 0;
        setup.key_type = setup.value_type = NULL; /* so that what they lose is measured too */
        open_reader(&job.base, &setup);
        if (!share_vocabulary(info, infer_model_describe(job.base.model)))
            cli_fail("'%s' has another vocabulary, so it cannot be the base", base_path);
    }
    const size_t chunks =
        most_chunks > 0 && (uint64_t)most_chunks < count / length ? (size_t)most_chunks : count / length;
    fprintf(stderr, "%zu chunks of %zu tokens, on %s\n", chunks, length, info->device.id);
    measure(&job, tokens, chunks, length, added_bos(job.tested.model));
    close_reader(&job.tested);
    close_reader(&job.base);
    free(tokens);
    free(text);
    return 0;
}
