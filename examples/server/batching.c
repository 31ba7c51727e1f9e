/* The thread that runs the scheduler, and the way to and from it.
 *
 * The device idles between steps, so that thread only copies out what each step made, and writes one byte to a pipe.
 * The watcher at its other end wakes the connections, and notices those that close while they wait. */
#define _POSIX_C_SOURCE 200809L
#include "server.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* All is guarded by the lock, and so are the jobs on the list. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    server *server;
    job *jobs; /* oldest first */
    size_t places;
    activity activity;
    int is_stopping, has_stopped;
    int bell[2];
    pthread_t runner, watcher;
} batching = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void ring_bell(void) {
    if (write(batching.bell[1], "", 1) < 0) return; /* a full pipe has rung already */
}

/* ---- The scheduler's thread ---- */

static const char *append(char **end, const void *bytes, size_t size) {
    *end += size;
    return memcpy(*end - size, bytes, size);
}

/* One block: the piece, its alternatives, its error and its texts. */
static piece *new_piece(const infer_update *update) {
    const infer_reply *reply = update->reply;
    const size_t alternatives = reply->alternative_count * sizeof *reply->alternatives;
    const size_t error = update->error.code ? sizeof update->error : 0;
    const size_t text = strlen(update->text) + 1, reasoning = strlen(reply->new_reasoning) + 1;
    piece *made = cli_allocate(1, sizeof *made + alternatives + error + text + reasoning);
    char *end = (char *)made->alternatives;
    if (alternatives) append(&end, reply->alternatives, alternatives);
    if (error) made->error = (const void *)append(&end, &update->error, error);
    made->text = append(&end, update->text, text);
    made->reasoning = append(&end, reply->new_reasoning, reasoning);
    made->alternative_count = reply->alternative_count;
    made->finish = reply->finish;
    made->token = reply->last;
    return made;
}

static void deliver(const infer_update *update, double now) {
    choice *to = update->user;
    job *work = to->job;
    const infer_reply *reply = to->reply = update->reply;
    piece *next = *work->last = new_piece(update);
    work->last = &next->next;
    next->choice = (size_t)(to - work->choices);
    const infer_token_info token = infer_tokenizer_token(batching.server->info->tokenizer, reply->last.token);
    if (reply->tokens == to->tokens || token.ends_generation) next->token.token = -1;
    batching.activity.reply_tokens += reply->tokens - to->tokens;
    to->tokens = reply->tokens;
    if (work->first_token == 0) work->first_token = now;
    work->has_news |= work->is_streamed || reply->finish;
    if (!reply->finish) return;
    to->is_finished = 1;
    work->unfinished--;
    work->end = now;
    batching.activity.replies += !update->error.code;
    batching.activity.reused_tokens += reply->reused_tokens;
}

static void cancel(job *work, const infer_error *why) {
    static const infer_reply nothing = {.finish = INFER_FINISH_CANCELLED, .new_reasoning = ""};
    for (choice *one = work->choices; one < work->choices + work->count; one++) {
        if (one->is_finished) continue;
        infer_request_free(one->request);
        one->request = NULL;
        one->tokens = 0;
        deliver(&(infer_update){.user = one, .reply = &nothing, .text = "", .error = *why}, seconds());
        batching.activity.cancelled++;
    }
    ring_bell();
}

/* Returns whether any job needs a step. */
static int admit_and_cancel(void) {
    static const infer_error stopping = {INFER_ERROR_CANCELLED, "the server is stopping"};
    static const infer_error abandoned = {INFER_ERROR_CANCELLED, "the connection was closed"};
    int is_busy = 0;
    for (job *work = batching.jobs; work; work = work->next) {
        infer_error err = {INFER_OK};
        for (size_t i = 0; !work->is_added && i < work->count && !err.code; i++)
            infer_scheduler_add(batching.server->scheduler, work->choices[i].request, &err);
        work->is_added = 1;
        const infer_error *why = batching.is_stopping ? &stopping : work->is_abandoned ? &abandoned : &err;
        if (work->unfinished && why->code) cancel(work, why);
        is_busy |= work->unfinished != 0;
    }
    return is_busy;
}

static void *run_steps(void *unused) {
    activity *now = &batching.activity;
    pthread_mutex_lock(&batching.lock);
    for (;;) {
        if (!admit_and_cancel()) {
            now->running = now->waiting = 0;
            now->stats = infer_context_stats(batching.server->generation.context);
            if (batching.has_stopped) break;
            pthread_cond_wait(&batching.has_work, &batching.lock);
            continue;
        }
        pthread_mutex_unlock(&batching.lock);
        const infer_step *step = infer_scheduler_step(batching.server->scheduler);
        const double time = seconds();
        pthread_mutex_lock(&batching.lock);
        for (size_t i = 0; i < step->update_count; i++) deliver(&step->updates[i], time);
        now->stats = infer_context_stats(batching.server->generation.context);
        now->running = step->running;
        now->waiting = step->waiting;
        now->pauses = step->pauses;
        now->steps++;
        if (step->update_count) ring_bell();
    }
    pthread_mutex_unlock(&batching.lock);
    return unused;
}

/* ---- The watcher ---- */

