/* The GGUF writer. Its files go beside this program. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "check.h"
#include "counted_host.h"

static char path[1024], temporary_path[1100];

static const infer_string words[] = {{"a\0b", 3}, {"", 0}};
static const int32_t integers[] = {-1, 2, 3};
static const infer_value values[] = {
    {.key = "general.alignment", .type = INFER_VALUE_U32, .integer = 64},
    {.key = "i8", .type = INFER_VALUE_I8, .integer = -128},
    {.key = "u16", .type = INFER_VALUE_U16, .integer = 65535},
    {.key = "u64", .type = INFER_VALUE_U64, .integer = -1},
    {.key = "bool", .type = INFER_VALUE_BOOL, .integer = 1},
    {.key = "f32", .type = INFER_VALUE_F32, .number = 0.25},
    {.key = "f64", .type = INFER_VALUE_F64, .number = 0.1},
    {.key = "text", .type = INFER_VALUE_STRING, .string = {"text", 4}},
    {.key = "words", .type = INFER_VALUE_ARRAY, .element_type = INFER_VALUE_STRING, .count = 2, .elements = words},
    {.key = "ints", .type = INFER_VALUE_ARRAY, .element_type = INFER_VALUE_I32, .count = 3, .elements = integers},
    {.key = "none", .type = INFER_VALUE_ARRAY},
};

/* The second is larger than the writer's buffer. */
static const infer_tensor tensors[] = {
    {"small", INFER_TYPE_F16, 1, {3}, NULL, 6},
    {"large", INFER_TYPE_Q8_0, 2, {64, 5000}, NULL, 340000},
};
static uint8_t data[6 + 340000 + 1];
enum { DATA_SIZE = sizeof data - 1 };

static int exists(const char *name) {
    FILE *file = fopen(name, "rb");
    if (file) fclose(file);
    return file != NULL;
}

static int write_sample(size_t size, size_t piece, const infer_host *host, infer_error *err) {
    infer_gguf_writer *writer = infer_gguf_writer_new(path, values, INFER__COUNT(values), tensors, 2, host, err);
    int ok = writer != NULL;
    for (size_t done = 0; ok && done < size; done += piece) {
        ok = infer_gguf_write(writer, data + done, INFER__MIN(piece, size - done), err);
    }
    if (writer && !ok) CHECK(!infer_gguf_commit(writer, NULL));
    ok = ok && infer_gguf_commit(writer, err);
    infer_gguf_writer_free(writer);
    CHECK(!exists(temporary_path));
    return ok;
}

static int same_scalar(infer_value read, infer_value written) {
    return read.type == written.type && read.integer == written.integer &&
           (written.integer || read.number == written.number) && read.string.length == written.string.length &&
           (!read.string.length || !memcmp(read.string.data, written.string.data, read.string.length));
}

static void check_sample(void) {
    infer_gguf *gguf = infer_gguf_open(path, NULL, NULL);
    REQUIRE(gguf);
    for (size_t i = 0; i < INFER__COUNT(values); i++) {
        const infer_value *read = infer_gguf_value(gguf, values[i].key);
        CHECK(same_scalar(*read, values[i]) && read->count == values[i].count);
        for (size_t at = 0; at < read->count; at++) {
            CHECK(same_scalar(infer_value_element(read, at), infer_value_element(&values[i], at)));
        }
    }
    const infer_tensor *large = infer_gguf_tensor(gguf, "large");
    CHECK(!memcmp(infer_gguf_tensor(gguf, "small")->data, data, 6));
    CHECK(large->size == tensors[1].size && !memcmp(large->data, data + 6, large->size));
    CHECK((uintptr_t)large->data % 64 == 0);
    infer_gguf_free(gguf);
}

static void round_trips_in_pieces_of_any_size(void) {
    const size_t pieces[] = {1, 6, 1001, DATA_SIZE};
    for (size_t i = 0; i < INFER__COUNT(pieces); i++) {
        REQUIRE(write_sample(DATA_SIZE, pieces[i], NULL, NULL));
        check_sample();
    }
}

