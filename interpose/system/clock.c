#include "system/clock.h"

#include "common/proc.h"
#include "system/hot.h"

COLD uint64_t clock_read_us(struct quick_clock *clock) {
    uint64_t now_us = clock_us(CLOCK_MONOTONIC), ticks = clock_ticks();
    /* Over a shorter time, whole microseconds would give a poor rate. */
    if (now_us - clock->read_us < CLOCK_SPAN_US / 2)
        return now_us;
    double rate = (double)(now_us - clock->read_us) / (double)(ticks - clock->read_ticks);
    *clock = (struct quick_clock){now_us, ticks, clock->read_us && rate < 1 ? (uint32_t)(rate * 0x1p32) : 0};
    return now_us;
}
