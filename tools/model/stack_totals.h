/* A moment's live memory by whole stack and label, for flame graphs and profiles. */
#ifndef MODEL_STACK_TOTALS_H
#define MODEL_STACK_TOTALS_H

#include "model/model.h"

struct stack_total {
    unsigned stack;
    const struct site *site;
    uint64_t bytes, blocks;
    const struct frame *label; /* the blocks' label, as a frame inside the stack's innermost; or NULL */
};

typedef ARRAY(struct stack_total) stack_total_list;

/* Largest first. Tensors stand for the segments that hold them. A moment without its blocks gives one stack a site. */
stack_total_list moment_stack_totals(const struct process *process, const struct moment *moment);

#endif
