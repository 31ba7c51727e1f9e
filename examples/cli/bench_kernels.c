/* `infer bench --kernels`: times one product for each weight type and batch size. */
#include "bench.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { TYPE_NUMBERS = 64, MOST_BLOCK_WEIGHTS = 256, DISTINCT_BYTES = 1 << 20, MOST_COPIES = 1024 };

typedef struct kernel_sweep {
    bench_list types, batches;
    uint32_t rows, columns, mebibytes, repetitions;
    infer_options options;
    infer_device_info device;
    bench_report report;
    float *inputs;
} kernel_sweep;

static uint8_t random_byte(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint8_t)(*state >> 56);
}

/* Random bytes, drawn again until the block's weights are of an ordinary size. That suits every type. */
static void random_block(infer_type type, size_t weight_count, uint8_t *block, uint64_t *state) {
    for (float total = 0; !(total > 0.001f * (float)weight_count && total < (float)weight_count);) {
        float weights[MOST_BLOCK_WEIGHTS];
        for (size_t i = 0, size = infer_row_size(type, weight_count); i < size; i++) block[i] = random_byte(state);
        infer_dequantize(type, block, weights, weight_count, NULL);
        total = 0;
        for (size_t i = 0; i < weight_count; i++) total += fabsf(weights[i]);
    }
}

static uint8_t *random_weights(infer_type type, size_t size) {
    size_t block_weights = 1, filled = 0;
    while (!infer_row_size(type, block_weights)) block_weights *= 2;
    uint8_t *data = cli_allocate(size, 1);
    for (uint64_t state = 1; filled < size && filled < DISTINCT_BYTES; filled += infer_row_size(type, block_weights)) {
        random_block(type, block_weights, data + filled, &state);
    }
    for (; filled < size; filled *= 2) memcpy(data + filled, data, filled < size - filled ? filled : size - filled);
    return data;
}

typedef struct rotation {
    infer_matrix *matrix;
    uint32_t copies, next;
} rotation;

