/* Clocks, locks and a pool of threads, on POSIX and on Windows. */

#ifdef _WIN32
#include <windows.h>
#else
#include <time.h>
#include <unistd.h>
#ifndef INFER_NO_THREADS
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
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

/* ---- Physical cores that the process may use, and a worker's place among them ---- */

enum { INFER__MAX_THREADS = 1024 };

/* `workers` may be NULL. */
INFER__MAYBE_UNUSED static int infer__allows_processor(const infer_workers *workers, size_t processor) {
    uint64_t any = 0;
    for (size_t i = 0; workers && i < INFER__COUNT(workers->cpu_mask); i++) any |= workers->cpu_mask[i];
    return !any || workers->cpu_mask[processor / 64] >> processor % 64 & 1;
}

#if defined(INFER_NO_THREADS)

static uint32_t infer__cores_for(const infer_workers *workers) {
    (void)workers;
    return 1;
}

#elif defined(_WIN32)

static void infer__settle_worker(const infer_workers *workers) {
    if (workers->cpu_mask[0]) SetThreadAffinityMask(GetCurrentThread(), (DWORD_PTR)workers->cpu_mask[0]);
    if (workers->priority) SetThreadPriority(GetCurrentThread(), workers->priority < 0 ? -1 : 1);
}

static uint32_t infer__cores_for(const infer_workers *workers) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    DWORD_PTR allowed, all;
    uint32_t cores = 0;
    if (!GetLogicalProcessorInformation(parts, &bytes)) return 1;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || !allowed) allowed = ~(DWORD_PTR)0;
    if (workers && workers->cpu_mask[0]) allowed &= (DWORD_PTR)workers->cpu_mask[0];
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
extern int sched_setaffinity(int process, size_t size, const infer__cpu_set *set);
#endif

enum { INFER__MASK_BITS = 8 * sizeof(unsigned long), INFER__MASK_WORDS = INFER__MAX_THREADS / INFER__MASK_BITS };

static int infer__allowed_processors(const infer_workers *workers, unsigned long allowed[INFER__MASK_WORDS]) {
    if (sched_getaffinity(0, INFER__MAX_THREADS / 8, (infer__cpu_set *)(void *)allowed)) return 0;
    for (size_t cpu = 0; cpu < INFER__MAX_THREADS; cpu++) {
        if (!infer__allows_processor(workers, cpu)) allowed[cpu / INFER__MASK_BITS] &= ~(1ul << cpu % INFER__MASK_BITS);
    }
    return 1;
}

/* On Linux, both of these belong to the thread. What the system refuses stays as it was. */
static void infer__settle_worker(const infer_workers *workers) {
    unsigned long mask[INFER__MASK_WORDS] = {0};
    int has_mask = 0;
    for (size_t cpu = 0; cpu < INFER__MAX_THREADS; cpu++) {
        const unsigned long bit = workers->cpu_mask[cpu / 64] >> cpu % 64 & 1;
        mask[cpu / INFER__MASK_BITS] |= bit << cpu % INFER__MASK_BITS;
        has_mask |= (int)bit;
    }
    if (has_mask) sched_setaffinity(0, sizeof mask, (const infer__cpu_set *)(void *)mask);
    if (workers->priority)
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + (workers->priority < 0 ? 10 : -5));
}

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

static uint32_t infer__cores_for(const infer_workers *workers) {
    unsigned long allowed[INFER__MASK_WORDS] = {0}, numbers[2];
    unsigned char counted[INFER__MAX_THREADS] = {0};
    unsigned long cores = 0;
    if (!infer__allowed_processors(workers, allowed)) return 1;
    for (unsigned cpu = 0; cpu < INFER__MAX_THREADS; cpu++) {
        if (!(allowed[cpu / INFER__MASK_BITS] >> cpu % INFER__MASK_BITS & 1)) continue;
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

static void infer__settle_worker(const infer_workers *workers) {
#ifdef __APPLE__
    if (workers->priority)
        pthread_set_qos_class_self_np(workers->priority < 0 ? QOS_CLASS_UTILITY : QOS_CLASS_USER_INTERACTIVE, 0);
#else
    (void)workers;
#endif
}

static uint32_t infer__cores_for(const infer_workers *workers) {
    (void)workers;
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

static uint32_t infer__core_count(void) {
    return infer__cores_for(NULL);
}

#include "base/pool.c"
