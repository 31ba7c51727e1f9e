/* `infer quantize`: threads each take a piece of a tensor, convert it, and wait for their turn to write it. */
#define _DEFAULT_SOURCE /* NOLINT: for madvise */
#include "quantize.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE_WEIGHTS = 1 << 18 };

typedef struct error_sums {
    double weight_squares, error_squares, largest_error;
} error_sums;

/* Some whole rows of one tensor. */
typedef struct piece {
    size_t tensor;
    uint64_t first_row, rows, turn;
} piece;

typedef struct quantize_job {
    const infer_tensor *sources;
    infer_tensor *targets;
    size_t count;
    float **importance; /* or NULL */
    error_sums *errors; /* of each tensor, or NULL */
    infer_gguf_writer *writer;
    uint64_t widest_row, total_bytes;

    pthread_mutex_t lock; /* guards what follows, and the writer */
    pthread_cond_t turn_changed;
    piece next;
    uint64_t turn, written_bytes;
    infer_error err;
    size_t failed_tensor;
} quantize_job;

static volatile sig_atomic_t stop_signal;

static void note_signal(int number) {
    stop_signal = number;
}

/* ---- One piece ---- */

typedef struct workspace {
    float *weights, *restored;
    char *blocks;
    error_sums errors;
    infer_error err;
} workspace;

static void add_errors(error_sums *sums, error_sums more) {
    sums->weight_squares += more.weight_squares;
    sums->error_squares += more.error_squares;
    if (more.largest_error > sums->largest_error) sums->largest_error = more.largest_error;
}

static void convert_rows(const quantize_job *job, piece part, const char *from, workspace *space) {
    const infer_tensor *source = &job->sources[part.tensor], *target = &job->targets[part.tensor];
    const float *importance = job->importance ? job->importance[part.tensor] : NULL;
    const size_t width = source->dimensions[0];
    for (uint64_t row = 0; row < part.rows; row++, from += infer_row_size(source->type, width)) {
        char *blocks = space->blocks + row * infer_row_size(target->type, width);
        const uint64_t expert = (part.first_row + row) / source->dimensions[1];
        if (!infer_dequantize(source->type, from, space->weights, width, &space->err) ||
            !infer_quantize_weighted(target->type, space->weights, importance ? importance + expert * width : NULL,
                                     blocks, width, &space->err)) {
            return;
        }
        if (!job->errors) continue;
        infer_dequantize(target->type, blocks, space->restored, width, NULL);
        for (size_t i = 0; i < width; i++) {
            const double weight = space->weights[i], error = space->restored[i] - weight;
            add_errors(&space->errors, (error_sums){weight * weight, error * error, fabs(error)});
        }
    }
}

/* Unmaps the pages of the input that have been read, so that the process stays small. A second read maps them again. */
static void forget_pages(const char *data, size_t size) {
    const size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - lead), size + lead, MADV_DONTNEED);
}

/* ---- The threads ---- */

static int take_piece(quantize_job *job, piece *part) {
    pthread_mutex_lock(&job->lock);
    *part = job->next;
    const int has_work = part->tensor < job->count && !job->err.code && !stop_signal;
    if (has_work) {
        const infer_tensor *tensor = &job->sources[part->tensor];
        const uint64_t most = PIECE_WEIGHTS / tensor->dimensions[0] + 1, left = row_count(tensor) - part->first_row;
        part->rows = left < most ? left : most;
        job->next = left > most ? (piece){part->tensor, part->first_row + most, 0, part->turn + 1}
                                : (piece){part->tensor + 1, 0, 0, part->turn + 1};
    }
    pthread_mutex_unlock(&job->lock);
    return has_work;
}

