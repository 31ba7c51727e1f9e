/* The results of `infer bench` as Markdown, CSV or JSON. Fields that llama-bench has keep its names. */
#include "bench.h"

#include <math.h>
#include <string.h>

void bench_test_name(bench_test test, char *name, size_t capacity) {
    char sequences[16] = "", depth[16] = "";
    if (test.sequences > 1) snprintf(sequences, sizeof sequences, "x%u", test.sequences);
    if (test.depth) snprintf(depth, sizeof depth, " @ d%u", test.depth);
    snprintf(name, capacity, "%s%u%s%s", test.prompt ? "pp" : "tg", test.prompt + test.generate, sequences, depth);
}

typedef double (*sample_reader)(const bench_result *result, uint32_t repetition);

static double nanoseconds(const bench_result *result, uint32_t repetition) {
    return round(result->seconds[repetition] * 1e9);
}

/* Over all the sequences together. */
static double tokens_per_second(const bench_result *result, uint32_t repetition) {
    return (result->test.prompt + (double)result->test.generate * result->test.sequences) / result->seconds[repetition];
}

static double mean(const bench_result *result, sample_reader sample) {
    double sum = 0;
    for (uint32_t i = 0; i < result->repetitions; i++) sum += sample(result, i);
    return sum / result->repetitions;
}

static double deviation(const bench_result *result, sample_reader sample) {
    const double middle = mean(result, sample);
    double sum = 0;
    for (uint32_t i = 0; i < result->repetitions; i++) sum += pow(sample(result, i) - middle, 2);
    return result->repetitions > 1 ? sqrt(sum / (result->repetitions - 1)) : 0;
}

static const char *tier_in_use(const bench_result *result) {
    return result->model->device.kind == INFER_DEVICE_CPU ? "" : cli_tier_name(result->model->device.tier);
}

/* ---- Tables for people ---- */

static void print_markdown(const bench_result *result, int with_heading) {
    const char *path = result->setup->path, *slash = strrchr(path, '/');
    char name[64], cache[32];
    bench_test_name(result->test, name, sizeof name);
    snprintf(cache, sizeof cache, "%s %s", result->setup->key_type, result->setup->value_type);
    if (with_heading) {
        puts("| model                          | device    | ngl | ncmoe | tier        | batch | cache     "
             "|               test |                   t/s |");
        puts("| ------------------------------ | --------- | --: | ----: | ----------- | ----: | --------- "
             "| -----------------: | --------------------: |");
    }
    printf("| %-30s | %-9s | %3d | %5u | %-11s | %5u | %-9s | %18s | %10.2f ± %8.2f |\n", slash ? slash + 1 : path,
           result->model->device.id, (int)result->setup->gpu_layers, result->setup->cpu_expert_layers,
           tier_in_use(result), result->batch_rows, cache, name, mean(result, tokens_per_second),
           deviation(result, tokens_per_second));
}

static double per_second(double amount, double seconds) {
    return seconds > 0 ? amount / seconds : 0;
}

static double profile_seconds(const bench_result *result) {
    double total = 0;
    for (size_t i = 0; i < result->profile_count; i++) total += result->profile[i].seconds;
    return total;
}

static void print_profile(FILE *stream, const bench_result *result) {
    const double total = profile_seconds(result);
    fputs("\n| step          |   calls |  µs/call |    ms/run |  share |     GB/s |    TOP/s |\n"
          "| ------------- | ------: | -------: | --------: | -----: | -------: | -------: |\n",
          stream);
    for (size_t i = 0; i < result->profile_count; i++) {
        const infer_profile_entry *step = &result->profile[i];
        fprintf(stream, "| %-13s | %7llu | %8.1f | %9.3f | %5.1f%% | %8.1f | %8.3f |\n", step->name,
                (unsigned long long)(step->calls / result->repetitions), step->seconds * 1e6 / (double)step->calls,
                step->seconds * 1e3 / result->repetitions, 100 * per_second(step->seconds, total),
                per_second(step->bytes, step->seconds) / 1e9, per_second(step->operations, step->seconds) / 1e12);
    }
    fprintf(stream, "| %-13s | %7s | %8s | %9.3f | %6s | %8s | %8s |\n\n", "all", "", "",
            total * 1e3 / result->repetitions, "", "", "");
}

