#include "system/fault.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "system/hot.h"
#include "system/loader.h"

HOT_READ atomic_bool fault_seen;
static char *_Atomic guarded_start;
static size_t guarded_bytes;
static pid_t guarding_pid;
/* Two copies, so that the handler never reads one that is half written. */
static struct sigaction program_actions[2];
static atomic_uint current;

BEFORE_SANITIZERS static int next_sigaction(int number, const struct sigaction *action, struct sigaction *previous) {
    static int (*_Atomic next)(int, const struct sigaction *, struct sigaction *);
    if (!next)
        next = (int (*)(int, const struct sigaction *, struct sigaction *))loader_symbol(RTLD_NEXT, "sigaction", NULL);
    return next(number, action, previous);
}

static void handle(int number, siginfo_t *info, void *context);

/* Takes the program's mask and flags, so that its handler runs as it asked. */
static int install_over(const struct sigaction *program) {
    program_actions[!current] = *program;
    current = !current;
    struct sigaction ours = *program;
    ours.sa_sigaction = handle;
    ours.sa_flags = (int)(((unsigned)ours.sa_flags | SA_SIGINFO) & ~(unsigned)SA_RESETHAND);
    return next_sigaction(SIGBUS, &ours, NULL);
}

static void handle(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    char *start = guarded_start;
    bool is_fault = info->si_code > 0;
    struct sigaction program = program_actions[current];
    if (is_fault && start && (uintptr_t)info->si_addr - (uintptr_t)start < guarded_bytes &&
        mmap(start, guarded_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start) {
        fault_seen = true;
        errno = saved_errno;
    } else if (program.sa_handler == SIG_DFL || (program.sa_handler == SIG_IGN && is_fault)) {
        /* A fault repeats when its instruction does, and then dumps the program's own core. */
        next_sigaction(SIGBUS, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        if (!is_fault)
            raise(SIGBUS);
    } else if (program.sa_handler != SIG_IGN) {
        if ((unsigned)program.sa_flags & SA_RESETHAND)
            install_over(&(struct sigaction){.sa_handler = SIG_DFL});
        if (program.sa_flags & SA_SIGINFO)
            program.sa_sigaction(number, info, context);
        else
            program.sa_handler(number);
    }
}

void fault_guard(void *start, size_t bytes) {
    struct sigaction program;
    if (start && !guarded_start && next_sigaction(SIGBUS, NULL, &program) == 0)
        install_over(&program);
    else if (!start && guarded_start)
        next_sigaction(SIGBUS, &program_actions[current], NULL);
    fault_seen = false;
    guarding_pid = getpid();
    guarded_bytes = bytes;
    guarded_start = start;
}

BEFORE_SANITIZERS bool fault_is_guarding(void) {
    return guarded_start != NULL;
}

BEFORE_SANITIZERS int fault_sigaction(int number, const struct sigaction *action, struct sigaction *previous) {
    if (number != SIGBUS || !fault_is_guarding())
        return next_sigaction(number, action, previous);
    struct sigaction before = program_actions[current];
    /* A child of vfork has its own handlers, but shares our memory. */
    int result = !action ? 0 : getpid() == guarding_pid ? install_over(action) : next_sigaction(number, action, NULL);
    if (previous)
        *previous = before;
    return result;
}
