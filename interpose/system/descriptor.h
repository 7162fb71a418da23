/* A descriptor that the library keeps between calls. The program may close it at any time, and open a file of its own
 * under the same number, so ask descriptor_is_ours before each use. Use only pread and pwrite on it. */
#ifndef SYSTEM_DESCRIPTOR_H
#define SYSTEM_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/types.h>

struct file_identity {
    dev_t device;
    ino_t inode;
};

/* Zeroed, it is closed. */
struct descriptor {
    bool is_open;
    int number;
    struct file_identity file;
};

/* Takes over an open descriptor, and locks its file for as long as that stays open. */
struct descriptor descriptor_keep(int number);

bool descriptor_is_ours(const struct descriptor *descriptor);

/* For one that is no longer ours. Returns 0 or an errno value: ESTALE if `path` is now another file. */
int descriptor_reopen(struct descriptor *descriptor, const char *path);

void descriptor_close(struct descriptor *descriptor);

#endif
