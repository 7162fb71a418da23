/* How a site came by what it holds: which blocks it has kept, and whether it is still adding to them. */
#ifndef MODEL_HISTORY_H
#define MODEL_HISTORY_H

#include "model/state.h"

/* The live blocks of one origin. */
struct stack_bytes {
    uint64_t origin, bytes, blocks;
};

/* One for each holding. The caller sets `busiest`, the origin with the most blocks, and zeroes the rest. */
struct history {
    struct stack_bytes busiest;
    const struct block *first_kept, *last_kept;
};

/* Blocks must come oldest first, and stay where they are until history_finish. */
void history_add(struct history *history, struct holding *holding, const struct state *state, const struct block *block,
                 const struct stack_bytes *of_its_origin);

void history_finish(const struct history *history, struct holding *holding, const struct state *state);

#endif
