#include "launch/relay.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "common/proc.h"
#include "common/units.h"
#include "launch/listener.h"
#include "launch/terminal.h"

/* `timeout` signals its child and then its group. The kernel would merge those for a program, and so do we. */
enum { MERGE_US = 10000 };
/* Nothing announces that a program has changed its group, so we look, at pauses that grow with its age. */
enum { LOOK_PAUSE_SHARE = 4 };
/* The second listener stands for a program that has left our group. It is in the spare group, if there is one. */
enum { IN_GROUP, OUTSIDE_GROUP, LISTENERS };

struct arrival {
    struct signalfd_siginfo info;
    uint64_t time_us;
};

struct relay {
    pid_t program;
    int signals;
    struct listener listeners[LISTENERS];
    ARRAY(struct arrival) waiting; /* in order of arrival */
    uint64_t latest_us[NSIG];
    int stopped_by; /* the signal that has stopped the program, or 0 */
    uint64_t start_us;
    bool has_spare_group; /* a group with the program's pid is kept ready; see relay.h */
    bool is_in_spare_group;
};

static bool asks_for_terminal(int signal_number) {
    return signal_number == SIGTTIN || signal_number == SIGTTOU;
}

/* For a group that was stopped for using the terminal. Returns false if the whole job is in the background. */
static bool grant_terminal(struct relay *relay, pid_t giver, pid_t taker) {
    if (!relay->has_spare_group || !terminal_hand_over(giver, taker))
        return false;
    killpg(taker, SIGCONT);
    relay->stopped_by = 0;
    return true;
}

static bool is_our_own(const struct relay *relay, const struct signalfd_siginfo *info) {
    pid_t sender = (pid_t)info->ssi_pid;
    return info->ssi_signo == SIGCHLD || sender == getpid() ||
           (sender && sender == relay->listeners[OUTSIDE_GROUP].pid);
}

static void take_signals(struct relay *relay) {
    for (struct signalfd_siginfo info; read(relay->signals, &info, sizeof info) == sizeof info;) {
        uint64_t now_us = clock_us(CLOCK_MONOTONIC);
        bool merges = (int)info.ssi_signo < SIGRTMIN && now_us < relay->latest_us[info.ssi_signo] + MERGE_US;
        if (merges || is_our_own(relay, &info))
            continue;
        bool wants_terminal = asks_for_terminal((int)info.ssi_signo) && info.ssi_code == SI_KERNEL;
        if (wants_terminal && grant_terminal(relay, relay->program, getpgrp()))
            continue;
        relay->latest_us[info.ssi_signo] = now_us;
        ARRAY_ADD(relay->waiting, (struct arrival){info, now_us});
    }
}

static void pass_on(struct relay *relay, const struct signalfd_siginfo *info) {
    pid_t program = relay->program;
    /* What the program sends to its parent must not come back to it. */
    if ((pid_t)info->ssi_pid == program)
        return;
    listener_catch_up(&relay->listeners[IN_GROUP]);
    if (relay->is_in_spare_group && listener_claim(&relay->listeners[IN_GROUP], (int)info->ssi_signo))
        killpg(program, (int)info->ssi_signo);
    else if (info->ssi_code == SI_QUEUE)
        sigqueue(program, (int)info->ssi_signo, (union sigval){.sival_ptr = (void *)(uintptr_t)info->ssi_ptr});
    else
        kill(program, (int)info->ssi_signo);
}

/* Drops the signals that the program got too, and passes on those whose time is up. Returns the milliseconds until the
 * next one's is, or -1. */
static int settle_signals(struct relay *relay) {
    while (relay->waiting.count > 0) {
        struct listener *listener = &relay->listeners[getpgid(relay->program) == getpgrp() ? IN_GROUP : OUTSIDE_GROUP];
        struct arrival *first = relay->waiting.items;
        uint64_t left_us = excess(first->time_us + RELAY_SPREAD_US, clock_us(CLOCK_MONOTONIC));
        if (left_us == 0)
            listener_catch_up(listener);
        if (!listener_claim(listener, (int)first->info.ssi_signo)) {
            if (left_us > 0)
                return (int)(left_us / 1000) + 1;
            pass_on(relay, &first->info);
        } else if (relay->is_in_spare_group) {
            listener_catch_up(&relay->listeners[IN_GROUP]);
            listener_claim(&relay->listeners[IN_GROUP], (int)first->info.ssi_signo);
        }
        memmove(first, first + 1, --relay->waiting.count * sizeof *first);
    }
    return -1;
}

/* Gives our group the signals that only the spare group got, once they are `wait_us` old. Returns whether some must
 * wait. */
