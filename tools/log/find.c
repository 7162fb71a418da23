#include "log/find.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/hash.h"
#include "log/pack.h"

struct candidate {
    struct log log; /* closed */
    const char *path;
    bool chosen;
};

typedef ARRAY(struct candidate) candidate_list;

const char *logs_default_directory(void) {
    const char *directory = getenv("CUDASPY_DIR");
    return directory && *directory ? directory : ".";
}

static uint64_t start_us(const struct log *log) {
    return log->has_process ? log->process.start_unix_us : log->modified_unix_us;
}

/* A killed process leaves no time of death, and stores through a mapping do not keep the file's time current. */
static uint64_t end_us(const struct log *log) {
    return log->running ? UINT64_MAX
                        : max_of(start_us(log) + log->header.exit_us, log->header.exit_us ? 0 : log->modified_unix_us);
}

static bool is_parent(const struct log *parent, const struct log *child) {
    return parent->process.pid == child->process.parent_pid &&
           strcmp(parent->process.host.data, child->process.host.data) == 0;
}

static bool same_run(const struct log *one, const struct log *other) {
    const struct cudaspy_process *a = &one->process, *b = &other->process;
    if ((a->run && a->run == b->run) || (a->job && a->job == b->job))
        return true;
    bool overlap = start_us(one) <= end_us(other) && start_us(other) <= end_us(one);
    bool other_job = a->job && b->job;
    return overlap && !other_job && ((a->kin && a->kin == b->kin) || is_parent(one, other) || is_parent(other, one));
}

/* Belonging does not chain through overlaps, or one long-lived neighbour would join every run that it saw. */
static void choose_newest(candidate_list *candidates) {
    const struct candidate *newest = candidates->items;
    ARRAY_EACH (*candidates, candidate)
        if (start_us(&candidate->log) >= start_us(&newest->log))
            newest = candidate;
    ARRAY_EACH (*candidates, candidate)
        candidate->chosen = candidate == newest || same_run(&candidate->log, &newest->log);
}

static candidate_list list_directory(struct found_logs *found, DIR *directory, const char *path) {
    candidate_list candidates = {0};
    for (struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, CUDASPY_SUFFIX) != 0)
            continue;
        struct candidate candidate = {.path = text_format("%s/%s", path, entry->d_name)};
        const char *problem = log_open(&candidate.log, candidate.path);
        if (problem) {
            text_add(&found->notes, "%s was skipped: %s", candidate.log.path, problem);
            continue;
        }
        close(candidate.log.descriptor);
        ARRAY_ADD(candidates, candidate);
    }
    return candidates;
}

static void add_file(struct found_logs *found, const char *path, const char **problem) {
    struct log log;
    if (pack_is(path))
        *problem = pack_open(path, &found->logs, &found->packed_symbols);
    else if (!(*problem = log_open(&log, path)))
        ARRAY_ADD(found->logs, log);
    if (*problem)
        text_add(&found->notes, "%s was skipped: %s", CLEAN(path), *problem);
}

static void add_directory(struct found_logs *found, DIR *directory, const char *path, enum run_choice choice,
                          const char *run_name) {
    candidate_list candidates = list_directory(found, directory, path);
    if (choice == NEWEST_RUN)
        choose_newest(&candidates);
    uint64_t named_run = run_name ? hash_texts(run_name, "") : 0;
    size_t left_out = 0;
    const char *problem;
    ARRAY_EACH (candidates, candidate)
        if (candidate->chosen || choice == EVERY_RUN ||
            (choice == NAMED_RUN && candidate->log.process.run == named_run))
            add_file(found, candidate->path, &problem);
        else
            left_out++;
    if (left_out && choice == NEWEST_RUN)
        text_add(&found->notes, "%s of other runs in %s left out; name a log to read it", text_count(left_out, "log"),
                 CLEAN(path));
}

static int by_start(const void *left, const void *right) {
    const struct log *one = left, *other = right;
    return start_us(one) != start_us(other) ? ORDER(start_us(one), start_us(other)) : strcmp(one->path, other->path);
}

/* The same log can be named twice, or be there as a copy. */
static void drop_repeats(log_list *logs) {
    size_t kept = 0;
    ARRAY_EACH (*logs, log) {
        const struct log *last = kept ? &logs->items[kept - 1] : NULL;
        if (last && log->has_process && start_us(last) == start_us(log) && last->process.pid == log->process.pid &&
            strcmp(last->process.host.data, log->process.host.data) == 0)
            close(log->descriptor);
        else
            logs->items[kept++] = *log;
    }
    logs->count = kept;
}

static void allow_many_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

bool logs_find(struct found_logs *found, char *const *paths, size_t count, enum run_choice choice,
               const char *run_name) {
    *found = (struct found_logs){0};
    allow_many_files();
    const char *path = logs_default_directory(), *problem = NULL;
    for (size_t index = 0; index < max_of(count, 1); index++) {
        path = count ? paths[index] : path;
        DIR *directory = opendir(path);
        if (directory) {
            add_directory(found, directory, path, choice, run_name);
            closedir(directory);
        } else if (errno == ENOTDIR) {
            add_file(found, path, &problem);
        } else {
            return choice == NAMED_RUN || !complain("%s: %s", path, strerror(errno));
        }
    }
    ARRAY_SORT(found->logs, by_start);
    drop_repeats(&found->logs);
    if (found->logs.count > 0 || choice != NEWEST_RUN)
        return true;
    if (count == 1 && problem)
        return !complain("%s: %s", path, problem);
    ARRAY_EACH (found->notes, note)
        complain("%s", *note);
    return !complain("no readable log in %s; record one with: cudaspy run -- ./program", count > 1 ? "those paths"
                                                                                         : strcmp(path, ".") == 0
                                                                                             ? "this directory"
                                                                                             : path);
}

void logs_close(struct found_logs *found) {
    ARRAY_EACH (found->logs, log)
        close(log->descriptor);
}
