/* The GGUF reader. It checks every count, size and offset, so the layers above can trust them. */

struct infer_gguf {
    infer__heap heap;
    infer__mapping mapping; /* empty when the data is borrowed */
    infer__arena arena;     /* names, strings and the indexes of string arrays */
    infer_value *values;
    infer_tensor *tensors;
    size_t value_count, tensor_count;
    infer__names value_names, tensor_names;
    uint64_t copied_bytes; /* of files, which `heap` counts as its own */
    infer_gguf *next_part; /* of a split model. The first part lists the tensors of all */
};

typedef struct infer__gguf_reader {
    infer_gguf *gguf;
    const char *data;
    size_t size, at;
    const char *part; /* what is being read, for messages */
    infer_error *err;
} infer__gguf_reader;

/* Whether `count` items of at least `item_size` bytes can follow. Nothing is allocated for a count until it passes. */
static int infer__gguf_has_room(const infer__gguf_reader *reader, uint64_t count, size_t item_size) {
    if (count <= (reader->size - reader->at) / item_size) return 1;
    return infer__fail(reader->err, INFER_ERROR_CORRUPT,
                       "the file is cut off or damaged: it ends at byte %llu, in %.120s",
                       (unsigned long long)reader->size, reader->part);
}

static int infer__gguf_read(infer__gguf_reader *reader, void *out, size_t size) {
    if (!infer__gguf_has_room(reader, size, 1)) return 0;
    memcpy(out, reader->data + reader->at, size);
    reader->at += size;
    return 1;
}

static int infer__gguf_read_string(infer__gguf_reader *reader, infer_string *string) {
    uint64_t length = 0;
    if (!infer__gguf_read(reader, &length, sizeof length) || !infer__gguf_has_room(reader, length, 1)) return 0;
    string->data = reader->data + reader->at;
    string->length = (size_t)length;
    reader->at += string->length;
    return 1;
}

/* Points `string` at a copy that the file owns, with a NUL after it. */
static int infer__gguf_keep_text(infer_gguf *gguf, infer_string *string, infer_error *err) {
    char *copy = (char *)infer__arena_take(&gguf->arena, &gguf->heap, string->length + 1, "metadata", err);
    if (!copy) return 0;
    if (string->length) memcpy(copy, string->data, string->length);
    copy[string->length] = '\0';
    string->data = copy;
    return 1;
}

static int infer__gguf_read_text(infer__gguf_reader *reader, infer_string *string) {
    return infer__gguf_read_string(reader, string) && infer__gguf_keep_text(reader->gguf, string, reader->err);
}

/* `name` is the first member of an entry or a tensor, which joins `names`. */
static int infer__gguf_read_name(infer__gguf_reader *reader, const char **name, infer__names *names, const char *kind) {
    infer_string text = {NULL, 0};
    const size_t start = reader->at;
    if (!infer__gguf_read_text(reader, &text)) return 0;
    if (!text.length || strlen(text.data) != text.length) {
        return infer__fail(reader->err, INFER_ERROR_CORRUPT, "the %s name at byte %llu %s", kind,
                           (unsigned long long)start, text.length ? "holds a NUL" : "is empty");
    }
    *name = reader->part = text.data;
    if (infer__names_add(names, name)) return 1;
    return infer__fail(reader->err, INFER_ERROR_CORRUPT, "%s '%.120s' appears twice", kind, *name);
}

static int infer__gguf_read_value_type(infer__gguf_reader *reader, infer_value_type *type) {
    uint32_t number = 0;
    if (!infer__gguf_read(reader, &number, sizeof number)) return 0;
    if (number > INFER_VALUE_F64) {
        return infer__fail(reader->err, INFER_ERROR_CORRUPT, "key '%.120s' has the unknown type %u", reader->part,
                           (unsigned)number);
    }
    *type = (infer_value_type)number;
    return 1;
}