static void *watch(void *unused) {
    const size_t capacity = 1 + (size_t)batching.server->parallel + batching.server->max_queue;
    struct pollfd *watched = cli_allocate(capacity, sizeof *watched);
    pthread_mutex_lock(&batching.lock);
    while (!batching.has_stopped) {
        size_t count = 0;
        watched[count++] = (struct pollfd){batching.bell[0], POLLIN, 0};
        for (job *work = batching.jobs; work; work = work->next) {
            work->poll_index = work->is_abandoned || work->has_sent_more ? 0 : count;
            if (work->poll_index) watched[count++] = (struct pollfd){work->socket, POLLIN, 0};
        }
        pthread_mutex_unlock(&batching.lock);
        char rings[256];
        poll(watched, count, -1);
        while (read(batching.bell[0], rings, sizeof rings) == sizeof rings) continue;
        pthread_mutex_lock(&batching.lock);
        for (job *work = batching.jobs; work; work = work->next) {
            if (work->poll_index && watched[work->poll_index].revents) {
                work->has_sent_more = 1; /* or else it has gone */
                work->is_abandoned |= has_hung_up(work->socket);
            }
            if (work->has_news) pthread_cond_signal(&work->changed);
        }
    }
    pthread_mutex_unlock(&batching.lock);
    free(watched);
    return unused;
}

/* ---- The connections' side ---- */

int batching_reserve(exchange *x, size_t places) {
    const size_t most = (size_t)x->server->parallel + x->server->max_queue;
    if (places > most)
        return refuse(x, 400, NULL, "the request asks for %zu replies, and the queue holds %zu", places, most);
    pthread_mutex_lock(&batching.lock);
    const int fits = batching.places + places <= most;
    batching.places += fits ? places : 0;
    batching.activity.refused += !fits;
    pthread_mutex_unlock(&batching.lock);
    return fits || refuse(x, 503, NULL, "the queue is full; try again soon");
}

void batching_release(size_t places, const infer_stats *stats) {
    pthread_mutex_lock(&batching.lock);
    batching.places -= places;
    if (stats) batching.activity.stats = *stats;
    pthread_mutex_unlock(&batching.lock);
}

void job_start(job *work) {
    pthread_cond_init(&work->changed, NULL);
    work->last = &work->pieces;
    work->unfinished = work->count;
    work->is_started = 1;
    pthread_mutex_lock(&batching.lock);
    job **link = &batching.jobs;
    while (*link) link = &(*link)->next;
    *link = work;
    pthread_mutex_unlock(&batching.lock);
    pthread_cond_signal(&batching.has_work);
    ring_bell();
}

piece *job_wait(job *work) {
    pthread_mutex_lock(&batching.lock);
    while (!work->has_news && work->unfinished) pthread_cond_wait(&work->changed, &batching.lock);
    piece *pieces = work->pieces;
    work->pieces = NULL;
    work->last = &work->pieces;
    work->has_news = 0;
    pthread_mutex_unlock(&batching.lock);
    return pieces;
}

void free_pieces(piece *first) {
    for (piece *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

void job_end(job *work) {
    if (work->is_started) {
        pthread_mutex_lock(&batching.lock);
        work->is_abandoned = 1;
        while (work->unfinished) pthread_cond_wait(&work->changed, &batching.lock);
        job **link = &batching.jobs;
        while (*link != work) link = &(*link)->next;
        *link = work->next;
        pthread_mutex_unlock(&batching.lock);
        ring_bell(); /* a socket that is being polled does not close */
        pthread_cond_destroy(&work->changed);
        free_pieces(work->pieces);
    }
    for (size_t i = 0; i < work->count; i++) infer_request_free(work->choices[i].request);
}

activity batching_activity(void) {
    pthread_mutex_lock(&batching.lock);
    const activity now = batching.activity;
    pthread_mutex_unlock(&batching.lock);
    return now;
}

void batching_start(server *all) {
    batching.server = all;
    if (pipe(batching.bell) || fcntl(batching.bell[0], F_SETFL, O_NONBLOCK) ||
        fcntl(batching.bell[1], F_SETFL, O_NONBLOCK) ||
        (all->scheduler && (pthread_create(&batching.runner, NULL, run_steps, NULL) ||
                            pthread_create(&batching.watcher, NULL, watch, NULL))))
        cli_fail("cannot start the server's threads");
    pthread_mutex_lock(&batching.lock);
    batching.activity.is_ready = 1;
    pthread_mutex_unlock(&batching.lock);
}

void batching_drain(void) {
    pthread_mutex_lock(&batching.lock);
    batching.is_stopping = 1;
    batching.activity.is_ready = 0;
    for (int tenths = 0; batching.places && tenths < 20; tenths++) {
        pthread_mutex_unlock(&batching.lock);
        poll(NULL, 0, 100);
        pthread_mutex_lock(&batching.lock);
    }
    pthread_mutex_unlock(&batching.lock);
}

void batching_stop(void) {
    pthread_mutex_lock(&batching.lock);
    batching.has_stopped = 1;
    pthread_mutex_unlock(&batching.lock);
    pthread_cond_signal(&batching.has_work);
    ring_bell();
    if (!batching.server->scheduler) return;
    pthread_join(batching.runner, NULL);
    pthread_join(batching.watcher, NULL);
}
