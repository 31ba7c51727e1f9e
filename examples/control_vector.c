/* Derives a control vector from pairs of prompts that differ in one way and end alike:
 *   cc -O2 -I. examples/control_vector.c -lm
 *   ./a.out model.gguf joy.gguf "I am overjoyed. Today" "I am miserable. Today" ...
 * It runs the model up to each layer in turn. A layer's direction is what it adds to the mean difference between the
 * pairs' last hidden states, so a strength of 1 adds about one such difference in all. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 4096, MAX_LAYERS = 256 };

typedef struct study {
    infer_row rows[MAX_TOKENS]; /* prompt i is sequence i */
    size_t count;
    uint32_t layers, width;
    float *differences; /* `width` for each layer */
    char architecture[32];
} study;

static void require(int holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void read_prompts(study *work, const infer_model_info *info, char **prompts) {
    infer_error err;
    int32_t ids[MAX_TOKENS];
    for (uint32_t i = 0; prompts[i]; i++) {
        const size_t count = infer_tokenize(info->tokenizer, prompts[i], strlen(prompts[i]), INFER_TOKENIZE_ADD_BOS_EOS,
                                            ids, MAX_TOKENS, &err);
        require(count && count <= MAX_TOKENS - work->count, err.code ? err.message : "a prompt is empty or too long");
        for (size_t k = 0; k < count; k++) work->rows[work->count++] = (infer_row){i, ids[k], INFER_WANT_NOTHING};
    }
    work->layers = info->layers;
    work->width = info->width;
    work->differences = calloc((size_t)info->layers * info->width, sizeof(float));
    require(work->differences && info->layers <= MAX_LAYERS, "the model is too large");
    snprintf(work->architecture, sizeof work->architecture, "%s", info->architecture);
}

static void run_up_to(study *work, const char *path, char **prompts, uint32_t layer) {
    infer_error err;
    infer_model *model = infer_load(path, &(infer_options){.device = "cpu", .end_layer = layer + 1}, &err);
    infer_context *context = model ? infer_context_new(model, NULL, &err) : NULL;
    require(context != NULL, err.message);
    const infer_model_info *info = infer_model_describe(model);
    if (!layer) read_prompts(work, info, prompts);
    float *hidden = calloc(work->count * info->hidden_out, sizeof(float));
    require(hidden != NULL, "out of memory");
    require(infer_eval_hidden(context, work->rows, work->count, NULL, hidden, &err), err.message);

    const float pairs = (float)(work->rows[work->count - 1].sequence + 1) / 2;
    for (size_t row = 0; row < work->count; row++) {
        const uint32_t prompt = work->rows[row].sequence;
        if (row + 1 < work->count && work->rows[row + 1].sequence == prompt) continue;
        for (size_t i = 0; i < work->width; i++)
            work->differences[(size_t)layer * work->width + i] +=
                hidden[row * info->hidden_out + i] / (prompt % 2 ? -pairs : pairs);
    }
    free(hidden);
    infer_context_free(context);
    infer_model_free(model);
}

/* The format has no direction for layer 0, and the last layer's would only bias the logits. */
static void write_vector(study *work, const char *path) {
    const uint32_t count = work->layers - 2;
    const infer_value values[] = {{.key = "general.architecture",
                                   .type = INFER_VALUE_STRING,
                                   .string = {"controlvector", strlen("controlvector")}},
                                  {.key = "controlvector.model_hint",
                                   .type = INFER_VALUE_STRING,
                                   .string = {work->architecture, strlen(work->architecture)}},
                                  {.key = "controlvector.layer_count", .type = INFER_VALUE_I32, .integer = count}};
    char names[MAX_LAYERS][24];
    infer_tensor tensors[MAX_LAYERS];
    for (uint32_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "direction.%u", i + 1);
        tensors[i] = (infer_tensor){names[i], INFER_TYPE_F32, 1, {work->width, 1, 1, 1}, NULL, 0};
    }
    const size_t floats = (size_t)count * work->width;
    float *directions = work->differences;
    for (size_t i = 0; i < floats; i++) directions[i] = directions[i + work->width] - directions[i];

    infer_error err;
    infer_gguf_writer *writer = infer_gguf_writer_new(path, values, 3, tensors, count, NULL, &err);
    if (writer && infer_gguf_write(writer, directions, floats * sizeof(float), &err)) infer_gguf_commit(writer, &err);
    infer_gguf_writer_free(writer);
    require(!err.code, err.message);
}

int main(int argc, char **argv) {
    require(argc >= 5 && argc % 2, "usage: control_vector MODEL OUTPUT MORE LESS [MORE LESS ...]");
    FILE *existing = fopen(argv[2], "rb");
    require(!existing, "the output file exists");
    study work = {0};
    run_up_to(&work, argv[1], argv + 3, 0);
    require(work.layers > 2, "the model has too few layers");
    for (uint32_t layer = 1; layer + 1 < work.layers; layer++) run_up_to(&work, argv[1], argv + 3, layer);
    write_vector(&work, argv[2]);
    free(work.differences);
    return 0;
}
