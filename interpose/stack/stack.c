#include "stack/stack.h"

#include <stdatomic.h>

#include "common/table.h"
#include "system/hot.h"

static struct stack *_Atomic spare;

HOT uint64_t stack_hash(const void *base, bool python_suffices) {
    uint64_t python_hash = 0, native_hash = 0;
    if (python_walk(NULL, &python_hash) == 0 || !python_suffices)
        native_walk(base, NULL, &native_hash);
    return python_hash + native_hash;
}

struct stack *stack_capture(const void *base, bool python_suffices) {
    struct stack *stack = atomic_exchange(&spare, NULL);
    if (!stack && !(stack = pages_take(sizeof *stack)))
        return NULL;
    uint64_t hash = 0;
    stack->python_depth = python_walk(stack->python, &hash);
    stack->native_depth = stack->python_depth && python_suffices ? 0 : native_walk(base, stack->native, &hash);
    return stack;
}

void stack_release(struct stack *stack) {
    struct stack *displaced = atomic_exchange(&spare, stack);
    if (displaced)
        munmap(displaced, sizeof *displaced);
}
