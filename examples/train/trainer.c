/* One step of training: a batch of windows, each on a thread of its own, and then AdamW. */
#include "train.h"

#include <pthread.h>
#include <unistd.h>

#define MEAN_DECAY 0.9f
#define SQUARE_DECAY 0.98f
#define WEIGHT_DECAY 0.1f
#define MAX_GRADIENT_LENGTH 1.0f

/* Most systems grant any allocation, and kill the program when it is used. */
static void require_room(shape size, int batch) {
    const double width = size.width, hidden = size.hidden, context = size.context;
    const double weights = width * (size.vocabulary + size.layers * (4 * width + 3 * hidden));
    const double for_a_token =
        2.0 * size.vocabulary + size.layers * (24 * width + 6 * hidden + context * width / HEAD_SIZE);
    const double needed = sizeof(float) * (3 * weights + batch * (weights + context * for_a_token));
    const double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (present > 0 && needed > present)
        fail("these sizes need about %.0f GB, and this machine has %.0f: lower them, or --batch", needed / 1e9,
             present / 1e9);
}

void trainer_start(trainer *run, shape size, int batch, uint64_t seed) {
    require_room(size, batch);
    *run = (trainer){.batch = batch};
    for (int i = 0; i < batch; i++) run->networks[i] = network_new(size);
    const size_t count = run->networks->weight_count;
    run->weights = allocate(3 * count, sizeof(float));
    run->means = run->weights + count;
    run->squares = run->means + count;
    for (int i = 0; i < batch; i++) network_bind(&run->networks[i], run->weights);
    network_randomize(run->networks, seed);
}

static void *measure(void *net) {
    network_forward(net);
    return NULL;
}

static void *differentiate(void *net) {
    network_forward(net);
    network_backward(net);
    return NULL;
}

static double run_batch(trainer *run, tokens text, uint64_t seed, void *(*work)(void *net)) {
    pthread_t threads[MAX_BATCH];
    for (int i = 0; i < run->batch; i++) {
        network *net = &run->networks[i];
        text_pick_window(text, net->shape.context, &seed, net->window);
        if (pthread_create(&threads[i], NULL, work, net)) fail("cannot start a thread");
    }
    double loss = 0;
    for (int i = 0; i < run->batch; i++) {
        pthread_join(threads[i], NULL);
        loss += run->networks[i].loss / run->batch;
    }
    return loss;
}

double trainer_measure(trainer *run, tokens text, uint64_t seed) {
    return run_batch(run, text, seed, measure);
}

/* Sums the gradients into the first network's, in a fixed order, so the number of processors changes nothing. Returns
 * the factor that makes that sum their mean, or shorter if the mean is too long. */
static float gather_gradients(trainer *run) {
    const size_t count = run->networks->weight_count;
    float *sum = run->networks->gradients;
    for (const network *net = run->networks + 1; net < run->networks + run->batch; net++)
        for (size_t i = 0; i < count; i++) sum[i] += net->gradients[i];
    double square = 0;
    for (size_t i = 0; i < count; i++) square += (double)sum[i] * sum[i];
    if (!isfinite(square)) fail("the gradient overflowed at step %d: lower --rate", run->step);
    return 1 / fmaxf(run->batch, (float)sqrt(square) / MAX_GRADIENT_LENGTH);
}

double trainer_step(trainer *run, tokens text, uint64_t seed, float rate) {
    run->step++;
    /* The windows depend on the step's number alone, so a checkpoint need not hold a random state. */
    const double loss = run_batch(run, text, seed << 32 | (uint64_t)run->step, differentiate);
    const float scale = gather_gradients(run);
    const float mean_bias = 1 - powf(MEAN_DECAY, run->step), square_bias = 1 - powf(SQUARE_DECAY, run->step);
    for (const node *n = run->networks->nodes; n <= run->networks->logits; n++) {
        if (n->operation) continue;
        float *means = run->means + (n->value - run->weights), *squares = run->squares + (n->value - run->weights);
        const float decay = n->rows > 1 ? WEIGHT_DECAY : 0; /* gains do not decay */
        for (size_t i = 0; i < n->rows * n->columns; i++) {
            const float gradient = n->gradient[i] * scale;
            means[i] += (1 - MEAN_DECAY) * (gradient - means[i]);
            squares[i] += (1 - SQUARE_DECAY) * (gradient * gradient - squares[i]);
            const float direction = means[i] / mean_bias / (sqrtf(squares[i] / square_bias) + 1e-8f);
            n->value[i] -= rate * (direction + decay * n->value[i]);
        }
    }
    return loss;
}

void trainer_free(trainer *run) {
    for (int i = 0; i < run->batch; i++) network_free(&run->networks[i]);
    free(run->weights);
}
