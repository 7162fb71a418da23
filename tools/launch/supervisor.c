#include "launch/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/proc.h"

enum { GRACE_US = 3000000, KILL_PAUSE_US = 20000 };

static int await_signal(const sigset_t *signals, uint64_t duration_us) {
    struct timespec duration = {(time_t)(duration_us / 1000000), (long)(duration_us % 1000000 * 1000)};
    return sigtimedwait(signals, NULL, &duration);
}

static sigset_t set_of(int signal_number) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal_number);
    return signals;
}

static bool is_descendant(long pid) {
    struct proc_status status;
    for (; pid > 1 && proc_status(pid, &status); pid = status.parent)
        if (status.parent == getpid())
            return true;
    return false;
}

/* Launchers put their workers in other groups and sessions, so no one kill reaches them all. */
static void signal_descendants(int signal_number) {
    DIR *directory = opendir("/proc");
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (is_descendant(pid))
            kill((pid_t)pid, signal_number);
    }
    closedir(directory);
}

/* Returns whether any child is left. `*program` becomes 0 when it has ended. */
static bool reap(pid_t *program, int *status) {
    int ended_status;
    pid_t ended;
    while ((ended = waitpid(-1, &ended_status, WNOHANG)) > 0)
        if (ended == *program) {
            *program = 0;
            *status = ended_status;
        }
    return ended == 0;
}

static int supervise(const struct launch *launch) {
    pid_t program = launch_start(launch);
    int status = W_EXITCODE(EXIT_NOT_EXECUTABLE, 0);
    sigset_t child_ends = set_of(SIGCHLD), awaited = child_ends;
    sigaddset(&awaited, SIGTERM);
    while (program > 0 && sigwaitinfo(&awaited, NULL) != SIGTERM)
        reap(&program, &status);

    uint64_t deadline_us = clock_us(CLOCK_MONOTONIC) + GRACE_US;
    if (reap(&program, &status))
        signal_descendants(SIGTERM);
    while (reap(&program, &status)) {
        if (clock_us(CLOCK_MONOTONIC) > deadline_us)
            signal_descendants(SIGKILL);
        await_signal(&child_ends, KILL_PAUSE_US);
    }
    return launch_end_as(status);
}

bool supervisor_start(struct supervisor *supervisor, const struct launch *launch, int output) {
    launch_take_over_signals();
    pid_t parent = getpid();
    *supervisor = (struct supervisor){fork()};
    if (supervisor->pid < 0)
        return !complain("cannot run %s: %s", launch->command[0], strerror(errno));
    if (supervisor->pid > 0)
        return true;
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    /* `pkill -9 cudaspy` must leave it to do its job. */
    prctl(PR_SET_NAME, "(supervisor)");
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    close(STDIN_FILENO);
    open("/dev/null", O_RDONLY);
    _exit(getppid() == parent ? supervise(launch) : 1);
}

int supervisor_wait(struct supervisor *supervisor, uint64_t duration_us) {
    static const int requests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t awaited = set_of(SIGCHLD);
    for (size_t index = 0; index < COUNT_OF(requests); index++) {
        struct sigaction action;
        /* A blocked signal is queued even if it is ignored, as SIGHUP is under nohup. */
        if (sigaction(requests[index], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&awaited, requests[index]);
    }
    uint64_t deadline_us = clock_us(CLOCK_MONOTONIC) + duration_us;
    for (;;) {
        if (supervisor->pid && waitpid(supervisor->pid, &supervisor->status, WNOHANG) > 0)
            supervisor->pid = 0;
        uint64_t left_us = supervisor->pid ? excess(deadline_us, clock_us(CLOCK_MONOTONIC)) : 0;
        int number = await_signal(&awaited, left_us);
        if (number > 0 && number != SIGCHLD)
            return number;
        if (number < 0 && left_us == 0)
            return 0;
    }
}

void supervisor_stop(struct supervisor *supervisor) {
    if (!supervisor->pid)
        return;
    kill(supervisor->pid, SIGTERM);
    waitpid(supervisor->pid, &supervisor->status, 0);
    supervisor->pid = 0;
}
