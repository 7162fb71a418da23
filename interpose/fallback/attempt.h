/* One allocation from the first try to the last: injected failures, the failure's record, then each fallback.
 *
 *     struct attempt attempt = {&origin, bytes, SHAPE_FIXED};
 *     while (attempt_next(&attempt))
 *         attempt.result = real(...);
 */
#ifndef FALLBACK_ATTEMPT_H
#define FALLBACK_ATTEMPT_H

#include "record/record.h"
#include "system/driver.h"

enum attempt_shape {
    SHAPE_FIXED,  /* only the driver's own call can make it */
    SHAPE_LINEAR, /* an address range: a fallback can build one */
    SHAPE_HANDLE, /* cuMemCreate: `properties` is set */
    SHAPE_POOLED, /* stream-ordered: `pool` is set, and it is never rescued */
};

struct attempt {
    const struct origin *origin;
    uint64_t bytes;
    enum attempt_shape shape;
    const CUmemAllocationProp *properties;
    CUmemoryPool pool;

    CUresult result;
    uint64_t substitute;   /* the address or handle, if a fallback made it and the driver's call did not */
    uint64_t absent_bytes; /* the part of a substitute that is not on the device */

    enum { NOT_TRIED, FIRST_TRY, RETRYING } stage;
    uint64_t claimed_bytes, modes_left, started_us;
    unsigned tries;
    bool for_reserve;
    const char *refusal;
};

/* Whether to call the driver (again). When it returns false, `result` is the program's answer. */
bool attempt_next(struct attempt *attempt);

/* A batch of cuMemCreate calls has been mapped, so the thread's next failure belongs to a new request. */
void attempt_batch_ended(void);

/* Graph captures in progress, on any thread. */
extern atomic_int attempt_captures;

#endif
