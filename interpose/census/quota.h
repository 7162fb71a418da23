/* Which shortages get a census at once. Nobody can yet tell whether the program will recover, and one that does so a
 * thousand times must not pay each time. */
#ifndef CENSUS_QUOTA_H
#define CENSUS_QUOTA_H

#include <stdbool.h>
#include <stdint.h>

enum { QUOTA_STACKS = 4 };

/* Zero at first. */
struct quota {
    uint64_t stacks[QUOTA_STACKS];
    unsigned taken, earned, threads_ended;
    uint64_t last_us;
    bool rescue_taken;
};

/* For a failure from the stack with that hash. */
bool quota_take_failure(struct quota *quota, uint64_t stack, uint64_t now_us);

bool quota_take_rescue(struct quota *quota);

/* For a failure that was refused one, and has since ended its thread. */
bool quota_take_thread_end(struct quota *quota);

#endif
