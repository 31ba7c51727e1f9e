/* What `infer bench` measures, and how it reports it. */
#ifndef BENCH_H
#define BENCH_H

#include "setup.h"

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

void bench_report_row(bench_report *report, const bench_result *result);
void bench_report_end(const bench_report *report);

#endif
