/* Reads llama-imatrix's files, in GGUF or in its older form. Both hold, for each matrix, the sums of the squares of its
 * inputs. Only their ratios within a row matter, so the counts beside them are not needed. */
#include "quantize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct importance_file {
    const char *path;
    const infer_gguf *model;
    float **sums;
    size_t matches;
} importance_file;

static void take_sums(importance_file *file, const char *name, size_t name_length, const void *data, size_t count) {
    char *copy = memcpy(cli_allocate(name_length + 1, 1), name, name_length);
    const infer_tensor *tensor = infer_gguf_tensor(file->model, copy);
    free(copy);
    if (!tensor) return;
    const uint64_t wanted = tensor->dimensions[0] * tensor->dimensions[2] * tensor->dimensions[3];
    if (count != wanted && !strcmp(tensor->name, "token_embd.weight")) return; /* older tools measured it wrongly */
    if (count != wanted) {
        cli_fail("%s is for another model: it has %zu numbers for '%s', which needs %llu", file->path, count,
                 tensor->name, (unsigned long long)wanted);
    }
    size_t tensor_count;
    float **sums = &file->sums[tensor - infer_gguf_tensors(file->model, &tensor_count)];
    free(*sums);
    *sums = memcpy(cli_allocate(count, sizeof(float)), data, count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        if (isfinite((*sums)[i]) && (*sums)[i] >= 0) continue;
        cli_fail("%s: a number for '%s' is negative or not finite", file->path, tensor->name);
    }
    file->matches++;
}

static void read_gguf_form(importance_file *file) {
    static const char suffix[] = ".in_sum2";
    infer_error err;
    infer_gguf *gguf = infer_gguf_open(file->path, NULL, &err);
    cli_check_file(file->path, &err);
    size_t count;
    const infer_tensor *tensors = infer_gguf_tensors(gguf, &count);
    for (const infer_tensor *sums = tensors; sums < tensors + count; sums++) {
        const char *ending = strrchr(sums->name, '.');
        if (!ending || strcmp(ending, suffix) != 0 || sums->type != INFER_TYPE_F32) continue;
        take_sums(file, sums->name, (size_t)(ending - sums->name), sums->data, sums->size / sizeof(float));
    }
    infer_gguf_free(gguf);
}

typedef struct cursor {
    const char *path, *at;
    size_t left;
} cursor;

static const char *take_items(cursor *from, size_t count, size_t size) {
    if (count > from->left / size) cli_fail("%s is cut off, or is not an importance matrix", from->path);
    from->at += count * size;
    from->left -= count * size;
    return from->at - count * size;
}

static uint32_t take_count(cursor *from) {
    uint32_t count;
    memcpy(&count, take_items(from, 1, sizeof count), sizeof count);
    return count;
}

/* A count of entries, and for each its name, a count of calls and its floats. */
static void read_older_form(importance_file *file) {
    cursor from = {file->path, NULL, 0};
    char *bytes = cli_read_file(file->path, &from.left);
    from.at = bytes;
    for (uint32_t entries = take_count(&from); entries; entries--) {
        const size_t name_length = take_count(&from);
        const char *name = take_items(&from, name_length, 1);
        take_count(&from);
        const size_t count = take_count(&from);
        take_sums(file, name, name_length, take_items(&from, count, sizeof(float)), count);
    }
    free(bytes);
}

float **read_importance(const char *path, const infer_gguf *model) {
    size_t count;
    infer_gguf_tensors(model, &count);
    importance_file file = {path, model, cli_allocate(count, sizeof(float *)), 0};
    if (cli_may_replace(path, "GGUF")) { /* or missing, which this reports */
        read_gguf_form(&file);
    } else {
        read_older_form(&file);
    }
    if (!file.matches) cli_fail("%s is not an importance matrix for any of this model's tensors", path);
    return file.sums;
}
