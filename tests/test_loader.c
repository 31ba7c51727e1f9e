/* Loading in the background. */
#define INFER_IMPLEMENTATION
#include "infer.h"

#include "counted_host.h"
#include "tiny_model.h"

#include <semaphore.h>

static const char path[] = "tests/fixtures/gemma3.gguf";

/* Holds a load at one of its reports, as a slow disk or driver would. */
typedef struct gate {
    int reports_left;
    sem_t reached, opened;
} gate;

static int wait_at_gate(void *user, float fraction) {
    gate *self = user;
    (void)fraction;
    if (--self->reports_left) return 1;
    sem_post(&self->reached);
    sem_wait(&self->opened);
    return 1;
}

static infer_loader *start_at_gate(gate *self, int report, const char *device, counted_host *counts) {
    const infer_options options = {.device = device,
                                   .host = counted_host_failing_at(counts, 0),
                                   .progress = wait_at_gate,
                                   .user = self,
                                   .gpu_limits.tier = INFER_TIER_FLOAT};
    self->reports_left = report;
    sem_init(&self->reached, 0, 0);
    sem_init(&self->opened, 0, 0);
    infer_loader *loader = infer_loader_new(path, &options, NULL);
    if (loader) sem_wait(&self->reached);
    return loader;
}

static void loading_on(const char *device) {
    gate held;
    counted_host counts;
    infer_error err;
    float fraction = -1;
    infer_loader *loader = start_at_gate(&held, 1, device, &counts);
    CHECK(!infer_loader_wait(loader, 0, &fraction, &err) && !err.code && fraction == 0);
    CHECK(!infer_loader_wait(loader, 0.002, NULL, &err) && !err.code);
    sem_post(&held.opened);
    infer_model *model = infer_loader_wait(loader, INFINITY, &fraction, &err);
    CHECK(model && !err.code && fraction == 1);
    CHECK(!infer_loader_wait(loader, 0, NULL, &err) && err.code == INFER_ERROR_ARGUMENT);
    infer_loader_free(loader);
    infer_context *context = infer_context_new(model, NULL, NULL);
    CHECK(infer_prompt(context, "ab", NULL));
    infer_context_free(context);
    infer_model_free(model);
    CHECK(counts.live_bytes == 0);
}

static void a_loader_gives_its_model_once_and_the_model_outlasts_it(void) {
    tiny_on_each_device(loading_on);
}

static void *cancel(void *loader) {
    infer_loader_cancel(loader);
    return NULL;
}

static void cancelling_on(const char *device) {
    for (int report = 1; report <= 3; report++) {
        gate held;
        counted_host counts;
        infer_error err;
        pthread_t thread;
        infer_loader *loader = start_at_gate(&held, report, device, &counts);
        REQUIRE(!pthread_create(&thread, NULL, cancel, loader));
        CHECK(!infer_loader_wait(loader, INFINITY, NULL, &err) && err.code == INFER_ERROR_CANCELLED);
        pthread_join(thread, NULL);
        sem_post(&held.opened);
        infer_loader_free(loader);
        CHECK(counts.live_bytes == 0);
    }
}

static void cancelling_ends_a_wait_while_the_load_is_held_up(void) {
    tiny_on_each_device(cancelling_on);
}

static void a_failure_is_given_each_time(void) {
    infer_error err;
    infer_loader *loader = infer_loader_new("no such file", NULL, &err);
    REQUIRE(loader);
    for (int i = 0; i < 2; i++) {
        CHECK(!infer_loader_wait(loader, INFINITY, NULL, &err));
        CHECK(err.code == INFER_ERROR_IO && strstr(err.message, "no such file"));
    }
    infer_loader_free(loader);
}

static void each_allocation_may_fail_and_a_loader_may_be_freed_at_once(void) {
    infer_model *model = NULL;
    for (size_t fail_at = 1; !model; fail_at++) {
        counted_host counts;
        infer_error err;
        infer_options options = {.device = "cpu", .host = counted_host_failing_at(&counts, fail_at)};
        infer_loader_free(infer_loader_new(path, &options, &err));
        REQUIRE(counts.live_bytes == 0);
        options.host = counted_host_failing_at(&counts, fail_at);
        infer_loader *loader = infer_loader_new(path, &options, &err);
        model = loader ? infer_loader_wait(loader, INFINITY, NULL, &err) : NULL;
        infer_loader_free(loader);
        infer_model_free(model);
        REQUIRE(counts.live_bytes == 0 && (model || err.code == INFER_ERROR_OUT_OF_MEMORY));
    }
}

int main(void) {
    RUN(a_loader_gives_its_model_once_and_the_model_outlasts_it);
    RUN(cancelling_ends_a_wait_while_the_load_is_held_up);
    RUN(a_failure_is_given_each_time);
    RUN(each_allocation_may_fail_and_a_loader_may_be_freed_at_once);
    return check_summary();
}
