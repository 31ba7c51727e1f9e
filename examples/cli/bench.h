/* What `infer bench` measures, and how it reports it. */
#ifndef BENCH_H
#define BENCH_H

#include "setup.h"

enum { BENCH_MAX_ITEMS = 256 };

/* An option's comma list. */
typedef struct bench_list {
    const char *text;
    char *copy;
    const char *items[BENCH_MAX_ITEMS];
    int32_t numbers[BENCH_MAX_ITEMS], greatest;
    size_t count;
} bench_list;

/* Fill the list from its text, or fail the program. The caller frees `copy`. */
void bench_split(bench_list *list, const char *option);
void bench_split_numbers(bench_list *list, const char *option, int64_t least, int64_t most);

double bench_now(void);

int bench_kernels(int argc, char **argv);

/* One product's time. */
typedef struct bench_kernel {
    const infer_device_info *device;
    infer_type type;
    uint32_t rows, columns, batch;
    double seconds;
} bench_kernel;

/* Either `prompt` or `generate` is zero. */
typedef struct bench_test {
    uint32_t prompt, generate, depth, sequences;
} bench_test;

typedef struct bench_result {
    const cli_setup *setup;
    const infer_model_info *model;
    bench_test test;
    uint32_t batch_rows, repetitions;
    double *seconds;                 /* of each repetition */
    infer_profile_entry profile[16]; /* over all the repetitions */
    size_t profile_count;
} bench_result;

typedef enum bench_format { BENCH_MD, BENCH_CSV, BENCH_JSON, BENCH_JSONL } bench_format;

typedef struct bench_report {
    bench_format format;
    size_t rows;
} bench_report;

/* "pp512", "tg32x4 @ d16384" */
void bench_test_name(bench_test test, char *name, size_t capacity);

bench_format bench_format_named(const char *name);
void bench_report_kernel(bench_report *report, const bench_kernel *result);
void bench_report_row(bench_report *report, const bench_result *result);
void bench_report_end(const bench_report *report);

#endif
