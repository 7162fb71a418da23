#include "stack/stack.h"

#include <stdatomic.h>

#include "common/table.h"
#include "system/hot.h"

static struct stack *_Atomic spare;

HOT uint64_t stack_hash(const void *base, bool python_suffices) {
    uint64_t of_python = 0, of_native = 0;
    if (!python_hash(&of_python) || !python_suffices)
        native_walk(base, NULL, &of_native);
    return of_python + of_native;
}

struct stack *stack_capture(const void *base, bool python_suffices) {
    struct stack *stack = atomic_exchange(&spare, NULL);
    if (!stack && !(stack = pages_take(sizeof *stack)))
        return NULL;
    bool runs_python;
    uint64_t hash;
    stack->python_depth = python_walk(stack->python, &runs_python);
    stack->native_depth = runs_python && python_suffices ? 0 : native_walk(base, stack->native, &hash);
    return stack;
}

void stack_release(struct stack *stack) {
    struct stack *displaced = atomic_exchange(&spare, stack);
    if (displaced)
        munmap(displaced, sizeof *displaced);
}
