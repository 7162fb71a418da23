/* An open-addressing table for the per-event paths, where uthash's pointer chasing would be the bottleneck.
 *
 * An entry is any struct whose first member is a non-zero uint64_t key. A zeroed table is empty. Pointers to entries
 * last until the next insertion or removal. Memory comes from mmap, because a program's malloc may itself call CUDA. */
#ifndef COMMON_TABLE_H
#define COMMON_TABLE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { TABLE_SMALL_SLOTS = 1 << 15 };

struct table {
    char *slots;
    size_t capacity, count, most; /* it grows rather than hold more than `most` */
    unsigned shift;
};

#define TABLE_FIND(table, type, key) ((type *)table_find((table), sizeof(type), (key)))
/* The key's entry, zeroed if it is new; NULL when there is no memory for it. */
#define TABLE_INSERT(table, type, key) ((type *)table_insert((table), sizeof(type), (key)))
#define TABLE_PREFETCH(table, type, key) table_prefetch((table), sizeof(type), (key))
#define TABLE_REMOVE(table, entry) table_remove((table), sizeof *(entry), (entry))
#define TABLE_CLEAR(table, type) table_clear((table), sizeof(type))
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

static inline void *table_find(const struct table *table, size_t entry_bytes, uint64_t key) {
    uint64_t *slot = table->count ? table_probe(table, entry_bytes, key) : NULL;
    return slot && *slot ? slot : NULL;
}

static inline void *table_next(const struct table *table, size_t entry_bytes, const void *previous) {
    size_t index = previous ? (size_t)((const char *)previous - table->slots) / entry_bytes + 1 : 0;
    for (; index < table->capacity; index++)
        if (*table_slot(table, entry_bytes, index))
            return table_slot(table, entry_bytes, index);
    return NULL;
}

static inline void table_clear(struct table *table, size_t entry_bytes) {
    if (table->slots)
        munmap(table->slots, table->capacity * entry_bytes);
    *table = (struct table){0};
}

static __attribute__((cold, noinline, unused)) bool table_grow(struct table *table, size_t entry_bytes) {
    size_t capacity = table->capacity ? table->capacity * 2 : 64;
    /* A small table is kept emptier, since there a collision costs more than the space. */
    struct table grown = {pages_take(capacity * entry_bytes), capacity, table->count,
                          capacity / (capacity < TABLE_SMALL_SLOTS ? 4 : 2), 64U - (unsigned)__builtin_ctzll(capacity)};
    if (!grown.slots)
        return false;
    for (size_t index = 0; index < table->capacity; index++) {
        const uint64_t *slot = table_slot(table, entry_bytes, index);
        if (*slot)
            memcpy(table_probe(&grown, entry_bytes, *slot), slot, entry_bytes);
    }
    table_clear(table, entry_bytes);
    *table = grown;
    return true;
}

static inline void *table_insert(struct table *table, size_t entry_bytes, uint64_t key) {
    if (table->count >= table->most && !table_grow(table, entry_bytes))
        return NULL;
    uint64_t *slot = table_probe(table, entry_bytes, key);
    if (*slot == 0) {
        memset(slot, 0, entry_bytes);
        *slot = key;
        table->count++;
    }
    return slot;
}

/* Later entries move back into the hole, so that churn leaves no tombstones. */
static inline void table_remove(struct table *table, size_t entry_bytes, void *entry) {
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
    table->count--;
}

#endif
