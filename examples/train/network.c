/* A llama as a list of nodes. Running them in order gives the loss, and running them backwards its gradient. */
#include "train.h"

enum { NODES_A_LAYER = 24, OTHER_NODES = 5 };

/* With GGUF's name for them. A `layer` of -1 is none. */
static node *weights(network *net, int layer, const char *name, size_t rows, size_t columns) {
    node *out = &net->nodes[net->node_count++];
    *out = (node){.rows = rows, .columns = columns};
    if (layer < 0) snprintf(out->name, sizeof out->name, "%s.weight", name);
    if (layer >= 0) snprintf(out->name, sizeof out->name, "blk.%d.%s.weight", layer, name);
    net->weight_count += rows * columns;
    net->scratch_count += rows * columns;
    return out;
}

static node *apply(network *net, const operation *what, node *a, node *b, node *c) {
    node *out = &net->nodes[net->node_count++];
    *out = (node){what, a, b, c, .rows = net->shape.context, .columns = what == &PROJECT ? b->rows : a->columns};
    net->scratch_count += 2 * out->rows * out->columns;
    return out;
}

static node *normalized(network *net, node *x, int layer, const char *name) {
    return apply(net, &NORMALIZE, x, weights(net, layer, name, 1, x->columns), NULL);
}

static node *projected(network *net, node *x, int layer, const char *name, size_t outputs) {
    return apply(net, &PROJECT, x, weights(net, layer, name, outputs, x->columns), NULL);
}

static node *rotated(network *net, node *x) {
    node *out = apply(net, &ROTATE, x, NULL, NULL);
    out->saved = allocate(out->rows * HEAD_SIZE, sizeof(float));
    for (size_t position = 0; position < out->rows; position++) {
        for (size_t i = 0; i < HEAD_SIZE; i += 2) {
            const double angle = (double)position * pow(ROPE_BASE, -(double)i / HEAD_SIZE);
            out->saved[position * HEAD_SIZE + i] = (float)cos(angle);
            out->saved[position * HEAD_SIZE + i + 1] = (float)sin(angle);
        }
    }
    return out;
}

static node *attended(network *net, node *queries, node *keys, node *values) {
    node *out = apply(net, &ATTEND, queries, keys, values);
    out->saved = allocate((out->columns / HEAD_SIZE + 1) * out->rows * out->rows, sizeof(float));
    return out;
}

network network_new(shape size) {
    network built = {size, allocate((size_t)size.layers * NODES_A_LAYER + OTHER_NODES, sizeof(node)),
                     .window = allocate(size.context + 1, sizeof(int32_t))};
    network *net = &built;
    node *embedding = weights(net, -1, "token_embd", size.vocabulary, size.width);
    node *x = apply(net, &EMBED, embedding, NULL, NULL);
    x->ids = net->window;
    for (int layer = 0; layer < size.layers; layer++) {
        node *h = normalized(net, x, layer, "attn_norm");
        node *queries = rotated(net, projected(net, h, layer, "attn_q", size.width));
        node *keys = rotated(net, projected(net, h, layer, "attn_k", size.width));
        node *values = projected(net, h, layer, "attn_v", size.width);
        h = attended(net, queries, keys, values);
        x = apply(net, &ADD, x, projected(net, h, layer, "attn_output", size.width), NULL);

        h = normalized(net, x, layer, "ffn_norm");
        node *gates = projected(net, h, layer, "ffn_gate", size.hidden);
        h = apply(net, &GATE, gates, projected(net, h, layer, "ffn_up", size.hidden), NULL);
        x = apply(net, &ADD, x, projected(net, h, layer, "ffn_down", size.width), NULL);
    }
    net->logits = apply(net, &PROJECT, normalized(net, x, -1, "output_norm"), embedding, NULL);
    net->gradients = net->scratch = allocate(net->scratch_count, sizeof(float));
    return built;
}

void network_bind(network *net, float *shared) {
    net->weights = shared;
    float *spare = net->scratch + net->weight_count;
    for (node *n = net->nodes; n <= net->logits; n++) {
        const size_t count = n->rows * n->columns;
        n->value = n->operation ? spare : shared;
        n->gradient = n->operation ? spare + count : net->gradients + (shared - net->weights);
        if (n->operation) spare += 2 * count;
        if (!n->operation) shared += count;
    }
}

/* Gains start at 1, and matrices small and uniform. Attention starts out passing on what it looks at, and the embedding
 * large enough to be told apart: without that, a short run never learns to repeat a name from earlier in the text. */
void network_randomize(network *net, uint64_t seed) {
    for (node *n = net->nodes; n <= net->logits; n++) {
        if (n->operation) continue;
        const float range = (n == net->nodes ? 2 : 0.5f) / sqrtf(n->columns);
        for (size_t i = 0; i < n->rows * n->columns; i++)
            n->value[i] = n->rows == 1 ? 1 : range * ((float)(next_random(&seed) >> 40) / (1 << 23) - 1);
        if (strstr(n->name, "attn_v") || strstr(n->name, "attn_output"))
            for (size_t i = 0; i < n->rows; i++) n->value[i * n->columns + i] += 0.7f;
    }
}

/* The loss is the mean cross-entropy. Its gradient by the logits is their softmax, less 1 at the target. */
void network_forward(network *net) {
    memset(net->scratch, 0, net->scratch_count * sizeof(float));
    for (node *n = net->nodes; n <= net->logits; n++)
        if (n->operation) n->operation->forward(n);

    const size_t positions = net->logits->rows, choices = net->logits->columns;
    net->loss = 0;
    for (size_t t = 0; t < positions; t++) {
        float *row =
            memcpy(net->logits->gradient + t * choices, net->logits->value + t * choices, choices * sizeof *row);
        softmax(row, choices);
        net->loss -= log((double)row[net->window[t + 1]]) / (double)positions;
        row[net->window[t + 1]] -= 1;
        for (size_t i = 0; i < choices; i++) row[i] /= positions;
    }
}

void network_backward(network *net) {
    for (node *n = net->logits; n > net->nodes; n--)
        if (n->operation) n->operation->backward(n);
}

void network_free(network *net) {
    for (node *n = net->nodes; n <= net->logits; n++) free(n->saved);
    free(net->nodes);
    free(net->scratch);
    free(net->window);
}
