/* Runs a program that may have to be stopped. A supervisor process is its parent: it adopts all that the program
 * starts, and ends all of it when the program ends, when asked to, or when we die. The program has a session of its
 * own, with no terminal and no input. */
#ifndef LAUNCH_SUPERVISOR_H
#define LAUNCH_SUPERVISOR_H

#include <sys/types.h>

#include "launch/launch.h"

struct supervisor {
    pid_t pid;  /* 0 once it has ended */
    int status; /* then, the program's wait status */
};

/* The program's stdout and stderr go to `output`. Signals are blocked as by launch_program. Returns false after a
 * message. */
bool supervisor_start(struct supervisor *supervisor, const struct launch *launch, int output);

/* Waits that long at most for the program's end. Returns 0, or a signal that asks us to end, such as Ctrl-C's. */
int supervisor_wait(struct supervisor *supervisor, uint64_t duration_us);

/* Sends SIGTERM, and SIGKILL to what is left a few seconds later. When it returns, nothing is running. */
void supervisor_stop(struct supervisor *supervisor);

#endif
