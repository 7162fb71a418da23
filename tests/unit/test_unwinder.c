/* The cached walk gives libgcc's answer, the first time and from its cache. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include "stack/native.h"
#include "stack/rule.h"
#include "support/harness.h"

#define FRAME __attribute__((noinline, no_sanitize("address"))) static
/* Keeps the call before it from being a tail call. */
#define STAY() __asm__ volatile("" ::: "memory")

struct trace {
    uintptr_t addresses[1024];
    size_t depth;
};

static size_t comparisons;

static _Unwind_Reason_Code collect(struct _Unwind_Context *context, void *data) {
    struct trace *trace = data;
    if (_Unwind_GetIP(context) && trace->depth < COUNT_OF(trace->addresses))
        trace->addresses[trace->depth++] = _Unwind_GetIP(context);
    return _URC_NO_REASON;
}

FRAME void compare(void) {
    static _Thread_local struct trace expected;
    static _Thread_local struct native_frame found[NATIVE_DEPTH_MAX];
    expected.depth = 0;
    _Unwind_Backtrace(collect, &expected);
    uint64_t hashes[2];
    for (int round = 0; round < 2; round++) {
        size_t depth = native_walk(__builtin_frame_address(0), found, &hashes[round]);
        /* libgcc's starts with this function. */
        size_t same = 0;
        while (same < depth && found[same].return_address == expected.addresses[same + 1])
            same++;
        ck_assert(same == depth && depth == min_of(expected.depth - 1, NATIVE_DEPTH_MAX));
    }
    ck_assert(hashes[0] == hashes[1]);
    native_walk(__builtin_frame_address(0), NULL, &hashes[1]);
    ck_assert(hashes[0] == hashes[1]);
    comparisons++;
}

static void descend(unsigned *seed, int depth);

FRAME void lean(unsigned *seed, int depth) {
    descend(seed, depth);
    STAY();
}

FRAME void huge(unsigned *seed, int depth) {
    volatile char padding[9000];
    padding[0] = 0;
    descend(seed, depth + padding[0]);
    STAY();
}

FRAME void dynamic(unsigned *seed, int depth) {
    volatile char *padding = alloca((size_t)rand_r(seed) % 500 + 1);
    padding[0] = 0;
    descend(seed, depth + padding[0]);
    STAY();
}

/* Too large for a guess. */
FRAME void vast(unsigned *seed, int depth) {
    volatile char padding[20000];
    padding[0] = 0;
    descend(seed, depth + padding[0]);
    STAY();
}

/* Over-aligned and dynamic at once, which gcc describes with an expression. */
FRAME void realigned(unsigned *seed, int depth) {
    _Alignas(128) volatile char aligned[128];
    volatile char *padding = alloca((size_t)rand_r(seed) % 64 + 1);
    aligned[0] = padding[0] = 0;
    descend(seed, depth + aligned[0] + padding[0]);
    STAY();
}

/* Uses every callee-saved register, rbp among them, for its own values. */
FRAME void busy(unsigned *seed, int depth) {
    int a = rand_r(seed), b = rand_r(seed), c = rand_r(seed), d = rand_r(seed), e = rand_r(seed), f = rand_r(seed);
    descend(seed, depth);
    __asm__ volatile("" ::"r"(a), "r"(b), "r"(c), "r"(d), "r"(e), "r"(f));
}

struct resumption {
    unsigned *seed;
    int depth;
};

static int resume(const void *left, const void *right, void *data) {
    struct resumption *resumption = data;
    /* A sanitizer's qsort compares more than once. */
    if (resumption->seed)
        descend(resumption->seed, resumption->depth);
    resumption->seed = NULL;
    return left < right;
}

FRAME void through_libc(unsigned *seed, int depth) {
    qsort_r((int[2]){0}, 2, sizeof(int), resume, &(struct resumption){seed, depth});
    STAY();
}

static void descend(unsigned *seed, int depth) {
    static void (*const kinds[])(unsigned *, int) = {lean,      lean, huge, vast,        dynamic,
                                                     realigned, busy, busy, through_libc};
    if (depth == 0)
        compare();
    else
        kinds[(size_t)rand_r(seed) % COUNT_OF(kinds)](seed, depth - 1);
    STAY();
}

static void *compare_many(void *first_seed) {
    unsigned seed = (unsigned)(uintptr_t)first_seed;
    for (int round = 0; round < 300; round++)
        descend(&seed, rand_r(&seed) % (round % 10 ? 30 : 300));
    return NULL;
}

TEST(random_stacks_of_varied_frames, SIMULATED) {
    compare_many((void *)1);
    native_forget();
    pthread_t thread;
    pthread_create(&thread, NULL, compare_many, (void *)2);
    pthread_join(thread, NULL);
    ck_assert_uint_eq(comparisons, 600);
}

#ifdef __x86_64__
static uintptr_t last_return_address;

FRAME void note_return_address(volatile char *first, volatile char *second) {
    *first = *second = 0;
    last_return_address = (uintptr_t)__builtin_return_address(0);
}

TEST(a_realigned_frame_needs_no_general_walk, SIMULATED) {
    _Alignas(128) volatile char aligned[128];
    note_return_address(aligned, alloca((size_t)getpid() % 64 + 1));
    ck_assert_int_ne(rule_kind(rule_derive(last_return_address)), NEEDS_GENERAL_WALK);
}
#endif

static void compare_one(int seed) {
    descend(&(unsigned){(unsigned)seed}, 8);
}

TEST(signal_handlers_and_coroutines, SIMULATED) {
    skip_under_sanitizers();
    static char stacks[2][1 << 20];
    ucontext_t outside, inside;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = compare_one}, NULL);
    raise(SIGUSR1);
    sigaltstack(&(stack_t){stacks[0], 0, sizeof stacks[0]}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = compare_one, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    getcontext(&inside);
    inside.uc_stack = (stack_t){stacks[1], 0, sizeof stacks[1]};
    inside.uc_link = &outside;
    makecontext(&inside, (void (*)(void))compare_one, 1, 5);
    swapcontext(&outside, &inside);
    ck_assert_uint_eq(comparisons, 3);
}
