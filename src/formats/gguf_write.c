/* The GGUF writer. It refuses whatever the reader would, and holds one buffer however large the model is. */

#ifndef INFER_NO_STDIO

struct infer_gguf_writer {
    infer__heap heap;
    infer__new_file output;
    uint64_t position, alignment;
    uint64_t *missing_bytes; /* of each tensor */
    size_t tensor_count, next_tensor;
    int is_usable; /* until a failure or the commit */
};

static int infer__gguf_put(infer_gguf_writer *writer, const void *data, size_t size, infer_error *err) {
    writer->position += size;
    return infer__new_file_write(&writer->output, data, size, err);
}

/* The low `size` bytes. */
static int infer__gguf_put_integer(infer_gguf_writer *writer, uint64_t value, size_t size, infer_error *err) {
    return infer__gguf_put(writer, &value, size, err);
}

static int infer__gguf_put_string(infer_gguf_writer *writer, const char *data, size_t length, infer_error *err) {
    return infer__gguf_put_integer(writer, length, 8, err) && infer__gguf_put(writer, data, length, err);
}

static int infer__gguf_pad(infer_gguf_writer *writer, infer_error *err) {
    const uint64_t padding = INFER__ROUND_UP(writer->position, writer->alignment) - writer->position;
    return infer__gguf_put(writer, NULL, (size_t)padding, err);
}

/* `name` is the first member of an entry or a tensor, which joins `names`. */
static int infer__gguf_put_name(infer_gguf_writer *writer, const char *const *name, infer__names *names,
                                const char *kind, infer_error *err) {
    if (!*name || !**name) return infer__fail(err, INFER_ERROR_ARGUMENT, "a %s has no name", kind);
    if (!infer__names_add(names, name)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "%s '%.120s' appears twice", kind, *name);
    }
    return infer__gguf_put_string(writer, *name, strlen(*name), err);
}

static int infer__gguf_put_number(infer_gguf_writer *writer, const infer_value *value, infer_error *err) {
    const size_t size = infer__value_size(value->type);
    if (!size) return infer__fail(err, INFER_ERROR_ARGUMENT, "key '%.120s' has an unknown type", value->key);
    if (value->type == INFER_VALUE_F64) return infer__gguf_put(writer, &value->number, size, err);
    if (value->type == INFER_VALUE_F32) {
        return infer__gguf_put_integer(writer, infer__float_bits((float)value->number), size, err);
    }
    infer_value read_back = *value;
    infer__decode_number(&read_back, &value->integer);
    if (read_back.integer != value->integer) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "key '%.120s' cannot hold %lld in its type", value->key,
                           (long long)value->integer);
    }
    return infer__gguf_put(writer, &value->integer, size, err);
}

static int infer__gguf_put_array(infer_gguf_writer *writer, const infer_value *array, infer_error *err) {
    const size_t size = infer__value_size(array->element_type);
    if ((!size && array->element_type != INFER_VALUE_STRING) || (array->count && !array->elements)) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "key '%.120s' must hold numbers, booleans or strings",
                           array->key);
    }
    if (!infer__gguf_put_integer(writer, array->element_type, 4, err)) return 0;
    if (!infer__gguf_put_integer(writer, array->count, 8, err)) return 0;
    if (size) return infer__gguf_put(writer, array->elements, array->count * size, err);
    const infer_string *strings = (const infer_string *)array->elements;
    for (size_t i = 0; i < array->count; i++) {
        if (!infer__gguf_put_string(writer, strings[i].data, strings[i].length, err)) return 0;
    }
    return 1;
}

static int infer__gguf_put_value(infer_gguf_writer *writer, const infer_value *value, infer_error *err) {
    if (!infer__gguf_put_integer(writer, value->type, 4, err)) return 0;
    if (value->type == INFER_VALUE_ARRAY) return infer__gguf_put_array(writer, value, err);
    if (value->type != INFER_VALUE_STRING) return infer__gguf_put_number(writer, value, err);
    return infer__gguf_put_string(writer, value->string.data, value->string.length, err);
}

static int infer__gguf_put_values(infer_gguf_writer *writer, const infer_value *values, size_t count,
                                  infer_error *err) {
    infer__names names;
    int ok = infer__names_init(&names, &writer->heap, count, err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = infer__gguf_put_name(writer, &values[i].key, &names, "key", err) &&
             infer__gguf_put_value(writer, &values[i], err);
    }
    ok = ok && infer__gguf_alignment((const infer_value *)*infer__names_slot(&names, "general.alignment"),
                                     &writer->alignment, INFER_ERROR_ARGUMENT, err);
    infer__names_free(&names, &writer->heap);
    return ok;
}

