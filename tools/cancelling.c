/* Times how long a load, a prompt and a reply take to return once another thread has cancelled them.
 *
 *     cc -O2 -I. tools/cancelling.c -lm -lvulkan && ./a.out MODEL
 *
 * Each is cancelled at moments spread evenly over its undisturbed time. */
#define _POSIX_C_SOURCE 200809L
#define INFER_IMPLEMENTATION
#include "infer.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vulkan/vulkan.h>

enum { TRIALS = 12, PROMPT_TOKENS = 8000 };

static struct {
    const char *path;
    const infer_vulkan *vulkan;
    infer_loader *loader;
    infer_model *model;
    infer_context *context;
    double delay, cancelled_at;
    int is_cancelled;
} bench;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void *cancel_later(void *unused) {
    const struct timespec delay = {(time_t)bench.delay, (long)(fmod(bench.delay, 1) * 1e9)};
    nanosleep(&delay, NULL);
    bench.cancelled_at = now();
    __atomic_store_n(&bench.is_cancelled, 1, __ATOMIC_RELEASE);
    infer_loader_cancel(__atomic_load_n(&bench.loader, __ATOMIC_ACQUIRE));
    return unused;
}

static int should_stop(void *user) {
    (void)user;
    return __atomic_load_n(&bench.is_cancelled, __ATOMIC_ACQUIRE);
}

static int goes_on(void *user, float fraction) {
    (void)fraction;
    return !should_stop(user);
}

/* The caller frees the model, which is not part of the time. */
static void load(infer_error *err) {
    bench.model = infer_load(bench.path, &(infer_options){.progress = goes_on, .vulkan = bench.vulkan}, err);
}

/* The caller frees the loader too. */
static void load_in_background(infer_error *err) {
    __atomic_store_n(&bench.loader, infer_loader_new(bench.path, NULL, err), __ATOMIC_RELEASE);
    bench.model = bench.loader ? infer_loader_wait(bench.loader, INFINITY, NULL, err) : NULL;
}

static void read_prompt(infer_error *err) {
    static infer_row rows[PROMPT_TOKENS];
    infer_sequence_truncate(bench.context, 0, 0);
    infer_eval(bench.context, rows, PROMPT_TOKENS, err);
}

static void write_reply(infer_error *err) {
    if (infer_set_prompt(bench.context, "Once upon a time", err))
        while (infer_next(bench.context, err)) continue;
}

static void must(const infer_error *err) {
    if (!err->code || err->code == INFER_ERROR_CANCELLED) return;
    fprintf(stderr, "%s\n", err->message);
    exit(1);
}

/* Returns when the work ended. */
static double run(void (*work)(infer_error *), infer_error *err) {
    work(err);
    const double end = now();
    must(err);
    if (work == load || work == load_in_background) infer_model_free(bench.model);
    return end;
}

static void free_loader(void) {
    infer_loader_free(bench.loader);
    bench.loader = NULL;
}

static void time_cancelling(const char *name, void (*work)(infer_error *)) {
    infer_error err;
    run(work, &err);
    free_loader();
    const double start = now(), seconds = run(work, &err) - start;
    free_loader();
    printf("%s of %.0f ms; cancelled after (ms) and returning in (ms):", name, seconds * 1e3);
    for (int trial = 0; trial < TRIALS; trial++) {
        pthread_t thread;
        bench.delay = seconds * (trial + 0.5) / TRIALS;
        if (pthread_create(&thread, NULL, cancel_later, NULL)) exit(1);
        const double end = run(work, &err);
        pthread_join(thread, NULL);
        free_loader();
        if (err.code) printf(" %.0f:%.1f", bench.delay * 1e3, (end - bench.cancelled_at) * 1e3);
        bench.is_cancelled = 0;
    }
    putchar('\n');
}

/* The first GPU, as a program would open it. It lasts until the exit. */
static const infer_vulkan *open_device(void) {
    static const float priority = 1;
    static const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                                  .pQueuePriorities = &priority};
    static VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue};
    static infer_vulkan_needs needs;
    static infer_vulkan vulkan = {.device_create_info = &info};
    const VkApplicationInfo version = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &version};
    if (vkCreateInstance(&instance, NULL, (VkInstance *)&vulkan.instance) ||
        vkEnumeratePhysicalDevices(vulkan.instance, &(uint32_t){1}, (VkPhysicalDevice *)&vulkan.physical_device) < 0 ||
        !infer_vulkan_enable(&vulkan, &info, &needs, NULL) ||
        vkCreateDevice(vulkan.physical_device, &info, NULL, (VkDevice *)&vulkan.device))
        must(&(infer_error){INFER_ERROR_DEVICE, "there is no GPU"});
    vkGetDeviceQueue(vulkan.device, 0, 0, (VkQueue *)&vulkan.queue);
    return &vulkan;
}

int main(int argc, char **argv) {
    infer_error err = {INFER_ERROR_ARGUMENT, "usage: cancelling MODEL"};
    bench.path = argv[1];
    if (argc != 2) must(&err);
    time_cancelling("a loader", load_in_background);
    time_cancelling("a load that opens its device", load);
    bench.vulkan = open_device();
    time_cancelling("a load on the program's device", load);
    load(&err);
    must(&err);
    const infer_context_options options = {
        .max_length = PROMPT_TOKENS, .should_stop = should_stop, .sampling = {.max_tokens = 128, .ignore_end = 1}};
    bench.context = infer_context_new(bench.model, &options, &err);
    must(&err);
    time_cancelling("a prompt", read_prompt);
    time_cancelling("a reply", write_reply);
    infer_context_free(bench.context);
    infer_model_free(bench.model);
    return 0;
}