static void write_piece(quantize_job *job, piece part, const char *data, const workspace *space) {
    const infer_tensor *target = &job->targets[part.tensor];
    const size_t size = part.rows * infer_row_size(target->type, target->dimensions[0]);
    pthread_mutex_lock(&job->lock);
    while (job->turn != part.turn) pthread_cond_wait(&job->turn_changed, &job->lock);
    if (!job->err.code && space->err.code) {
        job->err = space->err;
        job->failed_tensor = part.tensor;
    }
    if (!job->err.code) infer_gguf_write(job->writer, data, size, &job->err);
    if (job->errors) add_errors(&job->errors[part.tensor], space->errors);
    job->written_bytes += size;
    if (job->turn++ % 16 == 0) cli_progress("quantizing", (double)job->written_bytes / (double)job->total_bytes);
    pthread_cond_broadcast(&job->turn_changed);
    pthread_mutex_unlock(&job->lock);
}

static void work(void *argument, size_t thread) {
    (void)thread;
    quantize_job *job = argument;
    float *floats = malloc((PIECE_WEIGHTS + 3 * job->widest_row) * sizeof *floats);
    for (piece part; floats && take_piece(job, &part);) {
        workspace space = {
            .weights = floats, .restored = floats + job->widest_row, .blocks = (char *)(floats + 2 * job->widest_row)};
        const infer_tensor *source = &job->sources[part.tensor];
        const size_t row_size = infer_row_size(source->type, source->dimensions[0]);
        const char *from = (const char *)source->data + part.first_row * row_size;
        const int changes = source->type != job->targets[part.tensor].type;
        if (changes) convert_rows(job, part, from, &space);
        write_piece(job, part, changes ? space.blocks : from, &space);
        forget_pages(from, part.rows * row_size);
    }
    free(floats);
}

/* Whatever stops it, the unfinished file is removed. */
static void write_model(quantize_job *job, const char *path, const infer_value *values, size_t value_count,
                        uint32_t threads) {
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < CLI_COUNT(stopping); i++) {
        if (signal(stopping[i], note_signal) == SIG_IGN) signal(stopping[i], SIG_IGN);
    }
    signal(SIGXFSZ, SIG_IGN);
    job->writer = infer_gguf_writer_new(path, values, value_count, job->targets, job->count, NULL, &job->err);
    job->failed_tensor = job->count;
    cli_in_parallel(cli_thread_count(threads), work, job);
    if (!job->err.code && !stop_signal) infer_gguf_commit(job->writer, &job->err);
    infer_gguf_writer_free(job->writer);
    cli_progress("quantizing", 1);
    if (stop_signal) {
        signal(stop_signal, SIG_DFL);
        raise(stop_signal);
    }
    if (job->failed_tensor < job->count)
        cli_fail("tensor '%s': %s", job->sources[job->failed_tensor].name, job->err.message);
    cli_check(&job->err);
}

/* ---- The command ---- */

static int is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* Whether `path` is the file `model`, or another part of the same split model. */
static int is_part_of(const char *path, const char *model) {
    const size_t length = strlen(model), tail = strlen("00001-of-00002.gguf");
    int found = is_same_file(path, model);
    if (length < tail || strncmp(model + length - tail + 5, "-of-", 4) != 0) return found;
    char *part = cli_allocate(length + 1, 1);
    const long count = strtol(model + length - tail + 9, NULL, 10);
    for (long i = 1; i <= count && i <= 99999 && !found; i++) {
        snprintf(part, length + 1, "%.*s%05ld%s", (int)(length - tail), model, i, model + length - tail + 5);
        found = is_same_file(path, part);
    }
    free(part);
    return found;
}

static void put_value(infer_value *values, size_t *count, infer_value value) {
    size_t at = 0;
    while (at < *count && strcmp(values[at].key, value.key) != 0) at++;
    values[at] = value;
    *count += at == *count;
}

