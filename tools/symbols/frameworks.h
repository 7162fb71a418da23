/* What a framework is doing when one of its own functions is on the stack. */
#ifndef SYMBOLS_FRAMEWORKS_H
#define SYMBOLS_FRAMEWORKS_H

#include "symbols/symbols.h"

/* Sets `activity` and adds to `traits`, once the frame has its role. A frame of the user's never gets either, so
 * nothing that follows from them depends on the user's names. */
void frameworks_describe(struct frame *frame);

/* "MatMulOp in a tf.function", if the frame runs one of a graph's operations; otherwise NULL. */
const char *frameworks_operation(const struct frame *frame);

extern const char topic_compute[];

#endif
