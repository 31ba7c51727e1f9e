/* A pool of threads. One thread at a time gives it a job, and a task gives it none.
 *
 * Each thread starts on its own run of a job's tasks, so that it reads memory in order, and then takes what the others
 * have left. A job waits only for the threads that took part, and not for one that is asleep or has no core. */

typedef void (*infer__task)(void *user, uint32_t index, uint32_t thread);
typedef struct infer__pool infer__pool;

#ifdef INFER_NO_THREADS

struct infer__pool {
    infer__heap *heap;
    uint32_t thread_count;
};

static infer__pool *infer__pool_new_for(infer__heap *heap, uint32_t threads, const infer_workers *workers,
                                        infer_error *err) {
    infer__pool *pool = INFER__NEW(heap, infer__pool, 1, "thread pool", err);
    (void)threads;
    (void)workers;
    if (!pool) return NULL;
    pool->heap = heap;
    pool->thread_count = 1;
    return pool;
}

static void infer__pool_free(infer__pool *pool) {
    if (pool) infer__release(pool->heap, pool);
}

static void infer__pool_run(infer__pool *pool, infer__task task, void *user, uint32_t count) {
    (void)pool;
    for (uint32_t i = 0; i < count; i++) task(user, i, 0);
}

#define infer__pool_start infer__pool_run
#define infer__pool_finish_by(pool, deadline) ((void)(pool), (void)(deadline), 1)

#else

/* All but INFER__PUBLISH, which releases, are sequentially consistent. */
#ifdef __GNUC__
typedef int64_t infer__atomic __attribute__((aligned(8))); /* 32-bit x86 would align it to 4 */
#define INFER__LOAD(atomic) __atomic_load_n(atomic, __ATOMIC_SEQ_CST)
#define INFER__PUBLISH(atomic, value) __atomic_store_n(atomic, value, __ATOMIC_RELEASE)
#define INFER__ADD(atomic, value) __atomic_fetch_add(atomic, value, __ATOMIC_SEQ_CST)
#else
typedef volatile int64_t infer__atomic;
#define INFER__LOAD(atomic) ReadAcquire64(atomic)
#define INFER__PUBLISH(atomic, value) WriteRelease64(atomic, value)
#define INFER__ADD(atomic, value) InterlockedExchangeAdd64(atomic, value)
#endif

/* Processors pass memory between cores in pairs of cache lines. */
typedef struct infer__counter {
    infer__atomic value;
    char apart[2 * (size_t)INFER__ALIGNMENT - sizeof(infer__atomic)];
} infer__counter;

typedef struct infer__worker {
    infer__counter ticket; /* the end of its run in the high half, and the next task in the low */
    infer__pool *pool;
    infer__thread thread;
    uint32_t index;
} infer__worker;

struct infer__pool {
    infer__counter jobs, unfinished;
    infer__task task;
    void *user;
    infer__atomic sleepers, stopping;
    infer__heap *heap;
    infer__worker *workers; /* the first stands for the caller */
    uint32_t thread_count;
    infer_workers options;
    infer__mutex mutex;
    infer__condition wake;
};

/* In seconds. A thread that yields a busy core loses it for milliseconds, which only the caller's loss makes a job wait
 * for. */
#define INFER__WORKER_SPIN 50e-6
#define INFER__CALLER_SPIN 1e-3
#define INFER__TIME_TO_SLEEP 1e-3

static void infer__relax(int yields) {
    if (yields) INFER__NATIVE(sched_yield(), SwitchToThread());
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
    __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("isb");
#elif defined(_WIN32)
    YieldProcessor();
#endif
}

static int infer__ticket_is_open(int64_t ticket) {
    return (uint32_t)ticket < (uint32_t)((uint64_t)ticket >> 32);
}

/* Runs tasks until none is left. A job cannot end while one of its tickets is held, so `task` is that job's. */
static void infer__pool_drain(void *argument, uint32_t thread) {
    infer__pool *pool = (infer__pool *)argument;
    for (uint32_t i = 0; i < pool->thread_count; i++) {
        infer__atomic *tickets = &pool->workers[(thread + i) % pool->thread_count].ticket.value;
        int64_t done = 0, ticket;
        for (; infer__ticket_is_open(INFER__LOAD(tickets)) && infer__ticket_is_open(ticket = INFER__ADD(tickets, 1));
             done++) {
            pool->task(pool->user, (uint32_t)ticket, thread);
        }
        if (done) INFER__ADD(&pool->unfinished.value, -done);
    }
}

static void infer__pool_sleep(infer__pool *pool, int64_t seen) {
    infer__mutex_lock(&pool->mutex);
    INFER__ADD(&pool->sleepers, 1);
    if (INFER__LOAD(&pool->jobs.value) == seen) {
        INFER__NATIVE(pthread_cond_wait(&pool->wake, &pool->mutex),
                      SleepConditionVariableSRW(&pool->wake, &pool->mutex, INFINITE, 0));
    }
    INFER__ADD(&pool->sleepers, -1);
    infer__mutex_unlock(&pool->mutex);
}

static void infer__pool_announce(infer__pool *pool) {
    INFER__ADD(&pool->jobs.value, 1);
    if (!INFER__LOAD(&pool->sleepers)) return;
    infer__mutex_lock(&pool->mutex);
    INFER__NATIVE(pthread_cond_broadcast(&pool->wake), WakeAllConditionVariable(&pool->wake));
    infer__mutex_unlock(&pool->mutex);
}