/* The importance matrix is named without its folder, since people publish these files. */
static infer_value *new_metadata(const infer_gguf *model, uint32_t file_type, const char *importance_path,
                                 const infer_value *overrides, size_t override_count, size_t *count) {
    size_t old_count;
    const infer_value *old = infer_gguf_values(model, &old_count);
    infer_value *values = cli_allocate(old_count + override_count + 3, sizeof *values);
    *count = 0;
    for (size_t i = 0; i < old_count; i++) {
        if (strncmp(old[i].key, "quantize.", strlen("quantize.")) != 0) values[(*count)++] = old[i];
    }
    put_value(values, count,
              (infer_value){.key = "general.quantization_version", .type = INFER_VALUE_U32, .integer = 2});
    put_value(values, count, (infer_value){.key = "general.file_type", .type = INFER_VALUE_U32, .integer = file_type});
    if (importance_path) {
        const char *slash = strrchr(importance_path, '/'), *name = slash ? slash + 1 : importance_path;
        put_value(
            values, count,
            (infer_value){.key = "quantize.imatrix.file", .type = INFER_VALUE_STRING, .string = {name, strlen(name)}});
    }
    for (size_t i = 0; i < override_count; i++) put_value(values, count, overrides[i]);
    return values;
}

static void check_tensors(quantize_job *job, int may_requantize) {
    size_t unmeasured = 0;
    if (!job->count) cli_fail("the file holds no weights");
    for (size_t i = 0; i < job->count; i++) {
        const infer_tensor *source = &job->sources[i];
        job->total_bytes += job->targets[i].size;
        if (source->type == job->targets[i].type) continue;
        if (!is_float_type(source->type) && !may_requantize) {
            cli_fail("tensor '%s' is already %s, and quantising twice loses more; --allow-requantize does it anyway",
                     source->name, infer_type_name(source->type));
        }
        if (source->dimensions[0] > job->widest_row) job->widest_row = source->dimensions[0];
        unmeasured += job->importance && !job->importance[i] && !strncmp(source->name, "blk.", strlen("blk."));
    }
    if (unmeasured) fprintf(stderr, "warning: the importance matrix lacks %zu of the layers' tensors\n", unmeasured);
}

static void print_errors(error_sums sums) {
    if (sums.weight_squares > 0)
        printf(" %13.6f %13.6g", sqrt(sums.error_squares / sums.weight_squares), sums.largest_error);
    putchar('\n');
}

static void print_table(const quantize_job *job) {
    error_sums all = {0};
    printf("%-36s %-7s %-7s %10s%s\n", "tensor", "from", "to", "MiB",
           job->errors ? "  relative RMS largest error" : "");
    for (size_t i = 0; i < job->count; i++) {
        const infer_tensor *target = &job->targets[i];
        const error_sums sums = job->errors ? job->errors[i] : (error_sums){0};
        const size_t shown = cli_print_escaped((infer_string){target->name, strlen(target->name)}, SIZE_MAX);
        printf("%*s %-7s %-7s %10.3f", shown < 36 ? 36 - (int)shown : 0, "", infer_type_name(job->sources[i].type),
               infer_type_name(target->type), (double)target->size / (1 << 20));
        print_errors(sums);
        add_errors(&all, sums);
    }
    printf("%-52s %10.3f", "all", (double)job->total_bytes / (1 << 20));
    print_errors(all);
}

static void print_summary(const quantize_job *job) {
    double weights = 0, source_bytes = 0;
    for (size_t i = 0; i < job->count; i++) {
        weights += (double)(job->sources[i].dimensions[0] * row_count(&job->sources[i]));
        source_bytes += (double)job->sources[i].size;
    }
    fprintf(stderr, "%.1f MiB to %.1f MiB, %.2f bits a weight\n", source_bytes / (1 << 20),
            (double)job->total_bytes / (1 << 20), 8 * (double)job->total_bytes / weights);
}

typedef struct quantize_options {
    const char *input, *output, *importance_path;
    mix_options mix;
    cli_values overrides;
    uint32_t threads;
    int may_requantize, wants_stats, is_dry_run;
} quantize_options;

