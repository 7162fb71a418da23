/* Groups the live blocks of a moment by origin, and works out how its tensors fill their allocators' segments. */
#ifndef MODEL_GROUPS_H
#define MODEL_GROUPS_H

#include "model/process.h"

struct group_sources {
    const struct process *process;
    const block_list *live; /* by slot; a slot that is not in use has the key 0 */
    const struct cards *cards;
    const struct census *census; /* or NULL */
};

/* Fills in `by_origin`, but for the groups' series and roles; the layers; and the figures of the caches. */
void groups_find(struct moment *moment, const struct group_sources *sources, bool keeps_blocks);

#endif
