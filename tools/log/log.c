#include "log/log.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

void log_rewind(const struct log *log, struct stream *stream) {
    stream_start(stream, log->descriptor, log->base_offset + log->header.header_bytes, log->end_offset);
}

static void read_process(struct log *log) {
    static struct stream stream;
    struct cudaspy_record record;
    log_rewind(log, &stream);
    log->has_process = stream_next(&stream, &record) && record.type == CUDASPY_PROCESS;
    log->process = log->has_process ? record.process : (struct cudaspy_process){.program = text_of("unknown")};
    struct cudaspy_text *texts[] = {&log->process.program, &log->process.script, &log->process.host};
    for (size_t index = 0; index < COUNT_OF(texts); index++)
        *texts[index] = text_of(text_clean(*texts[index]));
}

const char *log_check(struct log *log, uint64_t bytes) {
    struct cudaspy_header *header = &log->header;
    ssize_t got = pread(log->descriptor, header, min_of(bytes, sizeof *header), (off_t)log->base_offset);
    if (got <= 0)
        return got < 0 ? strerror(errno) : "the file is empty";
    if (memcmp(header->magic, CUDASPY_MAGIC, min_of((uint64_t)got, sizeof header->magic)) != 0)
        return "not a cudaspy log";
    if ((size_t)got < sizeof *header)
        return "the log is cut off inside its header";
    if (header->version > CUDASPY_FORMAT_VERSION)
        return text_format(
            "written by a newer cudaspy (log format version %u; this one reads up to %u): upgrade cudaspy",
            header->version, CUDASPY_FORMAT_VERSION);
    if (header->features & ~(uint64_t)CUDASPY_APPENDED)
        return "written by a newer cudaspy (it uses a feature that this one lacks): upgrade cudaspy";
    if (header->version == 0 || header->header_bytes < sizeof *header || header->end_offset < header->header_bytes)
        return "the log's header is damaged";
    /* A log that is being written may have grown since it was measured. */
    struct stat status;
    if (log->running && fstat(log->descriptor, &status) == 0)
        bytes = (uint64_t)status.st_size;
    log->cut = header->end_offset > bytes;
    log->end_offset = log->base_offset + (log->cut || header->features & CUDASPY_APPENDED ? bytes : header->end_offset);
    read_process(log);
    return NULL;
}

static bool is_locked(const struct log *log) {
    bool locked = flock(log->descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    flock(log->descriptor, LOCK_UN);
    return locked;
}

/* A killed writer's lock can outlast it for a moment. A missing pid alone proves nothing, since the writer may be in
 * another container, so this waits for the lock: for a quarter of a second at most, over all logs. */
static bool is_lock_left_over(const struct log *log) {
    static unsigned waits_left = 250;
    bool missing = log->process.pid <= INT_MAX && kill((pid_t)log->process.pid, 0) != 0 && errno == ESRCH;
    for (; missing && waits_left; waits_left--) {
        if (!is_locked(log))
            return true;
        usleep(1000);
    }
    return false;
}

const char *log_open(struct log *log, const char *path) {
    *log = (struct log){CLEAN(path), open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    if (log->descriptor < 0 || fstat(log->descriptor, &status) != 0)
        return strerror(errno);
    log->modified_unix_us = (uint64_t)status.st_mtim.tv_sec * 1000000 + (uint64_t)status.st_mtim.tv_nsec / 1000;
    log->running = is_locked(log);
    const char *problem = S_ISREG(status.st_mode) ? log_check(log, (uint64_t)status.st_size)
                                                  : "not a regular file; save the log to one first";
    if (!problem && log->running && is_lock_left_over(log)) {
        /* It may have written more between the first reading and its end. */
        problem = log_check(log, (uint64_t)status.st_size);
        log->running = false;
    }
    if (problem)
        close(log->descriptor);
    return problem;
}
