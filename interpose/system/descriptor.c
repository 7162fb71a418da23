#include "system/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Out of the way of the low numbers that a program expects its own files to get. */
enum { HIGH_NUMBER = 500 };
/* A file without a name gives up its inode number when it is closed, and the program's next file may get it. So ours
 * are also known by their position, which nothing moves. */
enum { TELLTALE_POSITION = 0x3c5d9e17 };

/* Zero on failure. It asks for nothing that a network file system would have to fetch. */
static struct file_identity identity_of(int number) {
    struct statx status;
    if (statx(number, "", AT_EMPTY_PATH, STATX_INO, &status) != 0)
        return (struct file_identity){0};
    return (struct file_identity){makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
}

struct descriptor descriptor_keep(int number) {
    struct file_identity file = identity_of(number);
    flock(number, LOCK_EX | LOCK_NB);
    lseek(number, TELLTALE_POSITION, SEEK_SET);
    int high_number = fcntl(number, F_DUPFD_CLOEXEC, HIGH_NUMBER);
    if (high_number >= 0)
        close(number);
    return (struct descriptor){true, high_number >= 0 ? high_number : number, file};
}

static bool is_same_file(const struct descriptor *descriptor, int number) {
    struct file_identity file = identity_of(number);
    return file.inode && file.inode == descriptor->file.inode && file.device == descriptor->file.device;
}

bool descriptor_is_ours(const struct descriptor *descriptor) {
    return descriptor->is_open && is_same_file(descriptor, descriptor->number) &&
           lseek(descriptor->number, 0, SEEK_CUR) == TELLTALE_POSITION;
}

int descriptor_reopen(struct descriptor *descriptor, const char *path) {
    int number = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (number < 0)
        return errno;
    if (!is_same_file(descriptor, number)) {
        close(number);
        return ESTALE;
    }
    *descriptor = descriptor_keep(number);
    return 0;
}

void descriptor_close(struct descriptor *descriptor) {
    if (descriptor_is_ours(descriptor))
        close(descriptor->number);
    descriptor->is_open = false;
}
