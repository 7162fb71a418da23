/* The second pass over a log. It can be run again: it first clears all that it fills in. */
#ifndef MODEL_REPLAY_H
#define MODEL_REPLAY_H

#include "model/model.h"

/* `witness_unix_us`, unless 0, is when another process failed. */
void replay_process(struct process *process, enum model_depth depth, uint64_t witness_unix_us);

#endif
