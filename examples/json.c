/* Gets a reply that fits a schema:  cc -O2 -I. examples/json.c -lm && ./a.out [model.gguf] */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>
#include <string.h>

static const char schema[] =
    "{\"type\": \"object\", \"required\": [\"name\", \"level\"], \"additionalProperties\": false,"
    " \"properties\": {\"name\": {\"type\": \"string\", \"maxLength\": 24},"
    " \"level\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 20}}}";

int main(int argc, char **argv) {
    infer_error err;
    infer_constraint *constraint = infer_constraint_from_schema(schema, sizeof schema - 1, NULL, &err);
    infer_context_options options = {0};
    options.sampling.constraint = constraint;
    infer_model *model = constraint ? infer_load(argc > 1 ? argv[1] : "models/tiny.gguf", NULL, &err) : NULL;
    infer_context *chat = model ? infer_context_new(model, &options, &err) : NULL;
    if (chat && infer_say(chat, "Invent a monster. Give its name and level as JSON.", &err)) {
        while (infer_next(chat, &err)) continue;
    }
    if (!err.code) {
        const char *text = infer_context_reply(chat)->content;
        const infer_json *monster = infer_json_parse(text, strlen(text), NULL, &err);
        if (monster) {
            printf("%s, level %d\n", infer_json_get(monster, "name")->string.data,
                   (int)infer_json_get(monster, "level")->number);
        }
        infer_json_free(monster);
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    infer_context_free(chat);
    infer_model_free(model);
    infer_constraint_free(constraint);
    return err.code != INFER_OK;
}
