/* `infer convert`: a Hugging Face folder becomes a GGUF file. */
#include "convert.h"

#include <string.h>
#include <sys/stat.h>

/* A slip of tab completion must not replace the model's own weights. */
static void refuse_to_replace_other_files(const char *path) {
    struct stat status;
    if (stat(path, &status) || !status.st_size) return;
    char magic[4];
    FILE *file = fopen(path, "rb");
    const int is_gguf = file && fread(magic, sizeof magic, 1, file) == 1 && !memcmp(magic, "GGUF", sizeof magic);
    if (file) fclose(file);
    if (!is_gguf) cli_fail("'%s' exists and is not a GGUF file; remove it or choose another name", path);
}

/* The last part of the folder's path. */
static void put_name(conversion *job) {
    size_t end = strlen(job->folder);
    while (end && strchr("/\\", job->folder[end - 1])) end--;
    size_t start = end;
    while (start && !strchr("/\\", job->folder[start - 1])) start--;
    if (start == end || job->folder[start] == '.') return;
    put_text(job, "general.name", convert_format(job, "%.*s", (int)(end - start), job->folder + start));
}

int command_convert(int argc, char **argv) {
    static const char *const type_names[] = {"f32", "f16", "q8_0", NULL};
    static const struct {
        infer_type type;
        uint32_t file_type; /* GGUF numbers these apart from the types */
    } types[] = {{INFER_TYPE_F32, 0}, {INFER_TYPE_F16, 1}, {INFER_TYPE_Q8_0, 7}};

    conversion job = {0};
    const char *path = NULL, *type_name = "f16";
    const cli_option options[] = {
        {"FOLDER", NULL, CLI_TEXT, &job.folder, "A Hugging Face model: config.json, tokenizer.json and safetensors"},
        {"OUT", NULL, CLI_TEXT, &path, "The GGUF file to write"},
        {"--outtype", "TYPE", CLI_TEXT, &type_name, "f32, f16 or q8_0 (default: f16)"},
        {0},
    };
    cli_parse(argc, argv, options);
    const int choice = cli_choice("--outtype", type_name, type_names);
    refuse_to_replace_other_files(path);

    convert_config(&job);
    put_name(&job);
    put_u32(&job, "general.file_type", types[choice].file_type);
    put_u32(&job, "general.quantization_version", 2);
    convert_tokenizer(&job);
    convert_tensors(&job, path, types[choice].type);
    convert_release(&job);
    return 0;
}
