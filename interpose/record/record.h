/* The recorder: one lock, under which every thread's events get their one order in the log.
 *
 * The lock is never held across a driver call or an unwind, and the program's signal handlers wait for its release.
 * Unless a declaration says otherwise, functions here take it themselves. */
#ifndef RECORD_RECORD_H
#define RECORD_RECORD_H

#include <stdatomic.h>
#include <stdbool.h>

#include "common/hash.h"
#include "common/table.h"
#include "cudaspy/format.h"
#include "system/relay.h"

/* Who is asking, and for what. The strings are static. */
struct origin {
    const char *call, *via;
    const void *base; /* the hook's frame, for a stack; NULL for none */
    uint8_t kind, device, flags, allocator;
    uint16_t context;    /* see record/contexts.h */
    uint64_t stack_hash; /* once record_prefetch has taken it */
};

/* A sum of products with unrelated odd numbers, which the processor works out side by side. */
static inline uint64_t origin_hash(const struct origin *origin, uint64_t stack) {
    uint32_t small = origin->kind | (uint32_t)origin->device << 8 | (uint32_t)origin->flags << 16 |
                     (uint32_t)origin->allocator << 24;
    uint64_t names = (uintptr_t)origin->call * 0x4b33a62ed433d4a3U + (uintptr_t)origin->via * 0x8bb84b93962eacc9U;
    uint64_t numbers = (small | (uint64_t)origin->context << 32) * 0x2d358dccaa6c78a5U;
    return (stack * 0xe7037ed1a0b428dbU + numbers + names) | 1;
}

extern atomic_bool record_is_started;

/* Reads the options and opens the log, the first time. Call when the program does something with CUDA that is worth
 * a log: a free alone is not, or every forked child that drops its parent's tensors would make one. */
void record_start(void);

static inline bool record_started(void) {
    return atomic_load_explicit(&record_is_started, memory_order_acquire);
}

/* In a signal handler that is not relayed, and in the exit handlers that it sets off, the thread may hold the lock. */
static inline bool record_is_interrupted(void) {
    return relay_thread.is_postponing;
}

/* Whether this process, or one that it was forked from, has started. */
bool record_ever_started(void);

/* Other modules keep their tables under this lock too, and mark them UNDER_LOCK. A fork does not wait for the lock,
 * since the program's own fork handlers may wait for a thread that needs it. So the child, which may have caught a
 * table half changed, has all of them zeroed. */
#define UNDER_LOCK __attribute__((section("cudaspy_locked")))
void record_lock(void);
void record_unlock(void);

/* Hashes the stack now, so that the origin's number can be fetched from memory while the driver works. Optional. */
void record_prefetch(struct origin *origin);

/* Takes the lock, which the caller releases, and returns the origin's number; 0 if it could not be kept. */
uint32_t record_lock_for(const struct origin *origin);

/* The origin's number, for an event that comes later. */
uint32_t record_origin(const struct origin *origin);

/* With the lock held: the number of an origin that has no stack. */
uint32_t record_stackless(const struct origin *origin);

void record_write(struct cudaspy_record *record);

/* For a record whose first field is an origin. */
void record_event(const struct origin *origin, struct cudaspy_record *record);

/* Marks the log as ended. `exit` does this by itself. */
void record_exit(int status);

/* Starts a phase. A mark alone makes no log. */
void record_mark(const char *name);

/* With the lock held: starts the phase that the program's ranges are now in, if that is a new one. */
void record_ranges(void);

/* Call after every dlclose. */
void record_code_unloaded(void);

#endif
