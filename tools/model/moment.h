/* Takes a picture of one device in the middle of a replay. */
#ifndef MODEL_MOMENT_H
#define MODEL_MOMENT_H

#include "model/state.h"

enum moment_depth {
    MOMENT_TOTALS,   /* constant time */
    MOMENT_HOLDINGS, /* a pass over the live set */
    MOMENT_HISTORY,  /* also how each holding built up, which sorts the live set */
    MOMENT_BLOCKS,   /* also keeps the blocks and segments */
};

struct moment moment_take(struct state *state, unsigned device, enum moment_depth depth);

#endif
