/* Pipelines one model over several processes, each of which loads only its share of the layers:
 *
 *     mpicc -O2 -I. examples/mpi.c -lm && mpirun -n 3 ./a.out model.gguf "Once upon a time" [TOKENS]
 *
 * Hidden states go from each rank to the next, and the last rank chooses each token and tells the others. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A rank works on one piece of a prompt while the next rank works on the piece before. */
#ifndef PIECE_TOKENS
#define PIECE_TOKENS 256
#endif

typedef struct stage {
    int rank, ranks;
    infer_model *model;
    const infer_model_info *info;
    infer_context *context;
    float *in, *out;
} stage;

/* One rank's failure ends them all. MPI's own errors do that by default. */
static void require(int holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "mpi: %s\n", message);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static uint32_t count_layers(const char *path) {
    infer_error err;
    const infer_options mapped_only = {.device = "cpu"};
    infer_model *model = infer_load(path, &mapped_only, &err);
    require(model != NULL, err.message);
    const uint32_t layers = infer_model_describe(model)->layers;
    infer_model_free(model);
    return layers;
}

static void load_share(stage *own, const char *path) {
    const uint32_t layers = count_layers(path), rank = (uint32_t)own->rank, ranks = (uint32_t)own->ranks;
    require(ranks <= layers, "there are more ranks than layers");
    const infer_options options = {.first_layer = layers * rank / ranks,
                                   .end_layer = rank + 1 < ranks ? layers * (rank + 1) / ranks : 0};
    const infer_context_options greedy = {
        .batch_rows = PIECE_TOKENS, .batch_outputs = 1, .sampling.temperature = INFER_OFF};
    infer_error err;
    own->model = infer_load(path, &options, &err);
    own->context = own->model ? infer_context_new(own->model, &greedy, &err) : NULL;
    require(own->context != NULL, err.message);
    own->info = infer_model_describe(own->model);
    own->in = malloc(sizeof(float) * PIECE_TOKENS * (own->info->hidden_in + 1));
    own->out = malloc(sizeof(float) * PIECE_TOKENS * (own->info->hidden_out + 1));
    require(own->in && own->out, "out of memory");
}

/* Takes the tokens through this rank's layers, and returns the one that follows them. */
static int32_t read_tokens(const stage *own, const int32_t *tokens, size_t count) {
    const int is_last = own->rank + 1 == own->ranks;
    infer_error err;
    for (size_t at = 0; at < count; at += PIECE_TOKENS) {
        const size_t size = count - at < PIECE_TOKENS ? count - at : PIECE_TOKENS;
        infer_row rows[PIECE_TOKENS];
        for (size_t i = 0; i < size; i++)
            rows[i] =
                (infer_row){0, tokens[at + i], is_last && at + i + 1 == count ? INFER_WANT_TOKEN : INFER_WANT_NOTHING};
        if (own->rank) {
            MPI_Recv(own->in, (int)(size * own->info->hidden_in), MPI_FLOAT, own->rank - 1, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
        require(infer_eval_hidden(own->context, rows, size, own->in, own->out, &err), err.message);
        if (!is_last)
            MPI_Send(own->out, (int)(size * own->info->hidden_out), MPI_FLOAT, own->rank + 1, 0, MPI_COMM_WORLD);
    }
    int32_t token = is_last ? infer_sample(own->context, 0, &err) : 0;
    require(token >= 0, err.message);
    MPI_Bcast(&token, 1, MPI_INT32_T, own->ranks - 1, MPI_COMM_WORLD);
    return token;
}

static void generate(const stage *own, const char *prompt, long most) {
    const infer_tokenizer *tokenizer = own->info->tokenizer;
    infer_error err;
    const size_t count = infer_tokenize(tokenizer, prompt, strlen(prompt), INFER_TOKENIZE_ADD_BOS_EOS, NULL, 0, &err);
    require(count != 0, err.code ? err.message : "the prompt is empty");
    int32_t *tokens = malloc(count * sizeof *tokens), token = 0;
    require(tokens != NULL, "out of memory");
    require(infer_tokenize(tokenizer, prompt, strlen(prompt), INFER_TOKENIZE_ADD_BOS_EOS, tokens, count, &err) != 0,
            err.message);
    for (long i = 0; i < most; i++) {
        token = i ? read_tokens(own, &token, 1) : read_tokens(own, tokens, count);
        const infer_token_info piece = infer_tokenizer_token(tokenizer, token);
        if (piece.ends_generation) break;
        if (own->rank || piece.kind == INFER_TOKEN_CONTROL) continue;
        fwrite(piece.bytes.data, 1, piece.bytes.length, stdout);
        fflush(stdout);
    }
    if (!own->rank) putchar('\n');
    free(tokens);
}

int main(int argc, char **argv) {
    stage own = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &own.ranks);
    require(argc == 3 || argc == 4, "usage: mpirun -n RANKS mpi MODEL PROMPT [TOKENS]");
    load_share(&own, argv[1]);
    generate(&own, argv[2], argc == 4 ? strtol(argv[3], NULL, 10) : 128);
    free(own.in);
    free(own.out);
    infer_context_free(own.context);
    infer_model_free(own.model);
    MPI_Finalize();
    return 0;
}
