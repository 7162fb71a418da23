/* The calling thread's CPython frames, read from memory.
 *
 * The thread may not hold the GIL, and may hold an allocator's mutex. So nothing here takes the GIL, runs Python or
 * touches a reference count. A thread's own frames, and the code objects that they keep alive, cannot change while it
 * is inside a call. */
#ifndef STACK_PYTHON_H
#define STACK_PYTHON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PYTHON_DEPTH_MAX = 255 };

/* How the file names of the library's own Python code begin. Its frames are left out of every stack. */
#define PYTHON_OWN_FILE "<cudaspy "

struct python_frame {
    const void *code;
    int offset;              /* of the current instruction, in bytes */
    uint64_t identity;       /* differs when the code object's address has been reused */
    uintptr_t stack_address; /* somewhere in the native frame of the interpreter loop that runs it */
};

struct python_source {
    char function[256], file[1024];
    unsigned line;
};

/* Looks for an interpreter in the process, unless one is known already. Takes the loader's lock. */
void python_attach(void);

/* The N of 3.N, or 0 if no supported interpreter is known or it is shutting down. */
unsigned python_running_minor(void);

/* Returns whether the thread is running Python, and if so sets *hash, which differs wherever the frames do. */
bool python_hash(uint64_t *hash);

/* Innermost first, into room for PYTHON_DEPTH_MAX. Returns the depth. *is_running is python_hash's answer. */
size_t python_walk(struct python_frame *frames, bool *is_running);

/* Only for a frame of the calling thread that is still running. */
void python_describe(const struct python_frame *frame, struct python_source *source);

#endif