static int infer__gguf_put_tensors(infer_gguf_writer *writer, const infer_tensor *tensors, infer_error *err) {
    writer->missing_bytes = INFER__NEW(&writer->heap, uint64_t, writer->tensor_count, "the list of tensors", err);
    if (!writer->missing_bytes) return 0;
    infer__names names;
    uint64_t offset = 0;
    int ok = infer__names_init(&names, &writer->heap, writer->tensor_count, err);
    for (size_t i = 0; ok && i < writer->tensor_count; i++) {
        const infer_tensor *tensor = &tensors[i];
        ok = infer__gguf_put_name(writer, &tensor->name, &names, "tensor", err) &&
             infer__measure_tensor(tensor, &writer->missing_bytes[i], INFER_ERROR_ARGUMENT, err) &&
             infer__gguf_put_integer(writer, tensor->dimension_count, 4, err) &&
             infer__gguf_put(writer, tensor->dimensions, tensor->dimension_count * sizeof(uint64_t), err) &&
             infer__gguf_put_integer(writer, tensor->type, 4, err) && infer__gguf_put_integer(writer, offset, 8, err);
        offset += INFER__ROUND_UP(writer->missing_bytes[i], writer->alignment);
    }
    infer__names_free(&names, &writer->heap);
    return ok;
}

INFER_API infer_gguf_writer *infer_gguf_writer_new(const char *path, const infer_value *values, size_t value_count,
                                                   const infer_tensor *tensors, size_t tensor_count,
                                                   const infer_host *host, infer_error *err) {
    infer__clear_error(err);
    if (!path || !*path || (value_count && !values) || (tensor_count && !tensors)) {
        infer__fail(err, INFER_ERROR_ARGUMENT, "the path, the metadata or the list of tensors is missing");
        return NULL;
    }
    infer_gguf_writer *writer = (infer_gguf_writer *)infer__handle_new(host, sizeof *writer, "gguf writer", err);
    if (!writer) return NULL;
    writer->tensor_count = tensor_count;
    writer->is_usable = infer__new_file_open(&writer->output, &writer->heap, path, err) &&
                        infer__gguf_put(writer, "GGUF", 4, err) && infer__gguf_put_integer(writer, 3, 4, err) &&
                        infer__gguf_put_integer(writer, tensor_count, 8, err) &&
                        infer__gguf_put_integer(writer, value_count, 8, err) &&
                        infer__gguf_put_values(writer, values, value_count, err) &&
                        infer__gguf_put_tensors(writer, tensors, err) && infer__gguf_pad(writer, err);
    if (writer->is_usable) return writer;
    infer_gguf_writer_free(writer);
    return NULL;
}

/* Marks the writer unusable, for the caller to undo once it has succeeded. */
static int infer__gguf_begin_call(infer_gguf_writer *writer, infer_error *err) {
    infer__clear_error(err);
    if (!writer || !writer->is_usable) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "the writer has already failed or committed");
    }
    writer->is_usable = 0;
    return 1;
}

INFER_API int infer_gguf_write(infer_gguf_writer *writer, const void *data, size_t size, infer_error *err) {
    if (!infer__gguf_begin_call(writer, err)) return 0;
    if (size && !data) return infer__fail(err, INFER_ERROR_ARGUMENT, "the tensor's data is NULL");
    for (size_t done = 0; done < size;) {
        if (writer->next_tensor == writer->tensor_count) {
            return infer__fail(err, INFER_ERROR_ARGUMENT, "there is more data than the tensors hold");
        }
        uint64_t *missing = &writer->missing_bytes[writer->next_tensor];
        const size_t piece = (size_t)INFER__MIN(size - done, *missing);
        if (!infer__gguf_put(writer, (const char *)data + done, piece, err)) return 0;
        done += piece;
        *missing -= piece;
        if (*missing) continue;
        if (!infer__gguf_pad(writer, err)) return 0;
        writer->next_tensor++;
    }
    writer->is_usable = 1;
    return 1;
}

INFER_API int infer_gguf_commit(infer_gguf_writer *writer, infer_error *err) {
    if (!infer__gguf_begin_call(writer, err)) return 0;
    if (writer->next_tensor < writer->tensor_count) {
        return infer__fail(err, INFER_ERROR_ARGUMENT, "only %llu of %llu tensors have all their data",
                           (unsigned long long)writer->next_tensor, (unsigned long long)writer->tensor_count);
    }
    return infer__new_file_commit(&writer->output, err);
}

INFER_API void infer_gguf_writer_free(infer_gguf_writer *writer) {
    if (!writer) return;
    infer__new_file_free(&writer->output, &writer->heap);
    infer__release(&writer->heap, writer->missing_bytes);
    infer__handle_free(writer);
}

#endif /* INFER_NO_STDIO */
