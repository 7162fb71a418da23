/* What /proc says about a process. */
#ifndef COMMON_PROC_H
#define COMMON_PROC_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Reads the start of a file as a string, empty if it cannot be read, and returns its length. */
static inline size_t file_read(const char *path, char *text, size_t size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    if (descriptor >= 0)
        close(descriptor);
    length = length > 0 ? length : 0;
    text[length] = '\0';
    return (size_t)length;
}

/* Calls `matches` with each line or entry of a file of any length (the first 1,023 bytes of it), and counts the
 * matches. A NULL `matches` counts them all. */
static inline size_t file_count(const char *path, char separator, bool (*matches)(const char *, void *), void *data) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    char chunk[1024], entry[1024];
    size_t length = 0, count = 0;
    for (ssize_t got; descriptor >= 0 && (got = read(descriptor, chunk, sizeof chunk)) > 0;)
        for (ssize_t index = 0; index < got; index++) {
            if (chunk[index] == separator) {
                entry[length] = '\0';
                count += !matches || matches(entry, data);
                length = 0;
            } else if (length + 1 < sizeof entry) {
                entry[length++] = chunk[index];
            }
        }
    if (descriptor >= 0)
        close(descriptor);
    return count;
}

static inline bool entry_contains(const char *entry, void *part) {
    return strstr(entry, part) != NULL;
}

static inline bool entry_starts(const char *entry, void *start) {
    return strncmp(entry, start, strlen(start)) == 0;
}

struct proc_path {
    char text[64];
};

static inline struct proc_path proc_path(long pid, const char *file) {
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/%ld/%s", pid, file);
    return path;
}

struct proc_status {
    char name[32];
    char state;
    long parent, group, session;
    uint64_t start_ticks, address_bytes;
};

static inline bool proc_status(long pid, struct proc_status *status) {
    char text[512], file[sizeof "task/2147483647/stat"];
    /* The main thread's own file: the process's adds up every thread, and qemu-user forges it. */
    snprintf(file, sizeof file, "task/%u/stat", (unsigned)pid);
    file_read(proc_path(pid, file).text, text, sizeof text);
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || !rest || strlen(rest) < 4)
        return false;
    *status = (struct proc_status){.state = rest[2]};
    snprintf(status->name, sizeof status->name, "%.*s", (int)(rest - name - 1), name + 1);
    long long fields[24] = {0}; /* numbered as in proc(5) */
    rest += 3;
    for (size_t field = 4; field < 24; field++)
        fields[field] = strtoll(rest, &rest, 10);
    status->parent = (long)fields[4];
    status->group = (long)fields[5];
    status->session = (long)fields[6];
    status->start_ticks = (uint64_t)fields[22];
    status->address_bytes = (uint64_t)fields[23];
    return true;
}

static inline uint64_t clock_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

#endif
