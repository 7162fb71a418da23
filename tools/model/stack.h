/* Walks a stack from its innermost frame, inlined calls included. */
#ifndef MODEL_STACK_H
#define MODEL_STACK_H

#include "model/model.h"

struct stack_walk {
    const struct process *process;
    uint32_t node;
    size_t inlined;
};

/* Every frame that was recorded. */
struct stack_walk stack_walk_whole(const struct process *process, unsigned stack);

/* Without the CUDA runtime's own frames, which the name of the call stands for. */
struct stack_walk stack_walk(const struct process *process, unsigned stack);

/* NULL at the end. */
const struct frame *stack_next(struct stack_walk *walk);

/* The runtime's function that the program called, if the stack has a name for it. */
const char *stack_runtime_call(const struct process *process, unsigned stack);

#endif
