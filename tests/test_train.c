/* The trainer's arithmetic: its gradients against finite differences, and its logits against the library's. Given a
 * folder, it leaves a model, a text, and the trainer's ids and logits there, for tests/peer/training.py. */
#include "../examples/train/train.h"

#include "check.h"

#include <unistd.h>

static const char sentences[] = "The cat sat on the mat, and the naïve dog's 12 bones lay in the hall.\n\n"
                                "<|im_start|>user\nWhat is that? 猫と犬<|im_end|>\n<|endoftext|>";
/* Wider than one head, and deeper than one panel of a product. */
static const shape small = {.vocabulary = 320, .context = 64, .layers = 2, .width = 64, .hidden = 160};

static char *text;
static vocabulary words;
static metadata description;
static tokens all;
static trainer run;

/* A few steps take the gains away from 1 and make attention uneven. */
static void prepare(void) {
    char *twice = joined(sentences, sentences);
    text = joined(twice, twice);
    free(twice);
    words = vocabulary_learn(text, small.vocabulary);
    description = model_describe(small, &words, NULL);
    infer_tokenizer *tokenizer = model_tokenizer("model.gguf", &description);
    all = text_tokenize(text, tokenizer);
    infer_tokenizer_free(tokenizer);
    trainer_start(&run, small, 2, 1);
    for (int i = 0; i < 6; i++) trainer_step(&run, all, 1, 0.004f);
    memcpy(run.networks->window, all.ids, (small.context + 1) * sizeof *all.ids);
}

static void train_learns_whole_words(void) {
    int found = 0;
    for (int i = 0; i < words.size; i++) {
        found += !strcmp(words.names[i].data, "Ġthe");
        CHECK(words.kinds[i] != INFER_TOKEN_NORMAL || !strstr(words.names[i].data, "<|"));
    }
    CHECK(found == 1 && all.count < strlen(text) / 2);
}

static double loss_after_moving(network *net, node *weights, const float *direction, float distance) {
    const size_t count = weights->rows * weights->columns;
    float *kept = memcpy(allocate(count, sizeof *kept), weights->value, count * sizeof *kept);
    for (size_t i = 0; i < count; i++) weights->value[i] += distance * direction[i];
    network_forward(net);
    memcpy(weights->value, kept, count * sizeof *kept);
    free(kept);
    return net->loss;
}

/* Along the gradient, which finds a wrong size, and along a random direction, which finds a missing part. */
static void train_gradients_match_finite_differences(void) {
    network *net = run.networks;
    network_forward(net);
    network_backward(net);
    float *gradients = allocate(net->weight_count, sizeof(float)),
          *direction = allocate(net->weight_count, sizeof(float));
    memcpy(gradients, net->gradients, net->weight_count * sizeof(float));
    uint64_t seed = 1;
    double worst = 0;
    for (node *n = net->nodes; n <= net->logits; n++) {
        if (n->operation) continue;
        const size_t count = n->rows * n->columns;
        const float *gradient = gradients + (n->value - net->weights);
        double square = 0;
        for (size_t i = 0; i < count; i++) square += (double)gradient[i] * gradient[i];
        const double typical = sqrt(square / (double)count);
        for (int is_random = 0; is_random < 2; is_random++) {
            double slope = 0;
            for (size_t i = 0; i < count; i++) {
                direction[i] = !is_random ? (float)(gradient[i] / sqrt(square)) : check_random(&seed) & 1 ? 1 : -1;
                slope += (double)direction[i] * gradient[i];
            }
            /* Either way, the slope should be about as large as the gradient is long. */
            const float distance = is_random && n->rows > 1 ? 0.0005f : 0.01f;
            const double rise =
                loss_after_moving(net, n, direction, distance) - loss_after_moving(net, n, direction, -distance);
            const double error = fabs(rise / (2 * distance) - slope) / (typical * sqrt((double)count));
            if (!CHECK(error < 0.01)) printf("    %s: %g, not %g\n", n->name, slope, rise / (2 * distance));
            worst = fmax(worst, error);
        }
    }
    printf("    the worst error is %.1e of a gradient's length\n", worst);
    free(gradients);
    free(direction);
}

static void train_logits_are_the_librarys(void) {
    network *net = run.networks;
    network_forward(net);
    model_write("model.gguf", &description, net, INFER_TYPE_F32);
    infer_model *model = infer_load("model.gguf", &(infer_options){.device = "reference"}, NULL);
    infer_context *context = infer_context_new(model, NULL, NULL);
    double worst = 0;
    for (size_t t = 0; t < net->logits->rows; t++) {
        if (!CHECK(infer_eval(context, &(infer_row){0, net->window[t], INFER_WANT_LOGITS}, 1, NULL))) break;
        const float *logits = infer_logits(context, 0, NULL), *own = net->logits->value + t * net->logits->columns;
        for (int i = 0; i < small.vocabulary; i++)
            worst = fmax(worst, isnan(own[i]) ? INFINITY : fabsf(logits[i] - own[i]));
    }
    printf("    the logits differ by at most %.1e\n", worst);
    CHECK(worst < 1e-4);
    infer_context_free(context);
    infer_model_free(model);
}

static void leave(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) abort();
}

int main(int argc, char **argv) {
    char scratch[] = "/tmp/infer-test-XXXXXX";
    const char *folder = argc > 1 ? argv[1] : mkdtemp(scratch);
    if (!folder || chdir(folder)) return 1;
    prepare();
    RUN(train_learns_whole_words);
    RUN(train_gradients_match_finite_differences);
    RUN(train_logits_are_the_librarys);
    if (argc > 1) {
        leave("text", text, strlen(text));
        leave("ids", all.ids, all.count * sizeof *all.ids);
        leave("logits", run.networks->logits->value, sizeof(float) * small.context * small.vocabulary);
    } else {
        remove("model.gguf");
        rmdir(folder);
    }
    return check_summary();
}
