/* Shows the program its own SIGBUS disposition while system/fault.c holds the real one. Other signals pass through. */
#include <dlfcn.h>

#include "system/fault.h"
#include "system/loader.h"

EXPORTED int hooked_sigaction(int number, const struct sigaction *action,
                              struct sigaction *previous) __asm__("sigaction");
EXPORTED sighandler_t hooked_signal(int number, sighandler_t handler) __asm__("signal");

BEFORE_SANITIZERS int hooked_sigaction(int number, const struct sigaction *action, struct sigaction *previous) {
    return fault_sigaction(number, action, previous);
}

static sighandler_t (*_Atomic next_signal)(int, sighandler_t);

/* Both may be called from a signal handler, where a first lookup would not be safe. */
__attribute__((constructor)) BEFORE_SANITIZERS static void find_originals(void) {
    next_signal = (sighandler_t(*)(int, sighandler_t))loader_symbol(RTLD_NEXT, "signal", NULL);
    fault_sigaction(SIGBUS, NULL, NULL);
}

BEFORE_SANITIZERS sighandler_t hooked_signal(int number, sighandler_t handler) {
    if (!next_signal)
        find_originals();
    if (number != SIGBUS || handler == SIG_ERR || !fault_is_guarding())
        return next_signal(number, handler);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, previous;
    return fault_sigaction(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}