/* ---- Records for programs ---- */

typedef enum record_style { CSV_NAMES, CSV_VALUES, JSON_MEMBERS } record_style;

typedef struct record {
    record_style style;
    int fields;
} record;

/* Returns whether the value should follow. */
static int start_field(record *record, const char *name) {
    if (record->fields++) fputs(record->style == JSON_MEMBERS ? ", " : ",", stdout);
    if (record->style != CSV_VALUES) printf(record->style == JSON_MEMBERS ? "\"%s\": " : "%s", name);
    return record->style != CSV_NAMES;
}

static void number_field(record *record, const char *name, double value) {
    if (start_field(record, name)) printf(value == floor(value) ? "%.0f" : "%f", value);
}

static void text_field(record *record, const char *name, const char *text) {
    if (!start_field(record, name)) return;
    putchar('"');
    if (record->style == JSON_MEMBERS) cli_print_escaped((infer_string){text, strlen(text)}, SIZE_MAX);
    for (const char *c = text; record->style != JSON_MEMBERS && *c; c++) {
        if (*c == '"') putchar('"');
        putchar(*c);
    }
    putchar('"');
}

static void samples_field(record *record, const char *name, const bench_result *result, sample_reader sample) {
    start_field(record, name);
    for (uint32_t i = 0; i < result->repetitions; i++) printf("%s%.15g", i ? ", " : "[", sample(result, i));
    putchar(']');
}

static void profile_field(record *parent, const bench_result *result) {
    start_field(parent, "profile");
    for (size_t i = 0; i < result->profile_count; i++) {
        const infer_profile_entry *step = &result->profile[i];
        record entry = {JSON_MEMBERS, 0};
        fputs(i ? "}, {" : "[{", stdout);
        text_field(&entry, "step", step->name);
        number_field(&entry, "calls", (double)step->calls / result->repetitions);
        number_field(&entry, "avg_ns", round(step->seconds * 1e9 / result->repetitions));
        number_field(&entry, "share", per_second(step->seconds, profile_seconds(result)));
        number_field(&entry, "gb_s", per_second(step->bytes, step->seconds) / 1e9);
        number_field(&entry, "top_s", per_second(step->operations, step->seconds) / 1e12);
    }
    fputs("}]", stdout);
}

static void print_test_record(const void *test, record_style style) {
    const bench_result *result = test;
    const infer_model_info *model = result->model;
    const int on_cpu = model->device.kind == INFER_DEVICE_CPU;
    record row = {style, 0};
    text_field(&row, "cpu_info", on_cpu ? model->device.name : "");
    text_field(&row, "gpu_info", on_cpu ? "" : model->device.name);
    text_field(&row, "backends", on_cpu ? "CPU" : "Vulkan");
    text_field(&row, "devices", model->device.id);
    text_field(&row, "driver", model->device.driver);
    text_field(&row, "tier", tier_in_use(result));
    text_field(&row, "model_filename", result->setup->path);
    text_field(&row, "model_type", model->architecture);
    number_field(&row, "model_size", (double)model->weight_bytes);
    number_field(&row, "model_n_params", (double)model->parameters);
    number_field(&row, "n_batch", result->batch_rows);
    number_field(&row, "n_threads", model->threads);
    text_field(&row, "type_k", result->setup->key_type);
    text_field(&row, "type_v", result->setup->value_type);
    number_field(&row, "n_gpu_layers", (double)result->setup->gpu_layers);
    number_field(&row, "n_prompt", result->test.prompt);
    number_field(&row, "n_gen", result->test.generate);
    number_field(&row, "n_depth", result->test.depth);
    number_field(&row, "n_parallel", result->test.sequences);
    number_field(&row, "n_cpu_moe", result->setup->cpu_expert_layers);
    number_field(&row, "avg_ns", round(mean(result, nanoseconds)));
    number_field(&row, "stddev_ns", round(deviation(result, nanoseconds)));
    number_field(&row, "avg_ts", mean(result, tokens_per_second));
    number_field(&row, "stddev_ts", deviation(result, tokens_per_second));
    if (style != JSON_MEMBERS) return;
    samples_field(&row, "samples_ns", result, nanoseconds);
    samples_field(&row, "samples_ts", result, tokens_per_second);
    if (result->profile_count) profile_field(&row, result);
}

