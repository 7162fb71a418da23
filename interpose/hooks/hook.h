/* What every hook shares. Hooks always forward and return the driver's answer, whatever happens to the bookkeeping;
 * a function here that takes a CUresult returns it. */
#ifndef HOOKS_HOOK_H
#define HOOKS_HOOK_H

#include "fallback/attempt.h"
#include "record/blocks.h"
#include "system/hot.h"
#include "system/loader.h"

struct hook_thread {
    bool in_driver_hook; /* a hooked call made from inside another is the same event, or one of our own */
    uint8_t allocator;   /* the one that is now meeting a request, if an adapter saw it begin */
    const char *via;     /* the runtime call in progress */
    uint64_t via_bytes;
};

extern THREAD_LOCAL struct hook_thread hook_thread;

struct hook_call {
    struct origin origin;
    bool per_thread_stream;
    /* Set between the two halves of a hook. */
    bool pending;
    union {
        struct {
            uint64_t address;
            struct block block;
        } freeing;
        struct {
            uint64_t free_bytes, revision;
            size_t stack_bytes;
        } loading;
    };
};

/* Starts recording, and makes `driver` usable. */
static inline void hook_start(void) {
    driver_attach();
    if (!record_started())
        record_start();
}

/* The call's origin without a stack, which is not worth the time for a free. */
static inline struct origin hook_stackless(const struct hook_call *call) {
    struct origin origin = call->origin;
    origin.base = NULL;
    return origin;
}

/* In a _ptsz call, stream 0 is the thread's own. */
static inline CUstream hook_explicit_stream(const struct hook_call *call, CUstream stream) {
    return !stream && call->per_thread_stream ? CU_STREAM_PER_THREAD : stream;
}

/* Logs running out of memory, and the first error that shows a kernel has crashed. */
CUresult hook_watched(struct hook_call *call, CUresult result);

/* Logs the call, whatever its result. */
CUresult hook_noted(struct hook_call *call, CUresult result, uint64_t address, uint64_t bytes);

/* Logs a failure of a call that is not an allocation. */
void hook_failed(struct hook_call *call, struct cudaspy_failure failure);

/* An allocation in the current context. */
struct attempt hook_allocating(struct hook_call *call, enum cudaspy_kind kind, uint64_t bytes);
void hook_allocated(struct hook_call *call, const struct attempt *attempt, uint64_t address);

/* `address` is evaluated only on success. */
#define ALLOCATING(kind, size, address, forward)                    \
    __extension__({                                                 \
        struct attempt attempt = hook_allocating(call, kind, size); \
        while (attempt_next(&attempt))                              \
            attempt.result = (forward);                             \
        if (attempt.result == CUDA_SUCCESS)                         \
            hook_allocated(call, &attempt, (uint64_t)(address));    \
        attempt.result;                                             \
    })

void hook_freeing(struct hook_call *call, enum cudaspy_kind kind, uint64_t address);
CUresult hook_freed(struct hook_call *call, CUresult result);

#endif
