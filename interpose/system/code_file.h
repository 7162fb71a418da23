/* The loaded file that holds an address.
 *
 * A thread inside a dl_iterate_phdr callback holds the loader's lock, and may be waiting for the thread that allocates:
 * a callback written in Python waits for the GIL. So stacks must be read without that lock. */
#ifndef SYSTEM_CODE_FILE_H
#define SYSTEM_CODE_FILE_H

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct code_file {
    uintptr_t start, end, bias;
    const char *name;         /* empty for the program */
    const void *unwind_table; /* .eh_frame_hdr, or NULL */
    const ElfW(Phdr) * segments;
    size_t segment_count; /* may be 0 if their table is not in the first page, as after patchelf has moved it */
};

/* The file must stay loaded meanwhile. Takes the loader's lock before glibc 2.35. */
bool code_file_find(uintptr_t address, struct code_file *file);

/* The same without the lock, for code that stays loaded, as on the calling thread's stack; call it on the side stack.
 * The name may be the file's real path and not the loader's. Before glibc 2.35, code that is in no file still takes the
 * lock. */
bool code_file_of_frame(uintptr_t address, struct code_file *file);

/* The same, always with the segments. Takes the loader's lock. */
bool code_file_find_whole(uintptr_t address, struct code_file *file);

/* Changes whenever a file is unloaded. Takes the loader's lock. */
uint64_t code_file_unloads(void);

#endif
