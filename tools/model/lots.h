/* Sorts the live blocks of a moment into lots, and lays its tensors into the segments of their allocators. */
#ifndef MODEL_LOTS_H
#define MODEL_LOTS_H

#include "model/process.h"

struct lot_sources {
    const struct process *process;
    const block_list *live; /* by slot; a slot that is not in use has the key 0 */
    const struct cards *cards;
    const struct census *census; /* or NULL */
};

/* Fills in the lots, but for their series and roles; the layers; and the figures of the cache. */
void lots_find(struct moment *moment, const struct lot_sources *sources, bool keeps_blocks);

#endif
