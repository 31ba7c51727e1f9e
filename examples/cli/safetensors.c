/* A safetensors file is the size of a JSON header, in 8 bytes; the header, which gives each tensor's type, shape and
 * place; and the data. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: the C library's own switch, for fseeko */
#define _FILE_OFFSET_BITS 64    /* NOLINT: likewise */
#include "safetensors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#ifdef _MSC_VER
#define fseeko _fseeki64
#endif

enum { LARGEST_HEADER = 100000000 }; /* the format's own limit */

static const char *read_at(const char *path, uint64_t offset, void *out, size_t size) {
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const char *problem = NULL;
    if (fseeko(file, (int64_t)offset, SEEK_SET) || fread(out, 1, size, file) != size) {
        problem = feof(file) ? "the file is cut off" : strerror(errno);
    }
    fclose(file);
    return problem;
}

const char *safetensors_read(const safetensor *tensor, uint64_t offset, void *out, size_t size) {
    return read_at(tensor->path, tensor->offset + offset, out, size);
}

static infer_type element_type(const infer_json *entry, const char *path) {
    static const infer_type types[] = {INFER_TYPE_F32, INFER_TYPE_F16, INFER_TYPE_BF16};
    const char *name = json_text(entry, "dtype", "no type");
    for (size_t i = 0; i < CLI_COUNT(types); i++) {
        if (!strcmp(name, infer_type_name(types[i]))) return types[i];
    }
    cli_fail("%s: tensor '%s' has %s, and only F32, F16 and BF16 can be converted", path, entry->key.data, name);
}

static int is_list_of_sizes(const infer_json *list) {
    if (!list || list->type != INFER_JSON_ARRAY) return 0;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].type != INFER_JSON_INTEGER || list->items[i].integer < 0) return 0;
    }
    return 1;
}

static safetensor describe(const infer_json *entry, const char *path, uint64_t data_start) {
    const infer_json *shape = infer_json_get(entry, "shape"), *offsets = infer_json_get(entry, "data_offsets");
    const char *name = entry->key.data;
    safetensor tensor = {.shape = {.name = name, .dimensions = {1, 1, 1, 1}}, .path = path};
    if (!is_list_of_sizes(shape) || shape->count > 4 || !is_list_of_sizes(offsets) || offsets->count != 2) {
        cli_fail("%s: tensor '%s' has no valid shape and offsets", path, name);
    }
    tensor.shape.type = element_type(entry, path);
    tensor.shape.dimension_count = (uint32_t)shape->count;
    tensor.shape.size = infer_row_size(tensor.shape.type, 1);
    for (size_t i = 0; i < shape->count; i++) {
        const uint64_t dimension = (uint64_t)shape->items[i].integer;
        if (!dimension || dimension > INT64_MAX / tensor.shape.size) {
            cli_fail("%s: tensor '%s' has an impossible shape", path, name);
        }
        tensor.shape.dimensions[shape->count - 1 - i] = dimension;
        tensor.shape.size *= dimension;
    }
    const int64_t begin = offsets->items[0].integer, end = offsets->items[1].integer;
    if (end - begin != (int64_t)tensor.shape.size)
        cli_fail("%s: tensor '%s' has offsets that do not fit its shape", path, name);
    tensor.offset = data_start + (uint64_t)begin;
    char last_byte;
    const char *problem = safetensors_read(&tensor, tensor.shape.size - 1, &last_byte, 1);
    if (problem) cli_fail("%s: cannot read tensor '%s': %s", path, name, problem);
    return tensor;
}

/* Transformers saves some caches and masks beside the weights, in any type. */
static int is_weights(const char *name) {
    static const char *const ends[] = {"__metadata__", "rotary_emb.inv_freq", "embeddings.position_ids", ".attn.bias",
                                       ".attn.masked_bias"};
    for (size_t i = 0; i < CLI_COUNT(ends); i++) {
        const char *found = strstr(name, ends[i]);
        if (found && !found[strlen(ends[i])]) return 0;
    }
    return 1;
}

static void list_file(conversion *job, const char *path, safetensors *list) {
    uint64_t header_size = 0;
    const char *problem = read_at(path, 0, &header_size, sizeof header_size);
    if (problem) cli_fail("cannot read '%s': %s", path, problem);
    if (!memcmp(&header_size, "version ", 8)) cli_fail("%s is a Git LFS pointer; fetch it with 'git lfs pull'", path);
    if (header_size > LARGEST_HEADER) cli_fail("%s is not a safetensors file", path);
    char *text = convert_allocate(job, header_size, 1);
    problem = read_at(path, sizeof header_size, text, header_size);
    if (problem) cli_fail("cannot read '%s': %s", path, problem);

    const infer_json *header = convert_parse(job, path, text, header_size);
    list->tensors = convert_resize(list->tensors, list->count + header->count, sizeof *list->tensors);
    for (size_t i = 0; i < header->count; i++) {
        if (!is_weights(header->items[i].key.data)) continue;
        list->tensors[list->count++] = describe(&header->items[i], path, sizeof header_size + header_size);
    }
}

static void list_shards(conversion *job, const infer_json *index, safetensors *list) {
    const infer_json *map = infer_json_get(index, "weight_map");
    if (!map || map->type != INFER_JSON_OBJECT) cli_fail("model.safetensors.index.json has no weight_map");
    const char **seen = convert_allocate(job, map->count, sizeof *seen);
    size_t seen_count = 0;
    for (size_t i = 0; i < map->count; i++) {
        const char *name = map->items[i].string.data;
        if (!name || strpbrk(name, "/\\")) {
            cli_fail("model.safetensors.index.json: tensor '%s' must be in a file of the same folder",
                     map->items[i].key.data);
        }
        size_t at = 0;
        while (at < seen_count && strcmp(seen[at], name) != 0) at++;
        if (at < seen_count) continue;
        seen[seen_count++] = name;
        list_file(job, convert_path(job, name), list);
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const safetensor *)a)->shape.name, ((const safetensor *)b)->shape.name);
}

safetensors safetensors_list(conversion *job) {
    safetensors list = {0};
    if (convert_has_file(job, "model.safetensors")) {
        list_file(job, convert_path(job, "model.safetensors"), &list);
    } else if (convert_has_file(job, "model.safetensors.index.json")) {
        list_shards(job, convert_json(job, "model.safetensors.index.json"), &list);
    } else {
        cli_fail("'%s' has neither model.safetensors nor model.safetensors.index.json", job->folder);
    }
    if (!list.count) cli_fail("the safetensors in '%s' hold no tensors", job->folder);
    qsort(list.tensors, list.count, sizeof *list.tensors, compare_names);
    for (size_t i = 1; i < list.count; i++) {
        if (!compare_names(&list.tensors[i - 1], &list.tensors[i])) {
            cli_fail("tensor '%s' is stored twice", list.tensors[i].shape.name);
        }
    }
    return list;
}

safetensor *safetensors_find(const safetensors *list, const char *name) {
    const safetensor wanted = {.shape.name = name};
    return bsearch(&wanted, list->tensors, list->count, sizeof wanted, compare_names);
}
