#include "base/memory.h"

#include <stddef.h>
#include <stdio.h>
#include <utlist.h>

struct allocation {
    struct allocation *prev, *next;
    max_align_t data[];
};

static struct allocation *allocations;

void *memory_required(void *memory) {
    if (!memory) {
        fputs("cudaspy: out of host memory\n", stderr);
        exit(2);
    }
    return memory;
}

static struct allocation *unlisted(void *memory) {
    if (!memory)
        return NULL;
    struct allocation *allocation = (struct allocation *)((char *)memory - offsetof(struct allocation, data));
    DL_DELETE(allocations, allocation);
    return allocation;
}

static void *listed(struct allocation *allocation) {
    allocation = memory_required(allocation);
    DL_PREPEND(allocations, allocation);
    return allocation->data;
}

void *memory_new(size_t bytes) {
    return listed(calloc(1, sizeof(struct allocation) + bytes));
}

void *memory_resize(void *memory, size_t bytes) {
    return listed(realloc(unlisted(memory), sizeof(struct allocation) + bytes));
}

void memory_free(void *memory) {
    free(unlisted(memory));
}

void memory_free_all(void) {
    for (struct allocation *next; allocations; allocations = next) {
        next = allocations->next;
        free(allocations);
    }
}

void array_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_bytes) {
    if (count <= *capacity)
        return;
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    *capacity = count * 2;
    items = memory_resize(items, *capacity * item_bytes);
    memcpy(items_pointer, &items, sizeof items);
}

void array_extend(void *items_pointer, size_t *count, size_t *capacity, size_t least_count, size_t item_bytes) {
    if (least_count <= *count)
        return;
    array_reserve(items_pointer, capacity, least_count, item_bytes);
    char *items;
    memcpy(&items, items_pointer, sizeof items);
    memset(items + *count * item_bytes, 0, (least_count - *count) * item_bytes);
    *count = least_count;
}

int array_compare_keys(const void *left, const void *right) {
    return ORDER(*(const uint64_t *)left, *(const uint64_t *)right);
}

size_t array_index_from(const void *items, size_t count, size_t item_bytes, uint64_t key) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (array_compare_keys((const char *)items + middle * item_bytes, &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
