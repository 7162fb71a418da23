/* A consumer that says when each iteration of the program's loop began, over the whole run.
 *
 * A first replay counts the visits to each place (see places.h) and chooses one that is visited once an iteration; the
 * second notes the times of its visits. Where iterations.h has numbered the failing iteration, the count must agree
 * with that number, or no iterations are given. */
#ifndef MODEL_LOOPS_H
#define MODEL_LOOPS_H

#include "model/block.h"

struct iteration_start {
    uint64_t number, start_us;
};

struct loop {
    uint64_t place;
    uint64_t count;      /* of the visits in the log; 0 if no loop was found */
    int64_t shift;       /* from a visit's number to its iteration's */
    bool is_approximate; /* the numbers come from an estimate, or count from the end of a fold */
    bool trains;
    ARRAY(struct iteration_start) starts; /* of a long run, every so many */
};

struct loops;
struct failure;

struct loops *loops_start(const struct process *process);

/* For an origin that is shown. */
void loops_allocated(struct loops *loops, uint32_t origin, uint32_t thread, uint64_t time_us);

/* A free or a launch. */
void loops_worked(struct loops *loops);

/* At the judged failure, once it has its `iteration`. */
void loops_failed(struct loops *loops, const struct failure *failure);
void loops_finish(struct loops *loops, struct loop *loop);

#endif
