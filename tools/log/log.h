/* One log, opened and checked. Logs are untrusted: nothing in one is believed before it has been checked. */
#ifndef LOG_LOG_H
#define LOG_LOG_H

#include "base/text.h"
#include "common/stream.h"

struct log {
    const char *path;
    /* It stays open, and `end_offset` fixed, so that every pass sees the same records of a log that is still being
     * written or folded. */
    int descriptor;
    uint64_t base_offset, end_offset; /* the log's place in the file, which is all of it unless it is in a pack */
    struct cudaspy_header header;
    bool running, cut;
    bool has_process;
    struct cudaspy_process process; /* its texts are clean and end in NUL */
    uint64_t modified_unix_us;
};

typedef ARRAY(struct log) log_list;

/* Reads the log at [log->base_offset, + bytes) of log->descriptor. Returns NULL, or why it cannot be read. */
const char *log_check(struct log *log, uint64_t bytes);

/* The same for a file of its own. */
const char *log_open(struct log *log, const char *path);

void log_rewind(const struct log *log, struct stream *stream);

#endif
