/* A listener is an idle child process that reports which signals it gets. `ps` shows it as "(witness)".
 *
 * A signal does not tell its receiver who else was sent it. But a signal to a terminal's job, a process group or every
 * process of a job also reaches a listener in the program's group, and a signal to our pid alone does not. Callers keep
 * every signal blocked. */
#ifndef LAUNCH_LISTENER_H
#define LAUNCH_LISTENER_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* How long a signal that it got is remembered. */
enum { LISTENER_MEMORY_US = 1000000 };

struct listener {
    pid_t pid;   /* 0 if it could not be started, or has died */
    int notices; /* readable when there is something for listener_read; -1 if there is no listener */
    struct {
        unsigned count;
        uint64_t latest_us;
    } seen[NSIG];
};

/* `command` is the program's. The listener joins `group`, or for 0 starts one. If that is the program's own group and
 * we are killed, the listener kills the group, as a kill of the whole job would have. */
void listener_start(struct listener *listener, pid_t program, char *const *command, pid_t group);
void listener_end(struct listener *listener);

/* Reads what the listener has reported so far. */
void listener_read(struct listener *listener);

/* The same, after waiting for it to report all that it has been sent. */
void listener_catch_up(struct listener *listener);

/* Whether it got that signal lately. Each time that it got it can be claimed once. */
bool listener_claim(struct listener *listener, int signal_number);

/* Until the next listener_catch_up, it sends us SIGCONT whenever the program is not stopped. */
void listener_wake_us_with_program(const struct listener *listener);

#endif
