/* One log, opened and checked. Logs are untrusted input, so every value must be checked before it is used. */
#ifndef LOG_LOG_H
#define LOG_LOG_H

#include "base/text.h"
#include "common/stream.h"

struct log {
    const char *path;
    /* Every pass must see the same records of a log that is still being written or folded, so `end_offset` is fixed
     * and such a log stays open. Any other is -1 here and is opened for each pass, since a job can have more logs than
     * a process may have descriptors. */
    int descriptor;
    bool borrows_descriptor;
    const char *raw_path;
    uint64_t inode;
    uint64_t base_offset, end_offset; /* the log's place in the file, which is all of it unless it is in a pack */
    struct cudaspy_header header;
    bool running, cut;
    bool has_process;
    struct cudaspy_process process; /* its texts are clean and end in NUL */
    uint64_t rank, job_size;        /* as they were when CUDA was first used; the size is 0 if either is unknown */
};

typedef ARRAY(struct log) log_list;

/* Reads the log at [log->base_offset, + bytes) of log->descriptor. Returns NULL, or why it cannot be read. */
const char *log_check(struct log *log, uint64_t bytes);

/* The same for a file of its own. */
const char *log_open(struct log *log, const char *path);

void log_close(struct log *log);

/* With its header. */
static inline uint64_t log_bytes(const struct log *log) {
    return log->end_offset - log->base_offset;
}

/* The stream can be read until this is called for another log. If the file has been deleted or replaced since
 * log_open, the program ends with a message. */
void log_rewind(const struct log *log, struct stream *stream);

#endif
