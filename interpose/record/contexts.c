#include "record/contexts.h"

#include "record/record.h"
#include "system/hot.h"

/* Written under the lock. The first handle is unused. */
static struct {
    _Atomic uint16_t highest;
    const void *_Atomic handles[CONTEXT_NUMBERS];
} state;

static uint16_t number_holding(const void *handle) {
    for (uint16_t number = 1, highest = state.highest; number <= highest; number++)
        if (state.handles[number] == handle)
            return number;
    return 0;
}

uint16_t contexts_find(const void *context) {
    return context ? number_holding(context) : 0;
}

static COLD uint16_t give_number(const void *context) {
    record_lock();
    uint16_t number = number_holding(context);
    if (!number)
        number = number_holding(NULL);
    if (!number && state.highest + 1 < CONTEXT_NUMBERS)
        number = ++state.highest;
    if (number)
        state.handles[number] = context;
    record_unlock();
    return number;
}

uint16_t contexts_number(const void *context) {
    uint16_t number = contexts_find(context);
    return number || !context ? number : give_number(context);
}

void contexts_free_number(uint16_t number) {
    state.handles[number] = NULL;
}

void contexts_forget(void) {
    for (; state.highest > 0; state.highest--)
        contexts_free_number(state.highest);
}
