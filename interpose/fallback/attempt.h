/* One allocation from the first try to the last: injected failures, the failure's record, then each fallback.
 *
 *     struct attempt attempt = {&origin, bytes};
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

/* Any larger, and gcc clears it with a string instruction, which is slow to start. */
struct attempt {
    const struct origin *origin;
    uint64_t bytes;
    union {
        const CUmemAllocationProp *properties;
        CUmemoryPool pool;
    };
    uint8_t shape;

    uint8_t stage;
    bool for_reserve;
    uint32_t modes_left, tries;

    CUresult result;
    uint64_t substitute;   /* the address or handle, if a fallback made it and the driver's call did not */
    uint64_t absent_bytes; /* the part of a substitute that is not on the device */

    uint64_t claimed_bytes, started_us;
    const char *refusal;
};

/* Whether to call the driver (again). When it returns false, `result` is the program's answer. */
bool attempt_next(struct attempt *attempt);

/* A batch of cuMemCreate calls has been mapped, so the thread's next failure belongs to a new request. */
void attempt_batch_ended(void);

/* Graph captures in progress, on any thread. */
extern atomic_int attempt_captures;

#endif
