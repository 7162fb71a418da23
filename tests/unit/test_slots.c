/* The numbers that match each block's end with its start. */
#include "model/slots.h"
#include "support/harness.h"

enum { KEYS = 512, CONTEXTS = 3 };

static const struct origin origins[CONTEXTS + 1] = {{0}, {.context = 1}, {.context = 2}, {.context = 3}};

/* What the slots should say, kept the slow way. */
struct expected {
    uint32_t slots[KEYS + 1], origins[KEYS + 1]; /* by key */
    uint64_t keys[KEYS + 1];                     /* by slot */
};

static void start(struct slots *slots, struct expected *expected, uint64_t key, uint32_t origin) {
    uint32_t slot = slots_start(slots, key, origin);
    if (slot == 0 || slot > KEYS || (expected->slots[key] ? slot != expected->slots[key] : expected->keys[slot] != 0))
        ck_abort_msg("key %" PRIu64 " got slot %u", key, slot);
    expected->slots[key] = slot;
    expected->origins[key] = origin;
    expected->keys[slot] = key;
}

static void end(struct slots *slots, struct expected *expected, uint64_t key) {
    if (slots_find(slots, key) != expected->slots[key] || slots_end(slots, key) != expected->slots[key])
        ck_abort_msg("key %" PRIu64 " is not in slot %u", key, expected->slots[key]);
    expected->keys[expected->slots[key]] = 0;
    expected->slots[key] = expected->origins[key] = 0;
}

static void end_context(struct slots *slots, struct expected *expected, uint32_t context) {
    size_t position = 0;
    for (uint64_t key; (key = slots_next_of_context(slots, origins, context, &position)) != 0;) {
        if (expected->origins[key] != context)
            ck_abort_msg("key %" PRIu64 " is not of context %u", key, context);
        end(slots, expected, key);
    }
    for (uint64_t key = 1; key <= KEYS; key++)
        if (expected->origins[key] == context)
            ck_abort_msg("key %" PRIu64 " outlived its context", key);
}

TEST(live_blocks_never_share_a_slot_and_slots_are_used_again, SIMULATED) {
    static struct expected expected;
    struct slots slots = {0};
    unsigned seed = 3;
    for (unsigned round = 1; round <= 50000; round++) {
        uint64_t key = (uint64_t)rand_r(&seed) % KEYS + 1;
        uint32_t origin = (uint32_t)rand_r(&seed) % CONTEXTS + 1;
        if (round % 100 == 0)
            end_context(&slots, &expected, origin);
        else if (rand_r(&seed) % 3)
            start(&slots, &expected, key, origin);
        else
            end(&slots, &expected, key);
    }
    ck_assert_uint_lt(slots.highest, KEYS);
    slots_clear(&slots);
}
