/* Between two of our calls the driver and the framework push us out of the caches and the TLB. So an event costs
 * what it misses, and what every event touches is kept together. */
#ifndef SYSTEM_HOT_H
#define SYSTEM_HOT_H

/* Apart, so that one thread's events do not take from the others the lines that they only read. */
#define HOT_READ __attribute__((section("cudaspy_read")))
#define HOT_WRITTEN __attribute__((section("cudaspy_written")))

/* One straight run of code, with all that it calls inlined but for what is HOT, COLD or APART itself. */
#define HOT __attribute__((hot, flatten, noinline))
#define COLD __attribute__((cold, noinline))
/* Off the usual path, but run too often to be optimised for size. */
#define APART __attribute__((noinline))

/* Takes a cache line from the core that wrote it last, without waiting for it. Any address will do. */
static inline void hot_claim(const void *address) {
#ifdef __x86_64__
    /* Unless the processor is named, the compiler only asks for a copy, and a store then has to ask again. */
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#endif
