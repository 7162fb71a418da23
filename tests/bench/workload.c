/* The workload that recorders are timed on: allocate + free pairs, from many distinct deep stacks.
 *
 *     workload KIND [PAIRS [THREADS [STACKS [DEPTH [LIVE [SPIN_NS]]]]]]
 *
 * Each pair frees the oldest of a thread's LIVE blocks and allocates another. DEPTH counts every frame, the C
 * library's included. It prints the wall time in nanoseconds for each pair, over all threads. It does that once, or for
 * each line in the pipe WORKLOAD_REQUESTS, into the pipe WORKLOAD_REPLIES. SPIN_NS makes each pair wait that long. */
#include <execinfo.h>
#include <pthread.h>

#include "../programs/program.h"
#include "common/proc.h"

enum kind { SYNCHRONOUS, STREAM_ORDERED, HOST_MALLOC, LAUNCHES };
enum { CHOICES = 10, DIGITS = 5, OUTER_FRAMES = 4 };

static enum kind kind;
static CUcontext context;
static CUfunction kernel;
static uint64_t threads, pairs, stacks, depth, live, spin_ns;
static bool goes_on;
static pthread_barrier_t barrier;

struct worker {
    CUstream stream;
    CUdeviceptr *blocks;
    uint64_t count, seed;
    int measured_depth;
};

static void spin(uint64_t nanoseconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((uint64_t)((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec) < nanoseconds);
}

SITE void pair(struct worker *worker) {
    CUdeviceptr *block = &worker->blocks[worker->count++ % live];
    size_t bytes = UINT64_C(256) << next_random(&worker->seed) % 4;
    if (!worker->measured_depth)
        worker->measured_depth = backtrace((void *[512]){0}, 512);
    if (kind == SYNCHRONOUS) {
        MUST(cuMemFree(*block));
        if (spin_ns)
            spin(spin_ns);
        MUST(cuMemAlloc(block, bytes));
    } else if (kind == STREAM_ORDERED) {
        if (*block)
            MUST(cuMemFreeAsync(*block, worker->stream));
        MUST(cuMemAllocAsync(block, bytes, worker->stream));
    } else if (kind == HOST_MALLOC) {
        free((void *)*block);
        *block = (CUdeviceptr)malloc(bytes);
    } else {
        MUST(LAUNCH(kernel, worker->stream, 0));
    }
}

/* Each digit of `path` picks one of ten functions, so each path is a different stack. */
static void (*const steps[CHOICES])(struct worker *, uint64_t, uint64_t);

#define STEP(digit)                                                                                                   \
    SITE void step_##digit(struct worker *worker, uint64_t path, uint64_t left) {                                     \
        if (left == 0)                                                                                                \
            pair(worker);                                                                                             \
        else                                                                                                          \
            steps[left <= DIGITS ? path % CHOICES : digit](worker, left <= DIGITS ? path / CHOICES : path, left - 1); \
    }

/* clang-format off */
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9)
    /* clang-format on */

    static void (*const steps[CHOICES])(struct worker *, uint64_t, uint64_t) = {step_0, step_1, step_2, step_3, step_4,
                                                                                step_5, step_6, step_7, step_8, step_9};

/* Cores differ in speed from moment to moment, so contenders that take turns must take them on the same one. */
static void stay_on_last_core(void) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    for (size_t core = 0; CPU_COUNT(&cores) > 1; core++)
        CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

SITE void *work(void *unused) {
    struct worker worker = {.blocks = calloc(live, sizeof *worker.blocks)};
    if (threads == 1)
        stay_on_last_core();
    if (kind != HOST_MALLOC) {
        MUST(cuCtxSetCurrent(context));
        MUST(cuStreamCreate(&worker.stream, CU_STREAM_NON_BLOCKING));
    }
    pthread_barrier_wait(&barrier);
    /* The first lap, which meets every stack for the first time, is timed with the rest. */
    while (pthread_barrier_wait(&barrier), goes_on) {
        for (uint64_t left = pairs; left > 0; left--)
            step_0(&worker, worker.count % stacks, depth - OUTER_FRAMES - 1);
        pthread_barrier_wait(&barrier);
    }
    EXPECT(worker.measured_depth == (int)depth);
    free(worker.blocks);
    return unused;
}

static void measure(enum kind chosen) {
    pthread_t workers[64];
    kind = chosen;
    threads = argument(1, 1);
    pairs = argument(0, 200000) / threads;
    stacks = argument(2, 1000);
    depth = argument(3, 29);
    live = argument(4, 64);
    spin_ns = argument(5, 0);
    if (kind != HOST_MALLOC) {
        context = use_device(0);
        kernel = load_kernel("idle");
    }
    pthread_barrier_init(&barrier, NULL, (unsigned)threads + 1);
    for (size_t index = 0; index < threads; index++)
        pthread_create(&workers[index], NULL, work, NULL);
    pthread_barrier_wait(&barrier);
    const char *serves = getenv("WORKLOAD_REQUESTS");
    EXPECT(!serves || (freopen(serves, "r", stdin) && freopen(getenv("WORKLOAD_REPLIES"), "w", stdout)));
    while (fflush(stdout), goes_on = serves ? fgets((char[64]){0}, 64, stdin) != NULL : !goes_on) {
        uint64_t start_us = clock_us(CLOCK_MONOTONIC);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        printf("%.1f\n", 1000.0 * (double)(clock_us(CLOCK_MONOTONIC) - start_us) / (double)(pairs * threads));
    }
    pthread_barrier_wait(&barrier);
    for (size_t index = 0; index < threads; index++)
        pthread_join(workers[index], NULL);
}

static void synchronous(void) {
    measure(SYNCHRONOUS);
}

static void stream_ordered(void) {
    measure(STREAM_ORDERED);
}

static void host_malloc(void) {
    measure(HOST_MALLOC);
}

static void launches(void) {
    measure(LAUNCHES);
}

/* Start-up alone. */
static void nothing(void) {
}

static void one_allocation(void) {
    use_device(0);
    TAKE(1);
}

MAIN(MODE(synchronous), MODE(stream_ordered), MODE(host_malloc), MODE(launches), MODE(nothing), MODE(one_allocation))
