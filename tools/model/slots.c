#include "model/slots.h"

static __attribute__((noinline)) uint32_t add_slot(struct slots *slots) {
    if (++slots->highest > slots->spare_capacity) {
        slots->spare_capacity = 2 * (size_t)slots->highest;
        slots->spares = memory_required(realloc(slots->spares, slots->spare_capacity * sizeof *slots->spares));
    }
    return slots->highest;
}

uint32_t slots_start(struct slots *slots, uint64_t key, uint32_t origin) {
    struct live_key *live = TABLE_PUT(&slots->keys, struct live_key, key);
    if (!live->slot)
        live->slot = slots->spare_count ? slots->spares[--slots->spare_count] : add_slot(slots);
    live->origin = origin;
    return live->slot;
}

uint32_t slots_end(struct slots *slots, uint64_t key) {
    struct live_key *live = TABLE_FIND(&slots->keys, struct live_key, key);
    if (!live)
        return 0;
    uint32_t slot = live->slot;
    slots->spares[slots->spare_count++] = slot;
    TABLE_REMOVE(&slots->keys, live);
    return slot;
}

uint32_t slots_find(const struct slots *slots, uint64_t key) {
    const struct live_key *live = TABLE_FIND(&slots->keys, struct live_key, key);
    return live ? live->slot : 0;
}

/* The position stays at the block, because ending it can move a later entry there. */
uint64_t slots_next_of_context(const struct slots *slots, const struct origin *origins, uint64_t context,
                               size_t *position) {
    for (const struct live_key *live; (live = TABLE_SLOT(&slots->keys, struct live_key, *position)) != NULL;
         ++*position)
        if (live->key && origins[live->origin].context == context)
            return live->key;
    return 0;
}

void slots_clear(struct slots *slots) {
    TABLE_CLEAR(&slots->keys, struct live_key);
    free(slots->spares);
    *slots = (struct slots){0};
}
