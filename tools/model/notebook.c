#include "model/notebook.h"

#include "common/options.h"
#include "common/proc.h"
#include "log/runs.h"

/* A run's name is this, the kernel's id, a slash, and a part for each start. */
#define NAME_PREFIX "jupyter:"

const char *notebook_run_name(const char *kernel) {
    return text_format(NAME_PREFIX "%s/%" PRIu64, kernel, clock_us(CLOCK_REALTIME));
}

static const char *surrounding_run(void) {
    const char *name = getenv(RUN_VARIABLE);
    return name ? name : "";
}

bool notebook_is_around(void) {
    return text_starts(surrounding_run(), NAME_PREFIX);
}

/* Of the first parts of a run's name, with that many slashes between them. */
static const char *outer_name(const char *name, size_t slashes) {
    const char *end = strchrnul(name, '/');
    for (; slashes > 0 && *end; slashes--)
        end = strchrnul(end + 1, '/');
    return text_format("%.*s", (int)(end - name), name);
}

static struct found_logs find_named(const char *name) {
    struct named_run run = logs_expect_run(name, logs_default_directory());
    struct found_logs found;
    logs_find_run(&found, &run);
    return found;
}

/* NULL if no start of this kernel has a log. */
static const char *latest_start(const char *name) {
    struct found_logs found = find_named(outer_name(name, 0));
    const char *latest = found.logs.count ? outer_name(ARRAY_LAST(found.logs)->process.run_name.data, 1) : NULL;
    logs_close(&found);
    return latest;
}

/* When the latest trouble began. A program that has ended may be one rank of a job, so its start is taken. */
static uint64_t latest_trouble_unix_us(const char *name) {
    struct found_logs found = find_named(name);
    struct model *model = model_build(&found, MODEL_NAMES);
    uint64_t latest_us = 0, began_us = 0;
    ARRAY_EACH (model->processes, process) {
        uint64_t failed_us = process->judged ? process->start_unix_us + process->judged->time_us : 0;
        if (failed_us <= latest_us)
            continue;
        latest_us = failed_us;
        began_us = process->ended == ENDED_RUNNING ? failed_us : process->start_unix_us;
    }
    model_release(model);
    return began_us;
}

static void keep_alive_at(log_list *logs, uint64_t unix_us) {
    size_t kept = 0;
    ARRAY_EACH (*logs, log) {
        if (runs_was_alive_at(log, unix_us))
            logs->items[kept++] = *log;
        else
            log_close(log);
    }
    logs->count = kept;
}

struct model *notebook_load(enum model_depth depth) {
    const char *own = outer_name(surrounding_run(), 1), *name = latest_start(own);
    if (!name) {
        complain("this kernel has no log in %s. It gets one when a cell first uses CUDA, if it can write there",
                 logs_default_directory());
        return NULL;
    }
    if (strcmp(name, own) != 0)
        complain("this is from before the kernel was restarted; it has not used CUDA since");
    struct found_logs found = find_named(name);
    if (found.logs.count > 1)
        keep_alive_at(&found.logs, latest_trouble_unix_us(name));
    return model_build(&found, depth);
}
