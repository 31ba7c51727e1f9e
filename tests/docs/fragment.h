/* The variables that a fragment of C in the docs may take for granted. It may also declare its own of these names. */
#include "infer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

infer_error err;
infer_options options;
infer_model *model;
infer_context *context, *chat, *other;
const infer_reply *reply;

const char *text = "{\"type\": \"string\"}";
const char *texts[] = {"Cats sleep all day.", "The Moon causes the tides."}, *prompts[] = {"Once upon", "Dear Sir,"};
size_t count = 2;
float scores[2];

enum { columns = 256, rows = 2, vector_count = 1, value_count = 1, tensor_count = 1 };
float blocks[columns * rows], inputs[columns], outputs[rows];
const infer_value values[] = {{.key = "general.name", .type = INFER_VALUE_STRING, .string = {"name", 4}}};
const infer_tensor tensors[] = {{"weights", INFER_TYPE_F32, 2, {columns, rows, 1, 1}, blocks, sizeof blocks}};

const char *run(const infer_tool_call *call) {
    return call->name ? "42" : "";
}

/* run.py wraps each function that can fail in this, so that a later call cannot hide an error. */
#define CHECKED(call)                                                                                                  \
    ({                                                                                                                 \
        __typeof__(call) result = call;                                                                                \
        if (err.code) exit(fprintf(stderr, "line %d: %s\n", __LINE__, err.message) != 0);                              \
        result;                                                                                                        \
    })

/* With a model that generates, `chat` has had one turn. */
void set_stage(const char *path) {
    model = CHECKED(infer_load(path, NULL, &err));
    context = CHECKED(infer_context_new(model, NULL, &err));
    if (strcmp(path, "model.gguf") != 0) return;
    const infer_context_options greedy = {.sampling.temperature = INFER_OFF, .when_full = INFER_FULL_DROP_TURNS};
    chat = CHECKED(infer_context_new(model, &greedy, &err));
    other = CHECKED(infer_context_new(model, NULL, &err));
    reply = infer_context_reply(chat);
    CHECKED(infer_prompt(context, "Once upon a time", &err));
    const char *tools = "[{\"type\": \"function\", \"function\": {\"name\": \"count_gold\"}}]";
    CHECKED(infer_set_chat(chat, &(infer_chat_options){.tools = tools}, &err));
    CHECKED(infer_say(chat, "How rich am I?", &err));
    while (CHECKED(infer_next(chat, &err))) continue;
}