static int infer__gguf_read_array(infer__gguf_reader *reader, infer_value *array) {
    uint64_t count = 0;
    if (!infer__gguf_read_value_type(reader, &array->element_type)) return 0;
    if (array->element_type == INFER_VALUE_ARRAY) {
        return infer__fail(reader->err, INFER_ERROR_UNSUPPORTED, "key '%.120s' is an array of arrays", array->key);
    }
    const size_t size = infer__value_size(array->element_type);
    if (!infer__gguf_read(reader, &count, sizeof count)) return 0;
    if (!infer__gguf_has_room(reader, count, size ? size : sizeof(uint64_t))) return 0;
    array->count = (size_t)count;
    if (size) {
        array->elements = reader->data + reader->at;
        reader->at += array->count * size;
        return 1;
    }
    infer_string *strings = (infer_string *)infer__arena_take(&reader->gguf->arena, &reader->gguf->heap,
                                                              array->count * sizeof *strings, "metadata", reader->err);
    if (!strings) return 0;
    array->elements = strings;
    for (size_t i = 0; i < array->count; i++) {
        if (!infer__gguf_read_string(reader, &strings[i])) return 0;
    }
    return 1;
}

static int infer__gguf_read_value(infer__gguf_reader *reader, infer_value *value) {
    reader->part = "the metadata";
    if (!infer__gguf_read_name(reader, &value->key, &reader->gguf->value_names, "key")) return 0;
    if (!infer__gguf_read_value_type(reader, &value->type)) return 0;
    if (value->type == INFER_VALUE_STRING) return infer__gguf_read_text(reader, &value->string);
    if (value->type == INFER_VALUE_ARRAY) return infer__gguf_read_array(reader, value);
    uint64_t bits = 0;
    if (!infer__gguf_read(reader, &bits, infer__value_size(value->type))) return 0;
    infer__decode_number(value, &bits);
    return 1;
}

/* Checks a tensor's type and dimensions, and gives its size in bytes. `code` says whose fault a bad one is. */
static int infer__measure_tensor(const infer_tensor *tensor, uint64_t *size, infer_status code, infer_error *err) {
    const infer__type *type = infer__type_info(tensor->type);
    if (!type) {
        return infer__fail(err, code, "tensor '%.120s' has the unknown type %u", tensor->name, (unsigned)tensor->type);
    }
    if (tensor->dimension_count > INFER__COUNT(tensor->dimensions)) {
        return infer__fail(err, code, "tensor '%.120s' has %u dimensions, and 4 is the most", tensor->name,
                           (unsigned)tensor->dimension_count);
    }
    const uint64_t most_weights = (uint64_t)1 << 56, row = tensor->dimension_count ? tensor->dimensions[0] : 1;
    uint64_t weights = 1;
    for (uint32_t i = 0; i < tensor->dimension_count; i++) {
        const uint64_t dimension = tensor->dimensions[i];
        if (!dimension) return infer__fail(err, code, "tensor '%.120s' has a dimension of 0", tensor->name);
        if (dimension > most_weights / weights) {
            return infer__fail(err, code, "the size of tensor '%.120s' overflows", tensor->name);
        }
        weights *= dimension;
    }
    if (row % type->block_weights) {
        return infer__fail(err, code, "tensor '%.120s' has rows of %llu weights, and %s needs a multiple of %u",
                           tensor->name, (unsigned long long)row, type->name, (unsigned)type->block_weights);
    }
    *size = infer_row_size(tensor->type, weights);
    return 1;
}

static int infer__gguf_read_tensor(infer__gguf_reader *reader, infer_tensor *tensor, uint64_t *offset) {
    reader->part = "the list of tensors";
    if (!infer__gguf_read_name(reader, &tensor->name, &reader->gguf->tensor_names, "tensor")) return 0;
    if (!infer__gguf_read(reader, &tensor->dimension_count, sizeof tensor->dimension_count)) return 0;
    for (uint32_t i = 0; i < INFER__COUNT(tensor->dimensions); i++) {
        tensor->dimensions[i] = 1;
        if (i < tensor->dimension_count && !infer__gguf_read(reader, &tensor->dimensions[i], sizeof(uint64_t)))
            return 0;
    }
    if (tensor->dimension_count <= INFER__COUNT(tensor->dimensions)) {
        uint32_t type = 0;
        if (!infer__gguf_read(reader, &type, sizeof type) || !infer__gguf_read(reader, offset, sizeof *offset))
            return 0;
        if (!infer__type_info(type)) {
            return infer__fail(reader->err, INFER_ERROR_UNSUPPORTED, "tensor '%.120s' has the unknown type %u",
                               tensor->name, (unsigned)type);
        }
        tensor->type = (infer_type)type;
    }
    return infer__measure_tensor(tensor, &tensor->size, INFER_ERROR_CORRUPT, reader->err);
}

