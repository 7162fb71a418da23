#include "system/shield.h"

#include <pthread.h>
#include <time.h>

#include "common/units.h"

static const int file_signals[] = {SIGPIPE, SIGXFSZ};

void shield_raise(struct shield *shield) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &shield->cancel_state);
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t index = 0; index < COUNT_OF(file_signals); index++)
        sigaddset(&blocked, file_signals[index]);
    pthread_sigmask(SIG_BLOCK, &blocked, &shield->mask);
    sigpending(&shield->pending);
}

void shield_lower(const struct shield *shield) {
    sigset_t pending;
    sigpending(&pending);
    for (size_t index = 0; index < COUNT_OF(file_signals); index++) {
        if (!sigismember(&pending, file_signals[index]) || sigismember(&shield->pending, file_signals[index]))
            continue;
        sigset_t ours;
        sigemptyset(&ours);
        sigaddset(&ours, file_signals[index]);
        sigtimedwait(&ours, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &shield->mask, NULL);
    pthread_setcancelstate(shield->cancel_state, NULL);
}
