/* Native stacks of optimised code, from the unwind tables, with each return address's rule cached. */
#ifndef STACK_NATIVE_H
#define STACK_NATIVE_H

#include <stddef.h>
#include <stdint.h>

enum { NATIVE_DEPTH_MAX = 256 };

struct native_frame {
    uintptr_t return_address;
    uintptr_t stack_pointer; /* of the function that the address is in */
};

/* Walks outwards from the caller of the function whose __builtin_frame_address(0) is `base`. Returns the depth and
 * sets *hash. `frames` is NULL, or has room for NATIVE_DEPTH_MAX. Takes no lock of ours. */
size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash);

/* Call when code that has been on a stack is unloaded, because other code may take its addresses. */
void native_forget(void);

#endif
