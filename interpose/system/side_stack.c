#include "system/side_stack.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "common/units.h"
#include "system/hot.h"
#include "system/loader.h"

/* The driver, NVML and the program's signal handlers may run on it too. Only the pages that are used take memory. */
#define STACK_BYTES MIB
#define GUARD_BYTES (64 * KIB)
enum { SPARES = 8 };

static char *_Atomic spares[SPARES];
static THREAD_LOCAL char *in_use;

/* In switch_stack.S. */
void side_stack_switch(void *data, void (*function)(void *), char *top) __attribute__((visibility("hidden")));

static char *take(void) {
    for (size_t index = 0; index < SPARES; index++) {
        char *spare = atomic_exchange(&spares[index], NULL);
        if (spare)
            return spare;
    }
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    return stack;
}

static void give_back(char *stack) {
    for (size_t index = 0; index < SPARES; index++) {
        char *empty = NULL;
        if (atomic_compare_exchange_strong(&spares[index], &empty, stack))
            return;
    }
    munmap(stack, STACK_BYTES);
}

bool side_stack_holds(uintptr_t address) {
    return in_use && address - (uintptr_t)in_use <= STACK_BYTES;
}

NOINLINE void side_stack_call(void (*function)(void *), void *data) {
    char *outer = in_use, *stack = side_stack_holds((uintptr_t)__builtin_frame_address(0)) ? NULL : take();
    if (!stack) {
        function(data);
        return;
    }
    in_use = stack;
    side_stack_switch(data, function, stack + STACK_BYTES);
    in_use = outer;
    give_back(stack);
}
