#include "model/stack.h"

struct stack_walk stack_walk_whole(const struct process *process, unsigned stack) {
    return (struct stack_walk){process, process->stacks.items[stack], 0};
}

const struct frame *stack_next(struct stack_walk *walk) {
    if (walk->node == 0)
        return NULL;
    const struct node *node = &walk->process->nodes.items[walk->node];
    const struct location *location = walk->process->frames.items[node->frame];
    const struct frame *frame = &location->frames.items[walk->inlined++];
    if (walk->inlined == location->frames.count) {
        walk->node = node->parent;
        walk->inlined = 0;
    }
    return frame;
}

/* A static runtime's inner functions may have no names, so the runtime ends at its last frame that has one. */
static struct stack_walk pass_runtime(const struct process *process, unsigned stack, const char **call) {
    struct stack_walk walk = stack_walk_whole(process, stack), past = walk;
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;) {
        if (frame->traits & TRAIT_RUNTIME_CALL && !*call)
            *call = frame->function;
        if (frame->traits & TRAIT_CUDA_RUNTIME)
            past = walk;
        else if (frame->function || *call)
            break;
    }
    return past;
}

struct stack_walk stack_walk(const struct process *process, unsigned stack) {
    return pass_runtime(process, stack, &(const char *){NULL});
}

const char *stack_runtime_call(const struct process *process, unsigned stack) {
    const char *call = NULL;
    pass_runtime(process, stack, &call);
    return call;
}