#ifdef _WIN32
#define INFER__THREAD_RESULT DWORD WINAPI
#else
#define INFER__THREAD_RESULT void *
#endif

static INFER__THREAD_RESULT infer__worker_main(void *argument) {
    const infer__worker *worker = (const infer__worker *)argument;
    infer__pool *pool = worker->pool;
    infer__settle_worker(&pool->options);
    for (int64_t seen = 0;;) {
        for (const double start = infer__seconds(); INFER__LOAD(&pool->jobs.value) == seen;) {
            const double idle = infer__seconds() - start;
            if (idle > INFER__TIME_TO_SLEEP) {
                infer__pool_sleep(pool, seen);
            } else {
                infer__relax(idle > INFER__WORKER_SPIN);
            }
        }
        seen = INFER__LOAD(&pool->jobs.value);
        if (INFER__LOAD(&pool->stopping)) return 0;
        infer__pool_drain(pool, worker->index);
    }
}

/* Accepts NULL. */
static void infer__pool_free(infer__pool *pool) {
    if (!pool) return;
    INFER__ADD(&pool->stopping, 1);
    infer__pool_announce(pool);
    for (uint32_t i = 1; !pool->options.run && i < pool->thread_count; i++) {
        const infer__thread thread = pool->workers[i].thread;
        INFER__NATIVE(pthread_join(thread, NULL), (WaitForSingleObject(thread, INFINITE), CloseHandle(thread)));
    }
    INFER__NATIVE(pthread_cond_destroy(&pool->wake), (void)0);
    infer__mutex_destroy(&pool->mutex);
    infer__release(pool->heap, pool->workers);
    infer__release(pool->heap, pool);
}

static int infer__worker_start(infer__worker *worker) {
    return INFER__NATIVE(!pthread_create(&worker->thread, NULL, infer__worker_main, worker),
                         (worker->thread = CreateThread(NULL, 0, infer__worker_main, worker, 0, NULL)) != NULL);
}

/* `threads` counts the caller; 0 means one for each core. If the system grants fewer, `thread_count` says how many.
 * `workers` may be NULL. */
static infer__pool *infer__pool_new_for(infer__heap *heap, uint32_t threads, const infer_workers *workers,
                                        infer_error *err) {
    threads = threads ? INFER__MIN(threads, (uint32_t)INFER__MAX_THREADS) : infer__cores_for(workers);
    infer__pool *pool = INFER__NEW(heap, infer__pool, 1, "thread pool", err);
    if (!pool) return NULL;
    pool->heap = heap;
    if (workers) pool->options = *workers;
    infer__mutex_init(&pool->mutex);
    INFER__NATIVE(pthread_cond_init(&pool->wake, NULL), InitializeConditionVariable(&pool->wake));
    pool->workers = INFER__NEW(heap, infer__worker, threads, "thread pool", err);
    if (!pool->workers) {
        infer__pool_free(pool);
        return NULL;
    }
    for (pool->thread_count = 1; pool->thread_count < threads; pool->thread_count++) {
        infer__worker *worker = &pool->workers[pool->thread_count];
        worker->pool = pool;
        worker->index = pool->thread_count;
        if (!pool->options.run && !infer__worker_start(worker)) break;
    }
    return pool;
}

/* Shares the tasks out among the first `threads`. Returns 0 if there are no others, and the caller has run them. */
static int infer__pool_deal(infer__pool *pool, infer__task task, void *user, uint32_t count, uint32_t threads) {
    if (threads <= 1) {
        for (uint32_t i = 0; i < count; i++) task(user, i, 0);
        return 0;
    }
    pool->task = task;
    pool->user = user;
    INFER__PUBLISH(&pool->unfinished.value, count);
    for (uint64_t i = 0; i < threads; i++) {
        INFER__PUBLISH(&pool->workers[i].ticket.value,
                       (int64_t)((i + 1) * count / threads << 32 | i * count / threads));
    }
    return 1;
}

/* Calls `task` once for each index below `count`, and returns when all are done. No two calls at one time have the same
 * `thread`. */
static void infer__pool_run(infer__pool *pool, infer__task task, void *user, uint32_t count) {
    const uint32_t threads = INFER__MIN(pool->thread_count, count);
    if (!infer__pool_deal(pool, task, user, count, threads)) return;
    if (pool->options.run) {
        pool->options.run(pool->options.user, infer__pool_drain, pool, threads);
        return;
    }
    infer__pool_announce(pool);
    infer__pool_drain(pool, 0);
    for (const double start = infer__seconds(); INFER__LOAD(&pool->unfinished.value);) {
        infer__relax(infer__seconds() - start > INFER__CALLER_SPIN);
    }
}

/* The same without the caller, for a pool with threads of its own. */
INFER__MAYBE_UNUSED static void infer__pool_start(infer__pool *pool, infer__task task, void *user, uint32_t count) {
    if (infer__pool_deal(pool, task, user, count, pool->thread_count)) infer__pool_announce(pool);
}

/* Returns whether what was started is done. It sleeps until then, or until the clock passes `deadline`. */
INFER__MAYBE_UNUSED static int infer__pool_finish_by(infer__pool *pool, double deadline) {
    while (INFER__LOAD(&pool->unfinished.value)) {
        if (infer__seconds() >= deadline) return 0;
        INFER__NATIVE(poll(NULL, 0, 1), Sleep(1));
    }
    return 1;
}

#endif

INFER__MAYBE_UNUSED static infer__pool *infer__pool_new(infer__heap *heap, uint32_t threads, infer_error *err) {
    return infer__pool_new_for(heap, threads, NULL, err);
}
