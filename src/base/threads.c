/* Clocks, locks and a pool of threads, on POSIX and on Windows. */

#ifdef _WIN32
#include <windows.h>
#else
#include <time.h>
#include <unistd.h>
#ifndef INFER_NO_THREADS
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif
#endif

/* ---- Clocks ---- */

#ifdef _WIN32

static double infer__seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

#else

#ifdef CLOCK_MONOTONIC
typedef struct timespec infer__timespec;
#define INFER__MONOTONIC CLOCK_MONOTONIC
#else /* Linux's C libraries hide these under -std=c99. */
typedef struct infer__timespec {
    long tv_sec, tv_nsec;
} infer__timespec;
#define INFER__MONOTONIC 1
extern int clock_gettime(int clock, infer__timespec *now);
#endif

static double infer__seconds(void) {
    infer__timespec now;
    clock_gettime(INFER__MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif

/* ---- Locks and threads ---- */

#if defined(INFER_NO_THREADS)
typedef int infer__mutex;
#define INFER__NATIVE(posix, windows) ((void)mutex)
#elif defined(_WIN32)
typedef SRWLOCK infer__mutex;
typedef CONDITION_VARIABLE infer__condition;
typedef HANDLE infer__thread;
#define INFER__NATIVE(posix, windows) (windows)
#else
typedef pthread_mutex_t infer__mutex;
typedef pthread_cond_t infer__condition;
typedef pthread_t infer__thread;
#define INFER__NATIVE(posix, windows) (posix)
#endif

INFER__MAYBE_UNUSED static void infer__mutex_init(infer__mutex *mutex) {
    INFER__NATIVE(pthread_mutex_init(mutex, NULL), InitializeSRWLock(mutex));
}

INFER__MAYBE_UNUSED static void infer__mutex_lock(infer__mutex *mutex) {
    INFER__NATIVE(pthread_mutex_lock(mutex), AcquireSRWLockExclusive(mutex));
}

INFER__MAYBE_UNUSED static void infer__mutex_unlock(infer__mutex *mutex) {
    INFER__NATIVE(pthread_mutex_unlock(mutex), ReleaseSRWLockExclusive(mutex));
}

INFER__MAYBE_UNUSED static void infer__mutex_destroy(infer__mutex *mutex) {
    INFER__NATIVE(pthread_mutex_destroy(mutex), (void)mutex);
}

/* ---- Physical cores that the process may use ---- */

enum { INFER__MAX_THREADS = 1024 };

#if defined(INFER_NO_THREADS)

static uint32_t infer__core_count(void) {
    return 1;
}

#elif defined(_WIN32)

static uint32_t infer__core_count(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    DWORD_PTR allowed, all;
    uint32_t cores = 0;
    if (!GetLogicalProcessorInformation(parts, &bytes)) return 1;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || !allowed) allowed = ~(DWORD_PTR)0;
    for (size_t i = 0; i < bytes / sizeof parts[0]; i++) {
        cores += parts[i].Relationship == RelationProcessorCore && (parts[i].ProcessorMask & allowed);
    }
    return INFER__MAX(cores, 1);
}

#elif defined(__linux__)

#ifdef CPU_SETSIZE
typedef cpu_set_t infer__cpu_set;
#else /* Declared only under _GNU_SOURCE. */
typedef void infer__cpu_set;
extern int sched_getaffinity(int process, size_t size, infer__cpu_set *set);
#endif

/* Reads the two numbers that a kernel file starts with. Returns 0 if it does not start with one. */
static int infer__read_kernel_numbers(const char *path, unsigned long numbers[2]) {
    char text[64] = {0}, *end;
    const int file = open(path, O_RDONLY);
    if (file < 0) return 0;
    const long length = (long)read(file, text, sizeof text - 1);
    close(file);
    numbers[0] = strtoul(text, &end, 10);
    numbers[1] = strtoul(end, NULL, 10);
    return length > 0 && end != text;
}

static uint32_t infer__core_count(void) {
    enum { WORD_BITS = 8 * sizeof(unsigned long) };
    unsigned long allowed[INFER__MAX_THREADS / WORD_BITS] = {0}, numbers[2];
    unsigned char counted[INFER__MAX_THREADS] = {0};
    unsigned long cores = 0;
    if (sched_getaffinity(0, sizeof allowed, (infer__cpu_set *)(void *)allowed)) return 1;
    for (unsigned cpu = 0; cpu < INFER__MAX_THREADS; cpu++) {
        if (!(allowed[cpu / WORD_BITS] >> cpu % WORD_BITS & 1)) continue;
        char path[80];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", cpu);
        const size_t first_sibling = infer__read_kernel_numbers(path, numbers) ? numbers[0] % INFER__MAX_THREADS : cpu;
        cores += !counted[first_sibling];
        counted[first_sibling] = 1;
    }
    /* A container may see every core and be allowed the time of a few: the file holds "quota period". */
    if (infer__read_kernel_numbers("/sys/fs/cgroup/cpu.max", numbers) && numbers[1]) {
        cores = INFER__MIN(cores, INFER__DIVIDE_UP(numbers[0], numbers[1]));
    }
    return (uint32_t)INFER__MAX(cores, 1);
}

#else

static uint32_t infer__core_count(void) {
#ifdef __APPLE__
    int cores = 0;
    size_t size = sizeof cores;
    sysctlbyname("hw.physicalcpu", &cores, &size, NULL, 0);
#else
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    return (uint32_t)INFER__MAX(cores, 1);
}

#endif

/* ---- The pool. One thread at a time gives it work, and a task gives it none. ---- */

typedef void (*infer__task)(void *user, uint32_t index, uint32_t thread);
typedef struct infer__pool infer__pool;

#ifdef INFER_NO_THREADS

struct infer__pool {
    infer__heap *heap;
    uint32_t thread_count;
};

static infer__pool *infer__pool_new(infer__heap *heap, uint32_t threads, infer_error *err) {
    infer__pool *pool = INFER__NEW(heap, infer__pool, 1, "thread pool", err);
    (void)threads;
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

#else

/* Every access is sequentially consistent. */
#ifdef __GNUC__
typedef int64_t infer__atomic __attribute__((aligned(8))); /* 32-bit x86 would align it to 4 */
#define INFER__LOAD(atomic) __atomic_load_n(atomic, __ATOMIC_SEQ_CST)
#define INFER__STORE(atomic, value) __atomic_store_n(atomic, value, __ATOMIC_SEQ_CST)
#define INFER__ADD(atomic, value) __atomic_fetch_add(atomic, value, __ATOMIC_SEQ_CST)
#define INFER__REPLACE(atomic, old, value) __sync_bool_compare_and_swap(atomic, old, value)
#else
typedef volatile int64_t infer__atomic;
#define INFER__LOAD(atomic) InterlockedCompareExchange64(atomic, 0, 0)
#define INFER__STORE(atomic, value) InterlockedExchange64(atomic, value)
#define INFER__ADD(atomic, value) InterlockedExchangeAdd64(atomic, value)
#define INFER__REPLACE(atomic, old, value) (InterlockedCompareExchange64(atomic, value, old) == (old))
#endif

typedef struct infer__worker {
    infer__pool *pool;
    infer__thread thread;
    uint32_t index;
} infer__worker;

struct infer__pool {
    /* The job's count in the high half and its next index in the low. An index is claimed by replacing the whole, so a
     * job waits only for the threads that took part, and not for one that is asleep or has no core. */
    infer__atomic ticket;
    infer__atomic finished, sleepers, stopping;
    infer__task task;
    void *user;
    infer__heap *heap;
    infer__mutex mutex;
    infer__condition wake;
    infer__worker *workers; /* the first stands for the caller */
    uint32_t thread_count;
};

enum { INFER__SPINS = 64, INFER__YIELDS = 1024 }; /* before a worker sleeps: a few hundred microseconds */

static void infer__relax(uint32_t attempt) {
    if (attempt >= INFER__SPINS) {
        INFER__NATIVE(sched_yield(), SwitchToThread());
        return;
    }
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
    __builtin_ia32_pause();
#endif
}

static int infer__ticket_is_open(int64_t ticket) {
    return (uint32_t)ticket < (uint32_t)((uint64_t)ticket >> 32);
}

/* Runs tasks until none is left. Returns whether there were any. */
static int infer__pool_drain(infer__pool *pool, uint32_t thread) {
    int64_t done = 0;
    for (int64_t ticket; infer__ticket_is_open(ticket = INFER__LOAD(&pool->ticket));) {
        if (!INFER__REPLACE(&pool->ticket, ticket, ticket + 1)) continue;
        pool->task(pool->user, (uint32_t)ticket, thread);
        done++;
    }
    if (done) INFER__ADD(&pool->finished, done);
    return done != 0;
}

static void infer__pool_wait(infer__pool *pool) {
    infer__mutex_lock(&pool->mutex);
    INFER__ADD(&pool->sleepers, 1);
    if (!infer__ticket_is_open(INFER__LOAD(&pool->ticket)) && !INFER__LOAD(&pool->stopping)) {
        INFER__NATIVE(pthread_cond_wait(&pool->wake, &pool->mutex),
                      SleepConditionVariableSRW(&pool->wake, &pool->mutex, INFINITE, 0));
    }
    INFER__ADD(&pool->sleepers, -1);
    infer__mutex_unlock(&pool->mutex);
}

static void infer__pool_wake(infer__pool *pool) {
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
    for (uint32_t idle = 0; !INFER__LOAD(&worker->pool->stopping);) {
        if (infer__pool_drain(worker->pool, worker->index)) {
            idle = 0;
        } else if (idle < INFER__SPINS + INFER__YIELDS) {
            infer__relax(idle++);
        } else {
            infer__pool_wait(worker->pool);
            idle = 0;
        }
    }
    return 0;
}

/* Accepts NULL. */
static void infer__pool_free(infer__pool *pool) {
    if (!pool) return;
    INFER__STORE(&pool->stopping, 1);
    infer__pool_wake(pool);
    for (uint32_t i = 1; i < pool->thread_count; i++) {
        const infer__thread thread = pool->workers[i].thread;
        INFER__NATIVE(pthread_join(thread, NULL), (WaitForSingleObject(thread, INFINITE), CloseHandle(thread)));
    }
    INFER__NATIVE(pthread_cond_destroy(&pool->wake), (void)0);
    infer__mutex_destroy(&pool->mutex);
    infer__release(pool->heap, pool->workers);
    infer__release(pool->heap, pool);
}

/* `threads` counts the caller; 0 means one for each core. If the system grants fewer, `thread_count` says how many. */
static infer__pool *infer__pool_new(infer__heap *heap, uint32_t threads, infer_error *err) {
    threads = threads ? INFER__MIN(threads, (uint32_t)INFER__MAX_THREADS) : infer__core_count();
    infer__pool *pool = INFER__NEW(heap, infer__pool, 1, "thread pool", err);
    if (!pool) return NULL;
    pool->heap = heap;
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
        if (INFER__NATIVE(pthread_create(&worker->thread, NULL, infer__worker_main, worker),
                          !(worker->thread = CreateThread(NULL, 0, infer__worker_main, worker, 0, NULL)))) {
            break;
        }
    }
    return pool;
}

/* Calls `task` once for each index below `count`, handed out in order, and returns when all are done. The caller takes
 * part as thread 0. */
static void infer__pool_run(infer__pool *pool, infer__task task, void *user, uint32_t count) {
    if (pool->thread_count == 1 || count == 1) {
        for (uint32_t i = 0; i < count; i++) task(user, i, 0);
        return;
    }
    pool->task = task;
    pool->user = user;
    INFER__STORE(&pool->finished, 0);
    INFER__STORE(&pool->ticket, (int64_t)((uint64_t)count << 32));
    infer__pool_wake(pool);
    infer__pool_drain(pool, 0);
    for (uint32_t attempt = 0; INFER__LOAD(&pool->finished) != count; attempt++) infer__relax(attempt);
}

#endif
