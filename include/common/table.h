/* An open-addressing table for the per-event paths, where uthash's pointer chasing would be the bottleneck.
 *
 * An entry is any struct whose first member is a non-zero uint64_t key. A zeroed table is empty. Pointers to entries
 * last until the next insertion or removal. Memory comes from mmap, because a program's malloc may itself call CUDA.
 *
 * No insertion takes long. A table that has grown keeps its former slots, which remain a valid table of half the
 * capacity, and each insertion moves some of their entries over. */
#ifndef COMMON_TABLE_H
#define COMMON_TABLE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { TABLE_SMALL_SLOTS = 1 << 15, TABLE_MOVE_SLOTS = 64, TABLE_RELEASE_BYTES = 1 << 20 };

struct table {
    char *slots;
    size_t capacity, count;
    size_t most; /* it grows rather than hold more; 0 while there are former slots */
    char *former_slots;
    unsigned shift;
    unsigned moves; /* the first `moves` * TABLE_MOVE_SLOTS of the former slots are empty */
};

#define TABLE_FIND(table, type, key) ((type *)table_find((table), sizeof(type), (key)))
/* The key's entry, zeroed if it is new; NULL when there is no memory for it. */
#define TABLE_INSERT(table, type, key) ((type *)table_insert((table), sizeof(type), (key)))
#define TABLE_PREFETCH(table, type, key) table_prefetch((table), sizeof(type), (key))
#define TABLE_REMOVE(table, entry) table_remove((table), sizeof *(entry), (entry))
#define TABLE_CLEAR(table, type) table_clear((table), sizeof(type))
/* For a pass in steps: slots by number, the former ones last, and then NULL. An empty one has the key 0. */
#define TABLE_SLOT(table, type, number) ((type *)table_slot_numbered((table), sizeof(type), (number)))
#define TABLE_EACH(table, type, entry)                                         \
    for (type *entry = table_next((table), sizeof(type), NULL); entry != NULL; \
         entry = table_next((table), sizeof(type), entry))

