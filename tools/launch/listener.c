#include "launch/listener.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/proc.h"
#include "common/units.h"
#include "launch/child.h"

/* A request comes as the highest signal, which is taken after all others that are pending. */
#define REQUEST_SIGNAL SIGRTMAX
enum request { CATCH_UP, WAKE_WITH_PROGRAM };
/* A notice is one byte: a signal's number, or this. */
enum { CAUGHT_UP = 0 };
enum { ANSWER_WAIT_MS = 1000, STOP_POLL_NS = 50000000 };

/* `pkill cudaspy` must reach `run` but not the listener. `pkill -f train.py` must reach both, as it reaches the
 * program. */
static void take_name(char *const *command) {
    static const char name[] = "(witness)";
    prctl(PR_SET_NAME, name);
    char *line = program_invocation_name, *end = line;
    while (end != command[0] && *end && end < command[0])
        end += strlen(end) + 1;
    if (end != command[0] || end - line < (ptrdiff_t)sizeof name)
        return;
    memset(line, ' ', (size_t)(end - line));
    memcpy(line, name, sizeof name - 1);
}

static void serve(pid_t parent, pid_t program, int notices) {
    sigset_t all;
    sigfillset(&all);
    for (bool wakes_parent = false;;) {
        siginfo_t info;
        struct proc_status status;
        int number = sigtimedwait(&all, &info, wakes_parent ? &(struct timespec){0, STOP_POLL_NS} : NULL);
        if (getppid() != parent) {
            kill(getpgrp() == program ? 0 : getpid(), SIGKILL);
        } else if (number < 0) {
            if (wakes_parent && proc_status(program, &status) && status.state != 'T' && status.state != 't')
                kill(parent, SIGCONT);
        } else if (info.si_pid != parent) {
            (void)!write(notices, &(unsigned char){(unsigned char)info.si_signo}, 1);
        } else if (info.si_signo == REQUEST_SIGNAL) {
            wakes_parent = info.si_value.sival_int == WAKE_WITH_PROGRAM;
            if (!wakes_parent)
                (void)!write(notices, &(unsigned char){CAUGHT_UP}, 1);
        }
    }
}

void listener_start(struct listener *listener, pid_t program, char *const *command, pid_t group) {
    *listener = (struct listener){.notices = -1};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return;
    pid_t parent = getpid(), pid = child_fork();
    if (pid == 0) {
        if (group == program)
            prctl(PR_SET_PDEATHSIG, REQUEST_SIGNAL);
        take_name(command);
        child_close_files(&ends[1], 1);
        serve(parent, program, ends[1]);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return;
    }
    setpgid(pid, group);
    listener->pid = pid;
    listener->notices = ends[0];
}

void listener_end(struct listener *listener) {
    if (!listener->pid)
        return;
    kill(listener->pid, SIGKILL);
    waitpid(listener->pid, NULL, 0);
    close(listener->notices);
    *listener = (struct listener){.notices = -1};
}

static void forget_if_stale(struct listener *listener, int signal_number) {
    if (clock_us(CLOCK_MONOTONIC) > listener->seen[signal_number].latest_us + LISTENER_MEMORY_US)
        listener->seen[signal_number].count = 0;
}

/* Returns whether no answer is left to wait for. */
static bool read_notices(struct listener *listener) {
    bool answered = false;
    unsigned char notice;
    ssize_t got = 0;
    while (listener->pid && (got = read(listener->notices, &notice, 1)) == 1) {
        answered |= notice == CAUGHT_UP;
        forget_if_stale(listener, notice);
        listener->seen[notice].count++;
        listener->seen[notice].latest_us = clock_us(CLOCK_MONOTONIC);
    }
    if (got == 0)
        listener_end(listener);
    return answered || !listener->pid;
}

void listener_read(struct listener *listener) {
    read_notices(listener);
}

static bool ask(const struct listener *listener, enum request request) {
    if (!listener->pid)
        return false;
    /* Whoever stopped the whole job may have continued only `run`. */
    struct proc_status status;
    if (proc_status(listener->pid, &status) && status.state == 'T')
        kill(listener->pid, SIGCONT);
    return sigqueue(listener->pid, REQUEST_SIGNAL, (union sigval){.sival_int = (int)request}) == 0;
}

void listener_catch_up(struct listener *listener) {
    bool waiting = ask(listener, CATCH_UP);
    while (waiting && poll(&(struct pollfd){listener->notices, POLLIN}, 1, ANSWER_WAIT_MS) > 0)
        waiting = !read_notices(listener);
}

bool listener_claim(struct listener *listener, int signal_number) {
    forget_if_stale(listener, signal_number);
    if (listener->seen[signal_number].count == 0)
        return false;
    listener->seen[signal_number].count--;
    return true;
}

void listener_wake_us_with_program(const struct listener *listener) {
    ask(listener, WAKE_WITH_PROGRAM);
}
