/* Between two of our calls the driver and the framework push us out of the caches and the TLB. Cache misses are
 * then much of an event's cost, so the code and data that every event touches are kept together. */
#ifndef SYSTEM_HOT_H
#define SYSTEM_HOT_H

/* Two sections, so that one thread's events do not take from the others the lines that they only read. */
#define HOT_READ __attribute__((section("cudaspy_read")))
#define HOT_WRITTEN __attribute__((section("cudaspy_written")))

/* One straight run of code, with all that it calls inlined but for what is HOT, COLD or NOINLINE itself. */
#define HOT __attribute__((hot, flatten, noinline))
#define COLD __attribute__((cold, noinline))
/* Off the usual path, but run too often to be optimised for size. */
#define NOINLINE __attribute__((noinline))

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#endif
