/* The calls in cudaspy.h, and the one that the notebook extension makes. */
#define CUDASPY_DEFINING_CALLS
#include "cudaspy/cudaspy.h"

#include <dlfcn.h>
#include <errno.h>

#include "memory/buffers.h"
#include "record/cells.h"
#include "record/record.h"

/* A program may open a copy of the library by its path, and call that. NULL in the copy that records. */
static void *in_first_copy(const char *name) {
    void *found = loader_is_second_copy() ? loader_symbol(RTLD_DEFAULT, name, NULL) : NULL;
    return loader_is_ours(found) ? NULL : found;
}

void cudaspy_mark(const char *phase) {
    int saved_errno = errno;
    __typeof__(cudaspy_mark) *first = in_first_copy("cudaspy_mark");
    if (first)
        first(phase);
    else
        record_mark(phase ? phase : "");
    errno = saved_errno;
}

size_t cudaspy_granted_size(const void *pointer) {
    __typeof__(cudaspy_granted_size) *first = in_first_copy("cudaspy_granted_size");
    if (first)
        return first(pointer);
    struct buffer buffer;
    uint64_t address = (uintptr_t)pointer;
    return !record_is_interrupted() && buffers_find(address, &buffer) && buffer.address == address &&
                   buffer.mapped_bytes < buffer.bytes
               ? buffer.mapped_bytes
               : 0;
}

__attribute__((visibility("default"))) void cudaspy_cell(enum cudaspy_cell_event event, unsigned number,
                                                         const char *file) {
    int saved_errno = errno;
    cells_record((struct cudaspy_cell){event, number, file ? hash_file_name(file) : 0});
    errno = saved_errno;
}
