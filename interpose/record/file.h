/* The log's file: bytes that survive a kill, without ever harming the program. Hold the recorder's lock.
 *
 * Records go into a shared mapping, on a network file system too: the kernel's cache of the file is the only memory
 * that reaches other hosts after all of a job's processes have been killed. Where a file cannot be mapped, they go
 * through write(2). Either way the file is flocked for as long as the process lives, which is how a reader knows that
 * it is running. Functions that can fail return 0 or an errno value; ESTALE means that the file was deleted, replaced
 * or cut short. */
#ifndef RECORD_FILE_H
#define RECORD_FILE_H

#include <limits.h>

#include "cudaspy/format.h"
#include "system/descriptor.h"

struct log_file {
    struct cudaspy_header *header; /* NULL until there is a file */
    char *window;                  /* NULL when appending */
    uint64_t end_offset;           /* our own copy: whoever can write the file can change the header */
    uint64_t window_offset, allocated_bytes;
    uint64_t step_most_bytes; /* how far ahead of the records the file may be allocated */
    long system_type;         /* as statfs gives it */
    struct cudaspy_header unmapped_header;
    struct descriptor descriptor; /* see file_check */
    char path[PATH_MAX];
};

/* Makes `directory` if need be, and in it `stem`.cudaspy or the first free `stem`.N.cudaspy. */
int file_create(struct log_file *file, const char *directory, const char *stem, uint64_t step_most_bytes);

/* Carries on in `descriptor`, an open log whose header is `header`. The previous descriptor is left open. */
int file_adopt(struct log_file *file, struct descriptor descriptor, struct cudaspy_header header);

/* Call before using `descriptor`. Opens the file again if the program has closed it. */
int file_check(struct log_file *file);

/* Call before writing that range of the log, or of a file beside it. */
void file_allocate(const struct log_file *file, int descriptor, uint64_t offset, uint64_t bytes);

/* Call once that range is written. Does not wait. */
void file_send(const struct log_file *file, int descriptor, uint64_t start_offset, uint64_t end_offset);

int file_write_at(int descriptor, const void *data, size_t length, uint64_t offset);

int file_append(struct log_file *file, struct cudaspy_text bytes);

/* Where up to `bytes` can be stored directly, to be followed by file_publish; NULL if file_append is needed. */
static inline char *file_room(const struct log_file *file, uint64_t bytes) {
    uint64_t offset = file->end_offset;
    return file->window && offset + bytes <= file->allocated_bytes ? file->window + (offset - file->window_offset)
                                                                   : NULL;
}

/* Release: a reader that sees the new end must see the record before it. */
static inline void file_publish(struct log_file *file, uint64_t bytes) {
    __atomic_store_n(&file->header->end_offset, file->end_offset += bytes, __ATOMIC_RELEASE);
}

/* Makes a change to *header reach the file. */
void file_store_header(struct log_file *file);

/* Lets other hosts see what has been written so far, which they otherwise may only half a minute later. */
void file_share(struct log_file *file);

/* Gives back the preallocated tail. Appending can go on. */
void file_trim(struct log_file *file);

#endif
