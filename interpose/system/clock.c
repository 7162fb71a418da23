#include "system/clock.h"

#include "common/proc.h"
#include "system/hot.h"

COLD uint64_t clock_read_us(struct quick_clock *clock) {
    uint64_t now_us = clock_us(CLOCK_MONOTONIC), ticks = clock_ticks();
    /* Over a shorter time, whole microseconds would give a poor rate. */
    if (now_us - clock->read_us < CLOCK_SPAN_US / 2)
        return now_us;
    /* In integers: the floating-point flags and traps are the program's. */
    uint64_t elapsed_us = now_us - clock->read_us, elapsed_ticks = ticks - clock->read_ticks;
    bool has_rate = clock->read_us && elapsed_us < elapsed_ticks && elapsed_us <= UINT32_MAX;
    *clock = (struct quick_clock){now_us, ticks, has_rate ? (uint32_t)((elapsed_us << 32) / elapsed_ticks) : 0};
    return now_us;
}
