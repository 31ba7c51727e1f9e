/* `infer info`: a GGUF file's metadata and tensors, for people or as JSON. */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How much of a value to print. */
typedef struct limits {
    size_t elements, string_bytes;
} limits;

static size_t print_name(const char *name) {
    return cli_print_escaped((infer_string){name, strlen(name)}, SIZE_MAX);
}

/* With the fewest digits that read back the same. JSON has no NaN or infinity, so those are null. */
static void print_float(double number, int is_single) {
    char text[32] = "null";
    for (int digits = 7; isfinite(number) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == number) break;
    }
    fputs(text, stdout);
}

static void print_scalar(const infer_value *value, limits most) {
    if (value->type == INFER_VALUE_STRING) {
        putchar('"');
        const size_t shown = cli_print_escaped(value->string, most.string_bytes);
        putchar('"');
        if (shown < value->string.length) printf("... (%zu bytes)", value->string.length);
    } else if (value->type == INFER_VALUE_F32 || value->type == INFER_VALUE_F64) {
        print_float(value->number, value->type == INFER_VALUE_F32);
    } else if (value->type == INFER_VALUE_BOOL) {
        fputs(value->integer ? "true" : "false", stdout);
    } else if (value->type == INFER_VALUE_U64) {
        printf("%" PRIu64, (uint64_t)value->integer);
    } else {
        printf("%" PRId64, value->integer);
    }
}

static void print_value(const infer_value *value, limits most) {
    if (value->type != INFER_VALUE_ARRAY) {
        print_scalar(value, most);
        return;
    }
    putchar('[');
    for (size_t i = 0; i < value->count && i < most.elements; i++) {
        const infer_value element = infer_value_element(value, i);
        if (i) fputs(", ", stdout);
        print_scalar(&element, most);
    }
    if (value->count > most.elements) printf(", ... (%zu in all)", value->count);
    putchar(']');
}

static void print_dimensions(const infer_tensor *tensor, const char *separator) {
    for (uint32_t i = 0; i < tensor->dimension_count; i++)
        printf("%s%" PRIu64, i ? separator : "", tensor->dimensions[i]);
}

static void print_label(const char *name) {
    enum { COLUMN = 44 };
    fputs("  ", stdout);
    const size_t length = print_name(name);
    printf("%*s", length < COLUMN ? COLUMN - (int)length : 1, "");
}

static void print_text(const infer_gguf *gguf) {
    const limits most = {5, 72};
    size_t count;
    const infer_value *values = infer_gguf_values(gguf, &count);
    printf("%zu keys\n", count);
    for (size_t i = 0; i < count; i++) {
        print_label(values[i].key);
        print_value(&values[i], most);
        putchar('\n');
    }
    const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
    uint64_t weights = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *dimensions = tensors[i].dimensions;
        weights += dimensions[0] * dimensions[1] * dimensions[2] * dimensions[3];
        bytes += tensors[i].size;
    }
    printf("\n%zu tensors, %" PRIu64 " weights, %.1f MiB\n", count, weights, (double)bytes / (1 << 20));
    for (size_t i = 0; i < count; i++) {
        print_label(tensors[i].name);
        printf("%-8s", infer_type_name(tensors[i].type));
        print_dimensions(&tensors[i], " x ");
        putchar('\n');
    }
}

static void print_json(const infer_gguf *gguf) {
    const limits none = {SIZE_MAX, SIZE_MAX};
    size_t count;
    const infer_value *values = infer_gguf_values(gguf, &count);
    fputs("{\n  \"metadata\": {", stdout);
    for (size_t i = 0; i < count; i++) {
        printf("%s\n    \"", i ? "," : "");
        print_name(values[i].key);
        fputs("\": ", stdout);
        print_value(&values[i], none);
    }
    const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
    fputs("\n  },\n  \"tensors\": [", stdout);
    for (size_t i = 0; i < count; i++) {
        printf("%s\n    {\"name\": \"", i ? "," : "");
        print_name(tensors[i].name);
        printf("\", \"type\": \"%s\", \"dimensions\": [", infer_type_name(tensors[i].type));
        print_dimensions(&tensors[i], ", ");
        printf("], \"size\": %" PRIu64 "}", tensors[i].size);
    }
    puts("\n  ]\n}");
}

int command_info(int argc, char **argv) {
    static const char *const formats[] = {"text", "json", NULL};
    const char *path = NULL, *format = "text";
    const cli_option options[] = {
        {"-m --model", "FILE", CLI_TEXT, &path, "The GGUF file"},
        {"-o --output", "FORMAT", CLI_TEXT, &format, "text (the default), which shortens long values, or json"},
        {0},
    };
    cli_parse(argc, argv, options);
    const int wants_json = cli_choice("-o", format, formats);
    if (!path) cli_fail("no model given; name one with -m FILE");
    infer_error err;
    infer_gguf *gguf = infer_gguf_open(path, NULL, &err);
    cli_check(&err);
    if (wants_json) {
        print_json(gguf);
    } else {
        print_text(gguf);
    }
    infer_gguf_free(gguf);
    return 0;
}