static double kernel_gb_s(const bench_kernel *result) {
    return per_second((double)(infer_row_size(result->type, result->columns) * result->rows), result->seconds) / 1e9;
}

static double kernel_top_s(const bench_kernel *result) {
    return per_second(2.0 * result->rows * result->columns * result->batch, result->seconds) / 1e12;
}

static void print_kernel_record(const void *kernel, record_style style) {
    const bench_kernel *result = kernel;
    record row = {style, 0};
    text_field(&row, "devices", result->device->id);
    text_field(&row, "device_name", result->device->name);
    text_field(&row, "type", infer_type_name(result->type));
    number_field(&row, "m", result->rows);
    number_field(&row, "k", result->columns);
    number_field(&row, "n", result->batch);
    number_field(&row, "median_ns", round(result->seconds * 1e9));
    number_field(&row, "gb_s", kernel_gb_s(result));
    number_field(&row, "top_s", kernel_top_s(result));
}

static void print_record(const bench_report *report, void (*print)(const void *, record_style), const void *result) {
    if (report->format == BENCH_CSV) {
        for (record_style style = report->rows ? CSV_VALUES : CSV_NAMES; style <= CSV_VALUES; style++) {
            print(result, style);
            putchar('\n');
        }
        return;
    }
    if (report->format == BENCH_JSON) fputs(report->rows ? ",\n  " : "[\n  ", stdout);
    putchar('{');
    print(result, JSON_MEMBERS);
    fputs(report->format == BENCH_JSON ? "}" : "}\n", stdout);
}

bench_format bench_format_named(const char *name) {
    static const char *const formats[] = {"md", "csv", "json", "jsonl", NULL};
    return (bench_format)cli_choice("-o", name, formats);
}

void bench_report_row(bench_report *report, const bench_result *result) {
    if (report->format == BENCH_MD) {
        print_markdown(result, !report->rows || result->profile_count);
    } else {
        print_record(report, print_test_record, result);
    }
    if (result->profile_count && report->format == BENCH_MD) print_profile(stdout, result);
    if (result->profile_count && report->format == BENCH_CSV) print_profile(stderr, result);
    report->rows++;
    fflush(stdout);
}

void bench_report_kernel(bench_report *report, const bench_kernel *result) {
    if (report->format == BENCH_MD) {
        if (!report->rows) {
            puts("| device    | type    |      m |      k |    n |         µs |     GB/s |    TOP/s |\n"
                 "| --------- | ------- | -----: | -----: | ---: | ---------: | -------: | -------: |");
        }
        printf("| %-9s | %-7s | %6u | %6u | %4u | %10.1f | %8.1f | %8.3f |\n", result->device->id,
               infer_type_name(result->type), result->rows, result->columns, result->batch, result->seconds * 1e6,
               kernel_gb_s(result), kernel_top_s(result));
    } else {
        print_record(report, print_kernel_record, result);
    }
    report->rows++;
    fflush(stdout);
}

void bench_report_end(const bench_report *report) {
    if (report->format == BENCH_JSON) puts(report->rows ? "\n]" : "[]");
}