static void a_failure_keeps_the_old_file(void) {
    infer_error err = {INFER_OK, ""};
    REQUIRE(write_sample(DATA_SIZE, DATA_SIZE, NULL, &err));
    CHECK(!write_sample(DATA_SIZE - 1, 4096, NULL, &err) && strstr(err.message, "1 of 2 tensors"));
    CHECK(!write_sample(DATA_SIZE + 1, 4096, NULL, &err) && strstr(err.message, "more data"));
    check_sample();
}

static void two_writers_do_not_share_a_temporary_file(void) {
    infer_gguf_writer *first = infer_gguf_writer_new(path, values, 1, NULL, 0, NULL, NULL);
    infer_gguf_writer *second = infer_gguf_writer_new(path, values, 2, NULL, 0, NULL, NULL);
    CHECK(infer_gguf_commit(second, NULL) && infer_gguf_commit(first, NULL));
    infer_gguf_writer_free(first);
    infer_gguf_writer_free(second);
    infer_gguf *gguf = infer_gguf_open(path, NULL, NULL);
    CHECK(gguf && gguf->value_count == 1);
    infer_gguf_free(gguf);
}

static int refuses(const char *name, infer_value value, infer_tensor tensor, const char *cause) {
    const infer_value both[] = {values[1], value};
    infer_error err = {INFER_OK, ""};
    infer_gguf_writer *writer = infer_gguf_writer_new(name, both, 2, &tensor, 1, NULL, &err);
    infer_gguf_writer_free(writer);
    return strstr(err.message, cause) && !exists(temporary_path);
}

static void bad_arguments_are_named(void) {
    CHECK(refuses(path, values[1], tensors[0], "'i8' appears twice"));
    CHECK(refuses(path, (infer_value){.key = ""}, tensors[0], "no name"));
    CHECK(refuses(path, (infer_value){.key = "u8", .integer = 256}, tensors[0], "cannot hold 256"));
    CHECK(refuses(path, (infer_value){.key = "general.alignment", .integer = 8}, tensors[0], "general.alignment"));
    CHECK(refuses(path, values[0], (infer_tensor){"odd", INFER_TYPE_Q8_0, 1, {33}, NULL, 0}, "multiple of 32"));
    CHECK(refuses("no/such/folder.gguf", values[0], tensors[0], "no/such/folder.gguf"));
    CHECK(refuses(".", values[0], tensors[0], "not a regular file"));
}

static void each_allocation_may_fail(void) {
    counted_host counts;
    int written = 0;
    for (size_t fail_at = 1; !written; fail_at++) {
        const infer_host host = counted_host_failing_at(&counts, fail_at);
        infer_error err = {INFER_OK, ""};
        written = write_sample(DATA_SIZE, DATA_SIZE, &host, &err);
        REQUIRE((written || err.code == INFER_ERROR_OUT_OF_MEMORY) && counts.live_bytes == 0);
    }
    CHECK(counts.fail_at > counts.calls);
}

/* ---- Split models and overrides ---- */

static char part_paths[3][1100];

/* Part `index` holds one tensor, and says that it is part `claimed`. */
static int write_part(int index, int claimed, const char *tensor_name) {
    const infer_value keys[] = {{.key = "split.no", .type = INFER_VALUE_U16, .integer = claimed},
                                {.key = "split.count", .type = INFER_VALUE_U16, .integer = 3},
                                {.key = "split.tensors.count", .type = INFER_VALUE_I32, .integer = 3},
                                values[7]};
    const infer_tensor tensor = {tensor_name, INFER_TYPE_F16, 1, {3}, NULL, 6};
    snprintf(part_paths[index], sizeof part_paths[index], "%s-%05d-of-00003.gguf", path, index + 1);
    infer_gguf_writer *writer = infer_gguf_writer_new(part_paths[index], keys, index ? 3 : 4, &tensor, 1, NULL, NULL);
    const int ok = writer && infer_gguf_write(writer, data + index, 6, NULL) && infer_gguf_commit(writer, NULL);
    infer_gguf_writer_free(writer);
    return ok;
}

