/* Scores texts against a question:  cc -O2 -I. examples/search.c -lm && ./a.out embedder.gguf "Who purrs?" */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const texts[] = {"Cats sleep for most of the day.", "Bread rises because yeast makes gas.",
                                    "The Moon's pull causes the tides."};
enum { COUNT = sizeof texts / sizeof *texts };

int main(int argc, char **argv) {
    infer_error err;
    const char *question = argc > 2 ? argv[2] : "Why does the sea rise and fall?";
    const infer_embed_options as_documents = {.role = INFER_TEXT_DOCUMENT}, as_query = {.role = INFER_TEXT_QUERY};
    infer_model *model = infer_load(argc > 1 ? argv[1] : "embedder.gguf", NULL, &err);
    infer_context *context = model ? infer_context_new(model, NULL, &err) : NULL;
    const size_t size = infer_embedding_size(model);
    float *vectors = malloc(((COUNT + 1) * size + 1) * sizeof *vectors); /* the question's, then the texts' */
    if (context && infer_embed(context, &question, 1, &as_query, vectors, &err) &&
        infer_embed(context, texts, COUNT, &as_documents, vectors + size, &err)) {
        for (size_t i = 0; i < COUNT; i++)
            printf("%.3f  %s\n", infer_similarity(vectors, vectors + (i + 1) * size, size), texts[i]);
    }
    if (err.code) fprintf(stderr, "%s\n", err.message);
    free(vectors);
    infer_context_free(context);
    infer_model_free(model);
    return err.code != INFER_OK;
}
