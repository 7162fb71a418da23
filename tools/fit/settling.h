/* Whether a running program has shown all that it will need, so that it can be stopped.
 *
 * That is so when it has gone round a loop for a while with no new stack, or has only launched kernels for a while. */
#ifndef FIT_SETTLING_H
#define FIT_SETTLING_H

#include "model/model.h"

enum settling_state {
    UNSETTLED,
    SETTLED_REPEATING,
    SETTLED_GROWING,
    SETTLED_STUCK, /* it ran out of memory a while ago, and has neither gone on nor ended */
};

/* It has no pointers, since it is sent from one process to another. */
struct settling {
    enum settling_state state;
    uint64_t iterations;   /* 0 for a loop that allocates nothing */
    uint64_t growth_bytes; /* for each iteration */
    bool varies;           /* its iterations' peaks differ */
};

/* Whether the program has been refused at the same place before, and went on without that memory. */
bool settling_refusal_is_routine(const struct process *process, const struct failure *failure);

/* `settle_us` is the while. The model is of the logs as they were at `now_unix_us`. */
struct settling settling_find(const struct model *model, uint64_t settle_us, uint64_t now_unix_us);

#endif
