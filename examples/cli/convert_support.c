/* Memory, files, JSON members and metadata for the stages of `infer convert`. */
#include "convert.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

struct holding {
    struct holding *next;
    void *memory;
    const infer_json *tree;
};

static struct holding *hold(conversion *job) {
    struct holding *holding = cli_allocate(1, sizeof *holding);
    holding->next = job->holdings;
    job->holdings = holding;
    return holding;
}

void *convert_allocate(conversion *job, size_t count, size_t size) {
    return hold(job)->memory = cli_allocate(count, size);
}

char *convert_format(conversion *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = convert_allocate(job, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *convert_resize(void *array, size_t count, size_t size) {
    void *resized = realloc(array, count ? count * size : 1);
    if (!resized) cli_fail("out of memory");
    return resized;
}

void convert_release(conversion *job) {
    while (job->holdings) {
        struct holding *holding = job->holdings;
        job->holdings = holding->next;
        free(holding->memory);
        infer_json_free(holding->tree);
        free(holding);
    }
    free(job->values);
}

const char *convert_path(conversion *job, const char *name) {
    return convert_format(job, "%s/%s", job->folder, name);
}

/* A file that exists and cannot be read counts, so that reading it reports why. */
int convert_has_file(conversion *job, const char *name) {
    FILE *file = fopen(convert_path(job, name), "rb");
    if (!file) return errno != ENOENT;
    fclose(file);
    return 1;
}

const infer_json *convert_parse(conversion *job, const char *path, const char *text, size_t size) {
    infer_error err;
    const infer_json *tree = hold(job)->tree = infer_json_parse(text, size, NULL, &err);
    if (!tree) cli_fail("%s: %s", path, err.message);
    if (tree->type != INFER_JSON_OBJECT) cli_fail("%s: expected a JSON object", path);
    return tree;
}

const infer_json *convert_json(conversion *job, const char *name) {
    const char *path = convert_path(job, name);
    size_t size;
    char *text = cli_read_file(path, &size);
    if (strstr(text, "version https://git-lfs") == text)
        cli_fail("%s is a Git LFS pointer; fetch it with 'git lfs pull'", path);
    const infer_json *tree = convert_parse(job, path, text, size);
    free(text);
    return tree;
}

const infer_json *convert_optional_json(conversion *job, const char *name) {
    return convert_has_file(job, name) ? convert_json(job, name) : NULL;
}

const infer_json *json_member(const infer_json *object, const char *key, infer_json_type type) {
    static const char *const kinds[] = {"null",     "true or false", "a whole number", "a number",
                                        "a string", "a list",        "an object"};
    const infer_json *member = infer_json_get(object, key);
    if (!member || member->type == INFER_JSON_NULL) return NULL;
    if (member->type == type || (member->type == INFER_JSON_INTEGER && type == INFER_JSON_NUMBER)) return member;
    cli_fail("the setting '%s' must be %s, not %s", key, kinds[type], kinds[member->type]);
}

const char *json_text(const infer_json *object, const char *key, const char *fallback) {
    const infer_json *member = json_member(object, key, INFER_JSON_STRING);
    return member ? member->string.data : fallback;
}

int json_flag(const infer_json *object, const char *key, int fallback) {
    const infer_json *member = json_member(object, key, INFER_JSON_BOOL);
    return member ? (int)member->integer : fallback;
}

static void put(conversion *job, infer_value value) {
    job->values = convert_resize(job->values, job->value_count + 1, sizeof value);
    job->values[job->value_count++] = value;
}

void put_text(conversion *job, const char *key, const char *text) {
    put(job, (infer_value){.key = key, .type = INFER_VALUE_STRING, .string = {text, strlen(text)}});
}

void put_u32(conversion *job, const char *key, uint32_t value) {
    put(job, (infer_value){.key = key, .type = INFER_VALUE_U32, .integer = value});
}

void put_float(conversion *job, const char *key, double value) {
    put(job, (infer_value){.key = key, .type = INFER_VALUE_F32, .number = value});
}

void put_flag(conversion *job, const char *key, int value) {
    put(job, (infer_value){.key = key, .type = INFER_VALUE_BOOL, .integer = value != 0});
}

void put_array(conversion *job, const char *key, infer_value_type type, const void *elements, size_t count) {
    put(job, (infer_value){
                 .key = key, .type = INFER_VALUE_ARRAY, .element_type = type, .count = count, .elements = elements});
}