/* Zeroed memory, or NULL. */
static inline void *pages_take(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static inline uint64_t *table_slot(const struct table *table, size_t entry_bytes, size_t index) {
    return (uint64_t *)(void *)(table->slots + index * entry_bytes);
}

/* Fibonacci hashing spreads evenly spaced addresses with hardly a collision. Their low bits say little, and as zeros
 * they would spoil the multiplier, so they are rotated away. */
static inline uint64_t table_hash(uint64_t key) {
    return (key >> 12 | key << 52) * 0x9e3779b97f4a7c15U;
}

static inline size_t table_home(const struct table *table, uint64_t key) {
    return (size_t)(table_hash(key) >> table->shift);
}

/* Needs no lock: if the table grows meanwhile, some other address is fetched, and that cannot fault. */
__attribute__((no_sanitize("thread"))) static inline void table_prefetch(const struct table *table, size_t entry_bytes,
                                                                         uint64_t key) {
    size_t index = (size_t)(table_hash(key) >> __atomic_load_n(&table->shift, __ATOMIC_RELAXED));
    uintptr_t slot = (uintptr_t)__atomic_load_n(&table->slots, __ATOMIC_RELAXED) + index * entry_bytes;
    __builtin_prefetch((const void *)slot);
}

/* The key's slot, or the empty one where it belongs. */
static inline uint64_t *table_probe(const struct table *table, size_t entry_bytes, uint64_t key) {
    for (size_t index = table_home(table, key);; index = (index + 1) & (table->capacity - 1)) {
        uint64_t *slot = table_slot(table, entry_bytes, index);
        if (*slot == key || *slot == 0)
            return slot;
    }
}

static inline struct table table_former(const struct table *table) {
    return (struct table){.slots = table->former_slots, .capacity = table->capacity / 2, .shift = table->shift + 1};
}

static inline void *table_slot_numbered(const struct table *table, size_t entry_bytes, size_t number) {
    if (number < table->capacity)
        return table_slot(table, entry_bytes, number);
    struct table former = table_former(table);
    number -= table->capacity;
    return former.slots && number < former.capacity ? table_slot(&former, entry_bytes, number) : NULL;
}

static inline bool table_holds(const struct table *table, size_t entry_bytes, const void *entry) {
    return (uintptr_t)entry - (uintptr_t)table->slots < table->capacity * entry_bytes;
}

static __attribute__((noinline, unused)) void *table_find_former(const struct table *table, size_t entry_bytes,
                                                                 uint64_t key) {
    struct table former = table_former(table);
    uint64_t *slot = table_probe(&former, entry_bytes, key);
    return *slot ? slot : NULL;
}

static inline void *table_find(const struct table *table, size_t entry_bytes, uint64_t key) {
    uint64_t *slot = table->count ? table_probe(table, entry_bytes, key) : NULL;
    if (slot && *slot)
        return slot;
    return __builtin_expect(table->former_slots != NULL, 0) ? table_find_former(table, entry_bytes, key) : NULL;
}

static inline void *table_next_slot(const struct table *table, size_t entry_bytes, const void *previous) {
    size_t index = previous ? (size_t)((const char *)previous - table->slots) / entry_bytes + 1 : 0;
    for (; index < table->capacity; index++)
        if (*table_slot(table, entry_bytes, index))
            return table_slot(table, entry_bytes, index);
    return NULL;
}

static inline void *table_next(const struct table *table, size_t entry_bytes, const void *previous) {
    if (!previous || table_holds(table, entry_bytes, previous)) {
        void *next = table_next_slot(table, entry_bytes, previous);
        if (next || !table->former_slots)
            return next;
        previous = NULL;
    }
    struct table former = table_former(table);
    return table_next_slot(&former, entry_bytes, previous);
}

static inline void table_drop_former(struct table *table, size_t entry_bytes) {
    if (table->former_slots)
        munmap(table->former_slots, table->capacity / 2 * entry_bytes);
    table->former_slots = NULL;
    table->moves = 0;
    /* A small table is kept emptier, since there a collision costs more than the space. */
    table->most = table->capacity / (table->capacity < TABLE_SMALL_SLOTS ? 4 : 2);
}

static inline void table_clear(struct table *table, size_t entry_bytes) {
    table_drop_former(table, entry_bytes);
    if (table->slots)
        munmap(table->slots, table->capacity * entry_bytes);
    *table = (struct table){0};
}

/* Unmapping takes time for each page in use, so this gives back the pages of one part after another. It returns false
 * when there is no whole part with that index. */
static inline bool pages_release_part(void *pages, size_t bytes, size_t index) {
    bool exists = pages && index < bytes / TABLE_RELEASE_BYTES;
    if (exists)
        madvise((char *)pages + index * TABLE_RELEASE_BYTES, TABLE_RELEASE_BYTES, MADV_DONTNEED);
    return exists;
}

/* The same for a table that is about to be cleared. */
static inline bool table_release_part(const struct table *table, size_t entry_bytes, size_t index) {
    size_t bytes = table->capacity * entry_bytes;
    pages_release_part(table->former_slots, bytes / 2, index);
    return pages_release_part(table->slots, bytes, index);
}

/* Stops only at an empty slot, so that no entry which stays has a gap between its home and itself. */
static inline void table_move_some(struct table *table, size_t entry_bytes) {
    struct table former = table_former(table);
    size_t start = (size_t)table->moves++ * TABLE_MOVE_SLOTS, end = start + TABLE_MOVE_SLOTS;
    for (size_t index = start; index < former.capacity; index++) {
        uint64_t *slot = table_slot(&former, entry_bytes, index);
        if (*slot == 0 && index >= end)
            break;
        if (*slot == 0)
            continue;
        memcpy(table_probe(table, entry_bytes, *slot), slot, entry_bytes);
        *slot = 0;
    }
    size_t empty_parts = end * entry_bytes / TABLE_RELEASE_BYTES;
    if (end >= former.capacity)
        table_drop_former(table, entry_bytes);
    else if (empty_parts > start * entry_bytes / TABLE_RELEASE_BYTES)
        pages_release_part(former.slots, former.capacity * entry_bytes, empty_parts - 1);
}

static __attribute__((noinline, unused)) bool table_grow_some(struct table *table, size_t entry_bytes) {
    if (!table->former_slots) {
        size_t capacity = table->capacity ? table->capacity * 2 : 64;
        char *slots = pages_take(capacity * entry_bytes);
        if (!slots)
            return false;
        *table = (struct table){.slots = slots,
                                .capacity = capacity,
                                .count = table->count,
                                .former_slots = table->slots,
                                .shift = 64U - (unsigned)__builtin_ctzll(capacity)};
    }
    if (table->former_slots)
        table_move_some(table, entry_bytes);
    else
        table_drop_former(table, entry_bytes);
    return true;
}

static inline void *table_insert(struct table *table, size_t entry_bytes, uint64_t key) {
    if (__builtin_expect(table->count >= table->most, 0)) {
        if (!table_grow_some(table, entry_bytes))
            return NULL;
        void *entry = table->former_slots ? table_find_former(table, entry_bytes, key) : NULL;
        if (entry)
            return entry;
    }
    uint64_t *slot = table_probe(table, entry_bytes, key);
    if (*slot == 0) {
        memset(slot, 0, entry_bytes);
        *slot = key;
        table->count++;
    }
    return slot;
}

/* Later entries move back into the hole, so that churn leaves no tombstones. */
static inline void table_close_hole(const struct table *table, size_t entry_bytes, void *entry) {
    size_t mask = table->capacity - 1, hole = (size_t)((char *)entry - table->slots) / entry_bytes;
    for (size_t index = (hole + 1) & mask;; index = (index + 1) & mask) {
        const uint64_t *slot = table_slot(table, entry_bytes, index);
        if (*slot == 0)
            break;
        if (((index - table_home(table, *slot)) & mask) >= ((index - hole) & mask)) {
            memcpy(table_slot(table, entry_bytes, hole), slot, entry_bytes);
            hole = index;
        }
    }
    *table_slot(table, entry_bytes, hole) = 0;
}

static __attribute__((noinline, unused)) void table_close_former_hole(const struct table *table, size_t entry_bytes,
                                                                      void *entry) {
    struct table former = table_former(table);
    table_close_hole(&former, entry_bytes, entry);
}

static inline void table_remove(struct table *table, size_t entry_bytes, void *entry) {
    if (__builtin_expect(table_holds(table, entry_bytes, entry), 1))
        table_close_hole(table, entry_bytes, entry);
    else
        table_close_former_hole(table, entry_bytes, entry);
    table->count--;
}

#endif
