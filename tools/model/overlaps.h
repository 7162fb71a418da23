/* A consumer that follows what other threads did around each failure. The log and the driver's figure for free memory
 * may have seen their calls in different orders. */
#ifndef MODEL_OVERLAPS_H
#define MODEL_OVERLAPS_H

#include "model/block.h"

/* How far apart two threads' calls can be in the log and yet have overlapped in the driver. */
#define RACE_US 50000

struct overlap {
    uint64_t in_flight_bytes;  /* in calls that may have been under way */
    uint64_t just_freed_bytes; /* the frees among those that the driver may have counted already */
    uint64_t soon_freed_bytes; /* at most, net, in the time that `wait` would wait; for the judged failure only */
};

struct overlaps;
struct failure;

struct overlaps *overlaps_start(const struct process *process);
/* Whether blocks that start or end in that time can matter. Others need not be passed on. */
bool overlaps_want(const struct overlaps *overlaps, uint64_t from_us, uint64_t until_us);
void overlaps_allocated(struct overlaps *overlaps, const struct block_event *event);
void overlaps_freed(struct overlaps *overlaps, const struct block_event *event);
void overlaps_record(struct overlaps *overlaps, const struct cudaspy_record *record);
void overlaps_failed(struct overlaps *overlaps, const struct failure *failure);

/* By the failure's index. */
struct overlap overlaps_of_failure(const struct overlaps *overlaps, size_t index);
void overlaps_release(struct overlaps *overlaps);

#endif
