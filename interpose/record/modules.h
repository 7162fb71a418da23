/* The loaded files that stacks pass through, each written to the log once. Hold the recorder's lock. */
#ifndef RECORD_MODULES_H
#define RECORD_MODULES_H

#include <stdbool.h>

#include "cudaspy/format.h"

struct cudaspy_frame modules_locate(uintptr_t address);

/* How many different files have been seen. */
size_t modules_count(void);

/* After a dlclose: whether code that has been on a stack is gone. */
bool modules_drop_unloaded(void);

void modules_forget(void);

#endif
