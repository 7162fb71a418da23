#include "log/runs.h"

#include "common/hash.h"

enum { RANKS_MOST = 1 << 20, RANKS_NAMED = 8 };

int runs_by_start(const void *left, const void *right) {
    const struct cudaspy_process *one = &((const struct log *)left)->process,
                                 *other = &((const struct log *)right)->process;
    if (one->start_unix_us != other->start_unix_us)
        return ORDER(one->start_unix_us, other->start_unix_us);
    return one->pid != other->pid ? ORDER(one->pid, other->pid) : strcmp(one->host.data, other->host.data);
}

bool runs_was_alive_at(const struct log *log, uint64_t unix_us) {
    static struct stream stream;
    uint64_t age_us = excess(unix_us, log->process.start_unix_us);
    if (log->running || log->header.exit_us)
        return log->running || log->header.exit_us >= age_us;
    log_rewind(log, &stream);
    for (struct cudaspy_record record; stream_next(&stream, &record);)
        if (record.time_us >= age_us)
            return true;
    return false;
}

static bool is_parent(const struct cudaspy_process *parent, const struct cudaspy_process *child) {
    return parent->pid == child->parent_pid && strcmp(parent->host.data, child->host.data) == 0;
}

bool runs_joins(const struct log *log, const struct log *newest) {
    const struct cudaspy_process *one = &log->process, *other = &newest->process;
    if (log == newest || (one->run && one->run == other->run) || (one->job && one->job == other->job))
        return true;
    if (one->job && other->job)
        return false;
    bool related = (one->kin && one->kin == other->kin) || is_parent(one, other) || is_parent(other, one);
    return related && runs_was_alive_at(log, other->start_unix_us);
}

bool runs_is_named(const struct log *log, const char *name) {
    return log->process.run == hash_texts(name, "") ||
           text_starts(log->process.run_name.data, text_format("%s/", name));
}

size_t runs_missing_ranks(const log_list *logs, text_list *notes) {
    uint64_t size = 0;
    ARRAY_EACH (*logs, log)
        size = max_of(size, min_of(log->job_size, RANKS_MOST));
    bool *present = memory_new(size + 1);
    ARRAY_EACH (*logs, log)
        if (log->job_size && log->rank < size)
            present[log->rank] = true;
    size_t missing = 0;
    const char *list = "";
    for (uint64_t rank = 0; rank < size; rank++)
        if (!present[rank] && ++missing <= RANKS_NAMED)
            list = text_format("%s%s%" PRIu64, list, *list ? ", " : "", rank);
    memory_free(present);
    if (missing)
        text_add(notes, "the job has %s, but there is no log of rank%s %s%s; put every host's logs in one directory",
                 text_count(size, "rank"), missing > 1 ? "s" : "", list,
                 missing > RANKS_NAMED ? text_format(" and %zu more", missing - RANKS_NAMED) : "");
    return missing;
}
