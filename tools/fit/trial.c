#include "fit/trial.h"

#include <signal.h>
#include <sys/wait.h>

#include "common/proc.h"
#include "diagnose/verdict.h"
#include "fit/moves.h"
#include "launch/child.h"
#include "launch/recording.h"
#include "launch/supervisor.h"
#include "model/sites.h"

enum { LOOK_LEAST_US = 10000, LOOK_MOST_US = 250000, SHOWN_LINES = 10, SHOWN_BYTES = 2000 };

struct usual_refusal {
    uint64_t key;
};

static struct table usual_refusals;

/* Names take long to find and never change, so each look at the logs leaves them here for the next. */
static char *known_symbols;

static char **command_with(char *const *command, uint64_t value) {
    ARRAY(char *) words = {0};
    for (; *command; command++) {
        char *word = text_format("%s", "");
        const char *rest = *command;
        for (const char *place; (place = strstr(rest, PLACEHOLDER)) != NULL; rest = place + strlen(PLACEHOLDER))
            word = text_format("%s%.*s%" PRIu64, word, (int)(place - rest), rest, value);
        ARRAY_ADD(words, text_format("%s%s", word, rest));
    }
    ARRAY_ADD(words, NULL);
    return words.items;
}

static struct model *build_model(struct found_logs *found) {
    if (known_symbols)
        ARRAY_ADD(found->packed_symbols, known_symbols);
    return model_build(found, MODEL_SUMMARY);
}

/* In a process of its own, which takes the model's memory with it, and which Ctrl-C ends. */
static struct settling look_at(struct found_logs *found, uint64_t settle_us, uint64_t now_unix_us) {
    struct settling settling = {UNSETTLED};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return settling;
    pid_t looker = child_fork();
    if (looker == 0) {
        launch_restore_signals();
        /* We do not stop for Ctrl-Z, and would wait for it for ever. */
        signal(SIGTSTP, SIG_IGN);
        close(STDERR_FILENO);
        struct model *model = build_model(found);
        settling = settling_find(model, settle_us, now_unix_us);
        (void)!write(ends[1], &settling, sizeof settling);
        dprintf(ends[1], "%s", symbols_export(&model->symbols));
        _exit(0);
    }
    close(ends[1]);
    FILE *answer = memory_required(fdopen(ends[0], "r"));
    char *symbols = NULL;
    if (fread(&settling, sizeof settling, 1, answer) == 1 && getdelim(&symbols, &(size_t){0}, '\0', answer) > 0) {
        memory_free(known_symbols);
        known_symbols = text_format("%s", symbols);
    }
    free(symbols);
    fclose(answer);
    if (looker > 0)
        waitpid(looker, NULL, 0);
    return settling;
}

/* Returns when the program has ended or is to be stopped. In that case `found` has its logs as they were then, so that
 * nothing that comes of stopping it counts. */
static void watch(const struct trial_plan *plan, struct supervisor *supervisor, const struct named_run *run,
                  struct found_logs *found, struct trial *trial) {
    uint64_t usual_pause_us = min_of(max_of(plan->settle_us / 8, LOOK_LEAST_US), LOOK_MOST_US);
    for (uint64_t pause_us = usual_pause_us;;) {
        int request = supervisor_wait(supervisor, pause_us);
        if (request) {
            trial->outcome = TRIAL_INTERRUPTED;
            trial->status = W_EXITCODE(0, request);
        }
        if (request || !supervisor->pid || trial->was_stopped) {
            trial->was_stopped &= supervisor->pid != 0;
            return;
        }
        if (plan->whole)
            continue;
        uint64_t start_us = clock_us(CLOCK_REALTIME);
        logs_find_run(found, run);
        if (found->logs.count > 0 && !found->unread)
            trial->settling = look_at(found, plan->settle_us, start_us);
        trial->was_stopped = trial->settling.state != UNSETTLED;
        if (!trial->was_stopped) {
            logs_close(found);
            *found = (struct found_logs){0};
        }
        /* Pause for at least as long as the look took, so that the program keeps the processors. */
        pause_us = trial->was_stopped ? 0 : max_of(usual_pause_us, excess(clock_us(CLOCK_REALTIME), start_us));
    }
}

/* Getting past a refusal is not fitting: the program may have skipped a batch, or taken less than it was told to. */
static bool counts_against(const struct process *process, const struct failure *failure, bool none_has_fitted) {
    const struct origin *origin = failure_origin(process, failure);
    if (!failure_is_shortage(failure) || failure->episode.outcome == OUTCOME_FATAL)
        return failure_is_shortage(failure);
    if (origin->traits & TRAIT_COMPILES)
        return false;
    if (failure->cause == CUDASPY_BY_FRAMEWORK)
        return !moves_show_workspace(process, failure);
    /* A framework that gives up writes a failure of its own, so its refused segments do not count. */
    if (failure->episode.follow_up == FOLLOW_UP_GOT_IT || (origin->site && !origin_is_shown(process, origin)))
        return false;
    uint64_t key = moves_origin_key(process, origin);
    if (none_has_fitted)
        TABLE_PUT(&usual_refusals, struct usual_refusal, key);
    return !TABLE_FIND(&usual_refusals, struct usual_refusal, key);
}

/* A program that was stopped while it went round its loop had no time to get past its last refusals. Earlier ones at
 * the same place speak for them. */
static bool is_pending(const struct trial *trial, const struct process *process, const struct failure *failure) {
    return trial->was_stopped && trial->settling.state != SETTLED_STUCK && process->ended == ENDED_RUNNING &&
           failure->episode.outcome == OUTCOME_FATAL && settling_refusal_is_routine(process, failure);
}