/* `value` is general.alignment, or NULL. */
static int infer__gguf_alignment(const infer_value *value, uint64_t *alignment, infer_status code, infer_error *err) {
    *alignment = value ? (uint32_t)value->integer : 32;
    if ((!value || value->type == INFER_VALUE_U32) && *alignment && !(*alignment & (*alignment - 1))) return 1;
    return infer__fail(err, code, "key 'general.alignment' must be a power of two, as an unsigned 32-bit integer");
}

/* Tensors follow one another with nothing but padding between them. That exposes a type whose number another program
 * has reused for blocks of another size. */
static int infer__gguf_read_tensors(infer__gguf_reader *reader, uint64_t alignment) {
    infer_gguf *gguf = reader->gguf;
    uint64_t expected = 0;
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        infer_tensor *tensor = &gguf->tensors[i];
        uint64_t offset = 0;
        if (!infer__gguf_read_tensor(reader, tensor, &offset)) return 0;
        if (offset != expected) {
            if (!i)
                return infer__fail(reader->err, INFER_ERROR_CORRUPT, "tensor '%.120s' has a wrong offset",
                                   tensor->name);
            const infer_tensor *previous = tensor - 1;
            return infer__fail(reader->err, INFER_ERROR_CORRUPT,
                               "tensor '%.80s' as %s does not end where the next begins: the file is damaged, or its "
                               "writer means another type by that number",
                               previous->name, infer_type_name(previous->type));
        }
        expected += INFER__ROUND_UP(tensor->size, alignment);
    }
    uint64_t start = INFER__ROUND_UP((uint64_t)reader->at, alignment);
    const uint64_t whole_size = start + expected;
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        infer_tensor *tensor = &gguf->tensors[i];
        if (start > reader->size || tensor->size > reader->size - start) {
            return infer__fail(reader->err, INFER_ERROR_CORRUPT,
                               "the file is cut off: it has %llu of %llu bytes, and ends before tensor '%.120s' does",
                               (unsigned long long)reader->size, (unsigned long long)whole_size, tensor->name);
        }
        tensor->data = reader->data + start;
        start += INFER__ROUND_UP(tensor->size, alignment);
    }
    return 1;
}

/* Says what a file without GGUF's first four bytes is, for the mistakes that people make. */
static const char *infer__gguf_describe_stranger(const char *data, size_t size) {
    static const char lfs_start[] = "version https://git-lfs";
    if (size >= sizeof lfs_start && !memcmp(data, lfs_start, sizeof lfs_start - 1)) {
        return ": it is a Git LFS pointer; fetch the model with 'git lfs pull'";
    }
    if (size > 9 && data[8] == '{' && !data[7]) return ": it looks like safetensors; convert its folder first";
    if (size >= 4 && (!memcmp(data, "lmgg", 4) || !memcmp(data, "fmgg", 4) || !memcmp(data, "tjgg", 4))) {
        return ": it is in the older GGML format";
    }
    size_t at = 0;
    while (at < INFER__MIN(size, 1024) && data[at] && strchr(" \t\r\n\xef\xbb\xbf", data[at])) at++;
    if (at < size && data[at] == '<') return ": it is an HTML page; download the file itself, not the page about it";
    return "";
}

static int infer__gguf_read_version(infer__gguf_reader *reader) {
    if (!reader->size) return infer__fail(reader->err, INFER_ERROR_CORRUPT, "not a GGUF file: it is empty");
    if (memcmp(reader->data, "GGUF", INFER__MIN(reader->size, 4)) != 0) {
        return infer__fail(reader->err, INFER_ERROR_CORRUPT, "not a GGUF file%s",
                           infer__gguf_describe_stranger(reader->data, reader->size));
    }
    uint32_t magic_and_version[2] = {0, 0};
    if (!infer__gguf_read(reader, magic_and_version, sizeof magic_and_version)) return 0;
    const uint32_t version = magic_and_version[1];
    if (version == 2 || version == 3) return 1;
    if (version && !(version & 0xffffff)) {
        return infer__fail(reader->err, INFER_ERROR_UNSUPPORTED, "big-endian GGUF files are not supported");
    }
    return infer__fail(reader->err, INFER_ERROR_UNSUPPORTED, "GGUF version %u is not supported: only 2 and 3 are",
                       (unsigned)version);
}

