/* Tells the user's code from CUDA's, the frameworks' and the system's. */
#ifndef SYMBOLS_ROLES_H
#define SYMBOLS_ROLES_H

#include "symbols/symbols.h"

/* Sets role, owner and traits. `function_bytes` is 0 if unknown. */
void roles_assign(struct frame *frame, uint64_t function_bytes, bool inlined);

#endif