/* The mean of up to `count` products, each with the copy that was used longest ago. */
static double time_products(rotation *stack, uint32_t count, const float *inputs, uint32_t batch) {
    if (count > stack->copies - stack->next) count = stack->copies - stack->next;
    infer_error err;
    const double seconds = infer_matrix_time(stack->matrix, stack->next, count, inputs, batch, &err);
    cli_check(&err);
    stack->next = (stack->next + count) % stack->copies;
    return seconds / count;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median over the repetitions, each a whole rotation unless that takes long. */
static double time_batch(const kernel_sweep *sweep, rotation *stack, uint32_t batch) {
    const double run_seconds = 0.1;
    const double first = time_products(stack, 1, sweep->inputs, batch);
    const uint32_t count = (uint32_t)fmin(stack->copies, ceil(run_seconds / fmax(first, 1e-9)));
    for (double start = bench_now(); first < run_seconds && bench_now() - start < run_seconds;) {
        time_products(stack, count, sweep->inputs, batch);
    }
    double *seconds = cli_allocate(sweep->repetitions, sizeof *seconds);
    for (uint32_t i = 0; i < sweep->repetitions; i++) seconds[i] = time_products(stack, count, sweep->inputs, batch);
    qsort(seconds, sweep->repetitions, sizeof *seconds, by_value);
    const double median = seconds[sweep->repetitions / 2];
    free(seconds);
    return median;
}

static void time_type(kernel_sweep *sweep, infer_type type) {
    const uint64_t bytes = infer_row_size(type, sweep->columns) * sweep->rows;
    const uint64_t copies = ((uint64_t)sweep->mebibytes << 20) / bytes + 1;
    rotation stack = {.copies = copies < MOST_COPIES ? (uint32_t)copies : MOST_COPIES};
    uint8_t *data = random_weights(type, bytes * stack.copies);
    const infer_tensor tensor = {NULL, type, 3, {sweep->columns, sweep->rows, stack.copies, 1}, data, 0};
    infer_error err;
    stack.matrix = infer_matrix_new(&tensor, &sweep->options, &err);
    cli_check(&err);
    for (size_t i = 0; i < sweep->batches.count; i++) {
        const uint32_t batch = (uint32_t)sweep->batches.numbers[i];
        const bench_kernel result = {&sweep->device, type,  sweep->rows,
                                     sweep->columns, batch, time_batch(sweep, &stack, batch)};
        bench_report_kernel(&sweep->report, &result);
    }
    infer_matrix_free(stack.matrix);
    free(data);
}

static int can_compute(infer_type type) {
    const uint8_t zeros[MOST_BLOCK_WEIGHTS * sizeof(double)] = {0};
    float weights[MOST_BLOCK_WEIGHTS];
    return infer_dequantize(type, zeros, weights, MOST_BLOCK_WEIGHTS, NULL);
}

/* Fills `types` with those that `name` means, and returns how many. */
static size_t find_types(const char *name, uint32_t columns, infer_type *types) {
    const int wants_all = !strcmp(name, "all");
    size_t count = 0;
    for (int number = 0; number < TYPE_NUMBERS; number++) {
        const infer_type type = (infer_type)number;
        if (!can_compute(type) || !infer_row_size(type, columns)) continue;
        if (wants_all || !strcasecmp(name, infer_type_name(type))) types[count++] = type;
    }
    if (!count) cli_fail("'%s' is no weight type, or %u columns are not whole blocks of it", name, columns);
    return count;
}

/* "auto" becomes an id, so that a kernel the GPU lacks is an error and not the CPU's time. */
static infer_device_info find_device(const char *id) {
    infer_device_info devices[33], found = {0};
    const size_t count = infer_devices(devices, CLI_COUNT(devices), NULL);
    snprintf(found.id, sizeof found.id, "%s", id);
    for (size_t i = 0; i < count && i < CLI_COUNT(devices); i++) {
        if (strcmp(id, "auto") ? !strcmp(id, devices[i].id) : devices[i].is_default) found = devices[i];
    }
    return found;
}

static void parse_sweep(kernel_sweep *sweep, int argc, char **argv) {
    const char *format = "md", *device = "auto", *tier = NULL;
    int is_asked = 0, verbose = 0;
    const cli_option options[] = {
        {"--kernels", NULL, CLI_FLAG, &is_asked, "Time one product for each type and batch size"},
        {"--types", "TYPES", CLI_TEXT, &sweep->types.text, "Such as q4_k,iq2_s (default: all)"},
        {"-b --batch-size", "N,...", CLI_TEXT, &sweep->batches.text,
         "Vectors multiplied at once (default 1,2,3,4,5,8,512)"},
        {"--rows", "N", CLI_UINT, &sweep->rows, "The matrix's outputs (default 4096)"},
        {"--columns", "N", CLI_UINT, &sweep->columns, "Its inputs (default 14336)"},
        {"--rotate", "MIB", CLI_UINT, &sweep->mebibytes, "Take turns among this much of its copies (default 512)"},
        {"-dev --device", "ID", CLI_TEXT, &device, "auto (the default), cpu, reference or vulkanN"},
        {"--tier", "TIER", CLI_TEXT, &tier, "best (the default), float, integer-dot, matrix or fragment"},
        {"-t --threads", "N", CLI_UINT, &sweep->options.threads, "CPU threads (default: one a physical core)"},
        {"-r --repetitions", "N", CLI_UINT, &sweep->repetitions, "Timed runs of each test (default 5)"},
        {"-o --output", "FORMAT", CLI_TEXT, &format, "md (the default), csv, json or jsonl"},
        {"-v --verbose", NULL, CLI_FLAG, &verbose, "Show the library's log"},
        {0}};
    cli_parse(argc, argv, options);
    if (!sweep->repetitions || !sweep->rows || !sweep->columns) cli_fail("-r, --rows and --columns must be at least 1");
    if (sweep->rows > 1 << 22 || sweep->columns > 1 << 22) cli_fail("--rows and --columns may be at most %d", 1 << 22);
    sweep->report.format = bench_format_named(format);
    bench_split(&sweep->types, "--types");
    bench_split_numbers(&sweep->batches, "-b", 1, INFER_MAX_BATCH_ROWS);
    sweep->device = find_device(device);
    sweep->options.device = sweep->device.id;
    sweep->options.host = cli_host(verbose);
    sweep->options.gpu_limits.tier = cli_tier(tier);
}

int bench_kernels(int argc, char **argv) {
    kernel_sweep sweep = {.types.text = "all",
                          .batches.text = "1,2,3,4,5,8,512",
                          .rows = 4096,
                          .columns = 14336,
                          .mebibytes = 512,
                          .repetitions = 5};
    parse_sweep(&sweep, argc, argv);
    infer_type *types = cli_allocate(sweep.types.count * TYPE_NUMBERS, sizeof *types);
    size_t type_count = 0;
    for (size_t i = 0; i < sweep.types.count; i++)
        type_count += find_types(sweep.types.items[i], sweep.columns, types + type_count);
    const size_t input_count = (size_t)sweep.batches.greatest * sweep.columns;
    sweep.inputs = cli_allocate(input_count, sizeof *sweep.inputs);
    uint64_t state = 2;
    for (size_t i = 0; i < input_count; i++) sweep.inputs[i] = (float)random_byte(&state) / 128 - 1;
    for (size_t i = 0; i < type_count; i++) time_type(&sweep, types[i]);
    bench_report_end(&sweep.report);
    free(sweep.inputs);
    free(types);
    free(sweep.types.copy);
    free(sweep.batches.copy);
    return 0;
}