static bool settle_spare_group_signals(struct relay *relay, uint64_t wait_us) {
    struct listener *listener = &relay->listeners[OUTSIDE_GROUP];
    bool waits = false;
    for (int number = 1; relay->has_spare_group && number < NSIG; number++) {
        uint64_t seen_us = listener->seen[number].latest_us;
        bool came_to_us = relay->latest_us[number] + LISTENER_MEMORY_US > seen_us;
        if (listener->seen[number].count == 0)
            continue;
        if (asks_for_terminal(number) && grant_terminal(relay, getpgrp(), relay->program)) {
            listener->seen[number].count = 0;
        } else if (came_to_us) {
            continue;
        } else if (clock_us(CLOCK_MONOTONIC) < seen_us + wait_us) {
            waits = true;
        } else if (listener_claim(listener, number)) {
            /* A session's leader has no shell to continue it, so the kernel ignores Ctrl-Z for its group. */
            bool is_ignored = number == SIGTSTP && getsid(0) == getpid();
            killpg(is_ignored ? relay->program : getpgrp(), is_ignored ? SIGCONT : number);
            relay->stopped_by = is_ignored ? 0 : relay->stopped_by;
        }
    }
    return waits;
}

/* Returns the milliseconds until the next look, or -1. */
static int follow_program(struct relay *relay) {
    bool was_in_spare_group = relay->is_in_spare_group;
    relay->is_in_spare_group = relay->has_spare_group && getpgid(relay->program) == relay->program;
    if (relay->is_in_spare_group && !was_in_spare_group)
        terminal_hand_over(getpgrp(), relay->program);
    if (!relay->has_spare_group || relay->is_in_spare_group)
        return -1;
    uint64_t age_ms = (clock_us(CLOCK_MONOTONIC) - relay->start_us) / 1000;
    return (int)min_of(age_ms / LOOK_PAUSE_SHARE + 1, INT32_MAX);
}

/* We stop too, so that our parent sees the stop. Someone may continue or kill the program alone, so the listener
 * outside our group, which is not stopped, wakes us then. */
static void stop_with_program(struct relay *relay) {
    struct listener *listener = &relay->listeners[OUTSIDE_GROUP];
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, relay->stopped_by);
    listener_wake_us_with_program(listener);
    signal(relay->stopped_by, SIG_DFL);
    raise(relay->stopped_by);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    listener_catch_up(listener);
    relay->stopped_by = 0;
}

static bool has_ended(struct relay *relay, int *status) {
    while (waitpid(relay->program, status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
        if (WIFEXITED(*status) || WIFSIGNALED(*status))
            return true;
        relay->stopped_by = WIFSTOPPED(*status) ? WSTOPSIG(*status) : 0;
    }
    return false;
}

/* A process group lasts while it has a member. So the program creates the spare group and comes back to ours, and a
 * listener stays there to keep it. */
static void start_listeners(struct relay *relay, char *const *command) {
    pid_t program = relay->program;
    relay->has_spare_group = getpgrp() == getpid() && setpgid(program, program) == 0;
    listener_start(&relay->listeners[OUTSIDE_GROUP], program, command, relay->has_spare_group ? program : 0);
    setpgid(program, getpgrp());
    listener_start(&relay->listeners[IN_GROUP], program, command, getpgrp());
}

static void end_listeners(struct relay *relay) {
    if (relay->has_spare_group) {
        /* The Ctrl-C that ended the program is for the rest of its pipeline too. */
        listener_catch_up(&relay->listeners[OUTSIDE_GROUP]);
        take_signals(relay);
        settle_spare_group_signals(relay, 0);
        terminal_hand_over(relay->program, getpgrp());
    }
    for (size_t index = 0; index < LISTENERS; index++)
        listener_end(&relay->listeners[index]);
}

/* As for poll, -1 is for ever. */
static int sooner_ms(int one_ms, int other_ms) {
    return (unsigned)one_ms < (unsigned)other_ms ? one_ms : other_ms;
}

int relay_until_end(pid_t program, char *const *command, int gate) {
    sigset_t all;
    sigfillset(&all);
    struct relay relay = {program, signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK),
                          .start_us = clock_us(CLOCK_MONOTONIC)};
    int status = 0;
    if (relay.signals >= 0)
        start_listeners(&relay, command);
    close(gate);
    if (relay.signals < 0) {
        waitpid(program, &status, 0);
        return status;
    }
    for (;;) {
        take_signals(&relay);
        for (size_t index = 0; index < LISTENERS; index++)
            listener_read(&relay.listeners[index]);
        int wait_ms = follow_program(&relay);
        wait_ms = sooner_ms(wait_ms, settle_signals(&relay));
        if (has_ended(&relay, &status))
            break;
        if (relay.stopped_by && relay.has_spare_group)
            listener_catch_up(&relay.listeners[OUTSIDE_GROUP]);
        bool spare_group_waits = settle_spare_group_signals(&relay, RELAY_SPREAD_US);
        if (spare_group_waits)
            wait_ms = sooner_ms(wait_ms, RELAY_SPREAD_US / 1000);
        struct pollfd sources[] = {{relay.signals, POLLIN},
                                   {relay.listeners[IN_GROUP].notices, POLLIN},
                                   {relay.listeners[OUTSIDE_GROUP].notices, POLLIN}};
        /* A signal that is still on its way may be the one that continues the program. */
        bool stops = relay.stopped_by && relay.waiting.count == 0 && !spare_group_waits;
        if (poll(sources, COUNT_OF(sources), stops ? 0 : wait_ms) == 0 && stops)
            stop_with_program(&relay);
    }
    end_listeners(&relay);
    close(relay.signals);
    ARRAY_FREE(relay.waiting);
    return status;
}
