/* The GGUF reader, on a file put together here byte by byte. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"

typedef struct sample {
    char bytes[1024];
    size_t size;
} sample;

static void put(sample *file, uint64_t value, size_t size) {
    memcpy(file->bytes + file->size, &value, size);
    file->size += size;
}

static void put_string(sample *file, const char *text) {
    put(file, strlen(text), 8);
    for (; *text; text++) put(file, (uint8_t)*text, 1);
}

static void put_entry(sample *file, const char *key, infer_value_type type, uint64_t bits, size_t size) {
    put_string(file, key);
    put(file, type, 4);
    put(file, bits, size);
}

static void put_tensor(sample *file, const char *name, infer_type type, uint64_t columns, uint64_t offset) {
    put_string(file, name);
    put(file, 2, 4);
    put(file, columns, 8);
    put(file, 2, 8);
    put(file, type, 4);
    put(file, offset, 8);
}

static sample make_sample(void) {
    sample file = {"GGUF", 4};
    put(&file, 3, 4);
    put(&file, 2, 8);
    put(&file, 8, 8);
    put_entry(&file, "general.alignment", INFER_VALUE_U32, 16, 4);
    put_entry(&file, "no_token", INFER_VALUE_U32, UINT32_MAX, 4);
    put_entry(&file, "negative", INFER_VALUE_I8, 0xfe, 1);
    put_entry(&file, "wide", INFER_VALUE_I64, 7, 8);
    put_entry(&file, "half", INFER_VALUE_F32, 0x3f000000, 4);
    put_entry(&file, "name", INFER_VALUE_STRING, 0, 0);
    put_string(&file, "tiny");
    put_entry(&file, "words", INFER_VALUE_ARRAY, INFER_VALUE_STRING, 4);
    put(&file, 2, 8);
    put_string(&file, "");
    put_string(&file, "two");
    put_entry(&file, "shorts", INFER_VALUE_ARRAY, INFER_VALUE_I16, 4);
    put(&file, 2, 8);
    put(&file, 0xffff0005, 4);
    put_tensor(&file, "tensor.a", INFER_TYPE_Q8_0, 32, 0);
    put_tensor(&file, "tensor.b", INFER_TYPE_F32, 3, 80);
    file.size = INFER__ROUND_UP(file.size, 16) + 80 + 20;
    put(&file, 0x40000000, 4);
    return file;
}

/* The offset just past `text`. */
static size_t after(const sample *file, const char *text) {
    size_t at = 0;
    while (memcmp(file->bytes + at, text, strlen(text)) != 0) at++;
    return at + strlen(text);
}

static void reads_at_any_alignment(void) {
    const sample file = make_sample();
    for (size_t shift = 0; shift < 8; shift++) {
        char shifted[sizeof file.bytes + 8];
        memcpy(shifted + shift, file.bytes, file.size);
        infer_gguf *gguf = infer_gguf_open_memory(shifted + shift, file.size, NULL, NULL);
        REQUIRE(gguf);
        size_t count;
        CHECK(!strcmp(infer_gguf_values(gguf, &count)[2].key, "negative") && count == 8);
        CHECK(infer_gguf_value(gguf, "negative")->integer == -2 && infer_gguf_value(gguf, "half")->number == 0.5);
        CHECK(!strcmp(infer_gguf_value(gguf, "name")->string.data, "tiny"));
        const infer_value word = infer_value_element(infer_gguf_value(gguf, "words"), 1);
        CHECK(word.string.length == 3 && !memcmp(word.string.data, "two", 3));
        CHECK(infer_value_element(infer_gguf_value(gguf, "shorts"), 1).integer == -1);
        CHECK(!infer_value_element(infer_gguf_value(gguf, "shorts"), 2).key);
        CHECK(!infer_gguf_value(gguf, "absent") && !infer_gguf_tensor(gguf, "absent"));
        const infer_tensor *tensor = infer_gguf_tensor(gguf, "tensor.b");
        CHECK(tensor == infer_gguf_tensors(gguf, &count) + 1 && count == 2);
        CHECK(tensor->size == 24 && tensor->dimensions[0] == 3 && tensor->dimensions[3] == 1);
        float weights[6] = {0};
        CHECK(infer_dequantize(tensor->type, tensor->data, weights, 6, NULL) && weights[5] == 2);
        infer_gguf_free(gguf);
    }
}

