/* The options, and the loop: read the text, learn its vocabulary, take steps, write the model. */
#include "train.h"

#include <getopt.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { HELD_OUT_SHARE = 20, HELD_OUT_BATCHES = 4 };

static shape size = {.vocabulary = 1024, .context = 256, .layers = 4, .width = 128, .hidden = 256};
static int steps = 1000, batch = 8, report_every = 100, seed = 1;
static float peak_rate = 0.002f;
static const char *template_path;
static volatile sig_atomic_t interrupted;

static const struct setting {
    const char *name, *meaning;
    int *value, least, most, multiple_of;
} settings[] = {
    {"vocabulary", "tokens that the model knows", &size.vocabulary, 288, 8192, BLOCK},
    {"context", "tokens in a window", &size.context, BLOCK, 2048, BLOCK},
    {"layers", "layers", &size.layers, 1, MAX_LAYERS, 1},
    {"width", "numbers for each token between the layers", &size.width, BLOCK, 1024, BLOCK},
    {"hidden", "the same inside a feed-forward network", &size.hidden, BLOCK, 4096, BLOCK},
    {"steps", "steps in all", &steps, 1, 1000000000, 1},
    {"batch", "windows in a step, and so threads", &batch, 1, MAX_BATCH, 1},
    {"report", "steps between reports, each with a checkpoint", &report_every, 1, 1000000000, 1},
    {"seed", "for the first weights and the windows", &seed, 0, 1000000000, 1},
};
enum { SETTINGS = sizeof settings / sizeof *settings, RATE = SETTINGS, TEMPLATE, HELP, OPTIONS };

static void print_help(void) {
    puts("usage: infer-train TEXT MODEL.gguf [OPTIONS]\n\nTrains a small llama. The same command resumes a stopped "
         "run.\n");
    for (int i = 0; i < SETTINGS; i++)
        printf("  --%-10s N     %s (%d)\n", settings[i].name, settings[i].meaning, *settings[i].value);
    printf("  --rate       X     the greatest learning rate (%g)\n", peak_rate);
    puts("  --template   FILE  a chat template to store in the model");
}

static void read_setting(const struct setting *setting, const char *text) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < setting->least || value > setting->most)
        fail("--%s takes a whole number from %d to %d", setting->name, setting->least, setting->most);
    if (value % setting->multiple_of) fail("--%s takes a multiple of %d", setting->name, setting->multiple_of);
    *setting->value = (int)value;
}

static void read_options(int argc, char **argv) {
    struct option options[OPTIONS + 1] = {[RATE] = {"rate", required_argument, NULL, RATE},
                                          [TEMPLATE] = {"template", required_argument, NULL, TEMPLATE},
                                          [HELP] = {"help", no_argument, NULL, HELP}};
    for (int i = 0; i < SETTINGS; i++) options[i] = (struct option){settings[i].name, required_argument, NULL, i};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) >= 0;) {
        if (option < SETTINGS) {
            read_setting(&settings[option], optarg);
        } else if (option == RATE) {
            char *end;
            peak_rate = strtof(optarg, &end);
            if (*end || !(peak_rate > 0 && peak_rate <= 1)) fail("--rate takes a number above 0, up to 1");
        } else if (option == TEMPLATE) {
            template_path = optarg;
        } else {
            if (option == HELP) print_help();
            exit(option != HELP);
        }
    }
    if (argc - optind != 2) fail("give a text file and the model's path, or --help");
}

/* Rises over the first twentieth of the steps, and falls to nothing over the last half. */
static float learning_rate(int step) {
    const float done = ((float)step + 0.5f) / (float)steps;
    return peak_rate * fminf(1, fminf(20 * done, 2 * (1 - done)));
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void interrupt(int signal_number) {
    interrupted = signal_number;
}

/* Takes steps up to the next report, and prints that. */
static void train_a_while(trainer *run, tokens studied, tokens held_out) {
    const double start = seconds();
    double loss = 0, held_out_loss = 0;
    int taken = 0;
    do {
        loss += trainer_step(run, studied, (uint64_t)seed, learning_rate(run->step));
        taken++;
    } while (run->step % report_every && run->step < steps && !interrupted);
    const double speed = (double)taken * batch * size.context / (seconds() - start);
    for (int i = 0; i < HELD_OUT_BATCHES; i++) held_out_loss += trainer_measure(run, held_out, i) / HELD_OUT_BATCHES;
    fprintf(stderr, "step %d of %d: loss %.3f, held out %.3f, %.0f tokens/s\n", run->step, steps, loss / taken,
            held_out_loss, speed);
}

int main(int argc, char **argv) {
    read_options(argc, argv);
    const char *text_path = argv[optind], *model_path = argv[optind + 1];
    char *checkpoint_path = joined(model_path, ".checkpoint");
    const int resumes = !access(checkpoint_path, F_OK);
    if (!resumes && !access(model_path, F_OK)) fail("'%s' exists, and has no checkpoint to resume from", model_path);

    char *text = text_read(text_path), *chat_template = template_path ? text_read(template_path) : NULL;
    const uint64_t text_hash = hash_bytes(1, text, strlen(text));
    vocabulary words = vocabulary_learn(text, size.vocabulary);
    const metadata description = model_describe(size, &words, chat_template);
    infer_tokenizer *tokenizer = model_tokenizer(model_path, &description);
    const tokens all = text_tokenize(text, tokenizer);
    const size_t window = (size_t)size.context + 1;
    if (all.count < 2 * window || !words.merge_count)
        fail("'%s' is too short: it has %zu tokens, and --context %d needs %zu, with some word repeated", text_path,
             all.count, size.context, 2 * window);
    const size_t kept_back = all.count / HELD_OUT_SHARE > window ? all.count / HELD_OUT_SHARE : window;
    const tokens studied = {all.ids, all.count - kept_back}, held_out = {all.ids + studied.count, kept_back};

    trainer run;
    trainer_start(&run, size, batch, (uint64_t)seed);
    if (resumes) checkpoint_load(checkpoint_path, &description, &run, text_hash);
    if (run.step > steps) fail("'%s' is at step %d, past --steps %d", checkpoint_path, run.step, steps);
    fprintf(stderr, "%zu weights, %zu tokens, from step %d\n", run.networks->weight_count, all.count, run.step);
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    while (run.step < steps && !interrupted) {
        train_a_while(&run, studied, held_out);
        checkpoint_save(checkpoint_path, description, &run, text_hash);
    }
    if (run.step < steps) fail("stopped at step %d: the same command resumes", run.step);
    model_write(model_path, &description, run.networks, INFER_TYPE_Q8_0);

    trainer_free(&run);
    free(all.ids);
    infer_tokenizer_free(tokenizer);
    vocabulary_free(&words);
    free(chat_template);
    free(text);
    free(checkpoint_path);
    return 0;
}
