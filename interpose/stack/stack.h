/* A call's whole stack: native and Python frames together.
 *
 * Nearly every stack has been seen before, so the usual path only hashes it; the frames are gathered by a second walk
 * when the hash is new. `base` is the __builtin_frame_address(0) of a hook that is still running on this thread. */
#ifndef STACK_STACK_H
#define STACK_STACK_H

#include <stdbool.h>

#include "stack/native.h"
#include "stack/python.h"

struct stack {
    size_t native_depth, python_depth;
    struct native_frame native[NATIVE_DEPTH_MAX];
    struct python_frame python[PYTHON_DEPTH_MAX];
};

/* With `python_suffices`, a thread that is running Python gives its Python frames alone. */
uint64_t stack_hash(const void *base, bool python_suffices);

/* The frames that stack_hash hashed, off the thread's own stack, which may be small. NULL without memory. */
struct stack *stack_capture(const void *base, bool python_suffices);
void stack_release(struct stack *stack);

#endif