static int opening_fails(const char *name, const char *cause) {
    infer_error err = {INFER_OK, ""};
    infer_gguf *gguf = infer_gguf_open(name, NULL, &err);
    infer_gguf_free(gguf);
    return !gguf && strstr(err.message, cause);
}

static void any_part_opens_the_whole_model(void) {
    REQUIRE(write_part(0, 0, "a") && write_part(1, 1, "b") && write_part(2, 2, "c"));
    counted_host counts;
    infer_gguf *gguf = NULL;
    for (size_t fail_at = 1; !gguf; fail_at++) {
        const infer_host host = counted_host_failing_at(&counts, fail_at);
        infer_error err = {INFER_OK, ""};
        gguf = infer_gguf_open(part_paths[1], &host, &err);
        REQUIRE(gguf || (err.code == INFER_ERROR_OUT_OF_MEMORY && counts.live_bytes == 0));
    }
    CHECK(gguf->tensor_count == 3 && !memcmp(infer_gguf_tensor(gguf, "c")->data, data + 2, 6));
    CHECK(gguf->value_count == 1 && infer_gguf_value(gguf, "text") && !infer_gguf_value(gguf, "split.count"));
    infer_gguf_free(gguf);
    CHECK(counts.live_bytes == 0);
}

static void a_wrong_part_is_named(void) {
    REQUIRE(write_part(0, 0, "a") && write_part(1, 1, "b"));
    CHECK(write_part(2, 2, "a") && opening_fails(part_paths[0], "'a' is in two parts"));
    CHECK(write_part(2, 1, "c") && opening_fails(part_paths[0], "00003-of-00003: it is another part"));
    CHECK(write_part(2, 3, "c") && opening_fails(part_paths[2], "out of range"));
    CHECK(!remove(part_paths[2]) && opening_fails(part_paths[0], "-00003-of-00003.gguf'"));
    CHECK(!remove(path) && !rename(part_paths[0], path) && opening_fails(path, "must end in -00001-of-00003.gguf"));
    remove(part_paths[1]);
}

static void overrides_replace_or_add_keys(void) {
    char key[] = "new";
    const infer_value overrides[] = {{.key = "f32", .type = INFER_VALUE_I64, .integer = 7},
                                     {.key = key, .type = INFER_VALUE_STRING, .string = {"first", 5}},
                                     {.key = key, .type = INFER_VALUE_STRING, .string = {"lasting", 4}},
                                     {.key = "text", .type = INFER_VALUE_BOOL}};
    infer_error err = {INFER_OK, ""};
    REQUIRE(write_sample(DATA_SIZE, DATA_SIZE, NULL, NULL));
    infer_gguf *gguf = infer_gguf_open(path, NULL, NULL);
    REQUIRE(gguf && infer__gguf_override(gguf, overrides, 3, NULL));
    key[0] = 'x';
    CHECK(gguf->value_count == INFER__COUNT(values) + 1 && infer_gguf_value(gguf, "f32")->number == 7);
    CHECK(!strcmp(infer_gguf_value(gguf, "new")->string.data, "last") &&
          infer_gguf_value(gguf, "u16")->integer == 65535);
    CHECK(!infer__gguf_override(gguf, &overrides[3], 1, &err) && strstr(err.message, "'text' must be a string"));
    CHECK(!infer__gguf_override(gguf, &values[8], 1, &err) && err.code == INFER_ERROR_ARGUMENT);
    infer_gguf_free(gguf);
}

int main(int argc, char **argv) {
    snprintf(path, sizeof path, "%s-\xe6\xa8\xa1\xc3\xa9.gguf", argc ? argv[0] : "test");
    snprintf(temporary_path, sizeof temporary_path, "%s.1.part", path);
    remove(temporary_path);
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)check_random(&seed);
    RUN(round_trips_in_pieces_of_any_size);
    RUN(a_failure_keeps_the_old_file);
    RUN(two_writers_do_not_share_a_temporary_file);
    RUN(bad_arguments_are_named);
    RUN(each_allocation_may_fail);
    RUN(any_part_opens_the_whole_model);
    RUN(a_wrong_part_is_named);
    RUN(overrides_replace_or_add_keys);
    remove(path);
    return check_summary();
}