static void parse_options(int argc, char **argv, quantize_options *given) {
    const cli_option options[] = {
        {"IN", NULL, CLI_TEXT, &given->input, "A GGUF model in F32, F16 or BF16"},
        {"OUT", NULL, CLI_TEXT, &given->output, "The GGUF file to write"},
        {"TYPE", NULL, CLI_TEXT, &given->mix.name,
         "Q2_K[_S], Q3_K_S|M|L, Q4_K_S|M, Q5_K_S|M, Q6_K, IQ4_NL|XS, Q4_0|1, Q5_0|1, Q8_0, F16, BF16 or F32"},
        {"[THREADS]", NULL, CLI_UINT, &given->threads, "The same as -t"},
        {"-t --threads", "N", CLI_UINT, &given->threads, "Threads (default: one a processor)"},
        {"--imatrix", "FILE", CLI_TEXT, &given->importance_path, "An importance matrix from llama-imatrix"},
        {"--stats", NULL, CLI_FLAG, &given->wants_stats, "Print each tensor's type, size and error"},
        {"--dry-run", NULL, CLI_FLAG, &given->is_dry_run, "Print each tensor's type and size, and write nothing"},
        {"--pure", NULL, CLI_FLAG, &given->mix.pure, "Give every matrix the same type"},
        {"--tensor-type", "PATTERN=TYPE", CLI_LIST, &given->mix.tensor_types,
         "A type for the tensors that match a regular expression. May be repeated"},
        {"--output-tensor-type", "TYPE", CLI_TEXT, &given->mix.output_type, "A type for the output matrix"},
        {"--token-embedding-type", "TYPE", CLI_TEXT, &given->mix.embedding_type, "A type for the embeddings"},
        {"--leave-output-tensor", NULL, CLI_FLAG, &given->mix.leave_output, "Copy the output matrix as it is"},
        {"--allow-requantize", NULL, CLI_FLAG, &given->may_requantize, "Accept weights that are already quantised"},
        {"--override-kv", "KEY=TYPE:VALUE", CLI_VALUES, &given->overrides, "Metadata to write. May be repeated"},
        {0}};
    cli_parse(argc, argv, options);
    given->mix.has_importance = given->importance_path != NULL;
    if (is_part_of(given->output, given->input) ||
        (given->importance_path && is_same_file(given->output, given->importance_path))) {
        cli_fail("'%s' is an input; choose another name for the output", given->output);
    }
    if (!cli_may_replace(given->output, "GGUF"))
        cli_fail("'%s' exists and is not a GGUF file; remove it or choose another name", given->output);
}

int command_quantize(int argc, char **argv) {
    quantize_options given = {0};
    parse_options(argc, argv, &given);
    const uint32_t file_type = mix_file_type(given.mix.name);
    size_t override_count, value_count;
    infer_value *overrides = cli_overrides(&given.overrides, &override_count);
    infer_error err;
    infer_gguf *model = infer_gguf_open(given.input, NULL, &err);
    cli_check_file(given.input, &err);

    quantize_job job = {.lock = PTHREAD_MUTEX_INITIALIZER, .turn_changed = PTHREAD_COND_INITIALIZER};
    job.sources = infer_gguf_tensors(model, &job.count);
    job.targets = mix_tensors(model, &given.mix);
    if (given.importance_path) job.importance = read_importance(given.importance_path, model);
    if (given.wants_stats && !given.is_dry_run) job.errors = cli_allocate(job.count, sizeof *job.errors);
    check_tensors(&job, given.may_requantize);
    infer_value *values =
        new_metadata(model, file_type, given.importance_path, overrides, override_count, &value_count);
    if (!given.is_dry_run) write_model(&job, given.output, values, value_count, given.threads);
    if (given.wants_stats || given.is_dry_run) print_table(&job);
    print_summary(&job);

    for (size_t i = 0; job.importance && i < job.count; i++) free(job.importance[i]);
    free((void *)job.importance);
    free(job.errors);
    free(job.targets);
    free(values);
    free(overrides);
    free((void *)given.mix.tensor_types.items);
    infer_gguf_free(model);
    return 0;
}
