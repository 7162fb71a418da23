/* The longest that any call waits.
 *
 *     pauses pairs PAIRS LIVE
 *     pauses resets LIVE
 *
 * Each pair frees the oldest of LIVE blocks and allocates another. It prints, in milliseconds, the longest pair by the
 * clock, the longest without its time in the kernel's run queue (which other programs cause), and the longest in
 * processor time; then how many took over 10 ms without that queue, and the mean in nanoseconds. */
#include <sys/resource.h>

#include "../programs/program.h"
#include "common/proc.h"

enum { SLOW_US = 100, READING_INTERVAL_PAIRS = 1024, LIMIT_US = 10000 };

struct times {
    uint64_t queued_us, running_us, sleeps;
};

static struct times read_times(int schedstat) {
    char text[80] = "", *rest;
    EXPECT(pread(schedstat, text, sizeof text - 1, 0) > 0);
    strtoull(text, &rest, 10);
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return (struct times){strtoull(rest, NULL, 10) / 1000, clock_us(CLOCK_THREAD_CPUTIME_ID), (uint64_t)usage.ru_nvcsw};
}

SITE void pairs(void) {
    uint64_t count = argument(0, 1), live = max_of(argument(1, 1), 1);
    CUdeviceptr *blocks = calloc(live, sizeof *blocks);
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    use_device(0);
    uint64_t worst_us = 0, worst_own_us = 0, worst_running_us = 0, over_limit = 0;
    uint64_t first_us = clock_us(CLOCK_MONOTONIC), start_us = first_us;
    struct times before = read_times(schedstat);
    for (uint64_t index = 0; index < count; index++) {
        MUST(cuMemFree(blocks[index % live]));
        blocks[index % live] = TAKE(512);
        uint64_t end_us = clock_us(CLOCK_MONOTONIC), elapsed_us = end_us - start_us;
        start_us = end_us;
        if (elapsed_us < SLOW_US && index % READING_INTERVAL_PAIRS != 0)
            continue;
        struct times after = read_times(schedstat);
        uint64_t running_us = min_of(elapsed_us, after.running_us - before.running_us);
        /* If the thread never slept, the rest of the time went to other programs, or to other virtual machines. */
        uint64_t own_us =
            after.sleeps == before.sleeps ? running_us : excess(elapsed_us, after.queued_us - before.queued_us);
        worst_us = max_of(worst_us, elapsed_us);
        worst_own_us = max_of(worst_own_us, own_us);
        worst_running_us = max_of(worst_running_us, running_us);
        over_limit += own_us > LIMIT_US;
        /* The kernel often switches tasks during the reading, which is no part of the next pair. */
        start_us = clock_us(CLOCK_MONOTONIC);
        before = after;
    }
    printf("%.1f %.1f %.1f %" PRIu64 " %.0f\n", (double)worst_us / 1000, (double)worst_own_us / 1000,
           (double)worst_running_us / 1000, over_limit, 1000 * (double)(start_us - first_us) / (double)count);
    free(blocks);
}

/* Prints the longest of three resets of a device with that many live blocks, in milliseconds. */
SITE void resets(void) {
    uint64_t worst_us = 0;
    for (int round = 0; round < 3; round++) {
        use_device(0);
        for (uint64_t left = argument(0, 1); left > 0; left--)
            TAKE(512);
        uint64_t start_us = clock_us(CLOCK_MONOTONIC);
        MUST(cuDevicePrimaryCtxReset(0));
        worst_us = max_of(worst_us, clock_us(CLOCK_MONOTONIC) - start_us);
    }
    printf("%.2f\n", (double)worst_us / 1000);
}

MAIN(MODE(pairs), MODE(resets))