static int infer__gguf_parse(infer_gguf *gguf, const void *data, size_t size, infer_error *err) {
    const size_t smallest_value = 8 + 4 + 1, smallest_tensor = 8 + 4 + 4 + 8;
    infer__gguf_reader reader = {gguf, data ? (const char *)data : "", size, 0, "the header", err};
    uint64_t tensor_count = 0, value_count = 0, alignment = 0;
    if (!infer__gguf_read_version(&reader) || !infer__gguf_read(&reader, &tensor_count, sizeof tensor_count) ||
        !infer__gguf_read(&reader, &value_count, sizeof value_count) ||
        !infer__gguf_has_room(&reader, tensor_count, smallest_tensor) ||
        !infer__gguf_has_room(&reader, value_count, smallest_value)) {
        return 0;
    }
    const uint64_t most_entries = 1 << 20; /* so that a damaged count in a large file does not take gigabytes */
    if (value_count > most_entries || tensor_count > most_entries) {
        return infer__fail(err, INFER_ERROR_CORRUPT, "the file claims %llu keys and %llu tensors, and %llu is the most",
                           (unsigned long long)value_count, (unsigned long long)tensor_count,
                           (unsigned long long)most_entries);
    }
    gguf->value_count = (size_t)value_count;
    gguf->tensor_count = (size_t)tensor_count;
    gguf->values = INFER__NEW(&gguf->heap, infer_value, gguf->value_count, "metadata", err);
    if (!gguf->values || !infer__names_init(&gguf->value_names, &gguf->heap, gguf->value_count, err)) return 0;
    gguf->tensors = INFER__NEW(&gguf->heap, infer_tensor, gguf->tensor_count, "the list of tensors", err);
    if (!gguf->tensors || !infer__names_init(&gguf->tensor_names, &gguf->heap, gguf->tensor_count, err)) return 0;
    for (size_t i = 0; i < gguf->value_count; i++) {
        if (!infer__gguf_read_value(&reader, &gguf->values[i])) return 0;
    }
    return infer__gguf_alignment(infer_gguf_value(gguf, "general.alignment"), &alignment, INFER_ERROR_CORRUPT, err) &&
           infer__gguf_read_tensors(&reader, alignment);
}

INFER_API infer_gguf *infer_gguf_open_memory(const void *data, size_t size, const infer_host *host, infer_error *err) {
    infer__clear_error(err);
    if (!data && size) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "the file's data is NULL");
        return NULL;
    }
    infer_gguf *gguf = (infer_gguf *)infer__handle_new(host, sizeof *gguf, "gguf", err);
    if (gguf && infer__gguf_parse(gguf, data, size, err)) return gguf;
    infer_gguf_free(gguf);
    return NULL;
}

INFER_API void infer_gguf_free(infer_gguf *gguf) {
    while (gguf) {
        infer_gguf *next_part = gguf->next_part;
#ifndef INFER_NO_STDIO
        infer__unmap_file(&gguf->mapping);
#endif
        infer__names_free(&gguf->value_names, &gguf->heap);
        infer__names_free(&gguf->tensor_names, &gguf->heap);
        infer__release(&gguf->heap, gguf->values);
        infer__release(&gguf->heap, gguf->tensors);
        infer__arena_free(&gguf->arena, &gguf->heap);
        gguf->heap.host_bytes -= gguf->copied_bytes;
        infer__handle_free(gguf);
        gguf = next_part;
    }
}

INFER_API const infer_value *infer_gguf_values(const infer_gguf *gguf, size_t *count) {
    if (count) *count = gguf ? gguf->value_count : 0;
    return gguf ? gguf->values : NULL;
}

INFER_API const infer_tensor *infer_gguf_tensors(const infer_gguf *gguf, size_t *count) {
    if (count) *count = gguf ? gguf->tensor_count : 0;
    return gguf ? gguf->tensors : NULL;
}

INFER_API const infer_value *infer_gguf_value(const infer_gguf *gguf, const char *key) {
    return gguf && key ? (const infer_value *)*infer__names_slot(&gguf->value_names, key) : NULL;
}

INFER_API const infer_tensor *infer_gguf_tensor(const infer_gguf *gguf, const char *name) {
    return gguf && name ? (const infer_tensor *)*infer__names_slot(&gguf->tensor_names, name) : NULL;
}
