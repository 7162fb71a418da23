/* The monotonic clock in microseconds, for a caller that reads it at every event.
 *
 * clock_gettime waits for every load before it, and touches two more pages. So for a millisecond after a real reading,
 * the time is worked out from the processor's counter. A counter that jumps or stalls cannot make it wrong by more than
 * a few of those. */
#ifndef SYSTEM_CLOCK_H
#define SYSTEM_CLOCK_H

#include <stdint.h>

enum { CLOCK_SPAN_US = 1000, CLOCK_SPAN_TICKS = 1 << 22 };

/* Zero at first. Not for two threads at once. */
struct quick_clock {
    uint64_t read_us, read_ticks;
    uint32_t us_per_tick; /* in units of 2^-32; 0 until it is known */
};

static inline uint64_t clock_ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

uint64_t clock_read_us(struct quick_clock *clock);

static inline uint64_t clock_quick_us(struct quick_clock *clock) {
    uint64_t ticks = clock_ticks() - clock->read_ticks, elapsed_us = ticks * clock->us_per_tick >> 32;
    return clock->us_per_tick && ticks < CLOCK_SPAN_TICKS && elapsed_us < CLOCK_SPAN_US ? clock->read_us + elapsed_us
                                                                                        : clock_read_us(clock);
}

#endif
