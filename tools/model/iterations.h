/* A consumer that finds the loop around the judged failure, and compares its last iteration with those before.
 *
 * It keeps the events that lead up to the failure. Going inwards along the failing stack, a frame that is entered more
 * often than its caller is a loop. An iteration runs from one entry into that frame to the next, so that like is
 * compared with like. */
#ifndef MODEL_ITERATIONS_H
#define MODEL_ITERATIONS_H

#include "model/series.h"

/* An iteration this many times as large as any before it is a spike. Batches of ordinary data differ by less. */
#define SPIKE_RATIO 1.5

struct iteration {
    uint64_t number;                /* from 1 */
    bool number_is_estimate;        /* the early ones were counted from totals */
    uint64_t compared;              /* earlier iterations that the figures below come from */
    bool ran_forward, ran_backward; /* in the one before */
    uint64_t backward_passes;       /* begun in the whole run so far */
    int64_t before_backward_bytes;  /* the level when the last of those began, less the level now */
    double size_ratio;              /* what it has taken and asked for, over the most that another had by this point */
    uint64_t to_come_bytes;         /* how much higher it would have gone after the request, going by the others */
};

struct iterations;
struct failure;

struct iterations *iterations_start(const struct process *process);

/* Whether it needs the events from that ordinal on. It needs none after the judged failure. */
bool iterations_want(const struct iterations *iterations, uint64_t ordinal);
void iterations_allocated(struct iterations *iterations, const struct block_event *event);
void iterations_freed(struct iterations *iterations, const struct block_event *event);
void iterations_record(struct iterations *iterations, const struct cudaspy_record *record);

/* At the judged failure. `earlier_allocations` is how many its stack has made in the whole run. */
struct iteration iterations_find(struct iterations *iterations, uint64_t earlier_allocations);

/* After that: adds what the iterations show of an origin that holds `live_bytes`, unless its blocks pile up. */
void iterations_refine(const struct iterations *iterations, uint32_t origin, uint64_t live_bytes,
                       struct series *series);
void iterations_release(struct iterations *iterations);

#endif
