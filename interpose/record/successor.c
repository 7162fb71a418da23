#include "record/successor.h"

#include <errno.h>
#include <fcntl.h>

#include "common/proc.h"
#include "common/units.h"
#include "system/disposal.h"

struct link {
    char text[32];
};

static struct link link_to(struct descriptor descriptor) {
    struct link link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", descriptor.number);
    return link;
}

/* The log may have been moved since it was made. Returns false if /proc cannot tell. */
static bool choose_path(struct successor *successor, struct log_file *log) {
    bool is_known = realpath(link_to(log->descriptor).text, successor->path) != NULL;
    if (is_known)
        memcpy(log->path, successor->path, sizeof log->path);
    snprintf(successor->path, sizeof successor->path, "%s.part", log->path);
    return is_known;
}

static int open_unnamed(char *path) {
    char *name = strrchr(path, '/') + 1, initial = *name;
    *name = '\0';
    int number = open(path, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    *name = initial;
    return number;
}

int successor_create(struct successor *successor, struct log_file *log) {
    /* It can be given a name only through /proc. Network file systems have no unnamed files. */
    int number = choose_path(successor, log) ? open_unnamed(successor->path) : -1;
    /* The log's name is ours, so this can only be what an earlier process of that name left when it was killed. */
    unlink(successor->path);
    if (number < 0) {
        number = open(successor->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (number < 0)
            return errno;
        successor->has_name = true;
    }
    /* This locks it before it has the log's name, or a reader could take the process for dead. */
    successor->descriptor = descriptor_keep(number);
    successor->log = log;
    successor->written_bytes = sizeof(struct cudaspy_header);
    return 0;
}

bool successor_is_open(const struct successor *successor) {
    return descriptor_is_ours(&successor->descriptor);
}

static void flush(struct successor *successor) {
    file_allocate(successor->log, successor->descriptor.number, successor->written_bytes, successor->buffered_bytes);
    if (!successor->error)
        successor->error = file_write_at(successor->descriptor.number, successor->buffer, successor->buffered_bytes,
                                         successor->written_bytes);
    uint64_t start_offset = successor->written_bytes;
    successor->written_bytes += successor->buffered_bytes;
    file_send(successor->log, successor->descriptor.number, start_offset, successor->written_bytes);
    successor->buffered_bytes = 0;
}

void successor_append(struct successor *successor, const void *data, size_t length) {
    if (successor->buffered_bytes + length > sizeof successor->buffer)
        flush(successor);
    memcpy(successor->buffer + successor->buffered_bytes, data, length);
    successor->buffered_bytes += length;
}

static int take_name(struct successor *successor, struct log_file *log) {
    if (!successor->has_name) {
        choose_path(successor, log);
        if (linkat(AT_FDCWD, link_to(successor->descriptor).text, AT_FDCWD, successor->path, AT_SYMLINK_FOLLOW) != 0)
            return errno;
        successor->has_name = true;
    }
    /* At a rename over another file, ext4 and Btrfs first write the new one out. NFS cannot exchange files. */
    if (renameat2(AT_FDCWD, successor->path, AT_FDCWD, log->path, RENAME_EXCHANGE) == 0)
        unlink(successor->path);
    else if (rename(successor->path, log->path) != 0)
        return errno;
    successor->has_name = false;
    return 0;
}

int successor_take_over(struct successor *successor, struct log_file *log) {
    flush(successor);
    struct cudaspy_header header = *log->header;
    header.header_bytes = sizeof header;
    header.end_offset = successor->written_bytes;
    int error = successor->error;
    if (!error)
        error = file_write_at(successor->descriptor.number, &header, sizeof header, 0);
    if (!error)
        error = take_name(successor, log);
    if (error)
        return error;
    struct descriptor next = successor->descriptor;
    successor->descriptor = log->descriptor;
    return file_adopt(log, next, header);
}

void successor_discard(struct successor *successor) {
    if (successor->has_name)
        unlink(successor->path);
    successor->has_name = false;
    descriptor_close(&successor->descriptor);
}

void successor_discard_quickly(struct successor *successor) {
    int holder = successor_is_open(successor) ? disposal_hold(successor->descriptor.number) : -1;
    successor_discard(successor);
    if (holder >= 0)
        close(holder);
}
