/* Survives the truncation of a mapped log.
 *
 * A store past the end of a mapped file raises SIGBUS, and nothing short of a system call for each record prevents
 * it. So while a log is mapped, the kernel's SIGBUS handler is ours. The program's own disposition is kept here, shown
 * to it by sigaction, and applied to every SIGBUS that is not about the log. */
#ifndef SYSTEM_FAULT_H
#define SYSTEM_FAULT_H

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

extern atomic_bool fault_seen;

/* From now on a fault in this range turns it into scratch memory. NULL gives SIGBUS back to the program. */
void fault_guard(void *start, size_t bytes);

static inline bool fault_happened(void) {
    return atomic_load_explicit(&fault_seen, memory_order_relaxed);
}

/* sigaction as the program must see it. */
int fault_sigaction(int number, const struct sigaction *action, struct sigaction *previous);

bool fault_is_guarding(void);

#endif
