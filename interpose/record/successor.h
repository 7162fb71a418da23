/* The file that a fold writes beside the log, and that then takes the log's place. Where the file system allows, it has
 * no name until then, so that a kill leaves nothing behind. Functions that can fail return 0 or an errno value. */
#ifndef RECORD_SUCCESSOR_H
#define RECORD_SUCCESSOR_H

#include "record/file.h"

struct successor {
    const struct log_file *log;
    struct descriptor descriptor; /* after the take-over, that of the previous log */
    int error;                    /* of the first write that failed */
    bool has_name;
    uint64_t written_bytes;
    size_t buffered_bytes;
    char path[PATH_MAX + sizeof ".part"];
    char buffer[1 << 16];
};

int successor_create(struct successor *successor, struct log_file *log);

/* Ask before each run of appends: the program may have closed the descriptor. */
bool successor_is_open(const struct successor *successor);

void successor_append(struct successor *successor, const void *data, size_t length);

static inline uint64_t successor_bytes(const struct successor *successor) {
    return successor->written_bytes + successor->buffered_bytes;
}

/* On success `log` carries on in this file. */
int successor_take_over(struct successor *successor, struct log_file *log);

/* Removes whichever file is no longer needed. The second leaves it to the kernel to free the file's blocks later. */
void successor_discard(struct successor *successor);
void successor_discard_quickly(struct successor *successor);

#endif