static void getters_name_the_key(void) {
    const sample file = make_sample();
    infer_error err = {INFER_OK, ""};
    infer_gguf *gguf = infer_gguf_open_memory(file.bytes, file.size, NULL, &err);
    REQUIRE(gguf);
    uint32_t integer = 9;
    float number = 0;
    int flag = 0;
    const char *text = NULL;
    const infer_value *array = NULL;
    CHECK(infer__gguf_u32(gguf, "absent", INFER__OPTIONAL, &integer, &err) && integer == 9);
    CHECK(infer__gguf_u32(gguf, "wide", INFER__REQUIRED, &integer, &err) && integer == 7);
    CHECK(infer__gguf_u32(gguf, "no_token", INFER__REQUIRED, &integer, &err) && integer == UINT32_MAX);
    CHECK(infer__gguf_float(gguf, "wide", INFER__REQUIRED, &number, &err) && number == 7);
    CHECK(infer__gguf_array(gguf, "shorts", INFER__REQUIRED, INFER_VALUE_I32, &array, &err) && array);
    CHECK(!infer__gguf_u32(gguf, "absent", INFER__REQUIRED, &integer, &err) && strstr(err.message, "'absent'"));
    CHECK(!infer__gguf_u32(gguf, "negative", INFER__OPTIONAL, &integer, &err) && strstr(err.message, "'negative'"));
    CHECK(!infer__gguf_string(gguf, "half", INFER__OPTIONAL, &text, &err) && strstr(err.message, "'half'"));
    CHECK(!infer__gguf_bool(gguf, "name", INFER__OPTIONAL, &flag, &err) && strstr(err.message, "'name'"));
    CHECK(!infer__gguf_array(gguf, "words", INFER__OPTIONAL, INFER_VALUE_F32, &array, &err));
    infer_gguf_free(gguf);
}

static int lies_within(const void *data, uint64_t size, const char *start, size_t file_size) {
    return (const char *)data >= start && size <= (uint64_t)(start + file_size - (const char *)data);
}

/* Opens a copy of exactly `size` bytes, and checks that whatever it hands out lies inside the copy. */
static infer_error try_bytes(const char *bytes, size_t size) {
    char *copy = (char *)malloc(size ? size : 1);
    memcpy(copy, bytes, size);
    counted_host counts;
    const infer_host host = counted_host_failing_at(&counts, 0);
    infer_error err = {INFER_OK, ""};
    infer_gguf *gguf = infer_gguf_open_memory(copy, size, &host, &err);
    CHECK(gguf ? err.code == INFER_OK : err.code != INFER_OK && err.message[0]);
    for (size_t i = 0; gguf && i < gguf->tensor_count; i++) {
        CHECK(lies_within(gguf->tensors[i].data, gguf->tensors[i].size, copy, size));
    }
    for (size_t i = 0; gguf && i < gguf->value_count; i++) {
        const infer_value last = infer_value_element(&gguf->values[i], gguf->values[i].count - 1);
        CHECK(!last.string.data || lies_within(last.string.data, last.string.length, copy, size));
    }
    infer_gguf_free(gguf);
    CHECK(counts.live_bytes == 0);
    free(copy);
    return err;
}

static int says(infer_error err, const char *cause) {
    if (strstr(err.message, cause)) return 1;
    printf("    wanted '%s', got '%s'\n", cause, err.message);
    return 0;
}

static infer_error try_patch(size_t at, uint64_t value, size_t size) {
    sample file = make_sample();
    memcpy(file.bytes + at, &value, size);
    return try_bytes(file.bytes, file.size);
}

static void every_cut_is_named(void) {
    const sample file = make_sample();
    for (size_t size = 0; size < file.size; size++)
        CHECK(says(try_bytes(file.bytes, size), size ? "cut off" : "empty"));
}

static void every_patched_byte_is_safe(void) {
    for (size_t at = 0; at < make_sample().size; at++) {
        for (uint64_t byte = 0; byte < 256; byte++) CHECK(try_patch(at, byte, 1).code != INFER_ERROR_OUT_OF_MEMORY);
    }
}

