/* Trains a small llama on a text file. docs/training.md is its manual, and main.c is the place to start reading. */
#ifndef TRAIN_H
#define TRAIN_H

#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE /* for _SC_PHYS_PAGES */
#include "infer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every size of a matrix is a multiple of BLOCK, which suits both vector registers and Q8_0. */
enum { BLOCK = 32, HEAD_SIZE = 32, MAX_LAYERS = 32, MAX_BATCH = 64 };
#define NORM_EPSILON 1e-5f
#define ROPE_BASE 10000.0f

typedef struct shape {
    int vocabulary, context, layers, width, hidden;
} shape;

/* ---- support.c: a failure ends the program with one line ---- */

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
void require_ok(const infer_error *err);
void *allocate(size_t count, size_t size); /* zeroed */
char *joined(const char *first, const char *second);
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size);
uint64_t next_random(uint64_t *state);

/* ---- vocabulary.c: byte-level BPE ---- */

/* Ids 0 to 255 are the bytes. The control tokens follow, and then the merges. */
enum { END_OF_TEXT = 256, TURN_START, TURN_END, FIRST_MERGE };

typedef struct vocabulary {
    int size, merge_count;
    infer_string *names, *merges; /* as GGUF spells them */
    int32_t *kinds;
} vocabulary;

vocabulary vocabulary_learn(const char *text, int size);
void vocabulary_free(vocabulary *words);

/* ---- text.c ---- */

typedef struct tokens {
    int32_t *ids;
    size_t count;
} tokens;

char *text_read(const char *path);
tokens text_tokenize(const char *text, const infer_tokenizer *tokenizer);
/* Stores END_OF_TEXT and `length` tokens from a random place. The text must be longer than that. */
void text_pick_window(tokens text, int length, uint64_t *random, int32_t *window);

/* ---- matrix.c ---- */

typedef struct matrix {
    float *data;
    size_t rows, columns, row_step, column_step;
} matrix;

matrix transposed(matrix m);
/* sum += a b. The rows of `sum` must be contiguous. */
void add_product(matrix sum, matrix a, matrix b);

/* ---- operations.c: each has a row for each position, and adds to its output or to its inputs' gradients ---- */

typedef struct node node;
typedef struct operation {
    void (*forward)(node *out), (*backward)(node *out);
} operation;

struct node {
    const operation *operation; /* NULL for weights */
    node *a, *b, *c;            /* the inputs */
    size_t rows, columns;
    float *value, *gradient, *saved;
    const int32_t *ids; /* that an embedding looks up */
    char name[40];      /* of weights */
};

extern const operation EMBED, NORMALIZE, PROJECT, ROTATE, ATTEND, GATE, ADD;
void softmax(float *row, size_t count);

/* ---- network.c ---- */

typedef struct network {
    shape shape;
    node *nodes, *logits;
    size_t node_count, weight_count;
    float *weights, *gradients; /* of all the weights, in the nodes' order */
    float *scratch;             /* what a pass starts from zero: those gradients, and the other nodes' numbers */
    size_t scratch_count;
    int32_t *window; /* context + 1 tokens, each the target of the one before */
    double loss;     /* in nats a token */
} network;

/* The caller points `weights` at weight_count floats with network_bind. Networks may share them. */
network network_new(shape size);
void network_bind(network *net, float *weights);
void network_randomize(network *net, uint64_t seed);
void network_forward(network *net);
void network_backward(network *net);
void network_free(network *net);

/* ---- trainer.c: batches and Adam ---- */

typedef struct trainer {
    network networks[MAX_BATCH]; /* one for each window of a batch */
    int batch, step;
    float *weights, *means, *squares; /* Adam's moments follow the weights, in one allocation */
} trainer;

void trainer_start(trainer *run, shape size, int batch, uint64_t seed);
/* Both return the batch's loss. The first learns nothing. */
double trainer_measure(trainer *run, tokens text, uint64_t seed);
double trainer_step(trainer *run, tokens text, uint64_t seed, float rate);
void trainer_free(trainer *run);

/* ---- model_file.c ---- */

typedef struct metadata {
    infer_value values[32];
    size_t count;
} metadata;

void put_integer(metadata *list, const char *key, infer_value_type type, int64_t integer);
void put_array(metadata *list, const char *key, infer_value_type type, const void *elements, size_t count);
/* `chat_template` may be NULL. */
metadata model_describe(shape size, const vocabulary *words, const char *chat_template);
void model_write(const char *path, const metadata *list, const network *net, infer_type type);
/* The library's tokenizer for this model, by way of a temporary file beside `path`. */
infer_tokenizer *model_tokenizer(const char *path, const metadata *list);

/* ---- checkpoint.c ---- */

void checkpoint_save(const char *path, metadata list, const trainer *run, uint64_t text_hash);
void checkpoint_load(const char *path, const metadata *list, trainer *run, uint64_t text_hash);

#endif