static const struct failure *find_refusal(const struct model *model, const struct trial *trial, bool none_has_fitted,
                                          const struct process **failed) {
    *failed = model->judged;
    if (*failed && !is_pending(trial, *failed, (*failed)->judged) &&
        counts_against(*failed, (*failed)->judged, none_has_fitted))
        return (*failed)->judged;
    ARRAY_EACH (model->processes, process) {
        /* Judging one may take a pass over the log, so one that is like the last is left out. */
        const struct failure *last = NULL;
        ARRAY_EACH (process->failures, failure) {
            bool is_tensor = failure->cause == CUDASPY_BY_FRAMEWORK;
            if (is_tensor && last && last->origin == failure->origin && last->bytes == failure->bytes)
                continue;
            last = is_tensor ? failure : last;
            *failed = process;
            if (!is_pending(trial, process, failure) && counts_against(process, failure, none_has_fitted))
                return failure;
        }
    }
    return NULL;
}

static const char *ending_text(int status) {
    if (WIFSIGNALED(status))
        return text_format("was killed by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    return text_format("exited with %d", WEXITSTATUS(status));
}

/* What went wrong in a run that no refusal counts against, or NULL. */
static const char *other_problem(const struct model *model, const struct trial *trial) {
    ARRAY_EACH (model->processes, process)
        if (process->crash_result)
            return text_format("had a kernel crash (error %u)", process->crash_result);
    if (!trial->was_stopped && trial->status != 0)
        return ending_text(trial->status);
    bool is_whole = !model->found.unread;
    ARRAY_EACH (model->processes, process)
        is_whole &= !process->damaged;
    if (!is_whole)
        return "left a log that cannot be read to its end";
    return trial->trace->tracks.count ? NULL : "used no GPU that could be recorded";
}

static void judge(const struct model *model, bool none_has_fitted, struct trial *trial) {
    const struct process *failed;
    const struct failure *refusal = find_refusal(model, trial, none_has_fitted, &failed);
    trial->trace = trace_make(model, failed, refusal);
    trial->demand = trace_play(trial->trace, NULL, NULL);
    trial->problem = other_problem(model, trial);
    if (refusal) {
        trial->outcome = TRIAL_TOO_LARGE;
        trial->problem =
            text_format("%s %s", failure_call_text(failed, refusal), site_phrase(failure_site(failed, refusal)));
    } else if (trial->problem && trial->status != 0 && trial->trace->has_opaque_pool && !none_has_fitted) {
        trial->outcome = TRIAL_TOO_LARGE;
        trial->problem = text_format("it %s, and refusals inside its pool are not seen", trial->problem);
    } else if (trial->problem) {
        trial->outcome = TRIAL_FAILED;
        trial->trace = NULL;
    } else {
        trial->outcome = trial->was_stopped && trial->settling.state != SETTLED_REPEATING ? TRIAL_GROWING : TRIAL_FITS;
    }
}

static text_list last_lines(int output) {
    char text[SHOWN_BYTES];
    uint64_t start = excess((uint64_t)lseek(output, 0, SEEK_END), sizeof text);
    ssize_t length = pread(output, text, sizeof text, (off_t)start);
    text_list lines = {0};
    for (ssize_t begin = 0, end = 0; end <= length; end++) {
        if (end < length && text[end] != '\n' && text[end] != '\r')
            continue;
        if (end > begin)
            ARRAY_ADD(lines, text_clean((struct cudaspy_text){text + begin, (size_t)(end - begin)}));
        begin = end + 1;
    }
    size_t skipped = excess(lines.count, SHOWN_LINES);
    return skipped ? (text_list){lines.items + skipped, SHOWN_LINES} : lines;
}

static void run_and_judge(const struct trial_plan *plan, int output, bool none_has_fitted, struct trial *trial) {
    struct recording recording;
    struct supervisor supervisor;
    struct found_logs found = {0};
    if (!recording_begin(&recording))
        return;
    struct launch launch = {command_with(plan->command, trial->value), recording.environment};
    bool started = supervisor_start(&supervisor, &launch, output);
    if (started) {
        watch(plan, &supervisor, &recording.run, &found, trial);
        supervisor_stop(&supervisor);
    }
    recording_end(&recording);
    if (!started || trial->outcome == TRIAL_INTERRUPTED)
        return;
    if (!trial->was_stopped) {
        trial->status = supervisor.status;
        logs_close(&found);
        logs_find_run(&found, &recording.run);
    }
    struct model *model = build_model(&found);
    judge(model, none_has_fitted, trial);
    model_release(model);
}

struct trial trial_run(const struct trial_plan *plan, uint64_t value, bool none_has_fitted) {
    struct trial trial = {value, .outcome = TRIAL_FAILED, .problem = "could not be started"};
    uint64_t start_us = clock_us(CLOCK_MONOTONIC);
    const char *directory = text_format("%s/%" PRIu64, plan->directory, value);
    mkdir(directory, 0700);
    setenv("CUDASPY_DIR", directory, 1);
    int output = open(text_format("%s/output.txt", directory), O_RDWR | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (output < 0) {
        complain("cannot write in %s: %s", directory, strerror(errno));
        return trial;
    }
    run_and_judge(plan, output, none_has_fitted, &trial);
    if (trial.outcome == TRIAL_FAILED)
        trial.last_lines = last_lines(output);
    close(output);
    trial.duration_us = clock_us(CLOCK_MONOTONIC) - start_us;
    return trial;
}
