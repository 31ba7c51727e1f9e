/* Runs each example program, in a folder of its own, on a small model that knows one answer. */
#define _POSIX_C_SOURCE 200809L
/* NOLINTBEGIN(bugprone-suspicious-include): they share one copy of the library */
#define main hello_main
#include "../examples/hello.c"
#undef main
#define main chat_main
#include "../examples/chat.c"
#undef main
#define main json_main
#include "../examples/json.c"
#undef main
#define main tools_main
#include "../examples/tools.c"
#undef main
#define main save_state_main
#include "../examples/save_state.c"
#undef main
#define main batch_main
#include "../examples/batch.c"
#undef main
#define main search_main
#include "../examples/search.c"
#undef main
#define main control_vector_main
#include "../examples/control_vector.c"
#undef main
/* NOLINTEND(bugprone-suspicious-include) */

#include "puppet.h"

static void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) abort();
}

/* What the example prints, or "" if it fails. Frees the model's file. */
static const char *output_of(int (*example)(int argc, char **argv), tiny_file model) {
    static char output[4096];
    write_file("model.gguf", model.data, model.size);
    tiny_free(&model);
    FILE *capture = tmpfile();
    const int own_output = dup(STDOUT_FILENO);
    if (!capture || fflush(stdout) || dup2(fileno(capture), STDOUT_FILENO) < 0) abort();
    const int status = example(2, (char *[]){"example", "model.gguf", NULL});
    if (fflush(stdout) || dup2(own_output, STDOUT_FILENO) < 0 || close(own_output)) abort();
    rewind(capture);
    output[status ? 0 : fread(output, 1, sizeof output - 1, capture)] = '\0';
    fclose(capture);
    remove("model.gguf");
    return output;
}

enum { ASSISTANT = PUPPET_VOCABULARY - 2 };

static tiny_file greeter(void) {
    static const int32_t script[] = {ASSISTANT, PUPPET_A + 'h' - 'a', PUPPET_A + 'i' - 'a', TINY_EOS};
    return scripted_model(script, INFER__COUNT(script));
}

static void example_hello(void) {
    CHECK(!strcmp(output_of(hello_main, greeter()), "hi\n"));
}

static void example_chat(void) {
    write_file("input", "one\ntwo\n", 8);
    REQUIRE(freopen("input", "rb", stdin));
    CHECK(!strcmp(output_of(chat_main, greeter()), "hi\nhi\n"));
    remove("input");
}

static void example_json(void) {
    CHECK(strstr(output_of(json_main, greeter()), ", level "));
}

static void example_tools(void) {
    static const char *const markers[] = {"<|user|>",
                                          "<|assistant|>",
                                          "<|system|>",
                                          "<|tool|>",
                                          "<tool_call>",
                                          "</tool_call>",
                                          "{\"name\": \"count_gold\", \"arguments\": {}}",
                                          NULL};
    static const int32_t script[] = {ASSISTANT, PUPPET_VOCABULARY - 5, PUPPET_VOCABULARY - 7, PUPPET_VOCABULARY - 6,
                                     TINY_EOS};
    CHECK(strstr(output_of(tools_main, scripted_model_with(markers, script, INFER__COUNT(script))),
                 "[count_gold {}]\n[count_gold {}]\n"));
}

/* Tells a story that never ends. */
static tiny_file storyteller(void) {
    static const int32_t script[] = {TINY_FIRST_BYTE + ',', PUPPET_A + 'e' - 'a', PUPPET_A, PUPPET_A + 1,
                                     PUPPET_A + 'e' - 'a'};
    return scripted_model(script, INFER__COUNT(script));
}

static void example_save_state(void) {
    CHECK(!strcmp(output_of(save_state_main, storyteller()),
                  "abeabeabeabeabeabeab\n--\neabeabeabeabeabeabea\n--\neabeabeabeabeabeabea\n--\n"));
    CHECK(!remove("story.state"));
}

static void example_batch(void) {
    CHECK(strstr(output_of(batch_main, storyteller()), "\n4: eabeabeabeabeabeabeabeab\n"));
}

static tiny_file embedder;

static void example_search(void) {
    REQUIRE(embedder.size);
    CHECK(strstr(output_of(search_main, embedder), "  The Moon's pull causes the tides.\n"));
}

static void example_control_vector(void) {
    tiny_spec spec = tiny_default("llama");
    spec.layers = 4;
    tiny_file file = tiny_build(&spec);
    write_file("model.gguf", file.data, file.size);
    CHECK(!control_vector_main(5, (char *[]){"example", "model.gguf", "vector.gguf", "yes.", "no.", NULL}));
    infer_model *model = tiny_load(&file, "cpu", NULL);
    infer_adapter *vector = infer_adapter_load(model, "vector.gguf", NULL);
    CHECK(vector && vector->directions[2] && *(const float *)vector->directions[2]->data != 0);
    infer_adapter_free(vector);
    infer_model_free(model);
    tiny_free(&file);
    CHECK(!remove("model.gguf") && !remove("vector.gguf"));
}

static tiny_file read_file(const char *path) {
    tiny_file contents = {NULL, 0};
    char block[4096];
    FILE *file = fopen(path, "rb");
    for (size_t size; file && (size = fread(block, 1, sizeof block, file));) tiny_append(&contents, block, size);
    if (file) fclose(file);
    return contents;
}

int main(void) {
    embedder = read_file("tests/fixtures/bert-mean.gguf");
    char folder[] = "/tmp/infer-test-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) return 1;
    RUN(example_hello);
    RUN(example_chat);
    RUN(example_json);
    RUN(example_tools);
    RUN(example_save_state);
    RUN(example_batch);
    RUN(example_control_vector);
    RUN(example_search);
    return rmdir(folder) || check_summary();
}
