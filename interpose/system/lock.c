#include "system/lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "system/hot.h"

enum { SPINS = 200, YIELDS = 20, SLEEP_NS = 100000 };

COLD void lock_wait(struct lock *lock) {
    for (unsigned tries = 0; atomic_load_explicit(&lock->taken, memory_order_relaxed) ||
                             atomic_exchange_explicit(&lock->taken, true, memory_order_acquire);
         tries += tries < SPINS + YIELDS) {
        if (tries < SPINS) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        } else if (tries < SPINS + YIELDS) {
            sched_yield();
        } else {
            /* The holder is folding the log, or has a lower priority. Not nanosleep, which is a cancellation point. */
            syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, SLEEP_NS}, NULL);
        }
    }
}