static void damage_is_named(void) {
    const sample file = make_sample();
    const size_t alignment = after(&file, "general.alignment"), tensor = after(&file, "tensor.a");
    CHECK(says(try_patch(4, 1, 4), "version 1 "));
    CHECK(says(try_patch(4, 0x03000000, 4), "big-endian"));
    CHECK(says(try_patch(24, 0, 8), "is empty"));
    CHECK(says(try_patch(alignment, INFER_VALUE_I32, 4), "general.alignment"));
    CHECK(says(try_patch(alignment + 4, 0, 4), "general.alignment"));
    CHECK(says(try_patch(alignment + 4, 24, 4), "general.alignment"));
    CHECK(says(try_patch(after(&file, "wide"), 13, 4), "'wide' has the unknown type 13"));
    CHECK(says(try_patch(after(&file, "words") + 4, INFER_VALUE_ARRAY, 4), "array of arrays"));
    CHECK(says(try_patch(after(&file, "shorts") + 8, (uint64_t)1 << 63, 8), "shorts"));
    CHECK(says(try_patch(tensor - 1, 'b', 1), "'tensor.b' appears twice"));
    CHECK(says(try_patch(tensor, 5, 4), "5 dimensions"));
    CHECK(says(try_patch(tensor + 4, 0, 8), "dimension of 0"));
    CHECK(says(try_patch(tensor + 4, 33, 8), "multiple of 32"));
    CHECK(says(try_patch(tensor + 12, (uint64_t)1 << 59, 8), "overflows"));
    CHECK(says(try_patch(tensor + 20, 4, 4), "unknown type 4"));
    CHECK(says(try_patch(tensor + 20, INFER_TYPE_Q4_0, 4), "'tensor.a' as Q4_0 does not end"));
    CHECK(says(try_patch(tensor + 20, INFER_TYPE_F16, 4), "'tensor.a' as F16 does not end"));
}

static void other_files_are_named(void) {
    const char page[] = "\n<!DOCTYPE html><html>", pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    CHECK(says(try_bytes(page, sizeof page - 1), "HTML"));
    CHECK(says(try_bytes(pointer, sizeof pointer - 1), "Git LFS"));
    CHECK(says(try_bytes("\x02\0\0\0\0\0\0\0{}", 10), "safetensors"));
    infer_error err = {INFER_OK, ""};
    CHECK(!infer_gguf_open("no/such.gguf", NULL, &err) && err.code == INFER_ERROR_IO && says(err, "no/such.gguf"));
    CHECK(!infer_gguf_open(".", NULL, &err) && err.code == INFER_ERROR_IO);
}

static void unusual_files_open(void) {
    const sample file = make_sample();
    const uint32_t q8_1 = 9; /* has a name and a size, and no decoder */
    CHECK(try_patch(4, 2, 4).code == INFER_OK);
    CHECK(try_patch(8, 0, 8).code == INFER_OK);
    CHECK(try_patch(after(&file, "tensor.a") + 20, q8_1, 4).code == INFER_OK);
}

static void each_allocation_may_fail(void) {
    const sample file = make_sample();
    infer_gguf *gguf = NULL;
    counted_host counts;
    for (size_t fail_at = 1; !gguf; fail_at++) {
        const infer_host host = counted_host_failing_at(&counts, fail_at);
        infer_error err = {INFER_OK, ""};
        gguf = infer_gguf_open_memory(file.bytes, file.size, &host, &err);
        REQUIRE(gguf || (err.code == INFER_ERROR_OUT_OF_MEMORY && counts.live_bytes == 0));
    }
    CHECK(counts.fail_at > counts.calls);
    infer_gguf_free(gguf);
}

int main(void) {
    RUN(reads_at_any_alignment);
    RUN(getters_name_the_key);
    RUN(every_cut_is_named);
    RUN(every_patched_byte_is_safe);
    RUN(damage_is_named);
    RUN(other_files_are_named);
    RUN(unusual_files_open);
    RUN(each_allocation_may_fail);
    return check_summary();
}
