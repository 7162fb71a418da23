#include "base/progress.h"

#include "common/proc.h"
#include "common/units.h"

enum { QUIET_US = 500000, REDRAW_US = 100000 };

static struct {
    const char *activity;
    uint64_t done, total, due_us;
    bool shown;
} state;

void progress_start(const char *activity, uint64_t total) {
    state.activity = isatty(STDERR_FILENO) ? activity : NULL;
    state.done = 0;
    state.total = max_of(total, 1);
    state.due_us = clock_us(CLOCK_MONOTONIC) + QUIET_US;
}

void progress_advance(uint64_t amount) {
    state.done += amount;
    if (!state.activity || clock_us(CLOCK_MONOTONIC) < state.due_us)
        return;
    fprintf(stderr, "\rcudaspy: %s: %" PRIu64 "%%", state.activity, min_of(state.done * 100 / state.total, 99));
    state.due_us = clock_us(CLOCK_MONOTONIC) + REDRAW_US;
    state.shown = true;
}

void progress_end(void) {
    if (state.shown)
        fputs("\r\033[K", stderr);
    state.shown = false;
    state.activity = NULL;
}
