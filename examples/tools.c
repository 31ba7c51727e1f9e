/* Lets the model call a function:  cc -O2 -I. examples/tools.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>
#include <string.h>

static const char tools[] = "[{\"type\": \"function\", \"function\": {\"name\": \"count_gold\","
                            " \"description\": \"Tells how much gold the player has\","
                            " \"parameters\": {\"type\": \"object\", \"properties\": {}}}}]";

int main(int argc, char **argv) {
    infer_error err;
    infer_chat_options options = {0};
    options.tools = tools;
    infer_model *model = infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err);
    infer_context *chat = model ? infer_context_new(model, NULL, &err) : NULL;
    const infer_reply *reply = infer_context_reply(chat);
    if (chat && infer_set_chat(chat, &options, &err)) infer_add_message(chat, "user", "How rich am I?", &err);

    for (int round = 0; round < 4 && !err.code && infer_say(chat, NULL, &err); round++) {
        for (const char *text; (text = infer_next(chat, &err));) fputs(text, stdout);
        if (reply->finish != INFER_FINISH_TOOL_CALLS) break;
        for (size_t i = 0; i < reply->call_count && !err.code; i++) {
            printf("[%s %s]\n", reply->calls[i].name, reply->calls[i].arguments);
            infer_add_message(chat, "tool", strcmp(reply->calls[i].name, "count_gold") ? "no such tool" : "42", &err);
        }
    }
    putchar('\n');
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(chat);
    infer_model_free(model);
    return err.code != INFER_OK;
}
