/* Which blocks are live, by their keys. Each has a slot: a small number that no other live block has, and that is used
 * again after it ends. So whoever keeps something about each block can keep it in an array. Slot 0 is never given out.
 *
 * This runs on the decoder's thread, so it takes nothing from base/memory.h's list. */
#ifndef MODEL_SLOTS_H
#define MODEL_SLOTS_H

#include "model/process.h"

struct live_key {
    uint64_t key;
    uint32_t slot, origin;
};

/* Starts zeroed. */
struct slots {
    struct table keys;
    uint32_t highest;
    uint32_t *spares; /* the slots up to `highest` that are not in use */
    size_t spare_count, spare_capacity;
};

/* Only a log that has lost records starts a key that is live. The key then keeps its slot. */
uint32_t slots_start(struct slots *slots, uint64_t key, uint32_t origin);

/* Both return 0 for a key that is not live. */
uint32_t slots_end(struct slots *slots, uint64_t key);
uint32_t slots_find(const struct slots *slots, uint64_t key);

/* The key of a live block of that context, or 0. To list them all, start *position at 0 and end each block in turn. */
uint64_t slots_next_of_context(const struct slots *slots, const struct origin *origins, uint64_t context,
                               size_t *position);

void slots_clear(struct slots *slots);

static inline void slots_prefetch(const struct slots *slots, uint64_t key) {
    TABLE_PREFETCH(&slots->keys, struct live_key, key);
}

#endif
