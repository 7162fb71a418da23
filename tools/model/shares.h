/* A moment's live memory by whole stack and label, for flame graphs and profiles. */
#ifndef MODEL_SHARES_H
#define MODEL_SHARES_H

#include "model/model.h"

struct share {
    unsigned stack;
    const struct site *site;
    uint64_t bytes, blocks;
    const struct frame *label; /* the blocks' label, as a frame inside the stack's innermost; or NULL */
};

typedef ARRAY(struct share) share_list;

/* Largest first. Tensors stand for the segments that hold them. A moment without its blocks gives one stack a site. */
share_list moment_shares(const struct process *process, const struct moment *moment);

#endif
