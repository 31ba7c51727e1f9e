/* Opens a GGUF file by its path. A model that is split over several files becomes one handle: the first part's
 * metadata, and every part's tensors. */

#ifndef INFER_NO_STDIO

static infer_gguf *infer__gguf_open_one(const char *path, const infer_host *host, infer_error *err) {
    infer__mapping mapping;
    if (!infer__whole_file(&mapping, path, host, err)) return NULL;
    infer_gguf *gguf = infer_gguf_open_memory(mapping.data, mapping.size, host, err);
    if (gguf) {
        gguf->mapping = mapping;
    } else {
        infer__unmap_file(&mapping);
    }
    return gguf;
}

/* Which part a file says it is. `index` counts from 0. */
typedef struct infer__split {
    uint32_t index, count, tensor_count;
} infer__split;

enum { INFER__SPLIT_SUFFIX_SIZE = sizeof "-00001-of-00002.gguf", INFER__MOST_PARTS = 99999 };

static int infer__split_read(const infer_gguf *gguf, infer__split *split, infer_error *err) {
    INFER__ZERO(*split);
    if (!infer__gguf_u32(gguf, "split.count", INFER__OPTIONAL, &split->count, err)) return 0;
    if (split->count < 2) return 1;
    if (!infer__gguf_u32(gguf, "split.no", INFER__REQUIRED, &split->index, err) ||
        !infer__gguf_u32(gguf, "split.tensors.count", INFER__REQUIRED, &split->tensor_count, err)) {
        return 0;
    }
    if (split->index < split->count && split->count <= INFER__MOST_PARTS) return 1;
    return infer__fail(err, INFER_ERROR_CORRUPT, "the keys 'split.no' and 'split.count' are out of range");
}

static void infer__split_suffix(infer__split split, char *suffix) {
    snprintf(suffix, INFER__SPLIT_SUFFIX_SIZE, "-%05u-of-%05u.gguf", (unsigned)(split.index + 1) % 100000,
             (unsigned)split.count % 100000);
}

static infer_gguf *infer__split_open_part(const char *path, infer__split wanted, const infer_host *host,
                                          infer_error *err) {
    infer_error cause;
    infer__split found;
    infer_gguf *part = infer__gguf_open_one(path, host, &cause);
    if (part && infer__split_read(part, &found, &cause)) {
        if (!memcmp(&found, &wanted, sizeof found)) return part;
        infer__fail(&cause, INFER_ERROR_CORRUPT, "it is another part, or belongs to another model");
    }
    infer_gguf_free(part);
    infer__fail(err, cause.code, "part %05u-of-%05u: %.230s", (unsigned)wanted.index + 1, (unsigned)wanted.count,
                cause.message);
    return NULL;
}

/* Lists the later parts' tensors after those of `first`, and drops the keys that say it is a part. */
static int infer__split_join(infer_gguf *first, uint32_t tensor_count, infer_error *err) {
    size_t total = 0, kept = 0, capacity = first->tensor_count;
    for (const infer_gguf *part = first; part; part = part->next_part) total += part->tensor_count;
    if (total != tensor_count) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "the model's parts hold %llu tensors, and should hold %u",
                           (unsigned long long)total, (unsigned)tensor_count);
    }
    if (!INFER__RESERVE(&first->heap, first->tensors, capacity, total, "the list of tensors", err)) return 0;
    for (const infer_gguf *part = first->next_part; part; part = part->next_part) {
        memcpy(first->tensors + first->tensor_count, part->tensors, part->tensor_count * sizeof *part->tensors);
        first->tensor_count += part->tensor_count;
    }
    infer__names_free(&first->tensor_names, &first->heap);
    if (!infer__names_init(&first->tensor_names, &first->heap, total, err)) return 0;
    for (size_t i = 0; i < total; i++) {
        if (infer__names_add(&first->tensor_names, &first->tensors[i])) continue;
        return infer__fail(err, INFER_ERROR_CORRUPT, "tensor '%.120s' is in two parts", first->tensors[i].name);
    }
    for (size_t i = 0; i < first->value_count; i++) {
        if (strncmp(first->values[i].key, "split.", strlen("split.")) != 0) first->values[kept++] = first->values[i];
    }
    first->value_count = kept;
    return infer__gguf_index_values(first, kept, err);
}

/* `named` is the part at `path`, and lends its heap. */
static infer_gguf *infer__split_open(infer_gguf *named, const char *path, infer__split split, infer_error *err) {
    char suffix[INFER__SPLIT_SUFFIX_SIZE];
    infer__split_suffix(split, suffix);
    const size_t size = strlen(path) + 1, stem = size - sizeof suffix;
    if (size < sizeof suffix || strcmp(path + stem, suffix) != 0) {
        infer__fail(err, INFER_ERROR_IO,
                    "the file is one of %u parts; for the others to be found, its name must end in %s",
                    (unsigned)split.count, suffix);
        return NULL;
    }
    char *part_path = INFER__NEW(&named->heap, char, size, "a path", err);
    if (!part_path) return NULL;
    memcpy(part_path, path, stem);
    infer_gguf *first = NULL, **link = &first;
    for (split.index = 0; split.index < split.count; split.index++, link = &(*link)->next_part) {
        infer__split_suffix(split, part_path + stem);
        *link = infer__split_open_part(part_path, split, &named->heap.host, err);
        if (!*link) break;
    }
    infer__release(&named->heap, part_path);
    if (first && split.index == split.count && infer__split_join(first, split.tensor_count, err)) return first;
    infer_gguf_free(first);
    return NULL;
}

static infer_gguf *infer__count_copies(infer_gguf *gguf) {
    for (const infer_gguf *part = gguf; part; part = part->next_part)
        gguf->copied_bytes += part->mapping.heap.host_bytes;
    if (gguf) gguf->heap.host_bytes += gguf->copied_bytes;
    return gguf;
}

INFER_API infer_gguf *infer_gguf_open(const char *path, const infer_host *host, infer_error *err) {
    if (!infer__is_given(path, "file's path", err)) return NULL;
    infer_gguf *named = infer__gguf_open_one(path, host, err), *whole = NULL;
    infer__split split;
    if (named && infer__split_read(named, &split, err)) {
        if (split.count < 2) return infer__count_copies(named);
        whole = infer__split_open(named, path, split, err);
    }
    infer_gguf_free(named);
    return infer__count_copies(whole);
}

#endif /* INFER_NO_STDIO */
